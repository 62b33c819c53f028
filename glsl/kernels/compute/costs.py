"""An estimate of the time that a kernel takes on the compute path, in a processor's cycles.

It knows a product's sizes and the number of processors, and nothing about any model. Its costs were fitted to 2,400
timings on an H200 and an H100; `python -m benchmarks.fit_costs` measures and fits them again. The matrix units' came
from 83 problems on an H200, with `--backend vulkan --only split_matrix half_matrix --seed 1 --largest 1e11`.
"""

from __future__ import annotations

from math import hypot
from typing import Literal, NamedTuple

from texelrt.glsl.ir.sizes import ceil_div
from texelrt.glsl.kernels.compute.gemm_blocking import Blocking, KernelWork
from texelrt.glsl.kernels.compute.gemm_matrix import Fragments, Tiles
from texelrt.glsl.kernels.compute.winograd import Strips
from texelrt.glsl.kernels.product import ConvProduct, Product
from texelrt.glsl.target import Target

# What one processor has. These are assumed, not fitted.
_LANES = 128  # invocations that it advances in a cycle
_REGISTERS = 65536  # of 32 bits, divided among its resident work groups
_SHARED_BYTES = {"opengl": 65536, "vulkan": 102400}  # divided likewise; Vulkan's compute queue gets more
_MOST_RESIDENT_GROUPS = 32  # however little they need

Family = Literal["direct", "shared", "winograd", "half_winograd", "split_matrix", "half_matrix"]
Candidate = Blocking | Strips | Fragments


class Costs(NamedTuple):
    """Of one family of kernels. The first four are the cycles to issue one of what `KernelWork` counts."""

    multiply_add: float
    read: float  # of shared memory, or in the direct kernel of a cache line
    load: float  # of a texel from a buffer, with its address and its staging
    result: float  # a texel's epilogue and store
    round_latency: float  # cycles that a work group waits in each round of its sum
    start_latency: float  # cycles that it waits once, for its first loads
    exposed: float  # the multiple of a lone work group's issue time that nothing overlaps


class CostModel(NamedTuple):
    direct: Costs  # gemm_direct
    shared: Costs  # gemm_shared
    winograd: Costs  # in 32-bit arithmetic
    half_winograd: Costs  # in 16-bit arithmetic
    split_matrix: Costs  # gemm_matrix, on operands in two parts
    half_matrix: Costs  # on halves
    half_rate: float  # the time of a 16-bit multiply-add over a 32-bit one's; the direct kernel has none


FITTED = CostModel(
    direct=Costs(multiply_add=2.1, read=2.3, load=3.6, result=12, round_latency=550, start_latency=0, exposed=0.16),
    shared=Costs(multiply_add=1.04, read=3.6, load=44, result=83, round_latency=0, start_latency=750, exposed=0.88),
    winograd=Costs(
        multiply_add=1.2, read=2.8, load=53, result=170, round_latency=220, start_latency=3100, exposed=0.93
    ),
    half_winograd=Costs(
        multiply_add=1.6, read=1, load=39, result=100, round_latency=520, start_latency=2000, exposed=1.5
    ),
    split_matrix=Costs(
        multiply_add=6.4, read=5.66, load=78.8, result=110, round_latency=0, start_latency=3810, exposed=1.5
    ),
    half_matrix=Costs(
        multiply_add=4.79, read=13.5, load=25.3, result=120, round_latency=184, start_latency=2550, exposed=0.928
    ),
    half_rate=0.55,
)


class Job(NamedTuple):
    """All that the estimate knows of one kernel on one product."""

    family: Family
    work: KernelWork
    half: bool  # whether it multiplies in 16 bits
    processors: int
    shared_bytes: int  # of each


def job(candidate: Candidate, product: Product, target: Target) -> Job:
    half, device = target.computes_half, (target.processors, _SHARED_BYTES[target.dialect])
    if isinstance(candidate, Strips):
        assert isinstance(product, ConvProduct)
        return Job("half_winograd" if half else "winograd", candidate.work(product, half), half, *device)
    if isinstance(candidate, Fragments):
        tiles = Tiles.of(candidate, target)
        assert tiles is not None
        return Job("half_matrix" if candidate.half else "split_matrix", tiles.work(product.sizes), False, *device)
    if candidate.depth:
        return Job("shared", candidate.work(product.sizes), half, *device)
    return Job("direct", candidate.work(product.sizes), False, *device)


def cycles(job: Job, model: CostModel = FITTED) -> float:
    """The time to issue every instruction, and the time spent waiting with too little to overlap, blended."""
    work = job.work
    costs: Costs = getattr(model, job.family)
    rate = model.half_rate if job.half else 1
    each_round = rate * costs.multiply_add * work.multiply_adds + costs.read * work.reads + costs.load * work.loads
    each = work.rounds * each_round + costs.result * work.results
    by_registers, by_shared = _REGISTERS // (work.registers * work.invocations), job.shared_bytes // max(work.shared, 1)
    resident = max(1, min(by_registers, by_shared, _MOST_RESIDENT_GROUPS))
    groups = ceil_div(work.groups, job.processors)
    alone = work.rounds * costs.round_latency + costs.start_latency + costs.exposed * each
    return hypot(groups * work.invocations / _LANES * each, ceil_div(groups, resident) * alone)
