"""64-bit integers are tried in 32 bits, and a session that finds those too few goes on in 64."""

from contextlib import suppress
from functools import partial

import numpy as np
import onnx
import pytest
from harness import BACKENDS, Session, assert_same, check_model, check_node, graph_model, reference
from hypothesis import given
from hypothesis import strategies as st
from onnx.helper import make_node, np_dtype_to_tensor_dtype
from onnx.reference import ReferenceEvaluator

import texelrt
from texelrt.glsl.ir.kinds import TooWideError

MOST, LEAST, TOP = 2**63 - 1, -(2**63), 2**31 - 1


def model_of(body, dtype="int64"):
    """A graph from the vector x to y."""
    constants = f"most = {{{MOST}}}, least = {{{LEAST}}}, big = {{{2**40}}}, zero = {{0}}, two = {{2}}"
    initializers = ", ".join(f"int64 {each}" for each in constants.split(", "))
    initializers += f", int64[3] ends = {{{MOST}, 5, {LEAST}}}, int64[3] large = {{1, {2**33}, 3}}"
    header = '<ir_version: 10, opset_import: ["": 21]>'
    model = onnx.parser.parse_model(f"{header} g ({dtype}[3] x) => (float y) <{initializers}> {{ {body} }}")
    model.graph.output[0].ClearField("type")
    return model


MASKED = "c = Less(x, zero) s = Where(c, most, x) "
# The graph, the type of x, an x that 32 bits serve, and one that they do not.
CASES = [
    ("y = Add(x, x)", "int64", [2**30 - 1, -(2**30), 1], [2**30, 0, 0]),
    ("y = Sub(two, x)", "int64", [TOP, 3 - TOP, 1], [1 - TOP, 0, 0]),
    ("y = Mul(x, x)", "int64", [46340, -46340, 0], [65536, 0, 0]),
    ("y = Neg(x)", "int64", [TOP, -TOP, 0], [-(2**31), 0, 0]),
    ("y = Abs(x)", "int64", [TOP, -TOP, 0], [-(2**31), 0, 0]),
    ("s = Sign(x) t = Mul(s, s) n = Neg(t) y = Div(x, n)", "int64", [TOP, -TOP, 1], [-(2**31), 1, 1]),
    ("y = Pow(two, x)", "int64", [30, 0, 5], [32, 0, 0]),
    ("y = Pow(x, two)", "int64", [46340, -3, 0], [65536, 0, 0]),
    ("y = ReduceSum(x)", "int64", [TOP, -5, 3], [TOP, TOP, 2]),
    ("y = ReduceProd(x)", "int64", [1000, 1000, -1000], [2**16, 2**16, 1]),
    ("y = CumSum(x, zero)", "int64", [TOP - 1, 1, -7], [TOP, 1, -7]),
    ("y = MatMul(x, x)", "int64", [20000, 20000, 3], [40000, 40000, 0]),
    ("p = Mul(x, x) y = Less(p, two)", "int64", [1, 2, 3], [65536, 0, 0]),
    ("y = Cast<to=7>(x)", "float", [-(2.0**31), 2e9, -1.5], [2.0**31, 0, 0]),
    ("y = Cast<to=7>(x)", "float", [1, 2, 3], [np.nan, 0, 0]),
    ("y = Cast<to=7>(x)", "uint32", [TOP, 0, 1], [2**31, 0, 0]),
    ("y = Cast<to=13>(x)", "int32", [TOP, 0, 1], [-1, 0, 0]),
    ('y = BitShift<direction="LEFT">(x, x)', "uint64", [27, 0, 1], [28, 0, 0]),
    ("y = Add(x, x)", "uint64", [TOP, 0, 1], [2**31, 0, 0]),
    ("y = Min(x, x)", "int64", [TOP, -(2**31), 0], [2**31, 0, 0]),
    ("y = Min(x, x)", "uint64", [2**32 - 1, 0, 0], [2**32, 0, 0]),
    ("y = Min(x, x)", "int64", [1, 2, 3], [MOST, 0, 0]),
    (MASKED + "y = Identity(s)", "int64", [1, 2, 3], [-1, 2, 3]),
    (MASKED + "y = ReduceMin(s)", "int64", [-1, 2, 3], [-1, -2, -3]),
    (MASKED + "y = ReduceSum(s)", "int64", [1, 2, 3], [-1, 0, 0]),
    (MASKED + "y = Sub(s, two)", "int64", [1, 2, 3], [-1, 2, 3]),
    (MASKED + "y = Div(s, two)", "int64", [1, 2, 3], [-1, 2, 3]),
    (MASKED + "y = Cast<to=1>(s)", "int64", [1, 2, 3], [-1, 2, 3]),
    (MASKED + "y = Cast<to=6>(s)", "int64", [1, 2, 3], [-1, 2, 3]),
    (MASKED + "y = Cast<to=8>(s)", "int64", [1, 2, 3], [-1, 2, 3]),
    ("y = Less(x, ends)", "int64", [TOP - 1, 5, -TOP], [TOP, 0, 0]),
    ("y = Equal(x, least)", "int64", [TOP - 1, 5, -TOP], [-(2**31), 0, 0]),
    ("y = Gather(ends, x)", "int64", [1, 1, -2], [1, 2, 1]),
]


