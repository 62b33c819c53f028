"""Attention and rotary operators serve every batch, length and past on one plan, after the first shape's."""

import numpy as np
import pytest
from harness import Session, assert_same, node_model, normal, reference

FUSED = {"domain": "com.microsoft", "num_heads": 2}
TURNS = [normal(64, 4), normal(64, 4, seed=1)]


def projections(batch, length):
    return [normal(batch, length, 16, seed=seed) for seed in range(3)]


def pasts(batch, past):
    return [normal(batch, 2, past, 8, seed=seed) for seed in range(2)]


def flags(batch, total):
    return ((normal(batch, total) > -1) | (np.arange(total) == 0)).astype(np.int32)


def positions(batch, length):
    return np.arange(batch * length).reshape(batch, length)


def standard(batch, length, past):
    inputs = [*projections(batch, length), normal(batch, 1, length, past + length), *pasts(batch, past)]
    return node_model("Attention", inputs, outputs=3, opset=23, q_num_heads=2, kv_num_heads=2, is_causal=1)


def unpadded(batch, length, past):
    keys = projections(batch, past + length)[1:]
    inputs = [normal(batch, length, 16), *keys, None, None, None, np.arange(batch) % 2 + length]
    return node_model("Attention", inputs, opset=24, q_num_heads=2, kv_num_heads=2)


def projecting(batch, length, past):
    weights = [normal(16, 48) / 4, normal(48)]
    inputs = [normal(batch, length, 16), *weights, flags(batch, past + length), np.stack(pasts(batch, past))]
    return node_model("Attention", inputs, outputs=2, unidirectional=1, **FUSED)


def multi_head(batch, length, past):
    inputs = [*projections(batch, length), normal(48), flags(batch, past + length), None, *pasts(batch, past)]
    return node_model("MultiHeadAttention", inputs, outputs=3, unidirectional=1, **FUSED)


def grouped_prompts(batch, length, _):
    lengths = [np.full(batch, length - 1, np.int32), np.int32(length)]
    inputs = [*projections(batch, length), None, None, *lengths]
    return node_model("GroupQueryAttention", inputs, outputs=3, kv_num_heads=2, local_window_size=4, **FUSED)


def rotary(batch, length, _):
    return node_model(
        "RotaryEmbedding", [normal(batch, length, 16), *TURNS, positions(batch, length)], opset=23, num_heads=2
    )


def fused_rotary(batch, length, _):
    return node_model("RotaryEmbedding", [normal(batch, length, 16), positions(batch, length), *TURNS], **FUSED)


@pytest.mark.parametrize("build", [standard, unpadded, projecting, multi_head, grouped_prompts, rotary, fused_rotary])
@pytest.mark.parametrize("backend", ["fragment", pytest.param("compute", marks=pytest.mark.large)])
def test_one_plan_serves_every_size(build, backend):
    sizes = [(2, 3, 4), (3, 5, 7), (5, 2, 2), (2, 9, 3), (4, 4, 12), (3, 3, 3)]
    model, _ = build(*sizes[0])
    for info in model.graph.input:
        info.type.tensor_type.ClearField("shape")
    with Session(model, backend) as session:
        for each in sizes:
            fixed, feeds = build(*each)
            assert_same(session.run(None, feeds), reference(fixed, feeds))
        assert session.stats().plans_built == 2
