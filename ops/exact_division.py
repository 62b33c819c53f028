"""Correctly rounded float32 division. A GPU's quotient may be a few units off, which moves a tie to the wrong side."""

from __future__ import annotations

import numpy as np

from texelrt.glsl.ir.algebra import all_of, call, select
from texelrt.glsl.ir.expr import Expr
from texelrt.glsl.ir.kinds import FLOAT, INT, UINT
from texelrt.glsl.ir.tensor import Tensor, apply

_HIDDEN_BIT = 1 << 23
_SIGN_BIT = -(1 << 31)


def divide_exactly(a: Tensor, b: Tensor) -> Tensor:
    return apply(Expr.__truediv__ if a.constant and b.constant else exact_ratio, a, b, dtype=np.float32)


def exact_ratio(a: Expr, b: Expr) -> Expr:
    """Estimates the quotient of the mantissas in floats, and corrects it by the exact integer remainder.

    The remainder is small, so it does not matter that both of its terms wrap. A quotient never lies on a tie.
    """
    a_bits, b_bits = (call("float_bits", x).to(INT) for x in (a, b))
    a_exponent, b_exponent = ((bits >> 23) & 255 for bits in (a_bits, b_bits))
    top, bottom = ((bits & (_HIDDEN_BIT - 1)) | _HIDDEN_BIT for bits in (a_bits, b_bits))
    smaller = (top < bottom).to(INT)
    top = top * (smaller + 1)
    estimate = (top.to(FLOAT) / bottom.to(FLOAT) * float(_HIDDEN_BIT)).to(INT)
    remainder = top * _HIDDEN_BIT - estimate * bottom
    correction = call("floor", remainder.to(FLOAT) / bottom.to(FLOAT)).to(INT)
    mantissa = estimate + correction + ((remainder - correction * bottom) * 2 > bottom).to(INT)
    exponent = a_exponent - b_exponent + 127 - smaller
    bits = ((exponent - 1) * _HIDDEN_BIT + mantissa) | ((a_bits ^ b_bits) & _SIGN_BIT)
    normal = all_of((each > 0) & (each < 255) for each in (a_exponent, b_exponent, exponent))
    return select(normal, call("bits_float", bits.to(UINT)), a.to(FLOAT) / b.to(FLOAT))
