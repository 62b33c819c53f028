"""Plans a model to look at its passes. That needs no device, unless the trace depends on run-time values."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any, NoReturn

from texelrt.api.feeds import FeedChecker
from texelrt.compiler.plan import Step
from texelrt.compiler.planner import Planner
from texelrt.compiler.recorder import described, tensors_in
from texelrt.compiler.tracer import Constants, Tracer
from texelrt.device.opengl.discovery import open_device
from texelrt.glsl.errors import DeviceError, InputError
from texelrt.glsl.ir.kinds import Array, Shape
from texelrt.glsl.ir.tensor import Tensor
from texelrt.glsl.ir.tracing import HostFunction, Trace
from texelrt.glsl.target import Backend, Target
from texelrt.limits import Limits
from texelrt.loading.graph import Model
from texelrt.runtime.runtime import Runtime


class _NeedsValuesError(Exception):
    pass


class _DryTrace(Trace):
    def read(self, tensor: Tensor) -> Array:
        if not tensor.constant:
            raise _NeedsValuesError
        return tensor.numpy()

    def run_on_host(self, function: HostFunction, inputs: Sequence[Tensor]) -> NoReturn:
        raise _NeedsValuesError

    def random_key(self) -> NoReturn:
        raise _NeedsValuesError


def plan_model(model: Model, feed: Mapping[str, Array], backend: Backend) -> tuple[list[Step], list[Shape | None]]:
    """The passes, and the shape of each output that is a tensor."""
    feeds, names = FeedChecker(model.graph).prepare(feed), tuple(info.name for info in model.graph.outputs)
    try:
        steps, outputs = _plan_without_device(model, feeds, names, backend)
    except _NeedsValuesError:
        steps, outputs = _plan_by_running(model, feeds, names, backend)
    return steps, [getattr(output, "shape", None) for output in outputs]


def _plan_without_device(
    model: Model, feeds: Mapping[str, Any], names: Sequence[str], backend: Backend
) -> tuple[list[Step], list[Any]]:
    # The limits of a common desktop GPU; under the least that is promised, large weights would not fit.
    target, limits = Target(backend, texture_size=16384, buffer_bytes=2**30, storage_buffers=16), Limits()
    trace = _DryTrace(target=target, tensor_elements=limits.tensor_elements, host_bytes=limits.host_bytes)
    with trace.active():
        inputs = {name: None if value is None else described(name, value) for name, value in feeds.items()}
        outputs = Tracer(model, Constants(), trace, limits, InputError).run(inputs, names)
        computed = [each for each in dict.fromkeys(tensors_in(outputs)) if not each.constant and each.name is None]
        return list(Planner(target).plan(computed, trace.checks).steps), outputs


def _plan_by_running(
    model: Model, feeds: Mapping[str, Any], names: tuple[str, ...], backend: Backend
) -> tuple[list[Step], list[Any]]:
    device = open_device(None)
    if backend == "compute" and not device.info.compute:
        raise DeviceError(f"this model must run to be planned, and {device.info.name} has no compute shaders")
    runtime = Runtime(model, device, device.targets[backend], Limits())
    try:
        outputs = device.call(runtime.run, feeds, names)
        return [step for segment in runtime.segments() for step in segment.steps], outputs
    finally:
        device.call(runtime.release)
