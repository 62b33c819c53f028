"""Products and convolutions on a device's matrix units."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from math import gcd, prod
from typing import NamedTuple

from texelrt.glsl.codegen.layout import quads
from texelrt.glsl.codegen.operands import PairAccessors
from texelrt.glsl.codegen.shader import Shader
from texelrt.glsl.codegen.source import Kernel
from texelrt.glsl.ir.algebra import select
from texelrt.glsl.ir.expr import Expr
from texelrt.glsl.ir.sizes import ceil_div, hint, known_factor
from texelrt.glsl.ir.tensor import Tensor
from texelrt.glsl.kernels.compute.gemm import GemmKernel
from texelrt.glsl.kernels.compute.gemm_blocking import KernelWork
from texelrt.glsl.kernels.compute.matrices import ENTRY_BYTES, Matrices
from texelrt.glsl.kernels.product import Product, Sizes
from texelrt.glsl.target import Target

_MOST_BATCHED = 4
_OFTEN_READ = 8


class Fragments(NamedTuple):
    """How a work group's tile is divided into the unit's matrices. Tuning files hold the `repr`."""

    rows: int  # matrices of sums that one subgroup keeps
    columns: int
    subgroup_rows: int  # subgroups of one work group
    subgroup_columns: int
    split: int  # subgroups that share each sum
    depth: int  # matrices of the sum that a subgroup takes in each round
    half: bool  # whether operands are halves, and not split

    def __str__(self) -> str:
        return "{}x{}/{}x{}x{}/{}".format(*self) + (" half" if self.half else " split")


_SHAPES = (
    (2, 4, 4, 2, 1, 2),
    (2, 2, 2, 2, 1, 2),
    (2, 2, 2, 1, 2, 2),
    (2, 2, 1, 1, 4, 2),
    (1, 2, 1, 1, 8, 1),
    (1, 1, 1, 1, 16, 1),
    (1, 2, 2, 1, 4, 1),
)
_HALF_SHAPES = (
    (4, 4, 2, 2, 1, 2),
    (2, 4, 4, 2, 1, 4),
    (4, 2, 2, 2, 1, 2),
    (2, 4, 2, 2, 1, 2),
    (2, 2, 4, 1, 1, 2),
    (2, 2, 1, 1, 8, 1),
    (1, 1, 2, 2, 2, 2),
    *_SHAPES,
)
# Split operands take twice the registers, so their largest tiles have shorter rounds.
_SPLIT_SHAPES = ((4, 4, 2, 2, 1, 1), (2, 4, 2, 2, 1, 1), (4, 2, 2, 2, 1, 1), *_SHAPES)


@dataclass(frozen=True)
class Tiles:
    """`Fragments` on one device."""

    fragments: Fragments
    unit: Matrices
    stages: int  # rounds whose operands shared memory holds at once

    @classmethod
    def of(cls, fragments: Fragments, target: Target) -> Tiles | None:
        """Splitting operands takes so long that a second stage gains nothing."""
        unit, stages = Matrices.of(target, fragments.half), (2, 1) if fragments.half else (1,)
        offered = [cls(fragments, unit, each) for each in stages] if unit else []
        return next((each for each in offered if ENTRY_BYTES * each.pool_size <= target.shared_bytes), None)

    @property
    def subgroups(self) -> int:
        return prod(self.fragments[2:5])

    @property
    def invocations(self) -> int:
        return self.subgroups * self.unit.subgroup_size

    @property
    def rows(self) -> int:
        return self.fragments.subgroup_rows * self.fragments.rows * self.unit.rows

    @property
    def texels(self) -> int:
        return self.fragments.subgroup_columns * self.fragments.columns * self.unit.columns // 4

    @property
    def depth(self) -> int:
        """The texels of the sum in a round."""
        return self.fragments.split * self.fragments.depth * self.unit.depth // 4

    @property
    def loads(self) -> tuple[int, int]:
        """The pairs of texels of a and of b that an invocation stages in each round."""
        a, b = self.depth * self.rows // 2, self.depth * 2 * self.texels
        return ceil_div(a, self.invocations), ceil_div(b, self.invocations)

    @property
    def batch(self) -> int:
        """The results that an invocation finishes at a time."""
        jobs = self.rows * self.texels // self.fragments.rows
        return 1 if jobs % self.invocations else gcd(jobs // self.invocations, _MOST_BATCHED)

    @property
    def pool_size(self) -> int:
        staged = self.rows * (self.depth // 2 | 1) + 4 * self.depth * (self.texels // 2 | 1)
        sums = self.subgroups * self.unit.rows * (self.texels // self.fragments.subgroup_columns | 1)
        return max(self.stages * self.unit.parts * staged, sums)

    def grid(self, sizes: Sizes) -> tuple[int, int]:
        return ceil_div(sizes.rows, self.rows), ceil_div(quads(sizes.columns), self.texels)

    def work(self, sizes: Sizes) -> KernelWork:
        """A multiply-add is a matrix's, and a read is of one."""
        each, loads = self.fragments, 2 * sum(self.loads)
        sums, parts = each.rows * each.columns, self.unit.parts
        results = self.rows * self.texels * (3 + each.split) / 4 / self.invocations
        held = sums * self.unit.rows * self.unit.columns // self.unit.subgroup_size
        registers = 40 + held + parts * (2 * loads + 4 * (each.rows + each.columns))
        products, reads = sums * each.depth * (2 * parts - 1), (each.rows + each.columns) * each.depth * parts
        counts = sizes.groups * prod(self.grid(sizes)), self.invocations, ceil_div(sizes.steps, self.depth)
        return KernelWork(*counts, products, reads, loads, results, min(registers, 255), ENTRY_BYTES * self.pool_size)


