"""What every device does around a call: it locks, refuses a forked child, and releases what finalizers left."""

from __future__ import annotations

import threading
from abc import abstractmethod
from collections.abc import Callable

from texelrt.device import forks
from texelrt.device.protocol import Arguments, Device, Result
from texelrt.glsl.errors import DeviceError


class LockedDevice(Device):
    def __init__(self) -> None:
        self._lock = threading.RLock()
        self._entered = False
        self._generation = forks.generation
        self._garbage: list[Callable[[], None]] = []

    def call(self, work: Callable[[*Arguments], Result], *arguments: *Arguments) -> Result:
        """Not a context manager, since Ctrl-C can strike as `__exit__` starts, and the lock would be held for ever."""
        if self._generation != forks.generation:
            raise DeviceError(forks.FORKED)
        with self._lock:
            if self._entered:
                return work(*arguments)
            try:
                self._entered = True
                self._enter()
                try:
                    self._begin_call()
                    if self._garbage:
                        self._release_garbage()
                    result = work(*arguments)
                    if self._garbage:
                        self._release_garbage()
                    self._end_call()
                    return result
                except BaseException as error:
                    self._recover(error)
                    raise
            finally:
                try:
                    self._leave()
                except BaseException:
                    self._leave()
                    raise
                finally:
                    self._entered = False

    def release_later(self, release: Callable[[], None]) -> None:
        self._garbage.append(release)

    def collect(self) -> None:
        """It never waits for the lock: a collection may close a session while its thread holds any other."""
        if self._entered or self._generation != forks.generation or not self._can_enter():
            return
        try:
            if self._lock.acquire(blocking=False):
                self.call(self._collect)
        except DeviceError:  # closing is safe on a lost device, which the next call reports
            pass
        finally:
            try:  # noqa: SIM105 - Ctrl-C could strike in `suppress`
                self._lock.release()
            except RuntimeError:  # another thread has it
                pass

    def _release_garbage(self) -> None:
        while self._garbage:
            self._garbage.pop()()

    def _collect(self) -> None:
        self._release_garbage()

    def _can_enter(self) -> bool:
        return True

    def _enter(self) -> None:
        """Ready this thread for the driver."""

    def _leave(self) -> None:
        """It follows every `_enter`, however far that got, and is called again if it is interrupted."""

    @abstractmethod
    def _begin_call(self) -> None:
        """Raises `DeviceError` if the device is known to be lost."""

    @abstractmethod
    def _end_call(self) -> None:
        """After work that succeeded."""

    @abstractmethod
    def _recover(self, error: BaseException) -> None:
        """After work that stopped halfway. It may raise a better error."""
