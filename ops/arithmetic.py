"""Broadcasting arithmetic."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from functools import partial, reduce
from math import frexp, inf, nan

from texelrt.glsl.ir.algebra import call, clamp, maximum, minimum, select
from texelrt.glsl.ir.expr import Expr, const
from texelrt.glsl.ir.kinds import FLOAT, is_float
from texelrt.glsl.ir.tensor import Tensor, apply
from texelrt.ops.common import broadcasting, require, scalar
from texelrt.ops.registry import operator

_FAN_IN = 6  # within the fewest buffers that a device may offer
_LONGEST_PRODUCT = 16
_LARGEST_FLOAT = 3.4028234663852886e38


@broadcasting("Add")
def add(a: Tensor, b: Tensor) -> Tensor:
    return a + b


@broadcasting("Sub")
def sub(a: Tensor, b: Tensor) -> Tensor:
    return a - b


@broadcasting("Mul")
def mul(a: Tensor, b: Tensor) -> Tensor:
    return a * b


@broadcasting("Div")
def div(a: Tensor, b: Tensor) -> Tensor:
    return apply(_quotient, a, b)


def _quotient(a: Expr, b: Expr) -> Expr:
    if a.kind is not FLOAT:
        return call("trunc_div", a, b)
    needs_no_care = b.op == "const" and (not b.value.is_integer() or abs(frexp(b.value)[0]) == 0.5)
    return a / b if needs_no_care else call("whole_div", a, b)


@operator("Mod", 10)
def mod(a: Tensor, b: Tensor, *, fmod: int = 0) -> Tensor:
    require(fmod in (0, 1), f"fmod must be 0 or 1, not {fmod}")
    return apply(partial(call, "trunc_mod" if fmod else "floor_mod"), a, b)


@broadcasting("Pow")
def power(base: Tensor, exponent: Tensor) -> Tensor:
    return apply(_power, base, exponent)


def _power(base: Expr, exponent: Expr) -> Expr:
    fixed = exponent.value if exponent.op == "const" else inf
    if 0 <= fixed <= _LONGEST_PRODUCT and fixed == int(fixed):
        return _product(base, int(fixed))
    if base.kind is FLOAT:
        if fixed in (-1, -2):
            return 1.0 / _product(base, int(-fixed))
        if abs(fixed) == 0.5:
            root = select((base < 0) & ~call("is_inf", base), nan, call("sqrt", call("abs", base)))
            return root if fixed > 0 else 1.0 / root
        return call("pow", base, exponent)
    if exponent.kind is not FLOAT:
        return call("pow", base, exponent.to(base.kind))
    # Floats would round a whole power that passes 2^24.
    whole = call("floor", exponent).eq(exponent) & (call("abs", exponent) <= 64.0)
    return select(whole, call("pow", base, exponent.to(base.kind)), call("pow", base, exponent).to(base.kind))


def _product(base: Expr, count: int) -> Expr:
    if count < 2:
        return base if count else const(1, base.kind)
    half = _product(base, count // 2)
    return half * half * base if count % 2 else half * half


def _folded(combine: Callable[[Expr, Expr], Expr], operands: Sequence[Tensor]) -> Tensor:
    require(operands, "it needs at least one input")
    result = operands[0]
    for at in range(1, len(operands), _FAN_IN - 1):
        result = apply(lambda *terms: reduce(combine, terms), result, *operands[at : at + _FAN_IN - 1])
    return result


@operator("Min")
def least(*operands: Tensor) -> Tensor:
    return _folded(minimum, operands)


@operator("Max")
def greatest(*operands: Tensor) -> Tensor:
    return _folded(maximum, operands)


@operator("Sum")
def summed(*operands: Tensor) -> Tensor:
    require(operands, "it needs at least one input")
    return reduce(Tensor.__add__, operands)  # a tensor for each sum, since only within one may a driver regroup


@operator("Mean")
def mean(*operands: Tensor) -> Tensor:
    return apply(_quotient, summed(*operands), float(len(operands)))


@operator("Clip")
def clip_to_attributes(x: Tensor, *, min: float = -_LARGEST_FLOAT, max: float = _LARGEST_FLOAT) -> Tensor:
    require(is_float(x.dtype), f"before opset 12 it takes floats, not {x.dtype}")
    return apply(clamp, x, min, max)


@operator("Clip", 11)
def clip(x: Tensor, lo: Tensor | None = None, hi: Tensor | None = None) -> Tensor:
    if lo is None:
        return x if hi is None else apply(minimum, x, scalar(hi, "max"))
    if hi is None:
        return apply(maximum, x, scalar(lo, "min"))
    return apply(clamp, x, scalar(lo, "min"), scalar(hi, "max"))
