"""Creating headless contexts, and entering one, or an application's, without disturbing what was current."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import moderngl

from texelrt.device.opengl import current
from texelrt.device.opengl.state import HostState, Needs
from texelrt.glsl.errors import DeviceError

_VERSIONS = (460, 450, 430, 410, 330)
_NO_SUCH_DEVICE = "requested device index"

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


class EglBinding(Binding):
    """moderngl's own `with context:` unbinds on leaving, and does not restore what was current."""

    def __init__(self, previous: current.Current | None) -> None:
        own = current.on_egl()
        assert own is not None
        self._own, self._previous, self._inside = own, previous, True

    def enter(self) -> None:
        self._previous = current.on_egl()
        self._inside = True
        if self._own.bind():
            return
        # EGL refuses while a GLX context is current, so only then is it worth looking for one.
        window = current.on_glx()
        if window is not None:
            self._previous = window
            window.unbind()
            if self._own.bind():
                return
        raise DeviceError("texelrt's OpenGL context could not be made current")

    def leave(self) -> None:
        if self._inside:
            self._own.unbind()
            if self._previous is not None:
                self._previous.bind()
            self._inside = False


class NativeBinding(Binding):
    """WGL and CGL, where moderngl does restore."""

    def __init__(self, context: moderngl.Context) -> None:
        self._context, self._inside = context.mglo, True

    def enter(self) -> None:
        self._inside = True
        self._context.__enter__()

    def leave(self) -> None:
        if self._inside:
            self._inside = False
            self._context.__exit__(None, None, None)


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
        own = current.on_egl() or current.on_glx()
        if own is None:
            return None
        own.unbind()
        return own.context


@contextmanager
def _set_aside() -> Iterator[None]:
    previous = current.on_egl() or current.on_glx()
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


def _newest_context(settings: dict[str, Any]) -> moderngl.Context:
    """Some drivers give exactly the version that is asked for."""
    for version in _VERSIONS[:-1]:
        try:
            return moderngl.create_context(version, standalone=True, **settings)
        except Exception as error:  # glcontext raises nothing more specific
            if _NO_SUCH_DEVICE in str(error):
                raise
    return moderngl.create_context(_VERSIONS[-1], standalone=True, **settings)


def create(position: int) -> tuple[moderngl.Context, Binding]:
    """A context on the platform's device at `position`. It is current until the binding's `leave()`.

    Raises IndexError past the last device, and whatever the driver raises for one that does not open.
    """
    with _keeping_default_context():
        if current.has_native_contexts():
            if position:
                raise IndexError(position)
            context = _newest_context({})
            return context, NativeBinding(context)
        previous = current.on_egl() or current.on_glx()
        if previous is not None:
            previous.unbind()
        settings: dict[str, Any] = {"backend": "egl", "libgl": current.EGL_LIBRARY, "libegl": current.EGL_LIBRARY}
        try:
            context = _newest_context({**settings, "device_index": position})
        except Exception as error:
            if previous is not None:
                previous.bind()
            if _NO_SUCH_DEVICE in str(error):
                raise IndexError(position) from None
            raise
        return context, EglBinding(previous)
