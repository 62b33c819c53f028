"""A bundle whose constants need 64 bits computes in 64, between ports of 32."""

import numpy as np
import pytest
from changing_models import parsed
from chromium import encode
from harness import assert_same, graph_model, reference
from onnx.helper import make_node

import texelrt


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


def test_a_hash_is_exact_over_a_range_and_around_a_loop(browser):
    text = """g (int64[n] x, int64 most) => (float[] y) <int64 factor = {2654435761}, int64 m = {1003}> {
        mixed = Mul (x, factor)
        rest = Mod (mixed, m)
        first = Cast <to = %d> (rest)
        last = Loop (most, "", first) <body = b (int64 i, bool c, %s[] v) => (bool on, %s[] w) {
            on = Identity (c)
            w = Add (v, v)
        }>
        y = Cast <to = 1> (last)
    }"""
    model = parsed(text % (6, "int32", "int32"))
    feeds = [{"x": 2**31 - 1 - 99991 * np.arange(size), "most": np.array(most)} for size, most in ((3, 2), (9, 5))]
    for outputs, each in zip(browser.run(browser.export(model, shapes={"x": [(2, 9)]}), *feeds), feeds, strict=True):
        assert_same(outputs["y"], reference(model, each)[0], rtol=0, atol=0)
    with pytest.raises(texelrt.UnsupportedError, match=r"Loop node 'last'.*cannot carry"):
        browser.export(parsed(text % (7, "int64", "int64")), shapes={"x": [(2, 9)]})
