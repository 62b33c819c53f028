"""Times the fixed-shape workloads on this checkout and on another revision, in turns.

    python -m benchmarks.regression --against 0cbd8da

Each has processes of its own, and all of them compile side by side before any is timed. On a small model, two
processes of one revision can differ by a tenth, so give those many `--copies`.
"""

import argparse
import statistics
import subprocess
import sys
import time
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

_SLICE_SECONDS = 0.1


def serve(name: str, path: str, precision: str) -> None:
    """Prints the median milliseconds of a slice of runs for each line that it reads."""
    import texelrt
    from benchmarks.workloads import WORKLOADS

    session, feeds = texelrt.InferenceSession(path, precision=precision), WORKLOADS[name].feeds()
    session.run(None, feeds[0])
    for _ in sys.stdin:
        times, deadline = [], time.perf_counter() + _SLICE_SECONDS
        while (start := time.perf_counter()) < deadline:
            session.run(None, feeds[len(times) % len(feeds)])
            times.append(time.perf_counter() - start)
        print(1000 * statistics.median(times), flush=True)


def _slice(process: subprocess.Popen[str]) -> float:
    assert process.stdin and process.stdout
    print(file=process.stdin, flush=True)
    return float(process.stdout.readline())


def _built(name: str) -> Path:
    from benchmarks.workloads import WORKLOADS

    return WORKLOADS[name].onnx_path()


def main() -> None:
    from benchmarks.revisions import environment_of
    from benchmarks.workloads import HEADLINE, WORKLOADS

    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--against", required=True, metavar="REVISION", help="or the folder of a checkout")
    parser.add_argument("-w", "--workloads", nargs="+", choices=WORKLOADS, default=HEADLINE, metavar="NAME")
    parser.add_argument("--precision", choices=("fp32", "fp16"), default="fp32")
    parser.add_argument("--turns", type=int, default=9, help="slices of 0.1 s for each (default: %(default)s)")
    parser.add_argument("--copies", type=int, default=2, help="processes of each revision (default: %(default)s)")
    arguments = parser.parse_args()
    with ProcessPoolExecutor() as builders:
        paths = dict(zip(arguments.workloads, builders.map(_built, arguments.workloads)))
    with environment_of(arguments.against) as theirs, environment_of(".") as ours:
        rivals = {
            name: [
                subprocess.Popen(
                    [sys.executable, "-P", __file__, "--serve", name, path, arguments.precision],
                    env=environment,
                    stdin=subprocess.PIPE,
                    stdout=subprocess.PIPE,
                    text=True,
                )
                for environment in (theirs, ours) * arguments.copies
            ]
            for name, path in paths.items()
        }
        for process in (process for group in rivals.values() for process in group):
            _slice(process)
        print("| Workload | Before, ms | Now, ms | Ratio |\n|---|--:|--:|--:|")
        for name, group in rivals.items():
            turns = [list(map(_slice, group)) for _ in range(arguments.turns)]
            before, now = (statistics.median(each for turn in turns for each in turn[side::2]) for side in (0, 1))
            print(f"| {WORKLOADS[name].title} | {before:.3f} | {now:.3f} | {now / before:.3f} |", flush=True)
            for process in group:
                process.communicate()


if __name__ == "__main__":
    serve(*sys.argv[2:]) if sys.argv[1:2] == ["--serve"] else main()
