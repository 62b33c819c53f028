"""A trace that can pause: when it needs a run-time value it plans what it has so far, runs that, and goes on."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field
from math import inf
from typing import Any, Protocol

import numpy as np

from texelrt.compiler.plan import ITEM_SEPARATOR, RANDOM_KEY, HostCall, HostValue, Result, Segment, Stored, Visit
from texelrt.compiler.planner import Planner
from texelrt.compiler.tuning_file import Chooser
from texelrt.glsl.errors import UnsupportedError
from texelrt.glsl.ir.faults import guard_output
from texelrt.glsl.ir.kinds import Array, is_float, is_numeric
from texelrt.glsl.ir.tensor import Tensor, ancestors, apply, constant, placeholder
from texelrt.glsl.ir.tracing import Choice, HostFunction, Trace
from texelrt.glsl.ir.views import concat
from texelrt.ops.cast import converted
from texelrt.ops.registry import Value

_SHAPE_SIZED = 64
_DEEPEST_SHAPE_ARITHMETIC = 32
_LONGEST_VIEW_CHAIN = 4


def tensors_in(value: Any) -> Iterator[Tensor]:
    if isinstance(value, Tensor):
        yield value
    elif isinstance(value, list | tuple):
        for item in value:
            yield from tensors_in(item)


class NeedsRunError(UnsupportedError):
    """The plan depends on a value that only running the model gives."""


class Runner(Protocol):
    """A run in progress."""

    path: list[Visit]

    def attach(self, segment: Segment) -> None:
        """Make `segment` what follows the path so far."""

    def execute(self, segment: Segment) -> list[Any]:
        """The outputs, or the answer to the segment's question."""


@dataclass(eq=False, kw_only=True)
class Recorder(Trace):
    """Extends a plan from where `runner` left it. The segments that it has been through are followed, not replanned."""

    planner: Planner
    runner: Runner | None
    live_values: Callable[[], Sequence[Value]] = list
    chooser: Chooser | None = None
    _cuts: int = 0
    _random_calls: int = 0
    _random_key: Tensor | None = None
    _resident: dict[Tensor, Stored] = field(default_factory=dict)
    _known: dict[Tensor, Array] = field(default_factory=dict)
    _depths: dict[Tensor, float] = field(default_factory=dict)  # of shape arithmetic; infinite for anything else

    def read(self, tensor: Tensor) -> Array:
        if tensor.constant:
            return tensor.numpy()
        if tensor not in self._known:
            (self._known[tensor],) = self._cut([tensor], None)
        return self._known[tensor]

    def run_on_host(self, function: HostFunction, inputs: Sequence[Tensor]) -> list[Tensor]:
        if all(tensor.constant for tensor in inputs):
            return [constant(array) for array in function(*[tensor.numpy() for tensor in inputs])]
        _guard(inputs)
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

    def finish(self, outputs: Sequence[Value], all_on_device: bool) -> tuple[Segment, list[Any]]:
        """Plan and run the last segment."""
        with self.active():
            _guard(outputs)
            segment = self._plan(outputs, [], _has_no_texels if all_on_device else _is_on_host)
            return segment, self._run(segment)

    def _cut(self, asked: Sequence[Tensor], host_call: HostCall | None) -> list[Any]:
        if self.runner is None:
            raise NeedsRunError(
                "it needs the host at run time" if host_call else "it needs a run-time value on the host"
            )
        on_host = _is_on_host if host_call else self._is_shape_arithmetic
        needs_device = not all(map(on_host, asked))
        kept = self._to_keep() if needs_device else []
        if self._cuts < len(self.runner.path):
            segment, answer = self.runner.path[self._cuts].segment, self.runner.path[self._cuts].answer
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
        live = tensors_in([self.live_values(), [values() for values in self.held]])
        stored = dict.fromkeys(map(self._behind_views, live))
        return [tensor for tensor in stored if not tensor.constant and tensor.name is None]

    def _behind_views(self, tensor: Tensor) -> Tensor:
        """Joins and long chains are stored, or the state of a loop would drag all its past along."""
        source = tensor
        for _ in range(_LONGEST_VIEW_CHAIN):
            if (
                source in self._resident
                or not source.is_view
                or len(source.inputs) != 1
                or source.inputs[0].targets > 1
            ):
                return source
            source = source.inputs[0]
        return tensor

    def _is_shape_arithmetic(self, tensor: Tensor) -> bool:
        """Whether it comes from a few integer feeds alone, so that asking the device would only cost a round trip."""
        depths = self._depths
        for each in ancestors([tensor], lambda each: not (each in depths or each.constant) and _is_shape_sized(each)):
            if each.constant:
                depths[each] = 0
            elif each not in depths:
                depths[each] = (
                    1 + max(map(depths.__getitem__, each.inputs), default=0) if _is_shape_sized(each) else inf
                )
        return _is_on_host(tensor) or depths[tensor] <= _DEEPEST_SHAPE_ARITHMETIC

    def _plan(self, values: Sequence[Value], kept: Sequence[Tensor], on_host: Callable[[Tensor], bool]) -> Segment:
        outputs = [tensor for tensor in dict.fromkeys(tensors_in(values)) if tensor.size and not on_host(tensor)]
        folded = [tensor for tensor in tensors_in(values) if tensor.constant and tensor.array is None]
        self.check_host_bytes(sum(tensor.size * tensor.dtype.itemsize for tensor in folded), "the constant outputs")
        segment = self.planner.plan(list(map(_rounded, outputs)), self.checks, kept, self._resident)
        stored = dict(zip(outputs, segment.results))

        def result(value: Value) -> Result:
            if isinstance(value, list):
                return [result(item) for item in value]
            return None if value is None else stored.get(value) or _on_host(value)

        segment.results = [result(value) for value in values]
        return segment

    def _run(self, segment: Segment) -> list[Any]:
        """It joins the plan first, so that a fault in these feeds does not throw the planning away."""
        segment.feed_ranges = tuple(dict.fromkeys(self.feed_ranges))
        if self.runner is None:
            return []
        self.runner.attach(segment)
        return self.runner.execute(segment)


