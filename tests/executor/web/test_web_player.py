"""The player in Chromium: results, errors, contexts and the Worker."""

import json
import shutil
import sys
from functools import partial
from pathlib import Path
from urllib.parse import urlsplit

import numpy as np
import onnx
import pytest
from chromium import decode, encode
from harness import assert_same, graph_model, node_model, normal, reference
from onnx.helper import make_node

import texelrt
from texelrt.glsl.target import Target
from texelrt.models import fashion

FORMAT_1 = Path(__file__).with_name("format1")
IMAGES = fashion.samples().images


def assert_outputs(outputs, model, feeds, **tolerance):
    assert_same(list(outputs.values()), reference(model, feeds), **tolerance)


@pytest.fixture(scope="module")
def small(browser):
    """A bundle with weights and several render targets, its feeds, and its output."""
    model, feeds = node_model("Conv", [normal(1, 8, 9, 9), normal(16, 8, 3, 3) / 8], constant=[1])
    return browser.export(model), encode(feeds), reference(model, feeds)[0]


@pytest.mark.parametrize("read", [fashion.cnn_bytes, fashion.mlp_bytes])
def test_fashion_models_match_for_each_set_of_shapes(browser, read):
    model = onnx.load_from_string(read())
    url = browser.export(model, shapes=[{"image": (1, 1, 28, 28)}, {"image": (10, 1, 28, 28)}])
    feeds = [{"image": IMAGES[:1]}, {"image": IMAGES}, {"image": IMAGES[7:8]}]
    for outputs, each in zip(browser.run(url, *feeds), feeds, strict=True):
        assert_outputs(outputs, model, each)


@pytest.mark.parametrize(
    ("options", "tolerance"),
    [
        ({"draw_buffers": 1}, 1e-5),
        ({"draw_buffers": 8}, 1e-5),
        ({"texture_size": 64, "samplers": 8}, 1e-5),
        ({"precision": "fp16"}, 1e-2),
    ],
)
def test_limits_and_precision(browser, options, tolerance):
    """With the smallest textures, the input and the output are each in two pieces."""
    nodes = [make_node("Conv", ["x", "w"], ["h"], pads=[1] * 4), make_node("Conv", ["h", "w"], ["y"], pads=[1] * 4)]
    feeds = {"x": normal(1, 8, 47, 49)}
    model = graph_model(nodes, feeds, ["y"], {"w": normal(8, 8, 3, 3) / 9})
    assert_outputs(browser.run(browser.export(model, **options), feeds)[0], model, feeds, atol=tolerance)


