"""Free sizes as data that the player evaluates."""

from __future__ import annotations

import json
from math import prod
from typing import Any

from texelrt.glsl.ir.polynomials import Atom
from texelrt.glsl.ir.sizes import Dim
from texelrt.web.points import Lookups

Number = int | list[int]
"""A literal, or a list of one index into the table."""


class FormulaTable:
    """Each formula is listed once, after those that it refers to."""

    def __init__(self) -> None:
        self.formulas: list[list[Any]] = []
        self.lookups: Lookups = {}
        self._indices: dict[str, int] = {}
        self._known: dict[Dim | Atom, Number] = {}

    def size(self, size: int) -> Number:
        if type(size) is not Dim:
            return int(size)
        if size not in self._known:
            terms = [self._folded("product", [factor, *map(self._atom, atoms)]) for atoms, factor in size.terms.items()]
            self._known[size] = self._folded("sum", terms)
        return self._known[size]

    def symbol(self, position: int) -> Number:
        """The run's size of that number."""
        return self._listed("size", position)

    def _atom(self, atom: Atom) -> Number:
        if atom not in self._known:
            self._known[atom] = self._new_atom(atom)
        return self._known[atom]

    def _new_atom(self, atom: Atom) -> Number:
        if atom.op == "symbol":
            return self.symbol(atom.args[0])
        operands = [self.size(each) for each in atom.args[atom.op == "real" :]]
        if all(isinstance(each, int) for each in operands):
            return atom.value
        if atom.op != "real":
            return self._listed(atom.op, *operands)
        table = {",".join(map(str, given)): value for given, value in self.lookups.get(atom, {}).items()}
        return self._listed("table", table, *operands)

    def _folded(self, operation: str, operands: list[Number]) -> Number:
        combine = sum if operation == "sum" else prod
        literal: int = combine([each for each in operands if isinstance(each, int)])
        rest = [each for each in operands if not isinstance(each, int)]
        kept: list[Number] = [*rest, literal] if literal != combine([]) or not rest else [*rest]
        return kept[0] if len(kept) == 1 else self._listed(operation, *kept)

    def _listed(self, *formula: Any) -> Number:
        index = self._indices.setdefault(json.dumps(formula), len(self.formulas))
        if index == len(self.formulas):
            self.formulas.append(list(formula))
        return [index]
