"""softmax(f(Q Kᵀ)) V in one pass, for any elementwise f, so that the scores are never stored.

It is recognised on tensors and not on nodes, so it does not matter how an exporter spelled the scaling and the mask.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from math import prod

from texelrt.glsl.codegen.layout import quads
from texelrt.glsl.codegen.order import sealed_bodies
from texelrt.glsl.codegen.shader import Shader, ShaderKernel
from texelrt.glsl.codegen.source import Kernel
from texelrt.glsl.ir import algebra
from texelrt.glsl.ir.expr import Expr, node, postorder
from texelrt.glsl.ir.index import unflatten
from texelrt.glsl.ir.kinds import FLOAT, Shape
from texelrt.glsl.ir.sizes import (
    ceil_div,
    hint,
    is_free,
)
from texelrt.glsl.ir.tensor import Tensor, axes_of, broadcast_shapes, kernel_result
from texelrt.glsl.ir.tracing import current

_TEAM, _TEAMS, _KEYS = 8, 16, 32
_LONGEST_CHAIN = 6
_MOST_MASKS = 2
_MOST_TRIPS = 50_000
_MOST_SOFTWARE_SCORES = 2**21  # beyond this, its barriers cost a software renderer far more than storing the scores
_DOT = node("parameter", FLOAT, (), "dot_product")


@dataclass(frozen=True)
class Attention(ShaderKernel):
    """The inputs are Q, Kᵀ, V and then the tensors that `score` reads, by number, through "operand" nodes."""

    scores_shape: Shape
    ranks: tuple[int, int, int]
    depth: int
    value_depth: int
    score: Expr
    rows_each: int
    zeroes_nan: bool  # whether a row whose softmax is NaN gives zeros

    @property
    def half_storage(self) -> bool:
        return False

    @property
    def scaled_by(self) -> tuple[int, ...]:
        return (2,)

    @property
    def input_axes(self) -> tuple[int | None, ...]:
        query, key, value = self.ranks
        return query - 1, key - 2, value - 1, *[None] * _MOST_MASKS

    @property
    def output_axis(self) -> int:
        return len(self.scores_shape) - 1

    @property
    def flops(self) -> int:
        return 2 * prod(self.scores_shape) * (self.depth + self.value_depth)

    def render(self, shader: Shader, inputs: Sequence[Tensor]) -> Kernel:
        query, key, value = inputs[:3]
        *batch, rows, keys = self.scores_shape
        heads, depth, texels = prod(batch), quads(self.depth), quads(self.value_depth)
        tiles = ceil_div(rows, _TEAMS * self.rows_each)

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

        shader.sizes(HEADS=heads, ROWS=rows, KEY_COUNT=keys, ROW_TILES=tiles)
        shader.constants(
            GROUP=_TEAM * _TEAMS, TEAM=_TEAM, KEYS=_KEYS, ROWS_EACH=self.rows_each, QUADS=depth, TEXELS=texels
        )
        shader.constants(TEXELS_EACH=ceil_div(texels, _TEAM), KEY_LOADS=ceil_div(_KEYS * depth, _TEAM * _TEAMS))
        shader.constants(VALUE_LOADS=ceil_div(_KEYS * texels, _TEAM * _TEAMS))
        shader.constants(ZEROES_NAN=self.zeroes_nan)
        shader.team_function("max", "float", "max(a, b)")
        shader.team_function("add", "float", "a + b")
        along, across = (lambda row, at: (row, at)), (lambda row, at: (at, row))
        shader.accessor("load_query", {"head": heads, "row": rows, "quad": depth}, vector(along, query, self.depth))
        shader.accessor("load_key", {"head": heads, "key": keys, "quad": depth}, vector(across, key, self.depth))
        shader.accessor(
            "load_value", {"head": heads, "key": keys, "texel": texels}, vector(along, value, self.value_depth)
        )
        shader.accessor("score_of", {"head": heads, "row": rows, "key": keys}, score, also="float dot_product")
        shader.epilogue(
            {"head": heads, "row": rows, "texel": texels},
            lambda head, row, texel: (*unflatten(head, batch), row, texel),
        )
        return Kernel((shader.source(shader.template("kernels/compute/attention")),), heads * tiles, name="attention")


def _scores_source(scores: Tensor, steps: int = _LONGEST_CHAIN) -> list[Tensor] | None:
    """The elementwise chain from a matrix product up to `scores`."""
    if scores.factors is not None:
        return [scores]
    if scores.reduces or not steps:
        return None
    for read in scores.reads:
        alone = sum(other.tensor is read.tensor for other in scores.reads) == 1
        if alone and read.indices == axes_of(read.tensor.shape) == axes_of(scores.shape):
            chain = _scores_source(read.tensor, steps - 1)
            if chain is not None:
                return [*chain, scores]
    return None


def _behind_nan_guard(weights: Tensor) -> Tensor | None:
    """The x of `where(is_nan(x), 0, x)`, which is how PyTorch exports attention with rows that are wholly masked."""
    body, axes = weights.body, axes_of(weights.shape)
    if body is None or body.op != "select" or any(axes_of(read.tensor.shape) != axes for read in weights.reads):
        return None
    test, zero, value = body.args
    if not (test.op == value.op == "load" and test.args == value.args == axes and zero is algebra.lift(0.0)):
        return None
    source: Tensor = value.value
    return source if test.value.body is algebra.call("is_nan", value) else None


def _shared_bytes(rows_each: int, depth: int, texels: int) -> int:
    rows = _TEAMS * rows_each
    return 16 * ((rows + _KEYS) * (depth | 1) + _KEYS * texels + rows * (_TEAM + 1)) + 8 * _TEAM * _TEAMS


def fuse(weights: Tensor, value: Tensor, prepare: Callable[[list[Tensor]], list[Tensor]]) -> Tensor | None:
    """`weights @ value` as one kernel, if `weights` are the softmax of a product and the kernel suits them.

    `prepare` may exchange Q, Kᵀ and V for equal tensors.
    """
    guarded = _behind_nan_guard(weights)
    weights = guarded or weights
    chain = None if weights.softmax_of is None else _scores_source(weights.softmax_of)
    if chain is None or broadcast_shapes(weights.shape[:-2], value.shape[:-2]) != weights.shape[:-2]:
        return None
    assert chain[0].factors is not None
    inputs = [*chain[0].factors, value]
    results = {chain[0]: _DOT}
    for tensor, body in sealed_bodies(chain).items():
        values: dict[Expr, Expr] = {}
        for item in postorder([body]):
            args = tuple(values[arg] for arg in item.args)
            if item.op != "load":
                values[item] = algebra.rebuild(item, args)
            elif item.value in results:
                if args != axes_of(tensor.shape):
                    return None
                values[item] = results[item.value]
            else:
                inputs.append(item.value)
                values[item] = node("operand", item.kind, args, len(inputs) - 1)
        results[tensor] = values[body]
    target, (*batch, rows, keys) = current().target, weights.shape
    depth, value_depth = inputs[0].shape[-1], value.shape[-1]
    if is_free(depth, value_depth):  # they size its shared memory
        return None
    fitting = [
        each for each in (4, 2, 1) if _shared_bytes(each, quads(depth), quads(value_depth)) <= target.shared_bytes
    ]
    # Few rows against many keys, as in decoding, would leave most of the device idle.
    if (
        not fitting
        or len(inputs) > 3 + _MOST_MASKS
        or hint(keys) > 64 * hint(rows)
        or keys * (2 + quads(depth) // 8) > _MOST_TRIPS
    ):
        return None
    if target.software and hint(weights.size) > _MOST_SOFTWARE_SCORES:
        return None
    busy = [each for each in fitting if hint(prod(batch) * ceil_div(rows, _TEAMS * each)) >= 2 * target.processors]
    ranks = inputs[0].rank, inputs[1].rank, value.rank
    rows_each = busy[0] if busy else 1
    kernel = Attention(weights.shape, ranks, depth, value_depth, results[chain[-1]], rows_each, guarded is not None)
    return kernel_result(kernel, [*prepare(inputs[:3]), *inputs[3:]], (*batch, rows, value_depth), weights.dtype)
