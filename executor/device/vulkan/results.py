"""Arrays that the GPU can write, so that a large result needs no copy on the host. The device is entered.

The memory is NumPy's, and only lent to the driver. So an array outlives its device, and a forked child can read it.
"""

from __future__ import annotations

import weakref
from dataclasses import dataclass
from functools import partial

import numpy as np

from texelrt.device import forks
from texelrt.device.vulkan.adapters import LENT_ALIGNMENT
from texelrt.device.vulkan.memory import Heap, Span
from texelrt.device.vulkan.queue import Queue
from texelrt.glsl.errors import DeviceError
from texelrt.glsl.ir.kinds import Array, DType

_LEAST_BYTES = 2**20
# Lending takes longer than a copy, so a caller who keeps every result soon gets ordinary arrays.
_MOST_LOANS, _MOST_BYTES = 8, 2**28


@dataclass(eq=False)
class _Loan:
    memory: memoryview
    span: Span
    user: weakref.ref[Array] | None = None  # the base of every view that the caller has

    @property
    def array(self) -> Array | None:
        return self.user() if self.user else None


class Results:
    def __init__(self, heap: Heap, queue: Queue, can_lend: bool) -> None:
        self._heap, self._queue, self._can_lend = heap, queue, can_lend
        self._loans: list[_Loan] = []
        self._children = forks.children

    def new_array(self, count: int, dtype: DType) -> Array:
        size = count * dtype.itemsize
        if size < _LEAST_BYTES or not self._can_lend:
            return np.empty(count, dtype)
        if self._children != forks.children:  # a page that is written after a fork may move, unknown to the GPU
            self.release()
        idle = (each for each in self._loans if each.array is None and size <= each.span.size <= 4 * size)
        loan = next(idle, None) or self._lend(1 << (size - 1).bit_length())
        if loan is None:
            return np.empty(count, dtype)
        array = np.frombuffer(loan.memory, dtype, count)
        loan.user = weakref.ref(array)
        return array

    def span_of(self, array: Array) -> Span | None:
        return next((each.span for each in self._loans if each.array is array), None)

    def release(self) -> None:
        """Arrays that are in use stay valid."""
        while self._loans:
            self._queue.retire(partial(self._end, self._loans.pop()))
        self._children = forks.children

    def _end(self, loan: _Loan) -> None:
        self._heap.destroy(loan.span.chunk)

    def _lend(self, size: int) -> _Loan | None:
        if len(self._loans) == _MOST_LOANS or size + sum(each.span.size for each in self._loans) > _MOST_BYTES:
            return None
        roomy = np.empty(size + LENT_ALIGNMENT, np.uint8)
        memory = roomy[-roomy.ctypes.data % LENT_ALIGNMENT :][:size]
        try:
            self._loans.append(_Loan(memory.data, self._heap.borrow(memory.ctypes.data, size)))
        except DeviceError:  # as where the system limits pinned memory
            self._can_lend = False
            return None
        return self._loans[-1]
