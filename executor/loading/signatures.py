"""Holds a node's attributes, inputs and outputs against its operator's schema."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass
from functools import lru_cache

import onnx
from onnx.defs import OpSchema

from texelrt.glsl.errors import ModelError
from texelrt.loading.graph import Node

_Option = OpSchema.FormalParameterOption


@dataclass(frozen=True)
class Signature:
    """A schema's facts as Python values, since each look at an `OpSchema` builds them anew."""

    schema: OpSchema
    attribute_types: dict[str, int]
    required_attributes: tuple[str, ...]
    input_counts: range
    output_counts: range
    input_names: tuple[str, ...]
    optional_inputs: frozenset[int]


@lru_cache(maxsize=4096)
def find_signature(op_type: str, domain: str, opset: int) -> Signature | None:
    try:
        schema = onnx.defs.get_schema(op_type, opset, domain)
    except (onnx.defs.SchemaError, TypeError):  # TypeError: an opset that does not fit a C int
        return None
    attributes = schema.attributes
    return Signature(
        schema,
        {name: attribute.type.value for name, attribute in attributes.items()},  # type: ignore[attr-defined]
        tuple(name for name, attribute in attributes.items() if attribute.required),
        range(schema.min_input, schema.max_input + 1),
        range(schema.min_output, schema.max_output + 1),
        tuple(parameter.name for parameter in schema.inputs),
        frozenset(index for index, parameter in enumerate(schema.inputs) if parameter.option == _Option.Optional),
    )


def check_signature(node: Node, attribute_types: Mapping[str, int]) -> None:
    """An operator without a schema passes: whether it can run is the registry's question."""
    signature = find_signature(node.op_type, node.domain, node.opset)
    if signature is None:
        return
    for name, found in attribute_types.items():
        expected = signature.attribute_types.get(name)
        if expected is None:
            raise ModelError(f"{node.label} has the attribute {name!r}, which is unknown at opset {node.opset}")
        if found not in (expected, onnx.AttributeProto.UNDEFINED):  # a reference need not state its type
            raise ModelError(
                f"{node.label}: attribute {name!r} must be {_type_name(expected)}, not {_type_name(found)}"
            )
    for name in signature.required_attributes:
        if name not in attribute_types:
            raise ModelError(f"{node.label} lacks the required attribute {name!r}")
    _check_count(node, len(node.inputs), signature.input_counts, "inputs")
    _check_count(node, len(node.outputs), signature.output_counts, "outputs")
    for index, name in enumerate(node.inputs):
        if not name and index not in signature.optional_inputs:
            formal_name = signature.input_names[min(index, len(signature.input_names) - 1)]
            raise ModelError(f"{node.label} omits its required input {index} ({formal_name})")


def _check_count(node: Node, count: int, allowed: range, what: str) -> None:
    if count not in allowed:
        least, most = allowed[0], allowed[-1]
        expected = str(least) if least == most else f"at least {least}" if most >= 2**31 - 1 else f"{least} to {most}"
        raise ModelError(f"{node.label} has {count} {what}, but takes {expected} at opset {node.opset}")


def _type_name(code: int) -> str:
    return next(name for name, value in onnx.AttributeProto.AttributeType.items() if value == code)
