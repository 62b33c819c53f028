"""Steps recorded as a flat list of GL calls, so that replay is one tight loop."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from ctypes import byref, c_int, c_uint, c_uint64, sizeof
from itertools import pairwise
from operator import is_
from time import perf_counter
from typing import TYPE_CHECKING, Any

from texelrt.compiler.plan import Extent, Step
from texelrt.device.hazards import Hazards
from texelrt.device.opengl import enums
from texelrt.device.opengl.blocks import Pyramid, framebuffer_of, name_of
from texelrt.device.opengl.gl import unchecked
from texelrt.device.opengl.programs import LinkedProgram
from texelrt.device.opengl.staging import can_map, staging_of
from texelrt.device.protocol import Block, Commands, CompiledProgram
from texelrt.glsl.ir.sizes import ceil_div, hint, is_free

if TYPE_CHECKING:
    from texelrt.device.opengl.device import OpenGLDevice

_MAPPED_BUFFER_BARRIER = 0x4000
_STEPS_BEFORE_FLUSH = 3  # so that the GPU starts while the rest is still being submitted
_REPEATS_BEFORE_FLUSH = 64

Call = tuple[Callable[..., Any], tuple[Any, ...]]


class CallList(Commands):
    """The calls take their formulas by reference, so a run at a new size only fills those in."""

    def __init__(self, device: OpenGLDevice, positions: Mapping[int, int]) -> None:
        self._device, self._gl, self._positions = device, device.gl, positions
        self._staging = staging_of(device)
        self._free: list[tuple[Any, int, int]] = []  # an array, an index in it, and the position of its formula
        self._late: list[tuple[Any, int, int]] = []  # the same for the blocks that each run binds
        self._values: Sequence[int] = ()
        self._uniforms: dict[CompiledProgram, tuple[int, ...]] = {}  # what each program was last given
        self._unflushed_work = 0
        self._calls: list[Call] = []
        self._step_ends: list[int] = []
        self._framebuffers: dict[tuple[Block | int, ...], int] = {}
        self._pyramids: dict[tuple[Extent, int], Pyramid] = {}
        self._bound: dict[int, Block | int] = {}
        self._program: CompiledProgram | None = None
        self._hazards = Hazards(bound_may_alias=False)

    @property
    def scratch_bytes(self) -> int:
        return sum(pyramid.bytes for pyramid in self._pyramids.values())

    def add(
        self, step: Step, program: CompiledProgram, inputs: Sequence[Block | int], outputs: Sequence[Block | int]
    ) -> None:
        assert isinstance(program, LinkedProgram)
        if program is not self._program:
            self._program = program
            self._call(self._gl.UseProgram, program.name)
        given = self._uniforms.get(program, ())
        if len(given) != len(step.numbers) or not all(map(is_, given, step.numbers)):
            self._uniforms[program] = step.numbers
            self._call(self._gl.Uniform4iv, program.numbers_location, len(step.numbers) // 4, self._ints(step.numbers))
        if step.kernel.mipmap_levels:
            assert isinstance(outputs[0], Block)
            self._draw_and_average(inputs, outputs[0], step.size, step.kernel.mipmap_levels)
        elif step.program.interface.stage == "fragment":
            self._draw(inputs, outputs, step.size, step.parts, step.first_row)
        else:
            self._dispatch(inputs, outputs, step, program)
        self._unflushed_work += step.kernel.work
        longest = self._device.targets[step.program.interface.stage].longest_work
        if len(self._step_ends) == _STEPS_BEFORE_FLUSH or self._unflushed_work > longest:
            self._unflushed_work = 0
            self._call(self._gl.Flush)
        self._step_ends.append(len(self._calls))

    def close(self) -> None:
        if self._hazards.written:
            mapped = _MAPPED_BUFFER_BARRIER if can_map(self._device) else 0
            self._call(self._gl.MemoryBarrier, enums.STORAGE_BARRIER | enums.BUFFER_UPDATE_BARRIER | mapped)
        if self._framebuffers:
            self._call(self._gl.BindFramebuffer, enums.FRAMEBUFFER, 0)

    def run(self, values: Sequence[int], bound: Sequence[Block]) -> None:
        if bound or values is not self._values:
            self._fill(values, bound)
        if self._calls:
            self._staging.busy = True
        for function, arguments in self._calls:
            function(*arguments)

    def run_timed(self, values: Sequence[int], bound: Sequence[Block]) -> list[float]:
        """Timer queries mislead on software renderers, which get a wall clock."""
        gl, count = self._gl, len(self._step_ends) + 1
        queries, moments, start = (c_uint * count)(), [], 0
        self._fill(values, bound)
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
                if self._hazards.written:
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
        self._calls.clear()  # some refer to this object
        while self._framebuffers:
            self._gl.DeleteFramebuffers(1, byref(c_uint(self._framebuffers.popitem()[1])))
        while self._pyramids:
            self._pyramids.popitem()[1].release()

    def _call(self, function: Callable[..., Any], *arguments: Any) -> None:
        self._calls.append((self._unchecked(function), arguments))

    def _unchecked(self, function: Callable[..., Any]) -> Callable[..., Any]:
        return unchecked(function, blocks=self._device.info.software)

    def _ints(self, sizes: Sequence[int]) -> Any:
        """A C array of their values, in each run."""
        array = (c_int * len(sizes))(*[0 if is_free(size) else size for size in sizes])
        if is_free(*sizes):
            self._free += [(array, at, self._positions[size]) for at, size in enumerate(sizes) if is_free(size)]
        return array

    def _arguments(self, *sizes: int) -> Sequence[Any]:
        """The same, as separate arguments of a call."""
        array = self._ints(sizes)
        return [
            c_int.from_buffer(array, at * sizeof(c_int)) if is_free(size) else size for at, size in enumerate(sizes)
        ]

    def _names(self, blocks: Sequence[Block | int]) -> Any:
        """A C array of their names, in each run."""
        array = (c_uint * len(blocks))(*[0 if isinstance(block, int) else name_of(block) for block in blocks])
        self._late += [(array, at, block) for at, block in enumerate(blocks) if isinstance(block, int)]
        return array

    def _name(self, block: Block | int) -> Any:
        return c_uint.from_buffer(self._names([block])) if isinstance(block, int) else name_of(block)

    def _fill(self, values: Sequence[int], bound: Sequence[Block]) -> None:
        names = list(map(name_of, bound))
        for array, at, position in self._late:
            array[at] = names[position]
        self._values = ()
        for array, at, position in self._free:
            array[at] = values[position]
        self._values = values

    def _dispatch(
        self, inputs: Sequence[Block | int], outputs: Sequence[Block | int], step: Step, program: LinkedProgram
    ) -> None:
        gl, blocks = self._gl, (*inputs, *outputs)
        if self._hazards.must_wait(inputs, outputs):
            self._call(gl.MemoryBarrier, enums.STORAGE_BARRIER)
        if self._device.context.version_code >= 440:
            self._call(gl.BindBuffersBase, enums.SHADER_STORAGE_BUFFER, 0, len(blocks), self._names(blocks))
        else:
            for binding, block in enumerate(blocks):
                self._call(gl.BindBufferBase, enums.SHADER_STORAGE_BUFFER, binding, self._name(block))
        if step.parts is not None:
            self._calls.append(
                (self._dispatch_parts, (program.location(b"first_group"), self._ints((step.size[0], step.parts))))
            )
        elif step.kernel.repeats is not None:
            numbers = self._ints((*step.size, step.kernel.repeats))
            fitting = self._device.targets["compute"].longest_work * hint(step.kernel.repeats) // step.kernel.work
            flushed = max(1, min(fitting, _REPEATS_BEFORE_FLUSH))
            self._calls.append((self._dispatch_again, (program.location(b"repeat"), numbers, flushed)))
        else:
            self._call(gl.DispatchCompute, *self._arguments(*step.size), 1)

    def _dispatch_parts(self, location: int, numbers: Sequence[int]) -> None:
        for first, count in _parts_of(*numbers):
            self._gl.Uniform1i(location, first)
            self._gl.DispatchCompute(count, 1, 1)
            if numbers[1] > 1:
                self._gl.Flush()

    def _dispatch_again(self, location: int, numbers: Sequence[int], flushed: int) -> None:
        gl, (width, height, repeats) = self._gl, numbers
        uniform, dispatch, barrier = map(self._unchecked, (gl.Uniform1i, gl.DispatchCompute, gl.MemoryBarrier))
        for repeat in range(repeats):
            if repeat:
                barrier(enums.STORAGE_BARRIER)
            uniform(location, repeat)
            dispatch(width, height, 1)
            if repeat % flushed == _STEPS_BEFORE_FLUSH % flushed:
                gl.Flush()

    def _draw_parts(self, numbers: Sequence[int]) -> None:
        first_row, width, height, parts = numbers
        for first, count in _parts_of(height, parts):
            self._gl.Viewport(0, first_row + first, width, count)
            self._gl.DrawArrays(enums.TRIANGLES, 0, 3)
            if parts > 1:
                self._gl.Flush()

    def _draw(
        self,
        inputs: Sequence[Block | int],
        outputs: Sequence[Block | int],
        viewport: Extent,
        parts: int | None = None,
        first_row: int = 0,
    ) -> None:
        gl, targets = self._gl, tuple(outputs)
        if not self._framebuffers:
            self._call(gl.BindVertexArray, self._device.vertex_array)
        fixed = tuple(block for block in targets if isinstance(block, Block))
        if fixed not in self._framebuffers:
            self._framebuffers[fixed] = (
                framebuffer_of(self._device, fixed) if fixed else gl.generate(gl.GenFramebuffers)
            )
        self._call(gl.BindFramebuffer, enums.FRAMEBUFFER, self._framebuffers[fixed])
        attachment = enums.FRAMEBUFFER, enums.COLOR_ATTACHMENT0, enums.TEXTURE_2D
        if not fixed:
            self._call(gl.FramebufferTexture2D, *attachment, self._name(targets[0]), 0)
        for unit, block in enumerate(inputs):
            if self._bound.get(unit) != block:
                self._bind(unit, block)
        if parts is None:
            self._call(gl.Viewport, 0, *self._arguments(first_row, *viewport))
            self._call(gl.DrawArrays, enums.TRIANGLES, 0, 3)
        else:
            self._calls.append((self._draw_parts, (self._ints((first_row, *viewport, parts)),)))
        if not fixed:  # an attachment would keep a deleted texture's memory
            self._call(gl.FramebufferTexture2D, *attachment, 0, 0)

    def _draw_and_average(self, inputs: Sequence[Block | int], output: Block, size: Extent, levels: int) -> None:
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

    def _bind(self, unit: int, block: Block | int) -> None:
        self._bound[unit] = block
        self._call(self._gl.ActiveTexture, enums.TEXTURE0 + unit)
        self._call(self._gl.BindTexture, enums.TEXTURE_2D, self._name(block))


def _parts_of(count: int, parts: int) -> list[tuple[int, int]]:
    """The first and the length of each."""
    length = ceil_div(count, parts)
    return [(first, min(length, count - first)) for first in range(0, count, length)]
