"""From the numbers that a picture file stores to pixels."""

from __future__ import annotations

from typing import Any

import numpy as np
from numpy.typing import NDArray
from PIL import Image, ImageOps

from texelrt.cli.pictures import Pixels

INSTALL = 'run pip install ".[deep]" in a clone of texelrt'
# For each EXIF orientation: whether rows and columns swap, and then the step down the rows and along them.
_ORIENTATIONS = {
    2: (False, 1, -1),
    3: (False, -1, -1),
    4: (False, -1, 1),
    5: (True, 1, 1),
    6: (True, 1, -1),
    7: (True, -1, -1),
    8: (True, -1, 1),
}


def to_pixels(samples: NDArray[Any], white: float, orientation: int = 1) -> Pixels:
    """`samples` are grey or RGB, which alpha may follow."""
    swaps, down, along = _ORIENTATIONS.get(orientation, (False, 1, 1))
    samples = np.atleast_3d(samples)
    upright = (samples.swapaxes(0, 1) if swaps else samples)[::down, ::along]
    channels = {1: [0, 0, 0], 2: [0, 0, 0, 1]}.get(upright.shape[2], slice(None))
    pixels: Pixels = upright[..., channels].astype(np.float32) / np.float32(white)
    return pixels


def grey_pixels(image: Image.Image, white: float) -> Pixels:
    """Pillow holds deep grey in full, but its own conversion to colour clips at 255."""
    stored = np.asarray(ImageOps.exif_transpose(image))
    if "transparency" in image.info:
        stored = np.dstack([stored, white * (stored != image.info["transparency"])])
    return to_pixels(stored, white)
