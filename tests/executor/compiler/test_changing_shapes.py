"""New shapes reuse plans and still give the right answers, and planning grows linearly."""

import cProfile
import gc
import random
import weakref

import numpy as np
import pytest
from gl_application import parse
from harness import BACKENDS, Session, assert_same, normal, reference
from planning_tools import dry_session, model_of, planning

WIDTH = 48
LENGTHS = {
    "consecutive from 5": list(range(5, 25)),
    "random in 5..256": random.Random(0).sample(range(5, 257), 20),
    "powers of two first": [128, 64, 32, 16, 8, 256, *range(9, 256, 18)],
}


def transformer():
    """One encoder layer with three heads."""
    body = """
        e = Gather(table, ids) h = LayerNormalization(e, gain, bias)
        q = MatMul(h, wq) q4 = Reshape(q, heads) qt = Transpose <perm = [0, 2, 1, 3]> (q4)
        k = MatMul(h, wk) k4 = Reshape(k, heads) kt = Transpose <perm = [0, 2, 3, 1]> (k4)
        v = MatMul(h, wv) v4 = Reshape(v, heads) vt = Transpose <perm = [0, 2, 1, 3]> (v4)
        scores = MatMul(qt, kt) m = Unsqueeze(mask, middle) masked = Add(scores, m) weights = Softmax(masked)
        mixed = MatMul(weights, vt) back = Transpose <perm = [0, 2, 1, 3]> (mixed) joined = Reshape(back, whole)
        o = MatMul(joined, wo) r = Add(o, h) n = LayerNormalization(r, gain, bias)
        wide = MatMul(n, up) g = Gelu(wide) narrow = MatMul(g, down) y = Add(narrow, n)
    """
    sizes = dict.fromkeys(["wq", "wk", "wv", "wo"], (WIDTH, WIDTH)) | {"up": (WIDTH, 96), "down": (96, WIDTH)}
    weights = {name: normal(*shape, seed=seed) / 8 for seed, (name, shape) in enumerate(sizes.items())}
    shapes = {"heads": [0, 0, 3, WIDTH // 3], "whole": [0, 0, WIDTH], "middle": [1, 2]}
    return model_of(body, tokens(2), table=(50, WIDTH), gain=(WIDTH,), bias=(WIDTH,), **weights, **shapes)[0]


def tokens(length, batch=1):
    return {"ids": np.random.default_rng(length).integers(50, size=(batch, length)), "mask": normal(batch, length)}


@pytest.mark.parametrize("backend", BACKENDS)
@pytest.mark.parametrize("lengths", LENGTHS)
def test_twenty_lengths_need_three_plans_and_three_times_the_programs_of_one(lengths, backend):
    session, counts = Session(transformer(), backend, software=False), []
    for length in LENGTHS[lengths]:
        session.run(None, tokens(length))
        counts.append(session.stats().programs_compiled)
    assert session.stats().plans_built <= 3
    assert counts[-1] <= 3 * counts[0]


@pytest.mark.parametrize("backend", BACKENDS)
def test_a_general_plan_gives_the_right_answer_at_every_length(backend):
    """Long ones come early, so that later ones find their remains in the padding."""
    model = transformer()
    with Session(model, backend) as session:
        for length in (12, 70, 33, 9, 10, 11, 16, 48, 12):
            assert_same(session.run(None, tokens(length)), reference(model, tokens(length)), atol=1e-4)
        assert_same(session.run(None, tokens(21)), reference(model, tokens(21)), atol=1e-4)
        assert session.stats().plans_built == 2


@pytest.mark.parametrize("backend", BACKENDS)
def test_a_growing_cache_stops_planning_and_compiling(backend):
    """The new row may fall in any lane of a texel."""
    body = "keys = Concat <axis = 1> (past, x) t = Transpose <perm = [0, 2, 1]> (keys) s = MatMul(x, t) w = Softmax(s)"
    model, feeds = model_of(f"{body} y = MatMul(w, keys)", {"x": (2, 1, 16), "past": (2, 1, 16)}, "y keys")
    session, counts = Session(model, backend, software=False), {}
    for past in range(130, 190):
        session.run(None, {**feeds, "past": normal(2, past, 16)})
        counts[past] = session.stats().programs_compiled, session.stats().plans_built
    assert counts[189] == counts[131]


@pytest.mark.parametrize("backend", BACKENDS)
def test_an_unsigned_size_may_pass_the_signed_range(backend):
    model = parse("""(float[N] x) => (uint32[] y) <uint32 factor = {1000000000}> {
        n = Shape(x)  unsigned = Cast <to = 12> (n)  large = Mul(unsigned, factor)  k = Cast <to = 12> (x)
        y = Add(large, k) }""")
    with Session(model, backend) as session:
        for size in (2, 3, 4, 2, 5, 3):
            (y,) = session.run(None, {"x": np.arange(size, dtype=np.float32)})
            assert y.tolist() == [(size * 10**9 + at) % 2**32 for at in range(size)]


@pytest.mark.parametrize("backend", BACKENDS)
def test_no_cache_keeps_the_formulas_of_a_plan_that_is_gone(backend):
    session = dry_session(transformer(), backend)
    session.free(tokens(9), 1)
    formulas = weakref.ref(session.plan(tokens(9)).guards[0].size.owner)
    while gc.collect():  # an interned expression's key goes only after the expression
        pass
    assert formulas() is None


def test_the_benchmark_s_general_plan_serves_other_lengths():
    session = dry_session(transformer())
    assert session.plan(tokens(9)).formulas is None
    session.free(tokens(9), 1)
    assert session.plan(tokens(10)).accepts([1, 37, 1, 37])


@pytest.mark.parametrize("kind", planning.GRAPHS)
def test_planning_work_grows_linearly(kind):
    """Calls are counted in place of time. The larger graphs are deeper than Python may recurse."""
    calls = []
    for nodes in (300, 1200):
        model, feeds = planning.generated(kind, nodes)
        session, profile = dry_session(model), cProfile.Profile()
        gc.collect()
        profile.runcall(session.plan, feeds)
        calls.append(sum(entry.callcount for entry in profile.getstats()))
    assert calls[1] <= 4.6 * calls[0]


@pytest.mark.parametrize("backend", BACKENDS)
def test_feeds_in_another_order_or_place_are_no_new_shape(backend):
    feeds = tokens(9)
    with Session(transformer(), backend, software=False) as session:
        expected, compiled = session.run(None, feeds), session.stats().programs_compiled
        assert_same(session.run(None, {"mask": session.to_device(feeds["mask"]), "ids": feeds["ids"]}), expected)
        assert session.stats().programs_compiled == compiled
