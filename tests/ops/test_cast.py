"""Cast, CastLike and BitCast."""

import ml_dtypes
import numpy as np
import onnx
import pytest
from harness import BACKENDS, Session, assert_same, check_model, check_node, graph_model, node_model
from hypothesis import given
from hypothesis import strategies as st
from onnx import helper, numpy_helper

import texelrt

PLAIN = ["?", "i1", "u1", "i2", "u2", "i4", "u4", "i8", "u8", "f2", "f4", "f8"]
EIGHT_BITS = ["float8_e4m3fn", "float8_e4m3fnuz", "float8_e5m2", "float8_e5m2fnuz"]


def code(dtype):
    return helper.np_dtype_to_tensor_dtype(np.dtype(dtype))


def every_value(dtype):
    size = np.dtype(dtype).itemsize
    return np.arange(2 ** ml_dtypes.finfo(dtype).bits, dtype=f"u{size}").view(dtype)


def around_ties(dtype):
    """Each value of `dtype`, each tie between two, and the floats next to those."""
    with np.errstate(all="ignore"):
        values = np.unique(every_value(dtype).astype(np.float64))
        values = values[np.isfinite(values) & (np.abs(values) > 1e-37)]
        beyond = 1.5 * values[-1] - 0.5 * values[-2]
        points = np.concatenate([values, (values[1:] + values[:-1]) / 2, [beyond, values[values > 0][0] / 2]])
    points = points.astype(np.float32)
    return np.concatenate(
        [points, np.nextafter(points, np.inf), np.nextafter(points, -np.inf), np.float32([0, np.inf, -np.inf, np.nan])]
    )


def check_rounding(x, dtype, expected, **attributes):
    """Casting back shows that the shader rounded, and not just the read-back."""
    nodes = [helper.make_node("Cast", ["x"], ["narrow"], to=code(dtype), **attributes)]
    nodes.append(helper.make_node("Cast", ["narrow"], ["y"], to=1))
    wanted = [expected.astype(np.float32)]
    check_model(graph_model(nodes, {"x": x}, ["y"], opset=25), {"x": x}, wanted, rtol=0, atol=0)
    check_model(graph_model(nodes, {}, ["y"], {"x": x}, opset=25), {}, wanted, rtol=0, atol=0, paths=["fragment"])


@given(st.sampled_from(PLAIN), st.sampled_from(PLAIN))
def test_between_plain_types(source, target):
    check_node("Cast", [np.array([0, 1, 2.5, 3.9, 100, 127]).astype(source)], to=code(target), rtol=0, atol=0)


def test_integers_wrap_and_floats_truncate():
    check_node("Cast", [np.int32([200, -129, 70000, -1])], to=code("i1"))
    check_node("Cast", [np.int64([-1, -(2**31), 5])], to=code("u4"))
    check_node("CastLike", [np.float32([-2.7, -0.5, 2.7, 2**30]), np.int64([])])
    check_node("Cast", [np.float32([0, -0.0, 0.1, np.nan, -np.inf])], to=code("?"))
    x = np.int32([-9, -8, 7, 8, 17])
    check_node("Cast", [x], expected=[x.astype(ml_dtypes.int4)], to=code(ml_dtypes.int4))


@pytest.mark.filterwarnings("ignore::RuntimeWarning")
@pytest.mark.parametrize("dtype", ["float16", "bfloat16", "float4_e2m1fn", *EIGHT_BITS])
def test_floats_round_to_even(dtype):
    x = around_ties(dtype)
    check_rounding(x, dtype, x.astype(dtype), saturate=0)
    if dtype in EIGHT_BITS:
        check_rounding(x, dtype, numpy_helper.saturate_cast(x, np.dtype(dtype)))


@pytest.mark.parametrize("mode", ["up", "down", "nearest"])
def test_rounding_to_a_power_of_two(mode):
    x = np.abs(around_ties("float8_e8m0fnu"))
    x = x[~np.isinf(x)]
    check_rounding(x, "float8_e8m0fnu", numpy_helper.to_float8e8m0(x, True, mode), round_mode=mode)


@pytest.mark.filterwarnings("ignore::RuntimeWarning")
@pytest.mark.parametrize("dtype", ["float16", "bfloat16", "float8_e8m0fnu", *EIGHT_BITS[:3]])
def test_bit_cast_of_every_value(dtype):
    values = every_value(dtype)
    bits = values.view(f"i{values.itemsize}")
    numbers = ~np.isnan(values.astype(np.float32))
    check_node("BitCast", [bits], expected=[values], rtol=0, atol=0, opset=26, to=code(dtype))
    check_node("BitCast", [values[numbers]], expected=[bits[numbers]], opset=26, to=code(bits.dtype))


def test_bit_cast_of_doubles_needs_a_constant_or_a_backend_with_doubles():
    x = np.float64([0.1, -2])
    check_node("BitCast", [x], constant=[0], expected=[x.view(np.int64)], opset=26, to=code("i8"))
    for fed, wanted in ((x, x.view(np.int64)), (x.view(np.uint64), x)):
        model, feeds = node_model("BitCast", [fed], opset=26, to=code(wanted.dtype))
        check_model(model, feeds, [wanted], rtol=0, atol=0, paths=["compute"])
        with pytest.raises(texelrt.UnsupportedError, match="BitCast node"):
            check_model(model, feeds, [], doubles=False)


def test_strings():
    check_node("Cast", [np.float32([0.25, -3, 1e-5, np.inf, -np.inf, np.nan])], to=code(object))
    check_node("Cast", [np.array(["3.14", "1E8", "-INF", "nan"], object)], to=code("f4"))
    check_node("Cast", [np.array(["-12", "9007199254740993"], object)], to=code("i8"))
    check_node("Equal", [np.array(["a", "b"], object), np.array(["b"], object)])


@pytest.mark.parametrize("backend", BACKENDS)
@pytest.mark.parametrize("dtype", ["float16", "bfloat16"])
@pytest.mark.parametrize("length", [200, 5000])
def test_folded_halves_are_not_rounded_between_operators(backend, dtype, length):
    """Buckets of relative positions fold in the first plan, and shaders compute them once the length is free."""
    code = getattr(onnx.TensorProto, dtype.upper())
    model = onnx.parser.parse_model(f"""<ir_version: 10, opset_import: ["": 21]>
        g (float[n] x) => (int64[1, n] y) <int64 zero = {{0}}, int64 one = {{1}}, int64[1] first = {{0}}> {{
            size = Size(x)  at = Range(zero, size, one)  h = Cast<to = {code}>(at)
            k = Constant<value_float = 1024.0>()  large = Cast<to = {code}>(k)
            eighth = Constant<value_float = 0.125>()  step = Cast<to = {code}>(eighth)
            a = Mul(h, step)  b = Add(a, large)  c = Unsqueeze(b, first)  y = Cast<to = 7>(c)
        }}""")
    with Session(model, backend) as session:
        for size in (length, length + 1, length + 2):
            rounded = np.arange(size).astype(onnx.helper.tensor_dtype_to_np_dtype(code)).astype(np.int64)
            assert_same(session.run(None, {"x": np.zeros(size, np.float32)}), [1024 + rounded[None] // 8])
