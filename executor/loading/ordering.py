"""Which names a graph defines and reads, and an order in which its nodes can run."""

from __future__ import annotations

from collections.abc import Callable, Hashable, Iterable, Iterator, Mapping, Sequence
from typing import Any, TypeVar

from texelrt.glsl.errors import ModelError
from texelrt.loading.graph import Graph, Node

Item = TypeVar("Item", bound=Hashable)


def subgraphs(attributes: Mapping[str, Any]) -> Iterator[Graph]:
    for value in attributes.values():
        if isinstance(value, Graph):
            yield value
        elif isinstance(value, tuple) and value and isinstance(value[0], Graph):
            yield from value


def dependencies_first(
    items: Iterable[Item], needs: Callable[[Item], Iterable[Item]], describe_cycle: Callable[[Item], str]
) -> list[Item]:
    """A depth-first order, without recursion and in linear time. Items already in order stay in it."""
    order: list[Item] = []
    finished: dict[Item, bool] = {}
    for root in items:
        if root in finished:
            continue
        finished[root] = False
        stack = [(root, iter(needs(root)))]
        while stack:
            item, remaining = stack[-1]
            for needed in remaining:
                if needed not in finished:
                    finished[needed] = False
                    stack.append((needed, iter(needs(needed))))
                    break
                if not finished[needed]:
                    raise ModelError(describe_cycle(needed))
            else:
                finished[item] = True
                order.append(item)
                stack.pop()
    return order


def sort_nodes(
    nodes: Sequence[Node], given: set[str], results: Iterable[str]
) -> tuple[tuple[Node, ...], frozenset[str]]:
    """The nodes in running order, and the names that are read but neither `given` nor computed."""
    producers: dict[str, Node] = {}
    for node in nodes:
        for name in filter(None, node.outputs):
            if name in producers or name in given:
                earlier = producers[name].label if name in producers else "an input or initializer"
                raise ModelError(f"the tensor {name!r} is defined twice: by {earlier} and by {node.label}")
            producers[name] = node
    outside = {name for name in results if name not in producers}

    def needs(node: Node) -> Iterator[Node]:
        for name in _names_read(node):
            if name in producers:
                yield producers[name]
            elif name:
                outside.add(name)

    order = dependencies_first(nodes, needs, lambda node: f"the graph has a cycle through {node.label}")
    return tuple(order), frozenset(outside - given)


def require_closed(graph: Graph, subject: str) -> None:
    """A model's graph and a function's body have no enclosing graph to read from."""
    if graph.captured:
        name = min(graph.captured)
        raise ModelError(
            f"the tensor {name!r} is missing from {subject}: {_reader(graph, name)}, but nothing defines it"
        )


def _names_read(node: Node) -> Iterator[str]:
    yield from node.inputs
    for graph in subgraphs(node.attributes):
        yield from sorted(graph.captured)  # sorted, so that the order does not vary with the hash seed


def _reader(graph: Graph, name: str) -> str:
    for node in graph.nodes:
        if name in node.inputs:
            return f"{node.label} reads it"
        for subgraph in subgraphs(node.attributes):
            if name in subgraph.captured:
                return f"{_reader(subgraph, name)} inside {node.label}"
    return "it is listed as an output"
