"""What every attention operator is made of: heads, and the two products around the softmax."""

from __future__ import annotations

from collections.abc import Sequence
from math import sqrt

from texelrt.glsl.ir import views
from texelrt.glsl.ir.algebra import call
from texelrt.glsl.ir.tensor import Tensor, apply, compute
from texelrt.glsl.kernels import linalg
from texelrt.ops.common import require

SWAP = (0, 2, 1, 3)  # heads with positions


def in_heads(x: Tensor, heads: int | None, name: str = "an input") -> Tensor:
    """[batch, heads, positions, size]"""
    if x.rank == 4:
        require(heads in (None, x.shape[1]), f"{name} has {x.shape[1]} heads, not {heads}")
        return x
    if x.rank != 3 or heads is None or heads < 1 or x.shape[2] % heads:
        raise ValueError(f"{name} of shape {list(x.shape)} does not divide into {heads} heads")
    return views.transpose(views.reshape(x, (*x.shape[:2], heads, x.shape[2] // heads)), SWAP)


def joined_heads(x: Tensor) -> Tensor:
    """[batch, positions, heads * size]"""
    batch, heads, length, size = x.shape
    return views.reshape(views.transpose(x, SWAP), (batch, length, heads * size))


def split_projections(x: Tensor, sizes: Sequence[int]) -> list[Tensor]:
    """Q, K and V, which lie side by side on the last axis."""
    fits = len(sizes) == 3 and x.shape[-1:] == (sum(sizes),)
    require(fits, f"the shape {list(x.shape)} is not Q, K and V of {sizes}")
    return [views.narrow(x, x.rank - 1, sum(sizes[:at]), size) for at, size in enumerate(sizes)]


def require_fitting_heads(queries: Tensor, keys: Tensor, values: Tensor) -> None:
    batch, heads, *_ = queries.shape
    require(
        keys.shape[:3] == values.shape[:3] and keys.shape[0] == batch and keys.shape[1] and heads % keys.shape[1] == 0,
        f"Q, K and V of shapes {list(queries.shape)}, {list(keys.shape)} and {list(values.shape)} do not fit",
    )


def scaled_scores(queries: Tensor, keys: Tensor, scale: float | None) -> Tensor:
    products = linalg.matmul(queries, views.transpose(_repeated(keys, queries.shape[1]), (0, 1, 3, 2)))
    return products * (1 / sqrt(queries.shape[3]) if scale is None else scale)


def soft_capped(scores: Tensor, cap: float) -> Tensor:
    return apply(lambda x: call("tanh", x / cap) * cap, scores) if cap > 0 else scores


def weighted_values(weights: Tensor, values: Tensor) -> Tensor:
    return linalg.matmul(weights, _repeated(values, weights.shape[1]))


def _repeated(x: Tensor, heads: int) -> Tensor:
    """Neighbouring query heads share a head of keys and values."""
    group = heads // x.shape[1]
    if group == 1:
        return x
    return compute(views.replace(x.shape, 1, heads), x.dtype, lambda n, head, i, j: x[n, head // group, i, j])
