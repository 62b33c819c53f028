"""`texelrt denoise`."""

from __future__ import annotations

import argparse
import time
from pathlib import Path
from typing import TYPE_CHECKING

from texelrt.cli.arguments import (
    Commands,
    add_command,
    add_json_option,
    add_session_options,
    add_tile_options,
    session_settings,
)
from texelrt.cli.console import print_json, printable, progress_bar

if TYPE_CHECKING:
    from texelrt.cli.pictures import Pixels

_DEFAULT_MEGABYTES = 1000


def register(commands: Commands) -> None:
    parser = add_command(commands, "denoise", "denoise a render with Open Image Denoise's weights", denoise)
    parser.add_argument("input", type=Path, metavar="IN", help="the noisy colour: PNG, JPEG, PFM or EXR")
    parser.add_argument(
        "--weights", type=Path, required=True, metavar="FILE", help="a .tza file from github.com/RenderKit/oidn-weights"
    )
    parser.add_argument("--albedo", type=Path, metavar="FILE", help="8 bits are read as value / 255, not decoded")
    parser.add_argument("--normal", type=Path, metavar="FILE", help="0..255 stands for -1..1; floats are as they are")
    parser.add_argument(
        "--hdr", action=argparse.BooleanOptionalAction, help="colour may exceed 1; default: on for PFM and EXR"
    )
    parser.add_argument("-o", "--output", type=Path, required=True, metavar="OUT", help="a picture")
    add_json_option(parser)
    add_tile_options(parser, f"default: {_DEFAULT_MEGABYTES}")
    add_session_options(parser)


def denoise(arguments: argparse.Namespace) -> None:
    from texelrt.cli import reading, writing
    from texelrt.denoising.denoiser import Denoiser

    writing.check_destination(arguments.output, arrays=False)
    color, is_linear = reading.read_picture(arguments.input), reading.is_float_picture(arguments.input)
    albedo, normal = (path and reading.read_picture(path) for path in (arguments.albedo, arguments.normal))
    if normal is not None and not reading.is_float_picture(arguments.normal):
        normal = normal * 2 - 1
    hdr = is_linear if arguments.hdr is None else arguments.hdr
    if hdr and not is_linear:
        color, is_linear = _decoded(color), True
    tiles = {"tile": arguments.tile, "memory_bytes": (arguments.memory or _DEFAULT_MEGABYTES) * 10**6}
    with Denoiser(arguments.weights, hdr=hdr, linear=is_linear, **tiles, **session_settings(arguments)) as denoiser:
        start = time.perf_counter()
        with progress_bar() as progress:
            clean = denoiser.run(color, albedo, normal, progress=progress)
        milliseconds = 1000 * (time.perf_counter() - start)
        device, backend = denoiser.device.name, denoiser.backend
    if is_linear != (arguments.output.suffix.lower() in writing.FLOAT_FORMATS):
        clean = _encoded(clean) if is_linear else _decoded(clean)
    writing.write_picture(arguments.output, clean)
    height, width = clean.shape[:2]
    if arguments.json:
        print_json(
            {"device": device, "backend": backend, "ms": milliseconds, "width": width, "height": height, "hdr": hdr}
        )
    else:
        print(f"{width}×{height} in {milliseconds:.0f} ms with compiling, on {printable(device)}, {backend} backend")


def _decoded(pixels: Pixels) -> Pixels:
    """From sRGB, as 8-bit files hold colour, to linear."""
    colour, result = pixels[..., :3].clip(0, None), pixels.copy()
    result[..., :3] = ((colour + 0.055) / 1.055) ** 2.4
    result[..., :3][colour <= 0.04045] = colour[colour <= 0.04045] / 12.92
    return result


def _encoded(pixels: Pixels) -> Pixels:
    colour, result = pixels[..., :3], pixels.copy()
    result[..., :3] = 1.055 * colour ** (1 / 2.4) - 0.055
    result[..., :3][colour <= 0.0031308] = colour[colour <= 0.0031308] * 12.92
    return result
