"""TIFF of more than eight bits: by Pillow where it is right, and otherwise by tifffile."""

from __future__ import annotations

import importlib
import io
import sys
from importlib.util import find_spec
from typing import Any

import numpy as np
from PIL import Image
from PIL.TiffImagePlugin import (
    BITSPERSAMPLE,
    COMPRESSION,
    PHOTOMETRIC_INTERPRETATION,
    PLANAR_CONFIGURATION,
    SAMPLEFORMAT,
    TiffImageFile,
)

from texelrt.cli.console import report
from texelrt.cli.depths.samples import INSTALL, grey_pixels, to_pixels
from texelrt.cli.pictures import Pixels
from texelrt.glsl.errors import InputError

TIFF_SIGNATURES = (b"II*\0", b"MM\0*", b"II+\0", b"MM\0+")
_WHITE_IS_ZERO, _BLACK_IS_ZERO, _RGB = 0, 1, 2
_UNSIGNED, _SIGNED, _FLOAT = 1, 2, 3
_PREMULTIPLIED, _STRAIGHT = 1, 2
_UNCOMPRESSED, _IN_PLANES = 1, 2


def read_tiff(image: TiffImageFile, content: bytes, subject: str) -> Pixels | None:
    """None for a file that is left to Pillow's own conversion."""
    tags = image.tag_v2
    bits, number = max(tags.get(BITSPERSAMPLE, (1,))), max(tags.get(SAMPLEFORMAT, (_UNSIGNED,)))
    inverted = tags.get(PHOTOMETRIC_INTERPRETATION) == _WHITE_IS_ZERO
    compressed = tags.get(COMPRESSION, _UNCOMPRESSED) != _UNCOMPRESSED
    in_planes = tags.get(PLANAR_CONFIGURATION) == _IN_PLANES
    if number == _SIGNED or image.mode == "I":
        raise InputError(f"{subject} holds signed or 32-bit integers, whose white is unknown; save it as .npy")
    if number == _FLOAT:
        # Pillow swaps the bytes of floats that libtiff has already put in this machine's order.
        if inverted or (compressed and content.startswith(b"MM") != (sys.byteorder == "big")):
            return read_by_tifffile(content, subject, "a TIFF of floats that are WhiteIsZero or in another byte order")
        return grey_pixels(image, 1)
    if image.mode.startswith("I;16"):
        pixels = grey_pixels(image, 2**bits - 1)
        return 1 - pixels if inverted else pixels
    if in_planes and (image.mode == "LA" or (bits > 8 and not compressed)):  # Pillow mixes up such planes
        return read_by_tifffile(content, subject, f"a {bits}-bit TIFF with its channels in planes")
    if bits > 8:
        if image.mode != "CMYK" and _has_tifffile():
            return read_by_tifffile(content, subject, f"a {bits}-bit TIFF")
        advice = "" if image.mode == "CMYK" else f"; to read them all, {INSTALL}"
        report(f"only the top 8 bits of each colour in {subject} are read{advice}")
    return None


def _has_tifffile() -> bool:
    return all(map(find_spec, ("tifffile", "imagecodecs")))


def read_by_tifffile(content: bytes, subject: str, described: str) -> Pixels:
    if not _has_tifffile():
        raise InputError(f"{subject} is {described}; to read it, {INSTALL}")
    with importlib.import_module("tifffile").TiffFile(io.BytesIO(content)) as file:
        if len(file.pages) != 1:
            raise InputError(f"{subject} holds {len(file.pages)} frames; save the one that is meant on its own")
        page = file.pages[0]
        _check_readable(page, len(content), subject)
        samples = np.atleast_3d(np.moveaxis(page.asarray(), 0, -1) if page.axes == "SYX" else page.asarray())
        orientation = page.tags.valueof("Orientation", 1)
    colours = 3 if page.photometric == _RGB else 1
    alpha = page.extrasamples[0] if page.extrasamples else _STRAIGHT  # as Pillow takes one that is not declared
    white = 1 if page.sampleformat == _FLOAT else 2**page.bitspersample - 1
    pixels = to_pixels(samples[..., : colours + (alpha in (_PREMULTIPLIED, _STRAIGHT))], white, orientation)
    if page.photometric == _WHITE_IS_ZERO:
        pixels[..., :3] = 1 - pixels[..., :3]
    if alpha == _PREMULTIPLIED:
        np.divide(pixels[..., :3], pixels[..., 3:], out=pixels[..., :3], where=pixels[..., 3:] > 0)
    return pixels


def _check_readable(page: Any, file_bytes: int, subject: str) -> None:
    is_grey = page.photometric in (_WHITE_IS_ZERO, _BLACK_IS_ZERO)
    if page.sampleformat == _FLOAT and not is_grey:  # nothing in it says whether its light is linear
        raise InputError(f"{subject} is a TIFF of float colour, which is not read; save it as EXR or PFM")
    if page.sampleformat != _FLOAT and (page.sampleformat != _UNSIGNED or np.max(page.bitspersample) > 16):
        raise InputError(f"{subject} holds signed or 32-bit integers, whose white is unknown; save it as .npy")
    fits = page.samplesperpixel <= 2 if is_grey else page.photometric == _RGB and page.samplesperpixel >= 3
    if not fits or page.axes not in ("YX", "YXS", "SYX") or not isinstance(page.bitspersample, int):
        space = getattr(page.photometric, "name", page.photometric)
        raise InputError(f"{subject} is a {space} TIFF of shape {list(page.shape)}, which is not read; save it as PNG")
    if page.imagewidth * page.imagelength > 2 * (Image.MAX_IMAGE_PIXELS or np.inf):  # where Pillow refuses too
        raise InputError(f"{subject} is too large to read, at {page.imagewidth}×{page.imagelength} pixels")
    if any(start + count > file_bytes for start, count in zip(page.dataoffsets, page.databytecounts)):
        raise InputError(f"{subject} is truncated or damaged")
