"""Einsum, as matrix products from left to right."""

from __future__ import annotations

import re
from collections import Counter
from collections.abc import Collection, Sequence
from math import prod
from typing import NamedTuple

from texelrt.glsl.ir import views
from texelrt.glsl.ir.reduce import reduce
from texelrt.glsl.ir.tensor import Tensor, compute
from texelrt.glsl.kernels import linalg
from texelrt.ops.common import require
from texelrt.ops.registry import operator

Label = str | int  # a letter, or an axis of the ellipsis, counted back from its end

_TERM = re.compile(r"([a-zA-Z]*)(\.\.\.)?([a-zA-Z]*)")


class _Operand(NamedTuple):
    """Its labels are distinct, and none has the size 1, so nothing is left to broadcast."""

    tensor: Tensor
    labels: list[Label]


def _labels(term: str, hidden: int) -> list[Label]:
    """`hidden` is the number of axes that an ellipsis stands for."""
    parts = _TERM.fullmatch(term)
    if parts is None:
        raise ValueError(f"{term!r} is not a term of an equation")
    return [*parts[1], *(range(-hidden, 0) if parts[2] else ()), *parts[3]]


def _parse(equation: str, inputs: Sequence[Tensor]) -> tuple[list[list[Label]], list[Label]]:
    left, arrow, right = equation.replace(" ", "").partition("->")
    terms = left.split(",")
    require(len(terms) == len(inputs), f"the equation has {len(terms)} terms for {len(inputs)} inputs")
    labelled = [_labels(term, x.rank - len(term.replace("...", ""))) for term, x in zip(terms, inputs)]
    for term, labels, x in zip(terms, labelled, inputs):
        require(len(labels) == x.rank, f"the term {term!r} does not fit shape {list(x.shape)}")
    uses = Counter(label for labels in labelled for label in labels)
    if not arrow:
        right = "..." + "".join(sorted(label for label in uses if isinstance(label, str) and uses[label] == 1))
    output = _labels(right, sum(isinstance(label, int) for label in uses))
    require(len(set(output)) == len(output) and set(output) <= set(uses), f"the output cannot be {right!r}")
    return labelled, output


def _diagonal(x: Tensor, labels: Sequence[Label]) -> _Operand:
    sizes = {label: size for label, size in zip(labels, x.shape) if size != 1}
    distinct = list(sizes)
    if len(set(labels)) == len(labels):
        return _Operand(views.reshape(x, list(sizes.values())), distinct)
    places = [distinct.index(label) if label in sizes else None for label in labels]
    diagonal = compute(list(sizes.values()), x.dtype, lambda *at: x[[0 if i is None else at[i] for i in places]])
    return _Operand(diagonal, distinct)


def _summed(operand: _Operand, needed: Collection[Label]) -> _Operand:
    x, labels = operand
    kept = [axis for axis, label in enumerate(labels) if label in needed]
    if len(kept) == x.rank:
        return operand
    summed = reduce(x, "add", set(range(x.rank)) - set(kept))
    return _Operand(views.reshape(summed, [x.shape[axis] for axis in kept]), [labels[axis] for axis in kept])


def _arranged(operand: _Operand, *groups: Sequence[Label]) -> Tensor:
    """With one axis for each group of labels."""
    x, labels = operand
    axes = [[labels.index(label) for label in group if label in labels] for group in groups]
    in_order = views.transpose(x, [axis for group in axes for axis in group])
    return views.reshape(in_order, [prod(x.shape[axis] for axis in group) for group in axes])


def _contracted(a: _Operand, b: _Operand, needed: Collection[Label]) -> _Operand:
    a, b = _summed(a, {*needed, *b.labels}), _summed(b, {*needed, *a.labels})
    batch = [label for label in a.labels if label in b.labels and label in needed]
    inner = [label for label in a.labels if label in b.labels and label not in needed]
    rows = [label for label in a.labels if label not in b.labels]
    columns = [label for label in b.labels if label not in a.labels]
    left, right = _arranged(a, batch, rows, inner), _arranged(b, batch, inner, columns)
    sizes = dict(zip(a.labels + b.labels, a.tensor.shape + b.tensor.shape))
    labels = batch + rows + columns
    product = linalg.matmul(left, right) if inner else left * right
    return _Operand(views.reshape(product, [sizes[label] for label in labels]), labels)


@operator("Einsum", 12)
def einsum(*inputs: Tensor, equation: str) -> Tensor:
    labelled, output = _parse(equation, inputs)
    sizes: dict[Label, int] = {}
    for labels, x in zip(labelled, inputs):
        for label, size in zip(labels, x.shape):
            require(size == 1 or sizes.setdefault(label, size) == size, f"shape {list(x.shape)} does not fit the rest")
    result, *rest = map(_diagonal, inputs, labelled)
    while rest:
        operand = rest.pop(0)
        result = _contracted(result, operand, {*output, *(label for later in rest for label in later.labels)})
    return _arranged(_summed(result, output), *([label] for label in output))
