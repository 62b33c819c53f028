"""`texelrt.export`, `texelrt export` and `texelrt serve`, without a browser."""

import gzip
import http.client
import json
import re
import signal
import subprocess
import sys

import numpy as np
import onnx
import pytest
from harness import graph_model, node_model, normal
from onnx.helper import make_node

import texelrt
from texelrt.cli.main import main
from texelrt.models import fashion
from texelrt.web.linking import bare_script, player_scripts

FILES = {"model.json", "weights.bin", "texelrt.js", "texelrt.d.ts", "index.html"}
SEQUENCES = onnx.parser.parse_model("""
<ir_version: 10, opset_import: ["" : 21]>
g (float[batch, length] a, float[batch, length] b, float[n] c) => (float[] y, float[] z) { y = Add (a, b) z = Relu (c) }
""")


def exported(model, folder, **options):
    return json.loads(texelrt.export(model, folder, **options).read_text())


def dims(bundle):
    return [{port["name"]: port["dims"] for port in each["inputs"]} for each in bundle["signatures"]]


def webgl2(bundle):
    return bundle["backends"]["webgl2"]


def test_a_page_fetches_at_most_20_kb_of_gzipped_code():
    sizes = {name: len(gzip.compress(script, 6)) for name, script in player_scripts(webgpu=True).items()}
    assert sizes.pop("texelrt.js") + max(sizes.values()) <= 20_000
    assert len(gzip.compress(player_scripts(webgpu=False)["texelrt.js"], 6)) <= 20_000


def test_linking_strips_comments_and_spaces_but_no_literal():
    kept = ['"// a  b"', "'/* c */'", "`d  ${`e ${{f:1}.f} // g`}  h`", "/[/ ]  \\/ '/"]
    source = f"/** one */\n  const all = [{', '.join(kept)}]; // two\n\n  return a / b - -c / 2;"
    assert bare_script(source) == f"\nconst all=[{','.join(kept)}];\nreturn a/ b- -c/ 2;"


def test_webgpu_adds_files_that_a_later_export_takes_away(tmp_path):
    model = node_model("MatMul", [normal(1, 3), normal(3, 40)], constant=[1])[0]
    onnx.save(model, tmp_path / "product.onnx")
    assert main(["export", str(tmp_path / "product.onnx"), "-o", str(tmp_path / "out"), "--webgpu"]) == 0
    added = {"webgl2.json", "webgpu.json", "weights-webgpu.bin", "texelrt-webgl2.js", "texelrt-webgpu.js"}
    assert {path.name for path in (tmp_path / "out").iterdir()} == FILES | added
    texelrt.export(model, tmp_path / "out")
    assert {path.name for path in (tmp_path / "out").iterdir()} == FILES


def test_sets_of_shapes_share_the_weights_and_exports_repeat_exactly(tmp_path):
    one = exported(fashion.cnn_bytes(), tmp_path / "one")
    two = exported(fashion.cnn_bytes(), tmp_path / "two", shapes=[{"image": (size, 1, 28, 28)} for size in (1, 8, 1)])
    assert {path.name for path in (tmp_path / "two").iterdir()} == FILES
    assert dims(two) == [{"image": [1, 1, 28, 28]}, {"image": [8, 1, 28, 28]}]
    assert webgl2(two)["weights"] == webgl2(one)["weights"]
    assert webgl2(two)["weights"]["bytes"] == (tmp_path / "two" / "weights.bin").stat().st_size
    assert exported(fashion.cnn_bytes(), tmp_path / "two") == one


def test_fp16_halves_the_weights(tmp_path):
    full, half = (webgl2(exported(fashion.mlp_bytes(), tmp_path, precision=x))["weights"] for x in ("fp32", "fp16"))
    assert half["bytes"] < 0.51 * full["bytes"] and half["url"] != full["url"]


@pytest.mark.parametrize("limits", [{}, {"texture_size": 256, "samplers": 8, "draw_buffers": 2}, {"draw_buffers": 8}])
def test_the_plan_keeps_to_its_limits_and_to_webgl2s_rules(tmp_path, limits):
    bundle = exported(fashion.cnn_bytes(), tmp_path, shapes=[{"image": (n, 1, 28, 28)} for n in (1, 16)], **limits)
    needs, textures = webgl2(bundle)["needs"], webgl2(bundle)["blocks"]
    assert max(max(texture["size"]) for texture in textures) == needs["textureSize"] <= limits.get("texture_size", 2048)
    assert needs["samplers"] <= limits.get("samplers", 16) and needs["drawBuffers"] <= limits.get("draw_buffers", 4)
    for step in (step for (segment,) in webgl2(bundle)["plans"] for step in segment["steps"]):
        assert len(step["reads"]) <= needs["samplers"] and set(step["reads"]).isdisjoint(step["writes"])
        (size,) = {tuple(textures[index]["size"]) for index in step["writes"]}
        assert np.less_equal(step["size"], size).all()


