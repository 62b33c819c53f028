"""Sizes and guards as Python functions of a run's sizes, so that replay at a new size is only arithmetic.

The text that is compiled holds numbers and operators, and nothing from a model.
"""

from __future__ import annotations

from collections.abc import Callable, Iterable, Sequence
from operator import itemgetter
from typing import Any

from texelrt.glsl.ir.polynomials import Atom
from texelrt.glsl.ir.sizes import Dim, Guard


class _Writer:
    """Each atom is computed once, on a line of its own."""

    def __init__(self) -> None:
        self.lines: list[str] = []
        self.symbols: set[int] = set()
        self._names: dict[Atom, str] = {}
        self._functions: dict[str, Any] = {}

    def size(self, size: int) -> str:
        if type(size) is not Dim:
            return f"({size:d})"
        terms = [
            " * ".join([*map(self._atom, atoms), *[f"({factor:d})"] * (factor != 1 or not atoms)])
            for atoms, factor in size.terms.items()
        ]
        return f"({' + '.join(terms)})"

    def _atom(self, atom: Atom) -> str:
        if atom.op == "symbol":
            self.symbols.add(atom.args[0])
            return f"sizes[{atom.args[0]:d}]"
        if atom.op == "fixed":
            return f"({atom.value:d})"
        if atom not in self._names:
            if atom.op == "real":
                self._functions[f"real{atom.order}"] = atom.args[0]
                text = f"real{atom.order}({', '.join(map(self.size, atom.args[1:]))})"
            else:
                a, b = map(self.size, atom.args)
                text = f"{a} // {b}" if atom.op == "floor" else f"{atom.op}({a}, {b})"
            self._names[atom] = f"atom{atom.order}"
            self.lines.append(f"atom{atom.order} = {text}")
        return self._names[atom]

    def function(self, result: str) -> Callable[[Sequence[int]], Any]:
        names = dict(self._functions)
        exec("\n    ".join(["def function(sizes):", *self.lines, f"return {result}"]), names)
        function: Callable[[Sequence[int]], Any] = names.pop("function")
        return function


class Formulas:
    """The distinct formulas among `sizes`. `evaluate(a run's sizes)` gives their values, by `positions`.

    `inputs(a run's sizes)` gives the few that they depend on.
    """

    def __init__(self, sizes: Iterable[int]) -> None:
        dims = dict.fromkeys(size for size in sizes if type(size) is Dim)
        self.positions: dict[int, int] = {dim: position for position, dim in enumerate(dims)}
        writer = _Writer()
        self.evaluate: Callable[[Sequence[int]], list[int]] = writer.function(f"[{', '.join(map(writer.size, dims))}]")
        self.inputs: Callable[[Sequence[int]], object] = itemgetter(*writer.symbols) if writer.symbols else lambda _: ()


def checker(guards: Sequence[Guard]) -> Callable[[Sequence[int]], bool]:
    """Whether a run's sizes meet `guards`. They are tried in order, since one may keep a later divisor from zero."""
    writer = _Writer()
    for size, lo, hi, excludes, _ in guards:
        text = writer.size(size)
        test = (
            f"{text} != {lo:d}" if excludes else " <= ".join(str(part) for part in (lo, text, hi) if part is not None)
        )
        writer.lines.append(f"if not {test}: return False")
    return writer.function("True")


def symbols_in(size: int) -> set[Atom]:
    found: set[Atom] = set()
    pending = [size]
    while pending:
        each = pending.pop()
        for atom in {atom for atoms in each.terms for atom in atoms} - found if type(each) is Dim else ():
            found.add(atom)
            pending += atom.args
    return {atom for atom in found if atom.op == "symbol"}