def is_wide(session):
    return session._runtime.compiler.target.wide_integers


@pytest.mark.parametrize(("body", "dtype", "fits", "too_wide"), CASES)
def test_32_bits_serve_until_a_value_passes_them(body, dtype, fits, too_wide):
    model, numpy_type = model_of(body, dtype), "float32" if dtype == "float" else dtype
    narrow, wide = ({"x": np.array(values, numpy_type)} for values in (fits, too_wide))
    with Session(model, BACKENDS[len(body) % len(BACKENDS)]) as session:
        for feeds, widened in ((narrow, False), (wide, True), (narrow, True), (wide, True)):
            assert_same(session.run(None, feeds), expected_of(model, feeds), 0, 0)
            assert is_wide(session) == widened
        assert session.stats().plans_built == 2


def expected_of(model, feeds):
    """onnxruntime sums integers in doubles, and what a processor makes of NaN is its own."""
    if np.isnan(feeds["x"]).any():
        return [np.where(np.isnan(feeds["x"]), LEAST, np.nan_to_num(feeds["x"]).astype(np.int64))]
    sums = model.graph.node[-1].op_type == "ReduceSum"
    return ReferenceEvaluator(model).run(None, feeds) if sums else reference(model, feeds)


@pytest.mark.parametrize(
    "body",
    [
        "y = Add(x, big)",
        "y = Min(x, big)",
        "y = Max(x, most)",
        "y = Mul(x, ends)",
        "y = Add(x, large)",
        "step = Div(big, two) last = Add(big, step) r = Range(zero, last, step) y = Max(x, r)",
    ],
)
def test_wide_constants(body):
    check_model(model_of(body), {"x": np.int64([1, 2, 3])}, paths=BACKENDS)


@pytest.mark.parametrize(
    "body",
    [
        "y = Clip(x, least, most)",
        "y = Min(x, most)",
        "m = Min(x, ends) y = Max(m, zero)",
        "y = Mod(x, two)",
        "c = Less(x, zero) n = Cast<to=7>(c) y = ReduceSum(n)",
        "y = Cast<to=1>(x)",
    ],
)
def test_what_cannot_fault_has_no_check(body):
    model, feeds = model_of(body), {"x": np.int64([TOP, -(2**31), 7])}
    check_model(model, feeds)
    with Session(model, "fragment") as session:
        session.run(None, feeds)
        assert session.stats().passes == 1


def test_fed_indices_are_checked_on_the_host():
    with Session(model_of("t = Cast<to=1>(ends) y = Gather(t, x)"), "fragment") as session:
        session.run(None, {"x": np.int64([0, 1, 2])})
        assert session.stats().passes == 1


def test_constants_fold_in_64_bits():
    check_model(model_of("p = Mul(large, two) y = Add(p, big)"), {"x": np.int64([1, 2, 3])})


OPERATORS = st.sampled_from(["Add", "Sub", "Mul", "Min", "Max", "BitwiseXor"])
OPERANDS = st.sampled_from(["x", "two", "ends", "most", "least"])
EDGES = [0, 1, -1, 46341, 2**16, 2**30, -(2**30), TOP - 1, TOP, -TOP, -(2**31)]


@given(OPERATORS, OPERANDS, OPERATORS, OPERANDS)
def test_any_chain_is_right_in_32_bits_or_raises_a_flag(first, a, second, b):
    model = model_of(f"t = {first}(x, {a}) y = {second}(t, {b})")
    with Session(model, BACKENDS[0]) as session, Session(model, BACKENDS[0], wide_integers=True) as wide:
        for edge in EDGES:
            feeds = {"x": np.int64([edge] * 3)}
            expected = ReferenceEvaluator(model).run(None, feeds)
            assert_same(wide.run(None, feeds), expected)
            with suppress(TooWideError):
                assert_same(session._runtime._run(feeds, ("y",), None, None), expected)


