"""Determinants, inverses, and products with a matrix chosen for each row."""

from __future__ import annotations

from math import prod

from texelrt.glsl.ir import faults, views
from texelrt.glsl.ir.algebra import call, select
from texelrt.glsl.ir.expr import Expr
from texelrt.glsl.ir.kinds import INDEX, is_float
from texelrt.glsl.ir.loops import repeat
from texelrt.glsl.ir.reduce import total
from texelrt.glsl.ir.tensor import Tensor, compute
from texelrt.glsl.ir.tracing import Message, Trip
from texelrt.ops.common import require
from texelrt.ops.reductions import mapped, position_of_extreme, retyped, widened
from texelrt.ops.registry import MICROSOFT, operator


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


def _square_matrices(x: Tensor) -> Tensor:
    require(x.rank >= 2 and x.shape[-1] == x.shape[-2], f"shape {list(x.shape)} is not of square matrices")
    return views.reshape(widened(x), (prod(x.shape[:-2]), *x.shape[-2:]))


@operator("Det", 11)
def det(x: Tensor) -> Tensor:
    matrices = _square_matrices(x)
    result = views.full(matrices.shape[:1], 1.0, matrices.dtype)
    while matrices.size:
        pivots, matrices = _eliminated(matrices)
        result = result * pivots
    return views.reshape(retyped(result, x.dtype), x.shape[:-2])


def _with_unit_column(column: int, state: list[Tensor]) -> Trip:
    """One step of Gauss-Jordan elimination, on the greatest pivot among the rows that have not given one."""
    (matrices,) = state

    def candidate(matrix: Expr, row: Expr) -> Expr:
        return select(row >= column, call("abs", matrices[matrix, row, column]), -1.0)

    chosen = position_of_extreme(compute(matrices.shape[:2], matrices.dtype, candidate), "max", 1)

    def element(matrix: Expr, i: Expr, j: Expr) -> Expr:
        top = chosen[matrix, 0].to(INDEX)
        row, scaled = select(i.eq(top), column, i), matrices[matrix, top, j] / matrices[matrix, top, column]
        return select(i.eq(column), scaled, matrices[matrix, row, j] - matrices[matrix, row, column] * scaled)

    return Trip([compute(matrices.shape, matrices.dtype, element)])


@operator("Inverse", domain=MICROSOFT)
def inverse(x: Tensor) -> Tensor:
    """That of a singular matrix holds infinities or NaNs, as in onnxruntime."""
    require(is_float(x.dtype), f"it takes floats, not {x.dtype}")
    matrices = _square_matrices(x)
    if not matrices.size:
        return x
    size = x.shape[-1]
    identity = compute(matrices.shape, matrices.dtype, lambda _, i, j: i.eq(j))
    (solved,), _ = repeat(_with_unit_column, [views.joined([matrices, identity], 2)], size)
    return views.reshape(retyped(views.narrow(solved, 2, size, size), x.dtype), x.shape)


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
