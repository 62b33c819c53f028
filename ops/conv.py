"""Convolution."""

from __future__ import annotations

from texelrt.glsl.ir.tensor import Tensor, compute
from texelrt.glsl.kernels import linalg
from texelrt.ops.common import require
from texelrt.ops.registry import Ints, operator
from texelrt.ops.windows import sliding_window


def add_bias(y: Tensor, bias: Tensor | None) -> Tensor:
    """One value for each channel."""
    if bias is None:
        return y
    require(bias.shape == y.shape[1:2], f"a bias of shape {list(bias.shape)} does not fit {y.shape[1]} channels")
    return compute(y.shape, y.dtype, lambda *at: y[at] + bias[at[1]])


@operator("Conv")
def conv(
    x: Tensor,
    w: Tensor,
    b: Tensor | None = None,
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
    return add_bias(linalg.conv(x, w, window, group), b)
