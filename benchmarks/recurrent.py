"""Whether a long sequence is as quick to plan as a short one: an LSTM of 3 units, checked against onnxruntime.

Each length opens two sessions. The driver has the shaders by the second, so its first run is nearly all planning.
"""

import argparse
import statistics
import sys
from collections.abc import Sequence
from time import perf_counter

import numpy as np
import onnx
import onnxruntime

import texelrt
from benchmarks.measure import MINIMUM_RUNS, relative_error
from benchmarks.peers import FLOAT32_TOLERANCE
from benchmarks.workloads import Feeds
from texelrt.cli.arguments import positive_integer
from texelrt.models import builder

INPUTS, UNITS = 2, 3


def lstm() -> onnx.ModelProto:
    rng, graph = np.random.default_rng(0), builder.GraphBuilder("lstm")
    w, r = (
        graph.constant(name, builder.uniform(rng, -0.5, 0.5, 4 * UNITS * columns).reshape(1, -1, columns))
        for name, columns in (("w", INPUTS), ("r", UNITS))
    )
    graph.node("LSTM", graph.input("x", ["steps", 1, INPUTS]), w, r, hidden_size=UNITS)
    return graph.finish("y", ["steps", 1, 1, UNITS])


def measure(model: bytes, steps: int, budget_s: float) -> str:
    feeds = {"x": np.random.default_rng(steps).standard_normal((steps, 1, INPUTS), np.float32)}
    expected = onnxruntime.InferenceSession(model, providers=["CPUExecutionProvider"]).run(None, feeds)
    with texelrt.InferenceSession(model) as session:
        cold_ms = _milliseconds(session, feeds)
    with texelrt.InferenceSession(model) as session:
        first_ms = _milliseconds(session, feeds)
        error = relative_error([session.run(None, feeds)], [expected])
        if error > FLOAT32_TOLERANCE:
            raise ArithmeticError(f"relative error {error:.1e} is above {FLOAT32_TOLERANCE:.0e}")
        times_ms, deadline = [], perf_counter() + budget_s
        while len(times_ms) < MINIMUM_RUNS or perf_counter() < deadline:
            times_ms.append(_milliseconds(session, feeds))
        passes = session.stats().passes
    steady_ms = statistics.median(times_ms)
    return (
        f"planning {first_ms - steady_ms:.1f} ms ({cold_ms - steady_ms:.1f} with compiling), "
        f"steady run {steady_ms:.3f} ms, {passes} passes, error {error:.1e}"
    )


def _milliseconds(session: texelrt.InferenceSession, feeds: Feeds) -> float:
    start = perf_counter()
    session.run(None, feeds)
    return 1000 * (perf_counter() - start)


def main(argv: Sequence[str]) -> int:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.recurrent", description=__doc__)
    parser.add_argument("--steps", type=positive_integer, nargs="+", default=[100, 12_000], help="default: %(default)s")
    parser.add_argument("--budget", type=float, default=1.0, help="seconds of steady runs (default: %(default)s)")
    arguments = parser.parse_args(argv)
    model, status = lstm().SerializeToString(), 0
    with texelrt.InferenceSession(model) as session:
        print(f"{session.device.name}, {session.backend} backend. Planning is the first run less a steady one.")
    for steps in arguments.steps:
        try:
            outcome = measure(model, steps, arguments.budget)
        except (texelrt.TexelError, ArithmeticError) as error:
            outcome, status = f"failed: {error}", 1
        print(f"{steps:,} steps: {outcome}", flush=True)
    return status


if __name__ == "__main__":
    sys.exit(main(sys.argv[1:]))
