"""What one session holds on its device, and the running of a segment on it. The device is entered."""

from __future__ import annotations

from collections.abc import Collection, Iterable, Mapping, Sequence
from contextlib import closing
from dataclasses import dataclass, replace
from itertools import groupby
from typing import Any

import numpy as np

from texelrt.compiler.memory import enclosing
from texelrt.compiler.plan import (
    Bound,
    Extent,
    Program,
    Segment,
    Slot,
    Step,
    Stored,
    Weight,
    block_bytes,
    block_of,
    slots_among,
)
from texelrt.compiler.texels import extremes, feed_texels, wide_value
from texelrt.device.protocol import Block, Commands, CompiledProgram, Device, Flat
from texelrt.glsl.codegen.layout import Layout
from texelrt.glsl.errors import InputError, LimitError, error_at
from texelrt.glsl.ir.kinds import Array, DType
from texelrt.glsl.ir.sizes import Dim, is_free
from texelrt.glsl.ir.tracing import Message
from texelrt.glsl.target import Backend, Target
from texelrt.limits import Limits
from texelrt.runtime.device_tensor import DeviceTensor
from texelrt.runtime.growing import Growth
from texelrt.runtime.pool import BlockPool
from texelrt.runtime.transfer import packed_weights, read_array

_SMALL_SLOT_BYTES = 2**18  # up to this, a slot grows in long strides: each time, every plan is recorded again


class CrowdedError(LimitError):
    """The budget would be passed, but only because of what the session holds already."""


@dataclass(eq=False)
class _Recorded:
    """A segment's commands, and its formulas' inputs and values in its latest run."""

    commands: Commands
    inputs: object
    values: Sequence[int]


