"""GLSL to SPIR-V, by the glslang that slangpy ships. The package itself is never imported, which would take long.

The entry point is Slang's interface to its plug-ins, not a public one, so pyproject.toml pins slangpy's version.
"""

from __future__ import annotations

import ctypes
from ctypes import c_char_p, c_int, c_size_t, c_void_p
from functools import cache
from importlib.util import find_spec
from pathlib import Path
from typing import Any

from texelrt.glsl.errors import DeviceError

_COMPUTE_STAGE = 6
_SPIRV_VERSION = 1, 5, 0  # that of Vulkan 1.2
_EXECUTION_MODE, _LOCAL_SIZE, _HEADER_WORDS = 16, 17, 5
_Receiver = ctypes.CFUNCTYPE(None, c_void_p, c_size_t, c_void_p)


class _Request(ctypes.Structure):
    _fields_ = (
        ("size", c_size_t),
        ("path", c_char_p),
        ("begin", c_void_p),
        ("end", c_void_p),
        ("receive_log", _Receiver),
        ("log_context", c_void_p),
        ("receive_code", _Receiver),
        ("code_context", c_void_p),
        ("stage", c_int),
        ("action", c_int),  # 0 compiles GLSL
        ("optimization", c_int),  # 0 leaves that to the driver
        ("debugging", c_int),
        ("target_name", c_char_p),
        ("version", c_int * 3),
    )


@cache
def library_path() -> Path:
    """Raises `DeviceError` without the extra."""
    package = find_spec("slangpy")
    for folder in (package and package.submodule_search_locations) or ():
        for path in sorted(Path(folder).glob("*slang-glslang*")):
            return path
    raise DeviceError('the vulkan backend needs the extra of that name: pip install ".[vulkan]"')


@cache
def load_compiler() -> Any:
    try:
        return ctypes.CDLL(str(library_path())).glslang_compile_1_1
    except (OSError, AttributeError) as error:
        raise DeviceError(f'slangpy\'s glslang did not load ({error}); pip install ".[vulkan]" again') from None


def to_spirv(source: str) -> bytes:
    """Of a compute shader. Any number of threads may call it at once."""
    text = ctypes.create_string_buffer(source.encode())
    log, code = bytearray(), bytearray()
    request = _Request(
        size=ctypes.sizeof(_Request),
        path=b"shader",
        begin=ctypes.addressof(text),
        end=ctypes.addressof(text) + len(text) - 1,
        receive_log=_Receiver(lambda data, size, _: log.extend(ctypes.string_at(data, size))),
        receive_code=_Receiver(lambda data, size, _: code.extend(ctypes.string_at(data, size))),
        stage=_COMPUTE_STAGE,
        version=_SPIRV_VERSION,
    )
    if load_compiler()(ctypes.byref(request)) or not code:
        lines = [line for line in log.decode(errors="replace").splitlines() if "WARNING" not in line]
        raise DeviceError("glslang did not compile a shader: " + "\n".join(lines[:5]))
    return bytes(code)


def warm_up() -> None:
    """Its first shader takes as long as twenty others."""
    to_spirv("#version 450\nvoid main() {}")


def group_width(spirv: bytes) -> int:
    """The shader's `local_size_x`."""
    words, at = memoryview(spirv).cast("I"), _HEADER_WORDS
    while not (words[at] & 0xFFFF == _EXECUTION_MODE and words[at + 2] == _LOCAL_SIZE):
        at += words[at] >> 16
    return words[at + 3]
