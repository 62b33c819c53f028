"""Memory, taken from the driver in chunks and handed out in spans, since a driver may allow only 4,096 allocations.

Each chunk is one buffer. Mapped memory is always coherent, of which every device has some, so nothing needs flushing.
"""

from __future__ import annotations

from bisect import bisect_left
from ctypes import byref, c_char, c_void_p
from typing import NamedTuple

from texelrt.device.protocol import OutOfMemoryError
from texelrt.device.vulkan import structs
from texelrt.device.vulkan.adapters import Adapter
from texelrt.device.vulkan.functions import Functions
from texelrt.glsl.ir.sizes import ceil_div

ALIGNMENT = 256  # the most that a device may ask of a buffer's offset
_DEVICE_LOCAL, _MAPPABLE, _CACHED = 0x1, 0x2 | 0x4, 0x8  # mappable is host visible and coherent
_USAGE = 0x1 | 0x2 | 0x10 | 0x20 | 0x100  # copies from and to it, uniforms, storage, indirect arguments
_HOST_ALLOCATION = 0x80  # a kind of external memory
_SMALLEST_CHUNK = 2**22


class Kind(NamedTuple):
    """Of memory. The first three are flags of its type."""

    needed: int
    wanted: int = 0
    unwanted: int = 0
    largest_shared_chunk: int = _SMALLEST_CHUNK  # mapped memory is scarce, and slow to allocate


ON_DEVICE = Kind(_DEVICE_LOCAL, unwanted=_MAPPABLE, largest_shared_chunk=2**27)
ON_HOST = Kind(_MAPPABLE, wanted=_CACHED, unwanted=_DEVICE_LOCAL)
WINDOW = Kind(_DEVICE_LOCAL | _MAPPABLE)  # on the device, and quick for the host to write but not to read


class Chunk:
    def __init__(self, size: int) -> None:
        self.size = size
        self.buffer = self.memory = 0
        self.mapped: memoryview | None = None
        self.gaps = [(0, size)]  # each one's start and end, in order

    @property
    def is_empty(self) -> bool:
        return self.gaps == [(0, self.size)]

    def take(self, size: int) -> int | None:
        """The offset of the first gap that is large enough."""
        for at, (start, end) in enumerate(self.gaps):
            if end - start >= size:
                self.gaps[at : at + 1] = [(start + size, end)] * (end - start > size)
                return start
        return None

    def give_back(self, start: int, end: int) -> None:
        gaps = self.gaps
        first = last = bisect_left(gaps, (start, end))
        if first and gaps[first - 1][1] == start:
            first -= 1
            start = gaps[first][0]
        if last < len(gaps) and gaps[last][0] == end:
            end = gaps[last][1]
            last += 1
        gaps[first:last] = [(start, end)]


class Span(NamedTuple):
    heap: Heap
    chunk: Chunk
    offset: int
    size: int

    def free(self) -> None:
        self.heap.give_back(self)


