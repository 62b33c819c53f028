"""Which context is current on this thread, whoever made it."""

from __future__ import annotations

import ctypes
import os
import sys
from ctypes import c_int, c_void_p
from functools import cache
from typing import Any, NamedTuple

EGL_LIBRARY = "libEGL.so.1"
_EGL_DRAW, _EGL_READ = 0x3059, 0x305A


class OnDisplay(NamedTuple):
    """An EGL or GLX context with its surfaces. Both window systems make one current from the same four arguments."""

    make_current: Any
    display: int
    draw: int | None
    read: int | None
    context: int

    def bind(self) -> bool:
        return bool(self.make_current(self.display, self.draw, self.read, self.context))

    def unbind(self) -> None:
        self.make_current(self.display, None, None, None)


class OnWgl(NamedTuple):
    device_context: int
    context: int

    def bind(self) -> bool:
        return bool(wgl_library().wglMakeCurrent(self.device_context, self.context))

    def unbind(self) -> None:
        wgl_library().wglMakeCurrent(None, None)


class OnCgl(NamedTuple):
    context: int

    def bind(self) -> bool:
        return not cgl_library().CGLSetCurrentContext(self.context)  # it returns an error code

    def unbind(self) -> None:
        cgl_library().CGLSetCurrentContext(None)


Current = OnDisplay | OnWgl | OnCgl


def _declare(library: Any, getters: str, make_current: str, arguments: int = 4) -> Any:
    for name in getters.split():
        getattr(library, name).restype = c_void_p
    getattr(library, make_current).argtypes = [c_void_p] * arguments
    return library


@cache
def egl_library() -> Any:
    """None on a machine without EGL, where an application may still have a GLX context."""
    try:
        egl = ctypes.CDLL(EGL_LIBRARY)
    except OSError:
        return None
    egl.eglGetCurrentSurface.argtypes = [c_int]
    return _declare(egl, "eglGetCurrentContext eglGetCurrentDisplay eglGetCurrentSurface", "eglMakeCurrent")


@cache
def _loaded_glx() -> Any:
    """Raises OSError, which is not cached, until the application has loaded GLX."""
    try:
        glx = ctypes.CDLL("libGLX.so.0", os.RTLD_NOLOAD)
    except OSError:
        glx = ctypes.CDLL("libGL.so.1", os.RTLD_NOLOAD)
    getters = "glXGetCurrentContext glXGetCurrentDisplay glXGetCurrentDrawable glXGetCurrentReadDrawable"
    return _declare(glx, getters, "glXMakeContextCurrent")


@cache
def wgl_library() -> Any:
    """The one that glcontext loads, since each copy of the library knows only its own contexts."""
    name = os.environ.get("GLCONTEXT_WIN_LIBGL") or "opengl32.dll"
    library = ctypes.WinDLL(name)  # type: ignore[attr-defined, unused-ignore]
    return _declare(library, "wglGetCurrentContext wglGetCurrentDC", "wglMakeCurrent", 2)


@cache
def cgl_library() -> Any:
    library = ctypes.CDLL("/System/Library/Frameworks/OpenGL.framework/OpenGL")
    return _declare(library, "CGLGetCurrentContext", "CGLSetCurrentContext", 1)


def on_egl() -> OnDisplay | None:
    egl = egl_library()
    context = egl and egl.eglGetCurrentContext()
    if not context:
        return None
    surfaces = egl.eglGetCurrentSurface(_EGL_DRAW), egl.eglGetCurrentSurface(_EGL_READ)
    return OnDisplay(egl.eglMakeCurrent, egl.eglGetCurrentDisplay(), *surfaces, context)


def on_glx() -> OnDisplay | None:
    try:
        glx = _loaded_glx()
    except OSError:
        return None
    context = glx.glXGetCurrentContext()
    if not context:
        return None
    surfaces = glx.glXGetCurrentDrawable(), glx.glXGetCurrentReadDrawable()
    return OnDisplay(glx.glXMakeContextCurrent, glx.glXGetCurrentDisplay(), *surfaces, context)


def on_wgl() -> OnWgl | None:
    wgl = wgl_library()
    context = wgl.wglGetCurrentContext()
    return OnWgl(wgl.wglGetCurrentDC(), context) if context else None


def on_cgl() -> OnCgl | None:
    context = cgl_library().CGLGetCurrentContext()
    return OnCgl(context) if context else None


def has_native_contexts() -> bool:
    """WGL or CGL, and no EGL."""
    return sys.platform in ("darwin", "win32")


def on_any() -> Current | None:
    if has_native_contexts():
        return on_wgl() if sys.platform == "win32" else on_cgl()
    return on_egl() or on_glx()


def handle() -> int | None:
    """Tells the current context from any other that is alive."""
    current = on_any()
    return current.context if current else None
