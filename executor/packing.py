"""Gives each stored tensor its layout, and adds a conversion where a tuned kernel needs another."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field

from texelrt.glsl.fusion import Fusion
from texelrt.glsl.index import steps_by_one
from texelrt.glsl.layout import Layout, flat_axis
from texelrt.glsl.target import Target
from texelrt.glsl.tensor import Read, Tensor, ancestors, axes_of
from texelrt.scheduler import Group, copy_of

_TEXELS_WORTH_CONVERTING = 16


@dataclass
class Packing:
    """Turns groups into fusions. A constant may be uploaded in a different layout for each pass that reads it."""

    target: Target
    layouts: dict[Tensor, Layout]  # of what is on the device already, and of each pass's result
    fusions: list[Fusion] = field(default_factory=list)
    _wanted: dict[Tensor, tuple[int, bool]] = field(default_factory=dict)  # by tuned kernels: axis, half storage
    _converted: dict[tuple[Tensor, int], Tensor] = field(default_factory=dict)

    def pack(self, groups: Sequence[Group]) -> list[Fusion]:
        for group in groups:
            self._note_wishes(group)
        for group in groups:
            self._pack_group(group)
        return self.fusions

    def _note_wishes(self, group: Group) -> None:
        anchor = group.anchor
        if anchor is None or anchor.kernel is None:
            return
        members = set(group.members)
        pending = [
            (operand, axis) for operand, axis in zip(anchor.inputs, anchor.kernel.input_axes) if axis is not None
        ]
        while pending:
            tensor, axis = pending.pop()
            if tensor not in members:
                self._wanted.setdefault(tensor, (axis, anchor.kernel.half_storage))
                continue
            counter = axes_of(tensor.shape)[axis]
            for read in tensor.reads:
                pending += [(read.tensor, at) for at, index in enumerate(read.indices) if steps_by_one(index, counter)]

    def _pack_group(self, group: Group) -> None:
        members, root, anchor = group.members[::-1], group.root, group.anchor
        inlined = set(members)
        for tensor in group.inputs:
            if tensor.name is not None and tensor not in self.layouts:
                self.layouts[tensor] = Layout.of(tensor.shape, tensor.dtype, None, self.target)
        axis, half = self._wanted.get(root, (None, False))
        substitutes: dict[Tensor, Tensor] = {}
        if anchor is not None and anchor.kernel is not None:
            axis, half = anchor.kernel.output_axis, anchor.kernel.half_storage
            operands = [self._operand(*pair, inlined, half) for pair in zip(anchor.inputs, anchor.kernel.input_axes)]
            substitutes = {old: new for old, new in zip(anchor.inputs, operands) if new is not old}
            if substitutes:
                # The epilogue still names the old anchor, so that one keeps its place and gets the new operands.
                anchor.inputs = tuple(operands)
                members = [each for each in ancestors([root], inlined.__contains__) if each in inlined]
        elif group.flat:
            axis = None
        elif axis is None:
            axis = self._natural_axis(root, inlined)
            if axis is not None and root.shape[axis] < 3:
                axis = None
        row_axis = None
        if group.rows is not None and any(member.reduces for member in members):
            row_axis = group.rows.axis
            axis = flat_axis(root.shape) if axis is None else axis
            axis = max(at for at, extent in enumerate(root.shape) if extent > 1) if axis is None else axis
        self._add(members, axis, half and not group.flat, row_axis)

    def _add(self, members: Sequence[Tensor], axis: int | None, half: bool, row_axis: int | None = None) -> None:
        root, inlined = members[-1], set(members)
        layout = Layout.of(
            root.shape, root.dtype, axis, self.target, half=half and self.target.half, targets=root.targets
        )
        self.layouts[root] = layout
        inputs = tuple(dict.fromkeys(source for member in members for source in member.inputs if source not in inlined))
        constants = self._constant_layouts(members, layout.axis)
        layouts = {tensor: self.layouts.get(tensor) or constants[tensor] for tensor in (*inputs, root)}
        self.fusions.append(Fusion(tuple(members), inputs, layouts, row_axis))

    def _operand(self, tensor: Tensor, axis: int | None, inlined: set[Tensor], half: bool) -> Tensor:
        """`tensor`, or a copy of it if its texels do not run along `axis`."""
        if axis is None or tensor.size < 4 * _TEXELS_WORTH_CONVERTING or self._runs_along(tensor, axis, inlined):
            return tensor
        if (tensor, axis) not in self._converted:
            copy = self._converted[tensor, axis] = copy_of(tensor)
            views = [each for each in ancestors([tensor], inlined.__contains__) if each in inlined]
            self._add([*views, copy], axis, half)
        return self._converted[tensor, axis]

    def _runs_along(self, tensor: Tensor, axis: int, inlined: set[Tensor]) -> bool:
        if tensor not in inlined:
            layout = self.layouts.get(tensor)
            return layout is None or layout.axis == axis or tensor.shape[axis] == 1
        counter = axes_of(tensor.shape)[axis]
        return tensor.shape[axis] == 1 or all(
            any(
                steps_by_one(index, counter) and self._runs_along(read.tensor, at, inlined)
                for at, index in enumerate(read.indices)
            )
            for read in tensor.reads
            if not read.tensor.constant
        )

    def _natural_axis(self, root: Tensor, inlined: set[Tensor]) -> int | None:
        """The axis along which `root` reads whole texels of its largest input."""
        chain: list[tuple[Tensor, Read]] = []
        tensor = root
        while tensor in inlined:
            reads = [read for read in tensor.reads if not read.tensor.constant]
            if not reads:
                return None
            chain.append((tensor, max(reads, key=lambda read: read.tensor.size)))
            tensor = chain[-1][1].tensor
        axis = self.layouts[tensor].axis
        for reader, read in reversed(chain):
            if axis is None:
                break
            index = read.indices[axis]
            axis = next((at for at, counter in enumerate(axes_of(reader.shape)) if steps_by_one(index, counter)), None)
        return axis

    def _constant_layouts(self, members: Sequence[Tensor], root_axis: int | None) -> Mapping[Tensor, Layout]:
        """Each constant is packed along the axis that the lanes of this pass's result run on."""
        axes: dict[Tensor, tuple[int | None, bool]] = {members[-1]: (root_axis, False)}
        for member in reversed(members):
            if member.kernel is not None:
                half = member.kernel.half_storage and self.target.half
                axes.update({operand: (axis, half) for operand, axis in zip(member.inputs, member.kernel.input_axes)})
            axis = axes[member][0]
            counter = None if axis is None else axes_of(member.shape)[axis]
            for read in member.reads:
                along = (
                    at for at, index in enumerate(read.indices) if counter is not None and steps_by_one(index, counter)
                )
                axes.setdefault(read.tensor, (next(along, None), False))
        return {
            tensor: Layout.of(tensor.shape, tensor.dtype, axis, self.target, half=half)
            for tensor, (axis, half) in axes.items()
            if tensor.constant
        }
