"""The support vector machines of ai.onnx.ml, and the distances that they share with CDist."""

from __future__ import annotations

from collections.abc import Sequence
from itertools import pairwise

import numpy as np

from texelrt.glsl.ir import views
from texelrt.glsl.ir.algebra import call, clamp, select
from texelrt.glsl.ir.expr import Expr
from texelrt.glsl.ir.kinds import Array
from texelrt.glsl.ir.loops import repeat
from texelrt.glsl.ir.reduce import reduce, total
from texelrt.glsl.ir.tensor import Tensor, apply, compute, constant
from texelrt.glsl.ir.tracing import Trip, current
from texelrt.ops.choices import refuses_other_than
from texelrt.ops.common import require, well_formed
from texelrt.ops.predictions import (
    TRANSFORMS,
    best_class,
    class_labels,
    float_rows,
    labelled,
    of_both_classes,
    products,
    transformed,
    vectors_for,
)
from texelrt.ops.reductions import mapped
from texelrt.ops.registry import MICROSOFT, ML, operator

_REFUSES = refuses_other_than(kernel_type=("LINEAR", "POLY", "RBF", "SIGMOID"), post_transform=TRANSFORMS)
# libsvm's constants, with which the results are defined.
_LEAST_PROBABILITY, _TOLERANCE, _MOST_SWEEPS = 1e-7, 0.005, 100


def _squared_distances(a: Tensor, b: Tensor) -> Tensor:
    """From differences, since |a|² - 2ab + |b|² loses the distance between near neighbours."""

    def square(i: Expr, j: Expr, feature: Expr) -> Expr:
        difference = a[i, feature] - b[j, feature]
        return difference * difference

    return compute((a.shape[0], b.shape[0]), a.dtype, lambda i, j: total(a.shape[1:], lambda k: square(i, j, k)))


@operator("CDist", domain=MICROSOFT, refuses=refuses_other_than(metric=("sqeuclidean", "euclidean")))
def cdist(a: Tensor, b: Tensor, *, metric: str = "sqeuclidean") -> Tensor:
    fits = a.rank == b.rank == 2 and a.shape[1] == b.shape[1] and a.dtype == b.dtype
    require(fits, "it takes two matrices of one type, with equally long rows")
    squares = _squared_distances(a, b)
    return mapped("sqrt", squares) if metric == "euclidean" else squares


def _similarities(rows: Tensor, vectors: Array, kernel: str, parameters: Sequence[float]) -> Tensor:
    well_formed(len(parameters) in (0, 3), "kernel_params must be gamma, coef0 and degree")
    gamma, offset, degree = parameters or (0.0, 0.0, 0.0)
    if kernel == "RBF":
        return mapped("exp", _squared_distances(rows, constant(vectors)) * -gamma)
    dots = products(rows, vectors)
    if kernel == "POLY":
        return apply(lambda dot: call("pow", gamma * dot + offset, degree), dots)
    return mapped("tanh", dots * gamma + offset) if kernel == "SIGMOID" else dots


@operator("SVMRegressor", domain=ML, refuses=_REFUSES)
def svm_regressor(
    x: Tensor,
    *,
    coefficients: Sequence[float] = (),
    kernel_params: Sequence[float] = (),
    kernel_type: str = "LINEAR",
    n_supports: int = 0,
    one_class: int = 0,
    post_transform: str = "NONE",
    rho: Sequence[float] = (),
    support_vectors: Sequence[float] = (),
) -> Tensor:
    well_formed(rho, "it has no rho")
    rows = float_rows(x)
    if n_supports:
        well_formed(
            len(coefficients) == n_supports, f"{len(coefficients)} coefficients do not fit {n_supports} vectors"
        )
        vectors = vectors_for(rows, support_vectors, n_supports, "support_vectors")
        rows = _similarities(rows, vectors, kernel_type, kernel_params)
    scores = products(rows, vectors_for(rows, coefficients, 1, "coefficients")) + rho[0]
    if one_class:
        return apply(lambda score: select(score > 0, 1.0, -1.0), scores)
    return transformed(scores, post_transform)


