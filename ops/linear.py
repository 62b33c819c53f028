"""Matrix products."""

from __future__ import annotations

from texelrt.glsl.ir.tensor import Tensor, broadcast_shapes
from texelrt.glsl.ir.views import move_axis
from texelrt.glsl.kernels import linalg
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
    opset: int = 13,
) -> Tensor:
    matrices = b.rank == 2 and (a.rank == 2 or opset >= 29)
    require(matrices, f"the shapes {list(a.shape)} and {list(b.shape)} are not both matrices")
    a = move_axis(a, a.rank - 1, a.rank - 2) if transA and a.rank > 1 else a
    y = linalg.matmul(a, move_axis(b, 1, 0) if transB else b)
    y = y if alpha == 1 else y * alpha
    if c is None or beta == 0:
        return y
    require(broadcast_shapes(c.shape, y.shape) == y.shape, f"C of shape {list(c.shape)} does not fit {list(y.shape)}")
    return y + (c if beta == 1 else c * beta)
