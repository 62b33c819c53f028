"""A node that fails says which it is, and the shapes that it was given."""

import numpy as np
import onnx
import pytest
from harness import Session

import texelrt
from texelrt.compiler.diagnosis import diagnose
from texelrt.loading.graph import Node
from texelrt.ops.registry import find


@pytest.mark.parametrize(
    ("nodes", "message"),
    [
        ("y = Add(a, b)", r"^Add node 'y': .*; its inputs are \[2, 3\], \[4, 3\]$"),
        ("y = Concat<axis=1>(a, b, a)", r"^Concat node 'y': .*; its inputs are \[2, 3\], \[4, 3\], \[2, 3\]$"),
        ('y = Clip(a, "", b)', r"^Clip node 'y': .*; its inputs are \[2, 3\], none, \[4, 3\]$"),
        ("y = And(a, b)", r"^And node 'y': .*; its inputs are \[2, 3\], \[4, 3\]$"),
        (
            "s = SequenceConstruct(a, b) y = ConcatFromSequence<axis=1>(s)",
            "^ConcatFromSequence node 'y': .*; its inputs are a sequence of 2$",
        ),
        (
            "c = Constant<value=bool {1}>() y = If(c) <then_branch = t () => (float[] p) { p = Mul(a, b) },"
            " else_branch = e () => (float[] q) { q = Neg(a) }>",
            r"^Mul node 'p': [^;]*; its inputs are \[2, 3\], \[4, 3\]$",
        ),
    ],
)
def test_sizes_that_must_agree_fail_at_their_node(nodes, message):
    header = '<ir_version: 10, opset_import: ["" : 21]> g (float[N, 3] a, float[N, 3] b) => (float[] y)'
    model = onnx.parser.parse_model(f"{header} {{ {nodes} }}")
    with pytest.raises(texelrt.TexelError, match=message), Session(model, "fragment") as session:
        session.run(None, {"a": np.zeros((2, 3), np.float32), "b": np.zeros((4, 3), np.float32)})


@pytest.mark.parametrize(
    ("node", "message"),
    [
        ('com.microsoft.FusedMatMul("", x)', r"it omits its required input 0 \(a\)"),
        ("com.microsoft.FusedMatMul(x)", r"it omits its required input 1 \(b\)"),
        ("com.microsoft.BiasGelu(x, x, x)", "it has 3 inputs, but takes at most 2"),
        ("com.microsoft.NhwcMaxPool(x)", "it lacks the required attribute 'kernel_shape'"),
        ("com.microsoft.FusedMatMul<alpha=[1, 2]>(x, x)", "its attribute 'alpha' must be a number, not .1, 2."),
        ("com.microsoft.RotaryEmbedding(one, one, one, one)", "an input has too few axes"),
        ("LayerNormalization<stash_type=99>(x, x)", "99 is not an element type"),
    ],
)
def test_a_malformed_node_is_told_its_fault_and_not_pythons(node, message):
    header = '<ir_version: 10, opset_import: ["": 21, "com.microsoft": 1]> g (float[2, 2] x, float one) => (float[] y)'
    model = onnx.parser.parse_model(f"{header} {{ y = {node} }}")
    with pytest.raises(texelrt.ModelError, match=f"node 'y': {message}"), Session(model, "fragment") as session:
        session.run(None, {"x": np.ones((2, 2), np.float32), "one": np.float32(1)})


@pytest.mark.parametrize(
    ("error", "message"),
    [
        (KeyError(0), "its attribute 'stash_type' cannot be 0"),
        (
            KeyError("x"),
            "its inputs or attributes are invalid (KeyError: 'x'); its attributes are stash_type=0, axis=1",
        ),
        (ZeroDivisionError(), "its attributes and shapes give a size of 0 to divide by; its attributes are stash_type"),
    ],
)
def test_a_bare_key_is_traced_to_its_attribute(error, message):
    node = Node("LayerNormalization", "", 21, "", ("x", "s"), ("y",), {"stash_type": 0, "axis": 1})
    assert diagnose(error, node, find("", node.op_type, 21)).startswith(message)


def test_a_model_in_a_cpus_own_layout_is_refused_with_the_remedy():
    model = onnx.parser.parse_model("""
        <ir_version: 10, opset_import: ["": 21, "com.microsoft.nchwc": 1]> g (float[1, 8, 2, 2] x) => (float[] y) {
            blocked = com.microsoft.nchwc.ReorderInput(x)
            y = com.microsoft.nchwc.ReorderOutput<channels=8>(blocked)
        }""")
    with pytest.raises(texelrt.UnsupportedError, match=r"^[^\n]*nchwc.*save it again.*ORT_ENABLE_BASIC`$"):
        texelrt.InferenceSession(model)
