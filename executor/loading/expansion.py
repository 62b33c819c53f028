"""Measures what a model becomes once its functions are expanded, without expanding them."""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from typing import NamedTuple

from texelrt.glsl.errors import LimitError, ModelError
from texelrt.limits import Limits
from texelrt.loading.graph import Graph, Model, Node
from texelrt.loading.ordering import dependencies_first, subgraphs

_FunctionKey = tuple[str, str, str]


class _Extent(NamedTuple):
    nodes: int
    depth: int


def check_expansion(model: Model, limits: Limits) -> None:
    """Refuses recursive functions, calls with too many arguments, and a model that is too large or too deep."""
    graphs = {key: (function.body, *subgraphs(function.defaults)) for key, function in model.functions.items()}
    extents: dict[_FunctionKey, _Extent] = {}

    def callees(key: _FunctionKey) -> Iterator[_FunctionKey]:
        return (callee for callee in map(_key, _all_nodes(graphs[key])) if callee in graphs)

    def measure(siblings: Iterable[Graph]) -> _Extent:
        nodes = depth = 0
        for graph in siblings:
            nodes += len(graph.nodes)
            for node in graph.nodes:
                inner = [measure([subgraph]) for subgraph in subgraphs(node.attributes)]
                if _key(node) in extents:
                    _check_call(node, model.functions[_key(node)].body)
                    inner.append(extents[_key(node)])
                for extent in inner:
                    nodes, depth = nodes + extent.nodes, max(depth, extent.depth + 1)
        return _Extent(min(nodes, limits.nodes + 1), depth)

    for key in dependencies_first(graphs, callees, lambda key: f"the function {key[1]!r} is recursive"):
        extents[key] = measure(graphs[key])
    total = measure([model.graph])
    check_node_count(total.nodes, limits)
    if total.depth > limits.depth:
        raise LimitError(
            f"subgraphs and functions are nested {total.depth} deep, over the limit of {limits.depth} (Limits.depth)"
        )


def check_node_count(count: int, limits: Limits) -> None:
    if count > limits.nodes:
        raise LimitError(f"the model has more than {limits.nodes:,} nodes with its functions expanded (Limits.nodes)")


def _key(node: Node) -> _FunctionKey:
    return node.domain, node.op_type, node.overload


def _all_nodes(graphs: Iterable[Graph]) -> Iterator[Node]:
    for graph in graphs:
        for node in graph.nodes:
            yield node
            yield from _all_nodes(subgraphs(node.attributes))


def _check_call(node: Node, body: Graph) -> None:
    if len(node.inputs) > len(body.inputs) or len(node.outputs) > len(body.outputs):
        raise ModelError(
            f"{node.label} has {len(node.inputs)} inputs and {len(node.outputs)} outputs, "
            f"but its function has {len(body.inputs)} and {len(body.outputs)}"
        )
