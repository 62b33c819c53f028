"""The Fashion-MNIST classifiers and their data.

Both models take `image`, float32 [batch, 1, 28, 28] in 0..1, and give `probabilities`, [batch, 10].
"""

import gzip
import io
from importlib import resources
from pathlib import Path
from typing import Literal, NamedTuple

import numpy as np
from numpy.typing import NDArray

from texelrt.models.builder import FloatArray

CLASS_NAMES = (
    "T-shirt/top",
    "Trouser",
    "Pullover",
    "Dress",
    "Coat",
    "Sandal",
    "Shirt",
    "Sneaker",
    "Bag",
    "Ankle boot",
)
INPUT_NAME = "image"
OUTPUT_NAME = "probabilities"
IMAGE_SHAPE = (1, 28, 28)

CNN_FILE = "fashion_cnn.onnx"
MLP_FILE = "fashion_mlp.onnx"
SAMPLES_FILE = "fashion_samples.npz"

# Where Debian's dataset-fashion-mnist package puts the four IDX files.
DATASET_FOLDER = Path("/usr/share/datasets/fashion-mnist")


class LabelledImages(NamedTuple):
    """Images ready to feed to either model, and for each an index into CLASS_NAMES."""

    images: FloatArray
    labels: NDArray[np.int64]


def cnn_bytes() -> bytes:
    """The trained convolutional classifier, as an ONNX file."""
    return _bundled(CNN_FILE)


def mlp_bytes() -> bytes:
    """The trained 784-512-512-10 classifier, which is in a checkout but not in the wheel."""
    return _bundled(MLP_FILE)


def samples() -> LabelledImages:
    """The test set's first image of each class."""
    with np.load(io.BytesIO(_bundled(SAMPLES_FILE))) as arrays:
        return _labelled(arrays["pixels"], arrays["labels"])


def read_dataset(split: Literal["train", "test"] = "test", folder: Path = DATASET_FOLDER) -> LabelledImages:
    """The 10,000 test images or the 60,000 training images."""
    prefix = {"train": "train", "test": "t10k"}[split]
    pixels = _read_idx(folder / f"{prefix}-images-idx3-ubyte.gz")
    return _labelled(pixels, _read_idx(folder / f"{prefix}-labels-idx1-ubyte.gz"))


def _bundled(name: str) -> bytes:
    return (resources.files("texelrt.models") / "data" / name).read_bytes()


def _labelled(pixels: NDArray[np.uint8], labels: NDArray[np.uint8]) -> LabelledImages:
    images = pixels.reshape(-1, *IMAGE_SHAPE).astype(np.float32) / np.float32(255)
    return LabelledImages(images, labels.astype(np.int64))


def _read_idx(path: Path) -> NDArray[np.uint8]:
    """An IDX file is three bytes of type, one of rank, big-endian sizes, then the values."""
    content = gzip.decompress(path.read_bytes())
    rank = content[3]
    shape = np.frombuffer(content, ">u4", count=rank, offset=4)
    return np.frombuffer(content, np.uint8, offset=4 + 4 * rank).reshape(shape.tolist())
