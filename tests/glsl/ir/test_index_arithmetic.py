"""Simplified indices equal plain integer arithmetic, within the bounds that they claim."""

import gc
import operator
import sys
import weakref
from concurrent.futures import ThreadPoolExecutor
from itertools import product

import numpy as np
from hypothesis import given, settings
from hypothesis import strategies as st

from texelrt.glsl.ir.algebra import lift, substitute
from texelrt.glsl.ir.expr import const, postorder, variable
from texelrt.glsl.ir.index import flatten, steps_by_one, unflatten
from texelrt.glsl.ir.kinds import INDEX
from texelrt.glsl.ir.tensor import axes_of, compute, constant, placeholder
from texelrt.glsl.ir.tracing import Trace


def branches(trees):
    divisors = st.sampled_from([1, 2, 3, 4, 6, 7, 8, 12, 16])
    return (
        st.tuples(st.sampled_from([operator.add, operator.sub]), trees, trees)
        | st.tuples(st.just(operator.mul), trees, st.integers(-12, 12))
        | st.tuples(st.sampled_from([operator.floordiv, operator.mod]), trees, divisors)
    )


TREES = st.recursive(st.sampled_from("ijk") | st.integers(-20, 20), branches, max_leaves=10)
SHAPES = st.tuples(*[st.integers(1, 9)] * 3)


def value_of(tree, i, j, k):
    if isinstance(tree, tuple):
        return tree[0](value_of(tree[1], i, j, k), value_of(tree[2], i, j, k))
    return {"i": i, "j": j, "k": k}.get(tree, tree)


def evaluated(expression, shape):
    with Trace().active():
        return compute(shape, np.int64, lambda *_: expression).numpy()


@settings(max_examples=400)
@given(TREES, SHAPES)
def test_a_simplified_index_has_the_same_values_within_its_bounds(tree, shape):
    index = lift(value_of(tree, *axes_of(shape)))
    expected = np.broadcast_to(value_of(tree, *np.indices(shape)), shape)
    np.testing.assert_array_equal(evaluated(index, shape), expected)
    assert index.lo <= expected.min() and expected.max() <= index.hi


@settings(max_examples=200)
@given(TREES, TREES, st.sampled_from([operator.lt, operator.le, operator.gt, operator.ge]), SHAPES)
def test_a_simplified_comparison_has_the_same_truth(left, right, compare, shape):
    test = compare(*(lift(value_of(tree, *axes_of(shape))) for tree in (left, right)))
    expected = compare(*(value_of(tree, *np.indices(shape)) for tree in (left, right)))
    np.testing.assert_array_equal(evaluated(test, shape), np.broadcast_to(expected, shape))


@settings(max_examples=100)
@given(TREES, TREES, SHAPES)
def test_substitution_composes(outer, inner, shape):
    inside = lift(value_of(inner, *axes_of(shape))) % 7
    spare = variable("spare", 7)
    (index,) = substitute([lift(value_of(outer, spare, *axes_of(shape)[1:]))], {spare: inside})
    expected = value_of(outer, value_of(inner, *np.indices(shape)) % 7, *np.indices(shape)[1:])
    np.testing.assert_array_equal(evaluated(index, shape), np.broadcast_to(expected, shape))


def test_flattening_and_unflattening_cancel_without_arithmetic():
    for shape in product([1, 3, 4, 10], repeat=3):
        offset = variable("offset", int(np.prod(shape)))
        assert flatten(unflatten(offset, shape), shape) is offset
        assert unflatten(flatten(axes_of(shape), shape), shape) == axes_of(shape)


def test_the_lanes_of_a_texel_share_its_offset():
    texel = variable("texel", 9)
    for lane in range(4):
        assert (texel * 4 + lane) // 4 is texel
        assert (texel * 4 + lane) % 4 is const(lane)
        assert (texel * 4 + lane < 32) is (texel < 8)


def test_which_indices_step_by_one():
    i, j = axes_of((20, 20))
    assert all(steps_by_one(index, i) for index in (i, 19 - i, i + 5 * j, (i + 3) % 7))
    assert not any(steps_by_one(index, i) for index in (j, 2 * i, i // 2, const(0)))


def test_postorder_lists_each_node_once_after_its_arguments_at_any_depth():
    x = start = const(1.5, lift(1.0).kind)
    for _ in range(3 * sys.getrecursionlimit()):
        x = x * x
    order = postorder([x, start])
    places = {item: place for place, item in enumerate(order)}
    assert len(order) == len(places) == 3 * sys.getrecursionlimit() + 1
    assert all(places[arg] < places[item] for item in order for arg in item.args)


def test_threads_that_build_one_expression_get_one_object():
    interval = sys.getswitchinterval()
    sys.setswitchinterval(1e-6)
    try:
        with ThreadPoolExecutor(4) as pool:
            built = list(pool.map(lambda _: [lift(number + 0.25) * 3.0 for number in range(3000)], range(4)))
    finally:
        sys.setswitchinterval(interval)
    assert built[0] == built[1] == built[2] == built[3]


def test_caches_keep_no_tensor_alive():
    def trace():
        positions = placeholder("positions", [5], np.dtype(np.int32))
        compute([5], np.int32, lambda i: positions[i].to(INDEX) // 3)
        return weakref.ref(positions)

    with Trace().active():
        alive = trace()
    gc.collect()
    assert alive() is None


def test_a_shared_constant_does_not_follow_the_array_that_it_came_from():
    values = np.array([11, 22, 33])
    first = constant(values)
    values[0] = 99
    assert constant([11, 22, 33]) is first
    assert first.numpy().tolist() == [11, 22, 33]
