"""What the host does through RE2 and Pillow."""

from io import BytesIO

import numpy as np
import pytest
from harness import Session, check_model, node_model
from PIL import Image

import texelrt

TEXTS = np.array([["a bc,  déf;g", ""], ["ééé x_1 abab", " lead and trail "]], object)


def run(model, feeds, **settings):
    with Session(model, "compute", **settings) as session:
        return session.run(None, feeds)[0]


@pytest.mark.parametrize(
    "attributes",
    [
        {"tokenexp": "[a-zA-Z0-9_]+"},
        {"tokenexp": r"\b\w\w+\b", "mark": 1},
        {"tokenexp": r"a|ab|\pL+", "mincharnum": 3},
        {"tokenexp": "z"},
        {"tokenexp": "z", "mark": 1},
        {"separators": [" +", "[,;]"], "mincharnum": 2},
        {"separators": [""], "mark": 1},
    ],
    ids=str,
)
def test_tokenizer(attributes):
    attributes = {"mark": 0, "mincharnum": 1, "pad_value": "#"} | attributes
    check_model(*node_model("Tokenizer", [TEXTS], domain="com.microsoft", **attributes), paths=["compute"])


def test_a_pattern_that_would_backtrack_for_ever():
    assert not run(*node_model("RegexFullMatch", [np.array(["a" * 5000 + "!"], object)], pattern="(a+)+$")).any()


def test_an_invalid_pattern():
    with pytest.raises(texelrt.ModelError, match=r"RegexFullMatch node.*is invalid"):
        run(*node_model("RegexFullMatch", [TEXTS], pattern="(?=a)"))


def test_without_re2_the_model_is_refused(monkeypatch):
    monkeypatch.setattr("texelrt.ops.patterns.find_spec", lambda name: None)
    with pytest.raises(texelrt.UnsupportedError, match=r'pip install "\.\[text\]"'):
        Session(node_model("RegexFullMatch", [TEXTS], pattern="a")[0], "compute")


def encoded(pixels, format="PNG"):
    Image.fromarray(pixels).save(file := BytesIO(), format)
    return np.frombuffer(file.getvalue(), np.uint8)


def test_every_image_gets_three_channels_of_eight_bits():
    grey = np.arange(0, 240, 20, np.uint8).reshape(3, 4)
    for pixels in (grey, grey.astype(np.uint16) * 257, np.dstack([grey] * 4)):
        np.testing.assert_array_equal(run(*node_model("ImageDecoder", [encoded(pixels)])), np.dstack([grey] * 3))


def test_what_cannot_be_decoded_is_empty():
    noise = np.random.default_rng(0).integers(256, size=(30, 30), dtype=np.uint8)
    for data in (noise.ravel(), encoded(noise)[:200], encoded(noise, "GIF"), noise[0, :0]):
        assert run(*node_model("ImageDecoder", [data])).shape == (0, 0, 3)


def test_a_small_file_of_a_vast_image_is_refused():
    options = texelrt.SessionOptions()
    options.limits = texelrt.Limits(tensor_elements=10**4)
    with pytest.raises(texelrt.LimitError, match=r"ImageDecoder node.*100 × 100"):
        run(*node_model("ImageDecoder", [encoded(np.zeros((100, 100), np.uint8))]), options=options)
