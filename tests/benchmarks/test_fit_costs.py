"""`python -m benchmarks.fit_costs`: the fit on timings made from known constants, and the measuring at a tiny size."""

import re
from dataclasses import replace

import numpy as np
import pytest

from benchmarks.fit_costs import timings
from benchmarks.fit_costs.__main__ import main
from benchmarks.fit_costs.fitting import FAMILIES, Quality, fit, slowdowns
from benchmarks.fit_costs.problems import draw
from texelrt.glsl.kernels.compute import costs, selection
from texelrt.glsl.kernels.compute.costs import FITTED, CostModel, Costs
from texelrt.glsl.target import MatrixUnit, Target

UNITS = (MatrixUnit(16, 16, 16, "f16"), MatrixUnit(16, 16, 16, "bf16"))
GPU = Target("compute", shared_bytes=49152, subgroup_size=32, half_arithmetic=True, processors=132, matrix_units=UNITS)
KNOWN = CostModel(
    direct=Costs(1.3, 4, 7, 30, 300, 900, 0.4),
    shared=Costs(1.9, 2, 90, 40, 400, 0, 0.6),
    winograd=Costs(1, 5, 25, 300, 600, 1500, 1.4),
    half_winograd=Costs(2.5, 2, 20, 220, 250, 4000, 0.8),
    split_matrix=Costs(30, 12, 120, 300, 350, 2500, 1.2),
    half_matrix=Costs(25, 14, 50, 100, 300, 1200, 1.5),
    half_rate=0.7,
)


def synthetic(count, seed=0, noise=0.0, halves=(False, True)):
    """As a device would give them that had `KNOWN` costs, a clock of 1.5 GHz and an overhead of 3 µs."""
    rng, contests = np.random.default_rng(seed), []
    for number in range(count):
        problem, target = draw(rng, 4e10), replace(GPU, half=halves[number % len(halves)])
        seconds = []
        for each in selection.candidates(problem.product(), target, True):
            exact = 3e-6 + costs.cycles(costs.job(each, problem.product(), target), KNOWN) / 1.5e9
            seconds.append((each, exact * rng.lognormal(0, noise)))
        contests.append(timings.Contest("Example GPU", target, problem, seconds))
    return contests


def test_the_fit_finds_the_constants_behind_exact_timings():
    fitted = fit(synthetic(300), FITTED)
    clock = fitted.shared.multiply_add / KNOWN.shared.multiply_add  # timings cannot tell it
    assert fitted.half_rate == pytest.approx(KNOWN.half_rate, rel=0.02)
    for family in FAMILIES:
        got, known = getattr(fitted, family), getattr(KNOWN, family)
        assert np.array(got[:4]) / clock == pytest.approx(known[:4], rel=0.1)
        assert np.array(got[4:6]) / clock == pytest.approx(known[4:6], rel=0.1, abs=50)
        assert got.exposed == pytest.approx(known.exposed, rel=0.1)
        assert min(got) >= 0


def test_what_was_not_measured_keeps_its_constants():
    fitted = fit(synthetic(20, halves=[False]), FITTED)
    assert (fitted.half_winograd, fitted.half_rate) == (FITTED.half_winograd, FITTED.half_rate)
    assert fitted.direct != FITTED.direct


def test_only_the_families_named_are_fitted():
    fitted = fit(synthetic(20), FITTED, ["half_matrix"])
    assert fitted.half_matrix != FITTED.half_matrix and fitted._replace(half_matrix=FITTED.half_matrix) == FITTED


def test_the_printed_constants_choose_better_on_other_problems(tmp_path, capsys):
    contests = synthetic(60, noise=0.05)
    timings.save(contests, tmp_path / "timings.json")
    assert timings.load(tmp_path / "timings.json") == contests
    assert main([str(tmp_path / "timings.json")]) == 0
    source, *_, table = capsys.readouterr().out.split("\n\n")
    exec(source, pasted := {"CostModel": CostModel, "Costs": Costs})
    others = synthetic(100, seed=1)
    assert Quality.of(slowdowns(others, pasted["FITTED"])).geometric_mean < 1.01
    assert Quality.of(slowdowns(others, FITTED)).geometric_mean > 1.05
    present, fitted, unseen = (float(row.split()[-3]) for row in table.splitlines()[2:])
    assert 1 <= max(fitted, unseen) < present


def test_every_candidate_is_measured(tmp_path, capsys):
    path = tmp_path / "timings.json"
    tiny = ["--problems", "2", "--largest", "1e5", "--seed", "13"]
    assert main([*tiny, "--seconds", "3000", "--workers", "2", "-o", str(path)]) == 0
    contests = timings.load(path)
    assert {type(each.problem).__name__ for each in contests} == {"Matrix", "Convolution"}
    for _, target, problem, seconds in contests:
        assert tuple(candidate for candidate, _ in seconds) == selection.candidates(problem.product(), target, True)
        assert all(time > 0 for _, time in seconds)
    assert re.search(r"Timings: .* [1-9] (half_)?winograd", capsys.readouterr().out)


def test_measuring_stops_when_the_time_is_up(tmp_path, capsys):
    assert main(["--seconds", "1e-9", "-o", str(tmp_path / "timings.json")]) == 1
    assert "measure for longer" in capsys.readouterr().err
