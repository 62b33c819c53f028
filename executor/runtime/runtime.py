"""A model on a device: finds the plan for a run's feeds, or traces one."""

from __future__ import annotations

import logging
import secrets
from collections import OrderedDict
from collections.abc import Hashable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from texelrt.compiler.compiler import Compiler
from texelrt.compiler.plan import ITEM_SEPARATOR, RANDOM_KEY, Segment
from texelrt.device.protocol import Device, OutOfMemoryError
from texelrt.glsl.errors import DeviceError, LimitError
from texelrt.glsl.ir.kinds import Array
from texelrt.runtime.device_tensor import DeviceTensor
from texelrt.runtime.replay import Destination, Replay, Terminable
from texelrt.runtime.workspace import CrowdedError, Workspace

_MOST_PLANS = 32  # counting each continuation of a plan as one


@dataclass
class _Plan:
    start: Segment
    shapes_vary: bool  # as in its first trace, which later ones must repeat exactly
    traces: int = 0


class Runtime:
    """The device is entered for every call."""

    def __init__(self, compiler: Compiler, device: Device) -> None:
        self.compiler, limits = compiler, compiler.limits
        self.workspace = Workspace(device, compiler.target, limits.device_bytes, limits.host_bytes)
        self.plans_built = 0
        self.last_passes = 0
        self.last_host_nodes: list[str] = []
        self._plans: OrderedDict[Hashable, _Plan] = OrderedDict()
        self._first_shapes: dict[str, object] = {}
        self._random_key = np.array([secrets.randbits(32), 0], np.uint32)
        self._warned_of_doubles = False

    def run(
        self,
        feeds: Mapping[str, Any],
        outputs: tuple[str, ...],
        options: Terminable | None = None,
        destinations: Mapping[str, Destination] | None = None,
    ) -> list[Any]:
        """`feeds` have been checked against the model. `destinations`, if given, has `outputs` as its keys."""
        values: dict[str, Any] = {RANDOM_KEY: self._random_key}
        shapes = tuple([self._describe(name, value, values) for name, value in feeds.items()])
        run = Replay(self.workspace, values, lambda _: None, options, destinations)
        if self.workspace.pool.bytes:
            self.workspace.pool.begin_run()
        key, plans_before = (shapes, outputs), self.plans_built
        try:
            try:
                results = self._attempt(run, key, feeds, outputs)
            except (CrowdedError, OutOfMemoryError):
                if run.has_drawn:
                    raise
                self._drop_plans(list(self._plans))
                run = Replay(self.workspace, values, lambda _: None, options, destinations)
                results = self._attempt(run, key, feeds, outputs)
        except (LimitError, DeviceError) as error:
            # A plan that only replayed has taken no memory, and is not to blame for a value that overflows.
            if self.plans_built != plans_before or type(error) is not LimitError:
                self._drop_plans([key])
            raise
        except (MemoryError, RecursionError) as error:
            self._drop_plans([key])
            lacking = "memory" if isinstance(error, MemoryError) else "stack"
            raise LimitError(f"the host has not enough {lacking} to plan and run the model on these inputs") from error
        finally:
            self._random_key[1] += 1
        self.last_passes, self.last_host_nodes = run.passes, run.host_nodes
        return results

    def upload(self, array: Array) -> DeviceTensor:
        try:
            tensor = self.workspace.upload(array, "array")
        except (CrowdedError, OutOfMemoryError):
            self._drop_plans(list(self._plans))
            tensor = self.workspace.upload(array, "array")
        self.workspace.device.check("uploading an array")
        return tensor

    def segments(self) -> list[Segment]:
        return [segment for plan in self._plans.values() for segment in plan.start.tree()]

    def release(self) -> None:
        self._plans.clear()
        self.workspace.release()

    def _attempt(
        self, run: Replay, key: tuple[Hashable, Hashable], feeds: Mapping[str, Any], outputs: Sequence[str]
    ) -> list[Any]:
        plan, results = self._plans.get(key), None
        if plan is not None:
            self._plans.move_to_end(key)
            results = run.replay(plan.start)
        return self._trace(run, key, feeds, outputs) if results is None else results

    def _describe(self, name: str, value: Any, values: dict[str, Any]) -> Hashable:
        """A feed's part of the shape key. Its tensors go into `values`."""
        if isinstance(value, list):
            return name, tuple(self._describe(_item_name(name, at), item, values) for at, item in enumerate(value))
        values[name] = value
        if value is None:
            return name, None
        on_host = isinstance(value, np.ndarray)
        if not on_host:
            value.check_device(self.workspace.device, f"input {name.partition(ITEM_SEPARATOR)[0]!r}")
        return name, value.shape, value.dtype, on_host

    def _trace(
        self, run: Replay, key: tuple[Hashable, Hashable], feeds: Mapping[str, Any], outputs: Sequence[str]
    ) -> list[Any]:
        plan = self._plans.get(key)
        # Neither the order of the feeds nor where they lie is a reason to give up kernels made for one shape.
        shapes = {name: _shapes_of(value) for name, value in feeds.items()}
        first = {name: self._first_shapes.setdefault(name, shape) for name, shape in shapes.items()}
        shapes_vary = shapes != first if plan is None else plan.shapes_vary
        run.begin = lambda segment: self._plans.__setitem__(key, _Plan(segment, shapes_vary))
        self.plans_built += 1
        try:
            return self.compiler.compile(feeds, outputs, run, shapes_vary).results
        finally:
            if key in self._plans:
                self._plans[key].traces += 1
            self._warn_of_doubles()
            self._evict()

    def _warn_of_doubles(self) -> None:
        if self.compiler.planner.narrows_doubles and not self._warned_of_doubles:
            self._warned_of_doubles = True
            logging.getLogger("texelrt").warning("The model has double tensors, which the GPU computes as float32.")

    def _evict(self) -> None:
        """Drop the plans that were used longest ago, a few at a time, since releasing looks at all of them."""
        if sum(plan.traces for plan in self._plans.values()) <= _MOST_PLANS:
            return
        while sum(plan.traces for plan in self._plans.values()) > _MOST_PLANS * 3 // 4:
            self._plans.popitem(last=False)
        self._release_unused()

    def _drop_plans(self, keys: Sequence[Hashable]) -> None:
        for key in keys:
            self._plans.pop(key, None)
        self._release_unused()
        self.workspace.pool.release_idle()

    def _release_unused(self) -> None:
        segments, programs = self.segments(), self.compiler.planner.programs
        programs.keep_only(step.program for segment in segments for step in segment.steps)
        self.workspace.keep_only(segments, programs.general_programs())


def _shapes_of(value: Any) -> object:
    return [_shapes_of(item) for item in value] if isinstance(value, list) else getattr(value, "shape", None)


def _item_name(sequence: str, number: int) -> str:
    return f"{sequence}{ITEM_SEPARATOR}{number}"
