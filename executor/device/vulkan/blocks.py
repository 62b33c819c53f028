"""Buffers, as spans of the device's memory, and copies between them. The device is entered."""

from __future__ import annotations

from contextlib import suppress

import numpy as np

from texelrt.compiler.plan import Extent
from texelrt.device.host_copies import as_bytes, copy_bytes
from texelrt.device.protocol import Block, Flat, OutOfMemoryError
from texelrt.device.vulkan.adapters import Adapter
from texelrt.device.vulkan.functions import Functions
from texelrt.device.vulkan.memory import ON_DEVICE, ON_HOST, WINDOW, Heap, Span
from texelrt.device.vulkan.queue import Copy, Queue
from texelrt.device.vulkan.results import Results
from texelrt.device.vulkan.staging import Staging, bytes_of
from texelrt.glsl.ir.kinds import Array


class Buffer(Block):
    """Only the GPU touches it."""

    def __init__(self, blocks: Blocks, span: Span, size: Extent) -> None:
        super().__init__("bytes", size)
        self.span, self._queue, self._staging, self._results = span, blocks.queue, blocks.staging, blocks.results
        self._is_released = False
        self.descriptor = span.chunk.buffer, span.offset, min(span.size, blocks.longest_range)

    def write(self, values: Array, region: Extent) -> None:
        self._staging.upload(as_bytes(values), self.span)

    def read(self, into: Array, region: Extent) -> None:
        lent = self._results.span_of(into)
        if lent is None:
            self._staging.download(self.span, as_bytes(into))
        else:
            self._queue.copy(Copy(self.span, 0, lent, 0, into.nbytes))
            self._queue.wait(self._queue.latest)

    def release(self) -> None:
        if not self._is_released:  # a span that was freed twice would be given to two blocks
            self._is_released = True
            self._queue.retire(self.span.free)


class WritableBuffer(Buffer):
    """A buffer for feeds. The host writes it directly, unless the GPU may still be reading it."""

    def __init__(self, blocks: Blocks, span: Span, size: Extent) -> None:
        super().__init__(blocks, span, size)
        self._memory = bytes_of(span)

    def write(self, values: Array, region: Extent) -> None:
        if self._queue.is_done(self._queue.latest):
            copy_bytes(self._memory, as_bytes(values))
        else:
            super().write(values, region)

    def release(self) -> None:
        self._memory = np.empty(0, np.uint8)
        super().release()


class ReadableBuffer(WritableBuffer):
    """In host memory, where shaders reach it directly. For small outputs that is quicker than a copy."""

    def read(self, into: Array, region: Extent) -> None:
        self._queue.wait(self._queue.latest)
        into[:] = self._memory[: into.nbytes].view(into.dtype)


def buffer_of(block: Block) -> Buffer:
    assert isinstance(block, Buffer)
    return block


class Blocks:
    def __init__(self, adapter: Adapter, vk: Functions, queue: Queue) -> None:
        self.queue = queue
        self.longest_range: int = adapter.limits.maxStorageBufferRange // 16 * 16
        self.heaps = [Heap(adapter, vk, kind) for kind in (ON_DEVICE, ON_HOST, WINDOW)]
        self._on_device, self._on_host, self._window = self.heaps
        self.staging = Staging(queue, lambda size: self._span(self._on_host, size))
        self.results = Results(self._on_host, queue, adapter.borrows_memory)

    def allocate(self, format: str, size: Extent) -> Buffer:
        if format == "download":
            return ReadableBuffer(self, self._span(self._on_host, size[0]), size)
        if format == "upload" and self._window.exists:
            with suppress(OutOfMemoryError):  # on many cards the window is small
                return WritableBuffer(self, self._window.find(size[0]) or self._window.grow(size[0]), size)
        return Buffer(self, self._span(self._on_device, size[0]), size)

    def copy(self, source: Flat, target: Flat, at: int) -> None:
        layout, size, start = source.layout, source.layout.texel_bytes, 0
        assert layout.format == target.layout.format and at + layout.texels <= target.layout.texels
        while start < layout.texels:
            read, read_at = divmod(start, layout.piece_texels)
            written, written_at = divmod(at + start, target.layout.piece_texels)
            count = min(layout.pieces[read] - read_at, target.layout.pieces[written] - written_at)
            spans = buffer_of(source.blocks[read]).span, buffer_of(target.blocks[written]).span
            self.queue.copy(Copy(spans[0], read_at * size, spans[1], written_at * size, count * size))
            start += count

    def _span(self, heap: Heap, size: int) -> Span:
        """What was released while in flight is waited for first, so that replacing a block takes no more memory."""
        span = heap.find(size)
        if span is None and self.queue.has_retired:
            self.queue.wait(self.queue.latest)
            self.queue.reap()
            span = heap.find(size)
        return span or heap.grow(size)
