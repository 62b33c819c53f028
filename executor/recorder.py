"""A trace that can pause: when it needs a run-time value it plans what it has so far, runs that, and goes on."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from texelrt.glsl.faults import guard_output
from texelrt.glsl.kinds import Array, is_float, is_numeric
from texelrt.glsl.tensor import Tensor, ancestors, constant, placeholder
from texelrt.glsl.tracing import Choice, HostFunction, Trace
from texelrt.glsl.views import concat
from texelrt.ops.registry import Value
from texelrt.plan import HostCall, HostValue, Result, Segment, Stored
from texelrt.planner import Planner
from texelrt.run import RANDOM_KEY, Run

_SHAPE_SIZED = 64


def tensors_in(value: Any) -> Iterator[Tensor]:
    if isinstance(value, Tensor):
        yield value
    elif isinstance(value, list | tuple):
        for item in value:
            yield from tensors_in(item)


@dataclass(eq=False, kw_only=True)
class Recorder(Trace):
    """Extends a plan from where `run` left it. The segments that `run` has been through are followed, not replanned."""

    planner: Planner
    run: Run
    attach: Callable[[Segment], None]  # makes a segment the start of the plan
    live_values: Callable[[], Sequence[Value]] = list
    chooser: Callable[[str, Callable[[], Sequence[Any]], Any], Any] | None = None
    _cuts: int = 0
    _random_calls: int = 0
    _random_key: Tensor | None = None
    _resident: dict[Tensor, Stored] = field(default_factory=dict)
    _known: dict[Tensor, Array] = field(default_factory=dict)

    def read(self, tensor: Tensor) -> Array:
        if tensor.constant:
            return tensor.numpy()
        if tensor not in self._known:
            (self._known[tensor],) = self._cut([tensor], None)
        return self._known[tensor]

    def run_on_host(self, function: HostFunction, inputs: Sequence[Tensor]) -> list[Tensor]:
        if all(tensor.constant for tensor in inputs):
            return [constant(array) for array in function(*[tensor.numpy() for tensor in inputs])]
        prefix = f"the result of {self.origin} ({self._cuts})"
        arrays = self._cut(inputs, HostCall(function, prefix, self.origin))
        return [described(f"{prefix}[{number}]", array) for number, array in enumerate(arrays)]

    def random_key(self) -> Tensor:
        self._random_key = self._random_key or placeholder(RANDOM_KEY, [2], np.dtype(np.uint32))
        self._random_calls += 1
        return concat([self._random_key, constant([self._random_calls], np.uint32)], 0)

    def choose(self, problem: str, candidates: Callable[[], Sequence[Choice]], default: Choice) -> Choice:
        chosen: Choice = self.chooser(problem, candidates, default) if self.chooser else default
        return chosen

    def finish(self, outputs: Sequence[Value]) -> list[Any]:
        """Plan and run the last segment."""
        with self.active():
            for tensor in tensors_in(outputs):
                if is_numeric(tensor.dtype):
                    guard_output(tensor)
            segment = self._plan(outputs, [], lambda tensor: not self.run.on_device and _is_on_host(tensor))
            return self._run(segment)

    def _cut(self, asked: Sequence[Tensor], host_call: HostCall | None) -> list[Any]:
        on_host = _is_on_host if host_call else _is_shape_arithmetic
        needs_device = not all(map(on_host, asked))
        kept = self._to_keep() if needs_device else []
        if self._cuts < len(self.run.path):
            segment, answer = self.run.path[self._cuts].segment, self.run.path[self._cuts].answer
        else:
            segment = self._plan(asked, kept, on_host) if needs_device else Segment(results=list(map(_on_host, asked)))
            segment.host_call, segment.continuations = host_call, {}
            answer = self._run(segment)
        self._cuts += 1
        if segment.carried is not None:
            self._resident = dict(zip(kept, segment.carried, strict=True))
            self.checks.clear()
            self.feed_ranges.clear()
        return answer

    def _to_keep(self) -> list[Tensor]:
        """The live values, or for a view what it reads. Anything else that is needed later is computed again."""
        live = list(tensors_in([self.live_values(), [values() for values in self.held]]))

        def is_transparent(tensor: Tensor) -> bool:
            return tensor.is_view and not tensor.constant and tensor not in self._resident

        found = ancestors(live, is_transparent)
        return [
            tensor for tensor in found if not (is_transparent(tensor) or tensor.constant or tensor.name is not None)
        ]

    def _plan(self, values: Sequence[Value], kept: Sequence[Tensor], on_host: Callable[[Tensor], bool]) -> Segment:
        outputs = [tensor for tensor in dict.fromkeys(tensors_in(values)) if tensor.size and not on_host(tensor)]
        segment = self.planner.plan(outputs, self.checks, kept, self._resident)
        stored = dict(zip(outputs, segment.results))

        def result(value: Value) -> Result:
            if isinstance(value, list):
                return [result(item) for item in value]
            return None if value is None else stored.get(value) or _on_host(value)

        segment.results = [result(value) for value in values]
        segment.feed_ranges = tuple(dict.fromkeys(self.feed_ranges))
        return segment

    def _run(self, segment: Segment) -> list[Any]:
        """It joins the plan first, so that a fault in these feeds does not throw the planning away."""
        if self.run.path:
            previous = self.run.path[-1]
            assert previous.segment.continuations is not None
            previous.segment.continuations[previous.key] = segment
        else:
            self.attach(segment)
        return self.run.execute(segment)


def described(name: str, value: Any) -> Tensor:
    """The tensor that stands for a run-time value in a trace."""
    if 0 in value.shape:
        return constant(np.zeros(value.shape, value.dtype))
    return placeholder(name, value.shape, value.dtype, on_device=not isinstance(value, np.ndarray))


def _on_host(tensor: Tensor) -> Result:
    return tensor if tensor.name is None else HostValue(tensor.name)


def _is_on_host(tensor: Tensor) -> bool:
    return tensor.constant or (tensor.name is not None and not tensor.on_device)


def _is_shape_arithmetic(tensor: Tensor) -> bool:
    """Whether it comes from a few integer feeds alone, so that asking the device would only cost a round trip."""

    def is_small(each: Tensor) -> bool:
        small = each.size <= _SHAPE_SIZED and each.kernel is None and not each.on_device
        return small and not (each.name is not None and (is_float(each.dtype) or each.name == RANDOM_KEY))

    sources = ancestors([tensor], lambda each: not each.constant and is_small(each))
    return _is_on_host(tensor) or (
        len(sources) <= _SHAPE_SIZED and all(each.constant or is_small(each) for each in sources)
    )
