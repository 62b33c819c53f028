"""Caches of keys and values, as [batch, heads, positions, size]: writing into one, and storing one in few bits."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from texelrt.glsl.ir import views
from texelrt.glsl.ir.algebra import clamp, lift, select
from texelrt.glsl.ir.expr import Expr
from texelrt.glsl.ir.kinds import INDEX, DType
from texelrt.glsl.ir.tensor import Tensor, apply, compute
from texelrt.ops.bit_packing import regroup_bits
from texelrt.ops.common import require
from texelrt.ops.quantize import to_levels


def require_joining(past: Tensor, new: Tensor) -> None:
    fits = past.dtype == new.dtype and views.replace(past.shape, 2, 0) == views.replace(new.shape, 2, 0)
    require(fits, f"a past of {past.dtype} {list(past.shape)} does not fit new rows of {new.dtype} {list(new.shape)}")


def overwritten(buffer: Tensor, rows: Tensor, start: int | Tensor, counts: Tensor | None = None) -> Tensor:
    """`buffer` with `rows` at the positions from `start` on, and otherwise unchanged.

    A tensor has a start for each sequence, which the caller has checked. `counts` limit the rows that are written.
    """
    require_joining(buffer, rows)
    length, capacity = rows.shape[2], buffer.shape[2]
    if not isinstance(start, Tensor):
        require(0 <= start <= capacity - length, f"{length} tokens after {start} do not fit a cache of {capacity}")

    def element(n: Expr, head: Expr, at: Expr, j: Expr) -> Expr:
        row = at - (start[n].to(INDEX) if isinstance(start, Tensor) else lift(start))
        is_new = (row >= 0) & (row < (length if counts is None else counts[n].to(INDEX)))
        return select(is_new, rows[n, head, row, j], buffer[n, head, at, j])

    return compute(buffer.shape, buffer.dtype, element)


@dataclass(frozen=True)
class CacheFormat:
    """How a cache holds its numbers. Without a scale they are as computed; uint8 holds two of 4 bits, each plus 8."""

    dtype: DType
    scale: Tensor | None = None

    @classmethod
    def of(cls, mode: str, bits: int, scale: Tensor | None, past: Tensor | None, new: Tensor) -> CacheFormat:
        if mode == "NONE":
            return cls(new.dtype)
        shape = (1, 1, 1) if mode == "PER_TENSOR" else (new.shape[1], 1, new.shape[3])
        if scale is None or scale.size != shape[0] * shape[2]:
            raise ValueError(f"a {mode} cache needs a scale of {shape[0] * shape[2]} numbers")
        dtype = np.dtype(np.uint8 if bits == 4 else np.int8) if past is None else past.dtype
        fits = dtype.itemsize == 1 and bits in (0, 4 if dtype == np.uint8 else 8)
        require(fits, f"a past of {dtype} is not a quantized cache of {bits or 8} bits")
        return cls(dtype, views.reshape(scale, shape))

    def stored(self, x: Tensor) -> Tensor:
        if self.scale is None:
            return x
        scaled = apply(Expr.__truediv__, x, self.scale, dtype=np.float32)
        if self.dtype != np.uint8:
            return to_levels(scaled, None, self.dtype)
        require(x.shape[3] % 2 == 0, f"heads of {x.shape[3]} do not fill whole bytes at 4 bits")
        codes = apply(lambda level: clamp(level, -8, 7) + 8, to_levels(scaled, None, np.dtype(np.int8)))
        return compute(
            views.replace(x.shape, 3, x.shape[3] // 2),
            self.dtype,
            lambda n, head, at, j: codes[n, head, at, 2 * j] + 16 * codes[n, head, at, 2 * j + 1],
        )

    def restored(self, cache: Tensor, dtype: DType) -> Tensor:
        if self.scale is None:
            return cache
        levels, middle = (regroup_bits(cache, 8, 4, 2 * cache.shape[3]), 8) if self.dtype == np.uint8 else (cache, 0)
        return apply(lambda level, scale: (level - middle) * scale, levels, self.scale, dtype=dtype)
