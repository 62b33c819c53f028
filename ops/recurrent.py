"""RNN, GRU and LSTM.

One product projects the inputs of every step. The steps unroll, with both directions side by side in each pass: a step
is a product with the recurrence weights, then one pass for the gates.
"""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, TypeVar

from texelrt.glsl.ir import faults, views
from texelrt.glsl.ir.algebra import call, clamp, maximum, pick, select
from texelrt.glsl.ir.expr import ZERO, Expr
from texelrt.glsl.ir.kinds import INDEX
from texelrt.glsl.ir.tensor import Tensor, compute, constant
from texelrt.glsl.ir.tracing import current
from texelrt.glsl.kernels import linalg
from texelrt.ops.common import require
from texelrt.ops.registry import operator
from texelrt.ops.sequences import item

Activation = Callable[[Expr], Expr]
State = TypeVar("State")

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
_BACKWARDS = {"forward": (False,), "reverse": (True,), "bidirectional": (False, True)}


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


def _require_shape(name: str, tensor: Tensor | None, *shape: int) -> None:
    if tensor is not None:
        require(tensor.shape == shape, f"{name} has the shape {list(tensor.shape)}, and must have {list(shape)}")


@dataclass(frozen=True)
class Recurrence:
    """What the three operators share. A state is [directions, batch, hidden], whatever the layout."""

    x: Tensor  # [steps, batch, inputs], or with layout 1 [batch, steps, inputs]
    hidden: int
    lengths: Tensor | None
    direction: str
    activations: Sequence[Activation]  # those of each direction in turn
    clip: float | None = None
    layout: int = 0

    def __post_init__(self) -> None:
        require(self.x.rank == 3, f"X has the shape {list(self.x.shape)}, and must have rank 3")
        require(self.direction in _BACKWARDS, f"the direction {self.direction!r} is not one of {list(_BACKWARDS)}")
        require(self.layout in (0, 1), f"the layout must be 0 or 1, not {self.layout}")
        current().check_trips(self.steps)
        _require_shape("sequence_lens", self.lengths, self.shape[1])
        if self.lengths is not None:
            faults.check_range(self.lengths, 0, self.steps, f"a sequence length is not from 0 to {self.steps}")

    @property
    def steps(self) -> int:
        return self.x.shape[self.layout]

    @property
    def shape(self) -> tuple[int, int, int]:
        return len(_BACKWARDS[self.direction]), self.x.shape[1 - self.layout], self.hidden

    def time(self, step: int, direction: Expr) -> Expr:
        """The position in the sequence that `step` is at. It is loaded, so that all steps are rendered as one."""
        if self.steps == 1:
            return ZERO
        positions = constant([step, self.steps - 1 - step], "int32")
        return positions[direction + int(self.direction == "reverse")].to(INDEX)

    def activate(self, number: int, count: int, direction: Expr, value: Expr, *, clipped: bool = True) -> Expr:
        """Apply activation `number` of the `count` that each direction has."""
        functions = self.activations[number::count][: self.shape[0]]
        needed = count * self.shape[0]
        require(len(self.activations) >= needed, f"it needs {needed} activations, and has {len(self.activations)}")
        value = clamp(value, -self.clip, self.clip) if clipped and self.clip is not None else value
        return pick(direction, [function(value) for function in functions])

    def initial(self, name: str, state: Tensor | None) -> Tensor:
        if state is None:
            return views.full(self.shape, 0.0, self.x.dtype)
        directions, batch, hidden = self.shape
        _require_shape(name, state, *((batch, directions) if self.layout else (directions, batch)), hidden)
        return views.transpose(state, (1, 0, 2)) if self.layout else state

    def project(self, w: Tensor, gates: int) -> Tensor:
        """[the first two axes of x, directions * gates * hidden]"""
        _require_shape("W", w, self.shape[0], gates * self.hidden, self.x.shape[2])
        rows = views.reshape(w, (w.shape[0] * w.shape[1], w.shape[2]))
        return linalg.matmul(self.x, views.transpose(rows, (1, 0)))

    def recurrence_weights(self, r: Tensor, gates: int) -> Tensor:
        _require_shape("R", r, self.shape[0], gates * self.hidden, self.hidden)
        return views.transpose(r, (0, 2, 1))

    def inputs(self, projected: Tensor, b: Tensor | None, gates: int, folded: int) -> Callable[..., Expr]:
        """What the input and biases give a gate, as a function of step, direction, batch and column.

        The recurrence biases of the first `folded` gates are included.
        """
        directions, width = self.shape[0], gates * self.hidden
        _require_shape("B", b, directions, 2 * width)
        if b is not None:
            bias = compute(
                (directions, width),
                "float64" if b.dtype == "float64" else "float32",
                lambda d, j: b[d, j] + select(j < folded * self.hidden, b[d, j + width], 0.0),
            )
            projected = projected + views.reshape(bias, [directions * width])

        def element(step: int, d: Expr, n: Expr, column: Expr) -> Expr:
            time = self.time(step, d)
            return projected[(*((n, time) if self.layout else (time, n)), d * width + column)]

        return element

    def while_running(self, step: int, d: Expr, n: Expr, new: Expr, old: Expr) -> Expr:
        """A state waits through the steps that lie beyond its sequence."""
        return new if self.lengths is None else select(self.time(step, d) < self.lengths[n], new, old)

    def final(self, state: Tensor) -> Tensor:
        """As in onnxruntime, a sequence of length 0 ends in zeros."""
        lengths, last = self.lengths, state
        if lengths is not None:
            state = compute(self.shape, last.dtype, lambda d, n, j: select(lengths[n] > 0, last[d, n, j], 0.0))
        return views.transpose(state, (1, 0, 2)) if self.layout else state

    def sequence(self, states: Sequence[Tensor]) -> Tensor:
        """Y, from the hidden state after each step."""
        shape = (self.steps, *self.shape)
        by_step = views.stack(states, 0) if states else views.full(shape, 0.0, self.x.dtype)

        def element(time: Expr, d: Expr, n: Expr, j: Expr) -> Expr:
            last = self.steps - 1
            value = by_step[pick(d, [last - time if back else time for back in _BACKWARDS[self.direction]]), d, n, j]
            return value if self.lengths is None else select(time < self.lengths[n], value, 0.0)

        y = compute(shape, self.x.dtype, element)
        return views.transpose(y, (2, 0, 1, 3)) if self.layout else y


