"""Random operators. Bounds on statistics are five standard errors wide, and the draws are seeded."""

import numpy as np
import pytest
from harness import BACKENDS, Session, check_node, graph_model, node_model, normal
from onnx import helper

import texelrt

COUNT = 40_000
SLACK = 5 / COUNT**0.5


def runs(model, feeds, backend, count=1):
    with Session(model, backend) as session:
        return [session.run(None, feeds) for _ in range(count)]


def drawn(name, inputs, backend, **node):
    return runs(*node_model(name, inputs, **node), backend)[0]


@pytest.mark.parametrize("backend", BACKENDS)
def test_distributions(backend):
    (uniform,) = drawn("RandomUniform", [], backend, shape=[COUNT], low=2.0, high=3.0, seed=1.0)
    assert uniform.min() >= 2 and uniform.max() < 3
    assert np.abs(np.sort(uniform) - np.linspace(2, 3, COUNT)).max() < SLACK / 2
    assert abs(np.corrcoef(uniform[1:], uniform[:-1])[0, 1]) < SLACK

    (gaussian,) = drawn(
        "RandomNormalLike", [np.zeros(COUNT, np.int32)], backend, dtype=1, mean=3.0, scale=2.0, seed=1.0
    )
    standard = (gaussian - 3) / 2
    assert abs(standard.mean()) < SLACK and abs(standard.std() - 1) < SLACK
    assert abs((np.abs(standard) < 1).mean() - 0.6827) < SLACK / 2

    (flips,) = drawn("Bernoulli", [np.tile(np.float32([0, 0.3, 1]), (COUNT, 1))], backend, dtype=9, seed=1.0)
    assert not flips[:, 0].any() and flips[:, 2].all() and abs(flips[:, 1].mean() - 0.3) < SLACK / 2

    logits = np.float32([[0, -np.inf, np.log(3), -np.inf], [-np.inf, 500, 500, 500]])
    (classes,) = drawn("Multinomial", [logits], backend, sample_size=COUNT, seed=1.0)
    shares = np.array([np.bincount(row, minlength=4) for row in classes]) / COUNT
    np.testing.assert_allclose(shares, [[0.25, 0, 0.75, 0], [0, 1 / 3, 1 / 3, 1 / 3]], atol=SLACK / 2)
    assert not shares[np.isinf(logits)].any()


def test_rounding_to_float16_stays_below_the_upper_bound():
    (values,) = drawn("RandomUniformLike", [np.zeros(COUNT, np.float16)], "fragment", seed=1.0)
    assert values.dtype == np.float16 and 0.99 < values.max() < 1


def test_a_seed_repeats_the_sequence_of_runs_on_both_paths():
    model, _ = node_model("RandomUniform", [], shape=[8], seed=5.0)
    first, second = (runs(model, {}, backend, 3) for backend in ("fragment", "compute"))
    np.testing.assert_array_equal(first, second)
    assert len(np.unique(first)) == 24


def test_without_a_seed_sessions_and_nodes_differ():
    model = graph_model([helper.make_node("RandomUniform", [], [name], shape=[4]) for name in "ab"], {}, "ab")
    draws = [tuple(values) for _ in range(2) for values in runs(model, {}, "fragment")[0]]
    assert len(set(draws)) == 4


def test_dropout_passes_values_through_unless_training():
    x = normal(3, 4)
    check_node("Dropout", [x, np.float32(0.4)], outputs=2)
    check_node("Dropout", [x], opset=7, ratio=0.2)


@pytest.mark.parametrize("backend", BACKENDS)
def test_dropout_in_training(backend):
    x = normal(COUNT)
    y, mask = drawn("Dropout", [x, np.float32(0.75), np.True_], backend, outputs=2, seed=3)
    np.testing.assert_allclose(y, x * mask * 4, rtol=1e-6)
    assert abs(mask.mean() - 0.25) < SLACK / 2
    with pytest.raises(texelrt.InputError, match=r"Dropout node.*ratio"):
        drawn("Dropout", [x, np.float32(1), np.True_], backend)
