"""Pictures, textures and canvases into and out of the player."""

import numpy as np
import pytest
from chromium import decode, encode
from harness import assert_same, graph_model, node_model, normal
from onnx.helper import make_node

from texelrt.cli.pictures import PictureOptions, picture_to_tensor


def random_pixels(height, width, opaque=True):
    pixels = np.random.default_rng(0).integers(0, 256, (height, width, 4))
    pixels[..., 3] = 255 if opaque else pixels[..., 3]
    return pixels


def identity(browser, shape, dtype=np.float32, **options):
    return browser.export(node_model("Identity", [np.zeros(shape, dtype)])[0], **options)


def test_every_kind_of_picture_gives_the_same_tensor(browser):
    pixels = random_pixels(6, 10)
    results = browser.script(
        """const model = await load(url), data = imageData(pixels), canvas = canvasOf(data), results = {};
        const image = Object.assign(new Image(3, 3), { src: canvas.toDataURL() });
        await image.decode();
        const frame = new VideoFrame(canvas, { timestamp: 0 }), texture = textureOf(model.gl, data);
        const flipped = { image: textureOf(model.gl, imageData(pixels.toReversed())), flipY: true };
        const bitmap = await createImageBitmap(data);
        for (const [kind, in0] of Object.entries({ data, canvas, image, frame, texture, flipped, bitmap })) {
          results[kind] = (await model.run({ in0 })).out0;
        }
        frame.close();
        model.dispose();
        return encode(results);""",
        url=identity(browser, (1, 3, 6, 10)),
        pixels=pixels.tolist(),
    )
    assert len(results) == 7
    for kind, tensor in decode(results).items():
        np.testing.assert_allclose(tensor[0].transpose(1, 2, 0), pixels[..., :3] / 255, atol=1e-6, err_msg=kind)


@pytest.mark.parametrize(
    ("shape", "dtype", "size", "options"),
    [
        ((1, 3, 9, 7), np.float32, (31, 40), {"mean": (0.4, 0.5, 0.6), "std": (0.2, 0.3, 0.4), "bgr": True}),
        ((1, 12, 12, 3), np.float32, (36, 48), {"crop": True, "scale": 255, "mean": (127.5,)}),
        ((1, 1, 20, 17), np.float32, (5, 6), {"background": "black"}),
        ((4, 70, 67), np.float32, (70, 67), {}),
        ((1, 5, 6, 4), np.uint8, (5, 6), {}),
    ],
)
def test_pictures_are_prepared_as_on_the_command_line(browser, shape, dtype, size, options):
    pixels = random_pixels(*size, opaque=4 not in shape and "background" not in options)
    exported = identity(browser, shape, dtype, picture=options, texture_size=64)
    results = browser.script(
        "return encode(await (await load(url)).run({ in0: imageData(pixels) }))", url=exported, pixels=pixels.tolist()
    )
    prepared = PictureOptions(**{"background": "white"} | options)
    expected = picture_to_tensor((pixels / 255).astype(np.float32), shape, np.dtype(dtype), prepared, "it")
    assert_same(decode(results)["out0"], expected, atol=1e-5 * options.get("scale", 1))


def test_a_picture_takes_the_nearest_exported_size_unless_told(browser):
    model = graph_model([make_node("Relu", ["x"], ["y"])], {"x": normal(1, 3, 1, 1)}, ["y"])
    for axis in (2, 3):
        model.graph.input[0].type.tensor_type.shape.dim[axis].dim_param = f"side{axis}"
    found = browser.script(
        """const model = await load(url), [wide, tall] = [new ImageData(30, 10), new ImageData(10, 30)];
        const feeds = [wide, tall, { image: tall, dims: [1, 3, 8, 16], mean: [3], std: [2] }];
        return Promise.all(feeds.map((x) => model.run({ x }).then(({ y }) => [...y.dims, y.data[0]])));""",
        url=browser.export(model, shapes=[{"x": (1, 3, 8, 16)}, {"x": (1, 3, 16, 8)}]),
    )
    assert found == [[1, 3, 8, 16, 1], [1, 3, 16, 8, 1], [1, 3, 8, 16, 0]]


def test_outputs_go_to_textures_and_canvases(browser):
    """The output is in two pieces, and its texture is fed back in."""
    pixels = random_pixels(70, 90)
    tensor = (pixels[None, ..., :3].transpose(0, 3, 1, 2) / 255).astype(np.float32)
    texture, flipped, drawn, own, again = browser.script(
        """const gl = newContext(90, 70), model = await load(url, { gl }), canvas = document.createElement("canvas");
        const place = async (out0, flipY) => (await model.run(decode(feeds), { into: { out0 }, flipY })).out0;
        const placed = await place("texture"), first = readTexture(gl, placed);
        const again = encode(await model.run({ in0: placed.texture }));
        await place(placed.texture, true);
        await place(canvas);
        await place(gl.canvas);
        return [first, readTexture(gl, placed), pixelsOf(canvas), pixelsOf(gl.canvas), again];""",
        url=identity(browser, tensor.shape, texture_size=64),
        feeds=encode({"in0": tensor}),
    )
    np.testing.assert_allclose(np.reshape(texture, pixels.shape), pixels / 255, atol=1e-7)
    np.testing.assert_allclose(np.reshape(flipped, pixels.shape), pixels[::-1] / 255, atol=1e-7)
    np.testing.assert_array_equal(np.reshape(drawn, pixels.shape), pixels)
    np.testing.assert_array_equal(np.reshape(own, pixels.shape), pixels)
    np.testing.assert_array_equal(decode(again)["out0"], tensor)


def test_an_output_that_is_no_picture_becomes_rows_of_a_texture(browser):
    values = np.arange(-15, 15, dtype=np.int32).reshape(2, 3, 5)
    width, height, texels = browser.script(
        """const model = await load(url), { out0 } = await model.run(decode(feeds), { into: { out0: "texture" } });
        return [out0.width, out0.height, readTexture(model.gl, out0)];""",
        url=identity(browser, values.shape, np.int32),
        feeds=encode({"in0": values}),
    )
    assert (width, height, texels[::4]) == (5, 6, values.ravel().tolist())


def test_unusable_pictures_and_textures_are_errors(browser):
    messages = browser.script(
        """const model = await load(url), { gl } = model, image = new ImageData(5, 5), integers = gl.createTexture();
        gl.bindTexture(gl.TEXTURE_2D, integers);
        gl.texStorage2D(gl.TEXTURE_2D, 1, gl.RGBA32I, 5, 5);
        const foreign = textureOf(newContext(), image);
        return Promise.all([
          model.run({ in0: new Image() }),
          model.run({ in0: foreign }),
          model.run({ in0: integers }),
          model.run({ in0: { image, mean: [1, 2] } }),
          model.run({ in0: { image, std: [0] } }),
          model.run({ in0: { image, mean: [128] } }),
          model.run({ in0: image }, { into: { out0: integers } }),
          model.run({ in0: image }, { into: { out0: foreign } }),
        ].map(failure));""",
        url=identity(browser, (1, 3, 5, 5), np.uint8),
    )
    expected = ["has not loaded", "another context", "holds integers", "1 or 3 numbers", "must not be 0"]
    expected += ["does not fit uint8", "non-integer texture of 5 x 5", "non-integer texture of 5 x 5"]
    for message, part in zip(messages, expected, strict=True):
        assert message.startswith("input: ") and part in message
