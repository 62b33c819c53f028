"""Shaders that a driver is known to get wrong in their plainest form."""

import numpy as np
import pytest
from harness import check_model, check_node, graph_model, normal
from onnx import TensorProto
from onnx.helper import make_node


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
