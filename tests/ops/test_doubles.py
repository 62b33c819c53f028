"""Doubles are computed as doubles where the backend has them, and elsewhere as float32 with a warning."""

import math

import numpy as np
import pytest
from harness import ON_VULKAN, Session, assert_same, graph_model, node_model, reference
from onnx import TensorProto
from onnx.helper import make_node
from onnx.reference import ReferenceEvaluator

ON_OPENGL = pytest.mark.skipif(ON_VULKAN, reason="it needs the fragment path")
TINY = 1e-300  # denormals may become zero
SPECIAL = [0.0, -0.0, 1, -1, 2, -2, 0.5, -0.5, 2.5, 3, 1e300, -1e300, 709.7, 710.4, -745, np.inf, -np.inf, np.nan]
FUNCTIONS = {
    **{
        name: getattr(np, name.lower())
        for name in ["Exp", "Expm1", "Log", "Log1p", "Sqrt", "Sin", "Cos", "Tan", "Sinh", "Cosh", "Tanh"]
    },
    **{name: getattr(np, f"arc{name[1:]}") for name in ["Asin", "Acos", "Atan", "Asinh", "Acosh", "Atanh"]},
    **{name: getattr(np, name.lower()) for name in ["Floor", "Ceil", "Round", "Abs", "Sign", "Reciprocal"]},
    "Erf": np.vectorize(math.erf),
    "Sigmoid": lambda x: 1 / (1 + np.exp(-x)),
    "Softplus": lambda x: np.logaddexp(x, 0),
}


def normal(*shape, seed=0):
    return np.random.default_rng([seed, *shape]).standard_normal(shape)


def spread(seed):
    """Ordinary numbers, those of every size, and those near 1 and near multiples of pi/2."""
    random, signs = np.random.default_rng(seed), np.sign(normal(2000, seed=seed))
    sizes = [signs * 10 ** random.uniform(-most, most, 2000) for most in (3, 20, 290)]
    near_one = signs * (1 + signs[::-1] * 10 ** random.uniform(-15, -1, 2000))
    return np.concatenate([normal(2000, seed=seed), *sizes, near_one, np.arange(1, 501) * np.pi / 2])


def results(nodes, feeds, constants=None, opset=21, **settings):
    names = [name for node in nodes for name in node.output]
    with Session(graph_model(nodes, feeds, names, constants, opset), "compute", **settings) as session:
        return dict(zip(names, session.run(None, feeds)))


def test_functions_are_right_to_a_few_units_in_the_last_place():
    x = np.concatenate([SPECIAL, spread(0), [6381956970095103 * 2.0**797]])  # the nearest to a multiple of pi/2
    found = results([make_node(name, ["x"], [name]) for name in FUNCTIONS], {"x": x}, opset=29)
    for name, function in FUNCTIONS.items():
        with np.errstate(all="ignore"):
            np.testing.assert_allclose(found[name], function(x), rtol=1.5e-15, atol=TINY, err_msg=name)


def test_arithmetic():
    grid = np.meshgrid(SPECIAL, SPECIAL)
    a, b = (np.concatenate([grid[at].ravel(), np.random.default_rng(at).permutation(spread(at))]) for at in (0, 1))
    exact = {"Add": np.add, "Sub": np.subtract, "Mul": np.multiply, "Min": np.minimum, "Max": np.maximum}
    exact |= {"Less": np.less, "Equal": np.equal, "GreaterOrEqual": np.greater_equal}
    nodes = [make_node(name, ["a", "b"], [name]) for name in [*exact, "Div", "Pow"]]
    found = results([*nodes, make_node("Mod", ["a", "b"], ["Mod"], fmod=1)], {"a": a, "b": b})
    with np.errstate(all="ignore"):
        for name, function in (exact | {"Mod": np.fmod}).items():
            np.testing.assert_allclose(found[name], function(a, b), rtol=0, atol=TINY, err_msg=name)
        np.testing.assert_allclose(found["Div"], a / b, rtol=5e-16, atol=TINY)
        for most, rtol in ((8, 2e-15), (np.inf, 3e-13)):
            chosen = ~(np.abs(b) > most)
            np.testing.assert_allclose(found["Pow"][chosen], (a**b)[chosen], rtol=rtol, atol=TINY)


