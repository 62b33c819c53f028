"""The `texelrt` command: finds the subcommand, and turns any failure into one message."""

from __future__ import annotations

import argparse
import io
import logging
import os
import sys
from collections.abc import Sequence
from typing import NoReturn

from texelrt.cli import bench, demo, denoise, devices, export, inspect, profile, run, serve, tune, verify
from texelrt.cli.console import report
from texelrt.glsl.errors import TexelError

# Each has `register(commands)`, and imports NumPy and the runtime only inside its handler, to keep --help quick.
COMMANDS = (
    demo,
    devices,
    run,
    denoise,
    serve,
    export,
    inspect,
    verify,
    bench,
    profile,
    tune,
)


class _Parser(argparse.ArgumentParser):
    def error(self, message: str) -> NoReturn:
        report(f"error: {message} (see `{self.prog} --help`)")
        self.exit(2)


def build_parser() -> argparse.ArgumentParser:
    parser: argparse.ArgumentParser = _Parser(
        prog="texelrt", description="Run ONNX models on any GPU with nothing but its graphics driver."
    )
    parser.set_defaults(handler=lambda _: parser.print_help())
    commands = parser.add_subparsers(title="commands", metavar="COMMAND")
    for command in COMMANDS:
        command.register(commands)
    return parser


def main(argv: Sequence[str] | None = None) -> int:
    """A handler returns its exit status, or None for success."""
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")  # a label may not exist in the terminal's encoding
    logging.basicConfig(format="texelrt: %(message)s")
    arguments = build_parser().parse_args(argv)
    try:
        status: int | None = arguments.handler(arguments)
        sys.stdout.flush()
    except KeyboardInterrupt:
        report("interrupted")
        return 130
    except BrokenPipeError:
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())  # or Python complains again as it exits
        return 141
    except Exception as error:
        if os.environ.get("TEXELRT_DEBUG"):
            raise
        report(f"error: {_describe(error)}")
        return 1
    return status or 0


def _describe(error: Exception) -> str:
    if isinstance(error, TexelError | OSError):
        return str(error)
    if isinstance(error, MemoryError):
        return "out of memory"
    return f"a fault in texelrt, {type(error).__name__}: {error} (TEXELRT_DEBUG=1 shows where)"
