"""Saves an application's OpenGL state, sets what texelrt relies on, and puts everything back."""

from __future__ import annotations

import logging
from collections.abc import Callable
from ctypes import c_float, c_int, c_int64
from typing import Any, NamedTuple

import moderngl

from texelrt.device.opengl import enums
from texelrt.device.opengl.gl import Functions

_CURRENT_PROGRAM, _VERTEX_ARRAY_BINDING = 0x8B8D, 0x85B5
_ACTIVE_TEXTURE, _TEXTURE_BINDING_2D, _SAMPLER_BINDING = 0x84E0, 0x8069, 0x8919
_DRAW_FRAMEBUFFER_BINDING, _READ_FRAMEBUFFER_BINDING = 0x8CA6, 0x8CAA
_STORAGE_BINDING, _STORAGE_START, _STORAGE_SIZE = 0x90D3, 0x90D4, 0x90D5
_IMAGE_BINDING = range(0x8F3A, 0x8F3F), 0x906E  # name, level, layered, layer and access; then format
_BLEND, _SCISSOR_TEST, _COLOR_WRITEMASK, _VIEWPORT = 0x0BE2, 0x0C11, 0x0C23, 0x0BA2
_POLYGON_MODE, _FRONT, _BACK, _FRONT_AND_BACK, _FILL = 0x0B40, 0x0404, 0x0405, 0x0408, 0x1B02
_CLAMP_FRAGMENT_COLOR, _CLAMP_READ_COLOR, _FIXED_ONLY = 0x891B, 0x891C, 0x891D
_MAX_DRAW_BUFFERS, _MAX_VIEWPORTS, _PROFILE_MASK, _COMPATIBILITY = 0x8824, 0x825B, 0x9126, 2
_INVALID_ENUM, _INVALID_VALUE, _INVALID_OPERATION = 0x0500, 0x0501, 0x0502

# Each target, with the name under which its binding is asked for and the version that brought it.
_BUFFER_TARGETS = (
    (0x8892, 0x8894, 330),  # ARRAY_BUFFER, which moderngl uses for every buffer
    (enums.COPY_READ_BUFFER, enums.COPY_READ_BUFFER, 330),
    (enums.COPY_WRITE_BUFFER, enums.COPY_WRITE_BUFFER, 330),
    (enums.PIXEL_PACK_BUFFER, 0x88ED, 330),
    (enums.PIXEL_UNPACK_BUFFER, 0x88EF, 330),
    (enums.SHADER_STORAGE_BUFFER, _STORAGE_BINDING, 430),
    (0x9192, 0x9193, 440),  # QUERY_BUFFER
)
_PIXEL_STORE = (0x0CF0, 0x0CF2, 0x0CF3, 0x0CF4, 0x0D00, 0x0D02, 0x0D03, 0x0D04)  # swap, row length and skips, both ways
_ALIGNMENTS = (0x0CF5, 0x0D05)
_SWITCHES = (
    0x0B44,  # CULL_FACE
    0x0B71,  # DEPTH_TEST
    0x0B90,  # STENCIL_TEST
    0x0BD0,  # DITHER
    0x0BF2,  # COLOR_LOGIC_OP
    0x0B41,  # POLYGON_SMOOTH
    0x8C89,  # RASTERIZER_DISCARD
    0x8DB9,  # FRAMEBUFFER_SRGB
    0x809E,  # SAMPLE_ALPHA_TO_COVERAGE
    0x809F,  # SAMPLE_ALPHA_TO_ONE
    0x80A0,  # SAMPLE_COVERAGE
    0x8E51,  # SAMPLE_MASK
    *range(0x3000, 0x3008),  # CLIP_DISTANCE0 to 7
)
_COMPATIBILITY_SWITCHES = (0x0BC0, 0x0B42)  # ALPHA_TEST, POLYGON_STIPPLE


class Needs(NamedTuple):
    """The state that a program's passes touch, beyond what any transfer does."""

    texture_units: int = 1
    storage_buffers: int = 0
    draws: bool = False
    image: bool = False


