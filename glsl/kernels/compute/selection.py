"""Which kernel, with which parameters, computes a product on the compute path.

The default is the candidate with the least estimated time. The estimate knows the product's sizes and the number of
processors, and nothing about any model. Its costs, in cycles, were fitted to 2,400 timings on an H200 and an H100.
"""

from __future__ import annotations

from functools import lru_cache
from math import hypot
from typing import NamedTuple

from texelrt.glsl.ir.sizes import ceil_div
from texelrt.glsl.ir.tensor import Tensor, kernel_result
from texelrt.glsl.ir.tracing import current
from texelrt.glsl.kernels.compute import winograd
from texelrt.glsl.kernels.compute.arithmetic import staged
from texelrt.glsl.kernels.compute.gemm import Gemm
from texelrt.glsl.kernels.compute.gemm_blocking import Blocking, KernelWork
from texelrt.glsl.kernels.compute.winograd import Strips
from texelrt.glsl.kernels.product import ConvProduct, Product
from texelrt.glsl.target import Target

# Where shapes vary, only the steady ones are defaults, so that a few programs serve every size.
_STEADY_MATRIX_BLOCKINGS = (Blocking(4, 1, 1, 8, 32), Blocking(4, 2, 8, 8, 2, 4))
_STEADY_IMAGE_BLOCKINGS = (Blocking(2, 1, 8, 4, 8), Blocking(4, 1, 16, 8, 1, 4))
_MATRIX_BLOCKINGS = (
    *_STEADY_MATRIX_BLOCKINGS,
    Blocking(1, 1, 1, 2, 128),
    Blocking(4, 1, 1, 4, 32),
    Blocking(8, 2, 16, 16, 1, 2),
    Blocking(16, 2, 8, 16, 1, 2),
    _STEADY_IMAGE_BLOCKINGS[1],
)
_IMAGE_BLOCKINGS = (
    *_STEADY_IMAGE_BLOCKINGS,
    Blocking(4, 1, 4, 2, 32),
    Blocking(4, 2, 4, 4, 16),
    _STEADY_MATRIX_BLOCKINGS[1],
)
_SHARED_BLOCKINGS = (
    Blocking(4, 1, 4, 4, 16, 32),
    Blocking(4, 1, 8, 4, 8, 16),
    Blocking(8, 1, 4, 8, 8, 16),
    Blocking(4, 2, 8, 8, 4, 8),
    Blocking(8, 2, 4, 8, 8, 8),
    Blocking(8, 1, 16, 8, 1, 4),
    Blocking(8, 2, 16, 8, 1, 2),
)
_STRIPS = (Strips(4, 8, 2, 8, 4, 1), Strips(4, 8, 1, 4, 4, 2), Strips(4, 8, 1, 8, 4, 2))
_SINGLE_STRIPS = (
    Strips(6, 8, 1, 8, 4, 2),
    Strips(6, 8, 1, 16, 1, 1),
    Strips(6, 8, 2, 8, 2, 1),
    Strips(6, 8, 2, 8, 4, 1),
    Strips(4, 8, 2, 8, 8, 1),
    Strips(6, 8, 2, 8, 4, 2),
)
_HALF_STRIPS = (Strips(4, 8, 1, 16, 1, 1), Strips(4, 8, 2, 8, 4, 2))  # in 16 bits, F(6, 3) is off by 1% in each layer
# These hold twice the sums, which pays only where two share a register.
_PAIRED_STRIPS = (
    Strips(4, 8, 1, 8, 4, 2, paired=True),
    Strips(4, 8, 2, 16, 2, 1, paired=True),
    Strips(4, 8, 2, 16, 4, 2, paired=True),
)
# A software renderer pays dearly for barriers, and for compiling long loops.
_SOFTWARE_BLOCKINGS = (Blocking(1, 1, 1, 16, 1), Blocking(4, 1, 8, 2, 1))

