"""The GPUs of this machine. Each has one context, which every session on it shares.

An application's context is a device too.
"""

from __future__ import annotations

import logging
import os
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager, nullcontext
from dataclasses import dataclass
from functools import cache
from itertools import count
from typing import TypeVar, TypeVarTuple

import moderngl

from texelrt.device.opengl import contexts, current, forks
from texelrt.device.opengl import gl as constants
from texelrt.glsl.errors import DeviceError, InputError
from texelrt.glsl.target import Backend, Target

_SOFTWARE_NAMES = ("llvmpipe", "softpipe", "swiftshader", "software", "basic render", "gdi generic")
_MOST_DEVICES = 64
_FORKED = 'OpenGL does not survive a fork; start worker processes with the "spawn" method'

Arguments = TypeVarTuple("Arguments")
Result = TypeVar("Result")


class OutOfMemoryError(DeviceError):
    """The driver refused an allocation."""


@dataclass(frozen=True)
class DeviceInfo:
    index: int  # -1 for an application's context
    name: str
    vendor: str
    version: str
    software: bool
    compute: bool  # whether the compute path runs on it


class Device:
    """It is entered for the length of a `call`: its lock is held and its context is current. Calls nest."""

    def __init__(self, index: int, context: moderngl.Context, binding: contexts.Binding) -> None:
        """`context` is current."""
        self.context, self.binding = context, binding
        self.gl = constants.Functions(context)
        self._lock = threading.RLock()
        self._entered = False
        self._process = os.getpid()
        self._garbage: list[Callable[[], None]] = []
        name = context.info["GL_RENDERER"]
        software = any(word in name.lower() for word in _SOFTWARE_NAMES)
        self.info = DeviceInfo(
            index, name, context.info["GL_VENDOR"], context.info["GL_VERSION"], software, context.version_code >= 430
        )
        self.targets = {backend: self._target(backend) for backend in self.backends}
        # Core profiles draw only with one bound, though it holds nothing.
        self.vertex_array = self.gl.generate(self.gl.GenVertexArrays)
        self.scratch_framebuffer = self.gl.generate(self.gl.GenFramebuffers)
        if index >= 0 and "GL_KHR_parallel_shader_compile" in context.extensions:
            self.gl.MaxShaderCompilerThreadsKHR(0xFFFFFFFF)

    @property
    def backends(self) -> tuple[Backend, ...]:
        return ("fragment", "compute") if self.info.compute else ("fragment",)

    def call(self, work: Callable[[*Arguments], Result], *arguments: *Arguments) -> Result:
        """Not a context manager, since Ctrl-C can strike as `__exit__` starts, and the lock would be held for ever."""
        if self._process != os.getpid():
            raise DeviceError(_FORKED)
        with self._lock:
            if self._entered:
                return work(*arguments)
            try:
                self._entered = True
                self.binding.enter()
                try:
                    if self._garbage:
                        self._release_garbage()
                    result = work(*arguments)
                    if self._garbage:
                        self._release_garbage()
                    return result
                except BaseException as error:
                    self._recover()
                    if isinstance(error, moderngl.Error):
                        raise DeviceError(f"{self.info.name} failed: {error}") from error
                    raise
            finally:
                try:
                    self.binding.leave()
                except BaseException:
                    self.binding.leave()
                    raise
                finally:
                    self._entered = False

    def collect(self) -> None:
        """Do what `release_later` was given, or leave it to the call in progress or the next. It never waits.

        Waiting could deadlock: a collection may close a session while its thread holds any other lock.
        """
        if self._entered or self._process != os.getpid() or not self.binding.can_enter():
            return
        try:
            if self._lock.acquire(blocking=False):
                self.call(self._release_garbage)
        finally:
            try:  # noqa: SIM105 - Ctrl-C could strike in `suppress`
                self._lock.release()
            except RuntimeError:  # another thread has it
                pass

    def _release_garbage(self) -> None:
        while self._garbage:
            self._garbage.pop()()

    def _recover(self) -> None:
        """Work that stopped halfway may have left bindings and errors that the next would trip over."""
        gl = self.gl
        gl.BindBuffer(constants.PIXEL_PACK_BUFFER, 0)
        gl.BindBuffer(constants.PIXEL_UNPACK_BUFFER, 0)
        gl.BindFramebuffer(constants.FRAMEBUFFER, 0)
        gl.take_error()
        self._release_garbage()

    def release_later(self, release: Callable[[], None]) -> None:
        """For finalizers, which may run on any thread and in the middle of anything."""
        self._garbage.append(release)

    def check(self, doing: str) -> None:
        """GL reports errors only when asked."""
        code = self.gl.take_error()
        if code == constants.OUT_OF_MEMORY:
            raise OutOfMemoryError(f"{self.info.name} failed while {doing}: it is out of memory")
        if code:
            lost = "its context was lost, so the process must be restarted"
            cause = lost if code == constants.CONTEXT_LOST else f"OpenGL error {code:#x}"
            raise DeviceError(f"{self.info.name} failed while {doing}: {cause}")

    def _target(self, backend: Backend) -> Target:
        limits, extensions, gl = self.context.info, self.context.extensions, self.gl
        if backend == "fragment":
            return Target(
                backend,
                texture_size=min(limits["GL_MAX_TEXTURE_SIZE"], *limits["GL_MAX_VIEWPORT_DIMS"], 8192),
                # moderngl binds the textures that it makes to the last unit.
                samplers=max(16, limits["GL_MAX_TEXTURE_IMAGE_UNITS"] - 1),
                draw_buffers=min(limits["GL_MAX_DRAW_BUFFERS"], limits["GL_MAX_COLOR_ATTACHMENTS"]),
                mipmaps=True,
                software=self.info.software,
            )
        shuffles = (
            "GL_KHR_shader_subgroup" in extensions
            and gl.integer(constants.SUBGROUP_FEATURES) & 0x10
            and gl.integer(constants.SUBGROUP_STAGES) & 0x20
        )
        counted = "GL_NV_shader_thread_group" in extensions
        return Target(
            backend,
            buffer_bytes=limits["GL_MAX_SHADER_STORAGE_BLOCK_SIZE"] % 2**32,
            storage_buffers=min(
                limits["GL_MAX_COMPUTE_SHADER_STORAGE_BLOCKS"], limits["GL_MAX_SHADER_STORAGE_BUFFER_BINDINGS"]
            ),
            work_groups=limits["GL_MAX_COMPUTE_WORK_GROUP_COUNT"][0],
            shared_bytes=gl.integer(constants.MAX_COMPUTE_SHARED_MEMORY_SIZE),
            subgroup_size=gl.integer(constants.SUBGROUP_SIZE) if shuffles else 0,
            half_arithmetic="GL_NV_gpu_shader5" in extensions,
            processors=gl.integer(constants.SM_COUNT_NV) if counted else 2 if self.info.software else 16,
            software=self.info.software,
        )


