import numpy as np
import pytest
from harness import check_node, normal


@pytest.mark.parametrize(
    ("name", "attributes"),
    [
        ("Binarizer", {"threshold": 0.3}),
        ("Scaler", {"offset": [1.0, 2.0, 3.0], "scale": [0.5, -1.0, 2.0]}),
        ("Normalizer", {"norm": "MAX"}),
        ("Normalizer", {"norm": "L2"}),
    ],
)
def test_preprocessing(name, attributes):
    check_node(name, [normal(6, 3)], domain="ai.onnx.ml", **attributes)


@pytest.mark.parametrize("shape", [(5,), (2, 3, 5)])
def test_extracting_features(shape):
    check_node("ArrayFeatureExtractor", [normal(*shape), np.array([4, 0, 4])], domain="ai.onnx.ml")
