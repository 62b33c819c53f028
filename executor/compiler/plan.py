"""A plan: slots, weights and steps, with sizes that may be formulas. Replaying one does no graph work.

Where the trace needed a run-time value, the plan is cut there. The segment before the cut asks a question, and the
answer chooses among its continuations. The feeds' shapes are the answer that chooses the first segment.
"""

from __future__ import annotations

from collections.abc import Callable, Hashable, Iterable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from math import log
from typing import Any, NamedTuple

from texelrt.glsl.codegen.layout import NUMPY_TYPES, Layout
from texelrt.glsl.codegen.source import Interface, Kernel
from texelrt.glsl.errors import TexelError
from texelrt.glsl.ir.formulas import Formulas, checker
from texelrt.glsl.ir.kinds import Array, DType, Shape
from texelrt.glsl.ir.sizes import Guard, hint, is_free
from texelrt.glsl.ir.tensor import Tensor
from texelrt.glsl.ir.tracing import FeedRange, HostFunction, Message
from texelrt.glsl.target import Backend, Target

RANDOM_KEY = "\0random key"  # the name of a feed that the runtime supplies
_GROWING_WIDTH_BITS = 9

Extent = tuple[int, int]
"""A texture's width and height, or a buffer's bytes and 1."""


def extended_name(feed: str) -> str:
    return f"{feed}\0extended"


def block_of(layout: Layout, piece: int, backend: Backend) -> tuple[str, Extent]:
    """The format and size of the texture or buffer that a piece needs."""
    if backend == "compute":
        return "bytes", (layout.pieces[piece] * layout.texel_bytes, 1)
    return layout.format, layout.texture_size(piece)


def growing_layout(rows: Shape, dtype: DType, target: Target) -> Layout | None:
    """Of a cache's rows. Its textures have one width at every length. None if it does not fit one block."""
    layout = Layout.of(rows, dtype, 1, target)
    if target.backend == "compute":
        return layout if len(layout.pieces) == 1 else None
    bits = min(_GROWING_WIDTH_BITS, target.texture_size.bit_length() - 1)
    return replace(layout, width_bits=bits) if layout.texels <= target.texture_size << bits else None


def block_bytes(format: str, size: Extent) -> int:
    return size[0] * size[1] * (4 * NUMPY_TYPES[format].itemsize if format in NUMPY_TYPES else 1)


class Slot(NamedTuple):
    """A texture or buffer that passes take turns in. All of a session's plans share its slots."""

    format: str  # a layout's format; for a buffer "bytes", or "upload" or "download" for a small feed or output
    number: int


class Bound(NamedTuple):
    """The block of a device tensor, which differs from run to run: a feed's, or that of a cache that is extended."""

    name: str


class Weight(NamedTuple):
    """A piece of a constant, uploaded once."""

    tensor: Tensor
    layout: Layout
    piece: int


def slots_among(places: Iterable[Slot | Bound | Weight]) -> list[Slot]:
    return [place for place in places if isinstance(place, Slot)]


class Stored(NamedTuple):
    """A tensor on the device."""

    layout: Layout
    dtype: DType
    slots: tuple[Slot | Bound, ...]  # one for each piece


@dataclass(frozen=True, eq=False)
class Program:
    source: str
    interface: Interface


@dataclass(frozen=True, eq=False)
class Step:
    """One draw or dispatch. Inputs are bound in order from unit 0, and on the compute path the outputs follow."""

    program: Program
    numbers: tuple[int, ...]  # the values of `uniform ivec4 numbers[]`
    inputs: tuple[Slot | Bound | Weight, ...]
    outputs: tuple[Slot | Bound, ...]
    size: Extent  # the viewport, or the work groups
    parts: int | None  # it is submitted in this many runs of rows, or of work groups
    kernel: Kernel
    nodes: tuple[str, ...]
    first_row: int = 0  # of the viewport


class Fault(NamedTuple):
    """What to raise when a flag comes back true."""

    origin: str
    error: type[TexelError]
    message: Message


class HostValue(NamedTuple):
    """A result that is a feed or an extended cache, or was computed on the host."""

    name: str


class FromSizes(NamedTuple):
    """A result that is empty, or whose elements are sizes."""

    shape: Shape
    dtype: DType
    elements: tuple[int, ...]


class NewCache(NamedTuple):
    """An output that starts a cache: its rows, which are to be copied to a block with room to spare."""

    rows: Stored
    shape: Shape
    axis: int


Result = Stored | NewCache | HostValue | FromSizes | Tensor | list[Any] | None
"""Where to find a value after a segment: a `Tensor` is one that the host evaluates, and a list is a sequence."""


class Answer(NamedTuple):
    """A continuation is made for one `key`. The `numbers` join the run's sizes, and its guards look at those."""

    key: Hashable
    numbers: tuple[int, ...] = ()
    array: Array | None = None  # the value that a `Read` asked for

    @classmethod
    def of(cls, values: Sequence[Any], *first: int) -> Answer:
        """The types of arrays or device tensors, with their shapes after the `first` numbers."""
        types = tuple([(value.dtype, len(value.shape)) for value in values])
        return cls(types, (*first, *[size for value in values for size in value.shape]))

    @property
    def types(self) -> tuple[tuple[DType, int], ...]:
        """Each value's type and rank, in one that `of` made."""
        assert isinstance(self.key, tuple)
        return self.key


class Free(NamedTuple):
    """A number of an answer that is no literal: it is the run's size at `position`."""

    position: int
    hint: int
    least: int


Pattern = tuple[Free | None, ...]


@dataclass(frozen=True)
class Read:
    """The host looks at the segment's one result: at its elements as sizes, or else at its exact value."""

    node: str
    as_sizes: bool


