"""Each method of the fragment path against the generic definition, and the rule that picks among them."""

from dataclasses import replace

import numpy as np
import pytest
from harness import Session, assert_same, assert_valid_webgl2, graph_model, node_model, normal, reference
from hypothesis import given
from hypothesis import strategies as st
from onnx import helper

from texelrt.glsl.kernels.fragment.column import Column
from texelrt.glsl.kernels.fragment.mipmap import Mipmap
from texelrt.glsl.kernels.fragment.selection import candidates, ranked_methods
from texelrt.glsl.kernels.fragment.tile import Tile
from texelrt.glsl.kernels.fragment.winograd import WinogradColumn
from texelrt.glsl.kernels.product import ConvProduct, MatrixProduct
from texelrt.glsl.kernels.window import Window
from texelrt.glsl.target import Target


def layer(op_type, x, weights, *, constant=True, **attributes):
    """The operator with a bias, an activation, and a producer that leaves NaN in the lanes past its channels."""
    is_conv = op_type == "Conv"
    bias = normal(weights[0], *[1] * (len(x) - 2)) if is_conv else normal(weights[-1])
    nodes = [
        helper.make_node("Mul", ["x", "x"], ["square"]),
        helper.make_node("Div", ["square", "x"], ["same"]),
        helper.make_node("Tanh", ["same"], ["bounded"]),  # a quotient may be too large for halves
        helper.make_node(op_type, ["bounded", "w"], ["product"], **attributes),
        helper.make_node("Add", ["product", "bias"], ["biased"]),
        helper.make_node("LeakyRelu", ["biased"], ["y"], alpha=0.5),
    ]
    feeds, constants = {"x": normal(*x)}, {"bias": bias}
    depth = np.prod(weights[1:]) if is_conv else weights[-2]
    (constants if constant else feeds)["w"] = normal(*weights, seed=1) / np.float32(depth**0.5)
    return graph_model(nodes, feeds, ["y"], constants), feeds


def forced(model, method, **settings):
    return Session(model, "fragment", choose=lambda *_: method, **settings)


PRODUCTS = {
    "matrices": lambda: layer("MatMul", (11, 37), (37, 13)),
    "batches": lambda: layer("MatMul", (2, 1, 5, 18), (3, 18, 7), constant=False),
    "vector": lambda: layer("MatMul", (1, 75), (75, 37)),
    "run-time vector": lambda: layer("MatMul", (1, 1, 130), (130, 3), constant=False),
    "3x3": lambda: layer("Conv", (2, 7, 9, 10), (5, 7, 3, 3), pads=[1, 1, 1, 1]),
    "lopsided 3x3": lambda: layer("Conv", (1, 8, 6, 5), (9, 8, 3, 3), pads=[0, 2, 3, 0], constant=False),
    "narrow 3x3": lambda: layer("Conv", (1, 1, 4, 3), (1, 1, 3, 3)),
    "groups": lambda: layer("Conv", (2, 10, 13, 5), (6, 5, 3, 2), group=2, strides=[2, 1], pads=[2, 0, 1, 1]),
    "dilated 1-D": lambda: layer("Conv", (1, 18, 21), (8, 9, 3), group=2, dilations=[2], pads=[3, 1]),
    "3-D": lambda: layer("Conv", (1, 3, 5, 3, 4), (6, 3, 2, 2, 3), pads=[1, 0, 1, 0, 1, 1]),
}
METHODS = {
    "matrices": [Tile(1, 1), Tile(7, 1), Tile(4, 2), Tile(2, 2, 4)],
    "batches": [Tile(3, 1), Tile(1, 1, 4)],
    "vector": [Tile(1, 1, 16), Mipmap(1), Mipmap(3)],
    "run-time vector": [Mipmap(2)],
    "3x3": [Tile(2, 2), Column(4), WinogradColumn(4), WinogradColumn(7)],
    "lopsided 3x3": [Column(7, 2), WinogradColumn(2)],
    "narrow 3x3": [WinogradColumn(2)],
    "groups": [Tile(3, 1, 2), Column(3)],
    "dilated 1-D": [Column(8, 2)],
    "3-D": [Column(2)],
}


@pytest.mark.parametrize(("name", "method"), [(name, each) for name in METHODS for each in METHODS[name]], ids=str)
def test_a_method_agrees_with_the_definition(name, method):
    model, feeds = PRODUCTS[name]()
    with Session(model, "fragment", uses_kernels=False) as generic, forced(model, method) as session:
        assert_same(session.run(None, feeds), generic.run(None, feeds))
        assert any(step.kernel.problem for step in session.steps())
        assert_valid_webgl2(session)


@given(st.data())
def test_any_candidate_agrees_with_onnxruntime(data):
    def pair(least, most):
        return data.draw(st.tuples(*[st.integers(least, most)] * 2))

    (batch, groups), (depth, columns), size, pads = pair(1, 2), pair(2, 18), pair(7, 13), [*pair(0, 2), *pair(0, 2)]
    kernel, window = (3, 3), {}
    if data.draw(st.booleans()):
        kernel, window = pair(1, 4), {"strides": pair(1, 2), "dilations": pair(1, 2)}
    x, weights = (batch, groups * depth, *size), (groups * columns, depth, *kernel)
    model, feeds = layer("Conv", x, weights, group=groups, pads=pads, **window)
    with Session(model, "fragment", choose=lambda _, offered, __: data.draw(st.sampled_from(offered()))) as session:
        assert_same(session.run(None, feeds), reference(model, feeds))


