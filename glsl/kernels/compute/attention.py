"""Attention in one pass, for many queries; and what it shares with the kernel for few."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from math import prod

from texelrt.glsl.codegen.layout import quads
from texelrt.glsl.codegen.shader import Shader, ShaderKernel
from texelrt.glsl.codegen.source import Kernel
from texelrt.glsl.ir import algebra
from texelrt.glsl.ir.expr import Expr, postorder
from texelrt.glsl.ir.index import unflatten
from texelrt.glsl.ir.kinds import Shape
from texelrt.glsl.ir.sizes import (
    ceil_div,
    hint,
)
from texelrt.glsl.ir.tensor import Tensor, axes_of
from texelrt.glsl.ir.tracing import current

_TEAM, _TEAMS, _KEYS = 8, 16, 32
MOST_MASKS = 2
_MOST_TRIPS = 50_000
_MOST_SOFTWARE_SCORES = 2**21  # beyond this, its barriers cost a software renderer far more than storing the scores


@dataclass(frozen=True)
class AttentionProblem:
    """The inputs are Q, Kᵀ, V and then the tensors that `score` reads, by number, through "operand" nodes."""

    scores_shape: Shape
    ranks: tuple[int, int, int]
    depth: int
    value_depth: int
    score: Expr
    zeroes_nan: bool  # whether a row whose softmax is NaN gives zeros

    def define_accessors(self, shader: Shader, inputs: Sequence[Tensor]) -> None:
        """`load_query`, `load_key`, `load_value` and `score_of`, and the team's functions."""
        query, key, value = inputs[:3]
        *batch, rows, keys = self.scores_shape
        heads, depth, texels = prod(batch), quads(self.depth), quads(self.value_depth)

        def vector(
            element: Callable[[Expr, Expr], tuple[Expr, Expr]], tensor: Tensor, length: int
        ) -> Callable[..., list[Expr]]:
            def lanes(head: Expr, row: Expr, quad: Expr) -> list[Expr]:
                positions = [quad * 4 + lane for lane in range(4)]
                values = [tensor.broadcast((*unflatten(head, batch), *element(row, at))) for at in positions]
                masks = [shader.lowering.below(at, length) for at in positions]
                return [algebra.select(mask, each, 0.0) for mask, each in zip(masks, values)]

            return lanes

        def score(head: Expr, row: Expr, column: Expr) -> list[Expr]:
            values = dict(zip(axes_of(self.scores_shape), (*unflatten(head, batch), row, column)))
            for item in postorder([self.score]):
                if item not in values or item.op != "var":
                    args = [values[arg] for arg in item.args]
                    values[item] = inputs[item.value][args] if item.op == "operand" else algebra.rebuild(item, args)
            return [values[self.score]]

        shader.sizes(HEADS=heads, ROWS=rows, KEY_COUNT=keys)
        shader.constants(QUADS=depth, TEXELS=texels)
        shader.team_function("max", "float", "max(a, b)")
        shader.team_function("add", "float", "a + b")
        along, across = (lambda row, at: (row, at)), (lambda row, at: (at, row))
        shader.accessor("load_query", {"head": heads, "row": rows, "quad": depth}, vector(along, query, self.depth))
        shader.accessor("load_key", {"head": heads, "key": keys, "quad": depth}, vector(across, key, self.depth))
        shader.accessor(
            "load_value", {"head": heads, "key": keys, "texel": texels}, vector(along, value, self.value_depth)
        )
        shader.accessor("score_of", {"head": heads, "row": rows, "key": keys}, score, also="float dot_product")


@dataclass(frozen=True)
class AttentionKernel(ShaderKernel):
    attention: AttentionProblem

    @property
    def half_storage(self) -> bool:
        return False

    @property
    def scaled_by(self) -> tuple[int, ...]:
        return (2,)

    @property
    def flops(self) -> int:
        return 2 * prod(self.attention.scores_shape) * (self.attention.depth + self.attention.value_depth)


@dataclass(frozen=True)
class Attention(AttentionKernel):
    rows_each: int

    @property
    def input_axes(self) -> tuple[int | None, ...]:
        query, key, value = self.attention.ranks
        return query - 1, key - 2, value - 1, *[None] * MOST_MASKS

    @property
    def output_axis(self) -> int:
        return len(self.attention.scores_shape) - 1

    def render(self, shader: Shader, inputs: Sequence[Tensor]) -> Kernel:
        problem, group = self.attention, _TEAM * _TEAMS
        *batch, rows, _ = problem.scores_shape
        heads, depth, texels = prod(batch), quads(problem.depth), quads(problem.value_depth)
        tiles = ceil_div(rows, _TEAMS * self.rows_each)
        shader.sizes(ROW_TILES=tiles)
        shader.constants(GROUP=group, TEAM=_TEAM, KEYS=_KEYS, ROWS_EACH=self.rows_each, ZEROES_NAN=problem.zeroes_nan)
        shader.constants(TEXELS_EACH=ceil_div(texels, _TEAM), KEY_LOADS=ceil_div(_KEYS * depth, group))
        shader.constants(VALUE_LOADS=ceil_div(_KEYS * texels, group))
        problem.define_accessors(shader, inputs)
        shader.epilogue(
            {"head": heads, "row": rows, "texel": texels},
            lambda head, row, texel: (*unflatten(head, batch), row, texel),
        )
        return Kernel((shader.source(shader.template("kernels/compute/attention")),), heads * tiles, name="attention")


def _shared_bytes(rows_each: int, depth: int, texels: int) -> int:
    rows = _TEAMS * rows_each
    return 16 * ((rows + _KEYS) * (depth | 1) + _KEYS * texels + rows * (_TEAM + 1)) + 8 * _TEAM * _TEAMS


def kernel_for(problem: AttentionProblem) -> Attention | None:
    target, (*batch, rows, keys) = current().target, problem.scores_shape
    depth, texels = quads(problem.depth), quads(problem.value_depth)
    fitting = [each for each in (4, 2, 1) if _shared_bytes(each, depth, texels) <= target.shared_bytes]
    # Few rows against many keys would leave most of the device idle.
    if not fitting or hint(keys) > 64 * hint(rows) or keys * (2 + depth // 8) > _MOST_TRIPS:
        return None
    if target.software and hint(prod(problem.scores_shape)) > _MOST_SOFTWARE_SCORES:
        return None
    busy = [each for each in fitting if hint(prod(batch) * ceil_div(rows, _TEAMS * each)) >= 2 * target.processors]
    return Attention(problem, busy[0] if busy else 1)
