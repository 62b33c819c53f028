"""Quantized operators, one by one. Integer results are exact."""

import ml_dtypes
import numpy as np
import pytest
from harness import BACKENDS, Session, check_model, node_model, normal
from hypothesis import given
from hypothesis import strategies as st
from onnx import TensorProto
from onnx.reference import ReferenceEvaluator

import texelrt
from texelrt.glsl.ir import evaluate, primitives
from texelrt.glsl.ir.tensor import placeholder
from texelrt.glsl.ir.tracing import Trace
from texelrt.ops import gguf
from texelrt.ops.exact_division import divide_exactly

MICROSOFT = {"domain": "com.microsoft"}
f32, u8, i8 = np.float32, np.uint8, np.int8


def check_node(op_type, inputs, *, expected=None, rtol=1e-4, atol=1e-5, **node):
    """These tensors are too small for WebGL2's limits to make a third path of them."""
    check_model(*node_model(op_type, inputs, **node), expected, rtol=rtol, atol=atol, paths=BACKENDS)


def integers(dtype, *shape, seed=0):
    info = ml_dtypes.iinfo(dtype)
    return np.random.default_rng([seed, *shape]).integers(info.min, int(info.max) + 1, shape).astype(dtype)


def scales(*shape):
    return np.asarray(np.abs(normal(*shape, seed=5)) * 0.01 + 0.01, f32)


def check_by_definition(op_type, inputs, **node):
    """For what onnxruntime lacks, against onnx's reference evaluator."""
    model, feeds = node_model(op_type, inputs, **node)
    check_model(model, feeds, ReferenceEvaluator(model).run(None, feeds), rtol=0, atol=0, paths=BACKENDS)


@pytest.mark.parametrize("units", [-4, -1, 0, 1, 4])
def test_division_is_correctly_rounded_even_if_the_device_is_not(units, monkeypatch):
    sloppy = primitives.Primitive("", lambda a, b: ((a / b).view(np.int32) + units).view(f32), primitives.FLOAT)
    monkeypatch.setitem(primitives.PRIMITIVES, "div", sloppy)
    a, b = (normal(50_000, seed=seed) * np.exp(8 * normal(50_000, seed=seed + 2)) for seed in (0, 1))
    a[:1000] = b[:1000] * (np.arange(1000, dtype=f32) / 2 + 0.5)
    with Trace().active():
        quotient = divide_exactly(*(placeholder(name, a.shape, a.dtype) for name in "ab"))
        np.testing.assert_array_equal(evaluate.evaluate(quotient, {"a": a, "b": b}), a / b)


@pytest.mark.parametrize("constant", [(), (1, 2)])
def test_quantize_rounds_as_a_cpu_does_around_every_tie(constant):
    scale = scales(40)
    ties = (np.arange(-130, 130, dtype=f32)[:, None] + 0.5) * scale
    x = np.concatenate([ties, np.nextafter(ties, f32(9)), np.nextafter(ties, f32(-9))])
    x[:6, 0] = 0, -0.0, np.inf, -np.inf, 3e38, 1e-38
    with np.errstate(over="ignore"):
        expected = np.clip(np.rint(x / scale), -128, 127).astype(i8)
    check_node("QuantizeLinear", [x, scale, np.zeros(40, i8)], constant=constant, expected=[expected])


@pytest.mark.parametrize("dtype", [u8, np.int16, ml_dtypes.int4])
@pytest.mark.parametrize(("shape", "layout"), [((5,), {"axis": -2}), ((2, 5, 3), {"axis": 2, "block_size": 3})])
def test_quantize_and_dequantize_by_axis_and_block(dtype, shape, layout):
    parameters = [scales(*shape), integers(dtype, *shape)]
    check_by_definition("QuantizeLinear", [normal(2, 5, 7), *parameters], opset=25, **layout)
    check_by_definition("DequantizeLinear", [integers(dtype, 2, 5, 7), *parameters], opset=25, **layout)


@pytest.mark.parametrize("name", ["float8_e4m3fn", "float8_e5m2fnuz", "float4_e2m1fn"])
def test_quantize_to_small_floats(name):
    x = normal(64) * np.exp(3 * normal(64, seed=1))
    check_by_definition("QuantizeLinear", [x, f32(0.03), np.zeros((), getattr(ml_dtypes, name))], opset=23)


def test_quantize_divides_in_the_precision_asked_for():
    inputs = [normal(500) * 40, f32(0.0123), np.int16(0)]
    check_by_definition("QuantizeLinear", inputs, opset=23, precision=TensorProto.FLOAT16)


