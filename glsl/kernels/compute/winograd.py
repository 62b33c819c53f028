"""3×3 convolution by Winograd's minimal filtering down the columns of the image.

F(4, 3) makes four outputs of a column from six products instead of twelve. Along a row the three taps stay direct, so
an invocation still uses each loaded pixel three times; staging a transform of both axes would leave it waiting on
memory. With `paired`, it applies F(2, 3) to the row in its own registers, for four products instead of six.
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from math import prod
from typing import NamedTuple

import numpy as np

from texelrt.glsl.codegen.layout import quads
from texelrt.glsl.codegen.shader import Shader
from texelrt.glsl.codegen.source import Kernel
from texelrt.glsl.ir import views
from texelrt.glsl.ir.algebra import inside, select
from texelrt.glsl.ir.expr import Expr
from texelrt.glsl.ir.kinds import Array
from texelrt.glsl.ir.sizes import ceil_div
from texelrt.glsl.ir.tensor import Tensor, compute, constant, kernel_result
from texelrt.glsl.kernels.compute.arithmetic import staged
from texelrt.glsl.kernels.compute.gemm_blocking import KernelWork, registers_for
from texelrt.glsl.kernels.product import ConvProduct
from texelrt.glsl.kernels.product_kernel import ProductKernel

# The points besides 0 and ∞, each with both signs. F(4, 3)'s halve the rounding error of the usual 1 and 2.
_POINTS = {4: (0.625, 1.5), 6: (1.0, 2.0, 0.5)}
_MOST_HALF_TERMS = 240  # a longer sum is made in blocks, which are added in 32 bits
_PAIR_TRANSFORM = np.array([[1, 0, 0], [0.5, 0.5, 0.5], [0.5, -0.5, 0.5], [0, 0, 1]])


def _weight_transform(height: int) -> Array:
    """How three taps become a factor at each point. winograd.glsl has the other two transforms."""
    points = [0.0, *(sign * point for point in _POINTS[height] for sign in (1, -1))]
    rows = [np.array([1, at, at * at]) / prod(at - other for other in points if other != at) for at in points]
    return np.array([np.abs(rows[0]), *rows[1:], [0, 0, 1]])


class Strips(NamedTuple):
    """A strip is `height` by `width` outputs. An invocation sums one point of one strip."""

    height: int
    width: int
    texels_each: int
    strip_lanes: int
    texel_lanes: int
    depth: int  # texels of input channels staged at a time
    paired: bool = False  # whether F(2, 3) runs along the rows as well

    def __repr__(self) -> str:
        """Its name in tuning files, some of which are older than `paired`."""
        fields = [f"{name}={value}" for name, value in self._asdict().items() if value is not False]
        return f"Strips({', '.join(fields)})"

    def __str__(self) -> str:
        return "F{}x{}x{}/{}x{}/{}".format(*self) + " paired" * self.paired

    @property
    def taps(self) -> int:
        return 3 + self.paired

    @property
    def running(self) -> int:
        """The sums that an invocation keeps for each texel of output channels. A pair of columns has four."""
        return 2 * self.width if self.paired else self.width

    @property
    def terms(self) -> int:
        """What a texel of input channels adds to each of those sums."""
        return 4 if self.paired else 12

    @property
    def points(self) -> int:
        return self.height + 2

    @property
    def texels(self) -> int:
        return self.texels_each * self.texel_lanes

    @property
    def invocations(self) -> int:
        return self.points * self.strip_lanes * self.texel_lanes

    @property
    def staged_texels(self) -> tuple[int, int]:
        """Of the image and of the weights."""
        rounds = self.depth * self.points
        return rounds * self.strip_lanes * (self.width + 2 | 1), rounds * 4 * self.taps * self.texels

    def shared_bytes(self, half: bool) -> int:
        staging, results = sum(self.staged_texels), self.invocations * 5
        return max(staging * (8 if half else 16), 16 * results)

    @property
    def loads(self) -> tuple[int, int]:
        """The columns of the image and the texels of weights that an invocation stages in each round."""
        columns = self.depth * self.strip_lanes * (self.width + 2)
        return ceil_div(columns, self.invocations), ceil_div(self.staged_texels[1], self.invocations)

    def suited_to(self, product: ConvProduct) -> Strips:
        """One column narrower, if as few strips then cover a row."""
        narrower = self._replace(width=self.width - 1)
        return narrower if not self.paired and narrower.strips(product) == self.strips(product) else self

    def work(self, product: ConvProduct, half: bool) -> KernelWork:
        depth, sums = quads(product.image[1]), self.width * self.texels_each
        rounds, loads = ceil_div(depth, self.depth), self.points * self.loads[0] + self.loads[1]
        reads = self.depth * (self.width + 2 + 4 * self.taps * self.texels_each)
        running = self.running * self.texels_each
        size = prod(self.tiles(product)), self.invocations, rounds
        needs = registers_for(running // 2 if half else running, loads), self.shared_bytes(half)
        # Invocations that have no column of the image to stage skip its transform.
        staging = self.loads[1] + self.depth * (self.width + 2) / self.texel_lanes
        return KernelWork(*size, 4 * running * self.terms * depth / rounds, reads, staging, sums, *needs)

    def strips(self, product: ConvProduct) -> tuple[int, int]:
        """Down and across one image."""
        height, width = product.window.output
        return ceil_div(height, self.height), ceil_div(width, self.width)

    def tiles(self, product: ConvProduct) -> tuple[int, int]:
        down, across = self.strips(product)
        return ceil_div(product.image[0] * down * across, self.strip_lanes), ceil_div(
            quads(product.channels), self.texels
        )


def applies(product: ConvProduct) -> bool:
    window = product.window
    return (
        product.groups == 1
        and not product.exact
        and window.kernel == (3, 3)
        and window.strides == window.dilations == (1, 1)
    )


@dataclass(frozen=True)
class Winograd(ProductKernel):
    """The weights are [point, tap along the row, input channel, output channel]."""

    product: ConvProduct
    strips: Strips

    @property
    def input_axes(self) -> tuple[int | None, ...]:
        return 1, 3

    @property
    def output_axis(self) -> int:
        return 1

    def render(self, shader: Shader, inputs: Sequence[Tensor]) -> Kernel:
        (x, weights), product, strips = inputs, self.product, self.strips
        batch, channels = product.image[:2]
        (height, width), (down, across) = product.window.output, strips.strips(product)
        strip_tiles, texel_tiles = strips.tiles(product)
        depth, texels = quads(channels), quads(product.channels)

        def masked(channel: Expr, value: Expr, wanted: Expr | bool = True) -> Expr:
            return select(shader.lowering.below(channel, channels) & wanted, value, 0.0)

        def load_x(image: Expr, quad: Expr, row: Expr, column: Expr) -> list[Expr]:
            source = [at - before for at, before in zip((row, column), product.window.before)]
            within = inside(source, x.shape[2:])
            return [masked(quad * 4 + lane, x[(image, quad * 4 + lane, *source)], within) for lane in range(4)]

        def load_weight(point: Expr, tap: Expr, channel: Expr, texel: Expr) -> list[Expr]:
            return [weights[point, tap, channel, texel * 4 + lane] for lane in range(4)]

        half = shader.target.computes_half
        shader.use_half_arithmetic(half)
        block = _MOST_HALF_TERMS // strips.terms
        shader.constants(BLOCK_QUADS=block if half and depth > block else 0)
        shader.sizes(IMAGES=batch, HEIGHT=height, WIDTH=width, DOWN=down, ACROSS=across, QUADS=depth, TEXELS=texels)
        shader.sizes(STRIP_TILES=strip_tiles, TEXEL_TILES=texel_tiles)
        shader.constants(
            STRIP_HEIGHT=strips.height,
            STRIP_WIDTH=strips.width,
            STRIP_QUADS=quads(strips.width),
            SPAN=strips.width + 2,
            POINTS=strips.points,
            TAPS=strips.taps,
            PAIRED=strips.paired,
            RUNNING=strips.running,
            TEXELS_EACH=strips.texels_each,
            STRIP_LANES=strips.strip_lanes,
            TEXEL_LANES=strips.texel_lanes,
            DEPTH=strips.depth,
            GROUP=strips.invocations,
            X_LOADS=strips.loads[0],
            WEIGHT_LOADS=strips.loads[1],
            STAGED_X=strips.staged_texels[0],
            SHARED=strips.shared_bytes(half) // (8 if half else 16),
        )
        region = {"row": down * strips.height + 2, "column": across * strips.width + 2}
        shader.accessor("load_x", {"image": batch, "quad": depth, **region}, load_x)
        factor = {"point": strips.points, "tap": strips.taps}
        shader.accessor("load_weight", {**factor, "k": 4 * depth, "texel": texels}, load_weight)
        shader.epilogue({"image": batch, "texel": texels, "y": height, "x": width}, lambda *position: position)
        return Kernel(
            (
                shader.source(
                    shader.template("kernels/compute/arithmetic") + shader.template("kernels/compute/winograd")
                ),
            ),
            strip_tiles * texel_tiles,
            name=f"winograd {strips}",
        )


def _transformed(weights: Tensor, axis: int, matrix: Array) -> Tensor:
    factors = constant(matrix, np.float32)

    def element(*at: Expr) -> Expr:
        first, second, third = (factors[at[axis], tap] * weights[views.replace(at, axis, tap)] for tap in range(3))
        return first + second + third

    return compute(views.replace(weights.shape, axis, len(matrix)), np.float32, element)


def multiply(product: ConvProduct, x: Tensor, weights: Tensor, strips: Strips) -> Tensor:
    """`weights` are as a `ConvProduct` has them."""
    window = views.reshape(weights, (3, 3, *weights.shape[2:]))
    prepared = _transformed(window, 0, _weight_transform(strips.height))
    if strips.paired:
        prepared = _transformed(prepared, 1, _PAIR_TRANSFORM)
    return kernel_result(Winograd(product, strips), (x, staged(prepared)), product.shape, x.dtype)
