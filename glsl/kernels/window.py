"""The geometry of a sliding window, for convolutions and pools."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from math import prod

from texelrt.glsl.ir.expr import Expr
from texelrt.glsl.ir.kinds import Shape


@dataclass(frozen=True)
class Window:
    """Each field has an entry for each spatial axis."""

    kernel: Shape
    strides: Shape
    dilations: Shape
    before: Shape  # padding; what comes after follows from `output`
    output: Shape

    @property
    def taps(self) -> int:
        return prod(self.kernel)

    def source(self, position: Sequence[Expr], tap: Sequence[Expr | int]) -> list[Expr]:
        """Where in the unpadded input a tap of the window at an output position falls."""
        steps = zip(position, tap, self.strides, self.dilations, self.before, strict=True)
        return [at * stride + offset * dilation - before for at, offset, stride, dilation, before in steps]
