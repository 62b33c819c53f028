"""GroupQueryAttention, which onnxruntime-genai's model builder writes for every decoder."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

from texelrt.glsl.ir import views
from texelrt.glsl.ir.algebra import minimum, select
from texelrt.glsl.ir.expr import Expr
from texelrt.glsl.ir.tensor import Tensor, broadcast_shapes, compute
from texelrt.ops.attention_masks import Mask
from texelrt.ops.cache_steps import Step
from texelrt.ops.caches import CacheFormat
from texelrt.ops.choices import refuses_other_than
from texelrt.ops.common import require
from texelrt.ops.heads import (
    in_heads,
    joined_heads,
    require_fitting_heads,
    scaled_scores,
    soft_capped,
    split_projections,
    weighted_values,
)
from texelrt.ops.normalization import rms_normalization
from texelrt.ops.registry import MICROSOFT, Int, operator
from texelrt.ops.rotary import counting_from_first, rotated
from texelrt.ops.softmax import softmax

_MODES = ("NONE", "PER_TENSOR", "PER_CHANNEL")
_unknown_choice = refuses_other_than(
    causal=(0, 1), k_quant_type=_MODES, kv_cache_bit_width=(0, 4, 8), qk_output=(0, 1, 2), v_quant_type=_MODES
)


def _refuses(attributes: Mapping[str, Any]) -> str | None:
    if attributes.get("local_window_size") == 0:
        return "local_window_size cannot be 0, which would hide every key"
    if attributes.get("sliding_window_cache") and attributes.get("qk_output"):
        return "qk_output is not implemented with sliding_window_cache"
    return _unknown_choice(attributes)


def _attended_bias(bias: Tensor, step: Step, heads: int, attended: int) -> Tensor:
    """`bias` has a column for each position since the sequence began."""
    scores = (step.batch, heads, step.length, step.total)
    fits = bias.rank == 4 and broadcast_shapes(bias.shape, scores) == scores
    require(fits, f"an attention bias of shape {list(bias.shape)} does not fit scores of shape {list(scores)}")

    def element(n: Expr, head: Expr, query: Expr, key: Expr) -> Expr:
        return bias[n, head, query, minimum(key + step.first_attended(n), step.total - 1)]

    return compute((step.batch if step.window else bias.shape[0], *bias.shape[1:3], attended), bias.dtype, element)


def _with_sinks(scores: Tensor, sinks: Tensor | None) -> Tensor:
    """The last key's score becomes the head's sink, or 0."""
    heads, last = scores.shape[1], scores.shape[3] - 1
    require(sinks is None or sinks.shape == (heads,), f"head_sink must have the shape [{heads}]")

    def element(n: Expr, head: Expr, query: Expr, key: Expr) -> Expr:
        return select(key < last, scores[n, head, query, key], 0.0 if sinks is None else sinks[head])

    return compute(scores.shape, scores.dtype, element)


@operator("GroupQueryAttention", domain=MICROSOFT, refuses=_refuses)
def group_query_attention(
    query: Tensor,
    key: Tensor | None,
    value: Tensor | None,
    past_key: Tensor | None,
    past_value: Tensor | None,
    last_positions: Tensor,
    total: Int,
    cos: Tensor | None = None,
    sin: Tensor | None = None,
    positions: Tensor | None = None,
    bias: Tensor | None = None,
    sinks: Tensor | None = None,
    key_scale: Tensor | None = None,
    value_scale: Tensor | None = None,
    query_norm: Tensor | None = None,
    key_norm: Tensor | None = None,
    query_counts: Tensor | None = None,
    *,
    kv_num_heads: int,
    num_heads: int,
    causal: int = 1,
    do_rotary: int = 0,
    k_norm_epsilon: float | None = None,
    k_quant_type: str = "NONE",
    kv_cache_bit_width: int = 0,
    local_window_size: int = -1,
    q_norm_epsilon: float | None = None,
    qk_norm_epsilon: float = 1e-6,
    qk_output: int = 0,
    rotary_interleaved: int = 0,
    scale: float = 0.0,
    sliding_window_cache: int = 0,
    smooth_softmax: int = 0,
    softcap: float = 0.0,
    v_quant_type: str = "NONE",
) -> tuple[Tensor, ...]:
    """Each sequence of a batch has its own length, and the new keys and values go into the cache at its end."""
    for pair in ((key, value), (past_key, past_value), (query_norm, key_norm)):
        require((pair[0] is None) == (pair[1] is None), "an input for the keys is given without its partner")
    require(causal or (local_window_size < 0 and query_counts is None), "a window or query_seqlens needs causal=1")
    require(local_window_size > 0 or not sliding_window_cache, "sliding_window_cache needs a local_window_size")
    heads = (num_heads, kv_num_heads, kv_num_heads)
    if key is None or value is None:
        query, key, value = split_projections(query, tuple(each * query.shape[-1] // sum(heads) for each in heads))
    q, k, v = map(in_heads, (query, key, value), heads)
    batch, _, length, _ = q.shape
    capacity, window = 0 if past_key is None else past_key.shape[2], local_window_size if sliding_window_cache else 0
    has_columns = bias is not None or qk_output > 0  # `total` of them
    step = Step.of(batch, length, capacity, total, last_positions, query_counts, window, within_total=has_columns)

    if query_norm is not None and key_norm is not None:
        q = rms_normalization(q, query_norm, epsilon=q_norm_epsilon or qk_norm_epsilon)
        k = rms_normalization(k, key_norm, epsilon=k_norm_epsilon or qk_norm_epsilon)
    if do_rotary:
        if cos is None or sin is None:
            raise ValueError("do_rotary needs cos_cache and sin_cache")
        if positions is None:
            positions = step.positions()
        elif query_counts is None and total == length:  # on a first prompt, all count from the first element
            require(positions.size, "position_ids is empty")
            positions = counting_from_first(positions, length)
        q, k = (rotated(x, positions, cos, sin, rotary_interleaved) if x.shape[2] else x for x in (q, k))

    def cached(new: Tensor, past: Tensor | None, mode: str, cache_scale: Tensor | None) -> tuple[Tensor, Tensor]:
        form = CacheFormat.of(mode, kv_cache_bit_width, cache_scale, past, new)
        rows = form.stored(new)
        present, attended = step.updated(past or views.narrow(rows, 2, 0, 0), rows)
        return present, form.restored(attended, new.dtype)

    present_key, keys = cached(k, past_key, k_quant_type, key_scale)
    present_value, values = cached(v, past_value, v_quant_type, value_scale)
    require_fitting_heads(q, keys, values)
    values, attended = step.without_stale_rows(values), keys.shape[2]
    has_sinks = sinks is not None or smooth_softmax == 1
    if has_sinks:  # a sink is one more key, whose value is zero
        keys, values = (views.pad(x, (0,) * 4, (0, 0, 1, 0)) for x in (keys, values))

    scores = soft_capped(scaled_scores(q, keys, scale or None), softcap)
    given = None if bias is None else _attended_bias(bias, step, num_heads, keys.shape[2])
    mask = Mask(scores.shape, given, step.among_attended(), max(local_window_size - 1, -1), 0 if causal else -1)
    masked = mask.applied(scores)
    weights = softmax(_with_sinks(masked, sinks) if has_sinks else masked)
    y = joined_heads(mask.zero_empty_rows(weighted_values(weights, values)))
    if not qk_output:
        return y, present_key, present_value
    shown = mask.applied(scores, 0.0) if qk_output == 1 else mask.zero_empty_rows(weights)
    shown = views.pad(views.narrow(shown, 3, 0, attended), (0,) * 4, (0, 0, 0, total - attended))
    return y, present_key, present_value, shown
