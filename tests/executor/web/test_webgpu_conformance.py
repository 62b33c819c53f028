"""ONNX's node cases on WebGPU: a sample, and with `-m large` all of them."""

import zlib

import pytest
import test_web_conformance as conformance

cases, test_every_case = conformance.cases, conformance.test_every_case


@pytest.fixture(scope="module")
def backend():
    return "webgpu"


def test_a_case_of_every_sixth_operator(browser, cases):
    chosen = [min(cases[name], key=lambda case: zlib.crc32(case.name.encode())) for name in sorted(cases)[::6]]
    assert len(chosen) > 25
    conformance.assert_replayed(browser, chosen)
