"""Determinants, and products with a matrix chosen for each row."""

from __future__ import annotations

from math import prod

from texelrt.glsl.ir import faults, views
from texelrt.glsl.ir.algebra import select
from texelrt.glsl.ir.expr import Expr
from texelrt.glsl.ir.kinds import INDEX
from texelrt.glsl.ir.reduce import total
from texelrt.glsl.ir.tensor import Tensor, compute
from texelrt.glsl.ir.tracing import Message
from texelrt.ops.common import require
from texelrt.ops.reductions import mapped, position_of_extreme, retyped, widened
from texelrt.ops.registry import operator


def _eliminated(matrices: Tensor) -> tuple[Tensor, Tensor]:
    """One step of Gaussian elimination: the signed pivots, and the matrices without their row and column."""
    count, size, _ = matrices.shape
    chosen = position_of_extreme(mapped("abs", views.narrow(matrices, 2, 0, 1)), "max", 1)

    def signed_pivot(matrix: Expr) -> Expr:
        top = chosen[matrix, 0, 0].to(INDEX)
        return select((top % 2).eq(0), matrices[matrix, top, 0], -matrices[matrix, top, 0])

    def element(matrix: Expr, i: Expr, j: Expr) -> Expr:
        top = chosen[matrix, 0, 0].to(INDEX)
        row, pivot = select(i < top, i, i + 1), matrices[matrix, top, 0]
        multiple = select(pivot.eq(0.0), 0.0, matrices[matrix, row, 0] / pivot)
        return matrices[matrix, row, j + 1] - multiple * matrices[matrix, top, j + 1]

    return compute([count], matrices.dtype, signed_pivot), compute((count, size - 1, size - 1), matrices.dtype, element)


@operator("Det", 11)
def det(x: Tensor) -> Tensor:
    require(x.rank >= 2 and x.shape[-1] == x.shape[-2], f"shape {list(x.shape)} is not of square matrices")
    matrices = views.reshape(widened(x), (prod(x.shape[:-2]), *x.shape[-2:]))
    result = views.full(matrices.shape[:1], 1.0, matrices.dtype)
    while matrices.size:
        pivots, matrices = _eliminated(matrices)
        result = result * pivots
    return views.reshape(retyped(result, x.dtype), x.shape[:-2])


@operator("GroupedMatMul", 29)
def grouped_matmul(
    x: Tensor, weights: Tensor, group_indices: Tensor, bias: Tensor | None = None, *, transB: int = 0
) -> Tensor:
    """The schema's body would store a copy of a matrix for each row."""
    require(x.rank == group_indices.rank == 2 and weights.rank == 3, "it takes inputs of rank 2, 3 and 2")
    matrices = views.transpose(weights, (0, 2, 1)) if transB else weights
    groups, depth, width = matrices.shape
    require(
        x.shape == (group_indices.shape[0], depth) and (bias is None or bias.shape == (groups, width)),
        f"its input, indices or bias do not fit weights of shape {list(weights.shape)}",
    )
    faults.check_range(group_indices, 0, groups - 1, Message("an index is outside {} groups", (groups,)))

    def element(row: Expr, choice: Expr, column: Expr) -> Expr:
        group = group_indices[row, choice].to(INDEX)
        value = total([depth], lambda k: x[row, k] * matrices[group, k, column])
        return value if bias is None else value + bias[group, column]

    return compute((*group_indices.shape, width), x.dtype, element)
