"""The textures or buffers of one backend's plans, and the file of their weights."""

from __future__ import annotations

from collections.abc import Hashable
from hashlib import sha256
from typing import Any

from texelrt.compiler.memory import enclosing
from texelrt.compiler.plan import Extent, Weight, block_bytes, block_of
from texelrt.compiler.texels import weight_texels
from texelrt.glsl.target import Backend
from texelrt.web.slots import Shared

_TEXEL_BYTES = 16


class Blocks:
    """Equal weights are stored once."""

    def __init__(self, backend: Backend) -> None:
        self.entries: list[dict[str, Any]] = []
        self.weights = bytearray()
        self.peaks: list[Extent] = []  # the most that each has to hold
        self._backend = backend
        self._indices: dict[Hashable, int] = {}  # by slot, by weight, and by a weight's content

    @property
    def device_bytes(self) -> int:
        return sum(block_bytes(entry["format"], peak) for entry, peak in zip(self.entries, self.peaks))

    def slot(self, slot: Shared, format: str, peak: Extent, size_on_loading: Extent | None) -> int:
        index = self._index(slot, {"format": format}, peak)
        self.peaks[index] = enclosing(self.peaks[index], peak)
        if size_on_loading is not None:
            entry = self.entries[index]
            entry["size"] = enclosing(entry.get("size", size_on_loading), size_on_loading)
        return index

    def weight(self, weight: Weight) -> int:
        if weight not in self._indices:
            layout = weight.layout
            texels = weight_texels(weight.tensor, layout)
            for piece, count in enumerate(layout.pieces):
                format, size = block_of(layout, piece, self._backend)
                values = layout.piece_of(texels, piece)[: 4 * count].astype(texels.dtype.newbyteorder("<"), copy=False)
                data = values.tobytes().ljust(block_bytes(format, size), b"\0")
                self._indices[weight._replace(piece=piece)] = self._store(format, size, data)
        return self._indices[weight]

    def _store(self, format: str, size: Extent, data: bytes) -> int:
        content = format, size, sha256(data).digest()
        is_new = content not in self._indices
        index = self._index(content, {"format": format, "size": size, "offset": len(self.weights)}, size)
        if is_new:
            self.weights += data + bytes(-len(data) % _TEXEL_BYTES)
        return index

    def _index(self, key: Hashable, entry: dict[str, Any], peak: Extent) -> int:
        if key not in self._indices:
            self._indices[key] = len(self.entries)
            self.entries.append(entry)
            self.peaks.append(peak)
        return self._indices[key]
