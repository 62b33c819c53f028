"""onnxruntime's weights of a few bits, with a scale for each block. Constant ones are expanded once, on the host."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

from texelrt.glsl import faults, linalg, views
from texelrt.glsl.expr import Expr
from texelrt.glsl.kinds import is_float
from texelrt.glsl.tensor import Tensor, apply, compute
from texelrt.ops.bit_packing import regroup_bits
from texelrt.ops.common import axis_of, require
from texelrt.ops.gather import gather
from texelrt.ops.quantize import spread
from texelrt.ops.registry import MICROSOFT, operator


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
    blocks = -(-K // block_size)
    if b.size == 0:  # a projection that the model leaves out
        y = views.full((*a.shape[:-1], N), 0.0, a.dtype)
    else:
        codes = regroup_bits(views.reshape(b, (N, blocks * block_size * bits // 8)), 8, bits, K)
        scales = views.reshape(scales, (N, blocks))
        if zeros is None:
            zeros = views.full(scales.shape, 2 ** (bits - 1), b.dtype)
        elif not is_float(zeros.dtype):
            zeros = regroup_bits(views.reshape(zeros, (N, -(-blocks * bits // 8))), 8, bits, blocks)
        offsets = views.reshape(zeros, scales.shape)
        if block_of_row is not None:
            require(block_of_row.size >= K, f"g_idx has {block_of_row.size} entries for {K} rows")
            faults.check_range(block_of_row, 0, blocks - 1, f"g_idx names a block outside 0 to {blocks - 1}")

        def weight(k: Expr, n: Expr) -> Expr:
            block = k // block_size if block_of_row is None else block_of_row[k]
            return (codes[n, k] - offsets[n, block]) * scales[n, block]

        y = linalg.matmul(a, compute((K, N), a.dtype, weight))
    return y if bias is None else y + views.reshape(bias, (N,))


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
        data, middle = regroup_bits(data, 8, bits, data.shape[-1] * 8 // bits), 2 ** (bits - 1)
        if zeros is not None:
            expected = (*scales.shape[:-1], -(-scales.shape[-1] * bits // 8))
            zeros = regroup_bits(views.reshape(zeros, expected), 8, bits, scales.shape[-1])
    length = block_size or data.shape[axis]
    blocks = views.replace(data.shape, axis, -(-data.shape[axis] // length))
    table = apply(
        lambda code, offset, scale: (code - offset) * scale,
        data,
        middle if zeros is None else spread(zeros, data, axis, length),
        spread(views.expand(scales, blocks), data, axis, length),
        dtype=scales.dtype,
    )
    return gather(table, indices, axis=gather_axis)
