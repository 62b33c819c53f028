"""ResNet-18 and ResNet-50 as ONNX graphs, from weights named as timm and torchvision name them.

The graphs take `image`, float32 [batch, 3, 224, 224] normalised by MEAN and STD, and give `logits`.
BatchNormalization stays in the graph: the runtime fuses it into the convolution before it.
"""

import os
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
import onnx

from texelrt.glsl.errors import ModelError
from texelrt.models.builder import FloatArray, GraphBuilder, Weights, he_normal, uniform

INPUT_NAME = "image"
OUTPUT_NAME = "logits"
IMAGE_SIZE = 224
CLASSES = 1000
MEAN = (0.485, 0.456, 0.406)
STD = (0.229, 0.224, 0.225)
PRETRAINED = {18: "timm/resnet18.a1_in1k", 50: "timm/resnet50.a1_in1k"}

_BLOCKS_PER_STAGE = {18: (2, 2, 2, 2), 50: (3, 4, 6, 3)}
_NORM_PARAMETERS = ("weight", "bias", "running_mean", "running_var")


class _ConvNorm(NamedTuple):
    """A convolution and the batch normalisation after it."""

    conv: str
    norm: str
    inputs: int
    outputs: int
    size: int
    stride: int

    @property
    def weight_shape(self) -> tuple[int, ...]:
        return (self.outputs, self.inputs, self.size, self.size)


class _Block(NamedTuple):
    branch: list[_ConvNorm]
    projection: _ConvNorm | None


_STEM = _ConvNorm("conv1", "bn1", inputs=3, outputs=64, size=7, stride=2)


def build(depth: int, weights: Weights) -> onnx.ModelProto:
    """The ResNet of `depth` layers, 18 or 50."""
    blocks = list(_blocks(depth))
    for name, shape in _weight_shapes(blocks):
        if name not in weights or weights[name].shape != shape:
            raise ModelError(f"these are not ResNet-{depth}'s weights: they have no {name} of shape {list(shape)}")
    graph = GraphBuilder(f"resnet{depth}")

    def conv_norm(x: str, layer: _ConvNorm) -> str:
        names = [f"{layer.norm}.{parameter}" for parameter in _NORM_PARAMETERS]
        x = graph.conv(x, weights, layer.conv, layer.stride)
        return graph.node("BatchNormalization", x, *(graph.constant(name, weights[name]) for name in names))

    x = graph.input(INPUT_NAME, ["batch", 3, IMAGE_SIZE, IMAGE_SIZE])
    x = graph.max_pool(graph.node("Relu", conv_norm(x, _STEM)), size=3, padding=1)
    for block in blocks:
        shortcut = conv_norm(x, block.projection) if block.projection else x
        for layer in block.branch[:-1]:
            x = graph.node("Relu", conv_norm(x, layer))
        x = graph.node("Relu", graph.node("Add", conv_norm(x, block.branch[-1]), shortcut))
    graph.dense(graph.node("Flatten", graph.node("GlobalAveragePool", x)), weights, "fc")
    return graph.finish(OUTPUT_NAME, ["batch", CLASSES])


def read_weights(path: str | os.PathLike[str]) -> dict[str, FloatArray]:
    """The tensors of a safetensors file. Needs the `models` extra."""
    from safetensors import SafetensorError
    from safetensors.numpy import load_file

    try:
        return {name: tensor.astype(np.float32) for name, tensor in load_file(path).items()}
    except (OSError, SafetensorError) as error:
        raise ModelError(f"{path}: {error}") from error


def pretrained_weights(depth: int) -> dict[str, FloatArray]:
    """timm's ImageNet weights, from huggingface.co or its local cache. Needs the `models` extra."""
    from huggingface_hub import hf_hub_download

    _check_depth(depth)
    return read_weights(hf_hub_download(PRETRAINED[depth], "model.safetensors"))


def seeded_weights(depth: int, seed: int = 0) -> dict[str, FloatArray]:
    """Random weights under which the activations stay near 1 and no normalisation is the identity."""
    rng = np.random.default_rng(seed)
    blocks = list(_blocks(depth))
    # At full gain every residual sum would double the variance.
    damped = {block.branch[-1] for block in blocks}
    weights = {}
    for layer in _layers(blocks):
        gain = 0.2 if layer in damped else 0.85
        weights[f"{layer.conv}.weight"] = he_normal(rng, layer.weight_shape)
        weights[f"{layer.norm}.weight"] = uniform(rng, 0.8 * gain, 1.2 * gain, layer.outputs)
        weights[f"{layer.norm}.bias"] = uniform(rng, -0.1, 0.1, layer.outputs)
        weights[f"{layer.norm}.running_mean"] = uniform(rng, -0.1, 0.1, layer.outputs)
        weights[f"{layer.norm}.running_var"] = uniform(rng, 0.8, 1.2, layer.outputs)
    weights["fc.weight"] = he_normal(rng, (CLASSES, blocks[-1].branch[-1].outputs))
    weights["fc.bias"] = uniform(rng, -0.1, 0.1, CLASSES)
    return weights


def _check_depth(depth: int) -> None:
    if depth not in _BLOCKS_PER_STAGE:
        raise ValueError(f"depth is {depth}, but must be 18 or 50")


def _blocks(depth: int) -> Iterator[_Block]:
    _check_depth(depth)
    channels = _STEM.outputs
    for stage, count in enumerate(_BLOCKS_PER_STAGE[depth]):
        width = 64 << stage
        for index in range(count):
            name = f"layer{stage + 1}.{index}"
            stride = 2 if stage > 0 and index == 0 else 1
            if depth == 18:
                sizes = [(channels, width, 3, stride), (width, width, 3, 1)]
            else:
                sizes = [(channels, width, 1, 1), (width, width, 3, stride), (width, 4 * width, 1, 1)]
            branch = [_ConvNorm(f"{name}.conv{n}", f"{name}.bn{n}", *size) for n, size in enumerate(sizes, 1)]
            outputs = branch[-1].outputs
            projection = _ConvNorm(f"{name}.downsample.0", f"{name}.downsample.1", channels, outputs, 1, stride)
            yield _Block(branch, projection if outputs != channels else None)
            channels = outputs


def _layers(blocks: list[_Block]) -> Iterator[_ConvNorm]:
    yield _STEM
    for block in blocks:
        yield from block.branch
        if block.projection:
            yield block.projection


def _weight_shapes(blocks: list[_Block]) -> Iterator[tuple[str, tuple[int, ...]]]:
    for layer in _layers(blocks):
        yield f"{layer.conv}.weight", layer.weight_shape
        for parameter in _NORM_PARAMETERS:
            yield f"{layer.norm}.{parameter}", (layer.outputs,)
    yield "fc.weight", (CLASSES, blocks[-1].branch[-1].outputs)
    yield "fc.bias", (CLASSES,)
