"""A context on macOS. CGL has no notification of resets to ask for."""

from __future__ import annotations

from ctypes import c_void_p

import moderngl

from texelrt.device.opengl import current


def create() -> tuple[moderngl.Context, current.Current]:
    """No context is current, before or after. glcontext makes the newest there is, whichever version is asked for."""
    try:
        context = moderngl.create_context(330, standalone=True)
    except BaseException:
        refused = current.on_cgl()  # moderngl leaves one that is too old current, and gives no way to release it
        if refused is not None:
            refused.unbind()
            current.cgl_library().CGLDestroyContext(c_void_p(refused.context))
        raise
    own = current.on_cgl()
    assert own is not None
    own.unbind()
    return context, own
