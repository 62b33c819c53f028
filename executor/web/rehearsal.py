"""A run with no device, which takes a trace along a way that the plan lacks."""

from __future__ import annotations

import numpy as np

from texelrt.compiler.plan import Answer, Branches, Segment
from texelrt.compiler.recorder import TraceTrip
from texelrt.web.coverage import Coverage, GapError, Stage
from texelrt.web.points import Points


class DeadEndError(Exception):
    """The way cannot go on, and what has been planned of it stands."""


class Rehearsal:
    """The compiler's `Runner`. It gives the answers that lead to `gap`, and after that the likeliest ones."""

    def __init__(self, coverage: Coverage, gap: GapError) -> None:
        self.has_guessed = False
        self._coverage = coverage
        self._script = [(stage, gap.point) for stage in gap.way[1:]]
        self._sizes: list[int] = []

    def choose(self, branches: Branches, answer: Answer) -> Segment | None:
        first = 1 + len(self._sizes)
        self._sizes += answer.numbers
        try:
            stage = Stage(answer.key, first, first + len(answer.numbers))
            ((segment, _),) = self._coverage.sort(branches, self._point(), (stage,))
        except GapError:
            return None
        if segment in self._coverage.failures:
            raise DeadEndError
        return segment

    def execute(self, segment: Segment) -> None:
        """There is nothing to run it on."""

    def ask(self, segment: Segment, trace_trip: TraceTrip | None = None) -> Answer:
        if not self._script:
            self._script = self._next_stages(segment)
        stage, point = self._script.pop(0)
        self.has_guessed |= stage.is_guess
        if not stage.is_trip:
            return stage.answer(point)
        assert trace_trip is not None
        known = len(self._sizes)
        trace_trip(stage.answer(point))
        del self._sizes[known:]
        self._script = self._next_stages(segment)
        if self._script[0][0].is_trip:  # the body needs another plan, and each one has to be counted
            raise DeadEndError
        return self.ask(segment)

    def _next_stages(self, segment: Segment) -> list[tuple[Stage, Points]]:
        try:
            for answer in self._coverage.answers(segment, self._point(), ()):
                return [answer]
        except GapError as gap:
            return [(stage, gap.point) for stage in gap.way]
        raise DeadEndError

    def _point(self) -> Points:
        return np.array([0, *self._sizes], np.float64)[:, None]
