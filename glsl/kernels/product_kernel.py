"""What every tuned kernel of a `Product` takes from it, on either path."""

from __future__ import annotations

from dataclasses import dataclass

from texelrt.glsl.codegen.shader import ShaderKernel
from texelrt.glsl.kernels.product import Product


@dataclass(frozen=True)
class ProductKernel(ShaderKernel):
    product: Product

    @property
    def problem(self) -> str:
        return self.product.problem

    @property
    def output_axis(self) -> int:
        return self.product.axes[2]

    @property
    def flops(self) -> int:
        return self.product.sizes.flops
