"""Matrix products."""

from __future__ import annotations

from texelrt.glsl import linalg
from texelrt.glsl.tensor import Tensor, broadcast_shapes
from texelrt.glsl.views import transpose
from texelrt.ops.common import require
from texelrt.ops.registry import operator


@operator("MatMul")
def matmul(a: Tensor, b: Tensor) -> Tensor:
    return linalg.matmul(a, b)


@operator("Gemm")
def gemm(
    a: Tensor,
    b: Tensor,
    c: Tensor | None = None,
    *,
    alpha: float = 1.0,
    beta: float = 1.0,
    transA: int = 0,
    transB: int = 0,
    broadcast: int = 0,
) -> Tensor:
    require(a.rank == b.rank == 2, f"the shapes {list(a.shape)} and {list(b.shape)} are not both matrices")
    y = linalg.matmul(transpose(a, (1, 0)) if transA else a, transpose(b, (1, 0)) if transB else b)
    y = y if alpha == 1 else y * alpha
    if c is None or beta == 0:
        return y
    require(broadcast_shapes(c.shape, y.shape) == y.shape, f"C of shape {list(c.shape)} does not fit {list(y.shape)}")
    return y + (c if beta == 1 else c * beta)
