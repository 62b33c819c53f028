"""`texelrt bench`."""

from __future__ import annotations

import argparse
from time import perf_counter
from typing import Any

from texelrt.cli.arguments import (
    Commands,
    add_command,
    add_json_option,
    add_session_options,
    positive_integer,
    session_settings,
)
from texelrt.cli.console import print_json, print_table, printable
from texelrt.cli.samples import add_sample_options, sample_feed

_SECONDS, _FEWEST_RUNS = 2, 5


def register(commands: Commands) -> None:
    parser = add_command(commands, "bench", "time a model, from arrays in to arrays out", bench)
    parser.add_argument("model", metavar="MODEL", help="an .onnx file")
    parser.add_argument("--runs", type=positive_integer, metavar="N", help=f"default: as many as take {_SECONDS} s")
    add_json_option(parser)
    add_sample_options(parser)
    add_session_options(parser)


def bench(arguments: argparse.Namespace) -> None:
    import numpy as np

    from texelrt.tuning.profiling import TimedSession

    start = perf_counter()
    with TimedSession(arguments.model, **session_settings(arguments)) as session:
        opening = perf_counter() - start
        feed = sample_feed(session.graph, arguments)

        def timed_run() -> float:
            start = perf_counter()
            session.run(None, feed)
            return 1000 * (perf_counter() - start)

        report: dict[str, Any] = session.describe(feed) | {"open_ms": 1000 * opening, "first_run_ms": timed_run()}
        session.warm_up(feed)
        times: list[float] = []
        deadline = perf_counter() + (0 if arguments.runs else _SECONDS)
        while len(times) < (arguments.runs or _FEWEST_RUNS) or perf_counter() < deadline:
            times.append(timed_run())
        stats = session.stats()
    report |= dict(zip(("fastest_ms", "median_ms", "p90_ms"), np.percentile(times, [0, 50, 90]).tolist()))
    report |= {"runs": len(times), "passes": stats.passes, "programs": stats.programs_compiled}
    report |= {"device_bytes": stats.device_bytes, "host_nodes": stats.host_nodes}
    if arguments.json:
        print_json(report)
    else:
        _print_report(report)


def _print_report(report: dict[str, Any]) -> None:
    spread = f"fastest {report['fastest_ms']:.3f}, 90% within {report['p90_ms']:.3f}, {report['runs']} runs"
    rows = [
        ("median", f"{report['median_ms']:.3f} ms ({spread})"),
        ("opening", f"{report['open_ms']:.0f} ms"),
        ("first run", f"{report['first_run_ms']:.0f} ms, with planning and {report['programs']} programs to compile"),
        ("passes", report["passes"]),
        ("device memory", f"{report['device_bytes'] / 1e6:.1f} MB"),
        *[("on the host", node) for node in report["host_nodes"]],
    ]
    print_table(rows)
    print_conditions(report)


def print_conditions(report: dict[str, Any]) -> None:
    """What `TimedSession.describe` gave."""
    inputs = "".join(f"{name} {shape}, " for name, shape in report["inputs"].items())
    print("\n" + printable(f"{inputs}on {report['device']}, {report['backend']} backend, {report['precision']}"))
