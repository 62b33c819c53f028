"""index.html: loading, giving it inputs, and its layout."""

import re

import numpy as np
import page_visits
import pytest
import real_inputs
from harness import graph_model
from onnx.helper import make_node
from page_visits import PHONE, png, random_pixels
from text_models import text_model

from texelrt.models import fashion, resnet

visitor = page_visits.visitor

MARKUP = '<img src=x onerror="document.body.remove()"></script>'
COPY = text_model("float[1,3,12,16] x", "y = Identity(x)")


def garment(name):
    images, labels = fashion.samples()
    image = images[labels.tolist().index(fashion.CLASS_NAMES.index(name)), 0]
    return np.rint(image * 255).astype(np.uint8).repeat(4, 0).repeat(4, 1)


def plain(level):
    return np.full((12, 16, 3), level, np.uint8)


def test_a_dropped_image_is_classified(visitor):
    page = visitor.open(fashion.cnn_bytes(), labels=fashion.CLASS_NAMES).page
    assert page.inner_text("#status").startswith("Loaded in") and "A sample picture" in page.inner_text("#input")
    for name in ("Trouser", "Bag"):
        ranked = visitor.give(garment(name), f"{name}.png").texts(".ranking .label")
        assert ranked[0] == name and len(ranked) == 5 and page.inner_text("#timing")[0].isdigit()
    visitor.drop(b"words", "notes.txt")
    assert page.wait_for_selector("#error").inner_text() == "notes.txt is not an image that this browser can read."
    assert not visitor.give(garment("Bag")).page.is_visible("#error")


@pytest.mark.large
@pytest.mark.skipif(not real_inputs.SHARED_DATA.is_dir(), reason="the photos in ../shared/data are absent")
@pytest.mark.parametrize("webgpu", [False, True])
def test_a_trained_resnet_names_the_photos(visitor, webgpu):
    labels = (real_inputs.SHARED_DATA / "imagenet-labels.txt").read_text(encoding="utf-8").splitlines()
    picture = {"mean": resnet.MEAN, "std": resnet.STD, "crop": True}
    visitor.page.set_default_timeout(400_000)
    visitor.open(resnet.build(18, resnet.pretrained_weights(18)), labels=labels, picture=picture, webgpu=webgpu)
    assert not webgpu or visitor.page.get_by_label("Runs on").input_value() == "webgpu"
    for file, label in real_inputs.PHOTO_LABELS.items():
        visitor.page.set_input_files("input[type=file]", real_inputs.SHARED_DATA / "photos" / file)
        assert visitor.settle(file).texts(".ranking .label")[0] == label


def test_names_stay_text(visitor):
    feeds, names = {f"in {MARKUP}": np.array([0])}, [f"out {MARKUP}", "__proto__"]
    nodes = [make_node("Gather", ["table", *feeds], names[:1]), make_node("Softmax", names[:1], names[1:])]
    model = graph_model(nodes, feeds, names, {"table": np.array([[1, 2], [3.5, 4]], np.float32)})
    model.graph.name = MARKUP
    page = visitor.open(model, labels=[f"label {MARKUP}", "other"], show={names[0]: "values"}).page
    assert visitor.texts("#results .values") == ["3.5, 4"] and visitor.texts(".label") == ["other", f"label {MARKUP}"]
    assert page.title() == page.inner_text("h1") == MARKUP and page.locator("img").count() == 0
    assert f"in {MARKUP}" in page.inner_text("#input") and names[0] in page.inner_text("#results")


def test_a_bundle_that_does_not_load_says_so(browser, visitor):
    url = browser.export(fashion.mlp_bytes())
    (browser.folder / url).with_name("weights.bin").write_bytes(b"")
    assert "is truncated" in visitor.go(url).page.wait_for_selector("#error").inner_text()


def test_inputs_that_only_resemble_pictures_get_samples_and_can_still_take_one(visitor):
    model = text_model("float[1,1,40,100] a, float[10,20,4] b", "y = ReduceMax(a) z = ReduceMax(b)", ["y", "z"])
    page = visitor.open(model).page
    assert visitor.texts("#results .values") == ["1", "1"] and page.locator("#input canvas").count() == 0
    visitor.drop(png(plain(51)))
    assert "None of this model's inputs is a picture" in page.wait_for_selector("#error").inner_text()
    assert visitor.choose("Feed a with", "Picture").give(plain(51)).texts("#results .values") == ["0.2", "1"]


