"""Device tensors with room to grow along one axis: key-value caches."""

from __future__ import annotations

import weakref
from math import prod
from typing import TYPE_CHECKING, Any

import numpy as np

from texelrt.compiler.caches import rows_shape
from texelrt.compiler.feed_shapes import Placement
from texelrt.compiler.plan import Segment, block_of, extended_name
from texelrt.device.protocol import Block, Flat
from texelrt.glsl.codegen.layout import Layout
from texelrt.glsl.ir.kinds import Array, DType, Shape
from texelrt.glsl.ir.views import replace
from texelrt.runtime.device_tensor import DeviceTensor

if TYPE_CHECKING:
    from texelrt.runtime.workspace import Workspace

_FEWEST_TEXELS = 2**12


class _Room:
    """One block. Each tensor in it is a prefix, and the rows past the longest that is alive are free."""

    def __init__(self, workspace: Workspace, like: Layout, dtype: DType, axis: int) -> None:
        self.backend = backend = workspace.target.backend
        most = (
            workspace.target.texture_size << like.width_bits if backend == "fragment" else workspace.target.piece_texels
        )
        self.texels = max(like.texels, min(1 << (max(_FEWEST_TEXELS, like.texels * 3 // 2) - 1).bit_length(), most))
        whole = Layout((4 * self.texels,), 0, like.format, self.texels, width_bits=like.width_bits)
        self.flat, self._owner = workspace.new_tensor(whole, dtype, backend)
        self.placement = Placement(backend, axis, like.width_bits)
        self.tensors: list[tuple[int, weakref.ref[GrowingTensor]]] = []  # with their texels, the shortest first
        self.most_listed = 16

    def texels_in_use(self) -> int:
        while self.tensors and self.tensors[-1][1]() is None:
            self.tensors.pop()
        return self.tensors[-1][0] if self.tensors else 0


class GrowingTensor(DeviceTensor):
    """Its growing axis is outermost in memory. Like any device tensor, it never changes."""

    def __init__(self, room: _Room, shape: Shape, dtype: DType, workspace: Workspace) -> None:
        self.shape, self.dtype, self.placement = shape, dtype, room.placement
        self._device, self._room, self._texels = workspace.device, room, prod(shape) // 4
        self.block = room.flat.blocks[0]
        if len(room.tensors) > room.most_listed:  # twice as many as were alive, so that this takes constant time
            room.tensors = [each for each in room.tensors if each[1]() is not None]
            room.most_listed = 16 + 2 * len(room.tensors)
        room.tensors.append((self._texels, weakref.ref(self)))

    @classmethod
    def of(cls, rows: Flat, shape: Shape, dtype: DType, axis: int, like: Layout, workspace: Workspace) -> GrowingTensor:
        """A copy of `rows`, which may be fewer than `shape` has, in a block of its own. `like` is its layout."""
        room = _Room(workspace, like, dtype, axis)
        workspace.device.copy(rows, _prefix(room, rows.layout.shape))
        return cls(room, shape, dtype, workspace)

    @property
    def flat_storage(self) -> Flat:  # type: ignore[override]
        assert self.placement.axis is not None
        return _prefix(self._room, rows_shape(self.shape, self.placement.axis))

    def shape_at(self, length: int) -> Shape:
        assert self.placement.axis is not None
        return replace(self.shape, self.placement.axis, length)

    def with_room(self, length: int, workspace: Workspace) -> GrowingTensor:
        """A longer tensor that starts with a copy of this one. Its other rows are for a pass to write."""
        shape, axis = self.shape_at(length), self.placement.axis
        assert axis is not None
        like = _prefix(self._room, rows_shape(shape, axis)).layout
        return GrowingTensor.of(self.flat_storage, shape, self.dtype, axis, like, workspace)

    def numpy(self) -> Array:
        axis = self.placement.axis or 0
        rows = super().numpy().reshape(self.shape[axis], *self.shape[:axis], *self.shape[axis + 1 :])
        return np.ascontiguousarray(np.moveaxis(rows, 0, axis))


class Growth:
    """The caches that a segment extends. The device is entered from its start to its `finish`.

    A cache grows in place unless its next rows are another tensor's, as in a second continuation. The longer tensors
    are made only once the GPU is at work, since a decoder has dozens.
    """

    def __init__(self, workspace: Workspace, segment: Segment, values: dict[str, Any]) -> None:
        self._workspace, self._segment, self._values = workspace, segment, values
        self._in_place: dict[str, tuple[GrowingTensor, int]] = {}
        claimed, formula, length = set[_Room](), None, 0
        for name, size in segment.extensions.items():
            if (extended := extended_name(name)) in values:  # an earlier segment has written the same rows
                continue
            if size is not formula:
                formula, length = size, workspace.value(size)
            cache = values[name]
            room, texels = cache._room, cache._texels
            fits = 0 < texels * length <= room.texels * cache.shape[cache.placement.axis]
            if fits and room not in claimed and room.texels_in_use() == texels:
                claimed.add(room)
                self._in_place[extended] = cache, length
            else:
                values[extended] = cache.with_room(length, workspace)

    def blocks(self) -> list[Block]:
        """The blocks that the segment binds."""
        values, in_place = self._values, self._in_place
        return [(in_place[name][0] if name in in_place else values[name]).block for name in self._segment.bound]

    def finish(self) -> None:
        for name, (cache, length) in self._in_place.items():
            self._values[name] = GrowingTensor(cache._room, cache.shape_at(length), cache.dtype, self._workspace)


def _prefix(room: _Room, shape: Shape) -> Flat:
    whole = room.flat.layout
    layout = Layout(shape, 1, whole.format, prod(shape) // 4, width_bits=whole.width_bits)
    return Flat(layout, room.flat.blocks, [block_of(layout, 0, room.backend)[1]])
