"""One Vulkan device with one queue. Every session on a GPU shares it."""

from __future__ import annotations

import atexit
from collections.abc import Mapping
from contextlib import suppress

from texelrt.compiler.plan import Extent, Program
from texelrt.device.locking import LockedDevice
from texelrt.device.protocol import Block, Flat
from texelrt.device.vulkan.adapters import Adapter
from texelrt.device.vulkan.blocks import Blocks
from texelrt.device.vulkan.commands import Recording
from texelrt.device.vulkan.pipelines import Pipeline, Pipelines
from texelrt.device.vulkan.queue import Queue
from texelrt.glsl.errors import DeviceError
from texelrt.glsl.ir.kinds import Array, DType


class VulkanDevice(LockedDevice):
    """Whatever a call has asked of the GPU is submitted by the time that it returns."""

    def __init__(self, adapter: Adapter) -> None:
        super().__init__()
        self.adapter, self.info, self.targets = adapter, adapter.info, {"compute": adapter.target}
        self.vk = adapter.open()
        self.queue = Queue(adapter, self.vk)
        self.blocks = Blocks(adapter, self.vk, self.queue)
        self.pipelines = Pipelines(adapter, self.vk, self.queue.retire)
        atexit.register(self.collect)  # a driver that is unloaded in the middle of work may crash

    def allocate(self, format: str, size: Extent) -> Block:
        return self.blocks.allocate(format, size)

    def compile(self, program: Program) -> Pipeline:
        return self.pipelines.compile(program)

    def record(self, positions: Mapping[int, int]) -> Recording:
        return Recording(self.adapter, self.vk, self.pipelines, self.blocks, positions)

    def copy(self, source: Flat, target: Flat, at: int = 0) -> None:
        self.blocks.copy(source, target, at)

    def result_array(self, count: int, dtype: DType) -> Array:
        return self.blocks.results.new_array(count, dtype)

    def wait(self) -> None:
        self.queue.wait(self.queue.latest)

    def check(self, doing: str) -> None:
        """Vulkan's calls report their own failures."""

    def _begin_call(self) -> None:
        if self.vk.loss:
            raise DeviceError(self.vk.loss)

    def _end_call(self) -> None:
        self.queue.submit()
        self.queue.reap()

    def _recover(self, error: BaseException) -> None:
        if not self.vk.loss:
            with suppress(DeviceError):
                self._release_garbage()
                self._end_call()

    def _collect(self) -> None:
        """Memory that is in flight goes back to the driver now, and not at some later call."""
        self._release_garbage()
        self.blocks.results.release()
        self.wait()
