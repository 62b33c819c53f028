"""The GPUs of this machine, opened as they are asked for. An application's context is a device too."""

from __future__ import annotations

import logging
import os
import threading
from collections.abc import Iterator
from contextlib import contextmanager, nullcontext
from functools import cache, cached_property
from itertools import count

import moderngl

from texelrt.device.opengl import contexts, current, egl, forks
from texelrt.device.opengl.device import FORKED, OpenGLDevice
from texelrt.device.protocol import DeviceInfo
from texelrt.glsl.errors import DeviceError, InputError


class _Devices:
    """Opens devices in the platform's order, and no more of them than are asked for."""

    def __init__(self) -> None:
        self._lock = threading.RLock()
        self._opened: list[OpenGLDevice] = []
        self._position = 0  # it moves on only once a device has opened or failed, so Ctrl-C skips none
        self._process: int | None = None
        self.failures: list[str] = []

    def __iter__(self) -> Iterator[OpenGLDevice]:
        for index in count():
            if self._process not in (None, os.getpid()):
                raise DeviceError(FORKED)
            with self._lock:
                if index == len(self._opened) and not self._open_next():
                    return
            yield self._opened[index]

    def claim_start(self) -> bool:
        """True once, unless a device has been opened before."""
        with self._lock if self._process is None else nullcontext():
            first, self._process = self._process is None, self._process or os.getpid()
            forks.spare_children_the_drivers_exit()
            return first

    @cached_property
    def _positions(self) -> int:
        try:
            return contexts.device_count()
        except DeviceError as error:
            self.failures.append(str(error))
            return 0

    def _open_next(self) -> bool:
        self._process = os.getpid()
        forks.spare_children_the_drivers_exit()
        while self._position < self._positions:
            try:
                context, binding = contexts.create(self._position)
            except Exception as error:  # glcontext raises nothing more specific
                self.failures.append(str(error))
                self._position += 1
                continue
            try:
                binding.enter()
                self._opened += [OpenGLDevice(len(self._opened), context, binding)]
                self._position += 1
            finally:
                binding.leave()
            return True
        return False


_devices = _Devices()


def devices() -> list[DeviceInfo]:
    """Every device that opens. A session's `device` is an index into this list."""
    return [device.info for device in _devices]


@contextmanager
def starting_driver() -> Iterator[None]:
    """The driver takes a good part of a second to start, which it can do while the block runs."""
    if current.has_native_contexts() or not _devices.claim_start():
        yield
        return
    thread = threading.Thread(target=egl.start_driver, name="texelrt driver start")
    thread.start()
    try:
        yield
    finally:
        thread.join()


def open_device(index: int | None) -> OpenGLDevice:
    """By default the one that $TEXELRT_DEVICE names, or else the first that is hardware."""
    named = os.environ.get("TEXELRT_DEVICE", "").strip() if index is None else ""
    if named:
        if not named.isdecimal():
            raise InputError(f"TEXELRT_DEVICE must be an index from `texelrt devices`, not {named!r}")
        index = int(named)
    seen = []
    for device in _devices:
        if device.info.index == index or (index is None and not device.info.software):
            return device
        seen.append(device)
    if not seen:
        cause = f" ({_devices.failures[0]})" if _devices.failures else ""
        raise DeviceError(f"no OpenGL 3.3 driver opened{cause}. {contexts.INSTALL_ADVICE}")
    if index is not None:
        source = " (from TEXELRT_DEVICE)" if named else ""
        raise InputError(f"there is no device {index!r}{source}; texelrt.devices() lists {len(seen)}")
    _warn_of_software(seen[0].info.name)
    return seen[0]


_borrowed: dict[moderngl.Context, OpenGLDevice] = {}


def borrow_device(context: object) -> OpenGLDevice:
    """The device for an application's context, which is current."""
    if not isinstance(context, moderngl.Context):
        raise InputError(f"context must be a moderngl.Context, not {type(context).__name__}")
    for released in [each for each in list(_borrowed) if contexts.is_released(each)]:
        _borrowed.pop(released, None)
    if context not in _borrowed:
        if context.version_code < 330:
            raise DeviceError(f"texelrt needs OpenGL 3.3, and the context has {context.version_code / 100:.1f}")
        binding = contexts.BorrowedBinding(context)
        try:
            binding.enter()
            _borrowed[context] = OpenGLDevice(-1, context, binding)
        finally:
            binding.leave()
    return _borrowed[context]


@cache
def _warn_of_software(name: str) -> None:
    logging.getLogger("texelrt").warning("No GPU was found, so models run slowly on the software renderer %s.", name)
