import numpy as np
import pytest
from harness import check_node, normal
from hypothesis import given
from hypothesis import strategies as st

import texelrt

NAMES = ["Sum", "Prod", "Min", "Max", "Mean", "SumSquare", "L1", "L2", "LogSum", "LogSumExp"]
shapes = st.lists(st.integers(1, 6), min_size=1, max_size=4)


def reduce_node(name, x, axes, **settings):
    check_node(f"Reduce{name}", [x, np.array(axes, np.int64)], constant=[1], **settings)


@pytest.mark.parametrize("name", NAMES)
def test_each_reduction(name):
    reduce_node(name, np.abs(normal(3, 5, 6)), [0, -1])


@given(st.sampled_from(NAMES), shapes, st.integers(0, 1), st.data())
def test_generated_reductions(name, shape, keepdims, data):
    axes = data.draw(st.lists(st.integers(-len(shape), -1), unique=True))
    reduce_node(name, np.abs(normal(*shape)), axes, keepdims=keepdims)


def test_axes_as_an_attribute():
    check_node("ReduceMean", [normal(2, 7, 3)], axes=[1], keepdims=0, opset=11)


def test_with_no_axes_the_square_still_applies():
    x = normal(2, 3)
    reduce_node("SumSquare", x, [], noop_with_empty_axes=1, expected=[x * x])


@pytest.mark.parametrize(
    ("name", "dtype", "value"),
    [("Prod", np.float32, 1), ("LogSumExp", np.float32, -np.inf), ("Min", np.uint8, 255), ("Max", np.bool_, False)],
)
def test_empty_sets(name, dtype, value):
    reduce_node(name, np.zeros((2, 0), dtype), [1], expected=[np.full((2, 1), value, dtype)])


@pytest.mark.parametrize("name", ["Mean", "L2", "Max"])
def test_integers(name):
    reduce_node(name, np.array([[-3, -4, 0], [5, 12, 0], [-7, 1, 1]], np.int32), [1])


def test_log_sum_exp_of_extreme_values():
    x = np.array([[1000, 1000], [-1000, -np.inf], [-np.inf, -np.inf], [np.inf, 0]], np.float32)
    reduce_node("LogSumExp", x, [1], keepdims=0, expected=[np.logaddexp(x[:, 0], x[:, 1])])


@given(
    st.sampled_from(["ArgMax", "ArgMin"]), shapes, st.integers(0, 1), st.sampled_from(["float32", "int32"]), st.data()
)
def test_generated_positions_with_ties(name, shape, last, dtype, data):
    axis = data.draw(st.integers(-len(shape), len(shape) - 1))
    check_node(name, [normal(*shape).round().astype(dtype)], axis=axis, keepdims=last, select_last_index=last)


def test_position_in_a_long_row_and_of_nan():
    x = normal(2, 70_001)
    x[1, [40_000, 50_000]] = np.nan
    check_node("ArgMax", [x], axis=1, keepdims=0, expected=[x.argmax(1)])


@pytest.mark.parametrize("opset", [11, 13])
def test_hardmax(opset):
    check_node("Hardmax", [normal(2, 3, 5).round()], axis=1, opset=opset)


def test_an_axis_out_of_range_is_an_error():
    with pytest.raises(texelrt.TexelError, match="axis 2 is outside"):
        reduce_node("Sum", normal(2, 3), [2], expected=[])
