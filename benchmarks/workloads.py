"""What is timed: seeded models, built without a network connection, and inputs for them.

    workload = WORKLOADS["resnet50"]
    session = texelrt.InferenceSession(workload.onnx_path())
    session.run(None, workload.feeds()[0])

The MLP, the ResNets and the U-Net need only NumPy to build. The others are exported from PyTorch.
"""

import hashlib
import os
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from functools import partial
from importlib import metadata
from itertools import pairwise
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np
import onnx
from numpy.typing import NDArray

from texelrt.models import builder, oidn, resnet

if TYPE_CHECKING:
    import torch

Feeds = dict[str, NDArray[Any]]

CACHE = Path(os.environ.get("TEXELRT_BENCHMARK_CACHE") or Path.home() / ".cache" / "texelrt-benchmarks")
VOCABULARY = 30522


@dataclass(frozen=True)
class Network:
    """One network in two forms that share their weights."""

    # The name of the function in torch_networks.py that makes the PyTorch form, if it has one.
    torch_name: str | None
    # Seeded weights and the ONNX graph over them. Without these, the PyTorch form seeds itself and is exported.
    weights: Callable[[], builder.Weights] | None = None
    graph: Callable[[builder.Weights], onnx.ModelProto] | None = None


@dataclass(frozen=True)
class Workload:
    name: str
    title: str
    network: Network
    draw_feeds: Callable[[np.random.Generator], Feeds]
    # The axes of every input that the model leaves open, and their names.
    free_axes: tuple[tuple[int, str], ...] = ()

    def feeds(self, count: int = 3) -> list[Feeds]:
        """Different inputs, the same on every call. Their shapes differ only in the free axes."""
        return [self.draw_feeds(np.random.default_rng(seed)) for seed in range(count)]

    def torch_module(self) -> "torch.nn.Module":
        """The network on the CPU, ready for inference. It takes the feeds in order."""
        from benchmarks import torch_networks

        weights = self.network.weights() if self.network.weights else None
        return torch_networks.create(self.network.torch_name, weights)

    def onnx_path(self, cache: Path = CACHE) -> Path:
        """The network with its input shapes fixed but for the free axes, built on first use."""
        path = self.place(cache)
        if not path.exists():
            cache.mkdir(parents=True, exist_ok=True)
            unfinished = path.with_suffix(f".{os.getpid()}.partial")
            unfinished.write_bytes(self._onnx_bytes())
            unfinished.replace(path)
        return path

    def place(self, cache: Path) -> Path:
        return cache / f"{self.name}-{self._fingerprint()}.onnx"

    def _onnx_bytes(self) -> bytes:
        (example,), free = self.feeds(1), dict(self.free_axes)
        if self.network.graph and self.network.weights:
            return _with_shapes(self.network.graph(self.network.weights()), example, free).SerializeToString()
        from benchmarks import torch_networks

        return torch_networks.export(self.torch_module(), example, free)

    def _fingerprint(self) -> str:
        """Changes with the code that decides the weights, so that a stale file is not used."""
        ours = ("workloads.py", "streams.py", "llama.py", "torch_networks.py")
        sources = [*map(Path(__file__).with_name, ours), builder.__file__, oidn.__file__, resnet.__file__]
        digest = hashlib.sha256(b"".join(Path(source).read_bytes() for source in sources))
        digest.update(metadata.version("numpy" if self.network.graph else "torch").encode())
        return digest.hexdigest()[:8]


def _with_shapes(model: onnx.ModelProto, example: Feeds, free: Mapping[int, str]) -> onnx.ModelProto:
    """Gives every runtime the knowledge that a CUDA graph has."""
    for value in model.graph.input:
        for dimension, size in zip(value.type.tensor_type.shape.dim, example[value.name].shape, strict=True):
            dimension.dim_value = size
        for axis, name in free.items():
            value.type.tensor_type.shape.dim[axis].dim_param = name
    return model


