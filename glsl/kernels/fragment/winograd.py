"""3×3 convolution on the fragment path by Winograd's minimal filtering along the rows of the image.

F(4, 3) makes four neighbours in a row from six products instead of twelve. What remains is a convolution with a 3×1
window in six groups, one for each point, and its image is already padded. The weights are transformed on every run:
that costs a few per cent, and neither the device nor a browser bundle has to keep twice as many.
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from functools import reduce

import numpy as np

from texelrt.glsl.codegen.emit import Emitter
from texelrt.glsl.codegen.layout import quads
from texelrt.glsl.codegen.shader import Shader
from texelrt.glsl.codegen.source import Kernel, number
from texelrt.glsl.ir.algebra import inside, pick, select
from texelrt.glsl.ir.expr import ZERO, Expr, node
from texelrt.glsl.ir.kinds import FLOAT
from texelrt.glsl.ir.tensor import Tensor, kernel_result
from texelrt.glsl.kernels.fragment.base import FragmentKernel, Method, PassLoad, result_texels
from texelrt.glsl.kernels.fragment.column import Column, ColumnProduct
from texelrt.glsl.kernels.product import ConvProduct, Product
from texelrt.glsl.kernels.window import Window

_POINTS = 6  # 0, 1, -1, 2, -2, ∞
# Each row leaves out its transform's zeros, which would cost fetches. Pixels and points are (place, factor).
_TAPS = np.array([[6, 0, 0], [-4, -4, -4], [-4, 4, -4], [1, 2, 4], [1, -2, 4], [0, 0, 24]]) / 24
_PIXELS = (
    ((0, 4), (2, -5), (2, 0), (4, 1)),
    ((1, -4), (2, -4), (3, 1), (4, 1)),
    ((1, 4), (2, -4), (3, -1), (4, 1)),
    ((1, -2), (2, -1), (3, 2), (4, 1)),
    ((1, 2), (2, -1), (3, -2), (4, 1)),
    ((1, 4), (3, -5), (3, 0), (5, 1)),
)
_RESULTS = (
    ((0, 1), (1, 1), (2, 1), (3, 1), (4, 1)),
    ((1, 0), (1, 1), (2, -1), (3, 2), (4, -2)),
    ((1, 0), (1, 1), (2, 1), (3, 4), (4, 4)),
    ((5, 1), (1, 1), (2, -1), (3, 8), (4, -8)),
)


def applies(product: Product) -> bool:
    if not isinstance(product, ConvProduct) or product.groups > 1 or product.exact:
        return False
    window = product.window
    return window.kernel == (3, 3) and window.strides == window.dilations == (1, 1) and window.output[0] > 1


@dataclass(frozen=True)
class WinogradColumn(Method):
    height: int

    def by_point(self, product: ConvProduct) -> ConvProduct:
        """The convolution between the transforms. Channels are padded to whole texels, and rows to whole columns."""
        (images, channels), (height, width) = product.image[:2], product.window.output
        rows, strips = height + -height % self.height, quads(width)
        window = Window((3, 1), (1, 1), (1, 1), (0, 0), (rows, strips))
        image = images, _POINTS * 4 * quads(channels), rows + 2, strips
        return ConvProduct(image, _POINTS * product.channels, _POINTS, window)

    def work(self, product: Product) -> list[PassLoad]:
        assert isinstance(product, ConvProduct)
        inner, column = self.by_point(product), Column(self.height)
        (images, channels, rows, strips), texels = inner.image, quads(product.channels)
        return [
            PassLoad(images * channels // 4 * rows * strips, len(_PIXELS[0])),
            PassLoad(3 * channels * texels, 3),
            column.work(inner)[0],
            PassLoad(column.work(product)[0].fragments, self.height * len(_RESULTS[0])),
            PassLoad(result_texels(product), self.height),
        ]

    def multiply(self, product: Product, a: Tensor, b: Tensor) -> Tensor:
        assert isinstance(product, ConvProduct)
        inner, column, dtype = self.by_point(product), Column(self.height), a.dtype
        image = kernel_result(_Image(product), (a,), inner.image, dtype)
        weights = kernel_result(_Weights(product), (b,), (_POINTS, product.channels, 3, inner.sizes.depth), dtype)
        kernel = _PointProduct(inner, False, column, product)
        points = kernel_result(kernel, (image, weights), column.shape(inner), dtype, targets=self.height)
        parts = kernel_result(_Results(product), (points,), column.shape(product), dtype, targets=self.height)
        return column.merged(product, parts)


def _picked(row: Expr, table: Sequence[Sequence[tuple[int, int]]]) -> list[tuple[Expr, Expr]]:
    """The places and factors in one row of `table`."""
    return [
        (pick(row, [place for place, _ in entries]), pick(row, [float(factor) for _, factor in entries]))
        for entries in zip(*table)
    ]


@dataclass(frozen=True)
class _PointProduct(ColumnProduct):
    whole: ConvProduct

    @property
    def name(self) -> str:
        return f"winograd {self.column.height}"

    @property
    def problem(self) -> str:
        return self.whole.problem

    @property
    def flops(self) -> int:
        return self.whole.sizes.flops


@dataclass(frozen=True)
class _Transform(FragmentKernel):
    product: ConvProduct

    @property
    def name(self) -> str:
        return f"winograd {type(self).__name__[1:].lower()}"

    @property
    def problem(self) -> str:
        return self.product.problem

    @property
    def half_storage(self) -> bool:
        return False

    @property
    def input_axes(self) -> tuple[int | None, ...]:
        return (self.output_axis,)

    @property
    def flops(self) -> int:
        return 0


class _Image(_Transform):
    @property
    def output_axis(self) -> int:
        return 1

    def element(self, inputs: Sequence[Tensor], indices: Sequence[Expr]) -> Expr:
        (x,), (image, joined, row, strip), (top, left) = inputs, indices, self.product.window.before
        depth = 4 * quads(x.shape[1])
        terms = []
        for place, factor in _picked(joined // depth, _PIXELS):
            source = joined % depth, row - top, strip * 4 + place - left
            terms.append(select(inside(source, x.shape[1:]), x[(image, *source)], 0) * factor)
        return reduce(Expr.__add__, terms)


class _Weights(_Transform):
    @property
    def output_axis(self) -> int:
        return 1

    def element(self, inputs: Sequence[Tensor], indices: Sequence[Expr]) -> Expr:
        (weights,), (point, channel, down, k) = inputs, indices
        terms = [weights[0, channel, down * 3 + tap, k] * pick(point, _TAPS[:, tap].tolist()) for tap in range(3)]
        return select(k < weights.shape[3], reduce(Expr.__add__, terms), 0)


class _Results(_Transform):
    """From the targets of `_PointProduct` to those of a `Column`."""

    @property
    def output_axis(self) -> int:
        return 4

    def element(self, inputs: Sequence[Tensor], indices: Sequence[Expr]) -> Expr:
        (points,), (target, part, image, _, channel, block, x) = inputs, indices
        terms = [
            points[target, part, image, point, channel, block, x // 4] * factor
            for point, factor in _picked(x % 4, _RESULTS)
        ]
        return reduce(Expr.__add__, terms)

    def render(self, shader: Shader, inputs: Sequence[Tensor]) -> Kernel:
        """Each target reads only its own. The usual accessor would try all of their textures for every texel."""
        (points,) = inputs
        layout = shader.fusion.layouts[points]
        assert shader.fusion.inputs[0] is points
        for target in range(points.targets):
            body = Emitter()
            body.line(f"return texelFetch(texture{target}_, coordinates(offset, {number(layout.width_bits)}), 0);")
            shader.function(f"vec4 input0_{target}(int offset)", body)

        def element(indices: tuple[Expr, ...]) -> Expr:
            offset, lane = layout.locate((ZERO, *indices[1:]))
            return node("lane", FLOAT, (node("fetch", FLOAT, (offset,), f"0_{indices[0].value}"), lane))

        shader.lowering.given[points] = element
        return super().render(shader, inputs)
