"""Reads the graphs in tests/conformance/cases.

A `# run:` line is one run, and a file's runs share a session. It gives an input's values, repeated to fill the shape,
or its shape; other inputs are standard normal.
"""

import json
from pathlib import Path

import numpy as np
import onnx
from onnx import helper

_FOLDER = Path(__file__).parents[1] / "conformance" / "cases"
CASES = {int(path.name[:2]): path for path in sorted(_FOLDER.glob("*.onnxtxt"))}


def parsed(number, *edit):
    """`edit` is a piece of the text and its replacement."""
    text = "\n".join(line for line in CASES[number].read_text().splitlines() if not line.startswith("#"))
    assert not edit or edit[0] in text
    return onnx.parser.parse_model(text.replace(*edit) if edit else text)


def load(number, *edit):
    """The model and the feeds of each run."""
    model, lines = parsed(number, *edit), CASES[number].read_text().splitlines()
    generator = np.random.default_rng(number)

    def value(declared, given):
        shape = given["shape"] if isinstance(given, dict) else [size.dim_value for size in declared.shape.dim]
        dtype = helper.tensor_dtype_to_np_dtype(declared.elem_type)
        if given is None or isinstance(given, dict):
            return generator.standard_normal(shape, np.float32).astype(dtype, copy=False)
        return np.resize(np.array(given, dtype), shape)

    runs = [json.loads(line.removeprefix("# run:")) for line in lines if line.startswith("# run:")]
    return model, [{x.name: value(x.type.tensor_type, run.get(x.name)) for x in model.graph.input} for run in runs]


def precision_of(number):
    lines = CASES[number].read_text().splitlines()
    return next((line.split()[-1] for line in lines if line.startswith("# precision:")), "fp32")
