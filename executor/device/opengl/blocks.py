"""Device memory: a texture on the fragment path and a buffer on the compute path. The device is entered."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Sequence
from ctypes import byref, c_uint

import moderngl
import numpy as np

from texelrt.compiler.plan import Size
from texelrt.device.opengl import gl as constants
from texelrt.device.opengl.device import Device
from texelrt.device.opengl.staging import as_bytes, can_map, delete_buffer, new_buffer, new_mapped_buffer, staging_of
from texelrt.glsl.codegen.layout import NUMPY_TYPES
from texelrt.glsl.ir.kinds import Array

_MODERNGL_TYPES = {"f32": "f4", "f16": "f2", "i32": "i4"}
_PIXEL_TYPES = {"f32": (0x1908, 0x1406), "f16": (0x1908, 0x140B), "i32": (0x8D99, 0x1404)}  # RGBA[_INTEGER], type


def block_bytes(format: str, size: Size) -> int:
    return size[0] * size[1] * (4 * NUMPY_TYPES[format].itemsize if format in NUMPY_TYPES else 1)


class Block(ABC):
    """Texels fill the rows of a region from its corner; a block may be larger than the region that is asked of it."""

    name: int  # OpenGL's

    def __init__(self, device: Device, format: str, size: Size) -> None:
        self.device, self.format, self.size = device, format, size
        self.bytes = block_bytes(format, size)

    @abstractmethod
    def write(self, values: Array, region: Size) -> None:
        """`values` is contiguous and may end before the region does."""

    @abstractmethod
    def read(self, into: Array, region: Size) -> None:
        """`into` is one-dimensional and may end before the region does."""

    @abstractmethod
    def release(self) -> None: ...


class BufferBlock(Block):
    def __init__(self, device: Device, size: Size) -> None:
        super().__init__(device, "bytes", size)


class DeviceBuffer(BufferBlock):
    flags = 0

    def __init__(self, device: Device, size: Size) -> None:
        super().__init__(device, size)
        self.name, self._staging = new_buffer(device, self.bytes, self.flags), staging_of(device)

    def write(self, values: Array, region: Size) -> None:
        self._staging.upload(self.device, self.name, as_bytes(values))

    def read(self, into: Array, region: Size) -> None:
        self._staging.download(self.device, self.name, as_bytes(into))

    def release(self) -> None:
        delete_buffer(self.device, self.name)


class InlineBuffer(DeviceBuffer):
    """For small feeds, which the driver sends along with its commands."""

    flags = 0x0100  # dynamic storage

    def write(self, values: Array, region: Size) -> None:
        gl = self.device.gl
        gl.BindBuffer(constants.COPY_WRITE_BUFFER, self.name)
        gl.BufferSubData(constants.COPY_WRITE_BUFFER, 0, values.nbytes, values.tobytes())


class MappedBuffer(BufferBlock):
    """In host memory, where shaders reach it directly. For small outputs that is quicker than a copy.

    It does not suit feeds: the GPU does not cache it, so every work group would cross the bus.
    """

    def __init__(self, device: Device, size: Size) -> None:
        super().__init__(device, size)
        self.name, self._memory = new_mapped_buffer(device, self.bytes)
        self._staging = staging_of(device)

    def write(self, values: Array, region: Size) -> None:
        self._staging.wait(self.device)
        self._memory[: values.nbytes] = as_bytes(values)

    def read(self, into: Array, region: Size) -> None:
        self._staging.wait(self.device)
        into[:] = self._memory[: into.nbytes].view(into.dtype)

    def release(self) -> None:
        self._memory = np.empty(0, np.uint8)
        delete_buffer(self.device, self.name)


class PlainBuffer(BufferBlock):
    """For OpenGL 4.3, which cannot keep a buffer mapped."""

    def __init__(self, device: Device, size: Size) -> None:
        super().__init__(device, size)
        self._buffer = device.context.buffer(reserve=self.bytes)
        self.name = self._buffer.glo

    def write(self, values: Array, region: Size) -> None:
        self._buffer.write(values)

    def read(self, into: Array, region: Size) -> None:
        self._buffer.read_into(into, into.nbytes)

    def release(self) -> None:
        self._buffer.release()


class TextureBlock(Block):
    def __init__(self, device: Device, format: str, size: Size) -> None:
        super().__init__(device, format, size)
        self.texture = device.context.texture(size, 4, dtype=_MODERNGL_TYPES[format])
        self.texture.filter = moderngl.NEAREST, moderngl.NEAREST  # with LINEAR, an integer texture fetches 0
        self.name = self.texture.glo
        self._reader = 0

    def write(self, values: Array, region: Size) -> None:
        flat, row = values.reshape(-1), 4 * region[0]
        rows = flat.size // row
        if rows:
            self.texture.write(flat[: rows * row], (0, 0, region[0], rows))
        if flat.size % row:
            last = np.zeros(row, flat.dtype)
            last[: flat.size % row] = flat[rows * row :]
            self.texture.write(last, (0, rows, region[0], 1))

    def read(self, into: Array, region: Size) -> None:
        gl = self.device.gl
        self._reader = self._reader or framebuffer_of(self.device, [self])
        whole = into if into.size == 4 * region[0] * region[1] else np.empty(4 * region[0] * region[1], into.dtype)
        gl.BindFramebuffer(constants.FRAMEBUFFER, self._reader)
        gl.ReadPixels(0, 0, *region, *_PIXEL_TYPES[self.format], whole.ctypes.data)
        gl.BindFramebuffer(constants.FRAMEBUFFER, 0)
        if whole is not into:
            into[:] = whole[: into.size]

    def release(self) -> None:
        self.device.gl.DeleteFramebuffers(1, byref(c_uint(self._reader)))
        self.texture.release()


class Pyramid(TextureBlock):
    """A mipmap whose last level covers `region`, and can be read through the framebuffer `top`."""

    def __init__(self, device: Device, region: Size, levels: int) -> None:
        # Drivers average exactly only where each side is a power of two.
        width, height = (1 << (side - 1).bit_length() + levels for side in region)
        super().__init__(device, "f32", (width, height))
        self.texture.build_mipmaps(0, levels)
        self.bytes += self.bytes // 3
        self.top = framebuffer_of(device, [self], levels)

    def release(self) -> None:
        self.device.gl.DeleteFramebuffers(1, byref(c_uint(self.top)))
        super().release()


def framebuffer_of(device: Device, targets: Sequence[Block], level: int = 0) -> int:
    """Made directly, since moderngl refuses attachments of different sizes."""
    gl, name = device.gl, c_uint()
    gl.GenFramebuffers(1, byref(name))
    gl.BindFramebuffer(constants.FRAMEBUFFER, name.value)
    attachments = [constants.COLOR_ATTACHMENT0 + number for number in range(len(targets))]
    for attachment, block in zip(attachments, targets):
        gl.FramebufferTexture2D(constants.FRAMEBUFFER, attachment, constants.TEXTURE_2D, block.name, level)
    gl.DrawBuffers(len(targets), (c_uint * len(targets))(*attachments))
    gl.BindFramebuffer(constants.FRAMEBUFFER, 0)
    return name.value


_BUFFERS: dict[str, type[BufferBlock]] = {"upload": InlineBuffer, "download": MappedBuffer}


def allocate(device: Device, format: str, size: Size) -> Block:
    buffer = _BUFFERS.get(format, DeviceBuffer) if can_map(device) else PlainBuffer
    block = TextureBlock(device, format, size) if format in NUMPY_TYPES else buffer(device, size)
    try:
        device.check(f"allocating {block.bytes} bytes")
    except BaseException:
        block.release()
        raise
    return block
