"""`InferenceSession`: onnxruntime's interface over a `Runtime`."""

from __future__ import annotations

import os
import weakref
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Any

from texelrt.device.device import Device, DeviceInfo, open_device
from texelrt.feeds import FeedChecker
from texelrt.glsl.errors import DeviceError, InputError
from texelrt.glsl.target import Backend, Target
from texelrt.graph import ModelMetadata
from texelrt.loader import load_model
from texelrt.options import PROVIDER, NodeArg, RunOptions, SessionOptions
from texelrt.runtime import Runtime
from texelrt.support import require_support

if TYPE_CHECKING:
    import onnx


@dataclass(frozen=True)
class Stats:
    programs_compiled: int
    plans_built: int
    device_bytes: int
    weight_bytes: int  # the part of `device_bytes` that constants take
    passes: int  # in the last run
    host_nodes: list[str]  # whose run-time data NumPy computed in the last run


class InferenceSession:
    """A model, ready to run on one device. `providers` and `provider_options` have no effect."""

    def __init__(
        self,
        model: str | os.PathLike[str] | bytes | onnx.ModelProto,
        sess_options: SessionOptions | None = None,
        providers: Sequence[Any] | None = None,
        provider_options: Sequence[Mapping[str, Any]] | None = None,
        *,
        backend: str = "auto",
        device: int | None = None,
        precision: str = "fp32",
    ) -> None:
        self._options = sess_options if isinstance(sess_options, SessionOptions) else SessionOptions()
        if precision not in ("fp32", "fp16"):
            raise InputError(f'precision must be "fp32" or "fp16", not {precision!r}')
        self._model = load_model(model, self._options.limits)
        require_support(self._model)
        self._device = open_device(device)
        self._feeds = FeedChecker(self._model.graph)
        self._output_names = tuple(info.name for info in self._model.graph.outputs)
        target = self._target(self._device.targets[_choose_backend(backend, self._device)], precision)
        self._backend = target.backend
        self._runtime: Runtime | None = Runtime(
            self._model, self._device, target, self._options.limits, reuse_memory=self._options.enable_mem_reuse
        )
        self._finalizer = weakref.finalize(self, self._device.release_later, self._runtime.release)

    def _target(self, offered: Target, precision: str) -> Target:
        return replace(offered, half=precision == "fp16")

    @property
    def device(self) -> DeviceInfo:
        return self._device.info

    @property
    def backend(self) -> str:
        return self._backend

    def run(
        self, output_names: Sequence[str] | None, input_feed: Mapping[str, Any], run_options: RunOptions | None = None
    ) -> list[Any]:
        """The outputs named, or all of them."""
        names = self._checked_names(output_names) if output_names else self._output_names
        feeds = self._feeds.prepare(input_feed)
        with self._device:
            return self._open_runtime().run(feeds, names, run_options)

    def stats(self) -> Stats:
        with self._device:
            runtime = self._open_runtime()
            engine = runtime.engine
            return Stats(
                engine.programs_compiled,
                runtime.plans_built,
                engine.device_bytes,
                engine.weight_bytes,
                runtime.last_passes,
                list(runtime.last_host_nodes),
            )

    def get_inputs(self) -> list[NodeArg]:
        graph = self._model.graph
        return [NodeArg.from_value_info(info) for info in graph.inputs if info.name not in graph.initializers]

    def get_overridable_initializers(self) -> list[NodeArg]:
        graph = self._model.graph
        return [NodeArg.from_value_info(info) for info in graph.inputs if info.name in graph.initializers]

    def get_outputs(self) -> list[NodeArg]:
        return [NodeArg.from_value_info(info) for info in self._model.graph.outputs]

    def get_modelmeta(self) -> ModelMetadata:
        return self._model.metadata

    def get_providers(self) -> list[str]:
        return [PROVIDER]

    def get_provider_options(self) -> dict[str, dict[str, str]]:
        return {PROVIDER: {}}

    def get_session_options(self) -> SessionOptions:
        return self._options

    def set_providers(self, providers: Sequence[Any] | None = None, provider_options: Any = None) -> None:
        """No effect."""

    def disable_fallback(self) -> None:
        """No effect: there is no other provider to fall back on."""

    def enable_fallback(self) -> None:
        """No effect."""

    def close(self) -> None:
        """Release what the session holds on the device. Closing twice is harmless."""
        with self._device:
            self._runtime = None
            self._finalizer()

    def __enter__(self) -> InferenceSession:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def _open_runtime(self) -> Runtime:
        if self._runtime is None:
            raise InputError("the session is closed")
        return self._runtime

    def _checked_names(self, names: Sequence[str]) -> tuple[str, ...]:
        if isinstance(names, str):
            raise InputError(f"output names go in a list: [{names!r}]")
        for name in names:
            if name not in self._output_names:
                raise InputError(f"the model has no output {name!r}; its outputs are {list(self._output_names)}")
        return tuple(names)


def _choose_backend(name: str, device: Device) -> Backend:
    if name == "auto":
        name = os.environ.get("TEXELRT_BACKEND") or "auto"
    if name == "auto":
        return "compute" if device.info.compute and not device.info.software else "fragment"
    if name == "fragment":
        return "fragment"
    if name != "compute":
        raise InputError(f'the backend must be "auto", "fragment" or "compute", not {name!r}')
    if not device.info.compute:
        raise DeviceError(f"the compute backend needs OpenGL 4.3, and {device.info.name} has {device.info.version}")
    return "compute"