class _Devices:
    """Opens devices in the platform's order, and no more of them than are asked for."""

    def __init__(self) -> None:
        self._lock = threading.RLock()
        self._opened: list[Device] = []
        self._position = 0  # it moves on only once a device has opened or failed, so Ctrl-C skips none
        self._process: int | None = None
        self.failures: list[str] = []

    def __iter__(self) -> Iterator[Device]:
        for index in count():
            if self._process not in (None, os.getpid()):
                raise DeviceError(_FORKED)
            with self._lock:
                if index == len(self._opened) and not self._open_next():
                    return
            yield self._opened[index]

    def claim_start(self) -> bool:
        """True once, unless a device has been opened before."""
        with self._lock if self._process is None else nullcontext():
            first, self._process = self._process is None, self._process or os.getpid()
            forks.spare_children_the_drivers_exit()
            return first

    def _open_next(self) -> bool:
        self._process = os.getpid()
        forks.spare_children_the_drivers_exit()
        while self._position < _MOST_DEVICES:
            try:
                context, binding = contexts.create(self._position)
            except IndexError:
                break
            except Exception as error:  # glcontext raises nothing more specific
                self.failures.append(str(error))
                self._position += 1
                continue
            try:
                self._opened += [Device(len(self._opened), context, binding)]
                self._position += 1
            finally:
                binding.leave()
            return True
        self._position = _MOST_DEVICES
        return False


_devices = _Devices()


def devices() -> list[DeviceInfo]:
    """Every device that opens. A session's `device` is an index into this list."""
    return [device.info for device in _devices]


@contextmanager
def starting_driver() -> Iterator[None]:
    """The driver takes a good part of a second to start, which it can do while the block runs."""
    if current.has_native_contexts() or not _devices.claim_start():
        yield
        return
    thread = threading.Thread(target=current.start_egl_driver, name="texelrt driver start")
    thread.start()
    try:
        yield
    finally:
        thread.join()


def open_device(index: int | None) -> Device:
    """By default the one that $TEXELRT_DEVICE names, or else the first that is hardware."""
    named = os.environ.get("TEXELRT_DEVICE", "").strip() if index is None else ""
    if named:
        if not named.isdecimal():
            raise InputError(f"TEXELRT_DEVICE must be an index from `texelrt devices`, not {named!r}")
        index = int(named)
    seen = []
    for device in _devices:
        if device.info.index == index or (index is None and not device.info.software):
            return device
        seen.append(device)
    if not seen:
        cause = f" ({_devices.failures[0]})" if _devices.failures else ""
        raise DeviceError(f"no OpenGL 3.3 driver opened{cause}. {contexts.INSTALL_ADVICE}")
    if index is not None:
        source = " (from TEXELRT_DEVICE)" if named else ""
        raise InputError(f"there is no device {index!r}{source}; texelrt.devices() lists {len(seen)}")
    _warn_of_software(seen[0].info.name)
    return seen[0]


_borrowed: dict[moderngl.Context, Device] = {}


def borrow_device(context: object) -> Device:
    """The device for an application's context, which is current."""
    if not isinstance(context, moderngl.Context):
        raise InputError(f"context must be a moderngl.Context, not {type(context).__name__}")
    for released in [each for each in list(_borrowed) if contexts.is_released(each)]:
        _borrowed.pop(released, None)
    if context not in _borrowed:
        if context.version_code < 330:
            raise DeviceError(f"texelrt needs OpenGL 3.3, and the context has {context.version_code / 100:.1f}")
        binding = contexts.BorrowedBinding(context)
        try:
            binding.enter()
            _borrowed[context] = Device(-1, context, binding)
        finally:
            binding.leave()
    return _borrowed[context]


@cache
def _warn_of_software(name: str) -> None:
    logging.getLogger("texelrt").warning("No GPU was found, so models run slowly on the software renderer %s.", name)
