"""Loops over tensors: a loop of the plan where that is possible and pays, and otherwise unrolled."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, field
from itertools import count as count_up
from typing import Any

import numpy as np

from texelrt.glsl.ir import views
from texelrt.glsl.ir.kinds import is_numeric
from texelrt.glsl.ir.sizes import is_free
from texelrt.glsl.ir.tensor import Tensor
from texelrt.glsl.ir.tracing import Body, current

_FEW_TRIPS = 3  # these unroll, and so fuse with what is around them
_MOST_FOLDED_TRIPS = 64
_JOINED = 6  # what one pass of `views.concat` reads


def is_true(condition: Any) -> bool:
    return bool(current().read(checked_condition(condition)).item())


def checked_condition(condition: Any) -> Tensor:
    if not isinstance(condition, Tensor) or condition.size != 1 or condition.dtype != np.bool_:
        raise ValueError("a condition must be one boolean")
    return condition


def repeat(
    body: Body, state: Sequence[Any], count: int | None, *, steady: bool = False
) -> tuple[list[Any], list[Tensor]]:
    """The last state, and each scanned tensor with a first axis for the trips. There is at least one trip.

    It ends after `count` trips, or when the body says so. `steady` tells that a body which says to go on always will.
    """
    trace, state = current(), list(state)
    is_short = (
        count is not None and not is_free(count) and count <= (_MOST_FOLDED_TRIPS if _may_fold(state) else _FEW_TRIPS)
    )
    if not is_short and all(isinstance(each, Tensor) and is_numeric(each.dtype) for each in state):
        rolled = trace.roll(body, state, count, steady)
        if rolled is not None:
            return rolled
    return _unrolled(body, state, count, steady)


def _may_fold(state: Sequence[Any]) -> bool:
    """Constants fold in 64 bits, which the GPU may lack or be slow with."""
    constants = [each for each in state if isinstance(each, Tensor) and each.constant]
    return len(constants) == len(state) and any(each.dtype.itemsize == 8 for each in constants)


def _unrolled(body: Body, state: list[Any], count: int | None, steady: bool) -> tuple[list[Any], list[Tensor]]:
    trace, stacks = current(), list[_Stack]()
    is_long = count is None or count > _MOST_FOLDED_TRIPS or (count > _FEW_TRIPS and not _may_fold(state))
    previous: Sequence[Any] = ()
    with trace.holding(lambda: (state, [stack.parts for stack in stacks])):
        for number in count_up():
            trace.check_trips(number + 1)
            trip = body(trace.sizes.fixed(number) if is_long else number, state)
            for value in previous:  # the last trip may still fuse with what follows
                _store(value)
            state, previous = list(trip.state), [*trip.state, *trip.scanned]
            stacks = stacks or [_Stack() for _ in trip.scanned]
            for stack, value in zip(stacks, trip.scanned):
                stack.append(value)
            if (count is not None and number + 1 >= count) or not (trip.going is None or is_true(trip.going)):
                break
            if steady:
                trace.check_trips(2**63 if count is None else count)
    return state, [views.concat(stack.parts, 0) for stack in stacks]


def _store(value: Any) -> None:
    """Fusion across trips would cut each of them at another place, and so give each its own programs."""
    if isinstance(value, Tensor) and not value.constant:
        (value.reshaped or value).always_stored = True


@dataclass
class _Stack:
    """A scanned output. Trips are joined as they come, like the digits of a counter, so few tensors are ever alive."""

    parts: list[Tensor] = field(default_factory=list)

    def append(self, value: Any) -> None:
        if not isinstance(value, Tensor):
            raise ValueError("a scan output must be a tensor")
        parts = self.parts
        if parts and parts[0].shape[1:] != value.shape:
            raise ValueError(f"a scan output changes its shape from {list(parts[0].shape[1:])} to {list(value.shape)}")
        parts.append(views.reshape(value, (1, *value.shape)))
        while len(parts) >= _JOINED and parts[-_JOINED].shape == parts[-1].shape:
            parts[-_JOINED:] = [views.concat(parts[-_JOINED:], 0)]
            _store(parts[-1])
