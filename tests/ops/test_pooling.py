import numpy as np
import pytest
from harness import BACKENDS, Session, assert_same, check_node, node_model, normal, reference
from hypothesis import given
from hypothesis import strategies as st

import texelrt


@st.composite
def windows(draw):
    """An input and attributes that fit it."""
    rank = draw(st.integers(1, 3))
    kernel, strides, dilations = (
        draw(st.lists(st.integers(1, top), min_size=rank, max_size=rank)) for top in (3, 3, 2)
    )
    image = [(size - 1) * dilation + draw(st.integers(2, 5)) for size, dilation in zip(kernel, dilations)]
    pads = [draw(st.integers(0, size - 1)) for size in kernel * 2]
    x = normal(draw(st.integers(1, 2)), draw(st.integers(1, 6)), *image)
    return x, {
        "kernel_shape": kernel,
        "strides": strides,
        "dilations": dilations,
        "pads": pads,
        "ceil_mode": draw(st.integers(0, 1)),
    }


@given(windows(), st.integers(0, 1))
def test_generated_max_pool_with_ties(window, storage_order):
    x, attributes = window
    check_node("MaxPool", [x.round() - 5], outputs=2, storage_order=storage_order, **attributes)


@given(windows(), st.integers(0, 1))
def test_generated_average_pool(window, count_include_pad):
    x, attributes = window
    check_node("AveragePool", [x], count_include_pad=count_include_pad, **attributes)


@pytest.mark.parametrize("p", [1, 2, 3])
def test_lp_pool(p):
    check_node("LpPool", [normal(1, 3, 6, 7)], p=p, kernel_shape=[2, 3], strides=[2, 1], pads=[1, 0, 0, 2])


@pytest.mark.parametrize(("name", "auto_pad"), [("MaxPool", "SAME_LOWER"), ("AveragePool", "SAME_UPPER")])
def test_auto_pad(name, auto_pad):
    check_node(name, [normal(1, 5, 7, 6)], kernel_shape=[2, 3], strides=[2, 2], auto_pad=auto_pad)


def test_padding_never_wins_among_integers():
    check_node("MaxPool", [(normal(1, 2, 5) * 9 - 90).astype(np.int8)], kernel_shape=[3], pads=[1, 1])


@pytest.mark.parametrize("name", ["GlobalAveragePool", "GlobalMaxPool", "GlobalLpPool"])
def test_global_pools(name):
    check_node(name, [normal(2, 5, 7, 3)])


def test_valid_padding_keeps_windows_inside_even_with_ceil_mode():
    x = np.float32([[[1, 2, 3, 4, 5]]])
    check_node("MaxPool", [x], kernel_shape=[2], strides=[2], auto_pad="VALID", ceil_mode=1, expected=[x[..., 1::2]])


@pytest.mark.parametrize("ceil_mode", [0, 1])
@pytest.mark.parametrize("stride", [1, 2, 3])
@pytest.mark.parametrize("name", ["MaxPool", "AveragePool", "LpPool"])
def test_a_window_longer_than_its_axis(name, stride, ceil_mode):
    """As when a text recogniser that pools three rows is given a lower line. At a stride of 1 the result is empty."""
    check_node(name, [normal(1, 3, 2, 6)], kernel_shape=[3, 2], strides=[stride, 2], ceil_mode=ceil_mode)


@pytest.mark.parametrize("opset", [18, 19])
def test_an_overhang_counts_as_padding_in_older_opsets(opset):
    attributes = {"kernel_shape": [5], "strides": [3], "pads": [1, 0], "count_include_pad": 1}
    check_node("AveragePool", [normal(1, 3, 2)], opset=opset, **attributes)


def test_a_window_that_overhangs_by_two_strides_is_refused():
    model, feeds = node_model("MaxPool", [normal(1, 1, 2)], kernel_shape=[4])
    with pytest.raises(texelrt.ModelError, match=r"MaxPool node 'out0'.*window of 4 does not fit an axis of 2"):
        texelrt.InferenceSession(model).run(None, feeds)


@pytest.mark.parametrize("backend", BACKENDS)
def test_free_sizes_on_both_sides_of_the_window(backend):
    model, _ = node_model("AveragePool", [normal(1, 2, 9)], kernel_shape=[6], strides=[3])
    model.graph.input[0].type.tensor_type.shape.dim[2].dim_param = "length"
    with Session(model, backend) as session:
        for length in (9, 14, 5, 4, 3, 2, 6, 4, 20):
            feeds = {"in0": normal(1, 2, length)}
            assert_same(session.run(None, feeds), reference(model, feeds))
