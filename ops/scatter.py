"""Operators that write at positions which another tensor gives.

A shader writes only its own element, so each place looks for the updates that are meant for it. With few updates it
tries them all. Otherwise they are sorted by place, and it finds the last of its own by a binary search; for constant
indices the host does both, once. Of two updates to one place, the later wins.
"""

from __future__ import annotations

from functools import partial, reduce
from math import prod

import numpy as np

from texelrt.glsl.ir import views
from texelrt.glsl.ir.algebra import call, maximum, select
from texelrt.glsl.ir.expr import ZERO, Expr
from texelrt.glsl.ir.faults import check_range
from texelrt.glsl.ir.index import flatten
from texelrt.glsl.ir.kinds import INDEX, INT, UINT, is_float, kind_of
from texelrt.glsl.ir.reduce import Combine, neutral, over
from texelrt.glsl.ir.sizes import is_free
from texelrt.glsl.ir.tensor import Tensor, apply, compute, constant
from texelrt.glsl.ir.tracing import Message, current
from texelrt.glsl.ir.views import replace
from texelrt.ops.cast import cast
from texelrt.ops.common import axis_of, moves_elements, require
from texelrt.ops.free_sizes import ceiling, stays_small
from texelrt.ops.gather import check_index_rows, position_of, require_element_indices
from texelrt.ops.registry import operator
from texelrt.ops.sorting import bisect, sort_order, taken_along

_COMBINES: dict[str, Combine | None] = {"none": None, "add": "add", "mul": "mul", "min": "min", "max": "max"}
_FEW_UPDATES = 16
_MOST_TRIED_PAIRS = 2**20  # up to here, trying every update at every place costs less than the passes of a sort
_RADIX = 4


def _scattered(data: Tensor, places: Tensor, updates: Tensor, reduction: str) -> Tensor:
    """`updates[line, n, :]` goes to `data[line, places[line, n], :]`. A place past the end is nowhere."""
    if reduction == "mean":
        return _averaged(data, places, updates)
    require(reduction in _COMBINES, f"{reduction!r} is not a reduction")
    combine, count = _COMBINES[reduction], places.shape[1]
    lines, extent, width = data.shape
    if data.size == 0 or count == 0:
        return data
    pairs = lines * extent * count * (width if combine else 1)
    if _is_known(places, extent) or not (stays_small(count, _FEW_UPDATES) or stays_small(pairs, _MOST_TRIED_PAIRS)):
        last, updates = _by_sorting(places, extent, updates, combine)
    elif combine:
        return _by_trying_all(data, places, updates, combine)
    else:
        last = compute(
            (lines, extent),
            np.int32,
            lambda line, place: over("max", [count], lambda n: select(places[line, n].eq(place), n, -1)),
        )

    def element(line: Expr, place: Expr, column: Expr) -> Expr:
        old, new = data[line, place, column], updates[line, maximum(last[line, place], 0), column]
        return select(last[line, place] < 0, old, call(combine, old, new) if combine else new)

    return compute(data.shape, data.dtype, element)


def _is_known(places: Tensor, extent: int) -> bool:
    return places.constant and not is_free(extent)


def _averaged(data: Tensor, places: Tensor, updates: Tensor) -> Tensor:
    """The old value counts as one of the terms. Integers are summed in 64 bits, so that they do not wrap."""
    require(data.dtype != np.bool_, "booleans have no mean")
    wide = {INT: np.int64, UINT: np.uint64}.get(kind_of(data.dtype), data.dtype)
    sums = _scattered(cast(data, wide), places, cast(updates, wide), "add")
    once, each = (views.full((*x.shape[:2], 1), 1, np.int32) for x in (data, updates))
    counts = _scattered(once, places, each, "add")
    return apply(partial(call, "whole_div" if is_float(data.dtype) else "floor_div"), sums, counts, dtype=data.dtype)


def _by_trying_all(data: Tensor, places: Tensor, updates: Tensor, combine: Combine) -> Tensor:
    def element(line: Expr, place: Expr, column: Expr) -> Expr:
        old = data[line, place, column]
        # The neutral of min and max has 32 bits, so it would beat a wider value.
        missed = old if combine in ("min", "max") else neutral(combine, old.kind)
        terms = over(
            combine, places.shape[1:], lambda n: select(places[line, n].eq(place), updates[line, n, column], missed)
        )
        return call(combine, old, terms)

    return compute(data.shape, data.dtype, element)


def _by_sorting(places: Tensor, extent: int, updates: Tensor, combine: Combine | None) -> tuple[Tensor, Tensor]:
    """For each place the row that holds the sum of its updates, or -1; and those rows."""
    order, last, longest_run = (_sorted_on_host if _is_known(places, extent) else _sorted_on_device)(places, extent)
    if combine is None or longest_run == 1:
        unsorted = taken_along(order, apply(maximum, last, 0))
        return apply(lambda at, row: select(at < 0, -1, row), last, unsorted), updates
    totals = compute(updates.shape, updates.dtype, lambda line, n, column: updates[line, order[line, n], column])
    stride, keys = 1, taken_along(places, order)
    while stride < longest_run:
        totals = _with_earlier_ones(totals, keys, stride, combine)
        stride *= _RADIX
    return last, totals


