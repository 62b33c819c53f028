"""Creating headless contexts, and making one current without losing the one that was."""

from __future__ import annotations

import ctypes
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from ctypes import c_int, c_void_p
from functools import cache
from typing import Any, Protocol

import moderngl

_EGL_DRAW, _EGL_READ = 0x3059, 0x305A
_EGL_LIBRARY = "libEGL.so.1"

INSTALL_ADVICE = (
    "Install the GPU's graphics driver. On Debian or Ubuntu, `apt-get install libegl1 libgl1-mesa-dri` adds the EGL "
    "loader and Mesa's drivers, with a software renderer for machines that have no GPU."
)


class Binding(Protocol):
    """Makes one context current on the calling thread."""

    def enter(self) -> bool:
        """False if the driver refused."""

    def leave(self) -> None: ...


@cache
def _egl() -> Any:
    egl = ctypes.CDLL(_EGL_LIBRARY)
    for name in ("eglGetCurrentContext", "eglGetCurrentDisplay", "eglGetCurrentSurface"):
        getattr(egl, name).restype = c_void_p
    egl.eglGetCurrentSurface.argtypes = [c_int]
    egl.eglMakeCurrent.argtypes = [c_void_p] * 4
    return egl


def _egl_current() -> tuple[int | None, ...] | None:
    """The arguments of eglMakeCurrent that restore this thread's context, if it has one."""
    egl = _egl()
    context = egl.eglGetCurrentContext()
    if not context:
        return None
    return egl.eglGetCurrentDisplay(), egl.eglGetCurrentSurface(_EGL_DRAW), egl.eglGetCurrentSurface(_EGL_READ), context


class EglBinding:
    """moderngl's own `with context:` unbinds on leaving, and does not restore what was current."""

    def __init__(self, previous: tuple[int | None, ...] | None) -> None:
        own = _egl_current()
        assert own is not None
        self._own, self._previous = own, previous

    def enter(self) -> bool:
        self._previous = _egl_current()
        return bool(_egl().eglMakeCurrent(*self._own))

    def leave(self) -> None:
        _egl().eglMakeCurrent(*(self._previous or (self._own[0], None, None, None)))


class NativeBinding:
    """WGL and CGL, where moderngl does restore."""

    def __init__(self, context: moderngl.Context) -> None:
        self._context = context

    def enter(self) -> bool:
        self._context.__enter__()
        return True

    def leave(self) -> None:
        self._context.__exit__(None, None, None)


@contextmanager
def _keeping_default_context() -> Iterator[None]:
    """Creating a context replaces what `moderngl.get_context()` gives the application."""
    store: Any = moderngl._store  # type: ignore[attr-defined]
    default = store.default_context
    try:
        yield
    finally:
        store.default_context = default


def create(position: int) -> tuple[moderngl.Context, Binding]:
    """A context on the platform's device at `position`. It is current until the binding's `leave()`.

    Raises IndexError past the last device, and whatever the driver raises for one that does not open.
    """
    with _keeping_default_context():
        if sys.platform in ("darwin", "win32"):
            if position:
                raise IndexError(position)
            context = moderngl.create_context(standalone=True)
            return context, NativeBinding(context)
        previous = _egl_current()
        settings: dict[str, Any] = {"backend": "egl", "libgl": _EGL_LIBRARY, "libegl": _EGL_LIBRARY}
        try:
            context = moderngl.create_context(standalone=True, device_index=position, **settings)
        except Exception as error:
            if "requested device index" in str(error):
                raise IndexError(position) from None
            raise
        return context, EglBinding(previous)
