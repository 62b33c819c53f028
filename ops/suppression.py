"""NonMaxSuppression. Shaders find which boxes overlap, a bit for each pair, and the host's greedy pass reads the bits.

A few boxes are all compared with each other, which serves every class. Of many, each class's candidates go by in
blocks, the best first, and are compared only within their block and with the boxes already kept. That ends when no
class wants more.
"""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Any

import numpy as np

from texelrt.glsl.ir import loops, views
from texelrt.glsl.ir.algebra import call, maximum, minimum, pick, select
from texelrt.glsl.ir.expr import Expr, const
from texelrt.glsl.ir.faults import fail_if
from texelrt.glsl.ir.kinds import INDEX, INT, Array
from texelrt.glsl.ir.reduce import over, total
from texelrt.glsl.ir.sizes import ceil_div, hint, least
from texelrt.glsl.ir.tensor import Tensor, apply, compute, constant
from texelrt.glsl.ir.tracing import Trip, current
from texelrt.ops.common import on_host, require, scalar
from texelrt.ops.exact_division import exact_ratio
from texelrt.ops.free_sizes import stays_small
from texelrt.ops.registry import Int, operator

_MOST_PAIRS = 2**22  # that are compared at once
_BLOCKS = (1024, 256)  # candidates, for a few classes and for more
_FEW_CLASSES = 4
_WORD = 32
_NONE = -1  # fills a row of box numbers

Overlaps = Callable[[Expr, Expr, Expr], Expr]  # of a picture and two of its boxes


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
    require(
        scores.rank == 3 and boxes.shape == (scores.shape[0], scores.shape[2], 4),
        f"boxes of shape {list(boxes.shape)} do not fit scores of shape {list(scores.shape)}",
    )
    if max_output_boxes_per_class is None or scores.size == 0 or max_output_boxes_per_class <= 0:
        return constant(np.zeros((0, 3), np.int64))
    batch, count, _ = boxes.shape
    most = constant(least(max_output_boxes_per_class, count), np.int64)
    threshold = constant(0, np.float32) if iou_threshold is None else scalar(iou_threshold, "iou_threshold")
    fail_if(apply(lambda x: ~((x >= 0) & (x <= 1)), threshold, dtype=np.bool_), "iou_threshold must be from 0 to 1")
    candidates = scores  # a score of NaN marks a box that is none
    if score_threshold is not None:
        floor = scalar(score_threshold, "score_threshold")
        candidates = apply(lambda score, lowest: select(score > lowest, score, np.nan), scores, floor, dtype=np.float32)
    overlaps = _overlaps(_corners(boxes, center_point_box), threshold)
    if not stays_small(batch * count * count, _MOST_PAIRS):
        return _in_blocks(candidates, overlaps, most)
    return on_host(_among_all, candidates, _packed(batch, count, overlaps), most, free_axis=0)


def _corners(boxes: Tensor, are_centred: int) -> Tensor:
    def element(picture: Expr, box: Expr, part: Expr) -> Expr:
        a, b, c, d = (boxes[picture, box, at] for at in range(4))
        if are_centred:
            return pick(part, [a - c * 0.5, b - d * 0.5, a + c * 0.5, b + d * 0.5])
        return pick(part, [minimum(a, c), minimum(b, d), maximum(a, c), maximum(b, d)])

    return compute(boxes.shape, np.float32, element)


def _overlaps(corners: Tensor, threshold: Tensor) -> Overlaps:
    """Each step is rounded as on a CPU, since an overlap may be exactly the threshold."""

    def area(edges: Sequence[Expr]) -> Expr:
        height, width = (call("sealed", maximum(edges[at + 2] - edges[at], 0.0)) for at in (0, 1))
        return call("sealed", height * width)

    def overlaps(picture: Expr, first: Expr, second: Expr) -> Expr:
        a, b = ([corners[picture, box, at] for at in range(4)] for box in (first, second))
        shared = area([*map(maximum, a[:2], b[:2]), *map(minimum, a[2:], b[2:])])
        return (shared > 0.0) & (exact_ratio(shared, call("sealed", area(a) + area(b)) - shared) > threshold[()])

    return overlaps