def _pair_numbers(classes: int) -> Array:
    """For two classes in either order, which of the one-against-one decisions is theirs."""
    numbers = np.zeros((classes, classes), np.int32)
    numbers[np.triu_indices(classes, 1)] = np.arange(classes * (classes - 1) // 2)
    return numbers + numbers.T


def _pair_weights(coefficients: Sequence[float], counts: Sequence[int]) -> Array:
    """[pairs, vectors]. A vector has a coefficient against each class but its own."""
    classes, vectors = len(counts), sum(counts)
    well_formed(
        len(coefficients) == (classes - 1) * vectors, f"{len(coefficients)} coefficients do not fit its vectors"
    )
    current().check_host_bytes(2 * classes * classes * vectors, "the coefficients of its pairs of classes")
    against, pairs = np.reshape(coefficients, (classes - 1, vectors)), _pair_numbers(classes)
    weights = np.zeros((classes * (classes - 1) // 2, vectors), np.float32)
    for own, (start, end) in enumerate(pairwise(np.cumsum([0, *counts]))):
        weights[np.delete(pairs[own], own), start:end] = against[:, start:end]
    return weights


def _votes(decisions: Tensor, classes: int) -> Tensor:
    """A positive decision is for the earlier class of its pair."""
    pairs = constant(_pair_numbers(classes))

    def wins(row: Expr, own: Expr, other: Expr) -> Expr:
        return own.ne(other) & (decisions[row, pairs[own, other]] > 0).eq(own < other)

    shape = (decisions.shape[0], classes)
    return compute(shape, np.float32, lambda row, own: total([classes], lambda other: wins(row, own, other)))


def _coupling_matrices(odds: Tensor, classes: int) -> Tensor:
    """Q of Wu, Lin and Weng's second method, from the probability of the earlier class in each pair."""
    pairs = constant(_pair_numbers(classes))

    def beats(row: Expr, own: Expr, other: Expr) -> Expr:
        earlier = odds[row, pairs[own, other]]
        return select(own.eq(other), 0.0, select(own < other, earlier, 1.0 - earlier))

    def losses(row: Expr, own: Expr) -> Expr:
        return total([classes], lambda other: beats(row, other, own) * beats(row, other, own))

    diagonal = compute((odds.shape[0], classes), np.float32, losses)
    return compute(
        (odds.shape[0], classes, classes),
        np.float32,
        lambda row, i, j: select(i.eq(j), diagonal[row, i], -beats(row, i, j) * beats(row, j, i)),
    )


def _coupled(q: Tensor) -> Tensor:
    """The probabilities p that minimise pQp. It stops early, and takes libsvm's steps so as to stop at the same p."""
    shape = rows, classes = q.shape[:2]

    def slopes_and_mean(p: Tensor) -> tuple[Tensor, Tensor]:
        slopes = compute(shape, np.float32, lambda row, i: total([classes], lambda j: q[row, i, j] * p[row, j]))
        return slopes, reduce(p * slopes, "add", [1])

    def sweep(_: int, state: list[Tensor]) -> Trip:
        slopes, mean = slopes_and_mean(state[0])
        is_off = apply(lambda error: call("abs", error) >= _TOLERANCE / classes, slopes - mean, dtype=np.bool_)
        unsettled = reduce(is_off, "max", [1])

        def step(moved: int, inner: list[Tensor]) -> Trip:
            p, goes_on = inner
            slopes, mean = slopes_and_mean(p)

            def element(row: Expr, i: Expr) -> Expr:
                change = select(goes_on[row, 0], (mean[row, 0] - slopes[row, moved]) / q[row, moved, moved], 0.0)
                return (p[row, i] + select(i.eq(moved), change, 0.0)) / (1.0 + change)

            return Trip([compute(shape, np.float32, element), goes_on])

        (p, unsettled), _scanned = repeat(step, [state[0], unsettled], classes)
        return Trip([p], going=reduce(unsettled, "max", [0]))

    even = views.full(shape, 1 / classes, np.float32)
    return repeat(sweep, [even], _MOST_SWEEPS)[0][0] if rows else even


def _linear_classes(scores: Tensor, coefficients: Sequence[float], has_probabilities: bool) -> Tensor:
    """Of two classes, onnxruntime takes the second whenever the higher score passes a threshold."""
    if scores.shape[1] != 2 or has_probabilities:
        return best_class(scores)
    peaks, are_positive = reduce(scores, "max", [1]), min(coefficients) >= 0
    return apply(
        lambda best, peak: select(peak >= 0.5 if are_positive else peak > 0, 1, best), best_class(scores), peaks
    )


@operator("SVMClassifier", domain=ML, refuses=_REFUSES)
def svm_classifier(
    x: Tensor,
    *,
    classlabels_ints: Sequence[int] = (),
    classlabels_strings: Sequence[str] = (),
    coefficients: Sequence[float] = (),
    kernel_params: Sequence[float] = (),
    kernel_type: str = "LINEAR",
    post_transform: str = "NONE",
    prob_a: Sequence[float] = (),
    prob_b: Sequence[float] = (),
    rho: Sequence[float] = (),
    support_vectors: Sequence[float] = (),
    vectors_per_class: Sequence[int] = (),
) -> tuple[Tensor, Tensor]:
    labels, rows = class_labels(classlabels_ints, classlabels_strings), float_rows(x)
    classes, pairs = len(labels), len(labels) * (len(labels) - 1) // 2
    well_formed(rho, "it has no rho")
    if not any(vectors_per_class):
        scores = products(rows, vectors_for(rows, coefficients, classes, "coefficients")) + rho[0]
        chosen = _linear_classes(scores, coefficients, bool(prob_a))
        return labelled(labels, chosen), transformed(scores, post_transform)
    fits = len(vectors_per_class) == classes > 1 and min(vectors_per_class) >= 0
    well_formed(fits, f"vectors_per_class does not fit {classes} classes")
    fits = len(rho) == pairs and len(prob_a) == len(prob_b) in (0, pairs)
    well_formed(fits, f"rho, prob_a and prob_b must have an entry for each of {pairs} pairs of classes")
    vectors = vectors_for(rows, support_vectors, sum(vectors_per_class), "support_vectors")
    similarities = _similarities(rows, vectors, kernel_type, kernel_params)
    scores = products(similarities, _pair_weights(coefficients, vectors_per_class)) + constant(rho, np.float32)
    winners = labelled(labels, best_class(_votes(scores, classes)))
    if prob_a:
        odds = mapped("sigmoid", -(scores * constant(prob_a, np.float32) + constant(prob_b, np.float32)))
        odds = apply(lambda value: clamp(value, _LEAST_PROBABILITY, 1 - _LEAST_PROBABILITY), odds)
        scores = _coupled(_coupling_matrices(odds, classes))
    elif classes == 2:
        return winners, of_both_classes(scores, post_transform, is_probability=post_transform != "NONE")
    return winners, transformed(scores, post_transform)
