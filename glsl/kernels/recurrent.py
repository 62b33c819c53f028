"""Runs a `Recurrence`: by its definition, as a loop of the plan, or by a tuned kernel in its place."""

from __future__ import annotations

from collections.abc import Callable, Sequence

from texelrt.glsl.ir import loops, views
from texelrt.glsl.ir.algebra import lift, pick, select, substitute
from texelrt.glsl.ir.expr import Expr
from texelrt.glsl.ir.index import flatten, unflatten
from texelrt.glsl.ir.tensor import Tensor, compute
from texelrt.glsl.ir.tracing import Trip, current
from texelrt.glsl.kernels import linalg
from texelrt.glsl.kernels.compute import recurrent as kernel
from texelrt.glsl.kernels.recurrence import DIRECTION, INPUTS, OWN, PRODUCTS, STATE, Phase, Recurrence


def run(recurrence: Recurrence, weights: Tensor) -> tuple[Tensor, Tensor]:
    """`weights` are [directions, gates * hidden, hidden]."""
    target = current().target
    if (
        target.uses_kernels
        and target.backend == "compute"
        and recurrence.inputs.size
        and not target.pairs(weights.dtype)
    ):
        tuned = kernel.run(recurrence, weights)
        if tuned is not None:
            return tuned
    factors = [_factor(weights, phase.gates) for phase in recurrence.cell.phases]
    return step_by_step(recurrence, lambda part, phase: linalg.matmul(part, factors[phase]), factors)


def step_by_step(
    recurrence: Recurrence, multiply: Callable[[Tensor, int], Tensor], captured: Sequence[Tensor]
) -> tuple[Tensor, Tensor]:
    """`multiply(part, phase)` gives [directions, batch, the phase's gates * hidden], and reads `captured`."""
    initial, lengths, steps = recurrence.initial, recurrence.lengths, recurrence.steps
    shape = initial.shape[1:]
    if steps == 0 or initial.size == 0:
        return views.full((steps, *shape), 0.0, initial.dtype), initial

    def trip(step: int, carried: list[Tensor]) -> Trip:
        (state,) = carried
        for number, phase in enumerate(recurrence.cell.phases):
            state = _advanced(recurrence, phase, step, state, multiply(_part(state, number), number))
        return Trip([state], [state])  # scanning the output alone would take a pass to copy it

    with current().holding(lambda: [recurrence.inputs, recurrence.own, lengths, captured]):
        (last,), (states,) = loops.repeat(trip, [initial], steps)

    def output(time: Expr, d: Expr, n: Expr, j: Expr) -> Expr:
        value = states[_in_direction(recurrence, d, time), 0, d, n, j]
        return value if lengths is None else select(time < lengths[n], value, 0.0)

    return compute((steps, *shape), initial.dtype, output), last


def _factor(weights: Tensor, gates: range) -> Tensor:
    """Some gates' weights, transposed. Those that are no constant are packed for the product once, before the loop."""
    hidden = weights.shape[2]
    width = len(gates) * hidden
    factor = views.transpose(views.narrow(weights, 1, gates.start * hidden, width), (0, 2, 1))
    if factor.constant or factor.size == 0:
        return factor
    padded = views.pad(factor, (0, 0, 0), (0, 0, -width % 4))
    flat = compute([padded.size], factor.dtype, lambda at: padded[unflatten(at, padded.shape)])
    flat.always_stored = True
    return compute(factor.shape, factor.dtype, lambda *indices: flat[flatten(indices, padded.shape)])


def _part(state: Tensor, number: int) -> Tensor:
    return compute(state.shape[1:], state.dtype, lambda *indices: state[(number, *indices)])


def _in_direction(recurrence: Recurrence, direction: Expr, position: Expr) -> Expr:
    """The time that a step is at, or the step that reaches a time."""
    return pick(direction, [recurrence.steps - 1 - position if back else position for back in recurrence.backwards])


def _advanced(recurrence: Recurrence, phase: Phase, step: int, state: Tensor, product: Tensor) -> Tensor:
    """All parts are one tensor, and so take one pass."""
    (parts, *shape), own, lengths = state.shape, recurrence.own, recurrence.lengths
    hidden = shape[2]

    def element(part: Expr, d: Expr, n: Expr, j: Expr) -> Expr:
        time, old = _in_direction(recurrence, d, lift(step)), [state[at, d, n, j] for at in range(parts)]
        values = {DIRECTION: d, **dict(zip(STATE, old))}
        for at, gate in enumerate(phase.gates):
            values[INPUTS[gate]] = recurrence.inputs[time, n, (d * recurrence.cell.gates + gate) * hidden + j]
            values[PRODUCTS[gate]] = product[d, n, j + at * hidden]
        if own is not None:
            values.update({OWN[at]: own[d, j + at * hidden] for at in range(own.shape[1] // hidden)})
        new = pick(part, substitute(phase.results, values))
        return new if lengths is None else select(time < lengths[n], new, pick(part, old[: len(phase.results)]))

    return compute((len(phase.results), *shape), state.dtype, element)
