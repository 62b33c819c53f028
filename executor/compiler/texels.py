"""Arrays in the types that a device stores, with the checks that go with narrowing them."""

from __future__ import annotations

import numpy as np

from texelrt.glsl.codegen.layout import Layout
from texelrt.glsl.ir.kinds import DEVICE_RANGES, LONG, SENTINEL, ULONG, Array, TooWideError, kind_of
from texelrt.glsl.ir.tensor import Tensor

_AS_STORED = np.dtype(np.float32), np.dtype(np.int32)


def extremes(values: Array) -> tuple[int, int]:
    """The least and greatest of integers. On a small array, `min` and `max` take five times as long."""
    return int(values.item(values.argmin())), int(values.item(values.argmax()))


def wide_value(values: Array) -> int | None:
    """One of them that is an integer of more than 32 bits, if there is any."""
    kind = kind_of(values.dtype)
    if kind not in (LONG, ULONG):
        return None
    (lo, hi), (least, greatest) = DEVICE_RANGES[kind], extremes(values)
    return least if least < lo else greatest if greatest > hi else None


def _narrowed(values: Array, subject: str) -> Array:
    if (value := wide_value(values)) is not None:
        raise TooWideError(f"{subject} holds {value}, which does not fit the 32 bits that integers have on the GPU")
    return values


def feed_texels(values: Array, name: str, layout: Layout) -> Array:
    """A feed in a flat layout. The last texel may be left short."""
    if values.dtype in _AS_STORED:
        return values
    if layout.paired:
        return values.reshape(-1).view(np.int32)
    if layout.format == "i32":
        return _narrowed(values, f"input {name!r}").astype(np.int32)
    with np.errstate(over="ignore"):
        return values.astype(np.float32)


def weight_texels(tensor: Tensor, layout: Layout) -> Array:
    values = tensor.numpy()
    if layout.paired:
        return layout.pack(values)
    kind = kind_of(values.dtype)
    if kind in (LONG, ULONG):
        lo, hi = DEVICE_RANGES[kind]
        values = np.where(values >= SENTINEL, hi, np.where(values <= -SENTINEL, lo, values) if lo else values)
    with np.errstate(over="ignore"):
        return layout.pack(_narrowed(values, f"the constant of {tensor.origin or 'the model'}"))
