"""Any product on the fragment path, a tile of rows and columns to a fragment."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial
from math import prod

from texelrt.glsl.codegen.layout import quads
from texelrt.glsl.ir.expr import ZERO, Expr
from texelrt.glsl.ir.kinds import Shape
from texelrt.glsl.ir.reduce import total
from texelrt.glsl.ir.sizes import ceil_div
from texelrt.glsl.ir.tensor import Tensor, compute, kernel_result
from texelrt.glsl.kernels.fragment.base import (
    FragmentKernel,
    FragmentProduct,
    Method,
    PassLoad,
    partial_sum,
    result_texels,
)
from texelrt.glsl.kernels.product import Product


@dataclass(frozen=True)
class Tile(Method):
    rows: int
    texels: int  # of columns
    split: int = 1  # fragments that share each sum, for products that would otherwise have too few

    @property
    def targets(self) -> int:
        return self.rows * self.texels

    @property
    def needs_merging(self) -> bool:
        return self.targets * self.split > 1

    def grid(self, product: Product) -> Shape:
        """The fragments: [part of the sum, group, block of columns, block of rows]."""
        sizes = product.sizes
        return self.split, sizes.groups, ceil_div(quads(sizes.columns), self.texels), ceil_div(sizes.rows, self.rows)

    def work(self, product: Product) -> list[PassLoad]:
        steps = product.sizes.taps * ceil_div(quads(product.sizes.depth), self.split)
        multiplying = PassLoad(prod(self.grid(product)), steps * (self.rows + 4 * self.texels))
        merging = PassLoad(result_texels(product), self.targets * self.split)
        return [multiplying, merging] if self.needs_merging else [multiplying]

    def multiply(self, product: Product, a: Tensor, b: Tensor) -> Tensor:
        kernel = TileProduct(product, b.constant, self)
        if not self.needs_merging:
            return kernel_result(kernel, (a, b), product.shape, a.dtype)
        parts = kernel_result(kernel, (a, b), (self.targets, *self.grid(product), 4), a.dtype, targets=self.targets)

        def merged(*indices: Expr) -> Expr:
            group, row, column = product.position(indices)
            texel = column // 4
            target = texel % self.texels * self.rows + row % self.rows
            place = group, texel // self.texels, row // self.rows, column % 4
            return total([self.split], lambda part: parts[(target, part, *place)])

        return compute(product.shape, a.dtype, merged)


@dataclass(frozen=True)
class TileProduct(FragmentProduct, FragmentKernel):
    """Where it needs merging, the result is [target, *grid, lane]."""

    tile: Tile

    @property
    def name(self) -> str:
        return f"tile {self.tile.rows}x{self.tile.texels}/{self.tile.split}"

    @property
    def output_axis(self) -> int:
        return 5 if self.tile.needs_merging else self.product.axes[2]

    def element(self, inputs: Sequence[Tensor], indices: Sequence[Expr]) -> Expr:
        product, tile = self.product, self.tile
        if tile.needs_merging:
            target, part, group, column_block, row_block, lane = indices
            row = row_block * tile.rows + target % tile.rows
            column = (column_block * tile.texels + target // tile.rows) * 4 + lane
        else:
            part, (group, row, column) = ZERO, product.position(indices)
        term = partial(self.term, inputs, group, row, column)
        return partial_sum(product.sizes.taps, product.sizes.depth, part, tile.split, term)
