"""Operators outside today's standard: onnxruntime's for diffusion and quantized models, and those ONNX withdrew."""

import numpy as np
import pytest
from harness import BACKENDS, Session, check_model, node_model, normal, reference

import texelrt

MICROSOFT = {"domain": "com.microsoft"}
IMAGE = normal(2, 4, 3, 5)
GAMMA, BETA, BIAS = (normal(4, seed=seed) for seed in range(3))
IDS = np.array([[1, 6, 0], [2, 2, 5]], np.int32)


def codes(*shape, seed=0):
    return np.random.default_rng(seed).integers(0, 256, shape, np.uint8)


def last(image):
    return np.moveaxis(image, 1, -1)


def standard(op_type, inputs, **attributes):
    return reference(*node_model(op_type, inputs, **attributes))[0]


def check(op_type, inputs, expected=None, **node):
    check_model(*node_model(op_type, inputs, **node), expected, paths=BACKENDS)


@pytest.mark.parametrize(
    ("op_type", "attributes"),
    [
        ("Scale", {"scale": 1.5}),
        ("Affine", {"alpha": 0.3, "beta": -2.0}),
        ("ScaledTanh", {"alpha": 3.0, "beta": 0.4}),
        ("ParametricSoftplus", {"alpha": 3.0, "beta": 0.4}),
        ("ImageScaler", {"scale": 0.3, "bias": [1.0, -2.0, 3.0, 0.5]}),
        ("Crop", {"border": [2, 0, 1, 1]}),
        ("Crop", {"border": [2, 1, 0, 0], "scale": [1, 2]}),
    ],
)
def test_withdrawn_operators(op_type, attributes):
    check(op_type, [IMAGE], opset=8, **attributes)


def test_dynamic_slice():
    check("DynamicSlice", [IMAGE, np.array([1, -3]), np.array([3, 99]), np.array([1, 3])], opset=9)


def test_a_crop_beyond_the_image_is_an_error():
    model, feeds = node_model("Crop", [IMAGE], opset=8, border=[4, 0, 0, 0], scale=[1, 2])
    with Session(model, "fragment") as session, pytest.raises(texelrt.TexelError, match="do not fit an image"):
        session.run(None, feeds)


@pytest.mark.parametrize(("quant_type", "transposed", "constant"), [(0, 1, (1, 2)), (1, 1, ()), (1, 0, (1, 2))])
def test_bitsandbytes_blocks_cross_rows(quant_type, transposed, constant):
    inputs = [normal(2, 19 if transposed else 7), codes(67), normal(9)]
    sizes = {"K": 19, "N": 7, "block_size": 16, "quant_type": quant_type, **MICROSOFT}
    weights = standard("MatMulBnb4", [np.eye(19, dtype=np.float32), *inputs[1:]], **sizes)
    expected = inputs[0] @ (weights if transposed else weights.T)
    check("MatMulBnb4", inputs, [expected], transB=transposed, constant=constant, **sizes)


@pytest.mark.parametrize("segments", [True, False])
def test_quantized_embedding(segments):
    tables = [codes(7, 8), codes(5, 8, seed=1), codes(2, 8, seed=2), codes(8, seed=3), codes(8, seed=4)]
    scales, zeros = list(np.float32([0.01, 0.02, 0.03, 0.004, 0.005])), list(np.uint8([128, 100, 90, 3, 140]))
    if not segments:
        tables[2] = scales[2] = zeros[2] = None
    inputs = [IDS, IDS % 2 if segments else None, *tables, np.int32([[1, 1, 0], [1, 1, 1]]), *scales, *zeros]
    check("QEmbedLayerNormalization", inputs, constant=(2, 3, 4, 5, 6, *range(8, 18)), outputs=2, **MICROSOFT)


def test_channels_last_max_pool():
    check("NhwcMaxPool", [codes(1, 5, 4, 3)], kernel_shape=[3, 2], strides=[2, 1], pads=[1, 0, 1, 1], **MICROSOFT)


# onnxruntime has no CPU kernel for those below, so it runs the standard nodes that they replace.


def test_channels_last_conv():
    weights, attributes = normal(4, 2, 3, 2), {"group": 2, "pads": [1, 0, 1, 1], "strides": [1, 2]}
    expected = standard("Conv", [IMAGE, weights, BIAS], **attributes)
    check("NhwcConv", [last(IMAGE), last(weights), BIAS], [last(expected)], constant=(1, 2), **attributes, **MICROSOFT)


def test_group_norm_with_silu():
    y = last(standard("GroupNormalization", [IMAGE, GAMMA, BETA], num_groups=2, epsilon=0.1))
    expected = [y / (1 + np.exp(-y))]
    check("GroupNorm", [last(IMAGE), GAMMA, BETA], expected, groups=2, activation=1, epsilon=0.1, **MICROSOFT)


@pytest.mark.parametrize(("channels_last", "skip"), [(1, normal(2, 4)), (0, normal(2, 4)), (1, IMAGE[::-1])])
def test_skip_group_norm(channels_last, skip):
    summed = IMAGE + (skip if skip.ndim == 4 else skip[..., None, None]) + BIAS[:, None, None]
    y = standard("GroupNormalization", [summed, GAMMA, BETA], num_groups=2)
    arranged = last if channels_last else np.asarray
    inputs = [arranged(IMAGE), GAMMA, BETA, arranged(skip), BIAS]
    attributes = {"groups": 2, "activation": 0, "channels_last": channels_last}
    check("SkipGroupNorm", inputs, [arranged(y), arranged(summed)], outputs=2, **attributes, **MICROSOFT)


def test_fused_biases():
    x, weights = normal(2, 3, 4), normal(4, 4)
    linear, gate = np.split(x + BIAS, 2, -1)
    check("BiasSplitGelu", [x, BIAS], [linear * standard("Gelu", [gate])], **MICROSOFT)
    check("BiasAdd", [x, BIAS, x[::-1]], [x + BIAS + x[::-1]], **MICROSOFT)
    expected = standard("Gelu", [x @ weights + BIAS], approximate="tanh")
    check("GemmFastGelu", [x, weights, BIAS], [expected], **MICROSOFT)
