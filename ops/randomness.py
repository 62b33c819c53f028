"""Random operators. Each number is a hash of the session, the run, the node and the element's offset.

A `seed` stands in for the session, so every new session repeats the same sequence of runs.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from math import pi

import numpy as np

from texelrt.glsl.ir import views
from texelrt.glsl.ir.algebra import call, minimum, select
from texelrt.glsl.ir.expr import Expr, const
from texelrt.glsl.ir.faults import fail_if
from texelrt.glsl.ir.index import flatten
from texelrt.glsl.ir.kinds import FLOAT, UINT, DType, is_float
from texelrt.glsl.ir.tensor import Tensor, apply, compute, constant
from texelrt.glsl.ir.tracing import current
from texelrt.ops.cast import cast, converted
from texelrt.ops.common import element_type, require, scalar
from texelrt.ops.cumulative import running_sum
from texelrt.ops.registry import Host, operator
from texelrt.ops.softmax import softmax
from texelrt.ops.sorting import bisect


def _mixed(bits: Expr) -> Expr:
    """MurmurHash3's finaliser: a bijection in which each bit depends on all the others."""
    bits = (bits ^ (bits >> 16)) * const(0x85EBCA6B, UINT)
    bits = (bits ^ (bits >> 13)) * const(0xC2B2AE35, UINT)
    return bits ^ (bits >> 16)


def _uniform(shape: Sequence[int], seed: float | None) -> Tensor:
    """float32 from 0 up to 1, in steps of 2^-24."""
    key = current().random_key()
    session = key[0] if seed is None else const(int(np.float32(seed).view(np.uint32)), UINT)
    stream = compute(
        [2], np.uint32, lambda word: _mixed(_mixed(_mixed(_mixed(word.to(UINT) + 1) ^ session) + key[1]) + key[2])
    )

    def element(*indices: Expr) -> Expr:
        return (_mixed(_mixed(flatten(indices, shape) + stream[0]) ^ stream[1]) >> 8).to(FLOAT) * 2.0**-24

    return compute(shape, np.float32, element)


def _floats(function: Callable[..., Expr], *uniforms: Tensor, dtype: DType) -> Tensor:
    require(is_float(dtype), f"it makes floats, not {dtype}")
    return apply(lambda *draws: converted(function(*draws), dtype), *uniforms, dtype=dtype)


def _between(shape: Sequence[int], dtype: DType, low: float, high: float, seed: float | None) -> Tensor:
    """Rounding must not reach `high`."""
    held = np.dtype(np.float32) if dtype == np.float64 else dtype
    below = float(np.nextafter(np.array(high, held), np.array(low, held))) if low < high else low
    return _floats(lambda draw: minimum(draw * (high - low) + low, below), _uniform(shape, seed), dtype=dtype)


def _normal(shape: Sequence[int], dtype: DType, mean: float, scale: float, seed: float | None) -> Tensor:
    def box_muller(radius: Expr, angle: Expr) -> Expr:
        return call("sqrt", -2.0 * call("log", 1.0 - radius)) * call("cos", 2 * pi * angle) * scale + mean

    return _floats(box_muller, _uniform(shape, seed), _uniform(shape, seed), dtype=dtype)


def _type_like(x: Tensor, dtype: int | None) -> DType:
    return x.dtype if dtype is None else element_type(dtype)


@operator("RandomUniform")
def random_uniform(
    *, shape: tuple[int, ...], dtype: int = 1, low: float = 0.0, high: float = 1.0, seed: float | None = None
) -> Tensor:
    return _between(shape, element_type(dtype), low, high, seed)


@operator("RandomUniformLike")
def random_uniform_like(
    x: Tensor, *, dtype: int | None = None, low: float = 0.0, high: float = 1.0, seed: float | None = None
) -> Tensor:
    return _between(x.shape, _type_like(x, dtype), low, high, seed)


@operator("RandomNormal")
def random_normal(
    *, shape: tuple[int, ...], dtype: int = 1, mean: float = 0.0, scale: float = 1.0, seed: float | None = None
) -> Tensor:
    return _normal(shape, element_type(dtype), mean, scale, seed)


@operator("RandomNormalLike")
def random_normal_like(
    x: Tensor, *, dtype: int | None = None, mean: float = 0.0, scale: float = 1.0, seed: float | None = None
) -> Tensor:
    return _normal(x.shape, _type_like(x, dtype), mean, scale, seed)


@operator("Bernoulli", 15)
def bernoulli(chance: Tensor, *, dtype: int | None = None, seed: float | None = None) -> Tensor:
    return apply(Expr.__lt__, _uniform(chance.shape, seed), chance, dtype=_type_like(chance, dtype))


@operator("Multinomial", 7)
def multinomial(logits: Tensor, *, dtype: int = 6, sample_size: int = 1, seed: float | None = None) -> Tensor:
    require(logits.rank == 2 and logits.shape[1], f"it takes [batch, classes], not {list(logits.shape)}")
    batch, classes = logits.shape
    running = running_sum(softmax(cast(logits, np.float32)), 1)
    draws = _uniform((batch, sample_size), seed)

    def element(row: Expr, sample: Expr) -> Expr:
        mark = draws[row, sample] * running[row, classes - 1]
        return bisect(0, classes - 1, classes - 1, lambda at: running[row, at] <= mark)

    return compute(draws.shape, element_type(dtype), element)


def _dropped(x: Tensor, ratio: Tensor, seed: float | None) -> tuple[Tensor, Tensor]:
    fail_if(apply(lambda value: ~((value >= 0) & (value < 1)), ratio, dtype=np.bool_), "ratio must be from 0 up to 1")
    kept = apply(Expr.__ge__, _uniform(x.shape, seed), ratio, dtype=np.bool_)
    return apply(lambda value, keep, share: select(keep, value / (1 - share), 0), x, kept, ratio), kept


@operator("Dropout")
def dropout_by_attribute(x: Tensor, *, ratio: float = 0.5, is_test: int = 0, opset: int) -> tuple[Tensor, Tensor]:
    training = opset < 7 and not is_test
    result, mask = dropout(x, constant(ratio, np.float32), np.array(training))
    return result, cast(mask, x.dtype) if opset < 10 else mask


@operator("Dropout", 12)
def dropout(
    x: Tensor, ratio: Tensor | None = None, training_mode: Host | None = None, *, seed: int | None = None
) -> tuple[Tensor, Tensor]:
    if training_mode is None or not training_mode.item():
        return x, views.full(x.shape, True, np.bool_)
    return _dropped(x, constant(0.5, np.float32) if ratio is None else scalar(ratio, "ratio"), seed)
