"""Turns plans into the format that docs/bundle-format.md defines. A change of meaning needs a new number."""

from __future__ import annotations

import zlib
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any

import numpy as np

from texelrt.compiler.plan import (
    RANDOM_KEY,
    Bound,
    Branches,
    FromSizes,
    Loop,
    Program,
    Read,
    Result,
    Segment,
    Slot,
    Step,
    Stored,
    Weight,
    slots_among,
)
from texelrt.glsl.ir.kinds import DEVICE_RANGES, LONG, ULONG, DType, integer_range, is_float, kind_of
from texelrt.glsl.ir.sizes import Guard, is_literal, value_of
from texelrt.glsl.ir.tensor import Tensor
from texelrt.glsl.ir.tracing import Message
from texelrt.glsl.target import Target
from texelrt.web.blocks import Blocks
from texelrt.web.formula_table import FormulaTable, Number
from texelrt.web.planning import BrowserPlan
from texelrt.web.shapes import Size
from texelrt.web.slots import share_slots, stored_format

FORMAT = 2

Json = dict[str, Any]
Indices = Mapping[Slot, int]

_NODES_NAMED = 3


class Plans:
    """One backend's. They share shaders, formulas, weights and slots. `spell` gives a shader in its language."""

    def __init__(self, target: Target, spell: Callable[[Program], str], loop_trips: int) -> None:
        self.blocks = Blocks(target.backend)
        self._target, self._spell, self._loop_trips = target, spell, loop_trips
        self._table = FormulaTable()
        self._plans: list[list[Json]] = []
        self._shaders: dict[str, tuple[int, Program]] = {}
        self._eager: set[int] = set()
        self._most = {"textureSize": 1, "samplers": 1, "drawBuffers": 1}

    def add(self, plan: BrowserPlan) -> None:
        self._table.lookups = plan.coverage.lookups
        self._plans.append(self._branches(plan, None, plan.segments, {}, 0, 0))

    def describe(self, weights_file: str) -> Json:
        sides = [side for peak in self.blocks.peaks for side in peak]
        if self._target.backend == "fragment":
            needs = self._most | {"textureSize": max([self._most["textureSize"], *sides])}
        else:
            needs = {"bufferBytes": max([1, *sides])}
        return {
            "needs": needs,
            "weights": file_entry(weights_file, self.blocks.weights),
            "blocks": self.blocks.entries,
            "formulas": self._table.formulas,
            "loopTrips": self._loop_trips,
            "plans": self._plans,
            "eager": sorted(self._eager),
            "shaders": [self._spell(program) for _, program in self._shaders.values()],
        }

    def _branches(
        self, plan: BrowserPlan, asked: object, branches: Branches, outer: Indices, known: int, depth: int
    ) -> list[Json]:
        """`known` counts the run's sizes before the answer that chooses among them."""
        entries = []
        for key, numbers, segment in branches.entries():
            if not plan.is_reached(segment):
                continue
            exact = [{"size": self._table.symbol(known + at), "min": x, "max": x} for at, x in enumerate(numbers or ())]
            entry = _key(asked, key) | _present(guards=[*exact, *map(self._guard, segment.guards)])
            if segment in plan.coverage.failures:
                entries.append(entry | {"error": str(plan.coverage.failures[segment])})
            else:
                entries.append(entry | self._segment(plan, segment, outer, known + len(segment.pattern), depth))
        return entries

    def _segment(self, plan: BrowserPlan, segment: Segment, outer: Indices, known: int, depth: int) -> Json:
        indices, slots = dict(outer), {}
        is_typical, at_peak = segment in plan.typical, plan.peak_values(segment)
        shared = share_slots(segment, depth, groups_targets=self._target.backend == "fragment")
        for own, (slot, extent) in shared.items():
            width, height = map(self._table.size, extent)
            literal = (width, height) if isinstance(width, int) and isinstance(height, int) else None
            peak = at_peak(segment.slots[own][0]), at_peak(segment.slots[own][1])
            indices[own] = self.blocks.slot(slot, stored_format(own), literal or peak, literal if is_typical else None)
            slots[indices[own]] = [indices[own], width, height]
            self._need(textureSize=1 if literal else self._target.texture_size)
        steps = [self._step(step, indices) for step in segment.steps]
        self._eager.update(step["shader"] for step in steps if is_typical)
        uploads = {name: self._place(stored, indices) for name, stored in segment.uploads.items()}
        entry = _present(
            slots=list(slots.values()),
            checks=list(self._checks(plan, segment)),
            random=uploads.pop(RANDOM_KEY, None),
            uploads=[{"name": name, "place": place} for name, place in uploads.items()],
            steps=steps,
        )
        if segment.fault_flags is not None:
            messages = [self._message(fault.origin, fault.message) for fault in segment.faults]
            entry["faults"] = {"place": self._place(segment.fault_flags, indices), "messages": messages}
        entry |= self._results(segment.results, indices)
        question = segment.question
        if isinstance(question, Read):
            entry["read"] = {"node": question.node, "isCount": question.as_sizes}
        elif isinstance(question, Loop):
            count = {} if question.count is None else {"count": self._table.size(question.count)}
            bodies = self._branches(plan, question, question.bodies, indices, known, depth + 1)
            entry["loop"] = {"node": question.node, "names": question.names, "steady": question.steady, **count}
            entry["loop"]["bodies"] = bodies
        if question is not None:
            entry["next"] = self._branches(plan, question, segment.continuations, indices, known, depth + 1)
        return entry

    def _step(self, step: Step, indices: Indices) -> Json:
        def block(place: Slot | Bound | Weight) -> int:
            assert not isinstance(place, Bound)
            return indices[place] if isinstance(place, Slot) else self.blocks.weight(place)

        size = self._table.size
        entry: Json = {
            "shader": self._shaders.setdefault(step.program.source, (len(self._shaders), step.program))[0],
            "reads": list(map(block, step.inputs)),
            "writes": list(map(block, step.outputs)),
            "size": list(map(size, step.size)),
            **_present(numbers=list(map(size, step.numbers))),
        }
        self._need(samplers=len(step.inputs), drawBuffers=len(step.outputs))
        if step.parts is not None and not is_literal(step.parts, 1):
            entry["parts"] = size(step.parts)
        if step.kernel.repeats is not None:
            entry["repeats"] = size(step.kernel.repeats)
        if self._target.backend == "compute":  # only WebGPU times passes
            entry["name"] = ", ".join(step.nodes[:_NODES_NAMED]) or step.kernel.name
        return entry

    def _results(self, results: list[Result], indices: Indices) -> Json:
        if not any(isinstance(each, list) for each in results):
            return {"results": [self._result(each, indices) for each in results]}
        going, state, scanned = results  # of a loop's body
        assert isinstance(state, list) and isinstance(scanned, list)
        entry = self._results([*state, *scanned], indices)
        if isinstance(going, Tensor):
            return entry | {"going": bool(going.numpy().item())}
        return entry if going is None else entry | {"going": self._result(going, indices)}

    def _result(self, result: Result, indices: Indices) -> Json:
        assert isinstance(result, Stored | FromSizes | Tensor)
        shape = result.layout.shape if isinstance(result, Stored) else result.shape
        entry = {"type": array_type(result.dtype), "dims": list(map(self._table.size, shape))}
        if not isinstance(result, Stored):
            return entry
        self._need(samplers=min(len(result.slots), self._target.samplers))  # drawing it reads all its pieces at once
        return entry | {"place": self._place(result, indices)}

    def _place(self, stored: Stored, indices: Indices) -> Json:
        layout = stored.layout
        assert layout.format != "f16"
        blocks = [indices[slot] for slot in slots_among(stored.slots)]
        return {"blocks": blocks, "width": 1 << layout.width_bits, "texels": self._table.size(layout.piece_texels)}

    def _guard(self, guard: Guard) -> Json:
        ends = {"not": guard.lo} if guard.excludes else {"min": guard.lo, "max": guard.hi}
        return {"size": self._table.size(guard.size), **{key: end for key, end in ends.items() if end is not None}}

    def _checks(self, plan: BrowserPlan, segment: Segment) -> Iterator[Json]:
        """What the shaders take for granted of the inputs' values."""
        size = self._table.size
        for name, lo, hi, origin, message in segment.feed_ranges:
            yield {"name": name, "min": size(lo), "max": size(hi), "message": self._message(origin, message)}
        for name, (_, dtype) in plan.inputs.items():
            if name in segment.uploads and not is_float(dtype):
                is_wide = kind_of(dtype) in (LONG, ULONG)
                lo, hi = DEVICE_RANGES[kind_of(dtype)] if is_wide else integer_range(dtype)
                text = f"a value does not fit {'the 32 bits that it has on the GPU' if is_wide else dtype.name}"
                yield {"name": name, "min": lo, "max": hi, "message": [text], "ofType": True}

    def _message(self, origin: str, message: Message) -> list[str | Number]:
        first, *others = str(message._replace(sizes=())).split("{}", len(message.sizes))
        parts: list[str | Number] = [f"{origin}: {first}"]
        for size, text in zip(message.sizes, others, strict=True):
            parts += [self._table.size(size), text]
        return parts

    def _need(self, **counts: int) -> None:
        self._most |= {name: max(self._most[name], count) for name, count in counts.items()}


