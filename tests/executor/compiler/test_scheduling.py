"""What fuses, what is converted, and what happens at the device's limits."""

import numpy as np
import pytest
from harness import BACKENDS, Session, assert_same, check_model, normal, reference
from planning_tools import dry_session, model_of, operators_by_pass

from texelrt import LimitError
from texelrt.glsl.ir.reduce import over
from texelrt.glsl.ir.tensor import compute, placeholder
from texelrt.glsl.ir.tracing import Trace

IMAGE = {"x": (1, 8, 6, 7)}
PRODUCERS = {
    "conv": ("p = Conv <pads = [1, 1, 1, 1]> (x, w, b)", IMAGE, (8, 8, 3, 3)),
    "depthwise": ("p = Conv <group = 8, pads = [1, 1, 1, 1]> (x, w, b)", IMAGE, (8, 1, 3, 3)),
    "gemm": ("p = Gemm(x, w, b)", {"x": (16, 8)}, (8, 8)),
}
ONE, HALF, TWO = np.float32(1), np.float32(0.5), np.float32(2)
LAYER_NORM = """
    mean = ReduceMean(x, axes) centred = Sub(x, mean) squares = Pow(centred, two) variance = ReduceMean(squares, axes)
    padded = Add(variance, half) deviation = Sqrt(padded) unit = Div(centred, deviation) y = Mul(unit, gain)
"""
GELU = "a = Div(p, two) e = Erf(a) f = Add(e, one) g = Mul(p, f) y = Mul(g, half)"


@pytest.mark.parametrize("backend", BACKENDS)
@pytest.mark.parametrize("producer", PRODUCERS)
def test_a_whole_tail_costs_no_pass(producer, backend):
    node, feeds, weights = PRODUCERS[producer]
    constants = {"w": weights, "b": (8,), "v": np.ones(8, np.float32), "slope": (8, 1, 1)[: len(weights) - 1]}
    tail = "n = BatchNormalization(p, b, b, b, v) r = Relu(n) s = Add(r, x) y = PRelu(s, slope)"
    bare = operators_by_pass(*model_of(node, feeds, "p", **constants), backend)
    fused = operators_by_pass(*model_of(f"{node} {tail}", feeds, **constants), backend)
    assert len(fused) == len(bare)


@pytest.mark.parametrize("producer", PRODUCERS)
def test_the_tail_is_the_kernels_epilogue(producer):
    node, feeds, weights = PRODUCERS[producer]
    body = f"{node} {GELU} z = {node.partition('=')[2].replace('(x', '(y')}"
    passes = operators_by_pass(*model_of(body, feeds, "z", w=weights, b=(8,), one=ONE, half=HALF, two=TWO))
    assert {"Gemm" if producer == "gemm" else "Conv", "Div", "Erf", "Add", "Mul"} in passes


@pytest.mark.parametrize(
    "body",
    [
        LAYER_NORM,
        "y = LayerNormalization(x, gain)",
        "y = Softmax(x)",
        "top = ReduceMax(x, axes) d = Sub(x, top) e = Exp(d) sum = ReduceSum(e, axes) y = Div(e, sum)",
        "s = Softmax(x) bad = IsNaN(s) y = Where(bad, half, s)",
    ],
)
def test_a_normalisation_takes_one_compute_pass_however_it_is_spelled(body):
    model, feeds = model_of(body, {"x": (2, 5, 24)}, axes=[-1], two=TWO, half=HALF, gain=(24,))
    assert len(operators_by_pass(model, feeds)) == 1
    check_model(model, feeds, paths=["compute"])


@pytest.mark.parametrize(("backend", "axis"), [("fragment", -1), ("compute", 1)])
def test_a_layer_norm_that_is_not_one_pass_never_stores_the_centred_values(backend, axis):
    model, feeds = model_of(LAYER_NORM, {"x": (2, 6, 5, 8)}, axes=[axis], two=TWO, half=HALF, gain=(8,))
    assert len(operators_by_pass(model, feeds, backend)) == 3
    check_model(model, feeds, paths=[backend])


