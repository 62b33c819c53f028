"""GroupQueryAttention and the shared buffer of MultiHeadAttention, against onnxruntime."""

import ml_dtypes
import numpy as np
import onnxruntime
import pytest
from harness import BACKENDS, Session, assert_same, check_model, node_model, normal, reference
from planning_tools import dry_session

import texelrt

i32, f32 = np.int32, np.float32
HEADS, SHARED, SIZE = 4, 2, 16
recent_reference = pytest.mark.skipif(
    tuple(map(int, onnxruntime.__version__.split(".")[:2])) < (1, 32), reason="older onnxruntimes do not compute this"
)
LATER_INPUTS = ["cos", "sin", "positions", "bias", "sinks", "k_scale", "v_scale", "q_norm", "k_norm", "counts"]
TURNS = {"cos": np.cos(normal(40, 8)), "sin": np.sin(normal(40, 8)), "do_rotary": 1}


def grouped(length, past, lasts, total, *, keys=None, outputs=3, **others):
    """`past` is a length or the two arrays. `others` are attributes, and inputs by the names in LATER_INPUTS."""
    batch, keys = len(lasts), length if keys is None else keys
    new = [normal(batch, length, HEADS * SIZE), *(normal(batch, keys, SHARED * SIZE, seed=seed) for seed in (1, 2))]
    if isinstance(past, int):
        past = [normal(batch, SHARED, past, SIZE, seed=seed) for seed in (3, 4)]
    inputs = [*new, *past, np.array(lasts, i32), i32(total), *(others.pop(name, None) for name in LATER_INPUTS)]
    while inputs[-1] is None:
        inputs.pop()
    node = {"domain": "com.microsoft", "num_heads": HEADS, "kv_num_heads": SHARED, "outputs": outputs}
    return node_model("GroupQueryAttention", inputs, **node, **others)


def with_free_sizes(model):
    for info in model.graph.input:
        for dimension in info.type.tensor_type.shape.dim:
            dimension.Clear()
    return model


def buffer(filled, capacity, rest=0.0):
    """Keys and values, with `filled[n]` positions of sequence n in use."""
    used = (np.arange(capacity) < np.array(filled)[:, None])[:, None, :, None]
    return [np.where(used, normal(len(filled), SHARED, capacity, SIZE, seed=seed), f32(rest)) for seed in (3, 4)]


def quantized(dtype, size, mode, bits):
    past = list(np.random.default_rng(0).integers(0, 256, (2, 1, SHARED, 3, size), np.uint8).view(dtype))
    scale = np.abs(normal(*((1,) if mode == "PER_TENSOR" else (1, SHARED, 1, SIZE)))) / 2**bits + f32(0.01)
    modes = {"k_quant_type": mode, "v_quant_type": mode, "kv_cache_bit_width": bits}
    return grouped(2, past, [4], 5, k_scale=scale, v_scale=scale * 2, **modes)


