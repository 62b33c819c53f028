"""The passes that carry pixels between an application's textures and flat storage. The device is entered."""

from __future__ import annotations

import struct
from collections.abc import Sequence
from ctypes import byref, c_int, c_uint
from importlib.resources import files
from math import prod
from typing import TYPE_CHECKING, Literal

import moderngl

from texelrt.compiler.plan import Program
from texelrt.device.opengl import enums
from texelrt.device.opengl.blocks import name_of
from texelrt.device.opengl.copies import in_buffers
from texelrt.device.opengl.programs import LinkedProgram
from texelrt.device.opengl.views import COMPONENTS, Cutout, TextureView
from texelrt.device.protocol import Flat, Textures
from texelrt.glsl.codegen import library
from texelrt.glsl.codegen.shader import FRAGMENT_VERSION
from texelrt.glsl.codegen.source import Interface
from texelrt.glsl.errors import InputError, LimitError
from texelrt.glsl.ir.sizes import ceil_div

if TYPE_CHECKING:
    from texelrt.device.opengl.device import OpenGLDevice

_GROUP = 128
_MOST_GROUPS = 65535
_MAG_FILTER, _MIN_FILTER, _NEAREST, _LINEAR = 0x2800, 0x2801, 0x2600, 0x2601
_INTERNAL_FORMAT, _WRITE_ONLY, _FRAMEBUFFER_COMPLETE = 0x1003, 0x88B9, 0x8CD5
# One, two and four components of 8 and 16 bits, of half and of float; then R11F_G11F_B10F and RGB10_A2.
_IMAGE_FORMATS = frozenset(
    (0x8229, 0x822B, 0x8058, 0x822A, 0x822C, 0x805B, 0x822D, 0x822F, 0x881A, 0x822E, 0x8230, 0x8814, 0x8C3A, 0x8059)
)