class Workspace:
    def __init__(self, device: Device, target: Target, limits: Limits) -> None:
        self.device, self.target, self.limits = device, target, limits
        self.programs_compiled = 0
        self.timings: list[tuple[Step, float]] | None = None  # while a list, each step is timed into it
        self.pool = BlockPool(device)
        self.textures = device.textures()
        self._flats: dict[int, tuple[Stored, Flat]] = {}  # by identity, since a layout is slow to hash
        self._programs: dict[Program, CompiledProgram] = {}
        self._blocks: dict[Slot | Weight, Block] = {}
        self._block_bytes = 0
        self._recorded: dict[Segment, _Recorded] = {}
        self._scratch_bytes: dict[Segment, int] = {}
        self._positions: Mapping[int, int] = {}  # this and the next are of the segment that ran last
        self._values: Sequence[int] = ()

    @property
    def device_bytes(self) -> int:
        scratch = sum(self._scratch_bytes.values())
        return self._block_bytes + self.pool.bytes + scratch

    @property
    def weights(self) -> list[Weight]:
        """In the order of their upload."""
        return [place for place in self._blocks if isinstance(place, Weight)]

    @property
    def weight_bytes(self) -> int:
        return sum(self._blocks[weight].bytes for weight in self.weights)

    def value(self, size: int) -> int:
        """Of a size of the segment that ran last."""
        return self._values[self._positions[size]] if type(size) is Dim else size

    def provide(self, segment: Segment, sizes: Sequence[int]) -> None:
        """Allocate what it needs at a run's `sizes`, upload its weights, and start compiling its programs."""
        formulas = segment.formulas
        self._positions, self._values = (formulas.positions, formulas.evaluate(sizes)) if formulas else ({}, ())
        if segment not in self._recorded or self._lacks_room(segment):
            self._provide(segment)

    def is_compiled(self, segment: Segment) -> bool:
        return all(self._programs[step.program].is_ready() for step in segment.steps)

    def execute(self, segment: Segment, values: dict[str, Any], sizes: Sequence[int]) -> None:
        """Upload, run, and raise any fault. `values` has the feeds and what the host has computed."""
        recorded, formulas = self._recorded.get(segment), segment.formulas
        inputs = None if formulas is None else formulas.inputs(sizes)
        if recorded is None or recorded.inputs != inputs:
            self.provide(segment, sizes)
            recorded = self._recorded.get(segment) or self._record(segment)
            recorded.inputs, recorded.values = inputs, self._values
        elif formulas is not None:
            self._positions, self._values = formulas.positions, recorded.values
        self.check_ranges(segment, values)
        for name, stored in segment.uploads.items():
            value = values[name]
            if isinstance(value, np.ndarray):
                self.flat(stored).write(feed_texels(value, name, stored.layout))
            else:
                value.store(self.flat(stored), self.textures)
        growth = Growth(self, segment, values) if segment.extensions else None
        bound = [values[name].block for name in segment.bound] if growth is None else growth.blocks()
        if self.timings is None:
            recorded.commands.run(recorded.values, bound)
        else:
            self.timings += zip(segment.steps, recorded.commands.run_timed(recorded.values, bound))
        if growth is not None:
            growth.finish()
        self.check_faults(segment)

    def commands_of(self, segment: Segment) -> Commands | None:
        recorded = self._recorded.get(segment)
        return None if recorded is None else recorded.commands

    def check_ranges(self, segment: Segment, values: Mapping[str, Any]) -> None:
        for name, lo, hi, origin, message in segment.feed_ranges:
            lowest, highest = extremes(values[name])
            if lowest < self.value(lo) or highest > self.value(hi):
                found = lowest if lowest < self.value(lo) else highest
                raise error_at(origin, InputError, f"{self._text(message)}: input {name!r} holds {found}")

    def check_faults(self, segment: Segment) -> None:
        if segment.fault_flags is not None:
            for failed, (origin, error, message) in zip(self.read(segment.fault_flags), segment.faults):
                if failed:
                    raise error_at(origin, error, self._text(message))

    def read(self, stored: Stored) -> Array:
        return read_array(self.device, self.flat(stored), stored.dtype)

    def flat(self, stored: Stored) -> Flat:
        """`stored` is a feed or a result of the segment that ran last."""
        found, layout = self._flats.get(id(stored)), stored.layout
        if found is None or (layout.is_free and found[1].layout.shape != tuple(map(self.value, layout.shape))):
            layout = layout.at(self.value) if layout.is_free else layout
            regions = [block_of(layout, piece, self.target.backend)[1] for piece in range(len(stored.slots))]
            found = self._flats[id(stored)] = (
                stored,
                Flat(layout, [self._blocks[slot] for slot in slots_among(stored.slots)], regions),
            )
        return found[1]

    def keep(self, stored: Stored) -> DeviceTensor:
        """A copy of a result that later runs leave alone."""
        result = self.flat(stored)
        flat, tensor = self.new_tensor(result.layout, stored.dtype, self.target.backend)
        self.device.copy(result, flat)
        return tensor

    def upload(self, values: Array, name: str) -> DeviceTensor:
        if values.size == 0:
            return DeviceTensor(self.device, values.shape, values.dtype, None, self.pool)
        target = self.target if wide_value(values) is None else replace(self.target, wide_integers=True)
        flat, tensor = self.new_tensor(
            Layout.of(values.shape, values.dtype, None, target), values.dtype, target.backend
        )
        flat.write(feed_texels(values, name, flat.layout))
        return tensor

    def release(self) -> None:
        self.keep_only(())
        self.pool.close()
        if self.textures is not None:
            self.textures.release()

    def new_tensor(self, layout: Layout, dtype: DType, backend: Backend) -> tuple[Flat, DeviceTensor]:
        """In the blocks of that path: textures or buffers."""
        blocks: list[Block] = []
        places = [block_of(layout, piece, backend) for piece in range(len(layout.pieces))]
        flat = Flat(layout, blocks, [region for _, region in places])
        tensor = DeviceTensor(self.device, layout.shape, dtype, flat, self.pool)  # first, so that a failure leaks none
        for format, region in places:
            blocks.append(self.pool.take(format, region, self._check_room))
        tensor._find_block()
        return flat, tensor

    def keep_only(self, segments: Collection[Segment], weights: Collection[Weight] = ()) -> None:
        """Release what `segments` do not need, but for `weights`. No run is in progress."""
        self._flats.clear()
        steps = [step for segment in segments for step in segment.steps]
        needed: dict[Slot | Weight, Extent | None] = dict.fromkeys(
            [*weights, *(x for step in steps for x in step.inputs if not isinstance(x, Bound))]
        )
        for segment in segments:
            for slot, size in segment.slots.items():
                if is_free(*size):  # what it has grown to, it is likely to need again
                    size = self._blocks[slot].size if slot in self._blocks else (1, 1)
                needed[slot] = enclosing(size, needed.get(slot) or size)
        self._forget(self._recorded.keys() - set(segments))
        for place, block in list(self._blocks.items()):
            size = needed.get(place) or block.size
            if place not in needed or 2 * block_bytes(block.format, size) < block.bytes:
                self._discard(place, still_bound=place in needed)
        for program in self._programs.keys() - {step.program for step in steps}:
            self._programs.pop(program).release()

    def _text(self, message: Message) -> str:
        return str(message._replace(sizes=tuple(map(self.value, message.sizes))))

    def _forget(self, segments: Iterable[Segment]) -> None:
        for segment in list(segments):
            self._scratch_bytes.pop(segment, None)
            self._recorded.pop(segment).commands.release()

    def _discard(self, place: Slot | Weight, *, still_bound: bool) -> None:
        """The block goes last, so that whenever Ctrl-C strikes, nothing is left that refers to a deleted one."""
        self._flats.clear()
        self._forget(self._recorded if still_bound else ())
        block, size = self._blocks[place], self._blocks[place].bytes
        del self._blocks[place]
        self._block_bytes -= size
        block.release()

    def _hold(self, place: Slot | Weight, block: Block) -> None:
        size = block.bytes
        self._blocks[place] = block
        self._block_bytes += size

    def _lacks_room(self, segment: Segment) -> bool:
        value, blocks = self.value, self._blocks
        for slot, (width, height) in segment.slots.items():
            room = blocks[slot].size
            if value(width) > room[0] or value(height) > room[1]:
                return True
        return False

    def _provide(self, segment: Segment) -> None:
        weights = dict.fromkeys(place for step in segment.steps for place in step.inputs if isinstance(place, Weight))
        own = {weight: block_of(weight.layout, weight.piece, self.target.backend) for weight in weights}
        slots = {slot: (self.value(width), self.value(height)) for slot, (width, height) in segment.slots.items()}
        needed = sum(block_bytes(*block) for block in own.values())
        needed += sum(block_bytes(slot.format, size) for slot, size in slots.items())
        if needed > self.limits.device_bytes:
            raise LimitError(self._describe_need(needed))
        wanted: dict[Slot | Weight, tuple[str, Extent]] = {
            weight: block for weight, block in own.items() if weight not in self._blocks
        }
        roomy = dict(wanted)
        for slot, size in slots.items():
            block = self._blocks.get(slot)
            if block is None or enclosing(block.size, size) != block.size:
                size = size if block is None else enclosing(block.size, size)
                grows = block is not None and is_free(*segment.slots[slot])
                wanted[slot], roomy[slot] = (slot.format, size), (slot.format, self._grown(size) if grows else size)
        if roomy != wanted and self.device_bytes + self._bytes_more(roomy) <= self.limits.device_bytes:
            wanted = roomy
        elif wanted:
            self._check_room(self._bytes_more(wanted))
        # The longest first, so that a driver's compiler threads finish at about the same time.
        programs = dict.fromkeys(step.program for step in segment.steps if step.program not in self._programs)
        for new in sorted(programs, key=lambda each: -len(each.source)):
            self._programs[new] = self.device.compile(new)
            self.programs_compiled += 1
        self._allocate(wanted)

    def _grown(self, size: Extent) -> Extent:
        """By a factor, so that sizes which keep growing seldom allocate."""
        width, height = size
        if self.target.backend == "compute":
            roomy = max(width * 3 // 32 * 16, min(width * 16, _SMALL_SLOT_BYTES))
            return max(width, min(roomy, self.target.piece_texels * 16)), height
        return width, max(height, min(height * 3 // 2, self.target.texture_size))

    def _record(self, segment: Segment) -> _Recorded:
        commands, bound = self.device.record(self._positions), {name: at for at, name in enumerate(segment.bound)}
        try:
            for step in segment.steps:
                program = self._programs[step.program]
                program.finish()
                inputs, outputs = (
                    [bound[x.name] if isinstance(x, Bound) else self._blocks[x] for x in places]
                    for places in (step.inputs, step.outputs)
                )
                commands.add(step, program, inputs, outputs)
            commands.close()
            self.device.check("preparing the model")
            if commands.scratch_bytes:
                self._check_room(commands.scratch_bytes)
                self._scratch_bytes[segment] = commands.scratch_bytes
        except BaseException:
            commands.release()
            raise
        recorded = self._recorded[segment] = _Recorded(commands, None, ())
        return recorded

    def _bytes_more(self, wanted: Mapping[Slot | Weight, tuple[str, Extent]]) -> int:
        replaced = sum(self._blocks[place].bytes for place in wanted if place in self._blocks)
        return sum(block_bytes(*block) for block in wanted.values()) - replaced

    def _check_room(self, more: int) -> None:
        if self.device_bytes + more > self.limits.device_bytes:
            self.pool.release_idle()
        if (total := self.device_bytes + more) > self.limits.device_bytes:
            raise CrowdedError(self._describe_need(total))

    def _describe_need(self, total: int) -> str:
        return f"the model needs {total:,} bytes on the device, and device_bytes allows {self.limits.device_bytes:,}"

    def _allocate(self, wanted: Mapping[Slot | Weight, tuple[str, Extent]]) -> None:
        for place, (format, size) in wanted.items():
            if isinstance(place, Slot):
                if place in self._blocks:
                    self._discard(place, still_bound=True)
                self._hold(place, self.device.allocate(format, size))
        weights = [place for place in wanted if isinstance(place, Weight)]
        wholes = [list(pieces) for _, pieces in groupby(weights, lambda weight: (weight.tensor, weight.layout))]
        with closing(packed_weights([pieces[0] for pieces in wholes], self.limits.host_bytes)) as packed:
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
        self._hold(weight, block)
