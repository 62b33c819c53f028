"""Keeps drivers from rewriting float arithmetic across the operators of a model.

Drivers take floats for real numbers: they regroup (1 - p) + 1e-8, fuse a product into a sum, and fold x - x and x * 0.
So a value that passes from one tensor's body into another's arithmetic is sealed (`lib/seals.glsl`), unless it is of a
form that no rewriting can harm. The formula within one body, and the sums of products and reductions, stay free.
"""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from enum import Enum, auto

from texelrt.glsl.ir.algebra import call
from texelrt.glsl.ir.expr import Expr, node
from texelrt.glsl.ir.kinds import FLOAT
from texelrt.glsl.ir.tensor import Tensor

_MILD = 1e18  # two literals within this and its reciprocal merge into a normal float

_SUMS = frozenset({"add", "sub"})
_QUOTIENTS = frozenset({"div", "whole_div", "floor_div", "trunc_div"})
_ARITHMETIC = _SUMS | _QUOTIENTS | {"mul"}
_PASSING = frozenset({"neg", "abs", "min", "max", "select"})  # they round nothing; whoever reads them seals
_BOUNDED = frozenset({"sigmoid", "tanh", "erf"})  # their functions start from the magnitude, and saturate


class _Form(Enum):
    """What a driver sees of a value. Those from PRODUCT to BIASED are inexact in their last bits in any order."""

    STORED = auto()  # nothing
    LITERAL = auto()
    PRODUCT = auto()  # the result of a tuned kernel
    SCALED = auto()  # that times a factor
    BOUNDED = auto()
    BIASED = auto()  # a product plus a stored term, or a bounded function plus 1
    SUM = auto()
    OTHER = auto()


def sealed_bodies(members: Sequence[Tensor]) -> dict[Tensor, Expr]:
    """The bodies of tensors that one shader computes, given in order, with their seals."""
    forms: dict[Tensor, _Form] = {}
    bodies: dict[Tensor, Expr] = {}
    for tensor in members:
        if tensor.body is None:
            forms[tensor] = _Form.PRODUCT
        else:
            bodies[tensor], forms[tensor] = _sealed_body(tensor, forms)
    return bodies


def _sealed_body(tensor: Tensor, members: Mapping[Tensor, _Form]) -> tuple[Expr, _Form]:
    forms: dict[Expr, _Form] = {}
    results: dict[Expr, Expr] = {}
    for item in tensor.nodes:
        results[item] = item
        if not item.loads:
            forms[item] = _Form.LITERAL if item.op == "const" else _Form.OTHER
            continue
        seen = [forms[arg] for arg in item.args]
        forms[item] = members.get(item.value, _Form.STORED) if item.op == "load" else _form(item, seen)
        seals = [_seal(item, at, seen) for at in range(len(item.args))]
        args = tuple(call(seal, results[arg]) if seal else results[arg] for seal, arg in zip(seals, item.args))
        if args != item.args:
            results[item] = node(item.op, item.kind, args, item.value, (item.lo, item.hi))
    root = tensor.nodes[-1]
    return results[root], forms[root]


def _form(item: Expr, args: Sequence[_Form]) -> _Form:
    op, forms = item.op, set(args)
    if op in _BOUNDED:
        return _Form.BOUNDED
    if op == "select" and set(args[1:]) == {_Form.STORED}:
        return _Form.STORED
    if op in _PASSING:
        return _Form.SUM if _Form.SUM in forms else _Form.OTHER
    if op == "add" and (_is_bias(forms) or (_Form.BOUNDED in forms and _has_literal(item, 1))):
        return _Form.BIASED
    if op in _SUMS:
        return _Form.SUM
    if op == "mul" and _has_literal(item, 0.5) and forms & {_Form.BIASED, _Form.SUM}:
        return _Form.BIASED if _Form.BIASED in forms else _Form.SUM
    scales = op == "mul" or (op in _QUOTIENTS and args[0] is _Form.PRODUCT)
    return _Form.SCALED if scales and forms - {_Form.STORED, _Form.LITERAL} == {_Form.PRODUCT} else _Form.OTHER


def _seal(item: Expr, at: int, forms: Sequence[_Form]) -> str | None:
    """The primitive that an argument has to pass through, if any."""
    op, arg, form = item.op, item.args[at], forms[at]
    if arg.kind is not FLOAT or op in _PASSING or op in _BOUNDED:
        return None
    if arg.op == "const":
        return "sealed" if op in _ARITHMETIC and not 1 / _MILD <= abs(arg.value) <= _MILD else None
    if arg.op != "load":
        return None
    if op == "reduce" and item.value in _PASSING:
        return None
    if item.loops or op == "reduce":
        return "sealed" if form is _Form.SUM else None
    if at == 1 and (op == "sub" or op in _QUOTIENTS) and forms[0] is not _Form.LITERAL:
        return "sealed_apart"  # it may be the first argument again, through other views
    return None if _is_harmless(item, at, forms) else "sealed"


def _is_harmless(item: Expr, at: int, forms: Sequence[_Form]) -> bool:
    op, form = item.op, forms[at]
    if form is _Form.STORED or (op == "mul" and _has_literal(item, 0.5)):
        return True
    if op in _SUMS:
        return form is _Form.BOUNDED or (op == "add" and _is_bias(set(forms)))
    scales = op == "mul" or (op in _QUOTIENTS and at == 0) or op in ("less", "less_equal")
    return scales and form in (_Form.PRODUCT, _Form.BOUNDED, _Form.BIASED)


def _is_bias(forms: set[_Form]) -> bool:
    return forms in ({_Form.PRODUCT, _Form.STORED}, {_Form.SCALED, _Form.STORED})


def _has_literal(item: Expr, value: float) -> bool:
    return any(arg.op == "const" and arg.value == value for arg in item.args)
