"""A 64-bit value that does not fit 32 bits gives the right answer or an error that says where, never another number."""

import numpy as np
import onnx
import pytest
from harness import BACKENDS, Session, assert_same, check_model, reference
from hypothesis import given
from hypothesis import strategies as st

import texelrt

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
# The graph, the type of x, an x that must be answered, one that must be refused, and what the error must name.
CASES = [
    ("y = Add(x, x)", "int64", [2**30 - 1, -(2**30), 1], [2**30, 0, 0], "Add node"),
    ("y = Sub(two, x)", "int64", [TOP, 3 - TOP, 1], [1 - TOP, 0, 0], "Sub node"),
    ("y = Mul(x, x)", "int64", [46340, -46340, 0], [65536, 0, 0], "Mul node"),
    ("y = Neg(x)", "int64", [TOP, -TOP, 0], [-(2**31), 0, 0], "Neg node"),
    ("y = Abs(x)", "int64", [TOP, -TOP, 0], [-(2**31), 0, 0], "Abs node"),
    ("s = Sign(x) t = Mul(s, s) n = Neg(t) y = Div(x, n)", "int64", [TOP, -TOP, 1], [-(2**31), 1, 1], "Div node"),
    ("y = Pow(two, x)", "int64", [30, 0, 5], [32, 0, 0], "Pow node"),
    ("y = Pow(x, two)", "int64", [46340, -3, 0], [65536, 0, 0], "Pow node"),
    ("y = ReduceSum(x)", "int64", [TOP, -5, 3], [TOP, TOP, 2], "ReduceSum node"),
    ("y = ReduceProd(x)", "int64", [1000, 1000, -1000], [2**16, 2**16, 1], "ReduceProd node"),
    ("y = CumSum(x, zero)", "int64", [TOP - 1, 1, -7], [TOP, 1, -7], "CumSum node"),
    ("y = MatMul(x, x)", "int64", [20000, 20000, 3], [40000, 40000, 0], "MatMul node"),
    ("p = Mul(x, x) y = Less(p, two)", "int64", [1, 2, 3], [65536, 0, 0], "Mul node"),
    ("y = Cast<to=7>(x)", "float", [-(2.0**31), 2e9, -1.5], [2.0**31, 0, 0], "Cast node"),
    ("y = Cast<to=7>(x)", "float", [1, 2, 3], [np.nan, 0, 0], "Cast node"),
    ("y = Cast<to=7>(x)", "uint32", [TOP, 0, 1], [2**31, 0, 0], "Cast node"),
    ("y = Cast<to=13>(x)", "int32", [TOP, 0, 1], [-1, 0, 0], "Cast node"),
    ('y = BitShift<direction="LEFT">(x, x)', "uint64", [27, 0, 1], [28, 0, 0], "BitShift node"),
    ("y = Add(x, x)", "uint64", [TOP, 0, 1], [2**31, 0, 0], "Add node"),
    ("y = Min(x, x)", "int64", [TOP, -(2**31), 0], [2**31, 0, 0], "input 'x'"),
    ("y = Min(x, x)", "uint64", [2**32 - 1, 0, 0], [2**32, 0, 0], "input 'x'"),
    ("y = Min(x, x)", "int64", [1, 2, 3], [MOST, 0, 0], "input 'x'"),
    (MASKED + "y = Identity(s)", "int64", [1, 2, 3], [-1, 2, 3], "Where node"),
    (MASKED + "y = ReduceMin(s)", "int64", [-1, 2, 3], [-1, -2, -3], "ReduceMin node"),
    (MASKED + "y = ReduceSum(s)", "int64", [1, 2, 3], [-1, 0, 0], "ReduceSum node"),
    (MASKED + "y = Sub(s, two)", "int64", [1, 2, 3], [-1, 2, 3], "Sub node"),
    (MASKED + "y = Div(s, two)", "int64", [1, 2, 3], [-1, 2, 3], "Div node"),
    (MASKED + "y = Cast<to=1>(s)", "int64", [1, 2, 3], [-1, 2, 3], "Cast node"),
    (MASKED + "y = Cast<to=6>(s)", "int64", [1, 2, 3], [-1, 2, 3], "Cast node"),
    (MASKED + "y = Cast<to=8>(s)", "int64", [1, 2, 3], [-1, 2, 3], "Where node"),
    ("y = Less(x, ends)", "int64", [TOP - 1, 5, -TOP], [TOP, 0, 0], "Less node"),
    ("y = Equal(x, least)", "int64", [TOP - 1, 5, -TOP], [-(2**31), 0, 0], "Equal node"),
    ("y = Gather(ends, x)", "int64", [1, 1, -2], [1, 2, 1], "Gather node"),
]


@pytest.mark.parametrize("backend", BACKENDS)
@pytest.mark.parametrize(("body", "dtype", "fits", "too_wide", "place"), CASES)
def test_answered_when_it_fits_and_refused_when_not(backend, body, dtype, fits, too_wide, place):
    model, numpy_type = model_of(body, dtype), "float32" if dtype == "float" else dtype
    good, bad = ({"x": np.array(values, numpy_type)} for values in (fits, too_wide))
    with Session(model, backend) as session:
        with pytest.raises(texelrt.TexelError, match=f"{place}.*32 bits"):
            session.run(None, bad)
        assert_same(session.run(None, good), reference(model, good))


@pytest.mark.parametrize(
    ("body", "place"),
    [
        ("y = Add(x, big)", "Add node"),
        ("y = Min(x, big)", "Min node"),
        ("y = Max(x, most)", "Max node"),
        ("y = Add(x, large)", "Add node"),
        ("step = Div(big, two) last = Add(big, step) r = Range(zero, last, step) y = Max(x, r)", "Max node"),
    ],
)
def test_wide_constants_are_refused(body, place):
    with Session(model_of(body), "fragment") as session, pytest.raises(texelrt.LimitError, match=f"{place}.*32 bits"):
        session.run(None, {"x": np.int64([1, 2, 3])})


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
def test_any_chain_is_right_or_refused(first, a, second, b):
    model = model_of(f"t = {first}(x, {a}) y = {second}(t, {b})")
    with Session(model, "fragment") as session:
        for edge in EDGES:
            feeds = {"x": np.int64([edge] * 3)}
            try:
                result = session.run(None, feeds)
            except texelrt.LimitError as error:
                assert " node " in str(error)
            else:
                assert_same(result, reference(model, feeds))
