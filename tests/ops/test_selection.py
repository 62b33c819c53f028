"""Operators whose output size depends on values."""

import numpy as np
import pytest
from harness import BACKENDS, Session, assert_same, check_model, graph_model, node_model, normal, reference
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra.numpy import array_shapes, arrays
from onnx import helper

import texelrt


@pytest.mark.parametrize("backend", BACKENDS)
def test_the_plan_goes_on_from_the_size_and_not_from_the_values(backend):
    nodes = [
        helper.make_node("Relu", ["x"], ["positive"]),
        helper.make_node("NonZero", ["positive"], ["where"]),
        helper.make_node("Gather", ["positive", "where"], ["found"]),
        helper.make_node("Exp", ["found"], ["y"]),
    ]
    model = graph_model(nodes, {"x": normal(4)}, ["y", "where"])
    with Session(model, backend) as session:
        for x, plans in (
            ([1, -1, 2, 0], 1),
            ([0, 3, -1, 4], 1),
            ([0, 0, 0, -1], 2),
            ([1, 2, 3, 0], 2),
            ([5, 6, 0, 0], 2),
        ):
            feeds = {"x": np.float32(x)}
            assert_same(session.run(None, feeds), reference(model, feeds))
            assert (session.stats().plans_built, session.stats().host_nodes) == (plans, ["NonZero node 'where'"])


def test_constants_fold_and_are_not_reported():
    model, feeds = node_model("NonZero", [np.float32([[0, np.nan], [-0.0, 2]])], constant=[0])
    with Session(model, "fragment") as session:
        assert_same(session.run(None, feeds), [np.array([[0, 1], [1, 1]])])
        assert session.stats().host_nodes == []


def test_a_scalar_has_no_coordinates():
    check_model(*node_model("NonZero", [np.float32(3)]), [np.zeros((0, 1), np.int64)], paths=["fragment"])


@given(arrays(np.float32, array_shapes(max_dims=3, max_side=4), elements=st.integers(-1, 1)), st.data())
def test_unique(x, data):
    axis = data.draw(st.none() | st.integers(-x.ndim, x.ndim - 1))
    model, feeds = node_model("Unique", [x], outputs=4, axis=axis, sorted=data.draw(st.integers(0, 1)))
    check_model(model, feeds, paths=["fragment"])


def test_compress_checks_its_condition():
    x = normal(3, 5)
    check_model(*node_model("Compress", [x, np.array([False, True, False, True])], axis=-1))
    check_model(*node_model("Compress", [x, np.array([False, False])], axis=0), paths=["fragment"])
    with pytest.raises(texelrt.InputError, match=r"Compress node.*beyond the 3"):
        check_model(*node_model("Compress", [x, np.array([False, False, False, True])], axis=0), [])


def test_a_saturated_integer_does_not_reach_the_host_as_another():
    nodes = [helper.make_node("Where", ["flags", "most", "x"], ["mixed"]), helper.make_node("Unique", ["mixed"], ["y"])]
    feeds = {"flags": np.array([True, False]), "x": np.array([1, 2])}
    check_model(graph_model(nodes, feeds, ["y"], {"most": np.array(2**63 - 1)}), feeds)
