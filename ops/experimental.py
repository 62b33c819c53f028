"""Operators that ONNX withdrew at opset 10. Older models, such as those converted from Core ML, still have them."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from texelrt.glsl.ir import views
from texelrt.glsl.ir.algebra import call
from texelrt.glsl.ir.tensor import Tensor, apply, constant
from texelrt.ops.activations import softplus
from texelrt.ops.common import require
from texelrt.ops.conv import add_bias
from texelrt.ops.registry import Ints, operator


@operator("Scale")
def scaled(x: Tensor, *, scale: float = 1.0) -> Tensor:
    return x * scale


@operator("Affine")
def affine(x: Tensor, *, alpha: float = 1.0, beta: float = 0.0) -> Tensor:
    return x * alpha + beta


@operator("ScaledTanh")
def scaled_tanh(x: Tensor, *, alpha: float, beta: float) -> Tensor:
    return apply(lambda value: call("tanh", value * beta) * alpha, x)


@operator("ParametricSoftplus")
def parametric_softplus(x: Tensor, *, alpha: float, beta: float) -> Tensor:
    return softplus(x * beta) * alpha


@operator("ImageScaler")
def image_scaler(x: Tensor, *, bias: Sequence[float] = (), scale: float = 1.0) -> Tensor:
    return add_bias(x * scale, constant(bias, np.float32) if bias else None)


@operator("Crop")
def crop(x: Tensor, *, border: Ints, scale: Ints = ()) -> Tensor:
    """`border` is left, top, right and bottom. `scale`, a height and a width, takes the place of the last two."""
    require(
        x.rank == len(border) == 4 and len(scale) in (0, 2), "it takes an image, four borders, and two sizes or none"
    )
    left, top, right, bottom = border
    height, width = scale or (x.shape[2] - top - bottom, x.shape[3] - left - right)
    fits = min(*border, height, width) >= 0 and top + height <= x.shape[2] and left + width <= x.shape[3]
    require(fits, f"its borders and sizes do not fit an image of shape {list(x.shape)}")
    return views.narrow(views.narrow(x, 2, top, height), 3, left, width)
