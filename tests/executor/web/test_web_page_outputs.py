"""index.html: how it shows and saves outputs."""

import numpy as np
import page_visits
import pytest
from harness import graph_model, node_model, normal, reference
from onnx.helper import make_node
from page_visits import random_pixels
from PIL import Image
from text_models import text_model

visitor = page_visits.visitor

PHOTO = "float[1,3,12,16] x"
PIXELS = random_pixels(12, 16, 3)
ANIMALS = ["cat", "dog", "eel", "fox"]


def assert_drawn(drawn, levels):
    """`levels` has 0 for black and 1 for white."""
    np.testing.assert_allclose(drawn, 255 * np.clip(levels, 0, 1), atol=0.51)


def giving(values, *ops):
    """A model whose sample run puts `values` through `ops`, each an operator and its attributes."""
    names = [*(f"step{number}" for number in range(len(ops))), "y"]
    nodes = [make_node("Gather", ["table", "row"], names[:1])]
    nodes += [make_node(op, [a], [b], **attributes) for (op, attributes), a, b in zip(ops, names, names[1:])]
    table = np.stack([values, values]).astype(np.float32)
    return graph_model(nodes, {"row": np.array([1])}, ["y"], {"table": table})


def test_a_sharpened_picture_keeps_its_colours_and_the_range_can_be_changed(visitor):
    kernel = np.eye(3)[:, :, None, None] * np.array([[0, -1, 0], [-1, 5, -1], [0, -1, 0]])
    model, _ = node_model("Conv", [normal(1, 3, 12, 16), kernel.astype(np.float32)], constant=[1], pads=[1] * 4)
    (sharp,) = reference(model, {"in0": (PIXELS / 255).astype(np.float32).transpose(2, 0, 1)[None]})
    sharp = sharp[0].transpose(1, 2, 0)
    assert sharp.min() < -0.25 and sharp.max() > 1.5
    assert_drawn(visitor.open(model).give(PIXELS).pixels(), sharp)
    assert "beyond black or white" in visitor.page.inner_text("#results")
    assert_drawn(visitor.choose("Range", "Least to most").pixels(), (sharp - sharp.min()) / np.ptp(sharp))
    visitor.page.get_by_label("Black").fill("-2")
    visitor.page.get_by_label("White").fill("3")
    assert_drawn(visitor.give(PIXELS, "again.png").pixels(), (sharp + 2) / 5)


def test_a_tanh_generator_is_drawn_from_minus_one_to_one(visitor):
    values = normal(3, 12, 16)
    assert_drawn(visitor.open(giving(values, ("Tanh", {}))).pixels(), (np.tanh(values).transpose(1, 2, 0) + 1) / 2)


def test_an_output_far_from_the_inputs_range_is_not_drawn_blank(visitor):
    values = 100 + 20 * normal(3, 12, 16)
    assert_drawn(visitor.open(giving(values)).pixels(), (values.transpose(1, 2, 0) - values.min()) / np.ptp(values))


@pytest.mark.parametrize(
    ("declared", "options"),
    [
        (PHOTO, {"mean": [0.5], "std": [0.5]}),
        ("float[1,12,16,3] x", {"mean": [104, 117, 123], "std": [50, 60, 70], "scale": 255, "bgr": True}),
    ],
)
def test_mean_and_std_are_undone_unless_that_is_switched_off(visitor, declared, options):
    visitor.open(text_model(declared, "y = Identity(x)"), picture=options).give(PIXELS)
    np.testing.assert_array_equal(visitor.pixels(), PIXELS)
    visitor.page.get_by_label("Undo mean and std").uncheck()
    fed = (PIXELS / 255 * options.get("scale", 1) - options["mean"][::-1]) / options["std"][::-1]
    assert_drawn(visitor.choose("Range", "−1 to 1").pixels(), (fed + 1) / 2)


def test_infinities_and_nans_leave_a_picture_a_picture(visitor):
    values = PIXELS.transpose(2, 0, 1) / 255
    values[0, 0, :3] = np.inf, -np.inf, np.nan
    levels = np.nan_to_num(values.transpose(1, 2, 0), posinf=1, neginf=0)
    assert_drawn(visitor.open(giving(values)).pixels(), levels)
    assert "2 infinite · 1 NaN" in visitor.page.inner_text("#results")
    assert_drawn(visitor.choose("Range", "Least to most").pixels(), levels)


