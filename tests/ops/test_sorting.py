import numpy as np
import pytest
from harness import check_model, check_node, node_model, normal
from hypothesis import given
from hypothesis import strategies as st

import texelrt


def top_k(x, k, **node):
    check_node("TopK", [x, np.array([k])], outputs=2, **node)


@given(st.lists(st.integers(1, 9), min_size=1, max_size=3), st.sampled_from(["float32", "int64"]), st.data())
def test_generated_top_k_with_ties(shape, dtype, data):
    axis = data.draw(st.integers(-len(shape), len(shape) - 1))
    k, largest = data.draw(st.integers(1, shape[axis])), data.draw(st.integers(0, 1))
    top_k((normal(*shape) * 2).round().astype(dtype), k, axis=axis, largest=largest)


@pytest.mark.parametrize(("shape", "k", "largest"), [((50_000,), 50, 1), ((150, 85), 85, 0)])
def test_rows_that_are_merged(shape, k, largest):
    top_k(normal(*shape).round(1), k, largest=largest)


def test_padding_stays_behind_the_least_integers():
    x = np.where(normal(300, 70) > 1, 7, -(2**31)).astype(np.int32)
    top_k(x, 70)


def test_a_long_constant_is_sorted_on_the_host():
    top_k(normal(3000).round(1), 2000, constant=[0, 1])


def test_nan_is_greatest_and_zeros_are_equal():
    x = np.float32([0.0, -np.inf, np.nan, -0.0, np.inf, 0.0])
    order = np.array([2, 4, 0, 3, 5, 1])
    top_k(x, 6, expected=[x[order], order])


def test_k_as_an_attribute_and_k_of_zero():
    check_model(*node_model("TopK", [normal(2, 5)], outputs=2, k=2, opset=9))
    top_k(normal(2, 5), 0)


def test_too_large_a_k_is_an_error():
    with pytest.raises(texelrt.TexelError, match="cannot take 4 of 3"):
        top_k(normal(3), 4, expected=[])
