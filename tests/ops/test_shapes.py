"""Constants, and operators that rearrange, cut and pad."""

import numpy as np
import pytest
from harness import BACKENDS, Session, check_model, check_node, graph_model, node_model, normal
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra.numpy import array_shapes
from onnx import helper, numpy_helper

import texelrt

SHAPES = array_shapes(min_dims=1, max_dims=4, max_side=6)
TYPES = st.sampled_from(["f4", "i8", "u1"])
MOST, LEAST = 2**63 - 1, -(2**63)


def counting(shape, dtype="f4"):
    return np.arange(1, np.prod(shape, dtype=int) + 1).reshape(shape).astype(dtype)


def ints(*values):
    return np.array(values, np.int64)


@given(st.data(), SHAPES, TYPES)
def test_transpose_then_reshape(data, shape, dtype):
    perm, sizes = data.draw(st.permutations(range(len(shape)))), data.draw(st.permutations(shape))
    nodes = [helper.make_node("Transpose", ["x"], ["t"], perm=perm), helper.make_node("Reshape", ["t", "s"], ["y"])]
    feeds = {"x": counting(shape, dtype)}
    check_model(graph_model(nodes, feeds, ["y"], {"s": ints(*sizes[:-1], -1)}), feeds)


@given(st.data(), SHAPES)
def test_slice(data, shape):
    axes = data.draw(st.lists(st.integers(-len(shape), -1), min_size=1, unique=True))
    starts, ends, steps = (
        ints(*[data.draw(st.sampled_from(choices)) for _ in axes])
        for choices in ([0, 1, -1, -2, 9, -9], [MOST, LEAST, 3, -1, -4], [1, 2, -1, -3])
    )
    ends[(steps < 0) & (ends == MOST)] = LEAST  # onnxruntime reads this pair as "to the start"
    check_node(
        "Slice",
        [counting(shape), starts, ends, ints(*axes), steps],
        constant=data.draw(st.sampled_from([(), (1, 2, 3, 4)])),
    )


@given(st.data(), SHAPES, st.lists(st.integers(0, 5), min_size=1, max_size=9))
def test_concat(data, shape, sizes):
    axis = data.draw(st.integers(0, len(shape) - 1))
    parts = [normal(*shape[:axis], size, *shape[axis + 1 :], seed=seed) for seed, size in enumerate(sizes)]
    check_node("Concat", parts, axis=axis - len(shape), constant=[1])


@given(st.data(), SHAPES, st.sampled_from(["constant", "edge", "reflect", "wrap"]))
def test_pad_by_any_amount(data, shape, mode):
    x = counting(shape)
    pads = np.array([[data.draw(st.integers(0, 7)) for _ in shape] for _ in range(2)], np.int64)
    expected = np.pad(x, pads.T, mode, **({"constant_values": 2.5} if mode == "constant" else {}))
    check_node("Pad", [x, pads.ravel(), np.float32(2.5)], constant=[1], expected=[expected], mode=mode)