WINDOWED = {"sliding_window_cache": 1, "local_window_size": 3}
CASES = {
    "a step": lambda: grouped(1, 5, [5, 5], 6, causal=1, **TURNS),
    "a later prompt": lambda: grouped(3, 5, [7], 8, local_window_size=4, rotary_interleaved=1, **TURNS),
    "fewer tokens than the mask is long": lambda: grouped(1, 5, [3], 6, **TURNS),
    "padded prompts": lambda: grouped(5, 0, [4, 0], 5, local_window_size=2, **TURNS),
    "both ways": lambda: grouped(4, 0, [3, 1], 4, causal=0),
    "both ways, with sinks": lambda: grouped(2, 3, [4], 5, causal=0, sinks=normal(HEADS), bias=normal(1, 1, 2, 5)),
    "ragged sinks": lambda: grouped(1, 4, [4, 2], 5, sinks=normal(HEADS), bias=normal(2, HEADS, 1, 5)),
    "smooth": lambda: grouped(3, 0, [2], 3, smooth_softmax=1),
    "scores": lambda: grouped(2, 4, [3], 6, outputs=4, qk_output=1, softcap=1.5, bias=normal(1, 1, 2, 6)),
    "weights": lambda: grouped(2, 4, [5], 6, outputs=4, qk_output=2, smooth_softmax=1, local_window_size=3),
    "another layer's cache": lambda: grouped(2, 5, [4], 5, keys=0, **TURNS),
    "a prompt into a buffer": lambda: grouped(3, buffer([0], 8), [2], 3, **TURNS),
    "a step into a buffer": lambda: grouped(1, buffer([4], 8), [4], 8, **TURNS),
    "ragged steps into a buffer": lambda: grouped(1, buffer([4, 1], 8), [4, 1], 5, **TURNS),
    "int8": lambda: quantized(np.int8, SIZE, "PER_CHANNEL", 8),
    "4 bits": lambda: quantized(np.uint8, SIZE // 2, "PER_TENSOR", 4),
}


@pytest.mark.parametrize("case", [pytest.param(x, marks=[recent_reference] * (x == "scores")) for x in CASES])
def test_matches_onnxruntime(case):
    check_model(*CASES[case](), paths=BACKENDS)


@pytest.mark.parametrize("backend", BACKENDS)
@recent_reference
def test_padded_chunks_match_where_they_are_specified(backend):
    counts, ends = [2, 0, 3], [4, 3, 3]
    model, feeds = grouped(3, buffer([2, 3, 0], 7), np.subtract(ends, 1), 7, counts=np.array(counts, i32), **TURNS)
    with Session(model, backend) as session:
        (y, *cache), (wanted, *wanted_cache) = session.run(None, feeds), reference(model, feeds)
        with pytest.raises(texelrt.InputError, match="query_seqlens does not fit"):
            session.run(None, feeds | {"in16": np.array([2, 0, 4], i32)})
    real = np.arange(3) < np.array(counts)[:, None]
    assert_same([y[real], *cache], [wanted[real], *wanted_cache])


@pytest.mark.parametrize("backend", BACKENDS)
def test_a_cache_that_keeps_a_window_evicts_as_onnxruntime_does(backend):
    def step(length, total):
        return grouped(length, cache, [total - 1], total, bias=normal(1, 1, length, total), **WINDOWED, **TURNS)

    cache, total, capacity, at_once = buffer([0], 5), 0, 5, 3
    with Session(with_free_sizes(step(1, 1)[0]), backend) as session:
        for length in (4, 1, 1, 7, 1):
            total += length
            model, feeds = step(length, total)
            (y, *ours), (wanted, *cache) = session.run(None, feeds), reference(model, feeds)
            kept = total + at_once * (max(total - capacity, 0) // -at_once)
            assert_same([y, *(each[:, :, :kept] for each in ours)], [wanted, *(each[:, :, :kept] for each in cache)])


@pytest.mark.parametrize("backend", BACKENDS)
@pytest.mark.parametrize("filled", [[3], [3, 1]])
def test_unused_rows_of_a_buffer_are_kept_and_never_read(filled, backend):
    model, feeds = grouped(1, buffer(filled, 6, np.nan), filled, 6)
    y, *cache = reference(*grouped(1, buffer(filled, 6), filled, 6))
    check_model(model, feeds, [y, *(np.where(each == 0, f32(np.nan), each) for each in cache)], paths=[backend])


def test_heads_are_normalised_before_they_are_turned():
    weights, epsilons = {"q_norm": normal(SIZE), "k_norm": normal(SIZE, seed=1)}, (0.5, 0.25)
    model, feeds = grouped(2, 3, [4], 5, qk_norm_epsilon=epsilons[0], k_norm_epsilon=epsilons[1], **weights, **TURNS)
    plain, plain_feeds = grouped(2, 3, [4], 5, **TURNS)
    for name, weight, epsilon in zip(("in0", "in1"), weights.values(), epsilons):
        heads = feeds[name].reshape(-1, SIZE)
        plain_feeds[name] = (heads / np.sqrt((heads**2).mean(1, keepdims=True) + epsilon) * weight).reshape(1, 2, -1)
    check_model(model, feeds, reference(plain, plain_feeds), paths=BACKENDS)


def test_a_float8_cache_holds_rounded_rows():
    def rounded(x):
        return (x / f32(0.25)).astype(ml_dtypes.float8_e4m3fn)

    past, scale = [rounded(each) for each in buffer([3], 3)], np.array([0.25], f32)
    modes = {"k_quant_type": "PER_TENSOR", "v_quant_type": "PER_TENSOR"}
    model, feeds = grouped(1, past, [3], 4, k_scale=scale, v_scale=scale, **modes)
    plain, plain_feeds = grouped(1, [each.astype(f32) / 4 for each in past], [3], 4)
    plain_feeds |= {name: rounded(feeds[name]).astype(f32) / 4 for name in ("in1", "in2")}
    y, *cache = reference(plain, plain_feeds)
    check_model(model, feeds, [y, *map(rounded, cache)], paths=BACKENDS)


@pytest.mark.parametrize("backend", BACKENDS)
@pytest.mark.parametrize("capacity", [None, 30])
def test_steps_share_one_plan(capacity, backend):
    def step(past):
        cache = past if capacity is None else buffer([past, past], capacity)
        return grouped(1, cache, [past, past], past + 1, local_window_size=7, **TURNS)

    with Session(with_free_sizes(step(3)[0]), backend) as session:
        for past in (3, 4, 5, 8, 21, 2):
            assert_same(session.run(None, step(past)[1]), reference(*step(past)))
        assert session.stats().plans_built == 2


@pytest.mark.parametrize("backend", BACKENDS)
def test_a_cache_that_is_fed_back_grows_in_one_block(backend):
    expected = kept = buffer([0], 0)
    with Session(with_free_sizes(grouped(1, 0, [0], 1, **TURNS)[0]), backend) as session:
        blocks = []
        for length in (3, 1, 1, 1, 1):
            total = expected[0].shape[2] + length
            model, feeds = grouped(length, expected, [total - 1], total, **TURNS)
            y, *kept = session.run(None, feeds | {"in3": kept[0], "in4": kept[1]}, keep_on_device=["out1", "out2"])
            wanted, *expected = reference(model, feeds)
            assert_same([y, *map(np.asarray, kept)], [wanted, *expected])
            blocks.append(getattr(kept[0], "block", None))
        assert blocks[-1] is blocks[-2] is blocks[-3] is not None


@pytest.mark.parametrize("past", [5, 8])
def test_a_plan_that_is_made_without_running_needs_no_lengths(past, monkeypatch):
    model, feeds = grouped(1, buffer([5], past), [5], 6, constant=[6], bias=normal(1, 1, 1, 6), **TURNS)
    assert dry_session(model).plan(feeds).steps
    monkeypatch.setattr("texelrt.ops.cache_steps._shortest_and_longest", lambda lasts: None)
    check_model(model, feeds, paths=["webgl2"])


@pytest.mark.parametrize("lasts", [[6], [0], [-1]])
def test_a_length_that_does_not_fit_is_an_error(lasts):
    model, feeds = grouped(2, 4, [5], 6)
    with Session(model, "fragment") as session:
        session.run(None, feeds)
        with pytest.raises(texelrt.TexelError, match=r"GroupQueryAttention.*seqlens_k does not fit"):
            session.run(None, feeds | {"in5": np.array(lasts, i32)})


def shared_multi_head(length, past, beams=None, **attributes):
    new = [normal(4, length, 2 * SIZE, seed=seed) for seed in range(3)]
    inputs = [*new, None, None, None, *buffer([9] * 4, 9), np.array([past], i32), beams]
    return node_model("MultiHeadAttention", inputs, domain="com.microsoft", num_heads=2, outputs=3, **attributes)


@pytest.mark.parametrize("backend", BACKENDS)
@recent_reference
def test_multi_head_attention_fills_a_buffer_on_one_plan(backend):
    with Session(shared_multi_head(2, 0, unidirectional=1)[0], backend) as session:
        for past in (0, 2, 3, 7):
            model, feeds = shared_multi_head(2, past, unidirectional=1)
            assert_same(session.run(None, feeds), reference(model, feeds))
        assert session.stats().plans_built == 2
        with pytest.raises(texelrt.TexelError, match="2 tokens after 8 do not fit a cache of 9"):
            session.run(None, shared_multi_head(2, 8)[1])


def test_multi_head_attention_follows_beams():
    beams = np.random.default_rng(0).integers(2, size=(2, 2, 9), dtype=i32)
    check_model(*shared_multi_head(1, 5, beams), paths=BACKENDS)
