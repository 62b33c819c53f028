import numpy as np
import onnx
import onnxruntime
import pytest
from PIL import Image
from real_inputs import SHARED_DATA
from tza_files import tza_bytes

from texelrt.glsl.errors import ModelError
from texelrt.models import oidn, tza

needs_weights = pytest.mark.skipif(not SHARED_DATA.is_dir(), reason="the weights in ../shared/data are absent")
PUBLISHED = [
    ("rt_ldr_small", "small", 3),
    ("rt_ldr", "base", 3),
    ("rt_ldr_alb_nrm", "base", 9),
    ("rt_hdr_calb_cnrm_large", "large", 9),
]


def run(model, image):
    return onnxruntime.InferenceSession(model.SerializeToString()).run(None, {oidn.INPUT_NAME: image})[0]


def render(name):
    crop = Image.open(SHARED_DATA / "render" / f"{name}.png").convert("RGB").crop((192, 192, 320, 320))
    return np.asarray(crop, np.float32).transpose(2, 0, 1)[None] / 255


@pytest.mark.parametrize(("size", "channels", "convolutions"), [("small", 3, 16), ("base", 6, 16), ("large", 9, 19)])
def test_seeded_network_runs_at_any_aligned_size(size, channels, convolutions):
    weights = oidn.seeded_weights(size, channels)
    assert oidn.input_channels(weights) == channels
    model = oidn.build(weights)
    onnx.checker.check_model(model, full_check=True)
    assert sum(node.op_type == "Conv" for node in model.graph.node) == convolutions
    for height, width in [(16, 32), (80, 48)]:
        output = run(model, np.random.default_rng(0).random((1, channels, height, width), np.float32))
        assert output.shape == (1, 3, height, width)
        assert 0.05 < output.std() < 5
        assert np.mean(output > 0) > 0.5


def test_loading_a_file_equals_building_from_its_weights(tmp_path):
    weights = oidn.seeded_weights("small", 3)
    path = tmp_path / "weights.tza"
    path.write_bytes(tza_bytes(weights))
    assert oidn.load(path) == oidn.build(weights)


@pytest.mark.parametrize(
    ("changes", "reason"),
    [
        ({"dec_conv2a.bias": None}, r"dec_conv2a\.bias is missing"),
        ({"extra": (1,)}, "'extra' belongs to no layer"),
        ({"enc_conv0.weight": (32,)}, "has 1 dimensions, not 4"),
        ({"enc_conv0.weight": (32, 4, 3, 3)}, "the input has 4 channels"),
        ({"enc_conv2.weight": (32, 32, 5, 5)}, r"enc_conv2\.weight has shape"),
        ({"enc_conv2.bias": (31,)}, r"enc_conv2\.weight has shape"),
        ({"dec_conv1a.weight": (32, 32, 3, 3)}, r"not \[32, 35, 3, 3\]"),
        ({"dec_conv0.weight": (4, 32, 3, 3), "dec_conv0.bias": (4,)}, "the output has 4 channels"),
    ],
)
def test_weights_that_do_not_fit_are_explained_with_the_name_of_the_file(tmp_path, changes, reason):
    shapes = {name: tensor.shape for name, tensor in oidn.seeded_weights("small", 3).items()} | changes
    path = tmp_path / "misfit.tza"
    path.write_bytes(tza_bytes({name: np.zeros(shape, np.float16) for name, shape in shapes.items() if shape}))
    with pytest.raises(ModelError, match=rf"misfit\.tza: .*{reason}"):
        oidn.load(path)


@needs_weights
@pytest.mark.parametrize(("name", "size", "channels"), PUBLISHED)
def test_seeded_weights_have_the_published_shapes(name, size, channels):
    published, seeded = tza.read(SHARED_DATA / "oidn" / f"{name}.tza"), oidn.seeded_weights(size, channels)
    assert {key: value.shape for key, value in seeded.items()} == {key: value.shape for key, value in published.items()}


@needs_weights
@pytest.mark.parametrize(("name", "channels"), [(name, channels) for name, _, channels in PUBLISHED])
def test_published_weights_remove_most_of_the_noise(name, channels):
    noisy, truth = render("noisy"), render("ground-truth")
    image = np.concatenate([noisy, render("albedo"), render("normal")], axis=1)[:, :channels]
    denoised = run(oidn.load(SHARED_DATA / "oidn" / f"{name}.tza"), image)
    assert np.mean((denoised - truth) ** 2) < 0.5 * np.mean((noisy - truth) ** 2)
