"""ImageDecoder, through Pillow."""

from __future__ import annotations

from io import BytesIO

import numpy as np

from texelrt.glsl.errors import LimitError, error_at
from texelrt.glsl.ir.kinds import Array
from texelrt.glsl.ir.tensor import Tensor
from texelrt.glsl.ir.tracing import current
from texelrt.ops.choices import refuses_other_than
from texelrt.ops.common import on_host, require
from texelrt.ops.registry import operator

# The specification's. Pillow's others include one that starts a program.
_FORMATS = ("BMP", "JPEG", "JPEG2000", "TIFF", "PNG", "WEBP", "PPM")
_BYTES_A_PIXEL = 4  # as Pillow holds it


@operator("ImageDecoder", 20, on_host=True, refuses=refuses_other_than(pixel_format=("RGB", "BGR", "Grayscale")))
def image_decoder(encoded: Tensor, *, pixel_format: str = "RGB") -> Tensor:
    """As the specification says, what cannot be decoded gives an empty image."""
    from PIL import Image  # only models that decode wait for it

    require(encoded.rank == 1, f"it takes a vector of bytes, not shape {list(encoded.shape)}")
    trace, channels = current(), 1 if pixel_format == "Grayscale" else 3
    node, most = trace.origin, min(trace.tensor_elements // channels, trace.host_bytes // _BYTES_A_PIXEL)

    def pixels(image: Image.Image) -> Array:
        if image.width * image.height > most:
            size = f"{image.width} × {image.height}"
            raise error_at(node, LimitError, f"an image of {size} passes the limit tensor_elements or host_bytes")
        if image.mode.startswith("I"):  # 16 bits, which a conversion would clip
            image = Image.fromarray((np.asarray(image) >> 8).clip(0, 255).astype(np.uint8))
        values = np.array(image.convert("L" if channels == 1 else "RGB")).reshape(image.height, image.width, channels)
        return values[..., ::-1] if pixel_format == "BGR" else values

    def decode(data: Array) -> Array:
        try:
            with Image.open(BytesIO(data.tobytes()), formats=_FORMATS) as image:
                return pixels(image)
        except Image.DecompressionBombError as error:
            raise error_at(node, LimitError, str(error)) from None
        except LimitError:
            raise
        except (OSError, ValueError, SyntaxError, EOFError):
            return np.zeros((0, 0, channels), np.uint8)

    return on_host(decode, encoded)
