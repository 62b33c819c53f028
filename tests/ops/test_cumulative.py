import numpy as np
from harness import check_node, normal
from hypothesis import given
from hypothesis import strategies as st


@given(
    st.lists(st.sampled_from([1, 3, 4, 70]), min_size=1, max_size=3), st.integers(0, 1), st.integers(0, 1), st.data()
)
def test_generated_sums(shape, exclusive, reverse, data):
    axis = data.draw(st.integers(-len(shape), len(shape) - 1))
    x = (normal(*shape) * 9).round().astype(data.draw(st.sampled_from(["float32", "int32", "int64"])))
    check_node("CumSum", [x, np.array(axis)], exclusive=exclusive, reverse=reverse)


def test_a_long_axis():
    check_node("CumSum", [(normal(100_003) * 9).astype(np.int32), np.array(0)])


def test_an_infinity_reaches_only_what_follows_it():
    x = np.ones(100, np.float32)
    x[40] = np.inf
    check_node("CumSum", [x, np.array(0)], exclusive=1)


def test_products():
    check_node("CumProd", [1 + normal(2, 90) / 9, np.array(1)], exclusive=1, reverse=1, opset=26)


def test_log_sum_exp_of_extreme_values():
    x = normal(3, 80) + np.float32([[-500], [0], [500]])
    x[0, :40], x[1, [20, 50]], x[2, 70] = -np.inf, np.inf, np.nan
    with np.errstate(invalid="ignore"):
        expected = np.logaddexp.accumulate(x, 1)
    check_node("LogCumSumExp", [x], axis=1, opset=29, expected=[expected])


def test_an_empty_axis():
    check_node("CumSum", [normal(2, 0), np.array(1)], exclusive=1)
