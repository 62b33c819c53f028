"""Feeds for commands that need some input, where the user gives only shapes or a part of it."""

from __future__ import annotations

import argparse
from typing import TYPE_CHECKING

from texelrt.cli.arguments import add_picture_options
from texelrt.glsl.errors import InputError

if TYPE_CHECKING:
    from texelrt.glsl.ir.kinds import Array
    from texelrt.loading.graph import Graph, ValueInfo


def add_sample_options(parser: argparse.ArgumentParser) -> None:
    group = parser.add_argument_group("inputs", "An input that is not given is random, and an open size is 1.")
    group.add_argument("-i", "--input", action="append", default=[], metavar="[NAME=]FILE", help="as for `texelrt run`")
    group.add_argument(
        "--shape", action="append", default=[], type=_named_shape, metavar="[NAME=]SIZES", help="like x=1,3,224,224"
    )
    add_picture_options(parser)


def _named_shape(text: str) -> tuple[str, tuple[int, ...]]:
    name, _, sizes = text.rpartition("=")
    parts = sizes.lower().replace("x", ",").split(",") if sizes else []
    if not all(part.isdecimal() for part in parts):
        raise argparse.ArgumentTypeError(f"{text!r} is not a shape like 1,3,224,224 or NAME=1,128")
    return name, tuple(map(int, parts))


def sample_feed(graph: Graph, arguments: argparse.Namespace) -> dict[str, Array]:
    """A named size that one input settles holds for the others too."""
    from texelrt.api.options import NodeArg
    from texelrt.cli.inputs import read_feed
    from texelrt.cli.pictures import PictureOptions

    inputs = {info.name: info for info in graph.inputs if info.name not in graph.initializers}
    declared = [NodeArg.from_value_info(info) for info in inputs.values()]
    feed = read_feed(arguments.input, declared, PictureOptions.from_arguments(arguments))
    shapes = {name: array.shape for name, array in feed.items()}
    for given_name, shape in arguments.shape:
        name = given_name or (next(iter(inputs)) if len(inputs) == 1 else "")
        if name not in inputs:
            raise InputError(f"--shape takes NAME=SIZES, where NAME is one of the inputs {list(inputs)}")
        if name in shapes:
            raise InputError(f"the input {name!r} is given twice")
        shapes[name] = shape
    named_sizes = {
        symbol: size
        for name, shape in shapes.items()
        for symbol, size in zip(inputs[name].type.shape or (), shape)
        if isinstance(symbol, str)
    }
    for seed, (name, info) in enumerate(inputs.items()):
        if name not in feed and info.type.kind != "optional":
            feed[name] = _random(info, shapes[name] if name in shapes else _declared_shape(info, named_sizes), seed)
    return feed


def _declared_shape(info: ValueInfo, named_sizes: dict[str, int]) -> tuple[int, ...]:
    if info.type.shape is None and info.type.kind == "tensor":
        raise InputError(f"the input {info.name!r} declares no shape; give one with --shape")
    return tuple(size if isinstance(size, int) else named_sizes.get(size or "", 1) for size in info.type.shape or ())


def _random(info: ValueInfo, shape: tuple[int, ...], seed: int) -> Array:
    """Integers other than bytes are 0 or 1, which suits indices and masks alike."""
    import math

    import numpy as np

    from texelrt.glsl.ir.kinds import is_float, is_numeric
    from texelrt.limits import Limits

    dtype, generator = info.type.dtype, np.random.default_rng(seed)
    if dtype is None or not is_numeric(dtype):
        raise InputError(f"the input {info.name!r} is a {info.type.text}, for which no sample can be made")
    if math.prod(shape) > Limits().tensor_elements:
        raise InputError(f"the input {info.name!r} of shape {list(shape)} is too large to make a sample of")
    if is_float(dtype):
        return np.asarray(generator.standard_normal(shape, np.float32)).astype(dtype, copy=False)
    values = generator.integers(0, 256 if dtype == np.uint8 else 2, shape, np.uint8)
    return np.asarray(values).astype(dtype, copy=False)
