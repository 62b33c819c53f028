"""Decodes a model's bytes, and says what a file is when it is not a model."""

from __future__ import annotations

import mmap
from pathlib import Path

import onnx
from google.protobuf.message import DecodeError

from texelrt.glsl.errors import LimitError, MissingModelError, ModelError, UndecodableModelError

# Offset, leading bytes in lower case, and what a file that has them is.
_LOOKALIKES = (
    (0, b"version https://git-lfs", "a Git LFS pointer; fetch the real file with `git lfs pull`"),
    (0, b"<!doctype html", "an HTML page; download the raw file, not the page that shows it"),
    (0, b"<html", "an HTML page; download the raw file, not the page that shows it"),
    (0, b"<?xml", "an XML document, perhaps a server's error message"),
    (4, b"ortm", "in ONNX Runtime's .ort format; use the .onnx file that it was converted from"),
    (4, b"tfl3", "a TensorFlow Lite model; convert it to ONNX"),
    (0, b"pk\x03\x04", "a zip archive or a PyTorch checkpoint; unpack it, or export the model to ONNX"),
    (0, b"\x1f\x8b", "compressed with gzip; unpack it"),
    (0, b"gguf", "a GGUF file"),
    (0, b"\x89hdf", "an HDF5 file; convert the model to ONNX"),
    (8, b'{"', "a safetensors file, which holds weights but no graph"),
)


def read_model_file(path: Path) -> onnx.ModelProto:
    subject = f"the file {str(path)!r}"
    try:
        if not path.exists():
            raise MissingModelError(f"{subject} does not exist")
        if not path.is_file():  # opening a pipe or a device could block for ever
            raise ModelError(f"{subject} is not a regular file")
        if path.stat().st_size == 0:
            return decode_model(b"", subject)
        # Parsing copies, so the map saves one copy and the file may change afterwards.
        with (
            path.open("rb") as file,
            mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ) as mapped,
            memoryview(mapped) as view,
        ):
            return decode_model(view, subject)
    except (OSError, ValueError) as error:
        raise ModelError(f"{subject} cannot be read: {getattr(error, 'strerror', None) or error}") from None


def decode_model(data: bytes | bytearray | memoryview, subject: str) -> onnx.ModelProto:
    if len(data) == 0:
        raise ModelError(f"{subject} is empty")
    model = onnx.ModelProto()
    try:
        model.ParseFromString(data)  # type: ignore[arg-type]
    except (DecodeError, UnicodeDecodeError) as error:
        if "depth" in str(error).lower():
            raise LimitError(f"{subject} nests its subgraphs deeper than protobuf can read") from None
        raise UndecodableModelError(_diagnose(data, subject, "is truncated, damaged or not an ONNX model")) from None
    if not model.HasField("graph"):
        raise UndecodableModelError(_diagnose(data, subject, "holds no graph: it is truncated or not an ONNX model"))
    return model


def _diagnose(data: bytes | bytearray | memoryview, subject: str, otherwise: str) -> str:
    head = bytes(data[:1024]).lower()
    stripped = head.removeprefix(b"\xef\xbb\xbf").lstrip()
    for offset, magic, description in _LOOKALIKES:
        if (head if offset else stripped).startswith(magic, offset):
            return f"{subject} is not an ONNX model: it is {description}"
    if len(data) >= 2**31:
        return f"{subject} {otherwise}; a model over 2 GB must keep its weights as external data"
    return f"{subject} {otherwise}"
