"""The pass of a 4096³ MatMul against cuBLAS in float32, both timed on the GPU. Run `python -m benchmarks.matmul`."""

from statistics import median

import numpy as np
import torch

import texelrt
from texelrt.models.builder import GraphBuilder

SIZE = 4096
RUNS = 20


def texelrt_seconds(a: np.ndarray, b: np.ndarray) -> tuple[float, np.ndarray]:
    graph = GraphBuilder("matmul")
    graph.node("MatMul", graph.input("a", [SIZE, SIZE]), graph.input("b", [SIZE, SIZE]))
    with texelrt.InferenceSession(graph.finish("y", [SIZE, SIZE]), backend="compute") as session:
        # Feeds that stay on the device keep the GPU busy, and so its clocks up.
        feeds = {"a": session.to_device(a), "b": session.to_device(b)}
        (result,) = session.run(None, feeds)
        session._runtime.workspace.timings = timings = []
        for _ in range(10 * RUNS):
            session.run(None, feeds, keep_on_device=True)
    return median(seconds for _, seconds in timings[-RUNS:]), result


def cublas_seconds(a: np.ndarray, b: np.ndarray) -> tuple[float, np.ndarray]:
    torch.backends.cuda.matmul.allow_tf32 = False
    left, right = torch.from_numpy(a).cuda(), torch.from_numpy(b).cuda()
    times = []
    for _ in range(10 * RUNS):
        start, end = torch.cuda.Event(enable_timing=True), torch.cuda.Event(enable_timing=True)
        start.record()
        result = left @ right
        end.record()
        end.synchronize()
        times.append(start.elapsed_time(end) / 1000)
    return median(times[-RUNS:]), result.cpu().numpy()


def main() -> None:
    a, b = np.random.default_rng(0).standard_normal((2, SIZE, SIZE), np.float32)
    (ours, got), (theirs, expected) = texelrt_seconds(a, b), cublas_seconds(a, b)
    error = np.linalg.norm(got - expected) / np.linalg.norm(expected)
    if not error < 1e-4:
        raise SystemExit(f"the results differ by {error:.1e}")
    rates = [2 * SIZE**3 / seconds / 1e12 for seconds in (ours, theirs)]
    print(f"texelrt {rates[0]:.1f} TFLOP/s, cuBLAS {rates[1]:.1f} TFLOP/s: {theirs / ours:.1%}")


if __name__ == "__main__":
    main()
