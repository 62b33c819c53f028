"""Conversion between element types. A narrow float is held as the float32 of the same value."""

from __future__ import annotations

from functools import cache, partial
from math import inf, isinf, isnan, log2, nan
from typing import Any, NamedTuple

import ml_dtypes
import numpy as np
from numpy.typing import DTypeLike

from texelrt.glsl.errors import UnsupportedError
from texelrt.glsl.ir.algebra import call, maximum, minimum, select
from texelrt.glsl.ir.expr import Expr, const
from texelrt.glsl.ir.kinds import FLOAT, UINT, ULONG, Array, DType, integer_range, is_float, is_numeric
from texelrt.glsl.ir.tensor import Tensor, apply, constant
from texelrt.glsl.ir.tracing import current
from texelrt.ops.common import element_type, on_host, require
from texelrt.ops.registry import operator

_MANTISSA_BITS = 23
_SIGN = 0x80000000


class _Format(NamedTuple):
    mantissa_bits: int
    largest: float
    least_normal: float
    overflow: float  # what a larger number becomes
    of_nan: float
    signed_zero: bool


@cache
def _format_of(dtype: DType) -> _Format:
    info = ml_dtypes.finfo(dtype)  # type: ignore[no-untyped-call]
    with np.errstate(all="ignore"):
        overflow, of_nan, zero = np.array([inf, nan, -0.0], np.float32).astype(dtype).astype(np.float32).tolist()
    return _Format(info.nmant, float(info.max), float(info.tiny), overflow, of_nan, bool(np.signbit(zero)))


def _unsigned(value: int) -> Expr:
    return const(value, UINT)


def _rounded_bits(bits: Expr, mantissa_bits: int) -> Expr:
    """To the nearest, ties to even. A carry out of the mantissa raises the exponent, as it should."""
    dropped = _MANTISSA_BITS - mantissa_bits
    return (bits + ((1 << dropped - 1) - 1) + ((bits >> dropped) & 1)) & _unsigned(2**32 - (1 << dropped))


def _to_small_float(x: Expr, form: _Format, saturate: bool) -> Expr:
    size = call("abs", x)
    step = form.least_normal / 2**form.mantissa_bits
    normal = call("bits_float", _rounded_bits(call("float_bits", size), form.mantissa_bits))
    rounded = select(size < form.least_normal, call("round", size * (1 / step)) * step, normal)
    fitted = select(rounded > form.largest, form.largest if saturate else form.overflow, rounded)
    signed = call("bits_float", call("float_bits", fitted) | (call("float_bits", x) & _unsigned(_SIGN)))
    return select(call("is_nan", x), form.of_nan, signed if form.signed_zero else select(rounded.eq(0), 0.0, signed))


def _to_power_of_two(x: Expr, saturate: bool, round_mode: str) -> Expr:
    """float8e8m0 is an exponent alone, from 2^-127 to 2^127."""
    require(round_mode in ("up", "down", "nearest"), f"round_mode must be up, down or nearest, not {round_mode!r}")
    bits = call("float_bits", x) & 0x7FFFFFFF
    # The two least powers, 2^-127 and 2^-126, lie half as far apart in bits as the others.
    spaced = select(bits < 0x800000, (maximum(bits, 0x400000) - 0x400000) * 2, bits)
    exponent = (spaced + {"up": 0x7FFFFF, "nearest": 0x400000, "down": 0}[round_mode]) >> _MANTISSA_BITS
    value = call("bits_float", maximum(minimum(exponent, 254) << _MANTISSA_BITS, 0x400000))
    return select(call("is_nan", x) if saturate else (exponent > 254) | (bits < 0x400000), nan, value)


def converted(x: Expr, dtype: DType, saturate: bool = True, round_mode: str = "up") -> Expr:
    """One element rounded to `dtype`. Truncating and wrapping to an integer type are left to `compute`."""
    if x.kind is FLOAT and not is_float(dtype) and _width(dtype) < 8:
        lo, hi = integer_range(dtype)  # outside them the result is undefined, and ONNX's reference gives zero
        return select((x > lo - 1) & (x < hi + 1), x, 0)
    if not is_float(dtype) or dtype.itemsize >= 4:
        return x
    x = x.to(FLOAT)
    if dtype == np.float16:
        return call("round_half", x)
    if dtype.name == "bfloat16":
        return select(call("is_nan", x), x, call("bits_float", _rounded_bits(call("float_bits", x), 7)))
    if dtype.name == "float8_e8m0fnu":
        return _to_power_of_two(x, saturate, round_mode)
    return _to_small_float(x, _format_of(dtype), saturate)