class TexturePasses(Textures):
    """Its programs are compiled at their first use."""

    def __init__(self, device: OpenGLDevice) -> None:
        self.device, self._gl = device, device.gl
        self._programs: dict[tuple[str, bool, bool, int, bool], LinkedProgram] = {}
        self._sampler = 0

    def read(self, view: TextureView, channels: str, statistics: Sequence[float], target: Flat) -> None:
        gl, layout, dispatched = self._gl, target.layout, in_buffers(target)
        assert view.texture is not None
        program = self._use("import", target, dispatched)
        lanes = [COMPONENTS.index(letter) for letter in channels.ljust(4, "r")]
        if self.device.info.compute:  # the application may have written it with imageStore
            gl.MemoryBarrier(enums.TEXTURE_FETCH_BARRIER)
        gl.ActiveTexture(enums.TEXTURE0)
        gl.BindTexture(enums.TEXTURE_2D, view.texture.glo)
        gl.BindSampler(0, self._nearest_sampler())
        for piece, (block, texels) in enumerate(zip(target.blocks, layout.pieces)):
            extent = piece * layout.piece_texels, texels, layout.width_bits
            self._set_numbers(program, view, (0, 0), statistics, lanes, extent)
            if dispatched:
                groups = ceil_div(texels, _GROUP)
                rows = ceil_div(groups, _MOST_GROUPS)
                gl.BindBufferBase(enums.SHADER_STORAGE_BUFFER, 0, name_of(block))
                gl.DispatchCompute(ceil_div(groups, rows), rows, 1)
            else:
                self._draw_to_texture(name_of(block), (0, 0, *target.regions[piece]), "the device's own texture")
        gl.BindSampler(0, 0)
        gl.BindTexture(enums.TEXTURE_2D, 0)
        if dispatched:
            gl.MemoryBarrier(enums.STORAGE_BARRIER | enums.BUFFER_UPDATE_BARRIER)

    def write(self, source: Flat, target: TextureView | Cutout, subject: str) -> None:
        gl, layout = self._gl, source.layout
        view, left, top = (target.view, target.left, target.top) if isinstance(target, Cutout) else (target, 0, 0)
        count, height, width = _picture_shape(layout.shape, subject)
        if view is target and view.box[2:] != (width, height):
            raise InputError(
                f"{subject} is {width}×{height} pixels, and its target is {view.box[2]}×{view.box[3]}; "
                "a TextureView's region can choose a part"
            )
        channels, statistics = _channels_taken(view, count, subject), view.statistics(count, subject)
        image_format = self._image_format(view.texture) if in_buffers(source) and view.texture else None
        program = self._use("export", source, dispatched=image_format is not None)
        pieces, extent = (layout.piece_texels, layout.width_bits), (top * width + left, width, height * width)
        self._set_numbers(program, view, pieces, statistics, channels, extent)
        for number, block in enumerate(source.blocks):
            if in_buffers(source):
                gl.BindBufferBase(enums.SHADER_STORAGE_BUFFER, number, name_of(block))
            else:
                gl.ActiveTexture(enums.TEXTURE0 + number)
                gl.BindTexture(enums.TEXTURE_2D, name_of(block))
        if view.texture is not None and image_format is not None:
            gl.MemoryBarrier(enums.IMAGE_BARRIER)
            gl.BindImageTexture(0, view.texture.glo, 0, 0, 0, _WRITE_ONLY, image_format)
            gl.DispatchCompute(ceil_div(view.box[2], _GROUP), view.box[3], 1)
        elif isinstance(view.surface, moderngl.Texture):
            self._draw_to_texture(view.surface.glo, view.box, f"the target of {subject}", view.surface.samples > 0)
        else:
            self._draw_to_framebuffer(view.surface.glo, view.box)
        if in_buffers(source):  # how the application will read it is unknown
            gl.MemoryBarrier(enums.ALL_BARRIERS)

    def release(self) -> None:
        while self._programs:
            self._programs.popitem()[1].release()
        if self._sampler:
            self._gl.DeleteSamplers(1, byref(c_uint(self._sampler)))
            self._sampler = 0

    def _use(self, name: str, flat: Flat, dispatched: bool) -> LinkedProgram:
        pieces = len(flat.blocks) if name == "export" else 0
        key = name, in_buffers(flat), dispatched, pieces, flat.layout.paired
        if key not in self._programs:
            bindings = self.device.targets["compute" if in_buffers(flat) else "fragment"].bindings
            if pieces > bindings:
                raise LimitError(f"an output needs {pieces} bindings, and the device has {bindings}")
            self._programs[key] = LinkedProgram(self.device, _program(*key))
        program = self._programs[key]
        program.finish()
        self._gl.UseProgram(program.name)
        return program

    def _set_numbers(
        self,
        program: LinkedProgram,
        view: TextureView,
        pieces: tuple[int, int],
        statistics: Sequence[float],
        channels: Sequence[int],
        extent: tuple[int, int, int],
    ) -> None:
        """In the order that the shaders' #defines give."""
        x, y, width, height = view.box
        corner = (x, y + height - 1, -1, 0) if view.flip else (x, y, 1, 0)
        numbers = struct.pack("8i8f8i", *corner, width, height, *pieces, *statistics, *channels, *extent, 0)
        self._gl.Uniform4iv(program.numbers_location, 6, numbers)

    def _nearest_sampler(self) -> int:
        """With its own filter, a texture that lacks the mipmaps it asks for would fetch as black."""
        if not self._sampler:
            self._sampler = self._gl.generate(self._gl.GenSamplers)
            for parameter in (_MIN_FILTER, _MAG_FILTER):
                self._gl.SamplerParameteri(self._sampler, parameter, _NEAREST)
        return self._sampler

    def _image_format(self, texture: moderngl.Texture) -> int | None:
        """None where imageStore cannot write it. A store to a texture with missing mipmaps is dropped in silence."""
        gl, internal, minifying = self._gl, c_int(), c_int()
        gl.ActiveTexture(enums.TEXTURE0)
        gl.BindTexture(enums.TEXTURE_2D, texture.glo)
        gl.GetTexLevelParameteriv(enums.TEXTURE_2D, 0, _INTERNAL_FORMAT, byref(internal))
        gl.GetTexParameteriv(enums.TEXTURE_2D, _MIN_FILTER, byref(minifying))
        gl.BindTexture(enums.TEXTURE_2D, 0)
        return internal.value if internal.value in _IMAGE_FORMATS and minifying.value in (_NEAREST, _LINEAR) else None

    def _draw_to_texture(self, name: int, box: Sequence[int], subject: str, multisampled: bool = False) -> None:
        gl = self._gl
        place = (
            enums.DRAW_FRAMEBUFFER,
            enums.COLOR_ATTACHMENT0,
            0x9100 if multisampled else enums.TEXTURE_2D,
        )
        gl.BindFramebuffer(enums.DRAW_FRAMEBUFFER, self.device.scratch_framebuffer)
        gl.FramebufferTexture2D(*place, name, 0)
        try:
            if gl.CheckFramebufferStatus(enums.DRAW_FRAMEBUFFER) != _FRAMEBUFFER_COMPLETE:
                raise InputError(f"{subject} has a format that {self.device.info.name} cannot draw to; use RGBA")
            self._draw(box)
        finally:
            gl.FramebufferTexture2D(*place, 0, 0)

    def _draw_to_framebuffer(self, name: int, box: Sequence[int]) -> None:
        """Only to its first attachment: the others would get undefined values."""
        gl = self._gl
        gl.BindFramebuffer(enums.DRAW_FRAMEBUFFER, name)
        gl.ColorMask(0, 0, 0, 0)
        try:
            gl.ColorMaski(0, 1, 1, 1, 1)
            self._draw(box)
        finally:
            gl.ColorMask(1, 1, 1, 1)

    def _draw(self, box: Sequence[int]) -> None:
        self._gl.BindVertexArray(self.device.vertex_array)
        self._gl.Viewport(*box)
        self._gl.DrawArrays(enums.TRIANGLES, 0, 3)