def test_a_long_pass_is_drawn_in_flushed_parts(browser, monkeypatch):
    model, feeds = node_model("Conv", [normal(1, 8, 40, 41), normal(16, 8, 3, 3) / 8], constant=[1])
    exporting = sys.modules[texelrt.export.__module__]
    monkeypatch.setattr(exporting, "Target", partial(Target, longest_work=300_000))
    url = browser.export(model)
    steps = json.loads((browser.folder / url).read_text())["backends"]["webgl2"]["plans"][0][0]["steps"]
    outputs, calls = browser.script(
        """
        const calls = [], context = WebGL2RenderingContext.prototype, { viewport, flush } = context;
        context.viewport = function (...box) { calls.push(box[3]); viewport.apply(this, box); };
        context.flush = function () { calls.push(0); flush.call(this); };
        try { return [(await runAll(url, [feeds]))[0], calls]; }
        finally { Object.assign(context, { viewport, flush }); }
        """,
        url=url,
        feeds=encode(feeds),
    )
    assert_outputs(decode(outputs), model, feeds)
    longest = max(steps, key=lambda step: step.get("parts", 1))
    height = longest["size"][1]
    rows = -(-height // longest["parts"])
    flushed_parts = [call for first in range(0, height, rows) for call in (min(rows, height - first), 0)]
    assert len(flushed_parts) >= 6
    assert any(calls[at : at + len(flushed_parts)] == flushed_parts for at in range(len(calls)))


def test_every_type_comes_back_as_it_went_in(browser):
    feeds = {"bool": np.array([True, False]), "empty": np.zeros((2, 0), np.float32), "scalar": np.array(2.5)}
    for name in ("int8", "uint8", "int16", "uint16", "int32", "uint32"):
        feeds[name] = np.array([np.iinfo(name).min, 1, np.iinfo(name).max], name)
    feeds |= {"int64": np.array([-(2**31), 2**24 + 1, 2**31 - 1]), "uint64": np.array([0, 2**32 - 1], np.uint64)}
    feeds["float32"] = np.array([np.nan, -np.inf, 1e-30, 3e38, -1], np.float32)
    constants = {"fixed": np.arange(70).reshape(7, 10)}
    nodes = [make_node("Identity", [name], [f"{name} again"]) for name in (*feeds, *constants)]
    model = graph_model(nodes, feeds, [node.output[0] for node in nodes], constants)
    (outputs,) = browser.run(browser.export(model), feeds)
    assert_same(list(outputs.values()), [*feeds.values(), *constants.values()], rtol=0, atol=0)


def test_values_out_of_range_are_errors_that_name_the_node(browser):
    nodes = [
        make_node("Gather", ["table", "direct"], ["a"], "first"),
        make_node("Mul", ["computed", "computed"], ["square"], "squaring"),
        make_node("Gather", ["table", "square"], ["b"], "second"),
    ]
    valid = {"direct": np.array([-5]), "computed": np.array([2])}
    url = browser.export(graph_model(nodes, valid, ["a", "b"], {"table": np.arange(5, dtype=np.float32)}))
    changes = [{"direct": 5}, {"computed": 3}, {"computed": 2**16}, {"computed": 2**32}]
    *messages, values = browser.script(
        """const model = await load(url), seen = [];
        for (const each of faulty) seen.push(await failure(model.run(decode(each))));
        const { a, b } = await model.run(decode(valid));
        return [...seen, [...a.data, ...b.data]];""",
        url=url,
        valid=encode(valid),
        faulty=[encode(valid | {name: np.array([value]) for name, value in each.items()}) for each in changes],
    )
    assert messages[0].startswith("input: Gather node 'first'") and messages[0].endswith('"direct" holds 5')
    assert messages[1].startswith("input: Gather node 'second'")
    assert messages[2].startswith("input: Mul node 'squaring'") and "32 bits" in messages[2]
    assert "32 bits" in messages[3] and messages[3].endswith(f'"computed" holds {2**32}')
    assert values == [0, 4]


def test_random_numbers_differ_from_run_to_run(browser):
    model, feeds = node_model("RandomUniformLike", [normal(1000)])
    first, second = (outputs["out0"] for outputs in browser.run(browser.export(model), feeds, feeds))
    assert (first != second).mean() > 0.99
    assert abs(first.mean() - 0.5) < 0.06 and first.min() >= 0 and first.max() < 1


def test_wrong_feeds_are_clear_errors(browser, small):
    messages = browser.script(
        """const model = await load(url), { in0 } = decode(feeds);
        const seen = await Promise.all([
          model.run({}),
          model.run({ in0, other: in0 }),
          model.run({ in0: in0.data }),
          model.run({ in0: { ...in0, dims: [1, 9, 8, 9] } }),
          model.run({ in0: { ...in0, data: in0.data.subarray(1) } }),
          model.run({ in0: { ...in0, data: new Int32Array(in0.data.length) } }),
          model.run({ in0: new ImageData(9, 9) }),
          model.run({ in0 }, { into: { other: "texture" } }),
          model.run({ in0 }, { into: { out0: "canvas" } }),
        ].map(failure));
        const interrupted = failure(model.run({ in0 }));
        model.dispose();
        model.dispose();
        return [...seen, await interrupted, await failure(model.run({ in0 }))];""",
        url=small[0],
        feeds=small[1],
    )
    assert [message.removeprefix("input: ") for message in messages] == [
        'the input "in0" is missing',
        'the model has no input "other"; its inputs are ["in0"]',
        'the input "in0" must be { data, dims }, a picture or { image }',
        'wrong shape: the model was given "in0" [1,9,8,9], but was exported for "in0" [1,8,9,9]',
        'the input "in0" has 647 values, not the 648 of its dims',
        'the input "in0" takes Float32Array data (float32), not Int32Array',
        'the input "in0" is [1,8,9,9], not a picture of 1, 3 or 4 channels',
        'the model has no output "other"',
        """the output "out0" can go into "gpu", "texture", a texture, a 2D canvas or the model's canvas""",
        "the model has been disposed of",
        "the model has been disposed of",
    ]


def flipped_bit(data):
    return data[:99] + bytes([data[99] ^ 1]) + data[100:]


def changed(**fields):
    return lambda data: json.dumps(json.loads(data) | fields).encode()


def changed_plans(**fields):
    def damage(data):
        return changed(backends={"webgl2": json.loads(data)["backends"]["webgl2"] | fields})(data)

    return damage


def needing(**limits):
    return changed_plans(needs={"textureSize": 64, "samplers": 8, "drawBuffers": 4} | limits)


@pytest.mark.parametrize(
    ("file", "damage", "kind", "message"),
    [
        ("weights.bin", lambda data: data[:100], "bundle", "is truncated: it has 100 of"),
        ("weights.bin", lambda data: data + b"\0", "bundle", "is longer than"),
        ("weights.bin", flipped_bit, "bundle", "is damaged, or is from another export"),
        ("weights.bin", None, "bundle", "(HTTP 404)"),
        ("model.json", None, "bundle", "model.json (HTTP 404)"),
        ("model.json", lambda data: data[:100], "bundle", "is damaged, or is not a texelrt model.json"),
        ("model.json", changed(format=3), "bundle", "format 3, newer than 2"),
        ("model.json", changed_plans(shaders=["nonsense"], eager=[0]), "device", "a shader did not compile"),
        ("model.json", needing(textureSize=2**20), "device", "needs 1048576 texels on a texture's side"),
        ("model.json", needing(samplers=999), "device", "export it with --samplers"),
        ("model.json", needing(drawBuffers=99), "device", "export it with --draw-buffers"),
    ],
)
def test_a_bundle_that_cannot_load_says_why(browser, small, tmp_path, file, damage, kind, message):
    copy = shutil.copytree((browser.folder / small[0]).parent, browser.folder / tmp_path.name)
    if damage is None:
        (copy / file).unlink()
    else:
        (copy / file).write_bytes(damage((copy / file).read_bytes()))
    found = browser.script("return failure(load(url))", url=f"{copy.name}/model.json")
    assert found.startswith(kind) and message in found


def test_another_exports_weights_are_refused_on_plain_http_too(browser, small, tmp_path):
    """The page's requests are answered from the folder, under a name that is not trusted as loopback is."""
    other = browser.export(node_model("Conv", [normal(1, 8, 9, 9), normal(16, 8, 3, 3, seed=1)], constant=[1])[0])
    mixed = shutil.copytree((browser.folder / small[0]).parent, browser.folder / tmp_path.name)
    shutil.copy((browser.folder / other).with_name("weights.bin"), mixed)
    with browser.chromium.new_page() as page:
        page.route("**/*", lambda route: route.fulfill(path=browser.folder / urlsplit(route.request.url).path[1:]))
        page.goto("http://plain.test/blank.html")
        subtle, whole, refused = page.evaluate(
            """async (urls) => {
              const { load, failure } = await import("./helpers.js");
              return [typeof crypto.subtle, ...await Promise.all(urls.map((url) => failure(load(url))))];
            }""",
            [small[0], f"{mixed.name}/model.json"],
        )
    assert (subtle, whole) == ("undefined", "no error")
    assert refused.startswith("bundle: ") and "is from another export" in refused


def test_damaged_weights_of_format_1_are_refused(browser):
    weights = shutil.copytree(FORMAT_1, browser.folder / "damaged1") / "weights.bin"
    weights.write_bytes(flipped_bit(weights.read_bytes()))
    assert "is damaged" in browser.script("return failure(load('damaged1/model.json'))")


def test_a_missing_extension_is_named(browser, small):
    found = browser.script(
        "return failure(load(url, { gl: Object.assign(newContext(), { getExtension: () => null }) }))", url=small[0]
    )
    assert found == "device: this device lacks the WebGL2 extension EXT_color_buffer_float"


def test_loading_reports_progress_and_can_be_aborted(browser, small):
    events, aborted = browser.script(
        """const events = [], aborted = [await load(url, { signal: AbortSignal.abort() }).catch((e) => e.name)];
        (await load(url, { onProgress: (event) => events.push(event) })).dispose();
        for (const when of ["weights", "shaders"]) {
          const control = new AbortController(), onProgress = ({ stage }) => stage === when && control.abort();
          aborted.push(await load(url, { signal: control.signal, onProgress }).catch((error) => error.name));
        }
        return [events, aborted];""",
        url=small[0],
    )
    last = {event["stage"]: event for event in events}
    assert list(last) == ["weights", "shaders"]
    assert all(event["loaded"] == event["total"] > 0 for event in last.values())
    assert aborted == ["AbortError"] * 3


def test_loading_waits_for_parallel_compiling_without_blocking(browser, small):
    """SwiftShader lacks the extension, so the test plays its part: no link status may be asked for too early."""
    polls, early = browser.script(
        """const gl = newContext(), COMPLETION_STATUS_KHR = 0x91b1, polls = new Map();
        const [extension, parameter] = [gl.getExtension.bind(gl), gl.getProgramParameter.bind(gl)];
        let early = 0;
        gl.getExtension = (name) => (name.includes("parallel") ? { COMPLETION_STATUS_KHR } : extension(name));
        gl.getProgramParameter = (program, name) => {
          const seen = polls.get(program) ?? 0;
          if (name === COMPLETION_STATUS_KHR) return polls.set(program, seen + 1) && seen >= 3;
          early += seen <= 3;
          return parameter(program, name);
        };
        (await load(url, { gl })).dispose();
        return [polls.size, early];""",
        url=small[0],
    )
    assert polls > 0 and early == 0


def test_the_page_goes_on_while_a_run_waits(browser, small):
    assert browser.script(
        """const model = await load(url);
        let ticked = false;
        setTimeout(() => (ticked = true));
        await model.run(decode(feeds));
        return ticked;""",
        url=small[0],
        feeds=small[1],
    )


def test_a_shared_context_keeps_its_state_and_is_left_nothing(browser, small):
    url, feeds, expected = small
    outputs, differences, left = browser.script(
        """const gl = newContext(), differences = [], alive = new Set();
        gl.getExtension("EXT_color_buffer_float");
        disturb(gl);
        const before = stateOf(gl);
        const compare = (when) => {
          if (gl.getError()) differences.push(`an error ${when}`);
          stateOf(gl).forEach((value, name) => value === before.get(name) || differences.push(`${name} ${when}`));
        };
        for (const kind of ["Texture", "Framebuffer", "Buffer", "Program", "Shader", "Sampler", "VertexArray"]) {
          const [create, remove] = [gl[`create${kind}`].bind(gl), gl[`delete${kind}`].bind(gl)];
          gl[`create${kind}`] = (...given) => [...alive.add(create(...given))].at(-1);
          gl[`delete${kind}`] = (object) => (alive.delete(object), remove(object));
        }
        const model = await load(url, { gl });
        compare("after loading");
        const running = model.run(decode(feeds));
        compare("during a run");
        const outputs = encode(await running);
        await model.run(decode(feeds), { into: { out0: new OffscreenCanvas(1, 1) } });
        await failure(model.run({ in0: { dims: feeds.in0.dims, data: [] } }));
        compare("after runs");
        model.dispose();
        compare("after disposing");
        return [outputs, differences, alive.size];""",
        url=url,
        feeds=feeds,
    )
    assert differences == [] and left == 0
    assert_same(decode(outputs)["out0"], expected)


@pytest.mark.parametrize("shared", [False, True])
@pytest.mark.parametrize("during_a_run", [False, True])
def test_it_recovers_from_a_lost_context(browser, small, shared, during_a_run):
    url, feeds, expected = small
    runs = browser.script(
        """const model = await load(url, shared ? { gl: newContext() } : {}), results = [];
        for (let round = 0; round < 2; round++) {
          const control = model.gl.getExtension("WEBGL_lose_context"), lost = once(model.gl.canvas, "webglcontextlost");
          const running = during ? [model.run(decode(feeds))] : [];
          control.loseContext();
          if (shared) lost.then(() => setTimeout(() => control.restoreContext(), 20));
          if (!during) await (shared ? once(model.gl.canvas, "webglcontextrestored") : lost);
          results.push(...await Promise.all([...running, model.run(decode(feeds)), model.run(decode(feeds))]));
        }
        model.dispose();
        return results.map(encode);""",
        url=url,
        feeds=feeds,
        shared=shared,
        during=during_a_run,
    )
    assert_same([decode(outputs)["out0"] for outputs in runs], [expected] * (6 if during_a_run else 4))


def test_a_shared_context_that_stays_lost_is_an_error(browser, small):
    found = browser.script(
        """const model = await load(url, { gl: newContext() });
        model.gl.getExtension("WEBGL_lose_context").loseContext();
        return failure(model.run(decode(feeds)));""",
        url=small[0],
        feeds=small[1],
    )
    assert found == "device: the WebGL context is lost, and not restored"


def test_it_runs_in_a_worker(browser):
    model, feeds = onnx.load_from_string(fashion.mlp_bytes()), {"image": IMAGES[:1]}
    grey = np.rint(IMAGES[0, 0] * 255).astype(int)
    runs = browser.script(
        """const worker = new Worker("worker.js", { type: "module" });
        worker.postMessage({ url, feeds, bitmap: await createImageBitmap(imageData(pixels)) });
        const { data } = await Promise.race([once(worker, "message"), once(worker, "error")]);
        worker.terminate();
        return data;""",
        url=browser.export(model),
        feeds=encode(feeds),
        pixels=np.dstack([grey, grey, grey, np.full_like(grey, 255)]).tolist(),
    )
    assert isinstance(runs, list) and len(runs) == 2, runs
    for outputs in runs:
        assert_outputs(decode(outputs), model, feeds)


def test_a_bundle_of_format_1_still_plays(browser):
    """The fixture uses every field, and is never exported again. It is in fp16, where small integers are exact."""
    shutil.copytree(FORMAT_1, browser.folder / "format1")
    assert json.loads((FORMAT_1 / "model.json").read_text())["format"] == 1
    model = onnx.parser.parse_model((FORMAT_1 / "model.onnxtxt").read_text())
    floats = {"x": np.rint(3 * normal(1, 4, 6, 6)), "rows": np.rint(3 * normal(5, 1, 4))}
    feeds = [floats | {"index": np.array(index)} for index in ([1, 0], [2, -1, 1])]
    for outputs, each in zip(browser.run("format1/model.json", *feeds), feeds, strict=True):
        noise = outputs.pop("noise")
        assert len(set(noise)) == 3 and noise.min() >= 0 and noise.max() < 1
        assert_same(list(outputs.values()), reference(model, each)[:-1])
    faulty = encode(feeds[0] | {"index": np.array([9, 0])})
    assert "Gather node" in browser.script("return failure(runAll('format1/model.json', [faulty]))", faulty=faulty)


def test_the_largest_float_stays_finite_as_a_literal(browser):
    """Attention masks multiply it by zero. In nine digits it rounds up, and ANGLE reads that as infinity."""
    model, feeds = node_model("Mul", [np.array([0, 1, -0.5], np.float32), np.finfo(np.float32).min], constant=[1])
    assert_outputs(browser.run(browser.export(model), feeds)[0], model, feeds)


def test_nan_and_infinity_pass_through_functions(browser):
    names = ["Exp", "Log", "Sqrt", "Relu", "Sigmoid", "Tanh", "Erf", "Softplus", "Sin"]
    feeds = {"x": np.array([np.nan, np.inf, -np.inf, 0, -1], np.float32)}
    model = graph_model([make_node(name, ["x"], [name]) for name in names], feeds, names)
    assert_outputs(browser.run(browser.export(model), feeds)[0], model, feeds)
