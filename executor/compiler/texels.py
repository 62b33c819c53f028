"""Arrays in the types that a device stores, with the checks that go with narrowing them."""

from __future__ import annotations

import numpy as np

from texelrt.glsl.codegen.layout import Layout
from texelrt.glsl.errors import InputError, LimitError, TexelError
from texelrt.glsl.ir.kinds import DEVICE_RANGES, LONG, SENTINEL, ULONG, Array, kind_of
from texelrt.glsl.ir.tensor import Tensor

_AS_STORED = np.dtype(np.float32), np.dtype(np.int32)


def _narrowed(values: Array, error: type[TexelError], subject: str) -> Array:
    kind = kind_of(values.dtype)
    if kind in (LONG, ULONG):
        lo, hi = DEVICE_RANGES[kind]
        least, greatest = int(values.min()), int(values.max())
        if least < lo or greatest > hi:
            value = least if least < lo else greatest
            raise error(f"{subject} holds {value}, which does not fit the 32 bits that integers have on the GPU")
    return values


def feed_texels(values: Array, name: str) -> Array:
    """A feed in a flat layout. The last texel may be left short."""
    if values.dtype in _AS_STORED:
        return values
    with np.errstate(over="ignore"):
        narrow = _narrowed(values, InputError, f"input {name!r}")
        return narrow.astype(np.float32 if "float" in values.dtype.name else np.int32)


def weight_texels(tensor: Tensor, layout: Layout) -> Array:
    values = tensor.numpy()
    kind = kind_of(values.dtype)
    if kind in (LONG, ULONG):
        lo, hi = DEVICE_RANGES[kind]
        values = np.where(values >= SENTINEL, hi, np.where(values <= -SENTINEL, lo, values) if lo else values)
    with np.errstate(over="ignore"):
        return layout.pack(_narrowed(values, LimitError, f"the constant of {tensor.origin or 'the model'}"))
