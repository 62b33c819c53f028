"""Products of one row or a few with a matrix of weights, as in decoding. They are bound by bandwidth."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from functools import reduce
from typing import NamedTuple

from texelrt.glsl.codegen.emit import Emitter
from texelrt.glsl.codegen.layout import quads
from texelrt.glsl.codegen.shader import Shader
from texelrt.glsl.codegen.source import Kernel
from texelrt.glsl.ir.algebra import minimum, select
from texelrt.glsl.ir.expr import ZERO, Expr, const, node, variable
from texelrt.glsl.ir.kinds import FLOAT
from texelrt.glsl.ir.sizes import ceil_div, hint, is_free, is_literal
from texelrt.glsl.ir.tensor import Tensor, kernel_result
from texelrt.glsl.ir.tracing import current
from texelrt.glsl.ir.views import replace
from texelrt.glsl.kernels.compute import bit_fields, prologue
from texelrt.glsl.kernels.product import MatrixProduct, Product
from texelrt.glsl.kernels.product_kernel import ProductKernel
from texelrt.glsl.target import Target

_MOST_ROWS = 4
_FEWEST_WEIGHTS = 256
_SHORTEST_SUM = 16
_GROUP = 256


class Streaming(NamedTuple):
    """How the kernel divides its work. Tuning files hold the `repr`."""

    lanes: int  # texels of columns in a work group
    split: int  # invocations that share each sum
    step: int  # terms that an invocation takes at a time; their loads are in flight together

    def __str__(self) -> str:
        return f"{self.lanes}x{self.split}/{self.step}"


def candidates(product: Product, b: Tensor, target: Target) -> list[Streaming]:
    """The default first. None where the kernel does not suit the product."""
    sizes = product.sizes
    if (
        not isinstance(product, MatrixProduct)
        or not b.constant
        or is_free(sizes.depth)
        or not is_literal(sizes.groups, 1)
    ):
        return []
    if hint(sizes.rows) > _MOST_ROWS or b.size < _FEWEST_WEIGHTS or sizes.depth < _SHORTEST_SUM:
        return []
    texels, enough = quads(sizes.columns), 0.9 * target.processors
    # Wide tiles read longer runs of memory, but there must be enough of them to fill the device.
    lanes = next((each for each in (8, 4) if texels >= each * enough), 2)
    # Few work groups have to be large, to keep enough loads in flight. Several rows leave no shared memory for that.
    large = 1024 if texels <= lanes * target.processors else 512
    fits = large <= target.invocations and large * 32 <= target.shared_bytes
    invocations = large if lanes > 2 and is_literal(sizes.rows, 1) and fits else _GROUP
    steps = (8, 16, 32) if b.is_packed else (4, 8)
    step = next((each for each in steps if sizes.depth <= each * invocations // lanes), steps[-1])
    split = min(invocations // lanes, max(_GROUP // lanes, 1 << (sizes.depth // step - 1).bit_length()))
    others = [Streaming(each, _GROUP // each, length) for each in (2, 4, 8) for length in steps]
    return list(dict.fromkeys([Streaming(lanes, split, step), *others]))


def multiply(product: MatrixProduct, a: Tensor, b: Tensor, streaming: Streaming) -> Tensor:
    kernel = Gemv(product, streaming, staged=True)
    fused = prologue.fused(a) if kernel.shared_bytes <= current().target.shared_bytes else None
    return kernel_result(Gemv(product, streaming, fused is not None), (fused or a, b), product.shape, a.dtype)


@dataclass(frozen=True)
class Gemv(ProductKernel):
    product: MatrixProduct
    streaming: Streaming
    staged: bool  # each work group computes the rows of `a` into shared memory first

    @property
    def input_axes(self) -> tuple[int | None, ...]:
        return None if self.staged else self.product.axes[0], self.product.axes[1]

    @property
    def rows_each(self) -> int:
        return 1 if is_literal(self.product.sizes.rows, 1) else _MOST_ROWS

    @property
    def steps(self) -> int:
        return ceil_div(self.product.sizes.depth, self.streaming.step)

    @property
    def shared_bytes(self) -> int:
        """The staged rows, the partial sums, and what a prologue's reductions need."""
        invocations = self.streaming.lanes * self.streaming.split
        return self.rows_each * (4 * self.steps * self.streaming.step + 16 * invocations) + 16 * invocations

    def render(self, shader: Shader, inputs: Sequence[Tensor]) -> Kernel:
        product, (lanes, split, length), sizes = self.product, self.streaming, self.product.sizes
        texels, blocks, pitch = quads(sizes.columns), ceil_div(sizes.rows, self.rows_each), self.steps * length // 4
        tiles = ceil_div(texels, lanes)

        def a(block: Expr, row: int, k: Expr) -> Expr:
            value = product.a(inputs[0], ZERO, minimum(block * self.rows_each + row, sizes.rows - 1), ZERO, k)
            return select(k < sizes.depth, value, 0.0)

        def staged(row: int, k: Expr) -> Expr:
            return node("lane", FLOAT, (node("fetch", FLOAT, (k // 4 + row * pitch,), "_staged"), k % 4))

        def products(block: Expr, step: Expr, texel: Expr) -> list[Expr]:
            lower, sums = shader.lowering.lower, []
            for row in range(self.rows_each):
                ks = [step * length + at for at in range(length)]
                left = [staged(row, k) if self.staged else lower(a(block, row, k).to(FLOAT), {}) for k in ks]
                for column in (texel * 4 + lane for lane in range(4)):
                    right = [select(k < sizes.depth, product.b(inputs[1], ZERO, ZERO, k, column), 0.0) for k in ks]
                    sums.append(_dot(left, [lower(y, {}) for y in right]))
            return sums

        def texel_of(row: Expr, texel: Expr) -> tuple[Expr, ...]:
            return replace(product.indices(ZERO, row, ZERO), self.output_axis, texel)

        shader.sizes(ROWS=sizes.rows, ROW_BLOCKS=blocks, TEXELS=texels, COLUMN_TILES=tiles, STEPS=self.steps)
        shader.constants(LANES=lanes, SPLIT=split, GROUP=lanes * split, ROWS_EACH=self.rows_each, STAGED=self.staged)
        shader.declare(f"#define SUMS {'vec4' if self.rows_each == 1 else 'mat4'}\n")
        if self.staged:
            shader.constants(TEAM=lanes * split)
            shader.declare(f"shared vec4 staged[{self.rows_each * pitch}];\n")
            shader.declare("vec4 input_staged(int offset) { return staged[offset]; }\n")
            emitter, block, quad = Emitter(lanes * split), variable("block", blocks), variable(0, pitch)
            rows = [
                [shader.lowering.lower(a(block, row, quad * 4 + lane).to(FLOAT), {}) for lane in range(4)]
                for row in range(self.rows_each)
            ]
            emitter.hoist([value for values in rows for value in values])
            with emitter.loop(quad):
                for row, values in enumerate(rows):
                    at, *names = emitter.values([quad + const(row * pitch), *values])
                    emitter.line(f"staged[{at}] = vec4({', '.join(names)});")
            shader.function("void stage(int block, int member)", emitter)
        shader.accessor("products", {"block": blocks, "step": self.steps, "texel": texels}, products, lowered=True)
        shader.epilogue({"row": sizes.rows, "texel": texels}, texel_of)
        source = shader.source(shader.template("kernels/compute/gemv"))
        return Kernel((source,), blocks * tiles, name=f"gemv {self.streaming}")


def _dot(left: Sequence[Expr], weights: Sequence[Expr]) -> Expr:
    """Quantized weights share their block's scale, which then multiplies only their sum."""
    by_scale: dict[Expr | None, list[Expr]] = defaultdict(list)
    for value, weight in zip(left, weights):
        code, scale = weight.args if weight.op == "mul" else (weight, None)
        by_scale[scale].append(value * bit_fields.cheaper(code))
    sums = {scale: reduce(Expr.__add__, terms) for scale, terms in by_scale.items()}
    return reduce(Expr.__add__, [each if scale is None else each * scale for scale, each in sums.items()])
