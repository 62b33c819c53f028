"""Random graphs against onnxruntime, which tests fusion and layouts. TEXELRT_SEEDS=300 looks much further."""

import os

import numpy as np
import pytest
from harness import BACKENDS, Session, assert_same, assert_valid_webgl2, check_model, reference
from random_graphs import ExactBuilder, HalfBuilder, random_graph

SEEDS = range(int(os.environ.get("TEXELRT_SEEDS", "6")))
# Under the tiny limits a texture or buffer holds 1,024 numbers, so tensors split in pieces.
TARGETS = {
    "fragment": ("fragment", {}),
    "compute": ("compute", {}),
    "tiny fragment": ("fragment", {"texture_size": 16, "samplers": 16, "draw_buffers": 4}),
    "tiny compute": ("compute", {"buffer_bytes": 4096, "work_groups": 3, "storage_buffers": 8}),
}


def check_runs(model, runs, target):
    backend, limits = TARGETS[target]
    with Session(model, backend, **limits) as session:
        for feeds in runs:
            for got, expected in zip(session.run(None, feeds), reference(model, feeds), strict=True):
                assert_same(got, expected, atol=2e-5 * max(1, np.abs(expected).max()))
        assert_valid_webgl2(session)


@pytest.mark.parametrize("target", TARGETS)
@pytest.mark.parametrize("seed", SEEDS)
def test_fixed_shapes(seed, target):
    check_runs(*random_graph(f"{seed} {target}"), target)


@pytest.mark.parametrize("target", TARGETS)
@pytest.mark.parametrize("seed", SEEDS[: len(SEEDS) // 3])
def test_several_shapes_in_one_session(seed, target):
    model, runs = random_graph(f"{seed} {target}", runs=4, nodes=10)
    check_runs(model, [*runs, runs[0]], target)


@pytest.mark.parametrize("target", ["fragment", "compute"])
@pytest.mark.parametrize("seed", SEEDS[: len(SEEDS) // 3])
def test_larger_tensors(seed, target):
    check_runs(*random_graph(f"{seed} {target}", large=True), target)


@pytest.mark.parametrize("backend", BACKENDS)
@pytest.mark.parametrize("seed", SEEDS)
def test_cancelling_constants_and_extreme_magnitudes(seed, backend):
    model, (feeds,) = random_graph(f"{seed} {backend}", kind=ExactBuilder)
    check_model(model, feeds, rtol=0, atol=np.finfo(np.float32).tiny, paths=[backend])


@pytest.mark.parametrize("backend", BACKENDS)
@pytest.mark.parametrize("seed", SEEDS)
def test_half_precision(seed, backend):
    model, (feeds,) = random_graph(f"{seed} {backend}", kind=HalfBuilder)
    with Session(model, backend, precision="fp16") as session:
        for got, expected in zip(session.run(None, feeds), reference(model, feeds), strict=True):
            assert_same(got, expected, atol=1e-2 * max(1, np.abs(expected).max()))
