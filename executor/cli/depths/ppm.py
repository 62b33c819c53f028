"""PPM of more than eight bits, which Pillow reads in full only where it is grey."""

from __future__ import annotations

import io
import re

import numpy as np
from PIL import Image

from texelrt.cli.depths.samples import to_pixels
from texelrt.cli.pictures import Pixels

_GAP = rb"(?:\s|#[^\r\n]*+)++"
_HEADER = re.compile(rb"P([36])" + (_GAP + rb"(\d+)") * 3)


def read_ppm(content: bytes) -> Pixels | None:
    """None for a file that Pillow reads in full. The rest it is given as a grey picture of three times the width."""
    header = _HEADER.match(content)
    if header is None or int(header[4]) < 256:
        return None
    kind, width, height, white = map(int, header.groups())
    grey = Image.open(io.BytesIO(b"P%d %d %d %d" % (kind - 1, 3 * width, height, white) + content[header.end() :]))
    return to_pixels(np.asarray(grey).reshape(height, width, 3), 65535)
