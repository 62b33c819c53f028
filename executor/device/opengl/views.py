"""An application's textures and framebuffers, seen as tensors."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import KW_ONLY, dataclass, replace
from numbers import Integral
from typing import TypeAlias

import moderngl
import numpy as np

from texelrt.device.opengl.contexts import is_released
from texelrt.device.protocol import Device
from texelrt.glsl.errors import InputError

Surface: TypeAlias = moderngl.Texture | moderngl.Framebuffer
COMPONENTS = "rgba"


@dataclass(frozen=True, eq=False)
class TextureView:
    """A texture or framebuffer as a [1, channels, height, width] tensor.

    A feed is `(pixel - mean) / std`, and an output is written as `value * std + mean`. `channels` names the component
    that each channel lies in, like "bgr". Row 0 of the tensor is row 0 of the texture, or its last with `flip`.
    `region` is (x, y, width, height) in the texture's own coordinates.
    """

    surface: Surface
    _: KW_ONLY
    channels: str | None = None
    flip: bool = False
    mean: float | Sequence[float] = 0.0
    std: float | Sequence[float] = 1.0
    region: tuple[int, int, int, int] | None = None

    def __post_init__(self) -> None:
        if not isinstance(self.surface, Surface):
            raise InputError(f"a moderngl.Texture or moderngl.Framebuffer is needed, not {type(self.surface).__name__}")
        channels = self.channels
        if channels is not None and not (
            isinstance(channels, str) and 0 < len(channels) <= 4 and set(channels) <= set(COMPONENTS)
        ):
            raise InputError(f'channels must be one to four of the letters "rgba", not {channels!r}')
        if 0 in _numbers(self.std, "std"):
            raise InputError("std must not hold a zero")
        _numbers(self.mean, "mean")
        if self.region is not None:
            self._check_region(self.region)

    @classmethod
    def of(cls, value: object, subject: str) -> TextureView:
        if isinstance(value, TextureView):
            return value
        if not isinstance(value, Surface):
            raise InputError(f"{subject} must be a texture, a framebuffer or a TextureView, not {type(value).__name__}")
        return cls(value)

    @property
    def box(self) -> tuple[int, int, int, int]:
        return self.region or (0, 0, self.surface.width, self.surface.height)

    @property
    def texture(self) -> moderngl.Texture | None:
        """The surface, or its first colour attachment, if that is a texture with one sample for each pixel."""
        first = self._first_attachment
        return first if isinstance(first, moderngl.Texture) and not first.samples else None

    @property
    def _first_attachment(self) -> object:
        surface = self.surface
        return surface if isinstance(surface, moderngl.Texture) else next(iter(surface.color_attachments or ()), None)

    def part(self, left: int, top: int, width: int, height: int) -> TextureView:
        """The view of those columns and rows of its tensor."""
        x, y, columns, rows = self.box
        if (width, height) == (columns, rows):
            return self
        return replace(self, region=(x + left, y + (rows - top - height if self.flip else top), width, height))

    def statistics(self, count: int, subject: str) -> tuple[float, ...]:
        """Four means and then four deviations, for `count` channels."""
        padded: list[float] = []
        for name, given in (("mean", self.mean), ("std", self.std)):
            values = _numbers(given, name)
            if len(values) not in (1, count):
                raise InputError(f"{subject} has {count} channels, but its {name} has {len(values)} numbers")
            padded += (values * 4)[:4]
        return tuple(padded)

    def check(self, device: Device, subject: str) -> None:
        first = self._first_attachment
        if is_released(self.surface) or (first is not None and is_released(first)):
            raise InputError(f"{subject} is a texture or framebuffer that has been released")
        if self.surface.ctx is not getattr(device, "context", None):
            raise InputError(f"{subject} belongs to another context; open the session with context= set to that one")
        dtype = getattr(first, "dtype", "f")
        if dtype[0] in "ui":
            raise InputError(f'{subject} is an integer texture ({dtype}); for 8 bits read as 0..1, use dtype="f1"')

    def _check_region(self, region: tuple[int, int, int, int]) -> None:
        if not (isinstance(region, tuple) and len(region) == 4 and all(isinstance(each, Integral) for each in region)):
            raise InputError(f"region must be a tuple of x, y, width and height, not {region!r}")
        x, y, width, height = region
        # moderngl's size for the screen is stale once the window has been resized.
        is_screen = isinstance(self.surface, moderngl.Framebuffer) and self.surface.glo == 0
        columns, rows = (2**15, 2**15) if is_screen else self.surface.size
        if not (0 <= x < x + width <= columns and 0 <= y < y + height <= rows):
            raise InputError(f"the region {region} is empty or leaves the {columns}×{rows} pixels that there are")


@dataclass(frozen=True)
class Cutout:
    """A target for only a part of an output: as much as the view holds, from this column and row on."""

    view: TextureView
    left: int
    top: int


def _numbers(given: float | Sequence[float], name: str) -> tuple[float, ...]:
    try:
        values = (float(given),) if isinstance(given, int | float) else tuple(map(float, np.ravel(given)))
    except (TypeError, ValueError):
        values = ()
    if not values or not all(math.isfinite(value) and abs(value) < 3e38 for value in values):
        raise InputError(f"{name} must be a finite number, or one for each channel, not {given!r}")
    return values
