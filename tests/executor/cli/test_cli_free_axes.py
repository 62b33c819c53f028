"""What `texelrt inspect` says of a model's open axes."""

import json

import onnx
import pytest
from gl_application import parse

from texelrt.cli import dry_run
from texelrt.cli.main import main
from texelrt.glsl.errors import DeviceError

SCAN = """(float[T, 4] x, float[4] s) => (float[] y) { y = Scan <num_scan_inputs = 1,
    body = step (float[4] old, float[4] item) => (float[4] new) { new = Add(old, item) }> (s, x) }"""
NEEDS_SEVEN = "(float[N, L] x, float[7] b) => (float[] y) { [bias] y = Add(x, b) }"


@pytest.fixture
def inspect(capsys, tmp_path):
    def run(graph, *options):
        onnx.save(parse(graph), tmp_path / "model.onnx")
        assert main(["inspect", str(tmp_path / "model.onnx"), *options]) == 0
        output = capsys.readouterr().out
        return json.loads(output) if "--json" in options else output

    return run


def verdicts(report):
    """For each axis, the node that pins it, or its constraints, or None where nothing is known."""

    def verdict(axis):
        return {each["text"]: each["node"] for each in axis["constraints"]} if axis["free"] else axis["pinned_by"]

    return {axis["name"]: verdict(axis) for axis in report["axes"]}


def test_axes_of_one_name_are_one_free_size_and_need_no_device(inspect, monkeypatch):
    monkeypatch.delattr(dry_run, "open_device")
    graph = "(float[N, L, 4] x, float[N, L, 1] mask) => (float[] y) { m = Mul(x, mask) y = Softmax <axis = 1> (m) }"
    report = inspect(graph, "--json")
    assert verdicts(report) == {"N": {}, "L": {}}
    assert report["axes"][1]["inputs"] == [{"name": "x", "axis": 1}, {"name": "mask", "axis": 1}]
    assert report["inputs"][0]["shape"] == ["N", "L", 4]
    assert [line.split()[::2] for line in inspect(graph).splitlines() if "free" in line] == [
        ["N", "free"],
        ["L", "free"],
    ]


def test_the_node_that_pins_an_axis_is_named(inspect):
    report = inspect(NEEDS_SEVEN, "--shape", "x=1,7", "--json")
    assert verdicts(report) == {"N": {}, "L": "Add node 'bias'"}
    assert [(axis["sample"], axis["free"]) for axis in report["axes"]] == [(2, True), (7, False)]
    assert "pinned by Add node 'bias'" in inspect(NEEDS_SEVEN, "--shape", "x=1,7")


def test_an_axis_that_is_only_constrained_is_free(inspect):
    graph = """(float[L] x, float[512] table) => (float[] y, float[] z)
        <int64[2] rows = {-1, 32}, int64[1] zero = {0}> {
        [fold] y = Reshape(x, rows)  n = Shape(x)  p = Slice(table, zero, n)  [place] z = Add(x, p) }"""
    (constraints,) = verdicts(inspect(graph, "--json")).values()
    assert constraints.keys() >= {"a multiple of 32", "at most 512"}
    assert "a multiple of 32 (Reshape node 'fold')" in inspect(graph)


def test_axes_that_must_agree_are_tied_and_not_pinned(inspect):
    report = inspect("(float[1, A] a, float[1, ?] b) => (float[] y) { [sum] y = Add(a, b) }", "--json")
    assert verdicts(report) == {"A": {"tied to b[1]": "Add node 'sum'"}, "b[1]": {"tied to A": "Add node 'sum'"}}


def test_a_batch_that_the_model_takes_only_at_one_does_not_hide_the_other_axes(inspect):
    graph = "(float[N, L] x) => (float[] y) <int64[1] first = {0}> { s = Squeeze(x, first) y = Relu(s) }"
    assert verdicts(inspect(graph, "--json")) == {"N": None, "L": {}}


@pytest.mark.parametrize("graph", [SCAN, "(float[T] x) => (int64[] y) { r = Relu(x) y = NonZero(r) }"])
def test_loops_and_sizes_that_depend_on_values_pin_nothing(inspect, graph):
    assert verdicts(inspect(graph, "--json")) == {"T": {}}


@pytest.mark.parametrize("graph", [NEEDS_SEVEN, "(float[] x) => (float[] y) { y = Relu(x) }"])
def test_a_model_that_takes_no_sample_is_still_described(inspect, graph):
    assert all(text in inspect(graph) for text in ("--shape or -i is needed", "1 nodes"))
    assert "--shape" in inspect(graph, "--json")["axes_unknown"]


def test_a_model_that_must_run_is_described_without_a_device(inspect, monkeypatch):
    def no_device(*_):
        raise DeviceError("no OpenGL here")

    monkeypatch.setattr(dry_run, "open_device", no_device)
    assert inspect(SCAN, "--json")["axes_unknown"] == "no OpenGL here"


def test_fixed_shapes_have_no_axes(inspect):
    assert inspect("(float[3] x) => (float[3] y) { y = Relu(x) }", "--json")["axes"] == []
