"""The PyTorch form of each benchmark network: torchvision's and transformers' own modules wherever they have one."""

import copy
import io
import sys
import warnings
from collections import OrderedDict
from collections.abc import Callable, Mapping
from functools import partial
from itertools import pairwise

import torch
from torch import Tensor, nn
from torch.nn import functional

from benchmarks.workloads import VOCABULARY, Feeds
from texelrt.models import builder, oidn


def create(name: str, weights: builder.Weights | None) -> nn.Module:
    """The network with these weights, or with seeded ones of its own."""
    torch.manual_seed(0)
    module = _FACTORIES[name]()
    if weights is None:
        _randomise(module)
    else:
        module.load_state_dict({key: torch.from_numpy(value) for key, value in weights.items()})
    return module.eval().requires_grad_(False)


def export(module: nn.Module, example: Feeds, free_axes: Mapping[int, str]) -> bytes:
    """Uses the TorchScript exporter, which takes a fraction of the newer one's time."""
    file = io.BytesIO()
    inputs = tuple(map(torch.from_numpy, example.values()))
    # It warns that it is deprecated and that it fixes the shapes, and both are meant.
    with warnings.catch_warnings(action="ignore"):
        torch.onnx.export(
            module,
            inputs,
            file,
            input_names=list(example),
            dynamic_axes={name: dict(free_axes) for name in example} if free_axes else None,
            opset_version=builder.OPSET,
            dynamo=False,
        )
    return file.getvalue()


class Tuned(nn.Module):
    """A network at its fastest: BatchNorm folded, and channels last. Feeds and outputs are converted on the GPU."""

    def __init__(self, network: nn.Module, dtype: torch.dtype) -> None:
        super().__init__()
        self.network, self.dtype = copy.deepcopy(network), dtype
        _fold_batch_norms(self.network)
        self.network.to(dtype, memory_format=torch.channels_last)

    def forward(self, *feeds: Tensor) -> Tensor:
        return (
            self.network(*map(self._converted, feeds))
            .to(torch.float32, memory_format=torch.contiguous_format)
            .contiguous()
        )

    def _converted(self, feed: Tensor) -> Tensor:
        if not feed.is_floating_point():
            return feed
        return feed.to(self.dtype, memory_format=torch.channels_last if feed.ndim == 4 else torch.preserve_format)


def _fold_batch_norms(module: nn.Module) -> None:
    """Folds each BatchNorm into the convolution declared just before it, which in these networks feeds it."""
    for parent in list(module.modules()):
        for (conv_name, conv), (norm_name, norm) in pairwise(list(parent.named_children())):
            if isinstance(conv, nn.Conv2d) and isinstance(norm, nn.BatchNorm2d):
                setattr(parent, conv_name, nn.utils.fuse_conv_bn_eval(conv, norm))
                setattr(parent, norm_name, nn.Identity())


@torch.no_grad()
def _randomise(module: nn.Module) -> None:
    """Fresh modules have zero biases and branches scaled to nothing, which would hide a runtime's mistakes."""
    for name, parameter in module.named_parameters():
        if name.endswith("bias"):
            parameter.uniform_(-0.1, 0.1)
        elif name.endswith("layer_scale"):
            parameter.uniform_(0.2, 0.4)
        elif parameter.ndim == 1:
            parameter.uniform_(0.8, 1.2)
    norms = [layer for layer in module.modules() if isinstance(layer, nn.BatchNorm2d)]
    for norm in norms:
        norm.momentum = 1.0
        # Centred on the activation's bend, a deep random network amplifies rounding errors past the tolerance.
        norm.bias += 0.5
    if norms:
        # One batch sets the running statistics; with the default ones the signal fades to nothing.
        module.train()(torch.randn(2, 3, 224, 224))


class _UNet(nn.ModuleDict):
    """Open Image Denoise's base network, for colour, or for colour, albedo and normal."""

    def __init__(self, channels: int) -> None:
        super().__init__()
        weights = oidn.seeded_weights("base", channels)
        self.stages = oidn.topology(weights)
        for layer in self.stages.layers:
            outputs, inputs = weights[f"{layer}.weight"].shape[:2]
            self[layer] = nn.Conv2d(inputs, outputs, 3, padding=1)

    def forward(self, x: Tensor) -> Tensor:
        skips = []
        for stage in self.stages.encoder:
            skips.append(x)
            x = functional.max_pool2d(self._convolve(x, stage), 2)
        x = self._convolve(x, self.stages.bottom)
        for stage in self.stages.decoder:
            x = self._convolve(torch.cat([functional.interpolate(x, scale_factor=2), skips.pop()], 1), stage)
        return x

    def _convolve(self, x: Tensor, stage: tuple[str, ...]) -> Tensor:
        for layer in stage:
            x = self[layer](x).relu_()
        return x


class _MiniLM(nn.Module):
    """BertModel's parts, called directly: its own forward reads the mask on the host, which a CUDA graph forbids."""

    def __init__(self) -> None:
        _hide_broken_torchvision()
        from transformers import BertConfig, BertModel

        super().__init__()
        config = BertConfig(
            vocab_size=VOCABULARY, hidden_size=384, num_hidden_layers=6, num_attention_heads=12, intermediate_size=1536
        )
        self.bert = BertModel(config, add_pooling_layer=False)

    def forward(self, input_ids: Tensor, attention_mask: Tensor, token_type_ids: Tensor) -> Tensor:
        dtype = self.bert.dtype
        bias = (1.0 - attention_mask[:, None, None, :].to(dtype)) * torch.finfo(dtype).min
        hidden = self.bert.embeddings(input_ids=input_ids, token_type_ids=token_type_ids)
        return self.bert.encoder(hidden, attention_mask=bias)[0]


class _ViT(nn.Module):
    """Also called in parts: when traced or captured, the model's own forward adds a mask that masks nothing."""

    def __init__(self) -> None:
        _hide_broken_torchvision()
        from transformers import ViTConfig, ViTForImageClassification

        super().__init__()
        self.model = ViTForImageClassification(ViTConfig(num_labels=1000))

    def forward(self, image: Tensor) -> Tensor:
        hidden = self.model.vit.embeddings(image)
        for layer in self.model.vit.layers:
            hidden = layer(hidden)
        return self.model.classifier(self.model.vit.layernorm(hidden)[:, 0])


def _mlp() -> nn.Module:
    layers = OrderedDict(
        fc0=nn.Linear(784, 512), relu0=nn.ReLU(), fc1=nn.Linear(512, 512), relu1=nn.ReLU(), fc2=nn.Linear(512, 10)
    )
    return nn.Sequential(layers)


def _hide_broken_torchvision() -> None:
    """transformers needs none of it here, but fails if one is installed that was built for another PyTorch."""
    try:
        import torchvision  # noqa: F401
    except (ImportError, RuntimeError):
        sys.modules["torchvision"] = None


def _torchvision(name: str) -> nn.Module:
    from torchvision.models import get_model

    return get_model(name)


_FACTORIES: dict[str, Callable[[], nn.Module]] = {
    "mlp": _mlp,
    **{f"unet{channels}": partial(_UNet, channels) for channels in (3, 9)},
    "minilm": _MiniLM,
    "vit_b16": _ViT,
    **{
        name: partial(_torchvision, name)
        for name in ("resnet18", "resnet50", "mobilenet_v2", "efficientnet_b0", "convnext_tiny")
    },
}
