"""Exports Hugging Face models to ONNX the way a PyTorch user would, with either of its exporters."""

import re

import real_inputs
import safetensors.torch
import torch
import transformers

_DETR = "facebook/detr-resnet-50"
# From timm's names for a ResNet's weights to those of the one in transformers.
_RESNET_NAMES = {
    r"^conv1": "embedder.embedder.convolution",
    r"^bn1": "embedder.embedder.normalization",
    r"^layer(\d)": lambda match: f"encoder.stages.{int(match[1]) - 1}.layers",
    r"conv(\d)": lambda match: f"layer.{int(match[1]) - 1}.convolution",
    r"bn(\d)": lambda match: f"layer.{int(match[1]) - 1}.normalization",
    r"downsample\.0": "shortcut.convolution",
    r"downsample\.1": "shortcut.normalization",
}


def vit(path, dynamo):
    model = transformers.ViTForImageClassification.from_pretrained("google/vit-base-patch16-224")
    inputs = {"pixel_values": (torch.zeros(2, 3, 224, 224), {0: "batch"})}
    _export(_FirstOutput(model), inputs, {"logits": {0: "batch"}}, path, dynamo)


def detr(path, dynamo):
    """Its backbone is published for timm, which would need torchvision."""
    backbone = transformers.ResNetConfig(out_features=["stage4"])
    config = transformers.DetrConfig.from_pretrained(_DETR, backbone=None, backbone_config=backbone)
    model = transformers.DetrForObjectDetection.from_pretrained(_DETR, config=config)
    weights = {}
    for key, tensor in safetensors.torch.load_file(real_inputs.download(_DETR, "model.safetensors")).items():
        name = key.partition("conv_encoder.model.")[2]
        for pattern, replacement in _RESNET_NAMES.items():
            name = re.sub(pattern, replacement, name)
        weights[name] = tensor
    assert not model.model.backbone.model.load_state_dict(weights, strict=False).missing_keys
    inputs = {"pixel_values": (torch.zeros(1, 3, 160, 224), {2: "height", 3: "width"})}
    _export(_ScoredBoxes(model), inputs, {"boxes": {}, "scores": {}}, path, dynamo)


def whisper_encoder(path, dynamo):
    model = transformers.WhisperModel.from_pretrained("openai/whisper-tiny").encoder
    inputs = {"input_features": (torch.zeros(2, 80, 3000), {0: "batch"})}
    _export(_FirstOutput(model), inputs, {"last_hidden_state": {0: "batch"}}, path, dynamo)


def distilgpt2(path, dynamo):
    model = transformers.GPT2LMHeadModel.from_pretrained(real_inputs.GPT2)
    batch, past, new = 2, 5, 3
    inputs = {
        "input_ids": (torch.ones(batch, new, dtype=torch.int64), {0: "batch", 1: "new"}),
        "attention_mask": (torch.ones(batch, past + new, dtype=torch.int64), {0: "batch", 1: "total"}),
        "position_ids": (torch.arange(past, past + new).repeat(batch, 1), {0: "batch", 1: "new"}),
    }
    outputs = {"logits": {0: "batch", 1: "new"}}
    for name in real_inputs.GPT2_CACHE_NAMES:
        tensor = torch.zeros(batch, real_inputs.GPT2_HEADS, past, real_inputs.GPT2_HEAD_SIZE)
        inputs[f"past_key_values.{name}"] = (tensor, {0: "batch", 2: "past"})
        outputs[f"present.{name}"] = {0: "batch", 2: "total"}
    _export(_FlatCache(model), inputs, outputs, path, dynamo)


class _FirstOutput(torch.nn.Module):
    def __init__(self, model):
        super().__init__()
        self.model = model

    def forward(self, *inputs):
        return self.model(*inputs)[0]


class _ScoredBoxes(_FirstOutput):
    """As NonMaxSuppression takes them. The last class is "no object"."""

    def forward(self, *inputs):
        output = self.model(*inputs)
        return output.pred_boxes, output.logits.softmax(-1)[..., :-1].transpose(1, 2)


class _FlatCache(torch.nn.Module):
    """A decoder whose cache is plain tensors: each layer's keys, then its values."""

    def __init__(self, model):
        super().__init__()
        self.model = model

    def forward(self, *inputs):
        input_ids, attention_mask, position_ids, *past = inputs
        cache = transformers.DynamicCache(zip(past[::2], past[1::2]))
        output = self.model(input_ids, attention_mask=attention_mask, position_ids=position_ids, past_key_values=cache)
        return output.logits, *(tensor for layer in cache.layers for tensor in (layer.keys, layer.values))


def _export(module, inputs, outputs, path, dynamo):
    """`inputs` maps a name to an example and its symbolic axes; `outputs` maps a name to its symbolic axes."""
    input_axes = {name: axes for name, (_, axes) in inputs.items()}
    if dynamo:
        options = {"dynamic_shapes": (tuple(input_axes.values()),), "external_data": False, "verbose": False}
    else:
        options = {"dynamic_axes": input_axes | outputs, "opset_version": 17}
    examples = tuple(example for example, _ in inputs.values())
    with torch.no_grad():
        torch.onnx.export(
            module.eval(),
            examples,
            path,
            input_names=list(inputs),
            output_names=list(outputs),
            dynamo=dynamo,
            **options,
        )
