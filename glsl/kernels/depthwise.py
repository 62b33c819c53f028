"""Depthwise convolution of images: four channels in a texel, and four outputs from each loaded row."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from functools import reduce
from math import prod

from texelrt.glsl.codegen.layout import quads
from texelrt.glsl.codegen.shader import Shader, ShaderKernel
from texelrt.glsl.codegen.source import Kernel
from texelrt.glsl.ir.algebra import inside, select
from texelrt.glsl.ir.expr import Expr, variable
from texelrt.glsl.ir.kinds import Shape
from texelrt.glsl.ir.sizes import ceil_div
from texelrt.glsl.ir.tensor import Tensor, compute, kernel_result
from texelrt.glsl.ir.tracing import current
from texelrt.glsl.kernels.fragment.base import FragmentKernel, summed
from texelrt.glsl.kernels.window import Window

OUTPUTS = 4
_GROUP = 64
_LONGEST_ROW = 80
_MOST_UNROLLED_TAPS = 9  # larger windows run and compile faster with a loop over their rows


def row_span(window: Window) -> int:
    return (OUTPUTS - 1) * window.strides[1] + (window.kernel[1] - 1) * window.dilations[1] + 1


def fits(window: Window) -> bool:
    return len(window.kernel) == 2 and row_span(window) <= _LONGEST_ROW and window.kernel[0] <= 4096


def _pixel(x: Tensor, batch: Expr, channel: Expr, source: Sequence[Expr]) -> Expr:
    return select(inside(source, x.shape[2:]), x[(batch, channel, *source)], 0)


@dataclass(frozen=True)
class _Depthwise(ShaderKernel):
    """The inputs are an image and weights of shape [channels, height, width]."""

    shape: Shape
    window: Window

    @property
    def input_axes(self) -> tuple[int | None, ...]:
        return 1, 0

    @property
    def flops(self) -> int:
        return 2 * prod(self.shape) * self.window.taps


@dataclass(frozen=True)
class ComputeDepthwise(_Depthwise):
    @property
    def output_axis(self) -> int:
        return 1

    def render(self, shader: Shader, inputs: Sequence[Tensor]) -> Kernel:
        (x, weights), window = inputs, self.window
        batch, channels, height, width = self.shape
        blocks, span = quads(width), row_span(window)
        items = batch * quads(channels) * height * blocks

        def load_x(image: Expr, quad: Expr, y: Expr, tap: Expr, block: Expr, offset: Expr) -> list[Expr]:
            row, column = window.source((y, block * OUTPUTS), (tap, 0))
            return [_pixel(x, image, quad * 4 + lane, (row, column + offset)) for lane in range(4)]

        def load_weight(quad: Expr, row: Expr, column: Expr) -> list[Expr]:
            return [weights[quad * 4 + lane, row, column] for lane in range(4)]

        unrolled = window.kernel[0] if window.taps <= _MOST_UNROLLED_TAPS else 1
        shader.sizes(ITEMS=items, QUADS=quads(channels), HEIGHT=height, WIDTH=width, BLOCKS=blocks)
        shader.constants(GROUP=_GROUP, SPAN=span, STRIDE=window.strides[1], DILATION=window.dilations[1])
        shader.constants(KERNEL_HEIGHT=window.kernel[0], KERNEL_WIDTH=window.kernel[1], UNROLLED_ROWS=unrolled)
        plane = {"image": batch, "quad": quads(channels), "y": height}
        shader.accessor("load_x", {**plane, "tap": window.kernel[0], "block": blocks, "offset": span}, load_x)
        taps = {"row": window.kernel[0], "column": window.kernel[1]}
        shader.accessor("load_weight", {"quad": quads(channels), **taps}, load_weight)
        shader.epilogue({**plane, "x": width}, lambda *position: position)
        return Kernel(
            (shader.source(shader.template("kernels/compute/depthwise")),), ceil_div(items, _GROUP), name="depthwise"
        )


@dataclass(frozen=True)
class FragmentDepthwise(_Depthwise, FragmentKernel):
    """The result is [x % 4, batch, channel, y, x // 4], a render target for each entry of the first axis."""

    name = "depthwise"

    @property
    def output_axis(self) -> int:
        return 2

    def element(self, inputs: Sequence[Tensor], indices: Sequence[Expr]) -> Expr:
        (x, weights), window = inputs, self.window
        target, image, channel, y, block = indices
        row = variable(0, window.kernel[0])
        terms = [
            _pixel(x, image, channel, window.source((y, block * OUTPUTS + target), (row, column)))
            * weights[channel, row, column]
            for column in range(window.kernel[1])
        ]
        return summed(row, reduce(Expr.__add__, terms))


def depthwise(x: Tensor, weights: Tensor, window: Window) -> Tensor | None:
    """None where the result is too large for the fragment path's render targets."""
    target = current().target
    shape = (*x.shape[:2], *window.output)
    if target.backend == "compute":
        return kernel_result(ComputeDepthwise(shape, window), (x, weights), shape, x.dtype)
    batch, channels, height, width = shape
    if batch * quads(channels) * height * quads(width) > target.piece_texels:
        return None
    split = (OUTPUTS, batch, channels, height, quads(width))
    parts = kernel_result(FragmentDepthwise(shape, window), (x, weights), split, x.dtype, targets=OUTPUTS)
    return compute(shape, x.dtype, lambda image, channel, y, at: parts[at % OUTPUTS, image, channel, y, at // OUTPUTS])
