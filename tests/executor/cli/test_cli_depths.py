"""Pictures of other depths than eight bits are read rightly, or refused by name."""

import struct
import sys
import zlib

import numpy as np
import pytest
from PIL import Image, ImageOps

from texelrt import InputError
from texelrt.cli.reading import read_picture

ADAM7 = [(0, 0, 8, 8), (0, 4, 8, 8), (4, 0, 8, 4), (0, 2, 4, 4), (2, 0, 4, 2), (0, 1, 2, 2), (1, 0, 2, 1)]
NEEDS_EXTRA = r'picture.* pip install "\.\[deep\]"'


@pytest.fixture
def core_install(monkeypatch):
    for name in ("tifffile", "imagecodecs"):
        monkeypatch.setitem(sys.modules, name, None)


@pytest.fixture
def tifffile():
    pytest.importorskip("imagecodecs")
    return pytest.importorskip("tifffile")


@pytest.fixture
def path(tmp_path):
    return tmp_path / "picture"


def png_rows(samples):
    """Every row has the Sub filter, which depends on the size of a pixel."""
    stored = samples.astype(">u2").view(np.uint8)
    filtered = np.diff(stored, axis=1, prepend=np.zeros_like(stored[:, :1])).reshape(len(samples), -1)
    return np.insert(filtered, 0, 1, axis=1).tobytes()


def png_bytes(samples, interlaced=False, **chunks):
    height, width, channels = samples.shape
    header = struct.pack(">IIBBBBB", width, height, 16, {1: 0, 2: 4, 3: 2, 4: 6}[channels], 0, 0, interlaced)
    passes = [samples[top::down, left::along] for top, left, down, along in ADAM7] if interlaced else [samples]
    rows = zlib.compress(b"".join(png_rows(each) for each in passes if each.size))
    parts = [("IHDR", header), *chunks.items(), ("IDAT", rows[:9]), ("IDAT", rows[9:]), ("IEND", b"")]
    named = [name.encode() + data for name, data in parts]
    return b"\x89PNG\r\n\x1a\n" + b"".join(
        struct.pack(">I", len(each) - 4) + each + struct.pack(">I", zlib.crc32(each)) for each in named
    )


def tiff_bytes(samples, bits, photometric, order="<", planar=1):
    """Uncompressed, with a strip for each plane."""
    height, width, channels = samples.shape
    planes = np.moveaxis(samples, 2, 0) if planar == 2 else samples.reshape(1, height, -1)
    if bits == 16:
        strips = [plane.astype(f"{order}u2").tobytes() for plane in planes]
    else:
        digits = planes[..., None] >> np.arange(bits)[::-1] & 1
        strips = [np.packbits(plane.reshape(height, -1), axis=1).tobytes() for plane in digits]
    data, count, size = b"".join(strips), len(strips), len(strips[0])
    lists = struct.pack(f"{order}{2 * count}H", *range(8, 8 + len(data), size), *[size] * count)
    tags = {256: width, 257: height, 258: bits, 262: photometric, 273: 8, 277: channels, 279: size, 284: planar}
    entries = {tag: struct.pack(f"{order}HHIH2x", tag, 3, 1, value) for tag, value in tags.items()}
    if count > 1:
        for tag, at in ((273, 0), (279, 2 * count)):
            entries[tag] = struct.pack(f"{order}HHII", tag, 3, count, 8 + len(data) + at)
    head = (b"II" if order == "<" else b"MM") + struct.pack(f"{order}HI", 42, 8 + len(data) + len(lists))
    return head + data + lists + struct.pack(f"{order}H", len(tags)) + b"".join(entries.values()) + bytes(4)


def samples_of(channels, bits=16):
    """They include white and black."""
    samples = np.random.default_rng(0).integers(0, 2**bits, (3, 5, channels))
    samples[1, :2] = [[0], [2**bits - 1]]
    return samples.astype(np.uint16 if bits > 8 else np.uint8)


def as_colour(samples):
    return samples[..., [0, 0, 0, 1][: samples.shape[2] + 2]] if samples.shape[2] < 3 else samples


def levels(path, bits=16):
    return np.rint(read_picture(path).astype(np.float64) * (2**bits - 1))


def assert_read(path, samples, bits=16):
    np.testing.assert_array_equal(levels(path, bits), as_colour(samples))


@pytest.mark.parametrize("interlaced", [False, True])
@pytest.mark.parametrize("channels", [1, 2, 3, 4])
def test_a_png_keeps_all_sixteen_bits(path, core_install, channels, interlaced):
    path.write_bytes(png_bytes(samples_of(channels), interlaced))
    assert_read(path, samples_of(channels))


