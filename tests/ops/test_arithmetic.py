"""Broadcasting arithmetic, logic and bits."""

import numpy as np
import pytest
from harness import check_node, normal
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra.numpy import mutually_broadcastable_shapes

import texelrt


def broadcastable(count):
    return mutually_broadcastable_shapes(num_shapes=count, max_dims=4, max_side=6).map(lambda found: found.input_shapes)


def nonzero(shape, dtype, seed=0):
    values = np.random.default_rng(seed).integers(1, 100, shape)
    signs = 1 if np.dtype(dtype).kind == "u" else np.random.default_rng(seed + 9).choice([-1, 1], shape)
    return np.asarray(values * signs).astype(dtype)


@pytest.mark.parametrize("names", [["Add", "Sub", "Mul", "Div"], ["Min", "Max", "Equal", "Less", "GreaterOrEqual"]])
@given(data=st.data(), shapes=broadcastable(2), dtype=st.sampled_from(["f4", "f2", "f8", "i4", "i8", "u1", "i1", "u4"]))
def test_binary_operators(names, data, shapes, dtype):
    inputs = [nonzero(shape, dtype, seed) for seed, shape in enumerate(shapes)]
    constant = data.draw(st.sampled_from([(), (0,), (1,), (0, 1)]))
    check_node(data.draw(st.sampled_from(names)), inputs, constant=constant, rtol=1e-3 if dtype == "f2" else 1e-6)


@given(broadcastable(3), st.sampled_from(["f4", "i8", "u1"]))
def test_where(shapes, dtype):
    check_node("Where", [nonzero(shapes[0], "i4") > 0, nonzero(shapes[1], dtype, 1), nonzero(shapes[2], dtype, 2)])


@pytest.mark.parametrize("dtype", ["i1", "i4", "i8", "u4"])
def test_integer_division_of_every_sign(dtype):
    inputs = [nonzero((40,), dtype), nonzero((40,), dtype, 1) // 8 | 1]
    check_node("Div", inputs)
    check_node("Mod", inputs)
    check_node("Mod", inputs, fmod=1)


def test_integers_keep_all_32_bits_and_wrap():
    a = np.int32([300, 70000, 2**24 + 1, 2**31 - 1, -(2**31)])
    check_node("Mul", [a, a], expected=[a * a])
    check_node("Add", [a.view(np.uint32), np.uint32([2**32 - 1])], expected=[a.view(np.uint32) - 1])
    check_node("Abs", [np.int8([-128, -5, 7])])


@pytest.mark.parametrize("name", ["Sum", "Mean", "Max"])
def test_more_inputs_than_a_pass_can_read(name):
    check_node(name, [normal(*[(3, 5), (5,), (3, 1)][seed % 3], seed=seed) for seed in range(20)])


@pytest.mark.parametrize(
    ("name", "dtype"),
    [("And", "?"), ("Or", "?"), ("Xor", "?"), ("BitwiseAnd", "i2"), ("BitwiseOr", "i8"), ("BitwiseXor", "u1")],
)
def test_logic(name, dtype):
    inputs = [nonzero((3, 5), "i4"), nonzero((5,), "i4", 1)]
    check_node(name, [x > 0 if dtype == "?" else x.astype(dtype) for x in inputs])


def test_inversion():
    check_node("Not", [np.array([True, False])])
    check_node("BitwiseNot", [np.uint16([0, 5, 65535])])


@pytest.mark.parametrize("dtype", ["i1", "u4"])
@pytest.mark.parametrize(("direction", "function"), [("LEFT", np.left_shift), ("RIGHT", np.right_shift)])
def test_shifts_by_any_amount(dtype, direction, function):
    x, amounts = (
        np.array([[1], [-1], [-100], [77]]).astype(dtype),
        np.array([0, 1, 7, 8, 31, 32, 100, -1]).astype(dtype),
    )
    check_node("BitShift", [x, amounts], expected=[function(x, amounts)], opset=28, direction=direction)


def test_clip():
    x = normal(3, 5)
    check_node("Clip", [x], opset=7, min=-0.5)
    check_node("Clip", [x, None, np.float32(0.2)])
    check_node("Clip", [x, np.float32(1), np.float32(-1)], constant=[1])
    check_node("Clip", [nonzero((9,), "i1"), np.int8(-20)])


def test_opset_6_lines_the_second_operand_up_at_an_axis():
    a, b = normal(2, 3, 4, 3), normal(3, 4)
    check_node("Sub", [a, b], expected=[a - b[..., None]], opset=6, broadcast=1, axis=1)
    check_node("Less", [a, b.T], expected=[a < b.T], opset=6, broadcast=1)


def test_empty_operands():
    check_node("Add", [normal(0, 3), normal(3)])


def test_shapes_that_do_not_broadcast():
    with pytest.raises(texelrt.TexelError, match=r"Add node.*\[2, 3\] and \[4\]"):
        check_node("Add", [normal(2, 3), normal(4)], expected=[])
