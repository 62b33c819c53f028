"""Converts graphs, functions, nodes and attributes."""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, replace
from typing import Any

import onnx
from numpy.typing import NDArray

from texelrt.glsl.errors import LimitError, ModelError, UnsupportedError
from texelrt.limits import Limits
from texelrt.loading.graph import AttributeReference, Function, Graph, Node, ValueInfo, ValueType
from texelrt.loading.ordering import sort_nodes
from texelrt.loading.signatures import check_signature
from texelrt.loading.tensors import TensorReader
from texelrt.loading.value_types import as_text, read_type, read_value_info

_Attribute = onnx.AttributeProto
_ATTRIBUTE_FIELDS: dict[int, str] = {
    _Attribute.FLOAT: "f",
    _Attribute.INT: "i",
    _Attribute.STRING: "s",
    _Attribute.TENSOR: "t",
    _Attribute.GRAPH: "g",
    _Attribute.SPARSE_TENSOR: "sparse_tensor",
    _Attribute.TYPE_PROTO: "tp",
    _Attribute.FLOATS: "floats",
    _Attribute.INTS: "ints",
    _Attribute.STRINGS: "strings",
    _Attribute.TENSORS: "tensors",
    _Attribute.GRAPHS: "graphs",
    _Attribute.SPARSE_TENSORS: "sparse_tensors",
    _Attribute.TYPE_PROTOS: "type_protos",
}
_FIELD_TYPES = {field: code for code, field in _ATTRIBUTE_FIELDS.items()}
_ALL_CONSTANT_FORMS_SINCE = 12
_CONSTANT_FORMS = frozenset(onnx.defs.get_schema("Constant", _ALL_CONSTANT_FORMS_SINCE).attributes)
_LIST_FIELDS = frozenset({"floats", "ints", "strings", "tensors", "graphs", "sparse_tensors", "type_protos"})
_NEWEST_OPSETS = {"": onnx.defs.onnx_opset_version(), "ai.onnx.ml": onnx.defs.onnx_ml_opset_version()}


def read_domain(domain: str) -> str:
    return "" if domain == "ai.onnx" else as_text(domain)


def read_opsets(imports: Iterable[onnx.OperatorSetIdProto]) -> dict[str, int]:
    opsets: dict[str, int] = {}
    for entry in imports:
        domain = read_domain(entry.domain)
        if entry.version < 1 and domain in _NEWEST_OPSETS:
            raise ModelError(f"the model imports the invalid opset {entry.version} of {domain or 'ai.onnx'!r}")
        # Merged models repeat a domain, and the specification binds nodes to the highest version.
        opsets[domain] = max(entry.version, opsets.get(domain, 1))
    return opsets


