"""A trace that can pause: when it needs a run-time value it plans what it has so far, runs that, and goes on."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import reduce
from typing import Any, NamedTuple, Protocol

import numpy as np

from texelrt.compiler import host_values
from texelrt.compiler.caches import Caches
from texelrt.compiler.feed_shapes import answer_of_feeds, item_name, tensor_feeds
from texelrt.compiler.host_values import ShapeArithmetic, tensors_in
from texelrt.compiler.openings import Number, Openings
from texelrt.compiler.outputs import each_rounded, guard_outputs
from texelrt.compiler.placeholders import fed, stacked, stand_in
from texelrt.compiler.plan import (
    RANDOM_KEY,
    Answer,
    Branches,
    HostCall,
    HostValue,
    Loop,
    NewCache,
    Read,
    Result,
    Segment,
    Stored,
    extended_name,
)
from texelrt.compiler.planner import Planner
from texelrt.compiler.residents import Residents
from texelrt.compiler.tuning_file import Chooser
from texelrt.glsl.codegen.layout import Layout
from texelrt.glsl.errors import UnsupportedError
from texelrt.glsl.ir import size_tensors
from texelrt.glsl.ir.algebra import pick
from texelrt.glsl.ir.expr import const
from texelrt.glsl.ir.faults import in_one_word
from texelrt.glsl.ir.kinds import UINT, Array, DType, Shape, is_numeric
from texelrt.glsl.ir.loops import checked_condition
from texelrt.glsl.ir.sizes import Dim, value_of
from texelrt.glsl.ir.tensor import Tensor, compute, constant, placeholder
from texelrt.glsl.ir.tracing import Body, Choice, HostFunction, Trace
from texelrt.ops.registry import Value

_ODD_MIXER = 0x9E3779B1

TraceTrip = Callable[[Answer], Segment]


class NeedsRunError(UnsupportedError):
    """The plan depends on a value that only running the model gives."""


class Runner(Protocol):
    """A run in progress."""

    def choose(self, branches: Branches, answer: Answer) -> Segment | None:
        """Add the answer's numbers to the run's sizes, and give the segment that is planned for them."""

    def execute(self, segment: Segment) -> None: ...

    def ask(self, segment: Segment, trace_trip: TraceTrip | None = None) -> Answer | None:
        """The answer to the question of a segment that has just run.

        A trip of a loop that has no plan goes to `trace_trip`, which plans and runs it and gives its last segment.
        """


class _StartsCache(NamedTuple):
    rows: Tensor
    shape: Shape
    axis: int


@dataclass(eq=False, kw_only=True)
class Recorder(Trace):
    """Runs the segments that are planned already as it comes to them, and plans the others."""

    planner: Planner
    openings: Openings
    caches: Caches
    runner: Runner | None
    residents: Residents = field(default_factory=Residents)
    chooser: Chooser | None = None
    _cuts: int = 0
    _trips: tuple[int, ...] = ()  # for each enclosing loop, the number of its cut and the trip that it is on
    _random_calls: int = 0
    _random_key: Tensor | None = None
    _known: dict[tuple[Tensor, bool], Any] = field(default_factory=dict)
    _shape_arithmetic: ShapeArithmetic = field(default_factory=ShapeArithmetic)

    def start(
        self, plans: Branches, feeds: Mapping[str, Any], outputs: Sequence[str], kept: frozenset[str]
    ) -> dict[str, Value]:
        """The tensors that stand for the feeds."""
        given = tensor_feeds(feeds)
        numbers = [Number((name, axis)) for name, value in given.items() for axis in range(len(value.shape))]
        sizes = iter(self._open(plans, answer_of_feeds(feeds, given, outputs, kept), numbers))
        tensors = {
            name: self._feed(name, tuple(next(sizes) for _ in value.shape), value) for name, value in given.items()
        }
        return {
            name: [tensors[item_name(name, at)] for at in range(len(value))]
            if isinstance(value, list)
            else tensors.get(name)
            for name, value in feeds.items()
        }

    def read(self, tensor: Tensor) -> Array:
        if tensor.constant:
            return tensor.numpy()
        values = self._from_formulas(tensor)
        if values is not None:
            return np.array(values, tensor.dtype).reshape(tensor.shape)
        if (tensor, False) not in self._known:
            segment = self._cut([tensor], Read(self.origin, as_sizes=False))
            answer = self._ask(segment)
            self._open(segment.continuations, answer, [])
            self._known[tensor, False] = answer.array
        array: Array = self._known[tensor, False]
        return array

    def read_sizes(self, tensor: Tensor, *, free: bool = False) -> tuple[int, ...]:
        if tensor.constant or not is_numeric(tensor.dtype) or tensor.size > size_tensors.MOST_ELEMENTS:
            return super().read_sizes(tensor)
        values = self._from_formulas(tensor)
        if values is not None:
            return tuple(value if isinstance(value, Dim) else int(value) for value in values)
        if (tensor, True) not in self._known:
            segment = self._cut([tensor], Read(self.origin, as_sizes=True))
            answer = self._ask(segment)
            numbers = [Number((self.origin, tensor.origin, at), free, least=0) for at in range(len(answer.numbers))]
            self._known[tensor, True] = self._open(segment.continuations, answer, numbers)
        sizes: tuple[int, ...] = self._known[tensor, True]
        return sizes

    def run_on_host(
        self, function: HostFunction, inputs: Sequence[Tensor], free_axes: Sequence[int | None] = ()
    ) -> list[Tensor]:
        if all(tensor.constant for tensor in inputs):
            return [constant(array) for array in function(*[tensor.numpy() for tensor in inputs])]
        guard_outputs(inputs)
        names = f"the result of {self.origin} ({self._cuts})"
        segment = self._cut(inputs, HostCall(function, names, self.origin))
        answer = self._ask(segment)
        types, expected = answer.types, set(enumerate(free_axes))
        # A count is often 1, and with several counts a plan for each mixture of 1 and more would be too many.
        numbers = [
            Number((self.origin, at, axis), True, least=1)
            if (at, axis) in expected
            else Number((self.origin, at, axis))
            for at, (_, rank) in enumerate(types)
            for axis in range(rank)
        ]
        shapes = _shapes(types, self._open(segment.continuations, answer, numbers))
        return [stand_in(f"{names}[{at}]", shape, dtype, False) for at, (dtype, shape) in enumerate(shapes)]

    def roll(
        self, body: Body, state: Sequence[Tensor], count: int | None, steady: bool
    ) -> tuple[list[Tensor], list[Tensor]] | None:
        if self.runner is None:
            return None
        guard_outputs(state)
        loop = Loop(f"{self.origin} ({self._cuts})", self.origin, count, steady, Branches())
        segment = self._cut(state, loop)
        assert isinstance(segment.question, Loop)
        bodies = segment.question.bodies
        answer = self._ask(segment, lambda answer: self._trace_trip(loop, bodies, body, state, answer))
        numbers = [Number((self.origin, "trips"), True, least=1, expected=count), *self._state_numbers(answer, state)]
        for at, (_, rank) in enumerate(answer.types[len(state) :]):
            numbers += [Number((self.origin, "scanned", at, axis)) for axis in range(rank)]
        trips, *sizes = self._open(segment.continuations, answer, numbers)
        shapes = _shapes(answer.types, sizes)
        last = [
            stand_in(f"{loop.names} state {at}", shape, dtype, True)
            for at, (dtype, shape) in enumerate(shapes[: len(state)])
        ]
        return last, [
            stacked(f"{loop.names} scanned {at}", trips, shape, dtype)
            for at, (dtype, shape) in enumerate(shapes[len(state) :])
        ]

    def join(self, parts: Sequence[Tensor], axis: int, plain: Callable[[], Tensor]) -> Tensor:
        return plain() if self._trips or self.runner is None else self.caches.join(parts, axis, plain)

    def random_key(self) -> Tensor:
        self._random_key = self._random_key or placeholder(RANDOM_KEY, [2], np.dtype(np.uint32))
        self._random_calls += 1
        key = self._random_key
        run = reduce(lambda word, trip: word * const(_ODD_MIXER, UINT) ^ const(trip, UINT), self._trips, key[1])
        return compute([3], np.uint32, lambda at: pick(at, [key[0], run, const(self._random_calls, UINT)]))

    def choose(self, problem: str, candidates: Callable[[], Sequence[Choice]], default: Choice) -> Choice:
        chosen: Choice = self.chooser(problem, candidates, default) if self.chooser else default
        return chosen

    def finish(self, outputs: Sequence[Value], kept: Sequence[bool], all_on_device: bool) -> Segment:
        """Plan and run the last segment. The outputs that are `kept` stay on the device."""
        guard_outputs(outputs)
        on_host = host_values.has_no_texels if all_on_device else host_values.is_on_host
        values: list[Any] = [each_rounded(value) for value in outputs]
        for at, value in enumerate(values):
            if isinstance(value, Tensor) and value.size and not on_host(value) and self._has_narrow_port(value.dtype):
                values[at] = in_one_word(value)
        downloaded = [tensor for value, stays in zip(values, kept) if not stays for tensor in tensors_in(value)]
        extended = []
        for at, output in enumerate(outputs):
            cache = self.caches.as_result(output) if kept[at] and isinstance(output, Tensor) else None
            if cache is not None and cache.rows.in_place:
                values[at] = HostValue(extended_name(str(cache.rows.inputs[0].name)))
                extended.append(cache.rows)
            elif cache is not None and isinstance(output, Tensor):
                values[at] = _StartsCache(cache.rows, output.shape, cache.axis)
            elif kept[at] and isinstance(output, Tensor) and output.is_bound:
                values[at] = HostValue(str(output.name))
        segment = self._segment(values, (extended, []), None, on_host, downloaded)
        for at, (result, output) in enumerate(zip(segment.results, outputs)):
            if isinstance(result, Stored) and isinstance(output, Tensor):  # a narrow port keeps its declared type
                segment.results[at] = result if result.dtype == output.dtype else result._replace(dtype=output.dtype)
        return segment

    def _has_narrow_port(self, dtype: DType) -> bool:
        """Whoever runs a plan that was made without a runner passes 64-bit integers in one word."""
        return self.runner is None and self.target.pairs(dtype) and dtype.kind != "f"

    def _feed(self, name: str, shape: Shape, value: Any) -> Tensor:
        return fed(name, shape, value, self.caches, has_narrow_port=self._has_narrow_port(value.dtype))

    def _from_formulas(self, tensor: Tensor) -> list[Any] | None:
        if not size_tensors.is_small(tensor):
            return None
        try:
            return size_tensors.elements(tensor)
        except size_tensors.NoFormulaError:
            return None

    def _open(self, branches: Branches, answer: Answer, numbers: Sequence[Number]) -> tuple[int, ...]:
        planned = self.runner.choose(branches, answer) if self.runner else None
        return self.openings.open(branches, answer, numbers, planned)

    def _ask(self, segment: Segment, trace_trip: TraceTrip | None = None) -> Answer:
        assert self.runner is not None
        answer = self.runner.ask(segment, trace_trip)
        assert answer is not None
        return answer

    def _cut(self, asked: Sequence[Tensor], question: Read | HostCall | Loop) -> Segment:
        if self.runner is None:
            needed = "the host at run time" if isinstance(question, HostCall) else "a run-time value on the host"
            raise NeedsRunError(f"it needs {needed}")
        self._cuts += 1
        if isinstance(question, Loop):
            return self._segment(asked, self._changes(with_feeds=True), question, host_values.has_no_texels, [])
        on_host = host_values.is_on_host if isinstance(question, HostCall) else self._shape_arithmetic.includes
        return self._segment(asked, None if all(map(on_host, asked)) else self._changes(), question, on_host)

    def _segment(
        self,
        values: Sequence[Any],
        changes: tuple[list[Tensor], list[Tensor]] | None,
        question: Read | HostCall | Loop | None,
        on_host: Callable[[Tensor], bool],
        downloaded: Sequence[Tensor] | None = None,
    ) -> Segment:
        """Run the segment that gives `values`, planning it if need be. Without `changes`, a question takes no pass."""
        kept, dead = changes or ([], [])
        uses_device = changes is not None or question is None
        # An earlier trace knew other things of its sizes, and so may have come to this cut with other tensors.
        handover: object = (
            type(question),
            question if isinstance(question, Read) else question and question.node,
            tuple((tensor.origin, tensor.dtype, tensor.targets) for tensor in kept),
            tuple(tensor.origin for tensor in dead),
        )
        segment = self.openings.planned
        if segment is None or segment.handover != handover or not self._carries(segment, kept):
            segment = self._plan(values, kept, on_host, downloaded) if uses_device else Segment()
            if not uses_device:
                segment.results = [host_values.result_of(tensor) for tensor in values]
            segment.question, segment.handover = question, handover
            segment.feed_ranges = tuple(dict.fromkeys(self.feed_ranges))
            # It joins the plan before it runs, so that a fault in these feeds does not throw the planning away.
            self.openings.close(segment)
        self.residents.drop(dead)
        if segment.carried is not None:
            for tensor, place in zip(kept, segment.carried, strict=True):
                self.residents.add(tensor, self._as_stored(tensor, place))
            self.checks.clear()
        self.feed_ranges.clear()
        if self.runner is not None:
            self.runner.execute(segment)
        return segment

    def _carries(self, planned: Segment, kept: Sequence[Tensor]) -> bool:
        sizes = [size for place in planned.carried or () for size in place.layout.shape]
        return self.openings.planned_values(sizes) == [value_of(size) for tensor in kept for size in tensor.shape]

    def _as_stored(self, tensor: Tensor, place: Stored) -> Stored:
        """A segment from an earlier trace has its layouts in that trace's formulas."""
        old = place.layout
        half = old.format == "f16"
        layout = Layout.of(tensor.shape, tensor.dtype, old.axis, self.target, half=half, targets=tensor.targets)
        return place._replace(layout=replace(layout, axis=old.axis, width_bits=old.width_bits))

    def _plan(
        self,
        values: Sequence[Any],
        kept: Sequence[Tensor],
        on_host: Callable[[Tensor], bool],
        downloaded: Sequence[Tensor] | None,
    ) -> Segment:
        outputs = [tensor for tensor in dict.fromkeys(tensors_in(values)) if tensor.size and not on_host(tensor)]
        folded = [tensor for tensor in tensors_in(values) if tensor.constant and tensor.array is None]
        self.check_host_bytes(sum(tensor.size * tensor.dtype.itemsize for tensor in folded), "the constant outputs")
        resident = self.residents.read_by([*outputs, *kept, *[check.failed for check in self.checks]])
        segment = self.planner.plan(outputs, self.checks, kept, resident, downloaded, self.residents.slots)
        stored = dict(zip(outputs, segment.results))

        def result(value: Any) -> Result:
            if isinstance(value, list):
                return [result(item) for item in value]
            if isinstance(value, _StartsCache):
                rows = stored[value.rows]
                assert isinstance(rows, Stored)
                return NewCache(rows, value.shape, value.axis)
            return stored.get(value) or host_values.result_of(value) if isinstance(value, Tensor) else value

        segment.results = [result(value) for value in values]
        return segment

    def _changes(self, with_feeds: bool = False) -> tuple[list[Tensor], list[Tensor]]:
        """A trip has its own `held`, so that it lets go of nothing that the next trip will read."""
        self.residents.begin(len(self._trips), [values() for values in self.held])
        return self.residents.changes(with_feeds=with_feeds)

    def _state_numbers(self, answer: Answer, first: Sequence[Tensor]) -> list[Number]:
        """A size that is as it was before the loop keeps its formula, and any other is free."""
        return [
            Number((self.origin, "state", at, axis), True, expected=tensor.shape[axis] if rank == tensor.rank else None)
            for at, (tensor, (_, rank)) in enumerate(zip(first, answer.types))
            for axis in range(rank)
        ]

    def _trace_trip(self, loop: Loop, bodies: Branches, body: Body, first: Sequence[Tensor], answer: Answer) -> Segment:
        """Whatever it learns holds for that trip alone, so the trace is left as it was."""
        before, known_before = (self._cuts, self._trips, self._random_calls, self.held), len(self._known)
        with self.openings.aside():
            numbers = [Number((self.origin, "trip"), True, least=0), *self._state_numbers(answer, first)]
            number, *sizes = self._open(bodies, answer, numbers)
            if loop.count is not None:
                in_range = number < loop.count  # as a guard, it shows that what the trip reads is there
                assert in_range
            shapes = enumerate(_shapes(answer.types, sizes))
            state = [stand_in(f"{loop.names} state {at}", shape, dtype, True) for at, (dtype, shape) in shapes]
            self._trips, self.held = (*self._trips, self._cuts, number), []
            trip = body(number, list(state))
            given = [*trip.state, *trip.scanned]
            if len(trip.state) != len(state) or not all(isinstance(each, Tensor) for each in given):
                raise ValueError("its body must give a tensor for each that it carries, and for each scan output")
            if not all(is_numeric(each.dtype) for each in given):
                raise UnsupportedError("its body gives strings, which only a loop that carries some can do")
            guard_outputs(given)
            going = None if trip.going is None else checked_condition(trip.going)
            known = going if going is not None and going.constant and going not in given else None
            values = [going, list(trip.state), list(trip.scanned)]
            last = self._segment(values, None, None, lambda tensor: tensor is known, [going] if going else [])
        self.residents.drop(self._changes()[1])
        self._cuts, self._trips, self._random_calls, self.held = before
        while len(self._known) > known_before:
            self._known.popitem()
        return last


def _shapes(types: Sequence[tuple[DType, int]], sizes: Sequence[int]) -> list[tuple[DType, Shape]]:
    given = iter(sizes)
    return [(dtype, tuple(next(given) for _ in range(rank))) for dtype, rank in types]