@pytest.mark.parametrize(
    "x", [normal(3, 37, 50), np.abs(normal(9)), -np.abs(normal(9)), np.zeros(9, f32), f32(-2), normal(70_001)]
)
def test_dynamic_quantize(x):
    check_node("DynamicQuantizeLinear", [x], outputs=3, rtol=0, atol=0)


@given(
    shapes=st.sampled_from([((3,), ()), ((2, 3), ()), ((2, 1, 3), (4,)), ((), ()), ((), (2,)), ((0,), ())]),
    depth=st.sampled_from([1, 7, 259, 1031]),
    columns=st.sampled_from([(5,), (8,), ()]),
    types=st.tuples(st.sampled_from([u8, i8]), st.sampled_from([u8, i8])),
    constant=st.sampled_from([(), (1, 3)]),
)
def test_matmul_integer(shapes, depth, columns, types, constant):
    a, b = integers(types[0], *shapes[0], depth), integers(types[1], *shapes[1] * len(columns), depth, *columns)
    a_zero, b_zero = integers(types[0], seed=1), integers(types[1], *columns, seed=2)
    expected = np.asarray((a.astype(np.int32) - a_zero) @ (b.astype(np.int32) - b_zero))
    check_node("MatMulInteger", [a, b, a_zero, b_zero], constant=constant, expected=[expected])


@pytest.mark.parametrize("precision", ["fp32", "fp16"])
def test_sums_beyond_what_a_float_holds_stay_exact(precision):
    a, b = 255 - integers(u8, 5, 3001) % 3, 255 - integers(u8, 3001, 6) % 3
    expected = a.astype(np.int32) @ b.astype(np.int32)
    assert expected.min() > 2**27
    check_model(*node_model("MatMulInteger", [a, b], constant=[1]), [expected], precision=precision)
    x, w = 255 - integers(u8, 1, 134, 4, 5) % 3, 255 - integers(u8, 6, 67, 3, 3) % 3
    check_model(*node_model("ConvInteger", [x, w], constant=[1], group=2, pads=[1, 0, 1, 1]), precision=precision)


@pytest.mark.parametrize("backend", BACKENDS)
@pytest.mark.parametrize(
    ("op_type", "shapes", "attributes"),
    [
        ("MatMulInteger", [(1, 250), (250, 40)], {}),
        ("ConvInteger", [(1, 28, 16, 16), (32, 28, 3, 3)], {"pads": [1] * 4}),
    ],
)
def test_each_kind_of_kernel_that_tuning_may_choose_is_exact(op_type, shapes, attributes, backend):
    """Winograd's transforms and sums by mipmap round, so they must not be on offer."""
    model, feeds = node_model(op_type, [integers(u8, *shape) for shape in shapes], constant=[1], **attributes)
    kinds = {}

    def note(problem, candidates, default):
        kinds.update({type(each): each for each in candidates()})
        return default

    check_model(model, feeds, paths=[backend], choose=note)
    for candidate in kinds.values():
        check_model(model, feeds, paths=[backend], choose=lambda *_, chosen=candidate: chosen)


def test_a_zero_point_for_each_row():
    a, b, zero = integers(u8, 4, 4), integers(u8, 4, 4, seed=1), integers(u8, 4)
    check_node("MatMulInteger", [a, b, zero], expected=[(a.astype(np.int32) - zero[:, None]) @ b])


@pytest.mark.parametrize(("op_type", "inputs"), [
    ("MatMulInteger", [integers(u8, 2, 3), integers(u8, 3, 2), integers(u8, 1, 3)]),
    ("QuantizeLinear", [normal(2, 3), scales(2)]),
])  # fmt: skip
def test_parameters_of_the_wrong_shape_are_an_error(op_type, inputs):
    model, feeds = node_model(op_type, inputs)
    with Session(model, "fragment") as session, pytest.raises(texelrt.TexelError, match=f"{op_type}.*does not fit"):
        session.run(None, feeds)


