"""Stored tensors as read-only arrays. Sizes are checked before anything is allocated."""

from __future__ import annotations

import math
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
import onnx
from numpy.typing import NDArray

from texelrt.glsl.errors import LimitError, ModelError, UnsupportedError
from texelrt.limits import Limits
from texelrt.loading.external_data import ExternalData
from texelrt.loading.value_types import DTYPES

_MAXIMUM_RANK = 32  # NumPy 1's

# Bits per element of the types that are stored packed.
_PACKED_BITS = {
    code: bits
    for name, code in onnx.TensorProto.DataType.items()
    for bits, names in {
        2: ("INT2", "UINT2"),
        4: ("INT4", "UINT4", "FLOAT4E2M1"),
        6: ("FLOAT6E2M3", "FLOAT6E3M2"),
    }.items()
    if name in names
}


class TensorReader:
    """Reads the tensors of one model. `subject` is how an error names the tensor."""

    def __init__(self, limits: Limits, model_path: Path | None = None) -> None:
        self._limits = limits
        self._external = ExternalData(model_path)
        self._densified_bytes = 0

    def dense(self, proto: onnx.TensorProto, subject: str) -> NDArray[Any]:
        if proto.data_type not in DTYPES:
            raise ModelError(f"{subject} has the unknown element type {proto.data_type}")
        if proto.HasField("segment"):
            raise UnsupportedError(f"{subject} is stored in segments")
        shape = _read_shape(proto.dims, subject)
        external = proto.data_location == onnx.TensorProto.EXTERNAL
        try:
            if proto.data_type != onnx.TensorProto.STRING and (external or proto.HasField("raw_data")):
                array = self._from_bytes(proto, shape, subject)
            else:
                array = _from_typed_field(proto, shape, subject)
        except ValueError as error:
            raise ModelError(f"{subject} is damaged: {error}") from None
        self._check_elements(array.size, subject)
        array.flags.writeable = False
        return array

    def sparse(self, proto: onnx.SparseTensorProto, subject: str) -> NDArray[Any]:
        shape = _read_shape(proto.dims, subject)
        values = self.dense(proto.values, subject)
        count = math.prod(shape)
        self._check_elements(count, subject)
        self._densified_bytes += count * values.itemsize
        if self._densified_bytes > self._limits.host_bytes:
            raise LimitError(
                f"with {subject}, the sparse tensors expand to {self._densified_bytes:,} bytes, "
                f"over the limit of {self._limits.host_bytes:,} (Limits.host_bytes)"
            )
        flat = np.full(count, "", object) if values.dtype.hasobject else np.zeros(count, values.dtype)
        if values.size:
            flat[_flat_indices(self.dense(proto.indices, subject), values, shape, subject)] = values
        flat.flags.writeable = False
        return flat.reshape(shape)

    def _from_bytes(self, proto: onnx.TensorProto, shape: tuple[int, ...], subject: str) -> NDArray[Any]:
        dtype = DTYPES[proto.data_type]
        size = (math.prod(shape) * _PACKED_BITS.get(proto.data_type, 8 * dtype.itemsize) + 7) // 8
        external = proto.data_location == onnx.TensorProto.EXTERNAL
        data = self._external.view(proto, size, subject) if external else proto.raw_data
        _check_length(len(data), size, "bytes", shape, subject)
        if proto.data_type in _PACKED_BITS:
            packed = onnx.TensorProto(data_type=proto.data_type, dims=shape, raw_data=bytes(data))
            return onnx.numpy_helper.to_array(packed)
        if dtype == np.bool_:  # a byte other than 0 or 1 would make a NumPy bool that is neither true nor false
            return np.frombuffer(data, np.uint8).astype(np.bool_).reshape(shape)
        return np.frombuffer(data, dtype).reshape(shape)

    def _check_elements(self, count: int, subject: str) -> None:
        if count > self._limits.tensor_elements:
            raise LimitError(
                f"{subject} has {count:,} elements, "
                f"over the limit of {self._limits.tensor_elements:,} (Limits.tensor_elements)"
            )


def _read_shape(dims: Sequence[int], subject: str) -> tuple[int, ...]:
    if len(dims) > _MAXIMUM_RANK:
        raise LimitError(f"{subject} has {len(dims)} dimensions, over the limit of {_MAXIMUM_RANK}")
    shape = tuple(dims)
    if min(shape, default=0) < 0 or math.prod(filter(None, shape)) >= 2**59:
        raise ModelError(f"{subject} has the impossible shape {list(shape)}")
    return shape


def _check_length(found: int, needed: int, unit: str, shape: tuple[int, ...], subject: str) -> None:
    if found != needed:
        raise ModelError(f"{subject} has the wrong length: {found} {unit}, where shape {list(shape)} needs {needed}")


def _from_typed_field(proto: onnx.TensorProto, shape: tuple[int, ...], subject: str) -> NDArray[Any]:
    dtype = DTYPES[proto.data_type]
    values = getattr(proto, onnx.helper.tensor_dtype_to_field(proto.data_type))
    needed = math.prod(shape) * (2 if dtype.kind == "c" else 1)
    if proto.data_type in _PACKED_BITS:
        per_value = 8 // _PACKED_BITS[proto.data_type]
        needed = (needed + per_value - 1) // per_value
    _check_length(len(values), needed, "values", shape, subject)
    if dtype.hasobject:
        return np.array([value.decode() for value in values], object).reshape(shape)
    if dtype == np.bool_:
        return np.array(values, np.bool_).reshape(shape)
    return onnx.numpy_helper.to_array(proto)


def _flat_indices(indices: NDArray[Any], values: NDArray[Any], shape: tuple[int, ...], subject: str) -> NDArray[Any]:
    """A sparse tensor gives either offsets or one row of coordinates per value."""
    if values.ndim != 1 or indices.dtype.kind != "i" or indices.shape not in (values.shape, (values.size, len(shape))):
        raise ModelError(f"{subject} has indices that do not match its values")
    bounds = shape if indices.ndim == 2 else (math.prod(shape),)
    try:
        return np.asarray(np.ravel_multi_index(tuple(indices.reshape(values.size, -1).T), bounds))
    except ValueError:
        raise ModelError(f"{subject} has an index outside its shape {list(shape)}") from None
