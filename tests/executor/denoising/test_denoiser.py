"""The denoiser, its command and its example, on generated weights and images."""

import json
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from gl_application import application_context, contents, pixels, planes, texture_of, x_display
from harness import BACKENDS, reference
from numpy.testing import assert_allclose, assert_array_equal
from PIL import Image
from tza_files import tza_bytes

from texelrt import Denoiser, InputError, ModelError, UnsupportedError
from texelrt.cli.main import main
from texelrt.cli.reading import read_picture
from texelrt.cli.writing import write_picture
from texelrt.models import denoising, oidn

EXAMPLE = Path(__file__).parents[3] / "examples" / "path_tracer.py"
HEIGHT, WIDTH = 19, 22


def narrow_weights(channels):
    """The real layers, four channels wide, so that many of them share one shader."""
    rng, weights = np.random.default_rng(0), {}
    widths = dict.fromkeys(oidn._BASE.layers, 4) | {"dec_conv0": 3}
    for layer, shape in oidn._kernel_shapes(oidn._BASE, channels, widths):
        weights[f"{layer}.weight"] = (rng.uniform(-0.5, 1, shape) / np.prod(shape[1:]) * 3).astype(np.float32)
        weights[f"{layer}.bias"] = np.full(shape[0], 0.05, np.float32)
    return weights


