"""NonMaxSuppression, alone and in a detector's post-processing."""

import numpy as np
import pytest
from harness import BACKENDS, Session, assert_same, check_model, check_node, node_model, normal, reference
from planning_tools import model_of

import texelrt


def scattered_boxes(batch, count, seed=0):
    """Corners are whole numbers, so many overlaps are exactly a half."""
    rng = np.random.default_rng([seed, count])
    corners = rng.integers(0, 2 + np.sqrt(count), (batch, count, 2))
    return np.concatenate([corners, corners + rng.integers(-1, 7, corners.shape)], 2).astype(np.float32)


@pytest.mark.parametrize(("centred", "least"), [(0, np.float32([0.3])), (1, None)])
def test_suppression_among_many_boxes(centred, least):
    boxes = np.abs(normal(2, 500, 4))
    boxes[:, ::50] = 1  # equal boxes, with no area unless they are centred
    inputs = [boxes, normal(2, 3, 500), np.array([40]), np.float32([0.4]), least]
    check_model(*node_model("NonMaxSuppression", inputs, center_point_box=centred))


@pytest.mark.parametrize("threshold", [0, 0.2, 1 / 3, 0.5, 1])
def test_an_overlap_of_exactly_the_threshold_is_kept(threshold):
    inputs = [scattered_boxes(1, 300), normal(1, 1, 300).round(1), np.array([2**63 - 1]), np.float32([threshold])]
    check_node("NonMaxSuppression", inputs, constant=[2, 3])


def test_a_threshold_above_one_is_an_error():
    with pytest.raises(texelrt.InputError, match=r"NonMaxSuppression.*from 0 to 1"):
        check_node("NonMaxSuppression", [normal(1, 5, 4), normal(1, 1, 5), np.array([2]), np.float32([2])], expected=[])


def run_stream(backend, stream, most):
    model, _ = model_of(
        "y = NonMaxSuppression(boxes, scores, most, half, least)", stream[0], most=[most], half=np.float32([0.5])
    )
    with Session(model, backend) as session:
        for feeds in stream:
            assert_same(session.run(None, feeds), reference(model, feeds))
        return session.stats()


def detections(batch, classes, count, least):
    scores = normal(batch, classes, count).round(2)
    return {"boxes": scattered_boxes(batch, count), "scores": scores, "least": np.float32([least])}


@pytest.mark.parametrize(
    ("classes", "most", "backend"),
    [
        (3, 300, "compute"),
        (1, 2**63 - 1, "compute"),
        pytest.param(3, 300, "fragment", marks=pytest.mark.large),
        pytest.param(1, 2**63 - 1, "fragment", marks=pytest.mark.large),
    ],
)
def test_boxes_in_blocks_take_few_plans(classes, most, backend):
    """From several blocks for each class down to no candidate at all."""
    sizes = [(2100, 0), (2300, -9), (2500, 1), (2200, 2.5), (3000, 9), (2101, 0.5)]
    stream = [detections(2, classes, count, least) for count, least in sizes]
    assert run_stream(backend, stream, most).plans_built <= 3


@pytest.mark.large
@pytest.mark.parametrize("backend", BACKENDS)
@pytest.mark.parametrize(("classes", "count", "most"), [(80, 8400, 100), (1, 100_000, 2000)])
def test_a_detector_s_every_anchor_needs_little_memory(classes, count, most, backend):
    stream = [detections(1, classes, count, least) for least in (-9, 2)]
    assert run_stream(backend, stream, most).device_bytes < 2**25


def level(number):
    """The regions of one size are pooled from their own feature map, and put back among the others."""
    return """
        is# = Equal(levels, level#) found# = NonZero(is#) at# = Squeeze(found#, zero) boxes# = Gather(regions, at#)
        count# = Shape(at#) image# = ConstantOfShape <value = int64[1] {0}> (count#)
        pooled# = RoiAlign <output_height = 2, output_width = 2, sampling_ratio = 2> (x, boxes#, image#)
        column# = Reshape(at#, column) shape# = Shape(pooled#) places# = Expand(column#, shape#)
        all# = ScatterElements(all@, places#, pooled#)
    """.replace("#", str(number)).replace("@", str(number - 1))


@pytest.mark.parametrize("backend", BACKENDS)
def test_the_post_processing_of_mask_r_cnn(backend):
    """Only which counts are zero makes a plan, and here the third level is often empty."""
    body = f"""
        n = Shape(scores) k = Min(n, thousand) best, order = TopK(scores, k) proposals = Gather(boxes, order)
        batch = Unsqueeze(proposals, zero) classes = Unsqueeze(best, both)
        chosen = NonMaxSuppression(batch, classes, few, half) kept = Gather <axis = 1> (chosen, last)
        regions = Gather(proposals, kept) which = Gather(order, kept) levels = Gather(level_of, which)
        count = Shape(kept) shape = Concat <axis = 0> (count, item) all0 = ConstantOfShape(shape)
        {level(1)} {level(2)} {level(3)}
    """

    def picture(count):
        levels = np.random.default_rng(count).choice([1, 2, 3], count, p=[0.6, 0.35, 0.05])
        boxes = np.sort(scattered_boxes(1, count).reshape(-1, 2, 2), 1).reshape(-1, 4) + np.float32([0, 0, 1, 1])
        return {"x": normal(1, 4, 9 + count % 7, 20), "boxes": boxes, "scores": normal(count), "level_of": levels}

    numbers = {"thousand": [1000], "zero": [0], "both": [0, 1], "few": [20], "last": 2, "item": [4, 2, 2]}
    numbers |= {"half": np.float32([0.5]), "column": [-1, 1, 1, 1], "level1": 1, "level2": 2, "level3": 3}
    model, _ = model_of(body, picture(9), "all3 found3", **numbers)
    counts = set()
    with Session(model, backend) as session:
        for count in (400, 700, 1100, 90, 350, 999, 1000, 1001, 60, 500, 801, 222):
            outputs = session.run(None, picture(count))
            assert_same(outputs, reference(model, picture(count)))
            counts.add(outputs[1].size)
        assert counts > {0, 1, 2}
        assert session.stats().plans_built <= 3
