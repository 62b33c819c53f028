"""Runs a model here and in onnxruntime, for any of its values, and compares them."""

from __future__ import annotations

import os
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

import numpy as np
import onnx

from texelrt.api.outputs import OutputChecker
from texelrt.api.session import InferenceSession
from texelrt.glsl.errors import TexelError
from texelrt.glsl.ir.kinds import Array, is_float
from texelrt.loading.graph import Graph
from texelrt.standin.installed import installed_module

_FIRST_BATCH = 32


class _AnyValues(OutputChecker):
    def checked(self, names: Iterable[str]) -> tuple[str, ...]:
        return tuple(names)


class ProbedSession(InferenceSession):
    """`run` takes the name of any value in the main graph."""

    _output_checker = _AnyValues

    @property
    def graph(self) -> Graph:
        return self._model.graph


class Reference:
    """onnxruntime on the CPU, with its graph rewrites off so that each node is computed as written."""

    def __init__(self, path: str) -> None:
        try:
            self._runtime = installed_module("onnxruntime")
        except ImportError:
            raise TexelError("verify needs onnxruntime: pip install onnxruntime") from None
        self._folder = os.path.dirname(os.path.abspath(path))
        self._model = onnx.load(path, "protobuf", load_external_data=False)

    def run(self, names: Sequence[str], feed: Mapping[str, Array]) -> list[Any]:
        options = self._runtime.SessionOptions()
        options.graph_optimization_level = self._runtime.GraphOptimizationLevel.ORT_DISABLE_ALL
        options.log_severity_level = 4
        options.add_session_config_entry("session.model_external_initializers_file_folder_path", self._folder)
        outputs = self._model.graph.output
        declared = {output.name for output in outputs}
        outputs.extend(onnx.ValueInfoProto(name=name) for name in names if name not in declared)
        try:
            session = self._runtime.InferenceSession(self._model.SerializeToString(), options, ["CPUExecutionProvider"])
            return list(session.run(names, feed))
        except Exception as error:  # its errors share no base class
            raise TexelError(f"onnxruntime cannot run the model: {error}") from None


def compare(names: Sequence[str], ours: Sequence[Any], theirs: Sequence[Any], tolerance: float) -> list[dict[str, Any]]:
    results = []
    for name, got, expected in zip(names, ours, theirs, strict=True):
        error, detail = _difference(got, expected)
        results.append({"name": name, "matches": error <= tolerance, "error": error, "detail": detail})
    return results


def first_difference(
    ours: ProbedSession, reference: Reference, feed: Mapping[str, Array], tolerance: float
) -> dict[str, Any] | None:
    """Goes through the values in order, in batches that double, since storing all of them takes long."""
    labels = {name: node.label for node in ours.graph.nodes for name in node.outputs if name}
    pending, size = list(labels), _FIRST_BATCH
    while pending:
        names, pending, size = pending[:size], pending[size:], size * 2
        for result in compare(names, ours.run(names, feed), reference.run(names, feed), tolerance):
            if not result["matches"]:
                return {"node": labels[result["name"]], **result}
    return None


def _difference(got: Any, expected: Any) -> tuple[float, str]:
    """The norm of the difference over that of `expected`, and in words. It is infinite where equality is due."""
    if _outline(got) != _outline(expected):
        return np.inf, f"it is {_outline(got)}, and onnxruntime's is {_outline(expected)}"
    if isinstance(expected, dict):
        return _difference(*(np.array([each[key] for key in expected]) for each in (got, expected)))
    if expected is None or isinstance(expected, list):
        return max(map(_difference, got or (), expected or ()), default=(0.0, "equal"))
    if not is_float(expected.dtype):
        wrong = int(np.count_nonzero(got != expected))
        return (np.inf, f"{wrong} of {expected.size} elements differ") if wrong else (0.0, "equal")
    got, expected = got.astype(np.float64), expected.astype(np.float64)
    finite = np.isfinite(got) & np.isfinite(expected)
    if not np.array_equal(got[~finite], expected[~finite], equal_nan=True):
        return np.inf, "NaN or infinity is in other places"
    error = float(np.linalg.norm(got[finite] - expected[finite]) / (np.linalg.norm(expected[finite]) or 1))
    return error, f"relative error {error:.1e}"


def _outline(value: Any) -> str:
    if isinstance(value, dict):
        return f"a map of {sorted(value)}"
    if isinstance(value, list):
        return f"a sequence of {len(value)}"
    return "empty" if value is None else f"{value.dtype}{list(value.shape)}"
