"""Compiles programs. All are started before any is waited for, so a driver with threads works on them together."""

from __future__ import annotations

import re
from ctypes import byref, c_char_p, c_int, create_string_buffer

from texelrt.device.opengl import gl as constants
from texelrt.device.opengl.device import Device
from texelrt.device.opengl.state import Needs
from texelrt.glsl.codegen import library
from texelrt.glsl.codegen.shader import FRAGMENT_VERSION
from texelrt.glsl.errors import DeviceError

_SAMPLER = re.compile(r"\btexture(\d+)_;")
_BINDING = re.compile(r"\bbinding = (\d+)")


def in_dialect(source: str, device: Device) -> str:
    """Desktop drivers before 4.3 need not take WebGL2's version line, but take the rest as GLSL 3.30."""
    context = device.context
    if context.version_code >= 430 or "GL_ARB_ES3_compatibility" in context.extensions:
        return source
    return source.replace(FRAGMENT_VERSION, "#version 330 core\n", 1)


class CompiledProgram:
    """Creating one starts the compilation, and `finish` waits for it. The device is entered."""

    def __init__(self, device: Device, source: str, *, dispatched: bool = True) -> None:
        """A source in WebGL2's dialect is a fragment shader, and any other is one unless it is `dispatched`."""
        self._device, self._source, gl = device, source, device.gl
        stages = {constants.COMPUTE_SHADER: source}
        draws = not dispatched or source.startswith(FRAGMENT_VERSION)
        if draws:
            cover = library.template("codegen/cover").replace(FRAGMENT_VERSION, source[: source.index("\n") + 1])
            stages = {constants.VERTEX_SHADER: cover, constants.FRAGMENT_SHADER: source}
        units, buffers = (max(map(int, each.findall(source)), default=-1) + 1 for each in (_SAMPLER, _BINDING))
        device.binding.require(Needs(units, buffers, draws, image=not draws and "image2D" in source))
        self.name: int = gl.CreateProgram()
        self.numbers_location = -1
        self._shaders: list[int] = []
        for stage, text in stages.items():
            shader = gl.CreateShader(stage)
            self._shaders.append(shader)
            gl.ShaderSource(shader, 1, byref(c_char_p(in_dialect(text, device).encode())), None)
            gl.CompileShader(shader)
            gl.AttachShader(self.name, shader)
        gl.LinkProgram(self.name)

    def finish(self) -> None:
        if not self._shaders:
            return
        gl, linked = self._device.gl, c_int()
        gl.GetProgramiv(self.name, constants.LINK_STATUS, byref(linked))
        if not linked.value:
            raise DeviceError(f"{self._device.info.name} did not compile a shader: {self._log()}")
        self.numbers_location = gl.GetUniformLocation(self.name, b"numbers")
        units = _SAMPLER.findall(self._source)
        if units:
            gl.UseProgram(self.name)
        for unit in units:
            gl.Uniform1i(gl.GetUniformLocation(self.name, f"texture{unit}_".encode()), int(unit))
        self._delete_shaders()

    def release(self) -> None:
        self._delete_shaders()
        self._device.gl.DeleteProgram(self.name)

    def _delete_shaders(self) -> None:
        while self._shaders:
            self._device.gl.DeleteShader(self._shaders.pop())

    def _log(self) -> str:
        gl, text = self._device.gl, create_string_buffer(2**16)
        gl.GetShaderInfoLog(self._shaders[-1], len(text), None, text)
        if not text.value:
            gl.GetProgramInfoLog(self.name, len(text), None, text)
        lines = text.value.decode(errors="replace").splitlines()
        return "\n".join([line for line in lines if "warning" not in line][:5])
