"""Matrix products and convolutions of quantized tensors. Sums are exact, and scales apply afterwards."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from texelrt.glsl.ir import views
from texelrt.glsl.ir.expr import Expr
from texelrt.glsl.ir.kinds import is_float
from texelrt.glsl.ir.tensor import Tensor, apply, broadcast_shapes
from texelrt.glsl.kernels import linalg, recurrent
from texelrt.ops import integer_products
from texelrt.ops.cast import cast
from texelrt.ops.common import require, scalar
from texelrt.ops.conv import add_bias
from texelrt.ops.exact_division import divide_exactly
from texelrt.ops.quantize import dynamic_quantize_linear, spread, to_levels
from texelrt.ops.recurrent import lstm_recurrence
from texelrt.ops.recurrent_activations import activation_functions, unknown_activation
from texelrt.ops.recurrent_layer import Layer, require_shape
from texelrt.ops.registry import MICROSOFT, Ints, operator
from texelrt.ops.sequences import item
from texelrt.ops.windows import sliding_window


def _for_matrix(parameter: Tensor, x: Tensor, summed_axis: int) -> Tensor:
    """One value, or one for each row or column. It cannot vary along the axis that is summed."""
    if parameter.size == 1:
        return views.reshape(parameter, ())
    if parameter.rank == 1:
        parameter = views.reshape(parameter, views.replace((parameter.size,) * 2, summed_axis % 2, 1))
    fits = parameter.shape[summed_axis] == 1 and broadcast_shapes(parameter.shape, x.shape) == x.shape
    require(fits, f"a scale or zero point of shape {list(parameter.shape)} does not fit {list(x.shape)}")
    return parameter


def _product_scale(a: Tensor, a_scale: Tensor, b: Tensor, b_scale: Tensor) -> Tensor:
    scale = apply(Expr.__mul__, _for_matrix(a_scale, a, -1), _for_matrix(b_scale, b, -2), dtype=np.float32)
    if scale.rank and 1 in (a.rank, b.rank):  # the product has lost that axis
        return views.reshape(scale, (*scale.shape[:-2], scale.shape[-1 if a.rank == 1 else -2]))
    return scale


def _scaled(sums: Tensor, scale: Tensor) -> Tensor:
    return apply(Expr.__mul__, sums, scale, dtype=np.float32)


def _requantized(sums: Tensor, scale: Tensor, y_scale: Tensor, y_zero: Tensor) -> Tensor:
    """With one multiplier, as integer kernels on a CPU have it."""
    multiplier = divide_exactly(scale, scalar(y_scale, "y_scale"))
    return to_levels(_scaled(sums, multiplier), scalar(y_zero, "y_zero_point"), y_zero.dtype)


def _biased(y: Tensor, bias: Tensor | None) -> Tensor:
    if bias is None:
        return y
    fits = broadcast_shapes(bias.shape, y.shape) == y.shape
    require(fits, f"a bias of shape {list(bias.shape)} does not fit {list(y.shape)}")
    return y + bias


@operator("MatMulInteger", 10)
def matmul_integer(a: Tensor, b: Tensor, a_zero: Tensor | None = None, b_zero: Tensor | None = None) -> Tensor:
    a_zero, b_zero = a_zero and _for_matrix(a_zero, a, -1), b_zero and _for_matrix(b_zero, b, -2)
    if is_float(a.dtype) or is_float(b.dtype):  # QLinearMatMul takes 8-bit floats too
        return linalg.matmul(*(integer_products.centred(*pair, np.float32) for pair in ((a, a_zero), (b, b_zero))))
    return integer_products.matmul(a, a_zero, b, b_zero)


@operator("QLinearMatMul", 10)
def qlinear_matmul(
    a: Tensor,
    a_scale: Tensor,
    a_zero: Tensor,
    b: Tensor,
    b_scale: Tensor,
    b_zero: Tensor,
    y_scale: Tensor,
    y_zero: Tensor,
) -> Tensor:
    return _requantized(matmul_integer(a, b, a_zero, b_zero), _product_scale(a, a_scale, b, b_scale), y_scale, y_zero)


@operator("MatMulIntegerToFloat", domain=MICROSOFT)
def matmul_integer_to_float(
    a: Tensor,
    b: Tensor,
    a_scale: Tensor,
    b_scale: Tensor,
    a_zero: Tensor | None = None,
    b_zero: Tensor | None = None,
    bias: Tensor | None = None,
) -> Tensor:
    y = _scaled(matmul_integer(a, b, a_zero, b_zero), _product_scale(a, a_scale, b, b_scale))
    return cast(_biased(y, bias), a_scale.dtype)


@operator("DynamicQuantizeMatMul", domain=MICROSOFT)
def dynamic_quantize_matmul(
    a: Tensor, b: Tensor, b_scale: Tensor, b_zero: Tensor | None = None, bias: Tensor | None = None
) -> Tensor:
    levels, scale, zero = dynamic_quantize_linear(a)
    return matmul_integer_to_float(levels, b, scale, b_scale, zero, b_zero, bias)


@operator("QGemm", domain=MICROSOFT)
def qgemm(
    a: Tensor,
    a_scale: Tensor,
    a_zero: Tensor | None,
    b: Tensor,
    b_scale: Tensor,
    b_zero: Tensor | None = None,
    c: Tensor | None = None,
    y_scale: Tensor | None = None,
    y_zero: Tensor | None = None,
    *,
    alpha: float = 1.0,
    transA: int = 0,
    transB: int = 0,
) -> Tensor:
    require(a.rank == b.rank == 2, f"the shapes {list(a.shape)} and {list(b.shape)} are not both matrices")
    a, b = views.transpose(a, (1, 0)) if transA else a, views.transpose(b, (1, 0)) if transB else b
    sums, scale = _biased(matmul_integer(a, b, a_zero, b_zero), c), _product_scale(a, a_scale * alpha, b, b_scale)
    if y_scale is None:
        return _scaled(sums, scale)
    return _requantized(sums, scale, y_scale, y_zero or views.full((), 0, a.dtype))


@operator("ConvInteger", 10)
def conv_integer(
    x: Tensor,
    w: Tensor,
    x_zero: Tensor | None = None,
    w_zero: Tensor | None = None,
    *,
    auto_pad: str = "NOTSET",
    dilations: Ints | None = None,
    group: int = 1,
    kernel_shape: Ints | None = None,
    pads: Ints | None = None,
    strides: Ints | None = None,
) -> Tensor:
    require(x.rank == w.rank >= 3, f"weights of shape {list(w.shape)} do not fit an input of shape {list(x.shape)}")
    window, _ = sliding_window(
        x.shape[2:], kernel_shape or w.shape[2:], auto_pad=auto_pad, dilations=dilations, pads=pads, strides=strides
    )
    x_zero, w_zero = x_zero and scalar(x_zero, "x_zero_point"), w_zero and spread(w_zero, w, 0)
    return integer_products.conv(x, x_zero, w, w_zero, window, group)


@operator("QLinearConv", domain=MICROSOFT)
@operator("QLinearConv", 10)
def qlinear_conv(
    x: Tensor,
    x_scale: Tensor,
    x_zero: Tensor,
    w: Tensor,
    w_scale: Tensor,
    w_zero: Tensor,
    y_scale: Tensor,
    y_zero: Tensor,
    b: Tensor | None = None,
    *,
    auto_pad: str = "NOTSET",
    channels_last: int = 0,
    dilations: Ints | None = None,
    group: int = 1,
    kernel_shape: Ints | None = None,
    pads: Ints | None = None,
    strides: Ints | None = None,
) -> Tensor:
    sums = conv_integer(
        views.move_axis(x, x.rank - 1, 1) if channels_last else x,
        w,
        x_zero,
        w_zero,
        auto_pad=auto_pad,
        dilations=dilations,
        group=group,
        kernel_shape=kernel_shape,
        pads=pads,
        strides=strides,
    )
    y = _requantized(add_bias(sums, b), scalar(x_scale, "x_scale") * spread(w_scale, sums, 1), y_scale, y_zero)
    return views.move_axis(y, 1, y.rank - 1) if channels_last else y


@operator("DynamicQuantizeLSTM", domain=MICROSOFT, refuses=unknown_activation)
def dynamic_quantize_lstm(
    x: Tensor,
    w: Tensor,
    r: Tensor,
    b: Tensor | None,
    sequence_lens: Tensor | None,
    initial_h: Tensor | None,
    initial_c: Tensor | None,
    p: Tensor | None,
    w_scale: Tensor,
    w_zero: Tensor,
    r_scale: Tensor,
    r_zero: Tensor,
    *,
    activation_alpha: Sequence[float] = (),
    activation_beta: Sequence[float] = (),
    activations: Sequence[str] = ("Sigmoid", "Tanh", "Tanh") * 2,
    clip: float | None = None,
    direction: str = "forward",
    hidden_size: int | None = None,
    input_forget: int = 0,
) -> tuple[Tensor, ...]:
    """The input is quantized once, and each direction's state at every step."""
    require(w.rank == r.rank == 3, f"W and R have the shapes {list(w.shape)} and {list(r.shape)}, and must have rank 3")
    functions = activation_functions(activations, activation_alpha, activation_beta)
    net = Layer(x, hidden_size or r.shape[1], sequence_lens, direction, functions, clip)
    directions = range(net.shape[0])
    require_shape("W", w, len(directions), x.shape[2], 4 * net.hidden)
    require_shape("R", r, len(directions), net.hidden, 4 * net.hidden)

    def product(values: Tensor, d: int, *weights: Tensor) -> Tensor:
        return dynamic_quantize_matmul(values, *[item(each, 0, d) for each in weights])

    def multiply(h: Tensor, _: int) -> Tensor:
        return views.stack([product(item(h, 0, d), d, r, r_scale, r_zero) for d in directions], 0)

    projected = views.concat([product(x, d, w, w_scale, w_zero) for d in directions], 2)
    recurrence = lstm_recurrence(net, projected, b, initial_h, initial_c, p, input_forget)
    return net.outputs(*recurrent.step_by_step(recurrence, multiply, (r, r_scale, r_zero)))
