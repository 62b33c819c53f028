"""The numeric preprocessing operators of ai.onnx.ml."""

from __future__ import annotations

from collections.abc import Sequence
from math import prod

import numpy as np

from texelrt.glsl.ir import faults, views
from texelrt.glsl.ir.algebra import lift, select
from texelrt.glsl.ir.kinds import INDEX, is_float
from texelrt.glsl.ir.reduce import reduce
from texelrt.glsl.ir.tensor import Tensor, apply, compute, constant
from texelrt.glsl.ir.tracing import Message
from texelrt.ops.choices import refuses_other_than
from texelrt.ops.common import moves_elements, require, well_formed
from texelrt.ops.normalization import divided_unless_zero, lp_normalization
from texelrt.ops.reductions import retyped, same_value, widened
from texelrt.ops.registry import ML, operator


@operator("Binarizer", domain=ML)
def binarizer(x: Tensor, *, threshold: float = 0.0) -> Tensor:
    return apply(lambda value: value > threshold, x)


@operator("ArrayFeatureExtractor", domain=ML)
@moves_elements
def array_feature_extractor(x: Tensor, indices: Tensor) -> Tensor:
    require(x.rank, "a scalar has no features")
    faults.check_range(indices, 0, x.shape[-1] - 1, Message("an index is outside {} features", x.shape[-1:]))
    rows, chosen = views.reshape(x, (*(x.shape[:-1] or (1,)), x.shape[-1])), views.reshape(indices, (indices.size,))
    return compute((*rows.shape[:-1], chosen.size), x.dtype, lambda *at: rows[(*at[:-1], chosen[at[-1]].to(INDEX))])


@operator("Scaler", domain=ML)
def scaler(x: Tensor, *, offset: Sequence[float] = (0.0,), scale: Sequence[float] = (1.0,)) -> Tensor:
    fits = x.rank and all(len(each) in (1, x.shape[-1]) for each in (offset, scale))
    require(fits, f"its attributes do not fit {list(x.shape)}")
    return retyped((widened(x) - constant(offset, np.float32)) * constant(scale, np.float32), np.float32)


@operator("Imputer", domain=ML)
def imputer(
    x: Tensor,
    *,
    imputed_value_floats: Sequence[float] = (),
    imputed_value_int64s: Sequence[int] = (),
    replaced_value_float: float = 0.0,
    replaced_value_int64: int = 0,
) -> Tensor:
    of_floats = is_float(x.dtype)
    imputed = imputed_value_floats if of_floats else imputed_value_int64s
    well_formed(imputed, f"it has no imputed values for {x.dtype}")
    require(x.rank and len(imputed) in (1, x.shape[-1]), f"{len(imputed)} imputed values do not fit {list(x.shape)}")
    replaced = lift(replaced_value_float if of_floats else replaced_value_int64)
    return apply(lambda value, fill: select(same_value(value, replaced), fill, value), x, constant(imputed, x.dtype))


@operator("FeatureVectorizer", domain=ML)
def feature_vectorizer(*inputs: Tensor, inputdimensions: Sequence[int] = ()) -> Tensor:
    """Each input's rows are cut, or padded with zeros, to its dimension."""
    fits = len(inputdimensions) == len(inputs) and min(inputdimensions) >= 0
    well_formed(fits, f"inputdimensions must have a size for each of {len(inputs)} inputs")
    parts = []
    for x, width in zip(inputs, inputdimensions):
        rows = views.reshape(retyped(x, np.float32), (x.shape[0], prod(x.shape[1:])) if x.rank > 1 else (1, x.size))
        parts.append(views.pad(rows, (0, 0), (0, width - rows.shape[1])))
    return views.concat(parts, 1)


@operator("Normalizer", domain=ML, refuses=refuses_other_than(norm=("MAX", "L1", "L2")))
def normalizer(x: Tensor, *, norm: str = "MAX") -> Tensor:
    require(x.rank in (1, 2), f"it takes a row or a matrix, not shape {list(x.shape)}")
    values = retyped(x, np.float32)
    if norm == "MAX":
        return divided_unless_zero(values, reduce(values, "max", [x.rank - 1]))
    return lp_normalization(values, p=1 if norm == "L1" else 2)
