"""An application's texture as a feed."""

from __future__ import annotations

import numpy as np

from texelrt.device.opengl.views import COMPONENTS, TextureView
from texelrt.device.protocol import Device, DeviceValue, Flat, Textures
from texelrt.glsl.errors import InputError
from texelrt.glsl.ir.kinds import is_float
from texelrt.loading.graph import ValueType


class TextureFeed(DeviceValue):
    """A view as the floating-point type that an input declares. An input of three channels leaves out alpha."""

    def __init__(self, view: TextureView, declared: ValueType, subject: str) -> None:
        if view.texture is None:
            raise InputError(f"{subject} is multisampled or has no texture behind it; copy it to a plain texture")
        self.dtype = np.dtype(np.float32) if declared.dtype is None else declared.dtype
        if self.dtype != np.float32 and not is_float(self.dtype):
            raise InputError(f"{subject} is a texture, which gives floats, but the model takes {self.dtype}")
        present = COMPONENTS[: view.texture.components]
        takes_three = declared.shape is not None and declared.shape[1:2] == (3,)
        self.view, self.channels = view, view.channels or (present[:3] if takes_three else present)
        if not set(self.channels) <= set(present):
            raise InputError(f"{subject} asks for {self.channels!r}, and its texture has only {present!r}")
        self.shape = 1, len(self.channels), view.box[3], view.box[2]
        self._statistics = view.statistics(len(self.channels), subject)

    def check_device(self, device: Device, subject: str) -> None:
        self.view.check(device, subject)

    def store(self, target: Flat, textures: Textures | None) -> None:
        assert textures is not None
        textures.read(self.view, self.channels, self._statistics, target)
