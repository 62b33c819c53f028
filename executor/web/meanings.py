"""What a graph's operators say about its values, whatever it is fed: that they are probabilities, or lie in -1..1."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from math import inf, isfinite
from typing import Literal, NamedTuple

import numpy as np

from texelrt.loading.graph import Graph, Model, Node


class Meaning(NamedTuple):
    role: Literal["softmax", "log_softmax", "exponentials", "indices", "norm", "unit_vector"] | None = None
    least: float = -inf
    most: float = inf
    axis: int | None = None  # of a softmax's classes, until the tensor is rearranged

    @property
    def is_number(self) -> bool:
        return self.least == self.most and isfinite(self.least)


_UNKNOWN = Meaning()
_COPIES = {"Identity", "Cast", "CastLike", "Dropout", "QuantizeLinear", "DequantizeLinear"}
_REARRANGEMENTS = {"Reshape", "Flatten", "Squeeze", "Unsqueeze", "Transpose", "Expand", "Slice", "Gather"}
_KEEPING_BOUNDS = {"Resize", "Upsample", "DepthToSpace", "MaxPool", "AveragePool", "ReduceMean", "ReduceMax", "Round"}
_FIXED = {
    "ArgMax": Meaning("indices"),
    "ArgMin": Meaning("indices"),
    "Sigmoid": Meaning(None, 0, 1),
    "HardSigmoid": Meaning(None, 0, 1),
    "Tanh": Meaning(None, -1, 1),
    "ReduceL2": Meaning("norm"),
    "LpNormalization": Meaning("unit_vector"),
}


def meanings(model: Model, inputs: Mapping[str, Meaning]) -> dict[str, Meaning]:
    """By the name of each value of the graph."""
    return _walk(model, model.graph, inputs)


def _walk(model: Model, graph: Graph, inputs: Mapping[str, Meaning]) -> dict[str, Meaning]:
    known = {name: _constant(array) for name, array in graph.initializers.items()} | dict(inputs)
    for node in graph.nodes:
        operands = [known.get(name, _UNKNOWN) for name in node.inputs]
        function = model.functions.get((node.domain, node.op_type, node.overload))
        if function is not None:
            body = function.body
            # One level is enough for an exported module, and a function that is never run may call itself.
            flat = Model(body, {}, model.metadata, model.ir_version)
            inner = _walk(flat, body, dict(zip([info.name for info in body.inputs], operands)))
            results = [inner.get(info.name, _UNKNOWN) for info in body.outputs]
        elif node.op_type == "TopK":
            results = [_UNKNOWN, Meaning("indices")]
        else:
            results = [_result(node, [*operands, _UNKNOWN, _UNKNOWN, _UNKNOWN])]
        known.update((name, result) for name, result in zip(node.outputs, results) if name)
    return known


def _constant(value: object) -> Meaning:
    """Only a single number is worth knowing."""
    if isinstance(value, np.ndarray) and value.size == 1 and value.dtype.kind in "iuf":
        value = value.item()
    return Meaning(None, value, value) if isinstance(value, int | float) else _UNKNOWN


def _result(node: Node, operands: Sequence[Meaning]) -> Meaning:
    op, (first, second, third) = node.op_type, operands[:3]
    if op in _FIXED:
        return _FIXED[op]
    if op == "Constant":
        return _constant(next(iter(node.attributes.values()), None))
    if op in ("Softmax", "LogSoftmax"):
        axis = node.attributes.get("axis", -1 if node.opset >= 13 else 1)
        axis = axis if isinstance(axis, int) else None
        return Meaning("softmax", 0, 1, axis) if op == "Softmax" else Meaning("log_softmax", axis=axis)
    if op == "Exp":
        return Meaning("softmax", 0, 1, first.axis) if first.role == "log_softmax" else Meaning("exponentials")
    if op == "QuantizeLinear" or (op == "DequantizeLinear" and first.role is None):
        return first._replace(least=-inf, most=inf)
    if op in _COPIES:
        return first._replace(least=0, most=1) if first.role == "softmax" else first
    if op in _REARRANGEMENTS:
        return first._replace(axis=None)
    if op in _KEEPING_BOUNDS:
        return Meaning(None, first.least, first.most)
    if op == "Clip":
        floor = _constant(node.attributes["min"]) if "min" in node.attributes else second
        ceiling = _constant(node.attributes["max"]) if "max" in node.attributes else third
        role = first.role if first.role == "norm" else None
        return Meaning(role, max(first.least, floor.least), min(first.most, ceiling.most))
    if op == "Div" and second.role == "norm":
        return Meaning("unit_vector")
    if op == "Div" and first.role == "exponentials" and not second.is_number:
        return Meaning("softmax", 0, 1)
    return _arithmetic(op, first, second)


def _arithmetic(op: str, a: Meaning, b: Meaning) -> Meaning:
    if op == "Add":
        return Meaning(None, a.least + b.least, a.most + b.most)
    if op == "Sub":
        return Meaning(None, a.least - b.most, a.most - b.least)
    if op == "Mul" and a.is_number:
        a, b = b, a
    if op in ("Mul", "Div") and b.is_number and b.least:
        ends = [end * b.least if op == "Mul" else end / b.least for end in (a.least, a.most)]
        return Meaning(None, min(ends), max(ends))
    return _UNKNOWN
