import numpy as np
import pytest
from harness import check_node, node_model, normal, reference
from hypothesis import assume, given
from hypothesis import strategies as st

import texelrt


@given(st.integers(1, 3), st.integers(1, 3), st.integers(1, 5), st.integers(1, 5), st.booleans(), st.data())
def test_generated_conv_transpose(rank, group, depth, width, constant, data):
    def sizes(least, most, count=rank):
        return data.draw(st.lists(st.integers(least, most), min_size=count, max_size=count))

    image, kernel, strides, dilations, pads = sizes(2, 5), sizes(1, 4), sizes(1, 3), sizes(1, 2), sizes(0, 2, 2 * rank)
    extras = [data.draw(st.integers(0, stride - 1)) for stride in strides]
    uncropped = (np.array(image) - 1) * strides + (np.array(kernel) - 1) * dilations + 1
    assume((uncropped > np.add(pads[:rank], pads[rank:])).all())
    check_node(
        "ConvTranspose",
        [normal(2, group * depth, *image), normal(group * depth, width, *kernel), normal(group * width)],
        constant=[1, 2] if constant else [],
        group=group,
        strides=strides,
        dilations=dilations,
        pads=pads,
        output_padding=extras,
    )


@pytest.mark.parametrize(
    "attributes", [{"auto_pad": "SAME_UPPER"}, {"auto_pad": "SAME_LOWER"}, {"output_shape": [8, 12]}]
)
def test_conv_transpose_works_out_its_padding(attributes):
    check_node("ConvTranspose", [normal(1, 3, 4, 5), normal(3, 2, 3, 3)], strides=[2, 2], **attributes)


def test_conv_transpose_as_a_vocoder_has_it():
    check_node("ConvTranspose", [normal(1, 16, 21), normal(16, 8, 16)], constant=[1], strides=[8], pads=[4, 4])


def test_weights_that_do_not_fit_are_an_error():
    with pytest.raises(texelrt.TexelError, match="do not fit"):
        check_node("ConvTranspose", [normal(1, 3, 4), normal(2, 3, 3)], expected=[])


def test_col2im():
    inputs = [normal(2, 12, 12), np.array([6, 7]), np.array([2, 3])]
    check_node("Col2Im", inputs, strides=[2, 1], dilations=[1, 2], pads=[1, 0, 0, 1])


@pytest.mark.parametrize("stride", [1, 2])
def test_max_unpool_undoes_max_pool(stride):
    window = {"kernel_shape": [2, 2], "strides": [stride] * 2}
    pooled = reference(*node_model("MaxPool", [normal(2, 3, 6, 4)], outputs=2, **window))
    check_node("MaxUnpool", pooled, **window)


def test_max_unpool_checks_its_indices():
    with pytest.raises(texelrt.InputError, match="an index is outside"):
        check_node("MaxUnpool", [normal(1, 1, 2), np.array([[[0, 4]]])], kernel_shape=[2], strides=[2], expected=[])
