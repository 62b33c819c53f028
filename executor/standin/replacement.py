"""`replace_onnxruntime`."""

from __future__ import annotations

import logging
import sys
from collections.abc import Callable
from contextlib import suppress
from types import ModuleType

from texelrt.standin import installed
from texelrt.standin.distribution import StandInFinder
from texelrt.standin.installed import PACKAGE, StandInModule
from texelrt.standin.modules import stand_in_modules


class Replacement:
    """As a context manager, it is undone on leaving."""

    def __init__(self, restore: Callable[[], None] | None) -> None:
        self._restore = restore

    def undo(self) -> None:
        """Imports find what they found before the call. Packages that were imported meanwhile stay on texelrt."""
        with installed.lock:
            restore, self._restore = self._restore, None
            if restore is not None:
                restore()

    def __enter__(self) -> Replacement:
        return self

    def __exit__(self, *_: object) -> None:
        self.undo()


def replace_onnxruntime() -> Replacement:
    """From now on `import onnxruntime` gives texelrt, in this process. A second call changes nothing."""
    with installed.lock:
        if isinstance(sys.modules.get(PACKAGE), StandInModule):
            return Replacement(None)
        stand_ins, finder = stand_in_modules(installed.installed_spec()), StandInFinder()
        was_texelrt, earlier_modules = installed.is_replaced(), set(sys.modules)
        displaced = installed.take_runtime_modules()
        if not was_texelrt:
            installed.set_aside.update(displaced)
        sys.modules.update(stand_ins)
        sys.meta_path.append(finder)  # last, so that an installed onnxruntime answers for itself
        _warn_of_earlier_importers(installed.set_aside.get(PACKAGE))

    def restore() -> None:
        with suppress(ValueError):
            sys.meta_path.remove(finder)
        installed.take_runtime_modules()
        for name in sys.modules.keys() - earlier_modules:
            if name.startswith(f"{PACKAGE}."):  # a tool that has imported the stand-in
                del sys.modules[name]
        sys.modules.update(displaced if was_texelrt else installed.set_aside)
        if not was_texelrt:
            installed.set_aside.clear()

    return Replacement(restore)


def _warn_of_earlier_importers(real: ModuleType | None) -> None:
    """Packages that hold the real module would go on running on the CPU with no sign of it."""
    if real is None:
        return
    marks = {id(real), id(getattr(real, "InferenceSession", real))}
    importers = {
        name.partition(".")[0]
        for name, module in list(sys.modules.items())
        if type(module) is ModuleType and not marks.isdisjoint(map(id, list(vars(module).values())))
    }
    if names := ", ".join(sorted(importers - {PACKAGE})):
        logging.getLogger("texelrt").warning(
            "These imported onnxruntime before replace_onnxruntime() was called, and still use it: %s.", names
        )
