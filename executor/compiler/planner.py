"""From lazy tensors to a segment of a plan: schedule, lay out, render, and assign memory."""

from __future__ import annotations

from collections.abc import Hashable, Mapping, Sequence
from dataclasses import dataclass, field
from weakref import WeakValueDictionary

from texelrt.compiler.halves import Halves, choose_halves
from texelrt.compiler.memory import Request, assign_slots
from texelrt.compiler.packing import Packing, Pass
from texelrt.compiler.plan import Extent, Fault, Segment, Slot, Step, Stored, Weight, block_of
from texelrt.compiler.programs import ProgramCache
from texelrt.compiler.scheduler import copy_of, schedule
from texelrt.glsl.codegen.fusion import Fusion
from texelrt.glsl.codegen.layout import Layout
from texelrt.glsl.codegen.render import render
from texelrt.glsl.codegen.source import Kernel
from texelrt.glsl.errors import LimitError, error_at
from texelrt.glsl.ir import views
from texelrt.glsl.ir.reduce import reduce
from texelrt.glsl.ir.sizes import ceil_div
from texelrt.glsl.ir.tensor import Tensor
from texelrt.glsl.ir.tracing import Check
from texelrt.glsl.target import Target

# Up to these sizes, starting a copy through the staging buffer takes longer than the transfer itself.
_INLINE_FEED_BYTES, _MAPPED_OUTPUT_BYTES = 2**15, 2**18


