"""What only the WebGPU backend has: devices, buffers, textures, canvases and timestamps."""

import gzip
import shutil
from pathlib import Path

import numpy as np
import pytest
from chromium import decode, encode
from harness import assert_same, node_model, reference
from planning_tools import model_of

from texelrt.cli.pictures import PictureOptions, picture_to_tensor
from texelrt.web.linking import BACKEND_FILES, PLAYER_FILE, player_scripts

PIXELS = np.random.default_rng(0).integers(0, 256, (6, 10, 4))
OPAQUE = np.dstack([PIXELS[..., :3], np.full((6, 10), 255)])
TENSOR = (PIXELS[None, ..., :3].transpose(0, 3, 1, 2) / 255).astype(np.float32)
SMALL, FEEDS = model_of("p = ReduceSum<keepdims = 0>(x, axes) y = Softmax<axis = 0>(p)", {"x": (3, 4, 5)}, axes=[1])


@pytest.fixture(scope="module")
def backend():
    return "webgpu"


@pytest.fixture(scope="module", autouse=True)
def webgpu_helpers(browser):
    shutil.copy(Path(__file__).with_name("webgpu-helpers.js"), browser.folder)
    browser.script('Object.assign(globalThis, await import("./webgpu-helpers.js"));')


@pytest.fixture(scope="module")
def small(browser):
    return {"url": browser.export(SMALL, shapes={"x": (3, 4, 5)}), "feeds": encode(FEEDS)}


@pytest.fixture(scope="module")
def picture(browser):
    return identity(browser, TENSOR.shape)


def identity(browser, shape, dtype=np.float32, **options):
    return browser.export(node_model("Identity", [np.zeros(shape, dtype)])[0], **options)


def assert_small(results):
    assert_same(decode(results)["y"], reference(SMALL, FEEDS)[0])


def assert_errors(messages, kind, parts):
    for message, part in zip(messages, parts, strict=True):
        assert message.startswith(f"{kind}: ") and part in message


def test_the_player_is_small():
    scripts = player_scripts(webgpu=True)
    assert sum(len(gzip.compress(scripts[name])) for name in (PLAYER_FILE, BACKEND_FILES["webgpu"])) <= 20_000


def test_a_shared_device_is_left_alive_with_no_errors_and_no_buffers(browser, small):
    results, is_shared, most, left, scope, is_lost = browser.script(
        """const device = await newGpuDevice(), live = liveBuffers(device);
        device.pushErrorScope("validation");
        const model = await load(url, { device, backend: "auto" }), counts = [];
        for (let run = 0; run < 3; run++) counts.push(await model.run(decode(feeds)).then(() => live.size));
        const results = encode(await model.run(decode(feeds)));
        model.dispose();
        const scope = await device.popErrorScope(), lost = await Promise.race([device.lost, false]);
        return [results, model.backend === "webgpu" && model.device === device, counts, live.size, scope, lost];""",
        **small,
    )
    assert_small(results)
    assert is_shared and most[0] == most[-1] > 0 and (left, scope, is_lost) == (0, None, False)


def test_buffers_go_in_and_out(browser, small):
    """Fifteen values fill no whole number of texels, and what follows them in a given buffer is left alone."""
    made, given = browser.script(
        """const model = await load(url), { device } = model, { data, dims } = decode(feeds).x;
        const x = { buffer: bufferOf(device, data), dims }, given = bufferOf(device, new Float32Array(16).fill(7));
        const runs = ["buffer", given].map((y) => model.run({ x }, { into: { y } }));
        device.queue.writeBuffer(x.buffer, 0, new Float32Array(60));
        return Promise.all(runs.map(async (run) => readBuffer(device, (await run).y.buffer)));""",
        **small,
    )
    (expected,) = reference(SMALL, FEEDS)
    assert_same(np.float32(made[:15]).reshape(3, 5), expected)
    assert given == [*made[:15], 7]


