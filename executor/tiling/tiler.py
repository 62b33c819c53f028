"""Chooses the tiles for a run, runs them, and puts the outputs together."""

from __future__ import annotations

import math
from collections.abc import Callable, Hashable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from itertools import product
from numbers import Integral
from typing import Any, NamedTuple

import numpy as np

from texelrt.compiler.compiler import Compiler
from texelrt.device.opengl.views import Cutout, TextureView
from texelrt.glsl.errors import InputError, LimitError
from texelrt.tiling.footprint import footprint
from texelrt.tiling.grid import Side, cheapest, shares
from texelrt.tiling.images import Images, shape_key
from texelrt.tiling.reach import Reach, find_reach

Progress = Callable[[int, int], object]
"""Called with the tiles done and the tiles in all, first with none done."""

DEFAULT_MEMORY_BYTES = 10**9
_FIRST_GUESS = 100  # bytes for each pixel: too few for most networks, so that tiles are tried from the largest down
_LIKELY_SHIFT = 64
_MOST_LAYOUTS = 16


@dataclass(frozen=True)
class _Output:
    shape: tuple[int, ...]
    dtype: np.dtype[Any]
    axes: tuple[int, ...]
    shares: tuple[list[tuple[int, int, int]], ...]  # for each row of tiles, and for each column


@dataclass(frozen=True)
class _Tiles:
    size: tuple[int, int]
    origins: tuple[list[int], ...] = ([0], [0])
    outputs: dict[str, _Output] = field(default_factory=dict)  # none where one tile is the whole image


class Untiled(NamedTuple):
    """What tiling needs of a session."""

    compiler: Compiler
    prepare_feeds: Callable[[Mapping[str, Any]], dict[str, Any]]
    run: Callable[..., list[Any]]  # takes output names, a feed and `into`
    synchronize: Callable[[], None]


@dataclass
class Tiler:
    """One for each session, since it remembers the tiles that it chose."""

    _chosen: dict[Hashable, _Tiles] = field(default_factory=dict)

    def run(
        self,
        session: Untiled,
        names: Sequence[str],
        feed: Mapping[str, Any],
        into: Mapping[str, TextureView],
        tile: int | None,
        memory_bytes: int | None,
        progress: Progress | None,
    ) -> dict[str, Any]:
        for name, value in (("tile", tile), ("memory_bytes", memory_bytes)):
            if value is not None and not (isinstance(value, Integral) and value > 0):
                raise InputError(f"{name} must be a whole number above zero, not {value!r}")
        images = Images(feed, session.compiler.model.graph)
        search = _Search(session, images, names)
        key = shape_key(search.feeds_for(search.largest)), images.size, tuple(names), tile, memory_bytes
        tiles = self._chosen.get(key)
        if tiles is None:
            if len(self._chosen) >= _MOST_LAYOUTS:
                self._chosen.clear()
            budget = DEFAULT_MEMORY_BYTES if tile is None and memory_bytes is None else memory_bytes
            tiles = self._chosen[key] = search.tiles(search.choose_size(tile, budget))
        for name, view in into.items():
            if tiles.outputs:
                _check_target(name, view, tiles.outputs[name], images)
        results = {name: np.empty(each.shape, each.dtype) for name, each in tiles.outputs.items() if name not in into}
        places = list(product(*map(enumerate, tiles.origins)))
        for done, ((row, top), (column, left)) in enumerate(places):
            _report(progress, done, len(places), session)
            part = images.cut(top, left, *tiles.size)
            if not tiles.outputs:
                results = dict(zip(names, session.run(names, part, into=into)))
                continue
            pieces = {name: (each.shares[0][row], each.shares[1][column]) for name, each in tiles.outputs.items()}
            targets = {name: _cutout(view, *pieces[name]) for name, view in into.items()}
            for name, values in zip(names, session.run(names, part, into=targets)):
                if name not in into:
                    _paste(results[name], values, tiles.outputs[name].axes, pieces[name])
        _report(progress, len(places), len(places), session)
        return results


