"""Scores rows with a forest of full random trees, NumPy in to NumPy out, beside onnxruntime on every core."""

import argparse
import statistics
import sys
from collections.abc import Sequence
from functools import partial
from typing import Any

import numpy as np
import onnx
import onnxruntime
from onnx import helper

import texelrt
from benchmarks.measure import MINIMUM_RUNS, relative_error, time_runs
from benchmarks.peers import FLOAT32_TOLERANCE, Outputs, Runner
from benchmarks.workloads import Feeds
from texelrt.cli.arguments import positive_integer

_NEAR_TIE = 1e-5  # sums in another order may rank two classes that are this close either way


def forest(trees: int, depth: int, features: int, classes: int = 0) -> onnx.ModelProto:
    """A regressor, or a classifier whose leaves each hold a probability for every class, as a random forest's do."""
    rng, size = np.random.default_rng(0), 2 ** (depth + 1) - 1
    tree_ids, node_ids = np.divmod(np.arange(trees * size), size)
    is_leaf = node_ids >= size // 2
    leaves, targets = int(is_leaf.sum()), max(classes, 1)
    weights = rng.dirichlet(np.ones(classes), leaves) if classes else rng.standard_normal(leaves)
    prefix = "class" if classes else "target"
    columns = {
        "nodes_treeids": tree_ids,
        "nodes_nodeids": node_ids,
        "nodes_modes": np.where(is_leaf, "LEAF", "BRANCH_LEQ"),
        "nodes_featureids": np.where(is_leaf, 0, rng.integers(features, size=len(is_leaf))),
        "nodes_values": np.where(is_leaf, 0, rng.normal(0, 0.5, len(is_leaf))),
        "nodes_truenodeids": np.where(is_leaf, 0, 2 * node_ids + 1),
        "nodes_falsenodeids": np.where(is_leaf, 0, 2 * node_ids + 2),
        f"{prefix}_treeids": tree_ids[is_leaf].repeat(targets),
        f"{prefix}_nodeids": node_ids[is_leaf].repeat(targets),
        f"{prefix}_ids": np.tile(np.arange(targets), leaves),
        f"{prefix}_weights": weights.ravel() / trees,
    }
    attributes: dict[str, Any] = {name: column.tolist() for name, column in columns.items()}
    attributes |= {"classlabels_int64s": range(classes)} if classes else {"n_targets": 1}
    outputs = [helper.make_tensor_value_info("label", onnx.TensorProto.INT64, ["rows"])] if classes else []
    outputs.append(helper.make_tensor_value_info("scores", onnx.TensorProto.FLOAT, ["rows", targets]))
    kind = "TreeEnsembleClassifier" if classes else "TreeEnsembleRegressor"
    node = helper.make_node(kind, ["x"], [output.name for output in outputs], domain="ai.onnx.ml", **attributes)
    x = helper.make_tensor_value_info("x", onnx.TensorProto.FLOAT, ["rows", features])
    opsets = [helper.make_opsetid("", 17), helper.make_opsetid("ai.onnx.ml", 3)]
    return helper.make_model(helper.make_graph([node], "forest", [x], outputs), opset_imports=opsets, ir_version=8)


def checked_error(outputs: Outputs, expected: Outputs) -> float:
    error = relative_error([outputs[-1:]], [expected[-1:]])
    if error > FLOAT32_TOLERANCE:
        raise ArithmeticError(f"relative error {error:.1e} is above {FLOAT32_TOLERANCE:.0e}")
    if len(outputs) > 1:
        chosen = np.take_along_axis(expected[1], outputs[0][:, None], axis=1)[:, 0]
        if (chosen < expected[1].max(axis=1) - _NEAR_TIE).any():
            raise ArithmeticError("a label is not of the best class")
    return error


def _median_ms(run: Runner, feeds: Feeds, budget_s: float) -> float:
    time_runs(run, [feeds], budget_s / 2, minimum_runs=1)
    return statistics.median(time_runs(run, [feeds], budget_s, MINIMUM_RUNS))


def compare(title: str, model: bytes, feeds: Feeds, backends: Sequence[str], budget_s: float) -> bool:
    """Prints a line for each backend, and tells whether all that opened were right."""
    reference = onnxruntime.InferenceSession(model, providers=["CPUExecutionProvider"])
    expected, reference_ms = reference.run(None, feeds), _median_ms(partial(reference.run, None), feeds, budget_s)
    del reference  # its threads spin while it lives
    print(f"{title}: onnxruntime {reference_ms:.2f} ms", flush=True)
    right = True
    for backend in backends:
        try:
            session = texelrt.InferenceSession(model, backend=backend)
        except texelrt.DeviceError as error:
            print(f"  {backend}: does not open: {error}")
            continue
        with session:
            try:
                difference = checked_error(session.run(None, feeds), expected)
                ms = _median_ms(partial(session.run, None), feeds, budget_s)
                outcome = f"{ms:.2f} ms, {reference_ms / ms:.2f} times as fast, error {difference:.1e}"
            except (texelrt.TexelError, ArithmeticError) as error:
                outcome, right = f"failed: {error}", False
            print(f"  {backend} on {session.device.name}: {outcome}", flush=True)
    return right


def main(argv: Sequence[str]) -> int:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.trees", description=__doc__)
    for name, default in {"trees": 500, "depth": 8, "rows": 100_000, "features": 32, "classes": 3}.items():
        parser.add_argument(f"--{name}", type=positive_integer, default=default, help="default: %(default)s")
    parser.add_argument("--backends", nargs="+", default=["compute", "vulkan"], help="default: %(default)s")
    parser.add_argument("--budget", type=float, default=1.0, help="seconds of steady runs (default: %(default)s)")
    arguments = parser.parse_args(argv)
    if arguments.classes < 3:
        parser.error("--classes is at least 3, since two classes have only one score")
    feeds = {"x": np.random.default_rng(1).standard_normal((arguments.rows, arguments.features), np.float32)}
    print(
        f"{arguments.trees} trees of depth {arguments.depth}, {arguments.rows:,} rows of {arguments.features} features"
    )
    status = 0
    for title, classes in (("regressor", 0), (f"classifier of {arguments.classes} classes", arguments.classes)):
        model = forest(arguments.trees, arguments.depth, arguments.features, classes).SerializeToString()
        status |= not compare(title, model, feeds, arguments.backends, arguments.budget)
    return status


if __name__ == "__main__":
    sys.exit(main(sys.argv[1:]))
