"""Decides which tensors are stored, and so what each pass computes.

Everything fuses unless that would repeat work or pass a budget. Tensors are visited from the outputs back, so by the
time one is reached, every place where it would be computed is known.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Container, Mapping, Sequence
from dataclasses import dataclass, field
from math import inf

from texelrt.compiler.reordering import Chain, Link, axis_at_destination, destination
from texelrt.glsl.codegen.layout import flat_axis, quads
from texelrt.glsl.ir.expr import ZERO, Expr
from texelrt.glsl.ir.kinds import Shape
from texelrt.glsl.ir.sizes import ceil_div, hint, same, same_shape, value_of
from texelrt.glsl.ir.tensor import Read, Rows, Tensor, ancestors, axes_of
from texelrt.glsl.target import Target

_MOST_NODES = 600  # in one pass's expressions
_MOST_MEMBERS = 48  # also bounds the depth to which lowering recurses
_MOST_SITES = 12
_FEW_ELEMENTS = 2**12  # computing so many again costs less than starting a pass
_MOST_ROW_REDUCTIONS = 3


@dataclass(eq=False)
class Group:
    """A pass being put together."""

    root: Tensor
    flat: bool = False  # it writes an output
    rows: Rows | None = None
    anchor: Tensor | None = None  # its one tuned kernel or reduction
    reordering: tuple[Expr, ...] | None = None  # where the kernel's elements go in the root, if not straight across
    members: list[Tensor] = field(default_factory=list)  # from the root back
    row_members: set[Tensor] = field(default_factory=set)
    inputs: dict[Tensor, None] = field(default_factory=dict)
    nodes: int = 0


# Where a tensor is computed: in which pass, and by which chain of loads. No chain means the root's own indices.
Site = tuple[Group, Chain]


def is_uploaded(tensor: Tensor) -> bool:
    """Constants fold on the host, except packed weights and views that only repeat a smaller one."""
    if not tensor.constant:
        return tensor.name is not None
    if tensor.is_packed:
        return False
    repeats = tensor.is_view and tensor.size > 4 * sum(source.size for source in tensor.inputs)
    return not repeats or tensor.array is not None


def copy_of(tensor: Tensor, shape: Shape | None = None, indices: Sequence[Expr] | None = None) -> Tensor:
    """The same elements as a tensor of its own, which can have another layout; or another `shape`, by `indices`."""
    copy = Tensor(tensor.shape if shape is None else shape, tensor.dtype)
    copy.body, copy.origin = tensor[indices or axes_of(tensor.shape)], tensor.origin
    copy.inputs = tuple(read.tensor for read in copy.reads)
    return copy


def schedule(
    outputs: Sequence[Tensor],
    kept: Sequence[Tensor],
    resident: Container[Tensor],
    target: Target,
    *,
    cautious: bool = False,
) -> list[Group]:
    """The passes, in order, that store `outputs` flat and `kept` in any layout.

    Layouts are chosen later. `cautious` counts bindings as if each texel would hold one element, and not four.
    """
    inner: set[Tensor] = set()

    def is_computed(tensor: Tensor) -> bool:
        if tensor not in resident and not is_uploaded(tensor):
            inner.add(tensor)
        return tensor in inner

    order = [tensor for tensor in ancestors([*outputs, *kept], is_computed) if tensor in inner]
    flat = {*outputs, *(tensor.inputs[1] for tensor in order if tensor.in_place)}
    scheduler, stored = _Scheduler(order, flat, target, cautious), {*flat, *kept}
    for tensor in reversed(order):
        if not tensor.in_place:  # the pass of its new rows makes it
            scheduler.place(tensor, tensor in stored or tensor.always_stored)
    return scheduler.groups[::-1]


class _Scheduler:
    def __init__(self, order: Sequence[Tensor], outputs: set[Tensor], target: Target, cautious: bool) -> None:
        self.outputs, self.target, self.cautious = outputs, target, cautious
        self.piece_texels = target.piece_texels
        self.groups: list[Group] = []
        self.sites: dict[Tensor, dict[Site, float]] = defaultdict(dict)  # with how many elements each computes
        self.readers: dict[Tensor, list[Tensor]] = defaultdict(list)
        for tensor in order:
            for source in tensor.inputs:
                self.readers[source].append(tensor)
        self.rows = _find_rows(order, self.readers, outputs) if target.backend == "compute" else {}

    def place(self, tensor: Tensor, must_store: bool) -> None:
        sites = self.sites.pop(tensor, {})
        groups = dict.fromkeys(group for group, _ in sites)
        in_row = self.continues_row(tensor, list(groups))
        fuses = not must_store and (
            in_row or tensor.is_prologue or tensor.is_packed or self.is_worth_fusing(tensor, sites)
        )
        if not (fuses and all(self.has_room(group, tensor, len(sites)) for group in groups)):
            rows = self.rows.get(tensor)
            group = Group(
                tensor, tensor in self.outputs, rows if rows and same_shape(rows.shape, tensor.shape) else None
            )
            self.groups.append(group)
            groups, sites, in_row = {group: None}, {(group, None): hint(tensor.size)}, group.rows is not None
        for group in groups:
            group.members.append(tensor)
            group.inputs.pop(tensor, None)
            group.inputs.update(dict.fromkeys(tensor.inputs))
            group.nodes += len(tensor.nodes) * len(sites)
            if in_row:
                group.row_members.add(tensor)
            elif tensor.kernel is not None or (tensor.reduces and (tensor is group.root or not tensor.is_prologue)):
                group.anchor = tensor
                ((_, chain),) = sites
                group.reordering = None if chain is None or tensor.reduces else destination(tensor.shape, chain)
        self.pass_on(tensor, sites)

    def pass_on(self, tensor: Tensor, sites: Mapping[Site, float]) -> None:
        for (group, chain), count in sites.items():
            for number, source in enumerate(tensor.inputs if tensor.kernel is not None else ()):
                assert tensor.kernel is not None
                is_gated = number in tensor.kernel.gated_inputs and self.only_adjusts(source, "mul")
                is_cheap = is_gated or number in tensor.kernel.cheap_inputs
                self.sites[source][group, Link(chain, tensor, number)] = hint(source.size) if is_cheap else inf
            for source, indices, times in tensor.reads:
                same_place = same_shape(source.shape, tensor.shape) and indices == axes_of(tensor.shape)
                self.sites[source][group, chain if same_place else Link(chain, tensor, indices)] = count * hint(times)

    def continues_row(self, tensor: Tensor, groups: Sequence[Group]) -> bool:
        rows = self.rows.get(tensor)
        if len(groups) != 1 or not _same_rows(groups[0].rows, rows):
            return False
        return all(reader in groups[0].row_members for reader in self.readers[tensor])

    def is_worth_fusing(self, tensor: Tensor, sites: Mapping[Site, float]) -> bool:
        if tensor.targets > 1:
            return False
        if any(source.targets > 1 for source in tensor.inputs):
            # Reading several render targets is slow, so one pass merges them for whatever follows.
            return len(sites) == 1 and all(
                group.anchor is None and destination(tensor.shape, chain) is not None for group, chain in sites
            )
        if tensor.is_view:
            return len(sites) <= _MOST_SITES
        rows = self.rows.get(tensor)
        if rows is not None and same_shape(rows.shape, tensor.shape):
            return False
        if tensor.kernel is None and not tensor.reduces:
            most_sites = 2 if self.only_adjusts(tensor, "sub") else 1
            return len(sites) <= most_sites and all(
                count <= max(1.25 * hint(tensor.size), _FEW_ELEMENTS) for count in sites.values()
            )
        return len(sites) == 1 and self.can_anchor(tensor, *next(iter(sites)))

    def only_adjusts(self, tensor: Tensor, op: str) -> bool:
        """Whether it is like x - mean(x) or x * gate(x), for which reading x again is quicker than storing more."""
        body = tensor.body
        if body is None or body.op != op or any(arg.op != "load" for arg in body.args):
            return False
        large, small = (arg.value for arg in body.args)
        if op == "mul" and hint(large.size) < hint(small.size):
            large, small = small, large
        return (
            same_shape(large.shape, tensor.shape)
            and 4 * hint(small.size) <= hint(tensor.size)
            and len(self.readers[large]) > 1
        )

    def can_anchor(self, tensor: Tensor, group: Group, chain: Chain) -> bool:
        """Whether the rest of `group` can be the tail of this kernel or reduction."""
        if group.anchor is not None or group.rows is not None:
            return False
        if tensor.kernel is None:
            return destination(tensor.shape, chain) is not None
        if not tensor.kernel.takes_tail or self.target.pairs(group.root.dtype):
            return False
        axis: int | None = tensor.kernel.output_axis
        if chain is not None:
            # A fragment cannot choose where it writes.
            indices = destination(tensor.shape, chain) if self.target.backend == "compute" else None
            axis = None if indices is None else axis_at_destination(tensor.shape, tensor.kernel.output_axis, indices)
        return axis is not None and (not group.flat or axis == flat_axis(group.root.shape))

    def has_room(self, group: Group, tensor: Tensor, site_count: int) -> bool:
        if len(group.members) >= _MOST_MEMBERS or group.nodes + len(tensor.nodes) * site_count > _MOST_NODES:
            return False
        bound = {*group.inputs, *tensor.inputs} - {tensor}
        if self.target.backend == "compute":
            bound.add(group.root)
        return sum(map(self.pieces, bound)) <= self.target.bindings

    def pieces(self, tensor: Tensor) -> int:
        """An estimate, which the planner checks."""
        size = value_of(tensor.size)
        if size <= self.piece_texels:
            return tensor.targets
        return max(tensor.targets, ceil_div(size if self.cautious else quads(size), self.piece_texels))


def _same_rows(a: Rows | None, b: Rows | None) -> bool:
    return a is not None and b is not None and a.axis == b.axis and same_shape(a.shape, b.shape)


def _is_elementwise(read: Read, reader: Tensor) -> bool:
    """Whether the load is at the reader's own indices, broadcasting aside."""
    axes = axes_of(reader.shape)[max(0, reader.rank - read.tensor.rank) :]
    return len(axes) == len(read.indices) and all(
        at is axis or (at is ZERO and same(extent, 1))
        for at, axis, extent in zip(read.indices, axes, read.tensor.shape)
    )


