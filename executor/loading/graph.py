"""A loaded model as plain data, with no protobuf left in it."""

from __future__ import annotations

from dataclasses import dataclass, field
from typing import Any, Literal

import numpy as np
from numpy.typing import NDArray

Dimension = int | str | None
"""A declared size: fixed, named, or unknown."""


@dataclass(frozen=True)
class ValueType:
    """A declared type. `dtype` and `shape` describe a tensor, and `element` what a sequence or optional holds."""

    kind: Literal["tensor", "sequence", "optional", "other", "undeclared"]
    dtype: np.dtype[Any] | None = None
    shape: tuple[Dimension, ...] | None = None
    element: ValueType | None = None
    text: str = ""  # as onnxruntime prints it: "tensor(float)", "seq(tensor(int64))"
    entries: tuple[np.dtype[Any], np.dtype[Any]] | None = None  # the types of a map's keys and values


@dataclass(frozen=True)
class ValueInfo:
    name: str
    type: ValueType


@dataclass(frozen=True)
class AttributeReference:
    """In a function's body, an attribute that takes its value from the calling node."""

    name: str


@dataclass(frozen=True, eq=False)
class Node:
    """One operator call. An omitted input or output is "".

    Attribute values are int, float, str, arrays, `Graph`, `ValueType`, `AttributeReference`, or tuples of these.
    """

    op_type: str
    domain: str  # "" for the default domain
    opset: int
    name: str
    inputs: tuple[str, ...]
    outputs: tuple[str, ...]
    attributes: dict[str, Any]
    overload: str = ""

    @property
    def label(self) -> str:
        """How messages name this node."""
        return f"{self.op_type} node {self.name or next(filter(None, self.outputs), '')!r}"


@dataclass(frozen=True, eq=False)
class Graph:
    """Nodes in an order in which they can run. An input that is also an initializer has that as its default."""

    nodes: tuple[Node, ...]
    inputs: tuple[ValueInfo, ...]
    outputs: tuple[ValueInfo, ...]
    initializers: dict[str, NDArray[Any]]
    captured: frozenset[str] = frozenset()  # names read from enclosing graphs, at any depth


@dataclass(frozen=True, eq=False)
class Function:
    """A model's own function or a schema's body."""

    body: Graph
    defaults: dict[str, Any]


@dataclass(frozen=True)
class ModelMetadata:
    """What `InferenceSession.get_modelmeta` returns, with onnxruntime's field names."""

    producer_name: str = ""
    graph_name: str = ""
    domain: str = ""
    description: str = ""
    graph_description: str = ""
    version: int = 0
    custom_metadata_map: dict[str, str] = field(default_factory=dict)


@dataclass(frozen=True, eq=False)
class Model:
    graph: Graph
    functions: dict[tuple[str, str, str], Function]  # by domain, name and overload
    metadata: ModelMetadata
    ir_version: int