def test_unusable_buffers_are_errors_that_spare_other_runs(browser, small):
    messages, results = browser.script(
        """const model = await load(url), { device } = model, { data, dims } = decode(feeds).x;
        const destroyed = bufferOf(device, data), foreign = bufferOf(await newGpuDevice(), data);
        const [short, sealed] = [bufferOf(device, data.slice(0, 14)), device.createBuffer({ size: 240, usage: 128 })];
        destroyed.destroy();
        const bad = [short, sealed, destroyed, foreign];
        const before = bad.map((buffer) => failure(model.run({ x: { buffer, dims } })));
        const good = model.run(decode(feeds));
        const after = [...bad, "nowhere"].map((y) => failure(model.run(decode(feeds), { into: { y } })));
        return [await Promise.all([...before, ...after]), encode(await good)];""",
        **small,
    )
    parts = ["at least 240 bytes", "usage COPY_SRC", "destroyed", "another device"]
    parts += ["at least 60 bytes", "usage COPY_DST", "destroyed", "another device", "can go into"]
    assert_errors(messages, "input", parts)
    assert_small(results)


def test_indices_in_a_buffer_are_checked(browser):
    """The buffer ends within a texel."""
    model, _ = model_of("y = Gather(table, at)", {"at": np.int64([0, 1, 2])}, table=np.float32([5, 6, 7]))
    values, message = browser.script(
        """const model = await load(url);
        const run = (...at) => model.run({ at: { buffer: bufferOf(model.device, Int32Array.from(at)), dims: [3] } });
        return [[...(await run(2, -2, 0)).y.data], await failure(run(0, 3, 0))];""",
        url=browser.export(model, shapes={"at": (3,)}),
    )
    assert values == [7, 6, 5]
    assert message.startswith("input: Gather") and "holds 3" in message


def test_every_kind_of_picture_gives_the_same_tensor(browser, picture):
    results = browser.script(
        """const model = await load(url), data = imageData(pixels), canvas = canvasOf(data), results = {};
        const image = Object.assign(new Image(3, 3), { src: canvas.toDataURL() });
        await image.decode();
        const frame = new VideoFrame(canvas, { timestamp: 0 }), texture = gpuTextureOf(model.device, data);
        const flipped = { image: gpuTextureOf(model.device, imageData(pixels.toReversed())), flipY: true };
        const bitmap = await createImageBitmap(data);
        for (const [kind, in0] of Object.entries({ data, canvas, image, frame, texture, flipped, bitmap })) {
          results[kind] = (await model.run({ in0 })).out0;
        }
        frame.close();
        model.dispose();
        return encode(results);""",
        url=picture,
        pixels=OPAQUE.tolist(),
    )
    assert len(results) == 7
    for kind, tensor in decode(results).items():
        np.testing.assert_allclose(tensor, TENSOR, atol=1e-6, err_msg=kind)


def test_a_playing_video_is_a_picture(browser, picture):
    """Its frames are YUV, with one colour for every four pixels."""
    pixels = np.repeat([[[200, 100, 40, 255]] * 10, [[30, 90, 220, 255]] * 10], [2, 4], axis=0)
    results = browser.script(
        "return encode(await (await load(url)).run({ in0: await videoOf(canvasOf(imageData(pixels))) }))",
        url=picture,
        pixels=pixels.tolist(),
    )
    found = decode(results)["out0"][0].transpose(1, 2, 0)
    np.testing.assert_allclose(found[[0, -1]], pixels[[0, -1], :, :3] / 255, atol=3 / 255)


def test_a_half_transparent_bitmap_has_its_alpha_applied_once(browser, picture):
    pixels = np.broadcast_to([200, 100, 40, 128], (6, 10, 4))
    found = browser.script(
        """const model = await load(url);
        return Promise.all(["premultiply", "none"].map(async (premultiplyAlpha) => {
          const in0 = await createImageBitmap(imageData(pixels), { premultiplyAlpha });
          return [...(await model.run({ in0 })).out0.data];
        }));""",
        url=picture,
        pixels=pixels.tolist(),
    )
    expected = np.repeat(np.array([200, 100, 40]) / 255 * 128 / 255 + 127 / 255, 60)
    np.testing.assert_allclose(found, [expected] * 2, atol=1 / 255)


