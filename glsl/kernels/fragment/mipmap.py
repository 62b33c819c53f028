"""A vector times a matrix on the fragment path: one pass multiplies, and mipmap generation does the sum.

Filtering may turn an infinite sum into NaN.
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial

import numpy as np

from texelrt.glsl.codegen.layout import Layout, quads
from texelrt.glsl.codegen.shader import Shader
from texelrt.glsl.codegen.source import Kernel
from texelrt.glsl.ir.expr import ZERO, Expr
from texelrt.glsl.ir.sizes import ceil_div
from texelrt.glsl.ir.tensor import Tensor, compute, kernel_result
from texelrt.glsl.kernels.fragment.base import FragmentProduct, Method, PassLoad, partial_sum, result_texels
from texelrt.glsl.kernels.product import MatrixProduct, Product
from texelrt.glsl.target import Target

_MOST_LEVELS = 4
_MOST_FRAGMENTS = 2**20


@dataclass(frozen=True)
class Mipmap(Method):
    levels: int

    @property
    def parts(self) -> int:
        return 1 << 2 * self.levels

    def work(self, product: Product) -> list[PassLoad]:
        texels = result_texels(product)
        averaging = [PassLoad(texels << 2 * level, 4) for level in range(self.levels)]
        return [
            PassLoad(texels * self.parts, 5 * ceil_div(product.sizes.steps, self.parts)),
            *averaging,
            PassLoad(texels, 1),
        ]

    def multiply(self, product: Product, a: Tensor, b: Tensor) -> Tensor:
        # With an axis more than the result has, so that no epilogue is fused in before the sum.
        means = kernel_result(MipmapProduct(product, False, self), (a, b), (1, *product.shape), a.dtype)
        return compute(product.shape, a.dtype, lambda *indices: means[(ZERO, *indices)] * float(self.parts))


def candidates(product: Product, target: Target) -> list[Mipmap]:
    """The pyramid that gives each fragment the least to do, and the next lower one."""
    sizes = product.sizes
    is_vector = isinstance(product, MatrixProduct) and sizes.groups == sizes.rows == 1
    if product.exact or not (target.mipmaps and is_vector):
        return []
    layout = Layout.of((sizes.columns,), np.dtype(np.float32), 0, target)
    fitting = [
        Mipmap(levels)
        for levels in range(1, _MOST_LEVELS + 1)
        if 4 ** (levels - 1) < sizes.steps
        and layout.texels << 2 * levels <= min(_MOST_FRAGMENTS, target.piece_texels)
        and 2 * max(layout.texture_size(0)) << levels <= target.texture_size
    ]
    return fitting[-2:]


@dataclass(frozen=True)
class MipmapProduct(FragmentProduct):
    mipmap: Mipmap

    @property
    def output_axis(self) -> int:
        return len(self.product.shape)

    def render(self, shader: Shader, inputs: Sequence[Tensor]) -> Kernel:
        product, levels, parts = self.product, self.mipmap.levels, self.mipmap.parts
        assert shader.fusion.root is shader.fusion.anchor
        texels = quads(product.sizes.columns)

        def lane(part: Expr, column: Expr) -> Expr:
            return partial_sum(1, product.sizes.depth, part, parts, partial(self.term, inputs, ZERO, ZERO, column))

        shader.sizes(TEXELS=texels, WIDTH_BITS=shader.layout.width_bits)
        shader.constants(LEVELS=levels)
        shader.accessor(
            "partial_sum",
            {"texel": texels, "part": parts},
            lambda texel, part: [lane(part, texel * 4 + at) for at in range(4)],
        )
        return Kernel(
            (shader.source(shader.template("kernels/fragment/mipmap")),), name=f"mipmap {levels}", mipmap_levels=levels
        )
