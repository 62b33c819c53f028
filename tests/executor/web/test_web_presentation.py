"""What an export decides that inputs and outputs are, and the options that it refuses."""

import json

import onnx
import pytest
from text_models import text_model

import texelrt
from texelrt.cli.main import main
from texelrt.models import fashion

PHOTO = "float[1,3,16,16] x"


def names(count):
    return [f"class {number}" for number in range(count)]


@pytest.fixture
def presented(tmp_path):
    return lambda model, **options: json.loads(texelrt.export(model, tmp_path, **options).read_text())["presentation"]


@pytest.mark.parametrize(
    ("declared", "kind"),
    [
        ("float[1,3,16,64] x", "picture"),
        ("uint8[1,20,16,3] x", "picture"),
        ("float[1,1,28,28] x", "picture"),
        ("float[1,28,28] x", "picture"),
        ("float[1,1,32,100] image", "picture"),
        ("float[1,1,40,100] x", "values"),
        ("float[10,20,4] x", "values"),
        ("float[1,16,64] x", "values"),
        ("float[1,1,64,64] mel", "values"),
        ("float[1,3,32,64] past_key", "values"),
        ("int64[1,16,16] x", "values"),
        ("float[8,1,28,28] x", "values"),
        ("float[1,3,2,2] x", "values"),
    ],
)
def test_which_inputs_are_pictures(presented, declared, kind):
    name = declared.split()[1]
    assert presented(text_model(declared, f"y = Identity({name})"))["inputs"] == {name: {"kind": kind}}


def test_picture_options_or_show_make_an_unlikely_input_a_picture(presented):
    model = text_model("float[1,1,40,100] x", "y = Relu(x)")
    for options in ({"show": {"x": "picture"}}, {"picture": {"mean": 0.5}}):
        found = presented(model, **options)
        assert found["inputs"]["x"]["kind"] == found["outputs"]["y"]["kind"] == "picture"
    assert presented(text_model(PHOTO, "y = Relu(x)"), show={"x": "values"})["inputs"]["x"]["kind"] == "values"


@pytest.mark.parametrize(
    ("declared", "body", "labels", "expected"),
    [
        ("float[1,6] x", "y = Softmax(x)", 0, {"kind": "probabilities", "axis": 1}),
        ("float[1,6,1,1] x", "s = Softmax<axis=1>(x) y = Flatten(s)", 0, {"kind": "probabilities", "axis": 1}),
        ("float[1,6] x", "e = Exp(x) t = ReduceSum(e) y = Div(e, t)", 6, {"kind": "probabilities", "axis": 1}),
        ("float[1,6] x", "y = LogSoftmax(x)", 0, {"kind": "logits", "axis": 1}),
        ("float[4,6] x", "y = Neg(x)", 6, {"kind": "logits", "axis": 1}),
        ("float[1,6] x", "y = Sigmoid(x)", 6, {"kind": "probabilities", "axis": 1}),
        ("uint8[1,6] x", "y = Identity(x)", 6, {"kind": "scores", "axis": 1}),
        ("float[1,20,6] x", "y = Softmax(x)", 0, {"kind": "probabilities", "axis": 2}),
        ("float[1,6,16,16] x", "y = Neg(x)", 6, {"kind": "logits", "axis": 1}),
        ("float[1,6] x", "y = ArgMax<axis=1>(x)", 6, {"kind": "indices", "classes": 6}),
        ("float[1,6] x", "k = Constant<value_ints=[2]>() v, y = TopK(x, k)", 6, {"kind": "indices", "classes": 6}),
        ("float[1,4] x", "y = Sigmoid(x)", 0, {"kind": "values"}),
        (PHOTO, "y = Flatten(x)", 0, {"kind": "values"}),
        ("float[1,6] x", "n = ReduceL2(x) y = Div(x, n)", 6, {"kind": "values"}),
        (PHOTO, "s = Constant<value_ints=[1,8,96]>() y = Reshape(x, s)", 0, {"kind": "values"}),
        (PHOTO, "y = Tanh(x)", 0, {"kind": "picture", "range": [-1, 1]}),
        (PHOTO, "k = Constant<value_float=255.0>() y = Mul(k, x)", 0, {"kind": "picture", "range": [0, 255]}),
        (PHOTO, "y = Add(x, x)", 3, {"kind": "picture"}),
        (PHOTO, "a = Constant<value_ints=[1]>() y = ReduceSum(x, a)", 0, {"kind": "picture", "stretch": True}),
    ],
)
def test_what_an_output_is_follows_from_the_graph(presented, declared, body, labels, expected):
    found = presented(text_model(declared, body), labels=names(labels))["outputs"]["y"]
    assert found == {"axis": found["axis"]} | expected


def test_names_tell_logits_from_a_box_of_the_same_length(presented):
    model = text_model("float[1,4] x", "logits = Neg(x) box = Sigmoid(x)", outputs=["logits", "box"])
    for labels in (0, 4):
        found = presented(model, labels=names(labels))["outputs"]
        assert (found["logits"]["kind"], found["box"]["kind"]) == ("logits", "values")


