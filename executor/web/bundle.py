"""Turns plans into the bundle's format. docs/browser.md defines it, and a change of meaning needs a new number."""

from __future__ import annotations

from collections.abc import Hashable, Mapping
from hashlib import sha256
from typing import Any

import numpy as np

from texelrt.compiler.memory import enclosing
from texelrt.compiler.plan import RANDOM_KEY, Bound, Extent, Slot, Step, Stored, Weight, block_bytes, slots_among
from texelrt.compiler.texels import weight_texels
from texelrt.glsl.ir.kinds import DEVICE_RANGES, LONG, ULONG, DType, Shape, integer_range, is_float, kind_of
from texelrt.glsl.ir.sizes import (
    value_of,
)
from texelrt.glsl.target import Target
from texelrt.web.planning import BrowserPlan, share_slots

FORMAT = 1
WEIGHTS_FILE = "weights.bin"

Json = dict[str, Any]


class Bundle:
    """Its plans share shaders, weights and the textures that passes write."""

    def __init__(self, target: Target) -> None:
        self.weights = bytearray()
        self._target = target
        self._plans: list[Json] = []
        self._shaders: dict[str, int] = {}
        self._textures: list[Json] = []
        self._indices: dict[Hashable, int] = {}  # into `_textures`, by shared slot, by weight, and by weight's content

    @property
    def device_bytes(self) -> int:
        return sum(block_bytes(texture["format"], texture["size"]) for texture in self._textures)

    def add(self, plan: BrowserPlan) -> None:
        segment = plan.segment
        slots = {own: self._scratch(own.format, shared, size) for own, (shared, size) in share_slots(plan).items()}
        inputs = [
            _port(name, each.dtype, each.shape, _pieces(segment.uploads.get(name), slots))
            | {"ranges": _ranges(plan, name)}
            for name, each in plan.inputs.items()
        ]
        outputs = [
            _port(name, each.dtype, each.shape, _pieces(plan.results.get(name), slots))
            for name, each in plan.outputs.items()
        ]
        entry: Json = {"inputs": inputs, "outputs": outputs, "steps": [self._step(x, slots) for x in segment.steps]}
        if segment.fault_flags is not None:
            messages = [f"{fault.origin}: {fault.message}" for fault in segment.faults]
            entry["faults"] = {"pieces": _pieces(segment.fault_flags, slots), "messages": messages}
        if RANDOM_KEY in segment.uploads:
            entry["random"] = _pieces(segment.uploads[RANDOM_KEY], slots)
        self._plans.append(entry)

    def describe(self, name: str, **extras: object) -> Json:
        """The content of model.json. Empty `extras` are left out."""
        steps = [step for plan in self._plans for step in plan["steps"]]
        # The player reads all of an output's pieces at once to draw it.
        drawn = [min(len(port["pieces"]), self._target.samplers) for plan in self._plans for port in plan["outputs"]]
        needs = {
            "textureSize": max([1, *(max(texture["size"]) for texture in self._textures)]),
            "samplers": max([1, *drawn, *(len(step["reads"]) for step in steps)]),
            "drawBuffers": max([1, *(len(step["writes"]) for step in steps)]),
        }
        # The query keeps a cache from pairing this plan with an earlier export's weights.
        weights = {"url": f"{WEIGHTS_FILE}?{sha256(self.weights).hexdigest()[:16]}", "bytes": len(self.weights)}
        return {
            "format": FORMAT,
            "name": name,
            "needs": needs,
            "weights": weights,
            "textures": self._textures,
            "plans": self._plans,
            "shaders": list(self._shaders),
            **{key: value for key, value in extras.items() if value},
        }

    def _step(self, step: Step, slots: Mapping[Slot, int]) -> Json:
        entry = {
            "shader": self._shaders.setdefault(step.program.source, len(self._shaders)),
            "reads": [self._texture(place, slots) for place in step.inputs],
            "writes": [self._texture(place, slots) for place in step.outputs],
            "size": step.size,
        }
        if step.parts is not None and step.parts > 1:
            entry["parts"] = step.parts
        return entry | {"numbers": [value_of(number) for number in step.numbers]} if step.numbers else entry

    def _texture(self, place: Slot | Bound | Weight, slots: Mapping[Slot, int]) -> int:
        assert not isinstance(place, Bound)
        return slots[place] if isinstance(place, Slot) else self._weight(place)

    def _scratch(self, format: str, slot: Slot, size: Extent) -> int:
        if slot not in self._indices:
            self._indices[slot] = len(self._textures)
            self._textures.append({"format": format, "size": size})
        texture = self._textures[self._indices[slot]]
        texture["size"] = enclosing(texture["size"], size)
        return self._indices[slot]

    def _weight(self, weight: Weight) -> int:
        if weight not in self._indices:
            layout = weight.layout
            texels = weight_texels(weight.tensor, layout)
            for piece, count in enumerate(layout.pieces):
                size, start = layout.texture_size(piece), 4 * layout.piece_texels * piece
                values = texels[start : start + 4 * count].astype(texels.dtype.newbyteorder("<"), copy=False)
                data = values.tobytes().ljust(block_bytes(layout.format, size), b"\0")
                self._indices[weight._replace(piece=piece)] = self._store(layout.format, size, data)
        return self._indices[weight]

    def _store(self, format: str, size: Extent, data: bytes) -> int:
        content = format, size, sha256(data).digest()
        if content not in self._indices:
            self._indices[content] = len(self._textures)
            self._textures.append({"format": format, "size": size, "offset": len(self.weights)})
            self.weights += data
        return self._indices[content]


def array_type(dtype: DType) -> str:
    """A type that JavaScript has no array for travels in the next wider one."""
    if is_float(dtype):
        return "float64" if dtype == np.float64 else "float32"
    if dtype == np.bool_ or dtype.itemsize > 1:
        return dtype.name
    return "int8" if integer_range(dtype)[0] else "uint8"


def _port(name: str, dtype: DType, shape: Shape, pieces: list[Json]) -> Json:
    return {"name": name, "type": array_type(dtype), "dims": shape, "pieces": pieces}


def _pieces(stored: Stored | None, slots: Mapping[Slot, int]) -> list[Json]:
    if stored is None:
        return []
    return [
        {"texture": slots[slot], "size": stored.layout.texture_size(piece), "texels": stored.layout.pieces[piece]}
        for piece, slot in enumerate(slots_among(stored.slots))
    ]


def _ranges(plan: BrowserPlan, name: str) -> list[Json]:
    """What the shaders take for granted of an input's values."""
    ranges = [
        (each.lo, each.hi, f"{each.origin}: {each.message}") for each in plan.segment.feed_ranges if each.name == name
    ]
    dtype = plan.inputs[name].dtype
    if name in plan.segment.uploads and not is_float(dtype):
        if kind_of(dtype) in (LONG, ULONG):
            ranges.append((*DEVICE_RANGES[kind_of(dtype)], "a value does not fit the 32 bits that it has on the GPU"))
        else:
            ranges.append((*integer_range(dtype), f"a value does not fit {dtype.name}"))
    return [{"min": int(lo), "max": int(hi), "message": message} for lo, hi, message in ranges]
