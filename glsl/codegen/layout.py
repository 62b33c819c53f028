"""The texture-layout manager: where each element of a tensor lives.

    indices  <->  (texel offset, lane)  <->  (piece, x, y)

Four neighbours along the packed axis share a texel, so an image packed on its channels is [N][C/4][H][W] texels. A flat
layout packs row-major order itself, as NumPy has it. The lanes past the end of the packed axis hold anything; whoever
combines lanes masks them. Texels fill the rows of a texture, or a buffer, and go on in further pieces if need be.

A 64-bit element that has its 64 bits takes a pair of integer lanes, the low word first, so a texel holds two.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from math import prod
from typing import Literal

import numpy as np

from texelrt.glsl.ir.algebra import substitute
from texelrt.glsl.ir.expr import Expr
from texelrt.glsl.ir.index import divide, flatten, unflatten
from texelrt.glsl.ir.interning import cached
from texelrt.glsl.ir.kinds import FLOAT, Array, DType, Shape, kind_of
from texelrt.glsl.ir.sizes import at_most, ceil_div, greatest, hint, is_free, known_factor
from texelrt.glsl.ir.tensor import axes_of
from texelrt.glsl.ir.views import replace
from texelrt.glsl.target import Target

Format = Literal["f32", "f16", "i32"]

NUMPY_TYPES: dict[str, DType] = {"f32": np.dtype(np.float32), "f16": np.dtype(np.float16), "i32": np.dtype(np.int32)}

_TILE = 128  # software rasterisers share 64-pixel tiles among threads, so even a small texture should span two
_ROOM_TO_GROW = 32


def quads(count: int) -> int:
    """The texels that `count` values fill."""
    return ceil_div(count, 4)


def flat_axis(shape: Shape) -> int | None:
    """The packed axis that gives the same memory as a flat layout, if one does."""
    wide = [axis for axis, extent in enumerate(shape) if is_free(extent) or extent > 1]
    return wide[-1] if wide and (len(wide) == 1 or known_factor(shape[wide[-1]]) % 4 == 0) else None


def _width_bits(texels: int, target: Target) -> int:
    typical = min(hint(texels), target.piece_texels)
    bits = max(((typical - 1).bit_length() + 1) // 2, min(_TILE, typical // 4 or 1).bit_length() - 1)
    if is_free(texels):  # only the height follows a free size, so it gets room to grow
        tall = ceil_div(_ROOM_TO_GROW * typical, target.texture_size)
        bits = min(max(bits, (tall - 1).bit_length()), target.texture_size.bit_length() - 1)
    while texels > target.texture_size << bits:
        bits += 1
    return bits


@dataclass(frozen=True)
class Layout:
    shape: Shape
    axis: int | None  # None is flat
    format: Format
    piece_texels: int
    # Textures are a power of two wide, so that x and y are a mask and a shift of the offset.
    width_bits: int = field(default=0, kw_only=True)
    paired: bool = field(default=False, kw_only=True)

    @classmethod
    def of(
        cls, shape: Shape, dtype: DType, axis: int | None, target: Target, *, half: bool = False, targets: int = 1
    ) -> Layout:
        """`targets` makes a piece of each entry of the first axis."""
        paired = target.pairs(dtype)
        storage: Format = "i32" if paired or kind_of(dtype) is not FLOAT else "f16" if half else "f32"
        whole = cls(shape, flat_axis(shape) if axis is None else axis, storage, 1, paired=paired)
        piece = whole.texels // targets
        piece = target.piece_texels if piece > target.piece_texels else greatest(1, piece)
        bits = _width_bits(piece, target) if target.backend == "fragment" else 0
        return cls(shape, whole.axis, storage, piece, width_bits=bits, paired=paired)

    def at(self, value: Callable[[int], int]) -> Layout:
        """With a run's values in place of its formulas."""
        shape, piece = tuple(map(value, self.shape)), value(self.piece_texels)
        return Layout(shape, self.axis, self.format, piece, width_bits=self.width_bits, paired=self.paired)

    @property
    def per_texel(self) -> int:
        """The elements in a texel."""
        return 2 if self.paired else 4

    @cached
    def extents(self) -> Shape:
        """The shape in texels."""
        if self.axis is None:
            return (ceil_div(prod(self.shape), self.per_texel),)
        return replace(self.shape, self.axis, ceil_div(self.shape[self.axis], self.per_texel))

    @cached
    def texels(self) -> int:
        return prod(self.extents)

    @cached
    def is_free(self) -> bool:
        return is_free(*self.shape)

    @property
    def is_flat(self) -> bool:
        return self.axis is None or self.axis == flat_axis(self.shape)

    @cached
    def pieces(self) -> tuple[int, ...]:
        """The number of texels in each piece."""
        whole = int(ceil_div(self.texels, self.piece_texels)) - 1
        return (*[self.piece_texels] * whole, self.texels - whole * self.piece_texels)[: whole + 1]

    def texture_size(self, piece: int) -> tuple[int, int]:
        return 1 << self.width_bits, ceil_div(self.pieces[piece], 1 << self.width_bits)

    def piece_of(self, texels: Array, piece: int) -> Array:
        """A piece's part of what `pack` gives."""
        return texels[4 * self.piece_texels * piece : 4 * self.piece_texels * (piece + 1)]

    @property
    def texel_bytes(self) -> int:
        return 4 * NUMPY_TYPES[self.format].itemsize

    def locate(self, indices: Sequence[Expr]) -> tuple[Expr, Expr]:
        """An element's texel offset, and its place among that texel's elements."""
        if self.axis is None:
            return divide(flatten(indices, self.shape), self.per_texel)
        texel, lane = divide(indices[self.axis], self.per_texel)
        return flatten(replace(indices, self.axis, texel), self.extents), lane

    def lanes(self, position: Sequence[Expr]) -> list[tuple[Expr, ...] | None]:
        """The indices of each element of the texel at `position` in `extents`; None where one is never used."""
        count = self.per_texel
        if self.axis is None:
            return [
                unflatten(position[0] * count + lane, self.shape) if not at_most(prod(self.shape), lane) else None
                for lane in range(count)
            ]
        first, extent = position[self.axis] * count, self.shape[self.axis]
        return [
            replace(position, self.axis, first + lane) if not at_most(extent, lane) else None for lane in range(count)
        ]

    def pack(self, values: Array) -> Array:
        """`values`, already of the storage type or castable to it, as one run of texels."""
        rows, axis = (values.reshape(-1), 0) if self.is_flat else (values, self.axis or 0)
        length, count, storage = rows.shape[axis], self.per_texel, NUMPY_TYPES[self.format]
        if length % count:
            rows = np.pad(rows, [(0, -length % count * (at == axis)) for at in range(rows.ndim)])
        split = rows.reshape(*rows.shape[:axis], ceil_div(length, count), count, *rows.shape[axis + 1 :])
        texels = np.ascontiguousarray(np.moveaxis(split, axis + 1, -1), values.dtype if self.paired else storage)
        return texels.reshape(-1).view(storage)


@dataclass(frozen=True)
class Reordered(Layout):
    """The memory of `stored` under another shape: a kernel writes through this to where its result's tail belongs."""

    stored: Layout
    indices: tuple[Expr, ...]  # in `stored`, of the element at `axes_of(shape)`

    def locate(self, indices: Sequence[Expr]) -> tuple[Expr, Expr]:
        axes = axes_of(self.shape)
        values = {axis: at for axis, at in zip(axes, indices) if axis.op == "var"}
        return self.stored.locate(substitute(self.indices, values))
