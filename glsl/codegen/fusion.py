"""The tensors that one pass computes."""

from __future__ import annotations

from collections.abc import Hashable, Mapping
from dataclasses import dataclass

from texelrt.glsl.codegen.layout import Layout
from texelrt.glsl.codegen.wide import is_narrow
from texelrt.glsl.ir.expr import Expr
from texelrt.glsl.ir.interning import cached
from texelrt.glsl.ir.tensor import Tensor


@dataclass(frozen=True, eq=False)
class Fusion:
    """`members` are in order and end with the one that is stored. The others are computed where they are read."""

    members: tuple[Tensor, ...]
    inputs: tuple[Tensor, ...]
    layouts: Mapping[Tensor, Layout]  # of the inputs and the root
    row_axis: int | None = None  # reductions run over the axes from this one on, once for each row
    first_texel: int | None = None  # the result goes into a larger block, from this texel on

    @property
    def root(self) -> Tensor:
        return self.members[-1]

    @cached
    def anchor(self) -> Tensor | None:
        """The member that has a tuned kernel."""
        return next((member for member in self.members if member.kernel is not None), None)

    def signature(self) -> Hashable:
        """Everything that the source is made from, with positions in place of tensors."""
        numbers = {tensor: number for number, tensor in enumerate((*self.inputs, *self.members))}
        members = tuple(_structure(member, numbers) for member in self.members)
        stored = tuple((self.layouts[tensor], tensor.dtype) for tensor in (*self.inputs, self.root))
        narrow = tuple(is_narrow(tensor) for tensor in self.inputs if self.layouts[tensor].paired)
        return members, stored, narrow, self.row_axis, self.first_texel


def _structure(tensor: Tensor, numbers: Mapping[Tensor, int]) -> Hashable:
    positions: dict[Expr, int] = {}
    parts: list[Hashable] = [tensor.shape, tensor.dtype, tensor.targets, tensor.kernel]
    parts += [numbers[source] for source in tensor.inputs]
    if tensor.kernel is not None:
        # A kernel loads as it renders, and an operand that is one number then goes into the source.
        parts += [source.only_value for source in tensor.inputs]
    for position, item in enumerate(tensor.nodes):
        positions[item] = position
        if item.loads:
            value = numbers[item.value] if item.op == "load" else item.value
            parts.append((item.op, item.kind, value, *[positions[arg] for arg in item.args]))
        else:
            parts.append(item)
    return tuple(parts)
