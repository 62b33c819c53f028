"""`texelrt export`."""

from __future__ import annotations

import argparse
import json
import re
import shlex
from collections.abc import Sequence
from pathlib import Path

from texelrt.cli.arguments import Commands, add_command, numbers, positive_integer, positive_number
from texelrt.cli.console import print_table, printable
from texelrt.glsl.errors import InputError

Sizes = tuple[int | range | str, ...]
NamedShape = tuple[str, Sizes]

_SIZE = re.compile(r"(?P<least>\d+)(\.\.(?P<most>\d+)(:(?P<step>[1-9]\d*))?)?|(?P<sum>\w+( *\+ *\w+)*)")


def register(commands: Commands) -> None:
    parser = add_command(commands, "export", "compile a model to a bundle for the browser", export_model)
    parser.add_argument("model", metavar="MODEL", help="an .onnx file")
    parser.add_argument("-o", "--output", type=Path, required=True, metavar="DIR", help="the folder to write")
    parser.add_argument(
        "--shape",
        type=_named_shape,
        action="append",
        default=[],
        metavar="NAME=1,3,224,224",
        help="an input's shape, in which a size may be a range like 64..640 or 32..640:32, or a sum of named sizes "
        "like past+1; name the input again for each further set of shapes",
    )
    parser.add_argument("--outputs", nargs="+", metavar="NAME", help="any values of the graph; default: its outputs")
    parser.add_argument("--precision", choices=("fp32", "fp16"), default="fp32", help="default: fp32")
    parser.add_argument("--webgpu", action="store_true", help="add plans for WebGPU; needs the extra webgpu")
    parser.add_argument("--labels", type=Path, metavar="FILE", help="the class names, one on each line")
    parser.add_argument(
        "--show",
        type=_named_kind,
        action="append",
        default=[],
        metavar="NAME=KIND",
        help="what an input or output is on the page: picture or values, and for an output also logits, "
        "probabilities, scores or indices; default: decided from the graph",
    )
    group = parser.add_argument_group("device limits", "The defaults are what every WebGL2 device has.")
    group.add_argument("--texture-size", type=positive_integer, metavar="N", help="default: 2048")
    group.add_argument("--samplers", type=positive_integer, metavar="N", help="default: 16")
    group.add_argument(
        "--draw-buffers",
        type=positive_integer,
        metavar="N",
        help="default: 4; more can be faster, but iPhones cannot run them",
    )
    group = parser.add_argument_group("pictures", "A pixel in 0..1 is fed as (pixel * SCALE - MEAN) / STD.")
    group.add_argument("--crop", action="store_true", help="cut out the centre instead of stretching")
    group.add_argument("--mean", type=numbers, nargs="+", metavar="M", help="one number, or one for each channel")
    group.add_argument("--std", type=numbers, nargs="+", metavar="S", help="one number, or one for each channel")
    group.add_argument("--scale", type=positive_number, help="the value of white; default: 1, or 255 for integers")
    group.add_argument("--bgr", action="store_true", help="the model's channels are blue, green, red")
    group.add_argument("--background", choices=("white", "black"), help="behind transparent pixels; default: white")


def export_model(arguments: argparse.Namespace) -> None:
    from texelrt.cli.reading import read_labels
    from texelrt.web.export import FILES, export

    given = {name: value for name, value in vars(arguments).items() if value}
    picture: dict[str, object] = {name: given[name] for name in ("scale", "bgr", "crop", "background") if name in given}
    picture.update({name: sum(given[name], ()) for name in ("mean", "std") if name in given})
    folder = arguments.output
    plan = export(
        arguments.model,
        folder,
        shapes=_shape_sets(arguments.shape),
        outputs=arguments.outputs,
        precision=arguments.precision,
        webgpu=arguments.webgpu,
        picture=picture,
        show=dict(arguments.show),
        labels=None if arguments.labels is None else read_labels(arguments.labels),
        **{name: given[name] for name in ("texture_size", "samplers", "draw_buffers") if name in given},
    )
    paths = [folder / name for name in FILES if (folder / name).exists()]
    print_table([(path, f"{path.stat().st_size:>13,} bytes") for path in paths])
    print()
    for side, ports in json.loads(plan.read_bytes())["presentation"].items():
        kinds = ", ".join(f"{name} as {port['kind']}" for name, port in ports.items())
        print(f"The page shows the {side}: {printable(kinds) or 'none'}")
    print(f"\nTo try it: texelrt serve {printable(shlex.quote(str(folder)))}")


def _named_shape(text: str) -> NamedShape:
    name, _, listed = text.rpartition("=")
    sizes = [_SIZE.fullmatch(size.strip()) for size in listed.split(",")] if listed else []
    shape: list[int | range | str] = []
    for found in filter(None, sizes):
        if found["most"]:
            shape.append(range(int(found["least"]), int(found["most"]) + 1, int(found["step"] or 1)))
        else:
            shape.append(found["sum"] or int(found["least"]))
    if not name or len(shape) < len(sizes):
        raise argparse.ArgumentTypeError(f"{text!r} is not a name and a shape like x=1,3,224,224 or x=1,3,48,64..640")
    if range(0) in shape:
        raise argparse.ArgumentTypeError(f"{text!r} has a range that runs backwards; write one like 64..640")
    return name, tuple(shape)


def _named_kind(text: str) -> tuple[str, str]:
    name, _, kind = text.rpartition("=")
    if not name:
        raise argparse.ArgumentTypeError(f"{text!r} is not a name and a kind like output=logits")
    return name, kind


def _shape_sets(given: Sequence[NamedShape]) -> list[dict[str, Sizes]]:
    """An input's n-th shape goes in the n-th set, and its only shape in all of them."""
    shapes: dict[str, list[Sizes]] = {}
    for name, shape in given:
        shapes.setdefault(name, []).append(shape)
    count = max(map(len, shapes.values()), default=1)
    for name, listed in shapes.items():
        if len(listed) not in (1, count):
            raise InputError(f"there are {count} sets of shapes, so {name!r} needs 1 or {count}, not {len(listed)}")
    return [{name: listed[number % len(listed)] for name, listed in shapes.items()} for number in range(count)]
