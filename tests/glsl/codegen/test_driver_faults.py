"""Shaders that a driver is known to get wrong in their plainest form."""

import re

import numpy as np
import pytest
from harness import Session, assert_same, check_model, check_node, graph_model, normal, reference
from onnx import TensorProto
from onnx.helper import make_node
from planning_tools import dry_session, model_of

from texelrt.glsl.codegen.dialect import spelled
from texelrt.glsl.codegen.source import Source

# Subgroups of WIDTH, through shared memory. A shuffle from beyond the subgroup is undefined; this one wraps.
NARROW_SUBGROUPS = """
shared float lanes_[1024];
float shuffled_(float value, uint mask) {
    lanes_[gl_LocalInvocationIndex] = value;
    memoryBarrierShared(); barrier();
    float other = lanes_[gl_LocalInvocationIndex ^ (mask % WIDTH)];
    memoryBarrierShared(); barrier();
    return other;
}
"""
TRUNCATING_PACK = """
uint truncated_(float x) {
    uint bits = floatBitsToUint(min(abs(x), 65504.0));
    uint size = bits < 0x38800000u ? uint(abs(x) * 16777216.0) : (bits >> 13) - (112u << 10);
    return (floatBitsToUint(x) >> 31 << 15) | (floatBitsToUint(abs(x)) == 0x7f800000u ? 0x7c00u : size);
}
uint packed_(vec2 v) { return truncated_(v.x) | truncated_(v.y) << 16; }
"""


def emulate(monkeypatch, functions, names):
    """Compute shaders get `functions` and have `names` replaced, as on a driver that is not NVIDIA's."""
    parse = Source.parse

    def rewritten(interface, text, dialect):
        result = re.sub(r"#extension GL_KHR_shader_subgroup.*\n", "", spelled(text, dialect))
        for name, replacement in {**names, "GL_NV_shader_thread_group": "ANOTHER_VENDOR"}.items():
            result = result.replace(name, replacement)
        return parse(interface, result.replace("#version 430\n", "#version 430\n" + functions), dialect)

    monkeypatch.setattr(Source, "parse", rewritten)


@pytest.mark.parametrize("shape", [(3, 3), (5, 4), (7, 2, 8)])
def test_an_offset_that_counts_down(shape):
    x = normal(*shape)
    backwards = [np.int64([value]) for value in (-1, -100, 0, -1)]
    check_node("Slice", [x, *backwards], constant=[1, 2, 3, 4], expected=[x[::-1]])
    check_node("CumSum", [x, np.int64(0)], constant=[1], reverse=1)


@pytest.mark.parametrize(
    ("dtype", "through"),
    [(np.uint32, TensorProto.UINT32), (np.uint32, TensorProto.INT32), (np.int32, TensorProto.UINT32)],
)
def test_a_change_of_sign_before_a_conversion_to_float(dtype, through):
    feeds = {"x": np.uint32([0, 1, 2**24 + 1, 2**31 - 1, 2**31, 2**31 + 129, 2**32 - 1]).view(dtype)}
    nodes = [make_node("Cast", ["x"], ["i"], to=through), make_node("Cast", ["i"], ["y"], to=TensorProto.FLOAT)]
    check_model(graph_model(nodes, feeds, ["y"]), feeds, rtol=0, atol=0)


@pytest.mark.parametrize(("width", "in_shader"), [(4, 4), (8, 8), (16, 16), (32, 32), (8, 32)])
@pytest.mark.parametrize(
    ("body", "shape"),
    [
        ("y = Softmax(x)", (5, 200)),
        ("y = LayerNormalization(x, scale)", (2, 4096)),
        ("t = Transpose(x) p = MatMul(x, t) s = Softmax(p) y = MatMul(s, x)", (40, 8)),
    ],
    ids=["softmax", "long rows", "attention"],
)
def test_subgroups_smaller_than_the_driver_reports(body, shape, width, in_shader, monkeypatch):
    names = {
        "subgroupShuffleXor": "shuffled_",
        "gl_SubgroupSize": f"{in_shader}u",
        "gl_NumSubgroups": f"uint(GROUP / {width})",
    }
    emulate(monkeypatch, NARROW_SUBGROUPS.replace("WIDTH", f"{width}u"), names)
    model, feeds = model_of(body, {"x": shape}, scale=shape[-1:])
    with Session(model, "compute", subgroup_size=32) as session:
        assert_same(session.run(None, feeds), reference(model, feeds))
        assert any("= shuffled_(" in step.program.source for step in session.steps())


def test_halves_are_rounded_where_packing_truncates(monkeypatch):
    emulate(monkeypatch, TRUNCATING_PACK, {"packHalf2x16": "packed_", "unpacked_": "unpackHalf2x16"})
    x = normal(8, 16)
    x[0] = 7e4
    x[1] *= 1e-6
    body = "p = MatMul(x, w) y = MatMul(p, w)"
    model, feeds = model_of(body, {"x": x}, w=np.eye(16, dtype=np.float32))
    with Session(model, "compute", precision="fp16", half_arithmetic=False) as session:
        (y,) = session.run(None, feeds)
    assert not np.isfinite(y[0]).any()
    np.testing.assert_array_equal(y[1:], x[1:].astype(np.float16))


@pytest.mark.parametrize(
    ("kernel", "body", "shape", "weights"),
    [
        ("rows", "y = Softmax(x)", (2, 4096), (1,)),
        ("gemv", "y = MatMul(x, w)", (1, 512), (512, 64)),
        ("gemm_direct", "y = MatMul(x, w)", (8, 512), (512, 64)),
        ("gemm_shared", "y = MatMul(x, w)", (1024, 256), (256, 512)),
        ("winograd", "y = Conv<pads=[1,1,1,1]>(x, w)", (1, 32, 256, 256), (32, 32, 3, 3)),
        ("attention", "t = Transpose(x) p = MatMul(x, t) s = Softmax(p) y = MatMul(s, x)", (40, 8), (1,)),
    ],
)
def test_every_barrier_follows_a_memory_barrier(kernel, body, shape, weights):
    model, feeds = model_of(body, {"x": shape}, w=weights)
    (step,) = [step for step in dry_session(model).plan(feeds).steps if step.kernel.name.startswith(kernel)]
    source = " ".join(re.sub(r"#ifndef GL_NV_shader_thread_group|#endif", "", step.program.source).split())
    assert source.count("barrier();") == source.count("memoryBarrierShared(); barrier();") > 0


def test_erf_in_the_tail_of_a_quantized_product_of_free_rows():
    """With AVX-512, LLVM 15 gave garbage for the first erf of this kernel while erf ended in a selection."""
    body = """
        levels, scale, zero = DynamicQuantizeLinear(x) sums = MatMulInteger(levels, w, zero, w_zero)
        floats = Cast <to = 1> (sums) both = Mul(scale, w_scale) scaled = Mul(floats, both) biased = Add(b, scaled)
        narrowed = Div(biased, root) curved = Erf(narrowed) y = Relu(curved)
    """
    weights = {"w": (normal(16, 64) * 30).astype(np.int8), "w_zero": np.zeros(64, np.int8), "w_scale": normal(64) / 500}
    model, _ = model_of(body, {"x": (1, 1, 16)}, b=(64,), root=np.float32(2**0.5), **weights)
    with Session(model, "compute") as session:
        for rows in (16, 9):
            feeds = {"x": normal(1, rows, 16)}
            assert_same(session.run(None, feeds), reference(model, feeds))
