"""The OpenGL calls that moderngl lacks or wraps too thickly: parallel compilation, replay, and saving state."""

from __future__ import annotations

import ctypes
from collections.abc import Callable
from ctypes import c_int, c_ssize_t, c_ubyte, c_uint, c_uint64, c_void_p
from typing import Any

import moderngl

_ARGUMENTS = {"b": c_ubyte, "i": c_int, "u": c_uint, "p": c_void_p, "q": c_uint64, "z": c_ssize_t}
# Each is "arguments" or "arguments>result".
_SIGNATURES = {
    "ActiveTexture": "u",
    "AttachShader": "uu",
    "BindBuffer": "uu",
    "BindBufferBase": "uuu",
    "BindBufferRange": "uuuzz",
    "BindBuffersBase": "uuip",
    "BindFramebuffer": "uu",
    "BindImageTexture": "uuibiuu",
    "BindSampler": "uu",
    "BindTexture": "uu",
    "BindVertexArray": "u",
    "BufferStorage": "uzpu",
    "BufferSubData": "uzzp",
    "CheckFramebufferStatus": "u>u",
    "ClampColor": "uu",
    "ClientWaitSync": "puq>u",
    "ColorMask": "bbbb",
    "ColorMaski": "ubbbb",
    "CompileShader": "u",
    "CopyBufferSubData": "uuzzz",
    "CopyTexSubImage2D": "uiiiiiii",
    "CreateProgram": ">u",
    "CreateShader": "u>u",
    "DeleteBuffers": "ip",
    "DeleteFramebuffers": "ip",
    "DeleteProgram": "u",
    "DeleteQueries": "ip",
    "DeleteSamplers": "ip",
    "DeleteShader": "u",
    "DeleteSync": "p",
    "Disable": "u",
    "Disablei": "uu",
    "DispatchCompute": "uuu",
    "DrawArrays": "uii",
    "DrawBuffers": "ip",
    "Enable": "u",
    "Enablei": "uu",
    "FenceSync": "uu>p",
    "Finish": "",
    "Flush": "",
    "FramebufferTexture2D": "uuuui",
    "GenBuffers": "ip",
    "GenFramebuffers": "ip",
    "GenQueries": "ip",
    "GenSamplers": "ip",
    "GenVertexArrays": "ip",
    "GenerateMipmap": "u",
    "GetBufferSubData": "uzzp",
    "GetError": ">u",
    "GetFloati_v": "uup",
    "GetGraphicsResetStatus": ">u",
    "GetGraphicsResetStatusARB": ">u",
    "GetInteger64i_v": "uup",
    "GetIntegeri_v": "uup",
    "GetIntegerv": "up",
    "GetProgramInfoLog": "uipp",
    "GetProgramiv": "uup",
    "GetQueryObjectui64v": "uup",
    "GetShaderInfoLog": "uipp",
    "GetTexLevelParameteriv": "uiup",
    "GetTexParameteriv": "uup",
    "GetUniformLocation": "up>i",
    "GetUnsignedBytei_vEXT": "uup",
    "IsEnabled": "u>b",
    "IsEnabledi": "uu>b",
    "IsProgram": "u>b",
    "LinkProgram": "u",
    "MapBufferRange": "uzzu>p",
    "MaxShaderCompilerThreadsKHR": "u",
    "MemoryBarrier": "u",
    "PixelStorei": "ui",
    "PolygonMode": "uu",
    "QueryCounter": "uu",
    "ReadPixels": "iiiiuup",
    "SamplerParameteri": "uui",
    "ShaderSource": "uipp",
    "TexSubImage2D": "uiiiiiuup",
    "Uniform1i": "ii",
    "Uniform4iv": "iip",
    "UseProgram": "u",
    "Viewport": "iiii",
    "ViewportArrayv": "uip",
}


def unchecked(function: Callable[..., Any], *, blocks: bool) -> Callable[..., Any]:
    """The same for 32-bit integers and ctypes arrays, in a third of the time, since nothing is converted.

    Unless it `blocks`, it also keeps Python's lock: a thread that is planning would hold that for 5 ms after each call.
    """
    if ctypes.sizeof(c_void_p) < 8:  # there Windows has another calling convention, which needs the signature
        return function
    pointer: Any = function
    return ctypes.cast(pointer, (ctypes.CFUNCTYPE if blocks else ctypes.PYFUNCTYPE)(None))


class Functions:
    """`gl.UseProgram(...)` calls glUseProgram. Each function is looked up at its first use."""

    def __init__(self, context: moderngl.Context) -> None:
        self._load = context.mglo._context.load_opengl_function

    def __getattr__(self, name: str) -> Callable[..., Any]:
        if name not in _SIGNATURES:
            raise AttributeError(name)
        arguments, _, result = _SIGNATURES[name].partition(">")
        convention = getattr(ctypes, "WINFUNCTYPE", ctypes.CFUNCTYPE)
        prototype = convention(_ARGUMENTS.get(result), *(_ARGUMENTS[letter] for letter in arguments))
        function: Callable[..., Any] = prototype(self._load(f"gl{name}"))
        setattr(self, name, function)
        return function

    def integer(self, name: int) -> int:
        value = c_int()
        self.GetIntegerv(name, ctypes.byref(value))
        return value.value

    def generate(self, generator: Callable[..., Any]) -> int:
        """One name from a function like `GenSamplers`."""
        name = c_uint()
        generator(1, ctypes.byref(name))
        return name.value

    def take_error(self) -> int:
        """The first pending error, or 0. All are cleared, though a lost context may report one for ever."""
        first: int = self.GetError()
        for _ in range(8 if first else 0):
            if not self.GetError():
                break
        return first
