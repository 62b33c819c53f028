"""One OpenGL context as a device. Every session on a GPU shares its context."""

from __future__ import annotations

from collections.abc import Mapping
from ctypes import create_string_buffer

import moderngl

from texelrt.compiler.plan import Extent, Program
from texelrt.device.locking import LockedDevice
from texelrt.device.opengl import blocks, contexts, copies, enums
from texelrt.device.opengl.commands import CallList
from texelrt.device.opengl.gl import Functions
from texelrt.device.opengl.passes import TexturePasses
from texelrt.device.opengl.programs import LinkedProgram
from texelrt.device.opengl.resets import reset_status
from texelrt.device.protocol import Block, DeviceInfo, Flat, OutOfMemoryError
from texelrt.glsl.errors import DeviceError
from texelrt.glsl.target import Backend, Target

_SOFTWARE_NAMES = ("llvmpipe", "softpipe", "swiftshader", "software", "basic render", "gdi generic")
_DEVICE_UUID = 0x9597
_LOST = "its context was lost, so the process must be restarted"


class OpenGLDevice(LockedDevice):
    """While it is entered, its lock is held and its context is current."""

    def __init__(self, index: int, context: moderngl.Context, binding: contexts.Binding) -> None:
        """`context` is current."""
        super().__init__()
        self.context, self.binding = context, binding
        self.gl = Functions(context)
        self._reset_status, self._lost = reset_status(context, self.gl), False
        name = context.info["GL_RENDERER"]
        self.gl.take_error()  # `context.info` asks for limits that OpenGL 3.3 lacks
        software = any(word in name.lower() for word in _SOFTWARE_NAMES)
        vendor, version, compute = context.info["GL_VENDOR"], context.info["GL_VERSION"], context.version_code >= 430
        self.backends: tuple[Backend, ...] = ("fragment", "compute") if compute else ("fragment",)
        self.info = DeviceInfo(index, name, vendor, version, software, compute, self.backends)
        self.uuid = self._uuid() if index >= 0 else None
        self.targets = {backend: self._target(backend) for backend in self.backends}
        # Core profiles draw only with one bound, though it holds nothing.
        self.vertex_array = self.gl.generate(self.gl.GenVertexArrays)
        self.scratch_framebuffer = self.gl.generate(self.gl.GenFramebuffers)
        if index >= 0 and "GL_KHR_parallel_shader_compile" in context.extensions:
            self.gl.MaxShaderCompilerThreadsKHR(0xFFFFFFFF)

    def _can_enter(self) -> bool:
        return self.binding.can_enter()

    def _enter(self) -> None:
        self.binding.enter()

    def _leave(self) -> None:
        self.binding.leave()

    def _begin_call(self) -> None:
        if self._lost:
            self.check_reset()

    def _end_call(self) -> None:
        self.check_reset()  # last, so that it vouches for all that was read

    def _recover(self, error: BaseException) -> None:
        """It may have left bindings and errors that the next work would trip over."""
        gl = self.gl
        gl.BindBuffer(enums.PIXEL_PACK_BUFFER, 0)
        gl.BindBuffer(enums.PIXEL_UNPACK_BUFFER, 0)
        gl.BindFramebuffer(enums.FRAMEBUFFER, 0)
        gl.take_error()
        self._release_garbage()
        if isinstance(error, Exception):
            self.check_reset()  # after a reset, any other failure is only a symptom
        if isinstance(error, moderngl.Error):
            raise DeviceError(f"{self.info.name} failed: {error}") from error

    def allocate(self, format: str, size: Extent) -> Block:
        return blocks.allocate(self, format, size)

    def compile(self, program: Program) -> LinkedProgram:
        return LinkedProgram(self, program)

    def record(self, positions: Mapping[int, int]) -> CallList:
        return CallList(self, positions)

    def copy(self, source: Flat, target: Flat, at: int = 0) -> None:
        copies.copy(self, source, target, at)

    def wait(self) -> None:
        self.gl.Finish()

    def textures(self) -> TexturePasses:
        return TexturePasses(self)

    def check(self, doing: str) -> None:
        """GL reports errors only when asked."""
        code = self.gl.take_error()
        if code == enums.OUT_OF_MEMORY:
            raise OutOfMemoryError(f"{self.info.name} failed while {doing}: it is out of memory")
        if code:
            cause = _LOST if code == enums.CONTEXT_LOST else f"OpenGL error {code:#x}"
            raise DeviceError(f"{self.info.name} failed while {doing}: {cause}")

    def check_reset(self) -> None:
        """A reset need not set an error, and the driver may tell of it only once."""
        if self._lost or self._reset_status():
            self._lost = True
            raise DeviceError(f"{self.info.name} was reset: {_LOST}")

    def _uuid(self) -> bytes | None:
        """The one that Vulkan gives for the same GPU."""
        if "GL_EXT_memory_object" not in self.context.extensions:
            return None
        uuid = create_string_buffer(16)
        self.gl.GetUnsignedBytei_vEXT(_DEVICE_UUID, 0, uuid)
        return None if self.gl.take_error() else uuid.raw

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
        counted = gl.integer(enums.SM_COUNT_NV) if "GL_NV_shader_thread_group" in extensions else 0
        shuffles = (
            "GL_KHR_shader_subgroup" in extensions
            and gl.integer(enums.SUBGROUP_FEATURES) & 0x10
            and gl.integer(enums.SUBGROUP_STAGES) & 0x20
        )
        return Target(
            backend,
            buffer_bytes=limits["GL_MAX_SHADER_STORAGE_BLOCK_SIZE"] % 2**32,
            storage_buffers=min(
                limits["GL_MAX_COMPUTE_SHADER_STORAGE_BLOCKS"], limits["GL_MAX_SHADER_STORAGE_BUFFER_BINDINGS"]
            ),
            work_groups=limits["GL_MAX_COMPUTE_WORK_GROUP_COUNT"][0],
            shared_bytes=gl.integer(enums.MAX_COMPUTE_SHARED_MEMORY_SIZE),
            subgroup_size=gl.integer(enums.SUBGROUP_SIZE) if shuffles else 0,
            half_arithmetic="GL_NV_gpu_shader5" in extensions,
            processors=counted or (2 if self.info.software else 16),
            software=self.info.software,
            longest_work=Target.longest_work_on(counted),
            doubles=True,  # since OpenGL 4.0
        )
