"""What RNN, GRU and LSTM share: their inputs as a `Recurrence`, and its results as their outputs."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass

from texelrt.glsl.ir import faults, views
from texelrt.glsl.ir.algebra import clamp, pick, select
from texelrt.glsl.ir.expr import Expr
from texelrt.glsl.ir.tensor import Tensor, compute
from texelrt.glsl.ir.tracing import Message, current
from texelrt.glsl.kernels import linalg
from texelrt.glsl.kernels.recurrence import DIRECTION, Cell, Recurrence
from texelrt.ops.common import require
from texelrt.ops.recurrent_activations import Activation

_BACKWARDS = {"forward": (False,), "reverse": (True,), "bidirectional": (False, True)}


def require_shape(name: str, tensor: Tensor | None, *shape: int) -> None:
    if tensor is not None:
        require(tensor.shape == shape, f"{name} has the shape {list(tensor.shape)}, and must have {list(shape)}")


@dataclass(frozen=True)
class Layer:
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
        steps = self.x.shape[self.layout]
        current().check_trips(steps)
        require_shape("sequence_lens", self.lengths, self.shape[1])
        if self.lengths is not None:
            faults.check_range(self.lengths, 0, steps, Message("a sequence length is not from 0 to {}", (steps,)))

    @property
    def shape(self) -> tuple[int, int, int]:
        """Of a state: [directions, batch, hidden], whatever the layout."""
        return len(_BACKWARDS[self.direction]), self.x.shape[1 - self.layout], self.hidden

    def activate(self, number: int, count: int, value: Expr, *, clipped: bool = True) -> Expr:
        """Apply activation `number` of the `count` that each direction has."""
        functions = self.activations[number::count][: self.shape[0]]
        needed = count * self.shape[0]
        require(len(self.activations) >= needed, f"it needs {needed} activations, and has {len(self.activations)}")
        value = clamp(value, -self.clip, self.clip) if clipped and self.clip is not None else value
        return pick(DIRECTION, [function(value) for function in functions])

    def project(self, w: Tensor, gates: int) -> Tensor:
        """[the first two axes of x, directions * gates * hidden]"""
        require_shape("W", w, self.shape[0], gates * self.hidden, self.x.shape[2])
        rows = views.reshape(w, (w.shape[0] * w.shape[1], w.shape[2]))
        return linalg.matmul(self.x, views.transpose(rows, (1, 0)))

    def biased(self, projected: Tensor, b: Tensor | None, folded: int) -> Tensor:
        """The recurrence biases of the first `folded` gates are included."""
        if b is None:
            return projected
        directions, width = self.shape[0], projected.shape[2] // self.shape[0]
        require_shape("B", b, directions, 2 * width)
        bias = compute(
            (directions, width),
            "float64" if b.dtype == "float64" else "float32",
            lambda d, j: b[d, j] + select(j < folded * self.hidden, b[d, j + width], 0.0),
        )
        return projected + views.reshape(bias, [directions * width])

    def recurrence(self, cell: Cell, inputs: Tensor, own: Tensor | None = None, **initial: Tensor | None) -> Recurrence:
        """`initial` has each part of the state under its input's name."""
        directions, batch, hidden = self.shape
        parts = []
        for name, part in initial.items():
            require_shape(name, part, *((batch, directions) if self.layout else (directions, batch)), hidden)
            parts.append(views.full(self.shape, 0.0, self.x.dtype) if part is None else self._swapped(part))
        backwards = _BACKWARDS[self.direction]
        return Recurrence(cell, backwards, self._swapped(inputs), views.stack(parts, 0), own, self.lengths)

    def outputs(self, sequence: Tensor, last: Tensor) -> tuple[Tensor, ...]:
        """Y, and each part of the last state. As in onnxruntime, a sequence of length 0 ends in zeros."""

        def final(part: int) -> Tensor:
            def element(d: Expr, n: Expr, j: Expr) -> Expr:
                value = last[part, d, n, j]
                return value if self.lengths is None else select(self.lengths[n] > 0, value, 0.0)

            return self._swapped(compute(self.shape, last.dtype, element))

        return views.transpose(sequence, (2, 0, 1, 3)) if self.layout else sequence, *map(final, range(last.shape[0]))

    def _swapped(self, x: Tensor) -> Tensor:
        """Layout 1 puts the batch first."""
        return views.transpose(x, (1, 0, 2)) if self.layout else x
