"""Between pixels and the tensors that models take and give."""

from __future__ import annotations

import argparse
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray
from PIL import Image, ImageOps

from texelrt.api.feeds import cast_exactly
from texelrt.glsl.errors import InputError
from texelrt.loading.graph import Dimension

Pixels = NDArray[np.float32]
"""[height, width, channels], where white is 1."""

_CHANNEL_COUNTS = (1, 3, 4)


@dataclass(frozen=True)
class PictureOptions:
    resize: tuple[int, int] | None = None  # width and height
    crop: bool = False
    mean: tuple[float, ...] = (0.0,)
    std: tuple[float, ...] = (1.0,)
    scale: float | None = None
    bgr: bool = False
    background: str | None = None
    tiled: bool = False  # a model's fixed size is then that of a tile, not of the picture

    @classmethod
    def from_arguments(cls, arguments: argparse.Namespace) -> PictureOptions:
        mean, std = sum(arguments.mean or [(0.0,)], ()), sum(arguments.std or [(1.0,)], ())
        if 0 in std:
            raise InputError("--std must not hold a zero")
        return cls(arguments.resize, arguments.crop, mean, std, arguments.scale, arguments.bgr, arguments.background)

    def white(self, dtype: np.dtype[Any]) -> float:
        return self.scale or (255 if dtype.kind in "iu" else 1)


def picture_to_tensor(
    pixels: Pixels, shape: Sequence[Dimension], dtype: np.dtype[Any], options: PictureOptions, subject: str
) -> NDArray[Any]:
    """Fits RGB or RGBA pixels to an input's declared shape. One with no shape gets [1, 3, height, width]."""
    shape = shape or (1, 3, None, None)
    channels_first = _channels_first(shape, subject)
    channels, height, width = shape[-3:] if channels_first else (shape[-1], *shape[-3:-1])
    pixels = _with_channels(pixels, channels if isinstance(channels, int) else 3, options.background, subject)
    if options.tiled:
        height = width = None
    pixels = _resized(pixels, options.resize or _natural_size(pixels, width, height), options.crop)
    if options.bgr:
        pixels = _swap_red_and_blue(pixels)
    for flag, given in (("--mean", options.mean), ("--std", options.std)):
        if len(given) not in (1, pixels.shape[2]):
            raise InputError(f"{flag} has {len(given)} numbers, but {subject} has {pixels.shape[2]} channels")
    mean, std = np.array(options.mean, np.float32), np.array(options.std, np.float32)
    values = (pixels * np.float32(options.white(dtype)) - mean) / std
    values = values.transpose(2, 0, 1) if channels_first else values
    values = values[None] if len(shape) == 4 else values
    return cast_exactly(np.rint(values) if dtype.kind in "iu" else values, dtype, subject)


def tensor_to_picture(tensor: NDArray[Any], options: PictureOptions, subject: str) -> Pixels:
    """The values are not clipped."""
    if tensor.ndim == 2:
        tensor = tensor[None]
    if tensor.dtype.kind not in "biuf" or tensor.size == 0 or (tensor.ndim == 4 and len(tensor) != 1):
        raise InputError(f"{subject} is {tensor.dtype} {list(tensor.shape)}, which is not one picture")
    channels_first = _channels_first(tensor.shape, subject)
    planes = tensor.reshape(tensor.shape[-3:]).astype(np.float32) / np.float32(options.white(tensor.dtype))
    pixels = planes.transpose(1, 2, 0) if channels_first else planes
    return _swap_red_and_blue(pixels) if options.bgr else pixels


def _channels_first(shape: Sequence[Dimension], subject: str) -> bool:
    if len(shape) in (3, 4):
        if shape[-3] in _CHANNEL_COUNTS:
            return True
        if shape[-1] in _CHANNEL_COUNTS:
            return False
        if len(shape) == 4 and not isinstance(shape[1], int):
            return True
    raise InputError(
        f"{subject} has shape {list(shape)}, which is not a picture of 1, 3 or 4 channels; use a .npy file"
    )


def _with_channels(pixels: Pixels, channels: int, background: str | None, subject: str) -> Pixels:
    colour, alpha = pixels[..., :3], pixels[..., 3:]
    if channels == 4:
        return pixels if alpha.size else np.dstack([colour, np.ones(colour.shape[:2], np.float32)])
    if alpha.size:
        if background is None:
            raise InputError(
                f"{subject} takes no alpha, and the picture has transparent pixels; "
                "say what lies behind them with --background white or --background black"
            )
        colour = colour * alpha + (1 - alpha) * np.float32(background == "white")
    if channels == 3:
        return colour
    # Rec. 601 luma, arranged so that a grey pixel keeps its exact value.
    red, green, blue = np.split(colour, 3, axis=2)
    return red + np.float32(0.587) * (green - red) + np.float32(0.114) * (blue - red)


def _natural_size(pixels: Pixels, width: Dimension, height: Dimension) -> tuple[int, int]:
    """The model's size. A side that the model leaves free keeps the picture's proportions."""
    rows, columns = pixels.shape[:2]
    if isinstance(width, int):
        return width, height if isinstance(height, int) else max(1, round(rows * width / columns))
    if isinstance(height, int):
        return max(1, round(columns * height / rows)), height
    return columns, rows


def _resized(pixels: Pixels, size: tuple[int, int], crop: bool) -> Pixels:
    if size == (pixels.shape[1], pixels.shape[0]):
        return pixels
    # Plane by plane in floats, so that the result does not depend on the file's bit depth.
    planes = [Image.fromarray(np.ascontiguousarray(plane)) for plane in pixels.transpose(2, 0, 1)]
    method = Image.Resampling.BILINEAR
    resized = [ImageOps.fit(plane, size, method) if crop else plane.resize(size, method) for plane in planes]
    return np.dstack([np.asarray(plane, np.float32) for plane in resized])


def _swap_red_and_blue(pixels: Pixels) -> Pixels:
    return pixels if pixels.shape[2] == 1 else pixels[..., [2, 1, 0, 3][: pixels.shape[2]]]
