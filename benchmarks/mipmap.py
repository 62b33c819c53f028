"""Times batch-1 Gemm on the fragment path: the plain kernel, split sums, and sums by mipmap generation.

python -m benchmarks.mipmap
"""

import argparse
import statistics
import sys
import time
from contextlib import ExitStack
from typing import Any

import numpy as np

from texelrt.glsl.kernels.fragment.base import Method
from texelrt.glsl.kernels.fragment.mipmap import Mipmap
from texelrt.glsl.kernels.fragment.tile import Tile
from texelrt.models.builder import GraphBuilder
from texelrt.tuning.profiling import TimedSession

SIZES = ((512, 10), (784, 512), (2048, 1000), (4096, 2048))  # inputs and outputs
METHODS: dict[str, Method | None] = {
    "default": None,
    "plain": Tile(1, 1),
    "split 16": Tile(1, 1, 16),
    "split 64": Tile(1, 1, 64),
    "mipmap 8×8": Mipmap(3),
    "mipmap 16×16": Mipmap(4),
}
SECONDS = 0.5  # for each size
FEWEST_RUNS = 5
TOLERANCE = 1e-5


def compare(inputs: int, outputs: int, device: int | None) -> tuple[str, list[float]]:
    """The device, and the median microseconds of all of each method's passes. The methods run in turns."""
    rng = np.random.default_rng(0)
    weights, bias, x = (rng.standard_normal(shape, np.float32) for shape in ((outputs, inputs), outputs, (1, inputs)))
    graph = GraphBuilder("gemm")
    graph.node("Relu", graph.dense(graph.input("x", [1, inputs]), {"fc.weight": weights, "fc.bias": bias}, "fc"))
    model, feeds = graph.finish("y", [1, outputs]), {"x": x}
    expected = np.maximum(x.astype(np.float64) @ weights.T + bias, 0)
    with ExitStack() as stack:
        sessions = [stack.enter_context(TimedSession(model, backend="fragment", device=device)) for _ in METHODS]
        for session, (label, method) in zip(sessions, METHODS.items()):

            def choose(problem: str, candidates: object, default: Any, method: Method | None = method) -> Any:
                return method or default

            session.choose_kernels(choose)
            error = np.linalg.norm(session.run(None, feeds)[0] - expected) / np.linalg.norm(expected)
            if not error <= TOLERANCE:
                sys.exit(f"{label} has a relative error of {error:.1e} at {inputs}×{outputs}")
        sessions[0].warm_up(feeds)
        runs: list[list[float]] = []
        deadline = time.perf_counter() + SECONDS
        while len(runs) < FEWEST_RUNS or time.perf_counter() < deadline:
            runs.append([1e6 * sum(session.time_passes(feeds).values()) for session in sessions])
        return sessions[0].device.name, [statistics.median(times) for times in zip(*runs)]


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.mipmap", description=__doc__.partition("\n")[0])
    parser.add_argument("--device", type=int, metavar="INDEX", help="an index from `texelrt devices`")
    arguments = parser.parse_args()
    print(f"| Gemm and Relu, µs | {' | '.join(METHODS)} |\n|---|{'--:|' * len(METHODS)}")
    for inputs, outputs in SIZES:
        device, times = compare(inputs, outputs, arguments.device)
        print(f"| {inputs}→{outputs} | {' | '.join(f'{each:.0f}' for each in times)} |", flush=True)
    print(f"\n{device}")


if __name__ == "__main__":
    main()
