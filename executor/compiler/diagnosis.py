"""Says what is wrong with a node whose operator failed with one of Python's own errors, such as a bare KeyError.

Operators check what is particular to them. Those that have no ONNX schema learn here what a schema would have said.
"""

from __future__ import annotations

import reprlib
from collections.abc import Iterator
from inspect import Parameter
from types import NoneType, UnionType
from typing import Any, Union, get_args, get_origin, get_type_hints

from texelrt.loading.graph import Node
from texelrt.ops.registry import Operator

_FILLED_BY_TRACER = ("opset", "output_count")


def diagnose(error: Exception, node: Node, operator: Operator | None) -> str:
    misfit = next(_misfits(node, operator), None) if operator else None
    if misfit is not None:
        return misfit
    plain = {name: value for name, value in node.attributes.items() if isinstance(value, int | float | str | tuple)}
    if isinstance(error, KeyError) and error.args:
        suspects = [
            name for name, value in plain.items() if type(value) is type(error.args[0]) and (value,) == error.args
        ]
        if suspects:
            return f"its attribute {' or '.join(map(repr, suspects))} cannot be {error.args[0]!r}"
    if "NoneType" in str(error) and "" in node.inputs:
        cause = f"it needs one of the inputs that it omits, {[at for at, name in enumerate(node.inputs) if not name]}"
    elif isinstance(error, IndexError):
        cause = "an input has too few axes, or an attribute too few values"
    elif isinstance(error, ZeroDivisionError):
        cause = "its attributes and shapes give a size of 0 to divide by"
    else:
        cause = f"its inputs or attributes are invalid ({type(error).__name__}: {error})"
    listed = ", ".join(f"{name}={reprlib.repr(value)}" for name, value in plain.items())
    return f"{cause}; its attributes are {listed}" if listed else cause


def _misfits(node: Node, operator: Operator) -> Iterator[str]:
    """Between the node and the signature of the operator's function."""
    parameters, hints = operator.parameters.values(), get_type_hints(operator.function)
    inputs = [each for each in parameters if each.kind is Parameter.POSITIONAL_OR_KEYWORD]
    for position, each in enumerate(inputs):
        is_given = any(node.inputs[position : position + 1]) or each.name in node.attributes
        if not is_given and each.default is each.empty and NoneType not in _alternatives(hints.get(each.name)):
            yield f"it omits its required input {position} ({each.name})"
    if any(node.inputs[len(inputs) :]) and not any(each.kind is Parameter.VAR_POSITIONAL for each in parameters):
        yield f"it has {len(node.inputs)} inputs, but takes at most {len(inputs)}"
    for each in parameters:
        if each.kind is not Parameter.KEYWORD_ONLY or each.name in _FILLED_BY_TRACER:
            continue
        if each.name not in node.attributes:
            if each.default is each.empty:
                yield f"it lacks the required attribute {each.name!r}"
            continue
        value, wanted = node.attributes[each.name], set(map(_form, _alternatives(hints.get(each.name))))
        if _form(type(value)) not in wanted and (forms := sorted(wanted - {""})):
            yield f"its attribute {each.name!r} must be {' or '.join(forms)}, not {reprlib.repr(value)}"


def _alternatives(hint: Any) -> tuple[Any, ...]:
    return get_args(hint) if get_origin(hint) in (Union, UnionType) else (hint,)


def _form(hint: Any) -> str:
    """A type annotation in words, or "" for what is neither a number, a string nor a list."""
    kind = get_origin(hint) or hint
    if kind in (int, float, str):
        return "a string" if kind is str else "a number"
    return "a list" if isinstance(kind, type) and issubclass(tuple, kind) and kind is not object else ""
