"""Copies of flat tensors that stay on the GPU. The device is entered."""

from __future__ import annotations

from collections.abc import Iterator
from typing import TYPE_CHECKING

from texelrt.device.opengl import enums
from texelrt.device.opengl.blocks import BufferBlock, allocate, name_of
from texelrt.device.protocol import Flat
from texelrt.glsl.codegen.layout import Layout

if TYPE_CHECKING:
    from texelrt.device.opengl.device import OpenGLDevice

_PIXEL_TYPES = {"f32": (0x1908, 0x1406), "i32": (0x8D99, 0x1404)}  # RGBA or RGBA_INTEGER, and the type


def in_buffers(flat: Flat) -> bool:
    return isinstance(flat.blocks[0], BufferBlock)


def copy(device: OpenGLDevice, source: Flat, target: Flat, at: int) -> None:
    assert source.layout.format == target.layout.format and at + source.layout.texels <= target.layout.texels
    if in_buffers(source) or in_buffers(target):
        _copy_spans(device, source, target, at)
    elif source.regions == target.regions and source.layout.pieces == target.layout.pieces:
        for read, written, region in zip(source.blocks, target.blocks, source.regions):
            _attach(device, name_of(read))
            device.gl.ActiveTexture(enums.TEXTURE0)
            device.gl.BindTexture(enums.TEXTURE_2D, name_of(written))
            device.gl.CopyTexSubImage2D(enums.TEXTURE_2D, 0, 0, 0, 0, 0, *region)
        _attach(device, 0)
    else:
        _copy_through_buffer(device, source, target)


def _copy_through_buffer(device: OpenGLDevice, source: Flat, target: Flat) -> None:
    layout = source.layout
    size = layout.texels * layout.texel_bytes, 1
    whole = Layout(layout.shape, layout.axis, layout.format, layout.texels)
    between = Flat(whole, [allocate(device, "bytes", size)], [size])
    try:
        _copy_spans(device, source, between)
        _copy_spans(device, between, target)
    finally:
        between.blocks[0].release()


def _copy_spans(device: OpenGLDevice, source: Flat, target: Flat, at: int = 0) -> None:
    gl, layout = device.gl, source.layout
    size, pixel_type, start = layout.texel_bytes, _PIXEL_TYPES[layout.format], 0
    if in_buffers(source) and not in_buffers(target) and device.info.compute:
        gl.MemoryBarrier(enums.PIXEL_BUFFER_BARRIER)
    if not in_buffers(source) and device.info.software:
        gl.Finish()  # llvmpipe reads pixels into a buffer without waiting for the draws that make them
    while start < layout.texels:
        read, read_at = divmod(start, layout.piece_texels)
        written, written_at = divmod(at + start, target.layout.piece_texels)
        count = min(layout.pieces[read] - read_at, target.layout.pieces[written] - written_at)
        read_name, written_name = name_of(source.blocks[read]), name_of(target.blocks[written])
        if not in_buffers(source):
            _attach(device, read_name)
            gl.BindBuffer(enums.PIXEL_PACK_BUFFER, written_name)
            for rectangle, done in _rectangles(read_at, count, source.regions[read][0]):
                gl.ReadPixels(*rectangle, *pixel_type, (written_at + done) * size)
            gl.BindBuffer(enums.PIXEL_PACK_BUFFER, 0)
            _attach(device, 0)
        elif not in_buffers(target):
            gl.ActiveTexture(enums.TEXTURE0)
            gl.BindTexture(enums.TEXTURE_2D, written_name)
            gl.BindBuffer(enums.PIXEL_UNPACK_BUFFER, read_name)
            for rectangle, done in _rectangles(written_at, count, target.regions[written][0]):
                gl.TexSubImage2D(enums.TEXTURE_2D, 0, *rectangle, *pixel_type, (read_at + done) * size)
            gl.BindBuffer(enums.PIXEL_UNPACK_BUFFER, 0)
        else:
            gl.BindBuffer(enums.COPY_READ_BUFFER, read_name)
            gl.BindBuffer(enums.COPY_WRITE_BUFFER, written_name)
            offsets = read_at * size, written_at * size
            gl.CopyBufferSubData(enums.COPY_READ_BUFFER, enums.COPY_WRITE_BUFFER, *offsets, count * size)
        start += count


def _rectangles(first: int, count: int, width: int) -> Iterator[tuple[tuple[int, int, int, int], int]]:
    """A run of texels as the end of a row, whole rows and the start of a row, each with the texels before it."""
    done = 0
    while done < count:
        y, x = divmod(first + done, width)
        columns = min(width - x, count - done)
        rows = (count - done) // width if columns == width else 1
        yield (x, y, columns, rows), done
        done += columns * rows


def _attach(device: OpenGLDevice, texture: int) -> None:
    """Read from `texture`. 0 lets go of it, since an attachment would keep a deleted texture's memory."""
    gl = device.gl
    gl.BindFramebuffer(enums.READ_FRAMEBUFFER, device.scratch_framebuffer)
    gl.FramebufferTexture2D(enums.READ_FRAMEBUFFER, enums.COLOR_ATTACHMENT0, enums.TEXTURE_2D, texture, 0)