@pytest.mark.parametrize("backend", BACKENDS)
def test_upsampling_and_concat_fold_into_the_convolution(backend):
    body = """
        low = Conv <strides = [2, 2]> (x, down) up = Resize <mode = "nearest"> (low, "", scales)
        both = Concat <axis = 1> (up, x) y = Conv(both, w)
    """
    constants = {"down": (8, 3, 1, 1), "w": (4, 11, 1, 1), "scales": np.float32([1, 1, 2, 2])}
    model, feeds = model_of(body, {"x": (1, 3, 8, 8)}, **constants)
    (joining,) = [each for each in operators_by_pass(model, feeds, backend) if {"Resize", "Concat"} & each]
    assert joining == {"Resize", "Concat", "Conv"}
    check_model(model, feeds, paths=[backend])


@pytest.mark.parametrize(
    ("view", "x", "shape", "fuses"),
    [
        ("Transpose <perm = [0, 3, 1, 2]> (p)", (2, 3, 5, 8), (2, 6, 3, 5), True),
        ("Reshape(p, shape)", (15, 8), (3, 5, 6), True),
        ("Reshape(p, shape)", (3, 5, 8), (1, 15, 1, 6), True),
        ("Reshape(p, shape)", (15, 8), (15, 2, 3), False),  # the packed axis is split
        ("Expand(p, shape)", (15, 8), (2, 15, 6), False),  # the product would be computed twice
    ],
)
def test_a_tail_beyond_a_view_fuses_if_texels_stay_whole(view, x, shape, fuses):
    body = f"p = MatMul(x, w) v = {view} s = Add(v, other) t = Tanh(s) y = Mul(t, t) z = ReduceSum(t)"
    model, feeds = model_of(body, {"x": x, "other": shape}, "y z", w=(8, 6), shape=list(shape))
    assert any({"MatMul", "Tanh"} <= each for each in operators_by_pass(model, feeds)) == fuses
    check_model(model, feeds, paths=["compute"])


def test_a_convolution_writes_a_transposed_output_itself():
    body = "p = Conv(x, w) r = Reshape(p, shape) t = Transpose <perm = [0, 2, 1]> (r) y = Add(t, position)"
    model, feeds = model_of(body, {"x": (2, 4, 3, 5)}, w=(8, 4, 1, 1), shape=[2, 8, 15], position=(15, 8))
    assert operators_by_pass(model, feeds)[-1] == {"Conv", "Reshape", "Transpose", "Add"}
    check_model(model, feeds, paths=BACKENDS)


def test_one_tensor_as_both_operands_and_the_residual():
    body = "t = Transpose(x) p = MatMul(t, x) q = Add(p, t) y = Add(q, x)"
    check_model(*model_of(body, {"x": (9, 9)}), paths=BACKENDS)


def test_kernels_that_differ_only_in_a_folded_weight_are_not_confused():
    body = "a = MatMul(x, half) b = MatMul(x, two) c = Transpose(a) y = Concat <axis = 1> (c, c) z = Expand(b, shape)"
    check_model(*model_of(body, {"x": (5, 1)}, "a b y z", half=[[HALF]], two=[[TWO]], shape=[2, 5, 1]), paths=BACKENDS)


def test_padding_lanes_reach_no_index_check_or_sum():
    """The lanes after the five columns hold 1/0, which as an index is out of range."""
    body = """
        p = MatMul(x, w) r = Reciprocal(p) i = Cast <to = 7> (r) g = Gather(table, i)
        y = ReduceSum(g, axes) z = ReduceMax(r, axes)
    """
    feeds = {"x": np.full((3, 4), 0.1, np.float32)}
    check_model(*model_of(body, feeds, "y z", w=np.ones((4, 5), np.float32), table=(4,), axes=[1]), paths=BACKENDS)


@pytest.mark.parametrize(("backend", "limit"), [("fragment", "samplers"), ("compute", "storage_buffers")])
def test_no_pass_has_more_bindings_than_the_device(backend, limit):
    body = " ".join(f"t{n + 1} = Sub(t{n}, x{n})" for n in range(30))
    model, feeds = model_of(body, dict.fromkeys(["t0", *(f"x{n}" for n in range(30))], (3, 4)), "t30")
    steps = dry_session(model, backend, **{limit: 8}).plan(feeds).steps
    assert max(len(step.inputs) + (backend == "compute") for step in steps) == 8


