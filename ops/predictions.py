"""What the classifiers and regressors of ai.onnx.ml share: their rows, post_transform and labels."""

from __future__ import annotations

from collections.abc import Sequence
from math import sqrt

import numpy as np

from texelrt.glsl.ir import views
from texelrt.glsl.ir.algebra import call, select
from texelrt.glsl.ir.expr import Expr
from texelrt.glsl.ir.kinds import Array
from texelrt.glsl.ir.reduce import reduce
from texelrt.glsl.ir.tensor import Tensor, apply, constant
from texelrt.glsl.kernels import linalg
from texelrt.ops.common import looked_up, require, well_formed
from texelrt.ops.reductions import mapped, position_of_extreme, retyped
from texelrt.ops.softmax import softmax

TRANSFORMS = ("NONE", "SOFTMAX", "LOGISTIC", "SOFTMAX_ZERO", "PROBIT")  # in the order of TreeEnsemble's numbers

_NEARLY_ZERO = 1e-7
_WINITZKI = 0.147


def as_rows(x: Tensor) -> Tensor:
    require(x.rank in (1, 2), f"it takes a row or a matrix, not shape {list(x.shape)}")
    return x if x.rank == 2 else views.reshape(x, (1, x.size))


def float_rows(x: Tensor) -> Tensor:
    return retyped(as_rows(x), np.float32)


def vectors_for(rows: Tensor, values: Sequence[float], count: int, name: str) -> Array:
    """An attribute as `count` vectors, each as long as a row."""
    well_formed(count > 0 and values and len(values) % count == 0, f"{len(values)} {name} do not make {count} vectors")
    length = len(values) // count
    require(rows.shape[1] == length, f"it takes {length} features, and the rows have {rows.shape[1]}")
    return np.array(values, np.float32).reshape(count, length)


def products(rows: Tensor, vectors: Array) -> Tensor:
    """Each row times each vector, by plain arithmetic: an SVM's terms cancel, and matrix units lose digits."""
    return linalg.matmul(rows, constant(vectors.T), exact=True)


def _probit(probability: Expr) -> Expr:
    """By Winitzki's approximation of the inverse of erf, as in onnxruntime and ONNX's reference."""
    centred = 2.0 * probability - 1.0
    log = call("log1p", -centred * centred)
    half = 2 / (np.pi * _WINITZKI) + 0.5 * log
    root = call("sqrt", half * half - log / _WINITZKI)
    size = sqrt(2) * call("sqrt", select(half > 0, -log / _WINITZKI / (root + half), root - half))
    return select(centred < 0, -size, size)


def _softmax_of_nonzero(scores: Tensor) -> Tensor:
    def weight(score: Expr, peak: Expr) -> Expr:
        return select(call("abs", score) <= _NEARLY_ZERO, 0.0, call("exp", score - peak))

    weights = apply(weight, scores, reduce(scores, "max", [1]))
    return weights / reduce(weights, "add", [1])


def transformed(scores: Tensor, transform: str) -> Tensor:
    """Like onnxruntime, on which exporters rely, it leaves a lone column as it is under all but PROBIT."""
    if transform == "PROBIT":
        return apply(_probit, scores)
    if transform == "NONE" or scores.shape[1] == 1:
        return scores
    if transform == "LOGISTIC":
        return mapped("sigmoid", scores)
    return softmax(scores) if transform == "SOFTMAX" else _softmax_of_nonzero(scores)


def of_both_classes(score: Tensor, transform: str, *, is_probability: bool) -> Tensor:
    """Two columns from the second class's one. onnxruntime applies no softmax to them."""
    other = 1.0 - score if is_probability and transform != "LOGISTIC" else -score
    both = views.joined([other, score], 1)
    return both if transform.startswith("SOFTMAX") else transformed(both, transform)


def class_labels(integers: Sequence[int], strings: Sequence[str]) -> Array:
    well_formed(bool(integers) != bool(strings), "it must have class labels, either integers or strings")
    return np.array(strings, object) if strings else np.array(integers, np.int64)


def best_class(scores: Tensor) -> Tensor:
    """The first of the highest, as a column. A NaN wins only in the first place."""
    first = constant(np.arange(scores.shape[1]) == 0)
    ranked = apply(lambda score, kept: select(call("is_nan", score) & ~kept, -np.inf, score), scores, first)
    return position_of_extreme(ranked, "max", 1)


def second_class_above(score: Tensor, threshold: float) -> Tensor:
    return apply(lambda value: value > threshold, score, dtype=np.int32)


def labelled(labels: Array, classes: Tensor) -> Tensor:
    """The label of each row, from a column of classes."""
    return looked_up(labels, views.reshape(classes, classes.shape[:1]))
