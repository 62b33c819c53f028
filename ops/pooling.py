"""Pools over sliding windows and over whole images."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from math import inf, prod

import numpy as np

from texelrt.glsl.ir.algebra import call, inside, select
from texelrt.glsl.ir.expr import Expr, Operand, const
from texelrt.glsl.ir.index import flatten, unflatten
from texelrt.glsl.ir.kinds import INDEX, integer_range, is_float, kind_of
from texelrt.glsl.ir.reduce import Combine, over, reduce
from texelrt.glsl.ir.tensor import Tensor, apply, compute
from texelrt.glsl.kernels.window import Window
from texelrt.ops.common import require
from texelrt.ops.reductions import mean, same_value, widened
from texelrt.ops.registry import Ints, operator
from texelrt.ops.windows import sliding_window


def _spatial_axes(x: Tensor) -> range:
    require(x.rank >= 2, f"an input of shape {list(x.shape)} has no channel axis")
    return range(2, x.rank)


def _pooled(
    x: Tensor, window: Window, combine: Combine, padding: Operand, at: Sequence[Expr], term: Callable[[Expr], Expr]
) -> Expr:
    """Combine `term` of each element under the window of the output element `at`."""

    def tap_value(*tap: Expr) -> Expr:
        source = window.source(at[2:], tap)
        return select(inside(source, x.shape[2:]), term(x[(*at[:2], *source)]), padding)

    return over(combine, window.kernel, tap_value)


@operator("MaxPool")
def max_pool(
    x: Tensor,
    *,
    kernel_shape: Ints,
    auto_pad: str = "NOTSET",
    ceil_mode: int = 0,
    dilations: Ints | None = None,
    pads: Ints | None = None,
    storage_order: int = 0,
    strides: Ints | None = None,
    output_count: int = 1,
) -> Tensor | tuple[Tensor, Tensor]:
    window, _ = sliding_window(
        x.shape[2:],
        kernel_shape,
        auto_pad=auto_pad,
        dilations=dilations,
        pads=pads,
        strides=strides,
        ceil_mode=ceil_mode,
        pools=True,
    )
    lowest = const(-inf if is_float(x.dtype) else integer_range(x.dtype)[0], kind_of(x.dtype))
    shape = (*x.shape[:2], *window.output)
    y = compute(shape, x.dtype, lambda *at: _pooled(x, window, "max", lowest, at, lambda value: value))
    return y if output_count < 2 else (y, _indices_of(y, x, window, column_major=bool(storage_order)))


def _indices_of(y: Tensor, x: Tensor, window: Window, *, column_major: bool) -> Tensor:
    """The flat index in `x` of the first element of each window that has the value in `y`."""
    image = x.shape[2:]
    area = prod(image)

    def element(*at: Expr) -> Expr:
        def candidate(*tap: Expr) -> Expr:
            source = window.source(at[2:], tap)
            matches = inside(source, image) & same_value(x[(*at[:2], *source)], y[at])
            return select(matches, flatten(source, image), area)

        first = over("min", window.kernel, candidate).to(INDEX)
        offset = flatten(unflatten(first, image)[::-1], image[::-1]) if column_major else first
        return select(first < area, flatten(at[:2], x.shape[:2]) * area + offset, -1)

    return compute(y.shape, np.int64, element)


@operator("AveragePool")
def average_pool(
    x: Tensor,
    *,
    kernel_shape: Ints,
    auto_pad: str = "NOTSET",
    ceil_mode: int = 0,
    count_include_pad: int = 0,
    dilations: Ints | None = None,
    pads: Ints | None = None,
    strides: Ints | None = None,
    opset: int = 19,
) -> Tensor:
    window, after = sliding_window(
        x.shape[2:],
        kernel_shape,
        auto_pad=auto_pad,
        dilations=dilations,
        pads=pads,
        strides=strides,
        ceil_mode=ceil_mode,
        pools=True,
    )

    def taps_counted(axis: int, position: Expr) -> Operand:
        """What ceil_mode adds beyond the padding never counts."""
        size, before, taps = x.shape[2 + axis], window.before[axis], window.kernel[axis]
        if count_include_pad and not ceil_mode and opset < 19:  # here onnxruntime counts an overhang too
            return taps
        lo, hi = (-before, size + after[axis]) if count_include_pad else (0, size)
        start, step = position * window.strides[axis] - before, window.dilations[axis]
        first = call("max", (lo - start + step - 1) // step, 0)
        return call("max", call("min", (hi - start + step - 1) // step, taps) - first, 0)

    def element(*at: Expr) -> Expr:
        count = prod(taps_counted(axis, position) for axis, position in enumerate(at[2:]))
        return _pooled(x, window, "add", 0.0, at, lambda value: value) / call("max", count, 1)

    return compute((*x.shape[:2], *window.output), x.dtype, element)


def _power(value: Expr, p: float) -> Expr:
    return value * value if p == 2 else call("abs", value) if p == 1 else call("pow", call("abs", value), float(p))


def _root(value: Expr, p: float) -> Expr:
    return call("sqrt", value) if p == 2 else value if p == 1 else call("pow", value, 1 / p)


@operator("LpPool")
def lp_pool(
    x: Tensor,
    *,
    kernel_shape: Ints,
    auto_pad: str = "NOTSET",
    ceil_mode: int = 0,
    dilations: Ints | None = None,
    p: float = 2,
    pads: Ints | None = None,
    strides: Ints | None = None,
) -> Tensor:
    require(p > 0, "p must be positive")
    window, _ = sliding_window(
        x.shape[2:],
        kernel_shape,
        auto_pad=auto_pad,
        dilations=dilations,
        pads=pads,
        strides=strides,
        ceil_mode=ceil_mode,
        pools=True,
    )

    def element(*at: Expr) -> Expr:
        return _root(_pooled(x, window, "add", 0.0, at, lambda value: _power(value, p)), p)

    return compute((*x.shape[:2], *window.output), x.dtype, element)


@operator("GlobalAveragePool")
def global_average_pool(x: Tensor) -> Tensor:
    return mean(x, _spatial_axes(x))


@operator("GlobalMaxPool")
def global_max_pool(x: Tensor) -> Tensor:
    return reduce(x, "max", _spatial_axes(x))


@operator("GlobalLpPool")
def global_lp_pool(x: Tensor, *, p: float = 2) -> Tensor:
    require(p > 0, "p must be positive")
    powers = apply(lambda value: _power(value, p), widened(x))
    return apply(lambda summed: _root(summed, p), reduce(powers, "add", _spatial_axes(x)), dtype=x.dtype)
