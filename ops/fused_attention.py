"""The attention operators of onnxruntime's transformer optimiser, in which every head has its own keys."""

from __future__ import annotations

from collections.abc import Sequence
from math import inf
from typing import Any

import numpy as np

from texelrt.glsl.errors import UnsupportedError
from texelrt.glsl.ir import views
from texelrt.glsl.ir.algebra import clamp, select
from texelrt.glsl.ir.expr import Expr
from texelrt.glsl.ir.faults import check_range
from texelrt.glsl.ir.kinds import INDEX
from texelrt.glsl.ir.tensor import Tensor, compute
from texelrt.glsl.kernels import linalg
from texelrt.ops.attention_masks import Mask
from texelrt.ops.caches import overwritten
from texelrt.ops.choices import refuses_other_than
from texelrt.ops.common import require
from texelrt.ops.heads import (
    SWAP,
    in_heads,
    joined_heads,
    require_fitting_heads,
    scaled_scores,
    split_projections,
    weighted_values,
)
from texelrt.ops.quantized_products import matmul_integer_to_float
from texelrt.ops.registry import MICROSOFT, Int, Ints, operator
from texelrt.ops.sequences import item
from texelrt.ops.softmax import softmax

_REFUSES = refuses_other_than(do_rotary=(0,), past_present_share_buffer=(0,))


def _mask_as_bias(mask: Tensor, batch: int, length: int, total: int, hidden: float) -> Tensor:
    """`mask` has a flag for each key or pair, or each sequence's end, which its start may follow."""
    shapes = [(batch,), (2 * batch,), (3 * batch + 2,), (batch, total), (batch, 1), (1, 1), (batch, length, total)]
    fits = any(len(shape) == mask.rank and shape == mask.shape for shape in shapes)
    require(fits, f"a mask of shape {list(mask.shape)} does not fit {batch} sequences of {total}")

    def element(n: Expr, _: Expr, query: Expr, key: Expr) -> Expr:
        if mask.rank == 1:
            seen = (key < mask[n]) & (key >= mask[n + batch] if mask.size == 2 * batch else True)
        else:
            seen = (mask[n, key] if mask.rank == 2 else mask[n, query, key]) > 0
        return select(seen, 0.0, hidden)

    return compute((batch, 1, length if mask.rank == 3 else 1, total), np.float32, element)


def _causal_bias(length: int, past: int, total: int) -> Tensor:
    """onnxruntime's causal mask, which unlike the standard's hides no key from the last query."""

    def element(query: Expr, key: Expr) -> Expr:
        return select((key <= query + past) | query.eq(length - 1), 0.0, -inf)

    return compute((length, total), np.float32, element)


def _attend(
    heads: Sequence[Tensor],
    past: int,
    mask: Tensor | None,
    bias: Tensor | None,
    hidden: float,
    scale: float,
    causal: int,
) -> tuple[Tensor, Tensor]:
    """The result and the scores. The keys and values begin with `past` earlier ones."""
    queries, keys, values = heads
    require_fitting_heads(queries, keys, values)
    (batch, _, length, _), total = queries.shape, keys.shape[2]
    if mask is not None:
        padding = _mask_as_bias(mask, batch, length, total, hidden)
        bias = padding if bias is None else padding + bias
    if causal and past + length < total:
        order, causal = _causal_bias(length, past, total), 0
        bias = order if bias is None else order + bias
    scores = scaled_scores(queries, keys, scale or None)
    visible = Mask(scores.shape, bias, past, -1, 0 if causal else -1)
    masked = visible.applied(scores)
    return joined_heads(visible.zero_empty_rows(weighted_values(softmax(masked), values))), masked


