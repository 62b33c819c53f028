"""Operators on int64 and uint64 are exact. NumPy is the oracle, since onnxruntime takes some through doubles."""

import numpy as np
import pytest
from harness import BACKENDS, Session, assert_same, assert_valid_webgl2, graph_model, reference
from onnx.helper import make_node, np_dtype_to_tensor_dtype

pytestmark = pytest.mark.parametrize("backend", BACKENDS)
BOTH_TYPES = pytest.mark.parametrize("dtype", [np.int64, np.uint64])


def numbers(dtype, *shape, seed=0):
    """Of every length in bits, and of both signs."""
    random = np.random.default_rng([seed, *shape])
    return random.integers(0, 2**64, shape, np.uint64).view(dtype) >> random.integers(0, 64, shape).astype(dtype)


def edges(dtype):
    powers = [2**bits + step for bits in (0, 1, 5, 6, 16, 20, 24, 31, 32, 33, 48, 53, 62, 63) for step in (-1, 0, 1)]
    return np.array([sign * power % 2**64 for power in powers for sign in (1, -1)], np.uint64).view(dtype)


def check(backend, cases, feeds, constants=None, **target):
    """`cases` pairs nodes with the values of their outputs. Those that have None are onnxruntime's to tell."""
    nodes = [node for node, _ in cases]
    expected = {name: values for node, values in cases for name in node.output if values is not None}
    asked = [node for node, values in cases if values is None]
    names = [name for node in asked for name in node.output]
    expected.update(zip(names, reference(graph_model(asked, feeds, names, constants), feeds) if asked else ()))
    with Session(graph_model(nodes, feeds, list(expected), constants), backend, **target) as session:
        for (name, wanted), got in zip(expected.items(), session.run(None, feeds)):
            assert (got.dtype, got.shape) == (wanted.dtype, wanted.shape), name
            np.testing.assert_array_equal(got, wanted, name)
        assert session.stats().host_nodes == []
        assert_valid_webgl2(session)


def case(operator, inputs, expected=None, outputs=1, **attributes):
    name = f"{operator}({inputs}, {attributes})"
    return make_node(operator, inputs.split(), [f"{name}{at}" for at in range(outputs)], **attributes), expected


def exactly(function, a, b):
    """With Python's integers, wrapped to the type."""
    return np.array([function(x, y) % 2**64 for x, y in zip(a.tolist(), b.tolist())], np.uint64).view(a.dtype)


def truncated(a, b):
    return abs(a) // abs(b) * (1 if (a < 0) == (b < 0) else -1) if b else 0


@BOTH_TYPES
def test_elementwise(backend, dtype):
    grid = np.meshgrid(edges(dtype), edges(dtype))
    a, b = (np.concatenate([grid[at].ravel(), numbers(dtype, 20001, seed=at)]) for at in (0, 1))
    a[-5000:] = a[-5000:] // np.maximum(b[-5000:], 1) * b[-5000:] - (np.arange(5000) % 2).astype(
        dtype
    )  # near multiples
    cases = [
        case("Add", "a b", a + b),
        case("Sub", "a b", a - b),
        case("Mul", "a b", a * b),
        case("Div", "a b", exactly(truncated, a, b)),
        case("Mod", "a b", exactly(lambda x, y: y and x % y, a, b)),
        case("Mod", "a b", exactly(lambda x, y: y and x - y * truncated(x, y), a, b), fmod=1),
        case("Min", "a b", np.minimum(a, b)),
        case("Max", "a b", np.maximum(a, b)),
        case("Abs", "a", np.abs(a)),
        case("Sign", "a", np.sign(a)),
        case("Less", "a b", a < b),
        case("GreaterOrEqual", "a b", a >= b),
        case("Equal", "a b", a == b),
        case("BitwiseAnd", "a b", a & b),
        case("BitwiseOr", "a b", a | b),
        case("BitwiseXor", "a b", a ^ b),
        case("BitwiseNot", "a", ~a),
    ]
    counts = np.where(np.arange(b.size) % 4, b % dtype(70), b)
    if dtype is np.uint64:
        cases += [
            case("BitShift", "a n", exactly(lambda x, n: x << min(n, 64), a, counts), direction="LEFT"),
            case("BitShift", "a n", exactly(lambda x, n: x >> n, a, counts), direction="RIGHT"),
        ]
    else:
        powers = exactly(lambda x, n: pow(x, abs(n), 2**64) * (n >= 0 or abs(x) == 1), a, counts)
        cases += [case("Neg", "a", -a), case("Pow", "a n", powers)]
    check(backend, cases, {"a": a, "b": b, "n": counts})


