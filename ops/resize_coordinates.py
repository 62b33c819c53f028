"""Where each output position of a Resize falls in the input.

A division on the GPU is not exact, and would break ties the wrong way. So the host makes tables for literal sizes, and
for free sizes shaders divide integers.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from functools import reduce
from math import floor
from typing import NamedTuple

import numpy as np

from texelrt.glsl.ir.algebra import call, clamp, lift, select
from texelrt.glsl.ir.expr import Expr, const
from texelrt.glsl.ir.kinds import FLOAT, INDEX, INT, Array, DType
from texelrt.glsl.ir.sizes import LARGEST_SIZE, exact_quotient, greatest, hint, is_free
from texelrt.glsl.ir.tensor import Tensor, apply, compute, constant
from texelrt.glsl.ir.tracing import current
from texelrt.ops.common import require
from texelrt.ops.exact_division import exact_ratio
from texelrt.ops.free_sizes import are_equal, derived, float_of

_TABLE_BYTES_PER_POSITION = 64  # with what NumPy makes on the way
_ONE, _INFINITY = 0x3F800000, 0x7F800000  # as bits, by which positive floats are in order
_LARGEST_TERM = 1024  # of a float32 that is treated as a ratio
_EXACT_PRODUCTS = 2**22  # up to here, float32 arithmetic with such a ratio finds the ties that integers do

Position = Callable[[Expr], Expr]


class Ratio(NamedTuple):
    """A scale that follows from sizes, and is exact."""

    top: int
    bottom: int


class Single(NamedTuple):
    """A scale that the model gives as a float32."""

    bits: int


class Stretch(NamedTuple):
    """What happens to one axis."""

    axis: int
    size: int
    length: int
    scale: Ratio | Single

    @property
    def is_free(self) -> bool:
        return is_free(self.size, self.length, *self.scale)

    @property
    def typical_scale(self) -> float:
        scale = self.scale
        return hint(scale.top) / hint(scale.bottom) if isinstance(scale, Ratio) else float(float_of(hint(scale.bits)))

    def shrinks(self) -> bool:
        return self.scale.top < self.scale.bottom if isinstance(self.scale, Ratio) else self.scale.bits < _ONE

    def changes_nothing(self, transformation: str) -> bool:
        """Under any other transformation, a scale of 1 that goes unnoticed still leaves each element in its place."""
        top, bottom = self.scale if isinstance(self.scale, Ratio) else (self.scale.bits, _ONE)
        return top == bottom if transformation == "tf_half_pixel_for_nn" else are_equal(top, bottom)


class Places(NamedTuple):
    """The input element at or before each output position, and how far past it that position is."""

    whole: Position
    fraction: Position
    dtype: DType = np.dtype(np.float32)  # of the fraction

    @classmethod
    def of(cls, whole: Tensor, fraction: Tensor) -> Places:
        return cls(lambda at: whole[at].to(INDEX), fraction.__getitem__, fraction.dtype)


def by_scales(shape: Sequence[int], axes: Sequence[int], scale_bits: Sequence[int]) -> list[Stretch]:
    require(all(0 < bits < _INFINITY for bits in scale_bits), "scales must be positive and finite")
    return [_scaled(axis, shape[axis], bits) for axis, bits in zip(axes, scale_bits)]


def _scaled(axis: int, size: int, bits: int) -> Stretch:
    if are_equal(bits, _ONE):
        return Stretch(axis, size, size, Single(_ONE))
    if is_free(size) and not is_free(bits):
        top, bottom = float(float_of(bits)).as_integer_ratio()
        if max(top, bottom) <= _LARGEST_TERM and size * top <= _EXACT_PRODUCTS:
            return Stretch(axis, size, size * top // bottom, Ratio(top, bottom))
    return Stretch(axis, size, derived(_scaled_length, size, bits), Single(bits))


def _scaled_length(size: int, bits: int) -> int:
    with np.errstate(over="ignore"):
        return floor(min(np.float32(size) * float_of(bits), np.finfo(np.float32).max))


def by_sizes(shape: Sequence[int], axes: Sequence[int], sizes: Sequence[int], policy: str) -> list[Stretch]:
    require(all(length >= 0 for length in sizes), "sizes cannot be negative")
    require(all(shape[axis] or not length for axis, length in zip(axes, sizes)), "an empty axis cannot grow")
    ratios = [_ratio(length, shape[axis]) for axis, length in zip(axes, sizes)]
    if policy == "stretch":
        return [Stretch(axis, shape[axis], length, ratio) for axis, length, ratio in zip(axes, sizes, ratios)]
    takes_less = policy == "not_larger"
    top, bottom = ratio = reduce(lambda a, b: a if (a.top * b.bottom <= b.top * a.bottom) == takes_less else b, ratios)
    return [Stretch(axis, shape[axis], (2 * shape[axis] * top + bottom) // (2 * bottom), ratio) for axis in axes]


def _ratio(length: int, size: int) -> Ratio:
    """Free sizes cancel where one is a multiple of the other."""
    if not size:
        return Ratio(1, 1)
    if (times := exact_quotient(length, size)) is not None:
        return Ratio(times, 1)
    times = exact_quotient(size, length) if length else None
    return Ratio(length, size) if times is None else Ratio(1, times)


def _halves(stretch: Stretch, transformation: str) -> tuple[int, int]:
    """Twice the shift and twice the offset, where a position falls at (at + shift) / scale + offset."""
    return {
        "asymmetric": (0, 0),
        "tf_half_pixel_for_nn": (1, 0),
        "half_pixel_symmetric": (1 - stretch.length, stretch.size - 1),
    }.get(transformation, (1, -1))


def _line(stretch: Stretch, transformation: str) -> tuple[int, int, int] | None:
    """Integers such that a position falls at (at * step + start) / divisor. A float32 scale has none."""
    if transformation == "align_corners":
        return stretch.size - 1, 0, greatest(stretch.length - 1, 1)
    if transformation == "pytorch_half_pixel" and stretch.length == 1:
        return 0, 0, 1
    if isinstance(stretch.scale, Single):
        return None
    (top, bottom), (shift, offset) = stretch.scale, _halves(stretch, transformation)
    return 2 * bottom, shift * bottom + offset * top, 2 * top


def _table(stretch: Stretch, transformation: str) -> Array:
    current().check_host_bytes(_TABLE_BYTES_PER_POSITION * stretch.length, "its tables")
    at, line = np.arange(stretch.length, dtype=np.float64), _line(stretch, transformation)
    if line is not None:
        return (at * line[0] + line[1]) / line[2]
    # A float32 such as 0.6 stands for a nearby ratio, whose ties are found by rounding as coarsely.
    shift, offset = _halves(stretch, transformation)
    quotient = (at + shift / 2) / stretch.typical_scale
    coarse = quotient.astype(np.float32).astype(np.float64)
    return np.where(coarse * 2 % 1 == 0, coarse, quotient) + offset / 2


def _stored(length: int, dtype: type, element: Position) -> Tensor:
    """Too much arithmetic to repeat in every load, which is what becomes of a tensor that reads no other."""
    table = compute([length], dtype, element)
    table.always_stored = not table.constant
    return table


def _along(length: int, step: int, start: int, divisor: int) -> Places:
    if step * length + abs(start) <= LARGEST_SIZE:
        return Places(lambda at: (at * step + start) // divisor, lambda at: (at * step + start) % divisor / divisor)

    def divided(at: Expr) -> tuple[Expr, Expr]:
        """Floats estimate the quotient. What remains is small, so it does not matter that both of its terms wrap."""
        estimate = ((at.to(FLOAT) * step + start) / divisor).to(INT)
        rest = at.to(INT) * step + start - estimate * divisor
        return estimate + rest // divisor, rest % divisor

    whole = _stored(length, np.int32, lambda at: divided(at)[0])
    return Places.of(whole, _stored(length, np.float32, lambda at: divided(at)[1] / divisor))


def _by_float(stretch: Stretch, transformation: str) -> Places:
    shift, offset = _halves(stretch, transformation)
    scale = call("bits_float", const(stretch.scale[0]))
    doubled = _stored(stretch.length, np.float32, lambda at: exact_ratio((at * 2 + shift).to(FLOAT), scale))

    def halves(at: Expr) -> Expr:
        return call("floor", doubled[at]).to(INDEX) + offset

    def fraction(at: Expr) -> Expr:
        return (call("sealed", doubled[at] - call("floor", doubled[at])) + halves(at) % 2) * 0.5

    return Places(lambda at: halves(at) // 2, fraction)


def places(stretch: Stretch, transformation: str) -> Places:
    if not stretch.is_free:
        table = _table(stretch, transformation)
        return Places.of(constant(np.floor(table), np.int32), constant(table - np.floor(table), np.float64))
    line = _line(stretch, transformation)
    return _by_float(stretch, transformation) if line is None else _along(stretch.length, *line)


def nearest(stretch: Stretch, transformation: str, rounding: str) -> Position:
    line = _line(stretch, transformation)
    if line is None or not stretch.is_free:
        return rounded(stretch, places(stretch, transformation), rounding)
    step, start, divisor = line
    ahead = {"floor": 0, "ceil": divisor - 1, "round_prefer_ceil": divisor // 2}.get(rounding, (divisor - 1) // 2)
    whole = _along(stretch.length, step, start + ahead, divisor).whole
    return lambda at: clamp(whole(at), 0, stretch.size - 1)


def rounded(stretch: Stretch, found: Places, rounding: str) -> Position:
    """Repeating or skipping evenly needs no table, and so folds into whatever reads the result."""

    def element(at: Expr) -> Expr:
        rest, threshold = found.fraction(at), {"floor": 2.0, "ceil": 0.0}.get(rounding, 0.5)
        goes_up = rest >= threshold if rounding == "round_prefer_ceil" else rest > threshold
        return clamp(found.whole(at) + select(goes_up, 1, 0), 0, stretch.size - 1)

    indices = compute([stretch.length], np.int32, element)
    if indices.constant and not stretch.is_free:
        table, positions = indices.numpy(), np.arange(indices.size)
        repeats, step, start = max(1, table.size // stretch.size), max(1, stretch.size // table.size), int(table[0])
        if np.array_equal(table, positions * step + start):
            return lambda at: at * step + start
        if np.array_equal(table, positions // repeats):
            return lambda at: at // repeats
    return lambda at: indices[at].to(INDEX)


def crop_coordinates(stretch: Stretch, roi: Tensor, number: int) -> Tensor | None:
    """For the axis that is `number` in `roi`. None if it leaves that axis as it is."""
    last, steps = stretch.size - 1, stretch.length - 1

    def element(at: Expr) -> Expr:
        start, end = roi[number], roi[number + roi.size // 2]
        if steps == 0:
            return (start + end) * last * 0.5
        if is_free(last, steps):
            # Each step is rounded, or a position that falls on the edge could land outside it.
            span = call("sealed", call("sealed", at * call("sealed", end - start)) * last)
            inner = call("sealed", start * last) + call("sealed", exact_ratio(span, lift(steps).to(FLOAT)))
        else:
            inner = start * last + at * ((end - start) * (last / steps))
        # The last position is set apart so that rounding cannot push it outside the input.
        return select(at < steps, inner, end * last)

    if roi.constant and roi.numpy()[number :: roi.size // 2].tolist() == [0, 1] and are_equal(last, steps):
        return None
    return compute([stretch.length], np.float64 if roi.constant and not stretch.is_free else np.float32, element)


def crop_places(stretch: Stretch, coordinates: Tensor) -> Places:
    whole = apply(lambda at: call("floor", clamp(at, 0.0, stretch.size)), coordinates, dtype=np.int32)
    return Places.of(whole, coordinates - whole)