@pytest.mark.parametrize("method", [Column(4, 2), WinogradColumn(4)], ids=str)
def test_a_method_serves_changing_sizes_with_the_same_programs(method):
    model, _ = layer("Conv", (1, 6, 9, 9), (5, 6, 3, 3), pads=[1, 1, 1, 1])
    for dimension, name in zip(model.graph.input[0].type.tensor_type.shape.dim[2:], ("height", "width")):
        dimension.dim_param = name
    with forced(model, method) as session:
        compiled = []
        for size in [(9, 9), (13, 11), (14, 23), (21, 18)]:
            feeds = {"x": normal(1, 6, *size)}
            assert_same(session.run(None, feeds), reference(model, feeds))
            compiled.append(session.stats().programs_compiled)
        assert compiled[1] == compiled[-1]
        assert session.stats().plans_built == 2  # a literal one, and one for all the other sizes


def test_mipmaps_sum_layer_after_layer_into_textures_of_any_size():
    """1,100 columns take 64×5 texels, which the pyramid pads to a power of two; the last two layers share theirs."""
    sizes = [50, 1100, 20, 20]
    weights = {f"w{at}": normal(sizes[at + 1], sizes[at]) / np.float32(sizes[at] ** 0.5) for at in range(3)}
    nodes = [helper.make_node("Gemm", [f"x{at}", f"w{at}"], [f"x{at + 1}"], transB=1, alpha=0.5) for at in range(3)]
    model = graph_model(nodes, {"x0": normal(1, 50)}, ["x3"], weights)
    with forced(model, Mipmap(2)) as session, forced(model, Tile(1, 1)) as plain:
        for seed in range(2):
            feeds = {"x0": normal(1, 50, seed=seed)}
            assert_same(session.run(None, feeds), plain.run(None, feeds))
        assert [step.kernel.mipmap_levels for step in session.steps() if step.kernel.problem] == [2, 2, 2]
        assert session.stats().device_bytes >= plain.stats().device_bytes + 256 * 32 * 16


def test_infinity_survives_the_default_method_of_a_vector():
    x, weights = normal(1, 2048), np.abs(normal(2048, 16))
    x[0, 5] = np.inf
    model, feeds = node_model("MatMul", [x, weights], constant=[1])
    with Session(model, "fragment") as session:
        assert np.isposinf(session.run(None, feeds)[0]).all()


@pytest.mark.parametrize(
    ("name", "method"), [("matrices", Tile(1, 1)), ("matrices", Tile(4, 1, 2)), ("3x3", Column(4))], ids=str
)
def test_fp16_stores_halves_and_stays_close(name, method):
    model, feeds = PRODUCTS[name]()
    (expected,) = reference(model, feeds)
    with forced(model, method, precision="fp16") as session:
        (got,) = session.run(None, feeds)
        (step,) = [step for step in session.steps() if step.kernel.problem]
        assert "f16" in {place.layout.format for place in step.inputs if hasattr(place, "layout")}
        assert_valid_webgl2(session)
    assert got.dtype == np.float32 and 1e-5 < np.linalg.norm(got - expected) / np.linalg.norm(expected) < 1e-3


def test_fp16_keeps_a_product_of_two_activations_in_32_bits():
    model, feeds = node_model("MatMul", [1e3 * normal(6, 16), 1e3 * normal(16, 8)])
    with forced(model, Tile(2, 1), precision="fp16") as session:
        assert_same(session.run(None, feeds), reference(model, feeds), atol=10)


def convolution(channels, height, width):
    window = Window((3, 3), (1, 1), (1, 1), (1, 1), (height, width))
    return ConvProduct((1, channels, height, width), channels, 1, window)


def test_the_rule_follows_the_shape_and_the_device():
    def chosen(product, **target):
        return ranked_methods(product, Target(**target))[0]

    assert chosen(convolution(128, 28, 28)) == WinogradColumn(4)
    assert chosen(convolution(128, 28, 28), draw_buffers=8) == WinogradColumn(7)
    assert isinstance(chosen(convolution(128, 28, 28), half=True), Column)
    assert isinstance(chosen(convolution(64, 720, 1280), texture_size=8192), Column)
    assert isinstance(chosen(convolution(512, 7, 7), draw_buffers=8), Column)
    assert chosen(convolution(128, 28, 28), draw_buffers=1) == Tile(1, 1)
    assert chosen(convolution(128, 28, 28), texture_size=16) == Tile(1, 1)
    assert chosen(MatrixProduct((3, 5), (5, 7))) == Tile(1, 1)
    assert chosen(MatrixProduct((1, 784), (784, 512)), mipmaps=True).split > 1


def test_integer_sums_are_offered_only_methods_that_keep_them_exact():
    for product in (convolution(128, 28, 28), MatrixProduct((1, 784), (784, 512))):
        exact, target = replace(product, exact=True), Target(mipmaps=True)
        defaults = ranked_methods(exact, target)
        assert all(isinstance(each, Tile | Column) for each in (*defaults, *candidates(exact, target)))


def test_only_a_native_device_is_offered_a_mipmap_and_only_for_a_vector():
    def offered(rows, target):
        return any(isinstance(each, Mipmap) for each in candidates(MatrixProduct((rows, 784), (784, 512)), target))

    assert offered(1, Target(mipmaps=True))
    assert not offered(1, Target()) and not offered(2, Target(mipmaps=True))
    assert not offered(1, Target(mipmaps=True, texture_size=32))
