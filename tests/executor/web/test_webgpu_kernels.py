"""The compute path's tuned kernels as WGSL in Chromium, which holds them to WebGPU's default limits and its rules.

One variant of each kernel runs by default, and with `-m large` every one that an export may choose.
"""

from dataclasses import replace

import numpy as np
import pytest
from harness import assert_same, node_model, normal, reference
from planning_tools import model_of
from recurrent_models import build, operands

from texelrt.compiler.compiler import Compiler
from texelrt.compiler.planner import Planner
from texelrt.glsl.kernels.compute import recurrent_regimes, selection
from texelrt.glsl.kernels.compute.winograd import Strips
from texelrt.glsl.kernels.product import ConvProduct, MatrixProduct
from texelrt.glsl.kernels.window import Window
from texelrt.web.wgsl import webgpu_target

TARGET = webgpu_target("fp32")
ATTENTION = "t = Transpose<perm = [0, 2, 1]>(k) p = MatMul(q, t) m = Add(p, mask) s = Softmax(m) y = MatMul(s, v)"
PRODUCTS = {
    "matmul": (
        MatrixProduct((37, 150), (150, 70)),
        "p = MatMul(x, w)",
        {"x": (37, 150), "r": (37, 70)},
        normal(150, 70) / 12,
    ),
    "conv": (
        ConvProduct((2, 9, 11, 19), 22, 1, Window((3, 3), (1, 1), (1, 1), (1, 0), (11, 19))),
        "p = Conv<pads = [1, 0, 1, 2]>(x, w)",
        {"x": (2, 9, 11, 19), "r": (2, 22, 11, 19)},
        normal(22, 9, 3, 3) / 9,
    ),
}


def first_of_each_family(variants, family):
    """As parameters, of which the others are `large`."""
    firsts = {family(*each): each for each in reversed(variants)}.values()
    return [pytest.param(*each, marks=() if each in firsts else pytest.mark.large) for each in variants]


@pytest.fixture(scope="module")
def backend():
    return "webgpu"


@pytest.fixture
def play(browser, monkeypatch):
    """The outputs in the browser, and the plan's steps. `variant` is taken wherever it is offered."""

    def play(model, feeds, variant=None, precision="fp32", **limits):
        steps, initialise, plan_steps = [], Compiler.__init__, Planner._steps

        def steered(compiler, model, target, *arguments, **options):
            if target.backend == "compute":
                target = replace(target, **limits)
                options["chooser"] = lambda _, offered, default: variant if variant in offered() else default
            initialise(compiler, model, target, *arguments, **options)

        def noted(planner, *arguments):
            planned = plan_steps(planner, *arguments)
            steps.extend(planned if planner.target.backend == "compute" else ())
            return planned

        monkeypatch.setattr(Compiler, "__init__", steered)
        monkeypatch.setattr(Planner, "_steps", noted)
        url = browser.export(model, shapes={name: array.shape for name, array in feeds.items()}, precision=precision)
        return list(browser.run(url, feeds)[0].values()), steps

    return play


def check(play, kernel, model, feeds, *arguments, **limits):
    outputs, steps = play(model, feeds, *arguments, **limits)
    assert_same(outputs, reference(model, feeds), atol=5e-5)
    (step,) = [step for step in steps if kernel in step.kernel.name]
    return step


def product_model(kind):
    _, node, feeds, weights = PRODUCTS[kind]
    return model_of(f"{node} s = Add(p, r) y = Relu(s)", feeds, w=weights)


@pytest.mark.parametrize(
    ("kind", "variant"),
    first_of_each_family(
        [(kind, each) for kind in PRODUCTS for each in selection.candidates(PRODUCTS[kind][0], TARGET, True)],
        lambda _, each: "winograd" if isinstance(each, Strips) else each.depth > 0,
    ),
    ids=str,
)
def test_product(play, kind, variant):
    check(play, str(variant), *product_model(kind), variant)


def test_a_product_of_halves(play):
    model, feeds = product_model("matmul")
    ((got,), _), (expected,) = play(model, feeds, precision="fp16"), reference(model, feeds)
    assert 1e-5 < np.linalg.norm(got - expected) / np.linalg.norm(expected) < 2e-3


def test_a_long_pass_goes_in_parts(play):
    assert check(play, "rows", *model_of("y = Softmax(x)", {"x": (70, 40)}), longest_work=50_000).parts > 3


def test_work_groups_are_counted_over_two_axes(play):
    width, height = check(play, "rows", *model_of("y = Softmax(x)", {"x": (70, 40)}), work_groups=8).size
    assert width <= 8 and height > 1


def test_tensors_in_several_buffers(play):
    step = check(play, "elementwise", *model_of("y = Transpose(x)", {"x": (33, 50)}), buffer_bytes=4096)
    assert (len(step.inputs), len(step.outputs)) == (2, 2)


def test_depthwise(play):
    image, weights = normal(1, 6, 9, 11), normal(6, 1, 3, 3)
    check(play, "depthwise", *node_model("Conv", [image, weights], constant=[1], group=6, pads=[1] * 4))


@pytest.mark.parametrize(("rows", "columns"), [pytest.param(3, 70, marks=pytest.mark.large), (1, 1000)])
def test_gemv(play, rows, columns):
    """A thousand columns would take 1,024 invocations where a work group may have them."""
    body, depth = "a = LayerNormalization(x, gain, gain) y = MatMul(a, w)", 70 if columns < 100 else 1100
    check(play, "gemv", *model_of(body, {"x": (rows, depth)}, gain=(depth,), w=normal(depth, columns) / depth))


@pytest.mark.large
def test_gemv_on_weights_of_four_bits(play):
    codes = np.random.default_rng(0).integers(256, size=(72, 8, 16), dtype=np.uint8)
    inputs, settings = [normal(1, 256), codes, normal(72 * 8) / 64], {"K": 256, "N": 72, "bits": 4, "block_size": 32}
    check(play, "gemv", *node_model("MatMulNBits", inputs, constant=(1, 2), domain="com.microsoft", **settings))


@pytest.mark.parametrize(("kernel", "rows"), [("attention", 19), ("split attention", 2)])
def test_attention(play, kernel, rows):
    mask = np.where(np.arange(150) < 130, -np.inf, 0).astype(np.float32)
    feeds = {"q": (3, rows, 6), "k": (3, 150, 6), "v": (3, 150, 9), "mask": mask}
    assert check(play, "attention", *model_of(ATTENTION, feeds)).kernel.name == kernel


@pytest.mark.parametrize(
    ("op_type", "regime"),
    first_of_each_family(
        [
            (op_type, regime)
            for op_type, gates in (("RNN", 1), ("LSTM", 4), ("GRU", 3))
            for regime in recurrent_regimes.candidates(gates, 2, 3, 70, TARGET)
        ],
        lambda _, regime: type(regime),
    ),
    ids=str,
)
def test_recurrent(play, op_type, regime):
    inputs = operands(op_type, 4, 3, 70, 2)
    inputs[4] = np.int32([4, 1, 3])
    check(play, str(regime), *build(op_type, inputs, constant=(1, 2, 3, 7), direction="bidirectional"), regime)