def _picture_shape(shape: tuple[int, ...], subject: str) -> tuple[int, int, int]:
    count, height, width = (1, 1, 1, *shape)[-3:]
    if len(shape) < 2 or prod(shape[:-3]) != 1 or count > 4:
        raise InputError(f"{subject} has shape {list(shape)}, and a texture takes [1, 1 to 4, height, width]")
    return count, height, width


def _channels_taken(view: TextureView, count: int, subject: str) -> list[int]:
    """For each component, the channel that it takes, or -1. A single channel is grey."""
    if view.channels is None and count == 1:
        return [0, 0, 0, -1]
    channels = view.channels or COMPONENTS[:count]
    if len(channels) != count or len(set(channels)) != count:
        raise InputError(f"{subject} has {count} channels, which channels={channels!r} does not name once each")
    if view.texture is not None and not set(channels) <= set(COMPONENTS[: view.texture.components]):
        raise InputError(f"{subject} goes to {channels!r}, and its target has {view.texture.components} components")
    return [channels.find(component) for component in COMPONENTS]


def _program(name: str, buffers: bool, dispatched: bool, pieces: int, doubles: bool) -> Program:
    """`pieces` is the number of blocks that it reads a tensor from."""
    if buffers:
        header = "#version 430\n" + f"#define DISPATCHED\n#define FIRST_GROUP 0\n#define GROUP {_GROUP}\n" * dispatched
        declaration = "layout(std430, binding = {0}) restrict readonly buffer Piece{0} {{ vec4 piece{0}[]; }};\n"
        fetch = "piece{0}[texel - {0} * PIECE_TEXELS]"
        if doubles:
            declaration, fetch = declaration.replace("vec4", "dvec2"), f"vec4({fetch}, 0.0, 0.0)"
    else:
        header = FRAGMENT_VERSION + "precision highp float;\nprecision highp int;\nprecision highp sampler2D;\n"
        declaration = "uniform sampler2D texture{0}_;\n"
        fetch = "texelFetch(texture{0}_, coordinates(texel - {0} * PIECE_TEXELS, WIDTH_BITS), 0)"
    reads = [
        f"if (texel >= {piece} * PIECE_TEXELS) return {fetch.format(piece)};" for piece in range(pieces - 1, 0, -1)
    ]
    view, body = (
        (files("texelrt.device.opengl") / "shaders" / f"{each}.glsl").read_text("utf-8") for each in ("view", name)
    )
    body = body.replace("READ_PIECES", "\n    ".join([*reads, f"return {fetch.format(0)};"]))
    body = body.replace("PER_TEXEL", "2" if doubles else "4")
    # The branch that is not compiled must not bring in functions of the other stage.
    shared, _, mains = body.partition("#ifdef")
    functions = library.functions_for(shared + mains.partition("#else")[0 if dispatched else 2])
    source = header + functions + "".join(map(declaration.format, range(pieces))) + view + body
    stage: Literal["compute", "fragment"] = "compute" if dispatched else "fragment"
    if name == "import":
        return Program(source, Interface(stage, textures=1, buffers=int(buffers)))
    return Program(source, Interface(stage, 0 if buffers else pieces, pieces if buffers else 0, images=int(dispatched)))
