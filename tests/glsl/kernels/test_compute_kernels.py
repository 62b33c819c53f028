"""Every variant of the compute path's kernels against the generic definition, on odd shapes."""

from dataclasses import replace
from functools import cache

import numpy as np
import pytest
from harness import Session, assert_same, check_model, graph_model, node_model, normal, reference
from onnx.helper import make_node

from texelrt.glsl.kernels.compute import selection
from texelrt.glsl.kernels.compute.winograd import Strips
from texelrt.glsl.kernels.product import ConvProduct, MatrixProduct
from texelrt.glsl.kernels.window import Window
from texelrt.glsl.target import Target

ROOMY = Target("compute", shared_bytes=2**16, half_arithmetic=True)
IMAGE = ConvProduct((2, 9, 11, 19), 22, 1, Window((3, 3), (1, 1), (1, 1), (1, 0), (11, 19)))
PRODUCTS = {"conv": IMAGE, "matmul": MatrixProduct((37, 150), (150, 70))}


def variants(target):
    return [(kind, each) for kind, product in PRODUCTS.items() for each in selection.candidates(product, target, True)]


CASES, HALF_CASES = variants(ROOMY), variants(replace(ROOMY, half=True))


@cache
def problem(kind):
    """A product with a bias and a residual to fuse, and its result by the definition."""
    if kind == "conv":
        feeds = {"x": normal(2, 9, 11, 19), "r": normal(2, 22, 11, 19)}
        constants = {"w": normal(22, 9, 3, 3) / 9, "b": normal(22, 1, 1)}
        product = make_node("Conv", ["x", "w"], ["p"], pads=[1, 0, 1, 2])
    else:
        feeds = {"x": normal(37, 150), "r": normal(37, 70)}
        constants = {"w": normal(150, 70) / 12, "b": normal(70)}
        product = make_node("MatMul", ["x", "w"], ["p"])
    tail = [make_node("Add", ["p", "b"], ["q"]), make_node("Add", ["q", "r"], ["s"]), make_node("Relu", ["s"], ["y"])]
    model = graph_model([product, *tail], feeds, ["y"], constants)
    with Session(model, "compute", uses_kernels=False) as session:
        return model, feeds, session.run(None, feeds)


def run_variant(kind, variant, precision):
    model, feeds, expected = problem(kind)
    with Session(model, "compute", choose=lambda *_: variant, precision=precision) as session:
        target = session._runtime.compiler.target
        if precision == "fp16" and not target.half_arithmetic and (kind, variant) in CASES[2:]:
            pytest.skip("without half arithmetic, fp16 changes only the storage")
        needed = variant.shared_bytes(target.computes_half) if isinstance(variant, Strips) else variant.shared_bytes
        if needed > target.shared_bytes:
            pytest.skip("the device has too little shared memory, so this variant is never offered on it")
        got = session.run(None, feeds)
        assert any(step.kernel.name.endswith(str(variant)) for step in session.steps())
    return got, expected


@pytest.mark.parametrize(("kind", "variant"), CASES, ids=str)
def test_product_variant(kind, variant):
    assert_same(*run_variant(kind, variant, "fp32"), atol=3e-5)


@pytest.mark.parametrize(("kind", "variant"), HALF_CASES, ids=str)
def test_product_variant_in_half_precision(kind, variant):
    (got,), (expected,) = run_variant(kind, variant, "fp16")
    assert 0 < np.linalg.norm(got - expected) / np.linalg.norm(expected) < 5e-3


def test_pairs_in_32_bits():
    """They are offered only with half arithmetic, which a software renderer lacks."""
    assert_same(*run_variant("conv", Strips(4, 8, 2, 16, 2, 1, paired=True), "fp32"), atol=3e-5)


