"""A model on a device: replays the plan for a run's feeds, or has the compiler extend it."""

from __future__ import annotations

import logging
import secrets
import threading
from collections.abc import Callable, Mapping
from typing import Any

import numpy as np

from texelrt.compiler.compiler import Compiler
from texelrt.compiler.feed_shapes import answer_of_feeds, input_behind, tensor_feeds
from texelrt.compiler.plan import RANDOM_KEY, Answer, Branches, Segment
from texelrt.device import forks
from texelrt.device.protocol import Arguments, Device, OutOfMemoryError, Result
from texelrt.glsl.errors import DeviceError, InputError, LimitError
from texelrt.glsl.ir.kinds import Array, TooWideError
from texelrt.runtime import plan_cache
from texelrt.runtime.device_tensor import DeviceTensor
from texelrt.runtime.repeat import Repeat
from texelrt.runtime.replay import Destination, Replay, Terminable
from texelrt.runtime.workspace import CrowdedError, Workspace

_NONE = frozenset[str]()


def _host_lacks(resource: str) -> LimitError:
    return LimitError(f"the host has not enough {resource} to plan and run the model on these inputs")


class Runtime:
    """One thread at a time uses it. That thread enters the device only to run, so planning stalls no other session."""

    def __init__(self, compiler: Compiler, device: Device, seed: int | None = None) -> None:
        self.compiler, self.device = compiler, device
        self.workspace = Workspace(device, compiler.target, compiler.limits)
        self.plans_built = 0
        self.last_passes = 0
        self.last_host_nodes: list[str] = []
        self._plans = Branches()
        self._runs = 0
        self._repeat: Repeat | None = None
        self._random_key = np.array([secrets.randbits(32) if seed is None else seed, 0], np.uint32)
        self._warned_of_doubles = False
        self.lock, self._generation = threading.RLock(), forks.generation
        self._busy = self._closed = False

    def run(
        self,
        feeds: Mapping[str, Any],
        outputs: tuple[str, ...],
        options: Terminable | None = None,
        destinations: Mapping[str, Destination] | None = None,
    ) -> list[Any]:
        """`feeds` have been checked against the model. `destinations`, if given, has `outputs` as its keys."""
        return self._alone(self._run_in_enough_bits, feeds, outputs, options, destinations)

    def run_again(self, feeds: dict[str, Any], outputs: tuple[str, ...]) -> list[Any] | None:
        """The results, if the run is just like the last. `feeds` need not have been checked."""
        return None if self._repeat is None else self._alone(self._run_again, feeds, outputs)

    def upload(self, array: Array) -> DeviceTensor:
        return self._alone(self.device.call, self._upload, array)

    def segments(self) -> list[Segment]:
        return [segment for _, segment in self._plans.walk()]

    def release(self) -> None:
        """The device is entered. A run that is between two of its segments releases everything when it ends."""
        self._closed = True
        if not self._busy:
            self._plans, self._repeat = Branches(), None
            self.workspace.release()

    def _alone(self, work: Callable[[*Arguments], Result], *arguments: *Arguments) -> Result:
        if self._generation != forks.generation:  # the lock may be a lost thread's, so the device has to refuse first
            self.device.call(self.device.wait)
        with self.lock:
            try:
                self._busy = True
                if self._closed:
                    raise InputError("the session is closed")
                return work(*arguments)
            finally:
                self._busy = False
                if self._closed:
                    self.device.release_later(self.release)
                    self.device.collect()

    def _run_in_enough_bits(
        self,
        feeds: Mapping[str, Any],
        outputs: tuple[str, ...],
        options: Terminable | None,
        destinations: Mapping[str, Destination] | None,
    ) -> list[Any]:
        """A run that finds 32 bits too few has delivered nothing yet. It starts again, and all later runs have 64."""
        try:
            return self._run(feeds, outputs, options, destinations)
        except TooWideError:
            if self.compiler.target.wide_integers:
                raise
        self.device.call(self._widen)
        self._runs -= 1  # so that it draws the same random numbers
        return self._run(feeds, outputs, options, destinations)

    def _widen(self) -> None:
        self._drop_plans(lambda _: True)
        compiler = self.compiler.widened()
        self.compiler, self.workspace.target = compiler, compiler.target

    def _run(
        self,
        feeds: Mapping[str, Any],
        outputs: tuple[str, ...],
        options: Terminable | None,
        destinations: Mapping[str, Destination] | None,
    ) -> list[Any]:
        self._repeat, tensors = None, tensor_feeds(feeds)
        for name, value in tensors.items():
            if not isinstance(value, np.ndarray) and not value.is_at_hand(self.device):
                try:
                    value.check_device(self.device, f"input {input_behind(name)!r}")
                    if not (value.placement.paired and self._goes_by_host(value)):
                        continue
                except InputError:
                    if not self._goes_by_host(value):
                        raise
                carried = {key: self._carried(each) for key, each in feeds.items()}
                return self._run(carried, outputs, options, destinations)
        kept = (
            _NONE if destinations is None else frozenset([name for name, to in destinations.items() if to == "device"])
        )
        answer, plans_before = answer_of_feeds(feeds, tensors, outputs, kept), self.plans_built
        self._runs += 1
        self._random_key[1] = (self._runs - 1) & 0xFFFFFFFF
        tensors[RANDOM_KEY] = self._random_key
        run = Replay(self.workspace, self._runs, tensors, options, destinations)
        try:
            try:
                results = self.device.call(self._replay, run, answer, feeds, outputs)
                if results is None:
                    run = run.again()
                    results = self._compile(run, feeds, outputs, kept)
            except (CrowdedError, OutOfMemoryError):
                if run.has_drawn:
                    raise
                self.device.call(self._drop_plans, lambda _: True)
                run = run.again()
                results = self._compile(run, feeds, outputs, kept)
        except (LimitError, DeviceError) as error:
            # A plan that only replayed has taken no memory, and is not to blame for a value that overflows.
            if self.plans_built != plans_before or (type(error) is not LimitError and run.has_started):
                self.device.call(self._drop_plans, lambda plan: plan.last_run == self._runs)
            raise
        except (MemoryError, RecursionError) as error:
            self.device.call(self._drop_plans, lambda plan: plan.last_run == self._runs)
            raise _host_lacks("memory" if isinstance(error, MemoryError) else "stack") from error
        self.last_passes, self.last_host_nodes = run.passes, list(run.host_nodes)
        return results

    def _run_again(self, feeds: dict[str, Any], outputs: tuple[str, ...]) -> list[Any] | None:
        repeat = self._repeat
        if repeat is None or not repeat.suits(feeds, outputs):
            return None
        self._runs = repeat.segment.last_run = self._runs + 1
        try:
            return self.device.call(repeat.run, feeds)
        except TooWideError:
            self._runs -= 1
            return None
        except DeviceError:
            self.device.call(self._drop_plans, lambda plan: plan is repeat.segment)
            raise
        except MemoryError as error:
            raise _host_lacks("memory") from error

    def _goes_by_host(self, value: Any) -> bool:
        """Whether it is a tensor of this GPU's other driver, or holds doubles that this path cannot read."""
        if not isinstance(value, DeviceTensor):
            return False
        unreadable = value.placement.paired and value.dtype.kind == "f" and not self.compiler.target.doubles
        return unreadable or value.is_across_from(self.device)

    def _carried(self, value: Any) -> Any:
        """A feed, with arrays for the tensors that go by the host."""
        if isinstance(value, list):
            return [self._carried(item) for item in value]
        return value.numpy() if self._goes_by_host(value) else value

    def _replay(
        self, run: Replay, answer: Answer, feeds: Mapping[str, Any], outputs: tuple[str, ...]
    ) -> list[Any] | None:
        if self.workspace.pool.bytes:
            self.workspace.pool.begin_run()
        last = run.follow(self._plans, answer)
        if last is None:
            return None
        results = run.outputs(last)
        if run.segments == 1 and run.destinations is None and Repeat.is_possible(last, feeds):
            self._repeat = Repeat(self.workspace, last, feeds, outputs)
        return results

    def _compile(
        self, run: Replay, feeds: Mapping[str, Any], outputs: tuple[str, ...], kept: frozenset[str]
    ) -> list[Any]:
        self.plans_built += 1
        try:
            return self.device.call(
                run.outputs, self.compiler.compile(feeds, outputs, self._plans, run, kept=kept).segment
            )
        finally:
            self._warn_of_doubles()
            if plan_cache.evict(self._plans):
                weights = plan_cache.lasting_weights(self.workspace.weights, self.compiler.constants.holds)
                self.device.call(self.workspace.keep_only, self.segments(), weights)

    def _upload(self, array: Array) -> DeviceTensor:
        try:
            tensor = self.workspace.upload(array, "array")
        except (CrowdedError, OutOfMemoryError):
            self._drop_plans(lambda _: True)
            tensor = self.workspace.upload(array, "array")
        self.device.check("uploading an array")
        return tensor

    def _warn_of_doubles(self) -> None:
        if self.compiler.planner.narrows_doubles and not self._warned_of_doubles:
            self._warned_of_doubles = True
            logging.getLogger("texelrt").warning(
                "The model has double tensors, which this backend computes as float32."
            )

    def _drop_plans(self, is_dropped: Callable[[Segment], bool]) -> None:
        """To make room, or after a failure. Their weights go too. The device is entered."""
        for plan in list(filter(is_dropped, self._plans)):
            self._plans.remove(plan)
        self.workspace.keep_only(self.segments())
        self.workspace.pool.release_idle()
