"""Convolution on the fragment path, a column of pixels to a fragment.

The windows of a column overlap, so eight results of a 3×3 window fetch ten rows of the image instead of 24. A column
rather than a row, because neighbouring fragments then read neighbouring texels, and merge from the same target.
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from functools import reduce
from math import prod

from texelrt.glsl.codegen.layout import quads
from texelrt.glsl.ir.algebra import inside, select
from texelrt.glsl.ir.expr import Expr, const
from texelrt.glsl.ir.index import unflatten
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
from texelrt.glsl.kernels.product import ConvProduct, Product

_TALLEST_WINDOW = 7  # its rows are unrolled


def applies(product: Product) -> bool:
    if not isinstance(product, ConvProduct) or not product.window.kernel:
        return False
    window = product.window
    return window.strides[0] < window.kernel[0] <= _TALLEST_WINDOW and window.output[0] > 1


@dataclass(frozen=True)
class Column(Method):
    height: int  # along the first spatial axis
    split: int = 1

    def shape(self, product: ConvProduct) -> Shape:
        """[target, part of the sum, image, group, channel, block of rows, the other spatial axes...]"""
        rows, *rest = product.window.output
        channels = product.groups, product.sizes.columns
        return self.height, self.split, product.image[0], *channels, ceil_div(rows, self.height), *rest

    def work(self, product: Product) -> list[PassLoad]:
        assert isinstance(product, ConvProduct)
        window, sizes = product.window, product.sizes
        taps, stride, dilation = window.kernel[0], window.strides[0], window.dilations[0]
        rows = {at * stride + tap * dilation for at in range(self.height) for tap in range(taps)}
        steps = sizes.taps // taps * ceil_div(quads(sizes.depth), self.split)
        fragments = prod(self.shape(product)[1:]) // sizes.columns * quads(sizes.columns)
        return [
            PassLoad(fragments, steps * (len(rows) + 4 * taps)),
            PassLoad(result_texels(product), self.height * self.split),
        ]

    def multiply(self, product: Product, a: Tensor, b: Tensor) -> Tensor:
        assert isinstance(product, ConvProduct)
        kernel = ColumnProduct(product, b.constant, self)
        return self.merged(product, kernel_result(kernel, (a, b), self.shape(product), a.dtype, targets=self.height))

    def merged(self, product: ConvProduct, parts: Tensor) -> Tensor:
        def element(*indices: Expr) -> Expr:
            group, _, channel = product.position(indices)
            y, *rest = indices[-len(product.window.output) :]
            place = indices[0], group, channel, y // self.height, *rest
            return total([self.split], lambda part: parts[(y % self.height, part, *place)])

        return compute(product.shape, parts.dtype, element)


@dataclass(frozen=True)
class ColumnProduct(FragmentProduct, FragmentKernel):
    product: ConvProduct
    column: Column

    @property
    def name(self) -> str:
        return f"column {self.column.height}/{self.column.split}"

    @property
    def output_axis(self) -> int:
        return 4

    def element(self, inputs: Sequence[Tensor], indices: Sequence[Expr]) -> Expr:
        (x, weights), window, depth = inputs, self.product.window, self.product.sizes.depth
        target, part, image, group, channel, block, *rest = indices
        taps_across = prod(window.kernel[1:])

        def term(across: Expr, k: Expr) -> Expr:
            terms = []
            for down in range(window.kernel[0]):
                tap = const(down), *unflatten(across, window.kernel[1:])
                source = window.source((block * self.column.height + target, *rest), tap)
                pixel = select(inside(source, x.shape[2:]), x[(image, group * depth + k, *source)], 0)
                terms.append(pixel * weights[group, channel, across + down * taps_across, k])
            return reduce(Expr.__add__, terms)

        return partial_sum(taps_across, depth, part, self.column.split, term)
