"""The compute path's kernels for a `Product`."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass

from texelrt.glsl.codegen.layout import quads
from texelrt.glsl.codegen.shader import Shader
from texelrt.glsl.codegen.source import Kernel
from texelrt.glsl.ir.algebra import select
from texelrt.glsl.ir.expr import Expr
from texelrt.glsl.ir.sizes import hint
from texelrt.glsl.ir.tensor import Tensor
from texelrt.glsl.ir.views import replace
from texelrt.glsl.kernels.compute.gemm_blocking import Blocking
from texelrt.glsl.kernels.product_kernel import ProductKernel


@dataclass(frozen=True)
class GemmKernel(ProductKernel):
    constant_b: bool

    @property
    def half_storage(self) -> bool:
        """Products of two activations, such as attention's scores, take masks far beyond the range of 16 bits."""
        return self.constant_b

    @property
    def gated_inputs(self) -> tuple[int, ...]:
        sizes = self.product.sizes
        return (0,) if hint(sizes.taps) == 1 and hint(sizes.columns) <= hint(sizes.depth) else ()

    def define_results(self, shader: Shader, tiles: tuple[int, int]) -> int:
        """The epilogue and the sizes. It gives the number of work groups."""
        product, sizes = self.product, self.product.sizes
        texels = quads(sizes.columns)

        def texel_of(group: Expr, row: Expr, texel: Expr) -> tuple[Expr, ...]:
            indices = product.indices(group, row, texel * 4)
            return replace(indices, self.output_axis, indices[self.output_axis] // 4)

        shader.sizes(GROUPS=sizes.groups, ROWS=sizes.rows, TEXELS=texels, ROW_TILES=tiles[0], COLUMN_TILES=tiles[1])
        shader.constants(ROWS_ADJACENT=sizes.rows_adjacent)
        shader.epilogue({"group": sizes.groups, "row": sizes.rows, "texel": texels}, texel_of)
        return sizes.groups * tiles[0] * tiles[1]


@dataclass(frozen=True)
class Gemm(GemmKernel):
    blocking: Blocking
    half_arithmetic: bool = False  # then b is as `staged` gives it

    @property
    def input_axes(self) -> tuple[int | None, ...]:
        # The direct kernel loads 4×4 blocks of b, which are four texels whichever way it is packed.
        return self.product.axes[0], self.product.axes[1] if self.constant_b or self.blocking.depth else None

    def render(self, shader: Shader, inputs: Sequence[Tensor]) -> Kernel:
        blocking, sizes = self.blocking, self.product.sizes
        shader.constants(
            ROWS_EACH=blocking.rows_each,
            TEXELS_EACH=blocking.texels_each,
            ROW_LANES=blocking.row_lanes,
            TEXEL_LANES=blocking.texel_lanes,
            SPLIT=blocking.split,
            GROUP=blocking.invocations,
            BATCH=blocking.batch,
        )
        shader.use_half_arithmetic(self.half_arithmetic)
        if blocking.depth:
            a_loads, b_loads = blocking.loads
            shader.constants(DEPTH=blocking.depth, A_LOADS=a_loads, B_LOADS=b_loads, ROLLED=blocking.rolls_steps)
            shader.constants(PLANAR=not self.half_arithmetic and blocking.rows_each % 4 == 0)
        else:
            # SwiftShader takes minutes and gigabytes to compile a whole window.
            unrolled = blocking.unrolls_taps(sizes) and not shader.target.in_browser
            shader.constants(UNROLLED_TAPS=sizes.taps if unrolled else 1, ROLLED=not unrolled)
        self._define_loads(shader, inputs)
        groups, staged = self.define_results(shader, blocking.tiles(sizes)), blocking.depth > 0
        name = "gemm_shared" if staged else "gemm_direct"
        templates = ("arithmetic", "gemm_tile", name) if staged else ("gemm_tile", name)
        source = shader.source("".join(shader.template(f"kernels/compute/{each}") for each in templates))
        return Kernel((source,), groups, name=f"{name} {blocking}")

    def _define_loads(self, shader: Shader, inputs: Sequence[Tensor]) -> None:
        """The kernel that stages its operands loads a row of b at a time, and the other a block of four rows."""
        product, sizes = self.product, self.product.sizes
        texels, depth = quads(sizes.columns), quads(sizes.depth)

        def masked(k: Expr, value: Expr) -> Expr:
            return select(shader.lowering.below(k, sizes.depth), value, 0.0)

        def a(group: Expr, row: Expr, tap: Expr, quad: Expr) -> list[Expr]:
            return [masked(k, product.a(inputs[0], group, row, tap, k)) for k in _lanes(quad)]

        def b_row(group: Expr, tap: Expr, quad: Expr, part: Expr | int, texel: Expr) -> list[Expr]:
            k = quad * 4 + part
            values = [product.b(inputs[1], group, tap, k, column) for column in _lanes(texel)]
            return values if self.half_arithmetic else [masked(k, value) for value in values]

        def b_block(group: Expr, tap: Expr, quad: Expr, texel: Expr) -> list[Expr]:
            return [value for part in range(4) for value in b_row(group, tap, quad, part, texel)]

        shader.sizes(QUADS=depth, TAPS=sizes.taps)
        shader.constants(SINGLE_TAP=sizes.taps == 1)
        shader.accessor("load_a", {"group": sizes.groups, "row": sizes.rows, "tap": sizes.taps, "quad": depth}, a)
        step = {"group": sizes.groups, "tap": sizes.taps, "quad": depth}
        if self.blocking.depth:
            shader.accessor("load_b", {**step, "part": 4, "texel": texels}, b_row)
        else:
            shader.accessor("load_b", {**step, "texel": texels}, b_block)


def _lanes(quad: Expr) -> list[Expr]:
    return [quad * 4 + lane for lane in range(4)]
