"""Pack and Unpack: small codes stored side by side in bytes or words."""

from __future__ import annotations

import numpy as np
from numpy.typing import DTypeLike

from texelrt.glsl.ir import views
from texelrt.glsl.ir.algebra import lift, select
from texelrt.glsl.ir.expr import Expr
from texelrt.glsl.ir.kinds import INT
from texelrt.glsl.ir.reduce import total
from texelrt.glsl.ir.sizes import ceil_div
from texelrt.glsl.ir.tensor import Tensor, compute, constant
from texelrt.ops.common import axis_of, require
from texelrt.ops.registry import Int, operator

_WORD_TYPES = {2: np.uint8, 12: np.uint32}


def regroup_bits(x: Tensor, old_bits: int, new_bits: int, count: int, dtype: DTypeLike = np.uint8) -> Tensor:
    """The last axis as a stream of bits, lowest first and followed by zeros, cut into `count` new codes."""

    def element(*indices: Expr) -> Expr:
        def field(first_bit: Expr, bits: int) -> Expr:
            word = x[(*indices[:-1], first_bit // old_bits)].to(INT)
            return select(first_bit < x.shape[-1] * old_bits, (word >> first_bit % old_bits) & (2**bits - 1), 0)

        start = indices[-1] * new_bits
        if old_bits % new_bits == 0:
            return field(start, new_bits)
        return total([new_bits], lambda bit: field(start + bit, 1) << bit)

    return compute((*x.shape[:-1], count), dtype, element)


def _rebase(digits: Tensor, old_base: int, new_base: int, count: int) -> Tensor:
    """The number on the last axis, lowest digit first, in another base. Digit by digit, as it may need 63 bits."""
    length = digits.shape[-1]
    powers = [[old_base**old // new_base**new % new_base for new in range(count)] for old in range(length)]
    table, shape = constant(powers, np.int32), (*digits.shape[:-1], count)
    sums = compute(
        shape, np.int32, lambda *at: total([length], lambda old: digits[(*at[:-1], old)] * table[old, at[-1]])
    )

    def element(*indices: Expr) -> Expr:
        running = result = lift(0)
        for place in range(count):
            running = running // new_base + sums[(*indices[:-1], place)]
            result = select(indices[-1] >= place, running, result)
        return result % new_base

    return compute(shape, np.uint8, element)


def _code_format(bits: int | None, radix: int | None, group_size: int | None) -> tuple[int, int, int]:
    """The radix, the codes in a group, and the bits that a group takes."""
    if bits is not None:
        require(radix is None and group_size is None, "bits excludes radix and group_size")
        require(1 <= bits <= 8, f"bits must be from 1 to 8, not {bits}")
        return 2**bits, 1, bits
    if radix is None or group_size is None:
        raise ValueError("it needs bits, or both radix and group_size")
    require(
        2 <= radix <= 256 and 1 <= group_size < 63 and radix**group_size < 2**63,
        f"a radix of {radix} in groups of {group_size} is out of range",
    )
    return radix, group_size, (radix**group_size - 1).bit_length()


def _rows_of(x: Tensor, count: int, length: int) -> Tensor:
    """The last axis, cropped or padded with zeros, as `count` rows."""
    before = (0,) * x.rank
    fitted = views.pad(x, before, (*before[1:], count * length - x.shape[-1]))
    return views.reshape(fitted, (*x.shape[:-1], count, length))


def _joined(rows: Tensor) -> Tensor:
    return views.reshape(rows, (*rows.shape[:-2], rows.shape[-2] * rows.shape[-1]))


@operator("Pack")
def pack(
    x: Tensor,
    *,
    axis: int = -1,
    bits: int | None = None,
    group_size: int | None = None,
    output_type: int = 2,
    radix: int | None = None,
) -> Tensor:
    radix, group_size, width = _code_format(bits, radix, group_size)
    require(output_type in _WORD_TYPES, "output_type must be UINT8 or UINT32")
    axis, dtype = axis_of(axis, x.rank), np.dtype(_WORD_TYPES[output_type])
    codes, code_bits = views.move_axis(x, axis, x.rank - 1), width
    groups, word_bits = ceil_div(x.shape[axis], group_size), 8 * dtype.itemsize
    if group_size > 1:
        numbers = _rebase(_rows_of(codes, groups, group_size), radix, 256, ceil_div(width, 8))
        codes, code_bits = _joined(regroup_bits(numbers, 8, 1, width)), 1
    words = regroup_bits(codes, code_bits, word_bits, ceil_div(groups * width, word_bits), dtype)
    return views.move_axis(words, x.rank - 1, axis)


@operator("Unpack")
def unpack(
    x: Tensor,
    count: Int,
    *,
    axis: int = -1,
    bits: int | None = None,
    group_size: int | None = None,
    radix: int | None = None,
) -> Tensor:
    radix, group_size, width = _code_format(bits, radix, group_size)
    axis, groups, word_bits = axis_of(axis, x.rank), ceil_div(count, group_size), 8 * x.dtype.itemsize
    require(
        count >= 0 and x.shape[axis] == ceil_div(groups * width, word_bits),
        f"{x.shape[axis]} words do not hold exactly {count} codes",
    )
    words = views.move_axis(x, axis, x.rank - 1)
    if group_size == 1:
        return views.move_axis(regroup_bits(words, word_bits, width, count), x.rank - 1, axis)
    stream = _rows_of(regroup_bits(words, word_bits, 1, groups * width), groups, width)
    codes = _joined(_rebase(regroup_bits(stream, 1, 8, ceil_div(width, 8)), 256, radix, group_size))
    return views.move_axis(views.narrow(codes, x.rank - 1, 0, count), x.rank - 1, axis)