def describe_signature(plan: BrowserPlan) -> Json:
    def ports(tensors: Mapping[str, Any]) -> list[Json]:
        return [
            {"name": name, "type": array_type(each.dtype), "dims": list(map(value_of, each.shape))}
            for name, each in tensors.items()
        ]

    def ranges(sizes: Sequence[Size]) -> list[Json | None]:
        return [_range(size) if size.axes else None for size in sizes if any(each.axes for each in sizes)]

    inputs = [port | _present(ranges=ranges(plan.inputs[port["name"]].sizes)) for port in ports(plan.feeds)]
    return {"inputs": inputs, "outputs": ports(plan.outputs)}


def _range(size: Size) -> Json:
    return {"min": size.sizes[0], "max": size.sizes[-1], "step": size.sizes.step, "name": size.name}


def file_entry(name: str, content: bytes | bytearray) -> Json:
    """The query keeps a cache from pairing a plan with an earlier export's file."""
    checksum = zlib.crc32(content)
    return {"url": f"{name}?{checksum:08x}", "bytes": len(content), "crc32": checksum}


def array_type(dtype: DType) -> str:
    """A type that JavaScript has no array for travels in the next wider one."""
    if is_float(dtype):
        return "float64" if dtype == np.float64 else "float32"
    if dtype == np.bool_ or dtype.itemsize > 1:
        return dtype.name
    return "int8" if integer_range(dtype)[0] else "uint8"


def _key(asked: object, key: Any) -> Json:
    """Of an answer: the ranks of a loop's tensors, or a condition's value."""
    if isinstance(asked, Loop):
        return {"key": ",".join(str(rank) for _, rank in key)}
    return {"key": str(key[1][0])} if isinstance(asked, Read) and not asked.as_sizes else {}


def _present(**fields: object) -> Json:
    return {name: value for name, value in fields.items() if value}
