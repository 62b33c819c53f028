"""Files as people save them give the clean file's result, or a message that names the cause."""

import pickle

import numpy as np
import pytest
from PIL import Image

from texelrt.api.options import NodeArg
from texelrt.cli.inputs import read_feed
from texelrt.cli.pictures import PictureOptions
from texelrt.cli.reading import read_labels
from texelrt.cli.results import plain_arrays, top_classes
from texelrt.cli.writing import replacing, write_outputs
from texelrt.glsl.errors import InputError

GREY = np.random.default_rng(0).integers(0, 256, (6, 8), np.uint8)
COLOUR = np.random.default_rng(1).integers(0, 256, (6, 8, 3), np.uint8)
VALUES = np.arange(6, dtype=np.float32).reshape(2, 3)
LABELS = ["cat", "café au lait", "犬"]
TWO_INPUTS = [NodeArg("a", "tensor(float)", [2, 3]), NodeArg("b=c", "tensor(int32)", [])]


def fed(path, shape=(1, 3, "H", "W"), element="float", **options):
    return read_feed([str(path)], [NodeArg("x", f"tensor({element})", list(shape))], PictureOptions(**options))["x"]


def saved(tmp_path, pixels):
    Image.fromarray(pixels).save(tmp_path / "picture.png")
    return tmp_path / "picture.png"


def nchw(pixels):
    return pixels.transpose(2, 0, 1)[None] / np.float32(255)


@pytest.mark.parametrize("channels", [1, 3])
@pytest.mark.parametrize(
    ("name", "image"),
    [
        *[(f"{mode}.png", Image.fromarray(GREY).convert(mode)) for mode in ("L", "LA", "P", "RGB", "RGBA")],
        *[(f"16.{suffix}", Image.fromarray(GREY.astype(np.uint16) * 257)) for suffix in ("png", "tif", "pgm")],
        ("big-endian.tif", Image.frombytes("I;16B", (8, 6), (GREY.astype(np.uint16) * 257).astype(">u2").tobytes())),
        ("float.tif", Image.fromarray(GREY / np.float32(255))),
        ("cmyk.tif", Image.fromarray(GREY).convert("CMYK")),
        ("mon été a=1.PNG", Image.fromarray(GREY)),
        ("still.gif", Image.fromarray(GREY)),
    ],
)
def test_every_kind_of_picture_gives_the_same_tensor(tmp_path, name, image, channels):
    image.save(tmp_path / name)
    np.testing.assert_array_equal(fed(tmp_path / name, (1, channels, 6, 8)), nchw(np.dstack([GREY] * channels)))


@pytest.mark.parametrize("suffix", ["png", "tif"])
@pytest.mark.parametrize(("orientation", "turns"), [(3, 2), (6, 1), (8, 3)])
def test_exif_rotation_is_applied(tmp_path, suffix, orientation, turns):
    exif = Image.Exif()
    exif[0x0112] = orientation
    Image.fromarray(np.rot90(COLOUR, turns)).save(tmp_path / f"p.{suffix}", exif=exif)
    np.testing.assert_array_equal(fed(tmp_path / f"p.{suffix}"), nchw(COLOUR))


def test_transparency_needs_a_background_unless_the_model_takes_alpha(tmp_path):
    pixels = np.dstack([COLOUR, np.zeros_like(GREY)])
    path = saved(tmp_path, pixels)
    with pytest.raises(InputError, match=r"transparent.*--background"):
        fed(path)
    assert (fed(path, background="white") == 1).all() and (fed(path, background="black") == 0).all()
    np.testing.assert_array_equal(fed(path, (1, 4, 6, 8)), nchw(pixels))


def test_layout_type_and_normalisation_follow_the_model_and_the_options(tmp_path):
    path = saved(tmp_path, COLOUR)
    np.testing.assert_array_equal(fed(path, ("N", 6, 8, 3), "uint8"), COLOUR[None])
    normalised = fed(path, (6, 8, 3), scale=255, bgr=True, mean=(1, 2, 3), std=(2,))
    np.testing.assert_allclose(normalised, (COLOUR[..., ::-1] - [1.0, 2, 3]) / 2, atol=1e-4)
    with pytest.raises(InputError, match="--mean has 2 numbers"):
        fed(path, mean=(1, 2))
    with pytest.raises(InputError, match="not a picture"):
        fed(path, (1, 784))


def test_resizing(tmp_path):
    path = saved(tmp_path, COLOUR)
    assert fed(path, (1, 3, 5, 7)).shape == (1, 3, 5, 7)
    assert fed(path, (1, 3, 12, "W")).shape == (1, 3, 12, 16)
    np.testing.assert_allclose(fed(path, resize=(6, 6), crop=True), nchw(COLOUR[:, 1:7]), atol=1e-6)


def test_an_animation_is_ambiguous(tmp_path):
    Image.fromarray(GREY).save(tmp_path / "a.gif", save_all=True, append_images=[Image.fromarray(~GREY)])
    with pytest.raises(InputError, match="2 frames"):
        fed(tmp_path / "a.gif")


