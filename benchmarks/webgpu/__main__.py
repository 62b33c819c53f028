"""Exports each workload with `webgpu=True`, and times its WGSL plan through wgpu beside onnxruntime's WebGPU provider.

Every output is checked against onnxruntime on the CPU before anything is timed. The exit status is 1 if one is wrong.
"""

import argparse
import gc
import json
import sys
import tempfile
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import asdict
from pathlib import Path

import texelrt
from benchmarks.measure import Durations, Measurement, measure
from benchmarks.peers import PEERS, REFERENCE, Peer, Runner, UnavailableError
from benchmarks.workloads import CACHE, WORKLOADS, Workload

DEFAULT_WORKLOADS = ("resnet50", "mobilenet_v2", "minilm")


@contextmanager
def _exported(path: Path) -> Iterator[Path]:
    with tempfile.TemporaryDirectory() as folder:
        yield texelrt.export(path, folder, webgpu=True).parent


def _describe_wgpu() -> str:
    import wgpu

    from benchmarks.webgpu.replay import open_device

    return f"wgpu {wgpu.__version__}, {open_device().adapter.summary}"


@contextmanager
def _open_wgpu(_: Workload, path: Path) -> Iterator[Runner]:
    from benchmarks.webgpu.replay import Replay

    with _exported(path) as folder:
        replay = Replay(folder)
    yield replay


OURS = Peer("texelrt-wgsl", "texelrt's WGSL", _describe_wgpu, _open_wgpu)
THEIRS = PEERS["ort-webgpu"]


def _compare(workload: Workload, peers: Sequence[Peer], cache: Path, durations: Durations) -> dict[str, Measurement]:
    path, feeds = workload.onnx_path(cache), workload.feeds()
    with REFERENCE.open(workload, path) as run:
        expected = [run(feed) for feed in feeds]
    row = {}
    for peer in peers:
        gc.collect()  # the last peer's threads and device memory
        row[peer.name] = measure(peer, workload, path, feeds, expected, durations)
    return row


def _cells(row: dict[str, Measurement]) -> list[str]:
    ours, theirs = row[OURS.name], row.get(THEIRS.name, Measurement(failure="skipped"))
    ratio = f"{theirs.median_ms / ours.median_ms:.2f}×" if ours.median_ms and theirs.median_ms else ""
    error = "" if ours.failure else f"{ours.relative_error:.0e}"
    return [*(each.failure or f"{each.median_ms:.2f}" for each in (ours, theirs)), ratio, error]


def _parse(argv: Sequence[str]) -> argparse.Namespace:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.webgpu", description=__doc__)
    add = parser.add_argument
    add("-w", "--workloads", nargs="+", choices=WORKLOADS, default=DEFAULT_WORKLOADS, metavar="NAME")
    add("--budget", type=float, default=2.0, help="seconds for each measurement (default: %(default)s)")
    add("--warm-up", type=float, default=1.0, help="seconds of runs before each measurement (default: %(default)s)")
    add("--cache", type=Path, default=CACHE, help="folder that keeps the ONNX files (default: %(default)s)")
    add("--json", type=Path, metavar="FILE", help="also write the measurements here")
    translate_help = "only fill $TEXELRT_SHADER_CACHE, which then serves a machine that has no Slang"
    add("--translate-only", action="store_true", help=translate_help)
    return parser.parse_args(argv)


def main(argv: Sequence[str]) -> int:
    arguments = _parse(argv)
    workloads = [WORKLOADS[name] for name in arguments.workloads]
    if arguments.translate_only:
        for workload in workloads:
            with _exported(workload.onnx_path(arguments.cache)):
                print(f"translated {workload.name}")
        return 0
    peers = [OURS]
    print(f"{OURS.title}: {OURS.describe()}")
    try:
        print(f"{THEIRS.title}: {THEIRS.describe()}")
        peers.append(THEIRS)
    except (UnavailableError, ImportError) as error:
        print(f"skipping {THEIRS.title}: {error}", file=sys.stderr)
    print(f"\n| Workload | {OURS.title}, ms | {THEIRS.title}, ms | Speed-up | Relative error |\n|---|--:|--:|--:|--:|")
    rows = {}
    for workload in workloads:
        rows[workload.name] = _compare(workload, peers, arguments.cache, Durations(arguments.warm_up, arguments.budget))
        print(f"| {' | '.join([workload.title, *_cells(rows[workload.name])])} |", flush=True)
    if arguments.json:
        arguments.json.write_text(json.dumps(rows, default=asdict, indent=2) + "\n")
    return int(any(each.failure for row in rows.values() for each in row.values()))


if __name__ == "__main__":
    sys.exit(main(sys.argv[1:]))
