"""Times a model pass by pass."""

from __future__ import annotations

import statistics
from collections import defaultdict
from collections.abc import Iterable, Mapping
from time import perf_counter
from typing import Any

from texelrt.api.profiler import timed_passes
from texelrt.api.session import InferenceSession
from texelrt.compiler.plan import Step
from texelrt.compiler.tuning_file import Chooser, Setting
from texelrt.glsl.target import Target
from texelrt.loading.graph import Graph

Feeds = Mapping[str, Any]
Timings = dict[Step, float]  # seconds, in the order of the run

_WARM_UP_SECONDS = 0.25


class TimedSession(InferenceSession):
    def __enter__(self) -> TimedSession:
        return self

    @property
    def graph(self) -> Graph:
        return self._model.graph

    @property
    def target(self) -> Target:
        return self._open_runtime().compiler.target

    @property
    def setting(self) -> Setting:
        return Setting.of(self._device.info.name, self.target)

    def describe(self, feeds: Feeds) -> dict[str, Any]:
        """The conditions of a measurement, for a report."""
        return self.setting._asdict() | {"inputs": {name: list(value.shape) for name, value in feeds.items()}}

    def choose_kernels(self, chooser: Chooser) -> None:
        """In place of the tuning file. It holds for plans that are not yet made."""
        self._open_runtime().compiler.chooser = chooser

    def warm_up(self, feeds: Feeds) -> None:
        """An idle GPU lowers its clocks several times over, and raises them again only under load."""
        deadline = perf_counter() + _WARM_UP_SECONDS
        while not self.target.software and perf_counter() < deadline:
            self.run(None, feeds)

    def time_passes(self, feeds: Feeds, *, keep_on_device: bool = False) -> Timings:
        with timed_passes(self._open_runtime()) as timings:
            self.run(None, feeds, keep_on_device=keep_on_device)
        return dict(timings)


def medians(runs: Iterable[Timings]) -> Timings:
    samples: dict[Step, list[float]] = defaultdict(list)
    for run in runs:
        for step, seconds in run.items():
            samples[step].append(seconds)
    return {step: statistics.median(each) for step, each in samples.items()}
