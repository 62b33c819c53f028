"""The parameter records of the compute path's product kernels, and the rule that picks one."""

from __future__ import annotations

from functools import lru_cache
from typing import NamedTuple

from texelrt.glsl.kernels.product import Sizes
from texelrt.glsl.layout import quads
from texelrt.glsl.target import Target


class Tiling(NamedTuple):
    rows_each: int  # results of one invocation
    texels_each: int
    row_lanes: int  # invocations of one work group
    texel_lanes: int
    split: int
    depth: int = 0  # texels of the sum staged in shared memory; 0 is the direct kernel
    prefetch: int = 1

    def __str__(self) -> str:
        return f"{self.rows_each}x{self.texels_each}/{self.row_lanes}x{self.texel_lanes}x{self.split}/{self.depth}"

    @property
    def rows(self) -> int:
        return self.rows_each * self.row_lanes

    @property
    def texels(self) -> int:
        return self.texels_each * self.texel_lanes

    @property
    def invocations(self) -> int:
        return self.row_lanes * self.texel_lanes * self.split

    @property
    def loads(self) -> tuple[int, int]:
        """The texels of a and of b that an invocation stages in each round."""
        return -(-self.depth * self.rows // self.invocations), -(-self.depth * 4 * self.texels // self.invocations)

    @property
    def batch(self) -> int:
        """How many of an invocation's split sums pass through shared memory at a time. All sizes are powers of two."""
        return min(self.rows_each * self.texels_each, 1024 // self.invocations)

    @property
    def shared_bytes(self) -> int:
        partials = self.batch * self.invocations if self.split > 1 else 0
        return 16 * (self.depth * (self.rows + 2 + 4 * self.texels) + partials)

    def tiles(self, sizes: Sizes) -> tuple[int, int]:
        return -(-sizes.rows // self.rows), -(-quads(sizes.columns) // self.texels)


TILINGS = [
    Tiling(8, 2, 16, 16, 1, 4),
    Tiling(8, 2, 16, 8, 1, 4),
    Tiling(4, 1, 16, 16, 1, 4),
    Tiling(4, 1, 8, 8, 4, 8),
    Tiling(2, 1, 16, 1, 8),
    Tiling(1, 1, 1, 8, 32),
]


def tilings(sizes: Sizes, target: Target) -> list[Tiling]:
    return [tiling for tiling in TILINGS if tiling.shared_bytes <= target.shared_bytes]


@lru_cache(maxsize=1024)
def default_tiling(sizes: Sizes, target: Target, shapes_vary: bool) -> Tiling:
    if sizes.rows < 4:
        return Tiling(1, 1, 1, 8, 32)
    for tiling in TILINGS[:3]:
        rows, columns = tiling.tiles(sizes)
        if rows * columns * sizes.groups >= target.processors and tiling.texels <= quads(sizes.columns):
            return tiling
    return Tiling(2, 1, 16, 1, 8)
