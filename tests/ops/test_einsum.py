import numpy as np
import pytest
from harness import check_node, normal
from hypothesis import given
from hypothesis import strategies as st

import texelrt

SIZES = {"a": 2, "b": 5, "c": 1, "D": 4}


def check_einsum(equation, *inputs):
    check_node("Einsum", inputs, equation=equation, expected=[np.asarray(np.einsum(equation, *inputs))], atol=1e-4)


@given(st.lists(st.text("abcD", max_size=3), min_size=1, max_size=3), st.data())
def test_generated_equations(terms, data):
    letters = data.draw(st.permutations(sorted(set("".join(terms)))))
    output = "->" + "".join(letters[: data.draw(st.integers(0, 3))]) if data.draw(st.booleans()) else ""
    inputs = [np.asarray(normal(*map(SIZES.get, term), seed=seed)) for seed, term in enumerate(terms)]
    check_einsum((",".join(terms) + output) or "->", *inputs)


@pytest.mark.parametrize(
    ("equation", "shapes"),
    [
        ("bhqd, bhkd -> bhqk", [(2, 3, 5, 8), (2, 3, 6, 8)]),
        ("...ij,...jk", [(2, 1, 3, 4), (1, 5, 4, 2)]),
        ("i...i->...i", [(3, 2, 3)]),
        ("ij,jk", [(2, 0), (0, 3)]),
    ],
)
def test_examples(equation, shapes):
    check_einsum(equation, *(normal(*shape) for shape in shapes))


def test_integers_are_exact():
    check_einsum("ij,j", np.int32([[2**24 + 1, 2], [3, -4]]), np.int32([3, 5]))


@pytest.mark.parametrize("equation", ["ij,jk", "ij", "i,ij", "ij,ik->ii", "ij,i1", "ij,ik->z"])
def test_invalid_equations_are_errors(equation):
    with pytest.raises(texelrt.TexelError, match="Einsum"):
        check_node("Einsum", [normal(2, 3), normal(2, 3)], equation=equation, expected=[])
