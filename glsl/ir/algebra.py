"""Constructors of expressions. They promote kinds, track integer bounds and simplify indices and conditions."""

from __future__ import annotations

from collections.abc import Iterable, Mapping, Sequence
from functools import reduce

import numpy as np

from texelrt.glsl.ir import index
from texelrt.glsl.ir.expr import Expr, Operand, const, node, postorder
from texelrt.glsl.ir.kinds import BOOL, DEVICE_RANGES, DOUBLE, FLOAT, INDEX, ULONG, WIDE_RANGES, Kind
from texelrt.glsl.ir.primitives import PRIMITIVES
from texelrt.glsl.ir.sizes import Dim, at_most, greatest, hint, least, same_shape

TRUE, FALSE = const(1, BOOL), const(0, BOOL)

_LOGICAL = frozenset({"and", "or", "xor", "not", "equal", "min", "max"})


def _kind(operand: Operand) -> Kind:
    if isinstance(operand, Expr):
        return operand.kind
    if isinstance(operand, bool | np.bool_):
        return BOOL
    return INDEX if isinstance(operand, int | Dim | np.integer) else FLOAT


def lift(operand: Operand) -> Expr:
    """A Python number as an expression."""
    return operand if isinstance(operand, Expr) else const(operand, _kind(operand))


def cast(operand: Operand, kind: Kind) -> Expr:
    """Floats truncate towards zero, and integers wrap."""
    x = operand if isinstance(operand, Expr) else const(operand, _kind(operand))
    if x.kind is kind:
        return x
    if kind is BOOL:
        return call("not", call("equal", x, 0))
    if x.op == "const" and not x.sized and (kind >= FLOAT or x.kind < FLOAT) and x.kind is not DOUBLE:
        lo, hi = WIDE_RANGES.get(kind) or DEVICE_RANGES[kind]
        return const(x.value if kind is INDEX or kind >= FLOAT else (x.value - lo) % (hi - lo + 1) + lo, kind)
    if kind >= FLOAT:
        return node("cast", kind, (x,))
    if x.kind >= FLOAT:
        return node("cast", kind, (x,), None, WIDE_RANGES.get(kind))
    if x.op == "cast" and x.args[0].kind is kind is INDEX and same_shape((x.lo, x.hi), (x.args[0].lo, x.args[0].hi)):
        return x.args[0]
    return node("cast", kind, (x,), None, _fitted(kind, x.lo, x.hi))


def may_be_wide(kind: Kind, lo: int, hi: int) -> bool:
    """Whether it is a 64-bit kind, and the bounds do not prove that 32 bits suffice. It records no guard."""
    return kind in WIDE_RANGES and not (at_most(DEVICE_RANGES[kind][0], lo) and at_most(hi, DEVICE_RANGES[kind][1]))


def _fitted(kind: Kind, lo: int, hi: int) -> tuple[int, int]:
    """The bounds that remain once a result that left its kind's range has wrapped."""
    bottom, top = WIDE_RANGES.get(kind) or DEVICE_RANGES[kind]
    if kind is INDEX:
        return lo, hi
    # The whole range is always right, so only bounds that typically fit are worth a guard.
    fits = hint(1 - lo) <= 1 - bottom and hint(hi) <= top and bottom <= lo and hi <= top
    return (lo, hi) if fits else (bottom, top)


def select(condition: Operand, if_true: Operand, if_false: Operand) -> Expr:
    """Both sides are computed, so the side not taken may load out of range or be NaN."""
    kind = max(_kind(if_true), _kind(if_false))
    test, a, b = cast(condition, BOOL), cast(if_true, kind), cast(if_false, kind)
    if test.op == "const" or a is b:
        return b if test is FALSE else a
    return node("select", kind, (test, a, b), None, (least(a.lo, b.lo), greatest(a.hi, b.hi)))


def call(name: str, *operands: Operand) -> Expr:
    """Apply one of `PRIMITIVES`."""
    primitive = PRIMITIVES[name]
    if len(operands) == 2 and primitive.takes is None is primitive.gives:
        a, b = operands
        if type(a) is Expr and type(b) is Expr and a.kind is FLOAT is b.kind:  # the commonest case by far
            return node(name, FLOAT, (a, b))
    kind = primitive.takes or max(map(_kind, operands))
    if kind is BOOL and name not in _LOGICAL:
        kind = INDEX
    elif primitive.takes is FLOAT and name != "float_bits" and DOUBLE in map(_kind, operands):
        kind = DOUBLE
    args = tuple([x if isinstance(x, Expr) and x.kind is kind else cast(x, kind) for x in operands])
    simple = _simplify_index(name, *args) if kind is INDEX else _simplify_logic(name, *args) if kind is BOOL else None
    if simple is not None:
        return simple
    if primitive.gives is not None or kind in (FLOAT, BOOL, DOUBLE):
        return node(name, kind if primitive.gives is None else primitive.gives, args)
    return node(name, kind, args, None, _integer_bounds(name, kind, args[0], args[-1]))


