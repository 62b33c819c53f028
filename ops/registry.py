"""The table of operators.

An operator is a function over lazy tensors. Inputs are positional, and None where omitted; attributes are keywords.
Its signature says what it needs:

- An input annotated `Ints`, `Int` or `Host` arrives as a tuple of ints, an int, or an array. The ints may be free
  sizes; for an array, the plan holds only for that value. An attribute of the same name fills it in older opsets.
- A tensor attribute arrives as a constant `Tensor`, a graph as a `Subgraph`, and a list as a tuple.
- A keyword `opset` gets the model's opset, and `output_count` the number of outputs that the node lists.
- `**keywords` get the other attributes of its schema.

It returns a value, or a tuple of them for several outputs. A sequence is a list, and an empty optional is None.
It raises ValueError for what is invalid; the tracer adds the node's name.
"""

from __future__ import annotations

import inspect
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from enum import Enum, auto
from functools import cache, cached_property
from importlib import import_module
from pkgutil import iter_modules
from typing import Annotated, Any, Protocol, TypeAlias, TypeVar, get_args, get_type_hints

from onnx.defs import get_schema

from texelrt.glsl.ir.kinds import Array, DType
from texelrt.glsl.ir.tensor import Tensor


class HostForm(Enum):
    """How an input that the host reads reaches its operator."""

    ARRAY = auto()
    INTS = auto()
    INT = auto()
    TENSOR = auto()  # it stays a tensor, and the operator reads its value itself


Host: TypeAlias = Annotated[Array, HostForm.ARRAY]
AlsoRead: TypeAlias = Annotated[Tensor, HostForm.TENSOR]
Ints: TypeAlias = Annotated[tuple[int, ...], HostForm.INTS]
Int: TypeAlias = Annotated[int, HostForm.INT]
Value: TypeAlias = Tensor | list[Tensor] | None

Function = TypeVar("Function", bound=Callable[..., Any])

MICROSOFT, ML = "com.microsoft", "ai.onnx.ml"


class Subgraph(Protocol):
    """A graph attribute. Calling it traces the graph once more, with what it captures already bound."""

    def __call__(self, *inputs: Value) -> list[Value]: ...

    @property
    def output_types(self) -> Sequence[tuple[DType | None, Sequence[int | str | None] | None]]:
        """Each output's declared element type and shape."""

    def inputs_behind(self, output: int) -> set[int]:
        """The positions of the inputs that an output is computed from."""


@dataclass(frozen=True)
class Operator:
    name: str
    domain: str
    since: int
    function: Callable[..., Any]
    on_host: bool  # whether NumPy computes its run-time data
    refuses: Callable[[Mapping[str, Any]], str | None] | None  # why these attributes are unsupported, if they are

    @cached_property
    def parameters(self) -> Mapping[str, inspect.Parameter]:
        named = dict(inspect.signature(self.function).parameters)
        rest = next((each for each in named.values() if each.kind is each.VAR_KEYWORD), None)
        if rest is None:
            return named
        return named | {name: rest for name in get_schema(self.name, self.domain).attributes if name not in named}

    @cached_property
    def host_inputs(self) -> dict[int, HostForm]:
        """The inputs that it needs on the host, by position."""
        hints = get_type_hints(self.function, include_extras=True)
        positional = [each.name for each in self.parameters.values() if each.kind is each.POSITIONAL_OR_KEYWORD]
        return {position: form for position, name in enumerate(positional) if (form := _form_in(hints.get(name)))}


def _form_in(hint: object) -> HostForm | None:
    """However the union around it is spelled."""
    return hint if isinstance(hint, HostForm) else next(filter(None, map(_form_in, get_args(hint))), None)


_operators: dict[tuple[str, str], list[Operator]] = {}


def operator(
    name: str,
    since: int = 1,
    *,
    domain: str = "",
    on_host: bool = False,
    refuses: Callable[[Mapping[str, Any]], str | None] | None = None,
) -> Callable[[Function], Function]:
    """Register a function as the meaning of `name` from opset `since` until a later registration."""

    def register(function: Function) -> Function:
        versions = _operators.setdefault((domain, name), [])
        versions.append(Operator(name, domain, since, function, on_host, refuses))
        versions.sort(key=lambda version: -version.since)
        return function

    return register


@cache
def operators() -> Mapping[tuple[str, str], Sequence[Operator]]:
    """By domain and name, the newest version first. Each module of this package is a family of them."""
    package = import_module("texelrt.ops")
    for module in iter_modules(package.__path__):
        import_module(f"texelrt.ops.{module.name}")
    return _operators


def find(domain: str, name: str, opset: int) -> Operator | None:
    return next((version for version in operators().get((domain, name), ()) if version.since <= opset), None)
