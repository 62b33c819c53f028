"""Chooses how a picture file is read, by its format and depth."""

from __future__ import annotations

import io
import re

import numpy as np
from PIL import Image, ImageOps, UnidentifiedImageError
from PIL.TiffImagePlugin import TiffImageFile

from texelrt.cli.console import report
from texelrt.cli.depths.jpeg2000 import read_jpeg2000
from texelrt.cli.depths.png import read_png
from texelrt.cli.depths.ppm import read_ppm
from texelrt.cli.depths.samples import grey_pixels, to_pixels
from texelrt.cli.depths.tiff import TIFF_SIGNATURES, read_by_tifffile, read_tiff
from texelrt.cli.pictures import Pixels
from texelrt.glsl.errors import InputError

_AV1_HIGH_DEPTH = 0x40


def decode_picture(content: bytes, subject: str) -> Pixels:
    """Upright RGB or RGBA."""
    try:
        image = Image.open(io.BytesIO(content))
    except UnidentifiedImageError:
        if not content.startswith(TIFF_SIGNATURES):
            raise
        return read_by_tifffile(content, subject, "a TIFF that is damaged, or of a kind that Pillow does not know")
    if image.format == "EPS":  # Pillow would hand it to Ghostscript, which runs it
        raise InputError(f"{subject} is a PostScript program; save it as PNG")
    # A camera's MPO is a JPEG with previews after it.
    if image.format != "MPO" and (frames := getattr(image, "n_frames", 1)) > 1:
        raise InputError(f"{subject} holds {frames} frames; save the one that is meant as a picture of its own")
    pixels = _by_format(image, content, subject)
    return _by_mode(image, subject) if pixels is None else pixels


def _by_format(image: Image.Image, content: bytes, subject: str) -> Pixels | None:
    if isinstance(image, TiffImageFile):
        return read_tiff(image, content, subject)
    if image.format == "PNG":
        return read_png(image, content)
    if image.format == "PPM":
        return read_ppm(content)
    if image.format == "JPEG2000":
        return read_jpeg2000(image, content, subject)
    if image.format == "FITS" and _is_scaled_or_signed_fits(image, content):
        raise InputError(f"{subject} is a FITS file of scaled or negative integers, which is not read; save it as .npy")
    if (image.format == "SGI" and content[3] == 2) or (image.format == "AVIF" and _is_deep_avif(content)):
        report(f"only the top 8 bits of each colour in {subject} are read; PNG, PFM and EXR are read in full")
    return None


def _by_mode(image: Image.Image, subject: str) -> Pixels:
    if image.mode.startswith("I;16") or (image.mode == "I" and image.format in ("PNG", "PPM")):
        return grey_pixels(image, 65535)
    if image.mode == "F":
        return grey_pixels(image, 1)
    if image.mode == "I":
        raise InputError(f"{subject} holds signed or 32-bit integers, whose white is unknown; save it as .npy")
    return to_pixels(np.asarray(ImageOps.exif_transpose(image).convert("RGBA")), 255)


def _is_scaled_or_signed_fits(image: Image.Image, content: bytes) -> bool:
    """Pillow ignores the offset by which FITS stores unsigned integers, and takes its signed ones for unsigned."""
    cards = re.findall(rb"(BZERO   |BSCALE  )= *([-+.\dEe]+)", content)
    scaled = any(float(value) != name.startswith(b"BSCALE") for name, value in cards)
    return scaled or (image.mode.startswith("I;16") and bool(np.asarray(image).max() >= 2**15))


def _is_deep_avif(content: bytes) -> bool:
    settings = re.search(rb"av1C\x81.(.)", content, re.DOTALL)
    return settings is not None and bool(settings[1][0] & _AV1_HIGH_DEPTH)
