"""onnxruntime's rotary position embedding. The standard one is served by its schema's body."""

from __future__ import annotations

from texelrt.glsl.ir.algebra import clamp, select
from texelrt.glsl.ir.expr import Expr
from texelrt.glsl.ir.faults import check_range
from texelrt.glsl.ir.kinds import INDEX
from texelrt.glsl.ir.tensor import Tensor, compute
from texelrt.glsl.ir.tracing import Message
from texelrt.ops.choices import refuses_other_than
from texelrt.ops.common import require
from texelrt.ops.heads import in_heads, joined_heads
from texelrt.ops.registry import MICROSOFT, operator


def rotated(x: Tensor, positions: Tensor, cos: Tensor, sin: Tensor, interleaved: int, width: int = 0) -> Tensor:
    """Turns pairs among the first `width` features of each head. `positions` is [batch or 1, length]."""
    half = width // 2 or cos.shape[-1]
    fits = cos.rank == 2 and cos.shape == sin.shape and half <= cos.shape[1] and 2 * half <= x.shape[3]
    require(fits, f"caches of shape {list(cos.shape)} do not fit heads of {x.shape[3]}")
    fits = positions.shape in ((1, x.shape[2]), (x.shape[0], x.shape[2]))
    require(fits, f"positions of shape {list(positions.shape)} do not fit {x.shape[0]} sequences of {x.shape[2]}")
    outside = Message("a position is outside the {} that the caches hold", cos.shape[:1])
    check_range(positions, 0, cos.shape[0] - 1, outside)

    def element(n: Expr, head: Expr, at: Expr, j: Expr) -> Expr:
        pair, first, gap = (j // 2, (j % 2).eq(0), 1) if interleaved else (j % half, j < half, half)
        other = select(first, -x[n, head, at, j + gap], x[n, head, at, j - gap])
        own, row = x[n, head, at, j], clamp(positions[n, at].to(INDEX), 0, cos.shape[0] - 1)
        return select(j < 2 * half, own * cos[row, pair] + other * sin[row, pair], own)

    return compute(x.shape, x.dtype, element)


def counting_from_first(positions: Tensor, length: int) -> Tensor:
    start = positions[(0,) * positions.rank]
    return compute((1, length), positions.dtype, lambda _, at: start + at)


@operator("RotaryEmbedding", domain=MICROSOFT, refuses=refuses_other_than(is_packed_batching=(0,)))
def rotary_embedding(
    x: Tensor,
    positions: Tensor,
    cos: Tensor,
    sin: Tensor,
    *,
    interleaved: int = 0,
    is_packed_batching: int = 0,
    num_heads: int = 0,
    rotary_embedding_dim: int = 0,
    scale: float = 1.0,  # onnxruntime does not apply it
) -> Tensor:
    heads = x if x.rank == 4 else in_heads(x, num_heads or x.shape[-1] // (2 * cos.shape[-1]))
    if positions.size == 1:  # where the sequence starts
        positions = counting_from_first(positions, heads.shape[2])
    y = rotated(heads, positions, cos, sin, interleaved, rotary_embedding_dim)
    return y if x.rank == 4 else joined_heads(y)
