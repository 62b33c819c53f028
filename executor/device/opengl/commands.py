"""Steps recorded as a flat list of GL calls, so that replay is one tight loop."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from ctypes import byref, c_int, c_uint, c_uint64
from itertools import pairwise
from time import perf_counter
from typing import Any

from texelrt.compiler.plan import Size
from texelrt.device.opengl import gl as constants
from texelrt.device.opengl.blocks import Block, Pyramid, TextureBlock, framebuffer_of
from texelrt.device.opengl.device import Device
from texelrt.device.opengl.programs import CompiledProgram
from texelrt.device.opengl.staging import can_map, staging_of

_MAPPED_BUFFER_BARRIER = 0x4000
_STEPS_BEFORE_FLUSH = 3  # so that the GPU starts while the rest is still being submitted

Call = tuple[Callable[..., Any], tuple[Any, ...]]


class Commands:
    """Valid while the programs and blocks that it was given live. The device is entered."""

    def __init__(self, device: Device) -> None:
        self._device, self._gl = device, device.gl
        self._staging = staging_of(device)
        self._calls: list[Call] = []
        self._step_ends: list[int] = []
        self._framebuffers: dict[tuple[Block, ...], int] = {}
        self._pyramids: dict[tuple[Size, int], Pyramid] = {}
        self._bound: dict[int, Block] = {}
        self._program: CompiledProgram | None = None
        self._read: set[Block] = set()  # since the last barrier
        self._written: set[Block] = set()

    @property
    def scratch_bytes(self) -> int:
        """Of the textures that it made for itself."""
        return sum(pyramid.bytes for pyramid in self._pyramids.values())

    def add(
        self,
        program: CompiledProgram,
        numbers: Sequence[int],
        inputs: Sequence[Block],
        outputs: Sequence[Block],
        size: Size,
        mipmap_levels: int = 0,
    ) -> None:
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
        """Make the results visible to whatever follows."""
        if self._written:
            mapped = _MAPPED_BUFFER_BARRIER if can_map(self._device) else 0
            self._call(self._gl.MemoryBarrier, constants.STORAGE_BARRIER | constants.BUFFER_UPDATE_BARRIER | mapped)
        if self._framebuffers:
            self._call(self._gl.BindFramebuffer, constants.FRAMEBUFFER, 0)

    def run(self) -> None:
        self._staging.busy |= bool(self._calls)
        for function, arguments in self._calls:
            function(*arguments)

    def run_timed(self) -> list[float]:
        """The seconds that each step took. Timer queries mislead on software renderers, which get a wall clock."""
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
                    gl.MemoryBarrier(constants.STORAGE_BARRIER)
                gl.QueryCounter(query, constants.TIMESTAMP)
        for function, arguments in self._calls[start:]:
            function(*arguments)
        for query in queries[len(moments) :]:
            nanoseconds = c_uint64()
            gl.GetQueryObjectui64v(query, constants.QUERY_RESULT, byref(nanoseconds))
            moments.append(nanoseconds.value % 2**48 * 1e-9)
        gl.DeleteQueries(count, queries)
        return [after - before for before, after in pairwise(moments)]

    def release(self) -> None:
        while self._framebuffers:
            self._gl.DeleteFramebuffers(1, byref(c_uint(self._framebuffers.popitem()[1])))
        while self._pyramids:
            self._pyramids.popitem()[1].release()

    def _call(self, function: Callable[..., Any], *arguments: Any) -> None:
        self._calls.append((constants.unchecked(function), arguments))

    def _dispatch(self, inputs: Sequence[Block], outputs: Sequence[Block], groups: Size) -> None:
        gl, blocks = self._gl, (*inputs, *outputs)
        # Independent dispatches have no barrier between them, and so may overlap.
        if not (self._written.isdisjoint(blocks) and self._read.isdisjoint(outputs)):
            self._call(gl.MemoryBarrier, constants.STORAGE_BARRIER)
            self._read, self._written = set(), set()
        self._read.update(inputs)
        self._written.update(outputs)
        if self._device.context.version_code >= 440:
            names = (c_uint * len(blocks))(*[block.name for block in blocks])
            self._call(gl.BindBuffersBase, constants.SHADER_STORAGE_BUFFER, 0, len(blocks), names)
        else:
            for binding, block in enumerate(blocks):
                self._call(gl.BindBufferBase, constants.SHADER_STORAGE_BUFFER, binding, block.name)
        self._call(gl.DispatchCompute, *groups, 1)

    def _draw(self, inputs: Sequence[Block], outputs: Sequence[Block], viewport: Size) -> None:
        gl, targets = self._gl, tuple(outputs)
        if not self._framebuffers:
            self._call(gl.BindVertexArray, self._device.vertex_array)
        if targets not in self._framebuffers:
            self._framebuffers[targets] = framebuffer_of(self._device, targets)
        self._call(gl.BindFramebuffer, constants.FRAMEBUFFER, self._framebuffers[targets])
        self._call(gl.Viewport, 0, 0, *viewport)
        for unit, block in enumerate(inputs):
            if self._bound.get(unit) is not block:
                self._bind(unit, block)
        self._call(gl.DrawArrays, constants.TRIANGLES, 0, 3)

    def _draw_and_average(self, inputs: Sequence[Block], output: Block, size: Size, levels: int) -> None:
        if (size, levels) not in self._pyramids:
            self._pyramids[size, levels] = Pyramid(self._device, size, levels)
            self._device.check("allocating a mipmap")
        gl, pyramid = self._gl, self._pyramids[size, levels]
        self._draw(inputs, [pyramid], pyramid.size)
        self._bind(0, pyramid)
        self._call(gl.GenerateMipmap, constants.TEXTURE_2D)
        self._call(gl.BindFramebuffer, constants.FRAMEBUFFER, pyramid.top)
        self._bind(0, output)
        self._call(gl.CopyTexSubImage2D, constants.TEXTURE_2D, 0, 0, 0, 0, 0, *size)

    def _bind(self, unit: int, block: Block) -> None:
        self._bound[unit] = block
        self._call(self._gl.ActiveTexture, constants.TEXTURE0 + unit)
        self._call(self._gl.BindTexture, constants.TEXTURE_2D, block.name)
