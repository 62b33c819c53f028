"""What stays on the device across a trace's cuts. A cut costs what changed since the last, not all that is alive."""

from __future__ import annotations

from collections import Counter
from collections.abc import Hashable, Iterable, Sequence
from typing import Any

from texelrt.compiler.host_values import tensors_in
from texelrt.compiler.memory import TakenSlots
from texelrt.compiler.plan import Stored, slots_among
from texelrt.glsl.ir.kinds import is_numeric
from texelrt.glsl.ir.sizes import hint
from texelrt.glsl.ir.tensor import Tensor, ancestors

_LONGEST_VIEW_CHAIN = 4
_SMALL_FEED = 64  # a loop uploads these on each trip, and keeps larger ones on the device


class Residents:
    """The live values, or for a view what it reads. Anything else that is needed later is computed again."""

    def __init__(self) -> None:
        self.slots = TakenSlots()
        self._places: dict[Tensor, Stored] = {}
        self._begun: dict[Hashable, Any] = {}  # this and the next are since the last call of `changes`
        self._ended: list[Hashable] = []
        self._needs: dict[Hashable, list[Tensor]] = {}  # of each older live value
        self._readers = Counter[Tensor]()
        self._feeds: dict[Tensor, None] = {}  # live ones that the next loop will keep

    def begin(self, key: Hashable, value: Any) -> None:
        """`value` is alive until `key` ends, or begins again."""
        self.end(key)
        self._begun[key] = value

    def end(self, key: Hashable) -> None:
        self._begun.pop(key, None)
        if key in self._needs:
            self._ended.append(key)

    def changes(self, *, with_feeds: bool = False) -> tuple[list[Tensor], list[Tensor]]:
        """What the next segment has to store, and what may go once it has run."""
        lost = [tensor for key in self._ended for tensor in self._needs.pop(key, ())]
        gained: list[Tensor] = []
        for key, value in self._begun.items():
            sources = map(self._behind_views, tensors_in(value))
            gained += self._needs.setdefault(key, list(filter(_is_worth_keeping, sources)))
        self._begun, self._ended = {}, []
        self._readers.update(gained)
        self._readers.subtract(lost)
        dead = [tensor for tensor in dict.fromkeys(lost) if not self._readers[tensor]]
        for tensor in dead:
            del self._readers[tensor]
            self._feeds.pop(tensor, None)
        new = [tensor for tensor in dict.fromkeys(gained) if tensor not in self._places]
        self._feeds.update((tensor, None) for tensor in new if tensor.name is not None)
        kept = [tensor for tensor in new if tensor.name is None]
        if with_feeds:
            kept, self._feeds = [*kept, *self._feeds], {}
        return kept, [tensor for tensor in dead if tensor in self._places]

    def add(self, tensor: Tensor, place: Stored) -> None:
        self._places[tensor] = place
        self.slots.take(slots_among(place.slots))

    def drop(self, tensors: Iterable[Tensor]) -> None:
        for tensor in tensors:
            self.slots.give_back(slots_among(self._places.pop(tensor).slots))

    def read_by(self, roots: Sequence[Tensor]) -> dict[Tensor, Stored]:
        places = self._places
        reached = ancestors(roots, lambda tensor: not (tensor.constant or tensor in places)) if places else ()
        return {tensor: places[tensor] for tensor in reached if tensor in places}

    def _behind_views(self, tensor: Tensor) -> Tensor:
        """Joins and long chains are stored, or the state of an unrolled loop would drag all its past along."""
        source = tensor
        for _ in range(_LONGEST_VIEW_CHAIN):
            is_link = source.is_view and len(source.inputs) == 1 and source.inputs[0].targets == 1
            if source in self._places or source.always_stored or not is_link:
                return source
            source = source.inputs[0]
        return tensor


def _is_worth_keeping(tensor: Tensor) -> bool:
    if tensor.name is None:
        return not (tensor.constant or tensor.from_sizes)
    return is_numeric(tensor.dtype) and not tensor.is_bound and (tensor.on_device or hint(tensor.size) > _SMALL_FEED)
