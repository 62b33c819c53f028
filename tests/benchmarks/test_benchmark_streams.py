"""The streams of changing shapes, a handful of runs at a time, and the recurrent benchmark."""

import json
import os
from contextlib import contextmanager
from dataclasses import replace

import onnxruntime
import pytest

from benchmarks import recurrent, run, stream_measure
from benchmarks.peers import PEERS, REFERENCE
from benchmarks.stream_measure import Pass, measure_stream
from benchmarks.streams import STREAMS
from benchmarks.workloads import WORKLOADS


@pytest.mark.parametrize(
    ("name", "least", "most"),
    [
        ("sentences", [1, 8], [8, 256]),
        ("text_lines", [1, 1, 32, 64], [1, 1, 32, 800]),
        ("photos", [1, 3, 200, 200], [1, 3, 800, 800]),
    ],
)
def test_a_stream_spans_its_sizes(name, least, most):
    shapes = [next(iter(feed.values())).shape for feed in STREAMS[name].feeds(5000)]
    assert ([*map(min, zip(*shapes))], [*map(max, zip(*shapes))]) == (least, most)
    assert [next(iter(feed.values())).shape for feed in STREAMS[name].feeds(10)] == shapes[:10]


@pytest.mark.parametrize(
    ("name", "output_shape"),
    [
        pytest.param("sentences", lambda shape: (*shape, 384), marks=pytest.mark.large),
        ("text_lines", lambda shape: (shape[3] // 4, 1, 512)),
        ("photos", lambda shape: (1, 1000)),
    ],
)
def test_a_stream_s_model_takes_every_shape(name, output_shape, tmp_path):
    session = onnxruntime.InferenceSession(STREAMS[name].onnx_path(tmp_path))
    for feed in STREAMS[name].feeds(3):
        (output,) = session.run(None, feed)
        assert output.shape == output_shape(next(iter(feed.values())).shape) and output.std() > 0.01


@pytest.fixture
def small_pass(tmp_path, monkeypatch):
    """The MLP at batches of 2, 2, 3, 2 and 2, after the reference's pass, which no budget stops."""
    (example,) = WORKLOADS["mlp"].feeds(1)
    feeds = [{"image": example["image"].repeat(batch, 0) + run} for run, batch in enumerate((2, 2, 3, 2, 2))]
    stream = replace(WORKLOADS["mlp"], name="batches", free_axes=((0, "batch"),))
    monkeypatch.setitem(STREAMS, "batches", stream)
    task = Pass("batches", REFERENCE.name, stream.onnx_path(tmp_path), len(feeds), 0, tmp_path / "expected")
    monkeypatch.setattr(type(stream), "feeds", lambda _, count: feeds[:count])
    assert len(measure_stream(task).times_ms) == len(feeds)
    return task._replace(peer="texelrt", budget_s=float("inf"))


def test_a_pass_counts_the_runs_that_planned(small_pass):
    result = measure_stream(small_pass)
    assert (result.failure, result.out_of_time, len(result.times_ms)) == (None, False, 5)
    assert result.preparing_runs in ([0], [0, 2])
    assert result.total_s == pytest.approx(result.open_s + sum(result.times_ms) / 1000)


def test_a_peer_that_is_out_of_time_stops(small_pass):
    result = measure_stream(small_pass._replace(budget_s=0))
    assert (result.failure, result.out_of_time, len(result.times_ms)) == (None, True, 1)


def test_one_wrong_run_fails_the_pass(small_pass, monkeypatch):
    @contextmanager
    def open_wrong_at_three(workload, path):
        with REFERENCE.open(workload, path) as runner:
            yield lambda feed: [runner(feed)[0] * (1.001 if len(feed["image"]) == 3 else 1)]

    monkeypatch.setitem(PEERS, "texelrt", replace(PEERS["texelrt"], open=open_wrong_at_three))
    result = measure_stream(small_pass)
    assert result.failure == "relative error 1.0e-03 is above 1e-04 in run 2, of [3, 784]"
    assert (result.median_ms, result.total_s) == (None, None)


def shader_caches(_):
    folders = [
        os.environ[name] for name in ("__GL_SHADER_DISK_CACHE_PATH", "MESA_SHADER_CACHE_DIR", "TEXELRT_SHADER_CACHE")
    ]
    return os.getpid(), [os.listdir(folder) for folder in folders]


def test_a_pass_has_a_new_process_and_an_empty_shader_cache(monkeypatch):
    monkeypatch.setattr(stream_measure, "measure_stream", shader_caches)
    process, contents = stream_measure.measure_in_new_process(None)
    assert process != os.getpid() and contents == [[], [], []]


def test_the_command_builds_and_times_a_stream(tmp_path):
    folders = ["--cache", str(tmp_path), "--output", str(tmp_path)]
    assert run.main(["-w", "text_lines", "mlp", "--build-only", *folders]) == 0
    assert sorted(path.name.partition("-")[0] for path in tmp_path.iterdir()) == ["mlp", "text_lines"]
    assert run.main(["-w", "text_lines", "-p", "texelrt", "--stream-runs", "1", *folders]) == 0
    row = json.loads((tmp_path / "results.json").read_text())["streams"]["text_lines"]
    assert list(row) == ["ort-cpu", "texelrt"]
    assert row["texelrt"]["preparing_runs"] == [0] and 0 < row["texelrt"]["relative_error"] < 1e-4
    assert "64 to 800 wide | texelrt | 1 |" in (tmp_path / "results.md").read_text(encoding="utf-8")


def test_the_recurrent_benchmark_times_only_right_results(capsys, monkeypatch):
    assert recurrent.main(["--steps", "2", "5", "--budget", "0"]) == 0
    assert [line.split()[:3] for line in capsys.readouterr().out.splitlines()[1:]] == [
        [steps, "steps:", "planning"] for steps in "25"
    ]
    monkeypatch.setattr(recurrent, "FLOAT32_TOLERANCE", -1)
    assert recurrent.main(["--steps", "2", "--budget", "0"]) == 1
    assert "2 steps: failed: relative error" in capsys.readouterr().out
