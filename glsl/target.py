"""What the compiler may assume of the device."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any, Literal, NamedTuple

import numpy as np

Backend = Literal["fragment", "compute"]
Dialect = Literal["opengl", "vulkan"]
Trait = Literal[
    "FIXED_SUBGROUPS",  # every subgroup has `subgroup_size` invocations, and is full where the work group allows
    "NEAREST_HALVES",  # packHalf2x16 rounds to the nearest
    "ORDERING_BARRIERS",  # barrier() orders accesses to shared memory
]


class MatrixUnit(NamedTuple):
    """A subgroup adds the product of `rows` × `depth` and `depth` × `columns` operands to float32 sums."""

    rows: int
    columns: int
    depth: int
    operand: Literal["f16", "bf16"]


@dataclass(frozen=True)
class Target:
    """The defaults are the least that WebGL2 and OpenGL 4.3 promise."""

    backend: Backend = "fragment"
    texture_size: int = 2048
    samplers: int = 16
    draw_buffers: int = 4
    buffer_bytes: int = 2**24
    storage_buffers: int = 8
    work_groups: int = 65535
    shared_bytes: int = 32768
    subgroup_size: int = 0  # 0 without subgroup shuffles
    half_arithmetic: bool = False
    processors: int = 16  # how many work groups run side by side, roughly
    mipmaps: bool = False  # whether passes can be summed by mipmap generation, which the browser's player lacks
    software: bool = False
    in_browser: bool = False  # WebGPU: work groups are smaller, and every visitor waits for the shaders to compile
    # The most flops in one submission. A desktop resets a GPU that is busy for 2 s; at 100 GFLOP/s this takes 0.25.
    longest_work: int = 25 * 10**9
    half: bool = False  # precision="fp16"
    uses_kernels: bool = True  # False computes Conv and MatMul from their definitions, as an oracle
    dialect: Dialect = "opengl"
    traits: tuple[Trait, ...] = ()  # for Vulkan's shaders; OpenGL's find out for themselves
    matrix_units: tuple[MatrixUnit, ...] = ()  # cooperative matrices, which come with FIXED_SUBGROUPS
    doubles: bool = False  # without them, a double tensor is computed and stored as float32
    wide_integers: bool = False  # whether int64 and uint64 have 64 bits, and not 32 and a fault for what passes those

    @classmethod
    def longest_work_on(cls, processors: int) -> int:
        """Any two processors that a driver counts outrun the modest GPU of the default, and submissions stall them."""
        return cls.longest_work * max(1, processors // 2)

    @property
    def name(self) -> str:
        """Of the backend, as a session gives it."""
        return "vulkan" if self.dialect == "vulkan" else self.backend

    @property
    def invocations(self) -> int:
        """The most in one work group."""
        return 256 if self.in_browser else 1024

    @property
    def computes_half(self) -> bool:
        return self.half and self.half_arithmetic

    def pairs(self, dtype: np.dtype[Any]) -> bool:
        """Whether an element of `dtype` is stored as a pair of 32-bit words."""
        if dtype.itemsize != 8:
            return False
        return self.doubles if dtype.kind == "f" else self.wide_integers and dtype.kind in "iu"

    @property
    def piece_texels(self) -> int:
        """The most texels in one texture or buffer."""
        if self.backend == "compute":
            return min(self.buffer_bytes, 2**31 - 1) // 16
        return (1 << self.texture_size.bit_length() - 1) ** 2

    @property
    def bindings(self) -> int:
        """The most textures that a pass may read, or buffers that it may read and write."""
        return self.storage_buffers if self.backend == "compute" else self.samplers
