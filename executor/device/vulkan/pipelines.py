"""Compiles programs to pipelines, on threads. It needs a logical device, but no queue and no memory.

Every pipeline has the bindings that glsl/codegen/dialect.py declares: its buffers, its numbers, and push constants.
"""

from __future__ import annotations

from collections.abc import Callable
from contextlib import suppress
from ctypes import byref, c_size_t, c_uint32, c_uint64, create_string_buffer
from functools import partial
from typing import NamedTuple

from texelrt.compiler import disk_cache
from texelrt.compiler.plan import Program
from texelrt.device.protocol import CompiledProgram
from texelrt.device.vulkan import glslang, structs
from texelrt.device.vulkan.adapters import COMPUTE_STAGE, Adapter
from texelrt.device.vulkan.functions import Functions
from texelrt.device.vulkan.structs import array_of
from texelrt.device.vulkan.workers import workers
from texelrt.glsl.codegen.dialect import PUSHED
from texelrt.glsl.errors import DeviceError

STORAGE_BUFFER, DYNAMIC_UNIFORM_BUFFER = 7, 8
_UPDATE_AFTER_BIND, _IN_UPDATE_AFTER_BIND_POOL = 0x1, 0x2
_REQUIRE_FULL_SUBGROUPS = 0x2

Retire = Callable[[Callable[[], None]], None]
"""Has a function called once the GPU has done all that it has been given so far."""


class Layout(NamedTuple):
    """Of the pipelines with one number of buffers."""

    pipeline: int
    buffers: int  # the layout of their descriptor set


class Pipeline(CompiledProgram):
    def __init__(self, vk: Functions, layout: Layout, create: Callable[[], int], retire: Retire) -> None:
        self._vk, self.layout, self._retire = vk, layout, retire
        self.handle = 0  # once it is finished
        self._made: list[int] = []  # whichever thread takes the handle out destroys it
        self._is_released = False
        self._job = workers().start(partial(self._make, create))

    def is_ready(self) -> bool:
        return self._job.is_done

    def finish(self) -> None:
        self._job.wait()
        if self._job.error is not None:
            raise self._job.error
        self.handle = self._made[0]

    def release(self) -> None:
        self._is_released = True
        self._retire(self._destroy)

    def _make(self, create: Callable[[], int]) -> None:
        if not self._is_released:
            self._made.append(create())
        if self._is_released:
            self._destroy()

    def _destroy(self) -> None:
        with suppress(IndexError):
            self._vk.DestroyPipeline(self._vk.handle, self._made.pop(), None)


class Pipelines:
    def __init__(self, adapter: Adapter, vk: Functions, retire: Retire) -> None:
        self._adapter, self._vk, self._retire = adapter, vk, retire
        # Whether a recorded command buffer stays valid when its descriptor sets are given other buffers.
        self.can_rebind = "descriptorBindingStorageBufferUpdateAfterBind" in adapter.features
        self.numbers_layout = self._set_layout(DYNAMIC_UNIFORM_BUFFER, 1, rebinds=False)
        self._layouts: dict[int, Layout] = {}
        glslang.load_compiler()
        workers().start(glslang.warm_up)

    def compile(self, program: Program) -> Pipeline:
        layout = self._layout(program.interface.buffers)
        return Pipeline(self._vk, layout, partial(self._create, program.source, layout), self._retire)

    def _set_layout(self, kind: int, count: int, *, rebinds: bool) -> int:
        binding = structs.DescriptorSetLayoutBinding
        bindings = [
            binding(binding=at, descriptorType=kind, descriptorCount=1, stageFlags=COMPUTE_STAGE) for at in range(count)
        ]
        description = structs.DescriptorSetLayoutCreateInfo(bindingCount=count, pBindings=array_of(binding, bindings))
        if rebinds:
            flags = array_of(c_uint32, [_UPDATE_AFTER_BIND] * count)
            extension = structs.DescriptorSetLayoutBindingFlagsCreateInfo(bindingCount=count, pBindingFlags=flags)
            description.set(flags=_IN_UPDATE_AFTER_BIND_POOL, pNext=extension)
        return self._vk.create("CreateDescriptorSetLayout", description)

    def _layout(self, buffers: int) -> Layout:
        if buffers not in self._layouts:
            own = self._set_layout(STORAGE_BUFFER, buffers, rebinds=self.can_rebind)
            description = structs.PipelineLayoutCreateInfo(
                setLayoutCount=2,
                pSetLayouts=array_of(c_uint64, [own, self.numbers_layout]),
                pushConstantRangeCount=1,
                pPushConstantRanges=structs.PushConstantRange(stageFlags=COMPUTE_STAGE, size=4 * len(PUSHED)),
            )
            self._layouts[buffers] = Layout(self._vk.create("CreatePipelineLayout", description), own)
        return self._layouts[buffers]

    def _create(self, source: str, layout: Layout) -> int:
        vk, path = self._vk, disk_cache.path_of(self._adapter.compiler, glslang.library_path().name, source)
        stored = path and disk_cache.load(path)
        spirv, known = stored or (glslang.to_spirv(source), b"")
        description = structs.PipelineCacheCreateInfo(
            initialDataSize=len(known), pInitialData=create_string_buffer(known) if known else None
        )
        cache = vk.create("CreatePipelineCache", description)
        try:
            pipeline = self._pipeline(spirv, layout, cache)
            if path and not stored:
                with suppress(DeviceError):
                    disk_cache.store(path, disk_cache.Compiled(spirv, self._contents(cache)))
            return pipeline
        finally:
            vk.DestroyPipelineCache(vk.handle, cache, None)

    def _pipeline(self, spirv: bytes, layout: Layout, cache: int) -> int:
        vk, adapter, made = self._vk, self._adapter, c_uint64()
        code = (c_uint32 * (len(spirv) // 4)).from_buffer_copy(spirv)
        module = vk.create("CreateShaderModule", structs.ShaderModuleCreateInfo(codeSize=len(spirv), pCode=code))
        try:
            stage = structs.PipelineShaderStageCreateInfo(stage=COMPUTE_STAGE, module=module, pName=b"main")
            if adapter.has_fixed_subgroups and glslang.group_width(spirv) % adapter.subgroup_size == 0:
                stage.flags = _REQUIRE_FULL_SUBGROUPS
            if adapter.must_require_size:
                size = adapter.subgroup_size
                stage.set(pNext=structs.PipelineShaderStageRequiredSubgroupSizeCreateInfo(requiredSubgroupSize=size))
            description = structs.ComputePipelineCreateInfo(stage=stage, layout=layout.pipeline)
            vk.call("CreateComputePipelines", vk.handle, cache, 1, description, None, byref(made))
            return made.value
        finally:
            vk.DestroyShaderModule(vk.handle, module, None)

    def _contents(self, cache: int) -> bytes:
        vk, size = self._vk, c_size_t()
        vk.call("GetPipelineCacheData", vk.handle, cache, byref(size), None)
        data = create_string_buffer(size.value)
        vk.call("GetPipelineCacheData", vk.handle, cache, byref(size), data)
        return data.raw[: size.value]
