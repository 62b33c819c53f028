"""A pass that would keep a modest GPU busy for too long is submitted in parts."""

from functools import partial

import pytest
from harness import BACKENDS, Session, assert_same, normal, reference
from planning_tools import model_of

from texelrt.glsl.ir.sizes import Dim

BUDGET = 200_000
# Each has the nodes, the shape of x for a size, and the weights.
MODELS = {
    "elementwise": ("y = Tanh(x)", lambda n: (n, 500), {}),
    "rows": ("y = Softmax(x)", lambda n: (8 * n, 60), {}),
    "product": ("y = MatMul(x, w)", lambda n: (4 * n, 64), {"w": (64, 96)}),
    "convolution": ("y = Conv <pads = [1, 1, 1, 1]> (x, w)", lambda n: (1, 16, n, 24), {"w": (32, 16, 3, 3)}),
    "depthwise": ("y = Conv <group = 16> (x, w)", lambda n: (1, 16, n, 40), {"w": (16, 1, 3, 3)}),
    "attention": (
        "t = Transpose <perm = [0, 2, 1]> (x) s = MatMul(x, t) p = Softmax(s) y = MatMul(p, x)",
        lambda n: (6, 2 * n, 16),
        {},
    ),
}


def watch_submissions(session, monkeypatch):
    """The list that gets each draw's rows or dispatch's work groups, and None for each flush."""
    gl, calls = session._device.gl, []
    notes = {"Viewport": lambda x, y, w, h: h, "DispatchCompute": lambda x, y, z: x * y, "Flush": lambda: None}

    def spy(note, real, *arguments):
        calls.append(note(*[getattr(each, "value", each) for each in arguments]))
        real(*arguments)

    for name, note in notes.items():
        monkeypatch.setattr(gl, name, partial(spy, note, getattr(gl, name)))
    monkeypatch.setattr("texelrt.device.opengl.commands.unchecked", lambda function, blocks: function)
    return calls


@pytest.mark.parametrize("backend", BACKENDS)
@pytest.mark.parametrize("name", MODELS)
def test_parts_give_the_same_answers_and_keep_to_the_budget(name, backend, monkeypatch):
    body, shape, weights = MODELS[name]
    model, _ = model_of(body, {"x": shape(1)}, **weights)
    with Session(model, backend, software=False, longest_work=BUDGET) as session:
        calls = watch_submissions(session, monkeypatch)
        for run, size in enumerate((40, 47, 61, 33)):  # a literal plan, a general one, and two that it serves
            feeds = {"x": normal(*shape(size))}
            calls.clear()
            assert_same(session.run(None, feeds), reference(model, feeds), atol=2e-4)
            (segment,) = [each for each in session._runtime.segments() if each.last_run == run + 1]
            least_growth = 0.9 * min(size / 47, (size / 47) ** 2)
            value, pending = session._runtime.workspace.value, iter([*calls, None])
            assert any(type(step.parts) is Dim for step in segment.steps) == (run > 0)
            assert max(value(step.parts or 1) for step in segment.steps) > 1
            for step in segment.steps:
                units = value(step.size[1]) * (value(step.size[0]) if backend == "compute" else 1)
                # A kernel knows the work of the run that was traced, which grows as these models' sizes or faster.
                work, done = step.kernel.work if run < 2 else step.kernel.work * least_growth, 0
                while done < units:
                    part = next(filter(None, pending))
                    assert (part - 1) * work <= BUDGET * units
                    assert work <= BUDGET or next(pending) is None
                    done += part
                assert done == units
        assert session.stats().plans_built == 2


@pytest.mark.parametrize("backend", BACKENDS)
def test_a_plan_that_was_made_for_little_work_does_not_serve_much(backend):
    model, _ = model_of("y = MatMul(x, w)", {"x": (1, 1)}, w=(2, 4))
    with Session(model, backend, longest_work=BUDGET) as session:
        for rows in (2, 3, 5000):
            feeds = {"x": normal(rows, 2)}
            assert_same(session.run(None, feeds), reference(model, feeds))
        latest = max(session._runtime.segments(), key=lambda segment: segment.last_run)
        assert any(step.parts is not None for step in latest.steps)