@dataclass(frozen=True)
class GraphReader:
    """Reads at one place in a model: under these opsets, and this many subgraphs down."""

    tensors: TensorReader
    limits: Limits
    opsets: Mapping[str, int]
    depth: int = 0
    in_function: bool = False

    def graph(self, proto: onnx.GraphProto) -> Graph:
        inputs, outputs = tuple(map(read_value_info, proto.input)), tuple(map(read_value_info, proto.output))
        initializers = self._initializers(proto)
        for info in inputs:
            default, declared = initializers.get(info.name), info.type.dtype
            if default is not None and declared is not None and default.dtype != declared:
                raise ModelError(f"the input {info.name!r} is {declared}, but its initializer is {default.dtype}")
        return self._assemble(proto.node, inputs, outputs, initializers)

    def function(self, proto: onnx.FunctionProto) -> Function:
        reader = replace(self, opsets={**self.opsets, **read_opsets(proto.opset_import)}, in_function=True)
        inputs = tuple(ValueInfo(as_text(name), ValueType("undeclared")) for name in proto.input)
        outputs = tuple(ValueInfo(as_text(name), ValueType("undeclared")) for name in proto.output)
        defaults, _ = reader.attributes(proto.attribute_proto, f"the function {proto.name!r}")
        return Function(reader._assemble(proto.node, inputs, outputs, {}), defaults)

    def attributes(self, protos: Iterable[onnx.AttributeProto], owner: str) -> tuple[dict[str, Any], dict[str, int]]:
        """The values, and their `AttributeProto` types, by name."""
        values: dict[str, Any] = {}
        types: dict[str, int] = {}
        for proto in protos:
            name = as_text(proto.name)
            if name.startswith("__"):  # reserved for tools' own notes
                continue
            subject = f"attribute {name!r} of {owner}"
            if name in values:
                raise ModelError(f"{subject} is given twice")
            if proto.ref_attr_name:
                if not self.in_function:
                    raise ModelError(f"{subject} refers to a function's attribute, but is not in a function")
                values[name], types[name] = AttributeReference(as_text(proto.ref_attr_name)), proto.type
                continue
            field = _value_field(proto, subject)
            stored = getattr(proto, field)
            types[name] = _FIELD_TYPES[field]
            if field in ("floats", "ints"):  # a forest has millions
                values[name] = tuple(stored[:])
            elif field == "strings":
                texts = {item: as_text(item) for item in set(stored)}
                values[name] = tuple(map(texts.__getitem__, stored))
            elif field in _LIST_FIELDS:
                values[name] = tuple(self._attribute_item(item, subject) for item in stored)
            else:
                values[name] = self._attribute_item(stored, subject)
        return values, types

    def _attribute_item(self, item: object, subject: str) -> object:
        match item:
            case int() | float():
                return item
            case bytes():
                return as_text(item)
            case onnx.TensorProto():
                return self.tensors.dense(item, subject)
            case onnx.SparseTensorProto():
                return self.tensors.sparse(item, subject)
            case onnx.TypeProto():
                return read_type(item, subject)
        assert isinstance(item, onnx.GraphProto)
        if self.depth >= self.limits.depth:
            raise LimitError(f"{subject} is nested more than {self.limits.depth} deep (Limits.depth)")
        return replace(self, depth=self.depth + 1).graph(item)

    def _initializers(self, proto: onnx.GraphProto) -> dict[str, NDArray[Any]]:
        """Of several with one name the last counts, as in onnxruntime."""
        arrays = {
            as_text(dense.name): self.tensors.dense(dense, f"the initializer {dense.name!r}")
            for dense in proto.initializer
        }
        for sparse in proto.sparse_initializer:
            name = as_text(sparse.values.name)
            arrays[name] = self.tensors.sparse(sparse, f"the sparse initializer {name!r}")
        if "" in arrays:
            raise ModelError("an initializer has no name")
        return arrays

    def _assemble(
        self,
        node_protos: Iterable[onnx.NodeProto],
        inputs: tuple[ValueInfo, ...],
        outputs: tuple[ValueInfo, ...],
        initializers: dict[str, NDArray[Any]],
    ) -> Graph:
        given = _require_distinct((info.name for info in inputs), "input") | initializers.keys()
        nodes, captured = sort_nodes([self._node(proto) for proto in node_protos], given, (o.name for o in outputs))
        return Graph(nodes, inputs, outputs, initializers, captured)

    def _node(self, proto: onnx.NodeProto) -> Node:
        domain = read_domain(proto.domain)
        node = Node(
            as_text(proto.op_type),
            domain,
            self.opsets.get(domain, 1),  # like onnxruntime, forgive a vendor's domain that is not imported
            as_text(proto.name),
            tuple(map(as_text, proto.input)),
            tuple(map(as_text, proto.output)),
            {},
            as_text(proto.overload),
        )
        if not node.op_type or not node.op_type.isprintable():
            raise ModelError(f"the node {node.name!r} has the invalid operator name {node.op_type!r}")
        if domain in _NEWEST_OPSETS:
            self._check_opset(node)
        types: dict[str, int] = {}
        attributes, checked = list(proto.attribute), node
        if node.op_type == "Constant" and not domain:
            # onnxruntime takes its value before any check, so tools leave notes on it and use any form at any opset.
            attributes = [each for each in attributes if each.name in _CONSTANT_FORMS] or attributes
            checked = replace(node, opset=max(node.opset, _ALL_CONSTANT_FORMS_SINCE))
        if attributes:
            values, types = self.attributes(attributes, node.label)
            node.attributes.update(values)
        check_signature(checked, types)
        return node

    def _check_opset(self, node: Node) -> None:
        if node.domain not in self.opsets:
            raise ModelError(
                f"the model imports no opset of {node.domain or 'ai.onnx'!r}, which {node.label} needs; "
                "the file may be truncated"
            )
        if node.opset > _NEWEST_OPSETS[node.domain]:
            raise UnsupportedError(
                f"the model uses opset {node.opset} of {node.domain or 'ai.onnx'!r}, and the installed onnx "
                f"{onnx.__version__} knows only up to {_NEWEST_OPSETS[node.domain]}; upgrade onnx, or export again"
            )


def _value_field(proto: onnx.AttributeProto, subject: str) -> str:
    """The field that holds the value. The oldest files state no type, and proto3 writers leave out a zero."""
    filled = [field.name for field, _ in proto.ListFields() if field.name in _FIELD_TYPES]
    candidates = {*filled, _ATTRIBUTE_FIELDS[proto.type]} if proto.type else set(filled)
    if len(candidates) != 1:
        raise ModelError(f"{subject} {'holds a value that is not of its stated type' if filled else 'has no value'}")
    return candidates.pop()


def _require_distinct(names: Iterable[str], role: str) -> set[str]:
    seen: set[str] = set()
    for name in names:
        if not name:
            raise ModelError(f"an {role} has no name")
        if name in seen:
            raise ModelError(f"the {role} {name!r} is defined twice")
        seen.add(name)
    return seen
