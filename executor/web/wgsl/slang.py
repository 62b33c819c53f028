"""Slang to WGSL, by the compiler that slangpy ships. The package itself is never imported, which would take long."""

from __future__ import annotations

import ctypes
import threading
from ctypes import c_char_p, c_int, c_void_p
from functools import cache
from importlib.util import find_spec
from pathlib import Path
from typing import Any

from texelrt.glsl.errors import UnsupportedError

# Each short circuit would be a branch, and SwiftShader's compile time doubles with each branch in a loop.
OPTIONS = ("-target", "wgsl", "-disable-short-circuit", "-line-directive-mode", "none")

_SLANG_LANGUAGE, _COMPUTE_STAGE = 1, 6
_SIGNATURES: dict[str, tuple[Any, ...]] = {  # the result, then the parameters
    "spCreateSession": (c_void_p, c_char_p),
    "spCreateCompileRequest": (c_void_p, c_void_p),
    "spDestroyCompileRequest": (None, c_void_p),
    "spProcessCommandLineArguments": (c_int, c_void_p, ctypes.POINTER(c_char_p), c_int),
    "spAddTranslationUnit": (c_int, c_void_p, c_int, c_char_p),
    "spAddTranslationUnitSourceString": (None, c_void_p, c_int, c_char_p, c_char_p),
    "spAddEntryPoint": (c_int, c_void_p, c_int, c_char_p, c_int),
    "spCompile": (c_int, c_void_p),
    "spGetDiagnosticOutput": (c_char_p, c_void_p),
    "spGetEntryPointSource": (c_char_p, c_void_p, c_int),
}
_ADVICE = 'pip install ".[webgpu]"'
_lock = threading.Lock()  # a session serves one thread at a time


@cache
def _open() -> tuple[Any, int]:
    """The library and a session of it."""
    package = find_spec("slangpy")
    folders = (package and package.submodule_search_locations) or ()
    paths = sorted(path for folder in folders for path in Path(folder).glob("*slang-compiler*"))
    if not paths:
        raise UnsupportedError(f"exporting for WebGPU needs the extra of that name: {_ADVICE}")
    try:
        library = ctypes.CDLL(str(paths[0]))
        for name, (result, *parameters) in _SIGNATURES.items():
            function = getattr(library, name)
            function.restype, function.argtypes = result, parameters
    except (OSError, AttributeError) as error:
        raise UnsupportedError(f"slangpy's compiler did not load ({error}); {_ADVICE} again") from None
    return library, library.spCreateSession(None)


def to_wgsl(source: str) -> str:
    """Of a compute shader whose entry point is `main`."""
    with _lock:
        slang, session = _open()
        request = slang.spCreateCompileRequest(session)
        try:
            options = (c_char_p * len(OPTIONS))(*map(str.encode, OPTIONS))
            slang.spProcessCommandLineArguments(request, options, len(options))
            unit = slang.spAddTranslationUnit(request, _SLANG_LANGUAGE, b"shader")
            slang.spAddTranslationUnitSourceString(request, unit, b"shader.slang", source.encode())
            entry = slang.spAddEntryPoint(request, unit, b"main", _COMPUTE_STAGE)
            if slang.spCompile(request) < 0:
                log = slang.spGetDiagnosticOutput(request).decode(errors="replace")
                first_error = log[max(log.find("error"), 0) :].splitlines()[:8]
                raise UnsupportedError("Slang did not translate a shader to WGSL: " + "\n".join(first_error))
            return str(slang.spGetEntryPointSource(request, entry).decode())
        finally:
            slang.spDestroyCompileRequest(request)
