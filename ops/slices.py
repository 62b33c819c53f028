"""Operators that keep a regular part of a tensor, or add a border to it."""

from __future__ import annotations

from collections.abc import Sequence
from itertools import accumulate

from texelrt.glsl.ir import views
from texelrt.glsl.ir.algebra import clamp, maximum, minimum, select
from texelrt.glsl.ir.expr import Expr
from texelrt.glsl.ir.sizes import at_most, ceil_div, greatest, is_free, least, same_shape
from texelrt.glsl.ir.tensor import Tensor, compute
from texelrt.glsl.ir.views import Span
from texelrt.ops.common import axes_in, axis_of, moves_elements, require, scalar
from texelrt.ops.registry import MICROSOFT, Ints, operator


def _span(start: int, end: int, step: int, extent: int) -> Span:
    require(step != 0, "a step must not be zero")
    # A free bound within a table is guarded, so that the slice has the very size that it was cut to.
    not_before, not_past = max if is_free(start) else greatest, min if is_free(end) else least
    start, end = (at + extent if at < 0 else at for at in (start, end))
    if step > 0:
        start, end = not_before(start, 0), not_past(end, extent)
    else:
        start, end = least(greatest(start, 0), extent - 1), greatest(end, -1)
    return Span(start, max(ceil_div((end - start) * (1 if step > 0 else -1), abs(step)), 0), step)


@operator("DynamicSlice")  # its name until opset 10
@operator("Slice")
@moves_elements
def sliced(x: Tensor, starts: Ints, ends: Ints, axes: Ints | None = None, steps: Ints | None = None) -> Tensor:
    chosen = axes_in(range(len(starts)) if axes is None else axes, x.rank)
    steps = (1,) * len(starts) if steps is None else steps
    require(len(starts) == len(ends) == len(chosen) == len(steps), "starts, ends, axes and steps differ in length")
    ranges = [Span(0, extent) for extent in x.shape]
    for axis, start, end, step in zip(chosen, starts, ends, steps):
        ranges[axis] = _span(start, end, step, x.shape[axis])
    return views.strided(x, ranges)


@operator("Split")
@moves_elements
def split_up(
    x: Tensor, split: Ints | None = None, *, axis: int = 0, num_outputs: int | None = None, output_count: int
) -> tuple[Tensor, ...]:
    axis = axis_of(axis, x.rank)
    extent = x.shape[axis]
    require(num_outputs in (None, output_count), f"num_outputs is {num_outputs}, but it has {output_count} outputs")
    if not split:
        require(num_outputs or extent % output_count == 0, f"{extent} elements do not make {output_count} equal parts")
        size = ceil_div(extent, output_count)
        split = tuple(
            least(size, greatest(extent - part * size, 0)) if num_outputs else size for part in range(output_count)
        )
    fits = len(split) == output_count and sum(split) == extent
    require(fits, f"the sizes {list(split)} do not split {extent} elements into {output_count} outputs")
    return tuple(views.narrow(x, axis, start, size) for start, size in zip(accumulate(split, initial=0), split))


def _source_index(at: Expr, extent: int, mode: str) -> Expr:
    if at_most(0, at.lo) and at_most(at.hi + 1, extent):
        return at
    if mode == "edge" or extent == 1:
        return clamp(at, 0, extent - 1)
    if mode == "wrap":
        return at % extent
    period = 2 * (extent - 1)
    phase = maximum(at, -at) if at_most(-period, at.lo) and at_most(at.hi, period) else at % period
    return clamp(minimum(phase, period - phase), 0, extent - 1)


def padded(x: Tensor, before: Sequence[int], after: Sequence[int], mode: str, fill: Tensor | float = 0) -> Tensor:
    """Negative amounts crop first, so that what is mirrored or repeated is what remains."""
    require(mode in ("constant", "edge", "reflect", "wrap"), f"{mode!r} is not a padding mode")
    if mode == "constant":
        return views.pad(x, before, after, fill)
    kept = views.strided(
        x,
        [Span(greatest(-a, 0), max(size + least(a, 0) + least(b, 0), 0)) for a, size, b in zip(before, x.shape, after)],
    )
    shape = [sum(sizes) for sizes in zip(before, x.shape, after)]
    require(kept.size or 0 in shape, f"an empty tensor has nothing to pad with in {mode} mode")

    def element(*indices: Expr) -> Expr:
        return kept[
            [_source_index(at - greatest(a, 0), size, mode) for at, a, size in zip(indices, before, kept.shape)]
        ]

    return kept if same_shape(shape, kept.shape) else compute(shape, x.dtype, element)


@operator("Pad", 2)
@moves_elements
def pad(
    x: Tensor,
    pads: Ints,
    constant_value: Tensor | None = None,
    axes: Ints | None = None,
    *,
    mode: str = "constant",
    value: float = 0,
) -> Tensor:
    chosen = axes_in(range(x.rank) if axes is None else axes, x.rank)
    require(len(pads) == 2 * len(chosen), f"{len(chosen)} axes need {2 * len(chosen)} pads, not {len(pads)}")
    before, after = [0] * x.rank, [0] * x.rank
    for at, axis in enumerate(chosen):
        before[axis], after[axis] = pads[at], pads[at + len(chosen)]
    if constant_value is None or constant_value.size == 0:
        return padded(x, before, after, mode, value)
    return padded(x, before, after, mode, scalar(constant_value, "constant_value"))


@operator("CenterCropPad", 18)
@moves_elements
def center_crop_pad(x: Tensor, shape: Ints, *, axes: tuple[int, ...] | None = None) -> Tensor:
    chosen = axes_in(range(x.rank) if axes is None else axes, x.rank)
    require(len(shape) == len(chosen), f"the shape {list(shape)} does not give one size for each of {chosen}")
    before, after = [0] * x.rank, [0] * x.rank
    for axis, size in zip(chosen, shape):
        growth = size - x.shape[axis]
        before[axis] = greatest(growth, 0) // 2 - greatest(-growth, 0) // 2
        after[axis] = growth - before[axis]
    return views.pad(x, before, after)


@operator("Trilu", domain=MICROSOFT)
@operator("Trilu", 14)
@moves_elements
def trilu(x: Tensor, k: Tensor | None = None, *, upper: int = 1) -> Tensor:
    require(x.rank >= 2, f"it takes matrices, not a tensor of shape {list(x.shape)}")
    diagonal = 0 if k is None else scalar(k, "k")[()]

    def element(*indices: Expr) -> Expr:
        offset = indices[-1] - indices[-2]
        return select(offset >= diagonal if upper else offset <= diagonal, x[indices], 0)

    return compute(x.shape, x.dtype, element)
