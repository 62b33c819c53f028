"""Planning ahead of time, for a player that cannot trace and has no NumPy. It can read only a condition or a count."""

from __future__ import annotations

from collections.abc import Callable, Hashable, Iterator, Sequence
from dataclasses import dataclass, field, replace

import numpy as np

from texelrt.compiler import host_values
from texelrt.compiler.compiler import Compiler
from texelrt.compiler.plan import Answer, HostCall, Loop, Read, Segment, Stored
from texelrt.compiler.recorder import NeedsRunError, Recorder, Runner, TraceTrip
from texelrt.compiler.variation import Variation
from texelrt.glsl.errors import UnsupportedError
from texelrt.glsl.ir.faults import in_one_word
from texelrt.glsl.ir.kinds import DType
from texelrt.glsl.ir.sizes import is_free, is_literal
from texelrt.glsl.ir.tensor import Tensor
from texelrt.glsl.target import Target
from texelrt.limits import Limits
from texelrt.loading.graph import Model


@dataclass(eq=False, kw_only=True)
class _AheadRecorder(Recorder):
    variation: Variation = field(init=False)
    _reads_count: bool = False

    def read_sizes(self, tensor: Tensor, *, free: bool = False) -> tuple[int, ...]:
        self._reads_count = free
        return super().read_sizes(tensor, free=free)

    def join(self, parts: Sequence[Tensor], axis: int, plain: Callable[[], Tensor]) -> Tensor:
        return plain()

    def _has_narrow_port(self, dtype: DType) -> bool:
        return self.target.pairs(dtype) and dtype.kind != "f"

    def _ask(self, segment: Segment, trace_trip: TraceTrip | None = None) -> Answer:
        """No run will show that a scanned item's size changes, but the body's formulas do."""
        answer, question = super()._ask(segment, trace_trip), segment.question
        if isinstance(question, Loop):
            if any(self.target.pairs(dtype) for dtype, _ in answer.types):
                raise UnsupportedError("a browser bundle that computes in 64 bits cannot carry such integers in a loop")
            for place in _free_scanned_axes(question):
                self.variation.assume_free(place, place)
        return answer

    def _cut(self, asked: Sequence[Tensor], question: Read | HostCall | Loop) -> Segment:
        if isinstance(question, HostCall):
            raise NeedsRunError("it needs the host at run time")
        is_playable = isinstance(question, Loop) or (
            is_literal(asked[0].size, 1) and (self._reads_count if question.as_sizes else asked[0].dtype == np.bool_)
        )
        if self.runner is None or not is_playable:
            raise NeedsRunError("it needs a run-time value on the host")
        if isinstance(question, Read) and self._has_narrow_port(asked[0].dtype):
            asked = [in_one_word(asked[0])]
        self._cuts += 1
        changes = self._changes(with_feeds=isinstance(question, Loop))
        return self._segment(asked, changes, question, host_values.has_no_texels, [])


def _free_scanned_axes(loop: Loop) -> Iterator[Hashable]:
    """The axes of a loop's scanned items whose sizes are free, as `Recorder.roll` names them."""
    pending = list(loop.bodies)
    while pending:
        segment = pending.pop()
        pending += segment.continuations
        scanned = segment.results[-1] if segment.results and segment.question is None else None
        for at, item in enumerate(scanned if isinstance(scanned, list) else ()):
            shape = item.layout.shape if isinstance(item, Stored) else item.shape
            yield from ((loop.node, "scanned", at, axis) for axis, size in enumerate(shape) if is_free(size))


class AheadCompiler(Compiler):
    """Its runner makes the answers up, so a size is free only where that is assumed. Each value has its own slots."""

    recorder_type = _AheadRecorder
    learns = False
    _latest: Recorder

    def __init__(self, model: Model, target: Target, limits: Limits) -> None:
        super().__init__(model, target, limits, reuse_memory=False)
        self.planner.keeps_to_class = False  # each further plan would have to be downloaded

    def widened(self) -> AheadCompiler:
        wide = AheadCompiler(self.model, replace(self.target, wide_integers=True), self.limits)
        wide.constants = self.constants
        return wide

    def dead_end(self) -> Segment:
        """After a trace has failed: an empty segment, which joins the plan where that happened and has its guards."""
        segment = Segment()
        self._latest.openings.close(segment)
        return segment

    def _recorder(self, runner: Runner | None) -> Recorder:
        recorder = self._latest = super()._recorder(runner)
        assert isinstance(recorder, _AheadRecorder)
        recorder.variation = self.variation
        return recorder
