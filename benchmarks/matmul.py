"""The pass of a 4096³ MatMul against cuBLAS, both timed on the GPU."""

import argparse
import sys
from collections.abc import Sequence
from statistics import median

import numpy as np
import onnx
from onnx import helper

from texelrt.models.builder import OPSET
from texelrt.tuning.profiling import TimedSession

SIZE = 4096
RUNS = 20
_TOLERANCES = {"fp32": 1e-4, "fp16": 2e-3}


def _product(dtype: np.dtype) -> onnx.ModelProto:
    kind = helper.np_dtype_to_tensor_dtype(dtype)
    a, b, y = (helper.make_tensor_value_info(name, kind, [SIZE, SIZE]) for name in "aby")
    graph = helper.make_graph([helper.make_node("MatMul", ["a", "b"], ["y"])], "matmul", [a, b], [y])
    return helper.make_model(graph, opset_imports=[helper.make_opsetid("", OPSET)])


def texelrt_seconds(a: np.ndarray, b: np.ndarray, backend: str, precision: str) -> tuple[float, float, np.ndarray]:
    """The time of the product's pass, that of all the passes, and the result."""
    with TimedSession(_product(a.dtype), backend=backend, precision=precision) as session:
        # Feeds that stay on the device keep the GPU busy, and so its clocks up.
        feeds = {"a": session.to_device(a), "b": session.to_device(b)}
        (result,) = session.run(None, feeds)
        runs = [session.time_passes(feeds, keep_on_device=True).values() for _ in range(10 * RUNS)][-RUNS:]
    return median(map(max, runs)), median(map(sum, runs)), result


def cublas_seconds(a: np.ndarray, b: np.ndarray) -> tuple[float, np.ndarray]:
    import torch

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
    return median(times[-RUNS:]), result.float().cpu().numpy()


def main(argv: Sequence[str]) -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.matmul", description=__doc__)
    parser.add_argument("--backend", choices=("compute", "vulkan"), default="compute")
    parser.add_argument("--precision", choices=_TOLERANCES, default="fp32")
    arguments = parser.parse_args(argv)
    a, b = np.random.default_rng(0).standard_normal((2, SIZE, SIZE), np.float32)
    if arguments.precision == "fp16":
        a, b = a.astype(np.float16), b.astype(np.float16)
    *ours, got = texelrt_seconds(a, b, arguments.backend, arguments.precision)
    theirs, expected = cublas_seconds(a, b)
    error = np.linalg.norm(got - expected) / np.linalg.norm(expected)
    if not error < _TOLERANCES[arguments.precision]:
        raise SystemExit(f"the results differ by {error:.1e}")
    own, whole, cublas = (2 * SIZE**3 / seconds / 1e12 for seconds in (*ours, theirs))
    print(f"TFLOP/s: texelrt's pass {own:.1f}, with any conversions {whole:.1f}, cuBLAS {cublas:.1f}")


if __name__ == "__main__":
    main(sys.argv[1:])
