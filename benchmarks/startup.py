"""From opening ResNet-50 to its first result, each time in a new process. Run `python -m benchmarks.startup`.

The time includes opening the device, and leaves out the imports, which are shown beside it.
"""

import os
import subprocess
import sys
import tempfile
from time import perf_counter

WARM_RUNS = 3


def measure(path: str) -> None:
    start = perf_counter()
    import numpy as np

    from texelrt import InferenceSession

    imported = perf_counter()
    image = np.random.default_rng(0).standard_normal((1, 3, 224, 224), np.float32)
    opening = perf_counter()
    session = InferenceSession(path)
    opened = perf_counter()
    session.run(None, {"image": image})
    done, stats = perf_counter(), session.stats()
    print(
        f"{done - opening:.2f} s (open {opened - opening:.2f}, first run {done - opened:.2f}; "
        f"imports {imported - start:.2f}), "
        f"{stats.programs_compiled} programs, {stats.passes} passes, "
        f"device memory {stats.device_bytes / os.path.getsize(path):.2f} times the model file"
    )


def main() -> None:
    from benchmarks.workloads import WORKLOADS

    path = WORKLOADS["resnet50"].onnx_path()
    with tempfile.TemporaryDirectory() as cache:
        environment = {**os.environ, "__GL_SHADER_DISK_CACHE_PATH": cache, "MESA_SHADER_CACHE_DIR": cache}
        environment["TEXELRT_SHADER_CACHE"] = cache
        for state in ("cold", *["warm"] * WARM_RUNS):
            print(f"{state} shader cache: ", end="", flush=True)
            subprocess.run([sys.executable, __file__, path], env=environment, check=True)


if __name__ == "__main__":
    measure(sys.argv[1]) if sys.argv[1:] else main()