def _integer_bounds(name: str, kind: Kind, a: Expr, b: Expr) -> tuple[int, int]:
    if name == "add":
        return _fitted(kind, a.lo + b.lo, a.hi + b.hi)
    if name == "sub":
        return _fitted(kind, a.lo - b.hi, a.hi - b.lo)
    if name == "mul":
        corners = (a.lo * b.lo, a.lo * b.hi, a.hi * b.lo, a.hi * b.hi)
        if at_most(0, a.lo) and at_most(0, b.lo):
            return _fitted(kind, corners[0], corners[3])
        return _fitted(kind, reduce(least, corners), reduce(greatest, corners))
    if name == "min":
        return least(a.lo, b.lo), least(a.hi, b.hi)
    if name == "max":
        return greatest(a.lo, b.lo), greatest(a.hi, b.hi)
    if name == "abs":
        return _fitted(kind, 0, greatest(-a.lo, a.hi))
    if name == "and" and at_most(0, b.lo):
        return 0, b.hi
    if name == "floor_mod" and at_most(1, b.lo):
        return 0, b.hi - 1
    if name in ("floor_div", "trunc_div") and at_most(0, b.lo):
        return least(a.lo, 0), greatest(a.hi, 0)
    if name in ("floor_div", "trunc_div"):
        return _fitted(kind, least(least(a.lo, -a.hi), 0), greatest(greatest(a.hi, -a.lo), 0))
    lo, hi = DEVICE_RANGES[kind]
    stays_narrow = name not in ("pow", "shift_left") and not (name == "not" and kind is ULONG)
    return (
        (lo, hi)
        if stays_narrow and lo <= least(a.lo, b.lo) and greatest(a.hi, b.hi) <= hi
        else WIDE_RANGES.get(kind, (lo, hi))
    )


def _simplify_index(name: str, a: Expr, b: Expr | None = None) -> Expr | None:
    if b is None:
        return None
    if name == "add":
        return index.linear(((a, 1), (b, 1)))
    if name == "sub":
        return index.linear(((a, 1), (b, -1)))
    if name == "mul" and "const" in (a.op, b.op):
        return index.linear([(a, b.value) if b.op == "const" else (b, a.value)])
    if name in ("floor_div", "floor_mod") and b.op == "const" and b.value > 0:
        return index.divide(a, b.value)[name == "floor_mod"]
    if name in ("less", "less_equal"):
        return index.negative(index.linear(((a, 1), (b, -1)), -(name == "less_equal")))
    if name == "equal" and (a is b or at_most(a.hi + 1, b.lo) or at_most(b.hi + 1, a.lo)):
        return const(a is b, BOOL)
    if name in ("min", "max") and (at_most(a.hi, b.lo) or at_most(b.hi, a.lo)):
        return a if at_most(a.hi, b.lo) == (name == "min") else b
    return None


def _simplify_logic(name: str, a: Expr, b: Expr | None = None) -> Expr | None:
    if b is None:
        return const(not a.value, BOOL) if a.op == "const" else a.args[0] if a.op == "not" else None
    if name in ("and", "or"):
        neutral = TRUE if name == "and" else FALSE
        for fixed, other in ((a, b), (b, a)):
            if fixed.op == "const":
                return other if fixed is neutral else fixed
    return None


def rebuild(original: Expr, args: Sequence[Expr]) -> Expr:
    """`original`'s operation on other arguments. Loads, loops and variables are the caller's to handle."""
    op = original.op
    if op == "linear":
        return index.linear(zip(args, original.value[0]), original.value[1])
    if op in ("quotient", "remainder"):
        return index.divide(args[0], original.value)[op == "remainder"]
    if op == "select":
        return select(*args)
    if op == "cast":
        return cast(args[0], original.kind)
    return call(op, *args) if args else original


def substitute(roots: Sequence[Expr], values: Mapping[Expr, Expr]) -> tuple[Expr, ...]:
    """`roots`, which neither load nor loop, with `values` in place of their variables."""
    results = dict(values)
    for item in postorder(roots):
        if item not in values:
            results[item] = rebuild(item, [results[arg] for arg in item.args])
    return tuple(results[root] for root in roots)


def minimum(a: Operand, b: Operand) -> Expr:
    """NaN if either is."""
    return call("min", a, b)


def maximum(a: Operand, b: Operand) -> Expr:
    """NaN if either is."""
    return call("max", a, b)


def clamp(x: Operand, lo: Operand, hi: Operand) -> Expr:
    return minimum(maximum(x, lo), hi)


def all_of(conditions: Iterable[Expr]) -> Expr:
    return reduce(Expr.__and__, conditions, TRUE)


def inside(indices: Sequence[Expr], shape: Sequence[int]) -> Expr:
    """Whether `indices` address an element of `shape`."""
    return all_of((position >= 0) & (position < extent) for position, extent in zip(indices, shape))


def pick(position: Expr, choices: Sequence[Operand]) -> Expr:
    """`choices[position]`, for a few choices."""
    result = lift(choices[-1])
    for number in reversed(range(len(choices) - 1)):
        result = select(position <= number, choices[number], result)
    return result
