"""Attention in one pass, for many queries; and what it shares with the kernel for few."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from math import prod
from typing import Literal

from texelrt.glsl.codegen.layout import quads
from texelrt.glsl.codegen.shader import MOST_KERNEL_TRIPS, Shader, ShaderKernel
from texelrt.glsl.codegen.source import Kernel
from texelrt.glsl.ir import algebra
from texelrt.glsl.ir.expr import Expr, node, postorder
from texelrt.glsl.ir.index import unflatten
from texelrt.glsl.ir.kinds import FLOAT, Shape
from texelrt.glsl.ir.sizes import ceil_div, hint
from texelrt.glsl.ir.tensor import Tensor, axes_of
from texelrt.glsl.ir.tracing import current

_TEAM, _TEAMS, _KEYS = 8, 16, 32
MOST_MASKS = 2
DOT_PRODUCT = node("parameter", FLOAT, (), "dot_product")
_MOST_SOFTWARE_SCORES = 2**21  # beyond this, its barriers cost a software renderer far more than storing the scores

Accessors = Callable[[str, Mapping[str, int], Callable[..., Sequence[Expr]]], None]


@dataclass(frozen=True)
class AttentionProblem:
    """The inputs are Q, Kᵀ, V and then the tensors that `score` reads, by number, through "operand" nodes."""

    scores_shape: Shape
    ranks: tuple[int, int, int]
    depth: int
    value_depth: int
    score: Expr
    zeroes_nan: bool  # whether a row whose softmax is NaN gives zeros

    @property
    def name(self) -> str:
        """The problem's name in tuning files."""
        sizes = prod(self.scores_shape[:-2]), *self.scores_shape[-2:], self.depth, self.value_depth
        return f"attention {'x'.join(str(hint(size)) for size in sizes)}"

    def define_accessors(self, shader: Shader, inputs: Sequence[Tensor]) -> None:
        """The loads and team functions of the kernels whose teams share a row."""
        shader.team_function("max", "float", "max(a, b)")
        shader.team_function("add", "float", "a + b")
        self.define_operands(shader, inputs, shader.accessor, 4, (quads(self.depth), quads(self.value_depth)))
        self.define_scores(shader, inputs, lanes=1)

    def define_operands(
        self, shader: Shader, inputs: Sequence[Tensor], define: Accessors, lanes: int, counts: tuple[int, int]
    ) -> None:
        """`load_query`, `load_key` and `load_value`. A key and a value take `counts` loads, which end in zeros."""
        *batch, rows, keys = self.scores_shape

        def vector(tensor: Tensor, length: int, order: int = 1) -> Callable[..., list[Expr]]:
            def values(head: Expr, row: Expr, part: Expr) -> list[Expr]:
                positions = [part * lanes + lane for lane in range(lanes)]
                loaded = [tensor.broadcast((*unflatten(head, batch), *(row, at)[::order])) for at in positions]
                return [algebra.select(at < length, each, 0.0) for at, each in zip(positions, loaded)]

            return values

        heads = prod(batch)
        shader.sizes(HEADS=heads, ROWS=rows, KEY_COUNT=keys)
        shader.constants(QUADS=quads(self.depth), TEXELS=quads(self.value_depth))
        define("load_query", {"head": heads, "row": rows, "part": counts[0]}, vector(inputs[0], self.depth))
        define("load_key", {"head": heads, "key": keys, "part": counts[0]}, vector(inputs[1], self.depth, -1))
        define("load_value", {"head": heads, "key": keys, "part": counts[1]}, vector(inputs[2], self.value_depth))

    def define_scores(self, shader: Shader, inputs: Sequence[Tensor], lanes: Literal[1, 4]) -> None:
        """`score_of` a key from its dot product, or `scores_of` a texel of keys."""
        *batch, rows, keys = self.scores_shape

        def score(head: Expr, row: Expr, column: Expr, product: Expr = DOT_PRODUCT) -> Expr:
            values = dict(zip(axes_of(self.scores_shape), (*unflatten(head, batch), row, column)))
            values[DOT_PRODUCT] = product
            for item in postorder([self.score]):
                if item not in values:
                    args = [values[arg] for arg in item.args]
                    values[item] = inputs[item.value][args] if item.op == "operand" else algebra.rebuild(item, args)
            return values[self.score]

        def scores(head: Expr, row: Expr, quad: Expr) -> list[Expr]:
            products = [node("parameter", FLOAT, (), f"dot_products.{lane}") for lane in "xyzw"]
            return [score(head, row, quad * 4 + lane, product) for lane, product in enumerate(products)]

        query = {"head": prod(batch), "row": rows}
        if lanes == 1:
            shader.accessor("score_of", {**query, "key": keys}, lambda *at: [score(*at)], also="float dot_product")
        else:
            shader.accessor("scores_of", {**query, "quad": quads(keys)}, scores, also="vec4 dot_products")


