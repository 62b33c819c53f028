"""Shader source with holes where its numbers go.

Each hole is filled with a literal or with a uniform. Two sources that differ only in their numbers can so share one
program, and nothing about that can go stale: the uniforms are exactly the numbers that the source would have had.
"""

from __future__ import annotations

import struct
from collections.abc import Collection
from dataclasses import dataclass
from typing import Literal, NamedTuple

import numpy as np

from texelrt.glsl.errors import LimitError
from texelrt.glsl.ir.kinds import DEVICE_RANGES, FLOAT, GLSL_TYPES, INDEX, SENTINEL, Kind
from texelrt.glsl.ir.sizes import ceil_div

UNIFORMS_HERE = "// uniforms\n"
_MARK = "\0"
_FROM_UNIFORM = {"i": "{}", "u": "uint({})", "f": "intBitsToFloat({})"}


def hole(value: float, kind: Kind = INDEX) -> str:
    """A number, to be put in text that `Source.parse` will read."""
    if kind is FLOAT:
        with np.errstate(over="ignore"):
            bits = int(np.float32(value).view(np.int32))
    else:
        lo, hi = DEVICE_RANGES[kind]
        if not lo <= value <= hi and abs(value) < SENTINEL and kind is not INDEX:
            raise LimitError(f"the constant {value} does not fit the 32 bits that integers have on the GPU")
        bits = (int(min(max(value, lo), hi)) + 2**31) % 2**32 - 2**31
    return f"{GLSL_TYPES[kind][0]}{_MARK}{bits}{_MARK}"


def _literal(letter: str, bits: int) -> str:
    if letter == "u":
        return f"{bits % 2**32}u"
    if letter == "i":
        return "(-2147483647 - 1)" if bits == -(2**31) else f"({bits})" if bits < 0 else str(bits)
    (value,) = struct.unpack("f", struct.pack("i", bits))
    # In decimal the largest float rounds up, which ANGLE reads as infinity.
    if not abs(value) < 3.4e38 or (bits and abs(value) < 1e-37):
        return f"uintBitsToFloat({bits % 2**32:#x}u)"
    text = repr(float(f"{value:.9g}"))
    return f"({text})" if value < 0 else text


class Interface(NamedTuple):
    """What a device has to know to run a shader. Each kind of binding is numbered from 0."""

    stage: Literal["fragment", "compute"]
    textures: int = 0  # the samplers `texture0_` and on
    buffers: int = 0
    images: int = 0


@dataclass(frozen=True)
class Source:
    interface: Interface
    template: tuple[str, ...]  # the text around the holes; each part but the last ends with its hole's type letter
    numbers: tuple[int, ...]  # the bits of each hole

    @classmethod
    def parse(cls, interface: Interface, text: str) -> Source:
        parts = text.split(_MARK)
        return cls(interface, tuple(parts[::2]), tuple(map(int, parts[1::2])))

    def text(self, uniform: Collection[int] = ()) -> str:
        """GLSL in which the holes numbered in `uniform` come, in order, from `ivec4 numbers[]`."""
        parts, used = [], 0
        for position, (before, bits) in enumerate(zip(self.template, self.numbers)):
            letter = before[-1]
            if position in uniform:
                parts += [before[:-1], _FROM_UNIFORM[letter].format(f"numbers[{used // 4}].{'xyzw'[used % 4]}")]
                used += 1
            else:
                parts += [before[:-1], _literal(letter, bits)]
        declaration = f"uniform ivec4 numbers[{ceil_div(used, 4)}];\n" if used else ""
        return "".join([*parts, self.template[-1]]).replace(UNIFORMS_HERE, declaration, 1)


@dataclass(frozen=True, eq=False)
class Kernel:
    """A rendered pass. On the fragment path a result in several pieces has a source for each, unless `all_pieces`."""

    sources: tuple[Source, ...]
    groups: int = 0  # work groups, on the compute path
    all_pieces: bool = True
    name: str = "elementwise"
    flops: int = 0
    problem: str = ""
    mipmap_levels: int = 0  # it draws 2^levels times as wide and high, and the result is that level of the mipmap
