"""Steps recorded in command buffers, which each run submits as they are. The device is entered."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from ctypes import c_int32, c_uint32, c_uint64, sizeof
from functools import partial
from itertools import pairwise
from typing import NamedTuple

from texelrt.compiler.plan import Step
from texelrt.device.hazards import Hazards
from texelrt.device.protocol import Block, Commands, CompiledProgram
from texelrt.device.vulkan import structs
from texelrt.device.vulkan.adapters import COMPUTE_STAGE, Adapter
from texelrt.device.vulkan.blocks import Blocks
from texelrt.device.vulkan.descriptors import DescriptorSets, SetContents
from texelrt.device.vulkan.formulas import Numbers
from texelrt.device.vulkan.functions import Functions
from texelrt.device.vulkan.pipelines import Pipeline, Pipelines
from texelrt.device.vulkan.queue import AFTER_DISPATCHES, BETWEEN_DISPATCHES, CommandPool
from texelrt.glsl.codegen.dialect import PUSHED
from texelrt.glsl.errors import DeviceError
from texelrt.glsl.ir.sizes import ceil_div, hint, is_free

_COMPUTE_POINT = 1
_BOTTOM_OF_PIPE, _TIMESTAMPS, _WAIT_FOR_64_BITS = 0x2000, 2, 0x1 | 0x2
_SIMULTANEOUS = structs.CommandBufferBeginInfo(flags=0x4)  # a run may be submitted while the last is in flight
_MOST_IN_FLIGHT, _MOST_VERSIONS = 3, 24
_MOST_KEPT_STEPS = 2**15  # in all the versions of a recording
_ZEROS = (c_int32 * len(PUSHED))()
_PART_OFFSET, _REPEAT_OFFSET = 4 * PUSHED.index("int part"), 4 * PUSHED.index("int repeat")


class _Pass(NamedTuple):
    pipeline: Pipeline
    places: tuple[Block | int, ...]
    waits: bool  # for earlier passes; those that do not depend on each other may overlap
    uniforms: int | None  # this and the next are offsets in the buffer of numbers
    indirect: int | None
    size: tuple[int, int]
    dispatches: int  # its parts or repeats
    repeats: bool
    work: int  # of each


class _Section(NamedTuple):
    """A command buffer, which is short enough for one submission."""

    buffer: int
    steps: int
    work: int


class _Version:
    """The passes, recorded for one choice of blocks to bind and of counts. It changes only when not in flight."""

    def __init__(self, sets: DescriptorSets, pool: CommandPool) -> None:
        self.sets, self.pool = sets, pool
        self.counts: Sequence[int] | None = None  # None unless the sections are valid
        self.sections: list[_Section] = []
        self.last_use = 0

    def destroy(self) -> None:
        self.pool.destroy()
        self.sets.destroy()


class Recording(Commands):
    def __init__(
        self, adapter: Adapter, vk: Functions, pipelines: Pipelines, blocks: Blocks, positions: Mapping[int, int]
    ) -> None:
        self._adapter, self._vk, self._pipelines, self._blocks = adapter, vk, pipelines, blocks
        self._queue, self._positions = blocks.queue, positions
        self._numbers = Numbers(positions, adapter.limits.minUniformBufferOffsetAlignment)
        self._passes: list[_Pass] = []
        self._free_counts: list[_Pass] = []  # the passes whose dispatches are a formula
        self._versions: list[_Version] = []
        self._hazards = Hazards(bound_may_alias=True)

    @property
    def scratch_bytes(self) -> int:
        return 0

    def add(
        self, step: Step, program: CompiledProgram, inputs: Sequence[Block | int], outputs: Sequence[Block | int]
    ) -> None:
        assert isinstance(program, Pipeline)
        places, repeats = (*inputs, *outputs), step.kernel.repeats
        waits = self._hazards.must_wait(inputs, outputs)
        parts = 1 if step.parts is None else step.parts
        count = parts if repeats is None else repeats
        uniforms = self._numbers.uniforms(step.numbers) if step.numbers else None
        indirect = self._numbers.groups(*step.size, parts) if is_free(*step.size) else None
        work = step.kernel.work // max(1, hint(count))
        self._passes.append(
            _Pass(program, places, waits, uniforms, indirect, step.size, count, repeats is not None, work)
        )
        if is_free(count):
            self._free_counts.append(self._passes[-1])

    def close(self) -> None:
        self._numbers.close(self._blocks)

    def run(self, values: Sequence[int], bound: Sequence[Block]) -> None:
        if not self._passes:
            return
        counts = [self._count(each, values) for each in self._free_counts] if self._free_counts else []
        for version in self._versions:
            if version.counts == counts and version.sets.bound == bound:
                break
        else:
            version = self._rebound(bound, counts)
            if version.counts != counts:
                version.counts = None
                version.sections = list(self._record(version, values))
                version.counts = counts
        self._execute(version, values)

    def run_timed(self, values: Sequence[int], bound: Sequence[Block]) -> list[float]:
        vk, adapter, count = self._vk, self._adapter, len(self._passes) + 1
        if not self._passes:
            return []
        if not adapter.timestamp_bits:
            raise DeviceError(f"{adapter.name} cannot time passes through Vulkan")
        version, ticks = self._rebound(bound, None), (c_uint64 * count)()
        queries = vk.create("CreateQueryPool", structs.QueryPoolCreateInfo(queryType=_TIMESTAMPS, queryCount=count))
        try:
            version.counts = None
            version.sections = list(self._record(version, values, queries))
            self._execute(version, values)
            self._queue.wait(self._queue.latest)
            vk.call("GetQueryPoolResults", vk.handle, queries, 0, count, sizeof(ticks), ticks, 8, _WAIT_FOR_64_BITS)
        finally:
            self._queue.retire(lambda: vk.DestroyQueryPool(vk.handle, queries, None))
        seconds = adapter.limits.timestampPeriod * 1e-9
        return [(after - before) % 2**adapter.timestamp_bits * seconds for before, after in pairwise(ticks)]

    def release(self) -> None:
        while self._versions:
            self._queue.retire(self._versions.pop().destroy)
        block, self._numbers.block = self._numbers.block, None
        if block is not None:
            block.release()

    def _count(self, each: _Pass, values: Sequence[int]) -> int:
        """Repeats that vary are rounded up to three significant bits, so that few versions serve all sizes."""
        if not is_free(each.dispatches):
            return each.dispatches
        count = values[self._positions[each.dispatches]]
        step = 1 << max(0, count.bit_length() - 3) if each.repeats else 1
        return ceil_div(count, step) * step

    def _execute(self, version: _Version, values: Sequence[int]) -> None:
        queue = self._queue
        self._numbers.fill(values)
        try:
            version.last_use = queue.serial + len(version.sections) + 1  # in case Ctrl-C strikes in `finally`
            for section in version.sections:
                queue.execute(*section)
        finally:
            version.last_use = queue.latest

    def _rebound(self, bound: Sequence[Block], counts: Sequence[int] | None) -> _Version:
        """A version that is not in flight, with these blocks. Only with many in flight is one waited for."""
        queue = self._queue
        idle = [version for version in self._versions if queue.is_done(version.last_use)]
        best = min(idle, key=lambda each: (each.counts != counts, each.last_use), default=None)
        if best is not None and (counts is None or best.counts in (counts, None) or not self._has_room()):
            version = best
        elif best is not None or len(self._versions) < _MOST_IN_FLIGHT:
            version = self._new_version()
        else:
            version = min(self._versions, key=lambda each: each.last_use)
            queue.wait(min(version.last_use, queue.serial))
        if version.sets.bound != bound:
            if not self._pipelines.can_rebind:
                version.counts = None
            version.sets.bind(bound)
        return version

    def _has_room(self) -> bool:
        """Whether one more version may be kept, so that none has to be recorded again."""
        steps = sum(section.steps for version in self._versions for section in version.sections)
        return len(self._versions) < _MOST_VERSIONS and steps < _MOST_KEPT_STEPS

    def _new_version(self) -> _Version:
        contents = [SetContents(each.pipeline.layout.buffers, each.places) for each in self._passes]
        if self._numbers.block is not None:
            contents.append(
                SetContents(self._pipelines.numbers_layout, [self._numbers.block], self._numbers.uniform_bytes)
            )
        pool = self._queue.new_pool()
        try:
            self._versions.append(_Version(DescriptorSets(self._vk, contents, self._pipelines.can_rebind), pool))
        except DeviceError:
            pool.destroy()
            raise
        return self._versions[-1]

    def _record(self, version: _Version, values: Sequence[int], queries: int = 0) -> Iterator[_Section]:
        """With a pool of `queries`, the passes run one at a time, between timestamps."""
        vk, longest = self._vk, self._adapter.target.longest_work
        version.pool.reset()
        buffer, steps, work = self._begin(version), 0, 0
        if queries:
            vk.CmdResetQueryPool(buffer, queries, 0, len(self._passes) + 1)
            vk.CmdWriteTimestamp(buffer, _BOTTOM_OF_PIPE, queries, 0)
        for at, each in enumerate(self._passes):
            count = self._count(each, values)
            # A pass has several parts only where each is about as long as a submission may be.
            cost = longest if count > 1 and not each.repeats else each.work
            if each.waits or queries:
                vk.CmdPipelineBarrier(buffer, *BETWEEN_DISPATCHES)
            fitting = max(1, longest // max(1, cost))
            for first in range(0, count, fitting):
                turns = range(first, min(first + fitting, count))
                if steps and work + cost * len(turns) > longest:
                    yield self._end(buffer, steps, work)
                    buffer, steps, work = self._begin(version), 0, 0
                self._bind(buffer, each, version.sets.handles[at], version.sets.handles[-1])
                self._dispatch(buffer, each, turns, count)
                steps, work = steps + len(turns), work + cost * len(turns)
            if queries:
                vk.CmdWriteTimestamp(buffer, _BOTTOM_OF_PIPE, queries, at + 1)
        yield self._end(buffer, steps, work)

    def _begin(self, version: _Version) -> int:
        """Push constants outlast a change of pipeline, since all layouts have the same range of them."""
        buffer, layout = version.pool.begin(_SIMULTANEOUS), self._passes[0].pipeline.layout.pipeline
        self._vk.CmdPushConstants(buffer, layout, COMPUTE_STAGE, 0, sizeof(_ZEROS), _ZEROS)
        return buffer

    def _end(self, buffer: int, steps: int, work: int) -> _Section:
        self._vk.CmdPipelineBarrier(buffer, *AFTER_DISPATCHES)
        self._vk.call("EndCommandBuffer", buffer)
        return _Section(buffer, steps, work)

    def _bind(self, buffer: int, each: _Pass, buffers: int, numbers: int) -> None:
        vk, layout = self._vk, each.pipeline.layout.pipeline
        vk.CmdBindPipeline(buffer, _COMPUTE_POINT, each.pipeline.handle)
        sets, offsets = (c_uint64 * 2)(buffers, numbers), (c_uint32 * 1)(each.uniforms or 0)
        dynamic = int(each.uniforms is not None)
        vk.CmdBindDescriptorSets(buffer, _COMPUTE_POINT, layout, 0, 1 + dynamic, sets, dynamic, offsets)

    def _dispatch(self, buffer: int, each: _Pass, turns: range, count: int) -> None:
        """Some of the pass's `count` parts or repeats."""
        vk, numbers, pushed = self._vk, self._numbers.block, (c_int32 * 1)()
        if each.indirect is None or numbers is None:
            width, height = each.size
            dispatch = partial(vk.CmdDispatch, buffer, width if each.repeats else ceil_div(width, count), height, 1)
        else:
            span = numbers.span
            dispatch = partial(vk.CmdDispatchIndirect, buffer, span.chunk.buffer, span.offset + each.indirect)
        if count == 1:
            dispatch()
            return
        offset = _REPEAT_OFFSET if each.repeats else _PART_OFFSET
        push = partial(vk.CmdPushConstants, buffer, each.pipeline.layout.pipeline, COMPUTE_STAGE, offset, 4, pushed)
        barrier = partial(vk.CmdPipelineBarrier, buffer, *BETWEEN_DISPATCHES)
        for turn in turns:
            if turn and each.repeats:
                barrier()
            pushed[0] = turn
            push()
            dispatch()
        pushed[0] = 0
        push()
