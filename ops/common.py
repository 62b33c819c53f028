"""Small things that many operators need."""

from __future__ import annotations

from collections.abc import Iterable


def require(condition: object, message: str) -> None:
    if not condition:
        raise ValueError(message)


def axis_of(axis: int, rank: int) -> int:
    """ONNX counts negative axes from the end."""
    require(-rank <= axis < rank, f"axis {axis} is outside a tensor of rank {rank}")
    return axis % rank


def axes_in(axes: Iterable[int], rank: int) -> list[int]:
    found = [axis_of(axis, rank) for axis in axes]
    require(len(set(found)) == len(found), f"the axes {found} repeat")
    return found
