"""Quantized codes as floats, in two instructions instead of five. Unpacking bounds a product of packed weights.

A code is left where it lies in its word, and given the exponent at which its lowest bit is worth 1. Subtracting that
exponent's power of two leaves the code. Every value is a whole number below 2²⁴, so this is exact in any order.
"""

from __future__ import annotations

from typing import NamedTuple

from texelrt.glsl.ir.algebra import call
from texelrt.glsl.ir.expr import Expr, const
from texelrt.glsl.ir.kinds import FLOAT, INT, UINT

_MANTISSA_BITS, _WIDEST_CODE, _LARGEST_ZERO = 23, 8, 2**16


class _Field(NamedTuple):
    word: Expr
    first: int
    bits: int


def cheaper(code: Expr) -> Expr:
    """The same float, if it is a field of a word less zero points. Any other expression is left as it is."""
    if code.op != "cast" or code.kind is not FLOAT or code.args[0].kind is not INT:
        return code
    whole, zeros = code.args[0], []
    while whole.op == "sub":
        whole, zero = whole.args
        zeros.append(zero)
    word, first, bits = _field(whole)
    if bits > _WIDEST_CODE or any(zero.sized or max(-zero.lo, zero.hi) > _LARGEST_ZERO for zero in zeros):
        return code
    if first >= 16:
        word, first = word >> 16, first - 16
    power = float(1 << _MANTISSA_BITS - first)
    # As a literal the exponent would take an instruction of its own, since the mask is one too.
    exponent = call("float_bits", call("sealed", power))
    placed = call("bits_float", (word & ((1 << bits) - 1) << first).to(UINT) | exponent)
    fixed = const(power + sum(zero.value for zero in zeros if zero.op == "const"), FLOAT)
    return placed - sum((zero.to(FLOAT) for zero in zeros if zero.op != "const"), fixed)


def _field(value: Expr, masked: bool = False) -> _Field:
    """Which bits of which word a chain of shifts and masks picks. A shift copies the sign, so it needs a mask."""
    if value.op in ("and", "shift_right") and value.args[1].op == "const" and not value.args[1].sized:
        inner, number = _field(value.args[0], masked or value.op == "and"), value.args[1].value
        if value.op == "shift_right" and masked and 0 <= number < inner.bits:
            return _Field(inner.word, inner.first + number, inner.bits - number)
        if value.op == "and" and 0 < number < 1 << inner.bits and not number & number + 1:
            return inner._replace(bits=number.bit_length())
    return _Field(value, 0, 32)
