"""Weights that lie in files beside the model."""

from __future__ import annotations

import mmap
import os
from pathlib import Path

import onnx

from texelrt.glsl.errors import ModelError
from texelrt.loading.value_types import as_text

# A map holds a file descriptor, and some exporters write a file per tensor, so small files are read instead.
_SMALLEST_MAPPED_FILE = 32 * 2**20


class ExternalData:
    """The data files of one model, each opened once. `model_path` is None for a model given in memory."""

    def __init__(self, model_path: Path | None) -> None:
        self._folder = None if model_path is None else Path(os.path.realpath(model_path.parent))
        self._files: dict[Path, memoryview] = {}

    def view(self, tensor: onnx.TensorProto, size: int, subject: str) -> memoryview:
        """A read-only view of the `size` bytes that hold `tensor`."""
        entries = {entry.key: as_text(entry.value) for entry in tensor.external_data}
        location = entries.get("location", "")
        subject = f"the external data {location!r} of {subject}"
        try:
            offset, length = int(entries.get("offset") or 0), int(entries.get("length") or 0)
        except ValueError:
            raise ModelError(f"{subject} has an offset or a length that is not a number") from None
        if length not in (0, size):
            raise ModelError(f"{subject} has the wrong length: {length} bytes, where the tensor's shape needs {size}")
        try:
            contents = self._contents(self._locate(location, subject))
        except (OSError, ValueError) as error:
            raise ModelError(f"{subject} cannot be read: {getattr(error, 'strerror', None) or error}") from None
        if offset < 0 or offset + size > len(contents):
            raise ModelError(
                f"{subject} is truncated: the file has {len(contents)} bytes, "
                f"and the tensor needs {size} from offset {offset}"
            )
        return contents[offset : offset + size]

    def _locate(self, location: str, subject: str) -> Path:
        if self._folder is None:
            raise ModelError(f"{subject} cannot be found for a model given in memory; open the model by its path")
        written = Path(os.path.normpath(self._folder / location))
        real = Path(os.path.realpath(written))
        roots = (self._folder, *_hugging_face_stores(self._folder))
        if (
            os.path.isabs(location)
            or not written.is_relative_to(self._folder)
            or not any(map(real.is_relative_to, roots))
        ):
            raise ModelError(f"{subject} lies outside the model's folder")
        if not real.is_file():
            raise ModelError(f"{subject} is missing: there is no file {str(written)!r}")
        return real

    def _contents(self, path: Path) -> memoryview:
        if path not in self._files:
            with path.open("rb") as file:
                if path.stat().st_size < _SMALLEST_MAPPED_FILE:
                    self._files[path] = memoryview(file.read())
                else:
                    self._files[path] = memoryview(mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ))
        return self._files[path]


def _hugging_face_stores(folder: Path) -> tuple[Path, ...]:
    """In that cache, CACHE/models--NAME/snapshots/ holds only links into the model's or the whole cache's blobs."""
    for parent in folder.parents:
        if parent.name == "snapshots" and "--" in parent.parent.name:
            return parent.parent / "blobs", parent.parent.parent / "blobs"
    return ()
