"""The GPUs of this machine, each once with its backends, and the choice among them for a session.

OpenGL's devices come first, in their own order. Each driver takes long to start, so none is started needlessly.
"""

from __future__ import annotations

import logging
import os
import threading
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import replace
from functools import cache, partial
from typing import NamedTuple

from texelrt.device import forks
from texelrt.device.opengl import discovery as opengl
from texelrt.device.opengl.device import OpenGLDevice
from texelrt.device.protocol import Device, DeviceInfo
from texelrt.device.vulkan import discovery as vulkan
from texelrt.device.vulkan.adapters import Adapter
from texelrt.glsl.errors import DeviceError, InputError
from texelrt.glsl.target import Target

BACKENDS = ("auto", "fragment", "compute", "vulkan")


class _Gpu(NamedTuple):
    info: DeviceInfo
    opengl: OpenGLDevice | None
    adapter: Adapter | None


def devices() -> list[DeviceInfo]:
    """Every device that opens. A session's `device` is an index into this list."""
    forks.claim_drivers()
    return [gpu.info for gpu in _gpus()]


@contextmanager
def starting_driver(backend: str) -> Iterator[None]:
    """A driver takes a good part of a second to start, which it can do while the block runs."""
    if not forks.claim_drivers():
        yield
        return
    thread = threading.Thread(target=_start, args=[_named_backend(backend)], name="texelrt driver start")
    thread.start()
    try:
        yield
    finally:
        thread.join()


def open_device(index: int | None, backend: str) -> tuple[Device, Target]:
    """By default the one that $TEXELRT_DEVICE names, or else the first that is hardware."""
    forks.claim_drivers()
    backend, named = _named_backend(backend), os.environ.get("TEXELRT_DEVICE", "").strip() if index is None else ""
    if named:
        if not named.isdecimal():
            raise InputError(f"TEXELRT_DEVICE must be an index from `texelrt devices`, not {named!r}")
        index = int(named)
    source = " (from TEXELRT_DEVICE)" if named else ""
    if backend == "vulkan":
        return _on_vulkan(_default_adapter() if index is None else _adapter_at(index, source))
    if backend == "auto" and (adapter := _preferred_adapter(index)):
        try:
            return _on_vulkan(adapter)
        except DeviceError as error:
            _warn_once(f"Vulkan did not open, so OpenGL is used: {error}")
    device = _opengl_at(index, source)
    device.list_with(partial(_listing, device))
    return device, _opengl_target(device, backend)


def borrow_device(context: object, backend: str) -> tuple[Device, Target]:
    """The device for an application's context, which is current."""
    if backend == "vulkan":
        raise InputError('a context is OpenGL\'s, so the backend cannot be "vulkan"')
    backend, device = _named_backend(backend), opengl.borrow_device(context)
    return device, _opengl_target(device, "auto" if backend == "vulkan" else backend)


def _named_backend(name: str) -> str:
    if name == "auto":
        name = os.environ.get("TEXELRT_BACKEND") or "auto"
    if name not in BACKENDS:
        raise InputError(f'the backend must be "auto", "fragment", "compute" or "vulkan", not {name!r}')
    return name


def _start(backend: str) -> None:
    """Whatever fails here fails again, and is reported, when the device is opened."""
    if backend in ("auto", "vulkan") and (adapter := _obvious_adapter()):
        with suppress(DeviceError):
            vulkan.open_device(adapter)
    elif backend != "vulkan":
        opengl.start_driver()


def _gpus() -> Iterator[_Gpu]:
    unmatched, index = list(vulkan.usable_adapters()), -1
    for index, device in enumerate(opengl.devices):
        adapter = _twin_of(device, unmatched)
        unmatched = [each for each in unmatched if each is not adapter]
        backends = (*device.backends, "vulkan") if adapter else device.backends
        yield _Gpu(replace(device.info, index=index, backends=backends), device, adapter)
    for later, adapter in enumerate(unmatched, index + 1):
        yield _Gpu(replace(adapter.info, index=later), None, adapter)


def _twin_of(device: OpenGLDevice, unmatched: list[Adapter]) -> Adapter | None:
    """Where OpenGL tells no UUID, names decide. Each driver adds its own remarks to them, in brackets."""
    same = [each for each in vulkan.usable_adapters() if each.uuid == device.uuid]
    if device.info.software:
        same += [each for each in unmatched if each.is_software]
    elif device.uuid is None:
        same += [each for each in unmatched if not each.is_software and each.name.split(" (")[0] in device.info.name]
    return same[0] if same else None


def _listing(device: OpenGLDevice | Adapter) -> DeviceInfo:
    forks.claim_drivers()
    return next(gpu.info for gpu in _gpus() if device in (gpu.opengl, gpu.adapter))


def _obvious_adapter() -> Adapter | None:
    """A machine's only card, which can be chosen without starting OpenGL to learn the order of the devices."""
    hardware = [each for each in vulkan.usable_adapters() if not each.is_software]
    return hardware[0] if len(hardware) == 1 and hardware[0].is_discrete else None


def _preferred_adapter(index: int | None) -> Adapter | None:
    """That of the device that "auto" chooses, if it is hardware."""
    if all(each.is_software for each in vulkan.usable_adapters()):
        return None
    if index is None and (adapter := _obvious_adapter()):
        return adapter
    return next((gpu.adapter for gpu in _gpus() if not gpu.info.software and index in (None, gpu.info.index)), None)


def _default_adapter() -> Adapter:
    adapters = vulkan.adapters()
    hardware = [each for each in adapters if not each.is_software]
    if len(hardware) > 1:
        return next(gpu.adapter for gpu in _gpus() if gpu.adapter and not gpu.adapter.is_software)
    if not hardware:
        _warn_of_software(adapters[0].name)
    return (hardware or adapters)[0]


def _adapter_at(index: int, source: str) -> Adapter:
    vulkan.adapters()  # if there are none, it says why
    gpu = _gpu_at(index, source)
    if gpu.adapter is None:
        raise DeviceError(f"{gpu.info.name} has no Vulkan 1.2 driver; `texelrt devices` lists each device's backends")
    return gpu.adapter


def _gpu_at(index: int, source: str) -> _Gpu:
    for gpu in _gpus():
        if gpu.info.index == index:
            return gpu
    raise InputError(f"there is no device {index!r}{source}; texelrt.devices() lists {len(devices())}")


def _on_vulkan(adapter: Adapter) -> tuple[Device, Target]:
    device = vulkan.open_device(adapter)
    device.list_with(partial(_listing, adapter))
    return device, adapter.target


def _opengl_at(index: int | None, source: str) -> OpenGLDevice:
    seen = []
    for device in opengl.devices:
        if device.info.index == index or (index is None and not device.info.software):
            return device
        seen.append(device)
    if not seen:
        raise opengl.absence()
    if index is not None:
        raise DeviceError(f'{_gpu_at(index, source).info.name} has no OpenGL driver; its backend is "vulkan"')
    _warn_of_software(seen[0].info.name)
    return seen[0]


def _opengl_target(device: OpenGLDevice, backend: str) -> Target:
    info = device.info
    if backend == "fragment" or (backend == "auto" and (info.software or not info.compute)):
        return device.targets["fragment"]
    if not info.compute:
        raise DeviceError(f"the compute backend needs OpenGL 4.3, and {info.name} has {info.version}")
    return device.targets["compute"]


def _warn_of_software(name: str) -> None:
    _warn_once(f"No GPU was found, so models run slowly on the software renderer {name}.")


@cache
def _warn_once(message: str) -> None:
    logging.getLogger("texelrt").warning("%s", message)
