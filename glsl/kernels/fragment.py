"""Tuned kernels of the fragment path.

Fragment shaders are bound by their fetches, so a fragment computes a tile of results and writes each to a render target
of its own. The tile is written as one expression for each result; interning finds the fetches that they share. The
next pass merges the targets, and applies the epilogue while it is there.
"""

from __future__ import annotations

from abc import abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass, replace

from texelrt.glsl.expr import ZERO, Expr, variable
from texelrt.glsl.kernels.product import Product
from texelrt.glsl.layout import quads
from texelrt.glsl.reduce import loop
from texelrt.glsl.render import render_fragment
from texelrt.glsl.shader import Shader
from texelrt.glsl.source import Kernel
from texelrt.glsl.tensor import Tensor, axes_of, compute, tuned
from texelrt.glsl.tracing import current
from texelrt.glsl.tuned import TunedKernel


class FragmentKernel(TunedKernel):
    name: str

    @abstractmethod
    def element(self, inputs: Sequence[Tensor], indices: Sequence[Expr]) -> Expr: ...

    def render(self, shader: Shader, inputs: Sequence[Tensor]) -> Kernel:
        anchor = shader.fusion.anchor
        assert anchor is not None
        axes = axes_of(anchor.shape)
        body = self.element(inputs, axes)
        shader.lowering.given[anchor] = lambda indices: shader.lowering.lower(body, dict(zip(axes, indices)))
        return replace(render_fragment(shader), name=self.name)


def summed(counter: Expr, term: Expr) -> Expr:
    return term if counter is ZERO else loop("add", counter, term)


@dataclass(frozen=True)
class Tile:
    """The results of one fragment."""

    rows: int
    texels: int  # of columns

    @property
    def targets(self) -> int:
        return self.rows * self.texels


@dataclass(frozen=True)
class FragmentProduct(FragmentKernel):
    """With several targets the result is [target, group, block of columns, block of rows, lane]."""

    product: Product
    tile: Tile
    name = "product"

    @property
    def problem(self) -> str:
        return self.product.problem

    @property
    def input_axes(self) -> tuple[int | None, ...]:
        return self.product.axes[:2]

    @property
    def output_axis(self) -> int:
        return 4 if self.tile.targets > 1 else self.product.axes[2]

    @property
    def flops(self) -> int:
        return self.product.sizes.flops

    def element(self, inputs: Sequence[Tensor], indices: Sequence[Expr]) -> Expr:
        product, tile = self.product, self.tile
        if tile.targets > 1:
            target, group, column_block, row_block, lane = indices
            row = row_block * tile.rows + target % tile.rows
            column = (column_block * tile.texels + target // tile.rows) * 4 + lane
        else:
            group, row, column = product.position(indices)
        tap, k = variable(0, product.sizes.taps), variable(1, product.sizes.depth)
        term = product.a(inputs[0], group, row, tap, k) * product.b(inputs[1], group, tap, k, column)
        return summed(tap, summed(k, term))


def tiles(product: Product) -> list[Tile]:
    """Those that fit the device, the one with the fewest fetches first."""
    sizes, target = product.sizes, current().target

    def fragments(tile: Tile) -> int:
        return sizes.groups * -(-sizes.rows // tile.rows) * -(-quads(sizes.columns) // tile.texels)

    def fetches(tile: Tile) -> int:
        merging = tile.targets**2 if tile.targets > 1 else 0
        return fragments(tile) * (sizes.steps * (tile.rows + 4 * tile.texels) + merging)

    shapes = [Tile(rows, texels) for rows in (2, 4, 8) for texels in (1, 2)]
    fitting = [
        tile for tile in shapes if tile.targets <= target.draw_buffers and fragments(tile) <= target.piece_texels
    ]
    return sorted([Tile(1, 1), *fitting], key=fetches)


def multiply(product: Product, a: Tensor, b: Tensor) -> Tensor:
    sizes = product.sizes
    candidates = tiles(product)
    tile = current().choose(product.problem, lambda: candidates, candidates[0])
    kernel = FragmentProduct(product, tile)
    if tile.targets == 1:
        return tuned(kernel, (a, b), product.shape, a.dtype)
    blocks = -(-quads(sizes.columns) // tile.texels), -(-sizes.rows // tile.rows)
    parts = tuned(kernel, (a, b), (tile.targets, sizes.groups, *blocks, 4), a.dtype, targets=tile.targets)

    def merged(*indices: Expr) -> Expr:
        group, row, column = product.position(indices)
        texel = column // 4
        target = texel % tile.texels * tile.rows + row % tile.rows
        return parts[target, group, texel // tile.texels, row // tile.rows, column % 4]

    return compute(product.shape, a.dtype, merged)
