"""Attention on a device's matrix units."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

from texelrt.glsl.codegen.operands import PairAccessors
from texelrt.glsl.codegen.shader import Shader
from texelrt.glsl.codegen.source import Kernel
from texelrt.glsl.ir.sizes import ceil_div
from texelrt.glsl.ir.tensor import Tensor
from texelrt.glsl.kernels.compute.attention import AttentionProblem, TiledAttention
from texelrt.glsl.kernels.compute.matrices import ENTRY_BYTES, Matrices
from texelrt.glsl.target import Target

_DEEPEST = 160  # a subgroup keeps its queries and sums in registers


class QueryTile(NamedTuple):
    """How the kernel divides its work. Tuning files hold the `repr`."""

    subgroups: int  # of a work group
    keys: int  # in each round

    def __str__(self) -> str:
        return f"{self.subgroups}/{self.keys}"


_TILES = (QueryTile(4, 32), QueryTile(8, 32), QueryTile(4, 16), QueryTile(2, 64), QueryTile(2, 32), QueryTile(2, 16))


def candidates(problem: AttentionProblem, target: Target, half: bool) -> dict[QueryTile, MatrixAttention]:
    """The tiles that fit the device, the most promising first."""
    unit = Matrices.of(target, half)
    if unit is None or unit.subgroup_size % unit.rows or max(problem.depth, problem.value_depth) > _DEEPEST:
        return {}
    kernels = [MatrixAttention(problem, unit, tile) for tile in _TILES]
    return {each.tile: each for each in kernels if each.fits(target)}


@dataclass(frozen=True)
class MatrixAttention(TiledAttention):
    unit: Matrices
    tile: QueryTile

    @property
    def problem(self) -> str:
        return self.attention.name

    @property
    def half_storage(self) -> bool:
        return self.unit.half

    @property
    def rows(self) -> int:
        return self.tile.subgroups * self.unit.rows

    @property
    def team(self) -> int:
        return self.unit.subgroup_size // self.unit.rows

    @property
    def fragments(self) -> tuple[int, int]:
        """The matrices along a key, and along a value."""
        return ceil_div(self.attention.depth, self.unit.depth), ceil_div(self.attention.value_depth, self.unit.columns)

    @property
    def pairs(self) -> tuple[int, int]:
        """The same in entries of the pool."""
        return self.fragments[0] * self.unit.depth // 8, self.fragments[1] * self.unit.columns // 8

    @property
    def pool_size(self) -> int:
        """The pool holds the queries, then each round's keys, values and scores, and last the sums."""
        (key, value), keys, parts = self.pairs, self.tile.keys, self.unit.parts
        each_round = parts * keys * ((key | 1) + (value | 1)) + self.rows * ((keys + self.unit.columns) // 4 | 1)
        return max(parts * self.rows * (key | 1), each_round, self.rows * (2 * value | 1))

    def fits(self, target: Target) -> bool:
        whole = not any(self.tile.keys % each for each in (8 * self.team, self.unit.columns, self.unit.depth))
        return whole and ENTRY_BYTES * self.pool_size + 4 * self.rows <= target.shared_bytes

    def render(self, shader: Shader, inputs: Sequence[Tensor]) -> Kernel:
        problem, keys, group = self.attention, self.tile.keys, self.tile.subgroups * self.unit.subgroup_size
        self.unit.declare(shader, self.tile.subgroups, self.pool_size)
        shader.extensions.append("GL_KHR_shader_subgroup_shuffle")
        problem.define_operands(shader, inputs, PairAccessors(shader, self.unit.half).define, 8, self.pairs)
        problem.define_scores(shader, inputs, lanes=4)
        shader.constants(TEAM=self.team, KEYS=keys, DEPTH_FRAGMENTS=self.fragments[0])
        shader.constants(VALUE_FRAGMENTS=self.fragments[1], QUERY_LOADS=ceil_div(self.rows * self.pairs[0], group))
        shader.constants(KEY_LOADS=ceil_div(keys * self.pairs[0], group))
        shader.constants(VALUE_LOADS=ceil_div(keys * self.pairs[1], group))
        groups = self.define_tiles(shader, self.rows)
        source = self.unit.source(shader, "attention_matrix")
        return Kernel((source,), groups, name=f"attention_matrix {self.tile} {self.unit}")