def test_the_picture_and_the_values_can_be_saved(visitor):
    visitor.open(text_model(PHOTO, "y = Identity(x)")).give(PIXELS)
    (picture, csv, npy), names = zip(*(visitor.saved(f"Save {kind}") for kind in ("PNG", "CSV", "NPY")))
    assert names == ("y.png", "y.csv", "y.npy")
    np.testing.assert_array_equal(Image.open(picture).convert("RGB"), PIXELS)
    np.testing.assert_allclose(np.load(npy), PIXELS.transpose(2, 0, 1)[None] / 255, atol=1e-6)
    np.testing.assert_array_equal(np.loadtxt(csv, np.float32, delimiter=","), np.load(npy).reshape(-1, 16), strict=True)


@pytest.mark.parametrize(("declared", "expected"), [("int64[2]", np.ones(2, np.int64)), ("bool", np.array(True))])
def test_saved_values_keep_their_type(visitor, declared, expected):
    visitor.open(text_model(f"{declared} x", "y = Identity(x)"))
    np.testing.assert_array_equal(np.load(visitor.saved("Save NPY")[0]), expected, strict=True)
    assert not visitor.page.get_by_role("button", name="Save PNG").is_visible()


def test_an_embedding_and_a_box_are_shown_as_their_values(visitor):
    body = "y = Flatten(x) m = GlobalMaxPool(x) f = Flatten(m) z = Sigmoid(f)"
    visitor.open(text_model("float[1,4,8,8] x", body, ["y", "z"])).give(np.full((8, 8, 3), 51, np.uint8))
    embedding, box = visitor.texts("#results .values")
    assert embedding.split(", ") == ["0.2"] * 192 + ["1"] * 64 and box == "0.54983, 0.54983, 0.54983, 0.73106"
    assert "%" not in visitor.page.inner_text("#results")


def test_logits_between_zero_and_one_are_logits_unless_someone_says_otherwise(visitor):
    model = giving([0.1, 0.2, 0.3, 0.4])
    assert visitor.open(model, labels=ANIMALS).texts(".ranking li")[::3] == ["fox 28.9%", "cat 21.4%"]
    assert visitor.choose("Show y as", "Probabilities").texts(".ranking li")[0] == "fox 40.0%"
    assert visitor.choose("Show y as", "Values").texts("#results .values") == ["0.1, 0.2, 0.3, 0.4"]
    assert visitor.open(model, labels=ANIMALS, show={"y": "probabilities"}).texts(".ranking li")[0] == "fox 40.0%"


def test_scores_that_are_not_finite_get_no_invented_percentages(visitor):
    ranked = visitor.open(giving([-np.inf, 0, np.inf, 1]), labels=ANIMALS).texts(".ranking li")
    assert ranked[:2] == ["eel 100.0%", "cat 0.0%"]
    assert "%" not in visitor.choose("Show y as", "Probabilities").page.inner_text("#results")
    assert visitor.open(giving([np.nan, 0, 2, 1]), labels=ANIMALS).texts("#results .values") == ["NaN, 0, 2, 1"]


def test_indices_and_sequences_get_their_labels(visitor):
    assert visitor.open(giving([0, 1, 5, 2], ("ArgMax", {"axis": 1})), labels=ANIMALS).texts(".label") == ["eel"]
    steps = giving(np.log([[1, 1, 1, 7], [5, 3, 1, 1]]), ("Softmax", {}))
    assert visitor.open(steps, labels=ANIMALS).texts(".chips li") == ["fox 70.0%", "cat 50.0%"]


@pytest.mark.parametrize("op", ["Softmax", "ArgMax"])
def test_a_segmentation_is_a_map_with_a_legend(visitor, op):
    scores = np.zeros((4, 12, 16))
    scores[1, :, :4] = scores[3, :, 4:] = 1
    drawn = visitor.open(giving(scores, (op, {"axis": 1})), labels=ANIMALS).pixels()
    assert visitor.texts(".chips li") == ["fox 75.0%", "dog 25.0%"]
    np.testing.assert_array_equal((drawn == drawn[0, 0]).all(-1), scores[1] == 1)
