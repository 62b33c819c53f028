"""Shader source: numbers are literals, and free sizes are uniforms."""

from __future__ import annotations

import struct
from dataclasses import dataclass
from typing import Literal, NamedTuple

import numpy as np

from texelrt.glsl.codegen.dialect import numbers_declaration, spelled
from texelrt.glsl.ir.kinds import DEVICE_RANGES, DOUBLE, FLOAT, GLSL_TYPES, INDEX, SENTINEL, Kind, TooWideError
from texelrt.glsl.ir.sizes import Dim
from texelrt.glsl.ir.tracing import current
from texelrt.glsl.target import Dialect

UNIFORMS_HERE = "// uniforms\n"
_MARK = "\0"
_MOST_UNIFORMS = 512  # WebGL2 promises 224 vectors


def number(value: float, kind: Kind = INDEX) -> str:
    """A number, to be put in text that `Source.parse` will read."""
    if type(value) is Dim:
        if not DEVICE_RANGES[INDEX][0] <= value <= DEVICE_RANGES[INDEX][1]:
            raise TooWideError(f"the size {value} does not fit the 32 bits that integers have on the GPU")
        return f"{_MARK}{value.serial}{_MARK}"
    if kind is FLOAT:
        with np.errstate(over="ignore"):
            return _literal("f", int(np.float32(value).view(np.int32)))
    if kind is DOUBLE:
        return _double_literal(value)
    lo, hi = DEVICE_RANGES[kind]
    if not lo <= value <= hi and abs(value) < SENTINEL and kind is not INDEX:
        raise TooWideError(f"the constant {value} does not fit the 32 bits that integers have on the GPU")
    return _literal(GLSL_TYPES[kind][0], (int(min(max(value, lo), hi)) + 2**31) % 2**32 - 2**31)


def _double_literal(value: float) -> str:
    """NVIDIA's OpenGL can miss a decimal by a bit, so only small whole numbers and their halves are written so."""
    low, high = struct.unpack("<2I", struct.pack("<d", value))
    if (low or high) and not (0 < abs(value) < 2**31 and value % 0.5 == 0):
        return f"double_of_bits(uvec2({low:#x}u, {high:#x}u))"
    return f"({value!r}lf)" if value < 0 else f"{value!r}lf"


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


@dataclass(frozen=True, eq=False)
class Source:
    interface: Interface
    text: str
    numbers: tuple[int, ...]  # the values of `uniform ivec4 numbers[]`

    @classmethod
    def parse(cls, interface: Interface, text: str, dialect: Dialect) -> Source:
        parts = spelled(text, dialect).split(_MARK)
        sizes = {serial: current().sizes.by_serial[int(serial)] for serial in parts[1::2]}
        names = {
            serial: f"numbers[{at // 4}].{'xyzw'[at % 4]}" if at < _MOST_UNIFORMS else number(int(size))
            for at, (serial, size) in enumerate(sizes.items())
        }
        parts[1::2] = [names[serial] for serial in parts[1::2]]
        numbers = [*sizes.values(), *[0] * (-len(sizes) % 4)][:_MOST_UNIFORMS]
        declaration = numbers_declaration(dialect, len(numbers) // 4) if numbers else ""
        return cls(interface, "".join(parts).replace(UNIFORMS_HERE, declaration, 1), tuple(numbers))


@dataclass(frozen=True, eq=False)
class Kernel:
    """A rendered pass. On the fragment path a result in several pieces has a source for each, unless `all_pieces`."""

    sources: tuple[Source, ...]
    groups: int = 0  # work groups, on the compute path
    all_pieces: bool = True
    name: str = "elementwise"
    flops: int = 0  # this and the next are those of the run that was traced
    bytes_moved: int = 0
    work: int = 0  # both together, as `Target.longest_work` counts
    problem: str = ""
    parts: int | None = None  # a long pass is given to the GPU in this many parts, between which it may do other work
    # How often the kernel is dispatched, with the count so far in `uniform int repeat`. Further dispatches do nothing.
    repeats: int | None = None
    mipmap_levels: int = 0  # it draws 2^levels times as wide and high, and the result is that level of the mipmap
