from collections import Counter

import numpy as np
import onnx
import onnxruntime
import pytest
import real_inputs
import real_models
from safetensors.numpy import save_file

from texelrt.glsl.errors import ModelError
from texelrt.models import resnet


@pytest.mark.parametrize(("depth", "convolutions", "parameters"), [(18, 20, 11_689_512), (50, 53, 25_557_032)])
def test_seeded_network_has_the_published_size_and_runs_at_any_batch(depth, convolutions, parameters):
    weights = resnet.seeded_weights(depth)
    assert sum(tensor.size for name, tensor in weights.items() if "running" not in name) == parameters
    model = resnet.build(depth, weights)
    onnx.checker.check_model(model, full_check=True)
    operators = Counter(node.op_type for node in model.graph.node)
    assert operators["Conv"] == operators["BatchNormalization"] == convolutions

    session = onnxruntime.InferenceSession(model.SerializeToString())
    images = np.random.default_rng(0).standard_normal((2, 3, 224, 224), np.float32)
    (logits,) = session.run(None, {resnet.INPUT_NAME: images})
    assert logits.shape == (2, 1000)
    assert 0.2 < logits.std() < 5
    # Otherwise a comparison of outputs would pass even if the input were ignored.
    assert np.linalg.norm(logits[0] - logits[1]) > 1e-2 * np.linalg.norm(logits[0])
    np.testing.assert_allclose(session.run(None, {resnet.INPUT_NAME: images[1:]})[0], logits[1:], atol=1e-4)


def test_the_seed_decides_the_weights():
    first, again, other = (resnet.seeded_weights(18, seed)["fc.weight"] for seed in (1, 1, 2))
    assert np.array_equal(first, again)
    assert not np.array_equal(first, other)


def test_weights_of_another_depth_are_refused():
    with pytest.raises(ModelError, match=r"not ResNet-50's weights.*layer1\.0\.conv1\.weight"):
        resnet.build(50, resnet.seeded_weights(18))


def test_an_unknown_depth_is_refused():
    with pytest.raises(ValueError, match="18 or 50"):
        resnet.seeded_weights(34)


def test_reads_safetensors_as_float32_and_names_a_damaged_file(tmp_path):
    path = tmp_path / "weights.safetensors"
    save_file({"fc.bias": np.arange(3, dtype=np.float16)}, path)
    np.testing.assert_array_equal(resnet.read_weights(path)["fc.bias"], np.arange(3, dtype=np.float32), strict=True)
    path.write_bytes(path.read_bytes()[:-1])
    with pytest.raises(ModelError, match=r"weights\.safetensors"):
        resnet.read_weights(path)


@pytest.mark.large
@pytest.mark.skipif(not real_inputs.SHARED_DATA.is_dir(), reason="the photos in ../shared/data are absent")
@pytest.mark.parametrize("depth", [18, 50])
def test_trained_network_labels_the_photos(depth):
    (logits,) = onnxruntime.InferenceSession(real_models.resnet(depth)).run(None, real_inputs.resnet_feeds())
    assert real_inputs.imagenet_labels(logits) == list(real_inputs.PHOTO_LABELS.values())
