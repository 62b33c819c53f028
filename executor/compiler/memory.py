"""Memory planning: a pure function of sizes and lifetimes."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Collection, Sequence
from functools import reduce
from typing import NamedTuple

from texelrt.compiler.plan import Extent, Slot
from texelrt.glsl.ir.sizes import (
    greatest,
    hint,
)

_SLOTS_CONSIDERED = 32  # keeps planning linear where very many tensors are alive at once


class Request(NamedTuple):
    format: str
    size: Extent
    first: int  # the step that writes it
    last: int  # the last step that reads it


def enclosing(a: Extent, b: Extent) -> Extent:
    return greatest(a[0], b[0]), greatest(a[1], b[1])


def _area(size: Extent) -> int:
    return hint(size[0]) * hint(size[1])


def assign_slots(
    requests: Sequence[Request], taken: Collection[Slot] = (), *, reuse: bool = True
) -> tuple[list[Slot], dict[Slot, Extent]]:
    """A slot for each request, avoiding `taken`, and each slot's size. `requests` are in order of `first`.

    Slots are numbered from the largest down, so that plans for different shapes share them with little waste.
    """
    formats: list[str] = []
    sizes: list[Extent] = []
    needs: list[dict[Extent, None]] = []  # of each slot; `sizes` encloses only their hints
    chosen: list[int] = []
    free: dict[str, list[int]] = defaultdict(list)
    expiring: dict[int, list[int]] = defaultdict(list)
    now = requests[0].first if requests else 0
    for request in requests:
        for step in range(now, request.first):
            for slot in expiring.pop(step, ()):
                free[formats[slot]].append(slot)
        now = request.first
        spare, size = free[request.format], (hint(request.size[0]), hint(request.size[1]))
        costs = [
            (_area(enclosing(sizes[spare[at]], size)) - _area(sizes[spare[at]]), _area(sizes[spare[at]]), at)
            for at in range(max(0, len(spare) - _SLOTS_CONSIDERED), len(spare))
        ]
        if reuse and costs and min(costs)[0] <= _area(size):
            slot = spare.pop(min(costs)[2])
            sizes[slot] = enclosing(sizes[slot], size)
        else:
            slot = len(sizes)
            formats.append(request.format)
            sizes.append(size)
            needs.append({})
        needs[slot][request.size] = None
        expiring[request.last].append(slot)
        chosen.append(slot)
    counters: dict[str, int] = defaultdict(int)
    names: dict[int, Slot] = {}
    for slot in sorted(range(len(sizes)), key=lambda slot: -_area(sizes[slot])):
        while Slot(formats[slot], counters[formats[slot]]) in taken:
            counters[formats[slot]] += 1
        names[slot] = Slot(formats[slot], counters[formats[slot]])
        counters[formats[slot]] += 1
    return [names[slot] for slot in chosen], {names[slot]: reduce(enclosing, each) for slot, each in enumerate(needs)}
