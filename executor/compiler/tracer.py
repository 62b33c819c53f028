"""Walks a graph once for given input shapes, calling each operator on lazy tensors."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np

from texelrt.compiler.diagnosis import diagnose
from texelrt.compiler.residents import Residents
from texelrt.glsl.errors import LimitError, ModelError, TexelError, UnsupportedError, error_at, has_origin
from texelrt.glsl.ir.kinds import Array, DType
from texelrt.glsl.ir.sizes import is_free
from texelrt.glsl.ir.tensor import Tensor, constant, weight
from texelrt.glsl.ir.tracing import Trace
from texelrt.limits import Limits
from texelrt.loading.graph import AttributeReference, Function, Graph, Model, Node, ValueType
from texelrt.loading.schemas import check_input_types, schema_body
from texelrt.loading.support import IGNORED_ATTRIBUTES, why_unsupported
from texelrt.ops.registry import HostForm, Operator, Value, find

_SMALL = 64  # constants up to this size are known by their contents, so equal ones share their folding


class Constants:
    """A model's arrays as tensors. It outlives traces, so that each of them finds the same weights."""

    def __init__(self) -> None:
        self._tensors: dict[int, tuple[Array, Tensor]] = {}

    def tensor(self, array: Array, name: str) -> Tensor:
        found = self._tensors.get(id(array))
        if found is None:
            tensor = constant(array) if array.size <= _SMALL else weight(array)
            tensor.origin = tensor.origin if array.size <= _SMALL else name
            found = self._tensors[id(array)] = array, tensor
        return found[1]

    def holds(self, tensor: Tensor) -> bool:
        """Whether it is one of the model's own arrays, and no small one."""
        return self._tensors.get(id(tensor.array), (None, None))[1] is tensor


@dataclass(eq=False)
class _Frame:
    """One walk of one graph."""

    values: dict[str, Value]  # those that are still to be read
    outer: _Frame | None  # whose names it may capture
    attributes: Mapping[str, Any]  # of the function call that it is in
    label: str  # of that call

    def lookup(self, name: str) -> Value:
        frame: _Frame | None = self
        while frame is not None and name not in frame.values:
            frame = frame.outer
        return None if frame is None else frame.values[name]


@dataclass(frozen=True)
class _Subgraph:
    walk: Callable[[Sequence[Value]], list[Value]]
    graph: Graph

    def __call__(self, *inputs: Value) -> list[Value]:
        if len(inputs) != len(self.graph.inputs):
            raise ValueError(f"its subgraph takes {len(self.graph.inputs)} inputs and is given {len(inputs)}")
        return self.walk(inputs)

    @property
    def output_types(self) -> Sequence[tuple[DType | None, Sequence[int | str | None] | None]]:
        return [(info.type.dtype, info.type.shape) for info in self.graph.outputs]

    def inputs_behind(self, output: int) -> set[int]:
        read = _last_readers(self.graph, [self.graph.outputs[output].name])[1]
        return {position for position, info in enumerate(self.graph.inputs) if info.name in read}


def _names_read(node: Node) -> Iterator[str]:
    yield from node.inputs
    for value in node.attributes.values():
        if isinstance(value, Graph):
            yield from value.captured


def _last_readers(graph: Graph, outputs: Sequence[str]) -> tuple[list[int], dict[str, int]]:
    """The positions of the nodes that `outputs` need, and for each name that of the last to read it."""
    last_reader = dict.fromkeys(outputs, len(graph.nodes))
    needed = []
    for position in reversed(range(len(graph.nodes))):
        node = graph.nodes[position]
        if any(name and name in last_reader for name in node.outputs):
            needed.append(position)
            for name in _names_read(node):
                last_reader.setdefault(name, position)
    return needed[::-1], last_reader


