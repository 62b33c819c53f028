"""Resize and Upsample, one axis at a time."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from math import ceil

import numpy as np

from texelrt.glsl.ir import views
from texelrt.glsl.ir.algebra import call, clamp, inside, lift, select
from texelrt.glsl.ir.expr import Expr, Operand
from texelrt.glsl.ir.kinds import integer_range, is_float
from texelrt.glsl.ir.reduce import reduce, total
from texelrt.glsl.ir.sizes import ceil_div, greatest, is_free, least, same
from texelrt.glsl.ir.tensor import Tensor, apply, axes_of, checked_shape, compute, constant
from texelrt.ops import resize_coordinates as coordinates
from texelrt.ops.choices import refuses_other_than
from texelrt.ops.common import axes_in, require
from texelrt.ops.free_sizes import float_of, read_float_bits
from texelrt.ops.reductions import retyped, widened
from texelrt.ops.registry import AlsoRead, Ints, operator
from texelrt.ops.resize_coordinates import Places, Position, Single, Stretch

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


@dataclass(frozen=True)
class _Filter:
    cubic: bool
    cubic_a: float
    antialias: bool
    exclude_outside: bool


def _taken(x: Tensor, stretch: Stretch, source: Position) -> Tensor:
    axis, shape = stretch.axis, views.replace(x.shape, stretch.axis, stretch.length)
    position = axes_of(shape)[axis]
    if same(stretch.size, stretch.length) and source(position) is position:
        return x
    return compute(shape, x.dtype, lambda *at: x[views.replace(at, axis, source(at[axis]))])


def cubic_weight(distance: Expr, a: float) -> Expr:
    """Keys's kernel, at a distance that is not negative."""
    near = (distance * (a + 2) - (a + 3)) * distance * distance + 1.0
    far = (distance - 1.0) * (distance - 2.0) * (distance - 2.0) * a
    return select(distance <= 1.0, near, select(distance < 2.0, far, 0.0))


def _spread(stretch: Stretch, kind: _Filter) -> tuple[Operand, int]:
    """The factor on a tap's distance, and the number of taps on either side."""
    reach, scale = 2 if kind.cubic else 1, stretch.scale
    if not kind.antialias:
        return 1.0, reach
    if isinstance(scale, Single):
        narrowing = min(float(float_of(scale.bits)), 1.0)
        return narrowing, ceil(reach / narrowing)
    top, bottom = scale
    factor = lift(least(top, bottom)) / bottom if is_free(top, bottom) else min(top / bottom, 1.0)
    return factor, greatest(reach, ceil_div(reach * bottom, top))


def _interpolated(x: Tensor, stretch: Stretch, places: Places, kind: _Filter) -> Tensor:
    axis, size, length, _ = stretch
    narrowing, reach = _spread(stretch, kind)

    def source(at: Expr, tap: Expr) -> Expr:
        return places.whole(at) + tap + 1 - reach

    def weight(at: Expr, tap: Expr) -> Expr:
        distance = call("abs", tap + 1 - reach - places.fraction(at)) * narrowing
        value = cubic_weight(distance, kind.cubic_a) if kind.cubic else call("max", 1.0 - distance, 0.0)
        return select(inside([source(at, tap)], [size]), value, 0.0) if kind.exclude_outside else value

    weights = compute((length, 2 * reach), places.dtype, weight)
    if kind.antialias or kind.exclude_outside:
        weights = weights / reduce(weights, "add", [1])
    weights = retyped(weights, x.dtype)

    def element(*at: Expr) -> Expr:
        def term(tap: Expr) -> Expr:
            # A driver that could see a weight of 0 would drop the NaN that it makes of an infinity in other plans.
            share = weights[at[axis], tap] if weights.constant else call("sealed", weights[at[axis], tap])
            return x[views.replace(at, axis, clamp(source(at[axis], tap), 0, size - 1))] * share

        return total([2 * reach], term)

    return compute(views.replace(x.shape, axis, length), x.dtype, element)


def _filled_outside(x: Tensor, stretch: Stretch, crop: Tensor, fill: float) -> Tensor:
    within = apply(lambda at: (at >= 0.0) & (at <= stretch.size - 1), crop, dtype=np.bool_)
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
    scales: AlsoRead | None = None,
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
    chosen, bits = axes_in(axes or range(x.rank), x.rank), () if scales is None else read_float_bits(scales)
    require(bool(bits) != bool(sizes), "it needs either scales or sizes")
    require(len(sizes or bits) == len(chosen), f"it needs a scale or a size for each of {len(chosen)} axes")
    if sizes:
        stretches = coordinates.by_sizes(x.shape, chosen, sizes, keep_aspect_ratio_policy)
    else:
        stretches = coordinates.by_scales(x.shape, chosen, bits)
    kind = (
        None if mode == "nearest" else _Filter(mode == "cubic", cubic_coeff_a, bool(antialias), bool(exclude_outside))
    )
    return _resized(x, stretches, coordinate_transformation_mode, kind, nearest_mode, roi, extrapolation_value)


def _resized(
    x: Tensor,
    stretches: Sequence[Stretch],
    transformation: str,
    kind: _Filter | None,
    rounding: str | None,
    roi: Tensor | None = None,
    fill: float = 0.0,
) -> Tensor:
    """With no filter it takes the nearest element; with no `rounding` that is the one below, or above in shrinking."""
    lengths = {stretch.axis: stretch.length for stretch in stretches}
    shape = checked_shape([lengths.get(axis, size) for axis, size in enumerate(x.shape)])
    if 0 in shape:
        return views.full(shape, 0, x.dtype)
    y, crops = x, []
    # Shrinking first keeps the tensors in between small.
    for number, stretch in sorted(enumerate(stretches), key=lambda pair: pair[1].typical_scale):
        way = rounding or ("ceil" if kind is None and stretch.shrinks() else "floor")
        if transformation == _CROP and roi is not None and roi.size:
            require(roi.shape == (2 * len(stretches),), f"roi needs a start and an end for {len(stretches)} axes")
            if (crop := coordinates.crop_coordinates(stretch, roi, number)) is None:
                continue
            crops.append((stretch, crop))
            places = coordinates.crop_places(stretch, crop)
            if kind is None:
                y = _taken(y, stretch, coordinates.rounded(stretch, places, way))
            else:
                y = _interpolated(widened(y), stretch, places, kind)
        elif not stretch.changes_nothing(transformation):
            require(transformation != _CROP, f"{_CROP} needs a roi")
            if kind is None:
                y = _taken(y, stretch, coordinates.nearest(stretch, transformation, way))
            else:
                y = _interpolated(widened(y), stretch, coordinates.places(stretch, transformation), kind)
    for stretch, crop in crops:
        y = _filled_outside(y, stretch, crop, fill)
    return _narrowed(y, x)


@operator("Upsample", 7, refuses=_refuses)
@operator("Resize", 10, refuses=_refuses)
def upsample(x: Tensor, scales: AlsoRead | Sequence[float], *, mode: str = "nearest") -> Tensor:
    """Before opset 11 coordinates are asymmetric."""
    bits = read_float_bits(scales if isinstance(scales, Tensor) else constant(scales, np.float32))
    require(len(bits) == x.rank, f"it needs a scale for each of {x.rank} axes")
    kind = None if mode == "nearest" else _Filter(mode == "cubic", -0.75, False, False)
    return _resized(x, coordinates.by_scales(x.shape, range(x.rank), bits), "asymmetric", kind, None)
