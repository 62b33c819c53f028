"""All that the runtime asks of a device: to allocate, compile, record, copy and wait.

A device is entered for the length of a `call`, and everything else here needs that unless it says otherwise.
"""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any, TypeVar, TypeVarTuple

import numpy as np

from texelrt.compiler.feed_shapes import Placement
from texelrt.compiler.plan import Extent, Program, Step, block_bytes
from texelrt.glsl.codegen.layout import Layout
from texelrt.glsl.errors import DeviceError
from texelrt.glsl.ir.kinds import Array, DType
from texelrt.glsl.target import Backend, Target

Arguments = TypeVarTuple("Arguments")
Result = TypeVar("Result")


class OutOfMemoryError(DeviceError):
    """The driver refused an allocation."""


@dataclass(frozen=True)
class DeviceInfo:
    index: int  # -1 for an application's context
    name: str
    vendor: str
    version: str
    software: bool
    compute: bool  # whether the compute path runs on it
    backends: tuple[str, ...] = ()  # the names that a session takes for it


class Block(ABC):
    """A texture or a buffer. Texels fill the rows of a region from its corner, and the block may be larger."""

    def __init__(self, format: str, size: Extent) -> None:
        self.format, self.size = format, size
        self.bytes = block_bytes(format, size)

    @abstractmethod
    def write(self, values: Array, region: Extent) -> None:
        """`values` is contiguous and may end before the region does."""

    @abstractmethod
    def read(self, into: Array, region: Extent) -> None:
        """`into` is one-dimensional and may end before the region does."""

    @abstractmethod
    def release(self) -> None: ...


@dataclass(frozen=True, eq=False)
class Flat:
    """The blocks that hold a tensor in a flat layout."""

    layout: Layout
    blocks: Sequence[Block]  # one for each piece
    regions: Sequence[Extent]  # the part of each block that its piece fills

    def write(self, texels: Array) -> None:
        if len(self.blocks) == 1:
            self.blocks[0].write(texels, self.regions[0])
            return
        for piece, (block, region) in enumerate(zip(self.blocks, self.regions)):
            block.write(self.layout.piece_of(texels.reshape(-1), piece), region)

    def read(self, texels: Array) -> None:
        if len(self.blocks) == 1:
            self.blocks[0].read(texels, self.regions[0])
            return
        for piece, (block, region) in enumerate(zip(self.blocks, self.regions)):
            block.read(self.layout.piece_of(texels, piece), region)


class CompiledProgram(ABC):
    """It may still be compiling, so that a driver with threads can work on many together."""

    @abstractmethod
    def is_ready(self) -> bool:
        """Whether `finish` would be quick. True where the driver does not tell."""

    @abstractmethod
    def finish(self) -> None:
        """Wait for it. Raises `DeviceError` if it did not compile."""

    @abstractmethod
    def release(self) -> None: ...


class Commands(ABC):
    """Recorded passes. They are valid while the programs and blocks that they were given live."""

    @property
    @abstractmethod
    def scratch_bytes(self) -> int:
        """The memory that the recording took for itself."""

    @abstractmethod
    def add(
        self, step: Step, program: CompiledProgram, inputs: Sequence[Block | int], outputs: Sequence[Block | int]
    ) -> None:
        """A number in place of a block is its position among those that each run binds."""

    @abstractmethod
    def close(self) -> None:
        """End the recording, so that its results are visible to whatever follows."""

    @abstractmethod
    def run(self, values: Sequence[int], bound: Sequence[Block]) -> None:
        """`values` are those of the formulas in this run."""

    @abstractmethod
    def run_timed(self, values: Sequence[int], bound: Sequence[Block]) -> list[float]:
        """The seconds that each pass took."""

    @abstractmethod
    def release(self) -> None: ...


class Textures(ABC):
    """Carries pixels between an application's textures and flat storage. The views are of the device's own kind."""

    @abstractmethod
    def read(self, view: Any, channels: str, statistics: Sequence[float], target: Flat) -> None: ...

    @abstractmethod
    def write(self, source: Flat, target: Any, subject: str) -> None: ...

    @abstractmethod
    def release(self) -> None: ...


class Device(ABC):
    """One GPU, shared by its sessions."""

    info: DeviceInfo  # as its own driver describes it
    targets: Mapping[Backend, Target]  # what the compiler may assume, for each path that runs here
    _find_listing: Callable[[], DeviceInfo] | None = None

    def list_with(self, find: Callable[[], DeviceInfo]) -> None:
        self._find_listing = find

    @cached_property
    def listing(self) -> DeviceInfo:
        """Its entry in `devices()`. That takes starting the other driver, so it is found only if asked for."""
        return self._find_listing() if self._find_listing else self.info

    @abstractmethod
    def call(self, work: Callable[[*Arguments], Result], *arguments: *Arguments) -> Result:
        """Do `work` with the device entered, which no other thread can do meanwhile. Calls nest."""

    @abstractmethod
    def release_later(self, release: Callable[[], None]) -> None:
        """For finalizers, which may run on any thread and in the middle of anything, entered or not."""

    @abstractmethod
    def collect(self) -> None:
        """Do what `release_later` was given, or leave it to the call in progress or the next. It enters by itself."""

    @abstractmethod
    def allocate(self, format: str, size: Extent) -> Block:
        """`format` is a slot's. Raises `OutOfMemoryError` if the driver refuses."""

    @abstractmethod
    def compile(self, program: Program) -> CompiledProgram: ...

    @abstractmethod
    def record(self, positions: Mapping[int, int]) -> Commands:
        """`positions` says where each formula of the steps will be among a run's values."""

    @abstractmethod
    def copy(self, source: Flat, target: Flat, at: int = 0) -> None:
        """They may belong to different paths and be cut into different pieces.

        A target in one buffer may be longer than the source, which then goes to its texels from `at` on.
        """

    @abstractmethod
    def wait(self) -> None:
        """Until the GPU has done all that it was given."""

    @abstractmethod
    def check(self, doing: str) -> None:
        """Raise `DeviceError` if anything has failed since the last check."""

    def result_array(self, count: int, dtype: DType) -> Array:
        """A new array, of the kind that a block is quickest to read into."""
        return np.empty(count, dtype)

    def textures(self) -> Textures | None:
        """A new `Textures`, on a device that applications share their textures with. It need not be entered."""
        return None


class DeviceValue(ABC):
    """A feed that is on the GPU already. It is checked against the model like an array, and passed through."""

    shape: tuple[int, ...]
    dtype: DType
    placement = Placement()  # which is all that the compiler knows of it

    def is_at_hand(self, device: Device) -> bool:
        """Whether any session on `device` can read it, so that it needs no check."""
        return False

    @abstractmethod
    def check_device(self, device: Device, subject: str) -> None:
        """Raise `InputError` unless a session on `device` can read it. The device need not be entered."""

    @abstractmethod
    def store(self, target: Flat, textures: Textures | None) -> None:
        """Copy it to where a plan reads it."""
