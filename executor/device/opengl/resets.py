"""Whether the GPU has been reset under a context."""

from __future__ import annotations

from collections.abc import Callable

import moderngl

from texelrt.device.opengl.gl import Functions

_RESET_NOTIFICATION_STRATEGY, _LOSE_CONTEXT_ON_RESET = 0x8256, 0x8252


def reset_status(context: moderngl.Context, gl: Functions) -> Callable[[], int]:
    """A function that gives other than 0 after a reset, perhaps only once. The context is current.

    Only a context that was made with notification is ever told, so any other is not asked.
    """
    standard = context.version_code >= 450 or "GL_KHR_robustness" in context.extensions
    offered = standard or "GL_ARB_robustness" in context.extensions
    if offered and gl.integer(_RESET_NOTIFICATION_STRATEGY) == _LOSE_CONTEXT_ON_RESET:
        return gl.GetGraphicsResetStatus if standard else gl.GetGraphicsResetStatusARB
    return lambda: 0