_REGISTERS = _SHARED_BYTES = 65536  # of one processor


class _Costs(NamedTuple):
    multiply_add: float
    read: float
    load: float
    result: float
    round_latency: float
    start_latency: float
    exposed: float  # the part of a lone work group's work that nothing overlaps


_DIRECT = _Costs(2.1, 2.3, 3.6, 12, 550, 0, 0.16)
_SHARED = _Costs(1.04, 3.6, 44, 83, 0, 750, 0.88)
_WINOGRAD = _Costs(1.2, 2.8, 53, 170, 220, 3100, 0.93)
_HALF_WINOGRAD = _Costs(1.6, 1, 39, 100, 520, 2000, 1.5)


def _cycles(work: KernelWork, costs: _Costs, target: Target) -> float:
    """The time to issue every instruction, and the time spent waiting with too little to overlap, blended."""
    rate = 0.55 if target.computes_half and costs is not _DIRECT else 1
    each_round = rate * costs.multiply_add * work.multiply_adds + costs.read * work.reads + costs.load * work.loads
    each = work.rounds * each_round + costs.result * work.results
    resident = max(1, min(_REGISTERS // (work.registers * work.invocations), _SHARED_BYTES // max(work.shared, 2048)))
    groups = ceil_div(work.groups, target.processors)
    alone = work.rounds * costs.round_latency + costs.start_latency + costs.exposed * each
    return hypot(groups * work.invocations / 128 * each, ceil_div(groups, resident) * alone)


@lru_cache(maxsize=1024)
def candidates(product: Product, target: Target, constant_b: bool) -> tuple[Blocking | Strips, ...]:
    """Those that fit the device, the most promising first."""
    sizes, estimates = product.sizes, dict[Blocking | Strips, float]()
    for blocking in (*(_IMAGE_BLOCKINGS if sizes.rows_adjacent else _MATRIX_BLOCKINGS), *_SHARED_BLOCKINGS):
        if blocking.shared_bytes <= target.shared_bytes:
            estimates[blocking] = _cycles(blocking.work(sizes), _SHARED if blocking.depth else _DIRECT, target)
    if isinstance(product, ConvProduct) and constant_b and winograd.applies(product):
        offered = _STRIPS + (_HALF_STRIPS if target.half else _SINGLE_STRIPS) + _PAIRED_STRIPS * target.computes_half
        for strips in (each.suited_to(product) for each in offered):
            if strips.shared_bytes(target.computes_half) <= target.shared_bytes:
                costs = _HALF_WINOGRAD if target.computes_half else _WINOGRAD
                estimates[strips] = _cycles(strips.work(product, target.computes_half), costs, target)
    ranked = sorted(estimates, key=estimates.__getitem__)
    return (_SOFTWARE_BLOCKINGS[sizes.rows > 2], *ranked) if target.software else tuple(ranked)


def _is_steady(candidate: Blocking | Strips, product: Product) -> bool:
    if isinstance(candidate, Strips):
        return candidate == _STRIPS[0]
    steady = _STEADY_IMAGE_BLOCKINGS if product.sizes.rows_adjacent else _STEADY_MATRIX_BLOCKINGS
    return candidate in steady or candidate in _SOFTWARE_BLOCKINGS


def multiply(product: Product, a: Tensor, b: Tensor) -> Tensor:
    trace = current()
    ranked = candidates(product, trace.target, b.constant)
    default = next(each for each in ranked if not trace.shapes_vary or _is_steady(each, product))
    chosen = trace.choose(product.problem, lambda: ranked, default)
    if isinstance(chosen, Strips):
        assert isinstance(product, ConvProduct)
        return winograd.multiply(product, a, b, chosen)
    half = trace.target.computes_half and b.constant and chosen.depth > 0
    return kernel_result(Gemm(product, chosen, b.constant, half), (a, staged(b) if half else b), product.shape, a.dtype)
