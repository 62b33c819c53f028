"""Plans a model to look at its passes or guards. That needs no device, unless the trace depends on run-time values."""

from __future__ import annotations

from collections.abc import Hashable, Mapping
from contextlib import suppress
from typing import Any, NoReturn

from texelrt.api.feeds import FeedChecker
from texelrt.compiler.compiler import Compiler
from texelrt.compiler.feed_shapes import tensor_feeds
from texelrt.compiler.plan import Answer, Branches, Segment, Step
from texelrt.compiler.recorder import NeedsRunError, TraceTrip
from texelrt.compiler.tuning_file import location, stored_chooser
from texelrt.device.discovery import open_device
from texelrt.device.protocol import Device
from texelrt.glsl.errors import DeviceError
from texelrt.glsl.ir.kinds import Array, Shape, TooWideError
from texelrt.glsl.ir.sizes import Guard
from texelrt.glsl.target import Backend, Target
from texelrt.limits import Limits
from texelrt.loading.graph import Model
from texelrt.runtime.runtime import Runtime


def plan_model(model: Model, feed: Mapping[str, Array], backend: str) -> tuple[list[Step], list[Shape | None]]:
    """The passes, and the shape of each output that is a tensor."""
    feeds, names = FeedChecker(model.graph).prepare(feed), tuple(info.name for info in model.graph.outputs)
    outputs: list[Any]
    try:
        segment, outputs = _compiler_without_running(model, backend).compile(feeds, names)
        segments = [segment]
    except NeedsRunError:
        segments, outputs = _plan_by_running(model, feeds, names, backend, {})
    return [step for each in segments for step in each.steps], [getattr(output, "shape", None) for output in outputs]


def guards_of(
    model: Model, feed: Mapping[str, Array], backend: str, free: Mapping[tuple[str, int], Hashable]
) -> tuple[list[Guard], dict[tuple[str, int], int]]:
    """Of a plan in which the axes in `free` are, those with equal values as one size. And the feeds' sizes in order."""
    feeds, names = FeedChecker(model.graph).prepare(feed), tuple(info.name for info in model.graph.outputs)
    try:
        compiler = _freeing(_compiler_without_running(model, backend), free)
        segments = [compiler.compile(feeds, names, runner=_NoDevice()).segment]
    except (NeedsRunError, TooWideError):
        segments, _ = _plan_by_running(model, feeds, names, backend, free)
    sizes = {(name, at): size for name, value in tensor_feeds(feeds).items() for at, size in enumerate(value.shape)}
    return [guard for segment in segments for guard in segment.guards], sizes


class _NoDevice:
    """A runner that can answer nothing. With no runner at all, a loop would unroll and so pin its count."""

    def choose(self, branches: Branches, answer: Answer) -> None:
        return None

    def execute(self, segment: Segment) -> None:
        return None

    def ask(self, segment: Segment, trace_trip: TraceTrip | None = None) -> NoReturn:
        raise NeedsRunError("it needs a run-time value")


def _freeing(compiler: Compiler, free: Mapping[tuple[str, int], Hashable]) -> Compiler:
    for place, kin in free.items():
        compiler.variation.assume_free(place, kin)
    return compiler


def _compiler_without_running(model: Model, backend: str) -> Compiler:
    """Tuned choices and matrix units belong to a device, so one is opened only for a tuning file or for Vulkan."""
    if backend == "vulkan":
        return _compiler_on(*open_device(None, backend), model)
    if location().exists():
        with suppress(DeviceError):
            return _compiler_on(*open_device(None, backend), model)
    # The limits of a common desktop GPU; under the least that is promised, large weights would not fit.
    path: Backend = "compute" if backend == "compute" else "fragment"
    target = Target(path, texture_size=16384, buffer_bytes=2**30, storage_buffers=16, doubles=path == "compute")
    return Compiler(model, target, Limits())


def _compiler_on(device: Device, target: Target, model: Model) -> Compiler:
    return Compiler(model, target, Limits(), chooser=stored_chooser(device.info.name, target))


def _plan_by_running(
    model: Model,
    feeds: Mapping[str, Any],
    names: tuple[str, ...],
    backend: str,
    free: Mapping[tuple[str, int], Hashable],
) -> tuple[list[Segment], list[Any]]:
    device, target = open_device(None, backend)
    runtime = Runtime(_freeing(_compiler_on(device, target, model), free), device)
    try:
        outputs = runtime.run(feeds, names)
        return runtime.segments(), outputs
    finally:
        device.call(runtime.release)
