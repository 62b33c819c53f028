"""`texelrt serve`."""

from __future__ import annotations

import argparse
from contextlib import suppress
from pathlib import Path

from texelrt.cli.arguments import Commands, add_command
from texelrt.cli.console import printable
from texelrt.glsl.errors import InputError


def register(commands: Commands) -> None:
    parser = add_command(commands, "serve", "serve an exported bundle on localhost", serve_bundle)
    parser.add_argument("directory", type=Path, metavar="DIR", help="a folder that `texelrt export` wrote")
    parser.add_argument("--port", type=_port, default=8000, help="default: 8000; 0 takes any free one")


def serve_bundle(arguments: argparse.Namespace) -> None:
    from texelrt.web.server import Server

    folder = arguments.directory
    if not (folder / "model.json").is_file():
        raise InputError(f"{str(folder)!r} has no model.json; make a bundle with `texelrt export MODEL -o DIR`")
    try:
        server = Server(folder, arguments.port)
    except OSError as error:
        raise InputError(f"cannot listen on port {arguments.port} ({error.strerror}); try --port 0") from None
    with server, suppress(KeyboardInterrupt):
        print(f"Serving {printable(str(folder))} at {server.url} (Ctrl+C stops it)", flush=True)
        server.serve_forever()


def _port(text: str) -> int:
    if not text.isdecimal() or int(text) > 65535:
        raise argparse.ArgumentTypeError(f"{text!r} is not a port from 0 to 65535")
    return int(text)