@pytest.mark.parametrize(
    ("x_shape", "w_shape", "attributes"),
    [
        ((2, 3, 7, 6), (5, 3, 3, 2), {"pads": [1, 0, 2, 1], "strides": [2, 1]}),
        ((1, 6, 6, 6), (6, 1, 3, 3), {"group": 6, "auto_pad": "SAME_UPPER"}),
        ((1, 70, 9), (4, 70, 5), {"dilations": [2], "pads": [3, 3]}),
        ((1, 2, 24, 24), (2, 2, 23, 23), {}),
    ],
)
def test_qlinear_conv(x_shape, w_shape, attributes):
    channels = w_shape[0]
    x = [integers(u8, *x_shape), f32(0.02), u8(120)]
    w = [integers(u8, *w_shape), scales(channels), np.full(channels, 131, u8)]
    inputs = [*x, *w, f32(0.31), u8(100), integers(np.int16, channels).astype(np.int32)]
    check_node("QLinearConv", inputs, constant=range(1, 9), **attributes)


def test_qlinear_conv_with_channels_last():
    inputs = [
        integers(u8, 1, 5, 6, 3),
        f32(0.02),
        u8(9),
        integers(u8, 4, 3, 2, 2),
        f32(0.01),
        u8(130),
        f32(0.1),
        u8(99),
    ]
    check_node("QLinearConv", inputs, channels_last=1, **MICROSOFT)