class HostState:
    """Asking costs a call for each value, so it covers only what the programs compiled so far need."""

    def __init__(self, context: moderngl.Context) -> None:
        self._context, self._version = context, context.version_code
        gl = self._gl = Functions(context)
        self._needs = Needs()
        self._undo: list[tuple[Callable[..., Any], tuple[Any, ...]]] = []
        self._saved_units: set[int] = set()
        self._program: int | None = None  # None outside `save` and `restore`
        self._error = 0
        self._draw_buffers = gl.integer(_MAX_DRAW_BUFFERS)
        self._viewports = gl.integer(_MAX_VIEWPORTS) if self._version >= 410 else 0
        self._compatible = bool(gl.integer(_PROFILE_MASK) & _COMPATIBILITY)

    def save(self) -> None:
        gl, undo = self._gl, self._undo
        self._error = gl.take_error()
        self._program = gl.integer(_CURRENT_PROGRAM)
        undo.append((gl.ActiveTexture, (gl.integer(_ACTIVE_TEXTURE),)))
        undo.append((gl.BindFramebuffer, (enums.DRAW_FRAMEBUFFER, gl.integer(_DRAW_FRAMEBUFFER_BINDING))))
        undo.append((gl.BindFramebuffer, (enums.READ_FRAMEBUFFER, gl.integer(_READ_FRAMEBUFFER_BINDING))))
        for target, binding, version in _BUFFER_TARGETS:
            if self._version >= version:
                name = gl.integer(binding)
                undo.append((gl.BindBuffer, (target, name)))
                if name:
                    gl.BindBuffer(target, 0)
        for parameter in _PIXEL_STORE:
            self._set(gl.PixelStorei, parameter, 0)
        # Every alignment suits rows of whole texels, but moderngl sets them.
        undo += [(gl.PixelStorei, (parameter, gl.integer(parameter))) for parameter in _ALIGNMENTS]
        self._set(gl.ClampColor, _CLAMP_READ_COLOR, _FIXED_ONLY)
        self._saved_units.clear()
        self._save_unit(self._context.default_texture_unit)
        self._extend(Needs(texture_units=0), self._needs)

    def require(self, needs: Needs) -> None:
        """Between `save` and `restore`, before the state is touched."""
        before, self._needs = self._needs, Needs(*map(max, self._needs, needs))  # type: ignore[arg-type]
        self._extend(before, self._needs)

    def restore(self) -> None:
        """If it is interrupted, calling it again does the rest."""
        gl = self._gl
        if self._program is None:
            return
        while self._undo:
            function, arguments = self._undo[-1]
            function(*arguments)
            del self._undo[-1]
        # A program that was deleted while in use is gone once another has been used.
        gl.UseProgram(self._program if gl.IsProgram(self._program) else 0)
        gl.take_error()
        if self._error:
            self._raise_flag(self._error)
        self._program = None

    def _set(self, setter: Callable[..., Any], parameter: int, value: int) -> None:
        found = self._gl.integer(parameter)
        if found != value:
            self._undo.append((setter, (parameter, found)))
            setter(parameter, value)

    def _extend(self, saved: Needs, needs: Needs) -> None:
        gl = self._gl
        for unit in range(saved.texture_units, needs.texture_units):
            self._save_unit(unit)
        gl.ActiveTexture(enums.TEXTURE0)
        for binding in range(saved.storage_buffers, needs.storage_buffers):
            self._save_storage_buffer(binding)
        if needs.image and not saved.image:
            image = [self._indexed(name, 0) for name in (*_IMAGE_BINDING[0], _IMAGE_BINDING[1])]
            self._undo.append((gl.BindImageTexture, (0, *image)))
        if needs.draws and not saved.draws:
            self._undo.append((gl.BindVertexArray, (gl.integer(_VERTEX_ARRAY_BINDING),)))
            self._save_switches()
            self._save_draw_buffers()
            self._save_viewports()
            self._save_polygon_mode()

    def _indexed(self, name: int, index: int) -> int:
        value = (c_int64 * 1)()
        self._gl.GetInteger64i_v(name, index, value)
        return int(value[0])

    def _save_unit(self, unit: int) -> None:
        if unit in self._saved_units:
            return
        self._saved_units.add(unit)
        gl = self._gl
        gl.ActiveTexture(enums.TEXTURE0 + unit)
        sampler = gl.integer(_SAMPLER_BINDING)
        if sampler:
            self._undo.append((gl.BindSampler, (unit, sampler)))
            gl.BindSampler(unit, 0)
        self._undo.append((gl.BindTexture, (enums.TEXTURE_2D, gl.integer(_TEXTURE_BINDING_2D))))
        self._undo.append((gl.ActiveTexture, (enums.TEXTURE0 + unit,)))

    def _save_storage_buffer(self, binding: int) -> None:
        place = enums.SHADER_STORAGE_BUFFER, binding, self._indexed(_STORAGE_BINDING, binding)
        size = place[2] and self._indexed(_STORAGE_SIZE, binding)
        if size:
            self._undo.append((self._gl.BindBufferRange, (*place, self._indexed(_STORAGE_START, binding), size)))
        else:
            self._undo.append((self._gl.BindBufferBase, place))

    def _save_switches(self) -> None:
        gl = self._gl
        for switch in _SWITCHES + _COMPATIBILITY_SWITCHES * self._compatible:
            if gl.IsEnabled(switch):
                self._undo.append((gl.Enable, (switch,)))
                gl.Disable(switch)
        if self._compatible:
            self._set(gl.ClampColor, _CLAMP_FRAGMENT_COLOR, _FIXED_ONLY)

    def _save_draw_buffers(self) -> None:
        gl, mask = self._gl, (c_int * 4)()
        for buffer in range(self._draw_buffers):
            if gl.IsEnabledi(_BLEND, buffer):
                self._undo.append((gl.Enablei, (_BLEND, buffer)))
                gl.Disablei(_BLEND, buffer)
            gl.GetIntegeri_v(_COLOR_WRITEMASK, buffer, mask)
            if not all(mask):
                self._undo.append((gl.ColorMaski, (buffer, *mask)))
                gl.ColorMaski(buffer, 1, 1, 1, 1)

    def _save_viewports(self) -> None:
        """From OpenGL 4.1 there are several, and glViewport and glDisable set them all."""
        gl, count = self._gl, self._viewports
        if count:
            boxes = ((c_float * 4) * count)()
            for index, box in enumerate(boxes):
                gl.GetFloati_v(_VIEWPORT, index, box)
            self._undo.append((gl.ViewportArrayv, (0, count, boxes)))
        else:
            only = (c_int * 4)()
            gl.GetIntegerv(_VIEWPORT, only)
            self._undo.append((gl.Viewport, tuple(only)))
        if gl.IsEnabled(_SCISSOR_TEST):
            enable, disable = (gl.Enablei, gl.Disablei) if count else (gl.Enable, gl.Disable)
            arguments = (_SCISSOR_TEST, 0) if count else (_SCISSOR_TEST,)
            self._undo.append((enable, arguments))
            disable(*arguments)

    def _save_polygon_mode(self) -> None:
        gl, modes = self._gl, (c_int * 2)()
        gl.GetIntegerv(_POLYGON_MODE, modes)
        front, back = modes[0], modes[1] or modes[0]
        if front != _FILL or back != _FILL:
            faces = [(_FRONT_AND_BACK, front)] if front == back else [(_FRONT, front), (_BACK, back)]
            self._undo += [(gl.PolygonMode, face) for face in faces]
            gl.PolygonMode(_FRONT_AND_BACK, _FILL)

    def _raise_flag(self, error: int) -> None:
        """Reading the application's pending error cleared it, and only a faulty call can set it again."""
        if error == _INVALID_ENUM:
            self._gl.Enable(0)
        elif error == _INVALID_VALUE:
            self._gl.Viewport(0, 0, -1, -1)
        elif error == _INVALID_OPERATION:
            self._gl.BindVertexArray(0xFFFFFFFF)
        else:
            logging.getLogger("texelrt").warning("The application's context had the OpenGL error %#x pending.", error)
