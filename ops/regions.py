"""Pooling regions of interest. A region's size sets a trip count, so the plan reads back the largest."""

from __future__ import annotations

from math import inf
from typing import NamedTuple

import numpy as np

from texelrt.glsl.ir import faults, views
from texelrt.glsl.ir.algebra import call, clamp, maximum, minimum, select
from texelrt.glsl.ir.expr import Expr, const
from texelrt.glsl.ir.kinds import INDEX
from texelrt.glsl.ir.reduce import over, reduce, total
from texelrt.glsl.ir.tensor import Tensor, apply, compute
from texelrt.glsl.ir.tracing import Message, current
from texelrt.ops.choices import refuses_other_than
from texelrt.ops.common import require
from texelrt.ops.registry import Ints, operator

_MOST_SAMPLES = 4096  # along one side of a bin
_FARTHEST = 2.0**20  # pixels; keeps the products of a region's size within an index


def _trips(counts: Tensor) -> int:
    """The greatest of `counts`, and at least 1."""
    return current().read_sizes(apply(maximum, reduce(counts, "max", range(counts.rank)), 1), free=True)[0]


def _check_images(indices: Tensor, batch: int) -> None:
    faults.check_range(indices, 0, batch - 1, Message("a batch index is outside a batch of {}", (batch,)))


class _Sample(NamedTuple):
    """One coordinate of a sampling point."""

    counted: Expr
    within: Expr
    below: Expr
    fraction: Expr


@operator(
    "RoiAlign",
    10,
    refuses=refuses_other_than(mode=("avg", "max"), coordinate_transformation_mode=("half_pixel", "output_half_pixel")),
)
def roi_align(
    x: Tensor,
    rois: Tensor,
    batch_indices: Tensor,
    *,
    coordinate_transformation_mode: str | None = None,
    mode: str = "avg",
    output_height: int = 1,
    output_width: int = 1,
    sampling_ratio: int = 0,
    spatial_scale: float = 1.0,
    opset: int = 16,
) -> Tensor:
    require(
        x.rank == 4 and batch_indices.rank == 1 and rois.shape == (batch_indices.size, 4),
        f"regions of shape {list(rois.shape)} do not fit {list(batch_indices.shape)} indices into {list(x.shape)}",
    )
    require(min(output_height, output_width) > 0 and sampling_ratio >= 0, "its sizes must be positive")
    _check_images(batch_indices, x.shape[0])
    half_pixel = coordinate_transformation_mode == "half_pixel" if coordinate_transformation_mode else opset >= 16
    bins = (output_height, output_width)

    def span(region: Expr, axis: int) -> tuple[Expr, Expr]:
        start, end = (rois[region, corner - axis] * spatial_scale for corner in (1, 3))
        return (start - 0.5, end - start) if half_pixel else (start, maximum(end - start, 1.0))

    def samples_in_a_bin(region: Expr, axis: int) -> Expr:
        # The ceiling of the quotient, without trusting the last bit of a division.
        length = span(region, axis)[1]
        nearest = call("round", length / bins[axis])
        return clamp(select(nearest * bins[axis] < length, nearest + 1.0, nearest), 0.0, _FARTHEST)

    def count(region: Expr, axis: Expr) -> Expr:
        adaptive = select(axis < 1, samples_in_a_bin(region, 0), samples_in_a_bin(region, 1))
        return const(sampling_ratio) if sampling_ratio else adaptive

    counts = compute((rois.shape[0], 2), np.int32, count)
    trips = sampling_ratio or _trips(counts)
    require(0 < trips <= _MOST_SAMPLES, f"a region needs more than {_MOST_SAMPLES} samples along a bin")

    def locate(region: Expr, axis: int, cell: Expr, step: Expr) -> _Sample:
        (start, length), size, samples = span(region, axis), x.shape[2 + axis], counts[region, axis]
        pitch = length / bins[axis]
        at = start + cell * pitch + (step + 0.5) * pitch / samples
        held = clamp(at, 0.0, size - 1)
        below = call("floor", held)
        return _Sample(step < samples, (at >= -1.0) & (at <= size), below.to(INDEX), held - below)

    def element(region: Expr, channel: Expr, row: Expr, column: Expr) -> Expr:
        def sample(down: Expr, across: Expr) -> Expr:
            v, h = locate(region, 0, row, down), locate(region, 1, column, across)

            def corner(i: Expr, j: Expr) -> Expr:
                source = minimum(v.below + i, x.shape[2] - 1), minimum(h.below + j, x.shape[3] - 1)
                weight = select(i < 1, 1.0 - v.fraction, v.fraction) * select(j < 1, 1.0 - h.fraction, h.fraction)
                return x[(batch_indices[region].to(INDEX), channel, *source)] * weight

            value = select(v.within & h.within, over("add" if mode == "avg" else "max", (2, 2), corner), 0.0)
            return select(v.counted & h.counted, value, 0.0 if mode == "avg" else -inf)

        samples = counts[region, 0] * counts[region, 1]
        if mode == "avg":
            return total((trips, trips), sample) / maximum(samples, 1)
        return select(samples > 0, over("max", (trips, trips), sample), 0.0)

    return compute((rois.shape[0], x.shape[1], *bins), x.dtype, element)


@operator("MaxRoiPool")
def max_roi_pool(x: Tensor, rois: Tensor, *, pooled_shape: Ints, spatial_scale: float = 1.0) -> Tensor:
    require(x.rank == 4 and rois.shape[1:] == (5,), f"regions of shape {list(rois.shape)} do not fit {list(x.shape)}")
    require(len(pooled_shape) == 2 and min(pooled_shape) > 0, "pooled_shape needs two positive sizes")
    images = compute(rois.shape[:1], np.int32, lambda region: clamp(rois[region, 0], -1.0, x.shape[0]))
    _check_images(images, x.shape[0])

    def pixel(region: Expr, column: int) -> Expr:
        at = clamp(rois[region, column] * spatial_scale, -_FARTHEST, _FARTHEST)
        return (at + select(at < 0.0, -0.5, 0.5)).to(INDEX)

    def edges(axis: int) -> Tensor:
        """Each bin's first pixel and its number of pixels."""
        bins, size = pooled_shape[axis], x.shape[2 + axis]

        def element(region: Expr, cell: Expr, which: Expr) -> Expr:
            start = pixel(region, 2 - axis)
            length = maximum(pixel(region, 4 - axis) - start + 1, 1)
            first = clamp(start + cell * length // bins, 0, size)
            return select(which < 1, first, clamp(start + ((cell + 1) * length + bins - 1) // bins, 0, size) - first)

        return compute((rois.shape[0], bins, 2), np.int32, element)

    rows, columns = edges(0), edges(1)
    trips = [_trips(views.narrow(each, 2, 1, 1)) for each in (rows, columns)]

    def element(region: Expr, channel: Expr, row: Expr, column: Expr) -> Expr:
        height, width = rows[region, row, 1], columns[region, column, 1]

        def term(i: Expr, j: Expr) -> Expr:
            source = rows[region, row, 0].to(INDEX) + i, columns[region, column, 0].to(INDEX) + j
            return select((i < height) & (j < width), x[(images[region].to(INDEX), channel, *source)], -inf)

        return select((height > 0) & (width > 0), over("max", trips, term), 0.0)

    return compute((rois.shape[0], x.shape[1], *pooled_shape), x.dtype, element)
