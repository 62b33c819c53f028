"""Memory planning: a pure function of sizes and lifetimes."""

from __future__ import annotations

from bisect import bisect_left, insort
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from functools import reduce
from itertools import chain, count
from typing import NamedTuple

from texelrt.compiler.plan import Extent, Slot
from texelrt.glsl.ir.sizes import greatest, hint

_SLOTS_CONSIDERED = 32  # keeps planning linear where very many tensors are alive at once


class Request(NamedTuple):
    format: str
    size: Extent
    first: int  # the step that writes it
    last: int  # the last step that reads it


class TakenSlots:
    """A set of slots that can list the others without passing over its own."""

    def __init__(self) -> None:
        self._ends: dict[str, int] = defaultdict(int)  # for each format, a number from which all are free
        self._gaps: dict[str, list[int]] = defaultdict(list)  # and the free ones below it, in order

    def take(self, slots: Iterable[Slot]) -> None:
        for format, number in slots:
            gaps = self._gaps[format]
            gaps += range(self._ends[format], number + 1)
            self._ends[format] = max(self._ends[format], number + 1)
            del gaps[bisect_left(gaps, number)]

    def give_back(self, slots: Iterable[Slot]) -> None:
        for format, number in slots:
            insort(self._gaps[format], number)

    def free_numbers(self, format: str) -> Iterator[int]:
        return chain(self._gaps[format], count(self._ends[format]))


def enclosing(a: Extent, b: Extent) -> Extent:
    return greatest(a[0], b[0]), greatest(a[1], b[1])


def _area(size: Extent) -> int:
    return hint(size[0]) * hint(size[1])


def assign_slots(
    requests: Sequence[Request], taken: TakenSlots | None = None, *, reuse: bool = True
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
    numbers = {format: (taken or TakenSlots()).free_numbers(format) for format in set(formats)}
    by_size = sorted(range(len(sizes)), key=lambda slot: -_area(sizes[slot]))
    names = {slot: Slot(formats[slot], next(numbers[formats[slot]])) for slot in by_size}
    return [names[slot] for slot in chosen], {names[slot]: reduce(enclosing, each) for slot, each in enumerate(needs)}
