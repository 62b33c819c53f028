"""`texelrt profile`."""

from __future__ import annotations

import argparse
import json
from pathlib import Path
from typing import TYPE_CHECKING, Any

from texelrt.cli.arguments import (
    Commands,
    add_command,
    add_json_option,
    add_session_options,
    positive_integer,
    session_settings,
)
from texelrt.cli.bench import print_conditions
from texelrt.cli.console import print_json, print_table
from texelrt.cli.samples import add_sample_options, sample_feed
from texelrt.glsl.errors import InputError

if TYPE_CHECKING:
    from texelrt.compiler.plan import Step

_NODES_SHOWN = 4


def register(commands: Commands) -> None:
    parser = add_command(commands, "profile", "time each pass of a model on the device", profile)
    parser.add_argument("model", metavar="MODEL", help="an .onnx file")
    parser.add_argument("--runs", type=positive_integer, default=9, metavar="N", help="for each median; default: 9")
    parser.add_argument("--top", type=positive_integer, metavar="K", help="list only the K slowest passes")
    parser.add_argument("--trace", type=Path, metavar="FILE", help="write a trace for chrome://tracing or Perfetto")
    add_json_option(parser)
    add_sample_options(parser)
    add_session_options(parser)


def profile(arguments: argparse.Namespace) -> None:
    from texelrt.tuning.profiling import TimedSession, medians

    if arguments.trace is not None and (arguments.trace.is_dir() or not arguments.trace.parent.is_dir()):
        raise InputError(f"--trace takes a file in a folder that exists, and {arguments.trace} is not one")
    with TimedSession(arguments.model, **session_settings(arguments)) as session:
        feed = sample_feed(session.graph, arguments)
        session.run(None, feed)
        session.warm_up(feed)
        timings = medians(session.time_passes(feed) for _ in range(arguments.runs))
        report: dict[str, Any] = session.describe(feed) | {"host_nodes": session.stats().host_nodes}
    passes = [_describe(number, *timing) for number, timing in enumerate(timings.items())]
    if arguments.trace is not None:
        arguments.trace.write_text(json.dumps(_chrome_trace(passes, report)), encoding="utf-8")
    listed = sorted(passes, key=lambda each: -each["ms"])[: arguments.top] if arguments.top else passes
    report |= {"total_ms": 1000 * sum(timings.values()), "pass_count": len(passes), "passes": listed}
    if arguments.json:
        print_json(report)
    else:
        _print_report(report)


def _describe(number: int, step: Step, seconds: float) -> dict[str, Any]:
    flops, moved = (count // len(step.kernel.sources) for count in (step.kernel.flops, step.kernel.bytes_moved))
    billions = 1e-9 / seconds if seconds > 0 else 0.0
    return {
        "pass": number,
        "kernel": step.kernel.name,
        "nodes": list(step.nodes),
        "ms": 1000 * seconds,
        "flops": flops,
        "bytes": moved,
        "gflop_per_s": flops * billions,
        "gb_per_s": moved * billions,
    }


def _chrome_trace(passes: list[dict[str, Any]], conditions: dict[str, Any]) -> dict[str, Any]:
    """The passes end to end, in microseconds."""
    events, start = [], 0.0
    for each in passes:
        name, duration = ", ".join(each["nodes"]) or each["kernel"], 1000 * each["ms"]
        place = {"ph": "X", "pid": 0, "tid": 0, "ts": start, "dur": duration}
        events.append({"name": name, "cat": each["kernel"], **place, "args": each})
        start += duration
    return {"traceEvents": events, "displayTimeUnit": "ms", "otherData": conditions}


def _print_report(report: dict[str, Any]) -> None:
    rows = [("pass", "ms", "share", "GFLOP/s", "GB/s", "kernel", "nodes")]
    for each in report["passes"]:
        nodes, share = each["nodes"], each["ms"] / (report["total_ms"] or 1)
        shown = ", ".join(nodes[:_NODES_SHOWN])
        shown += f" and {len(nodes) - _NODES_SHOWN} more" if len(nodes) > _NODES_SHOWN else ""
        rates = f"{each['gflop_per_s']:.1f}" if each["flops"] else "", f"{each['gb_per_s']:.1f}"
        rows.append((each["pass"], f"{each['ms']:.3f}", f"{share:.1%}", *rates, each["kernel"], shown))
    rows += [("host", "", "", "", "", "NumPy, not timed", node) for node in report["host_nodes"]]
    print_table(rows)
    print(f"\n{report['total_ms']:.3f} ms in {report['pass_count']} passes, without transfers")
    print_conditions(report)
