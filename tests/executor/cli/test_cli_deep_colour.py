"""Colour of more than eight bits, which Pillow alone would read at eight."""

import struct
import zlib

import numpy as np
import pytest
from PIL import Image

from texelrt.cli.reading import read_picture


def png_bytes(samples, **chunks):
    """Every row has the Sub filter, which depends on the size of a pixel."""
    height, width, channels = samples.shape
    stored = samples.astype(">u2").view(np.uint8)
    filtered = np.diff(stored, axis=1, prepend=np.zeros_like(stored[:, :1])).reshape(height, -1)
    header = struct.pack(">IIBBBBB", width, height, 16, {2: 4, 3: 2, 4: 6}[channels], 0, 0, 0)
    rows = zlib.compress(np.insert(filtered, 0, 1, axis=1).tobytes())
    named = [name.encode() + data for name, data in {"IHDR": header, **chunks, "IDAT": rows, "IEND": b""}.items()]
    return b"\x89PNG\r\n\x1a\n" + b"".join(
        struct.pack(">I", len(each) - 4) + each + struct.pack(">I", zlib.crc32(each)) for each in named
    )


def samples_of(channels):
    return np.random.default_rng(0).integers(0, 2**16, (3, 5, channels))


def levels(path):
    return np.rint(read_picture(path).astype(np.float64) * 65535)


@pytest.mark.parametrize(("channels", "order"), [(2, [0, 0, 0, 1]), (3, [0, 1, 2]), (4, [0, 1, 2, 3])])
def test_a_png_keeps_all_sixteen_bits(tmp_path, channels, order):
    (tmp_path / "a.png").write_bytes(png_bytes(samples_of(channels)))
    np.testing.assert_array_equal(levels(tmp_path / "a.png"), samples_of(channels)[..., order])


def test_its_rotation_and_transparent_colour_still_apply(tmp_path):
    samples, exif = samples_of(3), Image.Exif()
    exif[0x0112] = 3
    chunks = {"eXIf": exif.tobytes()[6:], "tRNS": samples[0, 0].astype(">u2").tobytes()}
    (tmp_path / "a.png").write_bytes(png_bytes(samples, **chunks))
    found = levels(tmp_path / "a.png")[::-1, ::-1]
    np.testing.assert_array_equal(found[..., :3], samples)
    assert found[..., 3].reshape(-1).tolist() == [0] + [65535] * 14


def tiff_bytes(samples):
    tags = {256: 5, 257: 3, 258: 16, 262: 2, 273: 8, 277: 3, 279: 90}
    table = b"".join(struct.pack("<HHIH2x", tag, 3, 1, value) for tag, value in tags.items())
    return b"II*\0" + struct.pack("<I", 98) + samples.astype("<u2").tobytes() + b"\7\0" + table + bytes(4)


@pytest.mark.parametrize("encode", [tiff_bytes, lambda samples: b"P6 5 3 65535\n" + samples.astype(">u2").tobytes()])
def test_other_formats_say_that_bits_are_dropped(tmp_path, capsys, encode):
    (tmp_path / "a").write_bytes(encode(samples_of(3)))
    np.testing.assert_allclose(levels(tmp_path / "a"), samples_of(3), atol=257)
    assert "only the top 8 bits" in capsys.readouterr().err
