"""Plans a model with no device: for every size in its inputs' ranges, and every way that a run can take."""

from __future__ import annotations

from collections import Counter
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from typing import NamedTuple

import numpy as np

from texelrt.compiler.ahead import AheadCompiler
from texelrt.compiler.plan import Branches, Segment
from texelrt.compiler.recorder import NeedsRunError
from texelrt.compiler.variation import Variation
from texelrt.glsl.errors import InputError, LimitError, ModelError, TexelError, UnsupportedError
from texelrt.glsl.ir.kinds import DEVICE_RANGES, LONG, ULONG, DType, Shape, TooWideError, is_numeric, kind_of
from texelrt.glsl.ir.sizes import is_free
from texelrt.glsl.ir.tensor import Tensor
from texelrt.loading.graph import Graph
from texelrt.ops.registry import Value
from texelrt.web.coverage import Coverage, GapError
from texelrt.web.points import Points
from texelrt.web.rehearsal import DeadEndError, Rehearsal
from texelrt.web.shapes import InputType, axes_of, middle_sizes, shapes_at, typical_sizes

MOST_PLANS = 64  # for one set of shapes

_POINTS_AT_ONCE = 2**12
_ADVICE = "which a browser bundle cannot give it; cut the graph before it with --outputs"


class Feed(NamedTuple):
    shape: Shape
    dtype: DType


@dataclass
class BrowserPlan:
    inputs: Mapping[str, InputType]
    feeds: Mapping[str, Feed]  # this and the next are of a typical run
    outputs: Mapping[str, Tensor]
    coverage: Coverage
    segments: Branches = field(default_factory=Branches)  # in which every value has slots of its own
    typical: set[Segment] = field(default_factory=set)  # those that such a run may come to

    def is_reached(self, segment: Segment) -> bool:
        return segment in self.coverage.peaks or segment in self.coverage.failures

    def peak_values(self, segment: Segment) -> Callable[[int], int]:
        """What a segment's sizes come to in its largest run."""
        formulas, peak = segment.formulas, self.coverage.peaks[segment]
        values, positions = (formulas.evaluate(peak), formulas.positions) if formulas else ([], {})
        return lambda size: values[positions[size]] if is_free(size) else size


def cut(graph: Graph, outputs: Sequence[str]) -> Graph:
    """The nodes and inputs that `outputs`, which may be any of the graph's values, depend on."""
    known = {name for node in graph.nodes for name in node.outputs if name}
    known.update(graph.initializers, [info.name for info in graph.inputs])
    for name in outputs:
        if name not in known:
            listed = [info.name for info in graph.outputs]
            raise InputError(f"the model has no value {name!r}; its outputs are {listed}, and any node's may be named")
    needed, nodes = set(outputs), []
    for node in reversed(graph.nodes):
        if not needed.isdisjoint(node.outputs):
            nodes.append(node)
            needed.update(filter(None, node.inputs))
            needed.update(*[value.captured for value in node.attributes.values() if isinstance(value, Graph)])
    return replace(graph, nodes=tuple(reversed(nodes)), inputs=tuple(x for x in graph.inputs if x.name in needed))


def plan_for_browser(compiler: AheadCompiler, inputs: Mapping[str, InputType], names: Sequence[str]) -> BrowserPlan:
    """It computes in 64 bits if any trace shows the need."""
    try:
        return _plan(compiler, inputs, names)
    except TooWideError:
        return _plan(compiler.widened(), inputs, names)


def _plan(compiler: AheadCompiler, inputs: Mapping[str, InputType], names: Sequence[str]) -> BrowserPlan:
    """Where no size is free and nothing has to be read back, loops unroll into one segment."""
    shapes = shapes_at(inputs, typical_sizes(inputs))
    feeds = {name: Feed(shapes[name], each.dtype) for name, each in inputs.items()}
    plan = BrowserPlan(inputs, feeds, {}, Coverage(compiler.limits.loop_trips))
    compiler.variation = Variation()
    for name, each in inputs.items():
        for at, size in enumerate(each.sizes):
            if size.axes:
                compiler.variation.assume_free((name, at), size)
    if not axes_of(inputs):
        with suppress(NeedsRunError):
            segment, values = compiler.compile(feeds, names, plan.segments, all_on_device=True)
            plan.coverage.peaks[segment] = []
            return replace(plan, outputs=_checked_outputs(names, values), typical={segment})
    search = _Search(compiler, plan, names)
    search.cover(np.array([0, *[size for shape in shapes.values() for size in shape]], np.float64)[:, None])
    plan.typical = {segment for _, segment in plan.segments.walk()}
    # A trace can replace a segment of an earlier one, so only a pass that plans nothing shows that all is covered.
    traces = -1
    while traces != search.traces:
        traces = search.traces
        for points in _all_points(inputs):
            search.cover(points)
    return plan


