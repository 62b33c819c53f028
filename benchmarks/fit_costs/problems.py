"""A seeded spread of products and convolutions, each as the cost model sees it and as a model to time."""

from math import exp, log, prod
from typing import NamedTuple

import numpy as np
import onnx

from texelrt.glsl.kernels.product import ConvProduct, MatrixProduct
from texelrt.glsl.kernels.window import Window
from texelrt.models.builder import FloatArray, GraphBuilder, he_normal

LEAST_LARGEST_FLOPS = 1e5  # below this, hardly any draw would be small enough
_FLOPS_SPAN = 2e4  # from the smallest problem to the largest
# A worker holds these once for every candidate.
_MOST_ACTIVATIONS, _MOST_WEIGHTS = 2**24, 2**22
_WIDTHS = (3, 10, 16, 24, 32, 48, 64, 96, 128, 160, 192, 256, 384, 512, 768, 1000, 1024, 1536, 2048, 3072, 4096)
_KERNELS_AND_STRIDES = ((3, 1),) * 6 + ((1, 1),) * 3 + ((3, 2), (1, 2), (5, 1), (7, 2))


class Matrix(NamedTuple):
    rows: int
    inputs: int
    outputs: int

    @property
    def shape(self) -> tuple[int, ...]:
        return self.rows, self.inputs

    def product(self) -> MatrixProduct:
        return MatrixProduct(self.shape, (self.inputs, self.outputs))


class Convolution(NamedTuple):
    batch: int
    inputs: int
    height: int
    width: int
    outputs: int
    kernel: int
    stride: int

    @property
    def shape(self) -> tuple[int, ...]:
        return self.batch, self.inputs, self.height, self.width

    def product(self) -> ConvProduct:
        output = tuple((side - 1) // self.stride + 1 for side in (self.height, self.width))
        window = Window((self.kernel,) * 2, (self.stride,) * 2, (1, 1), (self.kernel // 2,) * 2, output)
        return ConvProduct(self.shape, self.outputs, 1, window)


Problem = Matrix | Convolution


def draw(rng: np.random.Generator, largest_flops: float) -> Problem:
    """One in three is a matrix product. Most keep their width within a factor of four, as most layers do."""
    is_matrix, is_lopsided = rng.random() < 1 / 3, rng.random() < 1 / 4

    def size(least: int, most: int) -> int:
        return round(exp(rng.uniform(log(least), log(most))))

    while True:
        inputs, outputs = map(int, rng.choice(_WIDTHS, 2))
        if not (is_lopsided or 1 / 4 <= inputs / outputs <= 4):
            continue
        problem: Problem
        if is_matrix:
            problem = Matrix(size(1, 16384), inputs, outputs)
        else:
            batch, height = size(1, 32) if rng.random() < 0.4 else 1, size(4, 720)
            kernel, stride = _KERNELS_AND_STRIDES[rng.integers(len(_KERNELS_AND_STRIDES))]
            problem = Convolution(batch, inputs, height, size(height, 2 * height), outputs, kernel, stride)
        product = problem.product()
        if (
            largest_flops / _FLOPS_SPAN <= product.sizes.flops <= largest_flops
            and max(prod(problem.shape), prod(product.shape)) <= _MOST_ACTIVATIONS
            and product.sizes.taps * inputs * outputs <= _MOST_WEIGHTS
        ):
            return problem


def model_and_feeds(problem: Problem) -> tuple[onnx.ModelProto, dict[str, FloatArray]]:
    """A layer with its bias and Relu, between a pass that makes its input and two that reduce its result.

    So the kernel reads and writes the layouts that it has inside a network, and little crosses to the host.
    """
    rng, graph = np.random.default_rng(0), GraphBuilder("layer")
    positions = (problem.shape[0], 1, *problem.shape[2:])
    phases = rng.standard_normal((problem.inputs, *[1] * (len(positions) - 2)), np.float32)
    x = graph.node("Tanh", graph.node("Add", graph.input("x", positions), graph.constant("phases", phases)))
    window = (problem.kernel,) * 2 if isinstance(problem, Convolution) else ()
    weights = {
        "layer.weight": he_normal(rng, (problem.outputs, problem.inputs, *window)),
        "layer.bias": rng.standard_normal(problem.outputs, np.float32),
    }
    if isinstance(problem, Convolution):
        y = graph.conv(x, weights, "layer", problem.stride)
    else:
        y = graph.dense(x, weights, "layer")
    y = graph.node("Relu", y)
    # With one reader, the bias and the Relu would fuse into that and not into the kernel.
    graph.node("Add", graph.node("ReduceMax", y, keepdims=0), graph.node("ReduceMin", y, keepdims=0))
    return graph.finish("y", []), {"x": rng.standard_normal(positions, np.float32)}
