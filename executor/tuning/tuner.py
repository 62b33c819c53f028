"""Finds the fastest kernel for each product in a model, by measuring.

A round plans the whole model with one candidate for every problem at once. Its programs so compile side by side, and
each kernel is timed among its real neighbours, with its epilogue.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Callable, Mapping, Sequence
from time import perf_counter
from typing import Any, NamedTuple

import numpy as np

from texelrt.compiler.tuning_file import chooser_of
from texelrt.glsl.errors import DeviceError, InputError, LimitError
from texelrt.glsl.ir.kinds import is_float
from texelrt.glsl.ir.tracing import current
from texelrt.tuning.profiling import Feeds, TimedSession, Timings, medians

_CLEARLY_FASTER = 0.95  # of the default's time
_FEWEST_RUNS, _MOST_RUNS, _ROUND_SECONDS = 3, 25, 1.0
_TOLERANCE, _HALF_TOLERANCE = 2e-5, 5e-3  # so that tuning uses up little of the error that a session may have


class Outcome(NamedTuple):
    problem: str
    choice: str | None  # None where the default stays
    default_seconds: float
    seconds: float


class Tuner:
    """`baseline` has not run yet, and `reopen` gives other new sessions like it."""

    def __init__(self, baseline: TimedSession, reopen: Callable[[], TimedSession], feeds: Feeds) -> None:
        self._baseline, self._reopen, self._feeds = baseline, reopen, feeds
        self._rivals: dict[str, list[str]] = {}
        self._problems_of: dict[str, set[str]] = defaultdict(set)  # each node
        baseline.choose_kernels(self._note_problem)
        self._expected = baseline.run(None, feeds)
        if not self._agrees(baseline.run(None, feeds)):
            raise InputError("the model's outputs change from run to run, so no kernel can be checked against them")

    def tune(self, progress: Callable[[int, int], None]) -> list[Outcome]:
        """An outcome for each problem that the feeds reach."""
        self._baseline.warm_up(self._feeds)
        costs = self._costs(medians(self._baseline.time_passes(self._feeds) for _ in range(_FEWEST_RUNS)))
        outcomes = {problem: Outcome(problem, None, seconds, seconds) for problem, seconds in costs.items()}
        rivals = {problem: self._rivals[problem] for problem in costs}
        rounds = max(map(len, rivals.values()), default=0)
        best: dict[str, Outcome] = {}
        for number in range(rounds):
            progress(number, rounds + 1)
            tried = self._try({problem: each[number] for problem, each in rivals.items() if number < len(each)})
            for outcome in filter(_wins, tried):
                best[outcome.problem] = min(best.get(outcome.problem, outcome), outcome, key=_share)
        progress(rounds, rounds + 1)
        outcomes.update({outcome.problem: outcome for outcome in self._confirm(list(best.values()))})
        progress(rounds + 1, rounds + 1)
        return list(outcomes.values())

    def _note_problem(self, problem: str, candidates: Callable[[], Sequence[Any]], default: Any) -> Any:
        self._rivals.setdefault(problem, [repr(each) for each in candidates() if repr(each) != repr(default)])
        self._problems_of[current().origin].add(problem)
        return default

    def _try(self, choices: Mapping[str, str]) -> list[Outcome]:
        """Where the choices fail together, each half gets another chance."""
        outcomes = self._measure(choices)
        if outcomes is not None or len(choices) == 1:
            return outcomes or []
        items = list(choices.items())
        return self._try(dict(items[::2])) + self._try(dict(items[1::2]))

    def _confirm(self, winners: Sequence[Outcome]) -> list[Outcome]:
        """The best of several noisy times flatters, so winners must win again, in the company that they will keep."""
        winners = sorted(winners, key=lambda each: each.seconds - each.default_seconds)
        while winners:
            again = self._measure({each.problem: each.choice for each in winners if each.choice})
            if again is not None:
                return list(filter(_wins, again))
            winners = winners[: len(winners) // 2]
        return []

    def _measure(self, choices: Mapping[str, str]) -> list[Outcome] | None:
        """None if the device refuses the choices, or they change the outputs."""
        with self._reopen() as trial:
            trial.choose_kernels(chooser_of(choices))
            try:
                if not self._agrees(trial.run(None, self._feeds)):
                    return None
            except (DeviceError, LimitError):
                return None
            trial.warm_up(self._feeds)
            deadline = perf_counter() + _ROUND_SECONDS
            runs: list[tuple[Timings, Timings]] = []
            while len(runs) < _FEWEST_RUNS or (len(runs) < _MOST_RUNS and perf_counter() < deadline):
                # In turns, so that both meet the same clocks and the same load.
                runs.append((self._baseline.time_passes(self._feeds), trial.time_passes(self._feeds)))
        before, after = (self._costs(medians(timings)) for timings in zip(*runs))
        return [Outcome(each, choices[each], before[each], after[each]) for each in choices if each in after]

    def _costs(self, timings: Timings) -> dict[str, float]:
        """A problem pays for its kernels, and for its node's other passes, such as the merging of render targets."""
        costs = {step.kernel.problem: 0.0 for step in timings if step.kernel.problem in self._rivals}
        for step, seconds in timings.items():
            served = {problem for node in step.nodes for problem in self._problems_of.get(node, ())}
            for problem in costs.keys() & ({step.kernel.problem} if step.kernel.problem else served):
                costs[problem] += seconds
        return costs

    def _agrees(self, outputs: Sequence[Any]) -> bool:
        half = self._baseline.setting.precision == "fp16"
        return agree(outputs, self._expected, _HALF_TOLERANCE if half else _TOLERANCE)


def agree(got: Any, expected: Any, tolerance: float) -> bool:
    """Floats are within `tolerance` of each tensor's norm, and all else, infinities and NaN included, is the same."""
    if got is None or expected is None:
        return got is expected
    if isinstance(expected, list):
        return len(got) == len(expected) and all(agree(*pair, tolerance) for pair in zip(got, expected))
    if got.shape != expected.shape or not is_float(expected.dtype):
        return np.array_equal(got, expected)
    if expected.itemsize < 4:
        tolerance = max(tolerance, _HALF_TOLERANCE)
    ours, theirs = got.astype(np.float64), expected.astype(np.float64)
    finite = np.isfinite(theirs)
    close = np.linalg.norm(ours[finite] - theirs[finite]) <= tolerance * np.linalg.norm(theirs[finite])
    return bool(close) and np.array_equal(ours[~finite], theirs[~finite], equal_nan=True)


def _wins(outcome: Outcome) -> bool:
    return outcome.seconds < _CLEARLY_FASTER * outcome.default_seconds


def _share(outcome: Outcome) -> float:
    return outcome.seconds / outcome.default_seconds
