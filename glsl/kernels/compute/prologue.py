"""What a product of few rows can compute for itself: a normalisation or another small reduction, or a gate.

Each work group repeats that work, which for a few rows costs less than a pass of its own.
"""

from __future__ import annotations

from collections.abc import Mapping

from texelrt.glsl.ir.expr import Expr, node
from texelrt.glsl.ir.sizes import hint
from texelrt.glsl.ir.tensor import Tensor, axes_of

_MOST_TENSORS = 16
_MOST_REDUCTIONS = 2
_MOST_INPUTS = 4  # so that the weights, the tail and the result still find bindings
_MOST_LOADS = 2**16


def fused(operand: Tensor) -> Tensor | None:
    """An equal tensor that the scheduler computes in its reader's pass, along with the reductions behind it."""
    copies: dict[Tensor, Tensor] = {}
    for tensor in reversed([operand] if _joins_products(operand) else _chain(operand)):
        copies[tensor] = _copy(tensor, copies)
    return copies.get(operand)


def _joins_products(operand: Tensor) -> bool:
    """Whether it is like silu(gate) * up. As the tail of one product, it would make that wait for the other."""
    body, inputs = operand.body, operand.inputs
    if body is None or body.op != "mul" or len(inputs) != 2 or operand.always_stored:
        return False
    is_plain = all(arg.op == "load" and arg.args == axes_of(operand.shape) for arg in body.args)
    return is_plain and not any(each.constant for each in inputs) and any(each.kernel for each in inputs)


def _chain(operand: Tensor) -> list[Tensor]:
    """From `operand` back to a tensor through which all of its data comes, with the most reductions on the way."""
    waiting, chain = {operand}, list[Tensor]()
    best: list[Tensor] = []
    while waiting and len(chain) < _MOST_TENSORS:
        tensor = max(waiting, key=lambda each: each.serial)
        loads = hint(tensor.size) * sum(hint(read.times) for read in tensor.reads) * tensor.reduces
        if tensor.body is None or tensor.always_stored or tensor.in_place or loads > _MOST_LOADS:
            break
        waiting = waiting - {tensor} | {source for source in tensor.inputs if not source.constant}
        chain.append(tensor)
        constants = {source for each in chain for source in each.inputs if source.constant and source.size > 1}
        if _reductions(chain) > _MOST_REDUCTIONS or len(constants) >= _MOST_INPUTS:
            break
        if len(waiting) == 1 and _reductions(chain) > _reductions(best):
            best = list(chain)
    return best


def _reductions(chain: list[Tensor]) -> int:
    return sum(tensor.reduces for tensor in chain)


def _copy(tensor: Tensor, copies: Mapping[Tensor, Tensor]) -> Tensor:
    """It is not interned, so that no other pass shares it."""
    results: dict[Expr, Expr] = {}
    for item in tensor.nodes:
        value = copies.get(item.value, item.value) if item.op == "load" else item.value
        args = tuple(results[arg] for arg in item.args) if item.loads else item.args
        results[item] = node(item.op, item.kind, args, value, (item.lo, item.hi))
    copy = Tensor(tensor.shape, tensor.dtype)
    copy.body, copy.origin, copy.is_prologue = results[tensor.nodes[-1]], tensor.origin, True
    copy.inputs = tuple(copies.get(source, source) for source in tensor.inputs)
    return copy