def _packed(rows: int, count: int, holds: Overlaps) -> Tensor:
    """[rows, count, words], with a bit for each pair. The bits past `count` hold anything."""

    def word(row: Expr, first: Expr, at: Expr) -> Expr:
        return total([_WORD], lambda bit: select(holds(row, first, at * _WORD + bit), const(1, INT) << bit, 0))

    return compute((rows, count, ceil_div(count, _WORD)), np.int32, word)


def _ranked(scores: Array) -> Iterator[tuple[int, int, Array]]:
    """Each picture and class that has candidates, with those from the best down."""
    candidates = ~np.isnan(scores)
    for picture, label in np.argwhere(candidates.any(axis=2)).tolist():
        waiting = np.flatnonzero(candidates[picture, label])
        yield picture, label, waiting[np.argsort(-scores[picture, label, waiting], kind="stable")]


def _greedy(waiting: Iterable[int], bits: Array, room: int) -> list[int]:
    kept: list[int] = []
    suppressed = 0
    for box in waiting:
        if len(kept) >= room:
            break
        if not suppressed >> box & 1:
            kept.append(box)
            suppressed |= int.from_bytes(bits[box].tobytes(), "little")
    return kept


def _among_all(scores: Array, bits: Array, most: Array) -> Array:
    selected = [
        (picture, label, box)
        for picture, label, waiting in _ranked(scores)
        for box in _greedy(waiting.tolist(), bits[picture], int(most))
    ]
    return np.array(selected, np.int64).reshape(-1, 3)


def _in_blocks(scores: Tensor, overlaps: Overlaps, most: Tensor) -> Tensor:
    """A row is a picture and class with candidates."""
    trace = current()
    queues, labels = trace.run_on_host(_queued, [scores], [0, 0])
    rows, longest = labels.shape[0], queues.size // labels.shape[0]
    queues = views.reshape(queues, (rows, longest))
    size = least(longest, _BLOCKS[hint(rows) > _FEW_CLASSES])

    def boxes_overlap(row: Expr, first: Expr, second: Expr) -> Expr:
        return (second >= 0) & overlaps(labels[row, 0].to(INDEX), first.to(INDEX), second.to(INDEX))

    def trip(number: int, state: list[Any]) -> Trip:
        (kept,), start = state, number * size
        block = compute(
            (rows, size), np.int32, lambda row, at: select(at + start < longest, queues[row, at + start], _NONE)
        )
        is_beaten = compute(
            block.shape,
            np.bool_,
            lambda row, at: over("max", kept.shape[1:], lambda n: boxes_overlap(row, block[row, at], kept[row, n])),
        )
        bits = _packed(rows, size, lambda row, a, b: boxes_overlap(row, block[row, a], block[row, b]))
        kept, going = trace.run_on_host(_extended, [kept, block, is_beaten, bits, most], [1])
        return Trip([kept], going=going)

    with trace.holding(lambda: (queues, labels)):
        (kept,), _ = loops.repeat(trip, [compute((rows, 2), np.int32, lambda *_: _NONE)], ceil_div(longest, size))
    return on_host(_listed, kept, labels, free_axis=0)


def _table(rows: Sequence[Sequence[int] | Array]) -> Array:
    """At least 2 by 2, since sizes of 0 and 1 would take plans of their own."""
    table = np.full((max(2, len(rows)), max([2, *map(len, rows)])), _NONE, np.int32)
    for at, row in enumerate(rows):
        table[at, : len(row)] = row
    return table


def _queued(scores: Array) -> list[Array]:
    ranked = list(_ranked(scores))
    return [_table([waiting for _, _, waiting in ranked]).reshape(-1), _table([each[:2] for each in ranked])]


def _extended(kept: Array, block: Array, is_beaten: Array, bits: Array, most: Array) -> list[Array]:
    """The boxes kept with this block's among them, and whether a later block can add to them."""
    rows = [row[row != _NONE] for row in kept]
    for at, row in enumerate(rows):
        waiting = np.flatnonzero((block[at] != _NONE) & ~is_beaten[at]).tolist()
        rows[at] = np.append(row, block[at, _greedy(waiting, bits[at], int(most) - len(row))])
    return [_table(rows), np.array(any(len(row) < most and last != _NONE for row, last in zip(rows, block[:, -1])))]


def _listed(kept: Array, labels: Array) -> Array:
    rows, places = np.nonzero(kept != _NONE)
    return np.column_stack([labels[rows], kept[rows, places]]).astype(np.int64)
