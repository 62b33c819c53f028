"""If, Loop and Scan. Only the branch taken is traced."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from texelrt.glsl.errors import UnsupportedError
from texelrt.glsl.ir import loops, views
from texelrt.glsl.ir.tensor import Tensor, constant
from texelrt.glsl.ir.tracing import Trip, current
from texelrt.glsl.ir.views import Span
from texelrt.ops.common import axis_of, require, scalar
from texelrt.ops.registry import AlsoRead, Ints, Subgraph, Value, operator
from texelrt.ops.sequences import item


@operator("If")
def branch(condition: Tensor, *, then_branch: Subgraph, else_branch: Subgraph) -> tuple[Value, ...]:
    return tuple((then_branch if loops.is_true(condition) else else_branch)())


def _nothing_scanned(body: Subgraph, first: int) -> list[Tensor]:
    """After no trips, only the body's declarations tell the types; a size that they leave open is 0."""
    results = []
    for dtype, shape in body.output_types[first:]:
        if dtype is None:
            raise UnsupportedError("it makes no trips, and its body does not declare the type of a scan output")
        results.append(views.full([0, *[size if isinstance(size, int) else 0 for size in shape or ()]], 0, dtype))
    return results


@operator("Loop")
def loop(limit: AlsoRead | None = None, condition: Value = None, *state: Value, body: Subgraph) -> tuple[Value, ...]:
    """With no condition, the one that the body gives is ignored."""
    carried, true = len(state), constant(True)
    require(len(body.output_types) > carried, "its body gives fewer outputs than it carries")
    count = None if limit is None else current().read_sizes(scalar(limit, "the trip count"), free=True)[0]
    if (count is not None and count <= 0) or not (condition is None or loops.is_true(condition)):
        return *state, *_nothing_scanned(body, 1 + carried)
    # The body's condition is carried only where it ends nothing and the body reads it.
    carries_condition = condition is None and any(
        1 in body.inputs_behind(at) for at in range(1, len(body.output_types))
    )
    if condition is None:
        current().check_trips(2**63 if count is None else count)

    def trip(number: int, values: list[Value]) -> Trip:
        going, *outputs = body(
            constant(number, np.int64), values[carried] if carries_condition else true, *values[:carried]
        )
        return Trip(
            outputs[:carried] + [going] * carries_condition, outputs[carried:], None if condition is None else going
        )

    steady = body.inputs_behind(0) <= {1}
    last, scanned = loops.repeat(trip, [*state, *[true] * carries_condition], count, steady=steady)
    return *last[:carried], *scanned


def _reversed(x: Tensor) -> Tensor:
    return views.strided(x, [Span(x.shape[0] - 1, x.shape[0], -1), *[Span(0, size) for size in x.shape[1:]]])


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
    state = list(inputs[:-num_scan_inputs])
    require(len(body.output_types) >= len(state), "its body gives fewer outputs than it carries")
    sources = []
    for x, axis, backwards in _described(inputs[-num_scan_inputs:], scan_input_axes, scan_input_directions):
        source = views.move_axis(x, axis, 0)
        sources.append(_reversed(source) if backwards else source)
    lengths = [source.shape[0] for source in sources]
    require(all(length == lengths[0] for length in lengths), f"its scan inputs have the lengths {lengths}")
    current().check_trips(lengths[0])

    def trip(number: int, values: list[Value]) -> Trip:
        outputs = body(*values, *[item(source, 0, number) for source in sources])
        return Trip(outputs[: len(values)], outputs[len(values) :])

    state, scanned = (
        loops.repeat(trip, state, lengths[0]) if lengths[0] else (state, _nothing_scanned(body, len(state)))
    )
    outputs = _described(scanned, scan_output_axes, scan_output_directions)
    return *state, *[views.move_axis(_reversed(y) if back else y, 0, axis) for y, axis, back in outputs]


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
    require(all(x.rank >= 2 for x in inputs[-num_scan_inputs:]), "a scanned input needs a batch and a sequence axis")
    carried, (batch, longest) = len(inputs) - num_scan_inputs, inputs[-1].shape[:2]
    current().check_trips(batch * max(longest, 1))
    lengths = (longest,) * batch if sequence_lens is None else sequence_lens
    require(
        batch and len(lengths) == batch and all(x.shape[0] == batch for x in inputs), "its batch sizes differ, or are 0"
    )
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
