"""Whether the tail of a kernel may take its result beyond the range of 16-bit floats, which ends at 65,504."""

from __future__ import annotations

from collections.abc import Container

import numpy as np

from texelrt.glsl.ir.expr import Expr
from texelrt.glsl.ir.kinds import FLOAT
from texelrt.glsl.ir.tensor import Tensor, ancestors

_STEEP = frozenset({"exp", "expm1", "pow", "sinh", "cosh"})
_BOUNDING = frozenset({"min", "max", "less", "less_equal", "equal"})  # a bound of infinity enlarges nothing
_LARGE = 1000  # for a term or a factor


def may_overflow(root: Tensor, anchor: Tensor, inlined: Container[Tensor]) -> bool:
    """Biases, activations and residuals keep the scale of the product. Squares, exponentials and masks do not."""
    tail = ancestors([root], lambda tensor: tensor in inlined and tensor is not anchor)
    for item in (item for tensor in tail if tensor in inlined for item in tensor.nodes):
        if item.op in _STEEP or (item.op == "mul" and item.args[0] is item.args[1]):
            return True
        if item.op not in _BOUNDING and any(map(_may_be_large, item.args)):
            return True
        if item.op == "load" and item.kind is FLOAT and item.value.name is not None:
            return True  # a feed may be a mask
    return False


def _may_be_large(operand: Expr) -> bool:
    if operand.kind is not FLOAT:
        return False
    if operand.op == "load" and operand.value.constant:
        return bool(np.abs(operand.value.numpy().astype(np.float64)).max() >= _LARGE)
    return operand.op == "const" and abs(operand.value) >= _LARGE
