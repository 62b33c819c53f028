"""Recognises softmax(f(Q Kᵀ)) V, for any elementwise f, so that a kernel need never store the scores.

It looks at tensors and not at nodes, so it does not matter how an exporter spelled the scaling and the mask.
"""

from __future__ import annotations

from collections.abc import Callable

from texelrt.glsl.codegen.order import sealed_bodies
from texelrt.glsl.ir import algebra
from texelrt.glsl.ir.expr import Expr, node, postorder
from texelrt.glsl.ir.kinds import DType
from texelrt.glsl.ir.magnitudes import magnitude_since_kernels
from texelrt.glsl.ir.sizes import hint, is_free
from texelrt.glsl.ir.tensor import Tensor, axes_of, broadcast_shapes, kernel_result
from texelrt.glsl.ir.tracing import current
from texelrt.glsl.kernels.compute import attention, attention_matrix, split_attention
from texelrt.glsl.kernels.compute.attention import DOT_PRODUCT, MOST_MASKS, AttentionProblem

_LONGEST_CHAIN = 6
_LEAST_SPLIT_FLOPS = 400_000  # for each processor
_LARGE_TERM = 256  # of a query times a key: split operands miss it by 1e-3, and the scaled score by 1e-4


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
    results = {chain[0]: DOT_PRODUCT}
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
    depth, value_depth = inputs[0].shape[-1], value.shape[-1]
    if is_free(depth, value_depth) or len(inputs) > 3 + MOST_MASKS:  # the depths size shared memory
        return None
    ranks = inputs[0].rank, inputs[1].rank, value.rank
    problem = AttentionProblem(weights.shape, ranks, depth, value_depth, results[chain[-1]], guarded is not None)
    if split_attention.suits(problem):
        return split_attention.attend(problem, inputs, weights.dtype)
    plain = attention.kernel_for(problem)
    return None if plain is None else _in_tiles(plain, [*prepare(inputs[:3]), *inputs[3:]], weights.dtype)


def _may_score_high(query: Tensor, key: Tensor) -> bool:
    """A score's absolute error is its weight's relative one, so large biases and unbounded feeds need every digit."""
    q, k = map(magnitude_since_kernels, (query, key))
    return (q.fed and k.fed) or q.size * k.size > _LARGE_TERM


def _in_tiles(plain: attention.Attention, inputs: list[Tensor], dtype: DType) -> Tensor:
    """Attention on the matrix units, where the device has any that suit, and otherwise by `plain`."""
    trace, problem = current(), plain.attention
    target, shape = trace.target, (*problem.scores_shape[:-1], problem.value_depth)
    offered = attention_matrix.candidates(problem, target, target.half)
    if offered and not target.half and _may_score_high(*inputs[:2]):
        offered = {}
    # On a small problem, splitting the operands gains no time for the digits that it loses.
    pays = target.half or hint(plain.flops) >= _LEAST_SPLIT_FLOPS * target.processors
    default = next(iter(offered), None) if pays and not target.software else None
    tile = trace.choose(problem.name, lambda: list(offered), default) if offered else None
    if tile is None:
        return kernel_result(plain, inputs, shape, dtype)
    result = kernel_result(offered[tile], inputs, shape, dtype)
    if target.half:  # its readers, which are not traced yet, may turn out to need 32 bits
        single = attention_matrix.candidates(problem, target, half=False)
        result.in_single = next(iter(single.values()), plain), tuple(inputs)
    return result
