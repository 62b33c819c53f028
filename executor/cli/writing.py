"""Writes output files, whole or not at all."""

from __future__ import annotations

import os
import secrets
import shutil
import zipfile
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import IO, Any

import numpy as np
from numpy.typing import NDArray
from PIL import Image

from texelrt.cli.console import report
from texelrt.cli.float_pictures import openexr, write_exr, write_pfm
from texelrt.cli.pictures import PictureOptions, Pixels, tensor_to_picture
from texelrt.glsl.errors import InputError

PICTURE_FORMATS = {
    ".png": "PNG",
    ".jpg": "JPEG",
    ".jpeg": "JPEG",
    ".webp": "WEBP",
    ".bmp": "BMP",
    ".tif": "TIFF",
    ".tiff": "TIFF",
}
FLOAT_FORMATS = {".pfm": write_pfm, ".exr": write_exr}
_WITHOUT_ALPHA = (".jpg", ".jpeg", ".bmp", ".pfm")


@contextmanager
def replacing(path: Path) -> Iterator[IO[bytes]]:
    """A file that takes the place of `path` only if the block ends well."""
    target = Path(os.path.realpath(path))  # write through a link, as a plain open would
    temporary = target.with_name(f".texelrt-{secrets.token_hex(8)}.part")
    try:
        file = temporary.open("x+b")
        try:
            with file:
                yield file
                file.flush()
                os.fsync(file.fileno())
            if target.exists():
                shutil.copymode(target, temporary)
            temporary.replace(target)
        finally:
            temporary.unlink(missing_ok=True)
    except OSError as error:
        raise InputError(f"{str(path)!r} cannot be written: {error.strerror or error}") from None


def check_destination(path: Path, *, arrays: bool = True) -> None:
    """Fails before the work is done where `write_outputs` would fail after it."""
    suffixes = (*(".npz", ".npy") * arrays, *PICTURE_FORMATS, *FLOAT_FORMATS)
    if path.suffix.lower() not in suffixes:
        raise InputError(f"the output file {str(path)!r} must end in one of {', '.join(suffixes)}")
    if path.suffix.lower() == ".exr":
        openexr()
    if not path.parent.is_dir():
        raise InputError(f"{str(path)!r} cannot be written: its folder does not exist")
    if path.exists() and not path.is_file():
        raise InputError(f"{str(path)!r} cannot be written: it is not a regular file")


def write_outputs(path: Path, arrays: Mapping[str, NDArray[Any]], options: PictureOptions) -> None:
    suffix = path.suffix.lower()
    if suffix == ".npz":
        _write_npz(path, arrays)
        return
    if len(arrays) != 1:
        raise InputError(
            f"{str(path)!r} can hold one output, and there are {list(arrays)}; use .npz, or choose one with --outputs"
        )
    ((name, array),) = arrays.items()
    if suffix == ".npy":
        with replacing(path) as file:
            np.save(file, array, allow_pickle=False)
        return
    pixels = tensor_to_picture(array, options, f"the output {name!r}")
    write_picture(path, pixels)
    outside = np.mean(~((pixels >= -0.05) & (pixels <= 1.05)))  # a little overshoot is normal
    if outside > 0.01 and suffix not in FLOAT_FORMATS:
        report(f"{outside:.0%} of the values of {name!r} lie outside black to white and were clipped; see --scale")


def write_picture(path: Path, pixels: Pixels) -> None:
    """1, 3 or 4 channels in the format that the extension names: floats as they are, or 0..1 in eight bits."""
    suffix = path.suffix.lower()
    if pixels.shape[2] == 4 and suffix in _WITHOUT_ALPHA:
        report(f"a {suffix} file cannot hold alpha, so it was left out; .png and .exr keep it")
        pixels = pixels[..., :3]
    if suffix in FLOAT_FORMATS:
        with replacing(path) as file:
            FLOAT_FORMATS[suffix](file, pixels)
        return
    levels = np.rint(np.nan_to_num(pixels).clip(0, 1) * 255).astype(np.uint8)
    image = Image.fromarray(levels[..., 0] if levels.shape[2] == 1 else levels)
    picture_format = PICTURE_FORMATS[suffix]
    with replacing(path) as file:
        image.save(file, picture_format, **({"quality": 95} if picture_format in ("JPEG", "WEBP") else {}))


def _write_npz(path: Path, arrays: Mapping[str, NDArray[Any]]) -> None:
    # Not np.savez, which would take an output called "file" for its own parameter.
    with replacing(path) as file, zipfile.ZipFile(file, "w") as archive:
        for name, array in arrays.items():
            with archive.open(f"{name}.npy", "w", force_zip64=True) as member:
                np.save(member, array, allow_pickle=False)
