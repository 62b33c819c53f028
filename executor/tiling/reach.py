"""Follows the image's rows and columns through a graph, to find the overlap and alignment that tiles need."""

from __future__ import annotations

import math
from collections.abc import Hashable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from fractions import Fraction
from typing import Any

from texelrt.compiler.compiler import Compiler
from texelrt.compiler.plan import RANDOM_KEY
from texelrt.glsl.errors import UnsupportedError
from texelrt.glsl.ir.tensor import Tensor, ancestors
from texelrt.glsl.ir.tracing import Trace
from texelrt.glsl.target import Target
from texelrt.limits import Limits
from texelrt.loading.graph import Graph, Model, Node
from texelrt.tiling.rules import POINTWISE, RULES, SIZE_INPUTS, Call, NotLocalError, Track

Tracks = tuple[Track, ...]
"""Of the rows and of the columns."""


@dataclass(frozen=True)
class Reach:
    """What a model does to images of one size."""

    size: tuple[int, int]
    alignment: tuple[int, ...]  # along each side, a shift by this many pixels shifts every tensor by whole elements
    outputs: dict[str, tuple[Tensor, Tracks]]
    geometry: dict[str, Hashable]  # by node: what must be the same at every size that differs by whole shifts

    def overlap(self, side: int) -> Fraction:
        """The pixels of a tile, at its two ends together, that give nothing of use."""
        tracks = [each[side] for _, each in self.outputs.values()]
        return max(self.size[side] - (track.last - track.first) * track.step for track in tracks)

    def least(self, side: int) -> int:
        """The shortest tile for which every node's rule holds."""
        spare = min(each[side].spare for _, each in self.outputs.values())
        return math.ceil(max(1, self.size[side] - spare))

    def require_same(self, other: Reach) -> None:
        for label, found in self.geometry.items():
            if other.geometry[label] != found:
                raise UnsupportedError(f"the model cannot run in tiles: what {label} does depends on the image's size")


def find_reach(
    model: Model,
    limits: Limits,
    feeds: Mapping[str, Any],
    images: Sequence[str],
    axes: Sequence[int],
    outputs: Sequence[str],
    untraced: Sequence[int] = (0, 0),
) -> Reach:
    """Only the shapes and types of `feeds` matter. `images` names those that are cut, along `axes`.

    Where they stand in for an image too large to trace, `untraced` is the rows and columns that they lack.
    """
    nodes = _needed_nodes(model.graph, outputs)
    names = [*feeds, *outputs, *(name for node in nodes for name in (*node.inputs, *node.outputs) if name)]
    rows, columns = (feeds[images[0]].shape[axis] for axis in axes)
    with refusing_tiles(feeds):
        traced = Compiler(model, Target(uses_kernels=False), limits).trace(feeds, names)
    with Trace(host_bytes=limits.host_bytes).active():
        walk = _Walk(dict(zip(names, traced)), (rows, columns), untraced)
        for name in images:
            walk.tracks[name] = tuple(Track(axis, Fraction(1), 0, size) for axis, size in zip(axes, walk.size))
        for node in nodes:
            try:
                walk.follow(node)
            except NotLocalError as error:
                raise UnsupportedError(f"the model cannot run in tiles: {node.label} {error}") from None
    for name in outputs:
        if name not in walk.tracks:
            raise UnsupportedError(f"the model cannot run in tiles: its output {name!r} is not an image")
    alignment = tuple(math.lcm(*(each[side].step.numerator for each in walk.tracks.values())) for side in (0, 1))
    return Reach(
        walk.size, alignment, {name: (walk.values[name], walk.tracks[name]) for name in outputs}, walk.geometry
    )


@contextmanager
def refusing_tiles(feeds: Mapping[str, Any]) -> Iterator[None]:
    """Around compiling without a run: what that cannot do, tiles cannot either."""
    try:
        for name, value in feeds.items():
            if isinstance(value, list):
                raise UnsupportedError(f"its input {name!r} is a sequence")
        yield
    except UnsupportedError as error:
        raise UnsupportedError(f"the model cannot run in tiles: {error}") from None


def _names_read(node: Node) -> list[str]:
    graphs = [value for value in node.attributes.values() if isinstance(value, Graph)]
    return [*filter(None, node.inputs), *(name for graph in graphs for name in graph.captured)]


