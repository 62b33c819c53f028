"""Feeds for commands that need some input, where the user gives only shapes or a part of it."""

from __future__ import annotations

import argparse
import math
import random
from collections.abc import Iterator, Mapping, Sequence
from typing import TYPE_CHECKING, NamedTuple

from texelrt.cli.arguments import add_picture_options, named_shape, named_sizes
from texelrt.glsl.errors import InputError

if TYPE_CHECKING:
    from texelrt.glsl.ir.kinds import Array
    from texelrt.loading.graph import Graph, ValueInfo


def add_sample_options(parser: argparse.ArgumentParser, *, ranges: bool = False) -> None:
    group = parser.add_argument_group("inputs", "An input that is not given is random, and an open size is 1.")
    group.add_argument("-i", "--input", action="append", default=[], metavar="[NAME=]FILE", help="as for `texelrt run`")
    group.add_argument(
        "--shape",
        action="append",
        default=[],
        type=named_sizes if ranges else named_shape,
        metavar="[NAME=]SIZES",
        help="like x=1,3,224,224" + "; with ranges, like x=1,3,48,64..640, each run draws new sizes" * ranges,
    )
    add_picture_options(parser)


def sample_feed(graph: Graph, arguments: argparse.Namespace) -> dict[str, Array]:
    return Samples(graph, arguments).largest


class Samples:
    """The feeds that the arguments describe. A named size that one input settles holds for the others too."""

    def __init__(self, graph: Graph, arguments: argparse.Namespace) -> None:
        from texelrt.api.options import NodeArg
        from texelrt.cli.inputs import read_feed
        from texelrt.cli.pictures import PictureOptions

        inputs = {info.name: info for info in graph.inputs if info.name not in graph.initializers}
        declared = [NodeArg.from_value_info(info) for info in inputs.values()]
        self.largest = read_feed(arguments.input, declared, PictureOptions.from_arguments(arguments))
        given = {name: tuple(map(_only, array.shape)) for name, array in self.largest.items()}
        for given_name, ranges in arguments.shape:
            name = given_name or (next(iter(inputs)) if len(inputs) == 1 else "")
            if name not in inputs:
                raise InputError(f"--shape takes NAME=SIZES, where NAME is one of the inputs {list(inputs)}")
            if name in given:
                raise InputError(f"the input {name!r} is given twice")
            given[name] = ranges
        self._axes = {name: _given_axes(inputs[name], ranges) for name, ranges in given.items()}
        named = {axis.name: axis for axes in self._axes.values() for axis in axes}
        for seed, (name, info) in enumerate(inputs.items()):
            if name not in self.largest and info.type.kind != "optional":
                if name not in given:
                    self._axes[name] = _declared_axes(info, named)
                self.largest[name] = _random(info, tuple(axis.sizes[-1] for axis in self._axes[name]), seed)
        self._varying = [name for name in self.largest if any(axis.sizes[1:] for axis in self._axes[name])]

    @property
    def vary(self) -> bool:
        return bool(self._varying)

    def shapes(self) -> dict[str, list[int | str]]:
        """For a report. A range is written as it was given."""
        return {
            name: [f"{sizes[0]}..{sizes[-1]}" if sizes[1:] else sizes[0] for _, sizes in self._axes[name]]
            for name in self.largest
        }

    def stream(self) -> Iterator[dict[str, Array]]:
        """Seeded and endless. Each input is the start of its largest, so a GPU does not idle while it is made."""
        chance = random.Random(0)
        axes = dict.fromkeys(axis for name in self._varying for axis in self._axes[name])
        while True:
            drawn, feed = {axis: chance.choice(axis.sizes) for axis in axes}, dict(self.largest)
            for name in self._varying:
                shape = [drawn[axis] for axis in self._axes[name]]
                feed[name] = feed[name].reshape(-1)[: math.prod(shape)].reshape(shape)
            yield feed


class _Axis(NamedTuple):
    """Equal axes get one size in each run."""

    name: str | tuple[str, int]  # as declared, or else its input and place
    sizes: range


def _only(size: int) -> range:
    return range(size, size + 1)


def _given_axes(info: ValueInfo, ranges: Sequence[range]) -> list[_Axis]:
    names = {place: name for place, name in enumerate(info.type.shape or ()) if name and isinstance(name, str)}
    return [_Axis(names.get(place, (info.name, place)), sizes) for place, sizes in enumerate(ranges)]


def _declared_axes(info: ValueInfo, named: Mapping[str | tuple[str, int], _Axis]) -> list[_Axis]:
    if info.type.shape is None and info.type.kind == "tensor":
        raise InputError(f"the input {info.name!r} declares no shape; give one with --shape")
    own = _given_axes(info, [_only(size if isinstance(size, int) else 1) for size in info.type.shape or ()])
    return [named.get(axis.name, axis) for axis in own]


def _random(info: ValueInfo, shape: tuple[int, ...], seed: int) -> Array:
    """Integers other than bytes are 0 or 1, which suits indices and masks alike."""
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
