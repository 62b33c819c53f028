"""The parts of `onnx.backend`'s interface that ONNX's suite does not use."""

import numpy as np
import pytest
from harness import assert_same, node_model, normal
from onnx import helper

import texelrt
from texelrt import backend


def test_inputs_by_position_or_name_and_outputs_too():
    model, feeds = node_model("Sub", [normal(3), normal(3, seed=1)])
    expected = feeds["in0"] - feeds["in1"]
    assert_same(backend.run_model(model, list(feeds.values()))[0], expected)
    assert_same(backend.prepare(model, "GPU:0").run(feeds)["out0"], expected)
    with pytest.raises(texelrt.InputError, match="1 inputs are given"):
        backend.run_model(model, feeds["in0"])


def test_a_node_with_an_omitted_input_an_old_opset_or_a_sequence():
    x, top = normal(4), np.float32(0.25)
    assert_same(backend.run_node(helper.make_node("Clip", ["x", "", "top"], ["y"]), [x, top])[0], np.minimum(x, top))
    old = helper.make_node("Clip", ["x"], ["y"], max=0.25)
    assert_same(backend.run_node(old, [x], opset_version=6)[0], np.minimum(x, top))
    assert backend.run_node(helper.make_node("SequenceLength", ["s"], ["n"]), [[x, x]])[0] == 2


def test_what_is_not_supported_says_so():
    assert backend.is_compatible(node_model("Relu", [normal(2)])[0])
    assert not backend.is_compatible(node_model("Unheard", [normal(2)], domain="elsewhere")[0])
    assert not backend.supports_device("CUDA")
    with pytest.raises(texelrt.DeviceError, match="CUDA"):
        backend.prepare(node_model("Relu", [normal(2)])[0], "CUDA")
