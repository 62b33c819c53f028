"""Checks a peer's outputs on one workload, and only then times it."""

import statistics
import time
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import cycle
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from benchmarks.peers import Outputs, Peer, Runner
from benchmarks.workloads import Feeds, Workload

MINIMUM_RUNS = 5


@dataclass(frozen=True)
class Durations:
    warm_up_s: float  # after a pause, small runs take about a second to come back to their steady time
    timed_s: float


@dataclass(frozen=True)
class Measurement:
    median_ms: float | None = None
    fastest_ms: float | None = None
    runs: int = 0
    relative_error: float | None = None
    # From opening the model to its first outputs, with whatever caches earlier work has warmed.
    first_result_s: float | None = None
    failure: str | None = None


def measure(
    peer: Peer,
    workload: Workload,
    path: Path,
    feeds: Sequence[Feeds],
    expected: Sequence[Outputs],
    durations: Durations,
) -> Measurement:
    start = time.perf_counter()
    with peer.open(workload, path) as run:
        outputs = [run(feeds[0])]
        first_result_s = time.perf_counter() - start
        outputs += map(run, feeds[1:])
        error = relative_error(outputs, expected)
        if error > peer.tolerance:
            failure = f"relative error {error:.1e} is above {peer.tolerance:.0e}"
            return Measurement(relative_error=error if np.isfinite(error) else None, failure=failure)
        time_runs(run, feeds, durations.warm_up_s, minimum_runs=0)
        times_ms = time_runs(run, feeds, durations.timed_s, MINIMUM_RUNS)
    return Measurement(statistics.median(times_ms), min(times_ms), len(times_ms), error, first_result_s)


def relative_error(actual: Sequence[Outputs], expected: Sequence[Outputs]) -> float:
    """The worst ‖a − b‖ / ‖b‖ over every output of every run; infinite for a wrong shape or a NaN."""
    errors = [
        _norm(a - b) / _norm(b) if a.shape == b.shape else np.inf
        for outputs, references in zip(actual, expected, strict=True)
        for a, b in zip(outputs, references, strict=True)
    ]
    return float("inf") if np.isnan(errors).any() else float(max(errors))


def _norm(array: NDArray[Any]) -> np.floating[Any]:
    """Not through BLAS, whose threads would go on spinning during the next timed run."""
    return np.sqrt(np.einsum("i,i", array.ravel(), array.ravel()))


def time_runs(run: Runner, feeds: Sequence[Feeds], budget_s: float, minimum_runs: int) -> list[float]:
    times_ms: list[float] = []
    inputs = cycle(feeds)
    deadline = time.perf_counter() + budget_s
    while len(times_ms) < minimum_runs or time.perf_counter() < deadline:
        feed = next(inputs)
        start = time.perf_counter()
        run(feed)
        times_ms.append(1000 * (time.perf_counter() - start))
    return times_ms
