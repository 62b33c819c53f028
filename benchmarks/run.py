"""Times texelrt and its peers in one process, and writes results.json, results.md and results.png.

Every output is checked against onnxruntime before it is timed. A peer that this machine lacks is skipped.
The exit status is 1 if any measurement failed.
"""

import argparse
import gc
import os
import platform
import shlex
import sys
import traceback
from collections.abc import Sequence
from pathlib import Path

from benchmarks.measure import MINIMUM_RUNS, Durations, Measurement, measure
from benchmarks.peers import PEERS, REFERENCE, Outputs
from benchmarks.report import Report, markdown, write_chart, write_text
from benchmarks.workloads import CACHE, HEADLINE, WORKLOADS, Feeds, Workload

COMMAND = "python -m benchmarks.run"


def main(argv: Sequence[str]) -> int:
    arguments = _parse(argv)
    machine = f"{platform.system()} {platform.machine()}, {os.cpu_count()} CPUs, Python {platform.python_version()}"
    report = Report(f"{COMMAND} {shlex.join(argv)}".strip(), machine)
    for name in arguments.peers:
        try:
            report.peers[name] = PEERS[name].describe()
        except Exception as error:
            report.skipped[name] = _summary(error)
            print(f"skipping {name}: {report.skipped[name]}", file=sys.stderr)
    if not report.peers:
        return 1

    durations = Durations(arguments.warm_up, arguments.budget)
    arguments.output.mkdir(parents=True, exist_ok=True)
    for name in arguments.workloads:
        report.results[name] = _measure_peers(WORKLOADS[name], list(report.peers), arguments.cache, durations)
        # Written as it goes, because a driver's crash takes the whole process.
        write_text(report, arguments.output)
    print(markdown(report))
    try:
        write_chart(report, arguments.output / "results.png")
    except ImportError as error:
        print(f"no chart: {error}", file=sys.stderr)
    return 1 if report.failures() else 0


def _parse(argv: Sequence[str]) -> argparse.Namespace:
    parser = argparse.ArgumentParser(prog=COMMAND, description=__doc__)
    add = parser.add_argument
    workload_help = f"any of {', '.join(WORKLOADS)}; `headline` is the first {len(HEADLINE)} (default: all)"
    add("-w", "--workloads", nargs="+", choices=[*WORKLOADS, "headline"], metavar="NAME", help=workload_help)
    add("-p", "--peers", nargs="+", choices=PEERS, metavar="NAME", help=f"any of {', '.join(PEERS)} (default: all)")
    add("--budget", type=float, default=0.7, help=f"seconds for each measurement, of at least {MINIMUM_RUNS} runs")
    add("--warm-up", type=float, default=1.0, help="seconds of runs before each measurement (default: %(default)s)")
    add("--cache", type=Path, default=CACHE, help="folder that keeps the ONNX files (default: %(default)s)")
    add("-o", "--output", type=Path, default=Path("build/benchmarks"), help="folder for results (default: %(default)s)")
    parser.set_defaults(workloads=list(WORKLOADS), peers=list(PEERS))
    arguments = parser.parse_args(argv)
    groups = [HEADLINE if name == "headline" else [name] for name in arguments.workloads]
    arguments.workloads = list(dict.fromkeys(name for group in groups for name in group))
    return arguments


def _measure_peers(
    workload: Workload, peers: Sequence[str], cache: Path, durations: Durations
) -> dict[str, Measurement]:
    try:
        path, feeds = workload.onnx_path(cache), workload.feeds()
        expected = _reference_outputs(workload, path, feeds)
    except Exception as error:
        return dict.fromkeys(peers, _failed(error))
    row = {}
    for name in peers:
        # Frees the last peer's threads and device memory now, and not during this one's timing.
        gc.collect()
        try:
            result = measure(PEERS[name], workload, path, feeds, expected, durations)
        except Exception as error:
            result = _failed(error)
        outcome = result.failure or f"{result.median_ms:9.3f} ms  error {result.relative_error:.1e}  {result.runs} runs"
        print(f"{workload.name:16} {name:15} {outcome}", file=sys.stderr, flush=True)
        row[name] = result
    return row


def _reference_outputs(workload: Workload, path: Path, feeds: Sequence[Feeds]) -> list[Outputs]:
    with REFERENCE.open(workload, path) as run:
        return [run(feed) for feed in feeds]


def _failed(error: Exception) -> Measurement:
    traceback.print_exception(error, limit=-4)
    return Measurement(failure=_summary(error))


def _summary(error: Exception) -> str:
    return f"{type(error).__name__}: {error}".splitlines()[0]


if __name__ == "__main__":
    sys.exit(main(sys.argv[1:]))