def _self_attention(projected: Tensor, sizes: Ints, heads: int, past: Tensor | None, *rest: Any) -> tuple[Tensor, ...]:
    parts = split_projections(projected, sizes or (projected.shape[-1] // 3,) * 3)
    queries, *cache = (in_heads(part, heads) for part in parts)
    if past is not None:
        cache = [views.concat([item(past, 0, at), new], 2) for at, new in enumerate(cache)]
    y, _ = _attend([queries, *cache], 0 if past is None else past.shape[3], *rest)
    return (y, views.stack(cache, 0)) if cache[0].shape == cache[1].shape else (y,)


@operator("Attention", domain=MICROSOFT, refuses=_REFUSES)
def fused_attention(
    x: Tensor,
    weights: Tensor,
    bias: Tensor | None = None,
    mask: Tensor | None = None,
    past: Tensor | None = None,
    attention_bias: Tensor | None = None,
    *,
    num_heads: int,
    do_rotary: int = 0,
    mask_filter_value: float = -10000.0,
    past_present_share_buffer: int = 0,
    qkv_hidden_sizes: Ints = (),
    rotary_embedding_dim: int = 0,
    scale: float = 0.0,
    unidirectional: int = 0,
) -> tuple[Tensor, ...]:
    projected = linalg.matmul(x, weights) if bias is None else linalg.matmul(x, weights) + bias
    return _self_attention(
        projected, qkv_hidden_sizes, num_heads, past, mask, attention_bias, mask_filter_value, scale, unidirectional
    )


@operator("QAttention", domain=MICROSOFT, refuses=_REFUSES)
def quantized_attention(
    x: Tensor,
    weights: Tensor,
    bias: Tensor,
    x_scale: Tensor,
    weight_scale: Tensor,
    mask: Tensor | None = None,
    x_zero: Tensor | None = None,
    weight_zero: Tensor | None = None,
    past: Tensor | None = None,
    *,
    num_heads: int,
    do_rotary: int = 0,
    mask_filter_value: float = -10000.0,
    past_present_share_buffer: int = 0,
    scale: float = 0.0,
    unidirectional: int = 0,
) -> tuple[Tensor, ...]:
    projected = matmul_integer_to_float(x, weights, x_scale, weight_scale, x_zero, weight_zero, bias)
    return _self_attention(projected, (), num_heads, past, mask, None, mask_filter_value, scale, unidirectional)


def _along_beams(cache: Tensor, beams: Tensor, past: int) -> Tensor:
    """`beams` is [batch, beam, position], and names the beam in which each earlier token was cached."""
    fits = beams.rank == 3 and beams.shape[0] * beams.shape[1] == cache.shape[0] and beams.shape[2] >= past
    require(fits, f"cache_indirection of shape {list(beams.shape)} does not fit {cache.shape[0]} sequences of {past}")
    width = beams.shape[1]
    check_range(views.narrow(beams, 2, 0, past), 0, width - 1, "cache_indirection names a beam that does not exist")

    def element(n: Expr, head: Expr, at: Expr, j: Expr) -> Expr:
        beam = clamp(beams[n // width, n % width, at].to(INDEX), 0, width - 1)
        return cache[select(at < past, n - n % width + beam, n), head, at, j]

    return compute(cache.shape, cache.dtype, element)


@operator("MultiHeadAttention", domain=MICROSOFT)
def multi_head_attention(
    query: Tensor,
    key: Tensor | None = None,
    value: Tensor | None = None,
    bias: Tensor | None = None,
    mask: Tensor | None = None,
    attention_bias: Tensor | None = None,
    past_key: Tensor | None = None,
    past_value: Tensor | None = None,
    past_length: Int | None = None,
    beams: Tensor | None = None,
    *,
    num_heads: int,
    mask_filter_value: float = -10000.0,
    scale: float = 0.0,
    unidirectional: int = 0,
) -> tuple[Tensor, Tensor, Tensor, Tensor]:
    """With `past_length`, the past is a buffer of a fixed size, of which only that many positions are filled."""
    require((past_key is None) == (past_value is None), "past_key and past_value go together")
    if beams is not None and (past_key is None or past_length is None):
        raise UnsupportedError("cache_indirection is implemented only with past_key and past_sequence_length")
    heads = []
    for x in filter(None, (query, key, value)):
        if x.rank == 5:  # several of them, packed as [batch, positions, heads, part, size]
            heads += [views.transpose(item(x, 3, part), SWAP) for part in range(x.shape[3])]
        else:
            heads.append(x if x.rank == 4 else in_heads(x, num_heads))
    require(len(heads) == 3, "it needs queries, keys and values")
    if bias is not None:
        cached = key is not None and key.rank == 4  # such keys and values have had their bias
        parts = split_projections(bias, tuple(num_heads * x.shape[3] for x in heads))
        for at, part in enumerate(parts[: 1 if cached else 3]):
            heads[at] += views.reshape(part, (num_heads, 1, heads[at].shape[3]))
    queries, *new = heads
    buffers = [each for each in (past_key, past_value) if each is not None]
    if not buffers:
        past, present, filled = 0, new, new
    elif past_length is None:
        present = filled = [views.concat([old, rows], 2) for old, rows in zip(buffers, new)]
        past = buffers[0].shape[2]
    else:
        past, present = past_length, [overwritten(old, rows, past_length) for old, rows in zip(buffers, new)]
        filled = [views.narrow(each, 2, 0, past + new[0].shape[2]) for each in present]
        filled = filled if beams is None else [_along_beams(each, beams, past) for each in filled]
    y, scores = _attend([queries, *filled], past, mask, attention_bias, mask_filter_value, scale, unidirectional)
    return y, present[0], present[1], scores
