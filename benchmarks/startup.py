"""From opening a model to its first result, each time in a new process: with cold shader caches, and then warm.

The time includes opening the device, and leaves out the imports, which are shown beside it.
"""

import argparse
import os
import pickle
import subprocess
import sys
import tempfile
from time import perf_counter


def measure(path: str, backend: str) -> None:
    start = perf_counter()
    from texelrt import InferenceSession

    imported = perf_counter()
    feeds = pickle.load(sys.stdin.buffer)
    opening = perf_counter()
    session = InferenceSession(path, backend=backend)
    opened = perf_counter()
    session.run(None, feeds)
    done, stats = perf_counter(), session.stats()
    print(
        f"{done - opening:.2f} s (open {opened - opening:.2f}, first run {done - opened:.2f}; "
        f"imports {imported - start:.2f}), "
        f"{stats.programs_compiled} programs, {stats.passes} passes, "
        f"device memory {stats.device_bytes / os.path.getsize(path):.2f} times the model file"
    )


def main() -> None:
    from benchmarks.workloads import WORKLOADS

    parser = argparse.ArgumentParser(prog="python -m benchmarks.startup", description=__doc__)
    parser.add_argument("-w", "--workloads", nargs="+", choices=WORKLOADS, default=["resnet50"], metavar="NAME")
    parser.add_argument("--backend", choices=("auto", "fragment", "compute", "vulkan"), default="auto")
    parser.add_argument("--warm-runs", type=int, default=3, metavar="N", help="default: %(default)s")
    arguments = parser.parse_args()
    for name in arguments.workloads:
        path, feeds = WORKLOADS[name].onnx_path(), pickle.dumps(WORKLOADS[name].feeds(1)[0])
        with tempfile.TemporaryDirectory() as cache:
            caches = dict.fromkeys(
                ("__GL_SHADER_DISK_CACHE_PATH", "MESA_SHADER_CACHE_DIR", "TEXELRT_SHADER_CACHE"), cache
            )
            for state in ("cold", *["warm"] * arguments.warm_runs):
                print(f"{name}, {state} shader cache: ", end="", flush=True)
                command = [sys.executable, __file__, "--measure", path, arguments.backend]
                subprocess.run(command, input=feeds, env=os.environ | caches, check=True)


if __name__ == "__main__":
    measure(*sys.argv[2:]) if sys.argv[1:2] == ["--measure"] else main()
