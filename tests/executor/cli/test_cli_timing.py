"""`texelrt bench`, `texelrt profile` and `texelrt tune`."""

import json
from pathlib import Path

import onnx
import pytest

from texelrt.cli.main import main

HEADER = '<ir_version: 9, opset_import: ["": 18]>'
MODELS = {
    "net": """g (float[N, 16] x, float[16, 8] w) => (float[N, 8] y)
        { [product] h = MatMul(x, w) [gate] r = Relu(h) [scores] y = Softmax(r) }""",
    "sparse": "g (float[5] x) => (int64[1, K] y) { r = Relu(x) [find] y = NonZero(r) }",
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