def _mlp_weights() -> builder.Weights:
    rng = np.random.default_rng(0)
    weights = {}
    for index, (inputs, outputs) in enumerate(pairwise((784, 512, 512, 10))):
        weights[f"fc{index}.weight"] = builder.he_normal(rng, (outputs, inputs))
        weights[f"fc{index}.bias"] = builder.uniform(rng, -0.1, 0.1, outputs)
    return weights


def _mlp_graph(weights: builder.Weights) -> onnx.ModelProto:
    graph = builder.GraphBuilder("mlp")
    x = graph.input("image", ["batch", 784])
    for layer in ("fc0", "fc1"):
        x = graph.node("Relu", graph.dense(x, weights, layer))
    graph.dense(x, weights, "fc2")
    return graph.finish("logits", ["batch", 10])


def _resnet(depth: int) -> Network:
    return Network(f"resnet{depth}", partial(resnet.seeded_weights, depth), partial(resnet.build, depth))


def _pixels(name: str, *shape: int) -> Callable[[np.random.Generator], Feeds]:
    return lambda rng: {name: rng.random(shape, dtype=np.float32)}


def _images(batch: int) -> Callable[[np.random.Generator], Feeds]:
    return lambda rng: {"image": rng.standard_normal((batch, 3, 224, 224), dtype=np.float32)}


def _tokens(*shape: int) -> Callable[[np.random.Generator], Feeds]:
    return lambda rng: {
        "input_ids": rng.integers(VOCABULARY, size=shape, dtype=np.int64),
        "attention_mask": np.ones(shape, np.int64),
        "token_type_ids": np.zeros(shape, np.int64),
    }


def _unet(name: str, channels: int) -> Workload:
    network = Network(f"unet{channels}", partial(oidn.seeded_weights, "base", channels), oidn.build)
    title = f"Denoising U-Net, {channels} channels, 1280×720"
    return Workload(name, title, network, _pixels(oidn.INPUT_NAME, 1, channels, 720, 1280))


_MLP = Network("mlp", _mlp_weights, _mlp_graph)

_HEADLINE = (
    Workload("mlp", "MLP 784-512-512-10, batch 1", _MLP, _pixels("image", 1, 784)),
    Workload("mobilenet_v2", "MobileNetV2, batch 1", Network("mobilenet_v2"), _images(1)),
    Workload("resnet50", "ResNet-50, batch 1", _resnet(50), _images(1)),
    Workload("resnet50_b32", "ResNet-50, batch 32", _resnet(50), _images(32)),
    _unet("unet_720p_color", 3),
    _unet("unet_720p", 9),
    Workload("minilm", "MiniLM-L6, 128 tokens", Network("minilm"), _tokens(1, 128)),
    Workload("minilm_32x256", "MiniLM-L6, 32 × 256 tokens", Network("minilm"), _tokens(32, 256)),
    Workload("vit_b16_b8", "ViT-B/16, batch 8", Network("vit_b16"), _images(8)),
)
_OTHERS = (
    Workload("resnet18", "ResNet-18, batch 1", _resnet(18), _images(1)),
    Workload("resnet18_b8", "ResNet-18, batch 8", _resnet(18), _images(8)),
    Workload("efficientnet_b0", "EfficientNet-B0, batch 1", Network("efficientnet_b0"), _images(1)),
    Workload("convnext_tiny", "ConvNeXt-T, batch 1", Network("convnext_tiny"), _images(1)),
    Workload("vit_b16", "ViT-B/16, batch 1", Network("vit_b16"), _images(1)),
    Workload("minilm_8x256", "MiniLM-L6, 8 × 256 tokens", Network("minilm"), _tokens(8, 256)),
)

WORKLOADS: Mapping[str, Workload] = {workload.name: workload for workload in (*_HEADLINE, *_OTHERS)}
HEADLINE = tuple(workload.name for workload in _HEADLINE)
