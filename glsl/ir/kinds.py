"""The kinds of value that expressions compute with, and how tensor types map onto them."""

from __future__ import annotations

from enum import IntEnum
from functools import cache
from typing import Any

import ml_dtypes
import numpy as np
from numpy.typing import NDArray

from texelrt.glsl.errors import UnsupportedError

Array = NDArray[Any]
DType = np.dtype[Any]
Shape = tuple[int, ...]


class Kind(IntEnum):
    """In order of promotion."""

    BOOL = 0
    INDEX = 1  # addressing arithmetic: never wraps, so it may be simplified
    INT = 2
    UINT = 3
    LONG = 4  # 64 bits on the host; 32 on the GPU, where overflow is a fault
    ULONG = 5
    FLOAT = 6


BOOL, INDEX, INT, UINT, LONG, ULONG, FLOAT = Kind

GLSL_TYPES = {BOOL: "bool", INDEX: "int", INT: "int", UINT: "uint", LONG: "int", ULONG: "uint", FLOAT: "float"}

_SIGNED, _UNSIGNED = (-(2**31), 2**31 - 1), (0, 2**32 - 1)
DEVICE_RANGES = {
    BOOL: (0, 1),
    INDEX: _SIGNED,
    INT: _SIGNED,
    UINT: _UNSIGNED,
    LONG: _SIGNED,
    ULONG: _UNSIGNED,
    FLOAT: (0, 0),  # floats have no tracked range
}

# Exporters write INT64_MAX and its neighbours for "no bound". These saturate; other wide values are errors.
SENTINEL = 2**62


@cache
def kind_of(dtype: DType) -> Kind:
    """The kind in which elements of `dtype` are computed."""
    name = dtype.name
    if name == "bool":
        return BOOL
    if "float" in name:
        return FLOAT
    if "int" in name:
        return {"int64": LONG, "uint64": ULONG, "uint32": UINT}.get(name, INT)
    raise UnsupportedError(f"{'string' if dtype.kind in 'OUS' else name} tensors cannot be computed on the GPU")


def is_numeric(dtype: DType) -> bool:
    return dtype.kind not in "OUSc"


def is_float(dtype: DType) -> bool:
    return "float" in dtype.name


@cache
def integer_range(dtype: DType) -> tuple[int, int]:
    """The least and greatest value of an integer or boolean type."""
    if dtype == np.bool_:
        return 0, 1
    info = ml_dtypes.iinfo(dtype)  # type: ignore[no-untyped-call]
    return int(info.min), int(info.max)
