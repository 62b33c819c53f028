"""Models of one node of ai.onnx.ml, with a free number of rows."""

import numpy as np
from harness import node_model
from onnx import numpy_helper


def ml_model(op_type, *inputs, version=3, outputs=None, **attributes):
    """An attribute that is a NumPy array becomes a tensor."""
    attributes = {
        name: numpy_helper.from_array(value) if isinstance(value, np.ndarray) else value
        for name, value in attributes.items()
    }
    outputs = outputs or 1 + op_type.endswith("Classifier")
    model, feeds = node_model(op_type, inputs, outputs=outputs, domain="ai.onnx.ml", **attributes)
    model.opset_import[1].version = version
    for info in model.graph.input:
        for size in info.type.tensor_type.shape.dim[:1]:
            size.dim_param = "rows"
    return model, feeds
