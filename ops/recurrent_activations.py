"""The activations that RNN, GRU and LSTM name in their attributes."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from typing import Any

from texelrt.glsl.ir.algebra import call, clamp, maximum, select
from texelrt.glsl.ir.expr import Expr

Activation = Callable[[Expr], Expr]

# Each with the defaults of the alpha and beta that it takes.
_ACTIVATIONS: dict[str, tuple[Callable[..., Expr], tuple[float, ...]]] = {
    "relu": (lambda x: maximum(x, 0.0), ()),
    "tanh": (lambda x: call("tanh", x), ()),
    "sigmoid": (lambda x: call("sigmoid", x), ()),
    "affine": (lambda x, alpha, beta: x * alpha + beta, (1.0, 0.0)),
    "leakyrelu": (lambda x, alpha: select(x < 0.0, x * alpha, x), (0.01,)),
    "thresholdedrelu": (lambda x, alpha: select(x < alpha, 0.0, x), (1.0,)),
    "scaledtanh": (lambda x, alpha, beta: call("tanh", x * beta) * alpha, (1.0, 1.0)),
    "hardsigmoid": (lambda x, alpha, beta: clamp(x * alpha + beta, 0.0, 1.0), (0.2, 0.5)),
    "elu": (lambda x, alpha: select(x < 0.0, call("expm1", x) * alpha, x), (1.0,)),
    "softsign": (lambda x: x / (call("abs", x) + 1.0), ()),
    "softplus": (lambda x: maximum(x, 0.0) + call("log1p", call("exp", -call("abs", x))), ()),
}


def unknown_activation(attributes: Mapping[str, Any]) -> str | None:
    unknown = [name for name in attributes.get("activations", ()) if name.lower() not in _ACTIVATIONS]
    return f"its activation {unknown[0]!r} is not implemented" if unknown else None


def activation_functions(names: Sequence[str], alphas: Sequence[float], betas: Sequence[float]) -> list[Activation]:
    """Only the activations that take an alpha or a beta use one up."""
    given = iter(alphas), iter(betas)

    def bound(name: str) -> Activation:
        function, defaults = _ACTIVATIONS[name.lower()]
        parameters = [next(values, default) for values, default in zip(given, defaults)]
        return lambda x: function(x, *parameters)

    return [bound(name) for name in names]
