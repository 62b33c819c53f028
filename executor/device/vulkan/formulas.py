"""One buffer holds a recording's uniforms and indirect arguments, so that a run at a new size only fills that in."""

from __future__ import annotations

from collections.abc import Mapping, Sequence

import numpy as np

from texelrt.device.vulkan.blocks import Blocks, Buffer
from texelrt.glsl.ir.sizes import is_free


class Numbers:
    """Each entry is a quotient, rounded up, of two of its terms: a run's values, and then literals."""

    def __init__(self, positions: Mapping[int, int], uniform_alignment: int) -> None:
        self._positions, self._alignment = positions, max(16, uniform_alignment)
        self._literals: dict[int, int] = {}  # each with its position among the terms, counted from their end
        self._entries: list[tuple[int, int]] = []
        self._offsets: dict[tuple[object, ...], int] = {}
        self._values: Sequence[int] | None = None
        self.block: Buffer | None = None
        self.uniform_bytes = 16  # the most that one shader has

    def uniforms(self, numbers: Sequence[int]) -> int:
        """Their offset in the buffer."""
        self.uniform_bytes = max(self.uniform_bytes, 4 * len(numbers))
        return self._add([self._entry(number) for number in numbers], self._alignment)

    def groups(self, width: int, height: int, parts: int) -> int:
        """The offset of the work groups of each of a dispatch's parts."""
        return self._add([self._entry(width, parts), self._entry(height), self._entry(1)], 4)

    def close(self, blocks: Blocks) -> None:
        if self._entries:
            self._dividends, self._divisors = np.array(self._entries, np.intp).T.copy()
            self._last_terms = list(reversed(self._literals))
            # Every shader is given the same range, which must lie in the buffer.
            self.block = blocks.allocate("upload", (4 * len(self._entries) + self.uniform_bytes, 1))

    def fill(self, values: Sequence[int]) -> None:
        if self.block is not None and values is not self._values:
            self._values, terms = None, np.array([*values, *self._last_terms])
            quotients = -(-terms[self._dividends] // terms[self._divisors])
            self.block.write(quotients.astype(np.int32), self.block.size)
            self._values = values

    def _entry(self, size: int, divisor: int = 1) -> tuple[int, int]:
        return self._term(size), self._term(divisor)

    def _term(self, size: int) -> int:
        return self._positions[size] if is_free(size) else self._literals.setdefault(size, -1 - len(self._literals))

    def _add(self, entries: Sequence[tuple[int, int]], alignment: int) -> int:
        """The layers of a network mostly have the same numbers, which they then share."""
        key = alignment, *entries
        if key not in self._offsets:
            self._entries += [self._entry(0)] * (-len(self._entries) % (alignment // 4))
            self._offsets[key] = 4 * len(self._entries)
            self._entries += entries
        return self._offsets[key]
