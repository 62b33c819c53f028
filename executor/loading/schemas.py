"""What ONNX's operator schemas give the tracer: function bodies and type constraints."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace
from functools import lru_cache
from typing import Any

import numpy as np
import onnx
from onnx.defs import OpSchema

from texelrt.glsl.errors import ModelError
from texelrt.limits import Limits
from texelrt.loading.graph import Function, Graph, Node, ValueType
from texelrt.loading.graphs import GraphReader
from texelrt.loading.signatures import find_signature
from texelrt.loading.tensors import TensorReader
from texelrt.loading.value_types import tensor_type_text
from texelrt.loading.writing import write_node, write_type

_Operator = tuple[str, str, int]  # name, domain and opset


def has_schema_body(node: Node) -> bool:
    return _body_version((node.op_type, node.domain, node.opset)) is not None


def schema_body(node: Node, input_types: Sequence[ValueType | None]) -> Function | None:
    """The body that defines `node`, or None where there is none for these attributes and types.

    The node's own attribute references must be resolved already. The body may list more inputs than the node has. An
    output that it does not compute is named "", or left off the end. It captures what the node's subgraphs capture.
    """
    operator = (node.op_type, node.domain, node.opset)
    version = _body_version(operator)
    if version is None:
        return None
    if not version[1]:
        return _build_body(operator, b"", ())
    # A body depends on which inputs and outputs are present and not on their names, so like nodes share one.
    anonymous = replace(
        node,
        name="",
        inputs=tuple(name and f"input{index}" for index, name in enumerate(node.inputs)),
        outputs=tuple(name and f"output{index}" for index, name in enumerate(node.outputs)),
    )
    types = [*input_types, *[None] * (len(node.inputs) - len(input_types))]
    try:
        written_types = tuple(write_type(value_type).SerializeToString() for value_type in types)
        return _build_body(operator, write_node(anonymous).SerializeToString(), written_types)
    except (ModelError, RuntimeError, ValueError, TypeError, IndexError, onnx.shape_inference.InferenceError) as error:
        raise ModelError(f"{node.label} is invalid: {error}") from None


def check_input_types(node: Node, dtypes: Sequence[np.dtype[Any] | None]) -> None:
    """Raises `ModelError` if the types break the schema's constraints. None is an omitted input, or not a tensor."""
    fault = _type_fault(node.op_type, node.domain, node.opset, *dtypes)
    if fault is not None:
        raise ModelError(fault)


def _schema(operator: _Operator) -> Any:
    """The `OpSchema` or None; untyped, since onnx's stubs leave out the methods for function bodies."""
    signature = find_signature(*operator)
    return signature and signature.schema


@lru_cache(maxsize=4096)
def _body_version(operator: _Operator) -> tuple[int, bool] | None:
    """The opset that the body is written in, and whether the body depends on the node."""
    schema = _schema(operator)
    if schema is None:
        return None
    versions = [(version, False) for version in schema.function_opset_versions]
    versions += [(version, True) for version in schema.context_dependent_function_opset_versions]
    # Some bodies are written only in an opset later than their operator's: Relu-14's in 18.
    return max((entry for entry in versions if entry[0] <= operator[2]), default=min(versions, default=None))


@lru_cache(maxsize=1024)
def _build_body(operator: _Operator, written_node: bytes, written_types: tuple[bytes, ...]) -> Function | None:
    schema, version = _schema(operator), _body_version(operator)
    assert version is not None
    opset, depends_on_node = version
    if depends_on_node:
        data = schema.get_context_dependent_function_with_opset_version(opset, written_node, list(written_types))
    else:
        data = schema.get_function_with_opset_version(opset)
    proto = onnx.FunctionProto.FromString(data)
    if not proto.node or not proto.output:
        return None
    limits = Limits()
    reader = GraphReader(TensorReader(limits), limits, {"": onnx.defs.onnx_opset_version(), operator[1]: opset})
    stated = (attribute.default_value for attribute in schema.attributes.values())
    defaults, _ = reader.attributes((default for default in stated if default.type), operator[0])
    return Function(_without_absent_outputs(reader.function(proto).body), defaults)


def _without_absent_outputs(body: Graph) -> Graph:
    """A body lists every output of its schema, but computes only those that the node asks for."""
    outputs = [replace(info, name="") if info.name in body.captured else info for info in body.outputs]
    while outputs and not outputs[-1].name:
        outputs.pop()
    return replace(body, outputs=tuple(outputs), captured=body.captured - {info.name for info in body.outputs})


@lru_cache(maxsize=8192)
def _type_fault(op_type: str, domain: str, opset: int, *dtypes: np.dtype[Any] | None) -> str | None:
    schema = _schema((op_type, domain, opset))
    if schema is None or not schema.inputs:
        return None
    parameters = schema.inputs
    bound: dict[str, tuple[int, str]] = {}
    for index, dtype in enumerate(dtypes):
        if dtype is None:
            continue
        parameter, found = parameters[min(index, len(parameters) - 1)], tensor_type_text(dtype)
        if dtype.hasobject and all(each.startswith("map(") for each in parameter.types):
            continue  # a map travels in a tensor of objects
        if found not in parameter.types:
            allowed = ", ".join(sorted(parameter.types))
            return f"input {index} ({parameter.name}) is {found}, and opset {opset} allows only {allowed}"
        if parameter.is_homogeneous or parameter.option != OpSchema.FormalParameterOption.Variadic:
            first, expected = bound.setdefault(parameter.type_str, (index, found))
            if found != expected:
                return f"inputs {first} and {index} must have the same type, but are {expected} and {found}"
    return None
