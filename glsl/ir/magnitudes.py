"""Estimates how large the values of tensors are, taking feeds and the products of ordinary operands to be near 1."""

from __future__ import annotations

from collections.abc import Mapping
from math import inf, isnan, prod, sqrt
from typing import NamedTuple
from weakref import WeakKeyDictionary

import numpy as np

from texelrt.glsl.ir.expr import Expr
from texelrt.glsl.ir.kinds import FLOAT, Array, is_float
from texelrt.glsl.ir.sizes import hint
from texelrt.glsl.ir.tensor import Tensor, ancestors

# Halves lose digits below 6e-5 and end at 65,504, and a product's sum needs room above its operands.
_LEAST, _GREATEST = 1e-4, 1e3

QUOTIENTS = frozenset({"div", "whole_div"})
_NEAR_ONE = frozenset({"sigmoid", "cos", "acos", "log", "acosh"})
_SATURATING = frozenset({"tanh", "erf", "sin", "asin", "atan", "asinh", "log1p"})
_AS_LARGEST_ARGUMENT = frozenset(
    {"add", "sub", "neg", "abs", "select", "reduce", "floor", "ceil", "trunc", "round", "round_half"}
)

_of_constants: WeakKeyDictionary[Tensor, float] = WeakKeyDictionary()


class Magnitude(NamedTuple):
    size: float
    fed: bool = False  # it holds a feed's own values, which may be a mask

    @property
    def is_ordinary(self) -> bool:
        return _LEAST <= self.size < _GREATEST or self.size == 0


FED, _ONE = Magnitude(1, fed=True), Magnitude(1)


def is_fixed(item: Expr) -> bool:
    """Whether it is a number, a function of indices, or an element of a constant."""
    return not item.loads or (item.op == "load" and item.value.constant)


def fixed_size(item: Expr) -> float:
    """The greatest magnitude of an expression that `is_fixed`."""
    return _constant_size(item.value) if item.op == "load" else abs(item.value) if item.op == "const" else 1


def norm_power(item: Expr) -> int:
    """1 for a norm, such as a deviation or the sum of a softmax; -1 for the reciprocal of one; otherwise 0."""
    power, reduced = 1, False
    while True:
        item = _defined(item)
        varying = [arg for arg in dict.fromkeys(item.args) if arg.kind is FLOAT and not is_fixed(arg)]
        if reduced and (item.op in ("abs", "exp") or _is_square(item)):
            return power
        if (
            len(varying) != 1
            or item.op not in {"sqrt", "abs", "reduce", "select", "add", "mul", "max", "pow"} | QUOTIENTS
        ):
            return 0
        reduced |= item.op == "reduce"
        last = item.args[-1]
        if (item.op in QUOTIENTS and last is varying[0]) or (
            item.op == "pow" and last.op == "const" and last.value < 0
        ):
            power = -power
        (item,) = varying


def normalises(item: Expr) -> bool:
    """Whether it divides by a norm, and so is near 1 whatever the scale of its input."""
    if item.op in QUOTIENTS:
        return not is_fixed(item.args[0]) and norm_power(item.args[1]) == 1
    return item.op == "mul" and not any(map(is_fixed, item.args)) and -1 in map(norm_power, item.args)


def magnitude_of_input(source: Tensor, known: Mapping[Tensor, Magnitude]) -> Magnitude:
    return Magnitude(_constant_size(source)) if source.constant else known[source]