@BOTH_TYPES
def test_casts(backend, dtype):
    ties = np.array([2**62 + 2**38 + step for step in (-1, 0, 1)] + [2**62 + 2**9 + step for step in (0, 1)], dtype)
    a = np.concatenate([edges(dtype), ties, numbers(dtype, 2000)])
    others = [np.int8, np.uint16, np.int32, np.uint32, np.bool_, np.float16, np.float32]
    others += [np.uint64 if dtype is np.int64 else np.int64, *[np.float64] * (backend != "fragment")]
    with np.errstate(over="ignore"):
        feeds = {np.dtype(other).name: a.astype(other) for other in others}
    cases = [case("Cast", "a", values, to=np_dtype_to_tensor_dtype(values.dtype)) for values in feeds.values()]
    for name, values in feeds.items():
        if values.dtype.kind == "f":  # out of range the result is undefined
            feeds[name] = values = np.nan_to_num(values, posinf=0, neginf=0) * values.dtype.type(0.7)
        cases.append(case("Cast", name, values.astype(dtype), to=np_dtype_to_tensor_dtype(a.dtype)))
    check(backend, cases, {"a": a, **feeds})


@BOTH_TYPES
def test_reductions_and_products(backend, dtype):
    x, w, long = numbers(dtype, 5, 70), numbers(dtype, 70, 3), numbers(dtype, 20001) | dtype(2**40 + 1)
    order = np.argsort(~x, axis=1, kind="stable")[:, :9]
    cases = [
        case("ReduceSum", "x one", x.sum(1, keepdims=True)),
        case("ReduceSum", "long", long.sum(keepdims=True)),
        case("ReduceProd", "long", long.prod(keepdims=True)),
        case("ReduceMin", "long", long.min(keepdims=True)),
        case("ReduceMax", "x zero", x.max(0, keepdims=True)),
        case("ReduceL1", "x one", np.abs(x).sum(1, keepdims=True)),
        case("ReduceSumSquare", "x zero", (x * x).sum(0, keepdims=True)),
        case("ReduceMean", "x one", exactly(truncated, x.sum(1), np.full(5, 70))[:, None]),
        case("ArgMin", "x", x.argmin(1)[:, None], axis=1),
        case("CumSum", "x one", x.cumsum(1)),
        case("MatMul", "x w", x @ w),
        case("Einsum", "x x", x @ x.T, equation="ik,jk->ij"),
        (make_node("TopK", ["x", "nine"], ["top", "places"]), np.take_along_axis(x, order, 1)),
    ]
    constants = {"zero": [0], "one": [1], "nine": [9], "w": w}
    nodes, feeds = [node for node, _ in cases], {"x": x, "long": long}
    names = [name for node in nodes for name in node.output]
    with Session(graph_model(nodes, feeds, names, constants), backend) as session:
        assert_same(session.run(None, feeds), [*(values for _, values in cases), order])
        assert_valid_webgl2(session)


@pytest.mark.large
def test_a_long_sort(backend):
    x = numbers(np.int64, 1500)
    with Session(
        graph_model([make_node("TopK", ["x", "k"], ["y", "at"], largest=0)], {"x": x}, ["y"], {"k": [40]}), backend
    ) as session:
        assert_same(session.run(None, {"x": x}), [np.sort(x)[:40]])


@pytest.mark.parametrize("limits", [{}, {"texture_size": 4, "buffer_bytes": 320}], ids=["whole", "in pieces"])
def test_moving_elements(backend, limits):
    feeds = {"x": numbers(np.int64, 3, 5, 3), "i": np.int64([2, -3, 1]), "flags": numbers(np.int64, 5, 1) > 0}
    feeds |= {"u": numbers(np.int64, 2, 5, 3), "rows": np.int64([[2], [0]]), "at": numbers(np.int64, 2, 5, 3) % 3}
    constants = {"w": numbers(np.int64, 3, 1, 3, seed=1), "fill": np.int64(-(2**50)), "pads": [0, 1, 0, 0, 0, 1]}
    constants |= {"shape": [3, 2, 3], "times": [1, 1, 2], "start": [3], "end": [-(2**63)], "one": [1], "back": [-2]}
    cases = [
        case("Transpose", "x", perm=[2, 0, 1]),
        case("Concat", "x w", axis=1),
        case("Slice", "x start end one back"),
        case("Pad", "x pads fill"),
        case("Pad", "x pads", mode="reflect"),
        case("Tile", "x times"),
        case("Expand", "w shape"),
        case("Split", "x", outputs=2, axis=1, num_outputs=2),
        case("Gather", "x i", axis=2),
        case("GatherElements", "x at"),
        case("GatherND", "x rows"),
        case("ScatterND", "x rows u"),
        case("ScatterElements", "x at u", reduction="add"),
        case("ScatterElements", "x at u", reduction="min"),
        case("Where", "flags x w"),
        case("Trilu", "x"),
        case("Clip", "x fill"),
    ]
    check(backend, cases, feeds, constants, **limits)
