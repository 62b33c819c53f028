"""Exporting for WebGPU: what it needs, and what it keeps for the next time."""

import json

import pytest
from harness import node_model, normal

import texelrt
from texelrt.web.wgsl import slang

SOFTMAX = node_model("Softmax", [normal(5, 300)])[0]


def shaders_of(model, folder):
    texelrt.export(model, folder, webgpu=True)
    return json.loads((folder / "webgpu.json").read_bytes())["shaders"]


def remove_slang(monkeypatch):
    monkeypatch.setattr(slang, "find_spec", lambda name: None)
    monkeypatch.setattr(slang, "_open", slang._open.__wrapped__)


def test_only_webgpu_needs_the_extra(tmp_path, monkeypatch):
    remove_slang(monkeypatch)
    with pytest.raises(texelrt.UnsupportedError, match=r"pip install \".\[webgpu\]\""):
        shaders_of(SOFTMAX, tmp_path / "both")
    assert not (tmp_path / "both").exists()
    assert texelrt.export(SOFTMAX, tmp_path / "webgl2").exists()


def test_cached_translations_need_no_compiler(tmp_path, monkeypatch):
    monkeypatch.setenv("TEXELRT_SHADER_CACHE", str(tmp_path / "cache"))
    first = shaders_of(SOFTMAX, tmp_path / "first")
    remove_slang(monkeypatch)
    assert shaders_of(SOFTMAX, tmp_path / "second") == first
    with pytest.raises(texelrt.UnsupportedError, match="needs the extra"):
        shaders_of(node_model("Softmax", [normal(5, 304)])[0], tmp_path / "other")


def test_a_damaged_translation_is_made_again(tmp_path, monkeypatch):
    monkeypatch.setenv("TEXELRT_SHADER_CACHE", str(tmp_path / "cache"))
    first = shaders_of(SOFTMAX, tmp_path / "first")
    (path,) = (tmp_path / "cache").iterdir()
    path.write_bytes(path.read_bytes().replace(b"max(", b"min("))
    assert shaders_of(SOFTMAX, tmp_path / "second") == first


def test_tests_of_padding_do_not_branch(tmp_path):
    inputs = [normal(1, 8, 12, 12), normal(8, 1, 3, 3)]
    model, _ = node_model("Conv", inputs, group=8, strides=[2, 2], pads=[1, 1, 1, 1])
    text = "".join(shaders_of(model, tmp_path))
    assert ") & (" in text and "&&" not in text and "||" not in text


def test_what_slang_refuses_is_an_error_with_its_reason():
    with pytest.raises(texelrt.UnsupportedError, match=r"(?s)did not translate.*no_such_function"):
        slang.to_wgsl('[shader("compute")] [numthreads(1, 1, 1)] void main() { no_such_function(); }')
