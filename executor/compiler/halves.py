"""Decides what `precision="fp16"` may keep in 16 bits: values of ordinary size, none of whose readers needs more.

Needs pass from the outputs back. An operation that is not known to tolerate rounding needs every digit.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Container, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from enum import IntEnum

import numpy as np

from texelrt.glsl.ir.expr import Expr
from texelrt.glsl.ir.kinds import FLOAT
from texelrt.glsl.ir.magnitudes import (
    FED,
    QUOTIENTS,
    Magnitude,
    fixed_size,
    is_fixed,
    magnitude_of,
    magnitude_of_input,
    norm_power,
    normalises,
)
from texelrt.glsl.ir.tensor import Tensor, ancestors

_LEAST_BIAS = 1e-2  # beside it, what halves flush to zero is lost in rounding anyway
_LARGE_TERM = 16  # taking it away again leaves the rounding error of a far larger number
_LARGE_FACTOR = 1e3

_TOLERANT = frozenset(
    {"add", "sub", "mul", "neg", "abs", "min", "max", "select", "reduce", "sqrt", "tanh", "erf", "atan", "round_half"}
)
_EXPONENTIALS = frozenset({"exp", "expm1", "sinh", "cosh"})
_COMPARISONS = frozenset({"less", "less_equal", "equal"})


class _Need(IntEnum):
    """What the readers of a value ask of it. Each level includes those before."""

    NOTHING = 0
    STORAGE = 1  # it is stored in 32 bits, as is everything since the last product
    SMALL_VALUES = 2  # those products are made in 32 bits too, back to the last bias
    EVERY_DIGIT = 3  # the last product is, even if it has a bias


@dataclass
class Halves:
    kernels: set[Tensor] = field(default_factory=set)  # those whose weights and operands may be halves
    operands: set[Tensor] = field(default_factory=set)  # what may be stored in halves for such a kernel to read
    results: set[Tensor] = field(default_factory=set)  # and what may be, where the pass of one writes it


def choose_halves(outputs: Sequence[Tensor], kept: Sequence[Tensor], resident: Container[Tensor]) -> Halves:
    """A kernel that was traced with half arithmetic and may not have it is exchanged, in place, for one without."""

    def is_computed(tensor: Tensor) -> bool:
        return not tensor.constant and tensor.name is None and tensor not in resident

    order = [tensor for tensor in ancestors([*outputs, *kept], is_computed) if not tensor.constant]
    # The readers of what is kept are not traced yet.
    needs = defaultdict(lambda: _Need.NOTHING, dict.fromkeys(kept, _Need.EVERY_DIGIT))
    for tensor in filter(is_computed, reversed(order)):
        for source, need in _needs_of_inputs(tensor, needs[tensor]):
            needs[source] = max(needs[source], need)
    halves, magnitudes = Halves(), dict[Tensor, Magnitude]()
    for tensor in order:
        magnitude = magnitudes[tensor] = magnitude_of(tensor, magnitudes) if is_computed(tensor) else FED
        if magnitude.is_ordinary and needs[tensor] is _Need.NOTHING:
            halves.operands.add(tensor)
            if not magnitude.fed:
                halves.results.add(tensor)
        if tensor.kernel is None or not tensor.kernel.half_storage or not is_computed(tensor):
            continue
        if needs[tensor] < _Need.SMALL_VALUES and _has_ordinary_inputs(tensor, magnitudes):
            halves.kernels.add(tensor)
        elif tensor.in_single is not None:
            tensor.kernel, tensor.inputs = tensor.in_single
    return halves


def _has_ordinary_inputs(tensor: Tensor, magnitudes: Mapping[Tensor, Magnitude]) -> bool:
    kernel = tensor.kernel
    assert kernel is not None
    for source in tensor.inputs[: kernel.operands]:
        magnitude = magnitude_of_input(source, magnitudes)
        if not magnitude.is_ordinary or (magnitude.fed and not kernel.rounds_feeds and source.dtype != np.float16):
            return False
    return True


def _needs_of_inputs(tensor: Tensor, need: _Need) -> Iterator[tuple[Tensor, _Need]]:
    if tensor.kernel is not None:
        for at, source in enumerate(tensor.inputs):
            if need >= _Need.SMALL_VALUES and at in tensor.kernel.scaled_by:
                yield source, _Need.SMALL_VALUES
        return
    assert tensor.body is not None
    needs = defaultdict(lambda: _Need.NOTHING, {tensor.body: need})
    for item in reversed(tensor.nodes):
        if item.op == "load":
            yield item.value, needs[item] if item.kind is FLOAT else _Need.NOTHING
        elif item.loads:
            for at, arg in enumerate(item.args):
                if arg.kind is FLOAT and not is_fixed(arg):
                    needs[arg] = max(needs[arg], _need_of_argument(item, at, needs[item]))


def _need_of_argument(item: Expr, at: int, need: _Need) -> _Need:
    op, fixed = item.op, [arg for arg in item.args if arg.kind is FLOAT and is_fixed(arg)]
    size = max(map(fixed_size, fixed), default=0)
    if op in ("is_nan", "is_inf"):
        return _Need.NOTHING
    if op in _COMPARISONS:  # rounding keeps the sign
        return _Need.NOTHING if fixed and not size else _Need.STORAGE
    if op in _EXPONENTIALS:
        return _Need.STORAGE
    if op == "sigmoid":
        return min(need, _Need.STORAGE)
    if normalises(item):
        return _Need.SMALL_VALUES if need is _Need.EVERY_DIGIT else _Need.NOTHING
    if op == "pow" or (op in QUOTIENTS and at == 1):
        return need if norm_power(item.args[at]) else _Need.EVERY_DIGIT
    if op in QUOTIENTS:
        return _Need.EVERY_DIGIT if fixed and size * _LARGE_FACTOR <= 1 else need
    if op not in _TOLERANT or (op == "mul" and size >= _LARGE_FACTOR):
        return _Need.EVERY_DIGIT
    if op in ("add", "sub") and size >= _LEAST_BIAS and need is not _Need.EVERY_DIGIT:
        return _Need.STORAGE if size > _LARGE_TERM else min(need, _Need.STORAGE)
    return need
