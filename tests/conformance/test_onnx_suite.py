"""ONNX's own node cases, through `texelrt.backend`, at their own tolerances."""

import re
import shutil
import subprocess
import warnings

import ml_dtypes
import numpy as np
import onnx
import pytest
from harness import BACKENDS
from onnx.backend.test.case.node import collect_testcases
from onnx.backend.test.runner import Runner
from onnx_suite_doubles import NEED_DOUBLES
from onnx_suite_failures import EXPECTED_FAILURES

import texelrt.backend
from texelrt.ops.registry import operators

with warnings.catch_warnings():
    warnings.simplefilter("ignore")  # the generators overflow on purpose
    CASES = {case.name.removeprefix("test_"): case for case in collect_testcases(None)}
    INT4_WRAPS = np.float32(-9).astype(ml_dtypes.int4) != 0

FAILURES = {name: (error, reason) for error, reason, names in EXPECTED_FAILURES for name in names.split()}
ON_HOST = {each.name for versions in operators().values() for each in versions if each.on_host}
PLAIN_TYPES = {"FLOAT16", "FLOAT", "DOUBLE", "BOOL", *(f"{u}INT{bits}" for u in ("", "U") for bits in (8, 16, 32, 64))}
SHADERS_IN_A_BATCH = 200


def element_types(case):
    """A sequence or an optional gives UNDEFINED."""
    values = (*case.model.graph.input, *case.model.graph.output)
    return {onnx.TensorProto.DataType.Name(value.type.tensor_type.elem_type) for value in values}


def as_arrays(value):
    if isinstance(value, list | tuple):
        return [as_arrays(item) for item in value]
    return onnx.numpy_helper.to_array(value) if isinstance(value, onnx.TensorProto) else value


class Validator:
    """Starting glslangValidator costs more than a shader does. Each file is named after the case that made it."""

    def __init__(self, folder):
        self.folder, self.seen, self.waiting = folder, set(), []

    def add(self, name, sources):
        for source in sources - self.seen:
            self.seen.add(source)
            self.waiting.append(self.folder / f"{name}.{len(self.seen)}.frag")
            self.waiting[-1].write_text(source)
        if len(self.waiting) >= SHADERS_IN_A_BATCH:
            self.flush()

    def flush(self):
        paths, self.waiting = self.waiting, []
        if paths and shutil.which("glslangValidator"):
            result = subprocess.run(["glslangValidator", *paths], capture_output=True, text=True)
            if result.returncode:
                pytest.fail(result.stdout)


@pytest.fixture(scope="module")
def validator(tmp_path_factory):
    validator = Validator(tmp_path_factory.mktemp("shaders"))
    yield validator
    validator.flush()


def marked(name):
    if INT4_WRAPS and re.match(r"cast(like)?_FLOAT(16)?_to_U?INT[24]", name):
        reason = "the case casts out of range, which is undefined, and this ml_dtypes generates other values for it"
        return pytest.param(name, marks=pytest.mark.skip(reason=reason))
    if name not in FAILURES:
        return name
    error, reason = FAILURES[name]
    return pytest.param(name, marks=pytest.mark.xfail(raises=error, reason=reason, strict=True))


@pytest.mark.parametrize("name", [marked(name) for name in CASES])
@pytest.mark.parametrize("backend", BACKENDS)
def test_case(backend, name, validator, monkeypatch, request):
    if backend == "fragment" and name in NEED_DOUBLES:
        request.applymarker(pytest.mark.xfail(raises=NEED_DOUBLES[name], reason="it needs doubles", strict=True))
    monkeypatch.setattr("secrets.randbits", lambda bits: 0)  # or ten random draws would sometimes be NumPy's
    case = CASES[name]
    prepared = texelrt.backend.prepare(case.model, backend=backend)
    with prepared.session as session:
        for inputs, expected in case.data_sets:
            outputs = prepared.run(as_arrays(inputs))
            assert_matches(outputs, as_arrays(expected), case)
            on_host = {label.partition(" ")[0] for label in session.stats().host_nodes}
            assert on_host <= ON_HOST or "STRING" in element_types(case)
        if backend == "fragment":
            validator.add(name, {step.program.source for each in session._runtime.segments() for step in each.steps})


def assert_matches(got, expected, case):
    """The suite's comparison, but it lets shapes broadcast and cannot take a scalar in a sequence."""
    if isinstance(expected, list):
        assert isinstance(got, list | tuple) and len(got) == len(expected)
        for each, wanted in zip(got, expected):
            assert_matches(each, wanted, case)
    else:
        assert np.shape(got) == np.shape(expected)
        Runner.assert_similar_outputs([expected], [got], case.rtol, case.atol)


@pytest.mark.skipif(not onnx.__version__.startswith("1.24."), reason="the counts are those of onnx 1.24")
def test_the_counts():
    plain = {name for name, case in CASES.items() if element_types(case) <= PLAIN_TYPES}
    assert FAILURES.keys() <= CASES.keys()
    assert (len(CASES), len(plain)) == (2228, 1970)
    assert len(plain - FAILURES.keys()) >= 1945 and len(CASES) - len(FAILURES) >= 2203
