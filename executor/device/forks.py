"""Refuses a child that was forked after a driver started, and lets it come to an end."""

from __future__ import annotations

import ctypes
import os
import sys

from texelrt.glsl.errors import DeviceError

FORKED = 'a graphics driver does not survive a fork; start worker processes with the "spawn" method'

generation = 0  # the forks that led to this process; in a sandbox, `getpid` on each run would take microseconds
children = 0  # the forks that it has made
_process: int | None = None


def _count_fork() -> None:
    global generation
    generation += 1


def _count_child() -> None:
    global children
    children += 1


if sys.platform != "win32":
    os.register_at_fork(after_in_child=_count_fork, after_in_parent=_count_child)


def claim_drivers() -> bool:
    """Before anything that may start a driver. True the first time."""
    global _process
    if _process is None:
        _spare_children_the_drivers_exit()
        _process = os.getpid()
        return True
    if _process != os.getpid():
        raise DeviceError(FORKED)
    return False


def _spare_children_the_drivers_exit() -> None:
    """NVIDIA's exit handler never returns in a child, which lacks the driver's threads.

    So once Python has shut down, such a child leaves by `_exit`, as the workers of multiprocessing do.
    """
    if sys.platform == "linux":
        libc = ctypes.CDLL(None)
        if hasattr(libc, "on_exit"):  # the last handler registered runs first, and is given the exit status
            os.register_at_fork(after_in_child=lambda: libc.on_exit(libc._exit, None))
