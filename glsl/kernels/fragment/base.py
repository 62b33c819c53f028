"""What the tuned kernels of the fragment path share.

Fragment shaders are bound by their fetches, so a fragment computes a tile of results and writes each to a render target
of its own. The tile is written as one expression for each result; interning finds the fetches that they share. The
next pass merges the targets, and applies the epilogue while it is there.
"""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple

from texelrt.glsl.codegen.layout import quads
from texelrt.glsl.codegen.render import render_fragment
from texelrt.glsl.codegen.shader import Shader, ShaderKernel
from texelrt.glsl.codegen.source import Kernel
from texelrt.glsl.ir.algebra import select
from texelrt.glsl.ir.expr import ZERO, Expr, variable
from texelrt.glsl.ir.reduce import loop
from texelrt.glsl.ir.sizes import ceil_div
from texelrt.glsl.ir.tensor import Tensor, axes_of
from texelrt.glsl.ir.views import move_axis
from texelrt.glsl.kernels.product import ConvProduct, Product
from texelrt.glsl.kernels.product_kernel import ProductKernel


class PassLoad(NamedTuple):
    """One pass, as the rule that picks a method sees it."""

    fragments: int
    fetches: int  # of each


class Method(ABC):
    """A way to compute a product. Subclasses are frozen dataclasses of ints, and tuning files hold their `repr`."""

    @abstractmethod
    def work(self, product: Product) -> list[PassLoad]:
        """The last pass writes the result; each of the others must fit one texture."""

    @abstractmethod
    def multiply(self, product: Product, a: Tensor, b: Tensor) -> Tensor:
        """`b` is as `by_column` gives it."""


class FragmentKernel(ShaderKernel):
    @property
    @abstractmethod
    def name(self) -> str: ...

    @abstractmethod
    def element(self, inputs: Sequence[Tensor], indices: Sequence[Expr]) -> Expr: ...

    def render(self, shader: Shader, inputs: Sequence[Tensor]) -> Kernel:
        anchor = shader.fusion.anchor
        assert anchor is not None
        axes = axes_of(anchor.shape)
        body = self.element(inputs, axes)
        shader.lowering.given[anchor] = lambda indices: shader.lowering.lower(body, dict(zip(axes, indices)))
        return replace(render_fragment(shader), name=self.name)


@dataclass(frozen=True)
class FragmentProduct(ProductKernel):
    half: bool  # never for two activations: attention's scores take masks far beyond the range of 16 bits

    @property
    def half_storage(self) -> bool:
        return self.half

    @property
    def input_axes(self) -> tuple[int | None, ...]:
        return self.product.axes[0], _column_axis(self.product)

    def term(self, inputs: Sequence[Tensor], group: Expr, row: Expr, column: Expr, tap: Expr, k: Expr) -> Expr:
        product = self.product
        b = move_axis(inputs[1], _column_axis(product), product.axes[1])
        return product.a(inputs[0], group, row, tap, k) * product.b(b, group, tap, k, column)


def by_column(product: Product, b: Tensor) -> Tensor:
    """`b` with its columns before the summed axes, so that a fragment reads consecutive texels and caches keep up."""
    return move_axis(b, product.axes[1], _column_axis(product))


def _column_axis(product: Product) -> int:
    return product.axes[1] - (2 if isinstance(product, ConvProduct) else 1)


def result_texels(product: Product) -> int:
    sizes = product.sizes
    return sizes.groups * sizes.rows * quads(sizes.columns)


def summed(counter: Expr, term: Expr) -> Expr:
    return term if counter is ZERO else loop("add", counter, term)


def partial_sum(taps: int, depth: int, part: Expr | int, parts: int, term: Callable[[Expr, Expr], Expr]) -> Expr:
    """`term(tap, k)` over every tap, and over one of `parts` runs of whole texels along k."""
    length = depth if parts == 1 else 4 * ceil_div(quads(depth), parts)
    tap, step = variable(0, taps), variable(1, length)
    k = step + part * length
    return summed(tap, summed(step, select(k < depth, term(tap, k), 0)))
