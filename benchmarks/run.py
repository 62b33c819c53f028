"""Times texelrt and its peers, and writes results.json, results.md and results.png.

Every output is checked against onnxruntime. A peer that this machine lacks is skipped. Workloads of one shape share a
process; a stream, whose every run has a new shape, gives each peer a new one.
The exit status is 1 if any measurement failed.
"""

import argparse
import gc
import os
import platform
import shlex
import sys
import tempfile
import traceback
from collections.abc import Sequence
from concurrent.futures import ProcessPoolExecutor, wait
from contextlib import suppress
from multiprocessing import get_context
from pathlib import Path

from benchmarks.measure import MINIMUM_RUNS, Durations, Measurement, measure
from benchmarks.peers import PEERS, REFERENCE, Outputs
from benchmarks.report import Report, markdown, write_chart, write_text
from benchmarks.stream_measure import STREAM_PEERS, Pass, StreamMeasurement, measure_in_new_process
from benchmarks.streams import STREAMS
from benchmarks.workloads import CACHE, HEADLINE, WORKLOADS, Feeds, Workload
from texelrt.cli.arguments import positive_integer

COMMAND = "python -m benchmarks.run"

_MODELS = {**WORKLOADS, **STREAMS}
_GROUPS = {"headline": HEADLINE, "streams": tuple(STREAMS)}


def main(argv: Sequence[str]) -> int:
    arguments = _parse(argv)
    _build_side_by_side(arguments.workloads, arguments.cache)
    if arguments.build_only:
        print(*(_build(name, arguments.cache) for name in arguments.workloads), sep="\n")
        return 0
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
        if name in STREAMS:
            report.streams[name] = _measure_stream(name, list(report.peers), arguments)
        else:
            report.results[name] = _measure_peers(WORKLOADS[name], list(report.peers), arguments.cache, durations)
        # Written as it goes, because a driver's crash takes the whole process.
        write_text(report, arguments.output)
    print(markdown(report))
    try:
        if report.results:
            write_chart(report, arguments.output / "results.png")
    except ImportError as error:
        print(f"no chart: {error}", file=sys.stderr)
    return 1 if report.failures() else 0


def _parse(argv: Sequence[str]) -> argparse.Namespace:
    parser = argparse.ArgumentParser(prog=COMMAND, description=__doc__)
    add = parser.add_argument
    workload_help = (
        f"any of {', '.join(_MODELS)}; `headline` is the first {len(HEADLINE)}, and `streams` the last {len(STREAMS)} "
        "(default: all)"
    )
    add("-w", "--workloads", nargs="+", choices=[*_MODELS, *_GROUPS], metavar="NAME", help=workload_help)
    add("-p", "--peers", nargs="+", choices=PEERS, metavar="NAME", help=f"any of {', '.join(PEERS)} (default: all)")
    add("--budget", type=float, default=0.7, help=f"seconds for each measurement, of at least {MINIMUM_RUNS} runs")
    add("--warm-up", type=float, default=1.0, help="seconds of runs before each measurement (default: %(default)s)")
    add("--stream-runs", type=positive_integer, default=1000, metavar="N", help="of a stream (default: %(default)s)")
    stream_help = "seconds after which a peer leaves a stream; texelrt has at least what ORT CPU, which finishes, took"
    add("--stream-budget", type=float, default=10.0, metavar="S", help=f"{stream_help} (default: %(default)s)")
    add("--build-only", action="store_true", help="build the ONNX files, side by side, and time nothing")
    add("--cache", type=Path, default=CACHE, help="folder that keeps the ONNX files (default: %(default)s)")
    add("-o", "--output", type=Path, default=Path("build/benchmarks"), help="folder for results (default: %(default)s)")
    parser.set_defaults(workloads=list(_MODELS), peers=list(PEERS))
    arguments = parser.parse_args(argv)
    groups = [_GROUPS.get(name, [name]) for name in arguments.workloads]
    arguments.workloads = list(dict.fromkeys(name for group in groups for name in group))
    return arguments


def _build_side_by_side(names: Sequence[str], cache: Path) -> None:
    """A build that fails here is tried again, and reported, when its model is needed."""
    missing = []
    for name in names:
        with suppress(ImportError):  # a model's place depends on the version of PyTorch, which may be absent
            if not _MODELS[name].place(cache).exists():
                missing.append(name)
    workers = min(len(missing), os.cpu_count() or 1)
    if workers > 1:
        with ProcessPoolExecutor(workers, get_context("spawn")) as pool:
            wait([pool.submit(_build, name, cache) for name in missing])


def _build(name: str, cache: Path) -> Path:
    return _MODELS[name].onnx_path(cache)


def _measure_stream(name: str, peers: Sequence[str], arguments: argparse.Namespace) -> dict[str, StreamMeasurement]:
    """The reference goes first, asked for or not, since the others are checked against its pass."""
    row: dict[str, StreamMeasurement] = {}
    with tempfile.TemporaryDirectory() as folder:
        for peer in dict.fromkeys([REFERENCE.name, *(each for each in peers if each in STREAM_PEERS)]):
            budget = arguments.stream_budget
            if peer.startswith("texelrt"):
                budget = max(budget, row[REFERENCE.name].total_s)
            try:
                path, expected = _build(name, arguments.cache), Path(folder, "expected")
                result = measure_in_new_process(Pass(name, peer, path, arguments.stream_runs, budget, expected))
            except Exception as error:
                result = StreamMeasurement(failure=_failed(error).failure)
            outcome = result.failure or f"{result.median_ms:9.3f} ms  error {result.relative_error:.1e}"
            print(f"{name:16} {peer:15} {outcome}  {len(result.times_ms)} runs", file=sys.stderr, flush=True)
            row[peer] = result
            if row[REFERENCE.name].failure:
                break
    return row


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