@dataclass
class Planner:
    """One for each session, since it remembers kernels and programs from plan to plan."""

    target: Target
    reuse_memory: bool = True
    narrows_doubles: bool = False  # whether any pass so far computes a double tensor
    programs: ProgramCache = field(default_factory=ProgramCache)
    _kernels: WeakValueDictionary[Hashable, Kernel] = field(default_factory=WeakValueDictionary)

    def plan(
        self,
        outputs: Sequence[Tensor],
        checks: Sequence[Check] = (),
        kept: Sequence[Tensor] = (),
        resident: Mapping[Tensor, Stored] | None = None,
    ) -> Segment:
        """A segment whose results are `outputs`, stored flat, and which carries `kept` on. None of them is empty.

        `resident` is what earlier segments carried.
        """
        resident = resident or {}
        flags = [_fault_flags(checks)] if checks else []
        copies = {tensor: copy_of(tensor) for tensor in (*outputs, *flags)}
        passes, layouts = self._passes(list(copies.values()), kept, resident)
        flat = set(copies.values())
        needless = {each.writes: each.reads[0] for each in passes if each.writes in flat and _only_copies(each.fusion)}
        written = {tensor: needless.get(copy, copy) for tensor, copy in copies.items()}
        passes = [each for each in passes if each.writes not in needless]
        stored, slots = self._assign_memory(passes, list(written.values()), kept, layouts, resident)
        segment = Segment(slots=slots, carried=tuple(stored[tensor] for tensor in kept))
        segment.uploads = {tensor.name: place for tensor, place in stored.items() if tensor.name is not None}
        segment.steps = tuple(step for each in passes for step in self._steps(each, stored))
        segment.results = [stored[written[each]]._replace(layout=layouts[copies[each]]) for each in outputs]
        if flags:
            segment.fault_flags = stored[written[flags[0]]]._replace(layout=layouts[copies[flags[0]]])
            segment.faults = tuple(Fault(check.origin, check.error, check.message) for check in checks)
        return segment

    def _passes(
        self, outputs: Sequence[Tensor], kept: Sequence[Tensor], resident: Mapping[Tensor, Stored]
    ) -> tuple[list[Pass], dict[Tensor, Layout]]:
        """Padding may split tensors into more pieces than the scheduler reckons with; then it has to fuse less."""
        halves = choose_halves(outputs, kept, resident) if self.target.half else Halves()
        for cautious in (False, True):
            packing = Packing(self.target, {tensor: stored.layout for tensor, stored in resident.items()}, halves)
            passes = packing.pack(schedule(outputs, kept, resident, self.target, cautious=cautious))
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
        outputs: Sequence[Tensor],
        kept: Sequence[Tensor],
        layouts: Mapping[Tensor, Layout],
        resident: Mapping[Tensor, Stored],
    ) -> tuple[dict[Tensor, Stored], dict[Slot, Extent]]:
        last_use = {source: step for step, each in enumerate(passes) for source in each.reads}
        last_use.update(dict.fromkeys((*outputs, *kept), len(passes)))
        first_use = {tensor: -1 for tensor in last_use if tensor.name is not None}
        first_use.update({each.writes: step for step, each in enumerate(passes)})
        read = {source for each in passes for source in each.reads}
        leaving = set(outputs) - read - set(kept)
        requests = []
        for tensor, first in first_use.items():
            for piece in range(len(layouts[tensor].pieces)):
                format, size = block_of(layouts[tensor], piece, self.target)
                if format == "bytes" and first < 0 and size[0] <= _INLINE_FEED_BYTES and not tensor.on_device:
                    format = "upload"
                elif format == "bytes" and first >= 0 and size[0] <= _MAPPED_OUTPUT_BYTES and tensor in leaving:
                    format = "download"
                requests.append(Request(format, size, first, last_use.get(tensor, first)))
        taken = {slot for place in resident.values() for slot in place.slots}
        assigned, sizes = assign_slots(requests, taken, reuse=self.reuse_memory)
        slots = iter(assigned)
        stored = dict(resident)
        for tensor in first_use:
            stored[tensor] = Stored(layouts[tensor], tensor.dtype, tuple(next(slots) for _ in layouts[tensor].pieces))
        return stored, sizes

    def _steps(self, planned: Pass, stored: Mapping[Tensor, Stored]) -> list[Step]:
        fusion = planned.fusion
        inputs: list[Slot | Weight] = []
        for tensor, read in zip(fusion.inputs, planned.reads):
            layout = fusion.layouts[tensor]
            pieces = range(len(layout.pieces))
            inputs += stored[read].slots if read in stored else [Weight(read, layout, piece) for piece in pieces]
        output, site = stored[planned.writes], fusion.root.origin
        kernel = self._kernel(fusion, site)
        self.narrows_doubles |= any(each.dtype.char == "d" for each in (*fusion.inputs, *fusion.members))
        nodes = tuple(dict.fromkeys(member.origin for member in fusion.members if member.origin))
        moved = sum(layout.texels * layout.texel_bytes for layout in fusion.layouts.values()) // len(kernel.sources)
        steps = []
        for piece, source in enumerate(kernel.sources):
            self.programs.note(source, site)
            program, numbers = self.programs.find(source, site)
            slots = output.slots if kernel.all_pieces else output.slots[piece : piece + 1]
            size = self._grid(kernel.groups) if kernel.groups else output.layout.texture_size(piece)
            steps.append(Step(program, numbers, tuple(inputs), slots, size, kernel, nodes, moved))
        return steps

    def _kernel(self, fusion: Fusion, site: str) -> Kernel:
        signature = fusion.signature()
        kernel = self._kernels.get(signature)
        if kernel is None:
            try:
                kernel = self._kernels[signature] = render(fusion, self.target, self.programs.varies(site))
            except LimitError as error:
                raise error_at(site, LimitError, str(error)) from None
        return kernel

    def _grid(self, groups: int) -> Extent:
        rows = ceil_div(groups, self.target.work_groups)
        return ceil_div(groups, rows), rows


def _fault_flags(checks: Sequence[Check]) -> Tensor:
    flags = [views.reshape(reduce(check.failed, "max", range(check.failed.rank)), [1]) for check in checks]
    return views.concat(flags, 0)


def _only_copies(fusion: Fusion) -> bool:
    """Whether an output's pass would write the very texels that it reads."""
    if len(fusion.inputs) != 1 or fusion.inputs[0].constant or fusion.inputs[0].name or not fusion.root.inputs:
        return False
    source, read = fusion.inputs[0], fusion.root.inputs[0]
    before, after = fusion.layouts[source], fusion.layouts[fusion.root]
    same_order = read is source or read.reshaped is source
    return same_order and before.is_flat and (before.format, before.pieces) == (after.format, after.pieces)