@dataclass(frozen=True)
class AttentionKernel(ShaderKernel):
    attention: AttentionProblem

    @property
    def half_storage(self) -> bool:
        return False

    @property
    def operands(self) -> int:
        return 3

    @property
    def rounds_feeds(self) -> bool:
        """The exponential magnifies the rounding of large queries and keys, and nothing bounds a feed's."""
        return False

    @property
    def scaled_by(self) -> tuple[int, ...]:
        return (2,)

    @property
    def flops(self) -> int:
        return 2 * prod(self.attention.scores_shape) * (self.attention.depth + self.attention.value_depth)


@dataclass(frozen=True)
class TiledAttention(AttentionKernel):
    """A work group gives the results of some of one head's queries."""

    @property
    def input_axes(self) -> tuple[int | None, ...]:
        query, key, value = self.attention.ranks
        return query - 1, key - 2, value - 1, *[None] * MOST_MASKS

    @property
    def output_axis(self) -> int:
        return len(self.attention.scores_shape) - 1

    def define_tiles(self, shader: Shader, tile_rows: int) -> int:
        """The epilogue, and what locates a tile. It gives the number of work groups."""
        *batch, rows, _ = self.attention.scores_shape
        tiles = ceil_div(rows, tile_rows)
        shader.sizes(ROW_TILES=tiles)
        shader.constants(ZEROES_NAN=self.attention.zeroes_nan)
        shader.epilogue(
            {"head": prod(batch), "row": rows, "texel": quads(self.attention.value_depth)},
            lambda head, row, texel: (*unflatten(head, batch), row, texel),
        )
        return prod(batch) * tiles


@dataclass(frozen=True)
class Attention(TiledAttention):
    rows_each: int

    def render(self, shader: Shader, inputs: Sequence[Tensor]) -> Kernel:
        problem, group = self.attention, _TEAM * _TEAMS
        depth, texels = quads(problem.depth), quads(problem.value_depth)
        shader.constants(GROUP=group, TEAM=_TEAM, KEYS=_KEYS, ROWS_EACH=self.rows_each)
        shader.constants(TEXELS_EACH=ceil_div(texels, _TEAM), KEY_LOADS=ceil_div(_KEYS * depth, group))
        shader.constants(VALUE_LOADS=ceil_div(_KEYS * texels, group))
        problem.define_accessors(shader, inputs)
        groups = self.define_tiles(shader, _TEAMS * self.rows_each)
        return Kernel((shader.source(shader.template("kernels/compute/attention")),), groups, name="attention")


def _shared_bytes(rows_each: int, depth: int, texels: int) -> int:
    rows = _TEAMS * rows_each
    return 16 * ((rows + _KEYS) * (depth | 1) + _KEYS * texels + rows * (_TEAM + 1)) + 8 * _TEAM * _TEAMS


def kernel_for(problem: AttentionProblem) -> Attention | None:
    target, (*batch, rows, keys) = current().target, problem.scores_shape
    depth, texels = quads(problem.depth), quads(problem.value_depth)
    fitting = [each for each in (4, 2, 1) if _shared_bytes(each, depth, texels) <= target.shared_bytes]
    # Few rows against many keys would leave most of the device idle.
    if not fitting or hint(keys) > 64 * hint(rows) or keys * (2 + depth // 8) > MOST_KERNEL_TRIPS:
        return None
    if target.software and hint(prod(problem.scores_shape)) > _MOST_SOFTWARE_SCORES:
        return None
    busy = [each for each in fitting if hint(prod(batch) * ceil_div(rows, _TEAMS * each)) >= 2 * target.processors]
    return Attention(problem, busy[0] if busy else 1)
