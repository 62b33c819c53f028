"""`Denoiser`: Intel Open Image Denoise's networks on arrays or on an application's textures."""

from __future__ import annotations

import os
import re
from collections.abc import Mapping
from dataclasses import replace
from numbers import Real
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np

from texelrt.api.options import RunOptions
from texelrt.api.session import InferenceSession
from texelrt.device.opengl.views import COMPONENTS, Surface, TextureView
from texelrt.device.protocol import DeviceInfo
from texelrt.glsl.errors import InputError, UnsupportedError
from texelrt.glsl.ir.kinds import Array
from texelrt.models import denoising, oidn
from texelrt.models.builder import Weights
from texelrt.runtime.device_tensor import DeviceTensor
from texelrt.tiling.tiler import Progress

if TYPE_CHECKING:
    import moderngl

Image = Array | Surface | TextureView

_WHAT_WEIGHTS_TAKE = ("colour alone", "colour and albedo", "colour, albedo and normal")
_EXPOSURE_SHARE = 16  # it gets one part in this many of the memory
_EXPOSURE_BYTES = 48  # for each pixel of a strip: four channels and their luminance, with room for rounding up


class Denoiser:
    """`weights` is a .tza file, or the tensors of one.

    `hdr` says that colour is linear and unbounded; by default the file's name tells, as in rt_hdr.tza. Otherwise
    colour is in 0..1 and sRGB-encoded, unless `linear`. An image is cut into tiles to fit `memory_bytes` and `tile`.
    """

    _last_size = 0, 0

    def __init__(
        self,
        weights: str | os.PathLike[str] | Weights,
        *,
        hdr: bool | None = None,
        linear: bool = False,
        memory_bytes: int = 3 * 10**9,
        tile: int | None = None,
        context: moderngl.Context | None = None,
        backend: str = "auto",
        device: int | None = None,
        precision: str = "fp32",
    ) -> None:
        if not isinstance(weights, str | os.PathLike | Mapping):
            raise InputError(f"weights must be the path of a .tza file, not {type(weights).__name__}")
        if not (isinstance(memory_bytes, int) and memory_bytes > 0):
            raise InputError(f"memory_bytes must be a whole number above zero, not {memory_bytes!r}")
        name = "" if isinstance(weights, Mapping) else Path(weights).name
        tensors = weights if isinstance(weights, Mapping) else oidn.read_weights(weights)
        self._subject = f"the weights in {name!r}" if name else "the weights"
        self.hdr = self._choose_range(name, hdr)
        model = denoising.denoising_model(tensors, "hdr" if self.hdr else "linear" if linear else "srgb")
        self.images = denoising.IMAGES[: oidn.input_channels(tensors) // 3]
        self._strip_bytes = memory_bytes // _EXPOSURE_SHARE if self.hdr else 0
        self._tile, self._tile_bytes = tile, memory_bytes - self._strip_bytes
        place: dict[str, Any] = {"context": context, "backend": backend, "device": device}
        self._network = InferenceSession(model, precision=precision, **place)
        # Always in fp32, since luminance before exposure may lie far outside half's range.
        self._meter = InferenceSession(denoising.exposure_model(), **place) if self.hdr else None
        self._strips: tuple[tuple[int, int], list[tuple[int, int, dict[str, Array]]]] = (0, 0), []

    @property
    def device(self) -> DeviceInfo:
        return self._network.device

    @property
    def backend(self) -> str:
        return self._network.backend

    @property
    def device_bytes(self) -> int:
        return sum(session.stats().device_bytes for session in (self._network, self._meter) if session)

    def run(
        self,
        color: Image,
        albedo: Image | None = None,
        normal: Image | None = None,
        *,
        into: Surface | TextureView | None = None,
        exposure: float | None = None,
        progress: Progress | None = None,
        run_options: RunOptions | None = None,
    ) -> Any:
        """The clean colour with its alpha, as float32 [height, width, channels]; or `into`, which it is written to.

        Each image is a texture or a [height, width, 3 or 4] array. Unsigned integers stand for 0..1, or for −1..1
        in a normal. `exposure` scales HDR colour so that 0.18 is middle grey, and by default is measured.
        """
        given = {name: image for name, image in zip(denoising.IMAGES, (color, albedo, normal)) if image is not None}
        if tuple(given) != self.images:
            takes = _WHAT_WEIGHTS_TAKE[len(self.images) - 1]
            raise InputError(f"{self._subject} take {takes}, but the images given are: {', '.join(given) or 'none'}")
        target = None if into is None else TextureView.of(into, "into")
        keeps_alpha = target is None or len(_channels(target)) == 4
        feed: dict[str, Any] = {name: _as_feed(name, image, keeps_alpha) for name, image in given.items()}
        sizes = {name: _size(image) for name, image in feed.items()}
        if len(set(sizes.values())) > 1:
            raise InputError(
                "the images differ in size: " + ", ".join(f"{n} is {w}×{h}" for n, (h, w) in sizes.items())
            )
        if exposure is not None:
            if not (self.hdr and isinstance(exposure, Real) and 1e-37 < exposure < 1e38):
                raise InputError(f"exposure is for HDR colour, and must be a number above zero, not {exposure!r}")
            feed["exposure"] = np.array([exposure], np.float32)
        targets = None if target is None else {"denoised": target}

        def frame() -> list[Any]:
            if self._meter is not None and exposure is None:
                feed["exposure"] = self._measure_exposure(self._meter, feed["color"], run_options)
            return self._network.run_tiled(
                None, feed, run_options, into=targets, tile=self._tile, memory_bytes=self._tile_bytes, progress=progress
            )

        # The application's state is saved once for the frame, unless its callback is to find that state in place, or a
        # new size has to be planned. The session's lock always comes before the device's.
        with self._network._open_runtime().lock:
            is_planned, self._last_size = sizes["color"] == self._last_size, sizes["color"]
            (result,) = self._network._device.call(frame) if progress is None and is_planned else frame()
        return np.ascontiguousarray(result[0].transpose(1, 2, 0)) if into is None else into

    def close(self) -> None:
        self._network.close()
        if self._meter is not None:
            self._meter.close()

    def __enter__(self) -> Denoiser:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def _choose_range(self, file_name: str, hdr: bool | None) -> bool:
        """Nothing inside a weights file says what it was trained on, but Intel's names do."""
        if re.match(r"rtlightmap_|rt_(alb|nrm)[._]", file_name.lower()):
            raise UnsupportedError(f"{self._subject} are not for a render's colour; use an rt_hdr or rt_ldr file")
        words = {"hdr", "ldr"} & set(re.split(r"[^a-z]+", file_name.lower()))
        named = words == {"hdr"} if len(words) == 1 else None
        if None not in (hdr, named) and hdr != named:
            trained, asked = ("HDR", "LDR") if named else ("LDR", "HDR")
            raise InputError(
                f"{self._subject} are for {trained} colour, but the image is taken as {asked}; "
                f"use an rt_{asked.lower()} file, or turn hdr {'on' if named else 'off'}"
            )
        return bool(named if hdr is None else hdr)

    def _measure_exposure(
        self, meter: InferenceSession, color: Array | TextureView, options: RunOptions | None
    ) -> DeviceTensor:
        """Over the whole image, so that tiles agree."""
        size = _size(color)
        known, strips = self._strips
        if known != size:
            strips = list(denoising.strips(*size, self._strip_bytes // _EXPOSURE_BYTES))
            self._strips = size, strips
        log_sum = count = np.zeros(1, np.float32)
        for top, rows, tables in strips:
            strip = (
                color.part(0, top, size[1], rows) if isinstance(color, TextureView) else color[:, :, top : top + rows]
            )
            feed = {"color": strip, "log_sum": log_sum, "count": count, **tables}
            log_sum, count, exposure = meter.run(None, feed, options, keep_on_device=True)
        assert isinstance(exposure, DeviceTensor)
        return exposure


def _channels(view: TextureView) -> str:
    return view.channels or COMPONENTS[: view.texture.components if view.texture else 4]


def _size(image: Array | TextureView) -> tuple[int, int]:
    return (image.box[3], image.box[2]) if isinstance(image, TextureView) else (image.shape[2], image.shape[3])


def _as_feed(name: str, image: object, keeps_alpha: bool) -> Array | TextureView:
    count = 4 if name == "color" and keeps_alpha else 3
    if isinstance(image, Surface | TextureView):
        view = TextureView.of(image, name)
        if len(_channels(view)) < 3:
            raise InputError(f"{name} must have 3 or 4 channels, and its texture gives {_channels(view)!r}")
        # The model leaves out the alpha of a guide by itself, unless the view asks for it.
        if len(_channels(view)) > count and (name == "color" or view.channels):
            view = replace(view, channels=_channels(view)[:count])
        is_packed = name == "normal" and view.texture is not None and view.texture.dtype in ("f1", "nu1", "nu2")
        if is_packed and np.array_equal(view.mean, 0) and np.array_equal(view.std, 1):
            view = replace(view, mean=0.5, std=0.5)
        return view
    array = np.asarray(image)
    if array.ndim != 3 or array.shape[2] not in (3, 4) or array.size == 0:
        raise InputError(f"{name} has shape {list(array.shape)}, and an image is [height, width, 3 or 4]")
    if array.dtype.kind != "f" and array.dtype.name not in ("uint8", "uint16"):
        raise InputError(f"{name} is {array.dtype}, and an image is of floats, uint8 or uint16")
    with np.errstate(over="ignore"):
        planes = array[..., :count].transpose(2, 0, 1)[None].astype(np.float32, copy=False)
    if array.dtype.kind == "f":
        return planes
    planes /= np.iinfo(array.dtype).max
    return planes * 2 - 1 if name == "normal" else planes