class Heap:
    """The chunks of one kind. The device is entered."""

    def __init__(self, adapter: Adapter, vk: Functions, kind: Kind) -> None:
        self._adapter, self._vk, self._kind = adapter, vk, kind
        self.chunks: list[Chunk] = []
        flags = [each.propertyFlags for each in adapter.memory.memoryTypes[: adapter.memory.memoryTypeCount]]
        known = _DEVICE_LOCAL | _MAPPABLE | _CACHED  # other flags mark memory that needs a feature
        fitting = [at for at, each in enumerate(flags) if each & kind.needed == kind.needed and not each & ~known]
        self._types = sorted(fitting, key=lambda at: (not flags[at] & kind.wanted, bool(flags[at] & kind.unwanted)))

    @property
    def exists(self) -> bool:
        return bool(self._types)

    def find(self, size: int) -> Span | None:
        """In the chunks that there are. A small span would keep a huge chunk from ever being freed."""
        size = ceil_div(size, ALIGNMENT) * ALIGNMENT
        for chunk in self.chunks:
            if (
                chunk.size <= max(self._kind.largest_shared_chunk, 2 * size)
                and (offset := chunk.take(size)) is not None
            ):
                return Span(self, chunk, offset, size)
        return None

    def grow(self, size: int) -> Span:
        """In a new chunk. Chunks double what there is, so a small model takes little."""
        size = ceil_div(size, ALIGNMENT) * ALIGNMENT
        self.trim()
        roomy = min(max(_SMALLEST_CHUNK, sum(chunk.size for chunk in self.chunks)), self._kind.largest_shared_chunk)
        try:
            chunk = self._allocate(max(size, roomy))
        except OutOfMemoryError:
            if size >= roomy:
                raise
            chunk = self._allocate(size)
        chunk.take(size)
        self.chunks.append(chunk)
        return Span(self, chunk, 0, size)

    def borrow(self, address: int, size: int) -> Span:
        """The caller's own memory. It is no part of the heap, and its chunk is the caller's to destroy."""
        return Span(self, self._allocate(size, address), 0, size)

    def give_back(self, span: Span) -> None:
        """One small chunk stays when it is empty, for the next session."""
        span.chunk.give_back(span.offset, span.offset + span.size)
        if span.chunk.is_empty and (span.chunk is not self.chunks[0] or span.chunk.size > _SMALLEST_CHUNK):
            self._drop(span.chunk)

    def trim(self) -> None:
        for chunk in [each for each in self.chunks if each.is_empty]:
            self._drop(chunk)

    def _drop(self, chunk: Chunk) -> None:
        self.chunks.remove(chunk)
        self.destroy(chunk)

    def _allocate(self, size: int, borrowed: int = 0) -> Chunk:
        vk, chunk, needs = self._vk, Chunk(size), structs.MemoryRequirements()
        refusal = OutOfMemoryError(f"{vk.subject} cannot allocate {size} bytes at once: it is out of memory")
        if size > self._adapter.largest_allocation:
            raise refusal
        try:
            buffer, description = structs.BufferCreateInfo(size=size, usage=_USAGE), structs.MemoryAllocateInfo()
            allowed = structs.MemoryHostPointerPropertiesEXT(memoryTypeBits=2**32 - 1)
            if borrowed:
                vk.call("GetMemoryHostPointerPropertiesEXT", vk.handle, _HOST_ALLOCATION, borrowed, allowed)
                buffer.set(pNext=structs.ExternalMemoryBufferCreateInfo(handleTypes=_HOST_ALLOCATION))
                source = structs.ImportMemoryHostPointerInfoEXT(handleType=_HOST_ALLOCATION, pHostPointer=borrowed)
                description.set(pNext=source)
            chunk.buffer = vk.create("CreateBuffer", buffer)
            vk.GetBufferMemoryRequirements(vk.handle, chunk.buffer, needs)
            memory, types = self._adapter.memory, needs.memoryTypeBits & allowed.memoryTypeBits
            index = next((each for each in self._types if types >> each & 1), None)
            if index is None or needs.size > memory.memoryHeaps[memory.memoryTypes[index].heapIndex].size:
                raise refusal
            description.set(allocationSize=size if borrowed else needs.size, memoryTypeIndex=index)
            chunk.memory = vk.create("AllocateMemory", description)
            vk.call("BindBufferMemory", vk.handle, chunk.buffer, chunk.memory, 0)
            if self._kind.needed & _MAPPABLE and not borrowed:
                address = c_void_p()
                vk.call("MapMemory", vk.handle, chunk.memory, 0, size, 0, byref(address))
                chunk.mapped = memoryview((c_char * size).from_address(address.value or 0)).cast("B")
        except BaseException:
            self.destroy(chunk)
            raise
        return chunk

    def destroy(self, chunk: Chunk) -> None:
        self._vk.DestroyBuffer(self._vk.handle, chunk.buffer, None)
        self._vk.FreeMemory(self._vk.handle, chunk.memory, None)
