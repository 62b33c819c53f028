"""Which kernel, with which parameters, computes a product on the compute path."""

from __future__ import annotations

from texelrt.glsl.kernels import winograd
from texelrt.glsl.kernels.arithmetic import staged
from texelrt.glsl.kernels.gemm import Gemm
from texelrt.glsl.kernels.product import ConvProduct, Product
from texelrt.glsl.kernels.tilings import default_tiling, tilings
from texelrt.glsl.tensor import Tensor, tuned
from texelrt.glsl.tracing import current


def multiply(product: Product, a: Tensor, b: Tensor) -> Tensor:
    trace, sizes = current(), product.sizes
    default = default_tiling(sizes, trace.target, trace.shapes_vary)
    chosen = trace.choose(product.problem, lambda: tilings(sizes, trace.target), default)
    if isinstance(chosen, winograd.Strips):
        assert isinstance(product, ConvProduct)
        return winograd.multiply(product, a, b, chosen)
    half = trace.target.computes_half and b.constant and chosen.depth > 0
    return tuned(Gemm(product, chosen, b.constant, half), (a, staged(b) if half else b), product.shape, a.dtype)
