"""A stable sort and a binary search in shaders, and TopK.

Short blocks are sorted by counting, and then merged in pairs. Each element of a merged run finds its source by a binary
search of its own, so n elements take O(log n) passes.
"""

from __future__ import annotations

from collections.abc import Callable
from math import prod

import numpy as np

from texelrt.glsl.ir import views
from texelrt.glsl.ir.algebra import call, lift, maximum, minimum, select
from texelrt.glsl.ir.expr import Expr, Operand, const
from texelrt.glsl.ir.kinds import INDEX, INT, is_float, kind_of
from texelrt.glsl.ir.reduce import over, total
from texelrt.glsl.ir.sizes import ceil_div
from texelrt.glsl.ir.tensor import Tensor, apply, compute
from texelrt.ops.common import axis_of, require
from texelrt.ops.registry import Int, operator

Precedes = Callable[[Expr, Expr], Expr]  # whether the first key may come before the second; true of equal keys

_BLOCK = 32
_MOST_COUNTED_PAIRS = 2**20  # up to here, comparing all pairs costs less than the passes of merging


def bisect(lo: Operand, hi: Operand, span: int, holds: Callable[[Expr], Expr]) -> Expr:
    """The first index in lo..hi-1 at which `holds` is false, or else `hi`. `span` is at least hi - lo."""
    found = lift(lo)
    for bit in reversed(range(span.bit_length())):
        further = found + (1 << bit)
        found = select((further <= hi) & holds(further - 1), further, found)
    return found


def _ordered_bits(value: Expr) -> Expr:
    """An integer that orders as the float does, with both zeros equal and NaN greatest."""
    bits = call("float_bits", value).to(INT)
    size = bits & 0x7FFFFFFF
    return select(call("is_nan", value), 0x7FFFFFFF, select(bits < 0, -size, size))


def _padded(runs: Tensor, axis: int, multiple: int, fill: int) -> Tensor:
    size, filler = runs.shape[axis], const(fill, kind_of(runs.dtype))
    if size % multiple == 0:
        return runs
    shape = views.replace(runs.shape, axis, size + -size % multiple)
    return compute(shape, runs.dtype, lambda *at: select(at[axis] < size, runs[at], filler))


def _counted(blocks: Tensor, length: int, precedes: Precedes) -> Tensor:
    """Where in its block each of the first `length` in order is."""
    size = blocks.shape[2]

    def rank(row: Expr, block: Expr, at: Expr) -> Expr:
        def is_ahead(other: Expr) -> Expr:
            key, rival = blocks[row, block, at], blocks[row, block, other]
            return select(other < at, precedes(rival, key), ~precedes(key, rival))

        return total([size], is_ahead)

    ranks = compute(blocks.shape, np.int32, rank)

    def source(row: Expr, block: Expr, place: Expr) -> Expr:
        return over("max", [size], lambda at: select(ranks[row, block, at].eq(place), at, 0))

    return compute((*blocks.shape[:2], length), np.int32, source)


def _merged(pairs: Tensor, length: int, precedes: Precedes) -> Tensor:
    """Where each of the first `length` in order is, in two sorted runs that lie end to end."""
    half = pairs.shape[2] // 2

    def source(row: Expr, pair: Expr, place: Expr) -> Expr:
        def left_wins(left: Expr, right: Expr) -> Expr:
            return precedes(pairs[row, pair, left], pairs[row, pair, half + right])

        left = bisect(maximum(place - half, 0), minimum(place, half), half, lambda at: left_wins(at, place - 1 - at))
        right = place - left
        return select((left < half) & ((right >= half) | left_wins(left, right)), left, half + right)

    return compute((*pairs.shape[:2], length), np.int32, source)


def taken_along(x: Tensor, positions: Tensor) -> Tensor:
    """The elements at `positions` on the last axis."""
    return compute(positions.shape, x.dtype, lambda *at: x[(*at[:-1], positions[at].to(INDEX))])


def sort_order(x: Tensor, count: int | None = None, *, descending: bool = False) -> Tensor:
    """The int32 positions along the last axis of the first `count` elements in order. Equal ones keep their order."""
    size = x.shape[-1]
    count = size if count is None else count
    if x.size == 0 or count == 0 or size == 1:
        return views.full((*x.shape[:-1], count), 0, np.int32)
    rows = prod(x.shape[:-1])
    keys = views.reshape(apply(_ordered_bits, x, dtype=np.int32) if is_float(x.dtype) else x, (rows, size))
    precedes = Expr.__ge__ if descending else Expr.__le__
    last = keys.bounds[not descending]  # as padding it stays behind every element, since the sort is stable
    block = size if size <= _BLOCK or x.size * size <= _MOST_COUNTED_PAIRS else _BLOCK
    keys = views.reshape(_padded(keys, 1, block, last), (rows, ceil_div(size, block), block))
    sources = _counted(keys, min(block, count), precedes)
    order = compute(sources.shape, np.int32, lambda row, run, at: sources[row, run, at] + run * block)
    while order.shape[1] > 1:
        shape = (rows, ceil_div(order.shape[1], 2), 2 * order.shape[2])
        keys = views.reshape(_padded(taken_along(keys, sources), 1, 2, last), shape)
        sources = _merged(keys, min(shape[2], count), precedes)
        order = taken_along(views.reshape(_padded(order, 1, 2, 0), shape), sources)
    return views.reshape(order, (*x.shape[:-1], count))


@operator("TopK")
def top_k(x: Tensor, k: Int, *, axis: int = -1, largest: int = 1, sorted: int = 1) -> tuple[Tensor, Tensor]:
    axis = axis_of(axis, x.rank)
    require(0 <= k <= x.shape[axis], f"it cannot take {k} of {x.shape[axis]} elements")
    rows = views.move_axis(x, axis, x.rank - 1)
    order = sort_order(rows, k, descending=bool(largest))
    indices = apply(lambda position: position, order, dtype=np.int64)
    return views.move_axis(taken_along(rows, order), x.rank - 1, axis), views.move_axis(indices, x.rank - 1, axis)
