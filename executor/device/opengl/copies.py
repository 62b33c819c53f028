"""Blocks that hold a tensor in a flat layout, and copies between them that stay on the GPU. The device is entered."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from texelrt.compiler.plan import Size
from texelrt.device.opengl import gl as constants
from texelrt.device.opengl.blocks import Block, BufferBlock, allocate
from texelrt.device.opengl.device import Device
from texelrt.glsl.codegen.layout import Layout
from texelrt.glsl.ir.kinds import Array

_PIXEL_TYPES = {"f32": (0x1908, 0x1406), "i32": (0x8D99, 0x1404)}  # RGBA or RGBA_INTEGER, and the type


@dataclass(frozen=True, eq=False)
class Flat:
    layout: Layout
    blocks: Sequence[Block]  # one for each piece
    regions: Sequence[Size]  # the part of each block that its piece fills

    @property
    def in_buffers(self) -> bool:
        return isinstance(self.blocks[0], BufferBlock)

    def write(self, texels: Array) -> None:
        if len(self.blocks) == 1:
            self.blocks[0].write(texels, self.regions[0])
            return
        for piece, (block, region) in enumerate(zip(self.blocks, self.regions)):
            block.write(piece_of(texels.reshape(-1), self.layout, piece), region)

    def read(self, texels: Array) -> None:
        if len(self.blocks) == 1:
            self.blocks[0].read(texels, self.regions[0])
            return
        for piece, (block, region) in enumerate(zip(self.blocks, self.regions)):
            block.read(piece_of(texels, self.layout, piece), region)


def piece_of(texels: Array, layout: Layout, piece: int) -> Array:
    return texels[4 * layout.piece_texels * piece : 4 * layout.piece_texels * (piece + 1)]


def copy(device: Device, source: Flat, target: Flat) -> None:
    """They hold the same tensor, but may belong to different paths and be cut into different pieces."""
    assert (source.layout.format, source.layout.texels) == (target.layout.format, target.layout.texels)
    if source.in_buffers or target.in_buffers:
        _copy_spans(device, source, target)
    elif source.regions == target.regions:
        for read, written, region in zip(source.blocks, target.blocks, source.regions):
            _attach(device, read.name)
            device.gl.ActiveTexture(constants.TEXTURE0)
            device.gl.BindTexture(constants.TEXTURE_2D, written.name)
            device.gl.CopyTexSubImage2D(constants.TEXTURE_2D, 0, 0, 0, 0, 0, *region)
        _attach(device, 0)
    else:
        _copy_through_buffer(device, source, target)


def _copy_through_buffer(device: Device, source: Flat, target: Flat) -> None:
    layout = source.layout
    size = layout.texels * layout.texel_bytes, 1
    whole = Layout(layout.shape, layout.axis, layout.format, layout.texels)
    between = Flat(whole, [allocate(device, "bytes", size)], [size])
    try:
        _copy_spans(device, source, between)
        _copy_spans(device, between, target)
    finally:
        between.blocks[0].release()


def _copy_spans(device: Device, source: Flat, target: Flat) -> None:
    gl, layout = device.gl, source.layout
    size, pixel_type, start = layout.texel_bytes, _PIXEL_TYPES[layout.format], 0
    if source.in_buffers and not target.in_buffers and device.info.compute:
        gl.MemoryBarrier(constants.PIXEL_BUFFER_BARRIER)
    while start < layout.texels:
        (read, read_at), (written, written_at) = (divmod(start, each.layout.piece_texels) for each in (source, target))
        count = min(layout.pieces[read] - read_at, target.layout.pieces[written] - written_at)
        read_name, written_name = source.blocks[read].name, target.blocks[written].name
        if not source.in_buffers:
            _attach(device, read_name)
            gl.BindBuffer(constants.PIXEL_PACK_BUFFER, written_name)
            for rectangle, done in _rectangles(read_at, count, source.regions[read][0]):
                gl.ReadPixels(*rectangle, *pixel_type, (written_at + done) * size)
            gl.BindBuffer(constants.PIXEL_PACK_BUFFER, 0)
            _attach(device, 0)
        elif not target.in_buffers:
            gl.ActiveTexture(constants.TEXTURE0)
            gl.BindTexture(constants.TEXTURE_2D, written_name)
            gl.BindBuffer(constants.PIXEL_UNPACK_BUFFER, read_name)
            for rectangle, done in _rectangles(written_at, count, target.regions[written][0]):
                gl.TexSubImage2D(constants.TEXTURE_2D, 0, *rectangle, *pixel_type, (read_at + done) * size)
            gl.BindBuffer(constants.PIXEL_UNPACK_BUFFER, 0)
        else:
            gl.BindBuffer(constants.COPY_READ_BUFFER, read_name)
            gl.BindBuffer(constants.COPY_WRITE_BUFFER, written_name)
            offsets = read_at * size, written_at * size
            gl.CopyBufferSubData(constants.COPY_READ_BUFFER, constants.COPY_WRITE_BUFFER, *offsets, count * size)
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


def _attach(device: Device, texture: int) -> None:
    """Read from `texture`. 0 lets go of it, since an attachment would keep a deleted texture's memory."""
    gl = device.gl
    gl.BindFramebuffer(constants.READ_FRAMEBUFFER, device.scratch_framebuffer)
    gl.FramebufferTexture2D(constants.READ_FRAMEBUFFER, constants.COLOR_ATTACHMENT0, constants.TEXTURE_2D, texture, 0)