def _needed_nodes(graph: Graph, outputs: Sequence[str]) -> list[Node]:
    wanted, nodes = set(outputs), []
    for node in reversed(graph.nodes):
        if not wanted.isdisjoint(node.outputs):
            nodes.append(node)
            wanted.update(_names_read(node))
    return nodes[::-1]


class _Walk:
    def __init__(self, values: dict[str, Any], size: tuple[int, int], untraced: Sequence[int]) -> None:
        self.values, self.size, self._untraced = values, size, untraced
        self.tracks: dict[str, Tracks] = {}
        self.geometry: dict[str, Hashable] = {}
        self._from_sizes: set[str] = set()  # computed from an image's shape
        self._not_random: set[Tensor] = set()

    def follow(self, node: Node) -> None:
        self._refuse_randomness(node)
        if node.op_type == "CastLike" and not node.domain:  # of its second input, only the type matters
            node = replace(node, inputs=node.inputs[:1])
        read = _names_read(node)
        images = [name for name in read if name in self.tracks]
        if not images or (node.op_type in ("Shape", "Size") and not node.domain):
            if images or not self._from_sizes.isdisjoint(read):
                self._from_sizes.update(node.outputs)
            return
        kind, inputs = "" if node.domain else node.op_type, [self.values.get(name) for name in node.inputs]
        found: list[Hashable] = [self.geometry.get(node.label)]
        for position, name in enumerate(node.inputs):
            if name in self._from_sizes and position != SIZE_INPUTS.get(kind):
                found.append(self._contents(name))
        for name in filter(None, node.outputs):
            calls = [Call(node, inputs, self.values[name], untraced) for untraced in self._untraced]
            if kind in POINTWISE or kind == "Concat":
                tracks = tuple(self._merged(call, side) for side, call in enumerate(calls))
            elif kind in RULES and images == [node.inputs[0]]:
                tracks = tuple(map(RULES[kind], calls, self.tracks[images[0]]))
            else:
                raise NotLocalError("is not known to work on each neighbourhood of the image alone")
            if tracks[0].axis == tracks[1].axis:
                raise NotLocalError("merges the image's rows and columns")
            self.tracks[name] = tracks
            found.append(self._geometry(self.values[name], tracks))
        self.geometry[node.label] = tuple(found)

    def _refuse_randomness(self, node: Node) -> None:
        """By the tensors and not by the operator, since a subgraph or a function may be what draws."""
        results = [self.values[name] for name in node.outputs if name]
        tensors = [each for value in results for each in (value if isinstance(value, list) else [value]) if each]
        behind = ancestors(tensors, lambda tensor: tensor not in self._not_random)
        if any(tensor.name == RANDOM_KEY for tensor in behind):
            raise NotLocalError("draws random numbers, which would differ from tile to tile")
        self._not_random.update(behind)

    def _merged(self, call: Call, side: int) -> Track:
        shape, tracks = call.output.shape, []
        for name, tensor in zip(call.node.inputs, call.inputs):
            if name in self.tracks:
                track = self.tracks[name][side]
                tracks.append(track._replace(axis=track.axis + len(shape) - tensor.rank))
                if tensor.shape[track.axis] != shape[tracks[-1].axis]:
                    raise NotLocalError("joins or repeats images along their rows or columns")
        axis, step = tracks[0][:2]
        if any(track[:2] != (axis, step) for track in tracks):
            raise NotLocalError("combines images that do not line up")
        for name, tensor in zip(call.node.inputs, call.inputs):
            if name and name not in self.tracks and ((1,) * len(shape) + tensor.shape)[axis - len(shape)] != 1:
                raise NotLocalError(f"reads {name!r}, which differs from place to place in the image")
        first, last = max(track.first for track in tracks), min(track.last for track in tracks)
        return Track(axis, step, first, last, min(track.spare for track in tracks))

    def _contents(self, name: str) -> bytes:
        tensor = self.values[name]
        if not (isinstance(tensor, Tensor) and tensor.constant):
            raise NotLocalError(f"reads {name!r}, which depends on the image's size")
        return tensor.numpy().tobytes()

    def _geometry(self, tensor: Tensor, tracks: Tracks) -> Hashable:
        """Lengths are measured from where the image's far edge falls."""
        extents: list[Hashable] = list(tensor.shape)
        for track, size in zip(tracks, self.size):
            edge = size / track.step
            extents[track.axis] = track.step, track.first, track.last - edge, tensor.shape[track.axis] - edge
        return tuple(extents)
