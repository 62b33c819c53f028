"""Alpha on the way in, and the range of values on the way to a canvas, on each backend."""

import numpy as np
import pytest
from chromium import BACKENDS, decode, encode
from harness import node_model, normal

MEAN, STD = np.float32([0.4, 0.5, 0.6]), np.float32([0.2, 0.3, 0.4])


@pytest.fixture(scope="module", params=BACKENDS)
def backend(request):
    return request.param


def identity(browser, shape, **options):
    return browser.export(node_model("Identity", [np.zeros(shape, np.float32)])[0], **options)


@pytest.mark.parametrize("channels", [3, 4])
def test_a_bitmaps_alpha_is_applied_once(browser, channels):
    """A bitmap that holds its colours multiplied by alpha has rounded them."""
    pixels = np.random.default_rng(0).integers(0, 256, (5, 6, 4))
    pixels[..., 3] = 128
    results = browser.script(
        """const model = await load(url), results = {};
        for (const premultiplyAlpha of ["default", "premultiply", "none"]) {
          const in0 = await createImageBitmap(imageData(pixels), { premultiplyAlpha }), running = model.run({ in0 });
          in0.close();
          results[premultiplyAlpha] = (await running).out0;
        }
        model.dispose();
        return encode(results);""",
        url=identity(browser, (1, 5, 6, channels)),
        pixels=pixels.tolist(),
    )
    colours = pixels / 255
    expected = colours if channels == 4 else colours[..., :3] * colours[..., 3:] + 1 - colours[..., 3:]
    for kind, tensor in decode(results).items():
        np.testing.assert_allclose(tensor[0], expected, atol=1e-6 if kind == "none" else 2 / 255, err_msg=kind)


def test_a_canvas_shows_a_range_and_undoes_mean_and_std(browser):
    values = 2 * normal(1, 3, 6, 7)
    values[0, 0, 0, :2] = np.inf, -np.inf
    plain = values[0].transpose(1, 2, 0)
    undone = plain * STD + MEAN

    def stretched(picture):
        finite = picture[np.isfinite(picture)]
        return (picture - finite.min()) / np.ptp(finite)

    cases = [
        ({}, plain),
        ({"range": [-1, 1]}, (plain + 1) / 2),
        ({"range": [4, -4]}, (4 - plain) / 8),
        ({"range": "auto"}, stretched(plain)),
        ({"denormalize": True}, undone),
        ({"denormalize": True, "range": "auto"}, stretched(undone)),
    ]
    drawn, refused = browser.script(
        """const model = await load(url), drawn = [], canvas = document.createElement("canvas");
        const show = (options) => model.run(decode(feeds), { into: { out0: canvas }, ...options });
        for (const options of cases) drawn.push(await show(options).then(() => pixelsOf(canvas)));
        const refused = await Promise.all([[1, 1], [0, NaN], "all", [0]].map((range) => failure(show({ range }))));
        model.dispose();
        return [drawn, refused];""",
        url=identity(browser, values.shape, picture={"mean": MEAN, "std": STD}),
        feeds=encode({"in0": values}),
        cases=[options for options, _ in cases],
    )
    for pixels, (options, levels) in zip(drawn, cases, strict=True):
        shown = np.reshape(pixels, (6, 7, 4))[..., :3]
        np.testing.assert_allclose(shown, 255 * levels.clip(0, 1), atol=0.6, err_msg=str(options))
    assert set(refused) == {'input: range must be "auto", or the two different values of black and white'}
