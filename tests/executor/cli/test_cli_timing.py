"""`texelrt bench`, `texelrt profile` and `texelrt tune`."""

import json
from pathlib import Path

import numpy as np
import onnx
import pytest

from texelrt import InferenceSession
from texelrt.cli.main import main

HEADER = '<ir_version: 9, opset_import: ["": 18]>'
MODELS = {
    "net": """g (float[N, 16] x, float[16, 8] w) => (float[N, 8] y)
        { [product] h = MatMul(x, w) [gate] r = Relu(h) [scores] y = Softmax(r) }""",
    "sparse": "g (float[5] x) => (int64[1, K] y) { r = Relu(x) [find] y = NonZero(r) }",
    "pair": """g (float[N, L] a, float[N, L] b, float[N, ?] c, float[N] d) => (float[N, L] y)
        { y = Add(a, b) }""",
    "empty": "g (float[5] x) => (int64[1] y) { y = Shape(x) }",
}


@pytest.fixture
def command(capsys, tmp_path, monkeypatch):
    """Runs in a folder that holds `MODELS`, and gives the status, output and error text."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("TEXELRT_TUNING_FILE", "cache/tuning.json")
    for name, text in MODELS.items():
        onnx.save(onnx.parser.parse_model(HEADER + text), f"{name}.onnx")
    return lambda line: (main(line.split()), *capsys.readouterr())


def test_bench_reports_its_times_and_conditions(command):
    status, output, _ = command("bench net.onnx --shape x=3,16 --runs 7 --backend fragment --json")
    report = json.loads(output)
    assert (status, report["runs"], report["backend"], report["inputs"]["x"]) == (0, 7, "fragment", [3, 16])
    assert 0 < report["fastest_ms"] <= report["median_ms"] <= report["p90_ms"]
    assert all(text in command("bench sparse.onnx --runs 2")[1] for text in ("median", "2 runs", "'find'", "x [5]"))


@pytest.fixture
def fed(monkeypatch):
    """The shapes of each run's inputs, without those of the warming up."""
    shapes, run = [], InferenceSession.run

    def noting(session, names, feed):
        shapes.append({name: array.shape for name, array in feed.items()})
        return run(session, names, feed)

    monkeypatch.setattr(InferenceSession, "run", noting)
    monkeypatch.setattr("texelrt.tuning.profiling.TimedSession.warm_up", lambda *_: None)
    return shapes


def test_bench_times_a_seeded_stream_of_sizes(command, fed):
    status, output, _ = command("bench net.onnx --shape x=2..4,16 --runs 12 --json")
    report = json.loads(output)
    assert (status, report["runs"], report["inputs"]) == (0, 12, {"x": ["2..4", 16], "w": [16, 8]})
    assert {each["x"] for each in fed} == {(2, 16), (3, 16), (4, 16)} and 1 <= report["plans"] <= 3
    times = [report[f"{name}_ms"] for name in ("fastest", "median", "p90", "p99", "slowest")]
    assert times == sorted(times)
    text = command("bench net.onnx --shape x=2..4,16 --runs 12")[1]
    assert fed[:13] == fed[13:]
    assert all(part in text for part in ("plans built", "99% within", "x [2..4, 16]"))
    assert "plans built" not in command("bench net.onnx --shape x=3..3,16 --runs 1")[1]


def test_axes_of_one_name_and_range_move_together(command, fed):
    assert command("bench pair.onnx --shape a=1..3,1..9 --shape b=1..3,1..9 --shape c=1..3,1..9 --runs 6")[0] == 0
    assert all(each["a"] == each["b"] and each["a"][0] == each["c"][0] == each["d"][0] for each in fed)
    assert len({each["a"][0] for each in fed}) > 1 and any(each["a"][1] != each["c"][1] for each in fed)


def test_axes_of_one_name_and_other_ranges_do_not(command, fed):
    np.save("d.npy", np.ones(7, np.float32))
    assert command("bench pair.onnx -i d=d.npy --shape a=1..2,3 --shape b=1,3 --shape c=4..5,1 --runs 6")[0] == 0
    sizes = {name: {each[name][0] for each in fed} for name in "abcd"}
    assert sizes == {"a": {1, 2}, "b": {1}, "c": {4, 5}, "d": {7}}


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("bench net.onnx --shape x=4..2,16", "runs backwards"),
        ("bench net.onnx --shape x=2..,16", "is not a shape"),
        ("bench net.onnx --shape x=2..4..8,16", "is not a shape"),
        ("profile net.onnx --shape x=2..4,16", "only `texelrt bench`"),
    ],
)
def test_a_wrong_range_is_wrong_usage(command, capsys, line, message):
    with pytest.raises(SystemExit, match="2"):
        command(line)
    assert message in capsys.readouterr().err


def test_a_range_too_large_to_sample_is_refused(command):
    status, _, errors = command(f"bench net.onnx --shape x=1..{10**30},16")
    assert status == 1 and "too large" in errors


@pytest.mark.parametrize("backend", ["fragment", "compute"])
def test_profile_gives_each_pass_its_nodes_and_rates(command, backend):
    status, output, _ = command(f"profile net.onnx --shape x=3,16 --backend {backend} --trace trace.json --json")
    report = json.loads(output)
    passes = report["passes"]
    (product,) = [each for each in passes if each["flops"] == 2 * 3 * 16 * 8]
    assert status == 0 and product["nodes"] == ["MatMul node 'product'", "Relu node 'gate'"]
    assert product["bytes"] == 4 * (3 * 16 + 16 * 8 + 3 * 8)
    assert product["gflop_per_s"] == pytest.approx(product["flops"] / product["ms"] / 1e6)
    assert product["gb_per_s"] == pytest.approx(product["bytes"] / product["ms"] / 1e6)
    events = json.loads(Path("trace.json").read_text())["traceEvents"]
    assert [event["args"] for event in events] == passes and {event["ph"] for event in events} == {"X"}
    assert events[-1]["ts"] + events[-1]["dur"] == pytest.approx(1000 * report["total_ms"])


def test_profile_prints_a_table(command):
    table = command("profile net.onnx --shape x=3,16 --top 1")[1].partition("\n\n")[0].splitlines()
    assert len(table) == 2 and table[0].split() == ["pass", "ms", "share", "GFLOP/s", "GB/s", "kernel", "nodes"]
    assert "not timed" in command("profile sparse.onnx")[1]
    assert "in 0 passes" in command("profile empty.onnx")[1]


def test_tune_stores_what_it_reports(command):
    status, output, errors = command("tune net.onnx --shape x=3,16 --backend fragment --json")
    (problem,) = json.loads(output)["problems"]
    assert status == 0 and "[####################]" in errors and "rounds" in errors
    assert problem["problem"] == "matmul 1x3x16x8" and 0 < problem["ms"] <= problem["default_ms"]
    stored = [entry["choices"] for entry in json.loads(Path("cache/tuning.json").read_text())["entries"]]
    assert stored == ([{problem["problem"]: problem["choice"]}] if problem["choice"] else [])


def test_tune_says_when_there_is_nothing_to_do(command):
    status, output, _ = command("tune sparse.onnx")
    assert status == 0 and "no convolution or matrix product" in output and not Path("cache/tuning.json").exists()


def test_a_file_that_cannot_be_written_is_refused_before_any_work(command):
    Path("cache").write_text("a file in the folder's place")
    for line, named in (("tune net.onnx", "tuning.json"), ("profile net.onnx --trace no/trace.json", "trace.json")):
        status, output, errors = command(line)
        assert (status, output) == (1, "") and named in errors and "a fault in texelrt" not in errors
