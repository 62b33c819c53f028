"""PFM and EXR files, and pictures run in tiles."""

import numpy as np
import onnx
import pytest
from gl_application import parse, pixels
from hypothesis import given, settings
from hypothesis import strategies as st
from PIL import Image

from texelrt import InputError
from texelrt.cli.float_pictures import parse_pfm
from texelrt.cli.main import main
from texelrt.cli.reading import read_picture
from texelrt.cli.writing import write_picture

IMAGE = pixels(2, 3, 3) * 100 - 1
PFM = b"PF\n3 2\n-1.0\n" + IMAGE[::-1].tobytes()


@pytest.mark.parametrize(
    ("content", "expected"),
    [
        (PFM, IMAGE),
        (PFM + b"\n", IMAGE),
        (b"PF\r\n3 2\r\n2\r\n" + IMAGE[::-1].astype(">f4").tobytes(), 2 * IMAGE),
        (b"Pf 3 2 -1 " + IMAGE[::-1, :, 0].tobytes(), IMAGE[..., [0, 0, 0]]),
    ],
)
def test_pfm_as_programs_write_it(tmp_path, content, expected):
    (tmp_path / "a.PFM").write_bytes(content)
    np.testing.assert_array_equal(read_picture(tmp_path / "a.PFM"), expected)


@pytest.mark.parametrize("content", [PFM[:-1], PFM + b"x", b"PF\n3\n", b"PF 0 0 -1 ", b"PF 999999999 999999999 -1 "])
def test_a_damaged_pfm_is_named(tmp_path, content):
    (tmp_path / "bad.pfm").write_bytes(content)
    with pytest.raises(InputError, match=r"bad\.pfm"):
        read_picture(tmp_path / "bad.pfm")


@settings(max_examples=300)
@given(st.integers(0, 14), st.integers(0, 3), st.text("PFf0123456789 \r\n.-+e", max_size=5))
def test_a_mutated_pfm_gives_pixels_or_an_input_error(start, length, insertion):
    try:
        image = parse_pfm(PFM[:start] + insertion.encode() + PFM[start + length :], "it")
    except InputError:
        return
    assert image.dtype == np.float32 and image.shape[2] == 3 and 0 < image.size <= 3 * len(PFM) / 4


def test_writing_pfm_says_that_alpha_is_lost(tmp_path, capsys):
    write_picture(tmp_path / "a.pfm", np.dstack([IMAGE, IMAGE[..., :1]]))
    assert (tmp_path / "a.pfm").read_bytes() == PFM
    assert "cannot hold alpha" in capsys.readouterr().err


def test_exr_channels_layers_and_damage(tmp_path, capfd):
    exr, path = pytest.importorskip("OpenEXR"), tmp_path / "a.exr"

    def read(*names):
        channels = {name: IMAGE[..., number % 3].astype(np.float16) for number, name in enumerate(names)}
        exr.File({}, channels).write(str(path))
        return read_picture(path)

    halves = IMAGE.astype(np.float16)
    np.testing.assert_array_equal(read("Y"), halves[..., [0, 0, 0]])
    np.testing.assert_array_equal(read("normal.X", "normal.Y", "normal.Z"), halves)
    np.testing.assert_array_equal(read("R", "G", "B", "A", "a.R", "a.G", "a.B"), halves[..., [0, 1, 2, 0]])
    with pytest.raises(InputError, match="save the RGB that is meant"):
        read("a.R", "a.G", "a.B", "b.R", "b.G", "b.B")
    read("R", "G", "B")
    for length in (-9, 40):
        path.write_bytes(path.read_bytes()[:length])
        with pytest.raises(InputError, match=r"a\.exr"):
            read_picture(path)
    assert tuple(capfd.readouterr()) == ("", "")


@pytest.mark.parametrize("sides", ["H, W", "8, 8"])
def test_run_upscales_a_picture_in_tiles(tmp_path, monkeypatch, capsys, sides):
    monkeypatch.chdir(tmp_path)
    graph = f'(float[1, 3, {sides}] x) => (y) <float[4] s = {{1, 1, 2, 2}}> {{ y = Resize(x, "", s) }}'
    onnx.save(parse(graph), "up.onnx")
    image = pixels(16, 21, 3, "f1")
    Image.fromarray(image).save("in.png")
    assert main(["run", "up.onnx", "-i", "in.png", "--tile", "8", "-o", "out.png"]) == 0
    np.testing.assert_array_equal(Image.open("out.png"), image.repeat(2, 0).repeat(2, 1))
    assert "tiles" in capsys.readouterr().err
