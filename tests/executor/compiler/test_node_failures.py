"""A node that fails says which it is, and the shapes that it was given."""

import numpy as np
import onnx
import pytest
from harness import Session

import texelrt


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
