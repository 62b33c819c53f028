"""`texelrt devices`."""

from __future__ import annotations

import argparse
from dataclasses import asdict

from texelrt.cli.arguments import Commands, add_command, add_json_option
from texelrt.cli.console import print_json, print_table
from texelrt.glsl.errors import DeviceError


def register(commands: Commands) -> None:
    add_json_option(add_command(commands, "devices", "list the GPUs that texelrt can use", list_devices))


def list_devices(arguments: argparse.Namespace) -> None:
    from texelrt import devices

    found = devices()
    if not found:
        raise DeviceError("no graphics driver opens; on Debian or Ubuntu, install libegl1 and libgl1-mesa-dri")
    if arguments.json:
        print_json([asdict(device) for device in found])
        return
    rows = [("index", "name", "kind", "backends", "version")]
    for device in found:
        kind = "software" if device.software else "hardware"
        rows.append((str(device.index), device.name, kind, ", ".join(device.backends), device.version))
    print_table(rows)
