"""Fits the cost model to timings by least squares, and judges a model by the choices that it makes."""

from collections.abc import Callable, Sequence
from functools import lru_cache
from typing import NamedTuple, get_args

import numpy as np
from numpy.typing import NDArray

from benchmarks.fit_costs.timings import Contest
from texelrt.glsl.kernels.compute.costs import CostModel, Costs, Family, Job, cycles, job

Vector = NDArray[np.float64]

FAMILIES: tuple[Family, ...] = get_args(Family)
_COMMON_ERROR_FORGIVEN = 0.7  # what all of a problem's candidates are off by changes no choice
_PULL = 0.02  # towards the present constants, so that one on which the timings are silent stays
_MOST_STEPS = 60


class Quality(NamedTuple):
    """Of the chosen candidate's time over the best candidate's."""

    geometric_mean: float
    ninetieth_percentile: float
    worst: float

    @classmethod
    def of(cls, ratios: Sequence[float]) -> "Quality":
        return cls(float(np.exp(np.mean(np.log(ratios)))), float(np.percentile(ratios, 90)), max(ratios))


def jobs_of(contest: Contest) -> list[Job]:
    product = contest.problem.product()
    return [job(candidate, product, contest.target) for candidate, _ in contest.seconds]


def slowdowns(contests: Sequence[Contest], model: CostModel) -> list[float]:
    """For each problem, the time of the candidate that `model` chooses over the best one's."""
    ratios = []
    for contest in contests:
        times = [seconds for _, seconds in contest.seconds]
        ratios.append(times[np.argmin([cycles(each, model) for each in jobs_of(contest)])] / min(times))
    return ratios


def unseen_slowdowns(contests: Sequence[Contest], present: CostModel, only: Sequence[Family] = ()) -> list[float]:
    """Each half of the problems under constants fitted to the other half, since a fit flatters its own data."""
    even, odd = contests[::2], contests[1::2]
    return slowdowns(even, fit(odd, present, only)) + slowdowns(odd, fit(even, present, only))


def fit(contests: Sequence[Contest], present: CostModel, only: Sequence[Family] = ()) -> CostModel:
    """A time is taken to be a fixed overhead plus the estimate's cycles. Given `only`, other families stay as they are.

    Timings cannot tell a slower clock from dearer instructions, so the clock is the one that suits `present` best.
    """
    timings = _Timings(contests)
    settled = _Timings([_without(only, contest) for contest in contests])
    estimates = settled.estimates(present)
    units = np.array([np.median(settled.seconds / estimates), settled.seconds.min()])
    cycle, overhead = units * _least_squares(
        lambda x: settled.errors(estimates * x[0] * units[0] + x[1] * units[1]), np.array([1, 0.5])
    )
    # Each unknown is counted in the largest present value of its kind, so that all are near 1 and a zero can move.
    largest = np.max([getattr(present, family) for family in FAMILIES], axis=0)
    units = np.array([*np.tile(np.where(largest > 0, largest, 1), len(FAMILIES)), 1, units[1]])
    start = np.array([*_flattened(present), overhead]) / units

    moves = np.array([*np.repeat([not only or each in only for each in FAMILIES], len(largest)), not only, True])

    def errors(x: Vector) -> Vector:
        *constants, overhead = (np.where(moves, x, start) * units).tolist()
        return np.append(timings.errors(timings.estimates(_model(constants)) * cycle + overhead), _PULL * (x - start))

    return _model([float(f"{value:.3g}") for value in (_least_squares(errors, start) * units)[:-1]])


def _without(families: Sequence[Family], contest: Contest) -> Contest:
    kept = [timing for timing, each in zip(contest.seconds, jobs_of(contest)) if each.family not in families]
    return contest._replace(seconds=kept or contest.seconds)


class _Timings:
    def __init__(self, contests: Sequence[Contest]) -> None:
        self.seconds = np.array([seconds for each in contests for _, seconds in each.seconds])
        self._jobs = [each for contest in contests for each in jobs_of(contest)]
        self._problem = np.repeat(range(len(contests)), [len(each.seconds) for each in contests])
        best = np.array([min(seconds for _, seconds in each.seconds) for each in contests])
        # A candidate far behind the best need only be estimated as far behind.
        self._weights = best[self._problem] / self.seconds
        self._cycles = lru_cache(maxsize=64)(self._family_cycles)

    def estimates(self, model: CostModel) -> Vector:
        """A derivative moves one family's costs, so the other families' estimates come from the cache."""
        return sum(self._cycles(family, getattr(model, family), model.half_rate) for family in FAMILIES)

    def errors(self, predicted: Vector) -> Vector:
        errors = np.log(np.maximum(predicted / self.seconds, 1e-9))
        common = np.bincount(self._problem, self._weights * errors) / np.bincount(self._problem, self._weights)
        return np.sqrt(self._weights) * (errors - _COMMON_ERROR_FORGIVEN * common[self._problem])

    def _family_cycles(self, family: Family, costs: Costs, half_rate: float) -> Vector:
        model = CostModel(**dict.fromkeys(FAMILIES, costs), half_rate=half_rate)
        return np.array([cycles(each, model) if each.family == family else 0.0 for each in self._jobs])


def _flattened(model: CostModel) -> list[float]:
    return [*(value for family in FAMILIES for value in getattr(model, family)), model.half_rate]


def _model(constants: Sequence[float]) -> CostModel:
    rows = np.reshape(constants[:-1], (len(FAMILIES), -1)).tolist()
    return CostModel(**{family: Costs(*row) for family, row in zip(FAMILIES, rows)}, half_rate=constants[-1])


def _least_squares(errors: Callable[[Vector], Vector], start: Vector) -> Vector:
    """Levenberg and Marquardt's method, with every unknown kept at or above zero."""
    x, now, damping, nudge = start, errors(start), 1.0, 1e-6
    for _ in range(_MOST_STEPS):
        slopes = np.array([(errors(x + step) - now) / nudge for step in nudge * np.eye(len(x))])
        slopes[(x == 0) & (slopes @ now > 0)] = 0  # at zero, and pushed below it
        while True:
            step = np.linalg.solve(slopes @ slopes.T + damping * np.eye(len(x)), slopes @ now)
            tried = np.maximum(x - step, 0)
            then = errors(tried)
            if then @ then < now @ now:
                break
            damping *= 4
            if damping > 1e9:
                return x
        if then @ then > (1 - 1e-5) * (now @ now):
            return tried
        x, now, damping = tried, then, damping / 4
    return x
