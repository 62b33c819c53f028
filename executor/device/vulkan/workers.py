"""Threads that compile.

A `ThreadPoolExecutor` will not do: Ctrl-C can leave its locks held, and it takes no work after the main thread ends.
"""

from __future__ import annotations

import atexit
import os
from collections.abc import Callable
from contextlib import suppress
from functools import cache
from queue import SimpleQueue
from threading import Lock, Thread

_THREADS = min(16, os.cpu_count() or 1)


class Job:
    def __init__(self, work: Callable[[], object]) -> None:
        self._work = work
        self.is_done = False
        self.error: Exception | None = None
        self._unfinished = Lock()
        self._unfinished.acquire()

    def run(self) -> None:
        try:
            self._work()
        except Exception as error:
            self.error = error
        finally:
            del self._work
            self.is_done = True
            self._unfinished.release()

    def wait(self) -> None:
        while not self.is_done:
            self._unfinished.acquire(timeout=0.1)  # Windows sees Ctrl-C only between tries


class Workers:
    def __init__(self) -> None:
        self._jobs: SimpleQueue[Job] = SimpleQueue()
        self._busy: list[Lock] = []  # each thread holds its own while it works
        self._process, self._is_ending = os.getpid(), False
        with suppress(RuntimeError):  # no more threads can be had
            for _ in range(_THREADS):
                busy = Lock()
                Thread(target=self._serve, args=[busy], name="texelrt compile", daemon=True).start()
                self._busy.append(busy)
        atexit.register(self._end)

    def start(self, work: Callable[[], object]) -> Job:
        job = Job(work)
        if self._busy and not self._is_ending:
            self._jobs.put(job)
        else:
            job.run()
        return job

    def _serve(self, busy: Lock) -> None:
        while True:
            job = self._jobs.get()
            with busy:
                if self._is_ending:
                    return
                job.run()

    def _end(self) -> None:
        """A driver that is unloaded while a thread compiles may crash."""
        self._is_ending = True
        for busy in self._busy if self._process == os.getpid() else ():
            with busy:
                pass


@cache
def workers() -> Workers:
    return Workers()
