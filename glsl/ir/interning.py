"""One object for each key, for as long as anything uses it; and attributes that are computed once."""

from __future__ import annotations

from collections.abc import Callable, Hashable
from threading import RLock
from typing import TYPE_CHECKING, Any, Generic, TypeVar
from weakref import ref

Item = TypeVar("Item")


class _Entry(ref[Any]):
    __slots__ = ("key",)

    key: Hashable


class Interner(Generic[Item]):
    """Unlike with a `WeakValueDictionary`, two threads that add the same key always get the same object."""

    def __init__(self) -> None:
        self.entries: dict[Hashable, Callable[[], Item | None]] = {}
        self._lock = RLock()  # a collection may forget entries in the middle of `add`
        self._on_death = self._forget

    def get(self, key: Hashable) -> Item | None:
        entry = self.entries.get(key)
        return None if entry is None else entry()

    def add(self, key: Hashable, item: Item) -> Item:
        """`item`, unless the key has an object already."""
        entry = _Entry(item, self._on_death)
        entry.key = key
        with self._lock:
            first = self.entries.setdefault(key, entry)()
            if first is not None:
                return first
            self.entries[key] = entry
        return item

    def _forget(self, entry: _Entry) -> None:
        with self._lock:
            current = self.entries.pop(entry.key, entry)
            if current is not entry:
                self.entries[entry.key] = current


if TYPE_CHECKING:
    from functools import cached_property as cached
else:

    class cached:
        """`functools.cached_property` without the lock that it takes before Python 3.12."""

        def __init__(self, function):
            self.function, self.__doc__ = function, function.__doc__

        def __get__(self, instance, owner=None):
            if instance is None:
                return self
            value = instance.__dict__[self.function.__name__] = self.function(instance)
            return value


__all__ = ["Interner", "cached"]
