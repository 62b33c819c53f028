"""The benchmark harness, with stand-in peers: nothing wrong may be timed, and no failure may lose other results."""

import importlib
import json
from contextlib import contextmanager
from dataclasses import replace

import numpy as np
import pytest

from benchmarks import run as command


@pytest.fixture
def run_beside_reference(monkeypatch, tmp_path):
    """Benchmarks the MLP on a peer made of onnxruntime and a `wrap` round its runner, then on onnxruntime itself."""

    def run(wrap=lambda runner: runner, describe=lambda: "a stand-in"):
        @contextmanager
        def open_wrapped(workload, path):
            with command.REFERENCE.open(workload, path) as runner:
                yield wrap(runner)

        peer = replace(command.PEERS["texelrt"], open=open_wrapped, describe=describe)
        monkeypatch.setitem(command.PEERS, "texelrt", peer)
        folders = ["--cache", str(tmp_path), "--output", str(tmp_path)]
        status = command.main(["-w", "mlp", "-p", "texelrt", "ort-cpu", "--budget", "0", "--warm-up", "0", *folders])
        report = json.loads((tmp_path / "results.json").read_text())
        assert report["results"]["mlp"]["ort-cpu"]["runs"] == 5
        assert "| MLP 784-512-512-10, batch 1 |" in (tmp_path / "results.md").read_text(encoding="utf-8")
        return status, report

    return run


def test_a_correct_peer_is_timed(run_beside_reference):
    status, report = run_beside_reference()
    assert status == 0
    assert report["results"]["mlp"]["texelrt"]["median_ms"] > 0


def remembering_its_first_answer(runner):
    answers = []

    def run(feeds):
        answers.append(runner(feeds))
        return answers[0]

    return run


@pytest.mark.parametrize(
    ("wrap", "reason"),
    [
        (lambda runner: lambda feeds: [runner(feeds)[0] * 1.001], "relative error 1.0e-03"),
        (lambda runner: lambda feeds: [runner(feeds)[0] * np.nan], "relative error inf"),
        (lambda runner: lambda feeds: [runner(feeds)[0][0]], "relative error inf"),
        (remembering_its_first_answer, "relative error"),
        (lambda runner: 1 / 0, "ZeroDivisionError"),
    ],
)
def test_a_wrong_or_failing_peer_is_reported_and_not_timed(run_beside_reference, wrap, reason):
    status, report = run_beside_reference(wrap)
    assert status == 1
    assert report["results"]["mlp"]["texelrt"]["median_ms"] is None
    assert reason in report["results"]["mlp"]["texelrt"]["failure"]


def test_a_missing_peer_is_skipped(run_beside_reference):
    status, report = run_beside_reference(describe=lambda: importlib.import_module("an_absent_runtime"))
    assert status == 0
    assert "an_absent_runtime" in report["skipped"]["texelrt"]
