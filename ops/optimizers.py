"""One step of each optimiser in ai.onnx.preview.training."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from math import log

from texelrt.glsl.ir.algebra import call, select
from texelrt.glsl.ir.expr import Expr
from texelrt.glsl.ir.tensor import Tensor, apply
from texelrt.ops.choices import refuses_other_than
from texelrt.ops.common import require
from texelrt.ops.reductions import mapped
from texelrt.ops.registry import operator

_TRAINING = "ai.onnx.preview.training"


def _each(update: Callable[..., Sequence[Tensor]], inputs: Sequence[Tensor], kinds: int) -> tuple[Tensor, ...]:
    """Inputs and outputs are listed by kind: all the parameters, then all their gradients, and so on."""
    count = len(inputs) // kinds
    require(count and len(inputs) % kinds == 0, f"it takes {kinds} tensors for each parameter")
    results = [update(*inputs[number::count]) for number in range(count)]
    return tuple(tensor for kind in zip(*results) for tensor in kind)


@operator("Adagrad", domain=_TRAINING)
def adagrad(
    rate: Tensor,
    step: Tensor,
    *inputs: Tensor,
    decay_factor: float = 0.0,
    epsilon: float = 1e-6,
    norm_coefficient: float = 0.0,
) -> tuple[Tensor, ...]:
    decayed = apply(lambda r, t: r / (t * decay_factor + 1.0), rate, step)

    def update(x: Tensor, gradient: Tensor, squares: Tensor) -> Sequence[Tensor]:
        gradient = gradient + x * norm_coefficient
        squares = squares + gradient * gradient
        return x - gradient * decayed / (mapped("sqrt", squares) + epsilon), squares

    return _each(update, inputs, 3)


@operator("Momentum", domain=_TRAINING, refuses=refuses_other_than(mode=("standard", "nesterov")))
def momentum(
    rate: Tensor, step: Tensor, *inputs: Tensor, alpha: float, beta: float, mode: str, norm_coefficient: float
) -> tuple[Tensor, ...]:
    def update(x: Tensor, gradient: Tensor, velocity: Tensor) -> Sequence[Tensor]:
        gradient = gradient + x * norm_coefficient
        velocity = apply(lambda v, g, t: v * alpha + g * select(t > 0, beta, 1.0), velocity, gradient, step)
        return x - (velocity if mode == "standard" else gradient + velocity * alpha) * rate, velocity

    return _each(update, inputs, 3)


def _one_less_power(base: float, exponent: Expr) -> Expr:
    """1 - base ** exponent, without the cancellation that a base near 1 brings."""
    return -call("expm1", exponent * log(base)) if base > 0 else 1.0 - call("pow", base, exponent)


@operator("Adam", domain=_TRAINING)
def adam(
    rate: Tensor,
    step: Tensor,
    *inputs: Tensor,
    alpha: float = 0.9,
    beta: float = 0.999,
    epsilon: float = 1e-6,
    norm_coefficient: float = 0.0,
    norm_coefficient_post: float = 0.0,
) -> tuple[Tensor, ...]:
    def corrected(r: Expr, t: Expr) -> Expr:
        return select(t > 0, r * call("sqrt", _one_less_power(beta, t)) / _one_less_power(alpha, t), r)

    def update(x: Tensor, gradient: Tensor, velocity: Tensor, squares: Tensor) -> Sequence[Tensor]:
        gradient = gradient + x * norm_coefficient
        velocity = velocity * alpha + gradient * (1 - alpha)
        squares = squares * beta + gradient * gradient * (1 - beta)
        moved = x - velocity / (mapped("sqrt", squares) + epsilon) * apply(corrected, rate, step)
        return moved * (1 - norm_coefficient_post), velocity, squares

    return _each(update, inputs, 4)
