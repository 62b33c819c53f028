"""The kernels for a few rows, and weights that stay packed, against onnxruntime."""

import numpy as np
import pytest
from harness import BACKENDS, Session, assert_same, check_model, node_model, normal, reference
from onnx import TensorProto, helper
from planning_tools import dry_session, model_of

from texelrt.glsl.kernels.compute.gemv import Streaming

RMS = "s = Mul(x, x) m = ReduceMean(s, last) e = Add(m, tiny) r = Sqrt(e) n = Div(x, r) a = Mul(n, gain)"
LAYER_NORM = "a = LayerNormalization(x, gain, gain)"
ATTENTION = "t = Transpose<perm = [0, 2, 1]>(k) p = MatMul(q, t) m = Add(p, mask) s = Softmax(m) y = MatMul(s, v)"


def on_a_gpu(model, **settings):
    return Session(model, "compute", software=False, **settings)


def kernels(session):
    return [step.kernel.name.split()[0] for step in session.steps()]


@pytest.mark.parametrize(
    "streaming", [Streaming(2, 128, 4), Streaming(4, 64, 16), Streaming(8, 32, 8), Streaming(8, 64, 8)], ids=str
)
@pytest.mark.parametrize(("rows", "depth", "columns"), [(1, 1030, 37), (3, 18, 70), (4, 64, 8)])
def test_a_product_of_few_rows(streaming, rows, depth, columns):
    model, feeds = model_of(
        "p = MatMul(x, w) y = Add(p, r)", {"x": (rows, depth), "r": (rows, columns)}, w=(depth, columns)
    )
    with on_a_gpu(
        model, choose=lambda *_: streaming if rows == 1 else streaming._replace(split=256 // streaming.lanes)
    ) as session:
        assert_same(session.run(None, feeds), reference(model, feeds), atol=1e-4)
        assert "gemv" in kernels(session)


@pytest.mark.parametrize("norm", [RMS, LAYER_NORM], ids=["rms", "layer"])
@pytest.mark.parametrize("depth", [64, 70])
def test_a_normalisation_and_a_gate_take_no_pass_of_their_own(norm, depth):
    body = f"{norm} g = MatMul(a, wg) u = MatMul(a, wu) z = Sigmoid(g) h = Mul(g, z) y = Mul(h, u)"
    weights = {"wg": (depth, 40), "wu": (depth, 40), "gain": (depth,), "last": [-1], "tiny": np.float32(1e-5)}
    model, _ = model_of(body, {"x": (1, 1, depth)}, **weights)
    with on_a_gpu(model) as session:
        for rows in (1, 2, 4, 7, 3):
            feeds = {"x": normal(1, rows, depth) + 1}
            assert_same(session.run(None, feeds), reference(model, feeds), atol=1e-3)
        assert set(kernels(session)) == {"gemv"} and session.stats().passes == 2


def test_a_row_too_long_for_shared_memory_is_normalised_first():
    model, feeds = model_of(f"{LAYER_NORM} y = MatMul(a, w)", {"x": (1, 9000)}, gain=(9000,), w=(9000, 4))
    with on_a_gpu(model, shared_bytes=32768) as session:
        assert_same(session.run(None, feeds), reference(model, feeds), atol=2e-3)
        assert kernels(session) == ["rows", "gemv"]


def attention_feeds(rows, keys, depth=8, value_depth=8):
    shapes = {"q": (3, rows, depth), "k": (3, keys, depth), "v": (3, keys, value_depth), "mask": (rows, keys)}
    return {name: normal(*shape, seed=seed) for seed, (name, shape) in enumerate(shapes.items())}


@pytest.mark.parametrize(("rows", "depth", "value_depth"), [(1, 8, 8), (2, 6, 21)])
def test_attention_over_any_number_of_keys(rows, depth, value_depth):
    model, _ = model_of(ATTENTION, attention_feeds(rows, 2))
    with on_a_gpu(model) as session:
        for keys in (5, 127, 128, 129, 700, 2):
            feeds = attention_feeds(rows, keys, depth, value_depth)
            feeds["mask"][:, : keys - 2] = -np.inf if keys == 700 else feeds["mask"][:, : keys - 2]
            assert_same(session.run(None, feeds), reference(model, feeds))
        assert kernels(session).count("split") == session.stats().plans_built == 2


@pytest.mark.parametrize("poison", [np.nan, np.inf, -np.inf])
def test_attention_with_no_finite_softmax_gives_nan(poison):
    feeds = attention_feeds(1, 300)
    feeds["mask"][:, slice(None) if poison < 0 else 200] = poison
    with on_a_gpu(model_of(ATTENTION, feeds)[0]) as session:
        assert np.isnan(session.run(None, feeds)[0]).all()


def nbits(bits, rows, with_zeros, depth=256, columns=72):
    rng, blocks = np.random.default_rng(bits), depth // 32
    inputs = [
        normal(rows, depth),
        rng.integers(256, size=(columns, blocks, 4 * bits), dtype=np.uint8),
        normal(columns * blocks) / 2**bits,
        rng.integers(256, size=columns * blocks * bits // 8, dtype=np.uint8) if with_zeros else None,
    ]
    settings = {"K": depth, "N": columns, "bits": bits, "block_size": 32}
    return node_model("MatMulNBits", inputs, constant=(1, 2, 3), domain="com.microsoft", **settings)


def dequantized(element, transposed):
    shape, (lo, hi) = (96, 64), {"INT8": (-128, 128), "UINT8": (0, 256), "INT4": (-8, 8), "UINT4": (0, 16)}[element]
    body = f"w = DequantizeLinear<axis = 1>(codes, scales) y = Gemm<transB = {int(transposed)}>(x, w)"
    model, feeds = model_of(body, {"x": (1, shape[transposed])}, scales=normal(shape[1]) / hi)
    codes = np.random.default_rng(0).integers(lo, hi, shape)
    model.graph.initializer.append(helper.make_tensor("codes", getattr(TensorProto, element), shape, codes.ravel()))
    return model, feeds


def integer_product():
    codes = np.random.default_rng(0).integers(-128, 128, (640, 48), np.int8)
    x = np.random.default_rng(1).integers(128, size=(1, 640), dtype=np.uint8)
    return model_of("y = MatMulInteger(x, w)", {"x": x}, w=codes)


def half_product():
    return model_of("y = MatMul(x, w)", {"x": normal(1, 96).astype(np.float16)}, w=normal(96, 64).astype(np.float16))


SMALL_WEIGHTS = {
    **{f"{bits} bits": nbits(bits, 1, bits != 4, depth=1024) for bits in (2, 4, 8)},
    **{
        f"{element} {across}": dequantized(element, across) for element in ("INT8", "UINT4") for across in (False, True)
    },
    "UINT8": dequantized("UINT8", False),
    "INT4": dequantized("INT4", False),
    "MatMulInteger": integer_product(),
    "float16": half_product(),
}


@pytest.mark.parametrize("backend", BACKENDS)
@pytest.mark.parametrize("name", SMALL_WEIGHTS)
def test_weights_stay_as_small_as_in_the_file_for_one_row_and_for_many(name, backend):
    model, feeds = SMALL_WEIGHTS[name]
    ((input_name, x),) = feeds.items()
    model.graph.input[0].type.tensor_type.shape.dim[0].dim_param = "rows"
    tolerance = 2e-3 if name == "float16" else 1e-4
    with Session(model, backend, software=False) as session:
        for rows in (1, 70):
            feeds = {input_name: np.stack([np.roll(x[0], at) for at in range(rows)])}
            assert_same(session.run(None, feeds), reference(model, feeds), tolerance, tolerance)
        in_file = sum(each.ByteSize() for each in model.graph.initializer)
        assert session.stats().weight_bytes <= 1.3 * in_file


def test_an_embedding_that_is_tied_to_a_product_is_uploaded_once():
    model, _ = nbits(4, 1, False)
    codes, scales = "in1", "in2"
    shapes = {"table": [72, 128], "blocks": [72, 8]}
    model.graph.initializer.extend(helper.make_tensor(name, TensorProto.INT64, [2], x) for name, x in shapes.items())
    nodes = [
        helper.make_node("Reshape", [codes, "table"], ["bytes"]),
        helper.make_node("Reshape", [scales, "blocks"], ["factors"]),
        helper.make_node(
            "GatherBlockQuantized", ["bytes", "ids", "factors"], ["in0"], domain="com.microsoft", block_size=32
        ),
        model.graph.node.pop(),
    ]
    model.graph.node.extend(nodes)
    model.graph.input[0].CopyFrom(helper.make_tensor_value_info("ids", TensorProto.INT64, [None]))
    feeds = {"ids": np.array([70])}
    check_model(model, feeds, atol=1e-4)
    steps = dry_session(model).plan(feeds).steps
    assert len({place for step in steps for place in step.inputs if hasattr(place, "tensor")}) == 2


@pytest.mark.parametrize("name", [name for name in SMALL_WEIGHTS if name not in ("float16", "MatMulInteger")])
def test_one_row_unpacks_its_codes_without_converting_integers(name):
    model, feeds = SMALL_WEIGHTS[name]
    with on_a_gpu(model) as session:
        assert_same(session.run(None, feeds), reference(model, feeds), 1e-4, 1e-4)
        (source,) = [step.program.source for step in session.steps() if step.kernel.name.startswith("gemv")]
    assert source.count("= uintBitsToFloat(v") >= 32


def test_the_two_products_of_a_gate_do_not_wait_for_each_other():
    body = "g = MatMul(x, a) s = Sigmoid(g) h = Mul(g, s) u = MatMul(x, b) m = Mul(h, u) y = MatMul(m, c)"
    model, feeds = model_of(body, {"x": (1, 40)}, a=(40, 70), b=(40, 70), c=(70, 24))
    with Session(model, "compute", software=False) as session:
        assert_same(session.run(None, feeds), reference(model, feeds), atol=1e-3)
        first, second, last = [step for step in session.steps() if step.kernel.name.startswith("gemv")]
    assert first.outputs[0] not in second.inputs
    assert {first.outputs[0], second.outputs[0]} <= set(last.inputs)
