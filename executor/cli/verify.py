"""`texelrt verify`."""

from __future__ import annotations

import argparse
from typing import Any

from texelrt.cli.arguments import Commands, add_command, add_json_option, add_session_options, positive_number
from texelrt.cli.console import print_json, print_table, printable
from texelrt.cli.samples import add_sample_options, sample_feed


def register(commands: Commands) -> None:
    parser = add_command(commands, "verify", "compare with onnxruntime, and name the first node that differs", verify)
    parser.add_argument("model", metavar="MODEL", help="an .onnx file")
    parser.add_argument(
        "--tolerance",
        type=positive_number,
        help="the relative error allowed; default: 1e-4, or 1e-2 with 16-bit floats",
    )
    add_json_option(parser)
    add_sample_options(parser)
    add_session_options(parser)


def verify(arguments: argparse.Namespace) -> int:
    """The status is 1 if any output differs."""
    from texelrt.cli.verify_values import ProbedSession, Reference, compare, first_difference

    chosen = {name: getattr(arguments, name) for name in ("backend", "device", "precision")}
    ours = ProbedSession(arguments.model, **{name: value for name, value in chosen.items() if value is not None})
    with ours:
        reference, graph = Reference(arguments.model), ours.graph
        feed = sample_feed(graph, arguments)
        halves = arguments.precision == "fp16" or any("float16" in info.type.text for info in graph.outputs)
        tolerance = arguments.tolerance or (1e-2 if halves else 1e-4)
        names = [info.name for info in graph.outputs]
        outputs = compare(names, ours.run(names, feed), reference.run(names, feed), tolerance)
        report: dict[str, Any] = {"device": ours.device.name, "backend": ours.backend, "tolerance": tolerance}
        report |= {"outputs": outputs, "matches": all(output["matches"] for output in outputs)}
        if not report["matches"]:
            report["first_difference"] = first_difference(ours, reference, feed, tolerance)
    if arguments.json:
        print_json(report)
    else:
        _print_report(report)
    return 0 if report["matches"] else 1


def _print_report(report: dict[str, Any]) -> None:
    rows = [(each["name"], "matches" if each["matches"] else "DIFFERS", each["detail"]) for each in report["outputs"]]
    print_table([("output", "result", ""), *rows])
    print(f"\ntolerance {report['tolerance']:g}, on {printable(report['device'])}, {report['backend']} backend")
    first = report.get("first_difference")
    if first is not None:
        print(printable(f"The first to differ is {first['node']}, in {first['name']!r}: {first['detail']}"))
    elif not report["matches"]:
        print("Every node matches when its result is stored, so the difference comes from fusing nodes.")
