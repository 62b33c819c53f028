"""The published weights on a real render, beside Intel's library."""

import numpy as np
import pytest
from intel_denoiser import LIBRARY, intel_denoise
from PIL import Image
from real_inputs import SHARED_DATA

from texelrt import Denoiser

pytestmark = [
    pytest.mark.skipif(not SHARED_DATA.is_dir(), reason="the weights and render in ../shared/data are absent"),
    pytest.mark.skipif(not LIBRARY, reason="Intel's library is absent; set OIDN_LIBRARY to libOpenImageDenoise"),
]
SMALL, ODD, WHOLE = (200, 230, 245, 267), (5, 9, 506, 500), (0, 0, 512, 512)
CASES = [
    ("rt_ldr", "srgb"),
    ("rt_ldr_alb_nrm", "srgb"),
    ("rt_ldr_small", "linear"),
    ("rt_hdr", "hdr"),
    ("rt_hdr_alb_nrm", "hdr"),
    ("rt_hdr_calb_cnrm_large", "hdr"),
]


def render(box, encoding, guided):
    def read(name):
        return np.asarray(Image.open(SHARED_DATA / "render" / f"{name}.png").convert("RGB").crop(box), np.float32) / 255

    color = read("noisy")
    if encoding != "srgb":
        color = np.where(color <= 0.04045, color / 12.92, ((color + 0.055) / 1.055) ** 2.4)
    guides = {"albedo": read("albedo"), "normal": read("normal") * 2 - 1} if guided else {}
    return {"color": color * (50 if encoding == "hdr" else 1), **guides}


def compare(name, encoding, box, **settings):
    weights, images = SHARED_DATA / "oidn" / f"{name}.tza", render(box, encoding, "nrm" in name)
    expected = intel_denoise(weights, images, hdr=encoding == "hdr", srgb=encoding == "srgb")
    with Denoiser(weights, linear=encoding == "linear", **settings) as denoiser:
        got = denoiser.run(**images)
    error = np.abs(got - expected) / (np.maximum(expected, 1e-3) if encoding == "hdr" else 1)
    print(f"{name} at {got.shape[1]}×{got.shape[0]}: the worst error is {error.max():.1e}")
    assert error.max() < (1e-2 if encoding == "hdr" else 1e-3)
    return got


@pytest.mark.parametrize(("name", "encoding"), [CASES[1], CASES[2], CASES[3]])
def test_a_small_crop(name, encoding):
    compare(name, encoding, SMALL)


@pytest.mark.large
@pytest.mark.parametrize("box", [ODD, WHOLE], ids=["odd", "whole"])
@pytest.mark.parametrize(("name", "encoding"), CASES)
def test_the_whole_render(name, encoding, box):
    compare(name, encoding, box)


@pytest.mark.large
def test_tiles_agree_with_one_run():
    whole, tiled = (compare("rt_hdr_alb_nrm", "hdr", ODD, tile=tile) for tile in (None, 400))
    np.testing.assert_allclose(tiled, whole, rtol=1e-4, atol=1e-4)