def exposure_of(color):
    luminance = np.nan_to_num(color[..., :3], posinf=0).clip(0) @ [0.212671, 0.715160, 0.072169]
    rows, columns = (np.arange(-(-side // 16) + 1) * side // -(-side // 16) for side in luminance.shape)
    bins = np.array(
        [part.mean() for strip in np.split(luminance, rows[1:-1]) for part in np.hsplit(strip, columns[1:-1])]
    )
    return 0.18 / np.exp(np.log(bins[bins > 1e-8]).mean()) if (bins > 1e-8).any() else 1


def expected(weights, encoding, color, albedo=None, normal=None):
    feed = {name: planes(x) for name, x in zip(denoising.IMAGES, (color, albedo, normal)) if x is not None}
    if encoding == "hdr":
        feed["exposure"] = np.array([exposure_of(color)], np.float32)
    return reference(denoising.denoising_model(weights, encoding), feed)[0][0].transpose(1, 2, 0)


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    folder = tmp_path_factory.mktemp("denoiser")
    for name, channels in (("rt_ldr", 3), ("rt_hdr_alb_nrm", 9)):
        (folder / f"{name}.tza").write_bytes(tza_bytes(narrow_weights(channels)))
    return folder


@pytest.mark.parametrize("encoding", ["srgb", "linear", "hdr"])
def test_the_curves_undo_each_other_around_a_network_that_changes_nothing(encoding):
    weights = {name: np.zeros_like(tensor) for name, tensor in narrow_weights(3).items()}
    for layer, first in (("dec_conv1a", 4), ("dec_conv1b", 0), ("dec_conv0", 0)):
        weights[f"{layer}.weight"][[0, 1, 2], first + np.arange(3), 1, 1] = 1
    color = np.geomspace(1e-9, 1e4 if encoding == "hdr" else 1, HEIGHT * WIDTH * 3).reshape(HEIGHT, WIDTH, 3)
    assert_allclose(expected(weights, encoding, color), color, rtol=1e-4)


@pytest.mark.parametrize("backend", BACKENDS)
def test_hdr_from_arrays_and_from_textures_keeps_alpha_and_cleans(backend):
    weights, color = narrow_weights(9), pixels(HEIGHT, WIDTH) * np.float32([900, 900, 900, 1])
    albedo, normal = (pixels(HEIGHT, WIDTH, 3, "f1", seed) for seed in (1, 2))
    cleaned = color.copy()
    color[3, 4, :3], cleaned[3, 4, :3] = (np.nan, np.inf, -np.inf), 0
    wanted = expected(weights, "hdr", cleaned, albedo, normal / 127.5 - 1)
    with application_context() as context, Denoiser(weights, hdr=True, context=context, backend=backend) as denoiser:
        got = denoiser.run(color, albedo, normal)
        assert_allclose(got, wanted, rtol=1e-3)
        assert_array_equal(got[..., 3], color[..., 3])
        textures = [texture_of(context, image) for image in (color, albedo, normal)]
        assert_allclose(contents(denoiser.run(*textures, into=textures[0])), wanted, rtol=1e-3)


def test_tiles_and_strips_share_one_exposure():
    weights, color = narrow_weights(3), pixels(21, 290, 3) * np.geomspace(1e-2, 1e2, 290, dtype=np.float32)[:, None]
    color[:10, :60], totals = 0, []
    with Denoiser(weights, hdr=True, tile=250, memory_bytes=4_000_000) as denoiser:
        got = denoiser.run(color, progress=lambda done, total: totals.append(total))
        assert totals[0] > 1 and len(denoiser._strips[1]) > 1 and denoiser.device_bytes <= 4_000_000
    assert_allclose(got, expected(weights, "hdr", color), rtol=1e-4, atol=1e-6)


@pytest.mark.parametrize(("height", "width", "most_pixels"), [(1, 1, 1), (50, 37, 1), (100, 20, 1000), (33, 33, 10**6)])
@pytest.mark.parametrize("brightness", [0, 1e30])
def test_exposure_is_the_same_in_any_strips(height, width, most_pixels, brightness):
    color, totals = pixels(height, width, 3) * np.float32(brightness), [np.zeros(1, np.float32)] * 2
    for top, rows, tables in denoising.strips(height, width, most_pixels):
        feed = {"color": planes(color[top : top + rows]), "log_sum": totals[0], "count": totals[1], **tables}
        *totals, exposure = reference(denoising.exposure_model(), feed)
    assert_allclose(exposure, exposure_of(color), rtol=1e-4)


def test_weights_and_images_that_do_not_fit(folder, tmp_path):
    image = pixels(4, 6, 3)
    with Denoiser(folder / "rt_hdr_alb_nrm.tza") as denoiser:
        assert denoiser.hdr
        for images, message in [
            ((image,), "take colour, albedo and normal, but the images given are: color$"),
            ((image, image, image[:3]), "color is 6×4, albedo is 6×4, normal is 6×3"),
            ((image[..., 0], image, image), r"color has shape \[4, 6\]"),
            ((image, image.astype(int), image), "albedo is int64"),
        ]:
            with pytest.raises(InputError, match=message):
                denoiser.run(*images)
    with pytest.raises(InputError, match="are for LDR colour"):
        Denoiser(folder / "rt_ldr.tza", hdr=True)
    content = (folder / "rt_ldr.tza").read_bytes()
    for name, length, error in (("cut.tza", 999, ModelError), ("rtlightmap_hdr.tza", None, UnsupportedError)):
        (tmp_path / name).write_bytes(content[:length])
        with pytest.raises(error, match=name):
            Denoiser(tmp_path / name)


def test_the_command_on_a_png_with_alpha(folder, monkeypatch, capsys):
    monkeypatch.chdir(folder)
    color = pixels(HEIGHT, WIDTH, 4, "f1")
    Image.fromarray(color).save("in.png")
    assert main(["denoise", "in.png", "--weights", "rt_ldr.tza", "-o", "out.png"]) == 0
    assert "[####################] 1 of 1 tile" in capsys.readouterr().err
    assert_allclose(np.asarray(Image.open("out.png")), 255 * expected(narrow_weights(3), "srgb", color), atol=0.51)
    assert main(["denoise", "in.png", "--weights", "rt_ldr.tza", "--albedo", "in.png", "-o", "none.png"]) == 1
    assert "take colour alone" in capsys.readouterr().err
    assert not Path("none.png").exists()


def test_the_command_takes_exr_as_hdr_and_guides_as_they_are_stored(folder, monkeypatch, capsys):
    pytest.importorskip("OpenEXR")
    monkeypatch.chdir(folder)
    color, guide = pixels(HEIGHT, WIDTH) * np.float32([9, 9, 9, 1]), pixels(HEIGHT, WIDTH, 3, "f1")
    write_picture(Path("in.exr"), color)
    Image.fromarray(guide).save("guide.png")
    line = "denoise in.exr --weights rt_hdr_alb_nrm.tza --albedo guide.png --normal guide.png --json -o out.exr"
    assert main(line.split()) == 0
    assert json.loads(capsys.readouterr().out)["hdr"]
    wanted = expected(narrow_weights(9), "hdr", color, guide, guide / 127.5 - 1)
    assert_allclose(read_picture(Path("out.exr")), wanted, rtol=1e-3)


def test_the_example_draws_the_same_in_a_window_and_without_a_display(folder):
    pytest.importorskip("glfw")
    command = [sys.executable, EXAMPLE, "--weights", "rt_hdr_alb_nrm.tza", "--size", "32", "--png"]
    subprocess.run([*command, "headless.png"], cwd=folder, check=True)
    with x_display() as environment:
        subprocess.run([*command, "window.png", "--frames", "3"], cwd=folder, env=environment, check=True)
    frames = [np.asarray(Image.open(folder / name), float) for name in ("headless.png", "window.png")]
    for frame in frames:
        noisy, smooth = (np.abs(np.diff(half[2:-2, 2:-2], axis=0)).mean() for half in np.hsplit(frame, 2))
        assert frame.shape == (32, 64, 3) and frame[:, 32:].mean() > 20 and smooth < noisy / 2
    assert abs(frames[0].mean() - frames[1].mean()) < 5
