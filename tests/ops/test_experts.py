"""MoE and QMoE, against onnxruntime."""

import numpy as np
import pytest
from harness import BACKENDS, Session, assert_same, check_model, node_model, normal, reference
from onnx import numpy_helper

import texelrt

EXPERTS, WIDTH, INNER = 5, 64, 32
X, LOGITS = normal(2, 3, WIDTH), normal(6, EXPERTS)
FIRST, GATED, SECOND = (normal(EXPERTS, *shape) / 8 for shape in ((INNER, WIDTH), (2 * INNER, WIDTH), (WIDTH, INNER)))
SWIGLU = {"activation_type": "swiglu", "activation_alpha": 1.7, "activation_beta": 1.0, "swiglu_limit": 0.8}


def mixture(first, *rest, logits=LOGITS, x=X, k=2, **attributes):
    inputs = [x, logits, first, normal(*first.shape[:2]), SECOND, normal(EXPERTS, WIDTH, seed=1), *rest]
    return node_model("MoE", inputs, domain="com.microsoft", constant=range(2, 8), k=k, **attributes)


def quantized(bits, block=0, zeros=False, router_weights=None, **attributes):
    rng = np.random.default_rng(bits)

    def layer(outputs, inputs):
        scales = rng.uniform(0.1, 0.3, (EXPERTS, outputs, inputs // block) if block else (EXPERTS, outputs)) / 2**bits
        points = rng.integers(256, size=(*scales.shape[:-1], -(-scales.shape[-1] * bits // 8)), dtype=np.uint8)
        codes = rng.integers(256, size=(EXPERTS, outputs, inputs * bits // 8), dtype=np.uint8)
        return codes, scales.astype(np.float32), normal(EXPERTS, outputs), points if zeros else None

    first, second = layer(2 * INNER, WIDTH), layer(WIDTH, INNER)
    inputs = [X, LOGITS, *first[:3], *second[:3], None, None, None, first[3], second[3], None, router_weights]
    attributes |= {"k": 2, "expert_weight_bits": bits, "swiglu_fusion": 1} | ({"block_size": block} if block else {})
    return node_model("QMoE", inputs, domain="com.microsoft", constant=range(2, 14), **SWIGLU | attributes)


CASES = {
    "relu": lambda: mixture(FIRST, k=1),
    "gelu": lambda: mixture(FIRST, activation_type="gelu", normalize_routing_weights=1),
    "ties": lambda: mixture(FIRST, logits=LOGITS.round(), activation_type="silu", k=3),
    "older shapes": lambda: node_model(
        "MoE", [X, LOGITS, FIRST.reshape(SECOND.shape), None, SECOND.reshape(FIRST.shape)], domain="com.microsoft"
    ),
    "swiglu": lambda: mixture(GATED, swiglu_fusion=1, **SWIGLU),
    "8 bits": lambda: quantized(8, zeros=True),
    "4 bits": lambda: quantized(4, router_weights=np.abs(normal(6, EXPERTS, seed=1)), normalize_routing_weights=1),
    "4 bits in blocks": lambda: quantized(4, 16, zeros=True),
    "2 bits": lambda: quantized(2, 32, router_weights=normal(6, EXPERTS, seed=1)),
}


@pytest.mark.parametrize("case", CASES)
def test_matches_onnxruntime(case):
    check_model(*CASES[case](), paths=BACKENDS)


def test_three_bits_equal_the_same_levels_in_four():
    """onnxruntime takes three only with half activations."""
    (model, feeds), (wider, _) = quantized(3, 32, weights_prepacked=0), quantized(4, 32)
    for narrow, wide in zip(model.graph.initializer, wider.graph.initializer, strict=True):
        array = numpy_helper.to_array(narrow)
        if array.dtype == np.uint8:
            codes = np.unpackbits(array, -1, bitorder="little").reshape(*array.shape[:2], -1, 3) @ [1, 2, 4] + 4
            array = (codes[..., ::2] | codes[..., 1::2] << 4).astype(np.uint8)
        wide.CopyFrom(numpy_helper.from_array(array, wide.name))
    check_model(model, feeds, reference(wider, feeds), paths=BACKENDS)


def test_the_other_layouts_of_a_gate_equal_the_interleaved_one():
    """onnxruntime's CPU has only that one."""
    expected, bias = reference(*mixture(GATED, swiglu_fusion=1, **SWIGLU)), normal(EXPERTS, 2 * INNER)
    (gate, linear), biases = (GATED[:, at::2] for at in range(2)), [bias[:, at::2] for at in range(2)]
    second = [SECOND, normal(EXPERTS, WIDTH, seed=1)]
    joined = [np.concatenate([gate, linear], 1), np.concatenate(biases, 1), *second]
    for fusion, weights in ((2, joined), (0, [gate, biases[0], *second, linear, biases[1]])):
        node = {"domain": "com.microsoft", "k": 2, "swiglu_fusion": fusion, **SWIGLU}
        check_model(*node_model("MoE", [X, LOGITS, *weights], **node), expected, paths=["compute"])


@pytest.mark.parametrize("backend", BACKENDS)
def test_only_the_chosen_experts_are_read_whatever_the_number_of_tokens(backend):
    spoiled = FIRST.copy()
    spoiled[2] = np.nan
    model, _ = mixture(spoiled)
    for info in model.graph.input:
        info.type.tensor_type.ClearField("shape")
    with Session(model, backend) as session:
        for tokens in (2, 3, 9, 40):
            logits = normal(tokens, EXPERTS) - 100 * np.eye(EXPERTS, dtype=np.float32)[2]
            sound, feeds = mixture(FIRST, logits=logits, x=normal(tokens, WIDTH))
            assert_same(session.run(None, feeds), reference(sound, feeds))
        assert session.stats().plans_built == 2


@pytest.mark.parametrize("backend", BACKENDS)
def test_quantized_experts_stay_packed_on_the_device(backend):
    model, feeds = quantized(4)
    with Session(model, backend) as session:
        session.run(None, feeds)
        assert session.stats().weight_bytes < (GATED.nbytes + SECOND.nbytes) / 3


@pytest.mark.parametrize("attributes", [{"use_sparse_mixer": 1}, {"quant_type": "fp4"}, {"weights_prepacked": 1}])
def test_what_is_not_implemented_is_refused_at_load(attributes):
    with pytest.raises(texelrt.UnsupportedError, match=f"QMoE.*{next(iter(attributes))} cannot be"):
        Session(quantized(4, **attributes)[0], "fragment")
