"""Compiles programs to pipelines, on threads. It needs a logical device, but no queue and no memory.

Every pipeline has the bindings that glsl/codegen/dialect.py declares: its buffers, its numbers, and push constants.
"""

from __future__ import annotations

import os
from collections.abc import Callable
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import suppress
from ctypes import byref, c_size_t, c_uint32, c_uint64, create_string_buffer
from typing import NamedTuple

from texelrt.compiler.plan import Program
from texelrt.device.protocol import CompiledProgram
from texelrt.device.vulkan import disk_cache, glslang, structs
from texelrt.device.vulkan.adapters import COMPUTE_STAGE, Adapter
from texelrt.device.vulkan.functions import Functions
from texelrt.device.vulkan.structs import array_of
from texelrt.glsl.codegen.dialect import PUSHED
from texelrt.glsl.errors import DeviceError

STORAGE_BUFFER, DYNAMIC_UNIFORM_BUFFER = 7, 8
_UPDATE_AFTER_BIND, _IN_UPDATE_AFTER_BIND_POOL = 0x1, 0x2
_REQUIRE_FULL_SUBGROUPS = 0x2
_THREADS = min(16, os.cpu_count() or 1)


class Layout(NamedTuple):
    """Of the pipelines with one number of buffers."""

    pipeline: int
    buffers: int  # the layout of their descriptor set


class Pipeline(CompiledProgram):
    def __init__(
        self, vk: Functions, layout: Layout, made: Future[int], retire: Callable[[Callable[[], None]], None]
    ) -> None:
        self._vk, self.layout, self._made, self._retire = vk, layout, made, retire
        self.handle = 0

    def is_ready(self) -> bool:
        return self._made.done()

    def finish(self) -> None:
        self.handle = self.handle or self._made.result()

    def release(self) -> None:
        if self.handle:
            self._retire(lambda: self._destroy(self._made))
        elif not self._made.cancel():  # nothing has recorded it, so whichever thread comes last may destroy it
            self._made.add_done_callback(self._destroy)

    def _destroy(self, made: Future[int]) -> None:
        if made.exception() is None:
            self._vk.DestroyPipeline(self._vk.handle, made.result(), None)


class Pipelines:
    def __init__(self, adapter: Adapter, vk: Functions, retire: Callable[[Callable[[], None]], None]) -> None:
        """`retire` runs a function once the GPU has done all that it has been given so far."""
        self._adapter, self._vk, self._retire = adapter, vk, retire
        # Whether a recorded command buffer stays valid when its descriptor sets are given other buffers.
        self.can_rebind = "descriptorBindingStorageBufferUpdateAfterBind" in adapter.features
        self.numbers_layout = self._set_layout(DYNAMIC_UNIFORM_BUFFER, 1, rebinds=False)
        self._layouts: dict[int, Layout] = {}
        self._threads = ThreadPoolExecutor(_THREADS, "texelrt-compile")
        glslang.load_compiler()
        with suppress(RuntimeError):
            self._threads.submit(glslang.warm_up)

    def compile(self, program: Program) -> Pipeline:
        layout = self._layout(program.interface.buffers)
        made = self._on_thread(lambda: self._create(program.source, layout))
        return Pipeline(self._vk, layout, made, self._retire)

    def _on_thread(self, work: Callable[[], int]) -> Future[int]:
        with suppress(RuntimeError):  # pools take no work once the main thread has ended
            return self._threads.submit(work)
        made: Future[int] = Future()
        try:
            made.set_result(work())
        except DeviceError as error:
            made.set_exception(error)
        return made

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
