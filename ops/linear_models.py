"""The linear models of ai.onnx.ml."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from texelrt.glsl.ir.tensor import Tensor, constant
from texelrt.ops.choices import refuses_other_than
from texelrt.ops.common import well_formed
from texelrt.ops.predictions import (
    TRANSFORMS,
    as_rows,
    best_class,
    class_labels,
    float_rows,
    labelled,
    of_both_classes,
    products,
    second_class_above,
    transformed,
    vectors_for,
)
from texelrt.ops.registry import ML, operator


def _scores(x: Tensor, coefficients: Sequence[float], intercepts: Sequence[float], count: int) -> Tensor:
    well_formed(len(intercepts) in (0, count), f"{len(intercepts)} intercepts do not fit {count} scores")
    rows = float_rows(x)
    scores = products(rows, vectors_for(rows, coefficients, count, "coefficients"))
    return scores + constant(intercepts, np.float32) if intercepts else scores


@operator("LinearRegressor", domain=ML, refuses=refuses_other_than(post_transform=TRANSFORMS))
def linear_regressor(
    x: Tensor,
    *,
    coefficients: Sequence[float] = (),
    intercepts: Sequence[float] = (),
    post_transform: str = "NONE",
    targets: int = 1,
) -> Tensor:
    return transformed(_scores(x, coefficients, intercepts, targets), post_transform)


@operator("LinearClassifier", domain=ML, refuses=refuses_other_than(post_transform=TRANSFORMS))
def linear_classifier(
    x: Tensor,
    *,
    coefficients: Sequence[float],
    classlabels_ints: Sequence[int] = (),
    classlabels_strings: Sequence[str] = (),
    intercepts: Sequence[float] = (),
    multi_class: int = 0,
    post_transform: str = "NONE",
) -> tuple[Tensor, Tensor]:
    """`multi_class` tells only how it was trained."""
    labels = class_labels(classlabels_ints, classlabels_strings)
    has_one_score = len(labels) == 2 and (len(intercepts) == 1 or len(coefficients) == as_rows(x).shape[1])
    scores = _scores(x, coefficients, intercepts, len(intercepts) or (1 if has_one_score else len(labels)))
    if len(labels) == 2 and scores.shape[1] == 1:
        chosen = second_class_above(scores, 0.0)
        return labelled(labels, chosen), of_both_classes(scores, post_transform, is_probability=True)
    well_formed(scores.shape[1] == len(labels), f"{scores.shape[1]} scores do not fit {len(labels)} classes")
    return labelled(labels, best_class(scores)), transformed(scores, post_transform)
