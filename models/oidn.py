"""Intel Open Image Denoise's U-Nets as ONNX graphs.

A graph takes `input`, float32 [1, C, height, width], and gives `output`, [1, 3, height, width]. C is 3, 6 or 9:
colour, albedo and normal, each in 0..1. The height and width must be multiples of ALIGNMENT. Transfer curves,
exposure and padding are added by `denoising`.
"""

import os
from collections.abc import Iterator
from typing import Literal, NamedTuple

import numpy as np
import onnx

from texelrt.glsl.errors import ModelError
from texelrt.models import tza
from texelrt.models.builder import FloatArray, GraphBuilder, Weights, he_normal, uniform

INPUT_NAME = "input"
OUTPUT_NAME = "output"
INPUT_CHANNELS = (3, 6, 9)
OUTPUT_CHANNELS = 3
# Four pools halve the image four times.
ALIGNMENT = 16

Size = Literal["small", "base", "large"]


class Topology(NamedTuple):
    """The names of the 3×3 convolutions, each followed by a Relu, in the order that they run.

    A pool ends each encoder stage. A decoder stage starts by upsampling and appending what went into
    the matching encoder stage.
    """

    encoder: tuple[tuple[str, ...], ...]
    bottom: tuple[str, ...]
    decoder: tuple[tuple[str, ...], ...]

    @property
    def layers(self) -> list[str]:
        return [layer for stage in (*self.encoder, self.bottom, *self.decoder) for layer in stage]


def _pairs(prefix: str, *stages: int) -> tuple[tuple[str, ...], ...]:
    return tuple((f"{prefix}_conv{stage}a", f"{prefix}_conv{stage}b") for stage in stages)


_BASE = Topology(
    encoder=(("enc_conv0", "enc_conv1"), ("enc_conv2",), ("enc_conv3",), ("enc_conv4",)),
    bottom=("enc_conv5a", "enc_conv5b"),
    decoder=(*_pairs("dec", 4, 3, 2), ("dec_conv1a", "dec_conv1b", "dec_conv0")),
)
_LARGE = Topology(
    encoder=_pairs("enc", 1, 2, 3, 4),
    bottom=_BASE.bottom,
    decoder=(*_pairs("dec", 4, 3, 2), ("dec_conv1a", "dec_conv1b", "dec_conv1c")),
)

# The output channels of each layer in the published weights. The small network is the base one, narrower.
_WIDTHS: dict[Size, tuple[int, ...]] = {
    "small": (32, 32, 32, 32, 32, 32, 32, 64, 64, 64, 64, 64, 32, 32, 32, 3),
    "base": (32, 32, 48, 64, 80, 96, 96, 112, 112, 96, 96, 64, 64, 64, 32, 3),
    "large": (64, 64, 96, 96, 128, 128, 192, 192, 256, 256, 192, 192, 128, 128, 96, 96, 64, 64, 3),
}


def load(path: str | os.PathLike[str]) -> onnx.ModelProto:
    """The network that a .tza file holds. Any fault is a ModelError that names the file."""
    return build(read_weights(path))


def read_weights(path: str | os.PathLike[str]) -> Weights:
    weights = tza.read(path)
    try:
        check(weights)
    except ModelError as error:
        raise ModelError(f"{path}: {error}") from None
    return weights


def build(weights: Weights) -> onnx.ModelProto:
    """The network that these weights belong to, told by their names and shapes."""
    check(weights)
    graph = GraphBuilder("open_image_denoise")
    add_network(graph, graph.input(INPUT_NAME, [1, input_channels(weights), "height", "width"]), weights)
    return graph.finish(OUTPUT_NAME, [1, OUTPUT_CHANNELS, "height", "width"])


def add_network(graph: GraphBuilder, x: str, weights: Weights) -> str:
    """`weights` have been checked."""
    stages = topology(weights)

    def convolve(x: str, stage: tuple[str, ...]) -> str:
        for layer in stage:
            x = graph.node("Relu", graph.conv(x, weights, layer))
        return x

    scales = graph.constant("upsample_scales", np.array([1, 1, 2, 2], np.float32))
    skips = []
    for stage in stages.encoder:
        skips.append(x)
        x = graph.max_pool(convolve(x, stage))
    x = convolve(x, stages.bottom)
    for stage in stages.decoder:
        x = graph.node(
            "Resize", x, "", scales, mode="nearest", nearest_mode="floor", coordinate_transformation_mode="asymmetric"
        )
        x = convolve(graph.node("Concat", x, skips.pop(), axis=1), stage)
    return x


def topology(weights: Weights) -> Topology:
    return _LARGE if "enc_conv1b.weight" in weights else _BASE


def input_channels(weights: Weights) -> int:
    """3 for colour alone, 6 with albedo, 9 with albedo and normal."""
    return int(weights[f"{topology(weights).layers[0]}.weight"].shape[1])


def seeded_weights(size: Size = "base", channels: int = 9, seed: int = 0) -> dict[str, FloatArray]:
    """Random weights of the published shapes, under which the activations stay near 1."""
    rng = np.random.default_rng(seed)
    stages = _LARGE if size == "large" else _BASE
    widths = dict(zip(stages.layers, _WIDTHS[size], strict=True))
    weights = {}
    for layer, shape in _kernel_shapes(stages, channels, widths):
        weights[f"{layer}.weight"] = he_normal(rng, shape)
        weights[f"{layer}.bias"] = uniform(rng, -0.1, 0.1, widths[layer])
    # With only three channels, a negative mean would let the last Relu blank much of the output.
    last = stages.layers[-1]
    weights[f"{last}.weight"] -= weights[f"{last}.weight"].mean(axis=(2, 3), keepdims=True)
    weights[f"{last}.bias"] += 0.5
    return weights


def _kernel_shapes(stages: Topology, channels: int, widths: dict[str, int]) -> Iterator[tuple[str, tuple[int, ...]]]:
    skips = []
    for stage in (*stages.encoder, stages.bottom, *stages.decoder):
        if stage in stages.encoder:
            skips.append(channels)
        elif stage in stages.decoder:
            channels += skips.pop()
        for layer in stage:
            yield layer, (widths[layer], channels, 3, 3)
            channels = widths[layer]


def check(weights: Weights) -> None:
    problem = next(_problems(weights), None)
    if problem:
        raise ModelError(f"not the weights of an Open Image Denoise network: {problem}")


def _problems(weights: Weights) -> Iterator[str]:
    """Each check relies on those before it, so only the first problem may be taken."""
    stages = topology(weights)
    ranks = {f"{layer}.{part}": rank for layer in stages.layers for part, rank in (("weight", 4), ("bias", 1))}
    for name, rank in ranks.items():
        if name not in weights:
            yield f"{name} is missing"
        if weights[name].ndim != rank:
            yield f"{name} has {weights[name].ndim} dimensions, not {rank}"
    for name in sorted(weights.keys() - ranks.keys()):
        yield f"{name!r} belongs to no layer"
    channels = input_channels(weights)
    if channels not in INPUT_CHANNELS:
        yield f"the input has {channels} channels, not 3, 6 or 9"
    widths = {layer: len(weights[f"{layer}.bias"]) for layer in stages.layers}
    for layer, shape in _kernel_shapes(stages, channels, widths):
        if weights[f"{layer}.weight"].shape != shape:
            yield f"{layer}.weight has shape {list(weights[f'{layer}.weight'].shape)}, not {list(shape)}"
    if widths[stages.layers[-1]] != OUTPUT_CHANNELS:
        yield f"the output has {widths[stages.layers[-1]]} channels, not {OUTPUT_CHANNELS}"
