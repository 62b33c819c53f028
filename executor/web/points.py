"""Formulas and guards at many runs' sizes at once, in doubles as the player has them."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from contextlib import suppress
from typing import Any

import numpy as np
from numpy.typing import NDArray

from texelrt.glsl.ir.polynomials import Atom
from texelrt.glsl.ir.sizes import Dim, Guard

Points = NDArray[np.float64]
"""A column for each run: a number that tells its feeds' shapes from others, and below that its sizes so far."""

Lookups = dict[Atom, dict[tuple[int, ...], int]]
"""Float arithmetic on sizes has no formula, so each such atom keeps its value for all the operands that it has met."""


class Values:
    def __init__(self, points: Points, lookups: Lookups) -> None:
        self._points, self._lookups = points, lookups
        self._atoms: dict[Atom, Any] = {}

    def of(self, size: int) -> Points:
        total = np.zeros(self._points.shape[1])
        for atoms, factor in size.terms.items() if type(size) is Dim else [((), size)]:
            term = float(factor)
            for atom in atoms:
                term = term * self.atom(atom)
            total += term
        return total

    def rows(self, sizes: Iterable[int]) -> Points:
        return np.array([self.of(size) for size in sizes]).reshape(-1, self._points.shape[1])

    def meet(self, guard: Guard) -> NDArray[np.bool_]:
        with np.errstate(all="ignore"):  # an earlier guard may be what keeps a divisor from zero
            value = self.of(guard.size)
        if guard.excludes:
            return np.not_equal(value, float(guard.lo or 0))
        lo, hi = (default if end is None else float(end) for end, default in ((guard.lo, -np.inf), (guard.hi, np.inf)))
        return (value >= lo) & (value <= hi)

    def atom(self, atom: Atom) -> Any:
        if atom.op == "symbol":
            return self._points[1 + atom.args[0]]
        if atom.op == "fixed":
            return float(atom.value)
        if atom not in self._atoms:
            if atom.op == "real":
                self._atoms[atom] = self._looked_up(atom)
            else:
                a, b = map(self.of, atom.args)
                choose = np.minimum if atom.op == "min" else np.maximum
                self._atoms[atom] = np.floor(a / b) if atom.op == "floor" else choose(a, b)
        return self._atoms[atom]

    def _looked_up(self, atom: Atom) -> Points:
        distinct, places = np.unique(np.nan_to_num(self.rows(atom.args[1:])), axis=1, return_inverse=True)
        table, operands = self._lookups.setdefault(atom, {}), [tuple(map(int, column)) for column in distinct.T]
        for each in operands:
            if each not in table:
                table[each] = -1  # which no guard on a size lets through
                with suppress(ArithmeticError, ValueError):
                    table[each] = atom.args[0](*each)
        return np.array([table[each] for each in operands], np.float64)[places.reshape(-1)]


def real_atoms(sizes: Sequence[int]) -> list[Atom]:
    """Those that need a lookup."""
    found: dict[Atom, None] = {}
    pending = list(sizes)
    while pending:
        size = pending.pop()
        new = [atom for atoms in size.terms for atom in atoms if atom not in found] if type(size) is Dim else []
        found.update(dict.fromkeys(new))
        pending += [operand for atom in new for operand in atom.args]
    return [atom for atom in found if atom.op == "real"]
