"""The device's one queue. Work gathers in a batch until something needs it done, and a batch is one submission.

Whatever is submitted ends in a barrier, so that it is visible to all that follows, the host included.
"""

from __future__ import annotations

from collections import deque
from collections.abc import Callable
from ctypes import byref, c_uint64, c_void_p
from itertools import starmap
from time import perf_counter
from typing import NamedTuple

from texelrt.device.vulkan import structs
from texelrt.device.vulkan.adapters import Adapter
from texelrt.device.vulkan.functions import TIMEOUT, Functions
from texelrt.device.vulkan.memory import Span
from texelrt.device.vulkan.structs import array_of

_COMPUTE_SHADER, _DRAW_INDIRECT, _TRANSFER, _HOST = 0x800, 0x2, 0x1000, 0x4000  # stages
_SHADER_READ, _SHADER_WRITE, _TRANSFER_READ, _TRANSFER_WRITE = 0x20, 0x40, 0x800, 0x1000
_OTHER_READS = 0x1 | 0x8 | 0x2000  # of indirect arguments, of uniforms, and by the host
_ANY_ACCESS = _SHADER_READ | _SHADER_WRITE | _TRANSFER_READ | _TRANSFER_WRITE | _OTHER_READS
_ANY_STAGE = _DRAW_INDIRECT | _COMPUTE_SHADER | _TRANSFER | _HOST


def _barrier(stages: int, later_stages: int, access: int, later_access: int) -> tuple[object, ...]:
    """The arguments of vkCmdPipelineBarrier."""
    barrier = structs.MemoryBarrier(srcAccessMask=access, dstAccessMask=later_access)
    return stages, later_stages, 0, 1, byref(barrier), 0, None, 0, None


BETWEEN_DISPATCHES = _barrier(_COMPUTE_SHADER, _COMPUTE_SHADER, _SHADER_WRITE, _SHADER_READ | _SHADER_WRITE)
AFTER_DISPATCHES = _barrier(_COMPUTE_SHADER | _DRAW_INDIRECT, _ANY_STAGE, _SHADER_WRITE, _ANY_ACCESS)
_AFTER_COPIES = _barrier(_TRANSFER, _ANY_STAGE, _TRANSFER_WRITE, _ANY_ACCESS)
_ONE_TIME = structs.CommandBufferBeginInfo(flags=0x1)

_BATCHES = 16  # in flight, after which the host waits
_MOST_ITEMS = 128
# So much keeps the GPU busy for longer than another submission takes, and had better start than wait for company.
_STEPS_WORTH_STARTING, _WORK_WORTH_STARTING = 32, 10**9
_POLLING_SECONDS = 0.01  # a thread that sleeps on a fence wakes tens of microseconds late
_PATIENCE_NS = 100_000_000  # between looks for Ctrl-C


class Copy(NamedTuple):
    source: Span
    source_at: int
    target: Span
    target_at: int
    size: int


class CommandPool:
    """Command buffers that are all recorded anew together."""

    def __init__(self, vk: Functions, family: int) -> None:
        self._vk = vk
        self._handle = vk.create("CreateCommandPool", structs.CommandPoolCreateInfo(queueFamilyIndex=family))
        self._buffers: list[int] = []
        self._used = 0

    def reset(self) -> None:
        if self._used:
            self._vk.call("ResetCommandPool", self._vk.handle, self._handle, 0)
            self._used = 0

    def begin(self, how: structs.Struct) -> int:
        vk = self._vk
        if self._used == len(self._buffers):
            made = c_void_p()
            description = structs.CommandBufferAllocateInfo(commandPool=self._handle, commandBufferCount=1)
            vk.call("AllocateCommandBuffers", vk.handle, description, byref(made))
            self._buffers.append(made.value or 0)
        buffer = self._buffers[self._used]
        self._used += 1
        vk.call("BeginCommandBuffer", buffer, how)
        return buffer

    def destroy(self) -> None:
        self._vk.DestroyCommandPool(self._vk.handle, self._handle, None)


class _Batch:
    def __init__(self, vk: Functions, family: int) -> None:
        self.fence = vk.create("CreateFence", structs.FenceCreateInfo())
        self.fences = array_of(c_uint64, [self.fence])
        self.pool = CommandPool(vk, family)
        self.items: list[int | list[Copy]] = []  # recorded command buffers, and the copies between them
        self.steps = self.work = 0
        self.results: list[int] = []  # that of vkQueueSubmit, once it has been called


