"""Choosing a backend, what a page then downloads, and the stored bundle of format 2."""

import json
import shutil
from pathlib import Path
from urllib.parse import urlsplit

import numpy as np
import onnx
import pytest
from chromium import BACKENDS, decode, encode
from harness import assert_same, node_model, normal, reference

FORMAT_2 = Path(__file__).with_name("format2")
MODEL, FEEDS = node_model("Add", [normal(70), normal(70, seed=1)], constant=[1])
FILES = {
    "webgl2": {"texelrt.js", "model.json", "texelrt-webgl2.js", "webgl2.json", "weights.bin"},
    "webgpu": {"texelrt.js", "model.json", "texelrt-webgpu.js", "webgpu.json", "weights-webgpu.bin"},
}
NO_WEBGPU = "delete Navigator.prototype.gpu;"
NO_DEVICE = "GPUAdapter.prototype.requestDevice = () => Promise.reject(new DOMException('no', 'OperationError'));"


@pytest.fixture(scope="module")
def backend():
    return "webgpu"


@pytest.fixture(scope="module")
def both(browser):
    return Path(browser.export(MODEL)).parent.name


@pytest.fixture(scope="module")
def plain(browser):
    return Path(browser.export(MODEL, webgpu=False)).parent.name


def visit(browser, player, bundle, options="{}", before=""):
    """In a new page: the backend that ran or the error, and the files that were asked for."""
    with browser.chromium.new_page() as page:
        page.goto(browser.url + "blank.html")
        asked = []
        page.on("request", lambda request: asked.append(Path(urlsplit(request.url).path).name))
        found = page.evaluate(
            f"""async (values) => {{
              {before}
              const {{ load }} = await import("./{player}/texelrt.js");
              return load("{bundle}/model.json", {options}).then(async (model) => {{
                const {{ out0 }} = await model.run({{ in0: {{ dims: [70], data: new Float32Array(values) }} }});
                return [model.backend, [...out0.data]];
              }}, (error) => [`${{error.kind}}: ${{error.message}}`]);
            }}""",
            FEEDS["in0"].tolist(),
        )
    if len(found) > 1:
        assert_same(np.float32(found[1]), reference(MODEL, FEEDS)[0])
    return found[0], set(asked)


@pytest.mark.parametrize(
    ("options", "before", "expected"),
    [
        ("{}", "", "webgpu"),
        ("{ backend: 'webgl2' }", "", "webgl2"),
        ("{ gl: new OffscreenCanvas(1, 1).getContext('webgl2') }", "", "webgl2"),
        ("{ backend: 'auto' }", NO_WEBGPU, "webgl2"),
    ],
)
def test_a_page_downloads_only_the_backend_that_runs(browser, both, options, before, expected):
    assert visit(browser, both, both, options, before) == (expected, FILES[expected])


def test_auto_falls_back_where_webgpu_gives_no_device(browser, both):
    found, asked = visit(browser, both, both, before=NO_DEVICE)
    assert found == "webgl2" and "weights-webgpu.bin" not in asked


def test_players_and_bundles_with_and_without_webgpu_mix(browser, both, plain):
    assert visit(browser, plain, plain) == ("webgl2", {"texelrt.js", "model.json", "weights.bin"})
    assert visit(browser, plain, both)[0] == visit(browser, both, plain)[0] == "webgl2"


def test_a_backend_that_cannot_be_had_is_an_error(browser, both, plain):
    wanted = "{ backend: 'webgpu' }"
    assert visit(browser, both, both, wanted, NO_WEBGPU)[0].startswith("device: this browser has no WebGPU")
    messages = browser.script(
        """return Promise.all([load(plain), load(both, { backend: "wasm" }), load(both, { gl: newContext() }),
          load(both, { device: 1 })].map(failure));""",
        plain=f"{plain}/model.json",
        both=f"{both}/model.json",
    )
    expected = ["has no plans for webgpu; export it with --webgpu", 'not "wasm"', "takes no gl", "must be a GPUDevice"]
    for message, part in zip(messages, expected, strict=True):
        assert message.endswith(part)


@pytest.mark.parametrize("file", ["webgpu.json", "weights-webgpu.bin"])
def test_each_of_a_backends_files_is_checked(browser, both, tmp_path, file):
    path = shutil.copytree(browser.folder / both, browser.folder / tmp_path.name) / file
    path.write_bytes(path.read_bytes()[::-1])
    found = browser.script("return failure(load(url))", url=f"{tmp_path.name}/model.json")
    assert found.startswith("bundle: ") and f"{file}?" in found and "is damaged" in found


@pytest.mark.parametrize("chosen", BACKENDS)
def test_a_bundle_of_format_2_still_plays(browser, chosen):
    """The fixture has ranges, a table, a branch, a loop, checks and faults. It is never exported again."""
    shutil.copytree(FORMAT_2, browser.folder / "format2", dirs_exist_ok=True)
    assert json.loads((FORMAT_2 / "model.json").read_text())["format"] == 2
    model = onnx.parser.parse_model((FORMAT_2 / "model.onnxtxt").read_text())

    def feeds(size, most, index):
        return {"x": 40 * normal(size), "most": np.array(most), "index": np.array([index])}

    valid = [feeds(4, 9, 1), feeds(12, 2, 0), feeds(7, 0, -2)]
    runs, messages = browser.script(
        """const model = await load("format2/model.json", { backend: chosen });
        const runs = await Promise.all(valid.map((each) => model.run(decode(each))));
        const messages = await Promise.all(invalid.map((each) => failure(model.run(decode(each)))));
        model.dispose();
        return [runs.map(encode), messages];""",
        chosen=chosen,
        valid=list(map(encode, valid)),
        invalid=list(map(encode, [feeds(13, 1, 0), feeds(5, 1, 9), feeds(5, 1, 3)])),
    )
    for outputs, each in zip(map(decode, runs), valid, strict=True):
        assert_same(list(outputs.values()), reference(model, each))
    for message, part in zip(messages, ["n=4..12", '"index" holds 9', "axis of size 5"], strict=True):
        assert message.startswith("input: ") and part in message
