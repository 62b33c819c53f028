"""Weights on their way to a device, and results on their way back."""

from __future__ import annotations

import os
from collections import deque
from collections.abc import Generator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor

import numpy as np

from texelrt.compiler.plan import Weight
from texelrt.compiler.texels import weight_texels
from texelrt.device.protocol import Device, Flat
from texelrt.glsl.codegen.layout import NUMPY_TYPES
from texelrt.glsl.ir.kinds import UINT, ULONG, Array, DType, kind_of
from texelrt.glsl.ir.tracing import Trace

_THREADS = min(4, os.cpu_count() or 1)
_LEAST_THREADED_BYTES = 2**18  # below this, packing is mostly Python, which threads only slow down
_MOST_BYTES_AHEAD = 2**27


def packed_weights(weights: Sequence[Weight], host_bytes: int) -> Generator[Array, None, None]:
    """The texels of each in turn. Threads rearrange the large ones, a bounded way ahead of their upload."""

    def pack(at: int) -> Array:
        with Trace(host_bytes=host_bytes).active():
            return weight_texels(weights[at].tensor, weights[at].layout)

    sizes = [weight.layout.texels * weight.layout.texel_bytes for weight in weights]
    waiting = deque(at for at, size in enumerate(sizes) if size >= _LEAST_THREADED_BYTES)
    started: dict[int, Future[Array]] = {}
    threads = ThreadPoolExecutor(_THREADS, "texelrt-weights")
    try:
        for at in range(len(weights)):
            while waiting and (not started or sum(sizes[each] for each in (*started, waiting[0])) <= _MOST_BYTES_AHEAD):
                ahead = waiting.popleft()
                try:
                    started[ahead] = threads.submit(pack, ahead)
                except RuntimeError:  # no thread can be had, as once the main thread has ended
                    waiting.clear()
            yield started.pop(at).result() if at in started else pack(at)
    finally:
        threads.shutdown(wait=False, cancel_futures=True)


def read_array(device: Device, flat: Flat, dtype: DType) -> Array:
    """The tensor that `flat` holds. The device is entered."""
    layout = flat.layout
    texels = device.result_array(layout.texels * 4, NUMPY_TYPES[layout.format])
    values = np.ndarray(layout.shape, dtype if layout.paired else texels.dtype, texels)
    flat.read(texels)
    device.check("running the model")
    if values.dtype == dtype:
        return values
    with np.errstate(over="ignore", invalid="ignore"):
        return (values.view(np.uint32) if kind_of(dtype) in (UINT, ULONG) else values).astype(dtype)