@pytest.mark.parametrize("array", [VALUES.astype("f8"), np.asfortranarray(VALUES), VALUES.astype(">f4")])
@pytest.mark.parametrize("save", [np.save, np.savez, np.savez_compressed])
def test_arrays_however_saved(tmp_path, array, save):
    with open(tmp_path / "DATA.NPY", "wb") as file:
        save(file, array)
    np.testing.assert_array_equal(fed(tmp_path / "DATA.NPY", (2, 3)), VALUES, strict=True)


def test_array_values_must_fit_and_are_not_quietly_left_unnormalised(tmp_path):
    np.save(tmp_path / "x.npy", [0.5])
    with pytest.raises(InputError, match=r"x\.npy.*0\.5"):
        fed(tmp_path / "x.npy", [1], "int64")
    with pytest.raises(InputError, match="apply to pictures"):
        fed(tmp_path / "x.npy", [1], mean=(0.5,))


def test_pickles_are_refused(tmp_path):
    np.save(tmp_path / "a.npy", np.array([{}]))
    np.savez(tmp_path / "b.npz", x=np.array([{}]))
    (tmp_path / "c.npy").write_bytes(pickle.dumps(VALUES))
    for name in ("a.npy", "b.npz", "c.npy"):
        with pytest.raises(InputError, match=f"{name}.*pickle"):
            fed(tmp_path / name)


@pytest.mark.parametrize("kept", [0, 3, -40])
@pytest.mark.parametrize("name", ["x.npy", "x.npz", "picture.png"])
def test_truncated_files_are_named(tmp_path, name, kept):
    np.save(tmp_path / "x.npy", COLOUR)
    np.savez(tmp_path / "x.npz", x=COLOUR)
    saved(tmp_path, COLOUR)
    (tmp_path / name).write_bytes((tmp_path / name).read_bytes()[:kept])
    with pytest.raises(InputError, match=name):
        fed(tmp_path / name)


def test_arrays_are_bound_to_inputs_by_name(tmp_path):
    path = tmp_path / "both.npz"
    np.savez(path, **{"a": VALUES, "b=c": 4})
    for arguments in ([str(path)], [f"a={path}", f"b=c={path}"]):
        feed = read_feed(arguments, TWO_INPUTS, PictureOptions())
        assert {name: array.tolist() for name, array in feed.items()} == {"a": VALUES.tolist(), "b=c": 4}


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["x.npy"], "say which input"),
        (["z=x.npy"], "no input 'z'"),
        (["a=x.npy", "a=x.npy"], "given twice"),
        (["a=absent.npy"], "absent.npy.*No such file"),
        (["x.npz"], r"holds the arrays \['a', 'z'\]"),
    ],
)
def test_unclear_bindings(tmp_path, monkeypatch, arguments, message):
    monkeypatch.chdir(tmp_path)
    np.save("x.npy", VALUES)
    np.savez("x.npz", a=VALUES, z=VALUES)
    with pytest.raises(InputError, match=message):
        read_feed(arguments, TWO_INPUTS, PictureOptions())


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "utf-16-le", "utf-16-be", "utf-32"])
@pytest.mark.parametrize(("newline", "ending"), [("\n", ""), ("\r\n", "\r\n\r\n \r\n"), ("\r", "\r")])
def test_labels_however_saved(tmp_path, encoding, newline, ending):
    (tmp_path / "labels.txt").write_bytes((newline.join(LABELS) + ending).encode(encoding))
    assert read_labels(tmp_path / "labels.txt") == LABELS


def test_labels_in_an_unknown_encoding_or_of_the_wrong_number(tmp_path):
    (tmp_path / "labels.txt").write_bytes("cat\ncafé\n".encode("latin-1"))
    with pytest.raises(InputError, match=r"line 2.*UTF-8"):
        read_labels(tmp_path / "labels.txt")
    with pytest.raises(InputError, match=r"4 lines \(line 1 is blank\).*3 classes"):
        top_classes({"y": VALUES}, 1, ["", *LABELS])


def test_any_output_is_saved_without_pickling(tmp_path):
    outputs = {"file": VALUES, "a/b": np.array(["s"], object), "items": [VALUES], "nothing": None}
    write_outputs(tmp_path / "OUT.NPZ", plain_arrays(outputs), PictureOptions())
    with np.load(tmp_path / "OUT.NPZ") as arrays:
        found = {name: array.tolist() for name, array in arrays.items()}
    assert found == {"file": VALUES.tolist(), "a/b": ["s"], "items[0]": VALUES.tolist()}


@pytest.mark.parametrize(("tensor", "pixels"), [(nchw(COLOUR), COLOUR), (COLOUR, COLOUR), (GREY / 255, GREY)])
def test_pictures_are_written(tmp_path, tensor, pixels):
    write_outputs(tmp_path / "out.png", {"y": tensor}, PictureOptions())
    np.testing.assert_array_equal(Image.open(tmp_path / "out.png"), pixels)


def test_an_interrupted_write_leaves_the_old_file_and_nothing_else(tmp_path):
    path = tmp_path / "out.npz"
    path.write_bytes(b"old")
    with pytest.raises(KeyboardInterrupt), replacing(path) as file:
        file.write(b"half")
        raise KeyboardInterrupt
    assert [(entry.name, entry.read_bytes()) for entry in tmp_path.iterdir()] == [("out.npz", b"old")]
