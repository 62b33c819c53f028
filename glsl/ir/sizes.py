"""Sizes as formulas. A `Dim` stands wherever an int does, and a plan holds for all sizes that meet its guards.

Arithmetic on a `Dim` gives a formula. Branching on one records a guard, unless the outcome is certain, and using it as
a plain number (`int`, `range`, NumPy) pins it. So code that knows nothing of `Dim` is right, and at worst costs a plan.

To decide without a guard, ask `at_most` or `same`, which say what is certain, or read `hint`. These are for choices
where the other outcome would be right too: simplifying, fusing, picking a kernel.
"""

from __future__ import annotations

import operator
from collections.abc import Callable, Sequence
from math import gcd, prod
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from texelrt.glsl.ir import polynomials
from texelrt.glsl.ir.polynomials import Atom, Operation, Polynomial, plus, times

LARGEST_SIZE = 2**31 - 1
_UNBOUNDED = 2**100
_DEEPEST_PROOF = 6

# For the type checker a Dim is an int. At run time it must not be, or NumPy and `range` would take its value unseen.
if TYPE_CHECKING:
    _Number = int
else:
    _Number = object


class Guard(NamedTuple):
    """What a trace took for granted: `size` is within lo..hi or, if `excludes`, is not lo."""

    size: Dim
    lo: int | None
    hi: int | None
    excludes: bool
    origin: str  # the node that asked


class Dim(_Number):
    """Equal formulas are one object, and hash by identity: a set of sizes may hold two of the same value."""

    __array_ufunc__ = None  # so that a NumPy scalar on the left defers to these operators

    terms: Polynomial
    owner: FreeSizes
    serial: int  # its place in the owner's `by_serial`
    value: int  # in the run that is being traced
    hint: int  # in the first run of its plan

    def __hash__(self) -> int:
        return id(self) >> 4

    def __repr__(self) -> str:
        """For messages, so it pins nothing."""
        return str(self.value)

    def __format__(self, specification: str) -> str:
        return format(self.value, specification)

    def __index__(self) -> int:
        self.owner.is_zero(self - self.value)
        return self.value

    def __int__(self) -> int:
        return self.__index__()

    def __float__(self) -> float:
        return float(self.__index__())

    def __bool__(self) -> bool:
        return not self.owner.is_zero(self)

    def bit_length(self) -> int:
        return self.__index__().bit_length()

    def __neg__(self) -> int:
        return self.owner.size(plus({}, self.terms, -1))

    def __abs__(self) -> int:
        return greatest(self, -self)


def _terms(size: int) -> Polynomial:
    return size.terms if type(size) is Dim else {(): size} if size else {}


def _install(name: str, on_sizes: Callable[[FreeSizes, int, int], Any] | None, reflects: bool = True) -> None:
    """Give `Dim` a binary operator. With a float, or without `on_sizes`, it pins."""
    plain = getattr(operator, f"__{name}__", divmod)

    def apply(dim: Dim, other: Any, swapped: bool) -> Any:
        if type(other) is not int and type(other) is not Dim:
            if isinstance(other, int | np.integer):
                other = int(other)
            elif not isinstance(other, float | np.floating | np.ndarray):
                return NotImplemented
        a, b = (other, dim) if swapped else (dim, other)
        if on_sizes is not None and type(other) in (int, Dim):
            return on_sizes(dim.owner, a, b)
        return plain(*[int(each) if type(each) is Dim else each for each in (a, b)])

    setattr(Dim, f"__{name}__", lambda dim, other: apply(dim, other, False))
    if reflects:
        setattr(Dim, f"__r{name}__", lambda dim, other: apply(dim, other, True))