BINARY = {"Add": "add", "Sub": "subtract", "Mul": "multiply", "Min": "minimum", "Max": "maximum", "Mod": "mod"}
BINARY |= {"BitwiseAnd": "bitwise_and", "BitwiseOr": "bitwise_or", "BitwiseXor": "bitwise_xor"}


def random_program(random, dtype):
    """Nodes, constants, and a function from x to the outputs. Masks and casts give some values narrow bounds."""
    other = np.uint64 if dtype is np.int64 else np.int64
    through = [np.int32, np.uint32, np.int8, other]
    steps = [
        *[(name, 2, {}, getattr(np, f)) for name, f in BINARY.items()],
        ("BitwiseNot", 1, {}, np.invert),
        ("Abs", 1, {}, np.abs),
        ("Div", 2, {}, lambda a, b: (a - np.fmod(a, b)) // b),
        ("Mod", 2, {"fmod": 1}, np.fmod),
        *[("Cast", 1, {"to": np_dtype_to_tensor_dtype(np.dtype(to))}, partial(_through, to)) for to in through],
    ]
    if dtype is np.uint64:
        steps += [
            ("BitShift", 2, {"direction": "LEFT"}, np.left_shift),
            ("BitShift", 2, {"direction": "RIGHT"}, np.right_shift),
        ]
    numbers = [1, 3, 31, 255, 65537, TOP, -3, -(2**31), *[2**32 - 1, 2**40 + 1, MOST] * (random.random() < 0.3)]
    constants = {f"c{at}": np.array([each % 2**64], np.uint64).view(dtype) for at, each in enumerate(numbers)}
    nodes, program, names = [], [], ["x"]
    for at in range(8):
        name, count, attributes, function = steps[random.integers(len(steps))]
        inputs = [random.choice(names[-2:]), random.choice(names if random.random() < 0.4 else list(constants))][:count]
        names.append(f"v{at}")
        nodes.append(make_node(name, inputs, [f"narrowed{at}" if name == "Cast" else names[-1]], **attributes))
        if name == "Cast":
            nodes.append(make_node("CastLike", [f"narrowed{at}", "x"], names[-1:]))
        program.append((names[-1], function, inputs))

    def outputs(x):
        values = {"x": x, **constants}
        with np.errstate(all="ignore"):
            for result, function, inputs in program:
                values[result] = function(*[values[each] for each in inputs])
        return [values["v3"], values["v7"]]

    return nodes, constants, outputs


def _through(dtype, values):
    return values.astype(dtype).astype(values.dtype)


@given(st.integers(0, 2**32), st.sampled_from([np.int64, np.uint64]), st.sampled_from(BACKENDS))
def test_random_programs_are_exact_as_their_values_grow(seed, dtype, backend):
    random = np.random.default_rng(seed)
    nodes, constants, outputs = random_program(random, dtype)
    with Session(graph_model(nodes, {"x": np.zeros(33, dtype)}, ["v3", "v7"], constants), backend) as session:
        for bits in (2, 9, 17, 31, 32, 40, 64):
            x = random.integers(0, 2**64, 33, np.uint64).view(dtype) >> dtype(64 - bits)
            assert_same(session.run(None, {"x": x}), outputs(x))


def parsed(graph):
    return onnx.parser.parse_model(f'<ir_version: 10, opset_import: ["": 21]> {graph}')


@pytest.mark.parametrize("backend", BACKENDS)
def test_a_wide_index_is_out_of_range_and_not_another_index(backend):
    with Session(model_of("i = Mul(x, x) y = Gather(large, i)"), backend) as session:
        assert_same(session.run(None, {"x": np.int64([1, 0, -1])}), [np.int64([2**33, 1, 2**33])])
        with pytest.raises(texelrt.InputError, match=r"Gather node.*out of range"):
            session.run(None, {"x": np.int64([0, 2**16, 0])})


@pytest.mark.parametrize("backend", BACKENDS)
def test_the_repeated_run_draws_the_numbers_of_the_first(backend):
    model = parsed(
        "g (int64[1] x) => (int64[1] y, float[4] r) { y = Mul(x, x) r = RandomUniform<shape=[4], seed=1.0>() }"
    )
    with Session(model, backend) as steady, Session(model, backend) as widening:
        for x in (3, 2**20, 5):
            y, drawn = widening.run(None, {"x": np.int64([x])})
            assert y == x * x
            assert_same(drawn, steady.run(None, {"x": np.int64([1])})[1], 0, 0)


@pytest.mark.parametrize("backend", BACKENDS)
def test_caches_grow_once_in_the_repeated_run(backend):
    model = parsed("""g (float[n,4] past, int64[m,4] seen, int64[1,4] x) => (float[k,4] present, int64[l,4] all) {
        y = Mul(x, x) f = Cast<to=1>(y) present = Concat<axis=0>(past, f) all = Concat<axis=0>(seen, y) }""")
    rows = np.int64([1, 2, 3, 4, 2**20, 6, 7])[:, None] + np.arange(4)
    with Session(model, backend) as session:
        held = [(np.zeros((0, 4), np.float32), np.zeros((0, 4), np.int64))]
        for row in rows:
            held.append(
                session.run(None, dict(zip(("past", "seen", "x"), (*held[-1], row[None]))), keep_on_device=True)
            )
        for count, (present, every) in enumerate(held):
            assert_same(
                [np.asarray(present), np.asarray(every)], [np.float32(rows[:count] ** 2), rows[:count] ** 2], 0, 0
            )


@pytest.mark.parametrize("maker", BACKENDS)
@pytest.mark.parametrize("reader", BACKENDS)
def test_device_tensors_of_either_width_feed_any_session(maker, reader):
    model, small, large = model_of("y = Sub(x, two)"), np.int64([1, -2, TOP]), np.int64([2**40, -5, LEAST + 9])
    with Session(model, maker) as first, Session(model, reader) as second:
        tensors = [(first.to_device(values), values) for values in (small, large)]
        assert not is_wide(first)
        tensors.append((first.run(None, {"x": large}, keep_on_device=True)[0], large - 2))
        for tensor, values in [*tensors, *tensors]:
            assert_same([tensor.numpy(), *second.run(None, {"x": tensor})], [values, values - 2])


@pytest.mark.parametrize("backend", BACKENDS)
def test_a_loop_whose_state_outgrows_32_bits(backend):
    model = parsed("""g (int64 n, int64[3] x) => (int64[3] y, int64[m,3] trail) <int64 k = {1000003}> {
        y, trail = Loop<body = b (int64 i, bool c, int64[3] s) => (bool d, int64[3] t, int64[3] u) {
            d = Identity(c) p = Mul(s, k) t = Add(p, i) u = Identity(t) }>(n, , x) }""")
    with Session(model, backend) as session:
        for trips in (1, 20, 9):
            feeds = {"n": np.array(trips), "x": np.int64([1, -7, 0])}
            assert_same(session.run(None, feeds), reference(model, feeds))


@pytest.mark.parametrize("backend", BACKENDS)
def test_values_that_the_host_reads_or_computes(backend):
    model = parsed("""g (int64[4] x) => (int64[a] u, int64[b] r, int64[2,c] z) <int64 step = {3}, int64[2] s = {2, 2}> {
        p = Mul(x, x) u = Unique(p) top = ReduceMax<keepdims=0>(p) from = Sub(top, step) one = Div(step, step)
        r = Range(from, top, one) q = Reshape(p, s) z = NonZero(q) }""")
    with Session(model, backend) as session:
        for x in ([1, 2, 2, 0], [2**16, -(2**20), 2**20, 0], [2**16, 5, 2**21, 0]):
            assert_same(session.run(None, {"x": np.int64(x)}), reference(model, {"x": np.int64(x)}))


@pytest.mark.parametrize("backend", BACKENDS)
def test_arithmetic_on_free_sizes_that_passes_32_bits(backend):
    model = parsed("g (int64[n] x) => (int64[n] y) { n = Size(x) s = Mul(n, n) p = Mul(s, s) y = Add(x, p) }")
    with Session(model, backend) as session:
        for length in (3, 5, 300, 7, 301):
            assert_same(session.run(None, {"x": np.arange(length)}), [np.arange(length) + length**4])


def test_a_long_reduction_of_wide_constants_folds_in_64_bits():
    values = 2**40 + np.arange(20001)
    check_node("ReduceMin", [values], constant=[0], expected=[values[:1]])