@pytest.mark.parametrize("channels", [1, 3])
@pytest.mark.parametrize("orientation", range(1, 9))
def test_its_rotation_and_transparent_colour_still_apply(path, core_install, orientation, channels):
    samples, places = samples_of(channels), Image.fromarray(np.arange(15, dtype=np.uint8).reshape(3, 5))
    places.getexif()[0x0112] = orientation
    chunks = {"eXIf": places.getexif().tobytes()[6:], "tRNS": samples[0, 0].astype(">u2").tobytes()}
    path.write_bytes(png_bytes(samples, **chunks))
    order = np.asarray(ImageOps.exif_transpose(places))
    assert_read(path, np.dstack([samples.reshape(15, channels)[order], 65535 * (order > 0)]))


@pytest.mark.parametrize("bits", [10, 16])
@pytest.mark.parametrize("plain", [False, True])
def test_a_ppm_keeps_all_its_bits(path, core_install, bits, plain):
    samples = samples_of(3, bits)
    data = " ".join(map(str, samples.ravel())).encode() if plain else samples.astype(">u2").tobytes()
    path.write_bytes(b"P%d\n# 1 2 3\n5 3\n%d\n" % (3 if plain else 6, 2**bits - 1) + data)
    assert_read(path, samples, bits)


@pytest.mark.parametrize(("bits", "photometric", "order"), [(16, 0, "<"), (16, 1, "<"), (16, 1, ">"), (12, 1, "<")])
def test_grey_tiff_needs_no_extra(path, core_install, bits, photometric, order):
    samples = samples_of(1, bits)
    path.write_bytes(tiff_bytes(samples, bits, photometric, order))
    assert_read(path, samples if photometric else 2**bits - 1 - samples, bits)


def test_without_the_extra_colour_tiff_says_that_bits_are_dropped(path, core_install, capsys):
    path.write_bytes(tiff_bytes(samples_of(3), 16, 2))
    np.testing.assert_allclose(levels(path), samples_of(3), atol=257)
    assert "only the top 8 bits" in capsys.readouterr().err


@pytest.mark.parametrize("layout", [(3, 2, "<", 2), (1, 0, ">", 1), (2, 1, "<", 1)])
def test_without_the_extra_other_tiff_is_refused(path, core_install, layout):
    path.write_bytes(tiff_bytes(samples_of(layout[0]), 16, *layout[1:]))
    with pytest.raises(InputError, match=NEEDS_EXTRA):
        read_picture(path)


@pytest.mark.parametrize("order", "<>")
@pytest.mark.parametrize("bits", [10, 12, 16])
@pytest.mark.parametrize(("channels", "photometric", "planar"), [(1, 0, 1), (2, 1, 1), (3, 2, 1), (3, 2, 2), (4, 2, 2)])
def test_tiff_in_any_layout(path, tifffile, capsys, channels, photometric, planar, bits, order):
    samples = samples_of(channels, bits)
    path.write_bytes(tiff_bytes(samples, bits, photometric, order, planar))
    assert_read(path, samples if photometric else 2**bits - 1 - samples, bits)
    assert not capsys.readouterr().err


@pytest.mark.parametrize("order", "<>")
@pytest.mark.parametrize("photometric", ["minisblack", "miniswhite"])
def test_compressed_float_tiff(path, tifffile, photometric, order):
    grey = samples_of(1)[..., 0] / np.float32(65535)
    tifffile.imwrite(path, grey, photometric=photometric, byteorder=order, compression="zlib")
    assert_read(path, samples_of(1) if photometric == "minisblack" else ~samples_of(1))


def test_grey_and_alpha_in_planes(path, tifffile):
    planes = np.moveaxis(samples_of(2, 8), 2, 0)
    tifffile.imwrite(path, planes, planarconfig="separate", extrasamples=["unassalpha"], compression="zlib")
    assert_read(path, samples_of(2, 8), 8)


def test_a_tiff_s_rotation_and_extra_channel(path, tifffile):
    samples = samples_of(4)
    turned = [(274, "H", 1, 6)]
    tifffile.imwrite(
        path, samples, photometric="rgb", extrasamples=["unspecified"], extratags=turned, compression="lzw"
    )
    assert_read(path, np.rot90(samples[..., :3], -1))
    tifffile.imwrite(
        path, np.uint16([[[1000, 3000, 0, 4000], [0] * 4]]), photometric="rgb", extrasamples=["assocalpha"]
    )
    np.testing.assert_allclose(read_picture(path), [[[0.25, 0.75, 0, 4000 / 65535], [0] * 4]], rtol=1e-6)


@pytest.mark.parametrize(
    ("samples", "photometric", "message"),
    [
        (np.zeros((3, 5), np.int8), "minisblack", "signed or 32-bit"),
        (np.zeros((3, 5, 3), np.int16), "rgb", "signed or 32-bit"),
        (np.zeros((3, 5, 3), np.uint32), "rgb", "signed or 32-bit"),
        (np.zeros((3, 5, 3), np.float32), "rgb", "float colour"),
        (np.zeros((3, 5, 3), np.uint16), "cielab", "CIELAB TIFF"),
        (np.zeros((2, 3, 5), np.float16), "minisblack", "2 frames"),
    ],
)
def test_tiff_that_is_not_read_is_named(path, tifffile, samples, photometric, message):
    tifffile.imwrite(path, samples, photometric=photometric)
    with pytest.raises(InputError, match=f"picture.*{message}"):
        read_picture(path)


