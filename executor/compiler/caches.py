"""Key-value caches that grow in place.

A feed that is the first part of a Concat whose result stays on the device is taken for a cache. That result is stored
with the joined axis outermost, in a block with room to spare. Fed back, it is a prefix of the next result, so a step
writes only its new rows.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from math import prod
from typing import NamedTuple

from texelrt.compiler.plan import growing_layout
from texelrt.compiler.scheduler import copy_of
from texelrt.glsl.ir import views
from texelrt.glsl.ir.kinds import Shape, is_numeric
from texelrt.glsl.ir.sizes import known_factor
from texelrt.glsl.ir.tensor import Tensor
from texelrt.glsl.target import Target


class Cache(NamedTuple):
    rows: Tensor  # [the growing axis, all the others]
    axis: int


def rows_of(tensor: Tensor, axis: int) -> Tensor:
    return views.reshape(views.move_axis(tensor, axis, 0), rows_shape(tensor.shape, axis))


def rows_shape(shape: Shape, axis: int) -> Shape:
    return shape[axis], prod(views.replace(shape, axis, 1))


def from_rows(rows: Tensor, shape: Shape, axis: int) -> Tensor:
    return views.move_axis(views.reshape(rows, (shape[axis], *shape[:axis], *shape[axis + 1 :])), 0, axis)


class Caches:
    """One for each trace. `rounded` gives what an output of a narrow float type holds."""

    def __init__(self, target: Target, rounded: Callable[[Tensor], Tensor]) -> None:
        self._target, self._rounded = target, rounded
        self._fed: dict[Tensor, Cache] = {}
        self._extended: dict[Tensor, tuple[tuple[Tensor, ...], Tensor]] = {}  # by feed: what was added, and the result
        self._results: dict[Tensor, Cache | int] = {}  # a cache that was extended, or the axis of one that may start

    def feed(self, rows: Tensor, shape: Shape, axis: int) -> Tensor:
        """The tensor that a model sees of a cache that is fed back."""
        tensor = from_rows(rows, shape, axis)
        self._fed[tensor] = Cache(rows, axis)
        return tensor

    def join(self, parts: Sequence[Tensor], axis: int, plain: Callable[[], Tensor]) -> Tensor:
        """`plain` gives the Concat as a view."""
        past, added = parts[0], tuple(parts[1:])
        cache = self._fed.get(past)
        if cache is None and (past.name is None or not is_numeric(past.dtype)):
            return plain()
        shape = views.replace(past.shape, axis, sum(part.shape[axis] for part in parts))
        if not self._can_grow(shape, axis, past):
            return plain()
        if (
            cache is None
            or cache.axis != axis
            or not cache.rows.is_bound
            or self._extended.get(past, (added,))[0] != added
        ):
            result = plain()
            self._results[result] = axis
            return result
        if past not in self._extended:
            new = rows_of(self._rounded(views.joined(added, axis)), axis)
            # A draw may not read the texture that it writes, which the new rows' own pass might do.
            if self._target.backend == "fragment":
                new = copy_of(new)
                new.always_stored = True
            rows = views.joined([cache.rows, copy_of(new)], 0)
            rows.in_place = True
            self._extended[past] = added, from_rows(rows, shape, axis)
            self._results[self._extended[past][1]] = Cache(rows, axis)
        return self._extended[past][1]

    def as_result(self, tensor: Tensor) -> Cache | None:
        """How an output that stays on the device is stored, if it is a cache."""
        found = self._results.get(tensor)
        return Cache(rows_of(self._rounded(tensor), found), found) if isinstance(found, int) else found

    def _can_grow(self, shape: Shape, axis: int, like: Tensor) -> bool:
        """Rows must be whole texels of four elements, and all of them fit one block."""
        if self._target.pairs(like.dtype):
            return False
        rows = rows_shape(shape, axis)
        return known_factor(rows[1]) % 4 == 0 and growing_layout(rows, like.dtype, self._target) is not None