def _sorted_on_host(places: Tensor, extent: int) -> tuple[Tensor, Tensor, int]:
    """The order of the updates, where in it each place's last one is, and the most that one place gets."""
    current().check_host_bytes(32 * (places.shape[0] * extent + places.size), "its tables")  # four int64 arrays
    keys = places.numpy()
    lines = len(keys)
    numbered = keys + np.arange(lines)[:, None] * (extent + 1)
    counts = np.bincount(numbered.reshape(-1), minlength=lines * (extent + 1)).reshape(lines, -1)[:, :extent]
    last = np.where(counts, counts.cumsum(1) - 1, -1)
    return constant(keys.argsort(1, kind="stable"), np.int32), constant(last, np.int32), int(counts.max())


def _sorted_on_device(places: Tensor, extent: int) -> tuple[Tensor, Tensor, int]:
    lines, count = places.shape
    order = sort_order(places)
    keys = taken_along(places, order)

    def last(line: Expr, place: Expr) -> Expr:
        at = bisect(0, count, count, lambda n: keys[line, n] <= place) - 1
        return select(keys[line, maximum(at, 0)].eq(place), at, -1)

    return order, compute((lines, extent), np.int32, last), ceiling(count)


def _with_earlier_ones(totals: Tensor, keys: Tensor, stride: int, combine: Combine) -> Tensor:
    """One step of a running total that starts again at each key: its reach grows from `stride` by `_RADIX` times."""

    def element(line: Expr, n: Expr, column: Expr) -> Expr:
        def joined(total: Expr, earlier: Expr) -> Expr:
            same = (earlier >= 0) & keys[line, earlier].eq(keys[line, n])
            return select(same, call(combine, total, totals[line, earlier, column]), total)

        return reduce(joined, [n - stride * back for back in range(1, _RADIX)], totals[line, n, column])

    return compute(totals.shape, totals.dtype, element)


@operator("Scatter", 9)
@operator("ScatterElements", 11)
@moves_elements
def scatter_elements(
    data: Tensor, indices: Tensor, updates: Tensor, *, axis: int = 0, reduction: str = "none"
) -> Tensor:
    axis = axis_of(axis, data.rank)
    require(indices.shape == updates.shape, f"indices are {list(indices.shape)} and updates {list(updates.shape)}")
    require_element_indices(data, indices, axis)
    extent, count = data.shape[axis], indices.shape[axis]
    moved = views.move_axis(data, axis, data.rank - 1)
    lines = prod(moved.shape[:-1])

    def for_every_line(x: Tensor, fill: int) -> Tensor:
        missing = replace([size - given for size, given in zip(data.shape, x.shape)], axis, 0)
        return views.move_axis(views.pad(x, [0] * x.rank, missing, fill), axis, x.rank - 1)

    places = for_every_line(apply(lambda index: position_of(index, extent), indices, dtype=np.int32), extent)
    result = _scattered(
        views.reshape(moved, (lines, extent, 1)),
        views.reshape(places, (lines, count)),
        views.reshape(for_every_line(updates, 0), (lines, count, 1)),
        reduction,
    )
    return views.move_axis(views.reshape(result, moved.shape), data.rank - 1, axis)


@operator("ScatterND", 11)
@moves_elements
def scatter_nd(data: Tensor, indices: Tensor, updates: Tensor, *, reduction: str = "none") -> Tensor:
    problem = f"indices of shape {list(indices.shape)} do not address a tensor of shape {list(data.shape)}"
    require(indices.rank > 0 and indices.shape[-1] <= data.rank, problem)
    extents, rest = data.shape[: indices.shape[-1]], data.shape[indices.shape[-1] :]
    expected = indices.shape[:-1] + rest
    require(updates.shape == expected, f"updates must have the shape {list(expected)}, not {list(updates.shape)}")
    check_index_rows(indices, extents)
    count = prod(indices.shape[:-1])
    rows = views.reshape(indices, (count, len(extents)))

    def place(_: Expr, n: Expr) -> Expr:
        return flatten([position_of(rows[n, column], extent) for column, extent in enumerate(extents)], extents)

    result = _scattered(
        views.reshape(data, (1, prod(extents), prod(rest))),
        compute((1, count), np.int32, place),
        views.reshape(updates, (1, count, prod(rest))),
        reduction,
    )
    return views.reshape(result, data.shape)


@operator("TensorScatter", 24)
@moves_elements
def tensor_scatter(
    cache: Tensor, update: Tensor, write_indices: Tensor | None = None, *, axis: int = -2, mode: str = "linear"
) -> Tensor:
    axis = axis_of(axis, cache.rank)
    require(axis > 0, "axis must not be the batch axis")
    require(mode in ("linear", "circular"), f"mode must be linear or circular, not {mode!r}")
    fits = replace(update.shape, axis, 0) == replace(cache.shape, axis, 0) and update.shape[axis] <= cache.shape[axis]
    require(fits, f"an update of shape {list(update.shape)} does not fit a cache of shape {list(cache.shape)}")
    extent, length = cache.shape[axis], update.shape[axis]
    if write_indices is not None:
        require(write_indices.shape == cache.shape[:1], "write_indices must hold one index for each item of the batch")
        if mode == "linear":
            check_range(
                write_indices, 0, extent - length, Message("{} steps from a write index pass {}", (length, extent))
            )

    def element(*at: Expr) -> Expr:
        start = ZERO if write_indices is None else write_indices[at[0]]
        step = at[axis] - start.to(INDEX) if mode == "linear" else (at[axis] - (start % extent).to(INDEX)) % extent
        return select((step >= 0) & (step < length), update[replace(at, axis, step)], cache[at])

    return compute(cache.shape, cache.dtype, element)