def _find_rows(
    order: Sequence[Tensor], readers: Mapping[Tensor, list[Tensor]], outputs: set[Tensor]
) -> dict[Tensor, Rows]:
    """The tensors that are reductions of rows, or elementwise in them.

    Softmax and every kind of normalisation have this form, however an exporter spelled them, and take one pass.
    """

    def is_elementwise(tensor: Tensor) -> bool:
        return (
            tensor.body is not None
            and not tensor.reduces
            and all(_is_elementwise(read, tensor) for read in tensor.reads)
        )

    found: dict[Tensor, Rows] = {}
    depths: dict[Tensor, int] = {}  # for those whose readers may go on in the same pass
    for tensor in order:
        open_inputs = [source for source in tensor.inputs if source in depths]
        if tensor.rows is not None:
            rows = tensor.rows
        elif open_inputs and is_elementwise(tensor):
            rows = found[open_inputs[0]]
            reduced = rows.shape[: rows.axis] + (1,) * (len(rows.shape) - rows.axis)
            ragged_output = tensor in outputs and flat_axis(tensor.shape) is None
            if not (same_shape(tensor.shape, rows.shape) or same_shape(tensor.shape, reduced)) or ragged_output:
                continue
        else:
            continue
        found[tensor] = rows
        depth = (
            max((depths[source] for source in open_inputs if _same_rows(found[source], rows)), default=0)
            + tensor.reduces
        )
        continuing = (
            (_same_rows(reader.rows, rows) and depth < _MOST_ROW_REDUCTIONS) or is_elementwise(reader)
            for reader in readers.get(tensor, ())
        )
        if all(continuing):
            depths[tensor] = depth
    return found
