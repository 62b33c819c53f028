"""Linear models, support vector machines and CDist."""

import numpy as np
import pytest
from classical import ml_model
from harness import BACKENDS, Session, assert_same, check_model, check_node, normal, reference

import texelrt

X = normal(23, 5)


def numbers(*shape):
    return normal(*shape, seed=1).ravel().tolist()


def check(op_type, x=X, paths=BACKENDS, **attributes):
    check_model(*ml_model(op_type, x, **attributes), paths=paths)


def machine(classes, probabilities=False, kernel="RBF"):
    counts, pairs = [2 + at % 3 for at in range(classes)], classes * (classes - 1) // 2
    attributes = {"vectors_per_class": counts, "support_vectors": numbers(sum(counts), 5), "rho": numbers(pairs)}
    attributes |= {"coefficients": numbers(classes - 1, sum(counts)), "classlabels_ints": range(3, 3 + classes)}
    attributes |= {"prob_a": [-2.5] * pairs, "prob_b": numbers(pairs, 1)} if probabilities else {}
    return attributes | {"kernel_type": kernel, "kernel_params": [0.1, -0.2, 3]}


@pytest.mark.parametrize("transform", ["NONE", "SOFTMAX", "LOGISTIC", "SOFTMAX_ZERO"])
@pytest.mark.parametrize("scores", [1, 3])
def test_linear_models(scores, transform):
    shared = {"coefficients": numbers(scores, 5), "intercepts": numbers(scores), "post_transform": transform}
    check("LinearRegressor", **shared, targets=scores, paths=["compute"])
    check("LinearClassifier", **shared, classlabels_strings=list("abc")[: max(scores, 2)])


def test_integer_features_and_tied_scores():
    x = np.array([[1, 1], [0, 3], [2, -1]])
    check("LinearClassifier", x, coefficients=[1.0, 0, 0, 1, 0, 1], intercepts=[0.0] * 3, classlabels_ints=[7, 8, 9])


@pytest.mark.parametrize("kernel", ["LINEAR", "POLY", "RBF", "SIGMOID"])
def test_kernels(kernel):
    check("SVMClassifier", **machine(4, kernel=kernel))
    supports = {"n_supports": 7, "support_vectors": numbers(7, 5), "coefficients": numbers(7), "rho": [0.3]}
    check("SVMRegressor", **supports, kernel_type=kernel, kernel_params=[0.1, -0.2, 2], paths=["compute"])


@pytest.mark.parametrize("one_class", [0, 1])
def test_a_regressor_without_vectors(one_class):
    check("SVMRegressor", coefficients=numbers(5), rho=[0.3], one_class=one_class, kernel_params=[0.0] * 3)


@pytest.mark.parametrize("transform", ["NONE", "LOGISTIC", "SOFTMAX"])
def test_two_classes(transform):
    check("SVMClassifier", **machine(2), post_transform=transform, paths=["compute"])


@pytest.mark.parametrize("classes", [2, 3])
def test_a_classifier_without_vectors(classes):
    linear = {"coefficients": numbers(classes, 5), "rho": [0.1], "kernel_params": [0.0] * 3}
    check("SVMClassifier", **linear, classlabels_strings=list("abc")[:classes], paths=["compute"])


@pytest.mark.parametrize("backend", BACKENDS)
@pytest.mark.parametrize("classes", [2, 6])
def test_probabilities_for_batches_of_any_size(classes, backend):
    model, _ = ml_model("SVMClassifier", X, **machine(classes, probabilities=True))
    with Session(model, backend) as session:
        for count in (9, 30, 14):
            assert_same(session.run(None, {"in0": normal(count, 5)}), reference(model, {"in0": normal(count, 5)}))
        assert (session.stats().plans_built, session.stats().host_nodes) == (2, [])
        assert [each.shape for each in session.run(None, {"in0": X[:0]})] == [(0,), (0, classes)]


@pytest.mark.parametrize("metric", ["sqeuclidean", "euclidean"])
def test_cdist(metric):
    check_node("CDist", [X, normal(9, 5)], domain="com.microsoft", metric=metric)


@pytest.mark.parametrize(
    ("op_type", "attributes", "error", "message"),
    [
        ("LinearRegressor", {"coefficients": numbers(4)}, texelrt.InputError, "takes 4 features"),
        ("LinearRegressor", {"coefficients": numbers(5), "targets": 2}, texelrt.ModelError, "do not make 2 vectors"),
        ("LinearClassifier", {"coefficients": numbers(5)}, texelrt.ModelError, "class labels"),
        ("SVMClassifier", machine(3) | {"rho": [0.0]}, texelrt.ModelError, "each of 3 pairs"),
        ("SVMClassifier", machine(3) | {"vectors_per_class": [9]}, texelrt.ModelError, "does not fit 3 classes"),
        ("SVMClassifier", machine(3, kernel="CUBIC"), texelrt.UnsupportedError, "kernel_type cannot be 'CUBIC'"),
    ],
)
def test_what_does_not_fit(op_type, attributes, error, message):
    model, feeds = ml_model(op_type, X, **attributes)
    with pytest.raises(error, match=f"node 'out0'.*{message}"), Session(model, "compute") as session:
        session.run(None, feeds)
