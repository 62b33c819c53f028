"""Reading and writing at positions that a tensor gives."""

import numpy as np
import pytest
from harness import BACKENDS, Session, check_node, graph_model, normal
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra.numpy import array_shapes
from onnx import helper

import texelrt

SHAPES = array_shapes(min_dims=1, max_dims=3, max_side=6)
INDEX_SHAPES = array_shapes(min_dims=0, max_dims=2, max_side=4)
CONSTANT = st.sampled_from([(), (1,), (0,)])
REDUCTIONS = st.sampled_from(["none", "add", "mul", "min", "max"])


def indices_into(extents, shape):
    return np.asarray(np.random.default_rng(0).integers(np.negative(extents), extents, shape))


def element_indices(data, shape):
    axis = data.draw(st.integers(0, len(shape) - 1))
    sizes = [data.draw(st.integers(1, 7 if at == axis else size)) for at, size in enumerate(shape)]
    return axis, indices_into(shape[axis], sizes)


@given(st.data(), SHAPES, INDEX_SHAPES, CONSTANT)
def test_gather(data, shape, index_shape, constant):
    axis = data.draw(st.integers(-len(shape), len(shape) - 1))
    check_node("Gather", [normal(*shape), indices_into(shape[axis], index_shape)], axis=axis, constant=constant)


@given(st.data(), SHAPES, CONSTANT)
def test_gather_elements(data, shape, constant):
    axis, indices = element_indices(data, shape)
    check_node("GatherElements", [normal(*shape), indices.astype(np.int32)], axis=axis, constant=constant)


@given(st.data(), SHAPES, INDEX_SHAPES)
def test_gather_nd(data, shape, index_shape):
    batch = data.draw(st.integers(0, len(shape) - 1))
    extents = shape[batch : data.draw(st.integers(batch + 1, len(shape)))]
    indices = indices_into(extents, (*shape[:batch], *index_shape, len(extents)))
    check_node("GatherND", [normal(*shape), indices], batch_dims=batch)


@given(st.data(), SHAPES, REDUCTIONS, CONSTANT)
def test_scatter_elements(data, shape, reduction, constant):
    axis, indices = element_indices(data, shape)
    inputs = [normal(*shape), indices, normal(*indices.shape, seed=1)]
    check_node("ScatterElements", inputs, axis=axis, reduction=reduction, constant=constant)


@given(st.data(), SHAPES, INDEX_SHAPES, REDUCTIONS, CONSTANT)
def test_scatter_nd(data, shape, index_shape, reduction, constant):
    depth = data.draw(st.integers(1, len(shape)))
    indices = indices_into(shape[:depth], (*index_shape, depth))
    inputs = [normal(*shape), indices, normal(*index_shape, *shape[depth:], seed=1)]
    check_node("ScatterND", inputs, reduction=reduction, constant=constant)


@pytest.mark.parametrize("constant", [(), (1,)])
@pytest.mark.parametrize("reduction", ["none", "add"])
def test_many_updates_are_sorted(constant, reduction):
    indices = indices_into(9000, (1000, 1))
    indices[::3] = 17
    data, updates = indices_into(99, (9000, 2)).astype(np.int32), indices_into(99, (1000, 2)).astype(np.int32)
    expected = data.copy()
    for index, update in zip(indices[:, 0], updates):
        expected[index] = update + (expected[index] if reduction == "add" else 0)
    check_node("ScatterND", [data, indices, updates], expected=[expected], reduction=reduction, constant=constant)


def test_an_integer_mean_rounds_down_and_does_not_wrap():
    inputs = [np.int8([127, -2, 5]), np.int64([0, 1, 0]), np.int8([127, -1, 124])]
    check_node("ScatterElements", inputs, expected=[np.int8([126, -2, 5])], opset=29, reduction="mean")


def test_no_indices():
    check_node("Gather", [normal(3, 2), np.zeros(0, np.int64)])
    check_node("ScatterND", [normal(3, 2), np.zeros((0, 1), np.int64), normal(0, 2)])


@pytest.mark.parametrize(("mode", "starts"), [("linear", [0, 3]), ("circular", [4, 13])])
def test_tensor_scatter(mode, starts):
    cache, update = normal(2, 3, 5, 4), normal(2, 3, 2, 4)
    expected = cache.copy()
    for item, start in enumerate(starts):
        expected[item][:, (start + np.arange(2)) % 5] = update[item]
    check_node("TensorScatter", [cache, update, np.int64(starts)], expected=[expected], opset=24, mode=mode)


def test_one_hot_and_reverse_sequence():
    check_node("OneHot", [np.int64([[0, -1], [4, -5], [2, -4]]), np.int64(4), np.float32([-1, 3])], axis=1)
    check_node("ReverseSequence", [normal(5, 3, 2), np.int64([5, 1, 3])])


@pytest.mark.parametrize("backend", BACKENDS)
@pytest.mark.parametrize("source", ["Identity", "Abs"])
@pytest.mark.parametrize(
    ("name", "updates"), [("Gather", None), ("GatherND", None), ("ScatterElements", (1, 2)), ("ScatterND", (1,))]
)
def test_an_index_out_of_range_is_an_error_whether_fed_or_computed(backend, source, name, updates):
    feeds = {"x": normal(3, 4), "i": np.int64([[2, 1]])} | ({"u": normal(*updates)} if updates else {})
    nodes = [
        helper.make_node(source, ["i"], ["j"]),
        helper.make_node(name, ["x", "j", "u"][: len(feeds)], ["y"], "here"),
    ]
    with Session(graph_model(nodes, feeds, ["y"]), backend) as session:
        first = session.run(None, feeds)
        with pytest.raises(texelrt.InputError, match=r"here.*out of range"):
            session.run(None, feeds | {"i": np.int64([[3, 1]])})
        np.testing.assert_array_equal(session.run(None, feeds), first)


def test_a_constant_index_out_of_range_is_an_error():
    with pytest.raises(texelrt.TexelError, match=r"Gather node.*out of range"):
        check_node("Gather", [normal(3), np.int64(-4)], constant=[1], expected=[])
