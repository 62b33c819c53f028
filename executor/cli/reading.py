"""Reads the files that people give to the command line. A file is known by its content, not by its extension."""

from __future__ import annotations

import codecs
import re
import warnings
import zipfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import IO, Any, Literal

import numpy as np
from numpy.typing import NDArray
from PIL import UnidentifiedImageError

from texelrt.cli.depths.formats import decode_picture
from texelrt.cli.float_pictures import float_format, parse_pfm, read_exr
from texelrt.glsl.errors import InputError, TexelError

# UTF-32 comes first, since its little-endian mark begins with UTF-16's.
_BYTE_ORDER_MARKS = (
    (codecs.BOM_UTF32_LE, "utf-32"),
    (codecs.BOM_UTF32_BE, "utf-32"),
    (codecs.BOM_UTF16_LE, "utf-16"),
    (codecs.BOM_UTF16_BE, "utf-16"),
)


@contextmanager
def _opened(path: Path) -> Iterator[IO[bytes]]:
    """Decoders raise all manner of exceptions on a damaged file; each becomes an error that names it."""
    try:
        if path.exists() and not path.is_file():
            raise InputError(f"{str(path)!r} is not a regular file")
        with path.open("rb") as file, warnings.catch_warnings():
            warnings.simplefilter("ignore")
            if not file.peek(1):
                raise InputError(f"{str(path)!r} is empty")
            yield file
    except TexelError:
        raise
    except UnidentifiedImageError:
        raise InputError(f"{str(path)!r} is not a picture in a known format, nor a .npy or .npz file") from None
    except Exception as error:
        raise InputError(f"{str(path)!r} cannot be read: {getattr(error, 'strerror', None) or error}") from None


def file_kind(path: Path) -> Literal["npy", "npz", "picture"]:
    with _opened(path) as file:
        head = file.read(6)
    if re.match(rb"\x80[\x02-\x05]", head):
        raise InputError(f"{str(path)!r} is a pickle, which is refused because loading one can run code")
    return "npy" if head == b"\x93NUMPY" else "npz" if head.startswith(b"PK") else "picture"


def read_npy(path: Path) -> NDArray[Any]:
    """C-ordered and in native byte order, however it was saved."""
    with _opened(path) as file:
        return _read_array(file, repr(str(path)))


def read_npz(path: Path) -> dict[str, NDArray[Any]]:
    arrays = {}
    with _opened(path) as file, zipfile.ZipFile(file) as archive:
        for member in archive.namelist():
            if not member.endswith(".npy"):
                raise InputError(f"{str(path)!r} is not a .npz file: it holds {member!r}")
            with archive.open(member) as stream:
                arrays[member.removesuffix(".npy")] = _read_array(stream, f"{member!r} in {str(path)!r}")
    return arrays


def _read_array(file: IO[bytes], subject: str) -> NDArray[Any]:
    try:
        array = np.lib.format.read_array(file, allow_pickle=False)
    except ValueError as error:
        if "allow_pickle" in str(error):
            raise InputError(
                f"{subject} is a pickled array, which is refused because loading one can run code"
            ) from None
        raise InputError(f"{subject} is truncated or damaged: {error}") from None
    return np.asarray(array, array.dtype.newbyteorder("="), order="C")


def is_float_picture(path: Path) -> bool:
    """Whether it is PFM or EXR, whose values are linear and may lie outside 0..1."""
    with _opened(path) as file:
        return float_format(file.read(4)) is not None


def read_picture(path: Path) -> NDArray[np.float32]:
    """Upright pixels in 0..1, as [height, width, 3], or [height, width, 4] where some are not opaque."""
    with _opened(path) as file:
        kind, subject = float_format(file.read(4)), repr(str(path))
        file.seek(0)
        if kind == "pfm":
            return parse_pfm(file.read(), subject)
        return _without_opaque_alpha(read_exr(path) if kind == "exr" else decode_picture(file.read(), subject))


def _without_opaque_alpha(pixels: NDArray[np.float32]) -> NDArray[np.float32]:
    return np.ascontiguousarray(pixels[..., :3] if (pixels[..., 3:] == 1).all() else pixels)


def read_labels(path: Path) -> list[str]:
    """One label for each line. Only trailing blank lines are dropped, since any other holds a class's place."""
    with _opened(path) as file:
        data = file.read()
    try:
        text = data.decode(_encoding(data))
    except UnicodeDecodeError as error:
        line = data.count(b"\n", 0, error.start) + 1
        raise InputError(f"{str(path)!r} is not UTF-8 or UTF-16 text (line {line}); save it as UTF-8") from None
    lines = re.split(r"\r*\n|\r", text.rstrip("\x1a").rstrip())  # 1A is DOS's end-of-file mark
    if lines == [""]:
        raise InputError(f"{str(path)!r} holds no labels")
    return [line.strip() for line in lines]


def _encoding(data: bytes) -> str:
    for mark, encoding in _BYTE_ORDER_MARKS:
        if data.startswith(mark):
            return encoding
    if b"\0" in data:  # UTF-16 with no mark: the zeros are the high bytes of ASCII characters
        return "utf-16-le" if data[1::2].count(0) >= data[::2].count(0) else "utf-16-be"
    return "utf-8-sig"
