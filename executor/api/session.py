"""`InferenceSession`: onnxruntime's interface over a `Runtime`."""

from __future__ import annotations

import logging
import os
import time
import weakref
from collections.abc import Collection, Iterable, Mapping, Sequence
from contextlib import nullcontext
from copy import copy
from dataclasses import replace
from difflib import get_close_matches
from functools import cached_property, partial
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np

from texelrt.api import options as process_options
from texelrt.api.background import BackgroundRuns, Callback
from texelrt.api.description import SessionDescription
from texelrt.api.feeds import FeedChecker
from texelrt.api.io_binding import IOBinding, unwrapped
from texelrt.api.options import RunOptions, SessionOptions
from texelrt.api.ort_value import OrtValue
from texelrt.api.outputs import OutputChecker
from texelrt.api.profiler import start_profiler
from texelrt.api.saved_model import save_copy
from texelrt.api.stats import Stats as Stats  # pickles look for it here
from texelrt.api.stats import stats_of
from texelrt.compiler.compiler import Compiler
from texelrt.compiler.tuning_file import stored_chooser
from texelrt.device.discovery import borrow_device, open_device, starting_driver
from texelrt.device.opengl.views import Cutout, Surface, TextureView
from texelrt.device.protocol import DeviceInfo
from texelrt.glsl.errors import InputError
from texelrt.glsl.ir.kinds import Array, is_numeric
from texelrt.glsl.target import Target
from texelrt.loading.graph import Model
from texelrt.loading.loader import ModelSource, load_model
from texelrt.loading.support import require_support
from texelrt.runtime.device_tensor import DeviceTensor
from texelrt.runtime.replay import Destination
from texelrt.runtime.runtime import Runtime
from texelrt.tiling.tiler import Progress, Tiler, Untiled

if TYPE_CHECKING:
    import moderngl
    import onnx


