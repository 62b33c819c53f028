"""Where each segment of a trace begins: the answer that leads to it, its free sizes, and the guards that it needs."""

from __future__ import annotations

from collections.abc import Hashable, Iterator, Sequence
from contextlib import contextmanager
from typing import NamedTuple

from texelrt.compiler.plan import Answer, Branches, Free, Pattern, Segment
from texelrt.compiler.variation import Variation
from texelrt.glsl.ir.formulas import symbols_in
from texelrt.glsl.ir.sizes import LARGEST_SIZE, Dim, FreeSizes, is_free, value_of


class Number(NamedTuple):
    """What the trace knows of one number of an answer."""

    place: Hashable
    changes: bool = False  # it is free at once, and not only when it has been seen to change
    least: int = 2  # anything less is a literal; sizes of 0 and 1 are too unlike the others to share their plans
    expected: int | None = None  # a size that it is likely to equal


class _Opening(NamedTuple):
    branches: Branches
    answer: Answer
    pattern: Pattern
    exact: bool  # no number of the answer is a formula


class Openings:
    """One for each trace. Unless it `learns`, a number is free only where that was assumed."""

    def __init__(self, sizes: FreeSizes, variation: Variation, *, learns: bool) -> None:
        self.planned: Segment | None = None  # the segment being traced, if an earlier trace planned it
        self._sizes, self._variation, self._learns = sizes, variation, learns
        self._opening: _Opening | None = None
        self._values: list[int] = []  # the run's sizes so far
        self._symbols: list[int | None] = []  # for each of those
        self._kin: dict[tuple[Hashable, int], Free] = {}
        self._guards_placed = 0

    def open(
        self, branches: Branches, answer: Answer, numbers: Sequence[Number], planned: Segment | None
    ) -> tuple[int, ...]:
        """The sizes that stand for the answer's numbers. With the hints of `planned`, the trace repeats its choices."""
        first, sizes = len(self._symbols), []
        self._values += answer.numbers
        frees = []
        for at, (number, value) in enumerate(zip(numbers, answer.numbers, strict=True)):
            kin = self._kin_of(first + at, number, value)
            if planned is not None:
                frees.append(planned.pattern[at])
            else:
                frees.append(None if kin is None else self._kin.get(kin, Free(first + at, value, number.least)))
            if kin is not None and (free := frees[-1]) is not None:
                self._kin.setdefault(kin, free)
        pattern = tuple(frees)
        for at, (number, value, free) in enumerate(zip(numbers, answer.numbers, pattern)):
            is_new = free is not None and free.position == first + at
            self._symbols.append(
                self._sizes.symbol(free.position, value, free.hint, free.least) if free and is_new else None
            )
            size = number.expected if free is None else self._symbols[free.position]
            sizes.append(size if size is not None and value_of(size) == value else value)
        exact = not is_free(*sizes)
        for at, size in enumerate(() if exact else sizes):
            if self._symbols[first + at] is None:
                self._sizes.expect(first + at, size)
        self.planned, self._opening = planned, _Opening(branches, answer, pattern, exact)
        return tuple(sizes)

    def planned_values(self, sizes: Sequence[int]) -> list[int]:
        """What sizes of `planned`, which are an earlier trace's formulas, come to in this run."""
        assert self.planned is not None
        formulas = self.planned.formulas
        values, positions = (formulas.evaluate(self._values), formulas.positions) if formulas else ([], {})
        return [values[positions[size]] if type(size) is Dim else size for size in sizes]

    def close(self, segment: Segment) -> None:
        """A segment that has just been planned joins the plan.

        It takes all guards since the last that did: the trace may have relied on one that no earlier segment checks.
        """
        assert self._opening is not None
        branches, answer, segment.pattern, exact = self._opening
        segment.seal(self._sizes.guards[self._guards_placed :])
        self._guards_placed = len(self._sizes.guards)
        if self.planned is not None:
            branches.remove(self.planned)
        branches.add(answer, segment, exact=exact)

    @contextmanager
    def aside(self) -> Iterator[None]:
        """For one trip of a loop. Its sizes end with it, and what it took for granted of others is checked again."""
        count, kin_count, placed = len(self._symbols), len(self._kin), self._guards_placed
        yield
        del self._symbols[count:], self._values[count:]
        while len(self._kin) > kin_count:
            self._kin.popitem()
        self._guards_placed, guards = placed, self._sizes.guards
        guards[placed:] = [
            guard for guard in guards[placed:] if all(symbol.args[0] < count for symbol in symbols_in(guard.size))
        ]

    def _kin_of(self, position: int, number: Number, value: int) -> tuple[Hashable, int] | None:
        """What the numbers that are one free size have in common. None for one that gets no symbol."""
        if number.expected is not None and value_of(number.expected) == value:
            return None
        if number.changes:
            kin: Hashable = position, number.place
        else:
            kin = (
                self._variation.observe(number.place, value) if self._learns else self._variation.assumed(number.place)
            )
        return (kin, value) if kin is not None and number.least <= value <= LARGEST_SIZE else None
