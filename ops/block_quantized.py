"""onnxruntime's weights of a few bits, with a scale for each block. Constant ones stay packed on the device."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

import numpy as np

from texelrt.glsl.ir import faults, views
from texelrt.glsl.ir.expr import Expr
from texelrt.glsl.ir.kinds import INDEX, is_float
from texelrt.glsl.ir.packed import packed
from texelrt.glsl.ir.sizes import ceil_div
from texelrt.glsl.ir.tensor import Tensor, apply, compute, constant
from texelrt.glsl.kernels import linalg
from texelrt.ops.bit_packing import regroup_bits
from texelrt.ops.choices import refuses_other_than
from texelrt.ops.common import axis_of, require
from texelrt.ops.gather import gather
from texelrt.ops.quantize import spread
from texelrt.ops.registry import MICROSOFT, operator

# What the sixteen codes of bitsandbytes stand for: a float of four bits, and the quantiles of a normal distribution.
_FP4 = [sign * twelfths / 12 for sign in (1, -1) for twelfths in (0, 0.0625, 8, 12, 4, 6, 2, 3)]
_NF4 = [
    *(-1.0, -0.6961928, -0.52507305, -0.39491749, -0.28444138, -0.18477343, -0.091050036, 0.0),
    *(0.0795803, 0.1609302, 0.2461123, 0.33791524, 0.44070983, 0.562617, 0.72295684, 1.0),
]


def _by_column(scales: Tensor) -> Tensor:
    """[blocks, N], in the one layout that products and an embedding tied to them all read."""
    result = views.transpose(scales, (1, 0))
    if result.constant:
        result.stored_axis = 1
    return result


def _as_products_have_it(scales: Tensor) -> Tensor:
    """The same matrix."""
    if not scales.constant or scales.rank != 2:
        return scales
    stored = _by_column(scales)
    result = compute(scales.shape, scales.dtype, lambda row, block: stored[block, row])
    result.is_packed = True
    return result


def _prepacked(attributes: Mapping[str, Any]) -> str | None:
    return "its weights are packed for one CUDA kernel" if attributes.get("weight_prepacked") else None


@operator("MatMulNBits", domain=MICROSOFT, refuses=_prepacked)
def matmul_nbits(
    a: Tensor,
    b: Tensor,
    scales: Tensor,
    zeros: Tensor | None = None,
    block_of_row: Tensor | None = None,
    bias: Tensor | None = None,
    *,
    K: int,
    N: int,
    block_size: int,
    accuracy_level: int = 0,  # allows a kernel to be less exact
    bits: int = 4,
    weight_prepacked: int = 0,
) -> Tensor:
    require(2 <= bits <= 8 and block_size > 0, f"{bits} bits in blocks of {block_size} are out of range")
    require(a.shape[-1:] == (K,), f"A has the shape {list(a.shape)}, which does not end in K = {K}")
    blocks = ceil_div(K, block_size)
    if b.size == 0:  # a projection that the model leaves out
        y = views.full((*a.shape[:-1], N), 0.0, a.dtype)
    else:
        codes = regroup_bits(packed(views.reshape(b, (N, blocks * block_size * bits // 8)), 1), 8, bits, K)
        scales = _by_column(views.reshape(scales, (N, blocks)))
        if zeros is None:
            zeros = views.full((N, blocks), 2 ** (bits - 1), b.dtype)
        elif not is_float(zeros.dtype):
            zeros = regroup_bits(packed(views.reshape(zeros, (N, ceil_div(blocks * bits, 8))), 1), 8, bits, blocks)
        offsets = views.reshape(zeros, (N, blocks))
        if block_of_row is not None:
            require(block_of_row.size >= K, f"g_idx has {block_of_row.size} entries for {K} rows")
            faults.check_range(block_of_row, 0, blocks - 1, f"g_idx names a block outside 0 to {blocks - 1}")

        def weight(k: Expr, n: Expr) -> Expr:
            block = k // block_size if block_of_row is None else block_of_row[k]
            return (codes[n, k] - offsets[n, block]) * scales[block, n]

        y = linalg.matmul(a, compute((K, N), a.dtype, weight))
    return y if bias is None else y + views.reshape(bias, (N,))


@operator("MatMulBnb4", domain=MICROSOFT, refuses=refuses_other_than(quant_type=(0, 1)))
def matmul_bitsandbytes(
    a: Tensor,
    b: Tensor,
    absmax: Tensor,
    *,
    K: int,
    N: int,
    block_size: int,
    quant_type: int,
    training_mode: int = 0,  # only stops a kernel from caching
    transB: int = 1,
) -> Tensor:
    """Blocks run on across the rows of the [N, K] weights, and a byte's high half comes first."""
    fits = block_size > 0 and b.size == ceil_div(N * K, 2) and absmax.size == ceil_div(N * K, block_size)
    require(fits, f"{b.size} bytes and {absmax.size} scales are not {N} by {K} weights in blocks of {block_size}")
    pairs, scales = views.reshape(b, (b.size,)), views.reshape(absmax, (absmax.size,))
    levels = constant(_NF4 if quant_type else _FP4, np.float32)

    def weight(n: Expr, k: Expr) -> Expr:
        at = n * K + k
        return levels[(pairs[at // 2].to(INDEX) >> (4 - at % 2 * 4)) & 15] * scales[at // block_size]

    weights = compute((N, K), a.dtype, weight)
    return linalg.matmul(a, views.move_axis(weights, 1, 0) if transB else weights)


@operator("GatherBlockQuantized", domain=MICROSOFT)
def gather_block_quantized(
    data: Tensor,
    indices: Tensor,
    scales: Tensor,
    zeros: Tensor | None = None,
    *,
    bits: int = 4,
    block_size: int = 128,
    gather_axis: int = 0,
    quantize_axis: int = 1,
) -> Tensor:
    axis, middle = axis_of(quantize_axis, data.rank), 0
    if data.dtype == "uint8":
        require(bits in (2, 4, 8), f"bits must be 2, 4 or 8, not {bits}")
        data, middle = regroup_bits(packed(data, 1), 8, bits, data.shape[-1] * 8 // bits), 2 ** (bits - 1)
        if zeros is not None:
            expected = (*scales.shape[:-1], ceil_div(scales.shape[-1] * bits, 8))
            zeros = regroup_bits(views.reshape(zeros, expected), 8, bits, scales.shape[-1])
    data = packed(data, 1)
    length = block_size or data.shape[axis]
    blocks = views.replace(data.shape, axis, ceil_div(data.shape[axis], length))
    table = apply(
        lambda code, offset, scale: (code - offset) * scale,
        data,
        middle if zeros is None else spread(zeros, data, axis, length),
        spread(_as_products_have_it(views.expand(scales, blocks)), data, axis, length),
        dtype=scales.dtype,
    )
    return gather(table, indices, axis=gather_axis)
