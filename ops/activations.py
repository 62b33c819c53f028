"""Activation functions."""

from __future__ import annotations

from texelrt.glsl.algebra import maximum
from texelrt.glsl.tensor import Tensor, apply
from texelrt.ops.registry import operator


@operator("Relu")
def relu(x: Tensor) -> Tensor:
    return apply(maximum, x, 0)
