"""What the plan cache lets go of, and what a first run with many cuts costs."""

import cProfile
import gc
import tracemalloc

import numpy as np
import pytest
from harness import Session, assert_same, normal, reference
from planning_tools import model_of

from texelrt.runtime import plan_cache, transfer


def branch(condition, x, y):
    return f"""{y} = If ({condition}) <then_branch = a () => (float[] {y}a) {{ {y}a = Neg({x}) }},
        else_branch = b () => (float[] {y}b) {{ {y}b = Softsign({x}) }}>"""


def switches(count):
    """A product, then `count` conditions. With the last of them false, a second weight is used."""
    steps = [f"c{n} = Gather(switches, at{n}) {branch(f'c{n}', f'h{n}', f'h{n + 1}')}" for n in range(count)]
    last = f"""c = Gather(switches, last) y = If (c) <then_branch = a () => (float[] ya) {{ ya = Neg(h{count}) }},
        else_branch = b () => (float[] yb) {{ yb = MatMul(h{count}, rare) }}>"""
    positions = {f"at{n}": n for n in range(count)}
    body = f"h0 = MatMul(x, w) {' '.join(steps)} {last}"
    return model_of(body, setting(0, count), w=(16, 16), rare=(16, 16), last=count, **positions)[0]


def setting(number, count, last=True):
    return {"x": normal(4, 16), "switches": np.array([*[number >> n & 1 for n in range(count)], last], bool)}


def test_single_continuations_go_and_the_plan_in_use_and_the_weights_stay(monkeypatch):
    model, packed = switches(6), []
    pack = transfer.weight_texels
    monkeypatch.setattr(transfer, "weight_texels", lambda *given: (packed.append(given), pack(*given))[1])
    with Session(model, "compute") as session:

        def plans_for(number, last=True):
            before, feeds = session.stats().plans_built, setting(number, 6, last)
            assert_same(session.run(None, feeds), reference(model, feeds), atol=1e-4)
            return session.stats().plans_built - before

        assert (plans_for(0, last=False), plans_for(0)) == (1, 1)
        (first,), weight_bytes = session._runtime._plans, session.stats().weight_bytes
        for number in range(1, 64):
            assert (plans_for(number), plans_for(number), plans_for(0)) == (1, 0, 0)
            ends = [segment for segment in session._runtime.segments() if segment.question is None]
            assert min(number, plan_cache.MOST_WAYS // 2) < len(ends) <= plan_cache.MOST_WAYS
        assert list(session._runtime._plans) == [first] and session.stats().weight_bytes == weight_bytes
        assert (plans_for(60), plans_for(1), plans_for(0, last=False)) == (0, 1, 1)
        assert len(packed) == 2


def test_plans_with_more_loops_than_the_cache_has_ways_do_not_evict_each_other():
    loops = plan_cache.MOST_WAYS + 2
    body = " ".join(
        f"""h{n + 1} = Loop(five, "", h{n}) <body = step (int64 i, bool c, float[] s) => (bool d, float[] t)
            {{ d = Identity(c) t = Softsign(s) }}>"""
        for n in range(loops)
    )
    model, _ = model_of(body, {"h0": (1,)}, f"h{loops}", five=5)
    with Session(model, "compute") as session:
        for size in (1, 2, 1, 2):
            assert_same(session.run(None, {"h0": normal(size)}), reference(model, {"h0": normal(size)}))
        assert session.stats().plans_built == 2


def conditions(form, count):
    """Each condition is on data. "in turn" keeps one value alive, and the others keep all that they have made."""
    steps = []
    for n in range(count):
        x = f"h{n}" if form == "in turn" else "h0"
        steps.append(f"m{n} = ReduceMax <keepdims = 0> ({x})")
        if form == "counted":
            steps.append(f"g{n} = Greater({x}, zero) h{n + 1} = Compress({x}, g{n})")
        else:
            steps.append(f"c{n} = Greater(m{n}, limit{n}) {branch(f'c{n}', x, f'h{n + 1}')}")
    outputs = f"h{count}" if form == "in turn" else " ".join(f"h{n + 1}" for n in range(count))
    limits = {f"limit{n}": np.float32(n % 2 * 9 - 1 + n / count) for n in range(count)}
    return model_of(" ".join(steps), {"h0": (8,)}, outputs, zero=np.float32(0), **limits)


def first_run(form, count):
    """Python calls stand for time. Memory shows the work that is done inside a built-in."""
    (model, feeds), profile = conditions(form, count), cProfile.Profile()
    with Session(model, "compute") as session:
        gc.collect()
        tracemalloc.start()
        try:
            outputs = profile.runcall(session.run, None, feeds)
            peak = tracemalloc.get_traced_memory()[1]
        finally:
            tracemalloc.stop()
    assert_same(outputs, reference(model, feeds), atol=1e-4)
    return np.array([sum(entry.callcount for entry in profile.getstats()), peak])


@pytest.mark.parametrize("count", [25, pytest.param(250, marks=pytest.mark.large)])
@pytest.mark.parametrize("form", ["in turn", "all alive", "counted"])
def test_a_first_run_is_linear_in_its_conditions(form, count):
    first_run(form, 2)  # so that imports are not counted
    assert (first_run(form, 10 * count) <= [10.5, 12] * first_run(form, count)).all()
