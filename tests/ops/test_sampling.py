import numpy as np
import pytest
from harness import BACKENDS, Session, assert_same, check_node, node_model, normal, reference
from hypothesis import given
from hypothesis import strategies as st

import texelrt

REGIONS = np.float32([[0, 0, 9, 7], [2.5, 1.2, 4.1, 6.3], [-6, -4, 25, 30], [3, 3, 3, 3]])


@given(
    st.lists(st.integers(2, 6), min_size=2, max_size=3),
    st.sampled_from(["linear", "nearest", "cubic"]),
    st.sampled_from(["zeros", "border", "reflection"]),
    st.integers(0, 1),
)
def test_generated_grid_sample(image, mode, padding, align_corners):
    image = image[:2] if mode == "cubic" else image  # all that onnxruntime has
    grid = normal(2, *[3] * len(image), len(image)) * 1.5
    inputs = [normal(2, 5, *image), grid]
    check_node("GridSample", inputs, mode=mode, padding_mode=padding, align_corners=align_corners)


def test_the_grid_sample_of_onnxruntime():
    inputs = [normal(2, 3, 4, 5), normal(2, 3, 3, 2)]
    check_node("GridSample", inputs, domain="com.microsoft", mode="bicubic", padding_mode="border", align_corners=1)


def test_points_far_outside_are_zero():
    grid = np.float32([[[[1e20, 0], [0, -np.inf]]]])
    check_node("GridSample", [normal(1, 1, 3, 3), grid], opset=16, expected=[np.zeros((1, 1, 1, 2), np.float32)])


@pytest.mark.parametrize(("size", "align_corners"), [((2, 1, 3, 5), 0), ((2, 1, 2, 3, 4), 1)])
def test_affine_grid(size, align_corners):
    check_node("AffineGrid", [normal(2, len(size) - 2, len(size) - 1), np.array(size)], align_corners=align_corners)


def test_deform_conv():
    inputs = [normal(2, 6, 5, 6), normal(4, 3, 2, 3), normal(2, 36, 3, 3), normal(4), normal(2, 18, 3, 3)]
    attributes = {"group": 2, "offset_group": 3, "strides": [2, 1], "dilations": [1, 2], "pads": [1, 0, 0, 1]}
    check_node("DeformConv", inputs, **attributes)


@pytest.mark.parametrize(
    "attributes",
    [
        {},
        {"sampling_ratio": 2, "spatial_scale": 0.5},
        {"mode": "max", "coordinate_transformation_mode": "output_half_pixel"},
    ],
)
def test_roi_align(attributes):
    inputs = [normal(2, 5, 8, 10), REGIONS, np.array([0, 1, 1, 0])]
    check_node("RoiAlign", inputs, output_height=2, output_width=3, **attributes)


@pytest.mark.parametrize("backend", BACKENDS)
def test_regions_may_grow_between_runs(backend):
    model, feeds = node_model("RoiAlign", [normal(1, 2, 8, 10), REGIONS[1:2], np.array([0])])
    with Session(model, backend) as session:
        for factor in (0.3, 2):
            scaled = {**feeds, "in1": feeds["in1"] * factor}
            assert_same(session.run(None, scaled), reference(model, scaled))


def test_roi_align_checks_its_batch_indices():
    with pytest.raises(texelrt.InputError, match="batch index"):
        check_node("RoiAlign", [normal(1, 1, 4, 4), REGIONS[:1], np.array([1])], sampling_ratio=1, expected=[])


def test_max_roi_pool():
    regions = np.hstack([np.float32([[0], [1], [1], [0]]), REGIONS])
    check_node("MaxRoiPool", [normal(2, 3, 8, 10), regions], pooled_shape=[2, 4])
