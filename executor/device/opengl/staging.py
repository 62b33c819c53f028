"""Transfers through host memory that stays mapped. The device is entered.

Drivers move a buffer that is read back often into host memory, where shaders are slow, and their own uploads copy
twice on one thread. So tensors live in buffers that the host cannot touch, and cross through a mapped one.
"""

from __future__ import annotations

from collections.abc import Generator
from contextlib import closing
from ctypes import byref, c_char, c_uint
from typing import TYPE_CHECKING
from weakref import WeakKeyDictionary

import numpy as np

from texelrt.device.host_copies import chunks_of, copy_bytes, copy_chunks
from texelrt.device.opengl import enums
from texelrt.glsl.errors import DeviceError
from texelrt.glsl.ir.kinds import Array
from texelrt.glsl.ir.sizes import ceil_div

if TYPE_CHECKING:
    from texelrt.device.opengl.device import OpenGLDevice

_MAPPING = 0x0001 | 0x0002 | 0x0040 | 0x0080  # read, write, persistent, coherent
_CLIENT_STORAGE = 0x0200
_COMMANDS_COMPLETE, _FLUSH = 0x9117, 1
_ALREADY_SIGNALED, _TIMEOUT_EXPIRED, _CONDITION_SATISFIED = 0x911A, 0x911B, 0x911C
_PATIENCE_NS = 100_000_000  # between looks for Ctrl-C, and for a reset, after which a fence may never signal
_LEAST_BYTES, _MOST_BYTES = 2**22, 2**26


def can_map(device: OpenGLDevice) -> bool:
    return device.context.version_code >= 440 or "GL_ARB_buffer_storage" in device.context.extensions


def new_buffer(device: OpenGLDevice, size: int, flags: int = 0) -> int:
    gl, name = device.gl, c_uint()
    gl.GenBuffers(1, byref(name))
    gl.BindBuffer(enums.COPY_WRITE_BUFFER, name.value)
    gl.BufferStorage(enums.COPY_WRITE_BUFFER, size, None, flags)
    return name.value


def new_mapped_buffer(device: OpenGLDevice, size: int) -> tuple[int, Array]:
    """Its name and its bytes. The array must not be touched once the buffer is deleted."""
    name = new_buffer(device, size, _MAPPING | _CLIENT_STORAGE)
    address = device.gl.MapBufferRange(enums.COPY_WRITE_BUFFER, 0, size, _MAPPING)
    if not address:
        delete_buffer(device, name)
        device.check(f"mapping {size} bytes")
        raise DeviceError(f"{device.info.name} could not map {size} bytes")
    return name, np.frombuffer(memoryview((c_char * size).from_address(address)), np.uint8)


def delete_buffer(device: OpenGLDevice, name: int) -> None:
    device.gl.DeleteBuffers(1, byref(c_uint(name)))


def _await(device: OpenGLDevice, fence: int) -> None:
    while (status := device.gl.ClientWaitSync(fence, _FLUSH, _PATIENCE_NS)) == _TIMEOUT_EXPIRED:
        device.check_reset()
    if status not in (_ALREADY_SIGNALED, _CONDITION_SATISFIED):  # on a lost context, Mesa gives 0
        raise DeviceError(f"{device.info.name} failed while it was waited for; the context may be lost")


class Staging:
    """One for each device. Its buffer is filled from the start until the GPU has to be waited for."""

    def __init__(self) -> None:
        self.busy = False  # whether the GPU may still be using mapped memory
        self._name, self._memory, self._used = 0, np.empty(0, np.uint8), 0

    def wait(self, device: OpenGLDevice) -> None:
        if not self.busy:
            return
        fence = device.gl.FenceSync(_COMMANDS_COMPLETE, 0)
        try:
            _await(device, fence)
        finally:
            device.gl.DeleteSync(fence)
        self.busy, self._used = False, 0

    def upload(self, device: OpenGLDevice, buffer: int, data: Array) -> None:
        for start in range(0, data.size, _MOST_BYTES):
            part = data[start : start + _MOST_BYTES]
            at = self._reserve(device, part.size)
            copy_bytes(self._memory[at:], part)
            self._transfer(device, (self._name, buffer), at, start, part.size)

    def download(self, device: OpenGLDevice, buffer: int, into: Array) -> None:
        for start in range(0, into.size, _MOST_BYTES):
            part = into[start : start + _MOST_BYTES]
            at = self._reserve(device, part.size)
            with closing(self._arrivals(device, buffer, start, at, part.size)) as chunks:
                copy_chunks(part, self._memory[at : at + part.size], chunks)

    def _arrivals(
        self, device: OpenGLDevice, buffer: int, source: int, target: int, size: int
    ) -> Generator[slice, None, None]:
        """Each chunk once it is in mapped memory, so that it can be copied out while the next crosses the bus."""
        chunks, fences = chunks_of(size), []
        try:
            for chunk in chunks:
                offsets = source + chunk.start, target + chunk.start
                self._transfer(device, (buffer, self._name), *offsets, chunk.stop - chunk.start)
                fences.append(device.gl.FenceSync(_COMMANDS_COMPLETE, 0))
            device.gl.Flush()
            for chunk, fence in zip(chunks, fences):
                _await(device, fence)
                yield chunk
            self.busy, self._used = False, 0
        finally:
            for fence in fences:
                device.gl.DeleteSync(fence)

    def _transfer(self, device: OpenGLDevice, buffers: tuple[int, int], source: int, target: int, size: int) -> None:
        gl, self.busy = device.gl, True
        gl.BindBuffer(enums.COPY_READ_BUFFER, buffers[0])
        gl.BindBuffer(enums.COPY_WRITE_BUFFER, buffers[1])
        gl.CopyBufferSubData(enums.COPY_READ_BUFFER, enums.COPY_WRITE_BUFFER, source, target, size)

    def _reserve(self, device: OpenGLDevice, size: int) -> int:
        if size > self._memory.size:
            old, self._name, self._memory = self._name, 0, np.empty(0, np.uint8)
            delete_buffer(device, old)
            self._name, self._memory = new_mapped_buffer(device, max(_LEAST_BYTES, 1 << (size - 1).bit_length()))
            self._used = 0
        elif self._used + size > self._memory.size:
            self.wait(device)
            self._used = 0
        at = self._used
        self._used += ceil_div(size, 256) * 256
        return at


_stagings: WeakKeyDictionary[OpenGLDevice, Staging] = WeakKeyDictionary()


def staging_of(device: OpenGLDevice) -> Staging:
    return _stagings.setdefault(device, Staging())
