"""Scalar expressions: an immutable, interned DAG, so equal subexpressions are one object."""

from __future__ import annotations

from collections.abc import Callable, Iterable
from functools import lru_cache
from typing import Any, NoReturn, TypeAlias

from texelrt.glsl.ir.interning import Interner
from texelrt.glsl.ir.kinds import DEVICE_RANGES, FLOAT, INDEX, UINT, WIDE_RANGES, Kind
from texelrt.glsl.ir.sizes import Dim, is_free, is_literal
from texelrt.glsl.ir.tracing import current

Operand: TypeAlias = "Expr | int | float | bool"


class Expr:
    """One node. `op` is a primitive's name or one of these:

    const   `value` is the number; that of an index may be a `Dim`, as may extents, coefficients and divisors
    var     `value` is (name, extent); a loop variable's name is its nesting level
    linear  an index: `value` is (coefficients of `args`, constant)
    quotient, remainder  of the index `args[0]` by the positive number `value`, rounded down
    select  `args[1]` if `args[0]`, and otherwise `args[2]`
    load    `value` is a tensor and `args` are its indices
    reduce  `value` combines `args[1]` over the loop variable `args[0]`
    cast    `args[0]` in this node's kind
    parameter  `value` is a name in a kernel's template
    operand  in attention's score: a load of the kernel's input number `value`
    clamp_offset  after lowering: `args[0]`, kept within 0..`args[1]`
    fetch   after lowering: the texel at offset `args[0]` of input number `value`
    lane    after lowering: component `args[1]` of the texel `args[0]`
    products  after lowering: `args[0] * args[1] + args[2] * args[3] + ...`

    `==` is identity; compare values with `eq` and `ne`. On integers `//` and `%` round down, as in Python.
    """

    __slots__ = ("__weakref__", "args", "hi", "kind", "lo", "loads", "loops", "op", "sized", "value")

    op: str
    kind: Kind
    args: tuple[Expr, ...]
    value: Any
    lo: int  # inclusive bounds of an integer, which may be formulas
    hi: int
    loops: int  # a bit for each loop level that this depends on
    loads: bool  # whether a load or a loop lies below
    sized: bool  # whether a free size lies below, loaded tensors aside

    def __bool__(self) -> NoReturn:
        raise TypeError("an expression has no truth value while tracing; use select()")

    def __repr__(self) -> str:
        return f"{self.op}({', '.join(repr(part) for part in (self.value, *self.args) if part is not None)})"

    def __add__(self, other: Operand) -> Expr:
        return algebra.call("add", self, other)

    def __radd__(self, other: Operand) -> Expr:
        return algebra.call("add", other, self)

    def __sub__(self, other: Operand) -> Expr:
        return algebra.call("sub", self, other)

    def __rsub__(self, other: Operand) -> Expr:
        return algebra.call("sub", other, self)

    def __mul__(self, other: Operand) -> Expr:
        return algebra.call("mul", self, other)

    def __rmul__(self, other: Operand) -> Expr:
        return algebra.call("mul", other, self)

    def __truediv__(self, other: Operand) -> Expr:
        return algebra.call("div", self, other)

    def __rtruediv__(self, other: Operand) -> Expr:
        return algebra.call("div", other, self)

    def __floordiv__(self, other: Operand) -> Expr:
        return algebra.call("floor_div", self, other)

    def __mod__(self, other: Operand) -> Expr:
        return algebra.call("floor_mod", self, other)

    def __neg__(self) -> Expr:
        return algebra.call("neg", self) if self.kind is FLOAT else 0 - self

    def __lt__(self, other: Operand) -> Expr:
        return algebra.call("less", self, other)

    def __le__(self, other: Operand) -> Expr:
        return algebra.call("less_equal", self, other)

    def __gt__(self, other: Operand) -> Expr:
        return algebra.call("less", other, self)

    def __ge__(self, other: Operand) -> Expr:
        return algebra.call("less_equal", other, self)

    def eq(self, other: Operand) -> Expr:
        return algebra.call("equal", self, other)

    def ne(self, other: Operand) -> Expr:
        return ~self.eq(other)

    def __and__(self, other: Operand) -> Expr:
        return algebra.call("and", self, other)

    def __or__(self, other: Operand) -> Expr:
        return algebra.call("or", self, other)

    def __xor__(self, other: Operand) -> Expr:
        return algebra.call("xor", self, other)

    def __invert__(self) -> Expr:
        return algebra.call("not", self)

    def __lshift__(self, other: Operand) -> Expr:
        return algebra.call("shift_left", self, other)

    def __rshift__(self, other: Operand) -> Expr:
        return algebra.call("shift_right", self, other)

    def to(self, kind: Kind) -> Expr:
        return algebra.cast(self, kind)