@pytest.mark.parametrize("backend", BACKENDS)
def test_shaders_stay_small_where_inlining_would_explode(backend):
    body = " ".join(f"u{n} = Transpose(t{n}) v{n} = Sub(t{n}, u{n}) t{n + 1} = Sin(v{n})" for n in range(100))
    chain = " ".join(f"t{n + 1} = Sin(t{n})" for n in range(100, 600))
    model, feeds = model_of(f"{body} {chain}", {"t0": (8, 8)}, "t600")
    steps = dry_session(model, backend).plan(feeds).steps
    assert len(steps) < 150 and max(step.program.source.count("\n") for step in steps) < 1000


@pytest.mark.parametrize("backend", BACKENDS)
def test_a_sum_longer_than_llvmpipe_would_loop_is_complete(backend):
    model, feeds = model_of("y = ReduceSum(x, axes)", {"x": np.ones((300_001, 2), np.int32)}, axes=[0])
    check_model(model, feeds, [np.full((1, 2), 300_001, np.int32)], paths=[backend])


def test_loops_that_together_pass_the_limit_are_refused():
    session = dry_session(model_of("y = Relu(x)", {"x": (1,)})[0], "fragment")
    with Trace().active():
        x = placeholder("x", [16_000, 4], np.dtype(np.float32))
        sums = compute([4], x.dtype, lambda i: sum(over("add", [16_000 - n], lambda k: x[k, i]) for n in range(5)))
        with pytest.raises(LimitError, match="loop trips"):
            session.compiler.planner.plan([sums])


SMALL_PIECES = {"fragment": {"texture_size": 8}, "compute": {"buffer_bytes": 1024, "storage_buffers": 8}}  # 64 texels


@pytest.mark.parametrize("backend", BACKENDS)
def test_feeds_weights_activations_and_outputs_in_several_pieces(backend):
    body = "g = Gather(table, ids) s = Add(g, x) p = MatMul(s, w) y = Softmax(p)"
    model, feeds = model_of(body, {"ids": np.arange(25) * 7 % 40, "x": (25, 12)}, table=(40, 12), w=(12, 11))
    with Session(model, backend, **SMALL_PIECES[backend]) as session:
        assert_same(session.run(None, feeds), reference(model, feeds))
        assert max(len(step.inputs) for step in session.steps()) > 4


def single_channels(count, side):
    """Each convolution's result is three quarters padding, so it has four times the pieces of its size."""
    convolutions = " ".join(f"c{n} = Conv(x, w{n})" for n in range(count))
    sums = " ".join(f"t{n + 1} = Sub(t{n}, c{n})" for n in range(count))
    weights = {f"w{n}": normal(1, 1, 1, 1, seed=n) for n in range(count)}
    return model_of(f"t0 = Neg(x) {convolutions} {sums}", {"x": (1, 1, side, side)}, f"t{count}", **weights)


@pytest.mark.parametrize(("backend", "count"), [("fragment", 9), ("compute", 5)])
def test_padding_that_makes_more_pieces_than_expected_only_fuses_less(backend, count):
    check_model(*single_channels(count, 11), paths=[backend], samplers=16, **SMALL_PIECES[backend])


@pytest.mark.parametrize("backend", BACKENDS)
def test_more_pieces_than_bindings_is_an_error_that_names_the_node(backend):
    model, feeds = single_channels(1, 40)
    with pytest.raises(LimitError, match=r"node .*bindings"):
        dry_session(model, backend, samplers=16, **SMALL_PIECES[backend]).plan(feeds)


@pytest.mark.parametrize(("columns", "passes"), [(8, 4), (48, 5)], ids=["narrowing", "widening"])
def test_a_gate_is_applied_by_the_product_that_reads_it_seldom(columns, passes):
    body = "a = Conv(x, u) m = GlobalAveragePool(a) g = Sigmoid(m) s = Mul(g, a) c = Conv(s, w) y = ReduceMax(c)"
    model, feeds = model_of(body, {"x": (2, 1, 20, 20)}, u=(24, 1, 1, 1), w=(columns, 24, 1, 1))
    with Session(model, "compute") as session:
        assert_same(session.run(None, feeds), reference(model, feeds))
        assert len(session.steps()) == passes
