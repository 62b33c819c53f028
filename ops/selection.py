"""Operators whose output size depends on values. The host selects, and the plan goes on from the size it finds."""

from __future__ import annotations

from functools import partial

import numpy as np

from texelrt.glsl.ir import views
from texelrt.glsl.ir.expr import Expr
from texelrt.glsl.ir.kinds import INDEX, Array, is_float
from texelrt.glsl.ir.tensor import Tensor, compute, constant
from texelrt.glsl.ir.tracing import current
from texelrt.ops.common import axis_of, on_host, require
from texelrt.ops.registry import operator


@operator("NonZero", 9, on_host=True)
def non_zero(x: Tensor) -> Tensor:
    return on_host(_non_zero, x, free_axis=1)


def _non_zero(values: Array) -> Array:
    return np.argwhere(values != ("" if values.dtype.hasobject else 0)).T.astype(np.int64)


@operator("Compress", 9, on_host=True)
def compress(x: Tensor, condition: Tensor, *, axis: int | None = None) -> Tensor:
    """Only the condition goes to the host."""
    require(condition.rank == 1, f"the condition has the shape {list(condition.shape)}, and must have rank 1")
    if x.dtype.hasobject:
        return on_host(lambda strings, flags: _compressed_strings(strings, flags, axis), x, condition)
    source, along = (views.reshape(x, [x.size]), 0) if axis is None else (x, axis_of(axis, x.rank))
    chosen = on_host(_chosen, condition, constant(source.shape[along], np.int64), free_axis=0)

    def element(*indices: Expr) -> Expr:
        return source[views.replace(indices, along, chosen[indices[along]].to(INDEX))]

    return compute(views.replace(source.shape, along, chosen.size), x.dtype, element)


def _chosen(flags: Array, extent: Array | int) -> Array:
    require(not flags[int(extent) :].any(), f"the condition selects an element beyond the {extent} that there are")
    return np.flatnonzero(flags).astype(np.int32)


def _compressed_strings(strings: Array, flags: Array, axis: int | None) -> Array:
    extent = strings.size if axis is None else strings.shape[axis_of(axis, strings.ndim)]
    return np.take(strings, _chosen(flags, extent), axis)


@operator("Unique", 11, on_host=True)
def unique(x: Tensor, *, axis: int | None = None, sorted: int = 1) -> tuple[Tensor, ...]:
    along = None if axis is None else axis_of(axis, x.rank)
    return tuple(
        current().run_on_host(partial(_unique, axis=along, ascending=bool(sorted)), [x], (along or 0, 0, None, 0))
    )


def _unique(values: Array, axis: int | None, ascending: bool) -> list[Array]:
    # Ranks stand for the values, since NumPy finds unique slices neither of strings nor of the types that it lacks.
    flat = values.reshape(-1)
    ranks = np.unique(flat.astype(np.float64) if is_float(flat.dtype) else flat, return_inverse=True)[1]
    if axis is None:
        values, axis = flat, 0
    elif values.size:
        ranks = np.unique(ranks.reshape(values.shape), return_inverse=True, axis=axis)[1]
    else:
        ranks = np.zeros(values.shape[axis], np.int64)
    _, first, inverse, counts = np.unique(ranks.reshape(-1), return_index=True, return_inverse=True, return_counts=True)
    if not ascending:
        order = np.argsort(first)
        first, inverse, counts = first[order], np.argsort(order)[inverse], counts[order]
    return [np.take(values, first, axis), *(each.astype(np.int64) for each in (first, inverse, counts))]
