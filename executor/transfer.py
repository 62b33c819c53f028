"""Arrays to and from the types that the device stores, with the checks that go with narrowing them."""

from __future__ import annotations

import numpy as np

from texelrt.device.device import Device
from texelrt.device.flat import Flat
from texelrt.glsl.errors import InputError, LimitError, TexelError
from texelrt.glsl.kinds import DEVICE_RANGES, LONG, SENTINEL, UINT, ULONG, Array, DType, kind_of
from texelrt.glsl.layout import NUMPY_TYPES, Layout
from texelrt.glsl.tensor import Tensor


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
    if values.dtype == np.float32 or values.dtype == np.int32:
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


def read_array(device: Device, flat: Flat, size: int, dtype: DType) -> Array:
    """The tensor of `size` elements that `flat` holds. The device is entered."""
    layout = flat.layout
    texels = np.empty(layout.texels * 4, NUMPY_TYPES[layout.format])
    flat.read(texels)
    device.check("running the model")
    values = texels[:size].reshape(layout.shape)
    if values.dtype == dtype:
        return values
    with np.errstate(over="ignore", invalid="ignore"):
        return (values.view(np.uint32) if kind_of(dtype) in (UINT, ULONG) else values).astype(dtype)
