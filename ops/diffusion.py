"""What onnxruntime's optimiser writes for diffusion models, whose images it keeps with their channels last."""

from __future__ import annotations

from functools import partial

from texelrt.glsl.ir import views
from texelrt.glsl.ir.tensor import Tensor
from texelrt.ops.activations import gelu, swish
from texelrt.ops.choices import refuses_other_than
from texelrt.ops.common import in_layout, require
from texelrt.ops.conv import conv
from texelrt.ops.normalization import group_normalization
from texelrt.ops.registry import MICROSOFT, Ints, operator

_unknown_activation = refuses_other_than(activation=(0, 1))


@operator("NhwcConv", domain=MICROSOFT)
def channels_last_conv(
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
    """The weights have their input channels last too."""
    require(x.rank == w.rank >= 3, f"weights of shape {list(w.shape)} do not fit an input of shape {list(x.shape)}")
    convolved = partial(
        conv,
        w=views.move_axis(w, w.rank - 1, 1),
        b=b,
        auto_pad=auto_pad,
        dilations=dilations,
        group=group,
        kernel_shape=kernel_shape,
        pads=pads,
        strides=strides,
    )
    return in_layout(convolved, x, channels_last=True)


@operator("GroupNorm", domain=MICROSOFT, refuses=_unknown_activation)
def group_norm(
    x: Tensor,
    gamma: Tensor,
    beta: Tensor,
    *,
    activation: int,
    groups: int,
    channels_last: int = 1,
    epsilon: float = 1e-5,
) -> Tensor:
    y = in_layout(
        lambda image: group_normalization(image, gamma, beta, num_groups=groups, epsilon=epsilon), x, channels_last
    )
    return swish(y) if activation else y


@operator("SkipGroupNorm", domain=MICROSOFT, refuses=_unknown_activation)
def skip_group_norm(
    x: Tensor,
    gamma: Tensor,
    beta: Tensor,
    skip: Tensor,
    bias: Tensor | None = None,
    *,
    activation: int,
    groups: int,
    channels_last: int = 1,
    epsilon: float = 1e-5,
) -> tuple[Tensor, Tensor]:
    """`skip` is an image, or [batch, channels]."""

    def per_channel(values: Tensor, batch: int) -> Tensor:
        return views.reshape(values, views.replace((batch, 1, 1, 1), 3 if channels_last else 1, values.shape[-1]))

    require(x.rank == 4 and skip.rank in (2, 4), f"a skip of shape {list(skip.shape)} does not fit {list(x.shape)}")
    require(bias is None or bias.rank == 1, "its bias must have rank 1")
    summed = x + (skip if skip.rank == 4 else per_channel(skip, skip.shape[0]))
    summed = summed if bias is None else summed + per_channel(bias, 1)
    require(summed.shape == x.shape, f"its skip or bias does not broadcast to the shape {list(x.shape)}")
    y = group_norm(
        summed, gamma, beta, activation=activation, groups=groups, channels_last=channels_last, epsilon=epsilon
    )
    return y, summed


@operator("BiasSplitGelu", domain=MICROSOFT)
def bias_split_gelu(x: Tensor, bias: Tensor) -> Tensor:
    """The second half of the features gates the first."""
    require(x.rank and x.shape[-1] % 2 == 0, f"the last axis of the shape {list(x.shape)} does not split in two")
    summed, half = x + bias, x.shape[-1] // 2
    linear, gate = (views.narrow(summed, summed.rank - 1, start, half) for start in (0, half))
    return linear * gelu(gate)


@operator("BiasAdd", domain=MICROSOFT)
def bias_add(x: Tensor, bias: Tensor, skip: Tensor) -> Tensor:
    return x + bias + skip
