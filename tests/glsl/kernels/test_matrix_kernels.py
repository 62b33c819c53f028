"""Products on the matrix units. A recent lavapipe has them for halves; split operands need a GPU with bfloat16."""

from dataclasses import replace

import numpy as np
import pytest
from gl_application import parse
from harness import Session, assert_same, graph_model, normal, reference
from onnx.helper import make_node
from planning_tools import model_of

import texelrt
from benchmarks.planning import DrySession
from texelrt.device.vulkan.glslang import group_width, to_spirv
from texelrt.glsl.kernels.compute import gemm_matrix, selection
from texelrt.glsl.kernels.compute.gemm_matrix import Fragments, Tiles
from texelrt.glsl.kernels.product import MatrixProduct
from texelrt.glsl.target import MatrixUnit, Target

pytestmark = pytest.mark.vulkan

UNITS = (MatrixUnit(16, 16, 16, "f16"), MatrixUnit(16, 16, 16, "bf16"))
GPU = Target("compute", shared_bytes=49152, subgroup_size=32, processors=132, dialect="vulkan", matrix_units=UNITS)
LARGE = MatrixProduct((4096, 4096), (4096, 4096))
VARIANTS = [each for half in (True, False) for each in gemm_matrix.candidates(LARGE, GPU, half)]
SMALL = [Fragments(2, 2, 2, 2, 1, 2, half) for half in (True, False)]


def run(model, all_feeds, variant):
    """The first output of each run."""
    if not any("vulkan" in device.backends for device in texelrt.devices()):
        pytest.skip("no device has Vulkan")
    with Session(model, "vulkan", choose=lambda *_: variant, precision="fp16" if variant.half else "fp32") as session:
        if not Tiles.of(variant, session._runtime.compiler.target):
            pytest.skip("the device has no such matrix unit")
        results = [session.run(None, feeds)[0] for feeds in all_feeds]
        assert f"gemm_matrix {variant}" in [step.kernel.name for step in session.steps()]
    return results


def check(model, all_feeds, variant):
    for got, feeds in zip(run(model, all_feeds, variant), all_feeds):
        (expected,) = reference(model, feeds)
        assert got.shape == expected.shape
        assert np.abs(got - expected).max() <= (2e-3 if variant.half else 2e-5) * np.abs(expected).max()


def convolution(image, weights, **attributes):
    feeds = {"x": normal(*image)}
    nodes = [make_node("Conv", ["x", "w", "b"], ["p"], **attributes), make_node("Relu", ["p"], ["y"])]
    return graph_model(nodes, feeds, ["y"], {"w": normal(*weights) / 9, "b": normal(weights[0])}), feeds


@pytest.mark.parametrize("variant", VARIANTS, ids=str)
def test_a_product_with_a_bias_and_a_residual(variant):
    body = "p = MatMul(x, w) q = Add(p, b) y = Add(q, r)"
    model, feeds = model_of(body, {"x": (137, 150), "r": (137, 142)}, w=(150, 142), b=(142,))
    check(model, [feeds], variant)


@pytest.mark.parametrize("variant", VARIANTS, ids=str)
def test_a_convolution(variant):
    model, feeds = convolution((2, 9, 11, 19), (22, 9, 3, 3), pads=[1, 0, 1, 2])
    check(model, [feeds], variant)


@pytest.mark.parametrize("variant", SMALL, ids=str)
def test_groups_strides_and_dilations(variant):
    model, feeds = convolution((1, 18, 23, 17), (12, 6, 3, 2), group=3, strides=[2, 1], dilations=[1, 2])
    check(model, [feeds], variant)


@pytest.mark.parametrize("variant", SMALL, ids=str)
def test_rows_that_change(variant):
    model, _ = model_of("y = MatMul(x, w)", {"x": (9, 70)}, w=(70, 33))
    model.graph.input[0].type.tensor_type.shape.dim[0].dim_param = "rows"
    check(model, [{"x": normal(rows, 70)} for rows in (9, 64, 65, 7, 200)], variant)


def test_split_operands_may_both_be_fed_and_of_any_magnitude():
    model, feeds = model_of("y = MatMul(a, b)", {"a": (3, 40, 50), "b": (3, 50, 21)})
    scaled = [{"a": feeds["a"] * np.float32(scale), "b": feeds["b"] / np.float32(scale)} for scale in (1, 1e25, 1e-25)]
    check(model, scaled, SMALL[1])


@pytest.mark.parametrize("variant", SMALL, ids=str)
def test_infinities_and_nan_survive_and_keep_to_their_rows(variant):
    weights = np.random.default_rng(0).integers(-3, 4, (37, 22)).astype(np.float32)  # whose low parts are zero
    model, feeds = model_of("y = MatMul(x, w)", {"x": (19, 37)}, w=weights)
    feeds["x"][[2, 5, 18], [36, 0, 7]] = np.inf, -np.inf, np.nan
    assert_same(run(model, [feeds], variant), reference(model, feeds), atol=3e-2 if variant.half else 3e-4)


@pytest.mark.parametrize(("element", "operands"), [("float", "split"), ("float16", "half")])
def test_a_product_of_activations_is_in_halves_only_if_the_model_has_them(element, operands):
    square = f"{element}[1024, 1024]"
    model = parse(f"({square} a, {square} b) => ({square} y) {{ y = MatMul(a, b) }}")
    feeds = dict.fromkeys("ab", np.ones((1024, 1024), np.float32 if element == "float" else np.float16))
    *_, product = DrySession(model, replace(GPU, half=True)).plan(feeds).steps
    assert product.kernel.name.endswith(operands)


def test_large_products_take_the_units_but_whole_numbers_never_do():
    assert isinstance(selection.candidates(LARGE, GPU, True)[0], Fragments)
    exact = selection.candidates(MatrixProduct((4096, 4096), (4096, 4096), exact=True), GPU, True)
    assert not any(isinstance(each, Fragments) for each in exact)


@pytest.mark.parametrize("variant", [each for each in VARIANTS if not each.half], ids=str)
def test_split_kernels_compile_without_a_device(variant):
    pytest.importorskip("slangpy")
    model, feeds = model_of("y = MatMul(x, w)", {"x": (900, 70)}, w=(70, 333))
    session = DrySession(model, GPU)
    session.compiler.chooser = lambda *_: variant
    (step,) = [step for step in session.plan(feeds).steps if step.kernel.name.startswith("gemm_matrix")]
    assert group_width(to_spirv(step.program.source)) == Tiles.of(variant, GPU).invocations