def magnitude_of(tensor: Tensor, known: Mapping[Tensor, Magnitude]) -> Magnitude:
    """`known` holds those of its inputs that are not constant."""
    if tensor.kernel is not None:
        factors = [magnitude_of_input(x, known) for at, x in enumerate(tensor.inputs) if at in tensor.kernel.scaled_by]
        return Magnitude(prod(factor.size for factor in factors if not factor.is_ordinary))
    found: dict[Expr, Magnitude] = {}
    for item in tensor.nodes:
        if item.kind is not FLOAT:
            continue
        if item.op == "load":
            found[item] = magnitude_of_input(item.value, known)
        elif not item.loads:
            found[item] = Magnitude(fixed_size(item))
        elif item.op in _NEAR_ONE or normalises(item):
            found[item] = _ONE
        else:
            args = [found[arg] for arg in item.args if arg.kind is FLOAT]
            size = _size(item, [arg.size for arg in args], item is tensor.body)
            found[item] = Magnitude(size, item.op not in _SATURATING and any(arg.fed for arg in args))
    return found.get(tensor.nodes[-1], _ONE)


def magnitude_since_kernels(root: Tensor) -> Magnitude:
    """Takes the result of every tuned kernel to be near 1, and so reads no weights but biases and scales."""

    def has_body(tensor: Tensor) -> bool:
        return tensor.body is not None and not tensor.constant

    known: dict[Tensor, Magnitude] = {}
    for tensor in ancestors([root], has_body):
        known[tensor] = magnitude_of(tensor, known) if has_body(tensor) else _ONE if tensor.name is None else FED
    return magnitude_of_input(root, known)


def _size(item: Expr, sizes: list[float], is_root: bool) -> float:
    """What is not known to keep the scale of its arguments is taken to be unbounded."""
    op, first, last = item.op, item.args[0], item.args[-1]
    if op == "cast":
        return max(-hint(first.lo), hint(first.hi))
    if op == "select" and item.loops and last.op == "const" and last.value == -inf:  # the padding of MaxPool
        return sizes[0]
    if op in _AS_LARGEST_ARGUMENT:
        return max(sizes)
    if op in ("min", "max"):
        bound = last.value if last.op == "const" else None
        if bound is None or (bound < 0 if op == "min" else bound > 0):
            return max(sizes)
        clamps = op == "min" and first.op == "max" and first.args[1].op == "const"
        return min(sizes[0], max(bound, abs(first.args[1].value))) if clamps else sizes[0]
    if op == "mul" and not _is_square(item):
        return _product(*sizes)
    if op in QUOTIENTS and is_fixed(last):
        is_mean = _defined(first).op == "reduce"
        return sizes[0] if is_mean else _product(sizes[0], _reciprocal_size(last))
    if op == "sqrt":
        return sqrt(sizes[0])
    # Softplus takes exp(-|x|), and Elu takes expm1 only where x is negative.
    if op in _SATURATING or (op == "expm1" and not is_root):
        return min(sizes[0], 1)
    return 1 if op == "exp" and first.op == "neg" and first.args[0].op == "abs" else inf


def _product(a: float, b: float) -> float:
    return a * b if a and b else 0


def _is_square(item: Expr) -> bool:
    return item.op == "mul" and item.args[0] is item.args[1]


def _defined(item: Expr) -> Expr:
    """The operation behind any loads."""
    while item.op == "load" and item.value.body is not None:
        item = item.value.body
    return item


def _reciprocal_size(fixed: Expr) -> float:
    least = float(np.abs(fixed.value.numpy()).min()) if fixed.op == "load" else fixed_size(fixed)
    return 1 / least if least > 0 else inf


def _constant_size(root: Tensor) -> float:
    """Folding weights takes long, so all but vectors are evaluated only if the estimate from their parts is extreme."""
    for tensor in ancestors([root], lambda tensor: tensor.array is None and tensor not in _of_constants):
        if tensor not in _of_constants and is_float(tensor.dtype):
            estimate = magnitude_of(tensor, {}) if tensor.array is None else None
            trusted = estimate is not None and (tensor.is_view or (estimate.is_ordinary and tensor.rank > 1))
            _of_constants[tensor] = estimate.size if estimate and trusted else _greatest(tensor.numpy())
    return _of_constants.get(root, 1)


def _greatest(values: Array) -> float:
    size = max(float(values.max()), -float(values.min())) if values.size else 0
    return inf if isnan(size) else size
