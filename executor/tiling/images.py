"""A feed whose images can be cut into tiles."""

from __future__ import annotations

from collections.abc import Hashable, Mapping
from typing import Any

import numpy as np

from texelrt.device.opengl.texture_feed import TextureFeed
from texelrt.device.opengl.views import Surface, TextureView
from texelrt.device.protocol import DeviceValue
from texelrt.glsl.errors import InputError
from texelrt.loading.graph import Graph


class Images:
    """The images are the arrays of rank 4 and the textures that have the height and width of the largest of them.

    Every tile gets the rest of the feed whole.
    """

    def __init__(self, feed: Mapping[str, Any], graph: Graph) -> None:
        if not isinstance(feed, Mapping):
            raise InputError(f"the feed must be a dict from input names to arrays, not {type(feed).__name__}")
        declared = {info.name: info.type for info in graph.inputs}
        self.feed = dict(feed)
        shapes: dict[str, tuple[int, ...]] = {}
        for name, value in feed.items():
            subject = f"input {name!r}"
            if name not in declared:
                raise InputError(f"the model has no {subject}; its inputs are {list(declared)}")
            if isinstance(value, Surface | TextureView):
                view = self.feed[name] = TextureView.of(value, subject)
                shapes[name] = TextureFeed(view, declared[name], subject).shape
            elif isinstance(value, np.ndarray | DeviceValue) and len(value.shape) == 4:
                shapes[name] = value.shape
        largest = max(shapes.values(), key=lambda shape: sorted(shape)[2:], default=(0,))
        if 0 in largest:
            raise InputError("running in tiles needs an image: a texture, or an array of rank 4 that is not empty")
        self.axes = (1, 2) if largest[3] <= 4 < largest[1] else (2, 3)
        self.size = largest[self.axes[0]], largest[self.axes[1]]
        self.names = [name for name, shape in shapes.items() if shape[self.axes[0] :][:2] == self.size]
        for name in self.names:
            if isinstance(feed[name], DeviceValue):
                raise InputError(f"input {name!r} is a device tensor; tiles are cut from arrays and textures")
        sides = declared[self.names[0]].shape or ()
        self.fixed = [size if isinstance(size, int) else None for size in (*sides[self.axes[0] :], None, None)[:2]]
        if any(fixed and fixed > size for fixed, size in zip(self.fixed, self.size)):
            raise InputError(f"the image's height and width are {self.size}, and the model takes {list(sides)}")

    def cut(self, top: int, left: int, height: int, width: int) -> dict[str, Any]:
        feed = dict(self.feed)
        window = (slice(None),) * self.axes[0] + (slice(top, top + height), slice(left, left + width))
        for name in self.names:
            image = feed[name]
            feed[name] = image.part(left, top, width, height) if isinstance(image, TextureView) else image[window]
        return feed

    def blank(self, height: int, width: int) -> dict[str, Any]:
        """Like `cut`, for its shapes and types alone. The arrays are never touched, so they cost nothing."""
        feed = self.cut(0, 0, height, width)
        for name in self.names:
            if isinstance(feed[name], np.ndarray):
                feed[name] = np.empty(feed[name].shape, feed[name].dtype.newbyteorder("="))
        return feed


def shape_key(prepared: Mapping[str, Any]) -> Hashable:
    return tuple(
        (name, getattr(value, "shape", None), getattr(value, "dtype", None)) for name, value in prepared.items()
    )
