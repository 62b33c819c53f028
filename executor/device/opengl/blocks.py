"""Device memory: a texture on the fragment path and a buffer on the compute path. The device is entered."""

from __future__ import annotations

from collections.abc import Sequence
from ctypes import byref, c_ssize_t, c_uint
from typing import TYPE_CHECKING

import moderngl
import numpy as np

from texelrt.compiler.plan import Extent
from texelrt.device.host_copies import as_bytes
from texelrt.device.opengl import enums
from texelrt.device.opengl.gl import unchecked
from texelrt.device.opengl.staging import can_map, delete_buffer, new_buffer, new_mapped_buffer, staging_of
from texelrt.device.protocol import Block
from texelrt.glsl.codegen.layout import NUMPY_TYPES
from texelrt.glsl.ir.kinds import Array

if TYPE_CHECKING:
    from texelrt.device.opengl.device import OpenGLDevice

_START = c_ssize_t(0)
_MODERNGL_TYPES = {"f32": "f4", "f16": "f2", "i32": "i4"}
_PIXEL_TYPES = {"f32": (0x1908, 0x1406), "f16": (0x1908, 0x140B), "i32": (0x8D99, 0x1404)}  # RGBA[_INTEGER], type


class NamedBlock(Block):
    name: int  # OpenGL's

    def __init__(self, device: OpenGLDevice, format: str, size: Extent) -> None:
        super().__init__(format, size)
        self.device = device


def name_of(block: Block) -> int:
    assert isinstance(block, NamedBlock)
    return block.name


class BufferBlock(NamedBlock):
    def __init__(self, device: OpenGLDevice, size: Extent) -> None:
        super().__init__(device, "bytes", size)


class DeviceBuffer(BufferBlock):
    flags = 0

    def __init__(self, device: OpenGLDevice, size: Extent) -> None:
        super().__init__(device, size)
        self.name, self._staging = new_buffer(device, self.bytes, self.flags), staging_of(device)

    def write(self, values: Array, region: Extent) -> None:
        self._staging.upload(self.device, self.name, as_bytes(values))

    def read(self, into: Array, region: Extent) -> None:
        self._staging.download(self.device, self.name, as_bytes(into))

    def release(self) -> None:
        delete_buffer(self.device, self.name)


class InlineBuffer(DeviceBuffer):
    """For small feeds, which the driver sends along with its commands."""

    flags = 0x0100  # dynamic storage

    def __init__(self, device: OpenGLDevice, size: Extent) -> None:
        super().__init__(device, size)
        self._bind = unchecked(device.gl.BindBuffer, blocks=False)
        self._send = unchecked(device.gl.BufferSubData, blocks=True)

    def write(self, values: Array, region: Extent) -> None:
        self._bind(enums.COPY_WRITE_BUFFER, self.name)
        self._send(enums.COPY_WRITE_BUFFER, _START, c_ssize_t(values.nbytes), values.tobytes())


class MappedBuffer(BufferBlock):
    """In host memory, where shaders reach it directly. For small outputs that is quicker than a copy.

    It does not suit feeds: the GPU does not cache it, so every work group would cross the bus.
    """

    def __init__(self, device: OpenGLDevice, size: Extent) -> None:
        super().__init__(device, size)
        self.name, self._memory = new_mapped_buffer(device, self.bytes)
        self._staging = staging_of(device)

    def write(self, values: Array, region: Extent) -> None:
        self._staging.wait(self.device)
        self._memory[: values.nbytes] = as_bytes(values)

    def read(self, into: Array, region: Extent) -> None:
        self._staging.wait(self.device)
        into[:] = np.ndarray(into.shape, into.dtype, self._memory)

    def release(self) -> None:
        self._memory = np.empty(0, np.uint8)
        delete_buffer(self.device, self.name)


