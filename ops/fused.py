"""What onnxruntime's graph optimiser writes in place of several standard nodes."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from texelrt.glsl.ir import views
from texelrt.glsl.ir.algebra import clamp
from texelrt.glsl.ir.faults import check_range
from texelrt.glsl.ir.reduce import total
from texelrt.glsl.ir.tensor import Tensor, apply, compute
from texelrt.glsl.ir.tracing import Message
from texelrt.glsl.kernels import linalg
from texelrt.ops.activations import gelu, swish
from texelrt.ops.common import require
from texelrt.ops.conv import conv
from texelrt.ops.experimental import scaled_tanh
from texelrt.ops.gather import gather
from texelrt.ops.linear import gemm
from texelrt.ops.normalization import layer_normalization, simplified_layer_normalization
from texelrt.ops.registry import MICROSOFT, Ints, find, operator

_NEWEST_OPSET = 1000
# Those that are operators of their own, with the attributes that their parameters stand for.
_ACTIVATIONS = {
    **dict.fromkeys(("Relu", "Sigmoid", "Softplus", "Softsign", "Tanh", "HardSwish", "Gelu"), ()),
    **dict.fromkeys(("Elu", "LeakyRelu", "ThresholdedRelu"), ("alpha",)),
    "HardSigmoid": ("alpha", "beta"),
    "Selu": ("alpha", "gamma"),
}


def _unknown_activation(attributes: Mapping[str, Any]) -> str | None:
    name = attributes.get("activation", "")
    return None if name in ("", "Clip", "ScaledTanh", *_ACTIVATIONS) else f"its activation {name!r} is not implemented"


def _activated(x: Tensor, name: str, parameters: Sequence[float | None]) -> Tensor:
    """None leaves a parameter at its default."""
    if name in ("Clip", "ScaledTanh"):
        given = [value for value in parameters if value is not None]
        require(len(given) == 2, f"the activation {name} needs two parameters")
        return apply(clamp, x, *given) if name == "Clip" else scaled_tanh(x, alpha=given[0], beta=given[1])
    activation = find("", name, _NEWEST_OPSET)
    if activation is None:
        return x
    keywords = {key: value for key, value in zip(_ACTIVATIONS[name], parameters) if value is not None}
    result: Tensor = activation.function(x, **keywords)
    return result


@operator("FusedConv", domain=MICROSOFT, refuses=_unknown_activation)
def fused_conv(
    x: Tensor,
    w: Tensor,
    b: Tensor | None = None,
    residual: Tensor | None = None,
    *,
    activation: str = "",
    activation_params: Sequence[float] = (),
    auto_pad: str = "NOTSET",
    dilations: Ints | None = None,
    group: int = 1,
    kernel_shape: Ints | None = None,
    pads: Ints | None = None,
    strides: Ints | None = None,
) -> Tensor:
    y = conv(
        x,
        w,
        b,
        auto_pad=auto_pad,
        dilations=dilations,
        group=group,
        kernel_shape=kernel_shape,
        pads=pads,
        strides=strides,
    )
    return _activated(y if residual is None else y + residual, activation, activation_params)


@operator("FusedGemm", domain=MICROSOFT, refuses=_unknown_activation)
def fused_gemm(
    a: Tensor,
    b: Tensor,
    c: Tensor | None = None,
    *,
    activation: str = "",
    activation_alpha: float | None = None,
    activation_beta: float | None = None,
    activation_gamma: float | None = None,
    alpha: float = 1.0,
    beta: float = 1.0,
    transA: int = 0,
    transB: int = 0,
) -> Tensor:
    y = gemm(a, b, c, alpha=alpha, beta=beta, transA=transA, transB=transB)
    return _activated(y, activation, (activation_alpha, activation_gamma if activation == "Selu" else activation_beta))


@operator("TransposeMatMul", domain=MICROSOFT)
@operator("FusedMatMul", domain=MICROSOFT)
def fused_matmul(
    a: Tensor,
    b: Tensor,
    *,
    alpha: float = 1.0,
    transA: int = 0,
    transB: int = 0,
    transBatchA: int = 0,
    transBatchB: int = 0,
) -> Tensor:
    def arranged(x: Tensor, transposed: int, batch_inside: int) -> Tensor:
        x = views.move_axis(x, 0, x.rank - 2) if batch_inside and x.rank > 2 else x
        return views.move_axis(x, x.rank - 1, x.rank - 2) if transposed and x.rank > 1 else x

    y = linalg.matmul(arranged(a, transA, transBatchA), arranged(b, transB, transBatchB))
    return y if alpha == 1 else y * alpha


@operator("BiasGelu", domain=MICROSOFT)
@operator("Gelu", domain=MICROSOFT)
def bias_gelu(x: Tensor, bias: Tensor | None = None) -> Tensor:
    return gelu(x if bias is None else x + bias)


@operator("FastGelu", domain=MICROSOFT)
def fast_gelu(x: Tensor, bias: Tensor | None = None) -> Tensor:
    return gelu(x if bias is None else x + bias, approximate="tanh")


@operator("GemmFastGelu", domain=MICROSOFT)
def gemm_fast_gelu(x: Tensor, w: Tensor, bias: Tensor | None = None) -> Tensor:
    return fast_gelu(linalg.matmul(x, w), bias)


@operator("QuickGelu", domain=MICROSOFT)
def quick_gelu(x: Tensor, *, alpha: float = 1.702) -> Tensor:
    return swish(x, alpha=alpha)


def _with_skip(x: Tensor, skip: Tensor, bias: Tensor | None) -> Tensor:
    summed = x + skip if bias is None else x + skip + bias
    require(summed.shape == x.shape, f"its skip or bias does not broadcast to the shape {list(x.shape)}")
    return summed


@operator("SkipLayerNormalization", domain=MICROSOFT)
def skip_layer_normalization(
    x: Tensor,
    skip: Tensor,
    gamma: Tensor,
    beta: Tensor | None = None,
    bias: Tensor | None = None,
    *,
    epsilon: float = 1e-12,
) -> tuple[Tensor, ...]:
    summed = _with_skip(x, skip, bias)
    return *layer_normalization(summed, gamma, beta, epsilon=epsilon), summed


@operator("SkipSimplifiedLayerNormalization", domain=MICROSOFT)
def skip_simplified_layer_normalization(
    x: Tensor, skip: Tensor, gamma: Tensor, bias: Tensor | None = None, *, epsilon: float = 1e-12
) -> tuple[Tensor, ...]:
    summed = _with_skip(x, skip, bias)
    y, inverse = simplified_layer_normalization(summed, gamma, epsilon=epsilon)
    return y, views.full(inverse.shape, 0.0, inverse.dtype), inverse, summed


@operator("EmbedLayerNormalization", domain=MICROSOFT)
def embed_layer_normalization(
    ids: Tensor,
    segment_ids: Tensor | None,
    words: Tensor,
    positions: Tensor,
    segments: Tensor | None,
    gamma: Tensor,
    beta: Tensor,
    mask: Tensor | None = None,
    position_ids: Tensor | None = None,
    *,
    epsilon: float = 1e-12,
    mask_index_type: int = 1,
) -> tuple[Tensor, Tensor, Tensor]:
    """The second output counts the tokens that `mask` keeps."""

    def rows(table: Tensor, indices: Tensor) -> Tensor:
        check_range(indices, 0, table.shape[0] - 1, Message("an index is outside a table of {} rows", table.shape[:1]))
        return gather(table, indices)

    require(ids.rank == 2, f"input_ids has the shape {list(ids.shape)}, and must have rank 2")
    batch, length = ids.shape
    summed = rows(words, ids) + (
        views.narrow(positions, 0, 0, length) if position_ids is None else rows(positions, position_ids)
    )
    if segments is not None and segment_ids is not None:
        summed = summed + rows(segments, segment_ids)
    require(mask is None or mask.shape == ids.shape, "mask must have the shape of input_ids")
    kept = compute([batch], np.int32, lambda n: 0 if mask is None else total([length], lambda at: mask[n, at].eq(1)))
    return layer_normalization(summed, gamma, beta, epsilon=epsilon)[0], kept, summed
