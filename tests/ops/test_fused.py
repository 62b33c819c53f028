"""The operators that onnxruntime's optimisers write, against onnxruntime."""

import numpy as np
import pytest
from harness import BACKENDS, Session, check_model, node_model, normal

import texelrt

i32 = np.int32
X, ROW, OTHER_ROW = normal(2, 3, 8), normal(8), normal(8, seed=1)
IMAGE = [normal(1, 3, 5, 5), normal(4, 3, 3, 3), normal(4)]
PROJECTION = [X, normal(8, 24) / 3, normal(24)]
KEYS = [normal(2, 5, 8), normal(2, 5, 8, seed=1)]
PAST = [normal(2, 2, 4, 4), normal(2, 2, 4, 4, seed=1)]
CACHES = [normal(9, 2), normal(9, 2, seed=1)]
IDS = np.array([[1, 6, 0], [2, 2, 5]], i32)
TABLES = [normal(7, 8), normal(5, 8), normal(2, 8)]
BYTES = [(np.abs(normal(*shape)) * 40).astype(np.uint8) for shape in ((2, 3, 8), (8, 24))]
WIDE_KV, WIDE_CACHES = [normal(2, 3, 16, seed=seed) for seed in (0, 1)], [normal(9, 8), normal(9, 8, seed=1)]
GROUPED = {"num_heads": 2, "kv_num_heads": 1, "outputs": 3}
HEADS = {"num_heads": 2}

CASES = [
    ("FusedConv", IMAGE, {"activation": "Clip", "activation_params": [-1.0, 2.0], "pads": [1, 1, 1, 1]}),
    ("FusedConv", [*IMAGE, normal(1, 4, 3, 3)], {"activation": "HardSigmoid", "activation_params": [0.3, 0.4]}),
    ("FusedGemm", [X[0], normal(8, 8), ROW], {"activation": "LeakyRelu", "activation_alpha": 0.3, "transB": 1}),
    ("FusedGemm", [X[0], normal(8, 8)], {"activation": "Tanh", "alpha": 0.5}),
    ("FusedMatMul", [X, normal(2, 5, 8)], {"transB": 1, "alpha": 0.3}),
    ("FusedMatMul", [normal(8, 2, 3), normal(8, 2, 5)], {"transA": 1, "transBatchA": 1, "transBatchB": 1}),
    ("Gelu", [X], {}),
    ("BiasGelu", [X, ROW], {}),
    ("FastGelu", [X * 30, ROW], {}),
    ("QuickGelu", [X], {}),
    ("SimplifiedLayerNormalization", [X, ROW], {"domain": "", "outputs": 2, "epsilon": 0.01}),
    ("SkipLayerNormalization", [X, X[:1] * 2, ROW, OTHER_ROW, ROW * 3], {"outputs": 4}),
    ("SkipSimplifiedLayerNormalization", [X, normal(2, 3, 8, seed=1), ROW, OTHER_ROW], {"outputs": 4}),
    ("EmbedLayerNormalization", [IDS, IDS % 2, *TABLES, ROW, OTHER_ROW, np.minimum(IDS, 1)], {"outputs": 3}),
    ("EmbedLayerNormalization", [IDS, None, *TABLES[:2], None, ROW, OTHER_ROW, None, IDS % 5], {"outputs": 2}),
    ("Attention", [*PROJECTION, np.array([2, 3], i32)], HEADS),
    ("Attention", [*PROJECTION, np.array([3, 2, 1, 0], i32)], {**HEADS, "qkv_hidden_sizes": [6, 6, 12], "scale": 0.2}),
    ("Attention", [*PROJECTION, np.minimum(IDS, 1), None, normal(1, 2, 3, 3)], HEADS),
    ("Attention", [*PROJECTION, None, np.stack(PAST)], {**HEADS, "unidirectional": 1, "outputs": 2}),
    ("QAttention", [*BYTES, normal(24), np.float32(0.02), np.float32(0.01), None, np.uint8(30), np.uint8(35)], HEADS),
    ("MultiHeadAttention", [X, *KEYS, normal(24), (normal(2, 3, 5) > -1).astype(i32), normal(2, 1, 3, 5)], HEADS),
    ("MultiHeadAttention", [X, *PAST, normal(24)], HEADS),
    ("MultiHeadAttention", [X, X * 2, X + 1, None, None, None, *PAST], {**HEADS, "unidirectional": 1, "outputs": 3}),
    ("RotaryEmbedding", [X, np.array([4]), *CACHES], {}),
    (
        "RotaryEmbedding",
        [normal(2, 2, 3, 6), IDS.astype(np.int64), *CACHES],
        {**HEADS, "interleaved": 1, "rotary_embedding_dim": 4},
    ),
    (
        "GroupQueryAttention",
        [normal(2, 3, 32), *WIDE_KV, None, None, np.array([2, 2], i32), i32(3)],
        {**GROUPED, "local_window_size": 2},
    ),
    (
        "GroupQueryAttention",
        [
            normal(2, 1, 64),
            None,
            None,
            normal(2, 1, 4, 16),
            normal(2, 1, 4, 16, seed=1),
            np.array([4, 2], i32),
            i32(5),
            *WIDE_CACHES,
        ],
        {**GROUPED, "do_rotary": 1, "softcap": 3.0},
    ),
]


