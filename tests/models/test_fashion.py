import numpy as np
import onnx
import onnxruntime
import pytest

import texelrt
from texelrt.models import fashion

needs_dataset = pytest.mark.skipif(not fashion.DATASET_FOLDER.is_dir(), reason="dataset-fashion-mnist is not installed")


def classify(model, images):
    session = onnxruntime.InferenceSession(model)
    return session.run([fashion.OUTPUT_NAME], {fashion.INPUT_NAME: images})[0]


@needs_dataset
@pytest.mark.parametrize(("load", "required"), [(fashion.mlp_bytes, 0.88), (fashion.cnn_bytes, 0.90)])
def test_accuracy_on_the_whole_test_set(load, required):
    images, labels = fashion.read_dataset("test")
    assert images.shape == (10_000, *fashion.IMAGE_SHAPE)
    predictions = np.concatenate([classify(load(), batch).argmax(1) for batch in np.split(images, 10)])
    assert np.mean(predictions == labels) >= required


@needs_dataset
@pytest.mark.parametrize("load", [fashion.mlp_bytes, fashion.cnn_bytes])
@pytest.mark.parametrize("backend", ["fragment", "compute"])
def test_every_test_image_gets_onnxruntimes_class(backend, load):
    batches = np.split(fashion.read_dataset("test")[0], 20)
    with texelrt.InferenceSession(load(), backend=backend) as session:
        got = np.concatenate([session.run(None, {fashion.INPUT_NAME: batch})[0] for batch in batches])
    expected = np.concatenate([classify(load(), batch) for batch in batches])
    np.testing.assert_array_equal(got.argmax(1), expected.argmax(1))
    np.testing.assert_allclose(got, expected, atol=1e-4)


@pytest.mark.parametrize("load", [fashion.mlp_bytes, fashion.cnn_bytes])
def test_models_give_probabilities_that_mostly_fit_the_samples(load):
    onnx.checker.check_model(load(), full_check=True)
    images, labels = fashion.samples()
    probabilities = classify(load(), images)
    np.testing.assert_allclose(probabilities.sum(1), 1, rtol=1e-5)
    assert np.mean(probabilities.argmax(1) == labels) >= 0.8


def test_the_cnn_is_small_and_uses_only_the_central_operators():
    content = fashion.cnn_bytes()
    assert len(content) < 1_000_000
    operators = {node.op_type for node in onnx.load_from_string(content).graph.node}
    assert operators == {"Conv", "Relu", "MaxPool", "Flatten", "Gemm", "Softmax"}


def test_the_mlp_is_784_512_512_10():
    tensors = onnx.load_from_string(fashion.mlp_bytes()).graph.initializer
    assert [tuple(tensor.dims) for tensor in tensors if len(tensor.dims) == 2] == [(512, 784), (512, 512), (10, 512)]


@needs_dataset
def test_samples_are_the_first_test_image_of_each_class():
    images, labels = fashion.read_dataset("test")
    first = [np.argmax(labels == label) for label in range(len(fashion.CLASS_NAMES))]
    np.testing.assert_array_equal(fashion.samples().images, images[first])
    np.testing.assert_array_equal(fashion.samples().labels, labels[first])
