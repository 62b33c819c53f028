"""The one way from a graph, shapes and a target to a plan."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from copy import copy
from dataclasses import replace
from typing import Any, NamedTuple

from texelrt.compiler.caches import Caches
from texelrt.compiler.collector import without_collecting
from texelrt.compiler.openings import Openings
from texelrt.compiler.outputs import rounded
from texelrt.compiler.plan import Branches, Segment
from texelrt.compiler.planner import Planner
from texelrt.compiler.recorder import Recorder, Runner
from texelrt.compiler.tracer import Constants, Tracer
from texelrt.compiler.tuning_file import Chooser
from texelrt.compiler.variation import Variation
from texelrt.glsl.errors import InputError, ModelError
from texelrt.glsl.ir.kinds import TooWideError
from texelrt.glsl.ir.sizes import FreeSizes
from texelrt.glsl.ir.tracing import current_origin
from texelrt.glsl.target import Target
from texelrt.limits import Limits
from texelrt.loading.graph import Model
from texelrt.ops.registry import Value


class Compiled(NamedTuple):
    segment: Segment  # the last of the plan; without a runner, the only one
    outputs: list[Value]  # as they were traced


class Compiler:
    """Its plans share their weights and programs."""

    recorder_type = Recorder
    learns = True  # which sizes change, from the runs that it traces

    def __init__(
        self, model: Model, target: Target, limits: Limits, *, reuse_memory: bool = True, chooser: Chooser | None = None
    ) -> None:
        self.model, self.target, self.limits, self.chooser = model, target, limits, chooser
        self.planner = Planner(target, reuse_memory)
        self.constants, self.variation = Constants(), Variation()

    def compile(
        self,
        feeds: Mapping[str, Any],
        outputs: Sequence[str],
        plans: Branches | None = None,
        runner: Runner | None = None,
        *,
        kept: frozenset[str] = frozenset(),
        all_on_device: bool = False,
    ) -> Compiled:
        """Only the shapes and types of `feeds` matter. `outputs` may name any values of the graph.

        `plans` gains the segments that it lacks, and `runner` runs each segment in turn. Without a runner loops unroll,
        and a model that needs a run-time value on the host raises `NeedsRunError`. The outputs in `kept` will
        stay on the device. `all_on_device` stores even those that the host has anyway.

        Where 32 bits do not suffice for 64-bit integers, a run raises `TooWideError`, and is for `widened` to repeat.
        Without a runner, a need that shows while planning is met here, and feeds and outputs keep their 32 bits.
        """
        recorder = self._recorder(runner)

        def plan() -> Compiled:
            values = self._trace(recorder, Branches() if plans is None else plans, feeds, outputs, kept)
            with recorder.active():
                return Compiled(recorder.finish(values, [name in kept for name in outputs], all_on_device), values)

        try:
            # Planning makes many objects and few cycles, and a full collection in the middle can double its time.
            return without_collecting(plan)
        except TooWideError:
            if runner is not None or self.target.wide_integers:
                raise
        finally:
            recorder.sizes.close()
        return self.widened().compile(feeds, outputs, plans, kept=kept, all_on_device=all_on_device)

    def widened(self) -> Compiler:
        """A compiler of the same model whose 64-bit integers have 64 bits. It shares no plans with this one."""
        wide = copy(self)
        wide.target = replace(self.target, wide_integers=True)
        wide.planner = Planner(wide.target, self.planner.reuse_memory)
        return wide

    def trace(self, feeds: Mapping[str, Any], outputs: Sequence[str]) -> list[Value]:
        """The first half of `compile`, for what needs the graph's tensors and no plan."""
        try:
            return self._trace(self._recorder(None), Branches(), feeds, outputs, frozenset())
        except TooWideError:
            if self.target.wide_integers:
                raise
        return self.widened().trace(feeds, outputs)

    def _recorder(self, runner: Runner | None) -> Recorder:
        sizes = FreeSizes(current_origin)
        return self.recorder_type(
            target=self.target,
            tensor_elements=self.limits.tensor_elements,
            host_bytes=self.limits.host_bytes,
            loop_trips=self.limits.loop_trips,
            sizes=sizes,
            planner=self.planner,
            openings=Openings(sizes, self.variation, learns=self.learns and runner is not None),
            caches=Caches(self.target, rounded),
            runner=runner,
            chooser=self.chooser,
        )

    def _trace(
        self,
        recorder: Recorder,
        plans: Branches,
        feeds: Mapping[str, Any],
        outputs: Sequence[str],
        kept: frozenset[str],
    ) -> list[Value]:
        invalid = ModelError if self._is_static else InputError
        tracer = Tracer(self.model, self.constants, recorder, self.limits, invalid, recorder.residents)
        with recorder.active():
            return tracer.run(recorder.start(plans, feeds, tuple(outputs), kept), outputs)

    @property
    def _is_static(self) -> bool:
        """Whether feeds have no say in any shape."""
        types = [info.type for info in self.model.graph.inputs if info.name not in self.model.graph.initializers]
        return all(
            each.dtype is not None and each.dtype.kind == "f" and each.shape is not None
            and all(isinstance(size, int) for size in each.shape)
            for each in types
        )  # fmt: skip
