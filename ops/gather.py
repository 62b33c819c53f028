"""Operators that read at positions which another tensor gives. A position out of range is an error."""

from __future__ import annotations

import numpy as np

from texelrt.glsl.ir import views
from texelrt.glsl.ir.algebra import clamp, select
from texelrt.glsl.ir.expr import Expr
from texelrt.glsl.ir.faults import check_range, fail_if
from texelrt.glsl.ir.kinds import INDEX, Shape, is_float
from texelrt.glsl.ir.sizes import at_most, same
from texelrt.glsl.ir.tensor import Tensor, compute, constant
from texelrt.glsl.ir.tracing import Message
from texelrt.glsl.ir.views import replace
from texelrt.ops.cast import cast
from texelrt.ops.common import axis_of, moves_elements, require
from texelrt.ops.registry import Int, operator


def check_indices(indices: Tensor, extent: int) -> None:
    check_range(indices, -extent, extent - 1, Message("an index is out of range for an axis of size {}", (extent,)))


def check_index_rows(indices: Tensor, extents: Shape) -> None:
    """The last axis of `indices` holds one index for each of `extents`."""
    if extents and all(same(extent, extents[0]) for extent in extents):
        check_indices(indices, extents[0])
    elif extents:
        sizes = constant(extents, np.int32)
        outside = compute(indices.shape, np.bool_, lambda *at: _outside(indices[at], sizes[at[-1]]))
        fail_if(
            outside,
            Message(f"an index is out of range for axes of sizes [{', '.join(['{}'] * len(extents))}]", extents),
        )


def _outside(index: Expr, extent: Expr) -> Expr:
    return (index < -extent) | (index >= extent)


def position_of(index: Expr, extent: int) -> Expr:
    """Negative indices count from the end. The clamp matters only in a run that is going to raise."""
    at = index.to(INDEX)
    return clamp(select(at < 0, at + extent, at), 0, max(extent - 1, 0))


@operator("Gather")
@moves_elements
def gather(x: Tensor, indices: Tensor, *, axis: int = 0) -> Tensor:
    axis = axis_of(axis, x.rank)
    extent, end = x.shape[axis], axis + indices.rank
    check_indices(indices, extent)
    if views.is_small_constant(x) and views.is_small_constant(indices):
        return constant(np.take(x.numpy(), indices.numpy(), axis), x.dtype)

    def element(*at: Expr) -> Expr:
        return x[(*at[:axis], position_of(indices[at[axis:end]], extent), *at[end:])]

    return compute((*x.shape[:axis], *indices.shape, *x.shape[axis + 1 :]), x.dtype, element)


def require_element_indices(x: Tensor, indices: Tensor, axis: int) -> None:
    others = zip(replace(indices.shape, axis, 0), x.shape)
    fits = indices.rank == x.rank and all(size <= extent for size, extent in others)
    require(fits, f"indices of shape {list(indices.shape)} do not address a tensor of shape {list(x.shape)}")
    check_indices(indices, x.shape[axis])


@operator("GatherElements", 11)
@moves_elements
def gather_elements(x: Tensor, indices: Tensor, *, axis: int = 0) -> Tensor:
    axis = axis_of(axis, x.rank)
    require_element_indices(x, indices, axis)
    return compute(indices.shape, x.dtype, lambda *at: x[replace(at, axis, position_of(indices[at], x.shape[axis]))])


@operator("GatherND", 11)
@moves_elements
def gather_nd(x: Tensor, indices: Tensor, *, batch_dims: int = 0) -> Tensor:
    problem = f"indices of shape {list(indices.shape)} do not address a tensor of shape {list(x.shape)}"
    require(0 <= batch_dims < indices.rank and batch_dims + indices.shape[-1] <= x.rank, problem)
    require(all(size in (1, rows) for size, rows in zip(x.shape[:batch_dims], indices.shape)), problem)
    leading, end = indices.rank - 1, batch_dims + indices.shape[-1]
    extents = x.shape[batch_dims:end]
    check_index_rows(indices, extents)

    def element(*at: Expr) -> Expr:
        chosen = [position_of(indices[(*at[:leading], column)], extent) for column, extent in enumerate(extents)]
        return x[(*at[:batch_dims], *chosen, *at[leading:])]

    return compute((*indices.shape[:-1], *x.shape[end:]), x.dtype, element)


@operator("ReverseSequence", 10)
@moves_elements
def reverse_sequence(x: Tensor, lengths: Tensor, *, batch_axis: int = 1, time_axis: int = 0) -> Tensor:
    require({batch_axis, time_axis} == {0, 1} and x.rank >= 2, "batch_axis and time_axis must be its first two axes")
    batch, steps = x.shape[batch_axis], x.shape[time_axis]
    require(lengths.shape == (batch,), f"sequence_lens has shape {list(lengths.shape)} for a batch of {batch}")
    check_range(lengths, 0, steps, Message("a sequence length is outside 0 to {}", (steps,)))

    def element(*at: Expr) -> Expr:
        length, step = lengths[at[batch_axis]].to(INDEX), at[time_axis]
        return x[replace(at, time_axis, clamp(select(step < length, length - 1 - step, step), 0, steps - 1))]

    return compute(x.shape, x.dtype, element)


@operator("OneHot", 9)
@moves_elements
def one_hot(indices: Tensor, depth: Int, values: Tensor, *, axis: int = -1, opset: int = 11) -> Tensor:
    """Here an index out of range is valid, and turns nothing on."""
    axis = axis_of(axis, indices.rank + 1)
    require(values.size == 2, f"values must be [off, on], not a tensor of shape {list(values.shape)}")
    whole = cast(indices, np.int64) if is_float(indices.dtype) else indices
    pair = views.reshape(values, (2,))

    def element(*at: Expr) -> Expr:
        index = whole[at[:axis] + at[axis + 1 :]]
        from_end = index.eq(at[axis] - depth) if opset >= 11 and not at_most(0, index.lo) else False
        return select(index.eq(at[axis]) | from_end, pair[1], pair[0])

    return compute((*indices.shape[:axis], depth, *indices.shape[axis:]), values.dtype, element)
