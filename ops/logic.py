"""Comparisons, and operators on booleans and on bits."""

from __future__ import annotations

from collections.abc import Callable
from functools import partial

import numpy as np

from texelrt.glsl.ir.algebra import FALSE, call, select
from texelrt.glsl.ir.expr import Expr
from texelrt.glsl.ir.tensor import Tensor, apply, broadcast_shapes
from texelrt.ops.common import broadcasting, moves_elements, on_host, require
from texelrt.ops.registry import operator


def _compared(test: Callable[[Expr, Expr], Expr], a: Tensor, b: Tensor) -> Tensor:
    return apply(test, a, b, dtype=np.bool_)


@broadcasting("Equal")
def equal(a: Tensor, b: Tensor) -> Tensor:
    if a.dtype.hasobject:
        broadcast_shapes(a.shape, b.shape)
        return on_host(lambda left, right: np.asarray(left == right, np.bool_), a, b)
    return _compared(Expr.eq, a, b)


@broadcasting("Less")
def less(a: Tensor, b: Tensor) -> Tensor:
    return _compared(Expr.__lt__, a, b)


@broadcasting("Greater")
def greater(a: Tensor, b: Tensor) -> Tensor:
    return _compared(Expr.__gt__, a, b)


@operator("LessOrEqual", 12)
def less_or_equal(a: Tensor, b: Tensor) -> Tensor:
    return _compared(Expr.__le__, a, b)


@operator("GreaterOrEqual", 12)
def greater_or_equal(a: Tensor, b: Tensor) -> Tensor:
    return _compared(Expr.__ge__, a, b)


@operator("IsNaN", 9)
def is_nan(x: Tensor) -> Tensor:
    return apply(partial(call, "is_nan"), x, dtype=np.bool_)


@operator("IsInf", 10)
def is_inf(x: Tensor, *, detect_negative: int = 1, detect_positive: int = 1) -> Tensor:
    def element(value: Expr) -> Expr:
        negative = value < 0 if detect_negative else FALSE
        return call("is_inf", value) & (negative | (value > 0) if detect_positive else negative)

    return apply(element, x, dtype=np.bool_)


@operator("Where", 9)
@moves_elements
def where(condition: Tensor, if_true: Tensor, if_false: Tensor) -> Tensor:
    return apply(select, condition, if_true, if_false, dtype=if_true.dtype)


@operator("Not")
@operator("BitwiseNot", 18)
def inverted(x: Tensor) -> Tensor:
    return apply(Expr.__invert__, x)


@broadcasting("And")
@operator("BitwiseAnd", 18)
def both(a: Tensor, b: Tensor) -> Tensor:
    return apply(Expr.__and__, a, b)


@broadcasting("Or")
@operator("BitwiseOr", 18)
def either(a: Tensor, b: Tensor) -> Tensor:
    return apply(Expr.__or__, a, b)


@broadcasting("Xor")
@operator("BitwiseXor", 18)
def just_one(a: Tensor, b: Tensor) -> Tensor:
    return apply(Expr.__xor__, a, b)


@operator("BitShift", 11)
def bit_shift(x: Tensor, amount: Tensor, *, direction: str) -> Tensor:
    require(direction in ("LEFT", "RIGHT"), f"direction must be LEFT or RIGHT, not {direction!r}")
    return apply(Expr.__lshift__ if direction == "LEFT" else Expr.__rshift__, x, amount)
