"""The kinds of value that expressions compute with, and how tensor types map onto them."""

from __future__ import annotations

from enum import IntEnum
from functools import cache
from typing import Any

import ml_dtypes
import numpy as np
from numpy.typing import NDArray

from texelrt.glsl.errors import LimitError, UnsupportedError

Array = NDArray[Any]
DType = np.dtype[Any]
Shape = tuple[int, ...]


class Kind(IntEnum):
    """In order of promotion."""

    BOOL = 0
    INDEX = 1  # addressing arithmetic: never wraps, so it may be simplified
    INT = 2
    UINT = 3
    LONG = 4  # on the GPU 32 bits, where overflow is a fault, unless the target has `wide_integers`
    ULONG = 5
    FLOAT = 6  # of any width: a body is computed in doubles if its tensor or one that it loads is double
    DOUBLE = 7  # what lowering makes of the floats of such a body


BOOL, INDEX, INT, UINT, LONG, ULONG, FLOAT, DOUBLE = Kind

GLSL_TYPES = dict(zip(Kind, ("bool", "int", "int", "uint", "int", "uint", "float", "double")))

_SIGNED, _UNSIGNED = (-(2**31), 2**31 - 1), (0, 2**32 - 1)
DEVICE_RANGES = {
    BOOL: (0, 1),
    INDEX: _SIGNED,
    INT: _SIGNED,
    UINT: _UNSIGNED,
    LONG: _SIGNED,
    ULONG: _UNSIGNED,
    FLOAT: (0, 0),  # floats have no tracked range
    DOUBLE: (0, 0),
}
WIDE_RANGES = {LONG: (-(2**63), 2**63 - 1), ULONG: (0, 2**64 - 1)}

# Exporters write INT64_MAX and its neighbours for "no bound". In 32 bits these saturate, and other wide values fail.
SENTINEL = 2**62


class TooWideError(LimitError):
    """A 64-bit integer needs more than 32 bits. Whoever can plan again does so, with `Target.wide_integers`."""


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


def one_word_type(dtype: DType) -> DType:
    """The 32-bit type of the same sort as a 64-bit one."""
    return np.dtype(f"{dtype.kind}4")


def is_numeric(dtype: DType) -> bool:
    return dtype.kind not in "OUSc"


def is_float(dtype: DType) -> bool:
    return "float" in dtype.name


def is_half(dtype: DType) -> bool:
    """Whether it is float16 or bfloat16."""
    return dtype.itemsize == 2 and is_float(dtype)


@cache
def integer_range(dtype: DType) -> tuple[int, int]:
    """The least and greatest value of an integer or boolean type."""
    if dtype == np.bool_:
        return 0, 1
    info = ml_dtypes.iinfo(dtype)  # type: ignore[no-untyped-call]
    return int(info.min), int(info.max)
