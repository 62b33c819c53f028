import numpy as np
import pytest
from harness import BACKENDS, Session, assert_same, check_model, check_node, graph_model, node_model, normal
from hypothesis import given
from hypothesis import strategies as st
from onnx import helper
from onnx.reference import ReferenceEvaluator
from planning_tools import model_of

import texelrt

transformations = st.sampled_from(
    ["half_pixel", "half_pixel_symmetric", "pytorch_half_pixel", "align_corners", "asymmetric"]
)
ROUNDINGS = ["round_prefer_floor", "round_prefer_ceil", "floor", "ceil"]
roundings = st.sampled_from(ROUNDINGS)
sides = st.integers(2, 9)
factors = st.sampled_from([0.5, 0.6, 0.75, 1.5, 2, 3])


def check_against_the_specification(inputs, **node):
    model, feeds = node_model("Resize", inputs, **node)
    check_model(model, feeds, ReferenceEvaluator(model).run(None, feeds))


@given(sides, sides, factors, factors, transformations, roundings)
def test_generated_nearest(height, width, down, across, transformation, rounding):
    inputs = [normal(1, 3, height, width), None, np.float32([1, 1, down, across])]
    check_node("Resize", inputs, constant=[2], coordinate_transformation_mode=transformation, nearest_mode=rounding)


@given(st.lists(st.tuples(sides, sides), min_size=1, max_size=3), transformations, st.data())
def test_generated_filters_at_any_rank(axes, transformation, data):
    shape, sizes = zip(*axes)
    check_against_the_specification(
        [normal(*shape), None, None, np.array(sizes)],
        constant=[3],
        coordinate_transformation_mode=transformation,
        mode=data.draw(st.sampled_from(["linear", "cubic"])),
        antialias=data.draw(st.integers(0, 1)),
        exclude_outside=data.draw(st.integers(0, 1)),
    )


@pytest.mark.parametrize("mode", ["linear", "cubic"])
def test_filters_with_scales_given_at_run_time(mode):
    check_node("Resize", [normal(2, 5, 6, 7), None, np.float32([1, 1, 1.7, 0.6])], mode=mode)


@pytest.mark.parametrize(("rounding", "shift"), [("round_prefer_floor", 0), ("round_prefer_ceil", 1)])
def test_ties_are_exact(rounding, shift):
    # Position i falls at i * 49 / 6, which at 3 is a tie that floating point misses.
    expected = (np.arange(6) * 49 + 2 + shift) // 6
    check_node(
        "Resize",
        [np.arange(49), None, None, np.array([6])],
        coordinate_transformation_mode="asymmetric",
        nearest_mode=rounding,
        expected=[expected],
    )


def in_every_rounding(transformation, inputs, first=""):
    attributes = f'coordinate_transformation_mode = "{transformation}", nearest_mode'
    return first + " ".join(f'{way} = Resize <{attributes} = "{way}"> ({inputs})' for way in ROUNDINGS)


@pytest.mark.parametrize("backend", BACKENDS)
def test_ties_are_exact_at_free_sizes(backend):
    """The products of the long ones pass 32 bits."""
    body = in_every_rounding("half_pixel", 'x, "", "", sizes', "sizes = Shape(like) ")
    body += ' linear = Resize <mode = "linear"> (teeth, "", "", sizes) teeth = Cast <to = 1> (odd) odd = Mod(x, two)'
    model, _ = model_of(body, {"x": [0], "like": (1,)}, " ".join([*ROUNDINGS, "linear"]), two=2)
    pairs = [(3, 5), (28, 62), (30, 9), (7, 39), (10, 6), (49, 49), (9, 21), (60_000, 90_000), (100_003, 70_001)]
    with Session(model, backend) as session:
        for size, length in pairs:
            whole, rest = np.divmod((2 * np.arange(length) + 1) * size - length, 2 * length)
            expected = [np.clip(whole + up, 0, size - 1) for up in (rest > length, rest >= length, 0, rest > 0)]
            linear = np.interp(whole + rest / (2 * length), np.arange(size), np.arange(size) % 2)
            feeds = {"x": np.arange(size), "like": normal(length)}
            assert_same(session.run(None, feeds), [*expected, linear.astype(np.float32)])
        assert session.stats().plans_built == 3


@pytest.mark.parametrize("transformation", ["half_pixel", "asymmetric"])
@pytest.mark.parametrize("scale", [0.3, 0.75, 1.1, 4 / 3])
def test_nearest_by_a_scale_is_the_same_at_free_and_at_literal_sizes(scale, transformation):
    body = in_every_rounding(transformation, 'x, "", scale')
    model, _ = model_of(body, {"x": (1,)}, " ".join(ROUNDINGS), scale=np.float32([scale]))
    with Session(model, "compute") as session:
        for size in (9, 10, 25, 1000):
            feeds = {"x": np.arange(size, dtype=np.float32)}
            with Session(model, "compute") as fresh:
                assert_same(session.run(None, feeds), fresh.run(None, feeds))
        assert session.stats().plans_built == 2


@pytest.mark.parametrize("constant", [[3], [1, 3]])
def test_crop_and_resize(constant):
    inputs = [normal(1, 2, 6, 7), np.float32([0.1, -0.3, 1, 1.2]), None, np.array([7, 5])]
    attributes = {"coordinate_transformation_mode": "tf_crop_and_resize", "extrapolation_value": 9.0, "axes": [2, 3]}
    check_against_the_specification(inputs, constant=constant, mode="linear", **attributes)


@pytest.mark.parametrize("policy", ["not_larger", "not_smaller"])
def test_keeping_the_aspect_ratio(policy):
    inputs = [normal(1, 2, 4, 7), None, None, np.array([9, 6])]
    check_node("Resize", inputs, axes=[3, 2], keep_aspect_ratio_policy=policy, mode="linear")


@pytest.mark.parametrize("mode", ["linear", "cubic"])
@pytest.mark.parametrize("dtype", [np.uint8, np.int8])
def test_integers_round_and_saturate(mode, dtype):
    x = np.uint8([[0, 255, 255, 0, 0, 90]]).view(dtype)
    check_against_the_specification([x, None, np.float32([1, 2])], mode=mode)


@pytest.mark.parametrize(("mode", "scales"), [("nearest", [1, 1, 0.6, 2.5]), ("linear", [1, 1, 2, 1.5])])
def test_opset_10(mode, scales):
    check_node("Resize", [normal(1, 2, 7, 4), np.float32(scales)], mode=mode, opset=10)


def test_upsample_with_scales_as_an_attribute():
    check_node("Upsample", [normal(1, 2, 3, 4)], scales=[1.0, 1.0, 2.0, 3.0], opset=7)


def test_repeating_pixels_adds_no_pass():
    feeds, constants = {"x": normal(1, 4, 4, 4)}, {"s": np.float32([1, 1, 2, 2])}
    nodes = [helper.make_node("Resize", ["x", "", "s"], ["r"]), helper.make_node("Relu", ["r"], ["y"])]
    with Session(graph_model(nodes, feeds, ["y"], constants), "compute") as session:
        session.run(None, feeds)
        assert session.stats().passes == 1


def test_invalid_scales_and_modes_are_errors():
    with pytest.raises(texelrt.TexelError, match="scales must be positive"):
        check_node("Resize", [normal(3), None, np.float32([-1])], expected=[])
    with pytest.raises(texelrt.UnsupportedError, match="mode cannot be 'area'"):
        check_node("Resize", [normal(3), None, np.float32([2])], mode="area", expected=[])
