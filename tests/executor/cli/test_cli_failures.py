"""Every command that takes a file, given bad ones: one message that names the cause, and old outputs left whole."""

import json
from pathlib import Path

import numpy as np
import onnx
import pytest
from gl_application import parse
from PIL import Image

from texelrt.cli.main import main

LINES = {
    "run": "run MODEL -o out.npy -i INPUT",
    "export": "export MODEL -o bundle",
    "inspect": "inspect MODEL --shaders shaders -i INPUT",
    "verify": "verify MODEL -i INPUT",
    "bench": "bench MODEL --runs 1 -i INPUT",
    "profile": "profile MODEL --runs 1 --trace trace.json -i INPUT",
    "tune": "tune MODEL -i INPUT",
}
DENOISE = "denoise picture.png -o out.png --weights "
OLD_OUTPUTS = ("out.npy", "out.png", "trace.json", "tuning.json", "bundle/model.json", "bundle/weights.bin")
MODELS = {
    "good ünï.ONNX": "(float[2, 3] x) => (float[2, 3] y) { y = Add(x, x) }",
    "unknown.onnx": "(float[2, 3] x) => (float[2, 3] y) { y = NoSuchThing(x) }",
    "invalid.onnx": "(float[2, 3] x) => (float[] y) { y = MatMul(x, x) }",
    "huge.onnx": "(float[2, 3] x) => (float[] y) <int64[3] s = {1000000000000, 2, 3}> { y = Expand(x, s) }",
}
GOOD = next(iter(MODELS))


@pytest.fixture
def command(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("TEXELRT_TUNING_FILE", "tuning.json")
    for name, graph in MODELS.items():
        onnx.save(parse(graph), name, "protobuf")
    np.save("x.npy", np.ones((2, 3), ">f8", order="F")), np.save("wrong.npy", np.ones(5))
    Image.new("RGB", (16, 16)).save("picture.png")
    Path("empty").touch(), Path("folder").mkdir(), Path("bundle").mkdir()
    Path("page").write_text("<!DOCTYPE html><html></html>")

    def run(line, model=GOOD, given="x.npy"):
        status = main([{"MODEL": model, "INPUT": given}.get(word, word) for word in line.split()])
        return status, *capsys.readouterr()

    return run


def assert_fails_cleanly(command, cause, *arguments):
    for name in OLD_OUTPUTS:
        Path(name).write_text('{"format": 1, "plans": [], "shaders": []}')  # as much of a bundle as export looks for
    before = {path: path.read_bytes() for path in Path().rglob("*") if path.is_file()}
    status, _, errors = command(*arguments)
    assert status == 1 and errors.count("texelrt: error:") == 1, errors
    assert cause in errors and "a fault in texelrt" not in errors
    assert {path: path.read_bytes() for path in Path().rglob("*") if path.is_file()} == before


@pytest.mark.parametrize("name", LINES)
def test_bad_models_and_inputs(command, name):
    causes = {"absent": "absent", "empty": "empty", "folder": "folder", "page": "HTML"}
    for model, cause in {
        **causes,
        "unknown.onnx": "NoSuchThing",
        "invalid.onnx": "MatMul",
        "huge.onnx": "limit",
    }.items():
        if (name, model) != ("inspect", "unknown.onnx"):  # to list what is unsupported is its job
            assert_fails_cleanly(command, cause, LINES[name], model)
    for given, cause in {**causes, "page": "page", "wrong.npy": "shape"}.items() if "INPUT" in LINES[name] else ():
        assert_fails_cleanly(command, cause, LINES[name], GOOD, given)


@pytest.mark.parametrize("file", ["absent", "empty", "folder", "page"])
def test_bad_weights_and_bundles(command, file):
    assert_fails_cleanly(command, file, DENOISE + file)
    assert_fails_cleanly(command, file, f"serve {file} --port 0")


@pytest.mark.parametrize("name", [name for name in LINES if name != "export"])
def test_json_is_all_that_a_report_prints(command, name):
    status, printed, errors = command(f"{LINES[name]} --json")
    assert status == 0, errors
    assert isinstance(json.loads(printed), dict)
