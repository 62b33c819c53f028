"""Resets of the GPU for a fresh process, as the ARB and KHR robustness extensions describe. llvmpipe has none."""

from ctypes import CFUNCTYPE, byref, c_int, c_uint, c_uint64, c_void_p, cast

import glcontext
import mesa_contexts
import moderngl

_GUILTY, _CONTEXT_LOST, _TIMEOUT_EXPIRED = 0x8253, 0x0507, 0x911B


class ResettingGpu:
    """Once `reset` is set, passes do nothing. Only a context that asked for notification is told, and only once.

    With `errors`, commands then set CONTEXT_LOST and give 0, as on Mesa. With `hangs`, no fence signals.
    `lacking` is a function that the driver does not have.
    """

    def __init__(self, errors=False, hangs=False, lacking=None):
        self.reset, self.told, self.status_calls = False, False, 0
        self._errors, self._hangs, self._error = errors, hangs, 0
        self._callbacks = {}
        for name, replacement, *signature in [
            ("glDrawArrays", self._skip, None, c_uint, c_int, c_int),
            ("glDispatchCompute", self._skip, None, c_uint, c_uint, c_uint),
            ("glLinkProgram", self._skip, None, c_uint),
            ("glClientWaitSync", self._wait, c_uint, c_void_p, c_uint, c_uint64),
            ("glGetError", self._get_error, c_uint),
            ("glGetGraphicsResetStatus", self._status, c_uint),
            ("glGetGraphicsResetStatusARB", self._status, c_uint),
        ]:
            self._replace(name, replacement, CFUNCTYPE(*signature))
        self._callbacks[lacking] = None
        create = moderngl.mgl.create_context

        def create_context(context=None, **settings):
            return create(context=self._wrap(context or glcontext.get_backend_by_name("egl")(**settings)))

        moderngl.mgl.create_context = create_context

    def _replace(self, name, replacement, prototype):
        real = prototype(mesa_contexts.address_of(name))

        def call(*arguments):
            self.status_calls += replacement == self._status
            return replacement() if self.reset else real(*arguments)

        self._callbacks[name] = prototype(call)

    def _wrap(self, inner):
        callbacks = self._callbacks

        class Loader:
            def load_opengl_function(self, name):
                if name in callbacks:
                    return cast(callbacks[name], c_void_p).value or 0
                return inner.load_opengl_function(name)

        return Loader()

    def _skip(self):
        if self._errors and self.told:
            self._error = _CONTEXT_LOST

    def _wait(self):
        self._skip()
        return 0 if self._error else _TIMEOUT_EXPIRED if self._hangs else 0x911A

    def _get_error(self):
        error, self._error = self._error, 0
        return error

    def _status(self):
        strategy = c_int()
        CFUNCTYPE(None, c_uint, c_void_p)(mesa_contexts.address_of("glGetIntegerv"))(0x8256, byref(strategy))
        if self.told or strategy.value != 0x8252:
            return 0
        self.told = True
        return _GUILTY
