"""Follows a tensor through transposes and reshapes, so that a kernel can take a tail that lies beyond them."""

from __future__ import annotations

from typing import NamedTuple, TypeAlias

from texelrt.glsl.ir.expr import ZERO, Expr
from texelrt.glsl.ir.kinds import Shape
from texelrt.glsl.ir.sizes import same
from texelrt.glsl.ir.tensor import Tensor, axes_of
from texelrt.glsl.ir.views import regrouped


class Link(NamedTuple):
    """`reader`, itself reached by `before`, loads at `indices`. Those of a kernel's operand are only its number."""

    before: Chain
    reader: Tensor
    indices: tuple[Expr, ...] | int


Chain: TypeAlias = "Link | None"
"""The loads that lead from a pass's result to a tensor, but for elementwise ones."""


def destination(shape: Shape, chain: Chain) -> tuple[Expr, ...] | None:
    """Where the element at `axes_of(shape)` ends up in the result, if each element has a place of its own there."""
    indices = axes_of(shape)
    while chain is not None:
        chain, reader, loaded = chain
        if isinstance(loaded, int) or reader.reduces:
            return None
        axes = axes_of(reader.shape)
        if set(loaded) - {ZERO} == set(axes) - {ZERO} and _spans(loaded, shape):
            indices = tuple(ZERO if axis is ZERO else indices[loaded.index(axis)] for axis in axes)
        elif reader.reshaped is not None:
            indices = tuple(regrouped(indices, shape, reader.shape))
        else:
            return None
        shape = reader.shape
    return indices


def _spans(variables: tuple[Expr, ...], shape: Shape) -> bool:
    """Whether they run over the whole of `shape`, and not a corner or a diagonal of it."""
    wide = [at for at in variables if at is not ZERO]
    return len(set(wide)) == len(wide) and all(same(at.hi + 1, extent) for at, extent in zip(variables, shape))


def axis_at_destination(shape: Shape, axis: int, indices: tuple[Expr, ...]) -> int | None:
    """The axis of the result that `axis` becomes, if it is neither split nor merged."""
    counter = axes_of(shape)[axis]
    return indices.index(counter) if counter is not ZERO and counter in indices else None