class PlainBuffer(BufferBlock):
    """For OpenGL 4.3, which cannot keep a buffer mapped."""

    def __init__(self, device: OpenGLDevice, size: Extent) -> None:
        super().__init__(device, size)
        self._buffer = device.context.buffer(reserve=self.bytes)
        self.name = self._buffer.glo

    def write(self, values: Array, region: Extent) -> None:
        self._buffer.write(values)

    def read(self, into: Array, region: Extent) -> None:
        self._buffer.read_into(into, into.nbytes)

    def release(self) -> None:
        self._buffer.release()


class TextureBlock(NamedBlock):
    def __init__(self, device: OpenGLDevice, format: str, size: Extent) -> None:
        super().__init__(device, format, size)
        self.texture = device.context.texture(size, 4, dtype=_MODERNGL_TYPES[format])
        self.texture.filter = moderngl.NEAREST, moderngl.NEAREST  # with LINEAR, an integer texture fetches 0
        self.name = self.texture.glo
        self._reader = 0

    def write(self, values: Array, region: Extent) -> None:
        flat, row = values.reshape(-1), 4 * region[0]
        rows = flat.size // row
        if rows:
            self.texture.write(flat[: rows * row], (0, 0, region[0], rows))
        if flat.size % row:
            last = np.zeros(row, flat.dtype)
            last[: flat.size % row] = flat[rows * row :]
            self.texture.write(last, (0, rows, region[0], 1))

    def read(self, into: Array, region: Extent) -> None:
        gl = self.device.gl
        self._reader = self._reader or framebuffer_of(self.device, [self])
        whole = into if into.size == 4 * region[0] * region[1] else np.empty(4 * region[0] * region[1], into.dtype)
        gl.BindFramebuffer(enums.FRAMEBUFFER, self._reader)
        gl.ReadPixels(0, 0, *region, *_PIXEL_TYPES[self.format], whole.ctypes.data)
        gl.BindFramebuffer(enums.FRAMEBUFFER, 0)
        if whole is not into:
            into[:] = whole[: into.size]

    def release(self) -> None:
        self.device.gl.DeleteFramebuffers(1, byref(c_uint(self._reader)))
        self.texture.release()


class Pyramid(TextureBlock):
    """A mipmap whose last level covers `region`, and can be read through the framebuffer `top`."""

    def __init__(self, device: OpenGLDevice, region: Extent, levels: int) -> None:
        # Drivers average exactly only where each side is a power of two.
        width, height = (1 << (side - 1).bit_length() + levels for side in region)
        super().__init__(device, "f32", (width, height))
        self.texture.build_mipmaps(0, levels)
        self.bytes += self.bytes // 3
        self.top = framebuffer_of(device, [self], levels)

    def release(self) -> None:
        self.device.gl.DeleteFramebuffers(1, byref(c_uint(self.top)))
        super().release()


def framebuffer_of(device: OpenGLDevice, targets: Sequence[Block], level: int = 0) -> int:
    """Made directly, since moderngl refuses attachments of different sizes."""
    gl, name = device.gl, c_uint()
    gl.GenFramebuffers(1, byref(name))
    gl.BindFramebuffer(enums.FRAMEBUFFER, name.value)
    attachments = [enums.COLOR_ATTACHMENT0 + number for number in range(len(targets))]
    for attachment, block in zip(attachments, targets):
        gl.FramebufferTexture2D(enums.FRAMEBUFFER, attachment, enums.TEXTURE_2D, name_of(block), level)
    gl.DrawBuffers(len(targets), (c_uint * len(targets))(*attachments))
    gl.BindFramebuffer(enums.FRAMEBUFFER, 0)
    return name.value


_BUFFERS: dict[str, type[BufferBlock]] = {"upload": InlineBuffer, "download": MappedBuffer}


def allocate(device: OpenGLDevice, format: str, size: Extent) -> Block:
    buffer = _BUFFERS.get(format, DeviceBuffer) if can_map(device) else PlainBuffer
    block = TextureBlock(device, format, size) if format in NUMPY_TYPES else buffer(device, size)
    try:
        device.check(f"allocating {block.bytes} bytes")
    except BaseException:
        block.release()
        raise
    return block
