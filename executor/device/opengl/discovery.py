"""OpenGL's devices, opened as they are asked for. An application's context is a device too."""

from __future__ import annotations

import threading
from collections.abc import Iterator
from functools import cached_property
from itertools import count

import moderngl

from texelrt.device.opengl import contexts, current, egl
from texelrt.device.opengl.device import OpenGLDevice
from texelrt.glsl.errors import DeviceError, InputError


class _Devices:
    """Opens devices in the platform's order, and no more of them than are asked for."""

    def __init__(self) -> None:
        self._lock = threading.RLock()
        self._opened: list[OpenGLDevice] = []
        self._position = 0  # it moves on only once a device has opened or failed, so Ctrl-C skips none
        self.failures: list[str] = []

    def __iter__(self) -> Iterator[OpenGLDevice]:
        for index in count():
            with self._lock:
                if index == len(self._opened) and not self._open_next():
                    return
            yield self._opened[index]

    @cached_property
    def _positions(self) -> int:
        try:
            return contexts.device_count()
        except DeviceError as error:
            self.failures.append(str(error))
            return 0

    def _open_next(self) -> bool:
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


devices = _Devices()


def start_driver() -> None:
    """On any thread, so that the first device opens quickly."""
    if not current.has_native_contexts():
        egl.start_driver()


def absence() -> DeviceError:
    """What to raise where there is no device."""
    cause = f" ({devices.failures[0]})" if devices.failures else ""
    return DeviceError(f"no OpenGL 3.3 driver opened{cause}. {contexts.INSTALL_ADVICE}")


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
