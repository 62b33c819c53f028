"""From lazy tensors to a segment of a plan: schedule, lay out, render, and assign memory."""

from __future__ import annotations

from collections.abc import Collection, Hashable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from weakref import WeakValueDictionary

from texelrt.compiler.halves import Halves, choose_halves
from texelrt.compiler.memory import Request, TakenSlots, assign_slots
from texelrt.compiler.packing import Packing, Pass
from texelrt.compiler.plan import (
    Bound,
    Extent,
    Fault,
    Program,
    Segment,
    Slot,
    Step,
    Stored,
    Weight,
    block_of,
    extended_name,
    growing_layout,
)
from texelrt.compiler.scheduler import copy_of, schedule
from texelrt.glsl.codegen.fusion import Fusion
from texelrt.glsl.codegen.layout import Layout
from texelrt.glsl.codegen.render import render
from texelrt.glsl.codegen.source import Kernel
from texelrt.glsl.errors import LimitError, error_at
from texelrt.glsl.ir import views
from texelrt.glsl.ir.reduce import reduce
from texelrt.glsl.ir.sizes import ceil_div, greatest, hint, is_free, same_shape, value_of
from texelrt.glsl.ir.tensor import Tensor, ancestors
from texelrt.glsl.ir.tracing import Check, current
from texelrt.glsl.target import Target

# Up to these sizes, starting a copy through the staging buffer takes longer than the transfer itself.
_INLINE_FEED_BYTES, _MAPPED_OUTPUT_BYTES = {"opengl": 2**15, "vulkan": 2**26}, 2**18
_CLASS_FACTOR = 16  # how much more or less work a segment's kernels may get than they were chosen for
_LITTLE_WORK = 2**14  # texels; up to here, the time is that of starting passes


