"""What one session holds on its device, and the running of a segment on it. The device is entered."""

from __future__ import annotations

from collections.abc import Collection, Iterable, Mapping
from math import prod
from typing import Any

from texelrt.device.blocks import Block, allocate, block_bytes
from texelrt.device.commands import Commands
from texelrt.device.compiler import CompiledProgram
from texelrt.device.device import Device
from texelrt.glsl.errors import InputError, LimitError
from texelrt.glsl.kinds import Array
from texelrt.glsl.target import Target
from texelrt.memory import enclosing
from texelrt.plan import Program, Segment, Size, Slot, Step, Stored, Weight
from texelrt.planner import block_of
from texelrt.transfer import empty_texels, feed_texels, from_texels, weight_texels


class Engine:
    def __init__(self, device: Device, target: Target, byte_limit: int) -> None:
        self.device, self.target, self.byte_limit = device, target, byte_limit
        self.programs_compiled = 0
        self.timings: list[tuple[Step, float]] | None = None  # while a list, each step is timed into it
        self._programs: dict[Program, CompiledProgram] = {}
        self._blocks: dict[Slot | Weight, Block] = {}
        self._commands: dict[Segment, Commands] = {}

    @property
    def device_bytes(self) -> int:
        return sum(block.bytes for block in self._blocks.values())

    @property
    def weight_bytes(self) -> int:
        return sum(block.bytes for place, block in self._blocks.items() if isinstance(place, Weight))

    def execute(self, segment: Segment, values: Mapping[str, Any]) -> None:
        """Upload, run, and raise any fault. `values` has the feeds and what the host has computed."""
        for name, lo, hi, message in segment.feed_ranges:
            least, greatest = values[name].min(), values[name].max()
            if least < lo or greatest > hi:
                raise InputError(f"{message}: input {name!r} holds {least if least < lo else greatest}")
        commands = self._commands.get(segment) or self._prepare(segment)
        for name, stored in segment.uploads.items():
            self.write(stored, feed_texels(values[name], name))
        if self.timings is None:
            commands.run()
        else:
            self.timings += zip(segment.steps, commands.run_timed())
        if segment.fault_flags is not None:
            for failed, (error, message) in zip(self.read(segment.fault_flags), segment.faults):
                if failed:
                    raise error(message)

    def write(self, stored: Stored, texels: Array) -> None:
        layout = stored.layout
        for piece, slot in enumerate(stored.slots):
            part = texels if len(stored.slots) == 1 else _piece_of(texels.reshape(-1), layout.piece_texels, piece)
            self._blocks[slot].write(part, block_of(layout, piece, self.target)[1])

    def read(self, stored: Stored) -> Array:
        """`stored` is flat."""
        layout = stored.layout
        texels = empty_texels(layout)
        for piece, slot in enumerate(stored.slots):
            part = texels if len(stored.slots) == 1 else _piece_of(texels, layout.piece_texels, piece)
            self._blocks[slot].read(part, block_of(layout, piece, self.target)[1])
        self.device.check("running the model")
        return from_texels(texels, layout, prod(layout.shape), stored.dtype)

    def keep_only(self, segments: Collection[Segment], programs: Collection[Program] = ()) -> None:
        """Release what `segments` do not need, but for `programs`. No run is in progress."""
        steps = [step for segment in segments for step in segment.steps]
        needed: dict[Slot | Weight, Size | None] = {place: None for step in steps for place in step.inputs}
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
        self._blocks.pop(place).release()
        while still_bound and self._commands:
            self._commands.popitem()[1].release()

    def _prepare(self, segment: Segment) -> Commands:
        weights = dict.fromkeys(place for step in segment.steps for place in step.inputs if isinstance(place, Weight))
        wanted: dict[Slot | Weight, tuple[str, Size]] = {
            weight: block_of(weight.layout, weight.piece, self.target)
            for weight in weights
            if weight not in self._blocks
        }
        for slot, size in segment.slots.items():
            block = self._blocks.get(slot)
            if block is None or enclosing(block.size, size) != block.size:
                wanted[slot] = slot.format, size if block is None else enclosing(block.size, size)
        self._check_budget(wanted)
        for step in segment.steps:
            if step.program not in self._programs:
                self._programs[step.program] = CompiledProgram(self.device, step.program.source)
                self.programs_compiled += 1
        self._allocate(wanted)
        commands = Commands(self.device)
        try:
            for step in segment.steps:
                program = self._programs[step.program]
                program.finish()
                commands.add(program, step.numbers, self._find(step.inputs), self._find(step.outputs), step.size)
            commands.close()
        except BaseException:
            commands.release()
            raise
        self._commands[segment] = commands
        return commands

    def _find(self, places: Iterable[Slot | Weight]) -> list[Block]:
        return [self._blocks[place] for place in places]

    def _check_budget(self, wanted: Mapping[Slot | Weight, tuple[str, Size]]) -> None:
        if not wanted:
            return
        kept = sum(block.bytes for place, block in self._blocks.items() if place not in wanted)
        total = kept + sum(block_bytes(*block) for block in wanted.values())
        if total > self.byte_limit:
            raise LimitError(f"the model needs {total} bytes on the device, and device_bytes allows {self.byte_limit}")

    def _allocate(self, wanted: Mapping[Slot | Weight, tuple[str, Size]]) -> None:
        packed: tuple[tuple[object, ...], Array] | None = None
        for place, (format, size) in wanted.items():
            if place in self._blocks:
                self._discard(place, still_bound=True)
            if isinstance(place, Slot):
                self._blocks[place] = allocate(self.device, format, size)
                continue
            if packed is None or packed[0] != place[:2]:
                packed = place[:2], weight_texels(place.tensor, place.layout)
            block = allocate(self.device, format, size)
            block.write(_piece_of(packed[1], place.layout.piece_texels, place.piece), size)
            self._blocks[place] = block


def _piece_of(texels: Array, piece_texels: int, piece: int) -> Array:
    return texels[4 * piece_texels * piece : 4 * piece_texels * (piece + 1)]
