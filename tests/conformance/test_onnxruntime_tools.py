"""Models as onnxruntime's quantizer and graph optimiser really write them."""

import onnx
import onnxruntime
import pytest
from harness import check_model, normal, reference
from onnx import numpy_helper
from onnxruntime import quantization

HEADER = '<ir_version: 9, opset_import: ["": 17]>'
CONVOLUTIONAL = """g (float[2, 3, 10, 10] x) => (float[2, 5] y) {
    a = Conv<pads = [1, 1, 1, 1]>(x, w1, b1)    b = LeakyRelu<alpha = 0.1>(a)
    c = Conv<pads = [1, 1, 1, 1], group = 8>(b, w2)    d = Add(b, c)    e = Sigmoid(d)    f = Mul(d, e)
    g = MaxPool<kernel_shape = [2, 2], strides = [2, 2]>(f)    h = Concat<axis = 1>(g, g)
    i = GlobalAveragePool(h)    j = Flatten(i)    k = Gemm(j, w3, b3)    y = Softmax(k)
}"""
CONVOLUTIONAL_WEIGHTS = {"w1": (8, 3, 3, 3), "b1": (8,), "w2": (8, 1, 3, 3), "w3": (16, 5), "b3": (5,)}
SEQUENTIAL = """g (float[3, 2, 16] x) => (float[3, 2, 16] y) <int64[1] one = {1}> {
    a = MatMul(x, w1)    b = Add(a, b1)    c = Relu(b)
    d = LSTM<hidden_size = 16>(c, w, r)    e = Squeeze(d, one)
    f = MatMul(e, w2)    g = Add(f, b2)    h = Add(g, x)    y = LayerNormalization(h, gamma, beta)
}"""
SEQUENTIAL_WEIGHTS = {"w1": (16, 20), "b1": (20,), "w": (1, 64, 20), "r": (1, 64, 16), "w2": (16, 16)}
SEQUENTIAL_WEIGHTS |= dict.fromkeys(["b2", "gamma", "beta"], (16,))


def built(text, shapes):
    model = onnx.parser.parse_model(HEADER + text)
    for seed, (name, shape) in enumerate(shapes.items()):
        model.graph.initializer.append(numpy_helper.from_array(normal(*shape, seed=seed) / 4, name))
    return model, {"x": normal(*[size.dim_value for size in model.graph.input[0].type.tensor_type.shape.dim])}


def operators_of(model):
    return {node.op_type for node in model.graph.node}


def optimised(model, path):
    options = onnxruntime.SessionOptions()
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_ENABLE_EXTENDED
    options.optimized_model_filepath = str(path)
    onnxruntime.InferenceSession(model.SerializeToString(), options)
    return onnx.load(path)


class Calibration(quantization.CalibrationDataReader):
    def __init__(self, feeds):
        self.pending = [feeds]

    def get_next(self):
        return self.pending.pop() if self.pending else None


@pytest.mark.parametrize(
    ("form", "dtype", "operators"),
    [
        (
            "QOperator",
            "QUInt8",
            {"QLinearConv", "QLinearAdd", "QLinearMul", "QLinearConcat", "QGemm", "QLinearSoftmax"},
        ),
        ("QDQ", "QInt8", {"QuantizeLinear", "DequantizeLinear", "Conv"}),
    ],
)
def test_static_quantization(form, dtype, operators, tmp_path):
    model, feeds = built(CONVOLUTIONAL, CONVOLUTIONAL_WEIGHTS)
    settings = {"quant_format": quantization.QuantFormat[form], "activation_type": quantization.QuantType[dtype]}
    # With the whole range, onnxruntime's own sums saturate on CPUs without VNNI.
    quantization.quantize_static(
        model, tmp_path / "q.onnx", Calibration(feeds), per_channel=True, reduce_range=True, **settings
    )
    model = onnx.load(tmp_path / "q.onnx")
    assert operators <= operators_of(model)
    check_model(model, feeds)


def test_dynamic_quantization(tmp_path):
    model, feeds = built(SEQUENTIAL, SEQUENTIAL_WEIGHTS)
    quantization.quantize_dynamic(model, tmp_path / "q.onnx", reduce_range=True)
    model = onnx.load(tmp_path / "q.onnx")
    fused = optimised(model, tmp_path / "fused.onnx")
    assert {"DynamicQuantizeLinear", "MatMulInteger", "DynamicQuantizeLSTM"} <= operators_of(model)
    assert {"DynamicQuantizeMatMul", "SkipLayerNormalization"} <= operators_of(fused)
    check_model(model, feeds)
    check_model(fused, feeds)


def test_graph_optimisation(tmp_path):
    model, feeds = built(CONVOLUTIONAL, CONVOLUTIONAL_WEIGHTS)
    fused = optimised(model, tmp_path / "fused.onnx")
    assert {"FusedConv", "QuickGelu"} <= operators_of(fused)
    check_model(fused, feeds, reference(model, feeds))