class _Search:
    def __init__(self, session: Untiled, images: Images, names: Sequence[str]) -> None:
        self._session, self._images, self._names = session, images, names
        self.largest = images.fixed[0] or images.size[0], images.fixed[1] or images.size[1]

    def feeds_for(self, size: tuple[int, int]) -> dict[str, Any]:
        return self._session.prepare_feeds(self._images.blank(*size))

    def choose_size(self, tile: int | None, budget: int | None) -> tuple[int, int]:
        pixels = math.inf if budget is None else budget / _FIRST_GUESS
        while True:
            size, is_least = self._best_size(tile, pixels)
            if budget is None:
                return size
            try:
                weights, rest = footprint(self._session.compiler, self.feeds_for(size), self._names)
            except LimitError:
                if is_least:
                    raise
                pixels = math.prod(size) / 2
                continue
            needed = weights + rest
            if needed <= budget:
                return size
            if is_least:
                raise LimitError(
                    f"the smallest tile, {size[1]}×{size[0]}, needs {needed} bytes, and memory_bytes allows {budget}"
                )
            pixels = math.prod(size) * min(0.95, (budget - weights) / rest)

    def tiles(self, size: tuple[int, int]) -> _Tiles:
        if size == self._images.size:
            return _Tiles(size)
        reach = self._overall_reach if size == self.largest else self._reach(size)
        self._overall_reach.require_same(reach)
        origins = tuple(side.origins(tile) for side, tile in zip(self._sides(), size))
        outputs = {}
        for name, (tensor, tracks) in reach.outputs.items():
            parts = tuple(list(shares(at, track, tensor.shape[track.axis])) for at, track in zip(origins, tracks))
            lengths = {track.axis: sum(each[-1][1:]) for track, each in zip(tracks, parts)}
            shape = tuple(lengths.get(axis, extent) for axis, extent in enumerate(tensor.shape))
            outputs[name] = _Output(shape, tensor.dtype, tuple(lengths), parts)
        return _Tiles(size, origins, outputs)

    def _best_size(self, tile: int | None, pixels: float) -> tuple[tuple[int, int], bool]:
        """The best within both limits, or else the smallest that there is; and whether it is the smallest."""
        whole = self._images.size
        if whole == self.largest and math.prod(whole) <= pixels and max(whole) <= (tile or max(whole)):
            return whole, False
        sides = self._sides()
        heights, widths = (self._lengths(side, fixed, tile) for side, fixed in zip(sides, self._images.fixed))
        least = heights[-1], widths[-1]
        size = cheapest(sides[0], sides[1], heights, widths, pixels) or least
        return size, size == least

    def _lengths(self, side: Side, fixed: int | None, tile: int | None) -> list[int]:
        if fixed and not side.allows(fixed):
            raise InputError(
                f"the model takes a side of exactly {fixed}, and tiles of that size cannot cover {side.length} pixels: "
                f"they move by multiples of {side.alignment}, overlap by {math.ceil(side.overlap)} "
                f"and need at least {side.least}"
            )
        sizes = [fixed] if fixed else side.sizes()
        if tile is not None and sizes[-1] > tile:
            raise InputError(f"a tile of {tile} is too small: for this image the model needs at least {sizes[-1]}")
        return [size for size in sizes if size <= (tile or size)]

    def _sides(self) -> list[Side]:
        reach = self._overall_reach
        return [
            Side(length, reach.alignment[side], reach.overlap(side), reach.least(side))
            for side, length in enumerate(self._images.size)
        ]

    @cached_property
    def _overall_reach(self) -> Reach:
        """At the image's size, or where no tensor may be that large, at a size that differs by whole shifts."""
        size, shift = self.largest, _LIKELY_SHIFT
        while True:
            try:
                reach = self._reach(size, [whole - side for whole, side in zip(self.largest, size)])
            except LimitError:
                rows, columns = (side - side // 2 // shift * shift for side in size)
                if (rows, columns) == size or any(self._images.fixed):
                    raise
                size = rows, columns
                continue
            if all((whole - side) % step == 0 for whole, side, step in zip(self.largest, size, reach.alignment)):
                return reach
            size, shift = self.largest, math.lcm(shift, *reach.alignment)

    def _reach(self, size: tuple[int, int], untraced: Sequence[int] = (0, 0)) -> Reach:
        compiler, images = self._session.compiler, self._images
        feeds = self.feeds_for(size)
        return find_reach(compiler.model, compiler.limits, feeds, images.names, images.axes, self._names, untraced)


def _report(progress: Progress | None, done: int, total: int, session: Untiled) -> None:
    if progress is not None:
        session.synchronize()  # or it would count tiles that are only queued
        progress(done, total)


def _check_target(name: str, view: TextureView, output: _Output, images: Images) -> None:
    rank = len(output.shape)
    if output.axes != (rank - 2, rank - 1) or output.shape[:-3:-1] != view.box[2:]:
        raise InputError(
            f"output {name!r} has shape {list(output.shape)}, and its target is {view.box[2]}×{view.box[3]}"
        )
    for source, image in images.feed.items():
        if isinstance(image, TextureView) and image.texture is view.texture:
            raise InputError(f"output {name!r} would overwrite input {source!r} before later tiles have read it")


def _cutout(view: TextureView, rows: tuple[int, int, int], columns: tuple[int, int, int]) -> Cutout:
    return Cutout(view.part(columns[1], rows[1], columns[2], rows[2]), columns[0], rows[0])


def _paste(whole: Any, values: Any, axes: Sequence[int], pieces: Sequence[tuple[int, int, int]]) -> None:
    read, written = [slice(None)] * whole.ndim, [slice(None)] * whole.ndim
    for axis, (in_tile, in_whole, length) in zip(axes, pieces):
        read[axis], written[axis] = slice(in_tile, in_tile + length), slice(in_whole, in_whole + length)
    whole[tuple(written)] = values[tuple(read)]
