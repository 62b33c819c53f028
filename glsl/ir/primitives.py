"""The scalar operations, each with its GLSL and the NumPy that folds it on constants.

A name in the GLSL that is not built in is a function in `lib/`. `codegen/wide.py` derives the forms for 64 bits.
"""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from math import erf
from typing import Any

import numpy as np

from texelrt.glsl.ir.kinds import BOOL, DOUBLE, FLOAT, UINT, Array, Kind


@dataclass(frozen=True)
class Primitive:
    glsl: str
    numpy: Callable[..., Any]
    takes: Kind | None = None  # the kind that arguments are cast to; by default their common one
    gives: Kind | None = None  # by default that of the arguments
    float_glsl: str | None = None
    bool_glsl: str | None = None

    def source(self, kind: Kind) -> str:
        """The format string for arguments of `kind`."""
        return (self.float_glsl if kind is FLOAT else self.bool_glsl if kind is BOOL else None) or self.glsl


def _truncating_divide(a: Array, b: Array) -> Any:
    return (a - np.fmod(a, b)) // b


def _power(base: Array, exponent: Array) -> Any:
    if base.dtype.kind == "f":
        return np.power(base, exponent)
    # With a negative exponent only 1 and -1 have a whole power.
    return np.power(base, np.abs(exponent)) * ((exponent >= 0) | (np.abs(base) == 1))


def _double_of_words(low: Array, high: Array) -> Any:
    return np.asarray(high.astype(np.uint64) << np.uint64(32) | low).view(np.float64)


def _float_function(glsl_name: str, numpy: Callable[..., Any]) -> Primitive:
    return Primitive(glsl_name + "({0})", numpy, FLOAT)


PRIMITIVES = {
    "add": Primitive("{0} + {1}", np.add),
    "sub": Primitive("{0} - {1}", np.subtract),
    "mul": Primitive("{0} * {1}", np.multiply),
    "div": Primitive("{0} / {1}", np.divide, FLOAT),
    "whole_div": Primitive("whole_div({0}, {1})", np.divide, FLOAT),  # exact where whole numbers divide evenly
    "neg": Primitive("-{0}", np.negative),
    "abs": Primitive("magnitude({0})", np.abs, float_glsl="abs({0})"),
    "min": Primitive("min({0}, {1})", np.minimum, float_glsl="min_nan({0}, {1})", bool_glsl="{0} && {1}"),
    "max": Primitive("max({0}, {1})", np.maximum, float_glsl="max_nan({0}, {1})", bool_glsl="{0} || {1}"),
    "pow": Primitive("integer_power({0}, {1})", _power, float_glsl="power({0}, {1})"),
    # Integer division by zero gives zero.
    "floor_div": Primitive("floor_div({0}, {1})", np.floor_divide, float_glsl="floor({0} / {1})"),
    "floor_mod": Primitive("floor_mod({0}, {1})", np.mod, float_glsl="floor_fmod({0}, {1})"),
    "trunc_div": Primitive("trunc_div({0}, {1})", _truncating_divide, float_glsl="trunc({0} / {1})"),
    "trunc_mod": Primitive("trunc_mod({0}, {1})", np.fmod, float_glsl="trunc_fmod({0}, {1})"),
    "less": Primitive("{0} < {1}", np.less, gives=BOOL, float_glsl="ordered({0}, {1}) && {0} < {1}"),
    "less_equal": Primitive("{0} <= {1}", np.less_equal, gives=BOOL, float_glsl="ordered({0}, {1}) && {0} <= {1}"),
    "equal": Primitive("{0} == {1}", np.equal, gives=BOOL, float_glsl="ordered({0}, {1}) && {0} == {1}"),
    "below": Primitive("{0} < {1}", np.less, gives=BOOL),  # never simplified, so its source suits every size
    "and": Primitive("{0} & {1}", np.bitwise_and, bool_glsl="{0} && {1}"),
    "or": Primitive("{0} | {1}", np.bitwise_or, bool_glsl="{0} || {1}"),
    "xor": Primitive("{0} ^ {1}", np.bitwise_xor, bool_glsl="{0} != {1}"),
    "not": Primitive("~{0}", np.invert, bool_glsl="!{0}"),
    "shift_left": Primitive("shift_left({0}, {1})", np.left_shift),
    "shift_right": Primitive("shift_right({0}, {1})", np.right_shift),
    "is_nan": Primitive("is_nan({0})", np.isnan, FLOAT, BOOL),
    "is_inf": Primitive("is_inf({0})", np.isinf, FLOAT, BOOL),
    "float_bits": Primitive("floatBitsToUint({0})", lambda x: x.astype(np.float32).view(np.uint32), FLOAT, UINT),
    "bits_float": Primitive("uintBitsToFloat({0})", lambda x: x.view(np.float32), UINT, FLOAT),
    "low_word": Primitive("unpackDouble2x32({0}).x", lambda x: x.view(np.uint64), DOUBLE, UINT),
    "high_word": Primitive("unpackDouble2x32({0}).y", lambda x: x.view(np.uint64) >> np.uint64(32), DOUBLE, UINT),
    "words_double": Primitive("packDouble2x32(uvec2({0}, {1}))", _double_of_words, UINT, DOUBLE),
    "floor": _float_function("floor", np.floor),
    "ceil": _float_function("ceil", np.ceil),
    "trunc": _float_function("trunc", np.trunc),
    "round": _float_function("roundEven", np.rint),
    "round_half": _float_function("round_half", lambda x: x.astype(np.float16)),
    "sealed": _float_function("sealed", np.asarray),
    "sealed_apart": _float_function("sealed_apart", np.asarray),
    "sqrt": _float_function("sqrt", np.sqrt),
    "exp": _float_function("exponential", np.exp),
    "expm1": _float_function("exp_minus_one", np.expm1),
    "log": _float_function("natural_log", np.log),
    "log1p": _float_function("log_one_plus", np.log1p),
    "sigmoid": _float_function("sigmoid", lambda x: 1 / (1 + np.exp(-x))),
    "tanh": _float_function("stable_tanh", np.tanh),
    "erf": _float_function("error_function", np.vectorize(erf, otypes=[np.float64])),
    "sin": _float_function("sine", np.sin),
    "cos": _float_function("cosine", np.cos),
    "tan": _float_function("tangent", np.tan),
    "asin": _float_function("arc_sine", np.arcsin),
    "acos": _float_function("arc_cosine", np.arccos),
    "atan": _float_function("arc_tangent", np.arctan),
    "sinh": _float_function("hyperbolic_sine", np.sinh),
    "cosh": _float_function("hyperbolic_cosine", np.cosh),
    "asinh": _float_function("area_sine", np.arcsinh),
    "acosh": _float_function("area_cosine", np.arccosh),
    "atanh": _float_function("area_tangent", np.arctanh),
}