def described(name: str, value: Any) -> Tensor:
    """The tensor that stands for a run-time value in a trace."""
    if 0 in value.shape:
        return constant(np.zeros(value.shape, value.dtype))
    return placeholder(name, value.shape, value.dtype, on_device=getattr(value, "on_device", False))


def stand_in(name: str, value: Any) -> Value:
    """As `described`, for any feed."""
    if isinstance(value, list):
        return [described(f"{name}{ITEM_SEPARATOR}{number}", item) for number, item in enumerate(value)]
    return None if value is None else described(name, value)


def _rounded(output: Tensor) -> Tensor:
    """16-bit floats are computed in 32, and an output that stays on the device never meets the host's rounding."""
    if output.dtype.name not in ("float16", "bfloat16") or output.constant or output.name is not None:
        return output
    result = apply(lambda value: converted(value, output.dtype), output)
    result.origin = output.origin
    return result


def _has_no_texels(tensor: Tensor) -> bool:
    return not is_numeric(tensor.dtype)


def _on_host(tensor: Tensor) -> Result:
    return tensor if tensor.name is None else HostValue(tensor.name)


def _is_on_host(tensor: Tensor) -> bool:
    return tensor.constant or (tensor.name is not None and not tensor.on_device)


def _is_shape_sized(tensor: Tensor) -> bool:
    is_data = tensor.name is not None and (is_float(tensor.dtype) or tensor.name == RANDOM_KEY or tensor.on_device)
    return tensor.size <= _SHAPE_SIZED and tensor.kernel is None and not is_data


def _guard(leaving: Sequence[Value]) -> None:
    for tensor in tensors_in(leaving):
        guard_output(tensor)
