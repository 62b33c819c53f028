"""How the compute path's GEMM kernels divide a product among work groups and invocations."""

from __future__ import annotations

from math import prod
from typing import NamedTuple

from texelrt.glsl.codegen.layout import quads
from texelrt.glsl.ir.sizes import ceil_div, hint
from texelrt.glsl.kernels.product import Sizes

_MOST_UNROLLED_TAPS = 9


class KernelWork(NamedTuple):
    """What a kernel does, for estimating its time. From `multiply_adds` to `loads` are per invocation and round."""

    groups: int
    invocations: int
    rounds: int
    multiply_adds: float
    reads: int  # of shared memory, or for the direct kernel the cache lines that 32 invocations touch
    loads: float
    results: float
    registers: int
    shared: int


def registers_for(sums: int, staged: int) -> int:
    return 48 + 5 * sums + 4 * staged


class Blocking(NamedTuple):
    rows_each: int  # results of one invocation
    texels_each: int
    row_lanes: int  # invocations of one work group
    texel_lanes: int
    split: int
    depth: int = 0  # texels of the sum staged in shared memory; 0 is the direct kernel

    def __repr__(self) -> str:
        """Its name in tuning files."""
        return f"Tiling({', '.join(f'{name}={value}' for name, value in self._asdict().items())})"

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
        return ceil_div(self.depth * self.rows, self.invocations), ceil_div(
            self.depth * 4 * self.texels, self.invocations
        )

    @property
    def batch(self) -> int:
        """How many of an invocation's split sums pass through shared memory at a time. All sizes are powers of two."""
        return min(self.rows_each * self.texels_each, 1024 // self.invocations)

    @property
    def shared_bytes(self) -> int:
        partials = self.batch * self.invocations if self.split > 1 else 0
        return 16 * (self.depth * (self.rows + 4 + 4 * self.texels) + partials)

    @property
    def rolls_steps(self) -> bool:
        """Whether a round stays a loop. Only the tiles of large products repay the time to compile it unrolled."""
        return self.depth > self.split and (self.rows_each * self.texels_each <= 4 or self.split >= 4)

    def tiles(self, sizes: Sizes) -> tuple[int, int]:
        return ceil_div(sizes.rows, self.rows), ceil_div(quads(sizes.columns), self.texels)

    def unrolls_taps(self, sizes: Sizes) -> bool:
        """Whether the direct kernel splits the sum by channels alone, and takes a whole window on each trip."""
        return sizes.taps <= _MOST_UNROLLED_TAPS and quads(hint(sizes.depth)) >= self.split

    def work(self, sizes: Sizes) -> KernelWork:
        sums, operands = self.rows_each * self.texels_each, self.rows_each + 4 * self.texels_each
        groups = sizes.groups * prod(self.tiles(sizes))
        results = sums if self.split == 1 else sums + self.split * ceil_div(sums, self.split) / 4
        if self.depth:
            steps, rounds, loads = self.depth // self.split, ceil_div(sizes.steps, self.depth), sum(self.loads)
            reads, registers = steps * operands, registers_for(sums, loads)
        else:
            steps, rounds, loads = 1, ceil_div(sizes.steps, self.split), operands
            if self.unrolls_taps(sizes):
                rounds = sizes.taps * ceil_div(quads(sizes.depth), self.split)
            parts = max(1, 32 // (self.row_lanes * self.texel_lanes))
            lines = ceil_div(self.row_lanes, 8) * parts if sizes.rows_adjacent else self.row_lanes * ceil_div(parts, 8)
            reads, registers = self.rows_each * lines + 4 * self.texels_each * parts, registers_for(sums, 0)
        return KernelWork(
            groups, self.invocations, rounds, 16 * sums * steps, reads, loads, results, registers, self.shared_bytes
        )
