"""The options that several commands share."""

from __future__ import annotations

import argparse
import math
from collections.abc import Callable
from typing import TYPE_CHECKING, Any, TypeAlias

if TYPE_CHECKING:
    from texelrt import InferenceSession

Commands: TypeAlias = "argparse._SubParsersAction[argparse.ArgumentParser]"


def add_command(
    commands: Commands, name: str, summary: str, handler: Callable[[argparse.Namespace], int | None]
) -> argparse.ArgumentParser:
    parser = commands.add_parser(name, help=summary, description=f"{summary[0].upper()}{summary[1:]}.")
    parser.set_defaults(handler=handler)
    return parser


def add_json_option(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--json", action="store_true", help="print the report as JSON")


def add_session_options(parser: argparse.ArgumentParser) -> None:
    group = parser.add_argument_group("where it runs")
    group.add_argument(
        "--backend", choices=("auto", "fragment", "compute", "vulkan"), help="default: $TEXELRT_BACKEND, or auto"
    )
    group.add_argument("--device", type=int, metavar="INDEX", help="an index from `texelrt devices`")
    group.add_argument("--precision", choices=("fp32", "fp16"), help="default: fp32")


def open_session(model: str | bytes, arguments: argparse.Namespace) -> InferenceSession:
    from texelrt import InferenceSession

    return InferenceSession(model, **session_settings(arguments))


def session_settings(arguments: argparse.Namespace) -> dict[str, Any]:
    """An option that was not given is left to the session, which reads the environment."""
    chosen = {name: getattr(arguments, name) for name in ("backend", "device", "precision")}
    return {name: value for name, value in chosen.items() if value is not None}


def add_tile_options(parser: argparse.ArgumentParser, memory_note: str) -> None:
    group = parser.add_argument_group("tiles", "A large image runs in overlapping tiles, with the same result.")
    group.add_argument("--tile", type=positive_integer, metavar="N", help="tiles have sides of at most N pixels")
    group.add_argument("--memory", type=positive_integer, metavar="MB", help=f"device memory to fit; {memory_note}")


def add_picture_options(parser: argparse.ArgumentParser) -> None:
    """The fields of `texelrt.cli.pictures.PictureOptions`."""
    group = parser.add_argument_group("pictures", "A pixel in 0..1 is fed as (pixel * SCALE - MEAN) / STD.")
    group.add_argument("--resize", type=picture_size, metavar="WxH", help="default: the model's size, if it has one")
    group.add_argument("--crop", action="store_true", help="cut out the centre instead of stretching")
    group.add_argument("--mean", type=numbers, nargs="+", metavar="M", help="one number, or one for each channel")
    group.add_argument("--std", type=numbers, nargs="+", metavar="S", help="one number, or one for each channel")
    group.add_argument("--scale", type=positive_number, help="the value of white; default: 1, or 255 for integers")
    group.add_argument("--bgr", action="store_true", help="the model's channels are blue, green, red")
    group.add_argument("--background", choices=("white", "black"), help="what lies behind transparent pixels")


def positive_integer(text: str) -> int:
    if not text.isdecimal() or int(text) == 0:
        raise argparse.ArgumentTypeError(f"{text!r} is not a whole number above zero")
    return int(text)


def positive_number(text: str) -> float:
    values = numbers(text)
    if len(values) != 1 or values[0] <= 0:
        raise argparse.ArgumentTypeError(f"{text!r} is not a number above zero")
    return values[0]


def numbers(text: str) -> tuple[float, ...]:
    try:
        values = tuple(map(float, text.rstrip(",").split(",")))
        if all(map(math.isfinite, values)):
            return values
    except ValueError:
        pass
    raise argparse.ArgumentTypeError(f"{text!r} is not a list of numbers like 0.485,0.456,0.406")


def named_sizes(text: str) -> tuple[str, tuple[range, ...]]:
    """An input's name, or "", and the sizes that each axis may have, from "x=1,3,48,64..640"."""
    name, _, sizes = text.rpartition("=")
    axes = [part.split("..", 1) for part in sizes.lower().replace("x", ",").split(",")] if sizes else []
    if not all(end.isdecimal() for ends in axes for end in ends):
        raise argparse.ArgumentTypeError(f"{text!r} is not a shape like 1,3,224,224 or NAME=1,128")
    ranges = tuple(range(int(ends[0]), int(ends[-1]) + 1) for ends in axes)
    if not all(ranges):
        raise argparse.ArgumentTypeError(f"{text!r} has a range that runs backwards; write one like 64..640")
    return name, ranges


def named_shape(text: str) -> tuple[str, tuple[range, ...]]:
    """As `named_sizes`, with one size for each axis."""
    name, ranges = named_sizes(text)
    if any(each[1:] for each in ranges):
        raise argparse.ArgumentTypeError(f"{text!r} has a range of sizes, which only `texelrt bench` takes")
    return name, ranges


def picture_size(text: str) -> tuple[int, int]:
    """Width and height, from "640x480" or "224"."""
    sides = text.lower().replace("×", "x").split("x")
    if len(sides) > 2 or not all(side.isdecimal() and 0 < int(side) <= 32768 for side in sides):
        raise argparse.ArgumentTypeError(f"{text!r} is not a size like 224 or 640x480")
    return int(sides[0]), int(sides[-1])
