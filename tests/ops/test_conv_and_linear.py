"""Conv, Gemm, MatMul and Softmax at generated shapes and attributes."""

import numpy as np
import pytest
from harness import Session, check_node, node_model, normal, reference
from hypothesis import example, given
from hypothesis import strategies as st

import texelrt

OPSETS = st.sampled_from([7, 11, 13, 22])
WEIGHTS = st.sampled_from([(), (1, 2)])  # which inputs are constant
SIDES = st.sampled_from([1, 2, 3, 4, 5, 8, 13, 33, 70])


@st.composite
def convolutions(draw, ranks, depths, multipliers, groups):
    """The arguments of `check_node`."""
    rank, group = draw(st.sampled_from(ranks)), draw(st.sampled_from(groups))

    def sizes(least, most, count=rank):
        return draw(st.lists(st.integers(least, most), min_size=count, max_size=count))

    kernel, auto_pad = (
        sizes(1, 5 if rank < 3 else 2),
        draw(st.sampled_from([None, None, "SAME_UPPER", "SAME_LOWER", "VALID"])),
    )
    # onnxruntime refuses dilations together with SAME.
    dilations = sizes(1, 1 if auto_pad and "SAME" in auto_pad else 3)
    image = [(size - 1) * gap + 1 + extra for size, gap, extra in zip(kernel, dilations, sizes(0, 24 // rank))]
    padding = {"auto_pad": auto_pad} if auto_pad else {"pads": sizes(0, 3, 2 * rank)}
    depth, features = draw(st.sampled_from(depths)), group * draw(st.sampled_from(multipliers))
    weights = normal(features, depth, *kernel)
    inputs = [normal(draw(st.integers(1, 3)), group * depth, *image), weights / np.float32(weights[0].size ** 0.5)]
    inputs += [normal(features)] * draw(st.booleans())
    node = {"group": group, "strides": sizes(1, 3), "dilations": dilations, **padding}
    return inputs, {**node, "constant": draw(WEIGHTS), "opset": draw(OPSETS)}


@given(convolutions([2], [1, 3, 4, 9, 32], [1, 3, 8, 17, 68], [1, 1, 2, 3]))
def test_conv(case):
    check_node("Conv", case[0], **case[1])


@given(convolutions([1, 1, 3, 4], [1, 2, 5], [1, 4, 7], [1, 2]))
def test_conv_of_other_ranks(case):
    check_node("Conv", case[0], **case[1])


@given(convolutions([2, 2, 1], [1], [1, 1, 2, 3], [2, 4, 5, 12]))
def test_depthwise_conv(case):
    check_node("Conv", case[0], **case[1])


@pytest.mark.parametrize("stride", [1, 2])
def test_pointwise_conv(stride):
    check_node(
        "Conv", [normal(2, 70, 7, 9), normal(37, 70, 1, 1) / 8, normal(37)], constant=(1, 2), strides=[stride] * 2
    )


def test_dilations_with_same_padding():
    inputs = [normal(1, 3, 8, 9), normal(2, 3, 2, 3)]
    expected = reference(*node_model("Conv", inputs, dilations=[3, 2], pads=[2, 2, 1, 2]))
    check_node("Conv", inputs, expected=expected, dilations=[3, 2], auto_pad="SAME_LOWER")


@given(SIDES, SIDES, SIDES, st.tuples(st.booleans(), st.booleans()), st.integers(0, 5), st.booleans(), WEIGHTS, OPSETS)
@example(1, 1000, 10, (False, True), 2, False, (1, 2), 13)
def test_gemm(rows, depth, columns, transposed, bias, scaled, constant, opset):
    a, b = normal(rows, depth), normal(depth, columns, seed=1) / np.float32(depth**0.5)
    inputs = [x.T.copy() if flag else x for x, flag in zip((a, b), transposed)]
    if bias or opset < 11:
        inputs.append(normal(*[(1,), (), (columns,), (rows, 1), (1, columns), (rows, columns)][bias]))
    scales = {"alpha": -0.7, "beta": 0.3} if scaled else {}
    check_node("Gemm", inputs, constant=constant, opset=opset, transA=transposed[0], transB=transposed[1], **scales)


BATCHES = [
    ((), ()),
    ((3,), ()),
    ((), (3,)),
    ((2, 3), (2, 3)),
    ((2, 1), (3,)),
    ((1,), (2, 1)),
    (None, (2,)),
    ((2,), None),
]


@given(st.sampled_from(BATCHES), SIDES, SIDES, SIDES, st.sampled_from([(), (0,), (1,)]), OPSETS)
@example((None, None), 1, 13, 1, (), 13)
@example(((), ()), 2, 70_001, 3, (1,), 13)
def test_matmul(batches, rows, depth, columns, constant, opset):
    """A batch of None stands for a vector."""
    a = normal(depth) if batches[0] is None else normal(*batches[0], rows, depth)
    b = normal(depth, seed=1) if batches[1] is None else normal(*batches[1], depth, columns, seed=1)
    check_node("MatMul", [a, b / np.float32(depth**0.5)], constant=constant, opset=opset)


@pytest.mark.parametrize("shapes", [((0, 3), (3, 2)), ((2, 0), (0, 3)), ((2, 0, 3), (3, 4))])
def test_matmul_of_empty_tensors(shapes):
    a, b = (normal(*shape) for shape in shapes)
    check_node("MatMul", [a, b], expected=[a @ b])


@pytest.mark.parametrize("dtype", [np.int32, np.int64])
def test_matmul_of_integers_is_exact(dtype):
    a, b = ((normal(*shape) * 5000).astype(dtype) for shape in ((3, 7), (7, 5)))
    check_node("MatMul", [a, b], expected=[a @ b])


def test_a_nan_spoils_only_its_own_row():
    a = normal(5, 7)
    a[2, 0], a[4, 6] = np.nan, np.inf
    check_node("MatMul", [a, normal(7, 6)], constant=(1,))


@pytest.mark.parametrize(
    ("op_type", "shapes"),
    [
        ("MatMul", [(2, 3), (4, 2)]),
        ("Gemm", [(2, 3), (3, 4), (3,)]),
        ("Conv", [(1, 3, 4, 4), (2, 2, 3, 3)]),
        ("Conv", [(1, 1, 2, 2), (1, 1, 3, 3)]),
    ],
)
def test_operands_that_do_not_fit_are_an_error(op_type, shapes):
    model, feeds = node_model(op_type, [normal(*shape) for shape in shapes])
    with Session(model, "fragment") as session, pytest.raises(texelrt.ModelError, match=f"{op_type} node"):
        session.run(None, feeds)


@given(
    st.sampled_from(["Softmax", "LogSoftmax"]),
    st.lists(st.sampled_from([1, 2, 3, 4, 5, 8, 13]), min_size=2, max_size=4),
    st.sampled_from([None, -2, -1, 0, 1]),
    st.sampled_from([1, 1000]),
    OPSETS,
)
def test_softmax(op_type, shape, axis, scale, opset):
    check_node(op_type, [normal(*shape) * scale], opset=opset, **({} if axis is None else {"axis": axis}))


@pytest.mark.parametrize(("shape", "axis"), [((2, 5003), 1), ((1, 300_001), 1), ((70_001, 3), 0)])
def test_softmax_of_long_rows(shape, axis):
    x = normal(*shape) * 3
    weights = np.exp(x.astype(np.float64))
    expected = (weights / weights.sum(axis, keepdims=True)).astype(np.float32)
    check_node("Softmax", [x], expected=[expected], atol=0, axis=axis)


def test_softmax_with_masked_elements():
    x = normal(3, 7)
    x[0, :6], x[1, 3] = -np.inf, np.finfo(np.float32).min
    check_node("Softmax", [x])
