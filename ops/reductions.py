"""Reductions, and the positions of extreme values."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from math import prod
from typing import Literal

import numpy as np
from numpy.typing import DTypeLike

from texelrt.glsl.ir import views
from texelrt.glsl.ir.algebra import call, select
from texelrt.glsl.ir.expr import Expr
from texelrt.glsl.ir.kinds import FLOAT, is_float
from texelrt.glsl.ir.reduce import reduce
from texelrt.glsl.ir.tensor import Tensor, apply, compute
from texelrt.ops.common import axis_of, require
from texelrt.ops.registry import Ints, operator
from texelrt.ops.softmax import row_axes

Reduction = Callable[[Tensor, Sequence[int]], Tensor]


def retyped(x: Tensor, dtype: DTypeLike) -> Tensor:
    """The same values under another type. Unlike Cast, it does not round to half precision."""
    return x if x.dtype == dtype else apply(lambda value: value, x, dtype=dtype)


def widened(x: Tensor) -> Tensor:
    """As floats of at least single precision, so that sums and squares keep their range when they fold on the host."""
    return x if x.dtype == np.float64 else retyped(x, np.float32)


def mapped(primitive: str, x: Tensor) -> Tensor:
    return apply(lambda value: call(primitive, value), x)


def same_value(a: Expr, b: Expr) -> Expr:
    """Equality under which NaN is itself."""
    return a.eq(b) | (call("is_nan", a) & call("is_nan", b)) if a.kind is FLOAT else a.eq(b)


def mean(x: Tensor, axes: Sequence[int]) -> Tensor:
    count = prod(x.shape[axis] for axis in axes)
    if not is_float(x.dtype):
        return apply(lambda summed: call("trunc_div", summed, count), reduce(x, "add", axes))
    summed = reduce(widened(x), "add", axes)
    return apply(lambda value: value / count if count else float("nan"), summed, dtype=x.dtype)


def sum_of_squares(x: Tensor, axes: Sequence[int]) -> Tensor:
    return reduce(x * x, "add", axes)


def _l2(x: Tensor, axes: Sequence[int]) -> Tensor:
    def root(square: Expr) -> Expr:
        value = call("sqrt", square)
        if is_float(x.dtype):
            return value
        nearest = call("round", value)  # the GPU's root of a perfect square may fall just short
        return select(nearest * nearest > square, nearest - 1.0, nearest)

    return apply(root, sum_of_squares(widened(x), axes), dtype=x.dtype)


def _log_sum(x: Tensor, axes: Sequence[int]) -> Tensor:
    return apply(lambda summed: call("log", summed), reduce(widened(x), "add", axes), dtype=x.dtype)


def _log_sum_exp(x: Tensor, axes: Sequence[int]) -> Tensor:
    values = widened(x)
    # Subtracting an infinite maximum would give NaN.
    shift = apply(lambda peak: select(call("is_inf", peak), 0.0, peak), reduce(values, "max", axes))
    summed = reduce(mapped("exp", values - shift), "add", axes)
    return apply(lambda value, offset: call("log", value) + offset, summed, shift, dtype=x.dtype)


def _dropping(x: Tensor, axes: Sequence[int], keepdims: int) -> Tensor:
    return x if keepdims else views.reshape(x, [extent for axis, extent in enumerate(x.shape) if axis not in axes])


def _register(name: str, reduction: Reduction) -> None:
    @operator(name)
    def run(x: Tensor, axes: Ints | None = None, *, keepdims: int = 1, noop_with_empty_axes: int = 0) -> Tensor:
        # With no axes to reduce, what surrounds the reduction (a square, a logarithm) still applies.
        reduced = sorted({axis_of(axis, x.rank) for axis in axes or (() if noop_with_empty_axes else range(x.rank))})
        return _dropping(reduction(x, reduced), reduced, keepdims)


_register("ReduceSum", lambda x, axes: reduce(x, "add", axes))
_register("ReduceProd", lambda x, axes: reduce(x, "mul", axes))
_register("ReduceMin", lambda x, axes: reduce(x, "min", axes))
_register("ReduceMax", lambda x, axes: reduce(x, "max", axes))
_register("ReduceMean", mean)
_register("ReduceSumSquare", sum_of_squares)
_register("ReduceL1", lambda x, axes: reduce(mapped("abs", x), "add", axes))
_register("ReduceL2", _l2)
_register("ReduceLogSum", _log_sum)
_register("ReduceLogSumExp", _log_sum_exp)


def position_of_extreme(x: Tensor, extreme: Literal["min", "max"], axis: int, *, last: bool = False) -> Tensor:
    """Where along `axis`, which stays with size 1, the extreme first or last occurs. NaN is the most extreme."""
    best, missing = reduce(x, extreme, [axis]), 0 if last else x.shape[axis] - 1
    found = compute(x.shape, np.int64, lambda *at: select(same_value(x[at], best.broadcast(at)), at[axis], missing))
    return reduce(found, "max" if last else "min", [axis])


def _register_position(name: str, extreme: Literal["min", "max"]) -> None:
    @operator(name)
    def run(x: Tensor, *, axis: int = 0, keepdims: int = 1, select_last_index: int = 0) -> Tensor:
        axis = axis_of(axis, x.rank)
        require(x.shape[axis], f"axis {axis} of shape {list(x.shape)} is empty")
        return _dropping(position_of_extreme(x, extreme, axis, last=bool(select_last_index)), [axis], keepdims)


_register_position("ArgMin", "min")
_register_position("ArgMax", "max")


@operator("Hardmax")
def hardmax(x: Tensor, *, axis: int | None = None, opset: int = 13) -> Tensor:
    axes = row_axes(x, axis, opset)
    first, end = axes[0], axes[-1] + 1
    rows = views.reshape(x, (*x.shape[:first], prod(x.shape[first:end]), *x.shape[end:]))
    chosen = position_of_extreme(rows, "max", first)
    return views.reshape(compute(rows.shape, x.dtype, lambda *at: chosen.broadcast(at).eq(at[first])), x.shape)
