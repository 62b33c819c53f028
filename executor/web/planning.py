"""Plans a model with no device: one segment, which never asks the host anything."""

from __future__ import annotations

from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass, field, replace

from texelrt.compiler.compiler import Compiler
from texelrt.compiler.plan import Branches, Segment
from texelrt.compiler.recorder import NeedsRunError
from texelrt.glsl.errors import InputError, LimitError, UnsupportedError
from texelrt.glsl.ir.kinds import DEVICE_RANGES, LONG, ULONG, is_numeric, kind_of
from texelrt.glsl.ir.sizes import value_of
from texelrt.glsl.ir.tensor import Tensor
from texelrt.loading.graph import Graph
from texelrt.ops.registry import Value
from texelrt.web.formula_table import Lookups
from texelrt.web.shapes import InputType

_ADVICE = "which a browser bundle cannot give it; cut the graph before it with --outputs"


@dataclass(frozen=True)
class BrowserPlan:
    inputs: Mapping[str, InputType]
    outputs: Mapping[str, Tensor]
    segments: Branches  # in which every value has slots of its own
    typical: Collection[Segment]  # those that a run at the inputs' typical shapes may come to
    failures: Mapping[Segment, str] = field(default_factory=dict)  # ways that end in an error, with its message
    lookups: Lookups = field(default_factory=dict)

    def peak_values(self, segment: Segment) -> Callable[[int], int]:
        return value_of


def cut(graph: Graph, outputs: Sequence[str]) -> Graph:
    """The nodes and inputs that `outputs`, which may be any of the graph's values, depend on."""
    known = {name for node in graph.nodes for name in node.outputs if name}
    known.update(graph.initializers, [info.name for info in graph.inputs])
    for name in outputs:
        if name not in known:
            listed = [info.name for info in graph.outputs]
            raise InputError(f"the model has no value {name!r}; its outputs are {listed}, and any node's may be named")
    needed, nodes = set(outputs), []
    for node in reversed(graph.nodes):
        if not needed.isdisjoint(node.outputs):
            nodes.append(node)
            needed.update(filter(None, node.inputs))
            needed.update(*[value.captured for value in node.attributes.values() if isinstance(value, Graph)])
    return replace(graph, nodes=tuple(reversed(nodes)), inputs=tuple(x for x in graph.inputs if x.name in needed))


def plan_for_browser(compiler: Compiler, inputs: Mapping[str, InputType], names: Sequence[str]) -> BrowserPlan:
    """`compiler` gives every value slots of its own. The player supplies the random key."""
    segments = Branches()
    try:
        segment, values = compiler.compile(inputs, names, segments, all_on_device=True)
    except NeedsRunError as error:
        raise UnsupportedError(f"{error}, {_ADVICE}") from None
    outputs = {name: _checked_output(name, value) for name, value in zip(names, values)}
    return BrowserPlan(inputs, outputs, segments, [segment])


def _checked_output(name: str, value: Value) -> Tensor:
    if not isinstance(value, Tensor) or not is_numeric(value.dtype):
        raise UnsupportedError(f"output {name!r} is not a numeric tensor; choose others with --outputs")
    if value.constant and value.size and kind_of(value.dtype) in (LONG, ULONG):
        lo, hi = DEVICE_RANGES[kind_of(value.dtype)]
        if int(value.numpy().min()) < lo or int(value.numpy().max()) > hi:
            raise LimitError(f"output {name!r} does not fit the 32 bits that integers have on the GPU")
    return value
