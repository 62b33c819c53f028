"""Planning for ranges of sizes, loops and branches, without a browser."""

import json
from math import prod

import onnx
import pytest
from changing_models import decoder, growing, halving, parsed, recogniser

import texelrt
from texelrt.cli.main import main
from texelrt.web import coverage, planning

PAIR = parsed("g (float[n, n] a, float[n] b, float[m] c) => (float[] y, float[] z) { y = Relu (a) z = Add (b, c) }")
HALVES = parsed("""g (float[n] x) => (float[] y) <int64[2] pairs = {-1, 2}> { y = Reshape (x, pairs) }""")
OPERATIONS = {"sum": sum, "product": prod, "min": min, "max": max, "floor": lambda pair: pair[0] // pair[1]}


def exported(model, folder, shapes):
    return json.loads(texelrt.export(model, folder, shapes=shapes).read_text())


def spans(port):
    return [size if not each else "{name}={min}..{max}:{step}".format(**each) for size, each in ranged(port)]


def ranged(port):
    return zip(port["dims"], port.get("ranges") or [None] * len(port["dims"]), strict=True)


def first_segment(plans, sizes):
    """As docs/bundle-format.md has it."""

    def value(size):
        if isinstance(size, int):
            return size
        operation, *operands = plans["formulas"][size[0]]
        return sizes[operands[0]] if operation == "size" else OPERATIONS[operation](list(map(value, operands)))

    def holds(guard):
        found = value(guard["size"])
        return guard.get("min", found) <= found <= guard.get("max", found) and found != guard.get("not")

    return next(each for each in plans["plans"][0] if all(map(holds, each["guards"])))


def test_a_few_plans_take_every_size_and_share_the_weights(tmp_path):
    one = exported(recogniser(), tmp_path, {"x": (2, 3, 8, 64)})["backends"]["webgl2"]
    plans = exported(recogniser(), tmp_path, {"x": ((1, 3), 3, 8, (4, 700))})["backends"]["webgl2"]
    taken = {id(first_segment(plans, [batch, 3, 8, width])) for batch in (1, 2, 3) for width in range(4, 701)}
    assert len(taken) == len(plans["plans"][0]) <= 8
    assert plans["weights"]["bytes"] <= 2 * one["weights"]["bytes"]
    assert any("loop" in segment for segment in plans["plans"][0])
    assert 0 < len(plans["eager"]) < len(plans["shaders"])


def test_what_a_loop_scans_keeps_its_free_size(tmp_path):
    def count(segments):
        return sum(1 + count(each.get("next", [])) for each in segments)

    assert count(exported(halving(), tmp_path, {"x": [(2, 100)]})["backends"]["webgl2"]["plans"][0]) <= 10


def test_named_axes_move_together_but_not_within_one_input(tmp_path):
    (signature,) = exported(PAIR, tmp_path, {"a": ((2, 9), (2, 9)), "c": ["n"]})["signatures"]
    assert list(map(spans, signature["inputs"])) == [["n=2..9:1", "a[1]=2..9:1"], ["n=2..9:1"], ["n=2..9:1"]]


def test_a_declared_sum_of_names_follows_them(tmp_path):
    model = decoder()
    model.graph.input[1].type.tensor_type.shape.dim[1].dim_param = "past + 1"
    (signature,) = exported(model, tmp_path, {"tokens": (1, 1), "cache": (1, (2, 9), 8)})["signatures"]
    assert spans(signature["inputs"][1]) == [1, "past + 1=3..10:1"]


def test_a_size_that_the_model_cannot_take_is_named_and_a_step_avoids_it(tmp_path):
    with pytest.raises(texelrt.InputError, match=r"Reshape node 'y'.*The ranges include 'x' \[\d*[13579]\].*a step"):
        exported(HALVES, tmp_path, {"x": [(2, 40)]})
    (signature,) = exported(HALVES, tmp_path, {"x": [range(2, 41, 2)]})["signatures"]
    assert spans(signature["inputs"][0]) == ["n=2..40:2"]


def test_a_node_that_pins_a_size_is_named(tmp_path, monkeypatch):
    model = parsed("""g (float[n] x) => (float[] y) {
        parts = SplitToSequence (x)
        y = ConcatFromSequence <axis = 0> (parts)
    }""")
    monkeypatch.setattr(planning, "MOST_PLANS", 6)
    assert len(exported(model, tmp_path, {"x": [(2, 7)]})["backends"]["webgl2"]["plans"][0]) == 6
    with pytest.raises(texelrt.LimitError, match=r"more than the 6 plans .*SplitToSequence node 'parts' takes a new"):
        exported(model, tmp_path, {"x": [(2, 8)]})


@pytest.mark.parametrize(
    ("model", "shapes", "message"),
    [
        (HALVES, {"x": [(9, 2)]}, "rising ranges"),
        (HALVES, {"x": [range(9, 2, -1)]}, "rising ranges"),
        (HALVES, {"x": [(1, 2, 3)]}, "rising ranges"),
        (HALVES, {"x": ["m + 1"]}, "no sum of whole numbers and named sizes"),
        (recogniser(), {"x": (1, (3, 4), 8, 8)}, "axis 1 must be 3"),
        (PAIR, {"a": ((1, 3000), (1, 3000)), "c": [1]}, "9,000,000 combinations"),
        (PAIR, {"a": ((2, 9), 1), "c": [(2, 9)]}, "Add node 'z'.*The ranges include"),
    ],
)
def test_ranges_that_cannot_be_served_are_refused(tmp_path, model, shapes, message):
    with pytest.raises(texelrt.TexelError, match=message):
        texelrt.export(model, tmp_path / "out", shapes=shapes)
    assert not (tmp_path / "out").exists()


def test_a_state_that_changes_its_shape_past_the_horizon_is_refused(tmp_path, monkeypatch):
    monkeypatch.setattr(coverage, "HORIZON", 30)
    exported(growing(), tmp_path, {"x": [(28, 30)]})
    with pytest.raises(texelrt.LimitError, match=r"Loop node 'y'.* for more than 30 trips.*include 'x' \[31\]"):
        exported(growing(), tmp_path, {"x": [(28, 31)]})


def test_a_model_that_fails_on_either_branch_is_refused(tmp_path):
    model = parsed("""g (float[3] x, bool c) => (float[] y) <int64[1] two = {2}> {
        y = If (c) <then_branch = a () => (float[] p) { p = Reshape (x, two) },
                    else_branch = b () => (float[] q) { q = Reshape (x, two) }>
    }""")
    with pytest.raises(texelrt.InputError, match="Reshape node"):
        texelrt.export(model, tmp_path)


def test_the_budget_of_memory_holds_at_the_largest_size(tmp_path):
    model = parsed("g (float[n] x) => (float[] y) { y = Relu (x) }")
    limits = texelrt.Limits(device_bytes=int(1.5 * 2 * 4 * 10_000))
    texelrt.export(model, tmp_path, shapes={"x": [(2, 10_000)]}, limits=limits)
    with pytest.raises(texelrt.LimitError, match="device_bytes"):
        texelrt.export(model, tmp_path, shapes={"x": [(2, 20_000)]}, limits=limits)


def test_the_command_takes_ranges_steps_and_sums(tmp_path, capsys):
    onnx.save(decoder(), tmp_path / "decoder.onnx")
    command = ["export", str(tmp_path / "decoder.onnx"), "-o", str(tmp_path / "out"), "--shape", "tokens=1,2..4"]
    assert main([*command, "--shape", "cache=1,8..33:8,8", "--shape", "mask=1,past+length"]) == 0
    (signature,) = json.loads((tmp_path / "out" / "model.json").read_text())["signatures"]
    expected = [[1, "length=2..4:1"], [1, "past + length=10..36:1"], [1, "past=8..32:8", 8]]
    assert list(map(spans, signature["inputs"])) == expected
    for shape, message in (("cache=1,9..2,8", "runs backwards"), ("cache=1,2..9:0,8", "is not a name and a shape")):
        with pytest.raises(SystemExit):
            main([*command, "--shape", shape])
        assert message in capsys.readouterr().err
