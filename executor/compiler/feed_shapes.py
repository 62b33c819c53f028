"""What a plan depends on of its feeds: their names, types and shapes, and where they lie."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

from texelrt.compiler.plan import Answer
from texelrt.glsl.target import Backend

_ITEM_SEPARATOR = "\0"


class Placement(NamedTuple):
    """How a feed lies on the device."""

    backend: Backend | None = None  # the path whose passes can read its one block where it is, if any can
    axis: int | None = None  # a cache's growing axis, which is outermost in memory
    width_bits: int = 0  # of a cache's texture
    paired: bool = False  # whether each element has two words


def item_name(sequence: str, number: int) -> str:
    return f"{sequence}{_ITEM_SEPARATOR}{number}"


def input_behind(name: str) -> str:
    return name.partition(_ITEM_SEPARATOR)[0]


def placement_of(value: Any) -> Placement | None:
    """None for one on the host."""
    return getattr(value, "placement", None)


def tensor_feeds(feeds: Mapping[str, Any]) -> dict[str, Any]:
    """With sequences taken apart, and without the optionals that are empty."""
    found = {}
    for name, value in feeds.items():
        if isinstance(value, list):
            found.update({item_name(name, number): item for number, item in enumerate(value)})
        elif value is not None:
            found[name] = value
    return found


def answer_of_feeds(
    feeds: Mapping[str, Any], tensors: Mapping[str, Any], outputs: Sequence[str], kept: frozenset[str]
) -> Answer:
    """It chooses a plan's first segment. `tensors` are as `tensor_feeds` gives them, and `kept` stay on the device."""
    key: list[Any] = [outputs, kept]
    numbers: list[int] = []
    for name, value in tensors.items():
        shape = value.shape
        key += name, value.dtype, len(shape), getattr(value, "placement", None)
        numbers += shape
    if tensors.keys() != feeds.keys():
        key += [(name, value is None) for name, value in feeds.items() if name not in tensors]
    return Answer(tuple(key), tuple(numbers))
