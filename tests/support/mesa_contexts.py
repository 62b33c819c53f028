"""Real contexts on the first EGL device, made without texelrt, to stand behind emulated drivers."""

import ctypes
from ctypes import CFUNCTYPE, byref, c_int, c_uint, c_void_p
from types import SimpleNamespace

import moderngl

egl = ctypes.CDLL("libEGL.so.1")
egl.eglGetProcAddress.restype = egl.eglCreateContext.restype = c_void_p


def address_of(name):
    return egl.eglGetProcAddress(name.encode()) or 0


def _display():
    device = c_void_p()
    CFUNCTYPE(c_uint, c_int, c_void_p, c_void_p)(address_of("eglQueryDevicesEXT"))(1, byref(device), byref(c_int()))
    get_display = CFUNCTYPE(c_void_p, c_uint, c_void_p, c_void_p)(address_of("eglGetPlatformDisplayEXT"))
    display = c_void_p(get_display(0x313F, device, None))
    assert egl.eglInitialize(display, None, None)
    return display


def new_context(reports_resets=False):
    """The newest that Mesa has, or that MESA_GL_VERSION_OVERRIDE allows."""
    egl.eglBindAPI(0x30A2)
    for version in ([0x3098, 3, 0x30FB, 3], []):
        wanted = [*version, *[0x31BD, 0x31BF] * reports_resets, 0x3038]
        if handle := egl.eglCreateContext(_display(), None, None, (c_int * len(wanted))(*wanted)):
            return handle
    raise AssertionError("Mesa made no context")


def make_current(handle):
    assert egl.eglMakeCurrent(_display(), None, None, c_void_p(handle))


def application_context(reports_resets):
    make_current(new_context(reports_resets))
    return moderngl.create_context(standalone=True, context=SimpleNamespace(load_opengl_function=address_of))
