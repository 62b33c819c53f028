"""Loops of the plan, each at many trip counts and sizes in one session."""

import cProfile

import numpy as np
import pytest
from gl_application import parse
from harness import BACKENDS, Session, assert_same, normal, reference

import texelrt

pytestmark = pytest.mark.parametrize("backend", BACKENDS)

CONSTANTS = "int64 zero = {0}, int64 one = {1}, int64[1] first = {0}, int64[1] unit = {1}, float nought = {0}"
RUNS = [(5, 6), (7, 9), (4, 8), (9, 13), (1, 5), (2, 2), (1, 1), (17, 20), (8, 9), (3, 4), (5, 6)]


def looping(body, start="x", before="", scanned=True, state="float[]"):
    """`body` makes `next`, and perhaps `item`, from `state` and the trip's number `i`."""
    outputs, item = (f"{state} last, float[] items", ", float[] item") if scanned else (f"{state} last", "")
    return parse(f"""(int64 trips, float[N, 3] x) => ({outputs}) <{CONSTANTS}> {{ {before}
        last{", items" * scanned} = Loop(trips, "", {start}) <body = step (int64 i, bool going, {state} state)
            => (bool more, {state} next{item}) {{ more = Identity(going) {body} }}> }}""")


def feeds_of(trips, rows):
    return {"trips": np.array(trips), "x": normal(rows, 3, seed=trips)}


MODELS = {
    "the trip's number in Gather": looping("item = Gather(x, i) next = Add(state, item)"),
    "the trip's number in Slice": looping("""at = Unsqueeze(i, first) end = Add(at, unit) part = Slice(x, first, end)
        item = ReduceSum(part, first) rest = Slice(x, at, end) sum = Add(item, rest) next = Sub(sum, state)"""),
    "state that grows": looping(
        "item = ReduceMean(state, first) row = Sigmoid(item) next = Concat <axis = 0> (state, row)"
    ),
    "state that starts empty": looping(
        "at = Unsqueeze(i, first) item = Gather(x, at) next = Concat <axis = 0> (item, state)",
        start="none",
        before="none = Slice(x, first, first)",
    ),
    "state that ends empty": looping(
        "end = Constant <value = int64[1] {99}> () two = Add(unit, unit) next = Slice(state, two, end, first)",
        scanned=False,
    ),
    "empty items": looping("next = Softsign(state) item = Slice(next, first, first)"),
    "a branch on data": looping("""row = Gather(state, i) top = ReduceSum <keepdims = 0> (row) up = Greater(top, nought)
        next, item = If (up) <
            then_branch = a () => (float[] p, float[] q) { p = Sub(state, row) q = Neg(row) },
            else_branch = b () => (float[] r, float[] s) { r = Sigmoid(state) s = Gather(x, i) }>"""),
    "a host call": looping("""row = Gather(x, i) column = Gather <axis = 1> (state, zero)
        top = ReduceMean <keepdims = 0> (row) up = Greater(column, top) some = Compress <axis = 0> (x, up)
        both = Concat <axis = 0> (some, x) item = ReduceMean(both, first) next = Add(state, item)"""),
    "a loop inside": looping("""count = Add(i, one)
        next, rows = Loop(count, "", state) <body = inner (int64 j, bool c, float[] s) => (bool d, float[] t, float[] u)
            { d = Identity(c) u = Gather(x, j) v = Gather(x, i) w = Mul(u, v) sum = Add(s, w) t = Softsign(sum) }>
        item = ReduceSum(rows, first)"""),
}


@pytest.mark.parametrize("name", MODELS)
def test_a_loop_matches_onnxruntime_and_soon_stops_planning(name, backend):
    model = MODELS[name]
    with Session(model, backend) as session:
        for trips, rows in RUNS:
            assert_same(session.run(None, feeds_of(trips, rows)), reference(model, feeds_of(trips, rows)), atol=1e-4)
        plans = session.stats().plans_built
        for trips in range(20, 32):
            feeds = feeds_of(trips, 2 * trips + 3 - trips % 2 * 20)
            assert_same(session.run(None, feeds), reference(model, feeds), atol=1e-3)
        assert session.stats().plans_built <= plans + 2


