"""Branches, loops, functions and sequences, and the plans that are cut for them."""

import time

import numpy as np
import onnx
import pytest
from harness import BACKENDS, Session, assert_same, check_model, normal, reference

import texelrt

both_paths = pytest.mark.parametrize("backend", BACKENDS)


def parse(text, opset=21):
    return onnx.parser.parse_model(f'<ir_version: 10, opset_import: ["" : {opset}, "local" : 1]>\n{text}')


def work_done(session):
    stats = session.stats()
    return stats.plans_built, stats.programs_compiled


def check_runs(session, model, runs):
    for feeds in runs:
        assert_same(session.run(None, feeds), reference(model, feeds))


BRANCHES = parse("""
branches (float[3, 5] x, float[5, 5] w) => (float[3, ?] y, float[3, 5] z) {
    product = MatMul(x, w)
    early = Tanh(product)
    sum = ReduceSum<keepdims = 0>(x)
    zero = Constant<value_float = 0.0>()
    positive = Greater(sum, zero)
    y = If(positive) <
        then_branch = wide () => (float[3, 10] joined) { joined = Concat<axis = 1>(early, x) },
        else_branch = nested () => (float[3, 5] chosen) {
            again = MatMul(early, w)
            top = ReduceMax<keepdims = 0>(x)
            any = Greater(top, zero)
            chosen = If(any) <
                then_branch = some () => (float[3, 5] a) { a = Add(again, product) },
                else_branch = none () => (float[3, 5] b) { b = Identity(again) }
            >
        }
    >
    z = Mul(early, product)
}""")


@both_paths
def test_branches_alternate_and_a_seen_path_costs_nothing(backend):
    def runs(seed):
        x = np.abs(normal(3, 5, seed=seed))
        mixed = -x
        mixed[0, 0] = 0.01
        return [{"x": each, "w": normal(5, 5, seed=seed)} for each in (x, -x, mixed)]

    with Session(BRANCHES, backend) as session:
        check_runs(session, BRANCHES, runs(0))
        before = work_done(session)
        check_runs(session, BRANCHES, runs(1) + runs(2)[::-1])
        assert before[0] == 3
        assert work_done(session) == before
        assert session.stats().host_nodes == []
        assert sum("Tanh node 'early'" in step.nodes for step in session.steps()) == 1  # not again after a cut


def test_a_condition_on_a_shape_costs_no_read():
    model = parse("""
    by_shape (float[n] x) => (float[n] y) {
        scaled = Exp(x)
        size = Size(scaled)
        two = Constant<value_int = 2>()
        long = Greater(size, two)
        y = If(long) <
            then_branch = a () => (float[n] negated) { negated = Neg(scaled) },
            else_branch = b () => (float[n] same) { same = Identity(scaled) }
        >
    }""")
    with Session(model, "fragment") as session:
        check_runs(session, model, [{"x": normal(2)}, {"x": normal(5)}])
        assert [segment.question for segment in session._runtime.segments()] == [None, None]


def test_a_condition_on_an_integer_feed_costs_no_pass():
    model = parse("""
    by_rate (float[4] x, int64 rate) => (float[4] y) {
        usual = Constant<value_int = 16000>()
        is_usual = Equal(rate, usual)
        y = If(is_usual) <
            then_branch = a () => (float[4] negated) { negated = Neg(x) },
            else_branch = b () => (float[4] grown) { grown = Exp(x) }
        >
    }""")
    with Session(model, "fragment") as session:
        check_runs(session, model, [{"x": normal(4), "rate": np.array(rate)} for rate in (16000, 8000, 2**40)])
        assert (session.stats().passes, session.stats().plans_built) == (1, 2)


COUNTDOWN = parse("""
countdown (float left, float[4, 4] x, float[4, 4] w) => (float[4, 4] last, float[4, 4] turned, float[?, 4, 4] all) {
    zero = Constant<value_float = 0.0>()
    one = Constant<value_float = 1.0>()
    weights = Sigmoid(w)
    start = Greater(left, zero)
    rest, last, turned, all = Loop("", start, left, x, weights) <
        body = step (int64 i, bool going, float n, float[4, 4] state, float[4, 4] view)
            => (bool more, float fewer, float[4, 4] next, float[4, 4] next_view, float[4, 4] seen) {
            fewer = Sub(n, one)
            more = Greater(fewer, zero)
            product = MatMul(state, weights)
            next = Tanh(product)
            next_view = Transpose(view)
            seen = Identity(state)
        }
    >
}""")


def countdown(trips):
    return {"left": np.array(trips, np.float32), "x": normal(4, 4, seed=trips), "w": normal(4, 4)}


@both_paths
def test_the_data_decides_the_trip_count(backend):
    with Session(COUNTDOWN, backend) as session:
        check_runs(session, COUNTDOWN, map(countdown, (3, 0, 8, 1)))
        before = work_done(session)
        check_runs(session, COUNTDOWN, map(countdown, (8, 1, 3, 0)))
        assert work_done(session) == before


