"""Builds small models, runs them on every path, and compares the results with onnxruntime's."""

import os
import shutil
import subprocess
import tempfile
from dataclasses import replace
from pathlib import Path

import numpy as np
import onnx
import onnxruntime
import pytest
from onnx import helper, numpy_helper

import texelrt
from texelrt.api import session as session_module
from texelrt.device.discovery import open_device

# With this variable set, what asks for the compute backend or for none gets Vulkan, and the other paths are left out.
ON_VULKAN = bool(os.environ.get("TEXELRT_TEST_VULKAN"))
if ON_VULKAN:
    os.environ["TEXELRT_BACKEND"] = "vulkan"
    session_module.open_device = lambda index, name: open_device(index, "vulkan" if name == "compute" else name)

BACKENDS = ("compute",) if ON_VULKAN else ("fragment", "compute")
WEBGL2_MINIMUMS = {"texture_size": 2048, "samplers": 16, "draw_buffers": 4}
PATHS = {
    "fragment": ("fragment", {}),
    "compute": ("compute", {}),
    "webgl2": ("fragment", WEBGL2_MINIMUMS),
}

_validated = set()


class Session(texelrt.InferenceSession):
    """A session with some of its device's limits overridden. `choose(problem, candidates, default)` picks kernels."""

    def __init__(self, model, backend, *, choose=None, precision="fp32", options=None, **target):
        self._overrides = target
        super().__init__(model, options, backend=backend, precision=precision)
        self._runtime.compiler.chooser = choose

    def _target(self, offered, precision):
        return replace(super()._target(offered, precision), **self._overrides)

    def steps(self):
        return [step for segment in self._runtime.segments() for step in segment.steps]


def normal(*shape, seed=0):
    return np.random.default_rng([seed, *shape]).standard_normal(shape).astype(np.float32)


def graph_model(nodes, feeds, outputs, constants=None, opset=21, functions=()):
    """`feeds` and `constants` map names to arrays. Outputs are left untyped."""
    if opset > onnx.defs.onnx_opset_version():
        pytest.skip(f"the installed onnx does not know opset {opset}")
    inputs = [
        helper.make_tensor_value_info(name, helper.np_dtype_to_tensor_dtype(array.dtype), array.shape)
        for name, array in feeds.items()
    ]
    initializers = [numpy_helper.from_array(np.asarray(array), name) for name, array in (constants or {}).items()]
    graph = helper.make_graph(nodes, "test", inputs, [onnx.ValueInfoProto(name=name) for name in outputs], initializers)
    domains = {node.domain for node in nodes} - {""}
    opsets = [helper.make_opsetid("", opset), *(helper.make_opsetid(domain, 1) for domain in sorted(domains))]
    return helper.make_model(graph, opset_imports=opsets, ir_version=10, functions=list(functions))


def node_model(op_type, inputs, *, constant=(), outputs=1, opset=21, domain="", **attributes):
    """One node and its feeds. None omits an input, and those at the positions in `constant` are initializers."""
    names = ["" if array is None else f"in{position}" for position, array in enumerate(inputs)]
    arrays = {name: np.asarray(array) for name, array in zip(names, inputs) if name}
    constants = {f"in{position}": arrays.pop(f"in{position}") for position in constant if f"in{position}" in arrays}
    results = [f"out{position}" for position in range(outputs)]
    node = helper.make_node(op_type, names, results, domain=domain, **attributes)
    return graph_model([node], arrays, results, constants, opset), arrays


def reference(model, feeds):
    options = onnxruntime.SessionOptions()
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
    options.intra_op_num_threads, options.log_severity_level = 1, 4
    return onnxruntime.InferenceSession(model.SerializeToString(), options).run(None, feeds)


def assert_same(got, expected, rtol=1e-4, atol=1e-5):
    """Types and shapes are equal, integers exact, and floats close."""
    if isinstance(expected, dict):
        assert type(got) is dict and got.keys() == expected.keys()
        got, expected = (np.array([each[key] for key in expected]) for each in (got, expected))
    if isinstance(expected, list):
        assert isinstance(got, list | tuple) and len(got) == len(expected)
        for each, wanted in zip(got, expected):
            assert_same(each, wanted, rtol, atol)
        return
    assert (got.dtype, got.shape) == (expected.dtype, expected.shape)
    if "float" in expected.dtype.name:
        np.testing.assert_allclose(got.astype(np.float64), expected.astype(np.float64), rtol=rtol, atol=atol)
    else:
        np.testing.assert_array_equal(got, expected)


def assert_valid_webgl2(session):
    """Every fragment shader of `session` is GLSL ES 3.00, where the validator is installed."""
    sources = {step.program.source for step in session.steps()} - _validated
    if not sources or session.backend != "fragment" or not shutil.which("glslangValidator"):
        return
    with tempfile.TemporaryDirectory() as folder:
        paths = [Path(folder, f"{number}.frag") for number in range(len(sources))]
        for path, source in zip(paths, sources):
            path.write_text(source)
        result = subprocess.run(["glslangValidator", *paths], capture_output=True, text=True)
    assert result.returncode == 0, result.stdout
    _validated.update(sources)


def check_model(model, feeds, expected=None, *, rtol=1e-4, atol=1e-5, paths=PATHS, **settings):
    """Each path gives `expected`, by default onnxruntime's outputs."""
    expected = reference(model, feeds) if expected is None else expected
    for name in paths:
        backend, limits = PATHS[name]
        if backend not in BACKENDS:
            continue
        with Session(model, backend, **{**limits, **settings}) as session:
            try:
                assert_same(session.run(None, feeds), expected, rtol, atol)
            except AssertionError as error:
                raise AssertionError(f"on the {name} path: {error}") from None
            assert_valid_webgl2(session)


def check_node(op_type, inputs, *, expected=None, rtol=1e-4, atol=1e-5, **node):
    check_model(*node_model(op_type, inputs, **node), expected, rtol=rtol, atol=atol)
