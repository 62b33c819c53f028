import numpy as np
import pytest
from harness import check_node, normal

import texelrt


def test_determinants_with_pivoting_and_a_singular_matrix():
    x = normal(2, 2, 4, 4)
    x[0, 0], x[0, 1, :, 1] = np.eye(4)[[2, 0, 3, 1]], 0
    check_node("Det", [x])


def test_grouped_matmul():
    x, weights, bias, groups = normal(3, 5), normal(4, 6, 5), normal(4, 6), np.array([[0, 3], [2, 2], [1, 0]])
    expected = np.einsum("mk,msnk->msn", x, weights[groups]) + bias[groups]
    check_node("GroupedMatMul", [x, weights, groups, bias], transB=1, opset=29, expected=[expected])
    with pytest.raises(texelrt.InputError, match="outside 4 groups"):
        check_node("GroupedMatMul", [x, weights, groups - 1], transB=1, opset=29, expected=[])
