"""All the steps of a `Recurrence` in one pass, which is dispatched many times and reads back its own result."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass

from texelrt.glsl.codegen.layout import quads
from texelrt.glsl.codegen.shader import MOST_KERNEL_TRIPS, Shader, ShaderKernel
from texelrt.glsl.codegen.source import Kernel
from texelrt.glsl.ir import views
from texelrt.glsl.ir.algebra import TRUE, lift, pick, select, substitute
from texelrt.glsl.ir.expr import Expr
from texelrt.glsl.ir.sizes import ceil_div, greatest, hint, is_free, least
from texelrt.glsl.ir.tensor import Tensor, compute, kernel_result
from texelrt.glsl.ir.tracing import current
from texelrt.glsl.kernels.compute.recurrent_regimes import Looped, Resident, Spread, candidates, chunks_of
from texelrt.glsl.kernels.recurrence import DIRECTION, Cell, Recurrence

_TRIPS_BESIDE_CHUNKS = 20  # of a phase: entering its loops, and combining over a team
_MOST_STEPS_EACH = 1024  # one work group has only a small share of the device's speed


@dataclass(frozen=True)
class Recurrent(ShaderKernel):
    """The inputs are those of the recurrence, its chunked weights, its initial state, and any own numbers and lengths.

    The result is [steps + 2 * parts, directions, batch, hidden], with the last state after the steps.
    """

    name: str
    cell: Cell
    backwards: tuple[bool, ...]
    sizes: tuple[int, int, int]  # steps, batch, hidden
    has_own: bool
    has_lengths: bool
    regime: Resident | Spread

    @property
    def problem(self) -> str:
        return self.name

    @property
    def half_storage(self) -> bool:
        return False

    @property
    def takes_tail(self) -> bool:
        return False

    @property
    def scaled_by(self) -> tuple[int, ...]:
        return ()

    @property
    def input_axes(self) -> tuple[int | None, ...]:
        return None, 3, None, None, None

    @property
    def output_axis(self) -> int:
        return 3

    @property
    def flops(self) -> int:
        steps, batch, _ = self.sizes
        return steps * batch * self._row_flops

    @property
    def _row_flops(self) -> int:
        return 2 * len(self.backwards) * self.cell.gates * self.sizes[2] ** 2

    def render(self, shader: Shader, inputs: Sequence[Tensor]) -> Kernel:
        (steps, batch, hidden), regime, phases = self.sizes, self.regime, self.cell.phases
        directions, chunks = len(self.backwards), chunks_of(hidden, regime.team)
        if isinstance(regime, Resident):
            name, units, rows = "resident", regime.units(hidden), 1
            most = min(_MOST_STEPS_EACH, MOST_KERNEL_TRIPS // (len(phases) * (chunks + _TRIPS_BESIDE_CHUNKS)))
            steps_each = least(most, greatest(1, shader.target.longest_work // self._row_flops // batch))
            repeats = ceil_div(steps, steps_each)
            shader.sizes(STEPS_EACH=steps_each)
            shader.constants(HELD=regime.held)
        else:
            name, units, rows, repeats = "spread", regime.units, regime.rows, 1 + steps * len(phases)
        blocks = ceil_div(hidden, units)
        shader.sizes(STEPS=steps, BATCH=batch, REPEATS=repeats)
        shader.constants(DIRECTIONS=directions, BACKWARDS=sum(back << at for at, back in enumerate(self.backwards)))
        shader.constants(HIDDEN=hidden, TEXELS=quads(hidden), CHUNKS=chunks, PARTS=self.cell.parts)
        shader.constants(GATES=self.cell.gates, EARLY_GATES=phases[0].gates.stop, PHASES=len(phases))
        shader.constants(GROUP=units * regime.team, TEAM=regime.team, UNITS=units, UNIT_BLOCKS=blocks, ROWS=rows)
        shader.recalls = True
        shader.team_function("add", "vec4", "a + b")
        self._accessors(shader, inputs)
        main = "".join(shader.template(f"kernels/compute/recurrent_{each}") for each in ("state", name))
        groups = directions * blocks * ceil_div(batch, rows)
        return Kernel((shader.source(main),), groups, name=f"recurrent {regime}", repeats=repeats)

    def _accessors(self, shader: Shader, inputs: Sequence[Tensor]) -> None:
        (steps, batch, hidden), gates, team = self.sizes, self.cell.gates, self.regime.team
        projected, weights, initial = inputs[:3]
        direction, row, unit = {"direction": len(self.backwards)}, {"row": batch}, {"unit": hidden}

        def load_inputs(time: Expr, d: Expr, n: Expr, j: Expr) -> list[Expr]:
            return _vector(gates, lambda gate: projected[time, n, (d * gates + gate) * hidden + j])

        def load_weights(d: Expr, chunk: Expr, gate: Expr, j: Expr, member: Expr) -> list[Expr]:
            return _vector(4, lambda lane: weights[d, chunk, gate * hidden + j, member * 4 + lane])

        def load_initial(d: Expr, n: Expr, j: Expr) -> list[Expr]:
            return _vector(initial.shape[0], lambda part: initial[part, d, n, j])

        def load_own(d: Expr, j: Expr) -> list[Expr]:
            count = inputs[3].shape[1] // hidden if self.has_own else 0
            return _vector(count, lambda number: inputs[3][d, j + number * hidden])

        def is_running(time: Expr, n: Expr) -> list[Expr]:
            return [time < inputs[-1][n] if self.has_lengths else TRUE]

        def advance(phase: Expr, d: Expr) -> list[Expr]:
            states = [_vector(len(each.results), each.results.__getitem__) for each in self.cell.phases]
            return list(substitute([pick(phase, part) for part in zip(*states)], {DIRECTION: d}))

        place = {"chunk": chunks_of(hidden, team), "gate": gates, **unit, "member": team}
        shader.accessor("load_inputs", {"time": steps, **direction, **row, **unit}, load_inputs)
        shader.accessor("load_weights", direction | place, load_weights)
        shader.accessor("load_initial", direction | row | unit, load_initial)
        shader.accessor("load_own", direction | unit, load_own)
        shader.accessor("is_running", {"time": steps, **row}, is_running)
        lanes = "vec4 inputs, vec4 products, vec4 state, vec4 own"
        shader.accessor("advance", {"phase": len(self.cell.phases), **direction}, advance, also=lanes)


def _vector(count: int, lane: Callable[[int], Expr]) -> list[Expr]:
    return [lane(at) if at < count else lift(0.0) for at in range(4)]


def _chunked(weights: Tensor, team: int) -> Tensor:
    """[directions, chunks, gates * hidden, 4 * team], so that neighbouring invocations load neighbouring texels."""
    directions, rows, hidden = weights.shape

    def element(d: Expr, chunk: Expr, row: Expr, at: Expr) -> Expr:
        k = chunk * (4 * team) + at
        return select(k < hidden, weights[d, row, k], 0.0)

    chunked = compute((directions, chunks_of(hidden, team), rows, 4 * team), weights.dtype, element)
    chunked.always_stored = not chunked.constant
    return chunked


def run(recurrence: Recurrence, weights: Tensor) -> tuple[Tensor, Tensor] | None:
    """None where no regime of the kernel suits."""
    trace, cell, steps = current(), recurrence.cell, recurrence.steps
    parts, directions, batch, hidden = recurrence.initial.shape
    # A step cannot be given to the GPU in parts, as a product can.
    if is_free(hidden) or 2 * weights.size * batch > trace.target.longest_work:
        return None
    name = f"recurrent {len(cell.phases)}x{cell.gates} gates {directions}x{hint(batch)}x{hidden}"
    offered = candidates(cell.gates, directions, hint(batch), hidden, trace.target)
    regime = trace.choose(name, lambda: offered, offered[0])
    if isinstance(regime, Looped):
        return None
    own, lengths = recurrence.own, recurrence.lengths
    kernel = Recurrent(name, cell, recurrence.backwards, (steps, batch, hidden), bool(own), bool(lengths), regime)
    inputs = [recurrence.inputs, _chunked(weights, regime.team), recurrence.initial, *filter(None, (own, lengths))]
    shape = (steps + 2 * cell.parts, directions, batch, hidden)
    result = kernel_result(kernel, inputs, shape, recurrence.initial.dtype)
    return views.narrow(result, 0, 0, steps), views.narrow(result, 0, steps, parts)
