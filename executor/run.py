"""One run: the walk through a plan's segments."""

from __future__ import annotations

from collections.abc import Hashable
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np

from texelrt.engine import Engine
from texelrt.glsl.errors import InputError, TexelError
from texelrt.glsl.evaluate import evaluate
from texelrt.glsl.tracing import Trace
from texelrt.options import RunOptions
from texelrt.plan import HostValue, Result, Segment, Stored

RANDOM_KEY = "\0random key"


class Visit(NamedTuple):
    segment: Segment
    answer: list[Any]
    key: Hashable  # what of the answer the continuation depends on


@dataclass
class Run:
    engine: Engine
    values: dict[str, Any]  # the feeds, with sequences taken apart, and what the host has computed
    options: RunOptions | None = None
    on_device: bool = False  # whether the outputs stay there
    passes: int = 0
    host_nodes: list[str] = field(default_factory=list)
    path: list[Visit] = field(default_factory=list)

    def replay(self, segment: Segment | None) -> list[Any] | None:
        """The outputs, or None where the plan ends before the model does."""
        while segment is not None:
            results = self.execute(segment)
            if segment.continuations is None:
                return results
            segment = segment.continuations.get(self.path[-1].key)
        return None

    def execute(self, segment: Segment) -> list[Any]:
        """The outputs, or the answer to the segment's question."""
        if self.options is not None and self.options.terminate:
            raise TexelError("the run was ended through RunOptions.terminate")
        self.engine.execute(segment, self.values)
        self.passes += len(segment.steps)
        results = [self._fetch(result) for result in segment.results]
        if segment.continuations is None:
            return results
        call = segment.host_call
        if call is None:
            key: Hashable = results[0].tobytes()
        else:
            try:
                results = [np.asarray(array, order="C") for array in call.function(*results)]
            except ValueError as error:
                raise InputError(f"{call.node}: {error}") from error
            self.values.update({f"{call.names}[{number}]": array for number, array in enumerate(results)})
            if call.node not in self.host_nodes:
                self.host_nodes.append(call.node)
            key = tuple((array.shape, array.dtype) for array in results)
        self.path.append(Visit(segment, results, key))
        return results

    def _fetch(self, result: Result) -> Any:
        if isinstance(result, Stored):
            return self.engine.read(result)
        if isinstance(result, HostValue):
            return self.values[result.name].copy()
        if isinstance(result, list):
            return [self._fetch(item) for item in result]
        if result is None:
            return None
        if result.array is not None:
            return result.array.copy()
        with Trace().active():
            return np.array(evaluate(result, self.values), order="C")
