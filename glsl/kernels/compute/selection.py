"""Which kernel, with which parameters, computes a product on the compute path.

The default is the candidate with the least time by the estimate in costs.py.
"""

from __future__ import annotations

from dataclasses import replace
from functools import lru_cache

import numpy as np

from texelrt.glsl.ir.tensor import Tensor, kernel_result
from texelrt.glsl.ir.tracing import current
from texelrt.glsl.kernels.compute import costs, gemm_matrix, gemv, winograd
from texelrt.glsl.kernels.compute.arithmetic import staged
from texelrt.glsl.kernels.compute.costs import Candidate
from texelrt.glsl.kernels.compute.gemm import Gemm, GemmKernel
from texelrt.glsl.kernels.compute.gemm_blocking import Blocking
from texelrt.glsl.kernels.compute.gemm_matrix import Fragments, MatrixGemm, Tiles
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
def candidates(
    product: Product, target: Target, plain_weights: bool, fits_halves: bool = True
) -> tuple[Candidate, ...]:
    """Those that fit the device, the most promising first. Weights are plain if they can be transformed beforehand."""
    sizes, fitting = product.sizes, list[Candidate]()
    for blocking in (*(_IMAGE_BLOCKINGS if sizes.rows_adjacent else _MATRIX_BLOCKINGS), *_SHARED_BLOCKINGS):
        if blocking.shared_bytes <= target.shared_bytes:
            fitting.append(blocking)
    if isinstance(product, ConvProduct) and plain_weights and winograd.applies(product):
        offered = _STRIPS + (_HALF_STRIPS if target.half else _SINGLE_STRIPS) + _PAIRED_STRIPS * target.computes_half
        for strips in (each.suited_to(product) for each in offered):
            if strips.shared_bytes(target.computes_half) <= target.shared_bytes:
                fitting.append(strips)
    fitting += gemm_matrix.candidates(product, target, target.half and fits_halves)
    ranked = sorted(dict.fromkeys(fitting), key=lambda each: costs.cycles(costs.job(each, product, target)))
    unsplit = next(each for each in ranked if not isinstance(each, Fragments) or each.half)
    if isinstance(unsplit, Strips):  # split operands gain little on it, and their errors add up in a deep network
        ranked = [unsplit, *(each for each in ranked if each is not unsplit)]
    return (_SOFTWARE_BLOCKINGS[sizes.rows > 2], *ranked) if target.software else tuple(ranked)


def multiply(product: Product, a: Tensor, b: Tensor) -> Tensor:
    trace, plain_weights = current(), b.constant and not b.is_packed
    target = trace.target
    # A product of two activations, such as a Gram matrix, may be of any size, unless the model has it in 16 bits.
    fits_halves = b.constant or a.dtype == b.dtype == np.float16
    ranked = candidates(product.typical(), target, plain_weights, fits_halves)
    streaming = gemv.candidates(product, b, target)
    offered: list[Candidate | Streaming] = [*ranked, *streaming] if target.software else [*streaming, *ranked]
    chosen = trace.choose(product.problem, lambda: offered, offered[0])
    if isinstance(chosen, Streaming):
        assert isinstance(product, MatrixProduct)
        return gemv.multiply(product, a, b, chosen)
    if isinstance(chosen, Fragments):
        tiles, half = Tiles.of(chosen, target), chosen.half
        assert tiles is not None
        result = kernel_result(MatrixGemm(product, b.constant, tiles), (a, b), product.shape, a.dtype)
    elif isinstance(chosen, Strips):
        assert isinstance(product, ConvProduct)
        result, half = winograd.multiply(product, a, b, chosen), target.computes_half
    else:
        half = target.computes_half and plain_weights and chosen.depth > 0
        kernel = Gemm(product, b.constant, chosen, half)
        result = kernel_result(kernel, (a, staged(b) if half else b), product.shape, a.dtype)
    if half:  # its readers, which are not traced yet, may turn out to need 32 bits
        result.in_single = _in_single(product, b.constant, chosen, target), (a, b)
    return result


def _in_single(product: Product, constant_b: bool, chosen: Candidate, target: Target) -> GemmKernel:
    """What takes the place of a kernel on halves."""
    ranked = candidates(product.typical(), replace(target, half=False), plain_weights=False)
    best = chosen if isinstance(chosen, Blocking) else ranked[0]
    if isinstance(best, Blocking):
        return Gemm(product, constant_b, best)
    assert isinstance(best, Fragments)
    tiles = Tiles.of(best, target)
    assert tiles is not None
    return MatrixGemm(product, constant_b, tiles)
