"""Streams: workloads whose every feed has a shape of its own, as people's inputs do."""

from collections.abc import Mapping
from functools import cache
from itertools import pairwise
from math import prod

import numpy as np
import onnx

from benchmarks.conversation import PROMPT, STEPS, Conversation
from benchmarks.llama import Llama
from benchmarks.workloads import VOCABULARY, WORKLOADS, Feeds, Network, Workload
from texelrt.models import builder

_LINE_HEIGHT, _LINE_CHANNELS, _LINE_UNITS = 32, (1, 64, 128, 256, 256), 256
# After each convolution. Together they leave one row, and a step for every four pixels.
_LINE_POOLS = ([2, 2], [2, 2], [2, 1], [4, 1])
_NOISE_VALUES = 2**22


@cache
def _noise() -> builder.FloatArray:
    return np.random.default_rng(0).standard_normal(_NOISE_VALUES, np.float32)


def _picture(rng: np.random.Generator, *shape: int) -> Feeds:
    """A window on shared noise, so that a whole stream's inputs are ready at once and take no memory."""
    start = 16 * rng.integers((_NOISE_VALUES - prod(shape)) // 16)  # as well aligned as an array of its own
    return {"image": _noise()[start : start + prod(shape)].reshape(shape)}


def _photo(rng: np.random.Generator) -> Feeds:
    return _picture(rng, 1, 3, *rng.integers(200, 800, 2, endpoint=True))


def _text_line(rng: np.random.Generator) -> Feeds:
    return _picture(rng, 1, _LINE_CHANNELS[0], _LINE_HEIGHT, rng.integers(64, 800, endpoint=True))


def _sentences(rng: np.random.Generator) -> Feeds:
    """As a tokenizer gives them: padded to the longest."""
    batch, length = rng.integers(1, 8, endpoint=True), rng.integers(8, 256, endpoint=True)
    lengths = np.array([length, *rng.integers(8, length, batch - 1, endpoint=True)])
    mask = (np.arange(length) < lengths[:, None]).astype(np.int64)
    return {
        "input_ids": rng.integers(VOCABULARY, size=mask.shape, dtype=np.int64) * mask,
        "attention_mask": mask,
        "token_type_ids": np.zeros_like(mask),
    }


def _line_weights() -> builder.Weights:
    rng, weights = np.random.default_rng(0), {}
    for index, (inputs, outputs) in enumerate(pairwise(_LINE_CHANNELS)):
        weights[f"conv{index}.weight"] = builder.he_normal(rng, (outputs, inputs, 3, 3))
        weights[f"conv{index}.bias"] = builder.uniform(rng, -0.1, 0.1, outputs)
    bound = _LINE_UNITS**-0.5  # as PyTorch starts an LSTM
    for index, inputs in enumerate((_LINE_CHANNELS[-1], 2 * _LINE_UNITS)):
        shapes = {"w": (4 * _LINE_UNITS, inputs), "r": (4 * _LINE_UNITS, _LINE_UNITS), "b": (8 * _LINE_UNITS,)}
        for name, shape in shapes.items():
            weights[f"lstm{index}.{name}"] = builder.uniform(rng, -bound, bound, 2 * prod(shape)).reshape(2, *shape)
    return weights


def _line_graph(weights: builder.Weights) -> onnx.ModelProto:
    graph = builder.GraphBuilder("text_lines")
    x = graph.input("image", [1, _LINE_CHANNELS[0], _LINE_HEIGHT, "width"])
    for index, pool in enumerate(_LINE_POOLS):
        x = graph.node("Relu", graph.conv(x, weights, f"conv{index}"))
        x = graph.node("MaxPool", x, kernel_shape=pool, strides=pool)
    x = graph.node("Transpose", graph.node("Squeeze", x, [2]), perm=[2, 0, 1])
    for layer in ("lstm0", "lstm1"):
        parameters = [graph.constant(f"{layer}.{name}", weights[f"{layer}.{name}"]) for name in "wrb"]
        x = graph.node("LSTM", x, *parameters, hidden_size=_LINE_UNITS, direction="bidirectional")
        x = graph.node("Reshape", graph.node("Transpose", x, perm=[0, 2, 1, 3]), [0, 0, -1])
    return graph.finish("features", ["steps", 1, 2 * _LINE_UNITS])


STREAMS: Mapping[str, Workload] = {
    stream.name: stream
    for stream in (
        Conversation.of("decoding", f"Decoding: a Llama of 135M, {PROMPT} tokens and {STEPS} steps", Llama()),
        Workload(
            "sentences",
            "Sentences: MiniLM-L6, 1 to 8 × 8 to 256 tokens",
            WORKLOADS["minilm"].network,
            _sentences,
            free_axes=((0, "batch"), (1, "length")),
        ),
        Workload(
            "text_lines",
            "Text lines: 4 convolutions and 2 two-way LSTMs, 64 to 800 wide",
            Network(None, _line_weights, _line_graph),
            _text_line,
            free_axes=((3, "width"),),
        ),
        Workload(
            "photos",
            "Photos: ResNet-18, each side 200 to 800",
            WORKLOADS["resnet18"].network,
            _photo,
            free_axes=((2, "height"), (3, "width")),
        ),
    )
}