@dataclass(frozen=True)
class HostCall:
    """NumPy computes `names` from the segment's results."""

    function: HostFunction
    names: str  # their common prefix
    node: str


@dataclass(frozen=True)
class Loop:
    """The segment's results are the first state.

    Each trip's number and the state's shapes choose among `bodies`, whose last segments give whether to go on, the next
    state and the scanned items. The answer is the number of trips, the last state's shapes and the items' shapes.
    """

    names: str  # the prefix of those of the state and of the scanned tensors
    node: str
    count: int | None
    steady: bool  # a body that goes on once always will
    bodies: Branches


@dataclass(eq=False)
class Segment:
    uploads: dict[str, Stored] = field(default_factory=dict)
    extensions: dict[str, int] = field(default_factory=dict)  # the new length of each cache that it writes rows to
    bound: tuple[str, ...] = ()  # the names of its steps' `Bound` places
    feed_ranges: tuple[FeedRange, ...] = ()
    steps: tuple[Step, ...] = ()
    slots: dict[Slot, Extent] = field(default_factory=dict)  # the least size of each that it writes
    fault_flags: Stored | None = None  # one boolean for each of `faults`
    faults: tuple[Fault, ...] = ()
    results: list[Result] = field(default_factory=list)
    carried: tuple[Stored, ...] | None = None  # what it adds to the tensors on the device; None if it has no passes
    handover: object = ()  # what it asks, carries and lets go of, in terms that any trace can compare
    question: Read | HostCall | Loop | None = None  # None in a last segment
    continuations: Branches = field(default_factory=lambda: Branches())
    pattern: Pattern = ()  # how it takes the answer that leads to it
    guards: tuple[Guard, ...] = ()
    accepts: Callable[[Sequence[int]], bool] | None = None  # the guards, as a function of a run's sizes
    formulas: Formulas | None = None  # of all its sizes that are not literals
    texels_written: int = 0  # a measure of its work
    last_run: int = 0

    def seal(self, guards: Sequence[Guard]) -> None:
        """Once it is planned."""
        self.guards, self.accepts = tuple(guards), checker(guards) if guards else None
        formulas = Formulas(self._sizes())
        self.formulas = formulas if formulas.positions else None

    def _sizes(self) -> Iterator[int]:
        yield from (self.texels_written, *self.extensions.values())
        for step in self.steps:
            yield from (
                *step.numbers,
                *step.size,
                step.first_row,
                *(x for x in (step.parts, step.kernel.repeats) if x is not None),
            )
        for extent in self.slots.values():
            yield from extent
        for each in self.feed_ranges:
            yield from (each.lo, each.hi, *each.message.sizes)
        for fault in self.faults:
            yield from fault.message.sizes
        if isinstance(self.question, Loop) and self.question.count is not None:
            yield self.question.count
        pending: list[Result] = [*self.uploads.values(), *self.results, *(self.carried or ())]
        while pending:
            result = pending.pop()
            if isinstance(result, list):
                pending += result
            elif isinstance(result, Stored):
                yield from (*result.layout.shape, result.layout.piece_texels)
            elif isinstance(result, NewCache):
                yield from result.shape
                pending.append(result.rows)
            elif isinstance(result, FromSizes):
                yield from (*result.shape, *result.elements)

    def misfit(self, sizes: Sequence[int]) -> float:
        """How far a run's work is from that of the run which its kernels were chosen for."""
        if self.formulas is None or not is_free(self.texels_written):
            return 0
        written = self.formulas.evaluate(sizes)[self.formulas.positions[self.texels_written]]
        return abs(log(written / hint(self.texels_written)))

    @property
    def branchings(self) -> tuple[Branches, ...]:
        return (self.continuations, self.question.bodies) if isinstance(self.question, Loop) else (self.continuations,)


class Branches:
    """The segments that may follow one question."""

    def __init__(self) -> None:
        # One that takes no number as a free size is found by all of them, and any other by the key alone.
        self._segments: dict[tuple[Hashable, tuple[int, ...] | None], list[Segment]] = {}

    def __iter__(self) -> Iterator[Segment]:
        return (segment for segments in self._segments.values() for segment in segments)

    def __bool__(self) -> bool:
        return bool(self._segments)

    def find(self, answer: Answer, sizes: Sequence[int]) -> Segment | None:
        """`sizes` end with the answer's numbers."""
        for numbers in (answer.numbers, None):
            candidates = self._segments.get((answer.key, numbers), ())
            if len(candidates) == 1 and candidates[0].accepts is None:
                return candidates[0]
            fitting = [each for each in candidates if each.accepts is None or each.accepts(sizes)]
            if fitting:
                return fitting[0] if len(fitting) == 1 else min(fitting, key=lambda each: each.misfit(sizes))
        return None

    def add(self, answer: Answer, segment: Segment, *, exact: bool) -> None:
        self._segments.setdefault((answer.key, answer.numbers if exact else None), []).append(segment)

    def entries(self) -> Iterator[tuple[Hashable, tuple[int, ...] | None, Segment]]:
        """Each segment with its answer's key, and with the numbers too if it is for those alone. Such come first."""
        for (key, numbers), segments in sorted(self._segments.items(), key=lambda item: item[0][1] is None):
            yield from ((key, numbers, segment) for segment in segments)

    def remove(self, segment: Segment) -> None:
        left = {key: [each for each in segments if each is not segment] for key, segments in self._segments.items()}
        self._segments = {key: segments for key, segments in left.items() if segments}

    def walk(self) -> Iterator[tuple[Branches, Segment]]:
        """Every segment from here on, with what it branches from. Each comes before those that follow it."""
        pending = [self]
        while pending:
            branches = pending.pop()
            for segment in branches:
                yield branches, segment
                pending += segment.branchings
