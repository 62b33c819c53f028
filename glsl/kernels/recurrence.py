"""A recurrent layer as an abstract problem: each step multiplies the state by weights, and a cell makes the next."""

from __future__ import annotations

from dataclasses import dataclass
from typing import NamedTuple

from texelrt.glsl.ir.expr import Expr, node, variable
from texelrt.glsl.ir.kinds import FLOAT
from texelrt.glsl.ir.tensor import Tensor


def _lanes(name: str) -> tuple[Expr, ...]:
    return tuple(node("parameter", FLOAT, (), f"{name}.{lane}") for lane in "xyzw")


# What a cell's expressions are written in. Each belongs to one hidden unit of one sequence.
INPUTS = _lanes("inputs")  # what the step's input and the biases give each gate
PRODUCTS = _lanes("products")  # what the state and the weights give it
STATE = _lanes("state")  # each part of the state; part 0 is the output
OWN = _lanes("own")  # the unit's own numbers, such as peepholes
DIRECTION = variable("direction", 2)


class Phase(NamedTuple):
    """Phase n of a step multiplies part n of the state by the weights of `gates`, and the state becomes `results`."""

    gates: range
    results: tuple[Expr, ...]


class Cell(NamedTuple):
    """It has one phase or two. The first may add parts to the state, for the second."""

    phases: tuple[Phase, ...]

    @property
    def gates(self) -> int:
        return self.phases[-1].gates.stop

    @property
    def parts(self) -> int:
        return max(len(phase.results) for phase in self.phases)


@dataclass(frozen=True)
class Recurrence:
    """Running it gives the outputs, [steps, directions, batch, hidden], and the last state.

    Beyond a sequence's length its state waits, and its outputs are zeros.
    """

    cell: Cell
    backwards: tuple[bool, ...]  # for each direction
    inputs: Tensor  # [steps, batch, directions * gates * hidden]
    initial: Tensor  # [parts, directions, batch, hidden]
    own: Tensor | None  # [directions, numbers * hidden]
    lengths: Tensor | None  # [batch]

    @property
    def steps(self) -> int:
        return self.inputs.shape[0]