class Queue:
    """The device is entered. Batches are numbered, and `serial` is that of the one that is gathering."""

    def __init__(self, adapter: Adapter, vk: Functions) -> None:
        self._adapter, self._vk, self._family = adapter, vk, adapter.queue_family
        self._polling_seconds = 0 if adapter.is_software else _POLLING_SECONDS  # there the cores are the GPU
        handle = c_void_p()
        vk.GetDeviceQueue(vk.handle, self._family, 0, byref(handle))
        self._handle = handle.value
        self._batches = [_Batch(vk, self._family) for _ in range(_BATCHES)]
        self.serial, self._finished = 1, 0
        self._buffers = (c_void_p * _MOST_ITEMS)()
        self._submission = structs.SubmitInfo(pCommandBuffers=self._buffers)
        self._submit_arguments = self._handle, 1, byref(self._submission)
        self._retired: deque[tuple[int, Callable[[], None]]] = deque()

    @property
    def latest(self) -> int:
        """The last batch that has work."""
        return self.serial if self._batches[self.serial % _BATCHES].items else self.serial - 1

    @property
    def has_retired(self) -> bool:
        return bool(self._retired)

    def new_pool(self) -> CommandPool:
        return CommandPool(self._vk, self._family)

    def execute(self, buffer: int, steps: int, work: int) -> None:
        batch = self._gathering()
        if batch.work and batch.work + work > self._adapter.target.longest_work:
            self.submit()
            batch = self._gathering()
        batch.items.append(buffer)
        batch.steps += steps
        batch.work += work
        if batch.steps >= _STEPS_WORTH_STARTING or batch.work >= _WORK_WORTH_STARTING:
            self.submit()

    def copy(self, copy: Copy) -> None:
        items = self._gathering().items
        if items and isinstance(items[-1], list):
            items[-1].append(copy)
        else:
            items.append([copy])

    def submit(self) -> None:
        """Wherever Ctrl-C stops it, calling it again submits the batch exactly once."""
        vk, batch = self._vk, self._batches[self.serial % _BATCHES]
        if not batch.items:
            return
        if not batch.results:
            batch.pool.reset()
            for at, item in enumerate(batch.items):
                self._buffers[at] = self._record(item, batch.pool) if isinstance(item, list) else item
            self._submission.commandBufferCount = len(batch.items)
            vk.call("ResetFences", vk.handle, 1, batch.fences)
            # No Python runs between the call and the noting of its result, so no signal is handled there.
            batch.results.extend(starmap(vk.QueueSubmit, [(*self._submit_arguments, batch.fence)]))
        if batch.results[0] < 0:  # the batch stays, since it may hold uploads that later runs rely on
            raise vk.failure("QueueSubmit", batch.results.pop())
        if self.serial + 1 - _BATCHES > self._finished:
            self.wait(self.serial + 1 - _BATCHES)
        following = self._batches[(self.serial + 1) % _BATCHES]
        following.items, following.results, following.steps, following.work = [], [], 0, 0
        self.serial += 1

    def is_done(self, serial: int) -> bool:
        if self._finished < serial < self.serial:
            fence = self._batches[serial % _BATCHES].fence
            if not self._vk.call("GetFenceStatus", self._vk.handle, fence):
                self._note_done(serial)
        return serial <= self._finished

    def wait(self, serial: int) -> None:
        """Until that batch and all before it are done."""
        if serial <= self._finished:
            return
        if serial == self.serial:
            self.submit()
            serial = self.serial - 1
            if serial <= self._finished:
                return
        vk, batch, deadline = self._vk, self._batches[serial % _BATCHES], perf_counter() + self._polling_seconds
        status, device, fence = vk.GetFenceStatus, vk.handle, batch.fence
        while (result := status(device, fence)) > 0 and perf_counter() < deadline:
            pass
        if result < 0:
            raise vk.failure("GetFenceStatus", result)
        while result and vk.call("WaitForFences", device, 1, batch.fences, 1, _PATIENCE_NS) == TIMEOUT:
            pass
        self._note_done(serial)

    def retire(self, release: Callable[[], None]) -> None:
        """Have `release` called once the GPU has done all that it has been given so far."""
        if self.latest <= self._finished:
            release()
        else:
            self._retired.append((self.latest, release))

    def reap(self) -> None:
        while self._retired and self.is_done(self._retired[0][0]):
            self._retired.popleft()[1]()

    def _note_done(self, serial: int) -> None:
        """A fence vouches for the work before its own, but each earlier fence has to be seen before it is reset."""
        for earlier in range(self._finished + 1, serial):
            fences = self._batches[earlier % _BATCHES].fences
            while self._vk.call("WaitForFences", self._vk.handle, 1, fences, 1, _PATIENCE_NS) == TIMEOUT:
                pass
        self._finished = serial

    def _gathering(self) -> _Batch:
        batch = self._batches[self.serial % _BATCHES]
        if batch.results or len(batch.items) == _MOST_ITEMS:
            self.submit()
            batch = self._batches[self.serial % _BATCHES]
        return batch

    def _record(self, copies: list[Copy], pool: CommandPool) -> int:
        vk, buffer = self._vk, pool.begin(_ONE_TIME)
        read: set[Span] = set()
        written: set[Span] = set()
        for source, source_at, target, target_at, size in copies:
            if source in written or target in written or target in read:
                vk.CmdPipelineBarrier(buffer, *_AFTER_COPIES)
                read, written = set(), set()
            read.add(source)
            written.add(target)
            region = (c_uint64 * 3)(source.offset + source_at, target.offset + target_at, size)
            vk.CmdCopyBuffer(buffer, source.chunk.buffer, target.chunk.buffer, 1, region)
        vk.CmdPipelineBarrier(buffer, *_AFTER_COPIES)
        vk.call("EndCommandBuffer", buffer)
        return buffer