class InferenceSession(SessionDescription):
    """A model, ready to run on one device, or on an application's `context`, which must be current for every call.

    `path_or_bytes` is onnxruntime's name for `model`. Providers and unknown keywords have no effect.
    """

    _output_checker = OutputChecker

    def __init__(
        self,
        model: str | os.PathLike[str] | bytes | onnx.ModelProto | None = None,
        sess_options: SessionOptions | None = None,
        providers: Sequence[Any] | None = None,
        provider_options: Sequence[Mapping[str, Any]] | None = None,
        *,
        backend: str = "auto",
        device: int | None = None,
        precision: str = "fp32",
        context: moderngl.Context | None = None,
        path_or_bytes: str | os.PathLike[str] | bytes | onnx.ModelProto | None = None,
        **kwargs: Any,
    ) -> None:
        source = path_or_bytes if model is None else model
        if source is None or (model is not None and path_or_bytes is not None):
            raise InputError("a session takes one model: a path, bytes or an onnx.ModelProto")
        for keyword in kwargs:
            for meant in get_close_matches(keyword, ("backend", "device", "precision", "context"), 1, 0.8):
                logging.getLogger("texelrt").warning("The keyword %r has no effect, unlike %r.", keyword, meant)
        options = sess_options if isinstance(sess_options, SessionOptions) else SessionOptions()
        self._open(source, options, backend, device, precision, context)
        self._note_providers(providers)
        if options.optimized_model_filepath:
            save_copy(source, Path(options.optimized_model_filepath))

    def _open(
        self,
        model: ModelSource | Model,
        options: SessionOptions,
        backend: str,
        device: int | None,
        precision: str,
        context: moderngl.Context | None = None,
    ) -> None:
        self._options, start_ns = options, time.time_ns()
        self._model_path = os.fspath(model) if isinstance(model, str | os.PathLike) else None
        if precision not in ("fp32", "fp16"):
            raise InputError(f'precision must be "fp32" or "fp16", not {precision!r}')
        if context is not None and device is not None:
            raise InputError("a context is on its own device, so give device or context, not both")
        with starting_driver(backend) if context is None else nullcontext():
            self._model = model if isinstance(model, Model) else load_model(model, options.limits)
            require_support(self._model)
        # A model that came as bytes travels in its loaded form, which saves holding the bytes as well.
        source = os.path.abspath(model) if isinstance(model, str | os.PathLike) else self._model
        self._recipe = (source, replace(options), backend, device, precision) if context is None else None
        self._device, offered = open_device(device, backend) if context is None else borrow_device(context, backend)
        self._feeds = FeedChecker(self._model.graph)
        self._outputs = self._output_checker(self._model.graph)
        self._tiler = Tiler()
        target = self._target(offered, precision)
        self._backend = target.name
        chooser = stored_chooser(self._device.info.name, target)
        compiler = Compiler(self._model, target, options.limits, reuse_memory=options.enable_mem_reuse, chooser=chooser)
        self._runtime: Runtime | None = Runtime(compiler, self._device, process_options.random_seed)
        self._finalizer = weakref.finalize(self, self._device.release_later, self._runtime.release)
        self._background = BackgroundRuns()
        self._profiler = start_profiler(options, self._model, start_ns)
        if self._profiler is not None:
            weakref.finalize(self, self._profiler.end)

    def _target(self, offered: Target, precision: str) -> Target:
        return replace(offered, half=precision == "fp16")

    # Not plain properties: onnxruntime's sessions lack these names, so its clients may set them for themselves.
    @cached_property
    def device(self) -> DeviceInfo:
        return self._device.listing

    @cached_property
    def backend(self) -> str:
        return self._backend

    def run(
        self,
        output_names: Sequence[str] | None,
        input_feed: Mapping[str, Any],
        run_options: RunOptions | None = None,
        *,
        into: Mapping[str, Surface | TextureView | Cutout] | None = None,
        keep_on_device: bool | Collection[str] = False,
    ) -> list[Any]:
        """The outputs named, or all of them, as arrays. `keep_on_device` makes all, or those it names, device tensors.

        An output that `into` names is written to that texture or framebuffer, which takes its place in the list.
        """
        names = self._outputs.checked(output_names) if output_names else self._outputs.names
        is_plain = into is None and not keep_on_device
        if is_plain and run_options is None and self._profiler is None and type(input_feed) is dict:
            repeated = self._open_runtime().run_again(input_feed, names)
            if repeated is not None:
                return repeated
        feeds = self._feeds.prepare(input_feed)
        if is_plain:
            return self._run_checked(feeds, names, run_options)
        if isinstance(keep_on_device, Iterable):
            kept = dict.fromkeys(self._outputs.checked(keep_on_device), "device")
            destinations: dict[str, Destination] = {name: kept.get(name, "host") for name in names}
        else:
            destinations = dict.fromkeys(names, "device" if keep_on_device else "host")
        destinations |= self._outputs.targets(into, self._device)
        results = self._run_checked(feeds, tuple(destinations), run_options, destinations)
        if not into and len(results) == len(names):
            return results
        found = {**dict(zip(destinations, results)), **(into or {})}
        return [found[name] for name in names]

    def run_async(
        self,
        output_names: Sequence[str] | None,
        input_feed: Mapping[str, Any],
        callback: Callback,
        user_data: Any,
        run_options: RunOptions | None = None,
    ) -> None:
        """Runs on another thread, which calls `callback(outputs, user_data, error)`. The error is a text, or ""."""
        self._open_runtime()
        if self._recipe is None:
            raise InputError("a session on an application's context runs only on that context's thread")
        self._feeds.check_presence(input_feed)  # onnxruntime raises this error, and passes the others to the callback
        run = partial(self.run, copy(output_names), dict(input_feed), run_options)
        self._background.submit(run, callback, user_data)

    def run_tiled(
        self,
        output_names: Sequence[str] | None,
        input_feed: Mapping[str, Any],
        run_options: RunOptions | None = None,
        *,
        into: Mapping[str, Surface | TextureView] | None = None,
        tile: int | None = None,
        memory_bytes: int | None = None,
        progress: Progress | None = None,
    ) -> list[Any]:
        """What `run` gives for a fully convolutional model, computed in overlapping tiles.

        A tile's sides are at most `tile` pixels, and its plan takes at most `memory_bytes` on the device; given
        neither, it takes 1 GB. `progress(done, total)` may raise to cancel, as `run_options.terminate` does.
        """
        names = self._outputs.checked(output_names) if output_names else self._outputs.names
        targets = self._outputs.targets(into, self._device)
        views = {name: TextureView.of(view, f"output {name!r}") for name, view in targets.items()}
        wanted = list(dict.fromkeys([*names, *views]))
        run = partial(self.run, run_options=run_options)
        whole = Untiled(self._open_runtime().compiler, self._feeds.prepare, run, self.synchronize)
        found = self._tiler.run(whole, wanted, input_feed, views, tile, memory_bytes, progress)
        found.update(into or {})
        return [found[name] for name in names]

    def to_device(self, array: Array) -> DeviceTensor:
        """A copy on the session's device, for a feed that serves many runs."""
        array = np.asarray(array)
        if not is_numeric(array.dtype):
            raise InputError(f"an array of {array.dtype} cannot be held on the device")
        array = np.asarray(array, array.dtype if array.dtype.isnative else array.dtype.newbyteorder(), order="C")
        return self._open_runtime().upload(array)

    def synchronize(self) -> None:
        """Wait for the GPU. A run that reads nothing back returns before its work is done."""
        self._device.call(self._device.wait)

    def io_binding(self) -> IOBinding:
        return IOBinding(self)

    def run_with_iobinding(self, iobinding: IOBinding, run_options: RunOptions | None = None) -> None:
        iobinding._run(self, run_options)

    def run_with_ort_values(
        self,
        output_names: Sequence[str] | None,
        input_dict_ort_values: Mapping[str, OrtValue],
        run_options: RunOptions | None = None,
    ) -> list[OrtValue]:
        values = self.run(output_names, unwrapped(input_dict_ort_values, self), run_options)
        return [OrtValue(value) for value in values]

    create_ortvalue_from_shape_and_type = OrtValue.ortvalue_from_shape_and_type

    def end_profiling(self) -> str:
        """Writes the profile and gives its file's name, or "" if the session is not profiling."""
        return self._profiler.end() if self._profiler else ""

    def get_profiling_start_time_ns(self) -> int:
        return self._profiler.start_ns if self._profiler else 0

    def stats(self) -> Stats:
        return self._device.call(lambda: stats_of(self._open_runtime()))

    def close(self) -> None:
        """Release what the session holds on the device, once any run in progress ends. Closing twice is harmless."""
        self._runtime = None
        self._finalizer()
        self._device.collect()
        self.end_profiling()

    def __getstate__(self) -> tuple[Any, ...]:
        """What opens it again: plans, programs and device memory stay behind."""
        self._open_runtime()
        if self._recipe is None:
            raise TypeError("a session on an application's context cannot be pickled")
        return self._recipe

    def __setstate__(self, recipe: tuple[Any, ...]) -> None:
        self._open(*recipe)

    def __enter__(self) -> InferenceSession:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def _open_runtime(self) -> Runtime:
        if self._runtime is None:
            raise InputError("the session is closed")
        return self._runtime

    def _run_checked(
        self,
        feeds: Mapping[str, Any],
        names: tuple[str, ...],
        run_options: RunOptions | None,
        destinations: Mapping[str, Destination] | None = None,
    ) -> list[Any]:
        runtime = self._open_runtime()
        if self._profiler is None or self._profiler.has_ended:
            return runtime.run(feeds, names, run_options, destinations)
        with self._profiler.recording(runtime):
            return runtime.run(feeds, names, run_options, destinations)
