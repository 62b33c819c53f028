"""Mathematical functions of one element."""

from __future__ import annotations

from collections.abc import Callable
from functools import partial

from texelrt.glsl.ir.algebra import call, select
from texelrt.glsl.ir.expr import Expr
from texelrt.glsl.ir.kinds import FLOAT
from texelrt.glsl.ir.tensor import Tensor, apply
from texelrt.ops.registry import operator


def _sign(x: Expr) -> Expr:
    if x.kind is not FLOAT and x.lo >= 0:
        return x > 0
    return select(x > 0, 1, select(x < 0, -1, x if x.kind is FLOAT else 0))  # NaN stays


# By operator: its first opset, and the name of a primitive or a function of an element.
_FUNCTIONS: dict[str, tuple[int, str | Callable[[Expr], Expr]]] = {
    "Abs": (1, "abs"),
    "Neg": (1, Expr.__neg__),
    "Sign": (9, _sign),
    "Reciprocal": (1, lambda x: 1.0 / x),
    "Floor": (1, "floor"),
    "Ceil": (1, "ceil"),
    "Round": (11, "round"),
    "Sqrt": (1, "sqrt"),
    "Exp": (1, "exp"),
    "Expm1": (1, "expm1"),
    "Log": (1, "log"),
    "Log1p": (1, "log1p"),
    "Erf": (9, "erf"),
    "Sin": (7, "sin"),
    "Cos": (7, "cos"),
    "Tan": (7, "tan"),
    "Asin": (7, "asin"),
    "Acos": (7, "acos"),
    "Atan": (7, "atan"),
    "Sinh": (9, "sinh"),
    "Cosh": (9, "cosh"),
    "Tanh": (1, "tanh"),
    "Asinh": (9, "asinh"),
    "Acosh": (9, "acosh"),
    "Atanh": (9, "atanh"),
}


def _register(name: str, since: int, function: str | Callable[[Expr], Expr]) -> None:
    @operator(name, since)
    def each_element(x: Tensor) -> Tensor:
        return apply(partial(call, function) if isinstance(function, str) else function, x)


for _name, _entry in _FUNCTIONS.items():
    _register(_name, *_entry)
