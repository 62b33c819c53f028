"""`texelrt inspect` and `texelrt verify`."""

import json
import sys
from dataclasses import replace
from pathlib import Path

import numpy as np
import onnx
import pytest

from texelrt.cli import dry_run
from texelrt.cli.main import main
from texelrt.ops import registry

HEADER = '<ir_version: 9, opset_import: ["": 18, "custom": 1]>'
MODELS = {
    "net": """g (float[N, 4] x, float[N, 4] r) => (float[N, 4] y, float[N, 4] z) <float[4] b = {1, 2, 3, 4}>
        { a = Add(x, b) [squash] h = Relu(a) s = Add(h, r) y = Softmax(s) z = Add(x, r) }""",
    "odd": "g (float[2] x) => (float[2] y) { [first] a = custom.Alpha(x) [second] y = custom.Beta(a) }",
    "sparse": "g (float[5] x) => (int64[1, K] y) { r = Relu(x) y = NonZero(r) }",
}


@pytest.fixture
def command(capsys, tmp_path, monkeypatch):
    """Runs in a folder that holds `MODELS`, and gives the status, output and error text."""
    monkeypatch.chdir(tmp_path)
    for name, text in MODELS.items():
        onnx.save(onnx.parser.parse_model(HEADER + text), f"{name}.onnx")
    return lambda line: (main(line.split()), *capsys.readouterr())


def test_inspect_lists_inputs_outputs_and_operators(command):
    status, output, _ = command("inspect net.onnx --json")
    report = json.loads(output)
    assert (status, report["unsupported"], report["parameters"]) == (0, [], 4)
    assert report["inputs"][0] == {"name": "x", "type": "tensor(float)", "shape": ["N", 4]}
    assert {each["name"]: each["count"] for each in report["operators"]} == {"Add": 3, "Relu": 1, "Softmax": 1}
    assert all(text in command("inspect net.onnx")[1] for text in ("[N, 4]", "Softmax", "5 nodes"))


def test_inspect_lists_every_unsupported_node(command):
    status, output, _ = command("inspect odd.onnx --shaders glsl")
    assert status == 1
    assert all(text in output for text in ("'first': custom.Alpha", "'second': custom.Beta"))
    assert not Path("glsl").exists()


@pytest.mark.parametrize(("backend", "version"), [("fragment", "#version 300 es"), ("compute", "#version 430")])
def test_inspect_writes_shaders_without_a_device(command, monkeypatch, backend, version):
    monkeypatch.delattr(dry_run, "open_device")
    _, output, _ = command(f"inspect net.onnx --shaders glsl --shape x=7,4 --backend {backend} --json")
    report = json.loads(output)
    assert [each["shape"] for each in report["inputs"] + report["outputs"]] == [[7, 4]] * 4
    assert all(Path(shader["file"]).read_text().startswith(version) for shader in report["shaders"])
    assert any("Relu node 'squash'" in shader["nodes"] for shader in report["shaders"])


def test_inspect_runs_a_model_whose_shapes_depend_on_values(command):
    np.save("x.npy", [1.0, -1.0, 2.0, 0.0, 3.0])
    report = json.loads(command("inspect sparse.onnx -i x.npy --shaders glsl --json")[1])
    assert report["outputs"][0]["shape"] == [1, 3]
    assert report["shaders"]


@pytest.mark.parametrize("name", ["inspect", "verify"])
@pytest.mark.parametrize(
    ("rest", "message"),
    [
        ("absent.onnx", "absent.onnx"),
        ("net.onnx --shape 2,4", "['x', 'r']"),
        ("net.onnx --shape x=2,5", "axis 1 must be 4"),
        ("net.onnx --shape x=2,4 --shape x=3,4", "given twice"),
        ("net.onnx --shape x=99999999999,4", "too large"),
    ],
)
def test_mistakes_give_one_message(command, name, rest, message):
    status, output, error = command(f"{name} {rest}")
    assert (status, output) == (1, "")
    assert message in error


@pytest.mark.parametrize("backend", ["fragment", "compute"])
def test_verify_accepts_a_model_that_matches(command, backend):
    status, output, _ = command(f"verify net.onnx --shape x=3,4 --backend {backend} --json")
    report = json.loads(output)
    assert (status, report["matches"], report["backend"]) == (0, True, backend)


@pytest.mark.parametrize("wrong", [lambda x: x * 1.01, lambda x: x * float("nan")])
def test_verify_names_the_first_node_that_differs(command, monkeypatch, wrong):
    table = registry.operators()
    monkeypatch.setitem(table, ("", "Relu"), [replace(table["", "Relu"][0], function=wrong)])
    status, output, _ = command("verify net.onnx --shape x=3,4")
    assert status == 1
    assert [line.split()[:2] for line in output.splitlines()[1:3]] == [["y", "DIFFERS"], ["z", "matches"]]
    assert "The first to differ is Relu node 'squash', in 'h'" in output


def test_verify_reads_external_data(command):
    model = onnx.load("net.onnx")
    model.graph.initializer[0].CopyFrom(onnx.numpy_helper.from_array(np.ones(4, np.float32), "b"))
    Path("folder").mkdir()
    onnx.save(model, "folder/net.onnx", save_as_external_data=True, location="weights", size_threshold=0)
    assert command("verify folder/net.onnx")[0] == 0


def test_verify_says_what_to_install(command, monkeypatch):
    monkeypatch.setitem(sys.modules, "onnxruntime", None)
    assert "pip install onnxruntime" in command("verify net.onnx")[2]
