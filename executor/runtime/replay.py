"""One run: the walk through a plan's segments."""

from __future__ import annotations

from collections.abc import Callable, Hashable, Mapping
from dataclasses import dataclass, field
from typing import Any, Literal, Protocol

import numpy as np

from texelrt.compiler.plan import HostValue, Result, Segment, Stored, Visit
from texelrt.glsl.errors import InputError, TexelError, error_at
from texelrt.glsl.ir.evaluate import evaluate
from texelrt.glsl.ir.kinds import is_float, is_numeric
from texelrt.glsl.ir.tracing import Trace
from texelrt.runtime.workspace import Workspace

Destination = Literal["host", "device"] | object
"""Where an output goes. Any other object is a view that the device's `Textures` can write to."""


class Terminable(Protocol):
    terminate: bool


@dataclass
class Replay:
    workspace: Workspace
    values: dict[str, Any]  # the feeds, with sequences taken apart, and what the host has computed
    begin: Callable[[Segment], None]  # makes a segment the start of the plan
    options: Terminable | None = None
    destinations: Mapping[str, Destination] | None = None  # of each output, in order; None where all are arrays
    passes: int = 0
    has_drawn: bool = False  # to an application's texture, which may be a feed too, so the run cannot be repeated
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

    def attach(self, segment: Segment) -> None:
        if not self.path:
            self.begin(segment)
            return
        previous = self.path[-1]
        assert previous.segment.continuations is not None
        previous.segment.continuations[previous.key] = segment

    def execute(self, segment: Segment) -> list[Any]:
        """The outputs, or the answer to the segment's question."""
        if self.options is not None and self.options.terminate:
            raise TexelError("the run was ended through RunOptions.terminate")
        self.workspace.execute(segment, self.values)
        self.passes += len(segment.steps)
        if self.destinations is not None and segment.continuations is None:
            results = [self._deliver(result, *each) for result, each in zip(segment.results, self.destinations.items())]
            self.workspace.device.check("running the model")
            return results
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
                raise error_at(call.node, InputError, str(error)) from error
            self.values.update({f"{call.names}[{number}]": array for number, array in enumerate(results)})
            if call.node not in self.host_nodes:
                self.host_nodes.append(call.node)
            key = tuple((array.shape, array.dtype) for array in results)
        self.path.append(Visit(segment, results, key))
        return results

    def _deliver(self, result: Result, name: str, destination: Destination) -> Any:
        if not isinstance(destination, str):
            return self._draw(result, name, destination)
        if destination == "host" or result is None:
            return self._fetch(result)
        if isinstance(result, list):
            return [self._deliver(item, name, destination) for item in result]
        if isinstance(result, Stored):
            return self.workspace.keep(result)
        values = self._fetch(result)
        return self.workspace.upload(values, name) if is_numeric(values.dtype) else values

    def _draw(self, result: Result, name: str, target: object) -> None:
        value = result if isinstance(result, Stored) else self._deliver(result, name, "device")
        flat = self.workspace.flat(value) if isinstance(value, Stored) else getattr(value, "flat_storage", None)
        if flat is None or not is_float(value.dtype):
            raise InputError(
                f"output {name!r} cannot go to a texture, which takes a tensor of floats that is not empty"
            )
        self.has_drawn = True
        assert self.workspace.textures is not None
        self.workspace.textures.write(flat, target, f"output {name!r}")

    def _fetch(self, result: Result) -> Any:
        if isinstance(result, Stored):
            return self.workspace.read(result)
        if isinstance(result, HostValue):
            return self.values[result.name].copy()
        if isinstance(result, list):
            return [self._fetch(item) for item in result]
        if result is None:
            return None
        if result.array is not None:
            return result.array.copy()
        with Trace(host_bytes=self.workspace.host_bytes).active():
            return np.array(evaluate(result, self.values), order="C")
