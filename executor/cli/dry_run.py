"""Plans a model to look at its passes. That needs no device, unless the trace depends on run-time values."""

from __future__ import annotations

from collections.abc import Mapping
from contextlib import suppress
from typing import Any

from texelrt.api.feeds import FeedChecker
from texelrt.compiler.compiler import Compiler
from texelrt.compiler.plan import Step
from texelrt.compiler.recorder import NeedsRunError
from texelrt.compiler.tuning_file import location, stored_chooser
from texelrt.device.opengl.discovery import open_device
from texelrt.device.protocol import Device
from texelrt.glsl.errors import DeviceError
from texelrt.glsl.ir.kinds import Array, Shape
from texelrt.glsl.target import Backend, Target
from texelrt.limits import Limits
from texelrt.loading.graph import Model
from texelrt.runtime.runtime import Runtime


def plan_model(model: Model, feed: Mapping[str, Array], backend: Backend) -> tuple[list[Step], list[Shape | None]]:
    """The passes, and the shape of each output that is a tensor."""
    feeds, names = FeedChecker(model.graph).prepare(feed), tuple(info.name for info in model.graph.outputs)
    outputs: list[Any]
    try:
        segment, outputs = _compiler_without_running(model, backend).compile(feeds, names)
        steps = list(segment.steps)
    except NeedsRunError:
        steps, outputs = _plan_by_running(model, feeds, names, backend)
    return steps, [getattr(output, "shape", None) for output in outputs]


def _compiler_without_running(model: Model, backend: Backend) -> Compiler:
    """Tuned choices belong to a device, so one is opened only where there is a tuning file."""
    if location().exists():
        with suppress(DeviceError):
            return _compiler_on(open_device(None), model, backend)
    # The limits of a common desktop GPU; under the least that is promised, large weights would not fit.
    return Compiler(model, Target(backend, texture_size=16384, buffer_bytes=2**30, storage_buffers=16), Limits())


def _compiler_on(device: Device, model: Model, backend: Backend) -> Compiler:
    if backend not in device.targets:
        raise DeviceError(f"this model must run to be planned, and {device.info.name} has no compute shaders")
    target = device.targets[backend]
    return Compiler(model, target, Limits(), chooser=stored_chooser(device.info.name, target))


def _plan_by_running(
    model: Model, feeds: Mapping[str, Any], names: tuple[str, ...], backend: Backend
) -> tuple[list[Step], list[Any]]:
    device = open_device(None)
    runtime = Runtime(_compiler_on(device, model, backend), device)
    try:
        outputs = runtime.run(feeds, names)
        return [step for segment in runtime.segments() for step in segment.steps], outputs
    finally:
        device.call(runtime.release)
