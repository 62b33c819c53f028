"""Tensors that only move elements. They cost no pass: a consumer reads through them. Axes are not negative."""

from __future__ import annotations

from collections.abc import Sequence
from math import prod
from typing import NamedTuple, TypeVar

import numpy as np
from numpy.typing import DTypeLike

from texelrt.glsl.ir.algebra import inside, select
from texelrt.glsl.ir.expr import ZERO, Expr, Operand
from texelrt.glsl.ir.index import flatten, unflatten
from texelrt.glsl.ir.kinds import Shape
from texelrt.glsl.ir.sizes import ceil_div, is_free, is_literal, same, same_shape
from texelrt.glsl.ir.tensor import Tensor, broadcast_shapes, checked_shape, compute, constant
from texelrt.glsl.ir.tracing import current

Item = TypeVar("Item")

_CONCAT_FAN_IN = 6  # within the fewest buffers that a device may offer


def is_small_constant(x: Tensor) -> bool:
    """Shapes and the like, on which NumPy at once is quicker than building an expression."""
    return x.constant and (x.size <= 64 or x.dtype == object)


def full(shape: Sequence[int], value: Operand, dtype: DTypeLike) -> Tensor:
    return compute(shape, dtype, lambda *_: value)


def reshape(x: Tensor, sizes: Sequence[int]) -> Tensor:
    shape = checked_shape(sizes)
    if prod(shape) != x.size:
        raise ValueError(f"a tensor of shape {list(x.shape)} cannot be reshaped to {list(shape)}")
    source = x.reshaped or x
    if same_shape(shape, x.shape) or same_shape(shape, source.shape):
        return x if same_shape(shape, x.shape) else source
    if is_small_constant(x):
        return constant(x.numpy().reshape(shape))
    result = compute(shape, x.dtype, lambda *indices: source[regrouped(indices, shape, source.shape)])
    if result.inputs == (source,):
        result.reshaped = source
    return result


def regrouped(indices: Sequence[Expr], shape: Shape, other: Shape) -> list[Expr]:
    """The same element's indices in `other`. Axes mix only within runs of equal size, which keeps indices simple."""
    result: list[Expr] = []
    start = 0
    for end in range(1, len(shape) + 1):
        size, first = prod(shape[start:end]), len(result)
        for last in range(first, len(other) + 1):
            if same(prod(other[first:last]), size):
                result += unflatten(flatten(indices[start:end], shape[start:end]), other[first:last])
                start = end
                break
    if start < len(shape):  # only a guard says that the rest is as large on both sides
        result += unflatten(flatten(indices[start:], shape[start:]), other[len(result) :])
    return result + [ZERO] * (len(other) - len(result))


def transpose(x: Tensor, order: Sequence[int]) -> Tensor:
    if sorted(order) != list(range(x.rank)):
        raise ValueError(f"{list(order)} is not a permutation of {x.rank} axes")
    if list(order) == list(range(x.rank)):
        return x
    back = [list(order).index(axis) for axis in range(x.rank)]
    return compute([x.shape[axis] for axis in order], x.dtype, lambda *indices: x[[indices[at] for at in back]])


def move_axis(x: Tensor, source: int, destination: int) -> Tensor:
    order = [axis for axis in range(x.rank) if axis != source]
    order.insert(destination, source)
    return transpose(x, order)


def expand(x: Tensor, shape: Sequence[int]) -> Tensor:
    """`x` broadcast together with `shape`."""
    result = broadcast_shapes(x.shape, shape)
    return x if same_shape(result, x.shape) else compute(result, x.dtype, lambda *indices: x.broadcast(indices))


class Span(NamedTuple):
    """A `range` that may hold free sizes."""

    start: int
    length: int
    step: int = 1


def strided(x: Tensor, ranges: Sequence[Span | range]) -> Tensor:
    """The elements whose index on each axis is in that axis's range."""
    spans = [Span(each.start, len(each), each.step) if isinstance(each, range) else each for each in ranges]
    lengths = [span.length for span in spans]
    if same_shape(lengths, x.shape) and all(is_literal(span.start, 0) or is_literal(span.length, 0) for span in spans):
        return x
    if is_small_constant(x) and not any(is_free(*span) for span in spans):
        return constant(x.numpy()[np.ix_(*[start + step * np.arange(length) for start, length, step in spans])])

    def element(*indices: Expr) -> Expr:
        return x[[at * span.step + span.start for at, span in zip(indices, spans)]]

    return compute(lengths, x.dtype, element)


def narrow(x: Tensor, axis: int, start: int, length: int) -> Tensor:
    if start < 0 or length < 0 or start + length > x.shape[axis]:
        raise ValueError(f"elements {start} to {start + length} are not on axis {axis} of shape {list(x.shape)}")
    return strided(x, [Span(start, length) if at == axis else Span(0, size) for at, size in enumerate(x.shape)])


def pad(x: Tensor, before: Sequence[int], after: Sequence[int], fill: Tensor | float = 0) -> Tensor:
    """Negative amounts crop."""
    if all(is_literal(amount, 0) for amount in (*before, *after)):
        return x

    def element(*indices: Expr) -> Expr:
        source = [at - amount for at, amount in zip(indices, before)]
        return select(inside(source, x.shape), x[source], fill[(0,) * fill.rank] if isinstance(fill, Tensor) else fill)

    return compute([sum(sizes) for sizes in zip(before, x.shape, after, strict=True)], x.dtype, element)


def concat(parts: Sequence[Tensor], axis: int) -> Tensor:
    first = parts[0]
    for part in parts:
        if part.rank != first.rank or replace(part.shape, axis, 0) != replace(first.shape, axis, 0):
            raise ValueError(f"the shapes {list(first.shape)} and {list(part.shape)} do not join on axis {axis}")
    filled = [part for part in parts if part.shape[axis]] or [first]
    return filled[0] if len(filled) == 1 else current().join(filled, axis, lambda: joined(filled, axis))


def joined(filled: Sequence[Tensor], axis: int) -> Tensor:
    """`concat` of parts that fit and are not empty, always as a view."""
    first = filled[0]
    if len(filled) == 1:
        return filled[0]
    if all(map(is_small_constant, filled)):
        return constant(np.concatenate([part.numpy() for part in filled], axis))
    if len(filled) > _CONCAT_FAN_IN:
        group = ceil_div(len(filled), _CONCAT_FAN_IN)
        return joined([joined(filled[at : at + group], axis) for at in range(0, len(filled), group)], axis)
    length = sum(part.shape[axis] for part in filled)

    def element(*indices: Expr) -> Expr:
        end, result = length, None
        for part in reversed(filled):
            value = part[replace(indices, axis, indices[axis] - (end - part.shape[axis]))]
            result = value if result is None else select(indices[axis] < end, value, result)
            end -= part.shape[axis]
        assert result is not None
        return result

    result = compute(replace(first.shape, axis, length), first.dtype, element)
    if result.constant and set(result.inputs) == set(filled):
        result.joined = tuple(filled), axis
    return result


def stack(parts: Sequence[Tensor], axis: int) -> Tensor:
    return concat([reshape(part, (*part.shape[:axis], 1, *part.shape[axis:])) for part in parts], axis)


def replace(items: Sequence[Item], at: int, item: Item) -> tuple[Item, ...]:
    """A shape or a list of indices with one entry changed."""
    return (*items[:at], item, *items[at + 1 :])
