"""A step of GroupQueryAttention: where each sequence's new tokens lie, and what they make of its cache."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from texelrt.glsl.errors import UnsupportedError
from texelrt.glsl.ir import views
from texelrt.glsl.ir.algebra import lift, maximum, minimum, select
from texelrt.glsl.ir.expr import Expr
from texelrt.glsl.ir.faults import check_range, fail_if
from texelrt.glsl.ir.kinds import INDEX
from texelrt.glsl.ir.reduce import reduce
from texelrt.glsl.ir.sizes import greatest
from texelrt.glsl.ir.tensor import Tensor, compute
from texelrt.glsl.ir.tracing import current
from texelrt.ops.attention_masks import Ragged
from texelrt.ops.caches import overwritten, require_joining
from texelrt.ops.common import require

_DOES_NOT_FIT = "seqlens_k does not fit the new tokens, the cache and total_sequence_length"


class Updated(NamedTuple):
    present: Tensor
    attended: Tensor  # the positions that the step's queries may see


@dataclass(frozen=True)
class Step:
    """`length` queries in each of `batch` sequences, of which none then has more than `longest` tokens."""

    batch: int
    length: int
    total: int  # total_sequence_length
    longest: int
    lasts: Tensor | None = None  # each sequence's last position, unless all have `longest` tokens and no padding
    counts: Tensor | None = None  # how many of each sequence's queries are real
    window: int = 0  # if the cache keeps only the last positions, how many of them a query sees
    capacity: int = 0

    @classmethod
    def of(
        cls,
        batch: int,
        length: int,
        capacity: int,
        total: int,
        lasts: Tensor,
        counts: Tensor | None,
        window: int,
        *,
        within_total: bool,
    ) -> Step:
        """`capacity` is the length of the past. Unless `within_total`, a sequence may fill it whatever `total` says."""
        require(lasts.size == batch, f"seqlens_k has {lasts.size} entries for {batch} sequences")
        require(window <= capacity or not window, f"a cache of {capacity} does not hold a window of {window}")
        lasts, is_padded = views.reshape(lasts, (batch,)), counts is not None or total == length
        fewest = 1 if is_padded else length
        most = total if within_total or is_padded or window else greatest(total, capacity)
        extremes = _shortest_and_longest(lasts)
        if extremes is None:
            check_range(lasts, fewest - 1, most - 1, _DOES_NOT_FIT)
        shortest, longest = extremes or (0, most)
        require(extremes is None or (fewest <= shortest and longest <= most), _DOES_NOT_FIT)
        if counts is not None:
            require(counts.shape == (batch,), f"query_seqlens has the shape {list(counts.shape)}, not [{batch}]")
            step = cls(batch, length, total, longest, lasts, counts, window, capacity)
            fail_if(compute((batch,), np.bool_, step._miscounts), "query_seqlens does not fit seqlens_k and the cache")
            return step
        require(window or total - length <= capacity, f"a past of {capacity} and {length} tokens are not {total}")
        if extremes is None or shortest != longest or longest < length:
            return cls(batch, length, total, longest, lasts, None, window, capacity)
        # The same number as the cache's own formula, so that what follows from it is certain.
        longest = capacity + length if not window and longest == capacity + length else longest
        return cls(batch, length, total, longest, None, None, window, capacity)

    def end(self, n: Expr) -> Expr:
        """How many tokens sequence n has after the step."""
        return lift(self.longest) if self.lasts is None else self.lasts[n].to(INDEX) + 1

    def start(self, n: Expr) -> Expr:
        """The position of sequence n's first query."""
        return maximum(self.end(n) - (self.length if self.counts is None else self.counts[n].to(INDEX)), 0)

    def first_attended(self, n: Expr) -> Expr:
        return self._evicted(self.start(n))

    def positions(self) -> Tensor:
        """Of the queries. Padding that query_seqlens marks takes the last position, which every table has."""

        def element(n: Expr, at: Expr) -> Expr:
            return at + self.start(n) if self.counts is None else minimum(at + self.start(n), self.end(n) - 1)

        return compute((1 if self.lasts is None else self.batch, self.length), np.int32, element)

    def among_attended(self) -> int | Ragged:
        """Where the queries start among the attended positions."""
        if self.lasts is None and not self.window:
            return self.longest - self.length
        return Ragged(lambda n: self.start(n) - self.first_attended(n), lambda n: self.end(n) - self.first_attended(n))

    def updated(self, past: Tensor, new: Tensor) -> Updated:
        require_joining(past, new)
        require(past.shape[2] == self.capacity, "past_key and past_value differ in length")
        if new.shape[2] == 0:  # the layer shares another's cache
            require(not self.window and self.counts is None, "with no new keys, the cache must be whole and unpadded")
            require(self.longest <= self.capacity, _DOES_NOT_FIT)
            return Updated(past, views.narrow(past, 2, 0, self.longest))
        require(new.shape[2] == self.length, f"it has {self.length} queries and {new.shape[2]} new keys")
        if self.window:
            return self._slid(past, new)
        if self.lasts is None and self.longest == self.capacity + self.length:
            present = views.concat([past, new], 2)
            return Updated(present, present)
        buffer = past if self.total <= self.capacity else _first_rows(past, self.total, self.start)
        start = self.longest - self.length if self.lasts is None else compute((self.batch,), np.int32, self.start)
        present = overwritten(buffer, new, start, self.counts)
        return Updated(present, views.narrow(present, 2, 0, self.longest))

    def without_stale_rows(self, attended: Tensor) -> Tensor:
        """Past a sequence's end a buffer may hold NaN, which a weight of 0 would not remove."""
        place = self.among_attended()
        return _first_rows(attended, attended.shape[2], place.end) if isinstance(place, Ragged) else attended

    def _evicted(self, tokens: Expr) -> Expr:
        """A cache that keeps a window drops as many positions at a time as leave the window whole."""
        if not self.window:
            return lift(0)
        at_once = self.capacity - self.window + 1
        return (maximum(tokens - self.capacity, 0) + at_once - 1) // at_once * at_once

    def _slid(self, past: Tensor, new: Tensor) -> Updated:
        starts = compute((self.batch,), np.int32, lambda n: self.start(n) - self.first_attended(n))
        staged = overwritten(views.pad(past, (0,) * 4, (0, 0, self.length, 0)), new, starts, self.counts)

        def element(n: Expr, head: Expr, at: Expr, j: Expr) -> Expr:
            return staged[n, head, at + self._evicted(self.end(n)) - self.first_attended(n), j]

        kept = compute(past.shape, past.dtype, element)
        return Updated(_first_rows(kept, self.capacity, lambda n: self.end(n) - self._evicted(self.end(n))), staged)

    def _miscounts(self, n: Expr) -> Expr:
        assert self.counts is not None
        count = self.counts[n].to(INDEX)
        wrong = (count < 0) | (count > self.length) | (count > self.end(n))
        return wrong if self.window else wrong | (self.start(n) > self.capacity)


def _shortest_and_longest(lasts: Tensor) -> tuple[int, int] | None:
    """As sizes, so that equal sequences need no mask, and a full cache is simply appended to.

    None in a plan that is made without running, such as a bundle's.
    """
    extremes = views.concat([reduce(lasts, "min", [0]), reduce(lasts, "max", [0])], 0)
    try:
        least_last, greatest_last = current().read_sizes(extremes)
    except UnsupportedError:
        return None
    return least_last + 1, greatest_last + 1


def _first_rows(cache: Tensor, length: int, count: Callable[[Expr], Expr]) -> Tensor:
    """`length` positions: the first `count(n)` of sequence n, and then zeros."""
    shape = views.replace(cache.shape, 2, length)
    return compute(shape, cache.dtype, lambda n, head, at, j: select(at < count(n), cache[n, head, at, j], 0))
