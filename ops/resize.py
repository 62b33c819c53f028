"""Resize and Upsample, one axis at a time.

Where each output position falls in the input depends only on sizes, so the host works it out: a division on the GPU
is not exact, and would break ties the wrong way.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from fractions import Fraction
from math import ceil, floor
from typing import NamedTuple

import numpy as np

from texelrt.glsl.ir import views
from texelrt.glsl.ir.algebra import call, clamp, inside, select
from texelrt.glsl.ir.expr import Expr
from texelrt.glsl.ir.kinds import INDEX, Array, integer_range, is_float
from texelrt.glsl.ir.reduce import reduce, total
from texelrt.glsl.ir.tensor import Tensor, apply, checked_shape, compute, constant
from texelrt.glsl.ir.tracing import current
from texelrt.ops.choices import refuses_other_than
from texelrt.ops.common import axes_in, require
from texelrt.ops.reductions import retyped, widened
from texelrt.ops.registry import Host, Ints, operator

_TABLE_BYTES_PER_POSITION = 64  # with what NumPy makes on the way
_CROP = "tf_crop_and_resize"
_refuses = refuses_other_than(
    mode=("nearest", "linear", "bilinear", "cubic"),
    nearest_mode=("round_prefer_floor", "round_prefer_ceil", "floor", "ceil"),
    keep_aspect_ratio_policy=("stretch", "not_larger", "not_smaller"),
    coordinate_transformation_mode=(
        "half_pixel",
        "half_pixel_symmetric",
        "pytorch_half_pixel",
        "align_corners",
        "asymmetric",
        "tf_half_pixel_for_nn",
        _CROP,
    ),
)


class _Stretch(NamedTuple):
    """What happens to one axis. A scale that the model gives is a float32, and one that follows from sizes is exact."""

    axis: int
    size: int
    length: int
    scale: Fraction | np.float32


@dataclass(frozen=True)
class _Filter:
    cubic: bool
    cubic_a: float
    antialias: bool
    exclude_outside: bool


def _stretches(
    shape: Sequence[int], axes: Sequence[int], scales: Array | None, sizes: Ints | None, policy: str
) -> list[_Stretch]:
    factors = [] if scales is None else list(scales.astype(np.float32).ravel())
    require(bool(factors) != bool(sizes), "it needs either scales or sizes")
    require(len(sizes or factors) == len(axes), f"it needs a scale or a size for each of {len(axes)} axes")
    if not sizes:
        require(all(0 < factor < np.inf for factor in factors), "scales must be positive and finite")
        return [
            _Stretch(axis, shape[axis], floor(np.float32(shape[axis]) * factor) if factor != 1 else shape[axis], factor)
            for axis, factor in zip(axes, factors)
        ]
    require(min(sizes) >= 0, "sizes cannot be negative")
    require(all(shape[axis] or not length for axis, length in zip(axes, sizes)), "an empty axis cannot grow")
    ratios = [Fraction(length, shape[axis]) if shape[axis] else Fraction(1) for axis, length in zip(axes, sizes)]
    if policy != "stretch":
        ratios = [(min if policy == "not_larger" else max)(ratios)] * len(ratios)
    return [
        _Stretch(axis, shape[axis], floor(shape[axis] * ratio + Fraction(1, 2)), ratio)
        for axis, ratio in zip(axes, ratios)
    ]


def _coordinates(stretch: _Stretch, transformation: str) -> Array:
    """Where each output position falls. With an exact scale each is one division of integers, so a tie stays a tie."""
    _, size, length, scale = stretch
    at = np.arange(length, dtype=np.float64)
    if transformation == "align_corners":
        return at * (size - 1) / max(length - 1, 1)
    if transformation == "pytorch_half_pixel" and length == 1:
        return at
    # Each of the others is (at + shift) / scale + offset.
    shift, offset = {
        "asymmetric": (0.0, 0.0),
        "tf_half_pixel_for_nn": (0.5, 0.0),
        "half_pixel_symmetric": (0.5 - length / 2, size / 2 - 0.5),
    }.get(transformation, (0.5, -0.5))
    if isinstance(scale, Fraction):
        return ((at + shift) * scale.denominator + offset * scale.numerator) / scale.numerator
    # A float32 such as 0.6 stands for a nearby ratio, whose ties are found by rounding as coarsely.
    quotient = (at + shift) / float(scale)
    coarse = quotient.astype(np.float32).astype(np.float64)
    return np.where(coarse * 2 % 1 == 0, coarse, quotient) + offset


def _split(coordinates: Array) -> tuple[Tensor, Tensor]:
    whole = np.floor(coordinates)
    return constant(whole, np.int32), constant(coordinates - whole, np.float64)


def _crop_coordinates(stretch: _Stretch, roi: Tensor, number: int) -> Tensor:
    def element(at: Expr) -> Expr:
        start, end = roi[number], roi[number + roi.size // 2]
        if stretch.length == 1:
            return (start + end) * (0.5 * (stretch.size - 1))
        # The last position is set apart so that rounding cannot push it outside the input.
        step = (end - start) * ((stretch.size - 1) / (stretch.length - 1))
        return select(at < stretch.length - 1, start * (stretch.size - 1) + at * step, end * (stretch.size - 1))

    return compute([stretch.length], np.float64 if roi.constant else np.float32, element)


def _nearest_indices(whole: Tensor, fraction: Tensor, size: int, rounding: str) -> Tensor:
    def element(below: Expr, rest: Expr) -> Expr:
        threshold = {"floor": 2.0, "ceil": 0.0}.get(rounding, 0.5)
        goes_up = rest >= threshold if rounding == "round_prefer_ceil" else rest > threshold
        return clamp(below + select(goes_up, 1, 0), 0, size - 1)

    return apply(element, whole, fraction)


def _taken(x: Tensor, axis: int, indices: Tensor) -> Tensor:
    """Repeating or skipping evenly needs no table, and so folds into whatever reads the result."""

    def moved(source: Callable[[Expr], Expr]) -> Tensor:
        shape = views.replace(x.shape, axis, indices.size)
        return compute(shape, x.dtype, lambda *at: x[views.replace(at, axis, source(at[axis]))])

    if indices.constant:
        table, positions = indices.numpy(), np.arange(indices.size)
        repeats, step, start = max(1, table.size // x.shape[axis]), max(1, x.shape[axis] // table.size), int(table[0])
        if np.array_equal(table, positions * step + start):
            return x if table.size == x.shape[axis] else moved(lambda at: at * step + start)
        if np.array_equal(table, positions // repeats):
            return moved(lambda at: at // repeats)
    return moved(lambda at: indices[at].to(INDEX))


def cubic_weight(distance: Expr, a: float) -> Expr:
    """Keys's kernel, at a distance that is not negative."""
    near = (distance * (a + 2) - (a + 3)) * distance * distance + 1.0
    far = (distance - 1.0) * (distance - 2.0) * (distance - 2.0) * a
    return select(distance <= 1.0, near, select(distance < 2.0, far, 0.0))


