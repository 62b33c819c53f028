"""Copies between arrays and mapped memory, on several threads where they are large."""

from __future__ import annotations

import os
from collections.abc import Iterable
from concurrent.futures import ThreadPoolExecutor
from functools import cache
from math import isqrt

import numpy as np

from texelrt.glsl.ir.kinds import Array
from texelrt.glsl.ir.sizes import ceil_div

_WAKING_BYTES = 2**19  # about what a thread copies in the time that it takes to wake another
_THREADS = min(8, os.cpu_count() or 1)


def as_bytes(values: Array) -> Array:
    return values.reshape(-1).view(np.uint8)


@cache
def _threads() -> ThreadPoolExecutor:
    return ThreadPoolExecutor(_THREADS, "texelrt-copy")


def chunks_of(size: int) -> list[slice]:
    """One for each thread that is to copy."""
    count = min(_THREADS, isqrt(size // _WAKING_BYTES)) if _THREADS > 2 else 1
    step = ceil_div(size // max(1, count), 256) * 256
    return [slice(start, min(start + step, size)) for start in range(0, size, step)]


def copy_bytes(target: Array, source: Array) -> None:
    """Copies `source` to the start of `target`."""
    if source.size < 4 * _WAKING_BYTES:
        target[: source.size] = source
    else:
        copy_chunks(target, source, chunks_of(source.size))


def copy_chunks(target: Array, source: Array, chunks: Iterable[slice]) -> None:
    """Each chunk is begun as it is given. This thread copies the last."""
    jobs = []
    try:
        for chunk in chunks:
            try:
                if chunk.stop < source.size:
                    jobs.append(_threads().submit(np.copyto, target[chunk], source[chunk]))
                    continue
            except RuntimeError:  # pools take no work once the main thread has ended
                pass
            target[chunk] = source[chunk]
    finally:
        for job in jobs:
            job.result()
