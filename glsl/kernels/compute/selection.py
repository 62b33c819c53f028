"""Which kernel, with which parameters, computes a product on the compute path.

The default is the candidate with the least time by the estimate in costs.py.
"""

from __future__ import annotations

from functools import lru_cache

from texelrt.glsl.ir.tensor import Tensor, kernel_result
from texelrt.glsl.ir.tracing import current
from texelrt.glsl.kernels.compute import costs, gemv, winograd
from texelrt.glsl.kernels.compute.arithmetic import staged
from texelrt.glsl.kernels.compute.gemm import Gemm
from texelrt.glsl.kernels.compute.gemm_blocking import Blocking
from texelrt.glsl.kernels.compute.gemv import Streaming
from texelrt.glsl.kernels.compute.winograd import Strips
from texelrt.glsl.kernels.product import ConvProduct, MatrixProduct, Product
from texelrt.glsl.target import Target

_MATRIX_BLOCKINGS = (
    Blocking(4, 1, 1, 8, 32),
    Blocking(4, 2, 8, 8, 2, 4),
    Blocking(1, 1, 1, 2, 128),
    Blocking(4, 1, 1, 4, 32),
    Blocking(8, 2, 16, 16, 1, 2),
    Blocking(16, 2, 8, 16, 1, 2),
    Blocking(4, 1, 16, 8, 1, 4),
)
_IMAGE_BLOCKINGS = (
    Blocking(2, 1, 8, 4, 8),
    Blocking(4, 1, 16, 8, 1, 4),
    Blocking(4, 1, 4, 2, 32),
    Blocking(4, 2, 4, 4, 16),
    Blocking(4, 2, 8, 8, 2, 4),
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


@lru_cache(maxsize=1024)
def candidates(product: Product, target: Target, constant_b: bool) -> tuple[Blocking | Strips, ...]:
    """Those that fit the device, the most promising first."""
    sizes, fitting = product.sizes, list[Blocking | Strips]()
    for blocking in (*(_IMAGE_BLOCKINGS if sizes.rows_adjacent else _MATRIX_BLOCKINGS), *_SHARED_BLOCKINGS):
        if blocking.shared_bytes <= target.shared_bytes:
            fitting.append(blocking)
    if isinstance(product, ConvProduct) and constant_b and winograd.applies(product):
        offered = _STRIPS + (_HALF_STRIPS if target.half else _SINGLE_STRIPS) + _PAIRED_STRIPS * target.computes_half
        for strips in (each.suited_to(product) for each in offered):
            if strips.shared_bytes(target.computes_half) <= target.shared_bytes:
                fitting.append(strips)
    ranked = sorted(dict.fromkeys(fitting), key=lambda each: costs.cycles(costs.job(each, product, target)))
    return (_SOFTWARE_BLOCKINGS[sizes.rows > 2], *ranked) if target.software else tuple(ranked)


def multiply(product: Product, a: Tensor, b: Tensor) -> Tensor:
    trace = current()
    ranked = candidates(product.typical(), trace.target, b.constant and not b.is_packed)
    streaming = gemv.candidates(product, b, trace.target)
    offered: list[Blocking | Strips | Streaming] = (
        [*ranked, *streaming] if trace.target.software else [*streaming, *ranked]
    )
    chosen = trace.choose(product.problem, lambda: offered, offered[0])
    if isinstance(chosen, Streaming):
        assert isinstance(product, MatrixProduct)
        return gemv.multiply(product, a, b, chosen)
    half = (
        trace.target.computes_half
        and b.constant
        and not b.is_packed
        and (isinstance(chosen, Strips) or chosen.depth > 0)
    )
    if isinstance(chosen, Strips):
        assert isinstance(product, ConvProduct)
        result = winograd.multiply(product, a, b, chosen)
    else:
        kernel = Gemm(product, chosen, b.constant, half)
        result = kernel_result(kernel, (a, staged(b) if half else b), product.shape, a.dtype)
    if half:  # its readers, which are not traced yet, may turn out to need 32 bits
        blocking = next(each for each in (chosen, *ranked) if isinstance(each, Blocking))
        result.in_single = Gemm(product, blocking, True), (a, b)
    return result
