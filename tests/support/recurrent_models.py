"""Models of one RNN, GRU or LSTM node."""

import numpy as np
from harness import node_model, normal

GATES = {"RNN": 1, "GRU": 3, "LSTM": 4}


def operands(op_type, steps, batch, hidden, directions=1):
    width, state = GATES[op_type] * hidden, (directions, batch, hidden)
    inputs = [
        normal(steps, batch, 3),
        normal(directions, width, 3) * 0.5,
        normal(directions, width, hidden, seed=1) / np.float32(hidden**0.5),
        normal(directions, 2 * width) * 0.5,
        None,
        normal(*state),
    ]
    return [*inputs, normal(*state, seed=1), normal(directions, 3 * hidden, seed=2)] if op_type == "LSTM" else inputs


def build(op_type, inputs, **attributes):
    outputs = 3 if op_type == "LSTM" else 2
    return node_model(op_type, inputs, outputs=outputs, hidden_size=inputs[2].shape[2], **attributes)
