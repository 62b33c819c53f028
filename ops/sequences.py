"""Sequences and optionals. They exist only in the trace, as lists and None, so they cost nothing on the device."""

from __future__ import annotations

from itertools import accumulate
from typing import Any

from texelrt.glsl.ir import views
from texelrt.glsl.ir.sizes import ceil_div, least
from texelrt.glsl.ir.tensor import Tensor, compute, constant
from texelrt.glsl.ir.tracing import current
from texelrt.ops.common import axis_of, require
from texelrt.ops.registry import AlsoRead, Int, Subgraph, Value, operator


def item(x: Tensor, axis: int, position: int) -> Tensor:
    """One slice of `x`, without that axis."""
    shape = x.shape[:axis] + x.shape[axis + 1 :]
    if views.is_small_constant(x):
        return views.reshape(views.narrow(x, axis, position, 1), shape)
    return compute(shape, x.dtype, lambda *indices: x[(*indices[:axis], position, *indices[axis:])])


def _sequence(value: Value) -> list[Tensor]:
    if not isinstance(value, list):
        raise ValueError("it takes a sequence")
    return value


def _position(position: int, length: int, last: int) -> int:
    require(-length <= position <= last, f"position {position} is outside a sequence of {length}")
    return position + length if position < 0 else position


@operator("SequenceEmpty", 11)
def sequence_empty(*, dtype: int = 1) -> list[Tensor]:
    return []


@operator("SequenceConstruct", 11)
def sequence_construct(*tensors: Tensor) -> list[Tensor]:
    return list(tensors)


@operator("SequenceLength", 11)
def sequence_length(sequence: Value) -> Tensor:
    return constant(len(_sequence(sequence)), "int64")


@operator("SequenceAt", 11)
def sequence_at(sequence: Value, position: Int) -> Tensor:
    items = _sequence(sequence)
    return items[_position(position, len(items), len(items) - 1)]


@operator("SequenceInsert", 11)
def sequence_insert(sequence: Value, tensor: Tensor, position: Int | None = None) -> list[Tensor]:
    items = _sequence(sequence)
    if items:
        require(items[0].dtype == tensor.dtype, f"a {tensor.dtype} tensor cannot join a sequence of {items[0].dtype}")
    at = len(items) if position is None else _position(position, len(items), len(items))
    return [*items[:at], tensor, *items[at:]]


@operator("SequenceErase", 11)
def sequence_erase(sequence: Value, position: Int = -1) -> list[Tensor]:
    items = _sequence(sequence)
    at = _position(position, len(items), len(items) - 1)
    return items[:at] + items[at + 1 :]


@operator("ConcatFromSequence", 11)
def concat_from_sequence(sequence: Value, *, axis: int, new_axis: int = 0) -> Tensor:
    items = _sequence(sequence)
    require(items, "the sequence is empty")
    if new_axis:
        return views.stack(items, axis_of(axis, items[0].rank + 1))
    return views.concat(items, axis_of(axis, items[0].rank))


@operator("SplitToSequence", 11)
def split_to_sequence(x: Tensor, split: AlsoRead | None = None, *, axis: int = 0, keepdims: int = 1) -> list[Tensor]:
    axis = axis_of(axis, x.rank)
    extent = x.shape[axis]
    sizes = (1,) if split is None else current().read_sizes(split)
    if split is not None and split.rank:
        require(sum(sizes) == extent, f"the parts {list(sizes)} do not add up to {extent}")
    else:
        (size,) = sizes
        require(size > 0, f"a part cannot have the size {size}")
        current().check_trips(extent // size)
        sizes = tuple(least(size, extent - part * size) for part in range(ceil_div(extent, size)))
    if split is None and not keepdims:
        return [item(x, axis, position) for position in range(extent)]
    return [views.narrow(x, axis, start, size) for start, size in zip(accumulate(sizes, initial=0), sizes)]


@operator("SequenceMap", 17)
def sequence_map(sequence: Value, *others: Value, body: Subgraph) -> tuple[list[Tensor], ...]:
    items = _sequence(sequence)
    lengths = {len(each) for each in (items, *others) if isinstance(each, list)}
    require(len(lengths) == 1, f"the sequences have the lengths {sorted(lengths)}")
    results: tuple[list[Any], ...] = tuple([] for _ in body.output_types)
    with current().holding(lambda: results):
        for at, first in enumerate(items):
            outputs = body(first, *[each[at] if isinstance(each, list) else each for each in others])
            require(all(isinstance(output, Tensor) for output in outputs), "its body must give tensors")
            for result, output in zip(results, outputs):
                result.append(output)
    return results


@operator("Optional", 15)
def optional(value: Value = None, *, type: object = None) -> Value:
    return value


@operator("OptionalHasElement", 15)
def optional_has_element(value: Value = None) -> Tensor:
    return constant(value is not None)


@operator("OptionalGetElement", 15)
def optional_get_element(value: Value) -> Value:
    require(value is not None, "the optional is empty")
    return value
