"""Where a sequence of dispatches needs barriers. Those that do not depend on each other may overlap."""

from __future__ import annotations

from collections.abc import Collection, Sequence

from texelrt.device.protocol import Block


class Hazards:
    """What the passes since the last barrier have read and written. An int stands for a block that each run binds.

    A cache that is read and its extension that is written are bound apart, but are one block. With `bound_may_alias`,
    a barrier stands between those too.
    """

    def __init__(self, *, bound_may_alias: bool) -> None:
        self._bound_may_alias = bound_may_alias
        self._read: set[Block | int] = set()
        self.written: set[Block | int] = set()

    def must_wait(self, inputs: Sequence[Block | int], outputs: Sequence[Block | int]) -> bool:
        """Whether the next pass needs a barrier."""
        waits = (
            self._may_meet(inputs, self.written)
            or self._may_meet(outputs, self._read)
            or not self.written.isdisjoint(outputs)
        )
        if waits:
            self._read, self.written = set(), set()
        self._read.update(inputs)
        self.written.update(outputs)
        return waits

    def _may_meet(self, places: Sequence[Block | int], others: set[Block | int]) -> bool:
        return not others.isdisjoint(places) or (self._bound_may_alias and _has_bound(places) and _has_bound(others))


def _has_bound(places: Collection[Block | int]) -> bool:
    return any(isinstance(place, int) for place in places)
