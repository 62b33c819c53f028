"""Lets a child that was forked after the driver started come to an end."""

from __future__ import annotations

import ctypes
import os
import sys
from functools import cache


@cache
def spare_children_the_drivers_exit() -> None:
    """NVIDIA's exit handler never returns in a child, which lacks the driver's threads.

    So once Python has shut down, such a child leaves by `_exit`, as the workers of multiprocessing do.
    """
    if sys.platform == "linux":
        libc = ctypes.CDLL(None)
        if hasattr(libc, "on_exit"):  # the last handler registered runs first, and is given the exit status
            os.register_at_fork(after_in_child=lambda: libc.on_exit(libc._exit, None))
