"""A tensor that stays on the GPU between runs."""

from __future__ import annotations

import weakref
from typing import Any, NoReturn

import numpy as np

from texelrt.compiler.feed_shapes import Placement
from texelrt.device.protocol import Device, DeviceInfo, DeviceValue, Flat, Textures
from texelrt.glsl.errors import InputError
from texelrt.glsl.ir.kinds import Array, DType
from texelrt.runtime.pool import BlockPool
from texelrt.runtime.transfer import read_array

_IN_ONE_BUFFER = Placement("compute")


class DeviceTensor(DeviceValue):
    """It never changes, feeds any session on its device, and outlives the session that made it."""

    def __init__(self, device: Device, shape: tuple[int, ...], dtype: DType, flat: Flat | None, pool: BlockPool):
        """Made by sessions. An empty tensor has no storage."""
        self.shape, self.dtype = shape, dtype
        self._device, self.flat_storage = device, flat
        if flat is not None:
            weakref.finalize(self, pool.give_back, flat.blocks)

    def _find_block(self) -> None:
        """Once it has blocks. A texture's width follows its size, so only a buffer suits the plans of any size."""
        blocks = self.flat_storage.blocks if self.flat_storage else ()
        if len(blocks) == 1 and blocks[0].format == "bytes":
            self.block, self.placement = blocks[0], _IN_ONE_BUFFER
        if self.flat_storage and self.flat_storage.layout.paired:
            self.placement = self.placement._replace(paired=True)

    @property
    def device(self) -> DeviceInfo:
        return self._device.listing

    def numpy(self) -> Array:
        """A copy on the host. It waits for the GPU."""
        if self.flat_storage is None:
            return np.empty(self.shape, self.dtype)
        return self._device.call(read_array, self._device, self.flat_storage, self.dtype)

    def is_across_from(self, device: Device) -> bool:
        """Whether it is on the same GPU, but with the other driver."""
        return type(device) is not type(self._device) and device.listing.index == self.device.index

    def is_at_hand(self, device: Device) -> bool:
        return device is self._device and not self.placement.paired

    def check_device(self, device: Device, subject: str) -> None:
        if device is not self._device:
            raise InputError(f"{subject} is on another device or context than the session; feed its .numpy()")

    def store(self, target: Flat, textures: Textures | None) -> None:
        assert self.flat_storage is not None
        self._device.copy(self.flat_storage, target)

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> Array:
        if copy is False:
            raise ValueError("a DeviceTensor cannot be read without a copy")
        return np.asarray(self.numpy(), dtype)

    def __copy__(self) -> DeviceTensor:
        return self

    def __deepcopy__(self, memo: object) -> DeviceTensor:
        return self

    def __reduce__(self) -> NoReturn:
        raise TypeError("a DeviceTensor cannot be pickled; pickle its .numpy()")

    def __repr__(self) -> str:
        return f"DeviceTensor({self.dtype} {list(self.shape)} on {self._device.info.name})"
