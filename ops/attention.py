"""Attention. Its relatives are served by their schemas' bodies."""

from __future__ import annotations

from texelrt.glsl.ir import faults, views
from texelrt.glsl.ir.kinds import INDEX, Shape
from texelrt.glsl.ir.tensor import Tensor
from texelrt.glsl.ir.tracing import Message
from texelrt.ops.attention_masks import Mask, Ragged
from texelrt.ops.common import require
from texelrt.ops.heads import in_heads, joined_heads, require_fitting_heads, scaled_scores, soft_capped, weighted_values
from texelrt.ops.registry import operator
from texelrt.ops.softmax import softmax


def _ending_at(lengths: Tensor, scores_shape: Shape) -> Ragged:
    batch, _, queries, total = scores_shape
    require(lengths.shape == (batch,), f"nonpad_kv_seqlen has the shape {list(lengths.shape)}, not [{batch}]")
    faults.check_range(lengths, 0, total, Message("nonpad_kv_seqlen is not from 0 to {}", (total,)))
    return Ragged(lambda n: lengths[n].to(INDEX) - queries, lambda n: lengths[n].to(INDEX))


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
    require_fitting_heads(queries, keys, values)
    scaled = scaled_scores(queries, keys, scale)
    capped = soft_capped(scaled, softcap)
    past = 0 if past_key is None else past_key.shape[2]
    start = past if nonpad_kv_seqlen is None else _ending_at(nonpad_kv_seqlen, scaled.shape)
    mask = Mask(scaled.shape, attn_mask, start, left_window_size, 0 if is_causal else right_window_size)
    masked = mask.applied(capped)
    weights = softmax(masked)
    y = mask.zero_empty_rows(weighted_values(weights, values))
    y = joined_heads(y) if q.rank == 3 else y
    return y, keys, values, (scaled, capped, masked, mask.zero_empty_rows(weights))[qk_matmul_output_mode]
