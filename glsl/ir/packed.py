"""Quantized weights that stay packed on the device: whoever reads one unpacks it."""

from __future__ import annotations

from functools import reduce

import numpy as np

from texelrt.glsl.ir import views
from texelrt.glsl.ir.expr import Expr
from texelrt.glsl.ir.kinds import INT, integer_range, kind_of
from texelrt.glsl.ir.sizes import ceil_div
from texelrt.glsl.ir.tensor import Tensor, compute

_FEWEST_CODES = 256


def packed(codes: Tensor, axis: int) -> Tensor:
    """The same matrix, if it is a constant of narrow integers, as an expression over 32-bit words.

    A word holds neighbours along `axis`, each less its type's least value, and a texel four words along the other
    axis. That one form serves every kernel, so the weights are uploaded once. Views and elementwise arithmetic on the
    result are not folded either.
    """
    if not codes.constant or codes.is_packed or codes.rank != 2 or codes.size < _FEWEST_CODES:
        return codes
    lo, hi = integer_range(codes.dtype) if kind_of(codes.dtype) is INT else (0, 2**32)
    bits = (hi - lo).bit_length()
    if bits > 8:
        return codes
    count, rows = 32 // bits, views.move_axis(codes, axis, 0)
    whole = views.pad(rows, (0, 0), (-rows.shape[0] % count, 0))

    def word(row: Expr, column: Expr) -> Expr:
        fields = [(whole[row * count + at, column] - lo) << at * bits for at in range(count)]
        return reduce(Expr.__or__, fields)

    words = compute((ceil_div(rows.shape[0], count), rows.shape[1]), np.int32, word)
    words.stored_axis = 1

    def code(*indices: Expr) -> Expr:
        row, column = indices[axis], indices[1 - axis]
        field = (words[row // count, column] >> row % count * bits) & (hi - lo)
        return field - abs(lo) if lo else field

    result = compute(codes.shape, codes.dtype, code)
    result.is_packed = True
    return result