A = [integers(u8, 2, 6, 21), f32(0.021), u8(117)]
B = [integers(u8, 21, 6), scales(6), integers(u8, 6) // 8 + 112]
ROW = [integers(u8, 21), f32(0.0137), u8(140)]
IMAGE = [integers(i8, 2, 5, 6, 7), f32(0.05), i8(-7)]
Y, SIGNED_Y = [f32(0.0471), u8(131)], [f32(0.0173), i8(4)]
MATRIX, BIAS = [A[0][0], *A[1:]], integers(np.int16, 6).astype(np.int32)
CONTRIBUTED = [
    ("QLinearAdd", [*A, *ROW, *Y], {}),
    ("QLinearMul", [*A, *ROW, *Y], {}),
    ("QLinearSigmoid", [*A, f32(1 / 256), u8(0)], {}),
    ("QLinearLeakyRelu", [*IMAGE, *SIGNED_Y], {"alpha": 0.2}),
    ("QLinearSoftmax", [*IMAGE, f32(1 / 256), i8(-128)], {"axis": 1, "opset_attribute": 13}),
    ("QLinearSoftmax", [*IMAGE, f32(1 / 256), i8(-128)], {"axis": 2, "opset_attribute": 11}),
    ("QLinearConcat", [*Y, *A, integers(u8, 2, 1, 21), *Y], {"axis": -2}),
    ("QLinearWhere", [normal(6, 1) > 0, *A, *ROW, *Y], {}),
    ("QLinearGlobalAveragePool", [*IMAGE, *SIGNED_Y], {}),
    ("QLinearGlobalAveragePool", [*IMAGE, *SIGNED_Y], {"channels_last": 1}),
    ("QLinearAveragePool", [*IMAGE, *SIGNED_Y], {"kernel_shape": [3, 2], "pads": [1, 0, 1, 1], "strides": [2, 2]}),
    ("QGemm", [*MATRIX, *B, BIAS, f32(0.2), u8(128)], {"alpha": 0.7}),
    ("QGemm", [MATRIX[0].T.copy(), *A[1:], B[0].T.copy(), *B[1:], BIAS], {"transA": 1, "transB": 1}),
    ("MatMulIntegerToFloat", [A[0], B[0], A[1], B[1], A[2], B[2], normal(6)], {}),
    ("DynamicQuantizeMatMul", [normal(2, 3, 21), *B, normal(6)], {}),
    ("QuantizeLinear", [normal(3, 4), *SIGNED_Y], {}),
    ("DequantizeLinear", IMAGE, {}),
]


@pytest.mark.parametrize(("op_type", "inputs", "attributes"), CONTRIBUTED, ids=[case[0] for case in CONTRIBUTED])
def test_onnxruntime_operators(op_type, inputs, attributes):
    model, feeds = node_model(op_type, inputs, **attributes, **MICROSOFT)
    for attribute in model.graph.node[0].attribute:
        attribute.name = attribute.name.removesuffix("_attribute")  # the harness takes `opset` for the model's
    check_model(model, feeds, paths=BACKENDS)


@pytest.mark.parametrize("count_include_pad", [0, 1])
@pytest.mark.parametrize(
    ("shape", "window"),
    [
        ((1, 2, 4), {"kernel_shape": [3], "strides": [2]}),
        ((1, 2, 4, 6), {"kernel_shape": [3, 3], "strides": [2, 2], "pads": [1, 1, 1, 0]}),
        ((1, 4, 6, 2), {"kernel_shape": [3, 3], "strides": [2, 2], "channels_last": 1}),
        ((1, 2, 4, 5), {"kernel_shape": [3, 3], "strides": [2, 3], "auto_pad": "SAME_LOWER"}),
        ((1, 1, 4, 4, 4), {"kernel_shape": [3, 3, 3], "strides": [2, 2, 2]}),
    ],
)
def test_qlinear_average_pool_past_its_padding(shape, window, count_include_pad):
    inputs = [integers(u8, *shape), f32(0.1), u8(9), f32(0.1037), u8(20)]
    node = {"ceil_mode": 1, "count_include_pad": count_include_pad, **window, **MICROSOFT}
    check_model(*node_model("QLinearAveragePool", inputs, **node), paths=BACKENDS)


def test_qlinear_matmul_with_a_scale_for_each_column():
    check_node("QLinearMatMul", [*A, *B, f32(0.2), u8(128)])


@pytest.mark.parametrize(("direction", "count", "per_channel"), [("forward", 1, ()), ("bidirectional", 2, (12,))])
def test_dynamic_quantize_lstm(direction, count, per_channel):
    weights = [integers(i8, count, depth, 12) // 2 for depth in (5, 3)]
    states = [normal(count, 2, 3, seed=seed) for seed in (0, 1)]
    parameters = [scales(count, *per_channel), np.zeros((count, *per_channel), i8)] * 2
    inputs = [normal(3, 2, 5), *weights, normal(count, 24), None, *states, None, *parameters]
    node = {"direction": direction, "hidden_size": 3, "outputs": 3, "constant": (1, 2, 3, 8, 9, 10, 11)}
    check_node("DynamicQuantizeLSTM", inputs, **node, **MICROSOFT)


@pytest.mark.parametrize(
    ("bits", "zeros", "constant"),
    [
        (4, None, (1, 2)),
        (4, integers(u8, 5, 2), ()),
        (4, normal(5, 3) + 8, (1, 2, 3)),
        (8, integers(u8, 5, 3), (1, 2, 3)),
        (2, None, ()),
    ],
)
def test_matmul_nbits(bits, zeros, constant):
    inputs = [normal(2, 3, 40), integers(u8, 5, 3, 2 * bits), scales(5, 3), zeros, None, normal(5)]
    check_node("MatMulNBits", inputs, constant=constant, K=40, N=5, bits=bits, block_size=16, **MICROSOFT)


@pytest.mark.parametrize(
    ("data", "zeros"),
    [
        (integers(u8, 7, 24), None),
        (integers(u8, 7, 24), integers(u8, 7, 2)),
        (integers(ml_dtypes.int4, 7, 48), integers(ml_dtypes.int4, 7, 3)),
    ],
)
def test_gather_block_quantized(data, zeros):
    inputs = [data, np.array([[6, 0], [-2, 3]]), scales(7, 3), zeros]
    check_node("GatherBlockQuantized", inputs, constant=(0, 2, 3), block_size=16, **MICROSOFT)


@pytest.mark.parametrize("name", gguf._FORMATS)
def test_dequantize_packed(name):
    elements, size, _ = gguf._FORMATS[name]
    data = integers(u8, 12 * size)
    exponent = {"gguf:mxfp4": 0, "gguf:q8_k": 3}.get(name)
    if exponent is not None:
        data[exponent::size] |= 2  # a GPU flushes subnormal scales to zero
    with np.errstate(all="ignore"):
        check_by_definition("DequantizePacked", [data], opset=29, format=name, shape=[6, 2 * elements], output_dtype=1)


def test_formats_with_codebooks_are_refused_at_load():
    model, _ = node_model("DequantizePacked", [integers(u8, 66)], opset=29, format="gguf:iq2_xxs", shape=[256])
    with pytest.raises(texelrt.UnsupportedError, match="iq2_xxs"):
        Session(model, "fragment")


@pytest.mark.parametrize(
    ("code", "word"),
    [({"bits": 4}, 2), ({"bits": 5}, 12), ({"radix": 3, "group_size": 39}, 2), ({"radix": 200, "group_size": 8}, 12)],
)
def test_pack_and_unpack(code, word):
    codes = integers(u8, 2, 43, 3) % u8(code.get("radix") or 2 ** code["bits"])
    model, feeds = node_model("Pack", [codes], opset=29, axis=1, output_type=word, **code)
    (words,) = ReferenceEvaluator(model).run(None, feeds)
    check_model(model, feeds, [words], paths=BACKENDS)
    check_node("Unpack", [words, np.int64(43)], expected=[codes], opset=29, axis=1, **code)
