"""`texelrt run`."""

from __future__ import annotations

import argparse
import time
from dataclasses import replace
from pathlib import Path
from typing import Any

from texelrt.cli.arguments import (
    Commands,
    add_command,
    add_json_option,
    add_picture_options,
    add_session_options,
    add_tile_options,
    open_session,
    positive_integer,
)
from texelrt.cli.console import print_json, print_table, printable, progress_bar

_CLASSES_SHOWN_WITH_LABELS = 5


def register(commands: Commands) -> None:
    parser = add_command(commands, "run", "run a model on arrays or pictures", run_model)
    parser.add_argument("model", metavar="MODEL", help="an .onnx file")
    parser.add_argument(
        "-i",
        "--input",
        action="append",
        default=[],
        metavar="[NAME=]FILE",
        help="a .npy file, a .npz file or a picture; NAME= may be left out for a single input or a .npz file",
    )
    parser.add_argument("-o", "--output", type=Path, metavar="FILE", help="a .npz file, a .npy file or a picture")
    parser.add_argument("--outputs", nargs="+", metavar="NAME", help="the outputs to compute; default: all")
    parser.add_argument("--top", type=positive_integer, metavar="K", help="print the first output's K best classes")
    parser.add_argument("--labels", type=Path, metavar="FILE", help="the class names, one on each line")
    add_json_option(parser)
    add_picture_options(parser)
    add_tile_options(parser, "either option turns tiles on")
    add_session_options(parser)


def run_model(arguments: argparse.Namespace) -> None:
    from texelrt.cli import inputs, reading, results, writing
    from texelrt.cli.pictures import PictureOptions

    options = replace(PictureOptions.from_arguments(arguments), tiled=bool(arguments.tile or arguments.memory))
    labels = None if arguments.labels is None else reading.read_labels(arguments.labels)
    if arguments.output is not None:
        writing.check_destination(arguments.output)
    with open_session(arguments.model, arguments) as session:
        feed = inputs.read_feed(arguments.input, session.get_inputs(), options)
        names = arguments.outputs or [output.name for output in session.get_outputs()]
        start = time.perf_counter()
        if options.tiled:
            with progress_bar() as progress:
                memory_bytes = arguments.memory and arguments.memory * 10**6
                values = session.run_tiled(
                    names, feed, tile=arguments.tile, memory_bytes=memory_bytes, progress=progress
                )
        else:
            values = session.run(names, feed)
        milliseconds = 1000 * (time.perf_counter() - start)
        report: dict[str, Any] = {"device": session.device.name, "backend": session.backend, "ms": milliseconds}
    arrays = results.plain_arrays(dict(zip(names, values)))
    report["outputs"] = [results.summarize(name, array) for name, array in arrays.items()]
    if arguments.top or labels:
        report["top"] = results.top_classes(arrays, arguments.top or _CLASSES_SHOWN_WITH_LABELS, labels)
    # Last, so that any failure above leaves an existing file as it was.
    if arguments.output is not None:
        writing.write_outputs(arguments.output, arrays, options)
    if arguments.json:
        print_json(report)
    else:
        _print_report(report)


def _print_report(report: dict[str, Any]) -> None:
    rows = [("output", "type", "shape", "min", "max")]
    for output in report["outputs"]:
        least, most = (f"{output[key]:.6g}" if key in output else "" for key in ("min", "max"))
        rows.append((output["name"], output["dtype"], str(list(output["shape"])), least, most))
    print_table(rows)
    for classes in report.get("top", ()):
        print()
        ranked = [(entry["index"], f"{entry['score']:.6g}", entry.get("label", "")) for entry in classes]
        print_table([("class", "score", "label" if "label" in classes[0] else ""), *ranked])
    print(f"\n{report['ms']:.0f} ms with compiling, on {printable(report['device'])}, {report['backend']} backend")
