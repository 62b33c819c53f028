"""The device memory that a run would take, found by planning it and allocating nothing."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from texelrt.compiler.plan import Weight, block_bytes, block_of
from texelrt.compiler.planner import Planner
from texelrt.compiler.recorder import tensors_in
from texelrt.compiler.tracer import Constants, Tracer
from texelrt.glsl.errors import InputError, UnsupportedError
from texelrt.glsl.ir.tracing import Choice, Trace
from texelrt.runtime.runtime import Runtime
from texelrt.tiling.reach import stand_in


@dataclass(eq=False, kw_only=True)
class _TunedTrace(Trace):
    runtime: Runtime

    def choose(self, problem: str, candidates: Callable[[], Sequence[Choice]], default: Choice) -> Choice:
        chosen: Choice = self.runtime.chooser(problem, candidates, default) if self.runtime.chooser else default
        return chosen


def footprint(runtime: Runtime, feeds: Mapping[str, Any], outputs: Sequence[str]) -> tuple[int, int]:
    """The bytes of the weights, and of everything else."""
    limits, target = runtime.limits, runtime.planner.target
    trace = _TunedTrace(target, limits.tensor_elements, limits.host_bytes, limits.loop_trips, runtime=runtime)
    with trace.active():
        try:
            inputs = {name: stand_in(name, value) for name, value in feeds.items()}
            values = Tracer(runtime.model, Constants(), trace, limits, InputError).run(inputs, outputs)
        except UnsupportedError as error:
            raise UnsupportedError(f"the model cannot run in tiles: {error}") from None
        computed = [each for each in dict.fromkeys(tensors_in(values)) if each.size and not each.constant]
        # A planner of its own, or the session's would take the sizes tried here as a sign that sizes vary.
        segment = Planner(target, runtime.planner.reuse_memory).plan(computed, trace.checks)
    weights = {place for step in segment.steps for place in step.inputs if isinstance(place, Weight)}
    return (
        sum(block_bytes(*block_of(weight.layout, weight.piece, target)) for weight in weights),
        sum(block_bytes(slot.format, size) for slot, size in segment.slots.items()),
    )
