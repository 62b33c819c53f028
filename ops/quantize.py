"""Between real numbers and quantized ones."""

from __future__ import annotations

import numpy as np

from texelrt.glsl.ir import views
from texelrt.glsl.ir.algebra import call, maximum, minimum, select
from texelrt.glsl.ir.expr import Expr
from texelrt.glsl.ir.kinds import DType, integer_range, is_float
from texelrt.glsl.ir.packed import packed
from texelrt.glsl.ir.reduce import Combine, reduce
from texelrt.glsl.ir.sizes import ceil_div
from texelrt.glsl.ir.tensor import Tensor, apply, compute, constant
from texelrt.ops.cast import cast
from texelrt.ops.common import axis_of, element_type, require
from texelrt.ops.exact_division import divide_exactly
from texelrt.ops.registry import MICROSOFT, operator


def spread(parameter: Tensor, x: Tensor, axis: int, block_size: int = 0) -> Tensor:
    """A scale or zero point for the whole tensor, each slice along `axis` or each block, so that it broadcasts."""
    if parameter.size == 1 and not (block_size and parameter.rank == x.rank):
        return views.reshape(parameter, ())
    axis = axis_of(axis, x.rank)
    expected = views.replace(x.shape, axis, ceil_div(x.shape[axis], block_size)) if block_size > 0 else (x.shape[axis],)
    require(
        parameter.shape == expected,
        f"a scale or zero point of shape {list(parameter.shape)} does not fit {list(x.shape)}, "
        f"which needs {list(expected)}",
    )
    if block_size <= 0:
        return views.reshape(parameter, expected + (1,) * (x.rank - axis - 1))
    return compute(x.shape, parameter.dtype, lambda *at: parameter[views.replace(at, axis, at[axis] // block_size)])


def to_levels(scaled: Tensor, zero: Tensor | None, dtype: DType, saturate: bool = True) -> Tensor:
    """Rounds what is already divided by the scale, and adds the zero point. NaN becomes the least integer."""
    if is_float(dtype):
        shifted = scaled if zero is None else apply(Expr.__add__, scaled, zero, dtype=np.float32)
        return cast(shifted, dtype, saturate)
    lo, hi = integer_range(dtype)

    def level(value: Expr, offset: Expr) -> Expr:
        shifted = call("round", value) + offset
        return select(shifted > float(lo), minimum(shifted, float(hi)), float(lo))

    return apply(level, scaled, zero or 0, dtype=dtype)


@operator("QuantizeLinear", domain=MICROSOFT)
@operator("QuantizeLinear", 10)
def quantize_linear(
    x: Tensor,
    scale: Tensor,
    zero: Tensor | None = None,
    *,
    axis: int = 1,
    block_size: int = 0,
    output_dtype: int = 0,
    precision: int = 0,
    saturate: int = 1,
) -> Tensor:
    dtype = element_type(output_dtype) if output_dtype else np.dtype(np.uint8) if zero is None else zero.dtype
    require(zero is None or zero.dtype == dtype, f"the zero point must have the type {dtype} of output_dtype")
    working = element_type(precision) if precision else scale.dtype
    working = working if working.name in ("float16", "bfloat16") else np.dtype(np.float32)
    scaled = divide_exactly(cast(x, working), spread(cast(scale, working), x, axis, block_size))
    return to_levels(cast(scaled, working), zero and spread(zero, x, axis, block_size), dtype, bool(saturate))


@operator("DequantizeLinear", domain=MICROSOFT)
@operator("DequantizeLinear", 10)
def dequantize_linear(
    x: Tensor, scale: Tensor, zero: Tensor | None = None, *, axis: int = 1, block_size: int = 0, output_dtype: int = 0
) -> Tensor:
    return apply(
        lambda value, offset, factor: (value if zero is None else value - offset) * factor,
        packed(x, 0),
        0 if zero is None else spread(zero, x, axis, block_size),
        spread(scale, x, axis, block_size),
        dtype=element_type(output_dtype) if output_dtype else scale.dtype,
    )


def _extreme(x: Tensor, combine: Combine) -> Tensor:
    """Rows first, so that many invocations share the work."""
    rows = reduce(x, combine, range(x.rank)[-1:])
    return views.reshape(reduce(rows, combine, range(x.rank)), ())


@operator("DynamicQuantizeLinear", 11)
def dynamic_quantize_linear(x: Tensor) -> tuple[Tensor, Tensor, Tensor]:
    least, most = apply(minimum, _extreme(x, "min"), 0.0), apply(maximum, _extreme(x, "max"), 0.0)
    extent, dtype = most - least, np.dtype(np.uint8)
    step = divide_exactly(extent, constant(255, np.float32))
    scale = apply(lambda value, width: select(width.eq(0.0), 1.0, value), step, extent)
    zero = to_levels(divide_exactly(-least, scale), None, dtype)
    return to_levels(divide_exactly(x, scale), zero, dtype), scale, zero
