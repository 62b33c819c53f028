"""Creating headless contexts, and entering one, or an application's, without disturbing what was current."""

from __future__ import annotations

import sys
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

import moderngl

from texelrt.device.opengl import cgl, current, egl, wgl
from texelrt.device.opengl.state import HostState, Needs
from texelrt.glsl.errors import DeviceError

INSTALL_ADVICE = (
    "Install the GPU's graphics driver. On Debian or Ubuntu, `apt-get install libegl1 libgl1-mesa-dri` adds the EGL "
    "loader and Mesa's drivers, with a software renderer for machines that have no GPU."
)


class Binding(ABC):
    """Readies one context for texelrt on the calling thread, and leaves the thread as it was."""

    @abstractmethod
    def enter(self) -> None:
        """Raises `DeviceError` if it cannot."""

    @abstractmethod
    def leave(self) -> None:
        """It follows every `enter`, however far that got, and is called again if it is interrupted."""

    def can_enter(self) -> bool:
        return True

    def require(self, needs: Needs) -> None:  # noqa: B027
        """A program is about to be compiled. In a private context there is nothing to protect from it."""


class PrivateBinding(Binding):
    """moderngl's `with context:` will not do: it hides a failure, and on EGL does not restore what was current."""

    def __init__(self, own: current.Current) -> None:
        self._own, self._inside = own, False
        self._previous: current.Current | None = None
        self._find_previous: Callable[[], current.Current | None]
        self._find_previous = current.on_any if current.has_native_contexts() else current.on_egl

    def enter(self) -> None:
        self._previous = self._find_previous()
        self._inside = True
        if self._own.bind():
            return
        # EGL refuses while a GLX context is current, so only then is it worth looking for one.
        window = current.on_any()
        if window is not None:
            self._previous = window
            window.unbind()
            if self._own.bind():
                return
        raise DeviceError("texelrt's OpenGL context could not be made current; it may have been lost")

    def leave(self) -> None:
        if self._inside:
            self._own.unbind()
            if self._previous is not None:
                self._previous.bind()
            self._inside = False


class BorrowedBinding(Binding):
    """An application's context. It is never made current here, since its window may be gone."""

    def __init__(self, context: moderngl.Context) -> None:
        self._context = context
        self._handle = None if is_released(context) else _handle_of(context)
        self._check()
        self._state = HostState(context)

    def can_enter(self) -> bool:
        return not is_released(self._context) and self._handle is not None and current.handle() == self._handle

    def enter(self) -> None:
        self._check()
        self._state.save()

    def leave(self) -> None:
        self._state.restore()

    def require(self, needs: Needs) -> None:
        self._state.require(needs)

    def _check(self) -> None:
        if is_released(self._context):
            raise DeviceError("the application's OpenGL context has been released")
        if not self.can_enter():
            raise DeviceError("the application's OpenGL context is not current on this thread")


def is_released(resource: Any) -> bool:
    """For any of moderngl's objects."""
    return type(resource.mglo).__name__ == "InvalidObject"


def _handle_of(context: moderngl.Context) -> int | None:
    """moderngl does not tell, so this enters the context and looks."""
    if type(context.mglo._context).__name__ != "GLContext":  # a loader, which wraps whatever is current
        return current.handle()
    if current.has_native_contexts():
        with context:
            return current.handle()
    with _set_aside():
        context.mglo.__enter__()
        own = current.on_any()
        if own is None:
            return None
        own.unbind()
        return own.context


@contextmanager
def _set_aside() -> Iterator[None]:
    previous = current.on_any()
    if previous is not None:
        previous.unbind()
    try:
        yield
    finally:
        if previous is not None:
            previous.bind()


@contextmanager
def _keeping_default_context() -> Iterator[None]:
    """Creating a context replaces what `moderngl.get_context()` gives the application."""
    store: Any = moderngl._store  # type: ignore[attr-defined]
    default = store.default_context
    try:
        yield
    finally:
        store.default_context = default


def device_count() -> int:
    """Raises `DeviceError` where the platform cannot tell."""
    return 1 if current.has_native_contexts() else len(egl.devices())


def create(position: int) -> tuple[moderngl.Context, Binding]:
    """A context on the platform's device at `position`. It is not current until the binding's `enter()`.

    Raises whatever the driver raises for a device that does not open.
    """
    with _keeping_default_context(), _set_aside():
        if current.has_native_contexts():
            context, own = wgl.create() if sys.platform == "win32" else cgl.create()
        else:
            context, own = egl.create(position)
    return context, PrivateBinding(own)
