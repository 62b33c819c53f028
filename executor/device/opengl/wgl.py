"""A context on Windows. It needs a window, which dies with its thread, so a thread of its own makes both and stays."""

from __future__ import annotations

import ctypes
import threading
from concurrent.futures import Future
from ctypes import byref, c_int, c_void_p, wintypes
from typing import Any

import moderngl

from texelrt.device.opengl import current
from texelrt.device.opengl.creation import Loader, Request, adopt, best_context
from texelrt.glsl.errors import DeviceError

_MAJOR_VERSION, _MINOR_VERSION, _PROFILE_MASK, _CORE_PROFILE = 0x2091, 0x2092, 0x9126, 1
_RESET_NOTIFICATION_STRATEGY, _LOSE_CONTEXT_ON_RESET = 0x8256, 0x8252

_windows: Any = ctypes  # for the names that it has only on Windows


def create() -> tuple[moderngl.Context, current.Current]:
    """The context is current on no thread."""
    outcome: Future[tuple[moderngl.Context, current.Current]] = Future()

    def own_the_window() -> None:
        try:
            outcome.set_result(_create_here())
        except BaseException as error:
            outcome.set_exception(error)  # the window goes with this thread
        else:
            _answer_messages()

    threading.Thread(target=own_the_window, name="texelrt window", daemon=True).start()
    return outcome.result()


def _create_here() -> tuple[moderngl.Context, current.Current]:
    """glcontext makes a window at each attempt, so it makes one plain context, and the rest are asked of the driver."""
    try:
        load = moderngl.create_context(330, standalone=True).mglo._context.load_opengl_function
        plain = current.on_wgl()
        assert plain is not None
        prototype = _windows.WINFUNCTYPE(c_void_p, c_void_p, c_void_p, c_void_p)
        create_context = prototype(load("wglCreateContextAttribsARB"))
        handle = best_context(lambda request: create_context(plain.device_context, None, _attributes(request)))
    finally:
        left = current.on_wgl()  # also by an attempt that failed
        if left is not None:
            left.unbind()
            _delete(left.context)
    if handle is None:
        raise DeviceError("wglCreateContextAttribsARB failed")
    own = current.OnWgl(plain.device_context, handle)
    return adopt(own, Loader(load, lambda: _delete(handle))), own


def _attributes(request: Request) -> Any:
    wanted = [_MAJOR_VERSION, request.major, _MINOR_VERSION, request.minor, _PROFILE_MASK, _CORE_PROFILE]
    if request.reports_resets:
        wanted += [_RESET_NOTIFICATION_STRATEGY, _LOSE_CONTEXT_ON_RESET]
    return (c_int * (len(wanted) + 1))(*wanted, 0)


def _delete(handle: int) -> None:
    current.wgl_library().wglDeleteContext(c_void_p(handle))


def _answer_messages() -> None:
    """For ever. Whoever sends a message to the window, as to every window in a broadcast, waits for its answer."""
    user, message = _windows.WinDLL("user32.dll"), wintypes.MSG()
    while True:
        if user.GetMessageW(byref(message), None, 0, 0) > 0:
            user.DispatchMessageW(byref(message))
