"""Transfers through host memory that stays mapped. The device is entered."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from mmap import PAGESIZE

import numpy as np

from texelrt.device.host_copies import chunks_of, copy_bytes, copy_chunks
from texelrt.device.vulkan.memory import ALIGNMENT, Span
from texelrt.device.vulkan.queue import Copy, Queue
from texelrt.glsl.ir.kinds import Array
from texelrt.glsl.ir.sizes import ceil_div

_LEAST_BYTES, _MOST_BYTES = 2**22, 2**26
_TOUCHED_BYTES = 2**18
_ROUND_BYTES = 2**24  # of a large feed: the host copies the next round while this one crosses the bus


def bytes_of(span: Span) -> Array:
    """Of mapped memory. They must not be touched once the span is freed."""
    assert span.chunk.mapped is not None
    return np.frombuffer(span.chunk.mapped, np.uint8, span.size, span.offset)


class Staging:
    """Its memory is filled from the start until the GPU has to be waited for, or is found to have finished."""

    def __init__(self, queue: Queue, allocate: Callable[[int], Span]) -> None:
        self._queue, self._allocate = queue, allocate
        self._room: tuple[Span, Array] | None = None
        self._used = self._last_use = 0

    def upload(self, data: Array, target: Span) -> None:
        for start in range(0, data.size, _ROUND_BYTES):
            part = data[start : start + _ROUND_BYTES]
            span, memory = self._reserve(part.size, data.size)
            copy_bytes(memory, part)
            self._copy(Copy(span, 0, target, start, part.size))
            if start + part.size < data.size:
                self._queue.submit()

    def download(self, source: Span, into: Array) -> None:
        for start in range(0, into.size, _MOST_BYTES):
            part = into[start : start + _MOST_BYTES]
            span, memory = self._reserve(part.size, part.size)
            copy_chunks(part, memory, self._arrivals(source, start, span, part))

    def _arrivals(self, source: Span, start: int, span: Span, into: Array) -> Iterator[slice]:
        """Each chunk once it is in mapped memory, so that it can be copied out while the next crosses the bus."""
        chunks, serials = chunks_of(into.size), []
        for chunk in chunks:
            self._copy(Copy(source, start + chunk.start, span, chunk.start, chunk.stop - chunk.start))
            serials.append(self._queue.serial)
            self._queue.submit()
        # A new array gets its pages as it is first written, which had better be while the GPU is still at work.
        for at in range(0, into.size, _TOUCHED_BYTES):
            if self._queue.is_done(serials[0]):
                break
            into[at : at + _TOUCHED_BYTES : PAGESIZE] = 0
        for chunk, serial in zip(chunks, serials):
            self._queue.wait(serial)
            yield chunk

    def _copy(self, copy: Copy) -> None:
        self._last_use = self._queue.serial + 1  # in case Ctrl-C strikes before the last line
        self._queue.copy(copy)
        self._last_use = self._queue.serial

    def _reserve(self, size: int, whole: int) -> tuple[Span, Array]:
        """For a part of a transfer of `whole` bytes."""
        queue, wanted = self._queue, min(whole, _MOST_BYTES)
        if self._room is None or wanted > self._room[0].size:
            old, self._room, self._used = self._room, None, 0
            if old is not None:
                queue.retire(old[0].free)
            span = self._allocate(max(_LEAST_BYTES, 1 << (wanted - 1).bit_length()))
            self._room = span, bytes_of(span)
        elif self._used + size > self._room[0].size or queue.is_done(self._last_use):
            queue.wait(min(self._last_use, queue.serial))
            self._used = 0
        (span, memory), at = self._room, self._used
        self._used += ceil_div(size, ALIGNMENT) * ALIGNMENT
        return Span(span.heap, span.chunk, span.offset + at, size), memory[at : at + size]
