"""The attention operators of onnxruntime's transformer optimiser, in terms of the standard one."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from math import inf
from typing import Any

import numpy as np

from texelrt.glsl.errors import UnsupportedError
from texelrt.glsl.ir import views
from texelrt.glsl.ir.algebra import select
from texelrt.glsl.ir.expr import Expr
from texelrt.glsl.ir.faults import check_range
from texelrt.glsl.ir.kinds import INDEX
from texelrt.glsl.ir.tensor import Tensor, broadcast_shapes, compute
from texelrt.glsl.kernels import linalg
from texelrt.ops.attention import SWAP, attention, in_heads, joined_heads
from texelrt.ops.common import require
from texelrt.ops.gather import gather
from texelrt.ops.quantized_products import matmul_integer_to_float
from texelrt.ops.registry import MICROSOFT, Int, Ints, operator
from texelrt.ops.sequences import item


def _refusing(*names: str) -> Callable[[Mapping[str, Any]], str | None]:
    def reason(attributes: Mapping[str, Any]) -> str | None:
        return next((f"its attribute {name!r} must be 0" for name in names if attributes.get(name, 0) > 0), None)

    return reason


def _split(x: Tensor, sizes: Ints) -> list[Tensor]:
    require(
        len(sizes) == 3 and x.shape[-1:] == (sum(sizes),), f"the shape {list(x.shape)} is not Q, K and V of {sizes}"
    )
    return [views.narrow(x, x.rank - 1, sum(sizes[:at]), size) for at, size in enumerate(sizes)]


def _mask_as_bias(mask: Tensor, batch: int, length: int, total: int, hidden: float) -> Tensor:
    """`mask` has a flag for each key or pair, or each sequence's end, which its start may follow."""
    shapes = [(batch,), (2 * batch,), (3 * batch + 2,), (batch, total), (batch, 1), (1, 1), (batch, length, total)]
    require(mask.shape in shapes, f"a mask of shape {list(mask.shape)} does not fit {batch} sequences of {total}")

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
    heads: list[Tensor],
    past: list[Tensor | None],
    mask: Tensor | None,
    bias: Tensor | None,
    hidden: float,
    scale: float,
    causal: int,
) -> tuple[Tensor, Tensor, Tensor, Tensor]:
    """The result, the keys and values so far, and the scores."""
    (q, k, v), (past_key, past_value) = heads, past
    length, total = q.shape[2], k.shape[2] + (0 if past_key is None else past_key.shape[2])
    if mask is not None:
        padding = _mask_as_bias(mask, q.shape[0], length, total, hidden)
        bias = padding if bias is None else padding + bias
    if causal and length < k.shape[2]:
        order, causal = _causal_bias(length, total - k.shape[2], total), 0
        bias = order if bias is None else order + bias
    y, keys, values, scores = attention(
        q, k, v, bias, past_key, past_value, is_causal=causal, qk_matmul_output_mode=2, scale=scale or None
    )
    return joined_heads(y), keys, values, scores


