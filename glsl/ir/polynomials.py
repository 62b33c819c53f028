"""The normal form of a size: a sum of products of atoms. Nothing here records a guard.

With n and m free, (n + 1) * 2 * m is {(m, n): 2, (m,): 2}, and (n - 1) // 2 + 1 is one atom: (n + 1) // 2.
"""

from __future__ import annotations

from dataclasses import dataclass
from itertools import product
from math import prod
from typing import Any, Literal

Operation = Literal["symbol", "fixed", "floor", "min", "max", "real"]


@dataclass(eq=False, slots=True)
class Atom:
    """A factor that is no polynomial of others.

    symbol    the run's size number `args[0]`
    fixed     a number that is known, but is kept out of shader source so that programs are shared
    floor     `args[0] // args[1]`, by a positive divisor
    min, max  of two sizes
    real      `args[0](*args[1:])`: float arithmetic on sizes, with a whole result
    """

    op: Operation
    args: tuple[Any, ...]
    order: int  # atoms are made after those that they are made of
    value: int
    hint: int
    lo: int  # inclusive bounds, which guards narrow
    hi: int


Monomial = tuple[Atom, ...]
Polynomial = dict[Monomial, int]
"""Coefficients, none of them zero. The constant is that of the empty product."""


def rank(monomial: Monomial) -> tuple[int, ...]:
    """An order that multiplying keeps, so that long division ends."""
    return len(monomial), *[atom.order for atom in reversed(monomial)]


def plus(a: Polynomial, b: Polynomial, factor: int = 1) -> Polynomial:
    """a + factor * b"""
    result = dict(a)
    for monomial, coefficient in b.items():
        if total := result.get(monomial, 0) + factor * coefficient:
            result[monomial] = total
        else:
            result.pop(monomial, None)
    return result


def times(a: Polynomial, b: Polynomial) -> Polynomial:
    result: Polynomial = {}
    for left, factor in a.items():
        for right, coefficient in b.items():
            monomial = tuple(sorted(left + right, key=lambda atom: atom.order)) if left and right else left or right
            result[monomial] = result.get(monomial, 0) + factor * coefficient
    return {monomial: coefficient for monomial, coefficient in result.items() if coefficient}


def divided(dividend: Polynomial, divisor: Polynomial) -> Polynomial | None:
    """The quotient, if nothing remains."""
    leading, quotient = max(divisor, key=rank), {}
    while dividend:
        top = max(dividend, key=rank)
        rest = list(top)
        for atom in leading:
            if atom not in rest:
                return None
            rest.remove(atom)
        factor, remainder = divmod(dividend[top], divisor[leading])
        if remainder:
            return None
        quotient[tuple(rest)] = factor
        dividend = plus(dividend, times({tuple(rest): factor}, divisor), -1)
    return quotient


def interval(polynomial: Polynomial) -> tuple[int, int]:
    """Bounds, as if each term's atoms varied apart from the other terms'."""
    lo = hi = 0
    for monomial, coefficient in polynomial.items():
        least = greatest = coefficient
        for atom in monomial:
            corners = least * atom.lo, least * atom.hi, greatest * atom.lo, greatest * atom.hi
            least, greatest = min(corners), max(corners)
        lo, hi = lo + least, hi + greatest
    return lo, hi


def grows_from_zero(polynomial: Polynomial) -> bool:
    """Whether no coefficient is negative once each atom is counted from its lower bound, as in n * m - m."""
    shifted: dict[Monomial, int] = {}
    for monomial, coefficient in polynomial.items():
        for kept in product((False, True), repeat=len(monomial)):
            part = tuple(atom for atom, keeps in zip(monomial, kept) if keeps)
            factor = prod(atom.lo for atom, keeps in zip(monomial, kept) if not keeps)
            shifted[part] = shifted.get(part, 0) + coefficient * factor
    return min(shifted.values(), default=0) >= 0


def around(polynomial: Polynomial, atom: Atom) -> tuple[Polynomial, Polynomial]:
    """(factor, rest) such that it is factor * atom + rest."""
    factor, rest = {}, {}
    for monomial, coefficient in polynomial.items():
        if atom in monomial:
            at = monomial.index(atom)
            factor[monomial[:at] + monomial[at + 1 :]] = coefficient
        else:
            rest[monomial] = coefficient
    return factor, rest