def _interpolated(x: Tensor, stretch: _Stretch, whole: Tensor, fraction: Tensor, kind: _Filter) -> Tensor:
    axis, size, length, scale = stretch
    narrowing = min(float(scale), 1.0) if kind.antialias else 1.0
    reach = ceil((2 if kind.cubic else 1) / narrowing)

    def source(at: Expr, tap: Expr) -> Expr:
        return whole[at].to(INDEX) + tap + 1 - reach

    def weight(at: Expr, tap: Expr) -> Expr:
        distance = call("abs", tap + 1 - reach - fraction[at]) * narrowing
        value = cubic_weight(distance, kind.cubic_a) if kind.cubic else call("max", 1.0 - distance, 0.0)
        return select(inside([source(at, tap)], [size]), value, 0.0) if kind.exclude_outside else value

    weights = compute((length, 2 * reach), fraction.dtype, weight)
    if kind.antialias or kind.exclude_outside:
        weights = weights / reduce(weights, "add", [1])
    weights = retyped(weights, x.dtype)

    def element(*at: Expr) -> Expr:
        def term(tap: Expr) -> Expr:
            return x[views.replace(at, axis, clamp(source(at[axis], tap), 0, size - 1))] * weights[at[axis], tap]

        return total([2 * reach], term)

    return compute(views.replace(x.shape, axis, length), x.dtype, element)


