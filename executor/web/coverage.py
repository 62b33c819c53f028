"""Walks a plan as the player would, for many sizes at once and every answer, to find a way that has no segment."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Hashable, Iterator, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np

from texelrt.compiler.plan import Answer, Branches, Loop, Read, Segment, Stored
from texelrt.glsl.errors import LimitError, TexelError, error_at
from texelrt.glsl.ir.kinds import Array, Shape
from texelrt.glsl.ir.polynomials import Atom
from texelrt.glsl.ir.tensor import Tensor
from texelrt.web.points import Lookups, Points, Values, real_atoms

HORIZON = 1024  # trips that are planned for, where values decide their number or the state keeps changing its shape

_BUDGET = 2**15  # columns that the trips or counts of one loop are spread over; beyond that they are sampled
_TYPICAL_COUNT = 16
_MOST_VISITS = 100_000  # to segments, in one walk


class Stage(NamedTuple):
    """An answer on the way, for all the points that have come here. Its numbers are their rows `first` to `end`."""

    key: Hashable
    first: int
    end: int
    is_trip: bool = False  # it leads into a loop's body
    is_guess: bool = False  # values decide it, and not sizes alone
    array: Array | None = None

    def answer(self, point: Points) -> Answer:
        return Answer(self.key, tuple(map(int, point[self.first : self.end, 0])), self.array)


Way = tuple[Stage, ...]


class GapError(Exception):
    """No segment takes `point` after `way`. The guards that turned it away are those of the nodes in `refusing`."""

    def __init__(self, point: Points, way: Way, refusing: Sequence[str]) -> None:
        self.point, self.way, self.refusing = point, way, refusing


@dataclass
class Coverage:
    loop_trips: int
    failures: dict[Segment, TexelError] = field(default_factory=dict)  # the segments that stand for an error
    lookups: Lookups = field(default_factory=dict)
    peaks: dict[Segment, list[int]] = field(default_factory=dict)  # the largest run's sizes that each has met
    last_failure: TexelError | None = None
    _reals: dict[Segment, list[Atom]] = field(default_factory=dict)
    _visits: int = 0

    def served(self, plans: Branches, points: Points) -> Array:
        """For each of the points, which are numbered from 0, whether some way reaches the outputs."""
        self._visits, found = 0, np.zeros(points.shape[1], np.bool_)
        for _, ended in self.follow(plans, points, (Stage(None, 1, len(points)),)):
            found[ended[0].astype(np.int64)] = True
        return found

    def answers(self, segment: Segment, points: Points, way: Way) -> Iterator[tuple[Stage, Points]]:
        """All that its question can have. The likeliest comes first."""
        question, known = segment.question, len(points)
        if isinstance(question, Loop):
            yield from _Trips(self, question, known, way).exits(segment, points)
            return
        assert isinstance(question, Read)
        shape = _shape(segment.results[0])
        if question.as_sizes:
            counts = dict.fromkeys([_TYPICAL_COUNT, *_samples(HORIZON + 1, max(0, _BUDGET // points.shape[1] - 1))])
            extended = np.hstack([np.vstack([points, np.full(points.shape[1], count)]) for count in counts])
            yield Stage(shape, known, known + 1, is_guess=True), extended
        else:
            for array in (np.full(shape, True), np.full(shape, False)):
                yield Stage((shape, array.tobytes()), known, known, is_guess=True, array=array), points

    def sort(self, branches: Branches, points: Points, way: Way) -> list[tuple[Segment, Points]]:
        """Each point goes to the first segment that takes it."""
        stage, chosen, refusing = way[-1], [], []
        for key, numbers, segment in branches.entries():
            if points.shape[1] and stage.key in (None, key):
                fits = np.ones(points.shape[1], np.bool_)
                if numbers:
                    fits &= (points[stage.first :] == np.array(numbers)[:, None]).all(axis=0)
                values = Values(points, self.lookups)
                for guard in segment.guards:
                    if not fits.any():
                        break
                    first_fitted = fits[0]
                    fits &= values.meet(guard)
                    refusing += [guard.origin] * bool(first_fitted and not fits[0])
                if fits.any():
                    chosen.append((segment, points if fits.all() else points[:, fits]))
                    points = points[:, ~fits]
        if points.shape[1]:
            if chosen:  # for the guards that turn away the very point
                self.sort(branches, points[:, :1], way)
            raise GapError(points[:, :1], way, refusing)
        return chosen

    def follow(self, branches: Branches, points: Points, way: Way) -> Iterator[tuple[Segment, Points]]:
        """The last segments that the points reach."""
        for segment, taken in self.sort(branches, points, way):
            if segment in self.failures:
                self.last_failure = self.failures[segment]
                continue
            self._visit(segment, taken)
            if segment.question is None:
                yield segment, taken
                continue
            for stage, extended in self.answers(segment, taken, way):
                yield from self.follow(segment.continuations, extended, (*way, stage))

    def _visit(self, segment: Segment, points: Points) -> None:
        self._visits += 1
        if self._visits > _MOST_VISITS and segment.question is not None:
            raise error_at(segment.question.node, LimitError, "its loops and branches have too many ways to plan for")
        if segment not in self._reals:
            self._reals[segment] = real_atoms(list(segment.formulas.positions) if segment.formulas else [])
        values = Values(points, self.lookups)
        for atom in self._reals[segment]:
            values.atom(atom)
        largest = list(map(int, points[1:, np.argmax(points[1:].sum(axis=0))]))
        self.peaks[segment] = max(self.peaks.get(segment, largest), largest, key=sum)


@dataclass
class _Trips:
    """One loop's. Its points have `known` rows from outside it, then the trip's number and the state's shapes."""

    coverage: Coverage
    loop: Loop
    known: int
    way: Way
    _exits: dict[Hashable, list[Points]] = field(default_factory=lambda: defaultdict(list))
    _is_guess: bool = False

    def exits(self, entry: Segment, points: Points) -> Iterator[tuple[Stage, Points]]:
        """While a state changes its shape it is followed trip by trip. Once it does not, the rest are taken at once."""
        first = Values(points, self.coverage.lookups).rows(_sizes(entry.results))
        entering = {_types(entry.results): np.vstack([points, np.zeros(points.shape[1]), first])}
        width = points.shape[1]
        thinning = max(1, width * HORIZON // _BUDGET)
        for trip in range(HORIZON):
            following: dict[Hashable, list[Points]] = defaultdict(list)
            for types, before in entering.items():
                steady: list[Points] = []
                for its_types, after, is_steady in self._advance(types, before, trip % thinning == 0):
                    following[its_types] += [after[:, ~is_steady]] * (not is_steady.all())
                    steady += [after[:, is_steady]] * bool(is_steady.any())
                if steady:
                    rest = self._remaining(_distinct(np.hstack(steady), width), _BUDGET // (1 + trip) ** 2)
                    self._advance(types, rest, True)
            entering = {types: _distinct(np.hstack(found), width) for types, found in following.items() if found}
            if not entering:
                break
        else:
            message = f"its state changes its shape for more than {HORIZON:,} trips, which is the limit in a bundle"
            self.coverage.last_failure = error_at(self.loop.node, LimitError, message)
        for types, listed in self._exits.items():
            ended = _distinct(np.hstack(listed), _BUDGET)
            yield Stage(types, self.known, len(ended), is_guess=self._is_guess), ended

    def _advance(self, types: Hashable, points: Points, may_exit: bool) -> list[tuple[Hashable, Points, Array]]:
        """One trip. For each way on: the state's types, the points, and which of them kept their shapes."""
        known, stage, found = self.known, Stage(types, self.known, len(points), True, self._is_guess), []
        for last, ended in self.coverage.follow(self.loop.bodies, points, (*self.way, stage)):
            going, state, scanned = last.results
            assert isinstance(state, list) and isinstance(scanned, list)
            values, may_stop = Values(ended, self.coverage.lookups), isinstance(going, Stored)
            self._is_guess |= may_stop
            after = np.vstack([ended[:known], ended[known] + 1, values.rows(_sizes(state))])
            must_stop = (after[known] == self._count(ended)) | (isinstance(going, Tensor) and not going.numpy().item())
            stops = must_stop | (may_stop and may_exit)
            if stops.any():
                exit_rows = np.vstack([after, values.rows(_sizes(scanned))])
                self._exits[_types([*state, *scanned])].append(exit_rows[:, stops])
            is_steady = np.zeros(len(stops), np.bool_)
            if _types(state) == types:
                is_steady = (after[known + 1 :] == ended[known + 1 : stage.end]).all(axis=0)
            found.append((_types(state), after[:, ~must_stop], is_steady[~must_stop]))
        return found

    def _count(self, points: Points) -> Points:
        count = self.loop.count
        return np.full(points.shape[1], np.inf) if count is None else Values(points, self.coverage.lookups).of(count)

    def _remaining(self, points: Points, budget: int) -> Points:
        """The points on their later trips: the last, and all the others or a sample of them."""
        first, most = points[self.known], HORIZON if self._is_guess else self.coverage.loop_trips
        end = np.maximum(np.minimum(self._count(points), most), first + 1)
        offsets = np.array(_samples(int((end - first).max()), max(0, budget // points.shape[1] - 1)), np.float64)
        trips = np.vstack([first + offsets[:, None], end - 1])
        spread = np.tile(points, len(trips))
        spread[self.known] = trips.reshape(-1)
        self.coverage.last_failure = error_at(
            self.loop.node, LimitError, f"it would loop more than {self.coverage.loop_trips} times (loop_trips)"
        )
        return spread[:, np.vstack([trips[:-1] < end - 1, trips[-1] < end]).reshape(-1)]


def _samples(end: int, room: int) -> list[int]:
    """The numbers below `end`, or if they have no room the first ones and others ever further apart."""
    if end <= room:
        return list(range(end))
    spaced = np.geomspace(max(1, room // 2), max(1, end - 1), room // 2).round().astype(int).tolist()
    return sorted({*range(room - room // 2), *spaced})


def _distinct(points: Points, expected: int) -> Points:
    """The ways through a body part and meet again, and would multiply from trip to trip."""
    return points if points.shape[1] <= expected else np.unique(points, axis=1)


def _shape(result: Any) -> Shape:
    shape: Shape = result.layout.shape if isinstance(result, Stored) else result.shape
    return shape


def _sizes(results: Sequence[Any]) -> list[int]:
    return [size for each in results for size in _shape(each)]


def _types(results: Sequence[Any]) -> Hashable:
    """As in `Answer.of`."""
    return tuple((each.dtype, len(_shape(each))) for each in results)
