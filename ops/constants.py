"""Tensors made from attributes and shapes alone."""

from __future__ import annotations

from functools import partial
from math import ceil, isfinite

import numpy as np

from texelrt.glsl.ir.algebra import call
from texelrt.glsl.ir.kinds import is_float
from texelrt.glsl.ir.sizes import ceil_div
from texelrt.glsl.ir.tensor import Tensor, apply, compute, constant
from texelrt.glsl.ir.tracing import current
from texelrt.glsl.ir.views import expand
from texelrt.ops.cast import converted
from texelrt.ops.common import element_type, require, scalar
from texelrt.ops.free_sizes import derived, float_of, read_float_bits
from texelrt.ops.registry import AlsoRead, Ints, operator


@operator("Constant")
def literal(
    *,
    value: Tensor | None = None,
    sparse_value: Tensor | None = None,
    value_float: float | None = None,
    value_floats: tuple[float, ...] | None = None,
    value_int: int | None = None,
    value_ints: tuple[int, ...] | None = None,
    value_string: str | None = None,
    value_strings: tuple[str, ...] | None = None,
) -> Tensor:
    plain = {
        "float32": (value_float, value_floats),
        "int64": (value_int, value_ints),
        "O": (value_string, value_strings),
    }
    given = [tensor for tensor in (value, sparse_value) if tensor is not None]
    given += [constant(each, dtype) for dtype, forms in plain.items() for each in forms if each is not None]
    require(len(given) == 1, f"it must have one value attribute, not {len(given)}")
    return given[0]


@operator("ConstantOfShape", 9)
def constant_of_shape(shape: Ints, *, value: Tensor | None = None) -> Tensor:
    return expand(constant(0, np.float32) if value is None else scalar(value, "value"), shape)


@operator("Shape")
def shape_of(x: Tensor, *, start: int = 0, end: int | None = None) -> Tensor:
    return constant(x.shape[start:end], np.int64)


@operator("Size")
def size_of(x: Tensor) -> Tensor:
    return constant(x.size, np.int64)


@operator("Range", 11)
def number_range(start: AlsoRead, limit: AlsoRead, delta: AlsoRead, *, stash_type: int = 1) -> Tensor:
    """The host reads the inputs only for the length.

    Each element is a product, not a running sum, so `stash_type` has no error to lessen.
    """
    require(start.size == limit.size == delta.size == 1, "start, limit and delta must each be one number")
    dtype = start.dtype
    count = _whole_count(start, limit, delta) if not is_float(dtype) else _float_count(start, limit, delta)
    offset, stride = scalar(start, "start"), scalar(delta, "delta")
    return compute([max(count, 0)], dtype, lambda at: converted(at * stride[()] + offset[()], dtype))


def _whole_count(start: Tensor, limit: Tensor, delta: Tensor) -> int:
    first, last, step = (current().read_sizes(x)[0] for x in (start, limit, delta))
    require(step != 0, "delta must not be zero")
    return ceil_div(last - first, step) if step > 0 else ceil_div(first - last, -step)


def _float_count(start: Tensor, limit: Tensor, delta: Tensor) -> int:
    """In double, as onnxruntime has it. Counting from 0 by 1 is exact in any type, and keeps a formula."""
    if start.constant and delta.constant and not limit.constant and start.numpy() == 0 and delta.numpy() == 1:
        return current().read_sizes(apply(partial(call, "ceil"), limit, dtype=np.int64))[0]
    if start.dtype == np.float64:
        count = _steps(*(current().read(x).item() for x in (start, limit, delta)))
    else:
        count = derived(_steps_by_bits, *(read_float_bits(x)[0] for x in (start, limit, delta)))
    require(count >= 0, "delta must not be zero, and the range must be finite")
    return count


def _steps(first: float, last: float, step: float) -> int:
    """-1 where the range has no length."""
    return max(ceil((last - first) / step), 0) if step and isfinite((last - first) / step) else -1


def _steps_by_bits(*bits: int) -> int:
    return _steps(*(float(float_of(each)) for each in bits))


@operator("EyeLike", 9)
def eye_like(x: Tensor, *, dtype: int | None = None, k: int = 0) -> Tensor:
    require(x.rank == 2, f"it takes a matrix, not a tensor of shape {list(x.shape)}")
    return compute(x.shape, x.dtype if dtype is None else element_type(dtype), lambda row, column: column.eq(row + k))