@pytest.mark.parametrize("name", ["the trip's number in Slice", "state that grows", "a branch on data", "a host call"])
def test_planning_does_not_grow_with_the_trips(name, backend):
    def planning(trips):
        profile = cProfile.Profile()
        with Session(MODELS[name], backend) as session:
            profile.runcall(session.run, None, feeds_of(trips, 300))
            nodes = sum(each.callcount for each in profile.getstats() if getattr(each.code, "co_name", "") == "_node")
            return nodes, len(session._runtime.segments()), session.stats().programs_compiled

    assert planning(300) == planning(30)


def test_random_numbers_differ_by_trip_by_node_and_by_loop(backend):
    def loop(name):
        return f"""{name}1, {name}2 = Loop(trips, "") <body = step (int64 i, bool c) => (bool d, float[] p, float[] q)
            {{ d = Identity(c) p = RandomUniform <shape = [8]> () q = RandomUniform <shape = [8]> () }}>"""

    outputs = "float[] a1, float[] a2, float[] b1, float[] b2, float[] after"
    model = parse(
        f"(int64 trips) => ({outputs}) {{ {loop('a')} {loop('b')} after = RandomUniform <shape = [1, 8]> () }}"
    )
    with Session(model, backend) as session:
        rows = np.concatenate([y for trips in (6, 9, 9) for y in session.run(None, {"trips": np.array(trips)})])
    assert len(np.unique(rows, axis=0)) == len(rows) == 99 and 0.45 < rows.mean() < 0.55


@pytest.mark.parametrize(
    "index", ["at = Identity(i)", "f = Cast <to = 1> (i) g = Add(f, blank) at = Cast <to = 7> (g)"]
)
def test_a_fault_in_a_late_trip_names_its_node_and_the_plan_survives(index, backend):
    blank = "top = ReduceMax <keepdims = 0> (x) blank = Mul(top, nought)"
    model = looping(f"{index} [pick] item = Gather(x, at) next = Add(state, item)", before=blank)
    with Session(model, backend) as session:
        for trips, rows in [(8, 6), (6, 6), (7, 9), (10, 9), (12, 12), (13, 12), (5, 12)]:
            feeds = feeds_of(trips, rows)
            if trips <= rows:
                assert_same(session.run(None, feeds), reference(model, feeds))
                continue
            with pytest.raises(texelrt.InputError, match=rf"'pick'.*\b({rows}|{rows - 1})\b"):
                session.run(None, feeds)


def test_an_item_that_changes_its_shape_is_an_error(backend):
    model = looping("next = Concat <axis = 0> (state, x) item = Neg(next)")
    with Session(model, backend) as session:
        for rows in (2, 3, 4):
            with pytest.raises(texelrt.InputError, match=rf"Loop.*from \[{2 * rows}, 3\] to \[{3 * rows}, 3\]"):
                session.run(None, feeds_of(5, rows))


def test_a_loop_that_never_ends_is_stopped_when_planned_and_when_replayed(backend):
    model = parse("""(float x, float step) => (float y, float[] all) <bool yes = {1}, float end = {10}> {
        [endless] y, all = Loop("", yes, x) <body = b (int64 i, bool c, float s) => (bool d, float t, float u)
            { t = Add(s, step) d = Less(t, end) u = Neg(t) }> }""")
    options = texelrt.SessionOptions(limits=texelrt.Limits(loop_trips=40))
    with Session(model, backend, options=options) as session:
        for step in (0, 1, 0, 0.25, 0.2499, 2):
            feeds = {"x": np.array(0, np.float32), "step": np.array(step, np.float32)}
            if step >= 0.25:
                assert_same(session.run(None, feeds), reference(model, feeds))
                continue
            with pytest.raises(texelrt.LimitError, match=r"'endless'.*40 times \(loop_trips\)"):
                session.run(None, feeds)


def test_a_loop_s_half_result_is_rounded_on_the_device(backend):
    model = looping("next = Add(state, state)", "half", "half = Cast <to = 10> (x)", scanned=False, state="float16[]")
    widen = parse("(float16[] x) => (float[] y) { s = Sqrt(x) y = Cast <to = 1> (s) }")
    with Session(model, backend) as session, Session(widen, backend) as onward:
        (kept,) = session.run(None, {"trips": np.array(17), "x": np.ones((2, 3), np.float32)}, keep_on_device=True)
        assert np.isinf(kept.numpy()).all() and np.isinf(onward.run(None, {"x": kept})[0]).all()
