"""Normalisations. Each is a chain of reductions and elementwise steps, which the scheduler makes one pass."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np
from onnx import TensorProto

from texelrt.glsl.ir import views
from texelrt.glsl.ir.algebra import call, inside, select
from texelrt.glsl.ir.expr import Expr
from texelrt.glsl.ir.reduce import reduce, total
from texelrt.glsl.ir.tensor import Tensor, apply, broadcast_shapes, compute
from texelrt.ops.choices import refuses_other_than
from texelrt.ops.common import axes_in, axis_of, element_type, require
from texelrt.ops.reductions import mapped, mean, retyped, sum_of_squares, widened
from texelrt.ops.registry import Ints, operator


def _inverse_deviation(variance: Tensor, epsilon: float) -> Tensor:
    return apply(lambda value: 1.0 / call("sqrt", value + epsilon), widened(variance))


def moments(x: Tensor, axes: Sequence[int]) -> tuple[Tensor, Tensor, Tensor]:
    """The mean, `x` less the mean, and the variance. Two sums, since E[x²] - E[x]² cancels."""
    average = mean(widened(x), axes)
    centred = widened(x) - average
    return average, centred, mean(centred * centred, axes)


def _affine(x: Tensor, scale: Tensor, bias: Tensor | None, dtype: np.dtype[Any]) -> Tensor:
    for each in (scale, bias or scale):
        fits = broadcast_shapes(x.shape, each.shape) == x.shape
        require(fits, f"a scale or bias of shape {list(each.shape)} does not fit {list(x.shape)}")
    if bias is None:
        return apply(Expr.__mul__, x, scale, dtype=dtype)
    return apply(lambda value, factor, shift: value * factor + shift, x, scale, bias, dtype=dtype)


def _require_per_channel(x: Tensor, *parameters: Tensor) -> None:
    for each in parameters:
        require(x.rank >= 2 and each.shape == x.shape[1:2], f"shape {list(each.shape)} does not fit {list(x.shape)}")


def _per_channel(x: Tensor, scale: Tensor, shift: Tensor, dtype: np.dtype[Any]) -> Tensor:
    end = 1 + scale.rank
    return compute(x.shape, dtype, lambda *at: x[at] * scale[at[1:end]] + shift[at[1:end]])


@operator("BatchNormalization", 6)
def batch_normalization(
    x: Tensor,
    scale: Tensor,
    bias: Tensor,
    input_mean: Tensor,
    input_var: Tensor,
    *,
    epsilon: float = 1e-5,
    is_test: int = 0,
    momentum: float = 0.9,
    spatial: int = 1,
    training_mode: int = 0,
    opset: int = 15,
    output_count: int = 1,
) -> tuple[Tensor, ...]:
    image = views.reshape(x, (x.size, 1)) if x.rank == 1 else x
    expected = image.shape[1:2] if spatial or scale.rank == 1 else image.shape[1:]
    for each in (scale, bias, input_mean, input_var):
        require(x.rank and each.shape == expected, f"shape {list(each.shape)} does not fit {list(x.shape)}")
    training = training_mode if opset >= 14 else output_count > 1 and not is_test
    require(training or output_count == 1, "it has more than one output only when training")
    average, variance = input_mean, input_var
    if training:
        average, _, variance = moments(image, [0, *range(1 + len(expected), image.rank)])
        average, variance = views.reshape(average, expected), views.reshape(variance, expected)
    # Apart from x, so that they fold on the host and the rest is a convolution's epilogue.
    factor = _inverse_deviation(variance, epsilon) * scale
    y = views.reshape(_per_channel(image, factor, widened(bias) - factor * average, x.dtype), x.shape)
    if not training:
        return (y,)
    running = [
        apply(lambda old, new: old * momentum + new * (1 - momentum), *pair)
        for pair in ((input_mean, average), (input_var, variance))
    ]
    return (y, *running, retyped(average, x.dtype), retyped(variance, x.dtype))[:output_count]


@operator("InstanceNormalization", 6)
def instance_normalization(x: Tensor, scale: Tensor, bias: Tensor, *, epsilon: float = 1e-5) -> Tensor:
    _require_per_channel(x, scale, bias)
    _, centred, variance = moments(x, range(2, x.rank))
    shape = (x.shape[1],) + (1,) * (x.rank - 2)
    normalised = centred * _inverse_deviation(variance, epsilon)
    return _affine(normalised, views.reshape(scale, shape), views.reshape(bias, shape), x.dtype)


@operator("GroupNormalization", 18)
def group_normalization(
    x: Tensor,
    scale: Tensor,
    bias: Tensor,
    *,
    num_groups: int,
    epsilon: float = 1e-5,
    stash_type: int = 1,
    opset: int = 21,
) -> Tensor:
    fits = x.rank >= 2 and num_groups > 0 and x.shape[1] % num_groups == 0
    require(fits, f"shape {list(x.shape)} does not divide into {num_groups} groups")
    members = x.shape[1] // num_groups
    count = x.shape[1] if opset >= 21 else num_groups  # at first the parameters were given per group
    require(scale.shape == bias.shape == (count,), f"scale and bias must have the shape [{count}]")
    grouped = views.reshape(x, (x.shape[0], num_groups, members, *x.shape[2:]))
    _, centred, variance = moments(grouped, range(2, grouped.rank))
    shape = (num_groups, count // num_groups) + (1,) * (x.rank - 2)
    normalised = centred * _inverse_deviation(variance, epsilon)
    return views.reshape(_affine(normalised, views.reshape(scale, shape), views.reshape(bias, shape), x.dtype), x.shape)


@operator("LayerNormalization")
def layer_normalization(
    x: Tensor,
    scale: Tensor,
    bias: Tensor | None = None,
    *,
    axis: int = -1,
    epsilon: float = 1e-5,
    stash_type: int = TensorProto.FLOAT,
) -> tuple[Tensor, Tensor, Tensor]:
    average, centred, variance = moments(x, range(axis_of(axis, x.rank), x.rank))
    stash = element_type(stash_type or TensorProto.FLOAT)  # some exporters write 0, for "undefined"
    inverse = _inverse_deviation(variance, epsilon)
    return _affine(centred * inverse, scale, bias, x.dtype), retyped(average, stash), retyped(inverse, stash)


@operator("SimplifiedLayerNormalization")  # onnxruntime's, though it is in the default domain
def simplified_layer_normalization(
    x: Tensor, scale: Tensor, *, axis: int = -1, epsilon: float = 1e-5, stash_type: int = 1
) -> tuple[Tensor, Tensor]:
    values = widened(x)
    inverse = _inverse_deviation(mean(values * values, range(axis_of(axis, x.rank), x.rank)), epsilon)
    return _affine(values * inverse, scale, None, scale.dtype), inverse


@operator("RMSNormalization", 23)
def rms_normalization(
    x: Tensor, scale: Tensor, *, axis: int = -1, epsilon: float = 1e-5, stash_type: int = 1
) -> Tensor:
    return simplified_layer_normalization(x, scale, axis=axis, epsilon=epsilon)[0]


@operator("MeanVarianceNormalization", 9)
def mean_variance_normalization(x: Tensor, *, axes: Ints = (0, 2, 3), epsilon: float = 1e-9) -> Tensor:
    _, centred, variance = moments(x, axes_in(axes or range(x.rank), x.rank))
    return apply(lambda value, square: value / (call("sqrt", square) + epsilon), centred, variance, dtype=x.dtype)


def divided_unless_zero(x: Tensor, norm: Tensor) -> Tensor:
    return apply(lambda value, divisor: select(divisor.eq(0.0), value, value / divisor), x, norm)


@operator("LpNormalization", refuses=refuses_other_than(p=(1, 2)))
def lp_normalization(x: Tensor, *, axis: int = -1, p: int = 2) -> Tensor:
    values, axes = widened(x), [axis_of(axis, x.rank)]
    norm = reduce(mapped("abs", values), "add", axes) if p == 1 else mapped("sqrt", sum_of_squares(values, axes))
    return divided_unless_zero(x, norm)


@operator("LRN")
def local_response_normalization(
    x: Tensor, *, size: int, alpha: float = 1e-4, beta: float = 0.75, bias: float = 1.0
) -> Tensor:
    require(x.rank >= 2 and size > 0, f"a size of {size} does not fit shape {list(x.shape)}")

    def element(*at: Expr) -> Expr:
        def square(offset: Expr) -> Expr:
            channel = at[1] + offset - (size - 1) // 2
            value = x[views.replace(at, 1, channel)]
            return select(inside([channel], x.shape[1:2]), value * value, 0.0)

        return x[at] * call("pow", total([size], square) * (alpha / size) + bias, -beta)

    return compute(x.shape, x.dtype, element)
