"""Which context is current on this thread, whoever made it."""

from __future__ import annotations

import ctypes
import os
import sys
from ctypes import CFUNCTYPE, byref, c_int, c_uint, c_void_p
from functools import cache
from typing import Any, NamedTuple

EGL_LIBRARY = "libEGL.so.1"
_EGL_DRAW, _EGL_READ, _EGL_PLATFORM_DEVICE = 0x3059, 0x305A, 0x313F


class Current(NamedTuple):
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


def _declare(library: Any, getters: str, make_current: str) -> Any:
    for name in getters.split():
        getattr(library, name).restype = c_void_p
    getattr(library, make_current).argtypes = [c_void_p] * 4
    return library


@cache
def _egl() -> Any:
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


def start_egl_driver() -> None:
    """The slow part of opening the first device. Unlike moderngl, ctypes lets other threads run meanwhile."""
    egl = _egl()
    if egl is None:
        return
    egl.eglGetProcAddress.restype = c_void_p
    query, display_of = map(egl.eglGetProcAddress, (b"eglQueryDevicesEXT", b"eglGetPlatformDisplayEXT"))
    device, count = c_void_p(), c_int()
    if query and display_of and CFUNCTYPE(c_uint, c_int, c_void_p, c_void_p)(query)(1, byref(device), byref(count)):
        get_display = CFUNCTYPE(c_void_p, c_uint, c_void_p, c_void_p)(display_of)
        if count.value and (display := get_display(_EGL_PLATFORM_DEVICE, device, None)):
            egl.eglInitialize(c_void_p(display), None, None)


def on_egl() -> Current | None:
    egl = _egl()
    context = egl and egl.eglGetCurrentContext()
    if not context:
        return None
    surfaces = egl.eglGetCurrentSurface(_EGL_DRAW), egl.eglGetCurrentSurface(_EGL_READ)
    return Current(egl.eglMakeCurrent, egl.eglGetCurrentDisplay(), *surfaces, context)


def on_glx() -> Current | None:
    try:
        glx = _loaded_glx()
    except OSError:
        return None
    context = glx.glXGetCurrentContext()
    if not context:
        return None
    surfaces = glx.glXGetCurrentDrawable(), glx.glXGetCurrentReadDrawable()
    return Current(glx.glXMakeContextCurrent, glx.glXGetCurrentDisplay(), *surfaces, context)


@cache
def _native_getter() -> Any:
    if sys.platform == "win32":
        getter = ctypes.WinDLL("opengl32.dll").wglGetCurrentContext
    else:
        getter = ctypes.CDLL("/System/Library/Frameworks/OpenGL.framework/OpenGL").CGLGetCurrentContext
    getter.restype = c_void_p
    return getter


def has_native_contexts() -> bool:
    """WGL and CGL, where moderngl's `with context:` restores what was current."""
    return sys.platform in ("darwin", "win32")


def handle() -> int | None:
    """Tells the current context from any other that is alive."""
    if has_native_contexts():
        native: int | None = _native_getter()()
        return native
    current = on_egl() or on_glx()
    return current.context if current else None
