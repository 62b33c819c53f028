"""Every regime of the recurrent kernel against the loop that defines it, and against onnxruntime."""

from functools import cache

import numpy as np
import pytest
from harness import Session, assert_same, graph_model, normal, reference
from onnx.helper import make_node
from recurrent_models import build, operands

from texelrt.glsl.kernels.compute.recurrent_regimes import Looped, Resident, Spread, candidates
from texelrt.glsl.target import Target

CELLS = {
    "rnn": ("RNN", {}),
    "gru": ("GRU", {}),
    "linear gru": ("GRU", {"linear_before_reset": 1}),
    "lstm": ("LSTM", {}),
}
OFFERED = [*candidates(4, 2, 9, 70, Target("compute")), Resident(1, 0), Spread(1, 16, 1)]
REGIMES = [Resident(2, 1), Spread(8, 4, 4)]


def session_with(regime, model, **settings):
    def choose(problem, _, default):
        return regime if problem.startswith("recurrent") else default

    return Session(model, "compute", choose=choose, **settings)


def kernel_step(session):
    (step,) = [step for step in session.steps() if step.kernel.name.startswith("recurrent")]
    return step


@cache
def problem(cell, steps, batch, hidden, constant=(1, 2, 3, 7)):
    op_type, attributes = CELLS[cell]
    inputs = operands(op_type, steps, batch, hidden, 2)
    inputs[4] = np.int32((steps - np.arange(batch)) % (steps + 1))
    model, feeds = build(op_type, inputs, constant=constant, direction="bidirectional", **attributes)
    return model, feeds, reference(model, feeds)


@cache
def by_definition(*case):
    model, feeds, _ = problem(*case)
    with session_with(Looped(), model) as session:
        outputs = session.run(None, feeds)
        assert not any(step.kernel.repeats for step in session.steps())
    return outputs


def check(regime, case, **settings):
    model, feeds, expected = problem(*case)
    with session_with(regime, model, **settings) as session:
        outputs, step = session.run(None, feeds), kernel_step(session)
    assert step.kernel.name.endswith(str(regime))
    assert_same(outputs, expected)
    return outputs, step


@pytest.mark.parametrize("regime", OFFERED, ids=str)
def test_each_candidate(regime):
    case = "lstm", 4, 9, 70
    assert_same(check(regime, case)[0], by_definition(*case))


@pytest.mark.parametrize("regime", REGIMES, ids=str)
@pytest.mark.parametrize("cell", CELLS)
def test_each_cell_with_weights_that_are_feeds_and_without_subgroups(cell, regime):
    case = cell, 5, 6, 13, ()
    assert_same(check(regime, case, subgroup_size=0)[0], by_definition(*case))


@pytest.mark.parametrize(("cell", "steps"), [("gru", 5), ("lstm", 7)])
def test_a_resident_state_crosses_from_dispatch_to_dispatch(cell, steps):
    _, step = check(REGIMES[0], (cell, steps, 3, 13), longest_work=17_000)
    assert step.kernel.repeats == (steps + 1) // 2


def test_a_long_sequence_stays_within_the_trips_that_a_software_renderer_makes():
    assert check(Resident(1, 0), ("rnn", 3000, 1, 100))[1].kernel.repeats > 1


@pytest.mark.parametrize("regime", REGIMES, ids=str)
def test_a_result_in_pieces_and_work_groups_on_two_axes(regime):
    _, step = check(regime, ("lstm", 2, 5, 13), buffer_bytes=4096 * 2, work_groups=7)
    assert step.size[1] > 1
    assert len(check(regime, ("rnn", 6, 5, 13), buffer_bytes=4096)[1].outputs) > 1


@pytest.mark.parametrize("regime", REGIMES, ids=str)
def test_one_plan_serves_every_length_and_batch(regime):
    model = problem("gru", 2, 2, 13)[0]
    model = type(model).FromString(model.SerializeToString())
    for value in model.graph.input:
        value.type.tensor_type.ClearField("shape")
    with session_with(regime, model) as session:
        for steps, batch in [(2, 2), (3, 5), (4, 4), (2, 9), (11, 3)]:
            _, feeds, expected = problem("gru", steps, batch, 13)
            assert_same(session.run(None, feeds), expected)
        assert session.stats().plans_built == 2


@pytest.mark.parametrize("regime", REGIMES, ids=str)
def test_nan_stays_in_its_own_sequence(regime):
    inputs = operands("LSTM", 3, 3, 13)
    (y, *_) = reference(*build("LSTM", inputs))
    inputs[0][1, 1, 0], y[1:, :, 1] = np.nan, np.nan
    model, feeds = build("LSTM", inputs)
    with session_with(regime, model) as session:
        assert_same(session.run(None, feeds)[0], y)


def test_half_precision_keeps_the_state_in_32_bits():
    """Each step adds 2^-12 to a state near 1, which 16 bits would round away."""
    feeds = {"x": np.full((400, 1, 4), 2.0**-12, np.float32), "h": np.ones((1, 1, 4), np.float32)}
    identity = np.eye(4, dtype=np.float32)
    nodes = [
        make_node("RNN", ["x", "w", "w", "", "", "h"], ["s"], hidden_size=4, activations=["Relu"]),
        make_node("MatMul", ["s", "m"], ["y"]),
    ]
    model = graph_model(nodes, feeds, ["y"], {"w": identity[None], "m": np.abs(normal(4, 4))})
    for regime in REGIMES:
        with session_with(regime, model, precision="fp16") as session:
            assert_same(session.run(None, feeds), reference(model, feeds), rtol=3e-3)
