import numpy as np
import pytest
from harness import check_model, node_model, normal
from onnx.reference import ReferenceEvaluator


@pytest.mark.parametrize(
    ("name", "states", "attributes"),
    [
        ("Adagrad", 1, {"decay_factor": 0.1}),
        ("Momentum", 1, {"alpha": 0.9, "beta": 0.5, "mode": "nesterov"}),
        ("Adam", 2, {"norm_coefficient_post": 0.01}),
    ],
)
def test_a_later_step_of_two_parameters(name, states, attributes):
    tensors = [np.abs(normal(2, 3, seed=seed)) for seed in range(2 * (2 + states))]
    model, feeds = node_model(
        name,
        [np.float32(0.1), np.int64(3), *tensors],
        outputs=2 * (1 + states),
        domain="ai.onnx.preview.training",
        norm_coefficient=0.01,
        **attributes,
    )
    check_model(model, feeds, [each.astype(np.float32) for each in ReferenceEvaluator(model).run(None, feeds)])
