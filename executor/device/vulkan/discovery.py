"""Vulkan's devices, listed once and opened as they are asked for."""

from __future__ import annotations

import threading
from functools import cache

from texelrt.device.vulkan import glslang
from texelrt.device.vulkan.adapters import Adapter, find_adapters
from texelrt.device.vulkan.device import VulkanDevice
from texelrt.glsl.errors import DeviceError

_lock = threading.RLock()


def adapters() -> list[Adapter]:
    """Raises `DeviceError`, which says what to install, without the extra, the loader or a device."""
    with _lock:
        found = _found()
    if isinstance(found, str):
        raise DeviceError(found)
    return found


def usable_adapters() -> list[Adapter]:
    try:
        return adapters()
    except DeviceError:
        return []


def open_device(adapter: Adapter) -> VulkanDevice:
    with _lock:
        opened = _opened(adapter)
    if isinstance(opened, str):
        raise DeviceError(opened)
    return opened


@cache
def _found() -> list[Adapter] | str:
    """Or why there are none. A driver that fails may take long over it, so it gets one try."""
    try:
        glslang.library_path()
        return find_adapters()
    except DeviceError as error:
        return str(error)


@cache
def _opened(adapter: Adapter) -> VulkanDevice | str:
    try:
        return VulkanDevice(adapter)
    except DeviceError as error:
        return str(error)
