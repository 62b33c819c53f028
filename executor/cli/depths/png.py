"""PNG in 16-bit colour, of which Pillow keeps only the high bytes."""

from __future__ import annotations

import struct
from collections.abc import Iterator

import numpy as np
from PIL import ExifTags, Image

from texelrt.cli.depths.samples import to_pixels
from texelrt.cli.pictures import Pixels

_SIGNATURE_BYTES = 8
# For each colour type: a mode of Pillow's, a raw mode that puts the low bytes in it, and where each channel's land.
_LOW_BYTES = {
    2: ("RGB", "RGB;16L", [0, 1, 2]),
    4: ("RGBA", "RGBA", [1, 1, 1, 3]),
    6: ("RGBA", "RGBA;16L", [0, 1, 2, 3]),
}


def read_png(image: Image.Image, content: bytes) -> Pixels | None:
    """None for a file that Pillow reads in full."""
    header = next(_chunks(content, b"IHDR"))
    bits, colour_type, interlaced = header[8], header[9], header[12]
    if bits != 16 or colour_type not in _LOW_BYTES:
        return None
    mode, raw_mode, channels = _LOW_BYTES[colour_type]
    high = np.asarray(image, np.uint16)
    low = Image.frombytes(mode, image.size, b"".join(_chunks(content, b"IDAT")), "zip", raw_mode, interlaced)
    stored = high << 8 | np.asarray(low)[..., channels]
    if "transparency" in image.info:
        stored = np.dstack([stored, 65535 * (stored != image.info["transparency"]).any(axis=-1)])
    return to_pixels(stored, 65535, image.getexif().get(ExifTags.Base.Orientation, 1))


def _chunks(content: bytes, wanted: bytes) -> Iterator[bytes]:
    at, name = _SIGNATURE_BYTES, b""
    while name != b"IEND" and at + 8 <= len(content):
        length, name = struct.unpack_from(">I4s", content, at)
        if name == wanted:
            yield content[at + 8 : at + 8 + length]
        at += length + 12  # with its length, name and checksum
