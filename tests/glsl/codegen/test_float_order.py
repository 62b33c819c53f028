"""Elementwise arithmetic keeps the model's order, and the usual epilogues pay nothing for that."""

import numpy as np
import pytest
from harness import BACKENDS, check_model, normal
from planning_tools import dry_session, model_of
from rewritable import FORMS, GRAPHS, rewritable_model


@pytest.mark.parametrize("form", FORMS)
@pytest.mark.parametrize("name", GRAPHS)
def test_the_order_is_the_models(name, form):
    check_model(*rewritable_model(name, form), rtol=1e-6, atol=0, paths=BACKENDS)


def test_the_order_holds_in_the_scores_of_attention():
    body = "t = Transpose(x) p = MatMul(x, t) a = Add(p, big) b = Sub(a, big) s = Softmax(b) y = MatMul(s, x)"
    model, feeds = model_of(body, {"x": np.round(normal(24, 8) * 4) / 4}, big=np.float32(12582912))
    assert "attention" in [step.kernel.name for step in dry_session(model).plan(feeds).steps]
    check_model(model, feeds, paths=BACKENDS)


@pytest.mark.parametrize(
    "tail",
    [
        "q = Add(p, column) y = Relu(q)",
        "q = BatchNormalization(p, b, b, b, variance) y = HardSwish(q)",
        "q = Add(p, column) y = LeakyRelu(q)",
        "q = Add(p, column) s = Sigmoid(q) y = Mul(q, s)",
        "q = Add(p, column) y = Gelu(q)",
        "q = Add(p, column) d = Div(q, root) e = Erf(d) g = Add(e, one) m = Mul(q, g) y = Mul(m, half)",
    ],
)
def test_usual_epilogues_are_not_sealed(tail):
    numbers = {"root": np.float32(2**0.5), "one": np.float32(1), "half": np.float32(0.5)}
    weights = {"w": (8, 4, 1), "b": (8,), "column": (8, 1), "variance": np.ones(8, np.float32)}
    model, feeds = model_of(f"p = Conv(x, w) {tail} z = ReduceMax(y)", {"x": (1, 4, 16)}, "y z", **weights, **numbers)
    assert not any("sealed" in step.program.source for step in dry_session(model).plan(feeds).steps)