def test_typed_values_fill_an_input_if_its_type_holds_them(visitor):
    visitor.open(text_model("uint8[5] x", "y = Identity(x)")).choose("Feed x with", "Typed values")
    assert visitor.type("Values of x", "[7, 255]").texts("#results .values") == ["7, 255, 7, 255, 7"]
    for word in ("256", "1.5", "cat"):
        assert visitor.type("Values of x", f"1 {word}").texts("#error") == [f"x holds uint8, which “{word}” is not."]


def test_every_picture_input_has_a_chooser(visitor):
    model = text_model("float[1,3,28,28] photo, float[1,28,28] mask", "y = Mul(photo, mask)")
    visitor.open(model, picture={"std": [2, 2, 2]})
    with visitor.page.expect_file_chooser() as asked:
        visitor.page.get_by_role("button", name="Choose image for mask").click()
    asked.value.set_files({"name": "mask.png", "mimeType": "image/png", "buffer": png(plain(51))})
    assert (visitor.settle("mask.png").give(plain(200)).pixels() == 40).all()
    assert (visitor.give(plain(102), "other.png", on="#feeds .card:last-child canvas").pixels() == 80).all()


@pytest.mark.parametrize(
    ("channels", "options", "words"),
    [
        (3, {}, "resized and stretched from 64×24 to 16×12"),
        (1, {"crop": True, "mean": 0.5}, "cropped and resized from 64×24 to 16×12 · made grey · then normalised"),
    ],
)
def test_the_preview_is_what_the_model_was_fed(visitor, channels, options, words):
    pixels = random_pixels(24, 64, 4)
    pixels[:, :12] = 0, 0, 0, 255
    visitor.open(text_model(f"float[1,{channels},12,16] x", "y = Identity(x)"), picture=options).give(pixels)
    preview = visitor.pixels("#input canvas")
    assert words in visitor.texts("#input .quiet") and (preview[:, 0] == 0).all() == ("crop" not in options)
    fed = np.load(visitor.saved("Save NPY")[0])[0].transpose(1, 2, 0) + options.get("mean", 0)
    np.testing.assert_allclose(np.broadcast_to(fed * 255, (12, 16, 3)), preview, atol=1e-3)


def test_a_slow_picture_does_not_replace_a_later_one(visitor):
    visitor.open(COPY).page.evaluate("""() => {
      const decode = createImageBitmap, held = new Promise((resolve) => (globalThis.release = resolve));
      globalThis.createImageBitmap = (file) =>
        file.name === "slow.png" ? (globalThis.slow = held.then(() => decode(file))) : decode(file);
    }""")
    visitor.drop(png(plain(10)), "slow.png")
    visitor.give(plain(200), "quick.png")
    visitor.page.evaluate("async () => { release(); await slow; await new Promise((done) => setTimeout(done)); }")
    assert "quick.png" in visitor.texts("#input p") and (visitor.settle().pixels() == 200).all()


def test_a_picture_that_is_dropped_during_loading_is_used(browser, visitor):
    page, held = visitor.page, []
    page.route("**/weights.bin*", lambda route: held.append(route))
    with page.expect_request("**/weights.bin*"):
        visitor.go(browser.export(text_model("float[1,3,12,16] x", "y = Identity(x)")))
    visitor.drop(png(plain(77)), "early.png")
    assert page.inner_text("#waiting") == "early.png will be used once the model has loaded."
    held[0].continue_()
    assert (visitor.settle("early.png").pixels() == 77).all() and not page.is_visible("#waiting")


def test_a_picture_takes_the_nearest_set_of_shapes_unless_one_is_chosen(visitor):
    shapes = [{"x": shape} for shape in ((2, 3, 8, 8), (1, 3, 8, 16), (1, 3, 16, 8))]
    visitor.open(text_model("float[n,3,h,w] x", "y = Identity(x)"), shapes=shapes)
    assert visitor.give(random_pixels(30, 10, 3)).pixels().shape == (16, 8, 3)
    assert visitor.choose("Shapes", "1 × 3 × 8 × 16").pixels().shape == (8, 16, 3)
    assert "is not one picture" in visitor.choose("Shapes", "2 × 3 × 8 × 8").page.inner_text("#input")