def _filled_outside(x: Tensor, stretch: _Stretch, coordinates: Tensor, fill: float) -> Tensor:
    within = apply(lambda at: (at >= 0.0) & (at <= float(stretch.size - 1)), coordinates, dtype=np.bool_)
    value = constant(np.float64(fill).astype(x.dtype))
    return compute(x.shape, x.dtype, lambda *at: select(within[at[stretch.axis]], x[at], value[()]))


def _narrowed(x: Tensor, like: Tensor) -> Tensor:
    """Integers round, as in the specification's reference. onnxruntime truncates them."""
    if is_float(like.dtype) or x.dtype == like.dtype:
        return retyped(x, like.dtype)
    lo, hi = integer_range(like.dtype)
    return apply(lambda value: clamp(call("round", value), float(lo), float(hi)), x, dtype=like.dtype)


@operator("Resize", 11, refuses=_refuses)
def resize(
    x: Tensor,
    roi: Tensor | None = None,
    scales: Host | None = None,
    sizes: Ints | None = None,
    *,
    antialias: int = 0,
    axes: Ints | None = None,
    coordinate_transformation_mode: str = "half_pixel",
    cubic_coeff_a: float = -0.75,
    exclude_outside: int = 0,
    extrapolation_value: float = 0.0,
    keep_aspect_ratio_policy: str = "stretch",
    mode: str = "nearest",
    nearest_mode: str = "round_prefer_floor",
) -> Tensor:
    stretches = _stretches(x.shape, axes_in(axes or range(x.rank), x.rank), scales, sizes, keep_aspect_ratio_policy)
    lengths = {stretch.axis: stretch.length for stretch in stretches}
    shape = checked_shape([lengths.get(axis, size) for axis, size in enumerate(x.shape)])
    if 0 in shape:
        return views.full(shape, 0, x.dtype)
    current().check_host_bytes(_TABLE_BYTES_PER_POSITION * max(lengths.values(), default=0), "its tables")
    kind = _Filter(mode == "cubic", cubic_coeff_a, bool(antialias), bool(exclude_outside))
    y, crops = x, []
    # Shrinking first keeps the tensors in between small.
    for number, stretch in sorted(enumerate(stretches), key=lambda pair: float(pair[1].scale)):
        if coordinate_transformation_mode == _CROP and roi is not None and roi.size:
            require(roi.shape == (2 * len(stretches),), f"roi needs a start and an end for {len(stretches)} axes")
            coordinates = _crop_coordinates(stretch, roi, number)
            if coordinates.constant and np.array_equal(coordinates.numpy(), np.arange(stretch.size)):
                continue
            crops.append((stretch, coordinates))
            whole = apply(lambda at: call("floor", clamp(at, 0.0, float(x.size))), coordinates, dtype=np.int32)
            fraction = coordinates - whole
        elif stretch.scale == 1:
            continue
        else:
            require(coordinate_transformation_mode != _CROP, f"{_CROP} needs a roi")
            whole, fraction = _split(_coordinates(stretch, coordinate_transformation_mode))
        if mode == "nearest":
            y = _taken(y, stretch.axis, _nearest_indices(whole, fraction, stretch.size, nearest_mode))
        else:
            y = _interpolated(widened(y), stretch, whole, fraction, kind)
    for stretch, coordinates in crops:
        y = _filled_outside(y, stretch, coordinates, extrapolation_value)
    return _narrowed(y, x)


@operator("Upsample", 7, refuses=_refuses)
@operator("Resize", 10, refuses=_refuses)
def upsample(x: Tensor, scales: Host, *, mode: str = "nearest") -> Tensor:
    """Before opset 11 coordinates are asymmetric, and the nearest element is the one below, or above in shrinking."""
    factors = np.asarray(scales, np.float32)
    if mode != "nearest":
        return resize(x, None, factors, coordinate_transformation_mode="asymmetric", mode=mode)
    for part, rounding in ((np.minimum(factors, 1), "ceil"), (np.maximum(factors, 1), "floor")):
        x = resize(x, None, part, coordinate_transformation_mode="asymmetric", nearest_mode=rounding)
    return x