def _all_points(inputs: Mapping[str, InputType]) -> Iterator[Points]:
    """From the middle of the ranges outwards, since kernels are chosen for the first point that a plan takes."""
    middle = middle_sizes(inputs)
    if not middle:
        return
    grids = np.ix_(*[np.arange(axis.sizes.start, axis.sizes.stop, axis.sizes.step) for axis in middle])
    distances = sum(abs(np.log((grid + 1) / (size + 1))) for grid, size in zip(grids, middle.values()))
    order = np.argsort(distances, axis=None, kind="stable")
    for first in range(0, len(order), _POINTS_AT_ONCE):
        places = np.unravel_index(order[first : first + _POINTS_AT_ONCE], np.shape(distances))
        values = {axis: grid.reshape(-1)[at] for axis, grid, at in zip(middle, grids, places)}
        rows = [np.arange(len(places[0])), *[size.at(values) for each in inputs.values() for size in each.sizes]]
        yield np.array(np.broadcast_arrays(*rows), np.float64)


@dataclass
class _Search:
    """Traces along each way that has no segment yet."""

    compiler: AheadCompiler
    plan: BrowserPlan
    names: Sequence[str]
    traces: int = 0
    _refusals: Counter[str] = field(default_factory=Counter)

    def cover(self, points: Points) -> None:
        coverage = self.plan.coverage
        while True:
            try:
                served = coverage.served(self.plan.segments, points)
                break
            except GapError as found:
                gap = found
            self._count(gap)
            self._trace(gap)
        if not served.all():
            point = np.vstack([0, points[1:, np.argmin(served), None]])
            coverage.served(self.plan.segments, point)
            assert coverage.last_failure is not None
            raise self._in_range(coverage.last_failure, point)

    def _count(self, gap: GapError) -> None:
        self.traces += 1
        self._refusals.update(filter(None, gap.refusing))
        if self.traces <= MOST_PLANS:
            return
        node, times = max(self._refusals.items(), key=lambda item: item[1], default=("", 0))
        if times >= MOST_PLANS // 2:
            cause = f"{node} takes a new one for too many of the sizes; export single shapes, or a range with a step"
        else:
            cause = "too many of its branches and loops depend on values, or too many ranges hold sizes of 0 or 1"
        raise LimitError(f"the model needs more than the {MOST_PLANS} plans that a set of shapes may have: {cause}")

    def _trace(self, gap: GapError) -> None:
        plan, rehearsal = self.plan, Rehearsal(self.plan.coverage, gap)
        try:
            feeds = self._feeds(gap.point)
            _, values = self.compiler.compile(feeds, self.names, plan.segments, rehearsal, all_on_device=True)
        except DeadEndError:
            return
        except NeedsRunError as error:
            raise UnsupportedError(f"{error}, {_ADVICE}") from None
        except (InputError, LimitError, ModelError) as error:
            if not rehearsal.has_guessed or isinstance(error, TooWideError):
                raise self._in_range(error, gap.point) from None
            plan.coverage.failures[self.compiler.dead_end()] = error  # values may never lead here
        else:
            outputs = _checked_outputs(self.names, values)
            plan.outputs = plan.outputs or outputs

    def _feeds(self, point: Points) -> dict[str, Feed]:
        sizes = map(int, point[1:, 0])
        return {name: Feed(tuple(next(sizes) for _ in x.sizes), x.dtype) for name, x in self.plan.inputs.items()}

    def _in_range(self, error: TexelError, point: Points) -> TexelError:
        ranged = [name for name, each in self.plan.inputs.items() if any(size.axes for size in each.sizes)]
        if not ranged:
            return error
        feeds = self._feeds(point)
        shapes = ", ".join(f"{name!r} {list(feeds[name].shape)}" for name in ranged)
        advice = "narrow the ranges, give them a step as in 64..640:32, or tie sizes as in past+length"
        return type(error)(f"{error}. The ranges include {shapes}, where this happens; {advice}")


def _checked_outputs(names: Sequence[str], values: Sequence[Value]) -> dict[str, Tensor]:
    return {name: _checked_output(name, value) for name, value in zip(names, values)}


def _checked_output(name: str, value: Value) -> Tensor:
    if not isinstance(value, Tensor) or not is_numeric(value.dtype):
        raise UnsupportedError(f"output {name!r} is not a numeric tensor; choose others with --outputs")
    if value.constant and value.size and kind_of(value.dtype) in (LONG, ULONG):
        lo, hi = DEVICE_RANGES[kind_of(value.dtype)]
        if int(value.numpy().min()) < lo or int(value.numpy().max()) > hi:
            raise LimitError(f"output {name!r} does not fit the 32 bits that integers have on the GPU")
    return value
