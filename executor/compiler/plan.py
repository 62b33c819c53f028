"""A plan: slots, weights and steps. Replaying one does no graph work.

Where the trace needed a run-time value, the plan is cut there. The segment before the cut asks a question, and each
answer that has been seen leads to its own continuation.
"""

from __future__ import annotations

from collections.abc import Hashable, Iterator
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from texelrt.glsl.codegen.layout import NUMPY_TYPES, Layout
from texelrt.glsl.codegen.source import Interface, Kernel
from texelrt.glsl.errors import TexelError
from texelrt.glsl.ir.kinds import DType
from texelrt.glsl.ir.tensor import Tensor
from texelrt.glsl.ir.tracing import FeedRange, HostFunction
from texelrt.glsl.target import Target

RANDOM_KEY = "\0random key"  # the name of a feed that the runtime supplies
ITEM_SEPARATOR = "\0"  # between the name of a sequence that is fed and the number of an item

Extent = tuple[int, int]
"""A texture's width and height, or a buffer's bytes and 1."""


def block_of(layout: Layout, piece: int, target: Target) -> tuple[str, Extent]:
    """The format and size of the texture or buffer that a piece needs."""
    if target.backend == "compute":
        return "bytes", (layout.pieces[piece] * layout.texel_bytes, 1)
    return layout.format, layout.texture_size(piece)


def block_bytes(format: str, size: Extent) -> int:
    return size[0] * size[1] * (4 * NUMPY_TYPES[format].itemsize if format in NUMPY_TYPES else 1)


class Slot(NamedTuple):
    """A texture or buffer that passes take turns in. All of a session's plans share its slots."""

    format: str  # a layout's format; for a buffer "bytes", or "upload" or "download" for a small feed or output
    number: int


class Weight(NamedTuple):
    """A piece of a constant, uploaded once."""

    tensor: Tensor
    layout: Layout
    piece: int


class Stored(NamedTuple):
    """A tensor on the device."""

    layout: Layout
    dtype: DType
    slots: tuple[Slot, ...]  # one for each piece


@dataclass(frozen=True, eq=False)
class Program:
    source: str
    interface: Interface


@dataclass(frozen=True, eq=False)
class Step:
    """One draw or dispatch. Inputs are bound in order from unit 0, and on the compute path the outputs follow."""

    program: Program
    numbers: tuple[int, ...]  # the values of `uniform ivec4 numbers[]`
    inputs: tuple[Slot | Weight, ...]
    outputs: tuple[Slot, ...]
    size: Extent  # the viewport, or the work groups
    kernel: Kernel
    nodes: tuple[str, ...]
    bytes_moved: int


class Fault(NamedTuple):
    """What to raise when a flag comes back true: the arguments of `error_at`."""

    origin: str
    error: type[TexelError]
    message: str


class HostValue(NamedTuple):
    """A result that is a feed, or was computed on the host."""

    name: str


Result = Stored | HostValue | Tensor | list[Any] | None
"""Where to find a value after a segment: a `Tensor` is one that the host evaluates, and a list is a sequence."""


@dataclass(frozen=True)
class HostCall:
    """NumPy computes `names` from the segment's results."""

    function: HostFunction
    names: str  # their common prefix
    node: str


class Visit(NamedTuple):
    """A question that a run has been asked."""

    segment: Segment
    answer: list[Any]
    key: Hashable  # what of the answer the continuation depends on


@dataclass(eq=False)
class Segment:
    uploads: dict[str, Stored] = field(default_factory=dict)
    feed_ranges: tuple[FeedRange, ...] = ()
    steps: tuple[Step, ...] = ()
    slots: dict[Slot, Extent] = field(default_factory=dict)  # the least size of each that it writes
    fault_flags: Stored | None = None  # one boolean for each of `faults`
    faults: tuple[Fault, ...] = ()
    results: list[Result] = field(default_factory=list)
    carried: tuple[Stored, ...] | None = None  # what stays on the device for continuations; None if that is unchanged
    host_call: HostCall | None = None
    continuations: dict[Hashable, Segment] | None = None  # None in a last segment, whose results are the outputs

    def tree(self) -> Iterator[Segment]:
        pending = [self]
        while pending:
            segment = pending.pop()
            yield segment
            pending += (segment.continuations or {}).values()
