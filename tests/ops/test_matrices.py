import numpy as np
import pytest
from harness import Session, check_node, node_model, normal

import texelrt


def test_determinants_with_pivoting_and_a_singular_matrix():
    x = normal(2, 2, 4, 4)
    x[0, 0], x[0, 1, :, 1] = np.eye(4)[[2, 0, 3, 1]], 0
    check_node("Det", [x])


@pytest.mark.parametrize("shape", [(1, 1), (2, 2, 3, 3), (3, 21, 21), (0, 2, 2)])
def test_inverse(shape):
    x = normal(*shape) + 8 * np.eye(shape[-1], dtype=np.float32)[::-1]
    x[..., 0, 0] *= shape[-1] == 1  # it takes pivoting
    check_node("Inverse", [x], domain="com.microsoft", expected=[np.linalg.inv(x)])


def test_a_singular_matrix_has_no_finite_inverse():
    model, feeds = node_model("Inverse", [np.float32([[[1, 2], [2, 4]], [[1, 0], [0, 2]]])], domain="com.microsoft")
    with Session(model, "compute") as session:
        singular, regular = session.run(None, feeds)[0]
    assert not np.isfinite(singular).any() and regular.tolist() == [[1, 0], [0, 0.5]]


def test_grouped_matmul():
    x, weights, bias, groups = normal(3, 5), normal(4, 6, 5), normal(4, 6), np.array([[0, 3], [2, 2], [1, 0]])
    expected = np.einsum("mk,msnk->msn", x, weights[groups]) + bias[groups]
    check_node("GroupedMatMul", [x, weights, groups, bias], transB=1, opset=29, expected=[expected])
    with pytest.raises(texelrt.InputError, match="outside 4 groups"):
        check_node("GroupedMatMul", [x, weights, groups - 1], transB=1, opset=29, expected=[])
