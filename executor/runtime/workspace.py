"""What one session holds on its device, and the running of a segment on it. The device is entered."""

from __future__ import annotations

from collections.abc import Collection, Iterable, Mapping
from contextlib import closing
from itertools import groupby
from math import prod
from typing import Any

import numpy as np

from texelrt.compiler.memory import enclosing
from texelrt.compiler.plan import Extent, Program, Segment, Slot, Step, Stored, Weight, block_bytes, block_of
from texelrt.compiler.texels import feed_texels
from texelrt.device.protocol import Block, Commands, CompiledProgram, Device, Flat
from texelrt.glsl.codegen.layout import Layout
from texelrt.glsl.errors import InputError, LimitError, error_at
from texelrt.glsl.ir.kinds import Array, DType
from texelrt.glsl.ir.tracing import Trace
from texelrt.glsl.target import Target
from texelrt.runtime.device_tensor import DeviceTensor
from texelrt.runtime.pool import BlockPool
from texelrt.runtime.transfer import packed_weights, read_array


class CrowdedError(LimitError):
    """The budget would be passed, but only because of what the session holds already."""


class Workspace:
    def __init__(self, device: Device, target: Target, byte_limit: int, host_bytes: int = Trace.host_bytes) -> None:
        self.device, self.target, self.byte_limit, self.host_bytes = device, target, byte_limit, host_bytes
        self.programs_compiled = 0
        self.timings: list[tuple[Step, float]] | None = None  # while a list, each step is timed into it
        self.pool = BlockPool(device)
        self.textures = device.textures()
        self._flats: dict[int, tuple[Stored, Flat]] = {}  # by identity, since a layout is slow to hash
        self._programs: dict[Program, CompiledProgram] = {}
        self._blocks: dict[Slot | Weight, Block] = {}
        self._commands: dict[Segment, Commands] = {}

    @property
    def device_bytes(self) -> int:
        scratch = sum(commands.scratch_bytes for commands in self._commands.values())
        return sum(block.bytes for block in self._blocks.values()) + self.pool.bytes + scratch

    @property
    def weight_bytes(self) -> int:
        return sum(block.bytes for place, block in self._blocks.items() if isinstance(place, Weight))

    def execute(self, segment: Segment, values: Mapping[str, Any]) -> None:
        """Upload, run, and raise any fault. `values` has the feeds and what the host has computed."""
        for name, lo, hi, origin, message in segment.feed_ranges:
            least, greatest = values[name].min(), values[name].max()
            if least < lo or greatest > hi:
                raise error_at(
                    origin, InputError, f"{message}: input {name!r} holds {least if least < lo else greatest}"
                )
        commands = self._commands.get(segment) or self._prepare(segment)
        for name, stored in segment.uploads.items():
            value = values[name]
            if isinstance(value, np.ndarray):
                self.write(stored, feed_texels(value, name))
            else:
                value.store(self.flat(stored), self.textures)
        if self.timings is None:
            commands.run()
        else:
            self.timings += zip(segment.steps, commands.run_timed())
        if segment.fault_flags is not None:
            for failed, fault in zip(self.read(segment.fault_flags), segment.faults):
                if failed:
                    raise error_at(*fault)

    def write(self, stored: Stored, texels: Array) -> None:
        self.flat(stored).write(texels)

    def read(self, stored: Stored) -> Array:
        return read_array(self.device, self.flat(stored), prod(stored.layout.shape), stored.dtype)

    def flat(self, stored: Stored) -> Flat:
        """`stored` is a feed or a result."""
        found = self._flats.get(id(stored))
        if found is None:
            regions = [block_of(stored.layout, piece, self.target)[1] for piece in range(len(stored.slots))]
            found = self._flats[id(stored)] = stored, Flat(stored.layout, self._find(stored.slots), regions)
        return found[1]

    def keep(self, stored: Stored) -> DeviceTensor:
        """A copy of a result that later runs leave alone."""
        flat, tensor = self._new_tensor(stored.layout, stored.dtype)
        self.device.copy(self.flat(stored), flat)
        return tensor

    def upload(self, values: Array, name: str) -> DeviceTensor:
        if values.size == 0:
            return DeviceTensor(self.device, values.shape, values.dtype, None, self.pool)
        flat, tensor = self._new_tensor(Layout.of(values.shape, values.dtype, None, self.target), values.dtype)
        flat.write(feed_texels(values, name))
        return tensor

    def release(self) -> None:
        self.keep_only(())
        self.pool.close()
        if self.textures is not None:
            self.textures.release()

    def _new_tensor(self, layout: Layout, dtype: DType) -> tuple[Flat, DeviceTensor]:
        blocks: list[Block] = []
        places = [block_of(layout, piece, self.target) for piece in range(len(layout.pieces))]
        flat = Flat(layout, blocks, [region for _, region in places])
        tensor = DeviceTensor(self.device, layout.shape, dtype, flat, self.pool)  # first, so that a failure leaks none
        for format, region in places:
            blocks.append(self.pool.take(format, region, self._check_room))
        return flat, tensor

    def keep_only(self, segments: Collection[Segment], programs: Collection[Program] = ()) -> None:
        """Release what `segments` do not need, but for `programs`. No run is in progress."""
        self._flats.clear()
        steps = [step for segment in segments for step in segment.steps]
        needed: dict[Slot | Weight, Extent | None] = {place: None for step in steps for place in step.inputs}
        for segment in segments:
            for slot, size in segment.slots.items():
                needed[slot] = enclosing(size, needed.get(slot) or size)
        for segment in self._commands.keys() - set(segments):
            self._commands.pop(segment).release()
        for place, block in list(self._blocks.items()):
            size = needed.get(place) or block.size
            if place not in needed or 2 * block_bytes(block.format, size) < block.bytes:
                self._discard(place, still_bound=place in needed)
        for program in self._programs.keys() - {step.program for step in steps} - set(programs):
            self._programs.pop(program).release()

    def _discard(self, place: Slot | Weight, *, still_bound: bool) -> None:
        """The block goes last, so that whenever Ctrl-C strikes, nothing is left that refers to a deleted one."""
        self._flats.clear()
        while still_bound and self._commands:
            self._commands.popitem()[1].release()
        self._blocks.pop(place).release()

    def _prepare(self, segment: Segment) -> Commands:
        weights = dict.fromkeys(place for step in segment.steps for place in step.inputs if isinstance(place, Weight))
        own = {weight: block_of(weight.layout, weight.piece, self.target) for weight in weights}
        least = sum(block_bytes(*block) for block in own.values())
        least += sum(block_bytes(slot.format, size) for slot, size in segment.slots.items())
        if least > self.byte_limit:
            raise LimitError(self._describe_need(least))
        wanted: dict[Slot | Weight, tuple[str, Extent]] = {
            weight: block for weight, block in own.items() if weight not in self._blocks
        }
        for slot, size in segment.slots.items():
            block = self._blocks.get(slot)
            if block is None or enclosing(block.size, size) != block.size:
                wanted[slot] = slot.format, size if block is None else enclosing(block.size, size)
        self._check_budget(wanted)
        # The longest first, so that a driver's compiler threads finish at about the same time.
        programs = dict.fromkeys(step.program for step in segment.steps if step.program not in self._programs)
        for new in sorted(programs, key=lambda each: -len(each.source)):
            self._programs[new] = self.device.compile(new)
            self.programs_compiled += 1
        self._allocate(wanted)
        commands = self.device.record()
        try:
            for step in segment.steps:
                program = self._programs[step.program]
                program.finish()
                inputs, outputs = self._find(step.inputs), self._find(step.outputs)
                commands.add(program, step.numbers, inputs, outputs, step.size, step.kernel.mipmap_levels)
            commands.close()
            self.device.check("preparing the model")
            if commands.scratch_bytes:
                self._check_room(commands.scratch_bytes)
        except BaseException:
            commands.release()
            raise
        self._commands[segment] = commands
        return commands

    def _find(self, places: Iterable[Slot | Weight]) -> list[Block]:
        return [self._blocks[place] for place in places]

    def _check_budget(self, wanted: Mapping[Slot | Weight, tuple[str, Extent]]) -> None:
        if wanted:
            replaced = sum(self._blocks[place].bytes for place in wanted if place in self._blocks)
            self._check_room(sum(block_bytes(*block) for block in wanted.values()) - replaced)

    def _check_room(self, more: int) -> None:
        if self.device_bytes + more > self.byte_limit:
            self.pool.release_idle()
        if (total := self.device_bytes + more) > self.byte_limit:
            raise CrowdedError(self._describe_need(total))

    def _describe_need(self, total: int) -> str:
        return f"the model needs {total:,} bytes on the device, and device_bytes allows {self.byte_limit:,}"

    def _allocate(self, wanted: Mapping[Slot | Weight, tuple[str, Extent]]) -> None:
        for place, (format, size) in wanted.items():
            if isinstance(place, Slot):
                if place in self._blocks:
                    self._discard(place, still_bound=True)
                self._blocks[place] = self.device.allocate(format, size)
        weights = [place for place in wanted if isinstance(place, Weight)]
        wholes = [list(pieces) for _, pieces in groupby(weights, lambda weight: (weight.tensor, weight.layout))]
        with closing(packed_weights([pieces[0] for pieces in wholes], self.host_bytes)) as packed:
            for pieces, texels in zip(wholes, packed):
                for weight in pieces:
                    self._upload_weight(weight, texels, *wanted[weight])

    def _upload_weight(self, weight: Weight, texels: Array, format: str, size: Extent) -> None:
        block = self.device.allocate(format, size)
        try:
            block.write(weight.layout.piece_of(texels, weight.piece), size)
            self.device.check("uploading a weight")
        except BaseException:
            block.release()
            raise
        self._blocks[weight] = block