_install("add", lambda sizes, a, b: sizes.size(plus(_terms(a), _terms(b))))
_install("sub", lambda sizes, a, b: sizes.size(plus(_terms(a), _terms(b), -1)))
_install("mul", lambda sizes, a, b: sizes.size(times(_terms(a), _terms(b))))
_install("floordiv", lambda sizes, a, b: sizes.floor(a, b))
_install("mod", lambda _, a, b: a - a // b * b)
_install("divmod", lambda _, a, b: (a // b, a % b))
_install("eq", lambda sizes, a, b: a is b or sizes.is_zero(a - b), reflects=False)
_install("ne", lambda sizes, a, b: a is not b and not sizes.is_zero(a - b), reflects=False)
_install("ge", lambda sizes, a, b: sizes.is_natural(a - b), reflects=False)
_install("gt", lambda sizes, a, b: sizes.is_natural(a - b - 1), reflects=False)
_install("le", lambda sizes, a, b: sizes.is_natural(b - a), reflects=False)
_install("lt", lambda sizes, a, b: sizes.is_natural(b - a - 1), reflects=False)
for _name in ("truediv", "pow", "lshift", "rshift", "and", "or", "xor"):
    _install(_name, None)


class FreeSizes:
    """The formulas of one trace, and the guards that it has recorded. `origin` gives the node being traced."""

    def __init__(self, origin: Callable[[], str] = str) -> None:
        self.guards: list[Guard] = []
        self.by_serial: list[int] = []
        self.memo: dict[tuple[int, ...], Any] = {}  # the variables of each free shape, until the trace ends
        self._origin: Callable[[], str] | None = origin
        self._dims: dict[frozenset[Any], Dim] = {}
        self._atoms: dict[tuple[Any, ...], Dim] = {}
        self._atom_count = 0
        self._bounds: dict[int, tuple[int, int]] = {}  # that guards give a formula without constant or common factor
        self._excluded: set[tuple[int, int]] = set()
        self._proven: set[int] = set()
        self._unproven: set[int] = set()  # until the next guard

    def close(self) -> None:
        """The trace has ended. A later guard would be checked by no plan, so asking for one is an error."""
        self._origin, self._proven, self._unproven, self.memo = None, set(), set(), {}

    def symbol(self, position: int, value: int, hint: int, least: int = 0) -> int:
        """The run's size number `position`. The plan holds only while it is at least `least`."""
        size = self._new_atom("symbol", (position,), value, hint, -_UNBOUNDED, _UNBOUNDED)
        self._narrow(size, least, LARGEST_SIZE)
        return size

    def expect(self, position: int, size: int) -> None:
        """The plan holds only while the run's size number `position` is `size`, as it is now."""
        value = value_of(size)
        self.is_zero(self._new_atom("symbol", (position,), value, value, -_UNBOUNDED, _UNBOUNDED) - size)

    def fixed(self, value: int) -> int:
        return self._new_atom("fixed", (), value, value, value, value)

    def real(self, function: Callable[..., int], operands: Sequence[int]) -> int:
        """`function` of the operands' values, which each run calls."""
        value = function(*map(value_of, operands))
        try:
            hinted = function(*[each.hint if type(each) is Dim else each for each in operands])
        except (ArithmeticError, ValueError):
            hinted = value
        return self._new_atom("real", (function, *operands), value, hinted, -_UNBOUNDED, _UNBOUNDED)

    def size(self, terms: Polynomial) -> int:
        if not terms or (len(terms) == 1 and () in terms):
            return terms.get((), 0)
        key = frozenset(terms.items())
        dim = self._dims.get(key)
        if dim is None:
            dim = self._dims[key] = Dim()
            dim.terms, dim.owner, dim.serial = terms, self, len(self.by_serial)
            self.by_serial.append(dim)
            dim.value = sum(factor * prod([atom.value for atom in atoms]) for atoms, factor in terms.items())
            dim.hint = sum(factor * prod([atom.hint for atom in atoms]) for atoms, factor in terms.items())
        return dim

    def floor(self, a: int, b: int) -> int:
        if b <= 0:
            return -a // -b if b else value_of(a) // 0
        if type(b) is Dim:
            whole = exact_quotient(a, b)
            return self._floor_atom(a, b) if whole is None else whole
        terms = _terms(a)
        carry, constant = divmod(terms.get((), 0), b)
        whole = self.size({atoms: factor // b for atoms, factor in terms.items() if atoms and factor % b == 0}) + carry
        rest = {atoms: factor for atoms, factor in terms.items() if atoms and factor % b}
        if not rest:
            return whole
        common = gcd(b, *rest.values())
        varying, constant, b = (
            self.size(rest) if common == 1 else self.size(rest) // common,
            constant // common,
            b // common,
        )
        leading = max(rest, key=polynomials.rank)
        if rest[leading] < 0:
            return whole - (b - 1 - constant - varying) // b
        if rest == {leading: common} and len(leading) == 1 and leading[0].op == "floor":
            inner, divisor = leading[0].args
            if type(divisor) is int:
                nested: int = (inner + constant * divisor) // (divisor * b)
                return whole + nested
        return whole + self._floor_atom(varying + constant, b)

    def extreme(self, op: Operation, a: int, b: int) -> int:
        if (op, b, a) in self._atoms:
            a, b = b, a
        if (op, a, b) not in self._atoms:
            choose = min if op == "min" else max
            parts = [(value_of(each), each.hint if type(each) is Dim else each, *self.bounds(each)) for each in (a, b)]
            self._atoms[op, a, b] = self._new_atom(op, (a, b), *map(choose, *parts))
        return self._atoms[op, a, b]

    def _floor_atom(self, a: int, b: int) -> int:
        if ("floor", a, b) not in self._atoms:
            (lo, hi), (least, most) = self.bounds(a), self.bounds(b)
            corners = [each // divisor for each in (lo, hi) for divisor in (max(least, 1), most)]
            values = value_of(a) // value_of(b), (a.hint if type(a) is Dim else a) // hint(b)
            self._atoms["floor", a, b] = self._new_atom("floor", (a, b), *values, min(corners), max(corners))
        return self._atoms["floor", a, b]

    def _new_atom(self, op: Operation, args: tuple[Any, ...], *numbers: int) -> Dim:
        self._atom_count += 1
        dim = self.size({(Atom(op, args, self._atom_count, *numbers),): 1})
        assert type(dim) is Dim
        return dim

    def is_natural(self, size: int) -> bool:
        """Whether it is at least 0, with a guard unless that is certain."""
        if type(size) is not Dim:
            return size >= 0
        certain = size if size.value >= 0 else -1 - size
        if not self.proves(certain):
            self._narrow(certain, 0, None)
        return size.value >= 0

    def is_zero(self, size: int) -> bool:
        """With a guard unless it is certain."""
        if type(size) is not Dim:
            return size == 0
        if size.value == 0:
            if not (self.proves(size) and self.proves(-size)):
                self._narrow(size, 0, 0)
            return True
        away = size if size.value > 0 else -size
        if self.proves(away):
            return not self.is_natural(away - 1)
        core, factor, constant = self._split(size)
        if constant % factor == 0 and (core, -constant // factor) not in self._excluded:
            self._excluded.add((core, -constant // factor))
            self._record(core, -constant // factor, None, excludes=True)
        return False

    def bounds(self, size: int) -> tuple[int, int]:
        if type(size) is not Dim:
            return size, size
        core, factor, constant = self._split(size)
        lo, hi = polynomials.interval(core.terms)
        least, most = self._bounds.get(core, (lo, hi))
        ends = max(lo, least) * factor + constant, min(hi, most) * factor + constant
        return min(ends), max(ends)

    def proves(self, size: int, depth: int = _DEEPEST_PROOF) -> bool:
        """Whether it is certainly at least 0. Not every truth is found."""
        if type(size) is not Dim:
            return size >= 0
        if size.value < 0:
            return False
        if size in self._proven or size in self._unproven:
            return size in self._proven
        holds = (
            self.bounds(size)[0] >= 0
            or polynomials.grows_from_zero(size.terms)
            or (depth > 0 and self._proves_without_newest_atom(size, depth - 1))
        )
        (self._proven if holds else self._unproven).add(size)
        return holds

    def _proves_without_newest_atom(self, size: Dim, depth: int) -> bool:
        """A quotient or an extreme is replaced by what bounds it on the side that could make `size` negative."""
        atoms = [atom for atoms in size.terms for atom in atoms if atom.op in ("floor", "min", "max")]
        if not atoms:
            return False
        atom = max(atoms, key=lambda each: each.order)
        factor, rest = map(self.size, polynomials.around(size.terms, atom))
        rises = self.proves(factor, depth)
        if not rises and not self.proves(-factor, depth):
            return False
        if atom.op != "floor":
            needed = all if rises == (atom.op == "min") else any
            return needed(self.proves(factor * each + rest, depth) for each in atom.args)
        dividend, divisor = atom.args
        if self.proves(factor * (dividend - (divisor - 1) * rises) + (rest + 1) * divisor - 1, depth):
            return True
        return self.proves(factor * (atom.lo if rises else atom.hi) + rest, depth)

    def _split(self, size: Dim) -> tuple[Dim, int, int]:
        """(core, factor, constant) such that it is core * factor + constant, with one core for all such sizes."""
        terms = dict(size.terms)
        constant = terms.pop((), 0)
        factor = gcd(*terms.values()) * (1 if terms[max(terms, key=polynomials.rank)] > 0 else -1)
        core = self.size({atoms: coefficient // factor for atoms, coefficient in terms.items()})
        assert type(core) is Dim
        return core, factor, constant

    def _narrow(self, size: int, least: int, most: int | None) -> None:
        assert type(size) is Dim
        core, factor, constant = self._split(size)
        ends = [None if end is None else end - constant for end in (least, most)]
        first, last = ends if factor > 0 else ends[::-1]
        lo, hi = None if first is None else -(-first // factor), None if last is None else last // factor
        self._record(core, lo, hi, excludes=False)
        before = self.bounds(core)
        after = self._bounds[core] = (
            before[0] if lo is None else max(lo, before[0]),
            before[1] if hi is None else min(hi, before[1]),
        )
        (atoms, *others) = core.terms
        if not others and len(atoms) == 1:
            atoms[0].lo, atoms[0].hi = after
        self._unproven.clear()

    def _record(self, core: Dim, lo: int | None, hi: int | None, excludes: bool) -> None:
        assert self._origin is not None, "a size was branched on after its trace had ended"
        self.guards.append(Guard(core, lo, hi, excludes, self._origin()))


def value_of(size: int) -> int:
    """Its value in the run being traced, with no guard. Nothing in a plan may depend on it."""
    return size.value if type(size) is Dim else size


def hint(size: int) -> int:
    """A typical value of a positive size, for choices that only speed depends on."""
    return max(1, size.hint) if type(size) is Dim else size


def is_free(*sizes: int) -> bool:
    return Dim in map(type, sizes)


def is_literal(size: int, number: int) -> bool:
    """Whether it is that plain number, and not a formula that may have its value."""
    return type(size) is not Dim and size == number


def at_most(a: int, b: int) -> bool:
    """Whether a <= b is certain."""
    if type(a) is not Dim and type(b) is not Dim:
        return a <= b
    if value_of(a) > value_of(b):
        return False
    gap = b - a
    return gap.owner.proves(gap) if type(gap) is Dim else True


def same(a: int, b: int) -> bool:
    """Whether a == b is certain."""
    return a is b or (value_of(a) == value_of(b) and at_most(a, b) and at_most(b, a))


def same_shape(a: Sequence[int], b: Sequence[int]) -> bool:
    return len(a) == len(b) and all(map(same, a, b))


def least(a: int, b: int) -> int:
    """`min`, as a formula."""
    return a if at_most(a, b) else b if at_most(b, a) else _owner(a, b).extreme("min", a, b)


def greatest(a: int, b: int) -> int:
    """`max`, as a formula."""
    return b if at_most(a, b) else a if at_most(b, a) else _owner(a, b).extreme("max", a, b)


def ceil_div(count: int, size: int) -> int:
    """How many blocks of `size` cover `count`."""
    whole = exact_quotient(count, size) if type(size) is Dim else None
    return (count + size - 1) // size if whole is None else whole


def exact_quotient(a: int, b: int) -> int | None:
    """a / b, if the formulas show that it is whole. `b` is not zero."""
    if type(a) is not Dim and type(b) is not Dim:
        return None if a % b else a // b
    quotient = polynomials.divided(_terms(a), _terms(b))
    return None if quotient is None else _owner(a, b).size(quotient)


def known_factor(size: int) -> int:
    """The greatest number that it is certainly a multiple of."""
    return gcd(*_terms(size).values())


def _owner(a: int, b: int) -> FreeSizes:
    dim = a if type(a) is Dim else b
    assert type(dim) is Dim
    return dim.owner
