"""Small graphs, written as ONNX text."""

import onnx


def text_model(inputs, body, outputs=("y",)):
    """The outputs are left untyped."""
    header = '<ir_version: 10, opset_import: ["" : 21]>'
    return onnx.parser.parse_model(f"{header} example ({inputs}) => ({', '.join(outputs)}) {{ {body} }}")
