"""The descriptor sets of a recording: one for each dispatch's buffers, and one for the numbers of them all."""

from __future__ import annotations

from collections.abc import Sequence
from ctypes import addressof, c_uint64, sizeof
from itertools import accumulate
from typing import Any, NamedTuple

from texelrt.device.protocol import Block
from texelrt.device.vulkan import structs
from texelrt.device.vulkan.blocks import buffer_of
from texelrt.device.vulkan.functions import Functions
from texelrt.device.vulkan.pipelines import DYNAMIC_UNIFORM_BUFFER, STORAGE_BUFFER
from texelrt.device.vulkan.structs import array_of

_UPDATE_AFTER_BIND = 0x2
_BufferInfo: Any = c_uint64 * 3  # a buffer, an offset and a range


class SetContents(NamedTuple):
    layout: int
    places: Sequence[Block | int]  # a number is a position among the blocks that each run binds
    uniform_bytes: int = 0  # how much of its one buffer a dispatch sees, in the set of the numbers


class DescriptorSets:
    def __init__(self, vk: Functions, contents: Sequence[SetContents], can_rebind: bool) -> None:
        self._vk = vk
        self.bound: Sequence[Block] | None = None  # None until the sets are complete
        starts = [0, *accumulate(len(each.places) for each in contents)]
        kinds = [
            structs.DescriptorPoolSize(type=STORAGE_BUFFER, descriptorCount=starts[-1]),
            structs.DescriptorPoolSize(type=DYNAMIC_UNIFORM_BUFFER, descriptorCount=1),
        ]
        description = structs.DescriptorPoolCreateInfo(
            flags=_UPDATE_AFTER_BIND * can_rebind,
            maxSets=len(contents),
            poolSizeCount=len(kinds),
            pPoolSizes=array_of(structs.DescriptorPoolSize, kinds),
        )
        self._pool = vk.create("CreateDescriptorPool", description)
        try:
            self.handles = self._allocate(contents)
        except BaseException:
            self.destroy()
            raise
        self._infos = (_BufferInfo * starts[-1])()
        self._late: list[tuple[int, int]] = []  # an index in `_infos`, and the position of its block
        fixed: list[structs.Struct] = []
        changing: list[structs.Struct] = []
        for handle, start, (_, places, uniform_bytes) in zip(self.handles, starts, contents):
            late = [(at, place) for at, place in enumerate(places, start) if isinstance(place, int)]
            self._late += late
            for at, place in enumerate(places, start):
                if not isinstance(place, int):
                    buffer, offset, size = buffer_of(place).descriptor
                    self._infos[at] = buffer, offset, uniform_bytes or size
            write = structs.WriteDescriptorSet(
                dstSet=handle,
                descriptorCount=len(places),  # a write goes on through consecutive bindings
                descriptorType=DYNAMIC_UNIFORM_BUFFER if uniform_bytes else STORAGE_BUFFER,
                pBufferInfo=addressof(self._infos) + start * sizeof(_BufferInfo),
            )
            (changing if late else fixed).append(write)
        self._changing = array_of(structs.WriteDescriptorSet, changing)
        vk.UpdateDescriptorSets(vk.handle, len(fixed), array_of(structs.WriteDescriptorSet, fixed), 0, None)

    def bind(self, bound: Sequence[Block]) -> None:
        """No submitted work uses the sets."""
        self.bound = None
        descriptors, infos = [buffer_of(block).descriptor for block in bound], self._infos
        for at, position in self._late:
            infos[at] = descriptors[position]
        self._vk.UpdateDescriptorSets(self._vk.handle, len(self._changing), self._changing, 0, None)
        self.bound = bound

    def destroy(self) -> None:
        self._vk.DestroyDescriptorPool(self._vk.handle, self._pool, None)

    def _allocate(self, contents: Sequence[SetContents]) -> list[int]:
        layouts, handles = array_of(c_uint64, [each.layout for each in contents]), (c_uint64 * len(contents))()
        description = structs.DescriptorSetAllocateInfo(
            descriptorPool=self._pool, descriptorSetCount=len(contents), pSetLayouts=layouts
        )
        self._vk.call("AllocateDescriptorSets", self._vk.handle, description, handles)
        return list(handles)