COUNTING = parse("""
counting (float x, float bound) => (float y) {
    start = Less(x, bound)
    y = Loop("", start, x) <
        body = step (int64 i, bool going, float value) => (bool more, float next) {
            one = Constant<value_float = 1.0>()
            next = Add(value, one)
            more = Less(next, bound)
        }
    >
}""")


def counting_to(bound):
    return {"x": np.array(0, np.float32), "bound": np.array(bound, np.float32)}


def test_changing_trip_counts_keep_the_cache_bounded():
    with Session(COUNTING, "fragment") as session:
        ends = []
        for bound in range(1, 71):
            assert session.run(None, counting_to(bound))[0] == bound
            ends.append(sum(segment.question is None for segment in session._runtime.segments()))
        assert max(ends) <= 32
        assert session.stats().programs_compiled <= 8


def timed(model, feeds):
    with Session(model, "fragment") as session:
        start = time.process_time()
        results = session.run(None, feeds)
        seconds = time.process_time() - start
        assert_same(results, reference(model, feeds))
        carried = max(len(segment.carried or ()) for segment in session._runtime.segments())
        return seconds, session.stats().programs_compiled, carried


COUNTED = parse("""
counted (int64 trips, float[4, 4] x, float[4, 4] w) => (float[4, 4] y) {
    y = Loop(trips, "", x) <
        body = step (int64 i, bool going, float[4, 4] state) => (bool more, float[4, 4] next) {
            more = Identity(going)
            number = Cast<to = 1>(i)
            wave = Sin(number)
            product = MatMul(state, w)
            next = Add(product, wave)
        }
    >
}""")


def counted(trips):
    return {"trips": np.array(trips), "x": normal(4, 4), "w": normal(4, 4) * 0.2}


@pytest.mark.parametrize(("model", "feeds"), [(COUNTED, counted), (COUNTDOWN, countdown)], ids=["for", "while"])
def test_a_thousand_trips_compile_few_programs_and_plan_in_linear_time(model, feeds):
    short, _, _ = timed(model, feeds(125))
    long, programs, carried = timed(model, feeds(1000))
    assert programs <= 40
    assert carried <= 30
    assert long < 20 * short


def test_the_trips_of_an_elementwise_scan_share_their_programs():
    model = parse("""
    decaying (float[1] first, float[100, 1] x) => (float[1] last, float[100, 1] all) {
        last, all = Scan(first, x) <
            num_scan_inputs = 1,
            body = step (float[1] state, float[1] item) => (float[1] next, float[1] seen) {
                rises = Greater(item, state)
                high = Where(rises, item, state)
                low = Where(rises, state, item)
                gap = Sub(low, high)
                share = Exp(gap)
                mixed = Mul(high, share)
                next = Where(rises, mixed, high)
                seen = Identity(next)
            }
        >
    }""")
    _, programs, _ = timed(model, {"first": normal(1), "x": normal(100, 1)})
    assert programs <= 24


def test_a_loop_that_cannot_end_in_time_is_refused_at_once():
    endless = parse("""
    endless (bool go, float x) => (float y) {
        y = Loop("", go, x) <
            body = step (int64 i, bool going, float value) => (bool more, float next) {
                more = Identity(going)
                next = Neg(value)
            }
        >
    }""")
    for model, feeds in (endless, {"go": np.array(True), "x": np.float32(1)}), (COUNTED, counted(2**62)):
        start = time.process_time()
        with (
            Session(model, "fragment") as session,
            pytest.raises(texelrt.LimitError, match=r"Loop node 'y'.*loop_trips"),
        ):
            session.run(None, feeds)
        assert time.process_time() - start < 1


def test_the_limit_on_trips_holds_where_the_data_decides():
    options = texelrt.SessionOptions()
    options.limits = texelrt.Limits(loop_trips=5)
    with Session(COUNTING, "fragment", options=options) as session:
        with pytest.raises(texelrt.LimitError, match="loop_trips"):
            session.run(None, counting_to(6))
        assert session.run(None, counting_to(5))[0] == 5


def test_a_loop_with_no_condition_ignores_its_body_s():
    model = parse("""
    counted (int64 trips, float x) => (float y) {
        y = Loop(trips, "", x) <
            body = step (int64 i, bool going, float value) => (bool more, float next) {
                more = Less(value, x)
                next = Add(value, value)
            }
        >
    }""")
    feeds = {"trips": np.array(3), "x": np.array(1, np.float32)}
    check_model(model, feeds, [np.array(8, np.float32)], paths=["fragment"])