def candidates(product: Product, target: Target, half: bool) -> list[Fragments]:
    """Whole numbers stay with the other kernels, which are exact."""
    shapes = () if product.exact else _HALF_SHAPES if half else _SPLIT_SHAPES
    offered = [Fragments(*shape, half) for shape in shapes]
    return [each for each in offered if Tiles.of(each, target)]


@dataclass(frozen=True)
class MatrixGemm(GemmKernel):
    tiles: Tiles

    @property
    def half_storage(self) -> bool:
        return self.tiles.fragments.half

    @property
    def input_axes(self) -> tuple[int | None, ...]:
        return self.product.axes[:2]

    @property
    def reread_inputs(self) -> tuple[int, ...]:
        """Each column of tiles reads all of a, and each row all of b."""
        return tuple(
            at for at, times in enumerate(self.tiles.grid(self.product.sizes)[::-1]) if hint(times) >= _OFTEN_READ
        )

    def render(self, shader: Shader, inputs: Sequence[Tensor]) -> Kernel:
        tiles, each, sizes = self.tiles, self.tiles.fragments, self.product.sizes
        tiles.unit.declare(shader, tiles.subgroups, tiles.pool_size)
        shader.declare("int group, first_row, first_texel;\n")
        shader.constants(TILE_ROWS=tiles.rows, TILE_TEXELS=tiles.texels, DEPTH=tiles.depth, STAGES=tiles.stages)
        shader.constants(FRAGMENT_ROWS=each.rows, FRAGMENT_COLUMNS=each.columns, SPLIT=each.split)
        shader.constants(SUBGROUP_ROWS=each.subgroup_rows, SUBGROUP_COLUMNS=each.subgroup_columns)
        shader.constants(A_LOADS=tiles.loads[0], B_LOADS=tiles.loads[1], BATCH=tiles.batch)
        self._define_loads(shader, inputs)
        groups = self.define_results(shader, tiles.grid(sizes))
        return Kernel((tiles.unit.source(shader, "gemm_matrix"),), groups, name=f"gemm_matrix {each}")

    def _define_loads(self, shader: Shader, inputs: Sequence[Tensor]) -> None:
        """The sum goes by runs of texels that have one tap, and so one test against the padding."""
        product, sizes = self.product, self.product.sizes
        run, pairs = gcd(known_factor(quads(sizes.depth)), self.tiles.depth), ceil_div(sizes.steps, 2)

        def term(pair: Expr, lane: Expr | int, load: Callable[[Expr, Expr], Expr]) -> Expr:
            position = pair * 8 + lane
            whole, within = position // (4 * run), position % (4 * run)
            k = whole // sizes.taps * (4 * run) + within
            return select(k < sizes.depth, load(whole % sizes.taps, k), 0.0)

        def a(group: Expr, row: Expr, pair: Expr) -> list[Expr]:
            return [term(pair, lane, partial(product.a, inputs[0], group, row)) for lane in range(8)]

        def b(group: Expr, pair: Expr, lane: Expr, columns: Expr) -> list[Expr]:
            loads = [partial(product.b, inputs[1], group, column=columns * 8 + at) for at in range(8)]
            return [term(pair, lane, load) for load in loads]

        shader.sizes(SUM_PAIRS=pairs)
        define = PairAccessors(shader, self.tiles.unit.half).define
        define("load_a", {"group": sizes.groups, "row": sizes.rows, "pair": pairs}, a)
        define("load_b", {"group": sizes.groups, "pair": pairs, "lane": 8, "columns": ceil_div(sizes.columns, 8)}, b)