def _hidden_size(r: Tensor, stated: int | None) -> int:
    require(r.rank == 3, f"R has the shape {list(r.shape)}, and must have rank 3")
    return r.shape[2] if stated is None else stated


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
) -> tuple[Tensor, Tensor]:
    functions = activation_functions(activations, activation_alpha, activation_beta)
    net = Recurrence(x, _hidden_size(r, hidden_size), sequence_lens, direction, functions, clip, layout)
    inputs, weights = net.inputs(net.project(w, 1), b, 1, 1), net.recurrence_weights(r, 1)

    def advance(step: int, h: Tensor) -> Tensor:
        product = linalg.matmul(h, weights)

        def element(d: Expr, n: Expr, j: Expr) -> Expr:
            new = net.activate(0, 1, d, inputs(step, d, n, j) + product[d, n, j])
            return net.while_running(step, d, n, new, h[d, n, j])

        return compute(net.shape, x.dtype, element)

    states = _unrolled(advance, net.initial("initial_h", initial_h), net.steps)
    return net.sequence(states[1:]), net.final(states[-1])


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
) -> tuple[Tensor, Tensor]:
    functions = activation_functions(activations, activation_alpha, activation_beta)
    net = Recurrence(x, _hidden_size(r, hidden_size), sequence_lens, direction, functions, clip, layout)
    size, weights = net.hidden, net.recurrence_weights(r, 3)
    inputs = net.inputs(net.project(w, 3), b, 3, 2 if linear_before_reset else 3)
    gate_weights = weights if linear_before_reset else views.narrow(weights, 2, 0, 2 * size)
    candidate_weights = views.narrow(weights, 2, 2 * size, size)

    def advance(step: int, h: Tensor) -> Tensor:
        product = linalg.matmul(h, gate_weights)

        def gate(d: Expr, n: Expr, column: Expr) -> Expr:
            return net.activate(0, 2, d, inputs(step, d, n, column) + product[d, n, column])

        if not linear_before_reset:
            reset = compute(net.shape, x.dtype, lambda d, n, j: gate(d, n, j + size) * h[d, n, j])
            after_reset = linalg.matmul(reset, candidate_weights)

        def element(d: Expr, n: Expr, j: Expr) -> Expr:
            if linear_before_reset:
                linear = product[d, n, j + 2 * size]
                remembered = gate(d, n, j + size) * (linear if b is None else linear + b[d, j + 5 * size])
            else:
                remembered = after_reset[d, n, j]
            update, old = gate(d, n, j), h[d, n, j]
            candidate = net.activate(1, 2, d, inputs(step, d, n, j + 2 * size) + remembered)
            return net.while_running(step, d, n, (1.0 - update) * candidate + update * old, old)

        return compute(net.shape, x.dtype, element)

    states = _unrolled(advance, net.initial("initial_h", initial_h), net.steps)
    return net.sequence(states[1:]), net.final(states[-1])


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
) -> tuple[Tensor, Tensor, Tensor]:
    functions = activation_functions(activations, activation_alpha, activation_beta)
    net = Recurrence(x, _hidden_size(r, hidden_size), sequence_lens, direction, functions, clip, layout)
    weights = net.recurrence_weights(r, 4)
    return lstm_steps(
        net, net.project(w, 4), lambda h: linalg.matmul(h, weights), b, initial_h, initial_c, p, input_forget
    )


