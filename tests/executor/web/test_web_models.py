"""Whole networks in Chromium against onnxruntime. Select the published ones with `-m large`."""

import numpy as np
import onnx
import pytest
import real_inputs
import real_models
from harness import normal, reference
from planning_tools import dry_session
from recurrent_models import build, operands

from texelrt.models import oidn, resnet

TOLERANCE = 1e-4


def assert_matches(browser, model, feeds):
    url = browser.export(model, shapes={name: array.shape for name, array in feeds.items()})
    (outputs,) = browser.run(url, feeds)
    for (name, actual), expected in zip(outputs.items(), reference(model, feeds), strict=True):
        assert (actual.shape, actual.dtype) == (expected.shape, expected.dtype), name
        error = np.linalg.norm(actual.astype(np.float64) - expected) / np.linalg.norm(expected)
        assert error <= TOLERANCE, f"{name} has a relative error of {error:.2e}"


def test_resnet18_with_seeded_weights(browser):
    assert_matches(browser, resnet.build(18, resnet.seeded_weights(18)), {resnet.INPUT_NAME: normal(1, 3, 224, 224)})


def test_the_denoiser_with_seeded_weights(browser):
    model = oidn.build(oidn.seeded_weights())
    assert_matches(browser, model, {model.graph.input[0].name: normal(1, 9, 32, 48)})


@pytest.mark.parametrize("op_type", ["GRU", "LSTM"])
def test_a_recurrent_layer_unrolls_into_few_shaders(browser, op_type):
    inputs = operands(op_type, 45, 2, 6, 2)
    inputs[4] = np.int32([45, 17])
    model, feeds = build(op_type, inputs, constant=(1, 2, 3, 7), direction="bidirectional")
    assert_matches(browser, model, feeds)
    assert len({step.program.source for step in dry_session(model, "fragment").plan(feeds).steps}) <= 14


@pytest.mark.large
@pytest.mark.skipif(not real_inputs.SHARED_DATA.is_dir(), reason="the weights in ../shared/data are absent")
def test_the_trained_denoiser(browser):
    from PIL import Image

    model = oidn.load(real_inputs.SHARED_DATA / "oidn" / "rt_ldr_alb_nrm.tza")
    paths = [real_inputs.SHARED_DATA / "render" / f"{name}.png" for name in ("noisy", "albedo", "normal")]
    pixels = np.dstack([np.asarray(Image.open(path).convert("RGB"))[192:320, 192:320] for path in paths])
    image = (pixels.transpose(2, 0, 1)[None] / 255).astype(np.float32)
    assert_matches(browser, model, {model.graph.input[0].name: image})


@pytest.mark.large
@pytest.mark.parametrize("name", ["resnet18", "ocr_detector", "ocr_recogniser", "magika", "minilm"])
def test_published_models(browser, name):
    assert_matches(browser, onnx.load(real_models.path_of(name)), real_models.feeds_for(name))
