"""Which numbers have been seen to change, and so become free sizes. Literals run faster, so each starts as one."""

from __future__ import annotations

from collections.abc import Hashable
from dataclasses import dataclass, field


@dataclass(slots=True)
class _History:
    last: int
    summary: int  # of every value so far
    changes: bool = False


@dataclass
class Variation:
    """A place is an axis of a feed, or a number that a node reads back. Only runs that are traced are seen."""

    _places: dict[Hashable, _History] = field(default_factory=dict)
    _assumed: dict[Hashable, Hashable] = field(default_factory=dict)

    def assume_free(self, place: Hashable, kin: Hashable) -> None:
        """As if it had been seen to change, together with the places of the same `kin`."""
        self._assumed[place] = kin

    def assumed(self, place: Hashable) -> Hashable | None:
        return self._assumed.get(place)

    def observe(self, place: Hashable, value: int) -> Hashable | None:
        """None while it has never changed. Otherwise a name that it shares with the places that always equalled it.

        Those become one size, as a batch and its mask should. If they ever differ, a guard fails and they part.
        """
        history = self._places.setdefault(place, _History(value, 0))
        history.changes |= value != history.last
        history.last, history.summary = value, hash((history.summary, value))
        return self._assumed.get(place, history.summary if history.changes else None)