def test_a_softmax_is_seen_inside_a_function(presented):
    model = onnx.parser.parse_model("""
        <ir_version: 10, opset_import: ["" : 21, "own" : 1]> g (float[1,6] x) => (float[] y) { y = own.Head(x) }
        <domain: "own", opset_import: ["" : 21]> Head (a) => (b) { b = Softmax(a) }""")
    assert presented(model)["outputs"]["y"]["kind"] == "probabilities"


def test_mean_and_std_are_undone_unless_the_graph_gives_the_range(presented):
    model = text_model(PHOTO, "y = Identity(x) z = Sigmoid(x)", outputs=["y", "z"])
    assert presented(model, picture={"mean": 0.5, "std": 0.5})["outputs"] == {
        "y": {"kind": "picture", "axis": 1, "denormalize": True},
        "z": {"kind": "picture", "axis": 1, "range": [0, 1]},
    }


@pytest.mark.parametrize(
    ("declared", "body", "options", "message"),
    [
        ("float[1,1,28,28] x", "y = Neg(x)", {"picture": {"mean": [1, 2, 3]}}, "mean has 3 numbers.*'x'.*1 channel"),
        ("float[1,1,4,4] x", "y = Neg(x)", {"picture": {"mean": [1, 2, 3]}}, "mean has 3 numbers"),
        (PHOTO, "y = Neg(x)", {"picture": {"mean": 0, "std": [1, 2, 3, 4]}}, "std has 4 numbers.*3 channels"),
        ("float[1,6] x", "y = Softmax(x)", {"labels": names(5)}, "5 labels, but output 'y' has 6 classes"),
        ("float[1,6] x", "y = Softmax(x)", {"labels": names(1)}, "but output 'y' has 6 classes"),
        ("float[5,6] x", "y = Neg(x)", {"labels": names(5)}, "5 labels, but output 'y' has 6 classes"),
        ("float[1,1001] x", "y = ArgMax<axis=1>(x)", {"labels": names(1000)}, "'y' has 1001 classes"),
        ("float[1,6] x", "y = Neg(x)", {"show": {"z": "values"}}, "no 'z' to show"),
        ("float[1,6] x", "y = Neg(x)", {"show": {"y": "boxes"}}, "choose from logits"),
        ("float[1,6] x", "y = Neg(x)", {"show": {"x": "logits"}}, "choose from picture, values"),
        ("float[1,6] x", "y = Neg(x)", {"show": {"x": "picture"}}, "not one picture"),
        ("float x", "y = Neg(x)", {"show": {"y": "logits"}}, "cannot be shown as logits"),
        ("float[1,6] x", "y = Neg(x)", {"show": ["y"]}, "show must map"),
    ],
)
def test_what_does_not_fit_is_refused(tmp_path, declared, body, options, message):
    with pytest.raises(texelrt.InputError, match=message):
        texelrt.export(text_model(declared, body), tmp_path / "out", **options)
    assert not (tmp_path / "out").exists()


@pytest.mark.parametrize(
    ("declared", "body", "options"),
    [
        ("float[1,84,100] x", "y = Neg(x)", {"labels": names(80)}),  # a detector's boxes and scores
        ("float[1,20,12] x", "y = Softmax(x)", {"labels": names(10)}),  # a recogniser adds a blank and a space
        ("float[1,1] x", "y = Sigmoid(x)", {"labels": names(2)}),
        ("float[1,6] x", "y = Softmax(x)", {"labels": names(5), "show": {"y": "values"}}),
        *[(f"float[1,{count}] x", "y = ArgMax<axis=1>(x)", {"labels": names(count)}) for count in (1000, 5003, 70001)],
        (f"{PHOTO}, float[1,1,16,16] mask", "y = Mul(x, mask)", {"picture": {"mean": [1, 2, 3]}}),
    ],
)
def test_options_that_a_program_can_use_are_kept(tmp_path, declared, body, options):
    bundle = json.loads(texelrt.export(text_model(declared, body), tmp_path, **options).read_text())
    assert (bundle.get("labels"), bundle.get("picture")) == (options.get("labels"), options.get("picture"))


def test_the_command_says_what_it_decided_and_takes_overrides(tmp_path, capsys):
    (tmp_path / "model.onnx").write_bytes(fashion.mlp_bytes())
    command = ["export", str(tmp_path / "model.onnx"), "-o", str(tmp_path / "out")]
    assert main(command) == 0
    assert "probabilities as probabilities" in capsys.readouterr().out
    assert main([*command, "--show", "probabilities=values", "--show", "image=values"]) == 0
    printed = capsys.readouterr().out
    assert "probabilities as values" in printed and "image as values" in printed


def test_the_help_warns_against_more_draw_buffers(capsys):
    with pytest.raises(SystemExit):
        main(["export", "--help"])
    assert "iPhones cannot run them" in " ".join(capsys.readouterr().out.split())
