"""Compiles programs. All are started before any is waited for, so a driver with threads works on them together."""

from __future__ import annotations

import re
from ctypes import byref, c_char_p, c_int, create_string_buffer
from typing import TYPE_CHECKING

from texelrt.compiler.plan import Program
from texelrt.device.opengl import enums
from texelrt.device.opengl.state import Needs
from texelrt.device.protocol import CompiledProgram
from texelrt.glsl.codegen import library
from texelrt.glsl.codegen.shader import FRAGMENT_VERSION
from texelrt.glsl.errors import DeviceError

if TYPE_CHECKING:
    from texelrt.device.opengl.device import OpenGLDevice

_COMPLETION_STATUS = 0x91B1


def in_dialect(source: str, device: OpenGLDevice) -> str:
    """Desktop drivers before 4.3 need not take WebGL2's version line, but take the rest as GLSL 3.30."""
    context = device.context
    if context.version_code >= 430 or "GL_ARB_ES3_compatibility" in context.extensions:
        return source
    # GLSL 3.30 forbids a precision statement for a sampler, and gives the others no meaning.
    source = re.sub(r"^precision \w+ \w+;\n", "", source, flags=re.MULTILINE)
    return source.replace(FRAGMENT_VERSION, "#version 330 core\n", 1)


class LinkedProgram(CompiledProgram):
    def __init__(self, device: OpenGLDevice, program: Program) -> None:
        source, interface, gl = program.source, program.interface, device.gl
        self._device, self._textures = device, interface.textures
        stages = {enums.COMPUTE_SHADER: source}
        draws = interface.stage == "fragment"
        if draws:
            cover = library.template("codegen/cover").replace(FRAGMENT_VERSION, source[: source.index("\n") + 1])
            stages = {enums.VERTEX_SHADER: cover, enums.FRAGMENT_SHADER: source}
        device.binding.require(Needs(interface.textures, interface.buffers, draws, image=interface.images > 0))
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

    def is_ready(self) -> bool:
        done = c_int(1)
        if self._shaders and "GL_KHR_parallel_shader_compile" in self._device.context.extensions:
            self._device.gl.GetProgramiv(self.name, _COMPLETION_STATUS, byref(done))
        return bool(done.value)

    def location(self, uniform: bytes) -> int:
        found: int = self._device.gl.GetUniformLocation(self.name, uniform)
        return found

    def finish(self) -> None:
        if not self._shaders:
            return
        gl, linked = self._device.gl, c_int()
        gl.GetProgramiv(self.name, enums.LINK_STATUS, byref(linked))
        if not linked.value:
            raise DeviceError(f"{self._device.info.name} did not compile a shader: {self._log()}")
        self.numbers_location = gl.GetUniformLocation(self.name, b"numbers")
        if self._textures:
            gl.UseProgram(self.name)
        for unit in range(self._textures):
            gl.Uniform1i(gl.GetUniformLocation(self.name, f"texture{unit}_".encode()), unit)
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
