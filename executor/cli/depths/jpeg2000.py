"""JPEG 2000, whose samples Pillow shifts to 8 or 16 bits without scaling, and in colour so that white becomes black."""

from __future__ import annotations

import importlib
import struct
from importlib.util import find_spec

import numpy as np
from PIL import Image

from texelrt.cli.depths.samples import INSTALL, grey_pixels, to_pixels
from texelrt.cli.pictures import Pixels
from texelrt.glsl.errors import InputError

_CODESTREAM = b"\xff\x4f\xff\x51"
_COMPONENT_COUNT = 40  # its offset in a codestream; three bytes for each component follow it
_SIGNED = 0x80


def read_jpeg2000(image: Image.Image, content: bytes, subject: str) -> Pixels | None:
    """None for a file that Pillow's own conversion reads rightly."""
    boxes, stream = _split(content)
    (count,) = struct.unpack_from(">H", stream, _COMPONENT_COUNT)
    formats = set(stream[_COMPONENT_COUNT + 2 :][: 3 * count : 3])
    depths = sorted({(each & ~_SIGNED) + 1 for each in formats})
    bits, has_palette = depths[-1], b"pclr" in boxes
    if depths == [8] and has_palette == image.mode.startswith("P"):
        return None
    described = f"{subject} is a JPEG 2000 of {' and '.join(map(str, depths))} bits"
    if len(formats) > 1 or bits > 16 or has_palette or image.mode == "CMYK":
        kind = "with a palette" if has_palette else "in CMYK" if image.mode == "CMYK" else f"in {count} channels"
        raise InputError(f"{described} {kind}, which is not read; save it as PNG")
    white = 2**bits - 1
    if image.mode == "I;16":
        return grey_pixels(image, white << 16 - bits)
    if find_spec("imagecodecs") is None:
        raise InputError(f"{described}; to read it, {INSTALL}")
    samples = importlib.import_module("imagecodecs").jpeg2k_decode(content, planar=False).astype(np.int32)
    # Signed samples are centred on mid-grey.
    return to_pixels(samples + (2 ** (bits - 1) if formats.pop() & _SIGNED else 0), white)


def _split(content: bytes) -> tuple[bytes, memoryview]:
    """A JP2 file's header box, and its codestream."""
    at, header = 0, b""
    while not content.startswith(_CODESTREAM, at):
        length, name = struct.unpack_from(">I4s", content, at)
        start = at + 8
        if length == 1:
            (length,), start = struct.unpack_from(">Q", content, start), start + 8
        if name == b"jp2h":
            header = content[start : at + length]
        at = start if name == b"jp2c" else max(at + length, start)
    return header, memoryview(content)[at:]
