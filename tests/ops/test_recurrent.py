"""RNN, GRU and LSTM against onnxruntime."""

import numpy as np
import pytest
from harness import BACKENDS, Session, assert_same, check_model, reference
from hypothesis import given
from hypothesis import strategies as st
from recurrent_models import GATES, build, operands

import texelrt


@given(st.data())
def test_any_attributes_and_lengths(data):
    op_type = data.draw(st.sampled_from(list(GATES)))
    attributes = {"direction": data.draw(st.sampled_from(["bidirectional", "reverse", "forward"]))}
    steps, batch, hidden = (data.draw(st.integers(1, most)) for most in (3, 3, 6))
    inputs = operands(op_type, steps, batch, hidden, 1 + (attributes["direction"] == "bidirectional"))
    inputs[4] = np.int32(data.draw(st.lists(st.integers(0, steps), min_size=batch, max_size=batch)))
    for position in data.draw(st.sets(st.integers(3, len(inputs) - 1))):
        inputs[position] = None
    if op_type != "RNN":
        attributes["input_forget" if op_type == "LSTM" else "linear_before_reset"] = data.draw(st.integers(0, 1))
    attributes["clip"] = data.draw(st.sampled_from([None, 0.7]))
    constant = data.draw(st.sampled_from([(1, 2, 3), ()]))
    check_model(*build(op_type, inputs, constant=constant, **attributes), paths=[data.draw(st.sampled_from(BACKENDS))])


@pytest.mark.parametrize(
    ("op_type", "attributes"),
    [("RNN", {}), ("GRU", {}), ("GRU", {"linear_before_reset": 1}), ("LSTM", {}), ("LSTM", {"input_forget": 1})],
)
def test_every_input_at_once_and_in_either_layout(op_type, attributes):
    inputs = operands(op_type, 3, 3, 5, 2)
    inputs[4] = np.int32([2, 0, 3])
    attributes = {"direction": "bidirectional", "clip": 0.9, **attributes}
    y, *states = reference(*build(op_type, inputs, **attributes))
    swapped = [each.swapaxes(0, 1) if at in (0, 5, 6) else each for at, each in enumerate(inputs)]
    expected = [y.transpose(2, 0, 1, 3), *(state.swapaxes(0, 1) for state in states)]
    check_model(*build(op_type, swapped, layout=1, **attributes), expected, paths=["fragment"])


@pytest.mark.parametrize(
    ("activations", "alphas", "betas"),
    [
        (["HardSigmoid", "Softsign", "ScaledTanh", "Sigmoid", "Elu", "Affine"], [0.3, 0.8, 0.6, 0.5], [0.4, 1.5, 0.1]),
        (["Sigmoid", "LeakyRelu", "Relu", "Tanh", "ThresholdedRelu", "Softplus"], [0.2, 0.1], None),
    ],
)
def test_each_direction_has_its_own_activations(activations, alphas, betas):
    attributes = {"activations": activations, "activation_alpha": alphas, "activation_beta": betas}
    model, feeds = build("LSTM", operands("LSTM", 2, 2, 4, 2), direction="bidirectional", **attributes)
    check_model(model, feeds, paths=["compute"])


@pytest.mark.parametrize("backend", BACKENDS)
@pytest.mark.parametrize(("op_type", "constant"), [("LSTM", (1, 2, 3, 7)), ("GRU", ()), ("RNN", (1, 2))])
def test_steps_and_batch_are_free_sizes(op_type, constant, backend):
    def case(steps, batch):
        inputs = operands(op_type, steps, batch, 6, 2)
        inputs[4] = np.int32(np.arange(batch) * 5 % (steps + 1))[::-1].copy()
        model, feeds = build(op_type, inputs, constant=constant, direction="bidirectional")
        for value in model.graph.input:
            value.type.tensor_type.ClearField("shape")
        return model, feeds

    def run(session, steps, batch):
        model, feeds = case(steps, batch)
        assert_same(session.run(None, feeds), reference(model, feeds))
        return session.stats()

    with Session(case(1, 1)[0], backend) as session:
        run(session, 5, 3)
        general = run(session, 8, 5)
        for steps, batch in [(2, 2), (3, 4), (4, 9), (17, 8), (40, 3), (7, 7), (5, 2)]:
            last = run(session, steps, batch)
        assert (last.plans_built, last.programs_compiled) == (general.plans_built, general.programs_compiled)
        for steps, batch in [(1, 3), (1, 6), (6, 1), (9, 1)]:
            last = run(session, steps, batch)
        assert last.plans_built == general.plans_built + 2
        y, *states = session.run(None, case(0, 3)[1])
        assert y.shape == (0, 2, 3, 6)
        assert_same(states, [np.zeros((2, 3, 6), np.float32)] * len(states))


def test_no_steps_leave_the_state_as_it_was():
    inputs = operands("GRU", 0, 2, 4)
    check_model(*build("GRU", inputs), [np.zeros((0, 1, 2, 4), np.float32), inputs[5]], paths=["fragment"])


def test_what_is_invalid_or_unknown_is_named():
    inputs = operands("RNN", 2, 1, 4)
    with pytest.raises(texelrt.UnsupportedError, match="activation 'Swish'"):
        Session(build("RNN", inputs, activations=["Swish"])[0], "fragment")
    with pytest.raises(texelrt.ModelError, match="W has the shape"):
        check_model(*build("RNN", inputs, direction="bidirectional"), [])
    inputs[4] = np.int32([3])
    with pytest.raises(texelrt.InputError, match="sequence length"):
        check_model(*build("RNN", inputs), [])
