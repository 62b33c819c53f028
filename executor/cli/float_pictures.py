"""PFM and OpenEXR, the formats that hold linear light with no upper bound."""

from __future__ import annotations

import importlib
import os
import re
from collections.abc import Collection, Iterator
from contextlib import contextmanager, redirect_stderr, redirect_stdout
from pathlib import Path
from typing import IO, Any, Literal

import numpy as np

from texelrt.cli.pictures import Pixels
from texelrt.glsl.errors import InputError

_PFM_HEADER = re.compile(
    rb"P([Ff])\s+(\d{1,9})\s+(\d{1,9})\s+([-+]?(?:\d{1,40}(?:\.\d{0,40})?|\.\d{1,40})(?:[eE][-+]?\d{1,3})?)\s"
)
_EXR_MAGIC = b"\x76\x2f\x31\x01"
_MOST_EXR_VALUES = 2**31


def float_format(head: bytes) -> Literal["pfm", "exr"] | None:
    """From a file's first four bytes."""
    return "exr" if head.startswith(_EXR_MAGIC) else "pfm" if re.match(rb"P[Ff]\s", head) else None


def parse_pfm(content: bytes, subject: str) -> Pixels:
    """The scale's sign gives the byte order, and the rows run from the bottom up."""
    header = _PFM_HEADER.match(content)
    if header is None:
        raise InputError(f"{subject} has a damaged PFM header")
    channels, width, height, scale = 3 if header[1] == b"F" else 1, int(header[2]), int(header[3]), float(header[4])
    if width == 0 or height == 0 or not 1e-38 < abs(scale) < 1e38:
        raise InputError(f"{subject} has a PFM header with no pixels, or with a scale of {scale}")
    start, needed = header.end(), 4 * channels * width * height
    if content[start - 1 : start + 1] == b"\r\n" and len(content) - start > needed:
        start += 1
    if len(content) - start < needed or content[start + needed :].strip():
        raise InputError(f"{subject} holds {len(content) - start} bytes of pixels, and {width}×{height} need {needed}")
    rows = np.frombuffer(content, "<f4" if scale < 0 else ">f4", needed // 4, start).reshape(height, width, channels)
    with np.errstate(all="ignore"):
        pixels: Pixels = np.broadcast_to(rows[::-1], (height, width, 3)) * np.float32(abs(scale))
    return pixels


def write_pfm(file: IO[bytes], pixels: Pixels) -> None:
    """`pixels` have one channel or three."""
    height, width, channels = pixels.shape
    file.write(f"{'PF' if channels == 3 else 'Pf'}\n{width} {height}\n-1.0\n".encode())
    file.write(np.ascontiguousarray(pixels[::-1], "<f4").data)


def openexr() -> Any:
    try:
        return importlib.import_module("OpenEXR")
    except ImportError:
        raise InputError('EXR files need the OpenEXR package: run pip install ".[exr]" in a clone of texelrt') from None


@contextmanager
def _silenced() -> Iterator[None]:
    """OpenEXR prints lines about a damaged file straight to both streams, where one message should name it."""
    saved = {stream: os.dup(stream) for stream in (1, 2)}
    try:
        with open(os.devnull, "w") as nowhere, redirect_stdout(nowhere), redirect_stderr(nowhere):
            for stream in saved:
                os.dup2(nowhere.fileno(), stream)
            yield
    finally:
        for stream, original in saved.items():
            os.dup2(original, stream)
            os.close(original)


@_silenced()
def read_exr(path: Path) -> Pixels:
    subject = repr(str(path))
    headers = [part.header for part in openexr().File(str(path), header_only=True).parts]
    if len(headers) != 1:
        raise InputError(f"{subject} has {len(headers)} parts; save the one that is meant as a file of its own")
    (left, top), (right, bottom) = (corner.tolist() for corner in headers[0]["dataWindow"])
    if (right - left + 1) * (bottom - top + 1) * len(headers[0]["channels"]) > _MOST_EXR_VALUES:
        raise InputError(f"{subject} is too large to read, at {right - left + 1}×{bottom - top + 1} pixels")
    parts = openexr().File(str(path), separate_channels=True).parts
    if not parts:
        raise InputError(f"{subject} is truncated or damaged")
    channels = parts[0].channels
    return np.stack([channels[name].pixels for name in _colour_channels(channels, subject)], axis=-1, dtype=np.float32)


def write_exr(file: IO[bytes], pixels: Pixels) -> None:
    library, names = openexr(), "Y" if pixels.shape[2] == 1 else "RGBA"[: pixels.shape[2]]
    channels = {name: np.ascontiguousarray(pixels[..., at], np.float32) for at, name in enumerate(names)}
    library.File({"compression": library.ZIP_COMPRESSION, "type": library.scanlineimage}, channels).write(file.name)


def _colour_channels(names: Collection[str], subject: str) -> list[str]:
    """Those outside any layer, or else those of the only layer that has a colour or a vector."""
    if set(names) - {"A"} == {"Y"}:
        return ["Y"] * 3 + ["A"] * ("A" in names)
    found = {
        layer: [layer + letter for letter in (*letters, "A") if layer + letter in names]
        for layer in {name[:-1] for name in names}
        for letters in ("XYZ", "RGB")
        if all(layer + letter in names for letter in letters)
    }
    if "" not in found and len(found) != 1:
        raise InputError(f"{subject} has the channels {sorted(names)}; save the RGB that is meant as a file of its own")
    return found.get("") or found.popitem()[1]