@dataclass
class Tracer:
    """`invalid` is the error for operands that do not fit their operator: the model's fault, or else the feeds'."""

    model: Model
    constants: Constants
    trace: Trace
    limits: Limits
    invalid: type[TexelError] = ModelError
    residents: Residents = field(default_factory=Residents)  # it is told what the nodes still to be traced will read
    _depth: int = 0
    _nodes_traced: int = 0

    def run(self, feeds: Mapping[str, Value], outputs: Sequence[str]) -> list[Value]:
        """`outputs` may name any value of the graph. Nodes that they do not need are skipped."""
        with self.trace.active():
            return self._walk(self.model.graph, _Frame(dict(feeds), None, {}, ""), outputs)

    def _walk(self, graph: Graph, frame: _Frame, outputs: Sequence[str]) -> list[Value]:
        if self._depth > self.limits.depth:
            raise LimitError(f"subgraphs and functions nest deeper than the limit of {self.limits.depth} (depth)")
        needed, last_reader = _last_readers(graph, outputs)
        values = frame.values = {name: value for name, value in frame.values.items() if name in last_reader}
        for name, array in graph.initializers.items():
            if name in last_reader and name not in values:
                values[name] = self.constants.tensor(array, f"initializer {name!r}")
        self._depth += 1
        outer_origin, residents, depth = self.trace.origin, self.residents, self._depth
        for name, value in values.items():
            residents.begin((depth, name), value)
        try:
            for position in needed:
                node = graph.nodes[position]
                for name, value in zip(node.outputs, self._node(node, frame)):
                    if name and name in last_reader:
                        values[name] = value
                        residents.begin((depth, name), value)
                for name in _names_read(node):
                    if last_reader[name] == position:
                        values.pop(name, None)
                        residents.end((depth, name))
        finally:
            for name in values:
                residents.end((depth, name))
            self._depth -= 1
            self.trace.origin = outer_origin
        return [frame.lookup(name) for name in outputs]

    def _node(self, node: Node, frame: _Frame) -> Sequence[Value]:
        self._nodes_traced += 1
        if self._nodes_traced > self.limits.nodes:
            raise LimitError(
                f"with loops and functions expanded, the model passes the limit of {self.limits.nodes} nodes"
            )
        label = self.trace.origin = f"{node.label} in {frame.label}" if frame.label else node.label
        inputs = [frame.lookup(name) for name in node.inputs]
        if any(isinstance(value, AttributeReference) for value in node.attributes.values()):
            node = replace(node, attributes=_resolved(node.attributes, frame.attributes))
        operator = find(node.domain, node.op_type, node.opset)

        def failure(kind: type[TexelError], message: str) -> TexelError:
            shapes = f"; its inputs are {', '.join(map(_shape_text, inputs))}" if inputs else ""
            return error_at(label, kind, message + shapes)

        try:
            check_input_types(node, [value.dtype if isinstance(value, Tensor) else None for value in inputs])
            reason = why_unsupported(node, self.model) if frame.label else None
            if reason is not None:
                raise UnsupportedError(reason)
            results = (
                self._call(operator, node, inputs, frame) if operator else self._expand(node, inputs, frame, label)
            )
            if any(node.outputs[len(results) :]):
                raise UnsupportedError(f"its output {len(results)} is not implemented")
        except TexelError as error:
            if has_origin(error):
                raise
            raise failure(type(error), str(error)) from error.__cause__
        except ValueError as error:
            raise failure(self.invalid, str(error)) from error
        except (ArithmeticError, AssertionError, AttributeError, LookupError, TypeError) as error:
            raise failure(self.invalid, diagnose(error, node, operator)) from error
        except (MemoryError, RecursionError) as error:
            lacking = "memory" if isinstance(error, MemoryError) else "stack"
            raise failure(LimitError, f"the host has not enough {lacking} for it") from error
        return results

    def _call(self, operator: Operator, node: Node, inputs: list[Value], frame: _Frame) -> Sequence[Value]:
        arguments: list[Any] = list(inputs)
        while arguments and not node.inputs[len(arguments) - 1]:
            arguments.pop()
        for position, form in operator.host_inputs.items():
            if form is not HostForm.TENSOR and position < len(arguments) and arguments[position] is not None:
                arguments[position] = self._host_input(arguments[position], form)
        keywords = {name: self._attribute(value, frame) for name, value in node.attributes.items()}
        for name in IGNORED_ATTRIBUTES:
            keywords.pop(name, None)
        if "opset" in operator.parameters:
            keywords.setdefault("opset", node.opset)  # QLinearSoftmax has an attribute of this name
        if "output_count" in operator.parameters:
            keywords["output_count"] = len(node.outputs)
        result = operator.function(*arguments, **keywords)
        return result if isinstance(result, tuple) else (result,)

    def _host_input(self, tensor: Tensor, form: HostForm) -> Any:
        if form is HostForm.ARRAY:
            return self.trace.read(tensor)
        sizes = self.trace.read_sizes(tensor)
        if form is HostForm.INT and len(sizes) != 1:
            raise ValueError(f"it takes one number where it is given {len(sizes)}")
        return sizes if form is HostForm.INTS else sizes[0]

    def _attribute(self, value: Any, frame: _Frame) -> Any:
        if isinstance(value, np.ndarray):
            return self.constants.tensor(value, self.trace.origin)
        if not isinstance(value, Graph):
            return value

        def walk(inputs: Sequence[Value]) -> list[Value]:
            inner = _Frame(
                {info.name: x for info, x in zip(value.inputs, inputs)}, frame, frame.attributes, frame.label
            )
            return self._walk(value, inner, [info.name for info in value.outputs])

        return _Subgraph(walk, value)

    def _expand(self, node: Node, inputs: list[Value], frame: _Frame, label: str) -> Sequence[Value]:
        function: Function | None = self.model.functions.get((node.domain, node.op_type, node.overload))
        function = function or schema_body(node, [_type_of(value) for value in inputs])
        if function is None:
            raise UnsupportedError("it is not implemented for these attributes and types")
        body = function.body
        values: dict[str, Value] = dict.fromkeys(info.name for info in body.inputs)
        values.update(zip(values, inputs))
        inner = _Frame(values, frame, {**function.defaults, **node.attributes}, frame.label or label)
        return self._walk(body, inner, [info.name if name else "" for info, name in zip(body.outputs, node.outputs)])


def _resolved(attributes: Mapping[str, Any], of_caller: Mapping[str, Any]) -> dict[str, Any]:
    """A reference to an attribute that the caller left out leaves this one out too."""
    return {
        name: of_caller[value.name] if isinstance(value, AttributeReference) else value
        for name, value in attributes.items()
        if not isinstance(value, AttributeReference) or value.name in of_caller
    }


def _shape_text(value: Value) -> str:
    if isinstance(value, list):
        return f"a sequence of {len(value)}"
    return "none" if value is None else f"[{', '.join(map(str, value.shape))}]"


def _type_of(value: Value) -> ValueType | None:
    if isinstance(value, list):
        return ValueType("sequence", element=ValueType("tensor", value[0].dtype if value else np.dtype(np.float32)))
    return (
        None
        if value is None
        else ValueType("tensor", value.dtype, tuple(None if is_free(size) else size for size in value.shape))
    )
