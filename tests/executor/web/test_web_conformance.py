"""ONNX's node cases, exported and replayed in Chromium: one for each operator, and with `-m large` all of them."""

import warnings
import zlib

import numpy as np
import onnx
import pytest
from harness import assert_same
from onnx import numpy_helper
from onnx_suite_doubles import NEED_DOUBLES
from onnx_suite_failures import EXPECTED_FAILURES

import texelrt
from texelrt.glsl.ir.kinds import is_numeric
from texelrt.ops.registry import find
from texelrt.web.bundle import array_type

FAIL_EVERYWHERE = {f"test_{name}" for _, _, names in EXPECTED_FAILURES for name in names.split()}
WITH_DOUBLES = {f"test_{name}" for name in NEED_DOUBLES}
# They need the host whenever their inputs are feeds, for a size.
REFUSED = {"Compress", "ImageDecoder", "NonMaxSuppression", "NonZero", "Unique"}
REFUSED |= {"BlackmanWindow", "HammingWindow", "HannWindow"}


def as_array(value):
    return numpy_helper.to_array(value) if isinstance(value, onnx.TensorProto) else value


def is_plain(value):
    return isinstance(value, np.ndarray | np.generic) and is_numeric(value.dtype)


@pytest.fixture(scope="module")
def cases():
    """Those of one node, with numeric tensors in and out, by operator."""
    from onnx.backend.test.case.node import collect_testcases

    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        collected = collect_testcases(None)
    by_operator = {}
    for case in collected:
        plain = all(is_plain(as_array(value)) for values in case.data_sets[0] for value in values)
        plain &= all(info.type.HasField("tensor_type") for info in case.model.graph.input)
        if plain and len(case.model.graph.node) == 1 and case.name not in FAIL_EVERYWHERE | WITH_DOUBLES:
            by_operator.setdefault(case.model.graph.node[0].op_type, []).append(case)
    return by_operator


def replay(browser, case):
    """Whether it could be exported. Shapes, axes, counts and mel edges become constants, as in a real model."""
    model = onnx.ModelProto()
    model.CopyFrom(case.model)
    inputs, expected = ([np.asarray(as_array(value)) for value in values] for values in case.data_sets[0])
    feeds = {info.name: array for info, array in zip(model.graph.input, inputs)}
    (node,) = model.graph.node
    operator = find(node.domain, node.op_type, max(opset.version for opset in model.opset_import))
    for position, name in enumerate(node.input):
        is_setting = node.op_type == "MelWeightMatrix" or (operator and position in operator.host_inputs)
        if is_setting and name in feeds:
            model.graph.initializer.append(numpy_helper.from_array(feeds.pop(name), name))
    try:
        url = browser.export(model, shapes={name: array.shape for name, array in feeds.items()})
    except texelrt.UnsupportedError as error:
        assert node.op_type in REFUSED and f"{node.op_type} node" in str(error), error
        return False
    (outputs,) = browser.run(url, feeds)
    for actual, wanted in zip(outputs.values(), expected, strict=True):
        assert actual.dtype == array_type(wanted.dtype)
        rtol = max(case.rtol, 2**-6) if wanted.dtype.name == "bfloat16" else case.rtol  # as in ONNX's own runner
        assert_same(actual.astype(wanted.dtype), wanted, rtol, case.atol)
    return True


def assert_replayed(browser, chosen):
    failures, refused = [], []
    for case in chosen:
        try:
            if not replay(browser, case):
                refused.append(case.name)
        except Exception as error:
            failures.append(f"{case.name}: {' '.join(str(error).split())[:300]}")
    print(f"{len(chosen)} cases, {len(failures)} failed, {len(refused)} refused at export: {refused}")
    assert not failures, "\n".join(failures)


def test_a_case_of_every_operator(browser, cases):
    chosen = [min(listed, key=lambda case: zlib.crc32(case.name.encode())) for listed in cases.values()]
    assert len(chosen) > 150
    assert_replayed(browser, chosen)


@pytest.mark.large
def test_every_case(browser, cases):
    assert_replayed(browser, [case for listed in cases.values() for case in listed])