_interned: Interner[Expr] = Interner()


def node(
    op: str, kind: Kind, args: tuple[Expr, ...] = (), value: Any = None, bounds: tuple[int, int] | None = None
) -> Expr:
    """The one node with these parts, unsimplified."""
    # As text, -0.0 differs from 0.0 and NaN equals itself.
    key = (op, kind, args, value.hex() if type(value) is float else value)
    entry = _interned.entries.get(key)
    if entry is not None and (found := entry()) is not None:
        return found
    made = Expr()
    made.op, made.kind, made.args, made.value = op, kind, args, value
    made.lo, made.hi = bounds or DEVICE_RANGES[kind]
    loops, loads = 0, op == "load"
    sized = type(made.hi) is Dim or type(value) is Dim or (op == "linear" and is_free(*value[0], value[1]))
    for arg in args:
        loops |= arg.loops
        loads = loads or arg.loads
        sized = sized or arg.sized
    if op == "reduce":
        loops, loads = loops & ~args[0].loops, True
    elif op == "var" and type(value[0]) is int:
        loops = 1 << value[0]
    made.loops, made.loads, made.sized = loops, loads, sized
    return _interned.add(key, made)


def const(value: float, kind: Kind = INDEX) -> Expr:
    if type(value) is Dim:
        if kind in WIDE_RANGES and current().target.wide_integers and not -(2**31) <= value < 2**31:
            return _integer(int(value), kind)  # no uniform holds it
        if kind is UINT and value > DEVICE_RANGES[INDEX][1]:  # uniforms are signed, and the cast wraps it back
            value -= 2**32
        return algebra.cast(node("const", INDEX, (), value, (value, value)), kind)
    if kind >= FLOAT:
        return node("const", kind, (), float(value))
    return _integer(int(value), kind)


@lru_cache(maxsize=1024)
def _integer(number: int, kind: Kind) -> Expr:
    return node("const", kind, (), number, (number, number))


def variable(name: str | int, extent: int) -> Expr:
    """An index from 0 up to `extent`."""
    # The cache must not keep a trace's formulas alive.
    return _variable(name, extent) if type(extent) is Dim else _cached_variable(name, extent)


def _variable(name: str | int, extent: int) -> Expr:
    return ZERO if is_literal(extent, 1) else node("var", INDEX, (), (name, extent), (0, extent - 1))


_cached_variable = lru_cache(maxsize=1024)(_variable)

ZERO = const(0)


def postorder(roots: Iterable[Expr], descend: Callable[[Expr], bool] | None = None) -> list[Expr]:
    """Each node once, after its arguments. A node that `descend` refuses is listed without them."""
    order: list[Expr] = []
    seen: set[Expr] = set()
    parents: list[Expr] = []
    pending = [iter(roots)]  # what is left of the roots, and of each parent's arguments
    while pending:
        for item in pending[-1]:
            if item not in seen:
                seen.add(item)
                if item.args and (descend is None or descend(item)):
                    parents.append(item)
                    pending.append(iter(item.args))
                    break
                order.append(item)
        else:
            pending.pop()
            if parents:
                order.append(parents.pop())
    return order


from texelrt.glsl.ir import algebra  # noqa: E402 - the operators above are shorthand for its constructors
