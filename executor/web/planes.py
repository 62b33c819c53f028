"""Which shapes can hold a picture, and which probably do."""

from __future__ import annotations

import math
import re
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from texelrt.glsl.ir.kinds import DType, Shape, is_float

LEAST_SIDE = 8  # anything smaller is better read as numbers
_PICTURE_NAME = re.compile(r"image|img|pixel|picture|photo", re.IGNORECASE)
_CACHE_NAME = re.compile(r"past|present|cache|attention", re.IGNORECASE)
_SIGNAL_NAME = re.compile(r"mel|spec|audio|mfcc|fbank|feat|state|latent|hidden|embed", re.IGNORECASE)


class Planes(NamedTuple):
    channels: int
    height: int
    width: int
    axis: int  # of the channels

    @property
    def elongation(self) -> float:
        return max(self.height, self.width) / min(self.height, self.width)


def planes_of(shape: Shape) -> Planes | None:
    """How a tensor holds one picture or a stack of maps, if it can. The player reads shapes in the same way."""
    if 0 in shape or (len(shape) != 3 and (len(shape) != 4 or shape[0] != 1)):
        return None
    a, b, c = shape[-3:]
    if a not in (1, 3, 4) and c in (1, 3, 4):
        return Planes(c, a, b, len(shape) - 1)
    return Planes(a, b, c, len(shape) - 3)


def feedable(shape: Shape) -> Planes | None:
    planes = planes_of(shape)
    return planes if planes and planes.channels in (1, 3, 4) else None


def looks_like_picture(name: str, shape: Shape, dtype: DType) -> bool:
    """Spectrograms and sequences have the axes of a grey picture, but seldom its proportions."""
    planes = feedable(shape)
    if planes is None or min(planes.height, planes.width) < LEAST_SIDE:
        return False
    if _CACHE_NAME.search(name):  # three or four heads have the shape of colours
        return False
    if _PICTURE_NAME.search(name) and not _SIGNAL_NAME.search(name):
        return True
    if planes.channels == 3:
        return len(shape) == 4 or planes.elongation <= 8
    if _SIGNAL_NAME.search(name) or not (is_float(dtype) or dtype == np.uint8):
        return False
    if len(shape) == 4:
        return planes.channels == 4 or planes.elongation <= 2
    return planes.elongation <= 1.5


def is_map_of(planes: Planes | None, pictures: Sequence[Planes]) -> bool:
    """Whether it has the proportions of a picture that the model takes, as depths and masks do."""
    if planes is None:
        return False
    sides = planes.height, planes.width
    return any(
        sides == (each.height, each.width)
        or (min(sides) >= LEAST_SIDE and math.isclose(sides[0] / sides[1], each.height / each.width, rel_tol=0.2))
        for each in pictures
    )
