"""index.html, used as a person would."""

import io

import numpy as np
import pytest
from harness import graph_model, node_model, normal
from onnx.helper import make_node
from PIL import Image

from texelrt.models import fashion

MARKUP = '<img src=x onerror="document.body.remove()"></script>'


@pytest.fixture
def visit(browser):
    page, errors = browser.chromium.new_page(), []
    page.on("pageerror", lambda error: errors.append(error))

    def go(url):
        page.goto(browser.url + url.removesuffix("model.json"))
        page.wait_for_selector("#progress", state="hidden")
        return page

    yield go
    page.close()
    assert errors == []


def png(pixels):
    file = io.BytesIO()
    Image.fromarray(pixels).save(file, "PNG")
    return file.getvalue()


def drop(page, content, name="picture.png"):
    transfer = page.evaluate_handle(
        """([bytes, name]) => {
          const transfer = new DataTransfer();
          transfer.items.add(new File([new Uint8Array(bytes)], name));
          return transfer;
        }""",
        [list(content), name],
    )
    page.dispatch_event("#input", "drop", {"dataTransfer": transfer})


def test_a_dropped_image_is_classified(browser, visit):
    page = visit(browser.export(fashion.cnn_bytes(), labels=fashion.CLASS_NAMES))
    assert page.inner_text("#status").startswith("Loaded in")
    images, labels = fashion.samples()
    for name in ("Trouser", "Bag"):
        image = images[labels.tolist().index(fashion.CLASS_NAMES.index(name)), 0]
        drop(page, png(np.rint(image * 255).astype(np.uint8).repeat(4, 0).repeat(4, 1)))
        page.wait_for_selector(f"li:first-child .label:text-is('{name}')")
        assert page.locator("li").count() == 5 and page.is_visible("#input canvas")
        assert page.inner_text("#timing")[0].isdigit()
    drop(page, b"words", "notes.txt")
    assert page.wait_for_selector("#error").inner_text() == "notes.txt is not an image that this browser can read."


def test_an_output_picture_appears_beside_the_input(browser, visit):
    pixels = np.random.default_rng(0).integers(0, 256, (12, 16, 3), np.uint8)
    model, _ = node_model("Sub", [np.float32(1), normal(1, 3, 12, 16)], constant=[0])
    page = visit(browser.export(model))
    page.set_input_files("#file", {"name": "a.png", "mimeType": "image/png", "buffer": png(pixels)})
    shown = page.wait_for_selector("#results canvas")
    drawn = shown.evaluate("(canvas) => [...canvas.getContext('2d').getImageData(0, 0, 16, 12).data]")
    np.testing.assert_array_equal(np.reshape(drawn, (12, 16, 4))[..., :3], 255 - pixels)
    given, result = page.locator("#input canvas").bounding_box(), shown.bounding_box()
    assert given["y"] == result["y"] and given["x"] + given["width"] < result["x"]


def test_a_model_with_no_image_runs_a_sample_and_its_names_stay_text(browser, visit):
    feeds = {f"in {MARKUP}": np.array([0])}
    names = [f"out {MARKUP}", "scores"]
    nodes = [make_node("Gather", ["table", *feeds], [names[0]]), make_node("Softmax", [names[0]], ["scores"], axis=0)]
    model = graph_model(nodes, feeds, names, {"table": np.array([[1, 2], [3.5, 4]], np.float32)})
    model.graph.name = MARKUP
    labelled = visit(browser.export(model, labels=[f"label {MARKUP}", "other"]))
    labelled.wait_for_selector("li")
    assert f"label {MARKUP}" in labelled.inner_text("#results") and labelled.locator("img").count() == 0
    page = visit(browser.export(model))
    assert page.wait_for_selector("#results .values").inner_text() == "3.5, 4"
    assert page.title() == page.inner_text("h1") == MARKUP
    assert f"in {MARKUP}" in page.inner_text("#input") and names[0] in page.inner_text("#results")
    assert page.locator("img").count() == 0 and not page.is_visible("#drop")


def test_a_bundle_that_does_not_load_says_so(browser, visit):
    url = browser.export(fashion.mlp_bytes())
    (browser.folder / url).with_name("weights.bin").write_bytes(b"")
    assert "is truncated" in visit(url).inner_text("#error")
