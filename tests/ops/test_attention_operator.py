"""The Attention operator at sizes that use the tuned kernels, which ONNX's own cases are too small for."""

import numpy as np
import pytest
from harness import check_model, check_node, node_model, normal

import texelrt


def test_grouped_heads_with_a_cache():
    q, k, v = normal(2, 5, 4 * 16), normal(2, 5, 2 * 16), normal(2, 5, 2 * 12)
    inputs = [q, k, v, normal(5, 33), normal(2, 2, 28, 16), normal(2, 2, 28, 12)]
    check_node("Attention", inputs, outputs=3, opset=23, q_num_heads=4, kv_num_heads=2)


@pytest.mark.parametrize("as_float", [False, True])
def test_a_query_that_sees_no_key_gives_zeros(as_float):
    q, k, v = (normal(2, 2, 17, 8, seed=seed) for seed in range(3))
    given = np.ones((2, 1, 1, 17), bool)
    given[1, ..., :6] = False  # padding on the left, which the causal mask leaves nothing beside
    weights = np.exp(q.astype(np.float64) @ k.swapaxes(2, 3) / 8**0.5) * (given & np.tri(17, dtype=bool))
    expected = (weights / np.maximum(weights.sum(-1, keepdims=True), 1e-300) @ v).astype(np.float32)
    mask = np.where(given, 0, -np.inf).astype(np.float32) if as_float else given
    check_model(*node_model("Attention", [q, k, v, mask], opset=23, is_causal=1), [expected])


def test_heads_that_do_not_divide_are_named():
    with pytest.raises(texelrt.ModelError, match="does not divide into 4 heads"):
        check_node("Attention", [normal(1, 2, 6)] * 3, expected=[], opset=23, q_num_heads=4, kv_num_heads=4)
