"""Gives each stored tensor its layout, and adds a conversion where a tuned kernel needs another."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np

from texelrt.compiler.halves import Halves
from texelrt.compiler.reordering import axis_at_destination
from texelrt.compiler.scheduler import Group, copy_of
from texelrt.glsl.codegen.fusion import Fusion
from texelrt.glsl.codegen.layout import Layout, Reordered
from texelrt.glsl.ir.expr import Expr, postorder
from texelrt.glsl.ir.index import steps_by_one
from texelrt.glsl.ir.sizes import hint, is_literal, same_shape
from texelrt.glsl.ir.tensor import Read, Tensor, ancestors, axes_of
from texelrt.glsl.target import Target

_TEXELS_WORTH_CONVERTING = 16
_FULL_ENOUGH = 3  # lanes of a texel
_FEW_ROWS = 2**16


class Pass(NamedTuple):
    """A fusion, and the stored tensors whose memory its inputs and its root stand for."""

    fusion: Fusion
    reads: tuple[Tensor, ...]
    writes: Tensor


@dataclass
class Packing:
    """Turns groups into passes. A constant may be uploaded in a different layout for each pass that reads it."""

    target: Target
    layouts: dict[Tensor, Layout]  # of what is on the device already, and of each pass's result
    halves: Halves
    passes: list[Pass] = field(default_factory=list)
    _wanted: dict[Tensor, tuple[int, bool]] = field(default_factory=dict)  # by tuned kernels: axis, half storage
    _converted: dict[tuple[Tensor, int, bool], Tensor] = field(default_factory=dict)

    def pack(self, groups: Sequence[Group]) -> list[Pass]:
        for group in groups:
            self._note_wishes(group)
        for group in groups:
            self._pack_group(group)
        return self.passes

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
                first_axis, half = self._wanted.get(tensor, (axis, True))
                self._wanted[tensor] = first_axis, half and anchor in self.halves.kernels
                continue
            counter = axes_of(tensor.shape)[axis]
            for read in tensor.reads:
                pending += [(read.tensor, at) for at, index in enumerate(read.indices) if steps_by_one(index, counter)]

    def _pack_group(self, group: Group) -> None:
        members, root = group.members[::-1], group.root
        for tensor in group.inputs:
            if tensor.name is not None and tensor not in self.layouts:
                self.layouts[tensor] = Layout.of(tensor.shape, tensor.dtype, None, self.target)
        if group.anchor is not None and group.anchor.kernel is not None:
            self._pack_kernel(group, group.anchor)
            return
        axis, half = (None, False) if group.flat else self._wanted.get(root, (None, False))
        if axis is None and not group.flat:
            axis = self._natural_axis(root, set(members))
            if axis is not None and hint(root.shape[axis]) < _FULL_ENOUGH:
                axis = None
            if (
                axis is None
                and group.anchor is not None
                and same_shape(root.shape[-1:], (1,))
                and hint(root.size) <= _FEW_ROWS
            ):
                # A texel for each row gives four times the invocations, and addressing that suits every size.
                axis = root.rank - 1
        row_axis = None
        if group.rows is not None and any(member.reduces for member in members):
            row_axis = group.rows.axis
            axis = _last_wide_axis(root) if axis is None else axis
        self._lay_out(root, axis, half and root in self.halves.operands)
        self._add(members, root, row_axis=row_axis)

    def _pack_kernel(self, group: Group, anchor: Tensor) -> None:
        assert anchor.kernel is not None
        members, root, inlined = group.members[::-1], group.root, set(group.members)
        axis, half = anchor.kernel.output_axis, anchor in self.halves.kernels
        copies: dict[Tensor, Tensor] = {}
        for at, (operand, wanted) in enumerate(zip(anchor.inputs, anchor.kernel.input_axes)):
            misfits, stored = self._to_convert(operand, wanted, inlined), self.layouts.get(operand)
            if half and at in anchor.kernel.reread_inputs and wanted is not None and stored and stored.format == "f32":
                misfits = {operand: wanted}
            for tensor, along in misfits.items():
                if tensor not in copies:
                    copies[tensor] = self._convert(tensor, along, inlined, half)
        if not inlined.isdisjoint(copies):
            members = _inlined_in(root, inlined - copies.keys())
        is_operand = self._wanted.get(root, (axis, False))[1]
        half = half and not group.flat and root in (self.halves.operands if is_operand else self.halves.results)
        if group.reordering is None:
            self._lay_out(root, axis, half)
        else:
            stored = self._lay_out(root, axis_at_destination(anchor.shape, axis, group.reordering), half)
            members.append(copy_of(root, anchor.shape, group.reordering))
            self.layouts[members[-1]] = Reordered(
                anchor.shape, axis, stored.format, stored.piece_texels, stored, group.reordering
            )
        self._add(members, root, copies)

    def _lay_out(self, tensor: Tensor, axis: int | None, half: bool) -> Layout:
        layout = Layout.of(tensor.shape, tensor.dtype, axis, self.target, half=half, targets=tensor.targets)
        self.layouts[tensor] = layout
        return layout

    def _add(
        self,
        members: Sequence[Tensor],
        writes: Tensor,
        copies: Mapping[Tensor, Tensor] | None = None,
        row_axis: int | None = None,
    ) -> None:
        root, inlined = members[-1], set(members)
        inputs = tuple({source: None for member in members for source in member.inputs if source not in inlined})
        reads = tuple(copies.get(tensor, tensor) for tensor in inputs) if copies else inputs
        constants = self._constant_layouts(members, self.layouts[root].axis)
        layouts = {tensor: self.layouts.get(read) or constants[read] for tensor, read in zip(inputs, reads)}
        layouts[root] = self.layouts[root]
        self.passes.append(Pass(Fusion(tuple(members), inputs, layouts, row_axis), reads, writes))

    def _convert(self, tensor: Tensor, axis: int, inlined: set[Tensor], half: bool) -> Tensor:
        if (tensor, axis, half) not in self._converted:
            copy = self._converted[tensor, axis, half] = copy_of(tensor)
            self._lay_out(copy, axis, half)
            self._add([*_inlined_in(tensor, inlined), copy], copy)
        return self._converted[tensor, axis, half]

    def _to_convert(self, operand: Tensor, axis: int | None, inlined: set[Tensor]) -> dict[Tensor, int]:
        """What to copy, and along which axis, for the texels of `operand` to run along `axis`.

        Of a join or an enlargement, that is only the parts which are packed otherwise.
        """
        if axis is None or hint(operand.size) < 4 * _TEXELS_WORTH_CONVERTING:
            return {}
        misfits: dict[Tensor, int] = {}
        pending = [(operand, axis)]
        while pending:
            tensor, along = pending.pop()
            if tensor.constant or is_literal(tensor.shape[along], 1):
                continue
            if tensor not in inlined:
                if self.layouts[tensor].axis != along:
                    misfits[tensor] = along
                continue
            counter = axes_of(tensor.shape)[along]
            for read in tensor.reads:
                at = _axis_along(read, counter)
                if at is not None:
                    pending.append((read.tensor, at))
                elif not read.tensor.constant and counter in postorder(read.indices):
                    return {operand: axis}
        return misfits if sum(hint(tensor.size) for tensor in misfits) < hint(operand.size) else {operand: axis}

    def _natural_axis(self, root: Tensor, inlined: set[Tensor]) -> int | None:
        """The axis along which `root` reads whole texels of its largest input."""
        chain: list[tuple[Tensor, Read]] = []
        tensor = root
        while tensor in inlined:
            reads = [read for read in tensor.reads if not read.tensor.constant]
            if not reads:
                return None
            chain.append((tensor, max(reads, key=lambda read: hint(read.tensor.size))))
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
                halves = len(member.inputs[: member.kernel.operands]) if member in self.halves.kernels else 0
                for at, (operand, axis) in enumerate(zip(member.inputs, member.kernel.input_axes)):
                    axes[operand] = axis, at < halves
            axis = axes[member][0]
            counter = None if axis is None else axes_of(member.shape)[axis]
            for read in member.reads:
                if read.tensor not in axes:
                    axes[read.tensor] = None if counter is None else _axis_along(read, counter), False
        return {
            tensor: Layout.of(
                tensor.shape,
                tensor.dtype,
                axis if tensor.stored_axis is None else tensor.stored_axis,
                self.target,
                half=half or tensor.dtype == np.float16,
            )
            for tensor, (axis, half) in axes.items()
            if tensor.constant
        }


def _axis_along(read: Read, counter: Expr) -> int | None:
    """The axis of the loaded tensor on which neighbouring values of `counter` are neighbours."""
    return next((at for at, index in enumerate(read.indices) if steps_by_one(index, counter)), None)


def _last_wide_axis(tensor: Tensor) -> int | None:
    return max((axis for axis, extent in enumerate(tensor.shape) if not is_literal(extent, 1)), default=None)


def _inlined_in(root: Tensor, inlined: set[Tensor]) -> list[Tensor]:
    return [tensor for tensor in ancestors([root], inlined.__contains__) if tensor in inlined]
