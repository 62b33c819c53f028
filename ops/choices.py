"""Attributes that name one of a few modes."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from typing import Any


def refuses_other_than(**choices: Sequence[Any]) -> Callable[[Mapping[str, Any]], str | None]:
    """An operator's `refuses`, from the values that each attribute may have."""

    def refuses(attributes: Mapping[str, Any]) -> str | None:
        unknown = [name for name in choices if name in attributes and attributes[name] not in choices[name]]
        return f"{unknown[0]} cannot be {attributes[unknown[0]]!r}" if unknown else None

    return refuses
