"""Attention on the matrix units. A recent lavapipe has them for halves; split operands need a GPU with bfloat16."""

from dataclasses import replace

import numpy as np
import pytest
from harness import Session, assert_same, graph_model, normal, reference
from onnx.helper import make_node
from test_compute_kernels import LEFT_PADDING, attention_model
from test_matrix_kernels import GPU

from benchmarks.planning import DrySession
from texelrt.device.vulkan.glslang import to_spirv
from texelrt.glsl.kernels.compute.attention_matrix import QueryTile
from texelrt.glsl.kernels.compute.matrices import Matrices

pytestmark = [pytest.mark.vulkan, pytest.mark.parametrize("half", [True, False], ids=["half", "split"])]


def bounded(model):
    """Queries, keys and values that are fed keep their 32 bits, so these pass through Tanh first."""
    fed = {value.name for value in model.graph.input} & {"q", "k", "v"}
    for node in model.graph.node:
        node.input[:] = [f"bounded {name}" if name in fed else name for name in node.input]
    for name in sorted(fed):
        model.graph.node.insert(0, make_node("Tanh", [name], [f"bounded {name}"]))
    return model


def check(model, all_feeds, half, tile=QueryTile(4, 32), kernel=None):  # noqa: B008
    def choose(problem, candidates, default):
        return tile if problem.startswith("attention") else default

    with Session(model, "vulkan", choose=choose, precision="fp16" if half else "fp32") as session:
        if not Matrices.of(session._runtime.compiler.target, half):
            pytest.skip("the device has no such matrix unit")
        for feeds in all_feeds:
            assert_same(session.run(None, feeds), reference(model, feeds), atol=4e-3 if half else 5e-5)
        names = {step.kernel.name for step in session.steps() if step.kernel.name.startswith("attention")}
    assert names == {f"attention_matrix {tile} {'half' if half else 'split'}"} if kernel is None else kernel(names)


@pytest.mark.parametrize(
    ("sizes", "mask", "tile"),
    [
        ((3, 19, 77, 10, 38), LEFT_PADDING, QueryTile(4, 32)),
        ((1, 70, 64, 16, 16), normal(70, 64) > 0, QueryTile(2, 16)),
        ((2, 9, 5, 36, 3), normal(2, 1, 1, 5), QueryTile(2, 32)),
    ],
)
def test_sizes_and_masks(sizes, mask, tile, half):
    model, feeds = attention_model(*sizes, mask)
    check(bounded(model), [feeds], half, tile)


def test_lengths_that_change(half):
    model, _ = attention_model(2, 9, 9, 8, 8, normal(9))
    for value in model.graph.input:
        value.type.tensor_type.shape.dim[0 if value.name == "mask" else 2].dim_param = "length"
    model = bounded(model)
    check(model, [attention_model(2, length, length, 8, 8, normal(length))[1] for length in (9, 32, 33, 7, 70)], half)


def keeps_32_bits(names):
    return names and not any(name.endswith("half") for name in names)


def masked_attention(mask, constants):
    feeds = {"q": normal(2, 9, 8), "k": normal(2, 8, 11) / 3, "v": normal(2, 11, 8)}
    nodes = [
        make_node("MatMul", ["q", "k"], ["scores"]),
        make_node("Add", ["scores", "mask"], ["masked"]),
        make_node("Softmax", ["masked"], ["softmax"]),
        make_node("IsNaN", ["softmax"], ["empty"]),
        make_node("Where", ["empty", "zero", "softmax"], ["weights"]),
        make_node("MatMul", ["weights", "v"], ["y"]),
    ]
    (constants if "mask" in constants else feeds)["mask"] = mask
    return bounded(graph_model(nodes, feeds, ["y"], {"zero": np.float32(0), **constants})), feeds


def test_rows_without_keys_give_zeros(half):
    mask = normal(9, 11)
    mask[2], mask[4, 3], mask[5, 1], mask[6, :5] = -np.inf, np.nan, np.inf, -np.inf
    model, feeds = masked_attention(mask, {})
    check(model, [feeds], half)


def test_a_constant_mask_keeps_its_32_bits(half):
    mask = normal(9, 11)
    mask[2], mask[3, :4] = np.finfo(np.float32).min, -1e6  # in 16 bits, the first row would be wholly infinite
    model, feeds = masked_attention(mask, {"mask": mask})
    check(model, [feeds], half)


def test_operands_too_large_for_halves_keep_32_bits(half):
    feeds = {"q": normal(2, 9, 8), "k": normal(2, 8, 11) / 3, "x": normal(2, 11, 8)}
    nodes = [
        make_node("Mul", ["x", "large"], ["v"]),
        make_node("MatMul", ["q", "k"], ["scores"]),
        make_node("Softmax", ["scores"], ["weights"]),
        make_node("MatMul", ["weights", "v"], ["mean"]),
        make_node("Div", ["mean", "large"], ["y"]),
    ]
    model = graph_model(nodes, feeds, ["y"], {"large": np.float32(1e6)})
    check(bounded(model), [feeds], half, kernel=keeps_32_bits)


def test_fed_operands_keep_32_bits(half):
    model, feeds = attention_model(1, 9, 20, 16, 8, normal(20))
    feeds["q"], feeds["k"] = feeds["q"] + 4, feeds["k"] / 4 + 4
    check(model, [feeds], half, kernel=keeps_32_bits)


def attention_on_a_gpu(model, feeds, half):
    steps = DrySession(model, replace(GPU, half=half)).plan(feeds).steps
    (step,) = [step for step in steps if step.kernel.name.startswith("attention")]
    return step


def test_a_gpu_takes_the_units_unasked(half):
    model, feeds = attention_model(12, 197, 197, 64, 64, normal(197))
    step = attention_on_a_gpu(bounded(model), feeds, half)
    assert step.kernel.name.endswith("half" if half else "split")
    assert to_spirv(step.program.source)


def test_float32_does_not_split_fed_queries_and_keys(half):
    name = attention_on_a_gpu(*attention_model(12, 197, 197, 64, 64, normal(197)), half).kernel.name
    assert name.endswith("split") if half else name == "attention"


@pytest.mark.parametrize("bias", [3, 100])
def test_float32_does_not_split_projections_with_large_biases(bias, half):
    feeds, constants, nodes = {"x": normal(24, 197, 64)}, {}, []
    for seed, name in enumerate("qkv"):
        constants[f"{name} weights"] = normal(64, 64, seed=seed) / 8
        constants[f"{name} bias"] = np.linspace(0, bias, 64, dtype=np.float32)
        nodes.append(make_node("MatMul", ["x", f"{name} weights"], [f"{name} product"]))
        nodes.append(make_node("Add", [f"{name} product", f"{name} bias"], [name]))
    nodes += [
        make_node("Transpose", ["k"], ["kt"], perm=[0, 2, 1]),
        make_node("MatMul", ["q", "kt"], ["scores"]),
        make_node("Softmax", ["scores"], ["weights"]),
        make_node("MatMul", ["weights", "v"], ["y"]),
    ]
    name = attention_on_a_gpu(graph_model(nodes, feeds, ["y"], constants), feeds, half).kernel.name
    assert name.endswith("half" if half else "split" if bias == 3 else "attention")
