"""Attention of a few queries over a long cache, as in decoding. The keys are split across work groups."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from math import inf, prod

import numpy as np

from texelrt.glsl.codegen.layout import quads
from texelrt.glsl.codegen.shader import Shader
from texelrt.glsl.codegen.source import Kernel
from texelrt.glsl.ir.algebra import call, select
from texelrt.glsl.ir.expr import Expr
from texelrt.glsl.ir.index import unflatten
from texelrt.glsl.ir.kinds import DType
from texelrt.glsl.ir.reduce import over, total
from texelrt.glsl.ir.sizes import ceil_div, hint
from texelrt.glsl.ir.tensor import Tensor, compute, kernel_result
from texelrt.glsl.kernels.compute.attention import MOST_MASKS, AttentionKernel, AttentionProblem

_KEYS = 128  # of a work group
_MOST_ROWS = 4
_DEEPEST = 256


def suits(problem: AttentionProblem) -> bool:
    return hint(problem.scores_shape[-2]) <= _MOST_ROWS and max(problem.depth, problem.value_depth) <= _DEEPEST


def attend(problem: AttentionProblem, inputs: Sequence[Tensor], dtype: DType) -> Tensor:
    """Each part's sums are relative to its own greatest score, and are scaled to the greatest of all as they merge."""
    *outer, keys = problem.scores_shape
    count, end = ceil_div(keys, _KEYS), 4 * quads(problem.value_depth)
    parts = kernel_result(SplitAttention(problem), inputs, (*outer, count, end + 4), np.dtype(np.float32))

    def merged(*indices: Expr) -> Expr:
        *query, column = indices
        greatest = over("max", [count], lambda part: parts[(*query, part, end)])
        base = select(greatest.eq(-inf), 0.0, greatest)

        def summed(at: Expr | int) -> Expr:
            return total(
                [count], lambda part: parts[(*query, part, at)] * call("exp", parts[(*query, part, end)] - base)
            )

        weights = summed(end + 1)
        mean = summed(column) / weights
        return select(call("is_nan", weights) | weights.eq(0.0), 0.0, mean) if problem.zeroes_nan else mean

    return compute((*outer, problem.value_depth), dtype, merged)


@dataclass(frozen=True)
class SplitAttention(AttentionKernel):
    """For each query and part of the keys: the weighted values, then a texel of the greatest score and the weight."""

    @property
    def input_axes(self) -> tuple[int | None, ...]:
        """Whatever a cache's layout, reading it as it is beats copying it."""
        return (None,) * (3 + MOST_MASKS)

    @property
    def cheap_inputs(self) -> tuple[int, ...]:
        return (0,)

    @property
    def output_axis(self) -> int:
        return len(self.attention.scores_shape)

    def render(self, shader: Shader, inputs: Sequence[Tensor]) -> Kernel:
        *batch, rows, keys = self.attention.scores_shape
        heads, parts, texels = prod(batch), ceil_div(keys, _KEYS), quads(self.attention.value_depth)
        shader.sizes(PARTS=parts)
        shader.constants(GROUP=_KEYS, TEAM=_KEYS, TEXEL_LANES=1 << (texels - 1).bit_length())
        self.attention.define_accessors(shader, inputs)
        shader.epilogue(
            {"head": heads, "row": rows, "part": parts, "texel": texels + 1},
            lambda head, *rest: (*unflatten(head, batch), *rest),
        )
        source = shader.source(shader.template("kernels/compute/split_attention"))
        return Kernel((source,), heads * rows * parts, name="split attention")
