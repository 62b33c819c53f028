"""Softmax and its relatives."""

from __future__ import annotations

from collections.abc import Sequence

from texelrt.glsl.ir.algebra import call, select
from texelrt.glsl.ir.reduce import reduce
from texelrt.glsl.ir.tensor import Tensor, apply
from texelrt.ops.common import axis_of
from texelrt.ops.registry import operator


def row_axes(x: Tensor, axis: int | None, opset: int) -> Sequence[int]:
    """Before opset 13 a row is everything from `axis` on."""
    first = axis_of((-1 if opset >= 13 else 1) if axis is None else axis, x.rank)
    return [first] if opset >= 13 else range(first, x.rank)


def _exp(x: Tensor) -> Tensor:
    return apply(lambda value: call("exp", value), x)


@operator("Softmax")
def softmax(x: Tensor, *, axis: int | None = None, opset: int = 13) -> Tensor:
    axes = row_axes(x, axis, opset)
    weights = _exp(x - reduce(x, "max", axes))
    result = weights / reduce(weights, "add", axes)
    if list(axes) == [x.rank - 1] and not result.constant:
        result.softmax_of = x
    return result


@operator("LogSoftmax")
def log_softmax(x: Tensor, *, axis: int | None = None, opset: int = 13) -> Tensor:
    axes = row_axes(x, axis, opset)
    shifted = x - reduce(x, "max", axes)
    # The greatest element's 1 is kept out of the sum, where it would swallow a small loss.
    peaks = reduce(apply(lambda value: select(value.eq(0.0), 1.0, 0.0), shifted), "add", axes)
    rest = reduce(apply(lambda value: select(value.eq(0.0), 0.0, call("exp", value)), shifted), "add", axes)
    return shifted - apply(lambda small, ones: call("log1p", select(ones > 1, small + ones - 1, small)), rest, peaks)