@pytest.mark.parametrize(
    ("shape", "dtype", "size", "options"),
    [
        ((1, 3, 9, 7), np.float32, (31, 40), {"mean": (0.4, 0.5, 0.6), "std": (0.2, 0.3, 0.4), "bgr": True}),
        ((1, 12, 12, 3), np.float32, (36, 48), {"crop": True, "scale": 255, "mean": (127.5,)}),
        ((1, 1, 20, 17), np.float32, (5, 6), {"background": "black"}),
        ((1, 5, 6, 4), np.uint8, (5, 6), {}),
    ],
)
def test_pictures_are_prepared_as_on_the_command_line(browser, shape, dtype, size, options):
    pixels = np.random.default_rng(0).integers(0, 256, (*size, 4))
    pixels[..., 3] = pixels[..., 3] if 4 in shape or "background" in options else 255
    results = browser.script(
        "return encode(await (await load(url)).run({ in0: imageData(pixels) }))",
        url=identity(browser, shape, dtype, picture=options),
        pixels=pixels.tolist(),
    )
    prepared = PictureOptions(**{"background": "white"} | options)
    expected = picture_to_tensor((pixels / 255).astype(np.float32), shape, np.dtype(dtype), prepared, "it")
    assert_same(decode(results)["out0"], expected, atol=1e-5 * options.get("scale", 1))


def test_outputs_go_to_textures(browser, picture):
    texture, flipped, again = browser.script(
        """const model = await load(url), { device } = model;
        const place = async (out0, flipY) => (await model.run(decode(feeds), { into: { out0 }, flipY })).out0.texture;
        const texture = await place("texture"), first = await readGpuTexture(device, texture);
        const again = encode(await model.run({ in0: texture }));
        return [first, await readGpuTexture(device, await place(texture, true)), again];""",
        url=picture,
        feeds=encode({"in0": TENSOR}),
    )
    np.testing.assert_allclose(np.reshape(texture, OPAQUE.shape), OPAQUE / 255, atol=1e-7)
    np.testing.assert_allclose(np.reshape(flipped, OPAQUE.shape), OPAQUE[::-1] / 255, atol=1e-7)
    np.testing.assert_array_equal(decode(again)["out0"], TENSOR)


@pytest.mark.parametrize("values", [np.arange(-15, 15, dtype=np.int32), np.arange(30, dtype=np.uint32) << 27])
def test_integers_that_are_no_picture_become_rows_of_a_texture(browser, values):
    width, height, texels = browser.script(
        """const model = await load(url), { out0 } = await model.run(decode(feeds), { into: { out0: "texture" } });
        return [out0.width, out0.height, await readGpuTexture(model.device, out0.texture)];""",
        url=identity(browser, (2, 3, 5), values.dtype),
        feeds=encode({"in0": values.reshape(2, 3, 5)}),
    )
    assert (width, height, texels[::4]) == (5, 6, values.tolist())


def test_outputs_are_drawn_to_canvases(browser, picture):
    """A new canvas becomes WebGPU's, and one that the caller has configured keeps its size."""
    new, kind, flat, configured, ranged = browser.script(
        """const model = await load(url), [fresh, flat] = [document.createElement("canvas"), new OffscreenCanvas(1, 1)];
        const configured = new OffscreenCanvas(20, 12);
        flat.getContext("2d");
        configured.getContext("webgpu").configure({ device: model.device, format: "rgba8unorm" });
        const draw = (out0, range) => model.run(decode(feeds), { into: { out0 }, range }).then(() => pixelsOf(out0));
        const drawn = [await draw(fresh), `${fresh.getContext("webgpu")}`, await draw(flat), await draw(configured)];
        return [...drawn, await draw(fresh, [1, 0])];""",
        url=picture,
        feeds=encode({"in0": TENSOR}),
    )
    assert kind == "[object GPUCanvasContext]"
    assert new == flat == OPAQUE.ravel().tolist()
    assert configured == OPAQUE.repeat(2, 0).repeat(2, 1).ravel().tolist()
    np.testing.assert_array_equal(np.reshape(ranged, OPAQUE.shape)[..., :3], 255 - OPAQUE[..., :3])


def test_transparency_reaches_a_canvas(browser):
    drawn = browser.script(
        """const out0 = new OffscreenCanvas(1, 1);
        await (await load(url)).run({ in0: imageData(pixels) }, { into: { out0 } });
        return pixelsOf(out0);""",
        url=identity(browser, (1, 4, 2, 2)),
        pixels=[[[200, 100, 40, 128]] * 2] * 2,
    )
    np.testing.assert_allclose(drawn, [200, 100, 40, 128] * 4, atol=2)


