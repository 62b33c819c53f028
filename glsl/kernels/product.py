"""MatMul and Conv as one problem: for each group, out[m, n] = sum over tap and k of a[m, tap, k] * b[tap, k, n].

The kernels know only this form. A `Product` says where its elements are, and that becomes their generated accessors.
"""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from math import prod
from typing import NamedTuple, Self

from texelrt.glsl.codegen.layout import quads
from texelrt.glsl.ir.algebra import inside, select
from texelrt.glsl.ir.expr import ZERO, Expr
from texelrt.glsl.ir.index import flatten, unflatten
from texelrt.glsl.ir.kinds import Shape
from texelrt.glsl.ir.sizes import hint, is_free
from texelrt.glsl.ir.tensor import Tensor, broadcast_shapes
from texelrt.glsl.kernels.window import Window


class Sizes(NamedTuple):
    groups: int
    rows: int
    columns: int
    taps: int
    depth: int
    rows_adjacent: bool  # whether neighbouring rows, and not columns, are neighbouring texels

    @property
    def flops(self) -> int:
        return 2 * self.groups * self.rows * self.columns * self.taps * self.depth

    @property
    def steps(self) -> int:
        """The texels of `a` in one sum."""
        return self.taps * quads(self.depth)


def _by(sizes: Sequence[int]) -> str:
    return "x".join(str(hint(size)) for size in sizes)


class Product(ABC):
    exact: bool  # the operands are whole numbers, and a kernel may do nothing but multiply and add them

    @property
    @abstractmethod
    def problem(self) -> str:
        """Its name in tuning files, so a change here makes stored choices unused."""

    @property
    @abstractmethod
    def sizes(self) -> Sizes: ...

    @property
    @abstractmethod
    def shape(self) -> Shape: ...

    @property
    @abstractmethod
    def axes(self) -> tuple[int, int, int]:
        """The axes on which k runs in `a`, and n in `b` and in the result."""

    @abstractmethod
    def typical(self) -> Self:
        """With hints in place of free sizes, for choosing a kernel."""

    @abstractmethod
    def a(self, tensor: Tensor, group: Expr, row: Expr, tap: Expr, k: Expr) -> Expr: ...

    @abstractmethod
    def b(self, tensor: Tensor, group: Expr, tap: Expr, k: Expr, column: Expr) -> Expr: ...

    @abstractmethod
    def indices(self, group: Expr, row: Expr, column: Expr) -> tuple[Expr, ...]:
        """Where a sum goes in the result."""

    @abstractmethod
    def position(self, indices: Sequence[Expr]) -> tuple[Expr, Expr, Expr]:
        """The inverse of `indices`."""


@dataclass(frozen=True)
class MatrixProduct(Product):
    """Both operands have rank 2 or more. Where `b` is a single matrix, the batch of `a` only adds rows."""

    a_shape: Shape
    b_shape: Shape
    exact: bool = False

    @cached_property
    def shape(self) -> Shape:
        return (*broadcast_shapes(self.a_shape[:-2], self.b_shape[:-2]), self.a_shape[-2], self.b_shape[-1])

    @property
    def problem(self) -> str:
        sizes = self.sizes
        return "exact " * self.exact + f"matmul {_by((sizes.groups, sizes.rows, sizes.depth, sizes.columns))}"

    @cached_property
    def _group_axes(self) -> int:
        matrices = prod(self.b_shape[:-2])
        return len(self.shape) - 2 if is_free(matrices) or matrices > 1 else 0

    @cached_property
    def sizes(self) -> Sizes:
        shape, split = self.shape, self._group_axes
        return Sizes(prod(shape[:split]), prod(shape[split:-1]), shape[-1], 1, self.a_shape[-1], False)

    @property
    def axes(self) -> tuple[int, int, int]:
        return len(self.a_shape) - 1, len(self.b_shape) - 1, len(self.shape) - 1

    def typical(self) -> Self:
        if not is_free(*self.a_shape, *self.b_shape):
            return self
        groups, rows, columns, _, depth = map(hint, self.sizes[:5])
        return replace(self, a_shape=(groups, rows, depth), b_shape=(groups, depth, columns))

    def a(self, tensor: Tensor, group: Expr, row: Expr, tap: Expr, k: Expr) -> Expr:
        return tensor.broadcast(self.indices(group, row, k))

    def b(self, tensor: Tensor, group: Expr, tap: Expr, k: Expr, column: Expr) -> Expr:
        return tensor.broadcast((*self.indices(group, ZERO, ZERO)[:-2], k, column))

    def indices(self, group: Expr, row: Expr, column: Expr) -> tuple[Expr, ...]:
        split = self._group_axes
        return *unflatten(group, self.shape[:split]), *unflatten(row, self.shape[split:-1]), column

    def position(self, indices: Sequence[Expr]) -> tuple[Expr, Expr, Expr]:
        split = self._group_axes
        return (
            flatten(indices[:split], self.shape[:split]),
            flatten(indices[split:-1], self.shape[split:-1]),
            indices[-1],
        )