@pytest.mark.parametrize("channels", [3, 8, 250])
def test_half_arithmetic_on_sums_of_one_round_and_of_several_blocks(channels):
    """With no bias, Relu's test for NaN reads the bits of the sum itself."""
    feeds = {"x": normal(1, channels, 13, 18)}
    feeds["x"][0, 1, 0, 0] = np.nan
    nodes = [make_node("Conv", ["x", "w"], ["p"], pads=[1] * 4), make_node("Relu", ["p"], ["y"])]
    model = graph_model(nodes, feeds, ["y"], {"w": normal(10, channels, 3, 3) / np.float32(3 * channels**0.5)})
    with Session(model, "compute", precision="fp16") as session:
        target = session._runtime.compiler.target
    if not target.computes_half:
        pytest.skip("the device has no half arithmetic")
    (expected,) = reference(model, {"x": np.nan_to_num(feeds["x"])})
    product = ConvProduct(feeds["x"].shape, 10, 1, Window((3, 3), (1, 1), (1, 1), (1, 1), (13, 18)))
    for variant in selection.candidates(product, target, True):
        with Session(model, "compute", choose=lambda *_, chosen=variant: chosen, precision="fp16") as session:
            (got,) = session.run(None, feeds)
        assert np.isnan(got[..., :2, :2]).all(), variant
        assert np.linalg.norm((got - expected)[..., 2:]) < 1e-2 * np.linalg.norm(expected[..., 2:]), variant


def test_candidates_fit_the_least_shared_memory():
    least = Target("compute")
    for each in selection.candidates(IMAGE, least, True):
        assert (each.shared_bytes(False) if isinstance(each, Strips) else each.shared_bytes) <= least.shared_bytes


def test_winograd_is_the_default_for_large_images_and_never_for_integers():
    gpu, window = Target("compute", processors=100), Window((3, 3), (1, 1), (1, 1), (1, 1), (512, 512))
    assert isinstance(selection.candidates(ConvProduct((1, 64, 512, 512), 64, 1, window), gpu, True)[0], Strips)
    exact = selection.candidates(ConvProduct((1, 64, 512, 512), 64, 1, window, exact=True), gpu, True)
    assert not any(isinstance(each, Strips) for each in exact)


@pytest.mark.parametrize(
    ("image", "weights", "attributes"),
    [
        ((1, 10, 9, 7), (6, 5, 5, 3), {"group": 2, "strides": [2, 1], "dilations": [1, 2], "pads": [2, 0, 1, 3]}),
        ((2, 3, 5, 4, 6), (5, 3, 2, 3, 2), {"pads": [1, 1, 0, 0, 1, 1]}),
    ],
)
def test_the_gpu_defaults_on_groups_and_volumes(image, weights, attributes):
    model, feeds = node_model("Conv", [normal(*image), normal(*weights)], constant=[1], **attributes)
    for processors in (1, 100):
        check_model(model, feeds, paths=["compute"], atol=1e-4, software=False, processors=processors)


def attention_model(heads, rows, keys, depth, value_depth, mask):
    feeds = {
        "q": normal(2, heads, rows, depth),
        "k": normal(2, 1, keys, depth, seed=1),
        "v": normal(2, 1, keys, value_depth, seed=2),
        "mask": mask,
    }
    masking = ["mask", "scaled", "lowest"] if mask.dtype == bool else ["scaled", "mask"]
    nodes = [
        make_node("Transpose", ["k"], ["kt"], perm=[0, 1, 3, 2]),
        make_node("MatMul", ["q", "kt"], ["scores"]),
        make_node("Div", ["scores", "root"], ["scaled"]),
        make_node("Where" if mask.dtype == bool else "Add", masking, ["masked"]),
        make_node("Softmax", ["masked"], ["weights"]),
        make_node("MatMul", ["weights", "v"], ["y"]),
    ]
    return graph_model(nodes, feeds, ["y"], {"root": np.float32(depth**0.5), "lowest": np.float32(-3e38)}), feeds


LEFT_PADDING = np.where(np.arange(77) < 40, -np.inf, 0).astype(np.float32)


