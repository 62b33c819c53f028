"""DequantizePacked: the block formats of GGUF files. A format gives element `j` of a block from the block's bytes."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from math import prod
from typing import Any

import numpy as np

from texelrt.glsl.ir import views
from texelrt.glsl.ir.algebra import call, lift, select
from texelrt.glsl.ir.expr import Expr, Operand
from texelrt.glsl.ir.kinds import FLOAT, UINT
from texelrt.glsl.ir.tensor import Tensor, compute, constant
from texelrt.ops.cast import cast
from texelrt.ops.common import element_type, require
from texelrt.ops.registry import Ints, operator

_NONLINEAR_LEVELS = (-127, -104, -83, -65, -49, -35, -22, -10, 1, 13, 25, 38, 53, 69, 89, 113)
_DOUBLED_FLOAT4 = (0, 1, 2, 3, 4, 6, 8, 12, 0, -1, -2, -3, -4, -6, -8, -12)


@dataclass(frozen=True)
class _Block:
    """Reads the fields of one row of `blocks`, at byte offsets."""

    blocks: Tensor
    row: Expr

    def byte(self, offset: Operand) -> Expr:
        return self.blocks[self.row, offset]

    def signed(self, offset: Operand) -> Expr:
        return (self.byte(offset) ^ 128) - 128

    def half(self, offset: int) -> Expr:
        high = self.byte(offset + 1)
        exponent, mantissa = (high >> 2) & 31, (high & 3) << 8 | self.byte(offset)
        normal = _float(select(exponent < 31, exponent + 112, 255) << 23 | mantissa << 13)
        magnitude = select(exponent > 0, normal, mantissa * 2.0**-24)
        return select(high < 128, magnitude, -magnitude)

    def single(self, offset: int) -> Expr:
        first, second, third, fourth = (self.byte(offset + at) for at in range(4))
        return _float(first | second << 8 | third << 16 | fourth << 24)

    def code(self, offset: int, bits: int, run: int, j: Expr) -> Expr:
        """Code `j` where each `run` of bytes holds that many codes in its lowest bits, then as many in the next."""
        planes = 8 // bits
        return (self.byte(offset + j // (run * planes) * run + j % run) >> j // run % planes * bits) & ((1 << bits) - 1)


def _float(bits: Expr) -> Expr:
    return call("bits_float", bits.to(UINT))


def _level(levels: tuple[int, ...], code: Expr) -> Expr:
    return constant(levels, np.float32)[code]


def _five_bits(block: _Block, offset: int, j: Expr) -> Expr:
    return block.code(offset + 4, 4, 16, j) | block.code(offset, 1, 1, j) << 4


def _q2_k(block: _Block, j: Expr) -> Expr:
    scales = block.byte(j // 16)
    return block.half(80) * (scales & 15) * block.code(16, 2, 32, j) - block.half(82) * (scales >> 4)


def _q3_k(block: _Block, j: Expr) -> Expr:
    scale = (block.code(96, 4, 8, j // 16) | block.code(104, 2, 4, j // 16) << 4) - 32
    return block.half(108) * scale * ((block.code(32, 2, 32, j) | block.code(0, 1, 32, j) << 2) - 4)


def _with_six_bit_scales(block: _Block, j: Expr, code: Expr) -> Expr:
    """Q4_K and Q5_K: eight scales and eight minimums. The last four of each borrow the top bits of the first four."""
    part = j // 32
    scales, minimums, shared = (block.byte(offset + part % 4) for offset in (4, 8, 12))
    scale = select(part < 4, scales & 63, (shared & 15) | (scales >> 6) << 4)
    minimum = select(part < 4, minimums & 63, (shared >> 4) | (minimums >> 6) << 4)
    return block.half(0) * scale * code - block.half(2) * minimum


def _q6_k(block: _Block, j: Expr) -> Expr:
    code = block.code(0, 4, 64, j) | block.code(128, 2, 32, j) << 4
    return block.half(208) * block.signed(192 + j // 16) * (code - 32)


def _iq4_xs(block: _Block, j: Expr) -> Expr:
    scale = (block.code(4, 4, 1, j // 32) | block.code(2, 2, 1, j // 32) << 4) - 32
    return block.half(0) * scale * _level(_NONLINEAR_LEVELS, block.code(8, 4, 16, j))


def _tq1_0(block: _Block, j: Expr) -> Expr:
    """A byte is a fraction of 256 whose ternary digits are the codes. The runs are of 32, 16 and 4 bytes."""
    offset = select(j < 160, j % 32, select(j < 240, 32 + j % 16, 48 + j % 4))
    digit = select(j < 160, j // 32, select(j < 240, j // 16 - 10, j // 4 - 60))
    shifted = (block.byte(offset) * constant([1, 3, 9, 27, 81], np.int32)[digit]) & 255
    return block.half(52) * ((shifted * 3 >> 8) - 1)


def _mxfp4(block: _Block, j: Expr) -> Expr:
    exponent = block.byte(0)
    scale = _float(select(exponent < 2, lift(1 << 21) << exponent, (exponent - 1) << 23))
    return scale * _level(_DOUBLED_FLOAT4, block.code(1, 4, 16, j))


def _nvfp4(block: _Block, j: Expr) -> Expr:
    bits = block.byte(j // 16)
    scale = select(bits & 120, _float(((bits & 127) + (119 << 3)) << 20), (bits & 7).to(FLOAT) * 2.0**-10)
    return select(bits.eq(127), 0.0, scale) * _level(_DOUBLED_FLOAT4, block.code(4, 4, 8, j))


# The elements in a block, its bytes, and the element.
_FORMATS: dict[str, tuple[int, int, Callable[[_Block, Expr], Expr]]] = {
    "gguf:q1_0": (128, 18, lambda b, j: b.half(0) * (b.code(2, 1, 1, j) * 2 - 1)),
    "gguf:q2_0": (64, 18, lambda b, j: b.half(0) * (b.code(2, 2, 1, j) - 1)),
    "gguf:q4_0": (32, 18, lambda b, j: b.half(0) * (b.code(2, 4, 16, j) - 8)),
    "gguf:q4_1": (32, 20, lambda b, j: b.half(0) * b.code(4, 4, 16, j) + b.half(2)),
    "gguf:q5_0": (32, 22, lambda b, j: b.half(0) * (_five_bits(b, 2, j) - 16)),
    "gguf:q5_1": (32, 24, lambda b, j: b.half(0) * _five_bits(b, 4, j) + b.half(2)),
    "gguf:q8_0": (32, 34, lambda b, j: b.half(0) * b.signed(2 + j)),
    "gguf:q8_1": (32, 36, lambda b, j: b.half(0) * b.signed(4 + j)),
    "gguf:q2_k": (256, 84, _q2_k),
    "gguf:q3_k": (256, 110, _q3_k),
    "gguf:q4_k": (256, 144, lambda b, j: _with_six_bit_scales(b, j, b.code(16, 4, 32, j))),
    "gguf:q5_k": (256, 176, lambda b, j: _with_six_bit_scales(b, j, b.code(48, 4, 32, j) | b.code(16, 1, 32, j) << 4)),
    "gguf:q6_k": (256, 210, _q6_k),
    "gguf:q8_k": (256, 292, lambda b, j: b.single(0) * b.signed(4 + j)),
    "gguf:iq4_nl": (32, 18, lambda b, j: b.half(0) * _level(_NONLINEAR_LEVELS, b.code(2, 4, 16, j))),
    "gguf:iq4_xs": (256, 136, _iq4_xs),
    "gguf:tq1_0": (256, 54, _tq1_0),
    "gguf:tq2_0": (256, 66, lambda b, j: b.half(64) * (b.code(0, 2, 32, j) - 1)),
    "gguf:mxfp4": (32, 17, _mxfp4),
    "gguf:nvfp4": (64, 36, _nvfp4),
}


def _unknown_format(attributes: Mapping[str, Any]) -> str | None:
    name = attributes.get("format")
    return None if name is None or name in _FORMATS else f"its format {name!r} is not implemented"


@operator("DequantizePacked", refuses=_unknown_format)
def dequantize_packed(x: Tensor, *, format: str, shape: Ints, output_dtype: int = 1) -> Tensor:
    elements, size, element = _FORMATS[format]
    require(shape and shape[-1] % elements == 0, f"the shape {list(shape)} does not end in whole blocks of {elements}")
    count = prod(shape) // elements
    require(x.shape == (count * size,), f"the shape {list(shape)} needs {count * size} bytes, not {list(x.shape)}")
    blocks = views.reshape(x, (count, size))
    values = compute((count, elements), np.float32, lambda row, j: element(_Block(blocks, row), j))
    return cast(views.reshape(values, shape), element_type(output_dtype))
