"""Steps recorded as a flat list of GL calls, so that replay is one tight loop."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from ctypes import byref, c_int, c_uint, c_uint64
from itertools import pairwise
from time import perf_counter
from typing import TYPE_CHECKING, Any

from texelrt.compiler.plan import Extent
from texelrt.device.opengl import enums
from texelrt.device.opengl.blocks import Pyramid, TextureBlock, framebuffer_of, name_of
from texelrt.device.opengl.gl import unchecked
from texelrt.device.opengl.programs import LinkedProgram
from texelrt.device.opengl.staging import can_map, staging_of
from texelrt.device.protocol import Block, Commands, CompiledProgram

if TYPE_CHECKING:
    from texelrt.device.opengl.device import OpenGLDevice

_MAPPED_BUFFER_BARRIER = 0x4000
_STEPS_BEFORE_FLUSH = 3  # so that the GPU starts while the rest is still being submitted

Call = tuple[Callable[..., Any], tuple[Any, ...]]


class CallList(Commands):
    def __init__(self, device: OpenGLDevice) -> None:
        self._device, self._gl = device, device.gl
        self._staging = staging_of(device)
        self._calls: list[Call] = []
        self._step_ends: list[int] = []
        self._framebuffers: dict[tuple[Block, ...], int] = {}
        self._pyramids: dict[tuple[Extent, int], Pyramid] = {}
        self._bound: dict[int, Block] = {}
        self._program: CompiledProgram | None = None
        self._read: set[Block] = set()  # since the last barrier
        self._written: set[Block] = set()

    @property
    def scratch_bytes(self) -> int:
        return sum(pyramid.bytes for pyramid in self._pyramids.values())

    def add(
        self,
        program: CompiledProgram,
        numbers: Sequence[int],
        inputs: Sequence[Block],
        outputs: Sequence[Block],
        size: Extent,
        mipmap_levels: int = 0,
    ) -> None:
        assert isinstance(program, LinkedProgram)
        if program is not self._program:
            self._program = program
            self._call(self._gl.UseProgram, program.name)
        if numbers:
            self._call(
                self._gl.Uniform4iv, program.numbers_location, len(numbers) // 4, (c_int * len(numbers))(*numbers)
            )
        if mipmap_levels:
            self._draw_and_average(inputs, outputs[0], size, mipmap_levels)
        elif isinstance(outputs[0], TextureBlock):
            self._draw(inputs, outputs, size)
        else:
            self._dispatch(inputs, outputs, size)
        if len(self._step_ends) == _STEPS_BEFORE_FLUSH:
            self._call(self._gl.Flush)
        self._step_ends.append(len(self._calls))

    def close(self) -> None:
        if self._written:
            mapped = _MAPPED_BUFFER_BARRIER if can_map(self._device) else 0
            self._call(self._gl.MemoryBarrier, enums.STORAGE_BARRIER | enums.BUFFER_UPDATE_BARRIER | mapped)
        if self._framebuffers:
            self._call(self._gl.BindFramebuffer, enums.FRAMEBUFFER, 0)

    def run(self) -> None:
        self._staging.busy |= bool(self._calls)
        for function, arguments in self._calls:
            function(*arguments)

    def run_timed(self) -> list[float]:
        """Timer queries mislead on software renderers, which get a wall clock."""
        gl, count = self._gl, len(self._step_ends) + 1
        queries, moments, start = (c_uint * count)(), [], 0
        self._staging.busy = True
        gl.GenQueries(count, queries)
        for query, end in zip(queries, [0, *self._step_ends]):
            for function, arguments in self._calls[start:end]:
                function(*arguments)
            start = end
            if self._device.info.software:
                self._device.context.finish()
                moments.append(perf_counter())
            else:
                if self._written:
                    gl.MemoryBarrier(enums.STORAGE_BARRIER)
                gl.QueryCounter(query, enums.TIMESTAMP)
        for function, arguments in self._calls[start:]:
            function(*arguments)
        for query in queries[len(moments) :]:
            nanoseconds = c_uint64()
            gl.GetQueryObjectui64v(query, enums.QUERY_RESULT, byref(nanoseconds))
            moments.append(nanoseconds.value % 2**48 * 1e-9)
        gl.DeleteQueries(count, queries)
        return [after - before for before, after in pairwise(moments)]

    def release(self) -> None:
        while self._framebuffers:
            self._gl.DeleteFramebuffers(1, byref(c_uint(self._framebuffers.popitem()[1])))
        while self._pyramids:
            self._pyramids.popitem()[1].release()

    def _call(self, function: Callable[..., Any], *arguments: Any) -> None:
        self._calls.append((unchecked(function), arguments))

    def _dispatch(self, inputs: Sequence[Block], outputs: Sequence[Block], groups: Extent) -> None:
        gl, blocks = self._gl, (*inputs, *outputs)
        # Independent dispatches have no barrier between them, and so may overlap.
        if not (self._written.isdisjoint(blocks) and self._read.isdisjoint(outputs)):
            self._call(gl.MemoryBarrier, enums.STORAGE_BARRIER)
            self._read, self._written = set(), set()
        self._read.update(inputs)
        self._written.update(outputs)
        if self._device.context.version_code >= 440:
            names = (c_uint * len(blocks))(*[name_of(block) for block in blocks])
            self._call(gl.BindBuffersBase, enums.SHADER_STORAGE_BUFFER, 0, len(blocks), names)
        else:
            for binding, block in enumerate(blocks):
                self._call(gl.BindBufferBase, enums.SHADER_STORAGE_BUFFER, binding, name_of(block))
        self._call(gl.DispatchCompute, *groups, 1)

    def _draw(self, inputs: Sequence[Block], outputs: Sequence[Block], viewport: Extent) -> None:
        gl, targets = self._gl, tuple(outputs)
        if not self._framebuffers:
            self._call(gl.BindVertexArray, self._device.vertex_array)
        if targets not in self._framebuffers:
            self._framebuffers[targets] = framebuffer_of(self._device, targets)
        self._call(gl.BindFramebuffer, enums.FRAMEBUFFER, self._framebuffers[targets])
        self._call(gl.Viewport, 0, 0, *viewport)
        for unit, block in enumerate(inputs):
            if self._bound.get(unit) is not block:
                self._bind(unit, block)
        self._call(gl.DrawArrays, enums.TRIANGLES, 0, 3)

    def _draw_and_average(self, inputs: Sequence[Block], output: Block, size: Extent, levels: int) -> None:
        if (size, levels) not in self._pyramids:
            self._pyramids[size, levels] = Pyramid(self._device, size, levels)
            self._device.check("allocating a mipmap")
        gl, pyramid = self._gl, self._pyramids[size, levels]
        self._draw(inputs, [pyramid], pyramid.size)
        self._bind(0, pyramid)
        self._call(gl.GenerateMipmap, enums.TEXTURE_2D)
        self._call(gl.BindFramebuffer, enums.FRAMEBUFFER, pyramid.top)
        self._bind(0, output)
        self._call(gl.CopyTexSubImage2D, enums.TEXTURE_2D, 0, 0, 0, 0, 0, *size)

    def _bind(self, unit: int, block: Block) -> None:
        self._bound[unit] = block
        self._call(self._gl.ActiveTexture, enums.TEXTURE0 + unit)
        self._call(self._gl.BindTexture, enums.TEXTURE_2D, name_of(block))
