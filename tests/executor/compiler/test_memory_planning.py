"""Slots are shared, but never by tensors that are alive together."""

from itertools import combinations

import numpy as np
import pytest
from harness import BACKENDS, Session
from hypothesis import given, settings
from hypothesis import strategies as st
from planning_tools import dry_session, model_of

import texelrt
from texelrt.compiler.memory import Request, TakenSlots, assign_slots, enclosing
from texelrt.compiler.plan import Slot
from texelrt.models import resnet
from texelrt.runtime import workspace as workspace

FORMATS = st.sampled_from(["f32", "i32"])
SIZES = st.tuples(st.integers(1, 40), st.integers(1, 40))
LIVES = st.lists(st.tuples(st.integers(-1, 20), st.integers(0, 8), FORMATS, SIZES), max_size=40).map(sorted)


@settings(max_examples=150)
@given(LIVES, st.sets(st.builds(Slot, FORMATS, st.integers(0, 5))), st.booleans())
def test_live_tensors_never_share_a_slot(lives, taken, reuse):
    requests = [Request(format, size, first, first + span) for first, span, format, size in lives]
    held, returned = TakenSlots(), {Slot("f32", 1), Slot("i32", 4), Slot("f32", 7)} - taken
    held.take(sorted(taken | returned, reverse=reuse))
    held.give_back(sorted(returned))
    slots, sizes = assign_slots(requests, held, reuse=reuse)
    for request, slot in zip(requests, slots, strict=True):
        assert slot not in taken and slot.format == request.format
        assert enclosing(sizes[slot], request.size) == sizes[slot]
    for (earlier, one), (later, other) in combinations(zip(requests, slots), 2):
        assert one != other or (reuse and earlier.last < later.first)


def test_a_chain_takes_turns_in_two_slots():
    slots, _ = assign_slots([Request("f32", (8, 8), step, step + 1) for step in range(100)])
    assert len(set(slots)) == 2


def residual_stack():
    layers = [f"m{n} = MatMul(t{n}, w) s{n} = Tanh(m{n}) t{n + 1} = Add(s{n}, t{max(n - 2, 0)})" for n in range(7)]
    return model_of(" ".join(layers), {"t0": (6, 8)}, "t7 t3", w=(8, 8))


@pytest.mark.parametrize("backend", BACKENDS)
def test_results_are_the_same_without_reuse(backend):
    model, feeds = residual_stack()
    options = texelrt.SessionOptions()
    options.enable_mem_reuse = False
    with Session(model, backend) as sharing, Session(model, backend, options=options) as wasteful:
        np.testing.assert_array_equal(sharing.run(None, feeds), wasteful.run(None, feeds))
        assert sharing.stats().device_bytes < wasteful.stats().device_bytes


@pytest.mark.parametrize("backend", BACKENDS)
def test_a_second_run_plans_compiles_and_allocates_nothing(backend, monkeypatch):
    model, feeds = residual_stack()
    with Session(model, backend) as session:
        first, stats = session.run(None, feeds), session.stats()
        for name in ("allocate", "compile", "record"):
            monkeypatch.setattr(session._device, name, None)
        np.testing.assert_array_equal(session.run(None, feeds), first)
        assert session.stats() == stats


def test_resnet_50_takes_few_passes_and_little_memory():
    session = dry_session(resnet.build(50, resnet.seeded_weights(50)))
    segment = session.plan({resnet.INPUT_NAME: np.zeros((1, 3, 224, 224), np.float32)})
    assert len(segment.steps) <= 65
    assert sum(size for size, _ in segment.slots.values()) <= 40e6
