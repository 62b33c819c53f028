"""A cache that is fed back grows in place, and the caller still sees values that never change."""

from itertools import product

import numpy as np
import pytest
from gl_application import parse
from harness import BACKENDS, Session, assert_same, normal, reference

import texelrt
from texelrt.compiler.plan import Bound

both_paths = pytest.mark.parametrize("backend", BACKENDS)


def appending(axis=2, kind="float", tail="y = ReduceSumSquare<keepdims = 0>(all)"):
    shape = "[?, ?, ?, ?]"
    return parse(
        f"({kind}{shape} past, {kind}{shape} new) => ({kind}{shape} all, {kind} y)"
        f"{{ rows = Neg(new)  all = Concat<axis = {axis}>(past, rows)  {tail} }}"
    )


def rows(count, axis=2, seed=0, dtype=np.float32):
    shape = [2, 3, 5, 4]
    shape[3 if axis == 2 else 2] = 4
    shape[axis] = count
    return (8 * normal(*shape, seed=seed)).astype(dtype)


def step(session, past, new):
    return session.run(None, {"past": past, "new": new}, keep_on_device=["all"])


def grown(session, length, axis=2):
    """A cache that has been fed back, and its values."""
    cache, values = session.to_device(rows(length - 2, axis)), rows(length - 2, axis)
    for seed in (1, 2):
        cache, values = (
            step(session, cache, rows(1, axis, seed))[0],
            np.concatenate([values, -rows(1, axis, seed)], axis),
        )
    return cache, values


@both_paths
@pytest.mark.parametrize(("axis", "dtype"), [(2, "float32"), (3, "float32"), (0, "int32"), (1, "float16")])
def test_every_earlier_cache_keeps_its_values(backend, axis, dtype):
    model = appending(
        axis, dtype.removesuffix("32") if dtype == "float32" else dtype, "y = ReduceMax<keepdims = 0>(all)"
    )
    with Session(model, backend) as session:
        caches, expected = [rows(0, axis, dtype=dtype)], [rows(0, axis, dtype=dtype)]
        for seed, count in enumerate([3, 1, 1, 1, 2, 700, 1, 5, 1]):
            new = rows(count, axis, seed, dtype)
            got, wanted = step(session, caches[-1], new), reference(model, {"past": expected[-1], "new": new})
            assert_same(got[1], wanted[1], 0, 0)
            caches.append(got[0])
            expected.append(wanted[0])
        assert_same([np.asarray(cache) for cache in caches], expected, 0, 0)


@both_paths
def test_a_step_keeps_the_block_and_writes_only_its_rows(backend, monkeypatch):
    with Session(appending(), backend) as session:
        cache, values = grown(session, 200)
        cache, values = step(session, cache, rows(1))[0], np.concatenate([values, -rows(1)], 2)
        monkeypatch.setattr(session._device, "copy", None)
        monkeypatch.setattr(session._runtime.workspace.pool, "take", None)
        for seed in range(20):
            cache, values = (
                step(session, cache, rows(1, seed=seed))[0],
                np.concatenate([values, -rows(1, seed=seed)], 2),
            )
        last = max(session._runtime.segments(), key=lambda segment: segment.last_run)
        writers = [each for each in last.steps if isinstance(each.outputs[0], Bound)]
        assert [each.kernel.bytes_moved for each in writers] == [2 * rows(1).nbytes]
        assert_same(cache.numpy(), values, 0, 0)


@both_paths
def test_two_continuations_do_not_disturb_each_other(backend):
    with Session(appending(), backend) as session:
        beams = [grown(session, 6)]
        for turn in range(3):
            forks = [(cache, values, rows(1, seed=10 * turn + at)) for cache, values in beams for at in range(2)]
            beams = [(step(session, cache, new)[0], np.concatenate([values, -new], 2)) for cache, values, new in forks]
        for cache, values in beams:
            assert_same(cache.numpy(), values, 0, 0)


