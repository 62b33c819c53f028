"""Plans a model with no device: one segment, which never asks the host anything."""

from __future__ import annotations

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, replace

from texelrt.compiler.compiler import Compiler
from texelrt.compiler.memory import Request, assign_slots
from texelrt.compiler.plan import Extent, Segment, Slot, Stored, slots_among
from texelrt.compiler.recorder import NeedsRunError
from texelrt.glsl.errors import InputError, LimitError, UnsupportedError
from texelrt.glsl.ir.kinds import DEVICE_RANGES, LONG, ULONG, is_numeric, kind_of
from texelrt.glsl.ir.tensor import Tensor
from texelrt.loading.graph import Graph
from texelrt.ops.registry import Value
from texelrt.web.shapes import InputType

_ADVICE = "which a browser bundle cannot give it; cut the graph before it with --outputs"


@dataclass(frozen=True)
class BrowserPlan:
    inputs: Mapping[str, InputType]
    outputs: Mapping[str, Tensor]
    results: Mapping[str, Stored]  # of the outputs that are not empty
    segment: Segment  # in which every value has slots of its own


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
    try:
        segment, values = compiler.compile(inputs, names, all_on_device=True)
    except NeedsRunError as error:
        raise UnsupportedError(f"{error}, {_ADVICE}") from None
    outputs = {name: _checked_output(name, value) for name, value in zip(names, values)}
    results = {name: result for name, result in zip(names, segment.results) if isinstance(result, Stored)}
    return BrowserPlan(inputs, outputs, results, segment)


def _checked_output(name: str, value: Value) -> Tensor:
    if not isinstance(value, Tensor) or not is_numeric(value.dtype):
        raise UnsupportedError(f"output {name!r} is not a numeric tensor; choose others with --outputs")
    if value.constant and value.size and kind_of(value.dtype) in (LONG, ULONG):
        lo, hi = DEVICE_RANGES[kind_of(value.dtype)]
        if int(value.numpy().min()) < lo or int(value.numpy().max()) > hi:
            raise LimitError(f"output {name!r} does not fit the 32 bits that integers have on the GPU")
    return value


def share_slots(plan: BrowserPlan) -> dict[Slot, tuple[Slot, Extent]]:
    """For each value's slot, the one that it takes turns in, and that one's least size.

    WebGL2 wants all of a pass's render targets to have one size, so those share only with others of their size.
    """
    segment = plan.segment
    first = dict.fromkeys(_slots_of(segment.uploads.values()), -1)
    last: dict[Slot, int] = {}
    pools: dict[Slot, str] = {}
    for number, step in enumerate(segment.steps):
        last.update({place: number for place in step.inputs if isinstance(place, Slot)})
        first.update(dict.fromkeys(slots_among(step.outputs), number))
        if len(step.outputs) > 1:
            pools.update({slot: f"{slot.format} {step.size}" for slot in slots_among(step.outputs)})
    last.update(dict.fromkeys(_slots_of([*plan.results.values(), segment.fault_flags]), len(segment.steps)))
    requests = [
        Request(pools.get(slot, slot.format), segment.slots[slot], written, last.get(slot, written))
        for slot, written in first.items()
    ]
    assigned, sizes = assign_slots(requests)
    return {own: (shared, sizes[shared]) for own, shared in zip(first, assigned)}


def _slots_of(tensors: Iterable[Stored | None]) -> list[Slot]:
    return [slot for stored in tensors if stored is not None for slot in slots_among(stored.slots)]
