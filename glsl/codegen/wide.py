"""Values of 64 bits in shaders: doubles, and integers as pairs of 32-bit words with the low one first.

An integer is a pair only where its bounds do not prove that one word holds it.
"""

from __future__ import annotations

import re
from functools import cache

from texelrt.glsl.codegen import library
from texelrt.glsl.codegen.source import number
from texelrt.glsl.ir.algebra import call, may_be_wide
from texelrt.glsl.ir.expr import Expr, node, postorder
from texelrt.glsl.ir.kinds import DOUBLE, FLOAT, INT, LONG, UINT, ULONG, WIDE_RANGES, kind_of
from texelrt.glsl.ir.primitives import PRIMITIVES
from texelrt.glsl.ir.tensor import Tensor
from texelrt.glsl.ir.tracing import current

TYPES = {LONG: "ivec2", ULONG: "uvec2", DOUBLE: "double"}

_PAIRS = ("ivec2", "uvec2")
_ON_BOTH_WORDS = frozenset({"and", "or", "xor", "not", "equal"})  # GLSL's own operators do these
_CALLED = re.compile(r"\w+(?=\()")
_CONVERSIONS = {
    ("int", "ivec2"): "pair_extend({0})",
    ("int", "uvec2"): "uvec2(pair_extend({0}))",
    ("uint", "ivec2"): "ivec2(int({0}), 0)",
    ("uint", "uvec2"): "uvec2({0}, 0u)",
    ("bool", "ivec2"): "ivec2(int({0}), 0)",
    ("bool", "uvec2"): "uvec2(uint({0}), 0u)",
    ("float", "ivec2"): "ivec2(float_to_pair({0}, 63))",
    ("float", "uvec2"): "float_to_pair({0}, 64)",
    ("double", "ivec2"): "ivec2(double_to_pair({0}, 63))",
    ("double", "uvec2"): "double_to_pair({0}, 64)",
    ("double", "uint"): "double_to_pair({0}, 64).x",
    **{(pair, word): word + "({0}.x)" for pair in _PAIRS for word in ("int", "uint")},
    **{(pair, "float"): "pair_to_float({0})" for pair in _PAIRS},
    **{(integer, "double"): "to_double({0})" for integer in ("int", "uint", *_PAIRS)},
}


def is_narrow(tensor: Tensor) -> bool:
    """Whether it holds integers whose low words say all."""
    kind = kind_of(tensor.dtype)
    return kind in WIDE_RANGES and not may_be_wide(kind, *tensor.bounds)


def of_words(tensor: Tensor, low: Expr, high: Expr) -> Expr:
    """An element of a tensor that is stored in pairs."""
    kind = kind_of(tensor.dtype)
    if kind is FLOAT:
        return call("words_double", low, high)
    if is_narrow(tensor):
        return low.to(INT if kind is LONG else UINT).to(kind)
    return high.to(kind) << 32 | low.to(UINT).to(kind)


def words_of(tensor: Tensor, element: Expr) -> tuple[Expr, Expr]:
    """The reverse of `of_words`."""
    kind = kind_of(tensor.dtype)
    if kind is FLOAT:
        return call("low_word", element), call("high_word", element)
    return element, element.to(kind) >> 32


def in_doubles(tensor: Tensor, body: Expr) -> Expr:
    """A body with doubles for its floats. The result is rounded to the tensor's own type."""
    results: dict[Expr, Expr] = {}
    for item in postorder([body]):
        kind, args = DOUBLE if item.kind is FLOAT else item.kind, tuple(results[arg] for arg in item.args)
        results[item] = node(item.op, kind, args, item.value, (item.lo, item.hi))
    return results[body].to(FLOAT) if body.kind is FLOAT and tensor.dtype.char != "d" else results[body]


def type_of(item: Expr) -> str | None:
    """None for a value of 32 bits."""
    is_pair = may_be_wide(item.kind, item.lo, item.hi) and current().target.wide_integers
    return TYPES[item.kind] if is_pair or item.kind is DOUBLE else None


def constant(item: Expr) -> str:
    if item.kind is DOUBLE:
        return number(item.value, DOUBLE)
    return converted(f"uvec2({item.value % 2**32:#x}u, {(item.value >> 32) % 2**32:#x}u)", "uvec2", TYPES[item.kind])


def converted(value: str, source: str, target: str) -> str:
    """From one of GLSL's types to another, as `algebra.cast` has it."""
    return value if source == target else _CONVERSIONS.get((source, target), target + "({0})").format(value)


@cache
def form(primitive: str, operands: str) -> str:
    """The format string of a primitive. `lib/` has `pair_<primitive>`, and `double_<function>` for one on floats."""
    single = PRIMITIVES[primitive]
    if operands in _PAIRS and primitive not in _ON_BOTH_WORDS:
        return f"pair_{primitive}({{0}}{', {1}' * ('{1}' in single.glsl)})"
    if operands != "double":
        return single.glsl
    return _CALLED.sub(lambda name: "double_" * library.defines(f"double_{name[0]}") + name[0], single.source(FLOAT))
