"""The pass of a 4096³ MatMul against cuBLAS, both timed on the GPU."""

import argparse
import sys
from collections.abc import Sequence
from statistics import median

import numpy as np
import onnx

from texelrt.models.builder import GraphBuilder
from texelrt.tuning.profiling import TimedSession

SIZE = 4096
RUNS = 20
_TOLERANCES = {"fp32": 1e-4, "fp16": 2e-3}


def square_product(size: int) -> onnx.ModelProto:
    graph = GraphBuilder("matmul")
    graph.node("MatMul", graph.input("a", [size, size]), graph.input("b", [size, size]))
    return graph.finish("y", [size, size])


def texelrt_seconds(a: np.ndarray, b: np.ndarray, backend: str, precision: str) -> tuple[float, float, np.ndarray]:
    """Of the product's pass, and of all the passes."""
    with TimedSession(square_product(SIZE), backend=backend, precision=precision) as session:
        # Feeds that stay on the device keep the GPU busy, and so its clocks up.
        feeds = {"a": session.to_device(a), "b": session.to_device(b)}
        (result,) = session.run(None, feeds)
        runs = [session.time_passes(feeds, keep_on_device=True).values() for _ in range(10 * RUNS)][-RUNS:]
    return median(map(max, runs)), median(map(sum, runs)), result


def cublas_seconds(a: np.ndarray, b: np.ndarray, precision: str) -> tuple[float, np.ndarray]:
    import torch

    torch.backends.cuda.matmul.allow_tf32 = False
    left, right = (torch.from_numpy(x).to("cuda", torch.half if precision == "fp16" else torch.float) for x in (a, b))
    times = []
    for _ in range(10 * RUNS):
        start, end = torch.cuda.Event(enable_timing=True), torch.cuda.Event(enable_timing=True)
        start.record()
        result = left @ right
        end.record()
        end.synchronize()
        times.append(start.elapsed_time(end) / 1000)
    return median(times[-RUNS:]), result.float().cpu().numpy()


def main(argv: Sequence[str]) -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.matmul", description=__doc__)
    parser.add_argument("--backend", choices=("compute", "vulkan"), default="compute")
    parser.add_argument("--precision", choices=_TOLERANCES, default="fp32")
    arguments = parser.parse_args(argv)
    a, b = np.random.default_rng(0).standard_normal((2, SIZE, SIZE), np.float32)
    *ours, got = texelrt_seconds(a, b, arguments.backend, arguments.precision)
    theirs, expected = cublas_seconds(a, b, arguments.precision)
    error = np.linalg.norm(got - expected) / np.linalg.norm(expected)
    if not error < _TOLERANCES[arguments.precision]:
        raise SystemExit(f"the results differ by {error:.1e}")
    own, whole, cublas = (2 * SIZE**3 / seconds / 1e12 for seconds in (*ours, theirs))
    print(f"TFLOP/s: texelrt's pass {own:.1f}, with any conversions {whole:.1f}, cuBLAS {cublas:.1f}")


if __name__ == "__main__":
    main(sys.argv[1:])
