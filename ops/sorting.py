"""A stable sort and a binary search in shaders, and TopK.

Short blocks are sorted by counting, and then merged in pairs. Each element of a merged run finds its source by a binary
search of its own, so n elements take O(log n) passes.
"""

from __future__ import annotations

from collections.abc import Callable
from math import prod
from typing import NamedTuple

import numpy as np

from texelrt.glsl.ir import views
from texelrt.glsl.ir.algebra import call, clamp, lift, maximum, minimum, select
from texelrt.glsl.ir.expr import Expr, Operand
from texelrt.glsl.ir.kinds import INDEX, INT, is_float
from texelrt.glsl.ir.reduce import over, total
from texelrt.glsl.ir.sizes import ceil_div, is_free, is_literal, least, same
from texelrt.glsl.ir.tensor import Tensor, apply, compute
from texelrt.glsl.ir.tracing import current
from texelrt.ops.common import axis_of, require
from texelrt.ops.free_sizes import ceiling, stays_small
from texelrt.ops.registry import Int, operator

Precedes = Callable[[Expr, Expr], Expr]  # whether the first key may come before the second; true of equal keys

_BLOCK = 32
_MOST_COUNTED_PAIRS = 2**20  # up to here, comparing all pairs costs less than the passes of merging


def bisect(lo: Operand, hi: Operand, span: int, holds: Callable[[Expr], Expr]) -> Expr:
    """The first index in lo..hi-1 at which `holds` is false, or else `hi`. `span` is at least hi - lo."""
    found = lift(lo)
    for bit in reversed(range(ceiling(span).bit_length())):
        further = found + (1 << bit)
        found = select((further <= hi) & holds(further - 1), further, found)
    return found


def ordered_bits(value: Expr) -> Expr:
    """An integer that orders as the float does, with both zeros equal and NaN greatest."""
    bits = call("float_bits", value).to(INT)
    size = bits & 0x7FFFFFFF
    return select(call("is_nan", value), 0x7FFFFFFF, select(bits < 0, -size, size))


class _Runs(NamedTuple):
    """Sorted runs, end to end in each row. Each stands for `span` elements, and keeps the first `length` of them."""

    order: Tensor  # where each entry is among the elements
    span: int
    length: int


def _entries(size: int, span: int, length: int) -> int:
    return size if same(span, length) else least(size, ceil_div(size, span) * length)


def _counted(keys: Tensor, span: int, length: int, precedes: Precedes) -> _Runs:
    rows, size = keys.shape

    def rank(row: Expr, at: Expr) -> Expr:
        def is_ahead(offset: Expr) -> Expr:
            other = at // span * span + offset
            key, rival = keys[row, at], keys[row, other]
            return (other < size) & select(other < at, precedes(rival, key), ~precedes(key, rival))

        return total([span], is_ahead)

    ranks = compute(keys.shape, np.int32, rank)

    def source(row: Expr, entry: Expr) -> Expr:
        def candidate(offset: Expr) -> Expr:
            at = entry // length * span + offset
            return select((at < size) & ranks[row, at].eq(entry % length), at, 0)

        return over("max", [span], candidate)

    return _Runs(compute((rows, _entries(size, span, length)), np.int32, source), span, length)


def _merged(keys: Tensor, runs: _Runs, length: int, precedes: Precedes) -> _Runs:
    """Each pair of runs as one. The last run may be short or missing."""
    (rows, size), (order, span, half) = keys.shape, runs
    in_order = taken_along(keys, order)
    stride = current().sizes.fixed(span) if is_free(size) else span  # so that rounds of one length share a program

    def source(row: Expr, entry: Expr) -> Expr:
        pair, place = entry // length, entry % length
        first = pair * (2 * half)
        lefts, rights = (clamp(size - (pair * 2 + side) * stride, 0, half) for side in (0, 1))

        def left_wins(left: Expr, right: Expr) -> Expr:
            return precedes(in_order[row, first + left], in_order[row, first + half + right])

        left = bisect(maximum(place - rights, 0), minimum(place, lefts), half, lambda at: left_wins(at, place - 1 - at))
        right = place - left
        return order[
            row, first + select((left < lefts) & ((right >= rights) | left_wins(left, right)), left, half + right)
        ]

    return _Runs(compute((rows, _entries(size, 2 * span, length)), np.int32, source), 2 * span, length)


def taken_along(x: Tensor, positions: Tensor) -> Tensor:
    """The elements at `positions` on the last axis."""
    return compute(positions.shape, x.dtype, lambda *at: x[(*at[:-1], positions[at].to(INDEX))])


def sort_order(x: Tensor, count: int | None = None, *, descending: bool = False) -> Tensor:
    """The int32 positions along the last axis of the first `count` elements in order. Equal ones keep their order."""
    size = x.shape[-1]
    count = size if count is None else count
    if x.size == 0 or count == 0 or is_literal(size, 1):
        return views.full((*x.shape[:-1], count), 0, np.int32)
    rows = prod(x.shape[:-1])
    by_bits = is_float(x.dtype) and x.dtype != np.float64
    keys = views.reshape(apply(ordered_bits, x, dtype=np.int32) if by_bits else x, (rows, size))

    def precedes(first: Expr, second: Expr) -> Expr:
        lesser, greater = (second, first) if descending else (first, second)
        return (lesser <= greater) | call("is_nan", greater) if keys.dtype == np.float64 else lesser <= greater

    if stays_small(size, _BLOCK) or stays_small(x.size * size, _MOST_COUNTED_PAIRS):
        runs = _counted(keys, size, count, precedes)
    else:
        kept, longest = 4 * ceil_div(ceiling(count), 4), ceiling(size)  # whole texels
        runs = _counted(keys, _BLOCK, min(_BLOCK, kept), precedes)
        while runs.span < longest:
            runs = _merged(keys, runs, min(2 * runs.length, kept), precedes)
    return views.reshape(views.narrow(runs.order, 1, 0, count), (*x.shape[:-1], count))


@operator("TopK")
def top_k(x: Tensor, k: Int, *, axis: int = -1, largest: int = 1, sorted: int = 1) -> tuple[Tensor, Tensor]:
    axis = axis_of(axis, x.rank)
    require(0 <= k <= x.shape[axis], f"it cannot take {k} of {x.shape[axis]} elements")
    rows = views.move_axis(x, axis, x.rank - 1)
    order = sort_order(rows, k, descending=bool(largest))
    indices = apply(lambda position: position, order, dtype=np.int64)
    return views.move_axis(taken_along(rows, order), x.rank - 1, axis), views.move_axis(indices, x.rank - 1, axis)
