"""Functions of one element, against float64, and the traps of GLSL arithmetic."""

import math

import numpy as np
import pytest
from harness import check_model, check_node, graph_model, normal
from onnx import helper

SPECIAL = np.array([0, -0.0, 1, -1, np.inf, -np.inf, np.nan, 0.5, 2.5, -3.5, 45, -45, 89, -89, 1e30, -1e30], np.float32)
SIZES = np.concatenate([np.geomspace(1e-30, 3e37, 700), np.linspace(0, 12, 600), np.arange(1, 200) * np.pi / 2])
NEAR_ONE = 1 + np.outer([-1, 1], np.geomspace(1e-7, 0.5, 100)).ravel()
SWEEP = np.concatenate([SPECIAL, SIZES, -SIZES, NEAR_ONE, -NEAR_ONE]).astype(np.float32)

# With the relative error allowed. exp scales its argument first, which costs more the larger that is.
FUNCTIONS = {
    "Abs": (np.abs, 0),
    "Neg": (np.negative, 0),
    "Sign": (np.sign, 0),
    "Floor": (np.floor, 0),
    "Ceil": (np.ceil, 0),
    "Round": (np.rint, 0),
    "Reciprocal": (np.reciprocal, 5e-7),
    "Sqrt": (np.sqrt, 5e-7),
    "Exp": (np.exp, 1e-5),
    "Expm1": (np.expm1, 1e-5),
    "Log": (np.log, 1e-6),
    "Log1p": (np.log1p, 1e-6),
    "Erf": (np.vectorize(math.erf), 2e-6),
    "Sin": (np.sin, 1e-6),
    "Cos": (np.cos, 1e-6),
    "Tan": (np.tan, 1e-6),
    "Asin": (np.arcsin, 1e-6),
    "Acos": (np.arccos, 1e-6),
    "Atan": (np.arctan, 1e-6),
    "Sinh": (np.sinh, 1e-5),
    "Cosh": (np.cosh, 1e-5),
    "Tanh": (np.tanh, 2e-6),
    "Asinh": (np.arcsinh, 1e-6),
    "Acosh": (np.arccosh, 1e-6),
    "Atanh": (np.arctanh, 1e-6),
    "Sigmoid": (lambda x: 1 / (1 + np.exp(-x)), 1e-5),
    "Softplus": (lambda x: np.logaddexp(x, 0), 1e-5),
    "Relu": (lambda x: np.maximum(x, 0), 0),
}


def exactly(function, *arrays):
    with np.errstate(all="ignore"):
        return [function(*[array.astype(np.float64) for array in arrays]).astype(np.float32)]


@pytest.mark.parametrize("name", FUNCTIONS)
def test_relative_accuracy_over_all_floats(name):
    function, rtol = FUNCTIONS[name]
    for constant in ((), (0,)):
        check_node(name, [SWEEP], expected=exactly(function, SWEEP), rtol=rtol, atol=2e-38, opset=29, constant=constant)


@pytest.mark.parametrize(
    ("name", "attributes"),
    [
        ("LeakyRelu", {"alpha": 0.3}),
        ("ThresholdedRelu", {"alpha": 0.5}),
        ("Shrink", {"bias": 1.5, "lambd": 1.0}),
        ("Elu", {"alpha": 2.0}),
        ("Selu", {}),
        ("Celu", {"alpha": 0.7}),
        ("HardSigmoid", {"alpha": 0.4, "beta": 0.3}),
        ("HardSwish", {}),
        ("Softsign", {}),
        ("Mish", {}),
        ("Gelu", {}),
        ("Gelu", {"approximate": "tanh"}),
        ("Swish", {"alpha": 1.7}),
    ],
)
def test_activations(name, attributes):
    x = np.concatenate([normal(50) * 3, SPECIAL[np.isfinite(SPECIAL)]])
    check_node(name, [x], opset=24, **attributes)


def test_gated_activations():
    a, b = normal(3, 5), normal(3, 5, seed=1)
    check_node("SwiGLU", [a, b], expected=[a / (1 + np.exp(-2 * a)) * b], opset=29, alpha=2.0)
    gelu = exactly(lambda x: x / 2 * (1 + np.vectorize(math.erf)(x / 2**0.5)), a)[0]
    check_node("GeGLU", [a, b], expected=[gelu * b], opset=29)


def test_prelu_broadcasts_its_slope():
    x, slope = normal(2, 3, 3, 3), normal(3)
    check_node("PRelu", [x, slope])
    check_node("PRelu", [x, slope], expected=[np.where(x < 0, x * slope[:, None, None], x)], opset=6)


