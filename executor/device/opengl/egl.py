"""Headless contexts on EGL's devices."""

from __future__ import annotations

from contextlib import suppress
from ctypes import CFUNCTYPE, byref, c_char_p, c_int, c_uint, c_void_p
from functools import cache
from typing import Any

import moderngl

from texelrt.device.opengl import current
from texelrt.device.opengl.creation import Loader, Request, adopt, best_context
from texelrt.device.opengl.llvm_clash import load_triton_first
from texelrt.glsl.errors import DeviceError

_PLATFORM_DEVICE, _OPENGL_API, _NONE, _EXTENSIONS = 0x313F, 0x30A2, 0x3038, 0x3055
_SURFACE_TYPE, _PBUFFER_BIT, _RENDERABLE_TYPE, _OPENGL_BIT = 0x3033, 1, 0x3040, 8
_BLUE_SIZE, _GREEN_SIZE, _RED_SIZE, _DEPTH_SIZE = 0x3022, 0x3023, 0x3024, 0x3025
_MAJOR_VERSION, _MINOR_VERSION, _PROFILE_MASK, _CORE_PROFILE = 0x3098, 0x30FB, 0x30FD, 1
_RESET_NOTIFICATION_STRATEGY, _LOSE_CONTEXT_ON_RESET = 0x31BD, 0x31BF


@cache
def _library() -> Any:
    egl = current.egl_library()
    if egl is None:
        raise DeviceError(f"{current.EGL_LIBRARY} did not load")
    egl.eglGetProcAddress.argtypes = [c_char_p]
    egl.eglInitialize.argtypes = [c_void_p] * 3
    egl.eglChooseConfig.argtypes = [c_void_p, c_void_p, c_void_p, c_int, c_void_p]
    egl.eglCreateContext.argtypes = [c_void_p] * 4
    egl.eglDestroyContext.argtypes = [c_void_p] * 2
    egl.eglGetProcAddress.restype = egl.eglCreateContext.restype = c_void_p
    return egl


def _address(name: str) -> int:
    return _library().eglGetProcAddress(name.encode()) or 0


def _extension(name: str, *signature: Any) -> Any:
    address = _address(name)
    if not address:
        raise DeviceError(f"EGL has no {name}")
    return CFUNCTYPE(*signature)(address)


def _failure(function: str) -> DeviceError:
    return DeviceError(f"{function} failed with EGL error {_library().eglGetError():#x}")


def _attributes(values: dict[int, int]) -> Any:
    flat = [*(number for pair in values.items() for number in pair), _NONE]
    return (c_int * len(flat))(*flat)


@cache
def devices() -> list[int]:
    query, count = _extension("eglQueryDevicesEXT", c_uint, c_int, c_void_p, c_void_p), c_int()
    if not query(0, None, byref(count)):
        raise _failure("eglQueryDevicesEXT")
    found = (c_void_p * count.value)()
    if found and not query(len(found), found, byref(count)):
        raise _failure("eglQueryDevicesEXT")
    return [device for device in found[: count.value] if device]


def _is_nvidias(device: int) -> bool:
    with suppress(DeviceError):
        extensions = _extension("eglQueryDeviceStringEXT", c_char_p, c_void_p, c_int)(device, _EXTENSIONS)
        return b"EGL_NV_device_cuda" in (extensions or b"")
    return False


def _display(device: int) -> int:
    if not _is_nvidias(device):  # its driver has no LLVM to share, so it need not wait for this
        load_triton_first()
    get_display = _extension("eglGetPlatformDisplayEXT", c_void_p, c_uint, c_void_p, c_void_p)
    display: int | None = get_display(_PLATFORM_DEVICE, device, None)
    if not display:
        raise _failure("eglGetPlatformDisplayEXT")
    if not _library().eglInitialize(display, None, None):
        raise _failure("eglInitialize")
    return display


def start_driver() -> None:
    """The slow part of opening the first device. A failure is met again, and reported, when that is opened."""
    with suppress(DeviceError):
        for device in devices()[:1]:
            _display(device)


def _config(display: int) -> c_void_p:
    sizes = dict.fromkeys((_RED_SIZE, _GREEN_SIZE, _BLUE_SIZE, _DEPTH_SIZE), 8)
    wanted = _attributes({_SURFACE_TYPE: _PBUFFER_BIT, _RENDERABLE_TYPE: _OPENGL_BIT, **sizes})
    config = c_void_p()  # where none matches it stays EGL_NO_CONFIG_KHR, which many drivers take
    if not _library().eglChooseConfig(display, wanted, byref(config), 1, byref(c_int())):
        raise _failure("eglChooseConfig")
    return config


def create(position: int) -> tuple[moderngl.Context, current.Current]:
    """No context is current, before or after."""
    egl, display = _library(), _display(devices()[position])
    config = _config(display)
    if not egl.eglBindAPI(_OPENGL_API):
        raise _failure("eglBindAPI")

    def attempt(request: Request) -> Any:
        wanted = {_MAJOR_VERSION: request.major, _MINOR_VERSION: request.minor, _PROFILE_MASK: _CORE_PROFILE}
        if request.reports_resets:
            wanted[_RESET_NOTIFICATION_STRATEGY] = _LOSE_CONTEXT_ON_RESET
        # Not without the flush on leaving (EGL_KHR_context_flush_control): NVIDIA then reorders copies across threads.
        return egl.eglCreateContext(display, config, None, _attributes(wanted))

    handle = best_context(attempt)
    if handle is None:
        raise _failure("eglCreateContext")
    own = current.OnDisplay(egl.eglMakeCurrent, display, None, None, handle)
    return adopt(own, Loader(_address, lambda: egl.eglDestroyContext(display, handle))), own
