"""Transfers through host memory that stays mapped. The device is entered.

Drivers move a buffer that is read back often into host memory, where shaders are slow, and their own uploads copy
twice on one thread. So tensors live in buffers that the host cannot touch, and cross through a mapped one.
"""

from __future__ import annotations

import os
from concurrent.futures import ThreadPoolExecutor
from ctypes import byref, c_char, c_uint
from functools import cache
from weakref import WeakKeyDictionary

import numpy as np

from texelrt.device import gl as constants
from texelrt.device.device import Device
from texelrt.glsl.errors import DeviceError
from texelrt.glsl.kinds import Array

_MAPPING = 0x0001 | 0x0002 | 0x0040 | 0x0080  # read, write, persistent, coherent
_CLIENT_STORAGE = 0x0200
_COMMANDS_COMPLETE, _FLUSH, _TIMEOUT_EXPIRED, _WAIT_FAILED = 0x9117, 1, 0x911B, 0x911D
_PATIENCE_NS = 100_000_000  # between looks for Ctrl-C
_LEAST_BYTES, _MOST_BYTES = 2**22, 2**26
_CHUNK_BYTES = 2**21  # below two of these, waking threads costs more than they save
_THREADS = min(8, os.cpu_count() or 1)


def can_map(device: Device) -> bool:
    return device.context.version_code >= 440 or "GL_ARB_buffer_storage" in device.context.extensions


def new_buffer(device: Device, size: int, flags: int = 0) -> int:
    gl, name = device.gl, c_uint()
    gl.GenBuffers(1, byref(name))
    gl.BindBuffer(constants.COPY_WRITE_BUFFER, name.value)
    gl.BufferStorage(constants.COPY_WRITE_BUFFER, size, None, flags)
    return name.value


def new_mapped_buffer(device: Device, size: int) -> tuple[int, Array]:
    """Its name and its bytes. The array must not be touched once the buffer is deleted."""
    name = new_buffer(device, size, _MAPPING | _CLIENT_STORAGE)
    address = device.gl.MapBufferRange(constants.COPY_WRITE_BUFFER, 0, size, _MAPPING)
    if not address:
        delete_buffer(device, name)
        device.check(f"mapping {size} bytes")
        raise DeviceError(f"{device.info.name} could not map {size} bytes")
    return name, np.frombuffer(memoryview((c_char * size).from_address(address)), np.uint8)


def delete_buffer(device: Device, name: int) -> None:
    device.gl.DeleteBuffers(1, byref(c_uint(name)))


def as_bytes(values: Array) -> Array:
    return values.reshape(-1).view(np.uint8)


@cache
def _threads() -> ThreadPoolExecutor:
    return ThreadPoolExecutor(_THREADS, "texelrt-copy")


def _copy(target: Array, source: Array) -> None:
    if source.size < 2 * _CHUNK_BYTES or _THREADS < 3:
        target[:] = source
        return
    step = max(_CHUNK_BYTES, -(-source.size // _THREADS))
    starts = range(step, source.size, step)
    try:
        jobs = [_threads().submit(np.copyto, target[at:][:step], source[at:][:step]) for at in starts]
    except RuntimeError:  # pools take no work once the main thread has ended
        jobs, step = [], source.size
    try:
        target[:step] = source[:step]
    finally:
        for job in jobs:
            job.result()


class Staging:
    """One for each device. Its buffer is filled from the start until the GPU has to be waited for."""

    def __init__(self) -> None:
        self.busy = False  # whether the GPU may still be using mapped memory
        self._name, self._memory, self._used = 0, np.empty(0, np.uint8), 0

    def wait(self, device: Device) -> None:
        if not self.busy:
            return
        gl = device.gl
        fence = gl.FenceSync(_COMMANDS_COMPLETE, 0)
        try:
            while (status := gl.ClientWaitSync(fence, _FLUSH, _PATIENCE_NS)) == _TIMEOUT_EXPIRED:
                pass
        finally:
            gl.DeleteSync(fence)
        if status == _WAIT_FAILED:
            raise DeviceError(f"{device.info.name} failed while it was waited for; the context may be lost")
        self.busy, self._used = False, 0

    def upload(self, device: Device, buffer: int, data: Array) -> None:
        for start in range(0, data.size, _MOST_BYTES):
            part = data[start : start + _MOST_BYTES]
            at = self._reserve(device, part.size)
            _copy(self._memory[at : at + part.size], part)
            self._transfer(device, (self._name, buffer), at, start, part.size)

    def download(self, device: Device, buffer: int, into: Array) -> None:
        for start in range(0, into.size, _MOST_BYTES):
            part = into[start : start + _MOST_BYTES]
            at = self._reserve(device, part.size)
            self._transfer(device, (buffer, self._name), start, at, part.size)
            self.wait(device)
            _copy(part, self._memory[at : at + part.size])

    def _transfer(self, device: Device, buffers: tuple[int, int], source: int, target: int, size: int) -> None:
        gl, self.busy = device.gl, True
        gl.BindBuffer(constants.COPY_READ_BUFFER, buffers[0])
        gl.BindBuffer(constants.COPY_WRITE_BUFFER, buffers[1])
        gl.CopyBufferSubData(constants.COPY_READ_BUFFER, constants.COPY_WRITE_BUFFER, source, target, size)

    def _reserve(self, device: Device, size: int) -> int:
        if size > self._memory.size:
            old, self._name, self._memory = self._name, 0, np.empty(0, np.uint8)
            delete_buffer(device, old)
            self._name, self._memory = new_mapped_buffer(device, max(_LEAST_BYTES, 1 << (size - 1).bit_length()))
            self._used = 0
        elif self._used + size > self._memory.size:
            self.wait(device)
            self._used = 0
        at = self._used
        self._used += -(-size // 256) * 256
        return at


_stagings: WeakKeyDictionary[Device, Staging] = WeakKeyDictionary()


def staging_of(device: Device) -> Staging:
    return _stagings.setdefault(device, Staging())
