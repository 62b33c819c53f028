"""Whole models at changing sizes and with a state, in Chromium on each backend. Select them with `-m large`."""

import numpy as np
import onnx
import pytest
import real_inputs
import real_models
from chromium import BACKENDS
from harness import reference
from planning_tools import Llama

pytestmark = pytest.mark.large

TOLERANCE = 1e-4


@pytest.fixture(scope="module", params=BACKENDS)
def backend(request):
    return request.param


def assert_close(actual, expected):
    assert (actual.shape, actual.dtype) == (expected.shape, expected.dtype)
    assert np.linalg.norm(actual.astype(np.float64) - expected) <= TOLERANCE * np.linalg.norm(expected)


def assert_takes(browser, model, shapes, feeds):
    assert len({next(iter(each.values())).shape for each in feeds}) == 10
    for outputs, each in zip(browser.run(browser.export(model, shapes=shapes), *feeds), feeds, strict=True):
        for actual, expected in zip(outputs.values(), reference(model, each), strict=True):
            assert_close(actual, expected)


def test_the_recogniser_takes_ten_widths(browser):
    widths = (64, 65, 97, 128, 150, 203, 256, 320, 431, 640)
    lines = [real_inputs.printed_line(real_inputs.PRINTED_LINES[0], width) for width in widths]
    feeds = [{"x": real_inputs.image_batch([line])} for line in lines]
    assert_takes(browser, onnx.load(real_models.ocr_recogniser()), {"x": (1, 3, 48, (64, 640))}, feeds)


def test_minilm_takes_ten_lengths(browser):
    tokens = real_inputs.minilm_feeds([" ".join(real_inputs.SENTENCES * 6)])
    lengths = (1, 2, 3, 7, 12, 16, 33, 50, 64, 128)
    feeds = [{name: array[:, :length] for name, array in tokens.items()} for length in lengths]
    assert_takes(browser, onnx.load(real_models.minilm()), {"input_ids": (1, (1, 128))}, feeds)


def test_silero_carries_its_state_over_all_of_an_utterance(browser):
    model, chunks = onnx.load(real_models.silero()), real_inputs.silero_chunks()
    steps = [real_inputs.silero_feeds(chunk) for chunk in chunks]
    state, *_ = [step.pop("state") for step in steps]
    url = browser.export(model, shapes={"input": chunks[0].shape, "state": state.shape})
    *results, last = browser.run_carrying(url, {"state": state}, steps, {"stateN": "state"})
    expected = []
    for step in steps:
        probability, state = reference(model, step | {"state": state})
        expected.append(probability)
    assert len(steps) > 50 and np.min(expected) < 0.1 < 0.9 < np.max(expected)
    np.testing.assert_allclose([outputs["output"] for outputs in results], expected, atol=TOLERANCE)
    assert_close(last["state"], state)


def test_a_llama_generates_with_its_cache_on_the_gpu(browser):
    llama = Llama(layers=2, heads=4, cached_heads=2, head_size=16, inner=96, vocabulary=200)
    model, prompt = llama.graph(), [[5, 17, 3, 99, 42, 7, 150]]
    model.graph.node.append(onnx.helper.make_node("Gather", ["logits", "last"], ["final"], axis=1))
    model.graph.node.append(onnx.helper.make_node("ArgMax", ["final"], ["next"], axis=2, keepdims=0))
    model.graph.initializer.append(onnx.numpy_helper.from_array(np.array([-1]), "last"))
    model.graph.output.append(onnx.ValueInfoProto(name="next"))
    shapes = {"input_ids": (1, (1, 16)), llama.past_names[0]: (1, 2, (0, 64), 16), "attention_mask": (1, "past+length")}
    carried = dict(zip([*llama.present_names, "next"], [*llama.past_names, "input_ids"], strict=True))
    steps = [llama.token_feeds(prompt, 0), *[llama.token_feeds([[0]], past) for past in range(7, 40)]]
    tokens, *_ = [step.pop("input_ids") for step in steps]
    state = dict(zip(carried.values(), [*llama.cache(), tokens], strict=True))
    *results, last = browser.run_carrying(browser.export(model, shapes=shapes), state, steps, carried)
    for outputs, step in zip(results, steps, strict=True):
        logits, *following = reference(model, state | step)
        state = dict(zip(state, following, strict=True))
        assert_close(outputs["logits"], logits)
    for name, expected in state.items():
        assert_close(last[name], expected)
