"""If, Loop and Scan. Only the branch taken is traced, and loops unroll."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, field
from itertools import count

import numpy as np

from texelrt.glsl.errors import UnsupportedError
from texelrt.glsl.ir import views
from texelrt.glsl.ir.tensor import Tensor, constant
from texelrt.glsl.ir.tracing import current
from texelrt.ops.common import axis_of, require
from texelrt.ops.registry import Int, Ints, Subgraph, Value, operator
from texelrt.ops.sequences import item

_JOINED = 6  # what one pass of `views.concat` reads


def _is_true(condition: Value) -> bool:
    if not isinstance(condition, Tensor) or condition.size != 1 or condition.dtype != np.bool_:
        raise ValueError("a condition must be one boolean")
    return bool(current().read(condition).item())


@operator("If")
def branch(condition: Tensor, *, then_branch: Subgraph, else_branch: Subgraph) -> tuple[Value, ...]:
    return tuple((then_branch if _is_true(condition) else else_branch)())


def _store(value: Value) -> None:
    """Fusion across trips would cut each of them at another place, and so give each its own programs."""
    if isinstance(value, Tensor) and not value.constant:
        (value.reshaped or value).always_stored = True


@dataclass
class _Stack:
    """A scan output. Trips are joined as they come, like the digits of a counter, so few tensors are ever alive."""

    parts: list[Tensor] = field(default_factory=list)

    def append(self, value: Value) -> None:
        if not isinstance(value, Tensor):
            raise ValueError("a scan output must be a tensor")
        parts = self.parts
        if parts and parts[0].shape[1:] != value.shape:
            raise ValueError(f"a scan output changes its shape from {list(parts[0].shape[1:])} to {list(value.shape)}")
        parts.append(views.reshape(value, (1, *value.shape)))
        while len(parts) >= _JOINED and parts[-_JOINED].shape == parts[-1].shape:
            parts[-_JOINED:] = [views.concat(parts[-_JOINED:], 0)]
            _store(parts[-1])


class _Trips:
    """The state and the scan outputs of a loop, whose body gives them from its output number `first` on."""

    def __init__(self, body: Subgraph, state: Sequence[Value], first: int) -> None:
        self.state = list(state)
        self._declared = body.output_types[first + len(state) :]
        require(len(body.output_types) >= first + len(state), "its body gives fewer outputs than it carries")
        self._stacks = [_Stack() for _ in self._declared]
        self._previous: Sequence[Value] = ()

    def alive(self) -> object:
        return self.state, [stack.parts for stack in self._stacks]

    def record(self, outputs: Sequence[Value]) -> None:
        for value in self._previous:  # the last trip may still fuse with what follows
            _store(value)
        self._previous = outputs
        self.state = list(outputs[: len(self.state)])
        for stack, value in zip(self._stacks, outputs[len(self.state) :]):
            stack.append(value)

    def scanned(self) -> list[Tensor]:
        """After no trips, only the body's declarations tell their types; a size that they leave open is 0."""
        results = []
        for stack, (dtype, shape) in zip(self._stacks, self._declared):
            if stack.parts:
                results.append(views.concat(stack.parts, 0))
            elif dtype is None:
                raise UnsupportedError("it makes no trips, and its body does not declare the type of a scan output")
            else:
                sizes = [size if isinstance(size, int) else 0 for size in shape or ()]
                results.append(views.full([0, *sizes], 0, dtype))
        return results


@operator("Loop")
def loop(limit: Int | None = None, condition: Value = None, *state: Value, body: Subgraph) -> tuple[Value, ...]:
    """With no condition, the one that the body gives is ignored."""
    trace, trips = current(), _Trips(body, state, 1)
    ends_by_count = condition is None
    may_change = bool(body.inputs_behind(0) - {1})
    true, previous = constant(True), None
    with trace.holding(trips.alive):
        for trip in count():
            if (limit is not None and trip >= limit) or not (ends_by_count or _is_true(condition)):
                break
            if ends_by_count or (trip > 1 and condition is previous and not may_change):
                trace.check_trips(2**63 if limit is None else limit)  # nothing else will end it
            trace.check_trips(trip + 1)
            given, previous = condition if ends_by_count and trip else true, condition
            condition, *outputs = body(constant(trip, np.int64), given, *trips.state)
            trips.record(outputs)
    return *trips.state, *trips.scanned()


