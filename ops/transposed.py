"""Operators that undo a sliding window. A shader cannot scatter, so each output gathers what would land on it."""

from __future__ import annotations

from collections.abc import Sequence
from math import prod
from typing import NamedTuple

from texelrt.glsl.ir import faults, views
from texelrt.glsl.ir.algebra import all_of, inside, select
from texelrt.glsl.ir.expr import Expr
from texelrt.glsl.ir.index import flatten, unflatten
from texelrt.glsl.ir.kinds import INDEX
from texelrt.glsl.ir.reduce import total
from texelrt.glsl.ir.sizes import least
from texelrt.glsl.ir.tensor import Tensor, compute
from texelrt.glsl.ir.tracing import Message
from texelrt.glsl.kernels import linalg
from texelrt.glsl.kernels.window import Window
from texelrt.ops.common import require
from texelrt.ops.registry import Ints, operator
from texelrt.ops.sorting import bisect, sort_order, taken_along
from texelrt.ops.windows import sliding_window, transposed_window


class _Phases(NamedTuple):
    """One axis of a transposed convolution as an ordinary one, with an output channel for each phase of the stride.

    With stride 2 and taps a, b, c, the even outputs are the input convolved with (c, a) and the odd ones with (0, b).
    """

    taps: int
    dilation: int
    first: int  # the first stride of the uncropped output that is computed
    length: int

    @property
    def reach(self) -> int:
        return (self.taps - 1) * self.dilation


