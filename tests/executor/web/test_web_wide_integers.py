"""A bundle whose constants need 64 bits computes in 64, between ports of 32."""

import numpy as np
import pytest
from chromium import encode
from harness import assert_same, graph_model
from onnx.helper import make_node


@pytest.mark.parametrize(("dtype", "factor"), [(np.int64, 2654435761), (np.uint64, 0x9E3779B97F4A7C15)])
def test_a_hash_is_exact_and_an_output_past_32_bits_is_an_error(browser, dtype, factor):
    nodes = [make_node("Mul", ["x", "factor"], ["mixed"]), make_node("Mod", ["mixed", "n"], ["rest"])]
    nodes.append(make_node("Mul", ["rest", "scale"], ["y"], "scaling"))
    x = np.array([-7 if dtype is np.int64 else 2**32 - 1, 0, 5, 2**31 - 1, 1234567891], dtype)
    feeds, constants = {"x": x, "scale": np.array([3], dtype)}, {"factor": dtype(factor), "n": dtype(1000003)}
    url = browser.export(graph_model(nodes, feeds, ["y"], constants))
    assert_same(browser.run(url, feeds)[0]["y"], x * dtype(factor) % dtype(1000003) * dtype(3))
    message = browser.script(
        "return await failure((await load(url)).run(decode(feeds)));",
        url=url,
        feeds=encode(feeds | {"scale": np.array([2**30], dtype)}),
    )
    assert "Mul node 'scaling'" in message and "32 bits" in message