@both_paths
def test_a_fault_before_a_cut_is_raised_and_the_plan_survives(backend):
    model = parse("""
    faulty (float[4] table, float[1] where, float[1] other) => (float[1] y) {
        index = Cast<to = 6>(where)
        found = Gather(table, index)
        positive = Greater(found, other)
        y = If(positive) <
            then_branch = a () => (float[1] second) {
                next_index = Cast<to = 6>(other)
                second = Gather(table, next_index)
            },
            else_branch = b () => (float[1] negated) { negated = Neg(found) }
        >
    }""")

    def feeds(where, other):
        return {"table": np.float32([1, 2, 3, 4]), "where": np.float32([where]), "other": np.float32([other])}

    with Session(model, backend) as session:
        for _ in range(2):  # while tracing, and while replaying
            with pytest.raises(texelrt.InputError, match="Gather node 'found'"):
                session.run(None, feeds(9, 0))
            with pytest.raises(texelrt.InputError, match="Gather node 'second'"):
                session.run(None, feeds(1, -9))
            check_runs(session, model, [feeds(3, 1), feeds(0, 9)])  # the branch not taken would fault


def test_a_loop_s_state_may_grow_and_hold_a_sequence():
    model = parse("""
    growing (float[2] x, int64 trips) => (float[?] grown, float[?] joined) {
        empty = SequenceEmpty()
        go = Constant<value = bool {1}>()
        grown, parts = Loop(trips, go, x, empty) <
            body = step (int64 i, bool going, float[?] state, seq(float[?]) earlier)
                => (bool more, float[?] longer, seq(float[?]) later) {
                sum = ReduceSum(state)
                longer = Concat<axis = 0>(state, sum)
                bound = Constant<value_float = 20.0>()
                more = Less(sum, bound)
                later = SequenceInsert(earlier, longer)
            }
        >
        joined = ConcatFromSequence<axis = 0>(parts)
    }""")
    check_model(model, {"x": np.float32([1, 2]), "trips": np.array(2**63 - 1)}, paths=BACKENDS)


def test_scan_axes_and_directions():
    model = parse("""
    scanning (float[3] first, float[3, 7] a, float[7, 3] b) => (float[3] last, float[3, 7] c, float[7, 3] d) {
        last, c, d = Scan(first, a, b) <
            num_scan_inputs = 2, scan_input_axes = [-1, 0], scan_input_directions = [1, 0],
            scan_output_axes = [1, 0], scan_output_directions = [0, 1],
            body = step (float[3] state, float[3] p, float[3] q) => (float[3] next, float[3] r, float[3] s) {
                r = Mul(state, p)
                next = Add(r, q)
                s = Identity(next)
            }
        >
    }""")
    check_model(model, {"first": normal(3), "a": normal(3, 7), "b": normal(7, 3)}, paths=["fragment"])


def test_scan_of_opset_8_with_sequence_lengths():
    text = """
    scanning (int64[2] lengths, float[2, 2] first, float[2, 3, 2] x) => (float[2, 2] last, float[2, 3, 2] sums) {
        last, sums = Scan(lengths, first, x) <
            num_scan_inputs = 1, directions = [1],
            body = step (float[2] state, float[2] item) => (float[2] next, float[2] seen) {
                next = Add(state, item)
                seen = Identity(next)
            }
        >
    }"""
    feeds = {"lengths": np.array([2, 3]), "first": normal(2, 2), "x": normal(2, 3, 2)}
    check_model(parse(text, 8), feeds, paths=["fragment"])


def test_functions_nest_and_pass_attributes_into_branches():
    model = parse("""
    calling (float[5] x, bool flag) => (float[5] y, float[5] z) {
        y = local.Outer<slope = 0.5>(x, flag)
        z = local.Inner(x)
    }
    <domain: "local", opset_import: ["" : 21, "local" : 1]>
    Outer <slope> (x, flag) => (y) {
        y = If(flag) <
            then_branch = a () => (float[5] leaky) { leaky = local.Inner<slope: float = @slope>(x) },
            else_branch = b () => (float[5] same) { same = Identity(x) }
        >
    }
    <domain: "local", opset_import: ["" : 21]>
    Inner <slope: float = 0.25> (x) => (y) { y = LeakyRelu<alpha: float = @slope>(x) }""")
    x = normal(5)
    with Session(model, "fragment") as session:
        for flag, slope in (True, 0.5), (False, 1):
            expected = [np.where(x < 0, x * np.float32(each), x) for each in (slope, 0.25)]
            assert_same(session.run(None, {"x": x, "flag": np.array(flag)}), expected)


def test_sequence_positions():
    model = parse("""
    editing (float[5, 2] x, int64 at) => (float[?, 2] chosen, seq(float[?, 2]) rest, int64 length) {
        two = Constant<value_int = 2>()
        parts = SplitToSequence(x, two)
        chosen = SequenceAt(parts, at)
        fewer = SequenceErase(parts, at)
        rest = SequenceInsert(fewer, x, at)
        length = SequenceLength(fewer)
    }""")
    with Session(model, "fragment") as session:
        check_runs(session, model, [{"x": normal(5, 2), "at": np.array(at)} for at in (0, -1, 2)])
        with pytest.raises(texelrt.InputError, match="position 3 is outside a sequence of 3"):
            session.run(None, {"x": normal(5, 2), "at": np.array(3)})
