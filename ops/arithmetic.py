"""Broadcasting arithmetic."""

from __future__ import annotations

from texelrt.glsl.tensor import Tensor
from texelrt.ops.registry import operator


@operator("Add", 7)
def add(a: Tensor, b: Tensor) -> Tensor:
    return a + b


@operator("Mul", 7)
def mul(a: Tensor, b: Tensor) -> Tensor:
    return a * b
