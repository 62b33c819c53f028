"""The commands, from arguments to output."""

import json
import subprocess
import sys

import numpy as np
import onnx
import pytest
from PIL import Image

from texelrt.cli import devices
from texelrt.cli.main import main
from texelrt.models import fashion


@pytest.fixture
def command(capsys, tmp_path, monkeypatch):
    """Runs in a folder that holds double.onnx and x.npy, and gives the status, output and error text."""
    monkeypatch.chdir(tmp_path)
    text = '<ir_version: 9, opset_import: ["" : 18]> g (float[N, 3] x) => (float[N, 3] y) { y = Add(x, x) }'
    onnx.save(onnx.parser.parse_model(text), "double.onnx")
    np.save("x.npy", [[1.0, 3.0, 2.0]])
    return lambda line: (main(line.split()), *capsys.readouterr())


@pytest.mark.parametrize("backend", ["fragment", "compute"])
def test_demo(command, backend):
    status, output, _ = command(f"demo --json --backend {backend}")
    report = json.loads(output)
    assert (status, report["backend"]) == (0, backend)
    assert report["correct"] >= 8


def test_demo_prints_predictions_device_and_time(command):
    _, output, _ = command("demo")
    assert all(text in output for text in ("Ankle boot", "of 10 correct", "device:", " ms"))


def test_devices(command):
    first = json.loads(command("devices --json")[1])[0]
    assert first["index"] == 0
    assert first["name"] in command("devices")[1]


def test_run_writes_arrays_and_ranks_classes(command, tmp_path):
    (tmp_path / "labels.txt").write_text("a\n\x1b[2Jb\nc\n")
    status, output, _ = command("run double.onnx -i x=x.npy -o out.npz --top 1 --labels labels.txt")
    assert status == 0
    assert np.load("out.npz")["y"].tolist() == [[2, 6, 4]]
    assert "\\x1b[2Jb" in output and "\x1b" not in output
    top = json.loads(command("run double.onnx -i x.npy --top 2 --json")[1])["top"]
    assert top == [[{"index": 1, "score": 6}, {"index": 2, "score": 4}]]


def test_run_classifies_a_picture(command, tmp_path):
    images, labels = fashion.samples()
    (tmp_path / "cnn.onnx").write_bytes(fashion.cnn_bytes())
    trouser = images[labels == 1][0, 0]
    Image.fromarray(np.rint(trouser * 255).astype(np.uint8)).resize((56, 56)).convert("RGB").save("p.png")
    assert json.loads(command("run cnn.onnx -i p.png --top 1 --json")[1])["top"][0][0]["index"] == 1


def test_run_writes_a_picture(command):
    text = '<ir_version: 9, opset_import: ["" : 18]> g (float[1, 3, H, W] x) => (float[1, 3, H, W] y) { y = Relu(x) }'
    onnx.save(onnx.parser.parse_model(text), "relu.onnx")
    pixels = np.random.default_rng(0).integers(0, 256, (5, 7, 3), np.uint8)
    Image.fromarray(pixels).save("in.png")
    assert command("run relu.onnx -i in.png -o out.png")[0] == 0
    np.testing.assert_array_equal(Image.open("out.png"), pixels)


@pytest.mark.parametrize(
    ("line", "cause"),
    [
        ("absent.onnx -i x.npy", "absent.onnx"),
        ("x.npy -i x.npy", "not an ONNX model"),
        ("double.onnx", "missing the input 'x'"),
        ("double.onnx -i double.onnx", "not a picture"),
        ("double.onnx -i x.npy --labels old.npz", "3 classes"),
        ("double.onnx -i x.npy --outputs z", "'z'"),
        ("double.onnx -i x.npy --device 99", "99"),
        ("double.onnx -i x.npy -o absent/out.npz", "folder does not exist"),
        ("double.onnx -i x.npy -o out.txt", "must end in"),
    ],
)
def test_a_failed_run_gives_one_message_and_leaves_the_output_file(command, tmp_path, line, cause):
    (tmp_path / "old.npz").write_bytes(b"old")
    status, output, error = command(f"run -o old.npz {line}")
    assert (status, output, error.count("texelrt: error:")) == (1, "", 1)
    assert cause in error
    assert (tmp_path / "old.npz").read_bytes() == b"old"


@pytest.mark.parametrize(("raised", "status"), [(ZeroDivisionError("\x1b"), 1), (KeyboardInterrupt(), 130)])
def test_even_a_fault_gives_no_traceback(command, monkeypatch, raised, status):
    def fail(arguments):
        raise raised

    monkeypatch.delenv("TEXELRT_DEBUG", raising=False)
    monkeypatch.setattr(devices, "list_devices", fail)
    found, _, error = command("devices")
    assert (found, error.count("\n"), "\x1b" in error) == (status, 1, False)


def test_a_usage_error_is_one_line():
    result = subprocess.run([sys.executable, "-m", "texelrt", "run", "m", "--top", "0"], capture_output=True, text=True)
    assert (result.returncode, result.stderr.count("\n")) == (2, 1)
    assert "--top" in result.stderr
