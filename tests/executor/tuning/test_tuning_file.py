"""The tuning file: its format, which every later release must read, and what sessions do with it."""

import json
import os
from functools import partial
from pathlib import Path

import numpy as np
import pytest
from harness import assert_same, graph_model, normal, reference
from onnx import helper

from texelrt import InputError, devices
from texelrt.compiler import tuning_file
from texelrt.compiler.tuning_file import Setting
from texelrt.glsl.kernels.compute import selection
from texelrt.glsl.kernels.product import ConvProduct, MatrixProduct
from texelrt.glsl.kernels.window import Window
from texelrt.glsl.target import Target
from texelrt.tuning.profiling import TimedSession

FORMAT_1 = Path(__file__).with_name("format1.json").read_text(encoding="utf-8")
FEEDS = {"x": normal(1, 4, 6, 6)}
MODEL = graph_model(
    [
        helper.make_node("Conv", ["x", "filters"], ["image"]),
        helper.make_node("Reshape", ["image", "shape"], ["flat"]),
        helper.make_node("MatMul", ["flat", "weights"], ["y"]),
    ],
    FEEDS,
    ["y"],
    {"filters": normal(4, 4, 3, 3) / 6, "shape": np.array([1, 64]), "weights": normal(64, 24) / 8},
)


@pytest.fixture
def path(tmp_path, monkeypatch):
    monkeypatch.setenv("TEXELRT_TUNING_FILE", str(tmp_path / "tuning.json"))
    return tmp_path / "tuning.json"


def for_this_device(text):
    return text.replace('"Example GPU"', json.dumps(devices()[0].name))


def kernels(precision="fp32"):
    with TimedSession(MODEL, backend="fragment", device=0, precision=precision) as session:
        assert_same(session.run(None, FEEDS), reference(MODEL, FEEDS), atol=1e-5 if precision == "fp32" else 1e-2)
        return [step.kernel.name for step in session.time_passes(FEEDS) if step.kernel.problem]


def test_sessions_use_a_file_of_format_1(path):
    path.write_text(for_this_device(FORMAT_1))
    assert kernels() == ["column 4/1", "mipmap 2"]
    assert kernels("fp16")[1] == "tile 1x1/4"


@pytest.mark.parametrize("precision", ["fp32", "fp16"])
def test_every_compute_kernel_that_the_first_release_could_store_is_still_chosen(precision):
    stored = json.loads(Path(__file__).with_name("format1_compute_choices.json").read_text(encoding="utf-8"))[precision]
    target = Target("compute", shared_bytes=49152, half=precision == "fp16", half_arithmetic=True)
    image = ConvProduct((1, 64, 32, 32), 64, 1, Window((3, 3), (1, 1), (1, 1), (1, 1), (32, 32)))
    products = {each.problem: each for each in (image, MatrixProduct((37, 150), (150, 70)))}
    for problem, choices in stored.items():
        offered = partial(selection.candidates, products[problem], target, True)
        for choice in choices:
            assert repr(tuning_file.chooser_of({problem: choice})(problem, offered, None)) == choice


def test_format_1_is_what_is_written(path):
    for entry in reversed(json.loads(FORMAT_1)["entries"]):
        for problem, choice in reversed(entry.pop("choices").items()):
            tuning_file.store(path, Setting(**entry), {problem: choice})
    assert path.read_text() == FORMAT_1 and os.listdir(path.parent) == [path.name]


def test_other_devices_and_choices_that_are_no_candidates_leave_the_defaults(path, caplog):
    defaults = kernels()
    path.write_text(FORMAT_1)
    assert kernels() == defaults
    path.write_text(for_this_device(FORMAT_1).replace("levels=2", "levels=20").replace("Column", "Pillar"))
    assert kernels() == defaults
    assert "tuning" not in caplog.text


def test_storing_replaces_and_removes_only_what_it_names(path):
    path.write_text(FORMAT_1)
    tuning_file.store(path, Setting("Example GPU", "fragment", "fp32"), {"matmul 1x1x64x24": None, "new": "Choice()"})
    half, full = json.loads(path.read_text())["entries"]
    assert half == json.loads(FORMAT_1)["entries"][0]
    assert [problem.split()[0] for problem in full["choices"]] == ["conv", "new"]


UNREADABLE = {
    "empty": b"",
    "cut short": FORMAT_1[:200].encode(),
    "binary": bytes(range(256)),
    "deep": b"[" * 100_000,
    "foreign": b'{"version": 1, "entries": []}',
    "a list": b"[]",
    "newer": FORMAT_1.replace('"version": 1', '"version": 2').encode(),
    "no device": FORMAT_1.replace('"device"', '"name"').encode(),
    "not text": FORMAT_1.replace('"Mipmap(levels=2)"', "[2]").encode(),
}


@pytest.mark.parametrize("contents", UNREADABLE.values(), ids=UNREADABLE)
def test_an_unreadable_file_is_ignored_with_one_warning_and_never_lost(path, caplog, contents):
    path.write_bytes(contents)
    assert [tuning_file.stored_chooser("Example GPU", Target()) for _ in range(2)] == [None, None]
    (record,) = caplog.records
    assert record.levelname == "WARNING" and f"{path} is ignored" in record.message
    tuning_file.store(path, Setting("Example GPU", "fragment", "fp32"), {"problem": "1"})
    assert tuning_file.stored_chooser("Example GPU", Target())("problem", lambda: [0, 1], 0) == 1
    assert path.with_name("tuning.json.bak").read_bytes() == contents


def test_a_folder_in_its_place_stops_tuning_but_no_session(path, caplog):
    path.mkdir()
    assert len(kernels()) == 2 and "is ignored" in caplog.text
    with pytest.raises(InputError, match="not a regular file"):
        tuning_file.store(path, Setting("Example GPU", "fragment", "fp32"), {})


def test_the_file_is_in_the_users_cache_folder(tmp_path, monkeypatch):
    assert not tuning_file.location().exists()  # as conftest.py has it
    monkeypatch.delenv("TEXELRT_TUNING_FILE")
    monkeypatch.setattr("sys.platform", "linux")
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path))
    assert tuning_file.location() == tmp_path / "texelrt" / "tuning.json"
