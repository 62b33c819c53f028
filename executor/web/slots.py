"""Lets the values of a segment take turns in slots, as WebGL2 allows."""

from __future__ import annotations

from collections.abc import Iterable
from functools import reduce
from typing import NamedTuple

from texelrt.compiler.memory import Request, assign_slots, enclosing
from texelrt.compiler.plan import Extent, Segment, Slot, Stored, slots_among


class Shared(NamedTuple):
    """A slot of a bundle. A pass's render targets must have one size, so they lie in a group that grows as one."""

    group: Slot
    member: int


def share_slots(segment: Segment, depth: int, *, groups_targets: bool) -> dict[Slot, tuple[Shared, Extent]]:
    """For each slot that it writes, which only one value has, the slot to use and that one's least size.

    What it carries on goes into slots that only segments of its `depth` in the tree have, so no later one disturbs it.
    """
    groups: dict[tuple[Slot, ...], int] = {(slot,): -1 for slot in _slots_of(segment.uploads.values())}
    last: dict[Slot, int] = {}
    for number, step in enumerate(segment.steps):
        written = slots_among(step.outputs)
        last.update(dict.fromkeys([*slots_among(step.inputs), *written], number))
        for group in [tuple(written)] if groups_targets else [(slot,) for slot in written]:
            groups.setdefault(group, number)
    carried = set(_slots_of(segment.carried or ()))
    last.update(dict.fromkeys([*_slots_of([*segment.results, segment.fault_flags]), *carried], len(segment.steps)))
    requests = [
        Request(
            f"{stored_format(group[0])} {len(group)}" + f" carried from {depth}" * (group[0] in carried),
            reduce(enclosing, [segment.slots[slot] for slot in group]),
            born,
            max(last.get(slot, born) for slot in group),
        )
        for group, born in groups.items()
    ]
    assigned, sizes = assign_slots(requests)
    return {
        slot: (Shared(shared, member), sizes[shared])
        for group, shared in zip(groups, assigned)
        for member, slot in enumerate(group)
    }


def stored_format(slot: Slot) -> str:
    """The player has one kind of buffer."""
    return "bytes" if slot.format in ("upload", "download") else slot.format


def _slots_of(results: Iterable[object]) -> list[Slot]:
    found: list[Slot] = []
    for each in results:
        if isinstance(each, Stored):
            found += slots_among(each.slots)
        elif isinstance(each, list):
            found += _slots_of(each)
    return found
