"""Operators whose output size depends on values. The host selects, and the plan goes on from the size it finds."""

from __future__ import annotations

from functools import partial

import numpy as np

from texelrt.glsl.ir import views
from texelrt.glsl.ir.algebra import maximum, minimum, pick, select
from texelrt.glsl.ir.expr import Expr
from texelrt.glsl.ir.kinds import INDEX, Array, is_float
from texelrt.glsl.ir.tensor import Tensor, compute, constant
from texelrt.glsl.ir.tracing import current
from texelrt.ops.common import axis_of, on_host, require, scalar
from texelrt.ops.registry import Int, operator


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


@operator("NonMaxSuppression", 10, on_host=True)
def non_max_suppression(
    boxes: Tensor,
    scores: Tensor,
    max_output_boxes_per_class: Int | None = None,
    iou_threshold: Tensor | None = None,
    score_threshold: Tensor | None = None,
    *,
    center_point_box: int = 0,
) -> Tensor:
    """Shaders measure the boxes and drop low scores. The greedy pass is serial, and the host's."""
    require(
        scores.rank == 3 and boxes.shape == (scores.shape[0], scores.shape[2], 4),
        f"boxes of shape {list(boxes.shape)} do not fit scores of shape {list(scores.shape)}",
    )
    most = max_output_boxes_per_class or 0
    if most <= 0 or scores.size == 0:
        return constant(np.zeros((0, 3), np.int64))

    def measure(batch: Expr, part: Expr, box: Expr) -> Expr:
        a, b, c, d = (boxes[batch, box, at] for at in range(4))
        if center_point_box:
            edges = [a - c * 0.5, b - d * 0.5, a + c * 0.5, b + d * 0.5]
        else:
            edges = [minimum(a, c), minimum(b, d), maximum(a, c), maximum(b, d)]
        return pick(part, [*edges, (edges[2] - edges[0]) * (edges[3] - edges[1])])

    measures = compute((boxes.shape[0], 5, boxes.shape[1]), np.float32, measure)
    candidates = scores
    if score_threshold is not None:
        least = scalar(score_threshold, "score_threshold")[()]
        candidates = compute(scores.shape, np.float32, lambda *at: select(scores[at] > least, scores[at], np.nan))
    overlap = constant(0, np.float32) if iou_threshold is None else scalar(iou_threshold, "iou_threshold")
    return on_host(_suppressed, measures, candidates, overlap, constant(most, np.int64), free_axis=0)


def _suppressed(measures: Array, scores: Array, overlap: Array, most: Array) -> Array:
    """A score of NaN marks a box that is no candidate."""
    require(0 <= overlap <= 1, f"iou_threshold is {overlap}, and must be from 0 to 1")
    selected = []
    candidates = ~np.isnan(scores)
    for batch, label in np.argwhere(candidates.any(axis=2)):
        waiting = np.flatnonzero(candidates[batch, label])
        waiting = waiting[np.argsort(-scores[batch, label, waiting], kind="stable")]
        for _ in range(int(most)):
            if not waiting.size:
                break
            selected.append((batch, label, waiting[0]))
            best, waiting = measures[batch][:, waiting[:1]], waiting[1:]
            others = measures[batch][:, waiting]
            with np.errstate(all="ignore"):
                sides = np.maximum(np.minimum(best[2:4], others[2:4]) - np.maximum(best[:2], others[:2]), 0)
                shared = sides[0] * sides[1]
                waiting = waiting[~(shared / (best[4] + others[4] - shared) > overlap)]
    return np.array(selected, np.int64).reshape(-1, 3)
