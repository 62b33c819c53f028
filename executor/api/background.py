"""The threads behind `run_async`."""

from __future__ import annotations

import logging
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from typing import Any

from texelrt.glsl.errors import InputError

Callback = Callable[[list[Any], Any, str], object]

_THREADS = 4  # runs take turns on the device; the others let a callback wait for a later run


class BackgroundRuns:
    """Threads start with the first run and end with the session. Python waits for their runs before it exits."""

    def __init__(self) -> None:
        self._pool = ThreadPoolExecutor(_THREADS, "texelrt-run")

    def submit(self, run: Callable[[], list[Any]], callback: Callback, user_data: Any) -> None:
        if not callable(callback):
            raise InputError(f"the callback must be a function, not {type(callback).__name__}")
        self._pool.submit(_run_and_report, run, callback, user_data)


def _run_and_report(run: Callable[[], list[Any]], callback: Callback, user_data: Any) -> None:
    try:
        outputs, failure = run(), ""
    except Exception as error:  # whoever waits for the callback would otherwise wait for ever
        outputs, failure = [], str(error) or repr(error)
    try:
        callback(outputs, user_data, failure)
    except Exception:
        logging.getLogger("texelrt").exception("The callback of run_async failed.")
