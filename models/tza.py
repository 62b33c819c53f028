"""Reads Open Image Denoise's tensor archives (.tza), trusting nothing in them.

The file is little-endian. Header: u16 magic, u8 major and u8 minor version, u64 offset of the table.
Table: u32 count, then for each tensor a u16 name length, the name, u8 rank, u32 dimensions, a layout
letter per dimension, a type letter and the u64 offset of its data.
"""

import math
import os
import struct
from itertools import pairwise
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from texelrt.glsl.errors import ModelError
from texelrt.models.builder import FloatArray

_MAGIC = 0x41D7
_MAJOR_VERSION = 2
_HEADER = "<HBBQ"
_LAYOUTS = (b"x", b"oihw")
_TYPES: dict[bytes, np.dtype[Any]] = {b"f": np.dtype("<f4"), b"h": np.dtype("<f2")}


class _Entry(NamedTuple):
    name: str
    shape: tuple[int, ...]
    dtype: np.dtype[Any]
    start: int

    @property
    def end(self) -> int:
        return self.start + math.prod(self.shape) * self.dtype.itemsize


class _Cursor:
    def __init__(self, content: bytes, position: int) -> None:
        self._content = content
        self.position = position

    def take(self, layout: str) -> tuple[Any, ...]:
        start, self.position = self.position, self.position + struct.calcsize(layout)
        if self.position > len(self._content):
            raise ModelError(f"it ends at byte {len(self._content)}, but describes bytes up to {self.position}")
        return struct.unpack_from(layout, self._content, start)


def read(path: str | os.PathLike[str]) -> dict[str, FloatArray]:
    """The file's tensors as float32. Any fault is a ModelError that names the file."""
    try:
        content = Path(path).read_bytes()
    except OSError as error:
        raise ModelError(f"cannot read {path}: {error.strerror}") from error
    return parse(content, os.fspath(path))


def parse(content: bytes, source: str = "the data") -> dict[str, FloatArray]:
    """The same for an archive in memory, which errors call `source`."""
    try:
        return {entry.name: _tensor(content, entry) for entry in _table(content)}
    except ModelError as error:
        raise ModelError(f"{source} is not a valid .tza file: {error}") from None


def _table(content: bytes) -> list[_Entry]:
    # Intel publishes the weights through Git LFS, so this is what a plain clone holds.
    if content.startswith(b"version https://git-lfs"):
        raise ModelError("it is a Git LFS pointer; fetch the weights with `git lfs pull`")
    magic, major, minor, table_start = _Cursor(content, 0).take(_HEADER)
    if magic != _MAGIC:
        raise ModelError("it does not start with the format's magic number")
    if major != _MAJOR_VERSION:
        raise ModelError(f"its version is {major}.{minor}, and only {_MAJOR_VERSION}.x is known")
    cursor = _Cursor(content, table_start)
    (count,) = cursor.take("<I")
    if count == 0:
        raise ModelError("it holds no tensors")
    entries = [_entry(cursor) for _ in range(count)]
    if len({entry.name for entry in entries}) != count:
        raise ModelError("two tensors have the same name")

    # Refusing overlaps also bounds the memory that a small file can ask for.
    regions = [(0, struct.calcsize(_HEADER), "the header"), (table_start, cursor.position, "the table")]
    regions += [(entry.start, entry.end, f"tensor {entry.name!r}") for entry in entries]
    for _, end, what in regions:
        if end > len(content):
            raise ModelError(f"{what} runs past the end of the file")
    for (_, end, first), (start, _, second) in pairwise(sorted(regions)):
        if end > start:
            raise ModelError(f"{first} overlaps {second}")
    return entries


def _entry(cursor: _Cursor) -> _Entry:
    (length,) = cursor.take("<H")
    encoded_name, rank = cursor.take(f"<{length}sB")
    try:
        name = encoded_name.decode()
    except UnicodeDecodeError:
        raise ModelError("a tensor's name is not UTF-8") from None
    shape = cursor.take(f"<{rank}I")
    layout, type_letter, start = cursor.take(f"<{rank}scQ")
    if layout not in _LAYOUTS:
        raise ModelError(f"tensor {name!r} has the unknown layout {layout!r}")
    if type_letter not in _TYPES:
        raise ModelError(f"tensor {name!r} has the unknown type {type_letter!r}")
    if 0 in shape:
        raise ModelError(f"tensor {name!r} is empty")
    return _Entry(name, shape, _TYPES[type_letter], start)


def _tensor(content: bytes, entry: _Entry) -> FloatArray:
    values = np.frombuffer(content, entry.dtype, math.prod(entry.shape), entry.start)
    if not np.isfinite(values).all():
        raise ModelError(f"tensor {entry.name!r} holds NaN or infinity")
    return values.astype(np.float32).reshape(entry.shape)
