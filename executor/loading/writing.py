"""Plain data back to protobuf, which is what ONNX's builders of function bodies read."""

from __future__ import annotations

from typing import Any

import numpy as np
import onnx
from onnx import helper, numpy_helper

from texelrt.loading.graph import AttributeReference, Graph, Node, ValueType
from texelrt.loading.signatures import find_signature
from texelrt.loading.value_types import ELEMENT_TYPES


def write_type(value_type: ValueType | None) -> onnx.TypeProto:
    match value_type:
        case ValueType(kind="tensor", dtype=dtype, shape=shape):
            return helper.make_tensor_type_proto(0 if dtype is None else ELEMENT_TYPES[dtype], shape)
        case ValueType(kind="sequence", element=element):
            return helper.make_sequence_type_proto(write_type(element))
        case ValueType(kind="optional", element=element):
            return helper.make_optional_type_proto(write_type(element))
    return onnx.TypeProto()


def write_node(node: Node) -> onnx.NodeProto:
    proto = helper.make_node(node.op_type, node.inputs, node.outputs, node.name, domain=node.domain)
    signature = find_signature(node.op_type, node.domain, node.opset)
    for name, value in sorted(node.attributes.items()):
        # The type of an empty list cannot be told from its value.
        stated: Any = signature.attribute_types.get(name) if signature else None
        if isinstance(value, AttributeReference):
            proto.attribute.add(name=name, ref_attr_name=value.name, type=stated)
        elif stated == onnx.AttributeProto.FLOAT:
            proto.attribute.add(name=name, f=value, type=stated)
        else:
            proto.attribute.append(helper.make_attribute(name, _write_value(value), attr_type=stated))
    return proto


def _write_value(value: object) -> object:
    match value:
        case tuple():
            return [_write_value(item) for item in value]
        case np.ndarray():
            return numpy_helper.from_array(value)
        case ValueType():
            return write_type(value)
        case Graph():
            return helper.make_graph(
                [write_node(node) for node in value.nodes],
                "subgraph",
                [helper.make_value_info(info.name, write_type(info.type)) for info in value.inputs],
                [helper.make_value_info(info.name, write_type(info.type)) for info in value.outputs],
                [numpy_helper.from_array(array, name) for name, array in value.initializers.items()],
            )
    return value
