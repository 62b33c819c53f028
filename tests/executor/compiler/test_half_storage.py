"""With fp16 precision, only values of ordinary size whose readers tolerate rounding are halves."""

import numpy as np
import pytest
from harness import BACKENDS, Session, assert_same, check_model, normal, reference
from planning_tools import dry_session, model_of

MASK = np.float32([[0] * 4 + [-1e9] * 4])
TAILS = {
    "square": "e = Sub(p, far) t = Mul(e, e)",
    "power": "e = Sub(p, far) t = Pow(e, two)",
    "exponential": "e = Add(p, twelve) t = Exp(e)",
    "large factor": "t = Mul(p, million)",
    "constant mask": "t = Add(p, fixed_mask)",
    "fed mask": "t = Add(p, mask)",
    "selected mask": "hidden = Less(mask, minus_two) t = Where(hidden, million, p)",
}
READ_TWICE = "least = ReduceMin(t) greatest = ReduceMax(t) y = Concat<axis=0>(least, greatest)"  # so that t is stored


@pytest.mark.parametrize("backend", BACKENDS)
@pytest.mark.parametrize("tail", TAILS)
def test_a_tail_beyond_the_range_of_halves_stays_finite(tail, backend):
    numbers = {"far": 300, "two": 2, "minus_two": -2, "twelve": 12, "million": 1e6}
    constants = {name: np.float32(value) for name, value in numbers.items()}
    model, feeds = model_of(
        f"p = MatMul(x, w) {TAILS[tail]} {READ_TWICE}",
        {"x": (1, 8), "mask": MASK},
        w=normal(8, 8) / 3,
        fixed_mask=MASK,
        **constants,
    )
    with Session(model, backend, precision="fp16") as session:
        assert_same(session.run(None, feeds), reference(model, feeds), rtol=5e-3, atol=5e-3)


def test_a_bias_and_an_activation_stay_in_halves():
    body = f"p = MatMul(x, w) biased = Add(p, b) t = Clip(biased, zero, huge) {READ_TWICE}"
    model, feeds = model_of(body, {"x": (4, 8)}, w=(8, 8), b=(8,), zero=np.float32(0), huge=np.float32(3e38))
    assert halves_written(model, feeds) == [True]


def halves_written(model, feeds):
    steps = dry_session(model, half=True).plan(feeds).steps
    return ["pack_halves(value)" in step.program.source for step in steps if step.kernel.problem]


NUMBERS = {"one": 1, "tiny": 1e-10, "small": 1e-6, "ten": 10, "far": 300, "million": 1e6, "low": -1e9}
NUMBERS = {name: np.float32(value) for name, value in NUMBERS.items()}
TWICE = "Concat<axis=0>(t, t)"  # so that t is stored
# By name: the graph, and the scale of its feed.
FRAGILE = {
    "floor before a logarithm": (f"p = MatMul(x, w) t = Max(p, tiny) c = {TWICE} y = Log(c)", 1),
    "reciprocal": (f"p = MatMul(x, w) r = Relu(p) t = Add(r, small) c = {TWICE} y = Reciprocal(c)", 1),
    "negative power": (f"p = MatMul(x, w) t = Abs(p) c = {TWICE} n = Neg(one) y = Pow(c, n)", 1e-7),
    "complement": (f"p = MatMul(x, w) t = Sigmoid(p) c = {TWICE} d = Sub(one, c) y = Log(d)", 3),
    "angles after a bias": (f"p = MatMul(x, w) t = Add(p, b) c = {TWICE} y = Sin(c)", 1000),
    "fractional part": (f"t = MatMul(x, w) c = {TWICE} y = Mod<fmod=1>(c, ten)", 300),
    "offset taken away": (f"p = MatMul(x, w) t = Add(p, far) c = {TWICE} y = Sub(c, far)", 1),
    "gain": (f"t = MatMul(x, w) c = {TWICE} y = Mul(c, million)", 1e-6),
    "log-mel of quiet audio": (
        "p = MatMul(x, w) e = Mul(p, p) m = MatMul(e, bands) f = Max(m, tiny) y = Log(f)",
        1e-4,
    ),
    "log-magnitudes of quiet audio": ("p = MatMul(x, w) e = Abs(p) m = MatMul(e, bands) y = Log(m)", 1e-7),
    "power of loud audio": ("p = MatMul(x, w) e = Mul(p, p) m = MatMul(e, bands) y = Sqrt(m)", 1000),
    "huge operand": ("p = MatMul(x, w) e = Mul(p, million) m = MatMul(e, w) y = Div(m, million)", 1),
    "tiny operand": ("p = MatMul(x, w) e = Mul(p, tiny) m = MatMul(e, w) y = Div(m, tiny)", 1),
    "huge weights": ("v = Mul(w, million) m = MatMul(x, v) y = Div(m, million)", 1),
    "tiny weights": ("v = Mul(w, tiny) y = MatMul(x, v)", 1),
    "mask from another pass": (
        "p = MatMul(x, w) s = Sign(x) n = ReduceMax<axes=[0]>(s) h = Mul(n, low) t = Add(p, h) y = Softmax(t)",
        1,
    ),
}


