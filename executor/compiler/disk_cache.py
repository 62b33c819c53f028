"""Compiled shaders on disk, a file for each. A cache that is damaged or cannot be written only costs time."""

from __future__ import annotations

import os
import tempfile
from contextlib import suppress
from functools import cache
from hashlib import sha256
from pathlib import Path
from typing import NamedTuple

from texelrt.compiler.tuning_file import cache_folder

_SUFFIX = ".pipeline"
_MOST_BYTES = 2**28
_DIGEST_BYTES, _LENGTH_BYTES = 32, 4


class Compiled(NamedTuple):
    code: bytes  # SPIR-V, or WGSL
    pipeline: bytes = b""  # the data of a Vulkan pipeline cache that holds only this shader


def path_of(*identity: str) -> Path | None:
    """`identity` is all that the compiled code depends on. None if $TEXELRT_SHADER_CACHE is set and empty."""
    named = os.environ.get("TEXELRT_SHADER_CACHE")
    if named == "":
        return None
    folder = cache_folder() / "shaders" if named is None else Path(os.path.expanduser(named))
    return folder / (sha256("\0".join(identity).encode()).hexdigest() + _SUFFIX)


def load(path: Path) -> Compiled | None:
    """Drivers trust what they are given, so nothing reaches them unless its digest is right."""
    try:
        if not path.is_file() or path.stat().st_size > _MOST_BYTES:
            return None
        stored = path.read_bytes()
    except OSError:
        return None
    digest, body = stored[:_DIGEST_BYTES], stored[_DIGEST_BYTES:]
    if digest != _digest(path, body):
        return None
    with suppress(OSError):
        os.utime(path)  # so that it is among the last to be evicted
    end = _LENGTH_BYTES + int.from_bytes(body[:_LENGTH_BYTES], "little")
    return Compiled(body[_LENGTH_BYTES:end], body[end:])


def store(path: Path, compiled: Compiled) -> None:
    body = len(compiled.code).to_bytes(_LENGTH_BYTES, "little") + compiled.code + compiled.pipeline
    with suppress(OSError):
        path.parent.mkdir(0o700, parents=True, exist_ok=True)
        _evict_once(path.parent)
        descriptor, unfinished = tempfile.mkstemp(_SUFFIX, dir=path.parent)
        try:
            with open(descriptor, "wb") as file:
                file.write(_digest(path, body) + body)
            os.replace(unfinished, path)
        finally:
            Path(unfinished).unlink(missing_ok=True)


def _digest(path: Path, body: bytes) -> bytes:
    """With the name in it, one shader's file cannot pass for another's."""
    return sha256(path.name.encode() + body).digest()


@cache
def _evict_once(folder: Path) -> None:
    """In each process that adds to the cache, the files that were used longest ago make room."""
    with suppress(OSError):
        files = [(path.stat(), path) for path in folder.glob(f"*{_SUFFIX}")]
        total = 0
        for status, path in sorted(files, key=lambda each: -each[0].st_mtime):
            total += status.st_size
            if total > _MOST_BYTES:
                path.unlink()
