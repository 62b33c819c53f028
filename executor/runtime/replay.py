"""One run: the walk through a plan's segments."""

from __future__ import annotations

import time
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, Literal, Protocol

import numpy as np

from texelrt.compiler.plan import (
    Answer,
    Branches,
    FromSizes,
    HostCall,
    HostValue,
    Loop,
    NewCache,
    Read,
    Result,
    Segment,
    Stored,
    growing_layout,
)
from texelrt.compiler.recorder import TraceTrip
from texelrt.glsl.errors import InputError, LimitError, TexelError, error_at
from texelrt.glsl.ir.evaluate import evaluate
from texelrt.glsl.ir.kinds import is_float, is_numeric
from texelrt.glsl.ir.tracing import Trace
from texelrt.ops.maps import unboxed
from texelrt.runtime.growing import GrowingTensor
from texelrt.runtime.stack import Stack
from texelrt.runtime.workspace import Workspace

Destination = Literal["host", "device"] | object
"""Where an output goes. Any other object is a view that the device's `Textures` can write to."""

_COMPILE_POLL_SECONDS = 0.002


class Terminable(Protocol):
    terminate: bool


@dataclass(slots=True)
class Replay:
    """`follow` and `outputs` need the device entered. The rest is the compiler's `Runner`, and enters it as needed."""

    workspace: Workspace
    number: int
    values: dict[str, Any]  # the feeds, with sequences taken apart, and what the host and loops have computed
    options: Terminable | None = None
    destinations: Mapping[str, Destination] | None = None  # of each output, in order; None where all are arrays
    segments: int = 0
    passes: int = 0
    has_started: bool = False  # so the device could be entered
    has_drawn: bool = False  # to an application's texture, which may be a feed too, so the run cannot be repeated
    host_nodes: dict[str, None] = field(default_factory=dict)
    _sizes: list[int] = field(default_factory=list)  # the numbers of every answer so far

    def again(self) -> Replay:
        """The same run, from its start."""
        return Replay(self.workspace, self.number, self.values, self.options, self.destinations)

    def follow(self, branches: Branches, first: Answer) -> Segment | None:
        """Run to a last segment, and give that. None where the plan ends before the model does."""
        answer: Answer | None = first
        while answer is not None and (segment := self.choose(branches, answer)) is not None:
            self._execute(segment)
            if segment.question is None:
                return segment
            branches, answer = segment.continuations, self.ask(segment)
        return None

    def outputs(self, segment: Segment) -> list[Any]:
        if self.destinations is None:
            return [unboxed(self._fetch(result)) for result in segment.results]
        results, waiting = list[Any](), []
        for result, (name, destination) in zip(segment.results, self.destinations.items()):
            if destination == "host":  # last, so that the rest is done while the GPU is at work
                waiting.append((len(results), result))
            results.append(None if destination == "host" else self._deliver(result, name, destination))
        for at, result in waiting:
            results[at] = self._fetch(result)
        self.workspace.device.check("running the model")
        return list(map(unboxed, results))

    def choose(self, branches: Branches, answer: Answer) -> Segment | None:
        self.has_started = True
        self._sizes += answer.numbers
        return branches.find(answer, self._sizes)

    def execute(self, segment: Segment) -> None:
        """Other sessions can use the device while the driver compiles."""
        device, segment.last_run = self.workspace.device, self.number
        device.call(self.workspace.provide, segment, self._sizes)
        while not device.call(self.workspace.is_compiled, segment):
            time.sleep(_COMPILE_POLL_SECONDS)
        device.call(self._execute, segment)

    def ask(self, segment: Segment, trace_trip: TraceTrip | None = None) -> Answer | None:
        question, device = segment.question, self.workspace.device
        if isinstance(question, Loop):
            return self._loop(segment, question, trace_trip)
        results = device.call(self._fetch, segment.results)
        if isinstance(question, HostCall):
            return self._call_host(question, results)
        assert isinstance(question, Read)
        (array,) = results
        if not question.as_sizes:
            return Answer((array.shape, array.tobytes()), array=array)
        if is_float(array.dtype) and not np.isfinite(array).all():
            raise error_at(question.node, InputError, f"a size is {array[~np.isfinite(array)].flat[0]}")
        return Answer(array.shape, tuple(map(int, array.reshape(-1).tolist())))

    def _execute(self, segment: Segment) -> None:
        if self.options is not None and self.options.terminate:
            raise TexelError("the run was ended through RunOptions.terminate")
        segment.last_run = self.number
        self.workspace.execute(segment, self.values, self._sizes)
        self.segments += 1
        self.passes += len(segment.steps)

    def _call_host(self, call: HostCall, arguments: Sequence[Any]) -> Answer:
        try:
            results = [np.asarray(array, order="C") for array in call.function(*arguments)]
        except ValueError as error:
            raise error_at(call.node, InputError, str(error)) from error
        self.values.update({f"{call.names}[{number}]": array for number, array in enumerate(results)})
        self.host_nodes[call.node] = None
        return Answer.of(results)

    def _loop(self, entry: Segment, loop: Loop, trace_trip: TraceTrip | None) -> Answer | None:
        device, known, most = self.workspace.device, len(self._sizes), self.workspace.limits.loop_trips
        count = None if loop.count is None else self.workspace.value(loop.count)
        stacks: list[Stack] = []
        state, trips, going = device.call(self._hold, loop, entry.results), 0, True

        def end_trip(last: Segment) -> tuple[list[Any], bool]:
            condition, carried, scanned = last.results
            assert isinstance(carried, list) and isinstance(scanned, list)
            stacks.extend(Stack(self.workspace, loop.node) for _ in scanned[len(stacks) :])
            for stack, item in zip(stacks, scanned):
                stack.append(item if isinstance(item, Stored) else self._fetch(item))
            return self._hold(loop, carried), condition is None or bool(self._fetch(condition).item())

        while going and trips != count:
            if trips >= most or (loop.steady and trips and (count is None or count > most)):
                raise error_at(loop.node, LimitError, f"it would loop more than the limit of {most} times (loop_trips)")
            answer = Answer.of(state, trips)
            last = device.call(self.follow, loop.bodies, answer)
            if last is None:
                if trace_trip is None:
                    return None
                del self._sizes[known:]
                last = trace_trip(answer)
            state, going = device.call(end_trip, last)
            del self._sizes[known:]
            trips += 1
        self.values.update({f"{loop.names} scanned {at}": stack.whole() for at, stack in enumerate(stacks)})
        return Answer.of([*state, *stacks], trips)

    def _hold(self, loop: Loop, results: Sequence[Result]) -> list[Any]:
        """A loop's state, out of the slots that the next trip will write."""
        state = [self.workspace.keep(each) if isinstance(each, Stored) else self._fetch(each) for each in results]
        self.values.update({f"{loop.names} state {at}": value for at, value in enumerate(state)})
        return state

    def _deliver(self, result: Result, name: str, destination: Destination) -> Any:
        if (
            type(result) is HostValue
            and destination == "device"
            and not isinstance(self.values[result.name], np.ndarray)
        ):
            return self.values[result.name]  # a device tensor never changes, so it is its own copy
        if not isinstance(destination, str):
            return self._draw(result, name, destination)
        if destination == "host" or result is None:
            return self._fetch(result)
        if isinstance(result, list):
            return [self._deliver(item, name, destination) for item in result]
        if isinstance(result, Stored):
            return self.workspace.keep(result)
        if isinstance(result, NewCache):
            workspace, dtype = self.workspace, result.rows.dtype
            rows, shape = workspace.flat(result.rows), tuple(map(workspace.value, result.shape))
            like = growing_layout(rows.layout.shape, dtype, workspace.target)
            assert like is not None
            return GrowingTensor.of(rows, shape, dtype, result.axis, like, workspace)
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
        assert not isinstance(result, NewCache)
        if isinstance(result, FromSizes):
            shape, elements = (
                [self.workspace.value(size) for size in sizes] for sizes in (result.shape, result.elements)
            )
            return np.array(elements, result.dtype).reshape(shape)
        if result.array is not None:
            return result.array.copy()
        with Trace(host_bytes=self.workspace.limits.host_bytes).active():
            return np.array(evaluate(result, self.values), order="C")
