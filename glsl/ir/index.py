"""Index arithmetic in a normal form, so that chains of views collapse and the four lanes of a texel share a fetch.

With j < 4, (4*t + j) // 4 becomes t and (4*t + j) % 4 becomes j; (k // 7) * 7 + k % 7 becomes k.
"""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from functools import lru_cache
from math import gcd

from texelrt.glsl.ir.expr import ZERO, Expr, const, node
from texelrt.glsl.ir.kinds import BOOL, INDEX
from texelrt.glsl.ir.sizes import Dim, at_most, ceil_div, exact_quotient, hint, is_literal, known_factor, same

Terms = dict[Expr, int]


def terms_of(index: Expr) -> tuple[Terms, int]:
    """`index` as coefficients of its terms, and a constant."""
    if index.op == "linear":
        return dict(zip(index.args, index.value[0])), index.value[1]
    if index.op == "const":
        return {}, index.value
    return {index: 1}, 0


def linear(parts: Iterable[tuple[Expr, int]], constant: int = 0) -> Expr:
    """The sum of each part times its factor."""
    terms: Terms = {}
    for part, factor in parts:
        if part.op == "const":
            constant += factor * part.value
        elif part.op == "linear":
            constant += factor * part.value[1]
            for term, coefficient in zip(part.args, part.value[0]):
                terms[term] = terms.get(term, 0) + factor * coefficient
        else:
            terms[part] = terms.get(part, 0) + factor
    for term, coefficient in terms.items():
        if term.op == "remainder" and not is_literal(coefficient, 0):
            for other, other_coefficient in terms.items():
                matches = other.op == "quotient" and other.args == term.args and same(other.value, term.value)
                if matches and same(other_coefficient, coefficient * term.value):
                    rest = [pair for pair in terms.items() if pair[0] is not term and pair[0] is not other]
                    return linear([*rest, (term.args[0], coefficient)], constant)
    return _assemble(terms, constant)


def _bounds(terms: Terms, constant: int) -> tuple[int, int]:
    lo = hi = constant
    for term, coefficient in terms.items():
        rises = coefficient >= 0
        lo += coefficient * (term.lo if rises else term.hi)
        hi += coefficient * (term.hi if rises else term.lo)
    return lo, hi


def _assemble(terms: Terms, constant: int) -> Expr:
    terms = {term: coefficient for term, coefficient in terms.items() if type(coefficient) is Dim or coefficient}
    if not terms:
        return const(constant)
    coefficients = tuple(terms.values())
    if len(terms) == 1 and is_literal(constant, 0) and is_literal(coefficients[0], 1):
        return next(iter(terms))
    return node("linear", INDEX, tuple(terms), (coefficients, constant), _bounds(terms, constant))


def _split(terms: Terms, constant: int, divisor: int) -> tuple[Terms, int, Terms, int]:
    """(A, a, B, b) such that the index is divisor * (A + a) + B + b."""
    whole, rest = {}, {}
    for term, coefficient in terms.items():
        quotient = exact_quotient(coefficient, divisor)
        if quotient is None:
            rest[term] = coefficient
        else:
            whole[term] = quotient
    carry = exact_quotient(constant, divisor) if type(divisor) is Dim else constant // divisor
    carry = 0 if carry is None else carry
    return whole, carry, rest, constant - carry * divisor


def divide(index: Expr, divisor: int) -> tuple[Expr, Expr]:
    """The quotient, rounded down, and the remainder."""
    if is_literal(divisor, 1):
        return index, ZERO
    # The cache must keep neither tensors nor a trace's formulas alive.
    return (
        _divide(index, divisor)
        if index.loads or index.sized or type(divisor) is Dim
        else _divide_cached(index, divisor)
    )


def _divide(index: Expr, divisor: int) -> tuple[Expr, Expr]:
    whole, carry, rest, offset = _split(*terms_of(index), divisor)
    lo, hi = _bounds(rest, offset)
    first, last = _quotient_bounds(lo, hi, divisor)
    if same(first, last):
        return _assemble(whole, carry + first), _assemble(rest, offset - first * divisor)
    # A low part that never carries into a common factor passes straight to the remainder.
    factor = divisor
    for coefficient in sorted(rest.values(), key=lambda each: -abs(hint(each))):
        divides = (
            type(coefficient) is Dim and exact_quotient(factor, coefficient) is not None and at_most(1, coefficient)
        )
        factor = coefficient if divides else gcd(known_factor(factor), known_factor(coefficient))
        if is_literal(factor, 1):
            break
        high, high_offset, low, low_offset = _split(rest, offset, factor)
        low_lo, low_hi = _bounds(low, low_offset)
        if at_most(0, low_lo) and at_most(low_hi + 1, factor):
            quotient, remainder = divide(_assemble(high, high_offset), divisor // factor)
            return linear([*whole.items(), (quotient, 1)], carry), linear(
                [(remainder, factor), *low.items()], low_offset
            )
    dividend = (_assemble(rest, offset),)
    quotient = node("quotient", INDEX, dividend, divisor, (first, last))
    remainder = node("remainder", INDEX, dividend, divisor, (0, divisor - 1))
    return linear([*whole.items(), (quotient, 1)], carry), remainder


def _quotient_bounds(lo: int, hi: int, divisor: int) -> tuple[int, int]:
    if type(divisor) is not Dim or not at_most(0, lo):
        return lo // divisor, hi // divisor
    return 0, 0 if at_most(hi + 1, divisor) else ceil_div(hi + 1, divisor) - 1


_divide_cached = lru_cache(maxsize=2048)(_divide)


def negative(index: Expr) -> Expr:
    """Whether `index` < 0. Dividing by the common factor lets 4*t + j < 32 be t < 8 in every lane."""
    if at_most(index.hi, -1) or at_most(0, index.lo):
        return const(at_most(index.hi, -1), BOOL)
    terms, constant = terms_of(index)
    factor = gcd(*map(known_factor, terms.values())) or 1
    side = _assemble({term: coefficient // factor for term, coefficient in terms.items()}, 0)
    return node("less", BOOL, (side, const(-(constant // factor))))


def flatten(indices: Sequence[Expr], shape: Sequence[int]) -> Expr:
    """The row-major offset of `indices`."""
    parts, stride = [], 1
    for position, extent in zip(reversed(indices), reversed(shape)):
        parts.append((position, stride))
        stride *= extent
    return linear(reversed(parts))


def unflatten(offset: Expr, shape: Sequence[int]) -> tuple[Expr, ...]:
    """The indices at a row-major offset."""
    indices = [ZERO] * len(shape)
    wide = [axis for axis, extent in enumerate(shape) if type(extent) is Dim or extent > 1]
    for axis in reversed(wide[1:]):
        offset, indices[axis] = divide(offset, shape[axis])
    if wide:
        indices[wide[0]] = offset
    return tuple(indices)


def steps_by_one(index: Expr, counter: Expr) -> bool:
    """Whether neighbouring values of the variable `counter` give neighbouring indices, wrapping aside."""
    if index.op == "linear":
        return any(
            type(factor) is int and abs(factor) == 1 and steps_by_one(term, counter)
            for term, factor in zip(index.args, index.value[0])
        )
    return steps_by_one(index.args[0], counter) if index.op == "remainder" else index is counter is not ZERO
