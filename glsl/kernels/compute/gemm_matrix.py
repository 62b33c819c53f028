"""Products and convolutions on a device's matrix units, through cooperative matrices.

At fp16 precision the operands are halves. Otherwise each is split into two bfloat16s, and three of their four
products are summed, which leaves a relative error near 1e-5. Sums are in 32 bits either way.
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from math import prod
from typing import NamedTuple

from texelrt.glsl.codegen.layout import quads
from texelrt.glsl.codegen.shader import Shader
from texelrt.glsl.codegen.source import Kernel
from texelrt.glsl.ir.sizes import ceil_div
from texelrt.glsl.ir.tensor import Tensor
from texelrt.glsl.kernels.compute.gemm import GemmKernel
from texelrt.glsl.kernels.compute.gemm_blocking import KernelWork
from texelrt.glsl.kernels.product import Product, Sizes
from texelrt.glsl.target import MatrixUnit, Target

_EXTENSIONS = ("GL_KHR_cooperative_matrix", "GL_KHR_memory_scope_semantics", "GL_KHR_shader_subgroup_basic")
_OPERANDS = {
    "f16": ("float16_t", "GL_EXT_shader_explicit_arithmetic_types_float16"),
    "bf16": ("bfloat16_t", "GL_EXT_bfloat16"),
}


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


_SHAPES = ((2, 4, 4, 2, 1, 2), (2, 2, 2, 2, 1, 2), (2, 2, 2, 1, 2, 2), (2, 2, 1, 1, 4, 2), (1, 2, 1, 1, 8, 1))
# Split operands take twice the registers, so their largest tile has shorter rounds.
_HALF_SHAPES, _SPLIT_SHAPES = ((4, 4, 2, 2, 1, 2), (2, 4, 4, 2, 1, 4), *_SHAPES), ((4, 4, 2, 2, 1, 1), *_SHAPES)


@dataclass(frozen=True)
class Tiles:
    """`Fragments` on one device."""

    fragments: Fragments
    unit: MatrixUnit
    subgroup_size: int

    @classmethod
    def of(cls, fragments: Fragments, target: Target) -> Tiles | None:
        units = [unit for unit in target.matrix_units if unit.operand == ("f16" if fragments.half else "bf16")]
        if not units or not target.subgroup_size:
            return None
        tiles = cls(fragments, max(units), target.subgroup_size)
        return tiles if 8 * tiles.pool_size <= target.shared_bytes else None

    @property
    def subgroups(self) -> int:
        return prod(self.fragments[2:5])

    @property
    def invocations(self) -> int:
        return self.subgroups * self.subgroup_size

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
    def parts(self) -> int:
        return 1 if self.fragments.half else 2

    @property
    def loads(self) -> tuple[int, int]:
        """The texels of a and of b that an invocation stages in each round."""
        return ceil_div(self.depth * self.rows, self.invocations), ceil_div(
            self.depth * 4 * self.texels, self.invocations
        )

    @property
    def pool_size(self) -> int:
        """In entries of 8 bytes."""
        staged = self.parts * (self.rows * (self.depth + 2) + 4 * self.depth * (self.texels + 2))
        return max(staged, self.subgroups * self.unit.rows * (self.fragments.columns * self.unit.columns // 2 + 2))

    def grid(self, sizes: Sizes) -> tuple[int, int]:
        return ceil_div(sizes.rows, self.rows), ceil_div(quads(sizes.columns), self.texels)

    def work(self, sizes: Sizes) -> KernelWork:
        """A multiply-add is a matrix's, and a read is of one."""
        each, loads = self.fragments, sum(self.loads)
        sums = each.rows * each.columns
        results = self.rows * self.texels * (3 + each.split) / 4 / self.invocations
        registers = 40 + sums * self.unit.rows * self.unit.columns // self.subgroup_size + 4 * loads
        products, reads = sums * each.depth * (2 * self.parts - 1), (each.rows + each.columns) * each.depth * self.parts
        counts = sizes.groups * prod(self.grid(sizes)), self.invocations, ceil_div(sizes.steps, self.depth)
        # Unlike OpenGL's, Vulkan's kernels can use about three times the shared memory that the estimate assumes.
        return KernelWork(*counts, products, reads, loads, results, min(registers, 255), 8 * self.pool_size // 3)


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
        return self.constant_b and self.tiles.fragments.half

    @property
    def input_axes(self) -> tuple[int | None, ...]:
        return self.product.axes[:2]

    def render(self, shader: Shader, inputs: Sequence[Tensor]) -> Kernel:
        tiles, each, unit = self.tiles, self.tiles.fragments, self.tiles.unit
        operand, extension = _OPERANDS[unit.operand]
        shader.extensions += [*_EXTENSIONS, extension]
        shader.declare(f"#define OPERAND {operand}\n#define VALUE vec4\nint group, first_row, first_texel;\n")
        shader.constants(TILE_ROWS=tiles.rows, TILE_TEXELS=tiles.texels)
        shader.constants(UNIT_ROWS=unit.rows, UNIT_COLUMNS=unit.columns, UNIT_DEPTH=unit.depth, SPLIT=each.split)
        shader.constants(
            FRAGMENT_ROWS=each.rows, FRAGMENT_COLUMNS=each.columns, PARTS=tiles.parts, TERMS=2 * tiles.parts - 1
        )
        shader.constants(
            SUBGROUP_ROWS=each.subgroup_rows, SUBGROUP_COLUMNS=each.subgroup_columns, GROUP=tiles.invocations
        )
        shader.constants(DEPTH=tiles.depth, A_LOADS=tiles.loads[0], B_LOADS=tiles.loads[1], SHARED=tiles.pool_size)
        groups = self.define_accessors(shader, inputs, tiles.grid(self.product.sizes), staged=True)
        source = shader.source("".join(shader.template(f"kernels/compute/gemm_{each}") for each in ("fetch", "matrix")))
        return Kernel((source,), groups, name=f"gemm_matrix {each}")