def fragile_model(name):
    body, scale = FRAGILE[name]
    constants = {"w": normal(32, 32) / 6, "bands": np.abs(normal(32, 16)) / 30, "b": (32,), **NUMBERS}
    return model_of(body, {"x": normal(16, 32) * np.float32(scale)}, opset=17, **constants)


@pytest.mark.parametrize("backend", BACKENDS)
@pytest.mark.parametrize("name", FRAGILE)
def test_what_halves_would_ruin_stays_right(name, backend):
    model, feeds = fragile_model(name)
    (expected,) = reference(model, feeds)
    with Session(model, backend, precision="fp16") as session:
        assert_same(session.run(None, feeds), [expected], rtol=5e-3, atol=5e-3 * np.median(np.abs(expected)))


@pytest.mark.parametrize("conv", [False, True])
def test_half_arithmetic_is_taken_back_for_a_reader_that_needs_every_digit(conv):
    """It is then not used at all, so this runs on devices that lack it."""
    product, x, w = ("Conv", (1, 8, 12, 12), (8, 8, 3, 3)) if conv else ("MatMul", (40, 30), (30, 24))
    model, feeds = model_of(f"p = {product}(x, w) y = Cos(p)", {"x": normal(*x) * 30}, w=w)

    def choose(problem, candidates, default):
        return next(each for each in candidates() if each.depth and ("Strips" in repr(type(each))) == conv)

    with Session(model, "compute", choose=choose, precision="fp16", half_arithmetic=True) as session:
        assert_same(session.run(None, feeds), reference(model, feeds), atol=1e-3)


@pytest.mark.parametrize("backend", BACKENDS)
def test_readers_beyond_a_cut_of_the_plan_count_too(backend):
    body = """p = MatMul(x, w) least = ReduceMin<keepdims=0>(p) never = Greater(least, million) zero = Cast<to=7>(never)
        shape = Shape(p) sizes = Add(shape, zero) r = Reshape(p, sizes) y = Cos(r)"""
    model, feeds = model_of(body, {"x": normal(8, 8) * 30}, w=(8, 8), **NUMBERS)
    check_model(model, feeds, atol=1e-3, paths=[backend], precision="fp16")


@pytest.mark.parametrize(
    "between",
    [
        *(f"t = {name}(q)" for name in ("Relu", "LeakyRelu", "Elu", "Gelu", "HardSwish", "Mish", "Softplus", "Tanh")),
        "s = Sigmoid(q) t = Mul(q, s)",
        "t = LayerNormalization(q, b, b)",
        "t = InstanceNormalization(q, b, b)",
        "t = LpNormalization(q)",
        "t = MaxPool<kernel_shape=[3], pads=[1,1]>(q)",
        "t = AveragePool<kernel_shape=[3], pads=[1,1]>(q)",
        "e = Mul(q, q) m = ReduceMean(e) v = Add(m, small) d = Sqrt(v) i = Reciprocal(d) t = Mul(q, i)",
    ],
)
def test_the_layers_of_ordinary_networks_keep_halves(between):
    body = f"p = MatMul(x, w) q = Add(p, b) {between} u = MatMul(t, w) r = Relu(u) z = MatMul(r, w) y = Softmax(z)"
    model, feeds = model_of(body, {"x": (2, 16, 16)}, w=(16, 16), b=(16,), **NUMBERS)
    assert halves_written(model, feeds) == [True, True, False]