def test_free_sizes_follow_from_other_inputs_and_the_batch_is_one(tmp_path):
    assert dims(exported(SEQUENCES, tmp_path, shapes={"a": (2, 7), "c": [3]})) == [{"a": [2, 7], "b": [2, 7], "c": [3]}]
    assert dims(exported(SEQUENCES, tmp_path, shapes={"c": [3]}, outputs=["z"])) == [{"c": [3]}]


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"shapes": None}, "as in --shape a=1,N"),
        ({"shapes": {"d": [1]}}, "a shape is given for 'd'"),
        ({"shapes": {"a": [1, -2]}}, "whole numbers"),
        ({"shapes": [1, 2]}, "shapes must map"),
        ({"shapes": {"a": [1, 2], "b": [1, 3], "c": [1]}}, r"node 'y'.*its inputs are \[1, 2\], \[1, 3\]"),
        ({"shapes": {"a": [1, 2], "c": [1, 1]}}, "the rank must be 1"),
        ({"shapes": {"a": [10**7, 10**7], "c": [1]}}, "tensor_elements"),
        ({"limits": texelrt.Limits(device_bytes=8)}, "device_bytes allows 8"),
        ({"outputs": ["w"]}, "no value 'w'"),
        ({"outputs": "y"}, "outputs must be a list"),
        ({"precision": "int8"}, "precision must be"),
        ({"samplers": 2}, "samplers must be from 8"),
        ({"picture": {"std": [1, 0, 1]}}, "none zero"),
        ({"picture": {"gamma": 2}}, "not a picture option"),
    ],
)
def test_bad_arguments_are_errors_and_write_nothing(tmp_path, options, message):
    with pytest.raises(texelrt.TexelError, match=message):
        texelrt.export(SEQUENCES, tmp_path / "out", **{"shapes": {"a": [1, 2], "c": [1]}} | options)
    assert not (tmp_path / "out").exists()


@pytest.mark.parametrize(
    "node",
    [
        make_node("NonMaxSuppression", ["boxes", "scores", "most"], ["y"], "last"),
        make_node("NonZero", ["scores"], ["y"], "last"),
        make_node("Reshape", ["scores", "shape"], ["y"], "last"),
        make_node("Unheard", ["scores"], ["y"], "last", domain="elsewhere"),
    ],
    ids=lambda node: node.op_type,
)
def test_a_node_that_cannot_be_exported_is_named_and_can_be_cut_off(tmp_path, node):
    feeds = {"boxes": normal(1, 5, 4), "logits": normal(1, 1, 5), "shape": np.array([5])}
    model = graph_model([make_node("Sigmoid", ["logits"], ["scores"]), node], feeds, ["y"], {"most": np.array([3])})
    with pytest.raises(texelrt.UnsupportedError, match=f"{node.op_type} node 'last'"):
        texelrt.export(model, tmp_path)
    (plan,) = exported(model, tmp_path, outputs=["scores"])["signatures"]
    assert [port["name"] for port in plan["inputs"] + plan["outputs"]] == ["logits", "scores"]


def test_values_that_a_bundle_cannot_carry_are_refused(tmp_path):
    cases = {
        "input 'in0' is tensor.string.": node_model("Identity", [np.array(["a"], object)]),
        "output 'out0' is not a numeric tensor": node_model("SequenceConstruct", [normal(2)]),
        "output 'out0' does not fit the 32 bits": node_model("Identity", [np.array([2**63 - 1])], constant=[0]),
    }
    for message, (model, _) in cases.items():
        with pytest.raises(texelrt.TexelError, match=message):
            texelrt.export(model, tmp_path)


def test_somebody_elses_files_are_not_overwritten(tmp_path):
    (tmp_path / "index.html").write_text("mine")
    with pytest.raises(texelrt.InputError, match=r"index\.html would be overwritten"):
        texelrt.export(fashion.mlp_bytes(), tmp_path)
    assert (tmp_path / "index.html").read_text() == "mine"


def test_the_command_exports_sets_of_shapes(tmp_path, capsys):
    onnx.save(SEQUENCES, tmp_path / "sums.onnx")
    (tmp_path / "labels.txt").write_text("cat\ndog\n")
    command = ["export", str(tmp_path / "sums.onnx"), "-o", str(tmp_path / "out")]
    command += ["--shape", "a=1,2", "--shape", "c=5", "--shape", "a=3,4"]
    assert main([*command, "--labels", str(tmp_path / "labels.txt"), "--mean", "1,2,3", "--crop"]) == 0
    assert "texelrt serve" in capsys.readouterr().out
    bundle = json.loads((tmp_path / "out" / "model.json").read_text())
    assert dims(bundle) == [{"a": [1, 2], "b": [1, 2], "c": [5]}, {"a": [3, 4], "b": [3, 4], "c": [5]}]
    assert (bundle["name"], bundle["labels"]) == ("sums", ["cat", "dog"])
    assert bundle["picture"] == {"mean": [1, 2, 3], "crop": True}
    assert main([*command, "--shape", "c=6", "--shape", "c=7"]) == 1
    assert "'a' needs 1 or 3, not 2" in capsys.readouterr().err


def test_the_command_serves_a_bundle_and_nothing_else(tmp_path, capsys):
    folder = tmp_path / "out"
    assert main(["serve", str(folder)]) == 1 and "has no model.json" in capsys.readouterr().err
    texelrt.export(fashion.mlp_bytes(), folder)
    (tmp_path / "outside.txt").write_text("private")
    (folder / "inner").mkdir()
    command = [sys.executable, "-m", "texelrt", "serve", folder, "--port", "0"]
    with subprocess.Popen(
        command, stdout=subprocess.PIPE, text=True, preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL)
    ) as process:
        try:
            port = re.search(r"http://127\.0\.0\.1:(\d+)/", process.stdout.readline())[1]

            def get(path, **headers):
                connection = http.client.HTTPConnection("127.0.0.1", int(port))
                connection.request("GET", path, headers=headers)
                with connection.getresponse() as response:
                    return response.status, response.getheader("Content-Type"), response.read()

            assert get("/") == (200, "text/html", (folder / "index.html").read_bytes())
            assert get("/texelrt.js")[:2] == (200, "text/javascript")
            assert get("/../outside.txt")[0] == get("/inner/")[0] == 404
            assert get("/model.json", Host="elsewhere.invalid")[0] == 403
            assert main(["serve", str(folder), "--port", port]) == 1 and "try --port 0" in capsys.readouterr().err
        finally:
            process.send_signal(signal.SIGINT)
    assert process.returncode == 0
