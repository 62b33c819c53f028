"""Where the tiles lie.

All have one size and lie inside the image, so one plan serves them and those at the border see its true padding.
They start at multiples of the model's alignment, so a side of a tile has the same remainder as the image's.
"""

from __future__ import annotations

import math
from collections.abc import Iterator
from dataclasses import dataclass
from fractions import Fraction

from texelrt.tiling.rules import Track

_COST_OF_A_RUN = 128 * 128  # in pixels; without it, a model that needs no overlap would get tiles of one


@dataclass(frozen=True)
class Side:
    """The rows of the image, or its columns."""

    length: int
    alignment: int
    overlap: Fraction
    least: int  # no tile may be shorter

    def allows(self, tile: int) -> bool:
        fits = tile >= self.least and self.stride(tile) > 0 and (self.length - tile) % self.alignment == 0
        return fits or tile == self.length

    def stride(self, tile: int) -> int:
        return math.floor((tile - self.overlap) / self.alignment) * self.alignment

    def count(self, tile: int) -> int:
        return 1 if tile == self.length else 1 - (tile - self.length) // self.stride(tile)

    def origins(self, tile: int) -> list[int]:
        return [number * self.stride(tile) for number in range(self.count(tile) - 1)] + [self.length - tile]

    def sizes(self) -> list[int]:
        """From the whole side down, the smallest tile for each number of tiles."""
        usable = filter(self.allows, range(self.length, 0, -self.alignment))
        return list({self.count(tile): tile for tile in usable}.values())


def cheapest(rows: Side, columns: Side, heights: list[int], widths: list[int], pixels: float) -> tuple[int, int] | None:
    """The tile of at most `pixels` that leaves the least to compute."""
    costs = [
        (rows.count(height) * columns.count(width) * (height * width + _COST_OF_A_RUN), (height, width))
        for height in heights
        if (width := next((each for each in widths if each * height <= pixels), None))
    ]
    return min(costs)[1] if costs else None


def shares(origins: list[int], track: Track, extent: int) -> Iterator[tuple[int, int, int]]:
    """For each tile, where its share of an output starts in the tile and in the whole, and how long it is.

    `track` and `extent` describe a tile's output.
    """
    done = 0
    for origin in origins:
        offset = int(origin / track.step)
        end = offset + (extent if origin == origins[-1] else track.last)
        yield done - offset, done, end - done
        done = end
