"""Finds, before anything runs, every node that texelrt cannot compute."""

from __future__ import annotations

from collections.abc import Iterator

from texelrt.glsl.errors import UnsupportedError
from texelrt.loading.graph import AttributeReference, Graph, Model, Node
from texelrt.loading.schemas import has_schema_body
from texelrt.ops.registry import find

IGNORED_ATTRIBUTES = frozenset({"consumed_inputs"})  # a hint to allocators in the first opsets

# What onnxruntime writes to `optimized_model_filepath` can suit only the machine and provider that wrote it.
_FOR_ONE_MACHINE = {
    "com.microsoft.nchwc": "in its blocked layout for one kind of CPU",
    "com.ms.internal.nhwc": "in the layout of one execution provider",
}
_SAVE_AGAIN = (
    "Use the original model, or save it again from that with "
    "`SessionOptions.graph_optimization_level = GraphOptimizationLevel.ORT_ENABLE_BASIC`"
)


def all_nodes(model: Model) -> Iterator[Node]:
    """The nodes of the graph, its subgraphs, and the functions that they call."""
    pending, called = [model.graph], set()
    while pending:
        for node in pending.pop().nodes:
            yield node
            pending += [value for value in node.attributes.values() if isinstance(value, Graph)]
            key = (node.domain, node.op_type, node.overload)
            if key in model.functions and key not in called and find(node.domain, node.op_type, node.opset) is None:
                called.add(key)
                pending.append(model.functions[key].body)


def why_unsupported(node: Node, model: Model) -> str | None:
    operator = find(node.domain, node.op_type, node.opset)
    if operator is None:
        if (node.domain, node.op_type, node.overload) in model.functions or has_schema_body(node):
            return None
        if node.domain in _FOR_ONE_MACHINE:
            return f"onnxruntime saved the model {_FOR_ONE_MACHINE[node.domain]} ({node.domain}). {_SAVE_AGAIN}"
        if (node.domain, node.op_type) == ("com.microsoft", "EPContext"):
            return "it holds code that onnxruntime compiled for one execution provider. Use the original model"
        return f"{node.domain or 'ai.onnx'}.{node.op_type} of opset {node.opset} is not implemented"
    unknown = sorted(node.attributes.keys() - operator.parameters.keys() - IGNORED_ATTRIBUTES)
    if unknown:
        return f"its attribute {unknown[0]!r} is not implemented"
    known = {name: value for name, value in node.attributes.items() if not isinstance(value, AttributeReference)}
    return operator.refuses(known) if operator.refuses else None


def unsupported_nodes(model: Model) -> list[tuple[Node, str]]:
    return [(node, reason) for node in all_nodes(model) if (reason := why_unsupported(node, model))]


def require_support(model: Model) -> None:
    found = unsupported_nodes(model)
    for node, reason in found:
        if node.domain in _FOR_ONE_MACHINE:  # one cause for hundreds of nodes
            raise UnsupportedError(f"{node.label}: {reason}")
    lines = [f"\n  {node.label}: {reason}" for node, reason in found]
    if lines:
        raise UnsupportedError(f"the model has {len(lines)} unsupported node{'s' * (len(lines) > 1)}:{''.join(lines)}")