def lstm_steps(
    net: Recurrence,
    projected: Tensor,
    multiply: Callable[[Tensor], Tensor],
    b: Tensor | None,
    initial_h: Tensor | None,
    initial_c: Tensor | None,
    p: Tensor | None,
    input_forget: int,
) -> tuple[Tensor, Tensor, Tensor]:
    """An LSTM but for its two products: Y, Y_h and Y_c.

    `projected` is as `Recurrence.project` gives it. `multiply` takes a state to [directions, batch, 4 * hidden].
    """
    size, inputs = net.hidden, net.inputs(projected, b, 4, 4)
    _require_shape("P", p, net.shape[0], 3 * size)

    def advance(step: int, state: tuple[Tensor, Tensor]) -> tuple[Tensor, Tensor]:
        h, c = state
        product = multiply(h)

        def element(part: Expr, d: Expr, n: Expr, j: Expr) -> Expr:
            def gate(number: int, cell: Expr | None) -> Expr:
                column = j + number * size
                value = inputs(step, d, n, column) + product[d, n, column]
                value = value if p is None or cell is None else value + p[d, column] * cell
                return net.activate(int(cell is None), 3, d, value)

            old = c[d, n, j]
            admitted = gate(0, old)
            cell = (1.0 - admitted if input_forget else gate(2, old)) * old + admitted * gate(3, None)
            hidden = gate(1, cell) * net.activate(2, 3, d, cell, clipped=False)
            return net.while_running(step, d, n, pick(part, [hidden, cell]), pick(part, [h[d, n, j], old]))

        both = compute((2, *net.shape), net.x.dtype, element)  # as one tensor they take one pass
        return item(both, 0, 0), item(both, 0, 1)

    states = _unrolled(advance, (net.initial("initial_h", initial_h), net.initial("initial_c", initial_c)), net.steps)
    return net.sequence([h for h, _ in states[1:]]), net.final(states[-1][0]), net.final(states[-1][1])


def _unrolled(advance: Callable[[int, State], State], first: State, steps: int) -> list[State]:
    states = [first]
    for step in range(steps):
        states.append(advance(step, states[-1]))
    return states
