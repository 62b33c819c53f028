"""Attention. Its relatives are served by their schemas' bodies."""

from __future__ import annotations

from math import inf, sqrt

import numpy as np

from texelrt.glsl.ir import faults, views
from texelrt.glsl.ir.algebra import TRUE, call, lift, select
from texelrt.glsl.ir.expr import Expr
from texelrt.glsl.ir.kinds import INDEX
from texelrt.glsl.ir.reduce import over
from texelrt.glsl.ir.tensor import Tensor, apply, broadcast_shapes, compute
from texelrt.glsl.kernels import linalg
from texelrt.ops.common import require
from texelrt.ops.registry import operator
from texelrt.ops.softmax import softmax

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


def _repeated(x: Tensor, heads: int) -> Tensor:
    """Neighbouring query heads share a head of keys and values."""
    group = heads // x.shape[1]
    if group == 1:
        return x
    return compute(views.replace(x.shape, 1, heads), x.dtype, lambda n, head, i, j: x[n, head // group, i, j])


@operator("Attention", 23)
def attention(
    q: Tensor,
    k: Tensor,
    v: Tensor,
    attn_mask: Tensor | None = None,
    past_key: Tensor | None = None,
    past_value: Tensor | None = None,
    nonpad_kv_seqlen: Tensor | None = None,
    *,
    is_causal: int = 0,
    kv_num_heads: int | None = None,
    left_window_size: int = -1,
    q_num_heads: int | None = None,
    qk_matmul_output_mode: int = 0,
    right_window_size: int = -1,
    scale: float | None = None,
    softcap: float = 0.0,
    softmax_precision: int | None = None,
) -> tuple[Tensor, Tensor, Tensor, Tensor]:
    """The softmax is in float32 whatever `softmax_precision` asks for."""
    require(q.rank == k.rank == v.rank, "Q, K and V differ in rank")
    require((past_key is None) == (past_value is None), "past_key and past_value go together")
    require(past_key is None or nonpad_kv_seqlen is None, "nonpad_kv_seqlen does not go with past_key")
    require(min(left_window_size, right_window_size) >= -1, "a window size must be -1 or more")
    require(0 <= qk_matmul_output_mode <= 3, f"qk_matmul_output_mode {qk_matmul_output_mode} is not from 0 to 3")
    queries = in_heads(q, q_num_heads, "Q")
    keys, values = in_heads(k, kv_num_heads, "K"), in_heads(v, kv_num_heads, "V")
    if past_key is not None and past_value is not None:
        keys, values = views.concat([past_key, keys], 2), views.concat([past_value, values], 2)
    batch, heads, _, size = queries.shape
    require(
        keys.shape[:3] == values.shape[:3] and keys.shape[0] == batch and keys.shape[1] and heads % keys.shape[1] == 0,
        f"Q, K and V of shapes {list(queries.shape)}, {list(keys.shape)} and {list(values.shape)} do not fit",
    )
    products = linalg.matmul(queries, views.transpose(_repeated(keys, heads), (0, 1, 3, 2)))
    scaled = products * (1 / sqrt(size) if scale is None else scale)
    capped = apply(lambda x: call("tanh", x / softcap) * softcap, scaled) if softcap > 0 else scaled
    past = 0 if past_key is None else past_key.shape[2]
    mask = _Mask(
        capped.shape, attn_mask, nonpad_kv_seqlen, past, left_window_size, 0 if is_causal else right_window_size
    )
    masked = mask.applied(capped)
    weights = softmax(masked)
    y = mask.zero_empty_rows(linalg.matmul(weights, _repeated(values, heads)))
    y = joined_heads(y) if q.rank == 3 else y
    return y, keys, values, (scaled, capped, masked, mask.zero_empty_rows(weights))[qk_matmul_output_mode]


class _Mask:
    """Which keys each query sees. It sees `left` keys before its own position and `right` after it; -1 is all."""

    def __init__(
        self, shape: tuple[int, ...], given: Tensor | None, lengths: Tensor | None, past: int, left: int, right: int
    ) -> None:
        self.shape, self.lengths, self.past, self.left, self.right = shape, lengths, past, left, right
        batch, _, _, total = shape
        if given is not None:
            given = views.reshape(given, (1,) * (4 - given.rank) + given.shape)
            if given.shape[-1] < total:
                hidden = 0 if given.dtype == np.bool_ else -inf
                given = views.pad(given, [0] * given.rank, [0] * (given.rank - 1) + [total - given.shape[-1]], hidden)
            fits = broadcast_shapes(given.shape, shape) == shape
            require(fits, f"a mask of shape {list(given.shape)} does not fit scores of shape {list(shape)}")
        if lengths is not None:
            require(lengths.shape == (batch,), f"nonpad_kv_seqlen has the shape {list(lengths.shape)}, not [{batch}]")
            faults.check_range(lengths, 0, total, f"nonpad_kv_seqlen is not from 0 to {total}")
        self.given = given

    def sees(self, n: Expr, head: Expr, query: Expr, key: Expr) -> Expr:
        seen, offset, (_, _, queries, total) = TRUE, lift(self.past), self.shape
        if self.lengths is not None:
            length = self.lengths[n].to(INDEX)
            seen, offset = key < length, length - queries
        if 0 <= self.left < queries + total:
            seen &= query + offset - self.left <= key
        if 0 <= self.right < queries + total:
            seen &= key <= query + offset + self.right
        if self.given is not None and self.given.dtype == np.bool_:
            seen &= self.given[n, head, query, key]
        return seen

    def bias(self, *at: Expr) -> Expr | None:
        return None if self.given is None or self.given.dtype == np.bool_ else self.given[at]

    def applied(self, scores: Tensor) -> Tensor:
        def element(*at: Expr) -> Expr:
            bias = self.bias(*at)
            return select(self.sees(*at), scores[at] if bias is None else scores[at] + bias, -inf)

        if self.given is None and self.lengths is None and self.left == self.right == -1:
            return scores
        return compute(scores.shape, scores.dtype, element)

    def zero_empty_rows(self, x: Tensor) -> Tensor:
        """The softmax of a query that sees no key is NaN, and the result must be 0."""
        batch, _, queries, total = self.shape
        if self.given is None and self.lengths is None and (self.left < 0 or self.past + queries - self.left <= total):
            return x

        def sees_any(n: Expr, head: Expr, query: Expr, _: Expr) -> Expr:
            def sees(key: Expr) -> Expr:
                bias = self.bias(n, head, query, key)
                return self.sees(n, head, query, key) & (True if bias is None else bias.ne(-inf))

            return over("max", [total], sees)

        varies = (1, 1) if self.given is None else self.given.shape[:2]
        rows = compute((varies[0] if self.lengths is None else batch, varies[1], queries, 1), np.bool_, sees_any)
        return apply(lambda value, seen: select(seen, value, 0.0), x, rows)
