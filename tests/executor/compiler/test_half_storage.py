"""With fp16 precision, what follows a product in its pass may be far larger than the product."""

import numpy as np
import pytest
from harness import BACKENDS, Session, assert_same, normal, reference
from planning_tools import dry_session, model_of

MASK = np.float32([[0] * 4 + [-1e9] * 4])
TAILS = {
    "square": "e = Sub(p, far) t = Mul(e, e)",
    "power": "e = Sub(p, far) t = Pow(e, two)",
    "exponential": "e = Add(p, twelve) t = Exp(e)",
    "large factor": "t = Mul(p, million)",
    "constant mask": "t = Add(p, fixed_mask)",
    "fed mask": "t = Add(p, mask)",
    "selected mask": "hidden = Less(mask, minus_two) t = Where(hidden, million, p)",
}
READ_TWICE = "least = ReduceMin(t) greatest = ReduceMax(t) y = Concat<axis=0>(least, greatest)"  # so that t is stored


@pytest.mark.parametrize("backend", BACKENDS)
@pytest.mark.parametrize("tail", TAILS)
def test_a_tail_beyond_the_range_of_halves_stays_finite(tail, backend):
    numbers = {"far": 300, "two": 2, "minus_two": -2, "twelve": 12, "million": 1e6}
    constants = {name: np.float32(value) for name, value in numbers.items()}
    model, feeds = model_of(
        f"p = MatMul(x, w) {TAILS[tail]} {READ_TWICE}",
        {"x": (1, 8), "mask": MASK},
        w=normal(8, 8) / 3,
        fixed_mask=MASK,
        **constants,
    )
    with Session(model, backend, precision="fp16") as session:
        assert_same(session.run(None, feeds), reference(model, feeds), rtol=5e-3, atol=5e-3)


def test_a_bias_and_an_activation_stay_in_halves():
    body = f"p = MatMul(x, w) biased = Add(p, b) t = Clip(biased, zero, huge) {READ_TWICE}"
    model, feeds = model_of(body, {"x": (4, 8)}, w=(8, 8), b=(8,), zero=np.float32(0), huge=np.float32(3e38))
    (step,) = [step for step in dry_session(model, half=True).plan(feeds).steps if step.kernel.problem]
    assert "pack_halves(value)" in step.program.source