def _self_attention(projected: Tensor, sizes: Ints, heads: int, past: Tensor | None, *rest: Any) -> tuple[Tensor, ...]:
    parts = [in_heads(part, heads) for part in _split(projected, sizes or (projected.shape[-1] // 3,) * 3)]
    y, keys, values, _ = _attend(parts, [past and item(past, 0, at) for at in range(2)], *rest)
    return (y, views.stack([keys, values], 0)) if keys.shape == values.shape else (y,)


@operator("Attention", domain=MICROSOFT, refuses=_refusing("do_rotary", "past_present_share_buffer"))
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


@operator("QAttention", domain=MICROSOFT, refuses=_refusing("do_rotary", "past_present_share_buffer"))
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
    past_length: Tensor | None = None,
    beams: Tensor | None = None,
    *,
    num_heads: int,
    mask_filter_value: float = -10000.0,
    scale: float = 0.0,
    unidirectional: int = 0,
) -> tuple[Tensor, Tensor, Tensor, Tensor]:
    if past_length is not None or beams is not None:
        raise UnsupportedError("past_sequence_length and cache_indirection are not implemented")
    heads = []
    for x in filter(None, (query, key, value)):
        if x.rank == 5:  # several of them, packed as [batch, positions, heads, part, size]
            heads += [views.transpose(item(x, 3, part), SWAP) for part in range(x.shape[3])]
        else:
            heads.append(x if x.rank == 4 else in_heads(x, num_heads))
    require(len(heads) == 3, "it needs queries, keys and values")
    if bias is not None:
        cached = key is not None and key.rank == 4  # such keys and values have had their bias
        for at, part in enumerate(_split(bias, tuple(num_heads * x.shape[3] for x in heads))[: 1 if cached else 3]):
            heads[at] += views.reshape(part, (num_heads, 1, heads[at].shape[3]))
    return _attend(heads, [past_key, past_value], mask, attention_bias, mask_filter_value, scale, unidirectional)


def _rotated(x: Tensor, positions: Tensor, cos: Tensor, sin: Tensor, interleaved: int, width: int = 0) -> Tensor:
    """Turns pairs among the first `width` features of each head. `positions` is [batch or 1, length]."""
    half = width // 2 or cos.shape[-1]
    fits = cos.rank == 2 and cos.shape == sin.shape and half <= cos.shape[1] and 2 * half <= x.shape[3]
    require(fits, f"caches of shape {list(cos.shape)} do not fit heads of {x.shape[3]}")
    fits = positions.shape in ((1, x.shape[2]), (x.shape[0], x.shape[2]))
    require(fits, f"positions of shape {list(positions.shape)} do not fit {x.shape[0]} sequences of {x.shape[2]}")
    check_range(positions, 0, cos.shape[0] - 1, f"a position is outside the {cos.shape[0]} that the caches hold")
    cosines, sines = gather(cos, positions), gather(sin, positions)

    def element(n: Expr, head: Expr, at: Expr, j: Expr) -> Expr:
        pair, first, gap = (j // 2, (j % 2).eq(0), 1) if interleaved else (j % half, j < half, half)
        other = select(first, -x[n, head, at, j + gap], x[n, head, at, j - gap])
        own = x[n, head, at, j]
        return select(j < 2 * half, own * cosines[n, at, pair] + other * sines[n, at, pair], own)

    return compute(x.shape, x.dtype, element)


def _counting_from_first(positions: Tensor, length: int) -> Tensor:
    start = positions[(0,) * positions.rank]
    return compute((1, length), positions.dtype, lambda _, at: start + at)


@operator("RotaryEmbedding", domain=MICROSOFT, refuses=_refusing("is_packed_batching"))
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
        positions = _counting_from_first(positions, heads.shape[2])
    y = _rotated(heads, positions, cos, sin, interleaved, rotary_embedding_dim)
    return y if x.rank == 4 else joined_heads(y)


@operator("GroupQueryAttention", domain=MICROSOFT, refuses=_refusing("smooth_softmax", "qk_output"))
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
    *others: Tensor | None,
    kv_num_heads: int,
    num_heads: int,
    do_rotary: int = 0,
    local_window_size: int = -1,
    qk_output: int = 0,
    rotary_interleaved: int = 0,
    scale: float = 0.0,
    smooth_softmax: int = 0,
    softcap: float = 0.0,
) -> tuple[Tensor, Tensor, Tensor]:
    """Each sequence of a batch has its own length, and the new keys and values go into the cache at its end."""
    if any(others):
        raise UnsupportedError("its inputs after attention_bias are not implemented")
    counts = (num_heads, kv_num_heads, kv_num_heads)
    if key is None or value is None:
        query, key, value = _split(query, tuple(count * query.shape[-1] // sum(counts) for count in counts))
    q, k, v = map(in_heads, (query, key, value), counts)
    batch, _, length, _ = q.shape
    capacity = max(total, 0 if past_key is None else past_key.shape[2])
    ends = views.reshape(last_positions, (batch,))
    check_range(ends, 0 if total == length else length - 1, capacity - 1, "seqlens_k does not fit the cache")

    def start(n: Expr) -> Expr | int:
        return 0 if total == length else ends[n].to(INDEX) + 1 - length

    def cached(past: Tensor | None, new: Tensor) -> Tensor:
        old = past or views.full(views.replace(new.shape, 2, 0), 0.0, new.dtype)
        fits = old.rank == 4 and views.replace(old.shape, 2, length) == new.shape
        require(fits and total - length <= old.shape[2], f"a past of shape {list(old.shape)} does not fit")

        def element(n: Expr, head: Expr, at: Expr, j: Expr) -> Expr:
            offset = at - start(n)
            return select(offset < 0, old[n, head, at, j], select(offset < length, new[n, head, offset, j], 0.0))

        return compute(views.replace(new.shape, 2, capacity), new.dtype, element)

    def visibility(n: Expr, head: Expr, at: Expr, other: Expr) -> Expr:
        behind = at + start(n) - other
        seen = (behind >= 0) & (behind < local_window_size if local_window_size > 0 else True)
        return select(seen, 0.0 if bias is None else bias[n, head, at, other], -inf)

    if do_rotary:
        if cos is None or sin is None:
            raise ValueError("do_rotary needs cos_cache and sin_cache")
        if positions is None:
            positions = compute((batch, length), np.int32, lambda n, at: at + start(n))
        elif total == length:  # on a first prompt, every sequence counts from the first element
            require(positions.size, "position_ids is empty")
            positions = _counting_from_first(positions, length)
        q, k = (_rotated(x, positions, cos, sin, rotary_interleaved) for x in (q, k))
    if bias is not None:
        scores = (batch, num_heads, length, total)
        fits = bias.rank == 4 and broadcast_shapes(bias.shape, scores) == scores
        require(fits, f"an attention bias of shape {list(bias.shape)} does not fit")
    keys, values = cached(past_key, k), cached(past_value, v)
    mask = compute((batch, 1 if bias is None else bias.shape[1], length, capacity), np.float32, visibility)
    return joined_heads(attention(q, keys, values, mask, scale=scale or None, softcap=softcap)[0]), keys, values
