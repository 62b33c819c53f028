"""Turns a fresh process into macOS or Windows, as far as contexts go. Mesa does the drawing.

The systems follow Apple's and Microsoft's documentation, and the backends follow glcontext 3.3's darwin.cpp and
wgl.cpp, faults included. moderngl and glcontext's Python are the real ones.
"""

import ctypes
import platform
import sys
import threading
from ctypes import CFUNCTYPE, POINTER, c_char_p, c_int, c_uint, c_void_p, cast
from itertools import count, takewhile
from types import SimpleNamespace

import glcontext
import mesa_contexts

UNINITIALISED = 0xBAD0BAD0BAD0
_callbacks = []


def exported(function, result, *arguments):
    """As ctypes finds it in a library: until it is declared, pointers are cut to 32 bits."""
    _callbacks.append(CFUNCTYPE(result, *arguments)(function))
    return cast(_callbacks[-1], CFUNCTYPE(c_int))


class System:
    def __init__(self):
        self.contexts = {}  # those alive, and how each was asked for
        self.faults = []  # what would be undefined behaviour
        self.refusing = set()  # contexts that cannot be made current
        self._current = {}

    def current(self):
        return self._current.get(threading.current_thread())

    def new_context(self, version=None, reports_resets=False):
        handle = mesa_contexts.new_context(reports_resets)
        self.contexts[handle] = version, reports_resets
        return handle

    def set_current(self, handle):
        if handle and handle not in self.contexts:
            self.faults.append(f"{handle:#x} is no context")
            return False
        if handle in self.refusing:
            return False
        mesa_contexts.make_current(handle)
        self._current[threading.current_thread()] = handle
        return True

    def delete(self, handle):
        if self.current() == handle:
            self.set_current(None)
        del self.contexts[handle]
        return True


class MacOS(System):
    def __init__(self):
        super().__init__()
        bad_context = 10004
        library = SimpleNamespace(
            CGLGetCurrentContext=exported(self.current, c_void_p),
            CGLSetCurrentContext=exported(lambda each: 0 if self.set_current(each) else bad_context, c_int, c_void_p),
            CGLDestroyContext=exported(lambda each: not self.delete(each), c_int, c_void_p),
        )
        load = ctypes.CDLL
        ctypes.CDLL = lambda name, *mode: library if "OpenGL.framework" in name else load(name, *mode)
        glcontext.darwin = SimpleNamespace(create_context=self._glcontext)
        sys.platform, platform.system = "darwin", lambda: "Darwin"

    def open_application(self):
        self.set_current(self.new_context())
        return self.current()

    def _glcontext(self, mode):
        """It is given no version, and does not note what was current."""
        system, handle = self, self.open_application() if mode == "standalone" else self.current()

        class GLContext:
            old_context = UNINITIALISED
            load_opengl_function = staticmethod(mesa_contexts.address_of)

            def __enter__(self):
                self.old_context = system.current()
                system.set_current(handle)

            def __exit__(self, *_):
                system.set_current(self.old_context)

        return GLContext()


class Windows(System):
    def __init__(self, newest=(4, 6), reports_resets=True):
        """A `newest` of None is the driver that Windows falls back on, which has no wglCreateContextAttribsARB."""
        super().__init__()
        self._newest, self._reports_resets = newest, reports_resets
        self._owners, self._drawing_to, self._names = {}, {}, count(2**40)
        self.answering = threading.Event()  # whether a window's thread takes its messages
        self._create = exported(self._create_with, c_void_p, c_void_p, c_void_p, POINTER(c_int))
        libraries = {
            "opengl32.dll": SimpleNamespace(
                wglGetCurrentContext=exported(self.current, c_void_p),
                wglGetCurrentDC=exported(self._current_window, c_void_p),
                wglMakeCurrent=exported(self._make_current, c_int, c_void_p, c_void_p),
                wglDeleteContext=exported(self.delete, c_int, c_void_p),
            ),
            "user32.dll": SimpleNamespace(GetMessageW=exported(self._get_message, c_int, c_char_p, c_void_p, c_uint)),
        }
        ctypes.WinDLL, ctypes.WINFUNCTYPE = libraries.__getitem__, CFUNCTYPE
        glcontext.wgl = SimpleNamespace(create_context=self._glcontext)
        sys.platform, platform.system = "win32", lambda: "Windows"

    @property
    def windows(self):
        """Each is known by its device context, and dies with its thread."""
        return [window for window, owner in self._owners.items() if owner.is_alive()]

    def open_application(self):
        assert self._make_current(self._new_window(), self.new_context())
        return self.current()

    def _new_window(self):
        window = next(self._names)
        self._owners[window] = threading.current_thread()
        return window

    def _current_window(self):
        return self._drawing_to.get(self.current())

    def _make_current(self, window, handle):
        """The thread's context stops being current even if this fails."""
        self.set_current(None)
        if not handle:
            return True
        if handle in self.contexts and (window not in self.windows or handle in self._current.values()):
            return False
        self._drawing_to[handle] = window
        return self.set_current(handle)

    def _create_with(self, window, shared, attributes):
        wanted = {attributes[at]: attributes[at + 1] for at in takewhile(attributes.__getitem__, count(0, 2))}
        version, reports_resets = (wanted[0x2091], wanted[0x2092]), wanted.get(0x8256) == 0x8252
        if window in self.windows and version <= self._newest and reports_resets <= self._reports_resets:
            return self.new_context(version, reports_resets)
        return None

    def _get_message(self, *_):
        if threading.current_thread() in self._owners.values():
            self.answering.set()
        threading.Event().wait()

    def _load(self, name):
        if name == "wglCreateContextAttribsARB":
            return cast(self._create, c_void_p).value if self.current() else 0
        return mesa_contexts.address_of(name)

    def _glcontext(self, mode, glversion):
        """Each call makes a window. A failure cleans nothing up, and nothing notes what was current."""
        if mode == "standalone":
            temporary, window = self.open_application(), self._current_window()
            if self._newest is None:
                raise Exception("wglCreateContextAttribsARB not found")
            self.delete(temporary)
            handle = self._create_with(window, None, [0x2091, glversion // 100, 0x2092, glversion // 10 % 10, 0])
            if not handle:
                raise Exception("wglCreateContextAttribsARB failed")
            assert self._make_current(window, handle)
        system, own = self, (self._current_window(), self.current())

        class GLContext:
            old = UNINITIALISED, UNINITIALISED
            load_opengl_function = staticmethod(system._load)

            def __enter__(self):
                self.old = system._current_window(), system.current()
                system._make_current(*own)

            def __exit__(self, *_):
                system._make_current(*self.old)

        return GLContext()