def test_unusable_pictures_textures_and_canvases_are_errors(browser, picture):
    messages, results = browser.script(
        """const model = await load(url), other = await newGpuDevice(), image = imageData(pixels);
        const [integers, foreign] = [gpuTextureOf(model.device, image, "rgba8uint"), gpuTextureOf(other, image)];
        const closed = await createImageBitmap(image), theirs = new OffscreenCanvas(10, 6);
        closed.close();
        theirs.getContext("webgpu").configure({ device: other, format: "rgba8unorm" });
        const feeds = [closed, integers, foreign, textureOf(newContext(), image), new ImageData(9000, 1)];
        const tiny = gpuTextureOf(model.device, new ImageData(3, 3));
        const places = [integers, foreign, tiny, theirs, newContext().canvas];
        const messages = await Promise.all([
          ...feeds.map((in0) => model.run({ in0 })),
          ...places.map((out0) => model.run({ in0: image }, { into: { out0 } })),
        ].map(failure));
        return [messages, encode(await model.run({ in0: image }))];""",
        url=picture,
        pixels=OPAQUE.tolist(),
    )
    parts = ["has not loaded", "holds integers", "another device", "WebGLTexture", "too large"]
    assert_errors(messages, "input", [*parts, *["non-integer texture of 10 x 6"] * 3, "another device", "not WebGL's"])
    np.testing.assert_allclose(decode(results)["out0"], TENSOR, atol=1e-6)


def test_each_pass_is_timed_where_there_are_timestamps(browser, small):
    calls, results, without = browser.script(
        """const timed = async (options) => {
          const calls = [], model = await load(url, options);
          return [calls, encode(await model.run(decode(feeds), { onTimings: (passes) => calls.push(passes) }))];
        };
        return [...await timed({}), (await timed({ device: await newGpuDevice() }))[0]];""",
        **small,
    )
    assert_small(results)
    (passes,) = calls
    assert passes[0]["name"].startswith("ReduceSum") and "Softmax" in passes[-1]["name"] and without == []
    assert all(0 <= each["milliseconds"] < 60_000 for each in passes) and any(each["milliseconds"] for each in passes)


@pytest.mark.parametrize("during_a_run", [False, True])
def test_it_recovers_from_a_lost_device(browser, small, during_a_run):
    results, is_replaced = browser.script(
        """const model = await load(url), { device } = model, early = during && model.run(decode(feeds));
        device.destroy();
        return [encode(await (early || model.run(decode(feeds)))), model.device !== device];""",
        during=during_a_run,
        **small,
    )
    assert_small(results)
    assert is_replaced


def test_a_shared_device_that_is_lost_is_an_error(browser, small):
    messages = browser.script(
        """const device = await newGpuDevice(), model = await load(url, { device });
        device.destroy();
        const placed = await failure(model.run(decode(feeds), { into: { y: "buffer" } }));
        return [placed, await failure(model.run(decode(feeds))), await failure(load(url, { device }))];""",
        **small,
    )
    assert_errors(messages, "device", ["load the model with a new one"] * 3)


def test_a_disposed_model_rejects_its_runs(browser, small):
    messages = browser.script(
        """const model = await load(url), early = failure(model.run(decode(feeds)));
        model.dispose();
        return [await early, await failure(model.run(decode(feeds)))];""",
        **small,
    )
    assert_errors(messages, "input", ["disposed of"] * 2)


def test_a_shader_that_does_not_compile_is_an_error(browser, small):
    message = browser.script(
        """const device = await newGpuDevice(), create = device.createShaderModule.bind(device);
        device.createShaderModule = ({ code }) => create({ code: code.replace("workgroup_id", "no_such_builtin") });
        return failure(load(url, { device }));""",
        url=small["url"],
    )
    assert message.startswith("device: a shader did not compile") and "builtin" in message


def test_loading_reports_progress_and_can_be_aborted(browser, small):
    stages, error = browser.script(
        """const stages = [], controller = new AbortController();
        await load(url, { onProgress: ({ stage, loaded, total }) => stages.push([stage, loaded, total]) });
        const onProgress = ({ stage }) => stage === "shaders" && controller.abort();
        return [stages, await load(url, { onProgress, signal: controller.signal }).catch(({ name }) => name)];""",
        url=small["url"],
    )
    total = stages[-1][2]
    assert total >= 2 and stages[-total - 1 :] == [["shaders", done, total] for done in range(total + 1)]
    assert error == "AbortError"
