"""Times every candidate kernel on one problem after another.

Compiling takes nearly all of the time, and a driver's threads share a lock, so it is spread over processes. They work
in rounds: all compile side by side, then each in turn has the GPU to itself and times the sessions that it holds.
"""

import sys
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ProcessPoolExecutor
from contextlib import ExitStack
from multiprocessing import get_context
from time import perf_counter
from typing import Any, NamedTuple

import numpy as np

from benchmarks.fit_costs.problems import Problem, draw, model_and_feeds
from benchmarks.fit_costs.timings import Contest
from texelrt import DeviceError, LimitError
from texelrt.compiler.tuning_file import Chooser
from texelrt.glsl.kernels.compute.costs import Candidate
from texelrt.tuning.profiling import Feeds, TimedSession, medians

_ROUND_SECONDS = 6.0
_MOST_HELD_PROBLEMS = 2  # by one worker, which bounds the device memory
_RUNS = 7


class Spread(NamedTuple):
    seed: int
    problems: int
    largest_flops: float
    backend: str = "compute"


class _Compiled(NamedTuple):
    problem: Problem
    feeds: Feeds
    sessions: list[tuple[Candidate, TimedSession]]


def measure(spread: Spread, seconds: float, workers: int) -> Iterator[list[Contest]]:
    """The contests of each round. A problem that is half compiled when the time is up is dropped."""
    deadline = perf_counter() + seconds
    with ExitStack() as stack:
        # A pool for each worker, since a session must be timed by the process that compiled it.
        shares = [range(first, spread.problems, workers) for first in range(min(workers, spread.problems))]
        pools = [
            stack.enter_context(ProcessPoolExecutor(1, get_context("spawn"), _start, (spread, share)))
            for share in shares
        ]
        while pools and (left := deadline - perf_counter()) > 0:
            compiling = [pool.submit(_compile, min(left, _ROUND_SECONDS)) for pool in pools]
            unfinished = [pool for pool, more in zip(pools, compiling) if more.result()]
            contests: list[Contest] = []
            for pool in pools:
                contests += pool.submit(_time, warms_up=not contests).result()
            yield contests
            pools = unfinished


# A worker process's own state.
_steps: Iterator[None]
_held: list[_Compiled] = []
_timed: list[TimedSession] = []


def _start(spread: Spread, share: range) -> None:
    global _steps
    _steps = _compile_one_by_one(spread, share)


def _compile(seconds: float) -> bool:
    """Whether the worker may have more to do."""
    deadline = perf_counter() + seconds
    # Not straight after their timing, where the pause would let the GPU lower its clocks for the next worker.
    while _timed:
        _timed.pop().close()
    return any(perf_counter() > deadline or len(_held) >= _MOST_HELD_PROBLEMS for _ in _steps)


def _compile_one_by_one(spread: Spread, share: range) -> Iterator[None]:
    """Pauses after each candidate, so that a round never waits for a whole problem."""
    for number in share:
        rng = np.random.default_rng([spread.seed, number])
        problem = draw(rng, spread.largest_flops)
        model, feeds = model_and_feeds(problem)
        with TimedSession(model, backend=spread.backend) as probe:
            precision = "fp16" if probe.target.half_arithmetic and rng.random() < 0.5 else "fp32"
        offered: list[Candidate] = []
        sessions, place = [], 0
        while place == 0 or place < len(offered):
            session = TimedSession(model, backend=spread.backend, precision=precision)
            session.choose_kernels(_chooser(place, offered))
            try:
                session.run(None, feeds)
                sessions.append((offered[place], session))
            except (DeviceError, LimitError) as error:
                session.close()
                print(f"left out candidate {place} of {problem}: {error}", file=sys.stderr)
            place += 1
            if place >= len(offered) and sessions:
                _held.append(_Compiled(problem, feeds, sessions))
            yield


def _chooser(place: int, offered: list[Candidate]) -> Chooser:
    """Takes the candidate at `place`, and leaves all of them in `offered`."""

    def choose(problem: str, candidates: Callable[[], Sequence[Any]], default: Any) -> Any:
        offered[:] = [each for each in candidates() if isinstance(each, Candidate)]
        return offered[place]

    return choose


def _time(warms_up: bool) -> list[Contest]:
    contests = []
    for problem, feeds, sessions in _held:
        first = sessions[0][1]
        if warms_up and not contests:
            first.warm_up(feeds)
        # In turns, so that all meet the same clocks.
        turns = [[session.time_passes(feeds, keep_on_device=True) for _, session in sessions] for _ in range(_RUNS)]
        name, seconds = problem.product().problem, []
        for (candidate, _), runs in zip(sessions, zip(*turns)):
            times = [time for step, time in medians(runs).items() if step.kernel.problem == name]
            if not times:
                raise RuntimeError(f"no pass computes {name}")
            seconds.append((candidate, sum(times)))
        contests.append(Contest(first.device.name, first.target, problem, seconds))
        _timed.extend(session for _, session in sessions)
    _held.clear()
    return contests
