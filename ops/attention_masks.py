"""Which keys each query sees, as one expression of their indices."""

from __future__ import annotations

from collections.abc import Callable
from math import inf
from typing import NamedTuple

import numpy as np

from texelrt.glsl.ir import views
from texelrt.glsl.ir.algebra import TRUE, select
from texelrt.glsl.ir.expr import Expr
from texelrt.glsl.ir.kinds import Shape
from texelrt.glsl.ir.reduce import over
from texelrt.glsl.ir.sizes import at_most, least
from texelrt.glsl.ir.tensor import Tensor, apply, broadcast_shapes, compute
from texelrt.ops.common import require


class Ragged(NamedTuple):
    """For sequence n of a batch: its first query's position among the keys, and how many of the keys are real."""

    start: Callable[[Expr], Expr]
    end: Callable[[Expr], Expr]


class Mask:
    """A query sees `left` keys before its own position and `right` after it; -1 is all.

    The first query's position is `start`. `given` holds flags, or a bias for the scores, and hides keys past its end.
    """

    def __init__(self, shape: Shape, given: Tensor | None, start: int | Ragged, left: int, right: int) -> None:
        self.shape, self.start, self.left, self.right = shape, start, left, right
        if given is not None:
            given = views.reshape(given, (1,) * (4 - given.rank) + given.shape)
            missing, hidden = shape[3] - given.shape[-1], 0 if given.dtype == np.bool_ else -inf
            if missing > 0:
                given = views.pad(given, [0] * given.rank, [0] * (given.rank - 1) + [missing], hidden)
            fits = broadcast_shapes(given.shape, shape) == shape
            require(fits, f"a mask of shape {list(given.shape)} does not fit scores of shape {list(shape)}")
        self.given = given

    def sees(self, n: Expr, head: Expr, query: Expr, key: Expr) -> Expr:
        if isinstance(self.start, Ragged):
            seen, position = key < self.start.end(n), query + self.start.start(n)
        else:
            seen, position = TRUE, query + self.start
        widest = self.shape[2] + self.shape[3]  # a wider window hides nothing more, and might pass 32 bits
        if self.left >= 0:
            seen &= position - least(self.left, widest) <= key
        if self.right >= 0:
            seen &= key <= position + least(self.right, widest)
        if self.given is not None and self.given.dtype == np.bool_:
            seen &= self.given[n, head, query, key]
        return seen

    def bias(self, *at: Expr) -> Expr | None:
        return None if self.given is None or self.given.dtype == np.bool_ else self.given[at]

    def applied(self, scores: Tensor, hidden: float = -inf) -> Tensor:
        def element(*at: Expr) -> Expr:
            bias = self.bias(*at)
            return select(self.sees(*at), scores[at] if bias is None else scores[at] + bias, hidden)

        if self.given is None and not isinstance(self.start, Ragged) and self.left == self.right == -1:
            return scores
        return compute(scores.shape, scores.dtype, element)

    def zero_empty_rows(self, x: Tensor) -> Tensor:
        """The softmax of a query that sees no key is NaN, and the result must be 0."""
        batch, _, queries, total = self.shape
        if not self._may_hide_every_key():
            return x

        def sees_any(n: Expr, head: Expr, query: Expr, _: Expr) -> Expr:
            def sees(key: Expr) -> Expr:
                bias = self.bias(n, head, query, key)
                return self.sees(n, head, query, key) & (True if bias is None else bias.ne(-inf))

            return over("max", [total], sees)

        varies = (1, 1) if self.given is None else self.given.shape[:2]
        sequences = batch if isinstance(self.start, Ragged) else varies[0]
        rows = compute((sequences, varies[1], queries, 1), np.bool_, sees_any)
        return apply(lambda value, seen: select(seen, value, 0.0), x, rows)

    def _may_hide_every_key(self) -> bool:
        if self.given is not None or isinstance(self.start, Ragged):
            return True
        return self.left >= 0 and not at_most(self.start + self.shape[2] - self.left, self.shape[3])