def _reversed(x: Tensor) -> Tensor:
    return views.strided(x, [range(x.shape[0])[::-1], *map(range, x.shape[1:])])


@operator("Scan", 9)
def scan(
    *inputs: Tensor,
    body: Subgraph,
    num_scan_inputs: int,
    scan_input_axes: Sequence[int] = (),
    scan_input_directions: Sequence[int] = (),
    scan_output_axes: Sequence[int] = (),
    scan_output_directions: Sequence[int] = (),
) -> tuple[Value, ...]:
    require(0 < num_scan_inputs <= len(inputs), f"it cannot scan {num_scan_inputs} of its {len(inputs)} inputs")
    trace, trips = current(), _Trips(body, inputs[:-num_scan_inputs], 0)
    sources = []
    for x, axis, backwards in _described(inputs[-num_scan_inputs:], scan_input_axes, scan_input_directions):
        source = views.move_axis(x, axis, 0)
        sources.append(_reversed(source) if backwards else source)
    lengths = {source.shape[0] for source in sources}
    require(len(lengths) == 1, f"its scan inputs have the lengths {sorted(lengths)}")
    trace.check_trips(sources[0].shape[0])
    with trace.holding(trips.alive):
        for trip in range(sources[0].shape[0]):
            trips.record(body(*trips.state, *[item(source, 0, trip) for source in sources]))
    outputs = _described(trips.scanned(), scan_output_axes, scan_output_directions)
    return *trips.state, *[views.move_axis(_reversed(y) if back else y, 0, axis) for y, axis, back in outputs]


def _described(
    tensors: Sequence[Tensor], axes: Sequence[int], directions: Sequence[int]
) -> list[tuple[Tensor, int, int]]:
    zeros = [0] * len(tensors)
    axes, directions = axes or zeros, directions or zeros
    require(len(axes) == len(directions) == len(tensors), f"it needs {len(tensors)} scan axes and directions")
    return [(x, axis_of(axis, x.rank), direction) for x, axis, direction in zip(tensors, axes, directions)]


@operator("Scan", 8)
def batched_scan(
    sequence_lens: Ints | None, *inputs: Tensor, body: Subgraph, num_scan_inputs: int, directions: Sequence[int] = ()
) -> tuple[Tensor, ...]:
    """Every tensor starts with a batch axis. Scan outputs are padded with zeros."""
    require(0 < num_scan_inputs <= len(inputs), f"it cannot scan {num_scan_inputs} of its {len(inputs)} inputs")
    carried, (batch, longest) = len(inputs) - num_scan_inputs, inputs[-1].shape[:2]
    current().check_trips(batch * max(longest, 1))
    lengths = (longest,) * batch if sequence_lens is None else sequence_lens
    require(batch and {len(lengths), *(x.shape[0] for x in inputs)} == {batch}, "its batch sizes differ, or are 0")
    rows: list[list[Tensor]] = []
    with current().holding(lambda: rows):
        for row, length in enumerate(lengths):
            operands = [item(x, 0, row) for x in inputs]
            operands[carried:] = [views.narrow(x, 0, 0, length) for x in operands[carried:]]
            results = scan(*operands, body=body, num_scan_inputs=num_scan_inputs, scan_input_directions=directions)
            tensors = [each for each in results if isinstance(each, Tensor)]
            require(len(tensors) == len(results), "its body must give tensors")
            padded = [views.pad(y, [0] * y.rank, [longest - length] + [0] * (y.rank - 1)) for y in tensors[carried:]]
            rows.append(tensors[:carried] + padded)
    return tuple(views.stack(column, 0) for column in zip(*rows))
