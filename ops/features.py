"""The numeric preprocessing operators of ai.onnx.ml."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from texelrt.glsl.ir import faults, views
from texelrt.glsl.ir.kinds import INDEX
from texelrt.glsl.ir.reduce import reduce
from texelrt.glsl.ir.tensor import Tensor, apply, compute, constant
from texelrt.glsl.ir.tracing import Message
from texelrt.ops.choices import refuses_other_than
from texelrt.ops.common import require
from texelrt.ops.normalization import divided_unless_zero, lp_normalization
from texelrt.ops.reductions import retyped
from texelrt.ops.registry import operator

_ML = "ai.onnx.ml"


@operator("Binarizer", domain=_ML)
def binarizer(x: Tensor, *, threshold: float = 0.0) -> Tensor:
    return apply(lambda value: value > threshold, x)


@operator("ArrayFeatureExtractor", domain=_ML)
def array_feature_extractor(x: Tensor, indices: Tensor) -> Tensor:
    require(x.rank, "a scalar has no features")
    faults.check_range(indices, 0, x.shape[-1] - 1, Message("an index is outside {} features", x.shape[-1:]))
    rows, chosen = views.reshape(x, (*(x.shape[:-1] or (1,)), x.shape[-1])), views.reshape(indices, (indices.size,))
    return compute((*rows.shape[:-1], chosen.size), x.dtype, lambda *at: rows[(*at[:-1], chosen[at[-1]].to(INDEX))])


@operator("Scaler", domain=_ML)
def scaler(x: Tensor, *, offset: Sequence[float] = (0.0,), scale: Sequence[float] = (1.0,)) -> Tensor:
    fits = x.rank and all(len(each) in (1, x.shape[-1]) for each in (offset, scale))
    require(fits, f"its attributes do not fit {list(x.shape)}")
    return (retyped(x, np.float32) - constant(offset, np.float32)) * constant(scale, np.float32)


@operator("Normalizer", domain=_ML, refuses=refuses_other_than(norm=("MAX", "L1", "L2")))
def normalizer(x: Tensor, *, norm: str = "MAX") -> Tensor:
    require(x.rank in (1, 2), f"it takes a row or a matrix, not shape {list(x.shape)}")
    values = retyped(x, np.float32)
    if norm == "MAX":
        return divided_unless_zero(values, reduce(values, "max", [x.rank - 1]))
    return lp_normalization(values, p=1 if norm == "L1" else 2)
