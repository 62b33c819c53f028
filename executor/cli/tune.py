"""`texelrt tune`."""

from __future__ import annotations

import argparse
from typing import Any

from texelrt.cli.arguments import Commands, add_command, add_json_option, add_session_options, session_settings
from texelrt.cli.bench import print_conditions
from texelrt.cli.console import print_json, print_table, printable, progress_bar
from texelrt.cli.samples import add_sample_options, sample_feed


def register(commands: Commands) -> None:
    parser = add_command(commands, "tune", "find a model's fastest kernels, for later sessions to use", tune)
    parser.add_argument("model", metavar="MODEL", help="an .onnx file")
    add_json_option(parser)
    add_sample_options(parser)
    add_session_options(parser)


def tune(arguments: argparse.Namespace) -> None:
    from texelrt.compiler import tuning_file
    from texelrt.tuning.profiling import TimedSession
    from texelrt.tuning.tuner import Tuner

    def open_session() -> TimedSession:
        return TimedSession(arguments.model, **session_settings(arguments))

    path = tuning_file.location()
    tuning_file.check_writable(path)
    with open_session() as baseline, progress_bar("round") as progress:
        feed = sample_feed(baseline.graph, arguments)
        outcomes = Tuner(baseline, open_session, feed).tune(progress)
        report: dict[str, Any] = baseline.describe(feed) | {"file": str(path)}
        if outcomes:
            tuning_file.store(path, baseline.setting, {each.problem: each.choice for each in outcomes})
    report["problems"] = [
        {"problem": problem, "choice": choice, "default_ms": 1000 * default_seconds, "ms": 1000 * seconds}
        for problem, choice, default_seconds, seconds in outcomes
    ]
    if arguments.json:
        print_json(report)
    elif outcomes:
        _print_report(report)
    else:
        print("The model has no convolution or matrix product to tune.")


def _print_report(report: dict[str, Any]) -> None:
    problems = report["problems"]
    rows = [(f"{x['default_ms']:.3f}", f"{x['ms']:.3f}", x["choice"] or "default", x["problem"]) for x in problems]
    print_table([("default ms", "tuned ms", "kernel", "problem"), *rows])
    winners, saved = sum(bool(x["choice"]) for x in problems), sum(x["default_ms"] - x["ms"] for x in problems)
    print(f"\nFaster kernels for {winners} of {len(problems)} problems save {saved:.3f} ms.")
    print(printable(f"They are kept in {report['file']}."))
    print_conditions(report)
