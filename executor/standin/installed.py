"""Reaches the onnxruntime that is installed, whatever stands in its place in `sys.modules`."""

from __future__ import annotations

import sys
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from importlib import import_module
from importlib.machinery import ModuleSpec
from importlib.util import find_spec
from types import ModuleType

PACKAGE = "onnxruntime"
_RUNTIME_PARTS = ("capi", "backend")  # its other subpackages are tools, written in Python on top of these

lock = threading.RLock()
# The installed runtime's modules while they are not in `sys.modules`. Its extension can be loaded only once.
set_aside: dict[str, ModuleType] = {}


class StandInModule(ModuleType):
    """The type of the modules that take onnxruntime's names."""


def is_part_of_runtime(name: str) -> bool:
    package, _, rest = name.partition(".")
    return package == PACKAGE and rest.partition(".")[0] in ("", *_RUNTIME_PARTS)


def take_runtime_modules() -> dict[str, ModuleType]:
    return {name: sys.modules.pop(name) for name in list(sys.modules) if is_part_of_runtime(name)}


def is_replaced() -> bool:
    """Whether `replace_onnxruntime`, or a line that puts texelrt itself in `sys.modules`, has taken the name."""
    present = sys.modules.get(PACKAGE)
    return isinstance(present, StandInModule) or present is sys.modules["texelrt"]


def installed_module(name: str) -> ModuleType:
    """Raises ImportError if onnxruntime is not installed."""
    with lock:
        if is_replaced() and set_aside.get(name) is not None:
            return set_aside[name]
        with _installed_in_place():
            return import_module(name)


def installed_spec() -> ModuleSpec | None:
    """Where onnxruntime is installed, without importing it."""
    with lock, _installed_in_place():
        try:
            spec = find_spec(PACKAGE)
        except (ImportError, ValueError):  # an import hook refuses it, or something else has taken its name
            return None
    return spec if spec and spec.has_location else None


@contextmanager
def _installed_in_place() -> Iterator[None]:
    """onnxruntime imports its own parts by name, so for that moment the names have to be its own."""
    if not is_replaced():
        yield
        return
    stand_ins = take_runtime_modules()
    sys.modules.update(set_aside)
    try:
        yield
    finally:
        set_aside.update(take_runtime_modules())
        sys.modules.update(stand_ins)