X = counting((2, 8, 4, 6))
WORDS = np.array([["a", "bb", ""], ["ç", "d", "e"]], object)
EXAMPLES = [
    ("Reshape", [X, ints(0, -1, 3)], {}),
    ("Reshape", [normal(0, 6), ints(0, -1, 2)], {"expected": [normal(0, 3, 2)]}),
    ("Reshape", [normal(0, 6), ints(3, 0)], {"allowzero": 1}),
    ("Flatten", [X], {"axis": -1}),
    ("Flatten", [X], {"axis": 0}),
    ("Squeeze", [normal(1, 3, 1)], {}),
    ("Squeeze", [normal(1, 3, 1)], {"axes": [-1], "opset": 11}),
    ("Unsqueeze", [normal(3), ints(-1, 0)], {}),
    ("Expand", [normal(3, 1), ints(2, 1, 5)], {}),
    ("Tile", [normal(2, 3), ints(3, 2)], {}),
    ("Tile", [normal(2, 3), ints(0, 2)], {}),
    ("Split", [X], {"axis": 1, "num_outputs": 3, "outputs": 3}),
    ("Split", [X], {"axis": -1, "split": [1, 0, 5], "outputs": 3, "opset": 11}),
    ("Slice", [X], {"starts": [1], "ends": [MOST], "axes": [3], "opset": 9}),
    ("Pad", [X], {"pads": [0, -1, 1, 0, 0, 2, -2, 1], "value": 1.5, "opset": 10}),
    ("Pad", [X, ints(-1, 2), None, ints(-1)], {"mode": "reflect"}),
    ("DepthToSpace", [X], {"blocksize": 2}),
    ("DepthToSpace", [X], {"blocksize": 2, "mode": "CRD"}),
    ("SpaceToDepth", [X], {"blocksize": 2}),
    ("CenterCropPad", [X, ints(7, 3)], {"axes": [2, -1]}),
    ("Trilu", [X, np.int64(-1)], {}),
    ("Trilu", [X], {"upper": 0}),
    ("EyeLike", [normal(3, 5)], {"k": 1, "dtype": 7}),
    ("Shape", [X], {"start": -3, "end": 9}),
    ("Size", [X], {}),
    ("ConstantOfShape", [ints(2, 3)], {"value": numpy_helper.from_array(ints(MOST))}),
    ("ConstantOfShape", [ints()], {}),
    ("Range", [np.int64(10), np.int64(-3), np.int64(-4)], {}),
    ("Range", [np.float32(0), np.float32(1), np.float32(0.1)], {}),
    ("Range", [np.int32(3), np.int32(3), np.int32(1)], {}),
    ("Constant", [], {"value_ints": [1, MOST]}),
    ("Constant", [], {"value_float": 0.1}),
    ("Constant", [], {"value_strings": ["a", "b"]}),
    ("Identity", [WORDS], {}),
    ("Transpose", [WORDS], {"constant": [0]}),
    ("Concat", [WORDS, WORDS[:1]], {"axis": 0, "constant": [1]}),
    ("Gather", [WORDS, ints(-1, 0)], {"axis": 1, "constant": [0]}),
    ("Where", [np.array([True, False, True]), WORDS, WORDS[1]], {}),
    ("Split", [WORDS], {"num_outputs": 2, "outputs": 2}),
]


@pytest.mark.parametrize(("name", "inputs", "node"), EXAMPLES, ids=[example[0] for example in EXAMPLES])
def test_examples(name, inputs, node):
    check_node(name, inputs, **node)


@pytest.mark.parametrize(
    ("name", "inputs", "node", "message"),
    [
        ("Reshape", [X, ints(5, -1)], {}, "cannot be reshaped"),
        ("Reshape", [X, ints(-1, -1)], {}, "cannot be reshaped"),
        ("Squeeze", [X, ints(1)], {}, "not all of size 1"),
        ("Slice", [X, ints(0), ints(1), ints(0), ints(0)], {}, "step"),
        ("Split", [X, ints(1, 2)], {"outputs": 2}, "do not split"),
        ("Concat", [X, X[..., 1:]], {"axis": 0}, "do not join"),
        ("Pad", [normal(0), ints(1, 1)], {"mode": "edge"}, "nothing to pad with"),
        ("Range", [np.int64(0), np.int64(3), np.int64(0)], {}, "delta"),
        ("ConstantOfShape", [ints(-1)], {}, "shape"),
        ("ConstantOfShape", [ints(10**6, 10**6)], {}, "limit"),
    ],
)
def test_invalid_operands_name_the_node(name, inputs, node, message):
    with pytest.raises(texelrt.TexelError, match=f"{name} node.*{message}"):
        check_node(name, inputs, expected=[], **node)


@pytest.mark.parametrize("backend", BACKENDS)
def test_a_range_from_a_fed_start_is_computed_in_a_shader(backend):
    model, feeds = node_model("Range", [np.float32(0.5), np.float32(4), np.float32(1.5)], constant=[1, 2])
    with Session(model, backend) as session:
        assert session.run(None, feeds)[0].tolist() == [0.5, 2, 3.5]
        assert (session.stats().passes, session.stats().host_nodes) == (1, [])