@dataclass
class Planner:
    """One for each session, since it remembers kernels and programs from plan to plan."""

    target: Target
    reuse_memory: bool = True
    keeps_to_class: bool = True  # whether sizes far from those that the kernels were chosen for take another plan
    narrows_doubles: bool = False  # whether any pass so far computes a double tensor as float32
    _programs: WeakValueDictionary[str, Program] = field(default_factory=WeakValueDictionary)
    _kernels: WeakValueDictionary[Hashable, Kernel] = field(default_factory=WeakValueDictionary)

    def plan(
        self,
        outputs: Sequence[Tensor],
        checks: Sequence[Check] = (),
        kept: Sequence[Tensor] = (),
        resident: Mapping[Tensor, Stored] | None = None,
        downloaded: Collection[Tensor] | None = None,
        taken: TakenSlots | None = None,
    ) -> Segment:
        """A segment whose results are `outputs`, stored flat, and which carries `kept` on. None of them is empty.

        `resident` is what it may read of what earlier segments carried, and `taken` has the slots of all that. The
        host will read `downloaded`, by default all of `outputs`.
        """
        resident = resident or {}
        flags = [_fault_flags(checks)] if checks else []
        copies = {tensor: copy_of(tensor) for tensor in (*outputs, *flags)}
        resident, caches = self._with_bound(resident, [*copies.values(), *kept])
        passes, layouts = self._passes(list(copies.values()), kept, resident, caches.values())
        flat = set(copies.values())
        needless = {each.writes: each.reads[0] for each in passes if each.writes in flat and _only_copies(each.fusion)}
        written = {tensor: needless.get(copy, copy) for tensor, copy in copies.items()}
        passes = [self._appending(each, caches) for each in passes if each.writes not in needless]
        resident |= {
            new: place._replace(layout=layouts[new])
            for new, place in ((new, resident[rows]) for new, rows in caches.items())
        }
        layouts |= {feed: Layout.of(feed.shape, feed.dtype, None, self.target) for feed in kept if feed not in layouts}
        leaving = {
            written[each] for each in (*(outputs if downloaded is None else downloaded), *flags) if each in written
        }
        lasting = [*written.values(), *kept]
        stored, slots = self._assign_memory(passes, lasting, leaving - set(kept), layouts, resident, taken)
        texels = sum(layouts[each.writes].texels for each in passes)
        if self.keeps_to_class:
            _keep_to_class(texels)
        segment = Segment(slots=slots, carried=tuple(stored[tensor] for tensor in kept), texels_written=texels)
        segment.uploads = {
            tensor.name: place for tensor, place in stored.items() if tensor.name is not None and tensor not in resident
        }
        segment.steps = tuple(step for each in passes for step in self._steps(each, stored))
        segment.extensions = {str(rows.inputs[0].name): rows.shape[0] for rows in caches.values()}
        places = (place for step in segment.steps for place in (*step.inputs, *step.outputs))
        segment.bound = tuple(dict.fromkeys(place.name for place in places if isinstance(place, Bound)))
        segment.results = [stored[written[each]]._replace(layout=layouts[copies[each]]) for each in outputs]
        if flags:
            segment.fault_flags = stored[written[flags[0]]]._replace(layout=layouts[copies[flags[0]]])
            segment.faults = tuple(Fault(check.origin, check.error, check.message) for check in checks)
        return segment

    def _with_bound(
        self, resident: Mapping[Tensor, Stored], roots: Sequence[Tensor]
    ) -> tuple[dict[Tensor, Stored], dict[Tensor, Tensor]]:
        """`resident` with the tensors that lie in blocks of their own; and each cache to extend, by its new rows."""
        places, caches = dict(resident), {}
        for tensor in ancestors(roots, lambda tensor: not tensor.constant and tensor not in resident):
            if tensor not in resident and (tensor.is_bound or tensor.in_place):
                name = extended_name(str(tensor.inputs[0].name)) if tensor.in_place else str(tensor.name)
                # On the fragment path only caches are bound. In buffers their layout is the flat one.
                is_cache = tensor.in_place or self.target.backend == "fragment"
                layout = growing_layout(tensor.shape, tensor.dtype, self.target) if is_cache else None
                places[tensor] = Stored(
                    layout or Layout.of(tensor.shape, tensor.dtype, None, self.target), tensor.dtype, (Bound(name),)
                )
                if tensor.in_place:
                    caches[tensor.inputs[1]] = tensor
        return places, caches

    def _appending(self, planned: Pass, caches: Mapping[Tensor, Tensor]) -> Pass:
        """The pass of a cache's new rows writes them behind the old ones."""
        rows, fusion = caches.get(planned.writes), planned.fusion
        if rows is None:
            return planned
        whole = growing_layout(rows.shape, rows.dtype, self.target)
        assert whole is not None
        layouts = {**fusion.layouts, fusion.root: replace(fusion.layouts[fusion.root], width_bits=whole.width_bits)}
        return planned._replace(fusion=replace(fusion, layouts=layouts, first_texel=rows.inputs[0].size // 4))

    def _passes(
        self,
        outputs: Sequence[Tensor],
        kept: Sequence[Tensor],
        resident: Mapping[Tensor, Stored],
        extended: Collection[Tensor],
    ) -> tuple[list[Pass], dict[Tensor, Layout]]:
        """Padding may split tensors into more pieces than the scheduler reckons with; then it has to fuse less."""
        finished = resident.keys() - extended
        halves = choose_halves(outputs, kept, finished) if self.target.half else Halves()
        for cautious in (False, True):
            packing = Packing(self.target, {tensor: stored.layout for tensor, stored in resident.items()}, halves)
            passes = packing.pack(schedule(outputs, kept, finished, self.target, cautious=cautious))
            crowded = next((each.fusion for each in passes if self._bindings(each.fusion) > self.target.bindings), None)
            if crowded is None:
                return passes, packing.layouts
        assert crowded is not None
        raise error_at(
            crowded.root.origin,
            LimitError,
            f"its tensors need {self._bindings(crowded)} bindings, and the device has {self.target.bindings}",
        )

    def _bindings(self, fusion: Fusion) -> int:
        bound = (*fusion.inputs, fusion.root) if self.target.backend == "compute" else fusion.inputs
        return sum(len(fusion.layouts[tensor].pieces) for tensor in bound)

    def _assign_memory(
        self,
        passes: Sequence[Pass],
        lasting: Sequence[Tensor],
        leaving: set[Tensor],
        layouts: Mapping[Tensor, Layout],
        resident: Mapping[Tensor, Stored],
        taken: TakenSlots | None,
    ) -> tuple[dict[Tensor, Stored], dict[Slot, Extent]]:
        last_use = {source: step for step, each in enumerate(passes) for source in each.reads}
        last_use.update(dict.fromkeys(lasting, len(passes)))
        first_use = {tensor: -1 for tensor in last_use if tensor.name is not None and tensor not in resident}
        first_use.update({each.writes: step for step, each in enumerate(passes) if each.writes not in resident})
        leaving = leaving - {source for each in passes for source in each.reads}
        requests = []
        inline_bytes = _INLINE_FEED_BYTES[self.target.dialect]
        for tensor, first in first_use.items():
            for piece in range(len(layouts[tensor].pieces)):
                format, size = block_of(layouts[tensor], piece, self.target.backend)
                if format == "bytes" and first < 0 and hint(size[0]) <= inline_bytes and not tensor.on_device:
                    format = "upload"
                elif format == "bytes" and first >= 0 and hint(size[0]) <= _MAPPED_OUTPUT_BYTES and tensor in leaving:
                    format = "download"
                requests.append(Request(format, size, first, last_use.get(tensor, first)))
        assigned, sizes = assign_slots(requests, taken, reuse=self.reuse_memory)
        slots = iter(assigned)
        stored = dict(resident)
        for tensor in first_use:
            stored[tensor] = Stored(layouts[tensor], tensor.dtype, tuple(next(slots) for _ in layouts[tensor].pieces))
        return stored, sizes

    def _steps(self, planned: Pass, stored: Mapping[Tensor, Stored]) -> list[Step]:
        fusion = planned.fusion
        inputs: list[Slot | Bound | Weight] = []
        for tensor, read in zip(fusion.inputs, planned.reads):
            layout = fusion.layouts[tensor]
            pieces = range(len(layout.pieces))
            inputs += stored[read].slots if read in stored else [Weight(read, layout, piece) for piece in pieces]
        output, site = stored[planned.writes], fusion.root.origin
        kernel = self._kernel(fusion, site)
        self.narrows_doubles |= not self.target.doubles and any(member.has_doubles for member in fusion.members)
        nodes = tuple(dict.fromkeys(member.origin for member in fusion.members if member.origin))
        steps = []
        for piece, source in enumerate(kernel.sources):
            program = self._programs.setdefault(source.text, Program(source.text, source.interface))
            slots = output.slots if kernel.all_pieces else output.slots[piece : piece + 1]
            size, parts = (
                self._grid(kernel)
                if self.target.backend == "compute"
                else (output.layout.texture_size(piece), kernel.parts)
            )
            first_row = 0
            if fusion.first_texel is not None and self.target.backend == "fragment":
                width = 1 << fusion.layouts[fusion.root].width_bits
                first_row = fusion.first_texel // width
                size = width, ceil_div(fusion.first_texel + output.layout.texels, width) - first_row
            steps.append(Step(program, source.numbers, tuple(inputs), slots, size, parts, kernel, nodes, first_row))
        return steps

    def _kernel(self, fusion: Fusion, site: str) -> Kernel:
        signature, trace = fusion.signature(), current()
        kernel = self._kernels.get(signature)
        if kernel is None:
            outer, trace.origin = trace.origin, site  # for its guards
            try:
                kernel = self._kernels[signature] = render(fusion, self.target)
            except LimitError as error:
                raise error_at(site, type(error), str(error)) from None
            finally:
                trace.origin = outer
        return kernel

    def _grid(self, kernel: Kernel) -> tuple[Extent, int | None]:
        """The work groups of a dispatch, or of all its parts together, and the number of those."""
        groups, longest = kernel.groups, self.target.work_groups
        if kernel.parts is not None:
            return (groups, 1), greatest(kernel.parts, ceil_div(groups, longest))
        # A free size that is anywhere near the limit takes the form that suits all sizes, and so needs no guard.
        rows = (
            1
            if hint(groups) <= longest // (64 if is_free(groups) else 1) and groups <= longest
            else ceil_div(groups, longest)
        )
        return (ceil_div(groups, rows), rows), None


def _keep_to_class(texels: int) -> None:
    """Kernels are chosen by hints, without guards. This one guard keeps a segment to sizes that they roughly suit."""
    if is_free(texels):
        now = value_of(texels)
        lo = now // _CLASS_FACTOR if now > _CLASS_FACTOR * _LITTLE_WORK else 0
        trace = current()
        outer, trace.origin = trace.origin, ""  # no node asks for it
        holds = lo <= texels <= _CLASS_FACTOR * max(now, _LITTLE_WORK)
        trace.origin = outer
        assert holds


def _fault_flags(checks: Sequence[Check]) -> Tensor:
    flags = [views.reshape(reduce(check.failed, "max", range(check.failed.rank)), [1]) for check in checks]
    return views.concat(flags, 0)


def _only_copies(fusion: Fusion) -> bool:
    """Whether an output's pass would write the very texels that it reads."""
    if len(fusion.inputs) != 1 or fusion.inputs[0].constant or fusion.inputs[0].name or not fusion.root.inputs:
        return False
    source, read = fusion.inputs[0], fusion.root.inputs[0]
    if source.in_place:  # results are read from slots
        return False
    before, after = fusion.layouts[source], fusion.layouts[fusion.root]
    same_order = read is source or read.reshaped is source
    same_texels = (before.format, before.width_bits) == (after.format, after.width_bits) and same_shape(
        before.pieces, after.pieces
    )
    return same_order and before.is_flat and same_texels
