"""The search, on real plans but with a made-up clock, so that its verdicts do not depend on the machine's load."""

from functools import partial

import numpy as np
import pytest
from harness import graph_model, normal
from onnx import helper

from texelrt import DeviceError, InputError
from texelrt.glsl.kernels.fragment import selection as fragment
from texelrt.glsl.kernels.fragment.tile import Tile
from texelrt.tuning.profiling import TimedSession
from texelrt.tuning.tuner import Tuner, agree

FEEDS = {"x": normal(4, 8)}
NODES = [helper.make_node("MatMul", ["x", f"w{name}"], [name], name=name) for name in "ab"]
MODEL = graph_model(NODES, FEEDS, ["a", "b"], {"wa": normal(8, 4), "wb": normal(8, 8)})
A, B = "matmul 1x4x8x4", "matmul 1x4x8x8"


@pytest.fixture(autouse=True)
def three_candidates(monkeypatch):
    monkeypatch.setattr(fragment, "candidates", lambda *_: [Tile(2, 1), Tile(1, 1), Tile(4, 1)])


class Scripted(TimedSession):
    """`seconds` are by kernel, and `faults` by problem and kernel."""

    def __init__(self, seconds, faults):
        super().__init__(MODEL, backend="fragment")
        self.seconds, self.faults = {"tile 1x1/1": 10, "elementwise": 1, **seconds}, faults

    def warm_up(self, feeds):
        pass

    def run(self, names, feeds, **options):
        outputs = super().run(names, feeds, **options)
        kernels = [step.kernel for segment in self._runtime.segments() for step in segment.steps]
        faults = {self.faults.get((kernel.problem, kernel.name)) for kernel in kernels}
        if "refused" in faults:
            raise DeviceError("the driver refused a program")
        return [each * 1.001 for each in outputs] if "wrong" in faults else outputs

    def time_passes(self, feeds):
        return {step: self.seconds[step.kernel.name] for step in super().time_passes(feeds)}


def winners(seconds, faults=None):
    reopen, progress = partial(Scripted, seconds, faults or {}), []
    with reopen() as baseline:
        outcomes = Tuner(baseline, reopen, FEEDS).tune(lambda *position: progress.append(position))
    assert progress == [(done, 3) for done in range(4)]
    return {each.problem: each.choice for each in outcomes}


def test_the_fastest_candidate_wins():
    assert winners({"tile 2x1/1": 3, "tile 4x1/1": 5}) == dict.fromkeys((A, B), repr(Tile(2, 1)))


def test_the_default_stays_unless_it_is_clearly_beaten_with_the_merge_counted():
    assert winners({"tile 2x1/1": 8.8, "tile 4x1/1": 9.2}) == {A: None, B: None}


@pytest.mark.parametrize("fault", ["wrong", "refused"])
def test_a_faulty_candidate_loses_and_takes_no_other_with_it(fault):
    found = winners({"tile 2x1/1": 3, "tile 4x1/1": 5}, {(A, "tile 2x1/1"): fault})
    assert found == {A: repr(Tile(4, 1)), B: repr(Tile(2, 1))}


def test_a_random_model_is_refused():
    model = graph_model([helper.make_node("RandomUniformLike", ["x"], ["y"])], FEEDS, ["y"])
    with TimedSession(model) as session, pytest.raises(InputError, match="change from run to run"):
        Tuner(session, partial(TimedSession, model), FEEDS)


def test_outputs_agree_only_with_their_like():
    values = np.array([1, 2, np.inf, np.nan], np.float32)
    assert agree([values * np.float32(1 + 1e-6), [np.arange(3)], None], [values, [np.arange(3)], None], 1e-5)
    for other in ([1, 2.1, np.inf, np.nan], [1, np.nan, np.inf, np.nan], [1, 2, np.nan, np.nan], [1, 2, np.inf]):
        assert not agree(np.array(other, np.float32), values, 1e-5)
    assert not agree(np.array([10**6]), np.array([10**6 + 1]), 1e-5)