def cast(x: Tensor, dtype: DTypeLike, saturate: bool = True, round_mode: str = "up") -> Tensor:
    """ONNX's Cast. `saturate` concerns the 8-bit floats, and `round_mode` float8e8m0."""
    target = np.dtype(dtype)
    if target == x.dtype:
        return x
    if target.hasobject:
        return on_host(_printed, x)
    if x.dtype.hasobject:
        wide = np.dtype(np.uint64 if target == np.uint64 else np.int64 if "int" in target.name else np.float64)
        return cast(on_host(partial(_parsed, dtype=wide), x), target, saturate, round_mode)
    return apply(lambda value: converted(value, target, saturate, round_mode), x, dtype=target)


def _printed(values: Array) -> Array:
    def text(value: Any) -> str:
        if not isinstance(value, float):
            return str(int(value))
        return "NaN" if isnan(value) else f"{value:.8g}".upper() if isinf(value) else f"{value:.8g}"

    numbers = values.astype(np.float64) if is_float(values.dtype) else values
    return np.array([text(value) for value in numbers.reshape(-1).tolist()], object).reshape(values.shape)


def _parsed(strings: Array, dtype: DType) -> Array:
    def number(text: str) -> float:
        if dtype.kind == "f":
            return float(text)
        return int(text) if text.strip().lstrip("+-").isdigit() else int(float(text))

    return np.array([number(text) for text in strings.flat], dtype).reshape(strings.shape)


@operator("Cast", 6)
def cast_to(x: Tensor, *, to: int, saturate: int = 1, round_mode: str = "up") -> Tensor:
    return cast(x, element_type(to), bool(saturate), round_mode)


@operator("CastLike", 15)
def cast_like(x: Tensor, like: Tensor, *, saturate: int = 1, round_mode: str = "up") -> Tensor:
    return cast(x, like.dtype, bool(saturate), round_mode)


def _width(dtype: DType) -> int:
    if dtype.kind in "bc":
        return 8 * dtype.itemsize
    return int((ml_dtypes.finfo if is_float(dtype) else ml_dtypes.iinfo)(dtype).bits)


def _encoded(x: Expr, dtype: DType) -> Expr:
    """The bits of an element, as an integer."""
    if not is_float(dtype):
        return x
    bits, width = call("float_bits", converted(x, dtype, saturate=False)), _width(dtype)
    if dtype.name in ("float32", "bfloat16", "float8_e8m0fnu"):
        return bits >> (_MANTISSA_BITS if width == 8 else 32 - width)
    form, size = _format_of(dtype), call("bits_float", bits & 0x7FFFFFFF)
    step, dropped = form.least_normal / 2**form.mantissa_bits, _MANTISSA_BITS - form.mantissa_bits
    rebias = 126 + int(log2(form.least_normal))
    normal = ((bits & 0x7FFFFFFF) >> dropped) - (rebias << form.mantissa_bits)
    code = select(size < form.least_normal, (size * (1 / step)).to(UINT), normal)
    if isinf(form.overflow):  # as in float32, infinities and NaNs have the greatest exponent
        special = ((bits >> dropped) | (1 << width) - (1 << form.mantissa_bits)) & (1 << width - 1) - 1
    else:
        special = _unsigned(int(np.array(form.of_nan, dtype).view(np.uint8)))
    return select(size <= form.largest, code, special) | (bits >> 31 << width - 1)


def _decoded(code: Expr, dtype: DType) -> Expr:
    if not is_float(dtype):
        return code
    width = _width(dtype)
    if dtype.name in ("float32", "bfloat16"):
        return call("bits_float", code.to(UINT) << 32 - width)
    every_value = np.arange(2**width, dtype=f"u{dtype.itemsize}").view(dtype)
    return constant(every_value)[code & 2**width - 1]


@operator("BitCast", 26)
def bit_cast(x: Tensor, *, to: int) -> Tensor:
    target = element_type(to)
    require(not target.hasobject and _width(target) == _width(x.dtype), f"{x.dtype} and {target} differ in width")
    if target == x.dtype:
        return x
    if any(each == np.float64 or not is_numeric(each) for each in (x.dtype, target)):
        if x.constant:
            return constant(x.numpy().copy().view(target))
        if not (current().target.doubles and is_numeric(x.dtype) and is_numeric(target)):
            raise UnsupportedError(f"this backend does not hold the 64 bits that {x.dtype} to {target} needs")
        if target == np.float64:
            return apply(lambda bits: call("words_double", bits, bits >> 32), x, dtype=target)
        return apply(lambda value: call("high_word", value).to(ULONG) << 32 | call("low_word", value), x, dtype=target)
    return apply(lambda value: _decoded(_encoded(value, x.dtype), target), x, dtype=target)
