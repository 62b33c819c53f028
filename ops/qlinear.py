"""onnxruntime's QLinear operators: each dequantizes, computes in floats, and quantizes again."""

from __future__ import annotations

from collections.abc import Callable

from texelrt.glsl.ir import views
from texelrt.glsl.ir.algebra import select
from texelrt.glsl.ir.sizes import greatest
from texelrt.glsl.ir.tensor import Tensor, apply
from texelrt.ops import activations, pooling
from texelrt.ops.common import axis_of, in_layout, require, scalar
from texelrt.ops.fused import embed_layer_normalization
from texelrt.ops.quantize import dequantize_linear, quantize_linear
from texelrt.ops.registry import MICROSOFT, Ints, operator
from texelrt.ops.softmax import softmax
from texelrt.ops.windows import sliding_window


def _real(x: Tensor, scale: Tensor, zero: Tensor | None) -> Tensor:
    return dequantize_linear(x, scalar(scale, "a scale"), zero and scalar(zero, "a zero point"))


def _quantized(y: Tensor, scale: Tensor, zero: Tensor | None, like: Tensor) -> Tensor:
    zero = views.full((), 0, like.dtype) if zero is None else scalar(zero, "a zero point")
    return quantize_linear(y, scalar(scale, "a scale"), zero)


def _register_binary(name: str, function: Callable[[Tensor, Tensor], Tensor]) -> None:
    @operator(name, domain=MICROSOFT)
    def binary(
        a: Tensor,
        a_scale: Tensor,
        a_zero: Tensor | None,
        b: Tensor,
        b_scale: Tensor,
        b_zero: Tensor | None,
        y_scale: Tensor,
        y_zero: Tensor | None = None,
    ) -> Tensor:
        return _quantized(function(_real(a, a_scale, a_zero), _real(b, b_scale, b_zero)), y_scale, y_zero, a)


_register_binary("QLinearAdd", Tensor.__add__)
_register_binary("QLinearMul", Tensor.__mul__)


@operator("QLinearSigmoid", domain=MICROSOFT)
def sigmoid(x: Tensor, scale: Tensor, zero: Tensor | None, y_scale: Tensor, y_zero: Tensor | None = None) -> Tensor:
    return _quantized(activations.sigmoid(_real(x, scale, zero)), y_scale, y_zero, x)


@operator("QLinearLeakyRelu", domain=MICROSOFT)
def leaky_relu(
    x: Tensor, scale: Tensor, zero: Tensor | None, y_scale: Tensor, y_zero: Tensor | None = None, *, alpha: float = 0.01
) -> Tensor:
    return _quantized(activations.leaky_relu(_real(x, scale, zero), alpha=alpha), y_scale, y_zero, x)


@operator("QLinearSoftmax", domain=MICROSOFT)
def qlinear_softmax(
    x: Tensor, scale: Tensor, zero: Tensor | None, y_scale: Tensor, y_zero: Tensor, *, opset: int, axis: int = -1
) -> Tensor:
    """Here `opset` is an attribute: that of the Softmax which was quantized."""
    return _quantized(softmax(_real(x, scale, zero), axis=axis, opset=opset), y_scale, y_zero, x)


@operator("QLinearWhere", domain=MICROSOFT)
def where(
    condition: Tensor,
    a: Tensor,
    a_scale: Tensor,
    a_zero: Tensor,
    b: Tensor,
    b_scale: Tensor,
    b_zero: Tensor,
    y_scale: Tensor,
    y_zero: Tensor,
) -> Tensor:
    chosen = apply(select, condition, _real(a, a_scale, a_zero), _real(b, b_scale, b_zero), dtype=a_scale.dtype)
    return _quantized(chosen, y_scale, y_zero, a)


