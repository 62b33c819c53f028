"""RNN, GRU and LSTM: the arithmetic of their gates."""

from __future__ import annotations

from collections.abc import Sequence

from texelrt.glsl.ir import views
from texelrt.glsl.ir.expr import Expr
from texelrt.glsl.ir.tensor import Tensor
from texelrt.glsl.kernels import recurrent
from texelrt.glsl.kernels.recurrence import INPUTS, OWN, PRODUCTS, STATE, Cell, Phase, Recurrence
from texelrt.ops.common import require
from texelrt.ops.recurrent_activations import activation_functions, unknown_activation
from texelrt.ops.recurrent_layer import Layer, require_shape
from texelrt.ops.registry import operator


def _hidden_size(r: Tensor, stated: int | None) -> int:
    require(r.rank == 3, f"R has the shape {list(r.shape)}, and must have rank 3")
    return r.shape[2] if stated is None else stated


def _run(net: Layer, recurrence: Recurrence, r: Tensor) -> tuple[Tensor, ...]:
    require_shape("R", r, net.shape[0], recurrence.cell.gates * net.hidden, net.hidden)
    return net.outputs(*recurrent.run(recurrence, r))


@operator("RNN", refuses=unknown_activation)
def rnn(
    x: Tensor,
    w: Tensor,
    r: Tensor,
    b: Tensor | None = None,
    sequence_lens: Tensor | None = None,
    initial_h: Tensor | None = None,
    *,
    activation_alpha: Sequence[float] = (),
    activation_beta: Sequence[float] = (),
    activations: Sequence[str] = ("Tanh",) * 2,
    clip: float | None = None,
    direction: str = "forward",
    hidden_size: int | None = None,
    layout: int = 0,
    output_sequence: int = 0,
) -> tuple[Tensor, ...]:
    functions = activation_functions(activations, activation_alpha, activation_beta)
    net = Layer(x, _hidden_size(r, hidden_size), sequence_lens, direction, functions, clip, layout)
    cell = Cell((Phase(range(1), (net.activate(0, 1, INPUTS[0] + PRODUCTS[0]),)),))
    return _run(net, net.recurrence(cell, net.biased(net.project(w, 1), b, 1), initial_h=initial_h), r)


@operator("GRU", refuses=unknown_activation)
def gru(
    x: Tensor,
    w: Tensor,
    r: Tensor,
    b: Tensor | None = None,
    sequence_lens: Tensor | None = None,
    initial_h: Tensor | None = None,
    *,
    activation_alpha: Sequence[float] = (),
    activation_beta: Sequence[float] = (),
    activations: Sequence[str] = ("Sigmoid", "Tanh") * 2,
    clip: float | None = None,
    direction: str = "forward",
    hidden_size: int | None = None,
    layout: int = 0,
    linear_before_reset: int = 0,
    output_sequence: int = 0,
) -> tuple[Tensor, ...]:
    functions = activation_functions(activations, activation_alpha, activation_beta)
    net = Layer(x, _hidden_size(r, hidden_size), sequence_lens, direction, functions, clip, layout)
    inputs = net.biased(net.project(w, 3), b, 2 if linear_before_reset else 3)
    update, reset = (net.activate(0, 2, INPUTS[gate] + PRODUCTS[gate]) for gate in range(2))

    def hidden(update: Expr, remembered: Expr) -> Expr:
        return (1.0 - update) * net.activate(1, 2, INPUTS[2] + remembered) + update * STATE[0]

    if linear_before_reset:
        own = b and views.narrow(b, 1, 5 * net.hidden, net.hidden)
        linear = PRODUCTS[2] if b is None else PRODUCTS[2] + OWN[0]
        cell = Cell((Phase(range(3), (hidden(update, reset * linear),)),))
    else:
        own, gates = None, Phase(range(2), (STATE[0], reset * STATE[0], update))
        cell = Cell((gates, Phase(range(2, 3), (hidden(STATE[2], PRODUCTS[2]),))))
    return _run(net, net.recurrence(cell, inputs, own, initial_h=initial_h), r)


@operator("LSTM", refuses=unknown_activation)
def lstm(
    x: Tensor,
    w: Tensor,
    r: Tensor,
    b: Tensor | None = None,
    sequence_lens: Tensor | None = None,
    initial_h: Tensor | None = None,
    initial_c: Tensor | None = None,
    p: Tensor | None = None,
    *,
    activation_alpha: Sequence[float] = (),
    activation_beta: Sequence[float] = (),
    activations: Sequence[str] = ("Sigmoid", "Tanh", "Tanh") * 2,
    clip: float | None = None,
    direction: str = "forward",
    hidden_size: int | None = None,
    input_forget: int = 0,
    layout: int = 0,
    output_sequence: int = 0,
) -> tuple[Tensor, ...]:
    functions = activation_functions(activations, activation_alpha, activation_beta)
    net = Layer(x, _hidden_size(r, hidden_size), sequence_lens, direction, functions, clip, layout)
    return _run(net, lstm_recurrence(net, net.project(w, 4), b, initial_h, initial_c, p, input_forget), r)


def lstm_recurrence(
    net: Layer,
    projected: Tensor,
    b: Tensor | None,
    initial_h: Tensor | None,
    initial_c: Tensor | None,
    p: Tensor | None,
    input_forget: int,
) -> Recurrence:
    """An LSTM but for its two products. `projected` is as `Layer.project` gives it."""
    require_shape("P", p, net.shape[0], 3 * net.hidden)

    def gate(number: int, seen: Expr) -> Expr:
        value = INPUTS[number] + PRODUCTS[number]
        return net.activate(0, 3, value if p is None else value + OWN[number] * seen)

    old = STATE[1]
    admitted, candidate = gate(0, old), net.activate(1, 3, INPUTS[3] + PRODUCTS[3])
    memory = (1.0 - admitted if input_forget else gate(2, old)) * old + admitted * candidate
    cell = Cell((Phase(range(4), (gate(1, memory) * net.activate(2, 3, memory, clipped=False), memory)),))
    return net.recurrence(cell, net.biased(projected, b, 4), p, initial_h=initial_h, initial_c=initial_c)
