"""The benchmark that replays exported WGSL through wgpu."""

import json

import pytest

from benchmarks.webgpu.__main__ import main

wgpu = pytest.importorskip("wgpu")


def run(tmp_path):
    report = tmp_path / "report.json"
    status = main(["-w", "mlp", "--budget", "0", "--warm-up", "0", "--cache", str(tmp_path), "--json", str(report)])
    return status, json.loads(report.read_text())["mlp"]["texelrt-wgsl"]


def test_a_right_plan_is_timed_and_a_wrong_one_is_not(tmp_path, monkeypatch):
    status, measured = run(tmp_path)
    assert status == 0 and measured["relative_error"] < 1e-5 and measured["runs"] >= 5
    monkeypatch.setattr("benchmarks.webgpu.replay.Replay._dispatch", lambda *_: None)
    status, measured = run(tmp_path)
    assert status == 1 and measured["median_ms"] is None and "relative error" in measured["failure"]
