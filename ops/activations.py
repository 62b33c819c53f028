"""Activation functions. Each is one tensor, so that it fuses into the kernel before it."""

from __future__ import annotations

from math import pi, sqrt

from texelrt.glsl.ir.algebra import call, clamp, maximum, select
from texelrt.glsl.ir.expr import Expr
from texelrt.glsl.ir.tensor import Tensor, apply, broadcast_shapes
from texelrt.glsl.ir.views import reshape
from texelrt.ops.common import require
from texelrt.ops.registry import operator


@operator("Relu")
def relu(x: Tensor) -> Tensor:
    return apply(maximum, x, 0)


def _leaky(x: Expr, slope: Expr) -> Expr:
    return select(x < 0, x * slope, x)


@operator("LeakyRelu")
def leaky_relu(x: Tensor, *, alpha: float = 0.01) -> Tensor:
    return apply(_leaky, x, alpha)


@operator("PRelu")
def prelu(x: Tensor, slope: Tensor, *, opset: int = 7) -> Tensor:
    if opset < 7 and slope.rank == 1 and x.rank > 2:  # one for each channel
        slope = reshape(slope, slope.shape + (1,) * (x.rank - 2))
    fits = broadcast_shapes(x.shape, slope.shape) == x.shape
    require(fits, f"a slope of shape {list(slope.shape)} does not broadcast to {list(x.shape)}")
    return apply(_leaky, x, slope)


@operator("ThresholdedRelu", 10)
def thresholded_relu(x: Tensor, *, alpha: float = 1.0) -> Tensor:
    return apply(lambda value: select(value > alpha, value, 0), x)


@operator("Shrink", 9)
def shrink(x: Tensor, *, bias: float = 0.0, lambd: float = 0.5) -> Tensor:
    def element(value: Expr) -> Expr:
        shift = int(bias) if float(bias).is_integer() else bias  # so that large integers stay exact
        return select(value < -float(lambd), value + shift, select(value > float(lambd), value - shift, 0))

    return apply(element, x)


@operator("Elu")
def elu(x: Tensor, *, alpha: float = 1.0) -> Tensor:
    return apply(lambda value: select(value < 0, alpha * call("expm1", value), value), x)


@operator("Selu", 6)
def selu(x: Tensor, *, alpha: float = 1.6732631921768188, gamma: float = 1.0507010221481323) -> Tensor:
    return apply(lambda value: gamma * select(value < 0, alpha * call("expm1", value), value), x)


@operator("Celu", 12)
def celu(x: Tensor, *, alpha: float = 1.0) -> Tensor:
    return apply(lambda value: select(value < 0, alpha * call("expm1", value / alpha), value), x)


@operator("Sigmoid")
def sigmoid(x: Tensor) -> Tensor:
    return apply(lambda value: call("sigmoid", value), x)


@operator("HardSigmoid")
def hard_sigmoid(x: Tensor, *, alpha: float = 0.2, beta: float = 0.5) -> Tensor:
    return apply(lambda value: clamp(value * alpha + beta, 0, 1), x)


@operator("HardSwish", 14)
def hard_swish(x: Tensor) -> Tensor:
    return apply(lambda value: value * clamp(value * (1 / 6) + 0.5, 0, 1), x)


@operator("Softsign")
def softsign(x: Tensor) -> Tensor:
    return apply(lambda value: value / (1 + call("abs", value)), x)


def _softplus(x: Expr) -> Expr:
    """log(1 + exp(x)) as written overflows at 88.7."""
    return maximum(x, 0) + call("log1p", call("exp", -call("abs", x)))


@operator("Softplus")
def softplus(x: Tensor) -> Tensor:
    return apply(_softplus, x)


@operator("Mish", 18)
def mish(x: Tensor) -> Tensor:
    return apply(lambda value: value * call("tanh", _softplus(value)), x)


def _swish(x: Expr, alpha: float) -> Expr:
    return x * call("sigmoid", x if alpha == 1 else x * alpha)


@operator("Swish", 24)
def swish(x: Tensor, *, alpha: float = 1.0) -> Tensor:
    return apply(lambda value: _swish(value, alpha), x)


def _gelu(x: Expr, approximate: str) -> Expr:
    if approximate == "tanh":  # (1 + tanh(y)) / 2 is sigmoid(2y), which does not cancel
        return x * call("sigmoid", 2 * sqrt(2 / pi) * x * (1 + 0.044715 * x * x))
    require(approximate == "none", f"approximate must be 'none' or 'tanh', not {approximate!r}")
    return 0.5 * x * (1 + call("erf", x * sqrt(0.5)))


@operator("Gelu", 20)
def gelu(x: Tensor, *, approximate: str = "none") -> Tensor:
    return apply(lambda value: _gelu(value, approximate), x)


def _require_one_shape(gate: Tensor, linear: Tensor) -> None:
    require(gate.shape == linear.shape, f"the shapes {list(gate.shape)} and {list(linear.shape)} must be equal")


@operator("SwiGLU", 28)
def swiglu(gate: Tensor, linear: Tensor, *, alpha: float = 1.0) -> Tensor:
    _require_one_shape(gate, linear)
    return apply(lambda a, b: _swish(a, alpha) * b, gate, linear)


@operator("GeGLU", 29)
def geglu(gate: Tensor, linear: Tensor, *, approximate: str = "none") -> Tensor:
    _require_one_shape(gate, linear)
    return apply(lambda a, b: _gelu(a, approximate) * b, gate, linear)