@both_paths
def test_one_cache_fed_twice_or_extended_twice_in_a_run(backend):
    model = parse(
        """(float[?, 4] k, float[?, 4] v, float[1, 4] x) => (float[?, 4] a, float[?, 4] b, float[?, 4] c) {
            a = Concat<axis = 0>(k, x)  minus = Neg(x)  b = Concat<axis = 0>(v, minus)
            size = Abs(x)  c = Concat<axis = 0>(k, size) }"""
    )
    with Session(model, backend) as session:
        cache = values = normal(2, 4)
        for seed in range(6):
            x = normal(1, 4, seed=seed)
            got = session.run(None, {"k": cache, "v": cache, "x": x}, keep_on_device=True)
            wanted = reference(model, {"k": values, "v": values, "x": x})
            assert_same([each.numpy() for each in got], wanted, 0, 0)
            cache, values = got[seed % 3], wanted[seed % 3]


@both_paths
def test_new_rows_that_read_the_cache_and_a_cut_after_them(backend):
    model = parse(
        """(float[?, 4] past) => (float[?, 4] all, float[?, ?] y) <int64[1] last = {-1}, float zero = {0}> {
            row = Gather(past, last)  new = Cos(row)  all = Concat<axis = 0>(past, new)
            sum = ReduceSum<keepdims = 0>(all)  positive = Greater(sum, zero)
            y = If(positive) <then_branch = a () => (float[?, ?] t) { t = Transpose(all) },
                              else_branch = b () => (float[?, ?] n) { n = Neg(all) }> }"""
    )
    with Session(model, backend) as session:
        cache = values = np.full((2, 4), -1.5, np.float32)
        for _ in range(9):
            (cache, y), wanted = (
                session.run(None, {"past": cache}, keep_on_device=["all"]),
                reference(model, {"past": values}),
            )
            assert_same([cache.numpy(), y], wanted)
            values = wanted[0]


def test_a_cache_feeds_the_other_path_and_models_that_do_not_extend_it():
    reader = parse(
        "(float[?, ?, ?, ?] x) => (float[?, ?, ?, ?] y, float[?, ?, ?, ?] same) { y = Abs(x) same = Identity(x) }"
    )
    for maker, user in product(("fragment", "compute"), repeat=2):
        with Session(appending(), maker) as first:
            cache, values = grown(first, 7)
        with Session(reader, user) as session:
            assert_same(session.run(None, {"x": cache}), [np.abs(values), values], 0, 0)
        for axis in (2, 1):
            with Session(appending(axis), user) as session:
                new = normal(*(1 if at == axis else size for at, size in enumerate(values.shape)))
                assert_same(step(session, cache, new)[0].numpy(), np.concatenate([values, -new], axis), 0, 0)


@pytest.mark.parametrize(
    ("backend", "limits"), [("fragment", {"texture_size": 16}), ("compute", {"buffer_bytes": 4096})]
)
def test_a_cache_that_outgrows_one_block_goes_on_in_pieces(backend, limits):
    with Session(appending(), backend, **limits) as session:
        cache, values = grown(session, 38)
        for seed in range(8):
            cache, values = (
                step(session, cache, rows(1, seed=seed))[0],
                np.concatenate([values, -rows(1, seed=seed)], 2),
            )
            assert_same(cache.numpy(), values, 0, 0)


@both_paths
def test_device_memory_is_flat_over_a_hundred_conversations(backend):
    rng, held = np.random.default_rng(0), []
    with Session(appending(), backend) as session:
        for _ in range(100):
            cache = rows(0)
            for count in (rng.integers(2, 900), *[1] * rng.integers(2, 5)):
                cache = step(session, cache, rows(count))[0]
            held.append(session.stats().device_bytes)
    assert max(held[50:]) <= 1.25 * max(held[:50])


def test_keep_on_device_takes_names():
    with texelrt.InferenceSession(appending()) as session:
        feeds = {"past": rows(2), "new": rows(1)}
        for names, kinds in (([], [False, False]), (["y"], [False, True]), (("all", "y"), [True, True])):
            assert [
                isinstance(x, texelrt.DeviceTensor) for x in session.run(None, feeds, keep_on_device=names)
            ] == kinds
        with pytest.raises(texelrt.InputError, match="no output 'present'"):
            session.run(None, feeds, keep_on_device=["present"])
        with pytest.raises(texelrt.InputError, match="go in a list"):
            session.run(None, feeds, keep_on_device="all")