def test_the_models_order_and_constants_are_kept():
    steps = [("Add", "x big", "s"), ("Sub", "s big", "rounded"), ("Mul", "x tenth", "part"), ("Sub", "x x", "none")]
    x, constants = np.array([0.3, 1e-9, -7.7, np.inf]), {"big": np.float64(2**40), "tenth": np.float64(0.1)}
    found = results([make_node(op, a.split(), [y]) for op, a, y in steps], {"x": x}, constants)
    assert_same([found[y] for _, _, y in steps[1:]], [x + 2**40 - 2**40, x * 0.1, np.array([0, 0, 0, np.nan])], 0, 0)


def test_casts():
    x = np.concatenate([[1 + 2**-11 + 2**-40, 2**-25 + 2**-60, 65519.999, 2**24 + 1, 0.1], normal(500) * 1e4])
    types = {"FLOAT": np.float32, "FLOAT16": np.float16, "INT32": np.int32, "INT64": np.int64, "BOOL": np.bool_}
    nodes = [make_node("Cast", ["x"], [name], to=getattr(TensorProto, name)) for name in types]
    nodes += [make_node("Cast", [name], [f"from {name}"], to=TensorProto.DOUBLE) for name in types]
    found = results(nodes, {"x": x})
    for name, dtype in types.items():
        with np.errstate(over="ignore"):
            assert_same([found[name], found[f"from {name}"]], [x.astype(dtype), x.astype(dtype).astype(float)], 0, 0)


def test_operators_that_have_float32_kernels_or_methods():
    feeds = {"x": normal(2, 9, 70), "image": normal(1, 4, 6, 5), "long": normal(20001), "close": 1 + normal(40) * 1e-12}
    constants = {
        "w": normal(70, 5),
        "filters": normal(4, 1, 3, 3),
        "scale": normal(4),
        "two": [2],
        "last": 2,
        "k": [7],
    }
    constants |= {"gates": normal(1, 12, 70) / 8, "again": normal(1, 12, 3)}
    nodes = [
        make_node("MatMul", ["x", "w"], ["product"]),
        make_node("Conv", ["image", "filters"], ["convolved"], group=4, pads=[1] * 4),
        make_node("Softmax", ["x"], ["shares"]),
        make_node("InstanceNormalization", ["image", "scale", "scale"], ["normalised"], epsilon=0.25),
        make_node("AveragePool", ["image"], ["pooled"], kernel_shape=[3, 3]),
        make_node("ReduceSum", ["long"], ["sum"]),
        make_node("ReduceLogSumExp", ["x", "two"], ["smooth"]),
        make_node("CumSum", ["x", "last"], ["running"]),
        make_node("TopK", ["close", "k"], ["top", "places"]),
        make_node("ArgMin", ["close"], ["place"]),
        make_node("LSTM", ["x", "gates", "again"], ["states"], hidden_size=3),
    ]
    found = results(nodes, feeds, constants, precision="fp16")  # which leaves doubles alone
    expected = ReferenceEvaluator(graph_model(nodes, feeds, list(found), constants)).run(None, feeds)
    for name, wanted in zip(found, expected):
        assert found[name].dtype == wanted.dtype
        np.testing.assert_allclose(found[name], wanted, rtol=1e-12, atol=1e-13, err_msg=name)


def test_a_float32_kernel_between_doubles():
    nodes = [
        make_node("Cast", ["x"], ["single"], to=TensorProto.FLOAT),
        make_node("MatMul", ["single", "w"], ["product"]),
        make_node("Cast", ["product"], ["y"], to=TensorProto.DOUBLE),
    ]
    feeds = {"x": normal(12, 16)}
    model = graph_model(nodes, feeds, ["y"], {"w": normal(16, 8).astype(np.float32)})
    with Session(model, "compute") as session:
        assert_same(session.run(None, feeds), reference(model, feeds))
        assert any(step.kernel.problem for step in session.steps())


@ON_OPENGL
def test_only_a_backend_without_doubles_warns_and_device_tensors_cross_between_them(caplog):
    model, feeds = node_model("Neg", [normal(5)])
    x, rounded = feeds["in0"], feeds["in0"].astype(np.float32).astype(float)
    with Session(model, "compute") as double, Session(model, "fragment") as single:
        (exact,) = double.run(None, {"in0": double.to_device(x)}, keep_on_device=True)
        assert_same([exact.numpy(), *double.run(None, {"in0": single.to_device(x)})], [-x, -rounded], 0, 0)
        assert not caplog.records
        assert_same(single.run(None, {"in0": exact}), [rounded], 0, 0)
        assert ["as float32" in record.message for record in caplog.records] == [True]
