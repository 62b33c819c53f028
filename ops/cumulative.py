"""Running sums and products. A long axis is scanned in blocks, and then the blocks' totals are."""

from __future__ import annotations

from collections.abc import Callable
from math import prod
from typing import NamedTuple

from texelrt.glsl.ir import views
from texelrt.glsl.ir.algebra import call, maximum, minimum, select
from texelrt.glsl.ir.expr import Expr
from texelrt.glsl.ir.reduce import Combine, neutral, over, total
from texelrt.glsl.ir.sizes import ceil_div, greatest
from texelrt.glsl.ir.tensor import Tensor, compute
from texelrt.ops.common import axis_of
from texelrt.ops.free_sizes import stays_small
from texelrt.ops.reductions import retyped, widened
from texelrt.ops.registry import Int, operator

_BLOCK = 32


class _Scan(NamedTuple):
    short: Callable[[Tensor], Tensor]  # along the middle axis of three, in quadratic time
    join: Callable[[Expr, Expr], Expr]


def _running(x: Tensor, combine: Combine) -> Tensor:
    def element(outer: Expr, end: Expr, inner: Expr) -> Expr:
        def term(at: Expr) -> Expr:
            value = x[outer, at, inner]
            return select(at <= end, value, neutral(combine, value.kind))

        return over(combine, x.shape[1:2], term)

    return compute(x.shape, x.dtype, element)


def _running_log_sum_exp(x: Tensor) -> Tensor:
    peaks = _running(x, "max")

    def element(outer: Expr, end: Expr, inner: Expr) -> Expr:
        peak = peaks[outer, end, inner]
        summed = total(x.shape[1:2], lambda at: select(at <= end, call("exp", x[outer, at, inner] - peak), 0.0))
        return select(call("is_inf", peak), peak, call("log", summed) + peak)

    return compute(x.shape, x.dtype, element)


def _log_add_exp(a: Expr, b: Expr) -> Expr:
    peak = maximum(a, b)
    return select(call("is_inf", peak), peak, peak + call("log1p", call("exp", minimum(a, b) - peak)))


def _scanned(x: Tensor, scan: _Scan) -> Tensor:
    outer, length, inner = x.shape
    if stays_small(length, 2 * _BLOCK) or x.size == 0:
        return scan.short(x)
    count = ceil_div(length, _BLOCK)
    # What pads the last block comes after every element, so it reaches none.
    padded = views.pad(x, (0, 0, 0), (0, count * _BLOCK - length, 0))
    within = scan.short(views.reshape(padded, (outer * count, _BLOCK, inner)))
    earlier = greatest(count - 1, 1)
    totals = compute((outer, earlier, inner), x.dtype, lambda i, block, j: within[i * count + block, _BLOCK - 1, j])
    carried = _scanned(totals, scan)

    def element(i: Expr, at: Expr, j: Expr) -> Expr:
        block = at // _BLOCK
        own = within[i * count + block, at % _BLOCK, j]
        return select(block < 1, own, scan.join(carried[i, block - 1, j], own))

    return compute(x.shape, x.dtype, element)


def _around(x: Tensor, axis: int) -> Tensor:
    axis = axis_of(axis, x.rank)
    return views.reshape(x, (prod(x.shape[:axis]), x.shape[axis], prod(x.shape[axis + 1 :])))


def _flipped(x: Tensor) -> Tensor:
    return compute(x.shape, x.dtype, lambda i, at, j: x[i, x.shape[1] - 1 - at, j])


def _arithmetic(combine: Combine) -> _Scan:
    return _Scan(lambda x: _running(x, combine), lambda a, b: call(combine, a, b))


def running_sum(x: Tensor, axis: int) -> Tensor:
    return views.reshape(_scanned(_around(x, axis), _arithmetic("add")), x.shape)


def _register(name: str, since: int, combine: Combine) -> None:
    @operator(name, since)
    def run(x: Tensor, axis: Int, *, exclusive: int = 0, reverse: int = 0) -> Tensor:
        rows = _flipped(_around(x, axis)) if reverse else _around(x, axis)
        if exclusive:
            rows = views.pad(rows, (0, 1, 0), (0, -1, 0), int(combine == "mul"))
        result = _scanned(rows, _arithmetic(combine))
        return views.reshape(_flipped(result) if reverse else result, x.shape)


_register("CumSum", 11, "add")
_register("CumProd", 26, "mul")


@operator("LogCumSumExp", 29)
def log_cum_sum_exp(x: Tensor, *, axis: int = 0) -> Tensor:
    result = _scanned(_around(widened(x), axis), _Scan(_running_log_sum_exp, _log_add_exp))
    return views.reshape(retyped(result, x.dtype), x.shape)