@dataclass(frozen=True)
class ConvProduct(Product):
    """Rows are output pixels, and `b` is [groups, taps, depth, columns].

    Where a texel of output channels would straddle two groups, the result is [N, groups, columns, ...] instead.
    """

    image: Shape
    channels: int
    groups: int
    window: Window
    exact: bool = False

    @cached_property
    def sizes(self) -> Sizes:
        rows = self.image[0] * prod(self.window.output)
        return Sizes(
            self.groups, rows, self.channels // self.groups, self.window.taps, self.image[1] // self.groups, True
        )

    @property
    def problem(self) -> str:
        window = self.window
        geometry = f"kernel {_by(window.kernel)} strides {_by(window.strides)} dilations {_by(window.dilations)}"
        sizes = f"{_by(self.image)} to {_by((self.channels, *window.output))} groups {self.groups}"
        return "exact " * self.exact + f"conv {sizes} {geometry}"

    @property
    def _straddles(self) -> bool:
        return self.groups > 1 and self.sizes.columns % 4 != 0

    @property
    def shape(self) -> Shape:
        channels = (self.groups, self.sizes.columns) if self._straddles else (self.channels,)
        return self.image[0], *channels, *self.window.output

    @property
    def axes(self) -> tuple[int, int, int]:
        return 1, 3, 1 + self._straddles

    def typical(self) -> Self:
        window = Window(*[tuple(map(hint, sizes)) for sizes in vars(self.window).values()])
        return replace(self, image=tuple(map(hint, self.image)), channels=hint(self.channels), window=window)

    def a(self, tensor: Tensor, group: Expr, row: Expr, tap: Expr, k: Expr) -> Expr:
        batch, *pixel = unflatten(row, (self.image[0], *self.window.output))
        source = self.window.source(pixel, unflatten(tap, self.window.kernel))
        return select(inside(source, self.image[2:]), tensor[(batch, group * self.sizes.depth + k, *source)], 0)

    def b(self, tensor: Tensor, group: Expr, tap: Expr, k: Expr, column: Expr) -> Expr:
        return tensor[group, tap, k, column]

    def indices(self, group: Expr, row: Expr, column: Expr) -> tuple[Expr, ...]:
        batch, *pixel = unflatten(row, (self.image[0], *self.window.output))
        channel = (group, column) if self._straddles else (group * self.sizes.columns + column,)
        return batch, *channel, *pixel

    def position(self, indices: Sequence[Expr]) -> tuple[Expr, Expr, Expr]:
        row = flatten((indices[0], *indices[2 + self._straddles :]), (self.image[0], *self.window.output))
        group, column = indices[1:3] if self._straddles else unflatten(indices[1], (self.groups, self.sizes.columns))
        return group, row, column