PAIRS = [grid.ravel() for grid in np.meshgrid(SPECIAL, SPECIAL)]


@pytest.mark.parametrize(("name", "function"), [("Min", np.minimum), ("Max", np.maximum), ("Pow", np.power)])
def test_special_values_in_pairs(name, function):
    check_node(name, PAIRS, expected=exactly(function, *PAIRS), rtol=2e-5, atol=2e-38)


def test_nan_is_unordered_and_survives_clip():
    names = ["Equal", "Less", "Greater", "LessOrEqual", "GreaterOrEqual"]
    nodes = [helper.make_node(name, ["a", "b"], [name]) for name in names]
    nodes += [helper.make_node(name, ["a"], [name]) for name in ("IsNaN", "IsInf")]
    nodes += [
        helper.make_node("IsInf", ["a"], ["low"], detect_positive=0),
        helper.make_node("Clip", ["a", "lo", "hi"], ["c"]),
    ]
    feeds, bounds = dict(zip("ab", PAIRS)), {"lo": np.float32(0), "hi": np.float32(6)}
    check_model(graph_model(nodes, feeds, [node.output[0] for node in nodes], bounds), feeds)


@pytest.mark.parametrize("exponent", [0, 2, 3, 7, -1, -2, 0.5, -0.5, 1.5, -5])
def test_constant_exponents(exponent):
    inputs = [SPECIAL, np.float32(exponent)]
    expected = exactly(np.power, SPECIAL, np.full_like(SPECIAL, exponent))  # for a scalar 0.5, NumPy is not C's pow
    check_node("Pow", inputs, constant=[1], expected=expected, rtol=1e-6, atol=2e-38)


def test_whole_powers_and_quotients_are_exact():
    check_node("Pow", [np.float32([5, -3, 10, 7]), np.float32([3, 5, 7, 2])], rtol=0, atol=0)
    check_node("Pow", [np.int32([3, -7, 9, 2]), np.float32([19, 11, 0.25, -1])])
    a, b = np.meshgrid(np.arange(-99, 100, dtype=np.float32), np.arange(1, 200, dtype=np.float32))
    check_node("Div", [a * b, b], rtol=0, atol=0)
    check_node("Div", [a * 41, np.float32(41)], constant=[1], rtol=0, atol=0)


def test_a_base_near_one_keeps_its_digits():
    inputs = [np.float32([1.0001, 0.99999, 1.0000002]), np.float32([10000.5, 3e5, 1e7])]
    check_node("Pow", inputs, expected=exactly(np.power, *inputs), rtol=2e-6, atol=0)


@pytest.mark.parametrize(("fmod", "function"), [(1, np.fmod), (0, np.mod)])
def test_float_remainders_are_exact(fmod, function):
    shuffled = np.random.default_rng(0).permutation(SWEEP)
    inputs = [np.concatenate([PAIRS[0], SWEEP]), np.concatenate([PAIRS[1], shuffled])]
    check_node("Mod", inputs, expected=exactly(function, *inputs), rtol=0, atol=2e-38, opset=28, fmod=fmod)


def test_float_constants_reach_shaders_bit_for_bit():
    values = np.float32([1e-45, 1e-38, 1.2e-38, 0.1, 1 + 2**-23, 16777215, 1e21, 3.4028235e38, np.inf, -0.0, np.nan])
    constants = {f"c{at}": value for at, value in enumerate(values)} | {"none": np.float32(7)}
    constants |= {f"k{at}": np.int32(at) for at in range(len(values))}
    nodes, result = [], "none"
    for at in range(len(values)):
        nodes += [helper.make_node("Equal", ["x", f"k{at}"], [f"e{at}"])]
        nodes += [helper.make_node("Where", [f"e{at}", f"c{at}", result], [result := f"w{at}"])]
    nodes.append(helper.make_node("BitCast", [result], ["bits"], to=6))
    feeds = {"x": np.arange(len(values), dtype=np.int32)}
    check_model(graph_model(nodes, feeds, ["bits"], constants, opset=26), feeds, [values.view(np.int32)])


def test_integer_powers_in_a_long_loop():
    feeds = {"x": np.full((2, 16000), -1, np.int32), "e": np.full((2, 16000), 2**30 + 1, np.int32)}
    nodes = [helper.make_node("Pow", ["x", "e"], ["p"]), helper.make_node("ReduceSum", ["p"], ["y"], axes=[1])]
    check_model(graph_model(nodes, feeds, ["y"], opset=12), feeds, [np.int32([[-16000], [-16000]])])
