"""A few lines of bookkeeping for writing an ONNX graph node by node."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import onnx
from numpy.typing import NDArray
from onnx import helper, numpy_helper

FloatArray = NDArray[np.float32]
Weights = Mapping[str, FloatArray]
Shape = Sequence[int | str]

# Old enough for every runtime that the models are compared with.
OPSET = 17
IR_VERSION = 8


class GraphBuilder:
    """Collects a graph whose outputs are float32. Each method returns the name of the value that it adds."""

    def __init__(self, name: str) -> None:
        self._graph = onnx.GraphProto(name=name)

    def input(self, name: str, shape: Shape, element_type: int = onnx.TensorProto.FLOAT) -> str:
        self._graph.input.append(helper.make_tensor_value_info(name, element_type, shape))
        return name

    def constant(self, name: str, value: NDArray[Any]) -> str:
        self._graph.initializer.append(numpy_helper.from_array(value, name))
        return name

    def node(self, op_type: str, *inputs: str | float | list[int], **attributes: Any) -> str:
        """An input that is a number becomes a float32 constant, and one that is a list an int64 constant."""
        name = f"{op_type.lower()}_{len(self._graph.node)}"
        names = [self._named(value, f"{name}_input_{position}") for position, value in enumerate(inputs)]
        self._graph.node.append(helper.make_node(op_type, names, [name], name=name, **attributes))
        return name

    def conv(self, x: str, weights: Weights, layer: str, stride: int = 1) -> str:
        """A square convolution, padded to keep its size at stride 1, by `<layer>.weight` and any `<layer>.bias`."""
        size = weights[f"{layer}.weight"].shape[-1]
        parameters = self._parameters(weights, layer)
        return self.node("Conv", x, *parameters, kernel_shape=[size] * 2, pads=[size // 2] * 4, strides=[stride] * 2)

    def dense(self, x: str, weights: Weights, layer: str) -> str:
        """A fully connected layer whose weight is [outputs, inputs], as PyTorch stores it."""
        return self.node("Gemm", x, *self._parameters(weights, layer), transB=1)

    def max_pool(self, x: str, size: int = 2, padding: int = 0) -> str:
        """A maximum that halves the height and the width."""
        return self.node("MaxPool", x, kernel_shape=[size] * 2, pads=[padding] * 4, strides=[2, 2])

    def output(self, name: str, shape: Shape) -> str:
        """Makes the last node's value an output."""
        self._graph.node[-1].output[0] = name
        self._graph.output.append(helper.make_tensor_value_info(name, onnx.TensorProto.FLOAT, shape))
        return name

    def finish(self, output: str, shape: Shape) -> onnx.ModelProto:
        """The model, with the last node's value as its last output."""
        self.output(output, shape)
        opsets = [helper.make_opsetid("", OPSET)]
        return helper.make_model(self._graph, opset_imports=opsets, ir_version=IR_VERSION, producer_name="texelrt")

    def _named(self, value: str | float | list[int], name: str) -> str:
        if isinstance(value, str):
            return value
        return self.constant(name, np.array(value, np.int64 if isinstance(value, list) else np.float32))

    def _parameters(self, weights: Weights, layer: str) -> list[str]:
        names = (f"{layer}.weight", f"{layer}.bias")
        return [self.constant(name, weights[name]) for name in names if name in weights]


def he_normal(rng: np.random.Generator, shape: Sequence[int]) -> FloatArray:
    """Random [outputs, inputs, ...] weights under which a layer and its Relu keep the scale of their input."""
    return rng.standard_normal(shape, dtype=np.float32) * np.float32(np.sqrt(2 / np.prod(shape[1:])))


def uniform(rng: np.random.Generator, low: float, high: float, count: int) -> FloatArray:
    return rng.uniform(low, high, count).astype(np.float32)
