"""Attention's query, key and value projections as one product, where they share their input.

Three small products cost three dispatches and each leaves most of the device idle.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np

from texelrt.glsl.ir import algebra, views
from texelrt.glsl.ir.expr import Expr, postorder
from texelrt.glsl.ir.sizes import same_shape
from texelrt.glsl.ir.tensor import Tensor, axes_of, constant, define

_MOST_WEIGHTS = 2**20  # of each; larger products fill the device alone


class _Operand(NamedTuple):
    chain: list[Tensor]  # the views, from the projection up
    x: Tensor
    weights: Tensor  # a constant matrix
    bias: Tensor


def _analysed(operand: Tensor) -> _Operand | None:
    chain = []
    while operand.is_view and len(operand.inputs) == 1:
        chain.append(operand)
        (operand,) = operand.inputs
    product, bias = operand, None
    if operand.body is not None and operand.body.op == "add" and len(operand.inputs) == 2:
        product, bias = sorted(operand.inputs, key=lambda tensor: tensor.constant)
        axes = axes_of(operand.shape)
        fits = bias.constant and same_shape(bias.shape, operand.shape[-1:]) and same_shape(product.shape, operand.shape)
        if not fits or set(operand.body.args) != {product[axes], bias[axes[-1]]}:
            return None
    if product.factors is None or product.dtype != operand.dtype:
        return None
    x, weights = product.factors
    if (
        not weights.constant
        or weights.is_packed
        or weights.rank != 2
        or weights.size > _MOST_WEIGHTS
        or weights.shape[1] % 4
    ):
        return None
    return _Operand(chain[::-1], x, weights, bias or constant(np.zeros(weights.shape[1], weights.dtype)))


def _reading(source: Tensor, view: Tensor) -> Tensor:
    """`view`, of `source` in place of its own input."""
    assert view.body is not None
    values: dict[Expr, Expr] = {}
    for item in postorder([view.body]):
        args = [values[arg] for arg in item.args]
        values[item] = source[args] if item.op == "load" else algebra.rebuild(item, args)
    return define(view.shape, view.dtype, values[view.body])


def merged(operands: Sequence[Tensor], matmul: Callable[[Tensor, Tensor], Tensor]) -> list[Tensor]:
    """The same values. Those that project the last operand's input read from one product."""
    found = dict(enumerate(map(_analysed, operands)))
    last = found[len(operands) - 1]
    sharing = {at: each for at, each in found.items() if each and last and each.x is last.x}
    results = list(operands)
    if last is None or len(sharing) < 2:
        return results
    weights = views.concat([each.weights for each in sharing.values()], 1)
    whole = matmul(last.x, weights) + views.concat([each.bias for each in sharing.values()], 0)
    start = 0
    for at, each in sharing.items():
        results[at] = views.narrow(whole, whole.rank - 1, start, each.bias.size)
        start += each.bias.size
        for view in each.chain:
            results[at] = _reading(results[at], view)
    return results
