"""Pauses Python's garbage collector, which all threads share."""

from __future__ import annotations

import gc
import os
import sys
from collections.abc import Callable
from typing import TypeVar

Result = TypeVar("Result")

_pauses: set[object] = set()


def without_collecting(work: Callable[[], Result]) -> Result:
    """Only a call that will turn the collector on again turns it off, so no order of threads leaves it off."""
    if not gc.isenabled():
        return work()
    try:
        _pauses.add(work)
        gc.disable()
        return work()
    finally:
        gc.enable()
        _pauses.discard(work)


def _resume_in_child() -> None:
    """A forked child lacks the threads that would end their pauses."""
    if _pauses:
        _pauses.clear()
        gc.enable()


if sys.platform != "win32":
    os.register_at_fork(after_in_child=_resume_in_child)