@pytest.mark.parametrize(
    ("sizes", "mask", "processors"),
    [
        ((3, 19, 77, 10, 38), LEFT_PADDING, 100),
        ((3, 70, 70, 16, 7), np.tri(70, dtype=bool), 1),
        ((1, 37, 5, 33, 4), normal(2, 1, 37, 5), 2),
    ],
)
def test_attention_is_one_pass(sizes, mask, processors):
    model, feeds = attention_model(*sizes, mask)
    with (
        Session(model, "compute", uses_kernels=False) as plain,
        Session(model, "compute", processors=processors) as fused,
    ):
        assert_same(fused.run(None, feeds), plain.run(None, feeds))
        names = [step.kernel.name for step in fused.steps()]
    assert [name for name in names if name != "elementwise"] == ["attention"]


def test_attention_keeps_nan_in_its_own_row():
    model, feeds = attention_model(1, 20, 40, 8, 8, normal(40))
    feeds["q"][0, 0, 3, 2] = np.nan
    with Session(model, "compute") as session:
        (y,) = session.run(None, feeds)
    assert np.isnan(y[0, 0, 3]).all()
    assert np.isnan(y).sum() == 8


def test_attention_that_zeroes_rows_without_keys():
    """PyTorch exports this, so that a row whose keys are all masked gives 0 and not NaN."""
    mask = normal(9, 11)
    mask[2], mask[4, 3], mask[5, 1], mask[6, :5] = -np.inf, np.nan, np.inf, -np.inf
    feeds = {"q": normal(2, 9, 8), "k": normal(2, 8, 11), "v": normal(2, 11, 8), "mask": mask}
    nodes = [
        make_node("MatMul", ["q", "k"], ["scores"]),
        make_node("Add", ["scores", "mask"], ["masked"]),
        make_node("Softmax", ["masked"], ["softmax"]),
        make_node("IsNaN", ["softmax"], ["empty"]),
        make_node("Where", ["empty", "zero", "softmax"], ["weights"]),
        make_node("MatMul", ["weights", "v"], ["y"]),
    ]
    model = graph_model(nodes, feeds, ["y"], {"zero": np.float32(0)})
    with Session(model, "compute") as session:
        assert_same(session.run(None, feeds), reference(model, feeds))
        assert [step.kernel.name for step in session.steps() if step.kernel.name != "elementwise"] == ["attention"]


@pytest.mark.parametrize("keys_from", ["x", "memory"])
def test_projections_of_one_input_are_one_product(keys_from):
    feeds = {"x": normal(2, 13, 22), "memory": normal(2, 13, 22, seed=1)}
    constants, nodes = {"heads": np.int64([2, 13, 3, 8])}, []
    for seed, (name, order) in enumerate({"q": [0, 2, 1, 3], "k": [0, 2, 3, 1], "v": [0, 2, 1, 3]}.items()):
        constants |= {f"{name}w": normal(22, 24, seed=seed) / 5, f"{name}b": normal(24, seed=seed)}
        nodes += [
            make_node("MatMul", ["x" if name == "q" else keys_from, f"{name}w"], [f"{name}0"]),
            make_node("Identity", ["k0"], ["k1"])
            if name == "k"
            else make_node("Add", [f"{name}b", f"{name}0"], [f"{name}1"]),
            make_node("Reshape", [f"{name}1", "heads"], [f"{name}2"]),
            make_node("Transpose", [f"{name}2"], [name], perm=order),
        ]
    nodes += [
        make_node("MatMul", ["q", "k"], ["s"]),
        make_node("Softmax", ["s"], ["p"]),
        make_node("MatMul", ["p", "v"], ["y"]),
    ]
    model = graph_model(nodes, feeds, ["y"], constants)
    with Session(model, "compute") as session:
        assert_same(session.run(None, feeds), reference(model, feeds))
        assert sum(step.kernel.name.startswith("gemm") for step in session.steps()) == 1 + (keys_from == "memory")
