"""What a loop scans: each trip's item, one after another in a buffer."""

from __future__ import annotations

from texelrt.compiler.plan import Stored
from texelrt.device.protocol import Flat
from texelrt.glsl.codegen.layout import Layout
from texelrt.glsl.errors import InputError, error_at
from texelrt.glsl.ir.kinds import Array, DType, Shape
from texelrt.runtime.device_tensor import DeviceTensor
from texelrt.runtime.workspace import Workspace

_FIRST_ITEMS = 16


class Stack:
    """Each item is padded to whole texels. The buffer doubles when it is full. The device is entered for `append`."""

    shape: Shape  # of an item
    dtype: DType

    def __init__(self, workspace: Workspace, node: str) -> None:
        self._workspace, self._node = workspace, node
        self._count = self._texels = 0
        self._room: DeviceTensor | None = None

    def append(self, item: Stored | Array) -> None:
        """An array is an empty item."""
        if isinstance(item, Stored):
            flat = self._workspace.flat(item)
            shape = flat.layout.shape
        else:
            shape = item.shape
        if self._count and shape != self.shape:
            message = f"a scan output changes its shape from {list(self.shape)} to {list(shape)}"
            raise error_at(self._node, InputError, message)
        self.shape, self.dtype = shape, item.dtype
        self._count += 1
        if isinstance(item, Stored):
            self._workspace.device.copy(flat, self._with_room_for(flat.layout), self._texels)
            self._texels += flat.layout.texels

    def whole(self) -> DeviceTensor | None:
        """As a feed of the shape [items, padded size]."""
        if self._room is not None:
            self._room.flat_storage = self._filled()
        return self._room

    def _filled(self) -> Flat:
        assert self._room is not None and self._room.flat_storage is not None
        room = self._room.flat_storage
        return Flat(Layout((4 * self._texels,), 0, room.layout.format, self._texels), room.blocks, room.regions)

    def _with_room_for(self, item: Layout) -> Flat:
        flat = None if self._room is None else self._room.flat_storage
        if flat is None or self._texels + item.texels > flat.layout.texels:
            texels = max(2 * self._texels, _FIRST_ITEMS * item.texels)
            flat, larger = self._workspace.new_tensor(
                Layout((4 * texels,), 0, item.format, texels), self.dtype, "compute"
            )
            if self._room is not None:
                self._workspace.device.copy(self._filled(), flat)
            self._room = larger
        return flat
