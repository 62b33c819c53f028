"""Planning without a device, as the benchmark does it, and small models written as text."""

import sys
from dataclasses import replace
from pathlib import Path
from unittest.mock import patch

import numpy as np
import onnx
from harness import normal
from onnx import numpy_helper

with patch.object(sys, "path", [*sys.path, str(Path(__file__).parents[2])]):
    from benchmarks import planning
    from benchmarks.llama import Llama as Llama


def model_of(body, feeds, outputs="y", opset=21, **constants):
    """`body` is ONNX text. A shape in place of a feed or a constant stands for normal values."""
    feeds, constants = (
        {name: normal(*x, seed=seed) if isinstance(x, tuple) else np.asarray(x) for seed, (name, x) in enumerate(given)}
        for given in (feeds.items(), constants.items())
    )
    model = onnx.parser.parse_model(f'<ir_version: 10, opset_import: ["": {opset}]> test () => () {{ {body} }}')
    for name, array in feeds.items():
        element = onnx.helper.np_dtype_to_tensor_dtype(array.dtype)
        model.graph.input.append(onnx.helper.make_tensor_value_info(name, element, [None] * array.ndim))
    model.graph.output.extend(onnx.ValueInfoProto(name=name) for name in outputs.split())
    model.graph.initializer.extend(numpy_helper.from_array(array, name) for name, array in constants.items())
    return model, feeds


def dry_session(model, backend="compute", **limits):
    return planning.DrySession(model, replace(planning.TARGETS[backend], **limits))


def operators_by_pass(model, feeds, backend="compute", **limits):
    steps = dry_session(model, backend, **limits).plan(feeds).steps
    return [{label.split()[0] for label in step.nodes} for step in steps]