@operator("QLinearConcat", domain=MICROSOFT)
def concat(y_scale: Tensor, y_zero: Tensor, *inputs: Tensor, axis: int) -> Tensor:
    require(inputs and len(inputs) % 3 == 0, "each of its tensors must come with a scale and a zero point")
    parts = [_real(*inputs[at : at + 3]) for at in range(0, len(inputs), 3)]
    return _quantized(views.concat(parts, axis_of(axis, parts[0].rank)), y_scale, y_zero, inputs[0])


@operator("QLinearGlobalAveragePool", domain=MICROSOFT)
def global_average_pool(
    x: Tensor, scale: Tensor, zero: Tensor, y_scale: Tensor, y_zero: Tensor, *, channels_last: int = 0
) -> Tensor:
    return _quantized(in_layout(pooling.global_average_pool, _real(x, scale, zero), channels_last), y_scale, y_zero, x)


@operator("QLinearAveragePool", domain=MICROSOFT)
def average_pool(
    x: Tensor,
    scale: Tensor,
    zero: Tensor | None,
    y_scale: Tensor,
    y_zero: Tensor | None = None,
    *,
    kernel_shape: Ints,
    auto_pad: str = "NOTSET",
    ceil_mode: int = 0,
    channels_last: int = 0,
    count_include_pad: int = 0,
    pads: Ints | None = None,
    strides: Ints | None = None,
) -> Tensor:
    def pool(image: Tensor) -> Tensor:
        sizes = image.shape[2:]
        window, _ = sliding_window(
            sizes, kernel_shape, auto_pad=auto_pad, pads=pads, strides=strides, ceil_mode=ceil_mode, pools=True
        )
        # What ceil_mode adds counts as padding here, unlike in AveragePool, so the pads reach the last window's end.
        ends = [(count - 1) * stride + taps for count, stride, taps in zip(window.output, window.strides, kernel_shape)]
        after = [greatest(0, end - before - size) for end, before, size in zip(ends, window.before, sizes)]
        return pooling.average_pool(
            image,
            kernel_shape=kernel_shape,
            count_include_pad=count_include_pad,
            pads=(*window.before, *after),
            strides=strides,
        )

    return _quantized(in_layout(pool, _real(x, scale, zero), channels_last), y_scale, y_zero, x)


@operator("NhwcMaxPool", domain=MICROSOFT)
def channels_last_max_pool(
    x: Tensor,
    *,
    kernel_shape: Ints,
    auto_pad: str = "NOTSET",
    ceil_mode: int = 0,
    dilations: Ints | None = None,
    pads: Ints | None = None,
    strides: Ints | None = None,
) -> Tensor:
    """The greatest level needs no scale."""

    def pool(image: Tensor) -> Tensor:
        pooled = pooling.max_pool(
            image,
            kernel_shape=kernel_shape,
            auto_pad=auto_pad,
            ceil_mode=ceil_mode,
            dilations=dilations,
            pads=pads,
            strides=strides,
        )
        return pooled if isinstance(pooled, Tensor) else pooled[0]

    return in_layout(pool, x, channels_last=True)


@operator("QEmbedLayerNormalization", domain=MICROSOFT)
def quantized_embed_layer_normalization(
    ids: Tensor,
    segment_ids: Tensor | None,
    words: Tensor,
    positions: Tensor,
    segments: Tensor | None,
    gamma: Tensor,
    beta: Tensor,
    mask: Tensor | None,
    *parameters: Tensor | None,
    epsilon: float = 1e-12,
    mask_index_type: int = 1,
) -> tuple[Tensor, Tensor]:
    """`parameters` are the scales of the five quantized inputs, and then their zero points. The result is real."""
    require(len(parameters) == 10, "it needs five scales and five zero points")

    def real(x: Tensor, at: int) -> Tensor:
        scale = parameters[at]
        if scale is None:
            raise ValueError("a quantized input has no scale")
        return _real(x, scale, parameters[at + 5])

    tables = real(words, 0), real(positions, 1), segments and real(segments, 2)
    return embed_layer_normalization(ids, segment_ids, *tables, real(gamma, 3), real(beta, 4), mask, epsilon=epsilon)[
        :2
    ]
