"""The blocks of device tensors, recycled so that a run like the last one allocates nothing."""

from __future__ import annotations

from collections import deque
from collections.abc import Callable, Iterable

from texelrt.compiler.plan import Extent, block_bytes
from texelrt.device.protocol import Block, Device
from texelrt.glsl.codegen.layout import NUMPY_TYPES
from texelrt.glsl.ir.sizes import ceil_div

_RUNS_KEPT_IDLE = 8


def _rounded_up(count: int) -> int:
    """To four significant bits, so that a cache which grows at every step seldom needs a larger block."""
    step = 1 << max(0, count.bit_length() - 4)
    return ceil_div(count, step) * step


class BlockPool:
    """The device is entered, except for `give_back`."""

    def __init__(self, device: Device) -> None:
        self._device = device
        self.bytes = 0  # idle or in use
        self._returned: deque[Block] = deque()
        self._idle: dict[tuple[str, Extent], list[tuple[int, Block]]] = {}  # each with the run in which it came back
        self._runs = 0
        self._closed = False

    def take(self, format: str, region: Extent, check_room: Callable[[int], None]) -> Block:
        """`check_room(bytes)` raises if that many more may not be allocated."""
        size = (region[0], _rounded_up(region[1])) if format in NUMPY_TYPES else (_rounded_up(region[0]), 1)
        self._sort_returned()
        if idle := self._idle.get((format, size)):
            return idle.pop()[1]
        check_room(block_bytes(format, size))
        block = self._device.allocate(format, size)
        self.bytes += block.bytes
        return block

    def give_back(self, blocks: Iterable[Block]) -> None:
        """For finalizers, which may run on any thread and in the middle of anything."""
        self._returned.extend(blocks)
        if self._closed:
            self._device.release_later(self.release_idle)

    def begin_run(self) -> None:
        self._runs += 1
        self.release_idle(since=self._runs - _RUNS_KEPT_IDLE)

    def release_idle(self, since: int | None = None) -> None:
        self._sort_returned()
        for key, idle in list(self._idle.items()):
            while idle and (since is None or idle[0][0] < since):
                block = idle.pop(0)[1]
                self.bytes -= block.bytes
                block.release()
            if not idle:
                del self._idle[key]

    def close(self) -> None:
        """Tensors that are still alive stay valid."""
        self._closed = True
        self.release_idle()

    def _sort_returned(self) -> None:
        while self._returned:
            block = self._returned.popleft()
            self._idle.setdefault((block.format, block.size), []).append((self._runs, block))