@pytest.mark.parametrize(("op_type", "inputs", "node"), CASES, ids=[case[0] for case in CASES])
def test_matches_onnxruntime(op_type, inputs, node):
    check_model(*node_model(op_type, inputs, **{"domain": "com.microsoft", **node}), paths=BACKENDS)


@pytest.mark.parametrize(("queries", "keys"), [(1, 4), (3, 5), (3, 2)])
@pytest.mark.parametrize("extras", ["none", "past", "masks"])
def test_causal_attention_with_unequal_queries_and_keys(queries, keys, extras):
    masks = [np.arange(2 * keys, dtype=i32).reshape(2, keys) % 3 - 1, normal(1, 2, queries, keys)]
    masks[0][:, 0] = 1
    rest = {"none": [], "past": [None, None, None, *PAST], "masks": [None, masks[0].clip(0), masks[1]]}[extras]
    inputs = [normal(2, queries, 8), normal(2, keys, 8, seed=1), normal(2, keys, 8, seed=2), *rest]
    node = {"domain": "com.microsoft", "unidirectional": 1, "outputs": 3, **HEADS}
    check_model(*node_model("MultiHeadAttention", inputs, **node), paths=BACKENDS)


@pytest.mark.parametrize(
    ("positions", "past"), [([[4, 1, 2], [7, 0, 3]], 0), ([[3], [5]], 0), ([[4], [1]], 2), ([[4, 1]], 2)]
)
def test_position_ids_give_only_the_start_of_a_first_prompt(positions, past):
    batch, length = np.shape(positions)
    new = [normal(batch, length, width, seed=seed) for seed, width in enumerate((32, 16, 16))]
    old = [normal(batch, 1, past, 16, seed=seed) if past else None for seed in (0, 1)]
    lengths = [np.full(batch, past + length - 1, i32), i32(past + length)]
    inputs = [*new, *old, *lengths, *WIDE_CACHES, np.array(positions)]
    node = {"domain": "com.microsoft", "do_rotary": 1, **GROUPED}
    check_model(*node_model("GroupQueryAttention", inputs, **node), paths=BACKENDS)


@pytest.mark.parametrize(
    ("op_type", "inputs", "attributes"),
    [("FusedConv", IMAGE, {"activation": "Mystery"}), ("Attention", PROJECTION, {**HEADS, "do_rotary": 1})],
)
def test_what_is_not_implemented_is_refused_at_load(op_type, inputs, attributes):
    with pytest.raises(texelrt.UnsupportedError, match=op_type):
        Session(node_model(op_type, inputs, domain="com.microsoft", **attributes)[0], "fragment")


def test_a_token_outside_the_table_is_an_error():
    inputs = [IDS - 1, None, *TABLES[:2], None, ROW, OTHER_ROW]
    model, feeds = node_model("EmbedLayerNormalization", inputs, domain="com.microsoft")
    with Session(model, "fragment") as session, pytest.raises(texelrt.InputError, match="table of 7 rows"):
        session.run(None, feeds)