def _phases(kernel: int, stride: int, dilation: int, before: int, output: int) -> _Phases:
    spread = dilation // stride if dilation % stride == 0 else 1
    taps = (kernel - 1) * dilation // (stride * spread) + 1
    first = least(before // stride, (taps - 1) * spread)
    return _Phases(taps, spread, first, (before + output - 1) // stride + 1 - first)


def _phase_weights(w: Tensor, window: Window, axes: Sequence[_Phases], group: int) -> Tensor:
    """Output channels are in the order (group, phase, channel), so that neighbouring channels share a texel."""
    depth, channels = w.shape[0] // group, (group, *window.strides, w.shape[1])

    def element(row: Expr, column: Expr, *taps: Expr) -> Expr:
        part, *phases, channel = unflatten(row, channels)
        offsets = [
            phase + (axis.reach - tap * axis.dilation) * stride
            for phase, tap, axis, stride in zip(phases, taps, axes, window.strides)
        ]
        source = [offset // dilation for offset, dilation in zip(offsets, window.dilations)]
        on_a_tap = all_of((offset % dilation).eq(0) for offset, dilation in zip(offsets, window.dilations))
        return select(on_a_tap & inside(source, window.kernel), w[(part * depth + column, channel, *source)], 0.0)

    return compute((prod(channels), depth, *(axis.taps for axis in axes)), w.dtype, element)


@operator("ConvTranspose")
def conv_transpose(
    x: Tensor,
    w: Tensor,
    b: Tensor | None = None,
    *,
    auto_pad: str = "NOTSET",
    dilations: Ints | None = None,
    group: int = 1,
    kernel_shape: Ints | None = None,
    output_padding: Ints | None = None,
    output_shape: Ints | None = None,
    pads: Ints | None = None,
    strides: Ints | None = None,
) -> Tensor:
    fits = x.rank == w.rank >= 3 and x.shape[1] == w.shape[0] and group > 0 and w.shape[0] % group == 0
    require(
        fits and kernel_shape in (None, w.shape[2:]),
        f"weights of shape {list(w.shape)} in {group} groups do not fit {list(x.shape)}",
    )
    width = w.shape[1]
    require(b is None or b.shape == (width * group,), f"the bias must have the shape [{width * group}]")
    window = transposed_window(
        x.shape[2:],
        w.shape[2:],
        auto_pad=auto_pad,
        dilations=dilations,
        output_padding=output_padding,
        output_shape=output_shape,
        pads=pads,
        strides=strides,
    )
    shape = (x.shape[0], width * group, *window.output)
    if 0 in shape:
        return views.full(shape, 0, x.dtype)
    axes = list(map(_phases, window.kernel, window.strides, window.dilations, window.before, window.output))
    taps, spreads, _, lengths = zip(*axes)
    ordinary = Window(taps, (1,) * len(axes), spreads, tuple(axis.reach - axis.first for axis in axes), lengths)
    phased = linalg.conv(x, _phase_weights(w, window, axes, group), ordinary, group)
    if b is not None:
        plain, channels = phased, (group, prod(window.strides), width)
        bias = views.reshape(views.expand(views.reshape(b, (group, 1, width)), channels), (prod(channels),))
        phased = compute(plain.shape, x.dtype, lambda *at: plain[at] + bias[at[1]])

    def element(image: Expr, channel: Expr, *position: Expr) -> Expr:
        uncropped = [at + before for at, before in zip(position, window.before)]
        phases = [at % stride for at, stride in zip(uncropped, window.strides)]
        row = flatten([channel // width, *phases, channel % width], (group, *window.strides, width))
        steps = [at // stride - axis.first for at, stride, axis in zip(uncropped, window.strides, axes)]
        return phased[(image, row, *steps)]

    return compute(shape, x.dtype, element)


@operator("Col2Im", 18)
def col2im(
    x: Tensor,
    image_shape: Ints,
    block_shape: Ints,
    *,
    dilations: Ints | None = None,
    pads: Ints | None = None,
    strides: Ints | None = None,
) -> Tensor:
    window, _ = sliding_window(image_shape, block_shape, dilations=dilations, pads=pads, strides=strides)
    require(
        x.rank == 3 and x.shape[1] % window.taps == 0 and x.shape[2] == prod(window.output),
        f"shape {list(x.shape)} does not hold {prod(window.output)} blocks of shape {list(block_shape)}",
    )

    def element(image: Expr, channel: Expr, *position: Expr) -> Expr:
        def term(*tap: Expr) -> Expr:
            steps = zip(position, window.before, tap, window.dilations)
            starts = [at + before - offset * dilation for at, before, offset, dilation in steps]
            block = [start // stride for start, stride in zip(starts, window.strides)]
            lands = all_of((start % stride).eq(0) for start, stride in zip(starts, window.strides))
            value = x[image, channel * window.taps + flatten(tap, window.kernel), flatten(block, window.output)]
            return select(lands & inside(block, window.output), value, 0)

        return total(window.kernel, term)

    return compute((x.shape[0], x.shape[1] // window.taps, *image_shape), x.dtype, element)


@operator("MaxUnpool", 9)
def max_unpool(
    x: Tensor,
    indices: Tensor,
    output_shape: Ints | None = None,
    *,
    kernel_shape: Ints,
    pads: Ints | None = None,
    strides: Ints | None = None,
) -> Tensor:
    require(indices.shape == x.shape, f"indices of shape {list(indices.shape)} do not fit {list(x.shape)}")
    if output_shape is None:
        output_shape = (*x.shape[:2], *transposed_window(x.shape[2:], kernel_shape, pads=pads, strides=strides).output)
    require(len(output_shape) == x.rank, f"output_shape must have {x.rank} sizes")
    faults.check_range(
        indices,
        0,
        prod(output_shape) - 1,
        Message("an index is outside an output of {} elements", (prod(output_shape),)),
    )
    values, targets = views.reshape(x, (x.size,)), views.reshape(indices, (x.size,))
    order = sort_order(targets)
    in_order = taken_along(targets, order)

    def element(*at: Expr) -> Expr:
        offset = flatten(at, output_shape)
        last = bisect(0, x.size, x.size, lambda place: in_order[place] <= offset) - 1
        return select((last >= 0) & in_order[last].eq(offset), values[order[last].to(INDEX)], 0)

    return compute(output_shape, x.dtype, element)
