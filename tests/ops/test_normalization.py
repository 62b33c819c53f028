import numpy as np
import pytest
from harness import BACKENDS, Session, check_model, check_node, graph_model, node_model, normal
from hypothesis import given
from hypothesis import strategies as st
from onnx import helper

import texelrt


def statistics(*shape):
    return [normal(*shape, seed=1), normal(*shape, seed=2), normal(*shape, seed=3), np.abs(normal(*shape, seed=4))]


@pytest.mark.parametrize(("shape", "constant"), [((2, 5, 3, 3), [1, 2, 3, 4]), ((3, 6), [])])
def test_batch_normalization(shape, constant):
    check_node("BatchNormalization", [normal(*shape), *statistics(shape[1])], constant=constant, epsilon=0.01)


def test_batch_normalization_in_training():
    check_node("BatchNormalization", [normal(3, 5, 4), *statistics(5)], outputs=3, training_mode=1, momentum=0.7)


def test_batch_normalization_of_each_position():
    check_node("BatchNormalization", [normal(2, 3, 4), *statistics(3, 4)], spatial=0, opset=7)


@pytest.mark.parametrize("backend", BACKENDS)
def test_batch_normalization_adds_no_pass_to_a_convolution(backend):
    feeds, constants = {"x": normal(1, 4, 8, 8)}, dict(zip("wsbmv", [normal(8, 4, 3, 3), *statistics(8)]))
    nodes = [helper.make_node("Conv", ["x", "w"], ["c"]), helper.make_node("BatchNormalization", list("csbmv"), ["y"])]
    passes = []
    for model in (graph_model(nodes[:1], feeds, ["c"], constants), graph_model(nodes, feeds, ["y"], constants)):
        with Session(model, backend) as session:
            session.run(None, feeds)
            passes.append(session.stats().passes)
    assert passes[0] == passes[1]


@given(st.lists(st.integers(2, 7), min_size=1, max_size=4), st.booleans(), st.sampled_from([1, 3]), st.data())
def test_generated_layer_normalization(shape, biased, outputs, data):
    axis = data.draw(st.integers(-len(shape), len(shape) - 1))
    parameters = statistics(*shape[axis:])[: 1 + biased]
    check_node("LayerNormalization", [normal(*shape), *parameters], axis=axis, outputs=outputs, atol=1e-4)


def test_layer_normalization_is_one_pass_on_the_compute_path():
    model, feeds = node_model("LayerNormalization", [normal(6, 64), *statistics(64)[:2]], constant=[1, 2])
    with Session(model, "compute") as session:
        session.run(None, feeds)
        assert session.stats().passes == 1


def test_a_large_mean_does_not_cancel_the_variance():
    signs = np.tile(np.float32([1, -1]), (2, 8))
    check_node("LayerNormalization", [signs + 10_000, np.ones(16, np.float32)], expected=[signs])


@pytest.mark.parametrize("constant", [[], [0, 1, 2]])
def test_squares_do_not_overflow_half_precision(constant):
    signs = np.tile(np.float16([1, -1]), (1, 1, 32))
    inputs = [signs * 400, np.float16([1]), np.float16([0])]
    check_node("InstanceNormalization", inputs, constant=constant, expected=[signs])


@pytest.mark.parametrize(
    ("name", "parameters", "attributes"),
    [
        ("InstanceNormalization", statistics(6)[:2], {}),
        ("GroupNormalization", statistics(6)[:2], {"num_groups": 2}),
        ("RMSNormalization", statistics(3, 5)[:1], {"axis": 2, "opset": 23}),
        ("MeanVarianceNormalization", [], {}),
        ("LpNormalization", [], {"axis": 1, "p": 1}),
        ("LRN", [], {"size": 3, "alpha": 0.5, "beta": 0.6, "bias": 2.0}),
    ],
)
def test_other_normalizations(name, parameters, attributes):
    check_node(name, [normal(2, 6, 3, 5), *parameters], **attributes)


def test_a_zero_row_stays_zero():
    check_model(*node_model("LpNormalization", [np.float32([[0, 0], [3, 4]])]))


def test_a_scale_that_does_not_fit_is_an_error():
    with pytest.raises(texelrt.TexelError, match="does not fit"):
        check_node("InstanceNormalization", [normal(1, 3, 4), normal(1), normal(3)], expected=[])