def test_ranges_follow_the_picture_until_a_size_is_typed(visitor):
    shapes = {"x": ((1, 4), 3, range(8, 65, 4), (8, 40))}
    visitor.open(text_model("float[n,3,height,?] x", "y = Identity(x)"), shapes=shapes)
    small, large = random_pixels(12, 17, 3), random_pixels(50, 100, 3)
    np.testing.assert_array_equal(visitor.give(small, "small.png").pixels(), small)
    assert visitor.give(large, "large.png").pixels().shape == (20, 40, 3)
    assert visitor.page.get_by_label("Width of x (8 to 40)").input_value() == "40"
    for typed, shape in (("13", (12, 24, 3)), ("999", (64, 40, 3)), ("", (20, 40, 3))):
        assert visitor.type("height (8 to 64)", typed).pixels().shape == shape
        assert visitor.page.get_by_label("height (8 to 64)").input_value() == str(shape[0])


def test_sizes_that_depend_on_one_range_change_with_it(visitor):
    inputs, body = "int64[past] a, int64[past] b, int64[total] c", "d = Concat<axis=0>(a, b, c) y = ReduceSum(d)"
    visitor.open(text_model(inputs, body), shapes={"a": [(1, 20)], "c": ["past + 1"]})
    assert visitor.page.locator("#sizes input").count() == 1
    assert visitor.type("past (1 to 20)", "5").texts("#results .values") == ["16"]


def test_the_output_is_beside_the_input_and_on_a_phone_on_the_first_screen(visitor):
    page = visitor.open(fashion.cnn_bytes(), labels=fashion.CLASS_NAMES).page
    given, result = (page.locator(part).bounding_box() for part in ("#input", "#output"))
    assert given["y"] == result["y"] and given["x"] + given["width"] < result["x"]
    page.set_viewport_size(PHONE)
    ranking = visitor.give(garment("Bag"), "a_long_name_" * 5 + ".png").page.locator(".ranking").bounding_box()
    assert ranking["y"] >= 0 and ranking["y"] + ranking["height"] <= PHONE["height"] + 1
    assert page.evaluate("document.documentElement.scrollWidth") == PHONE["width"]
    lines = """(headings) => headings.map((heading) => {
      const range = new Range();
      range.selectNodeContents(heading.firstChild);
      return range.getClientRects().length;
    })"""
    assert page.eval_on_selector_all("h2, h3, button:visible", lines) == [1] * 8


def test_the_keyboards_focus_stays_through_a_run(visitor):
    page = visitor.open(COPY).page
    for role, name in (("button", "Choose image"), ("combobox", "Range"), ("button", "Run again")):
        control = page.get_by_role(role, name=name)
        control.focus()
        visitor.give(plain(9), f"{name}.png")
        assert control.evaluate("(control) => control === document.activeElement")
    page.evaluate("document.querySelector('#results canvas').remove()")
    page.keyboard.press("Enter")
    page.wait_for_selector("#results canvas")
    assert page.evaluate("document.activeElement.id") == "again"


def test_a_bundle_for_one_backend_says_which(visitor):
    assert visitor.open(COPY).texts("#backend") == ["Runs on WebGL2"]


def test_the_backend_can_be_changed_and_the_picture_stays(visitor):
    page, pixels, fetched = visitor.page, random_pixels(12, 16, 3), []
    page.on("request", lambda request: fetched.extend(re.findall(r"weights.*\.bin", request.url)))
    visitor.open(text_model("float[1,3,12,16] x", "y = Tanh(x)"), webgpu=True).give(pixels)
    drawn = visitor.pixels()
    np.testing.assert_allclose(drawn, 127.5 * (np.tanh(pixels / 255) + 1), atol=0.51)
    assert page.get_by_label("Runs on").input_value() == "webgpu" and fetched == ["weights-webgpu.bin"]
    page.evaluate("document.querySelector('#results canvas').remove()")
    page.get_by_label("Runs on").select_option("webgl2")
    np.testing.assert_allclose(visitor.pixels(), drawn, atol=1)
    assert fetched == ["weights-webgpu.bin", "weights.bin"] and "first run" in page.inner_text("#timing")


def test_a_backend_that_the_browser_lacks_leaves_the_other_running(visitor):
    page = visitor.page
    page.add_init_script("delete Navigator.prototype.gpu")
    visitor.open(COPY, webgpu=True)
    page.get_by_label("Runs on").select_option("webgpu")
    assert "WebGPU" in page.wait_for_selector("#error").inner_text()
    assert page.get_by_label("Runs on").input_value() == "webgl2" and (visitor.give(plain(9)).pixels() == 9).all()
