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
from texelrt.cli.samples import Samples, add_sample_options

_SECONDS, _FEWEST_RUNS = 2, 5
_PERCENTILES = {"fastest_ms": 0, "median_ms": 50, "p90_ms": 90, "p99_ms": 99, "slowest_ms": 100}


def register(commands: Commands) -> None:
    parser = add_command(commands, "bench", "time a model, from arrays in to arrays out", bench)
    parser.add_argument("model", metavar="MODEL", help="an .onnx file")
    parser.add_argument("--runs", type=positive_integer, metavar="N", help=f"default: as many as take {_SECONDS} s")
    add_json_option(parser)
    add_sample_options(parser, ranges=True)
    add_session_options(parser)


def bench(arguments: argparse.Namespace) -> None:
    import numpy as np

    from texelrt.tuning.profiling import Feeds, TimedSession

    start = perf_counter()
    with TimedSession(arguments.model, **session_settings(arguments)) as session:
        opening = perf_counter() - start
        samples = Samples(session.graph, arguments)
        feeds = samples.stream()

        def timed_run(feed: Feeds) -> float:
            start = perf_counter()
            session.run(None, feed)
            return 1000 * (perf_counter() - start)

        first = next(feeds)
        report: dict[str, Any] = session.describe(first) | {"inputs": samples.shapes(), "open_ms": 1000 * opening}
        report |= {"first_run_ms": timed_run(first), "first_run_programs": session.stats().programs_compiled}
        session.warm_up(first)
        times: list[float] = []
        deadline = perf_counter() + (0 if arguments.runs else _SECONDS)
        while len(times) < (arguments.runs or _FEWEST_RUNS) or perf_counter() < deadline:
            times.append(timed_run(next(feeds)))
        stats = session.stats()
    report |= dict(zip(_PERCENTILES, np.percentile(times, list(_PERCENTILES.values())).tolist()))
    report |= {"runs": len(times), "passes": stats.passes, "programs": stats.programs_compiled}
    report |= {"plans": stats.plans_built}
    report |= {"device_bytes": stats.device_bytes, "host_nodes": stats.host_nodes}
    if arguments.json:
        print_json(report)
    else:
        _print_report(report, samples.vary)


def _print_report(report: dict[str, Any], shapes_vary: bool) -> None:
    spread = f"fastest {report['fastest_ms']:.3f}, 90% within {report['p90_ms']:.3f}, {report['runs']} runs"
    programs = report["first_run_programs" if shapes_vary else "programs"]
    of_a_stream = [
        ("slowest", f"{report['slowest_ms']:.3f} ms (99% within {report['p99_ms']:.3f})"),
        ("plans built", f"{report['plans']}, with {report['programs']} programs, counting the first run's"),
    ]
    rows = [
        ("median", f"{report['median_ms']:.3f} ms ({spread})"),
        *(of_a_stream if shapes_vary else []),
        ("opening", f"{report['open_ms']:.0f} ms"),
        ("first run", f"{report['first_run_ms']:.0f} ms, with planning and {programs} programs to compile"),
        ("passes", report["passes"]),
        ("device memory", f"{report['device_bytes'] / 1e6:.1f} MB"),
        *[("on the host", node) for node in report["host_nodes"]],
    ]
    print_table(rows)
    print_conditions(report)


def print_conditions(report: dict[str, Any]) -> None:
    """What `TimedSession.describe` gave."""
    inputs = "".join(f"{name} [{', '.join(map(str, shape))}], " for name, shape in report["inputs"].items())
    print("\n" + printable(f"{inputs}on {report['device']}, {report['backend']} backend, {report['precision']}"))