def jpeg2000_bytes(samples, bits, container="jp2"):
    encode, channels = pytest.importorskip("imagecodecs").jpeg2k_encode, samples.shape[2]
    settings = {"codecformat": container, "bitspersample": bits, "colorspace": 2 if channels < 3 else 1}
    return encode(samples[..., 0] if channels == 1 else samples, level=0, planar=False, **settings)


@pytest.mark.parametrize("container", ["jp2", "j2k"])
@pytest.mark.parametrize("bits", [1, 4, 8, 9, 12, 16])
@pytest.mark.parametrize("channels", [1, 2, 3, 4])
def test_jpeg_2000_of_any_depth(path, channels, bits, container):
    path.write_bytes(jpeg2000_bytes(samples_of(channels, bits), bits, container))
    assert_read(path, samples_of(channels, bits), bits)


@pytest.mark.parametrize("channels", [1, 3])
def test_signed_jpeg_2000_is_centred_on_grey(path, channels):
    path.write_bytes(jpeg2000_bytes((samples_of(channels) ^ 0x8000).view(np.int16), 16))
    assert_read(path, samples_of(channels))


@pytest.mark.parametrize(("channels", "bits"), [(1, 12), (1, 16), (3, 8)])
def test_jpeg_2000_that_needs_no_extra(path, request, channels, bits):
    path.write_bytes(jpeg2000_bytes(samples_of(channels, bits), bits))
    request.getfixturevalue("core_install")
    assert_read(path, samples_of(channels, bits), bits)


def test_deep_colour_jpeg_2000_is_refused_without_the_extra(path, request):
    path.write_bytes(jpeg2000_bytes(samples_of(3), 16))
    request.getfixturevalue("core_install")
    with pytest.raises(InputError, match=NEEDS_EXTRA):
        read_picture(path)


def test_jpeg_2000_of_mixed_depths_is_refused(path):
    stream = bytearray(jpeg2000_bytes(samples_of(3), 16, "j2k"))
    stream[45] = 11  # the second component's depth, less one
    path.write_bytes(stream)
    with pytest.raises(InputError, match="12 and 16 bits"):
        read_picture(path)


@pytest.mark.parametrize("kind", ["png", "ppm", "tiff", "jp2"])
def test_a_truncated_deep_picture_is_named(path, tifffile, kind):
    samples = np.random.default_rng(0).integers(0, 2**16, (40, 50, 3), np.uint16)
    tifffile.imwrite(path, samples, photometric="rgb", compression="lzw", rowsperstrip=8)
    ppm = b"P6 50 40 65535\n" + samples.tobytes()
    whole = {"png": png_bytes(samples), "ppm": ppm, "tiff": path.read_bytes(), "jp2": jpeg2000_bytes(samples, 16)}[kind]
    path.write_bytes(whole[: len(whole) * 9 // 10])
    with pytest.raises(InputError, match="picture"):
        read_picture(path)


@pytest.mark.parametrize(("kind", "bits"), [("sgi", 16), ("avif", 10), ("avif", 8)])
def test_other_formats_say_when_bits_are_dropped(path, capsys, kind, bits):
    samples = samples_of(3, bits)
    if kind == "sgi":
        header = struct.pack(">hBBHHHH", 474, 0, 2, 3, 5, 3, 3).ljust(512, b"\0")
        path.write_bytes(header + np.moveaxis(samples[::-1], 2, 0).astype(">u2").tobytes())
    else:
        pytest.importorskip("PIL._avif")
        path.write_bytes(pytest.importorskip("imagecodecs").avif_encode(samples, level=100, bitspersample=bits))
    np.testing.assert_allclose(read_picture(path), samples / (2**bits - 1), atol=1 / 255)
    assert ("only the top 8 bits" in capsys.readouterr().err) == (bits > 8)


@pytest.mark.parametrize(("extra", "first"), [({"BZERO": 32768}, 0), ({"BSCALE": 2.5}, 0), ({}, -1)])
def test_fits_that_pillow_would_misread_is_refused(path, extra, first):
    cards = {"SIMPLE": "T", "BITPIX": 16, "NAXIS": 2, "NAXIS1": 2, "NAXIS2": 1, **extra}
    header = "".join(f"{name:8}= {value:>20}".ljust(80) for name, value in cards.items()) + "END"
    path.write_bytes(header.ljust(2880).encode() + struct.pack(">2h", first, 7).ljust(2880, b"\0"))
    with pytest.raises(InputError, match=r"picture.* integers.*save it as \.npy"):
        read_picture(path)
