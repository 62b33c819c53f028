"""ONNX's element types and declared value types."""

from __future__ import annotations

from typing import Any

import numpy as np
import onnx

from texelrt.glsl.errors import ModelError
from texelrt.loading.graph import Dimension, ValueInfo, ValueType

DTYPES: dict[int, np.dtype[Any]] = {
    code: np.dtype(onnx.helper.tensor_dtype_to_np_dtype(code)) for code in onnx.TensorProto.DataType.values() if code
}
ELEMENT_TYPES = {dtype: code for code, dtype in DTYPES.items()}
_ELEMENT_NAMES: dict[int, str] = {code: name.lower() for name, code in onnx.TensorProto.DataType.items()}


def as_text(value: str | bytes) -> str:
    """protobuf hands back bytes for a string field that is not valid UTF-8."""
    return value if isinstance(value, str) else value.decode("utf-8", "backslashreplace")


def tensor_type_text(dtype: np.dtype[Any]) -> str:
    """The type as schemas and onnxruntime spell it: "tensor(float)"."""
    code = onnx.TensorProto.STRING if dtype.kind in "US" else ELEMENT_TYPES.get(dtype)
    return f"tensor({dtype if code is None else _ELEMENT_NAMES[code]})"


def read_value_info(proto: onnx.ValueInfoProto) -> ValueInfo:
    name = as_text(proto.name)
    return ValueInfo(name, read_type(proto.type, repr(name)))


def read_type(proto: onnx.TypeProto, subject: str) -> ValueType:
    match proto.WhichOneof("value"):
        case None:
            return ValueType("undeclared")
        case "tensor_type":
            tensor = proto.tensor_type
            shape = tuple(map(_read_dimension, tensor.shape.dim)) if tensor.HasField("shape") else None
            text = f"tensor({_element_name(tensor.elem_type, subject)})"
            return ValueType("tensor", DTYPES.get(tensor.elem_type), shape, text=text)
        case "sequence_type":
            element = read_type(proto.sequence_type.elem_type, subject)
            return ValueType("sequence", element=element, text=f"seq({element.text})")
        case "optional_type":
            element = read_type(proto.optional_type.elem_type, subject)
            return ValueType("optional", element=element, text=f"optional({element.text})")
        case "map_type":
            key, value = _element_name(proto.map_type.key_type, subject), read_type(proto.map_type.value_type, subject)
            key_type = DTYPES.get(proto.map_type.key_type)
            entries = None if key_type is None or value.dtype is None else (key_type, value.dtype)
            return ValueType("other", text=f"map({key},{value.text})", entries=entries)
        case "sparse_tensor_type":
            element_name = _element_name(proto.sparse_tensor_type.elem_type, subject)
            return ValueType("other", text=f"sparse_tensor({element_name})")
        case _:
            return ValueType("other", text="opaque")


def _element_name(code: int, subject: str) -> str:
    if code not in _ELEMENT_NAMES:
        raise ModelError(f"{subject} has the unknown element type {code}")
    return _ELEMENT_NAMES[code]


def _read_dimension(proto: onnx.TensorShapeProto.Dimension) -> Dimension:
    if proto.WhichOneof("value") == "dim_value":
        return proto.dim_value if proto.dim_value >= 0 else None  # PaddleOCR writes -1 for "any size"
    return as_text(proto.dim_param) or None
