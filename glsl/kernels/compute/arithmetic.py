"""Weights as arithmetic.glsl multiplies them."""

from __future__ import annotations

from texelrt.glsl.ir import views
from texelrt.glsl.ir.expr import Expr
from texelrt.glsl.ir.tensor import Tensor, compute
from texelrt.glsl.ir.tracing import current


def staged(weights: Tensor) -> Tensor:
    """[..., k, n] with k padded to whole texels. For half arithmetic, odd columns swap each pair of rows."""
    after = views.replace((0,) * weights.rank, weights.rank - 2, -weights.shape[-2] % 4)
    padded = views.pad(weights, (0,) * weights.rank, after)
    if not current().target.computes_half:
        return padded

    def crossed(*indices: Expr) -> Expr:
        *outer, k, column = indices
        return padded[(*outer, k // 2 * 2 + (k + column) % 2, column)]

    return compute(padded.shape, padded.dtype, crossed)
