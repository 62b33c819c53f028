"""Exact products of quantized integers.

Float32 holds every integer up to 2^24, so the tuned float kernels are exact while no partial sum can pass that. A
deeper sum is cut into blocks that cannot, and the blocks are added as integers.
"""

from __future__ import annotations

import numpy as np
from numpy.typing import DTypeLike

from texelrt.glsl.ir import views
from texelrt.glsl.ir.expr import Expr
from texelrt.glsl.ir.packed import packed
from texelrt.glsl.ir.reduce import reduce
from texelrt.glsl.ir.sizes import ceil_div
from texelrt.glsl.ir.tensor import Tensor, apply, broadcast_shapes
from texelrt.glsl.ir.tracing import current
from texelrt.glsl.kernels import linalg
from texelrt.glsl.kernels.window import Window
from texelrt.ops.common import require

_EXACT_IN_FLOAT = 2**24


def centred(x: Tensor, zero: Tensor | None, dtype: DTypeLike) -> Tensor:
    """`x` less its zero point, which broadcasts to it."""
    if zero is None:
        return apply(lambda value: value, x, dtype=dtype)
    require(zero.dtype == x.dtype, f"a zero point of type {zero.dtype} does not fit a tensor of type {x.dtype}")
    return apply(Expr.__sub__, x, zero, dtype=dtype)


def matmul(a: Tensor, a_zero: Tensor | None, b: Tensor, b_zero: Tensor | None) -> Tensor:
    """(a - a_zero) @ (b - b_zero), as int32."""
    longest = _exact_terms(a, a_zero, b, b_zero)
    a, b = _operand(a, a_zero, longest), _operand(packed(b, 0), b_zero, longest)
    fits = a.rank and b.rank and a.shape[-1] == b.shape[-min(2, b.rank)]
    if not longest or not fits or a.shape[-1] <= longest:
        return _as_integers(linalg.matmul(a, b, exact=True))
    rank = max(a.rank, b.rank, 2)
    left = views.reshape(a, (1,) * (rank - a.rank) + a.shape)
    right = views.reshape(b, (1,) * (rank - max(b.rank, 2)) + b.shape + (1,) * (b.rank == 1))
    if right.size == right.shape[-2] * right.shape[-1]:  # one matrix serves every batch
        rows = views.reshape(left, (*(1,) * (rank - 2), left.size // left.shape[-1], left.shape[-1]))
    else:
        rows = left
    blocks = linalg.matmul(
        views.move_axis(_in_blocks(rows, rank - 1, longest), rank - 1, 0),
        views.move_axis(_in_blocks(right, rank - 2, longest), rank - 2, 0),
        exact=True,
    )
    batch = broadcast_shapes(a.shape[:-2], b.shape[:-2])
    shape = (*batch, *a.shape[-2:-1], *b.shape[-1:] * (b.rank > 1))
    return views.reshape(reduce(_as_integers(blocks), "add", [0]), shape)


def conv(x: Tensor, x_zero: Tensor | None, w: Tensor, w_zero: Tensor | None, window: Window, groups: int) -> Tensor:
    """The convolution of x - x_zero with w - w_zero, as int32."""
    longest = _exact_terms(x, x_zero, w, w_zero) // window.taps
    x, w = _operand(x, x_zero, longest), _operand(w, w_zero, longest)
    (batch, _, *image), (channels, depth, *kernel) = x.shape, w.shape
    fits = groups > 0 and channels % groups == 0 and x.shape[1] == depth * groups
    if not longest or not fits or depth <= longest:
        return _as_integers(linalg.conv(x, w, window, groups, exact=True))
    # Each block of a group's input channels becomes a group of its own.
    x = _in_blocks(views.reshape(x, (batch, groups, depth, *image)), 2, longest)
    w = _in_blocks(views.reshape(w, (groups, channels // groups, depth, *kernel)), 2, longest)
    count, length = x.shape[2:4]
    blocks = linalg.conv(
        views.reshape(x, (batch, groups * count * length, *image)),
        views.reshape(views.move_axis(w, 2, 1), (channels * count, length, *kernel)),
        window,
        groups * count,
        exact=True,
    )
    blocks = views.reshape(_as_integers(blocks), (batch, groups, count, channels // groups, *window.output))
    return views.reshape(reduce(blocks, "add", [2]), (batch, channels, *window.output))


def _exact_terms(a: Tensor, a_zero: Tensor | None, b: Tensor, b_zero: Tensor | None) -> int:
    """How many products a float kernel can add without rounding."""
    return 0 if current().target.half else _EXACT_IN_FLOAT // (_magnitude(a, a_zero) * _magnitude(b, b_zero))


def _magnitude(x: Tensor, zero: Tensor | None) -> int:
    """No element is further than this from its zero point."""
    lo, hi = (0, 0) if zero is None else zero.bounds
    if zero is not None and zero.constant and zero.size:
        lo, hi = int(zero.numpy().min()), int(zero.numpy().max())
    return max(x.bounds[1] - lo, hi - x.bounds[0], 1)


def _operand(x: Tensor, zero: Tensor | None, exact_terms: int) -> Tensor:
    return centred(x, zero, np.float32 if exact_terms else np.int32)


def _as_integers(x: Tensor) -> Tensor:
    return x if x.dtype == np.int32 else apply(lambda value: value, x, dtype=np.int32)


def _in_blocks(x: Tensor, axis: int, longest: int) -> Tensor:
    """`axis` as two, the block and the place in it, padded with zeros. Blocks are whole texels where they can be."""
    unit = 4 if longest >= 4 else 1
    count = ceil_div(x.shape[axis], longest // unit * unit)
    length = ceil_div(x.shape[axis], count * unit) * unit
    padded = views.pad(x, (0,) * x.rank, views.replace((0,) * x.rank, axis, count * length - x.shape[axis]))
    return views.reshape(padded, (*x.shape[:axis], count, length, *x.shape[axis + 1 :]))
