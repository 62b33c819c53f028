"""What EGL and WGL share in making a context: which to ask for, and handing it to moderngl.

texelrt asks the driver itself, since glcontext cannot ask for notification of resets.
"""

from __future__ import annotations

from collections.abc import Callable
from typing import Any, NamedTuple

import moderngl

from texelrt.device.opengl.current import Current
from texelrt.glsl.errors import DeviceError

_VERSIONS = ((4, 6), (4, 5), (4, 3), (4, 1), (3, 3))


class Request(NamedTuple):
    """For a context of the core profile."""

    major: int
    minor: int
    reports_resets: bool


class Loader(NamedTuple):
    """What moderngl needs of a context that it did not make."""

    load_opengl_function: Callable[[str], int]
    release: Callable[[], object]


def best_context(create: Callable[[Request], int | None]) -> int | None:
    """The newest comes first, since some drivers give exactly the version that is asked for.

    A version decides which paths run, so none is given up for the sake of notification.
    """
    requests = (Request(*version, reports_resets) for version in _VERSIONS for reports_resets in (True, False))
    return next(filter(None, map(create, requests)), None)


def adopt(own: Current, loader: Loader) -> moderngl.Context:
    """It leaves no context current, and releases this one if it fails."""
    settings: dict[str, Any] = {"context": loader}
    try:
        try:
            if not own.bind():
                raise DeviceError("a new context could not be made current")
            return moderngl.create_context(330, standalone=True, **settings)
        finally:
            own.unbind()
    except BaseException:
        loader.release()
        raise
