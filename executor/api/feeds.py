"""Checks what a caller feeds against what the model declares."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

import numpy as np
from numpy.typing import NDArray

from texelrt.api.ort_value import OrtValue
from texelrt.device.opengl.texture_feed import TextureFeed
from texelrt.device.opengl.views import Surface, TextureView
from texelrt.device.protocol import DeviceValue
from texelrt.glsl.errors import InputError, UnsupportedError
from texelrt.loading.declared_shapes import check_shapes
from texelrt.loading.graph import Graph, ValueType
from texelrt.ops.maps import Maps
from texelrt.runtime.device_tensor import DeviceTensor
from texelrt.runtime.growing import GrowingTensor

_UNDECLARED = ValueType("undeclared")
_DEVICE_TENSORS = frozenset({DeviceTensor, GrowingTensor})


class FeedChecker:
    """Built once for a graph, and safe to share between threads."""

    def __init__(self, graph: Graph) -> None:
        self._types = {info.name: info.type for info in graph.inputs}
        self._plain_dtypes = {
            name: declared.dtype
            for name, declared in self._types.items()
            if declared.dtype is not None and not declared.dtype.hasobject
        }
        without_default = [info for info in graph.inputs if info.name not in graph.initializers]
        self._required = [info.name for info in without_default if info.type.kind != "optional"]
        self._absent: dict[str, object] = {info.name: None for info in without_default if info.type.kind == "optional"}
        self._last_accepted: list[tuple[str, Any]] | None = None

    def prepare(self, feed: Mapping[str, Any]) -> dict[str, object]:
        """Each value as a C-ordered array in native byte order, a `DeviceValue`, a list of these, or None.

        An omitted optional is None. An omitted input that has an initializer stays omitted. Arrays that need no
        conversion are not copied.
        """
        if type(feed) is not dict and not isinstance(feed, Mapping):
            raise InputError(f"the feed must be a dict from input names to arrays, not {type(feed).__name__}")
        prepared = self._absent.copy()
        shapes: list[tuple[str, Any]] = []
        for name, value in feed.items():
            kind = type(value)
            is_plain = value.flags.c_contiguous if kind is np.ndarray else kind in _DEVICE_TENSORS
            if is_plain and value.dtype is self._plain_dtypes.get(name):
                shapes.append((name, value.shape))
            elif name in self._types:
                value = _convert(value, self._types[name], f"input {name!r}")
                shapes.append((name, getattr(value, "shape", None)))
            elif value is None:  # onnxruntime takes it for an optional input, whatever its name
                continue
            else:
                raise InputError(f"the model has no input {name!r}; its inputs are {list(self._types)}")
            prepared[name] = value
        if shapes != self._last_accepted:
            self.check_presence(prepared)
            check_shapes(self._types, {name: tuple(shape) for name, shape in shapes if shape is not None})
            self._last_accepted = shapes
        return prepared

    def check_presence(self, prepared: Mapping[str, object]) -> None:
        if missing := [repr(name) for name in self._required if name not in prepared]:
            raise InputError(f"the feed is missing the input{'s' * (len(missing) > 1)} {', '.join(missing)}")


def _convert(value: object, declared: ValueType, subject: str) -> object:
    element = declared.element or _UNDECLARED
    match declared.kind:
        case "optional":
            return None if value is None else _convert(value, element, subject)
        case "sequence":
            if not isinstance(value, list | tuple):
                raise InputError(f"{subject} is a sequence, so it takes a list of arrays, not {type(value).__name__}")
            return [_convert(item, element, f"item {index} of {subject}") for index, item in enumerate(value)]
        case "other" if declared.entries is not None:
            return _as_map(value, *declared.entries, subject)
        case "other":
            raise UnsupportedError(f"{subject} has the type {declared.text}, which texelrt does not implement")
    if isinstance(value, OrtValue):
        value = value._value
    if isinstance(value, TextureView | Surface):
        return TextureFeed(TextureView.of(value, subject), declared, subject)
    if isinstance(value, DeviceValue):
        _check_dtype(np.dtype(value.dtype), declared.dtype, subject)
        return value
    if isinstance(value, list | tuple | range | int | float | complex | str | np.generic):
        return _from_python(value, declared.dtype, subject)
    if not hasattr(value, "__array__"):
        raise InputError(f"{subject} must be an array, a nested list or a number, not {type(value).__name__}")
    try:
        array = np.asarray(value)
    except (TypeError, ValueError, RuntimeError) as error:
        raise InputError(f"{subject} cannot be read as an array: {error}") from None
    if array.dtype.kind in "USOT" and (declared.dtype is None or declared.dtype.hasobject):
        return _as_strings(array, subject)
    native = array.dtype if array.dtype.isnative else array.dtype.newbyteorder()
    _check_dtype(native, declared.dtype, subject)
    return np.asarray(array, native, order="C")


def _as_map(value: object, key_type: np.dtype[Any], value_type: np.dtype[Any], subject: str) -> NDArray[Any]:
    if not isinstance(value, Mapping):
        raise InputError(f"{subject} is a map, so it takes a dict, not {type(value).__name__}")
    keys = _from_python(list(value), key_type, f"the list of keys of {subject}")
    values = _from_python(list(value.values()), value_type, subject)
    if keys.ndim != 1 or values.ndim != 1:
        raise InputError(f"{subject} must map single keys to single values")
    return Maps(keys, values).boxed()


def _check_dtype(found: np.dtype[Any], declared: np.dtype[Any] | None, subject: str) -> None:
    if declared is not None and found != declared:
        raise InputError(f"{subject} is {found}, but the model takes {'strings' if declared.hasobject else declared}")


def _as_strings(value: object, subject: str) -> NDArray[Any]:
    array = np.asarray(value, object)
    items = [item.decode("utf-8", "backslashreplace") if isinstance(item, bytes) else item for item in array.flat]
    if not all(isinstance(item, str) for item in items):
        raise InputError(f"{subject} must hold only strings")
    return np.array(items, object).reshape(array.shape)


def _from_python(value: object, dtype: np.dtype[Any] | None, subject: str) -> NDArray[Any]:
    """Python's numbers have no width, so they take the declared type, provided that they fit it."""
    try:
        array = np.asarray(value, order="C")
    except (TypeError, ValueError, RuntimeError):
        raise InputError(f"{subject} is not a rectangular list of numbers: its rows differ in length or type") from None
    if dtype is None:
        dtype = np.dtype(object) if array.dtype.kind in "US" else array.dtype
    if dtype.hasobject:
        return _as_strings(value, subject)
    if array.dtype.kind == "f" and dtype.kind in "iu" and np.any(np.abs(array) >= 2.0**53):
        array = np.asarray(value, object)  # NumPy may have rounded a large integer to find a common type
    return cast_exactly(array, dtype, subject)


def cast_exactly(array: NDArray[Any], dtype: np.dtype[Any], subject: str) -> NDArray[Any]:
    """Floats may be rounded. A value that would overflow, wrap or lose its fraction is an `InputError`."""
    if array.dtype == dtype:
        return np.asarray(array, order="C")
    if array.dtype.hasobject:
        numeric = all(isinstance(item, int | float | np.number) for item in array.flat)
    else:
        numeric = bool(np.can_cast(array.dtype, np.clongdouble if dtype.kind == "c" else np.longdouble))
    if not numeric:
        raise InputError(f"{subject} holds values that are not {dtype} numbers")
    try:
        with np.errstate(all="ignore"):
            result = array.astype(dtype, order="C")
            if "float" in dtype.name or dtype.kind == "c":
                source = array.astype(np.float64) if array.dtype.hasobject else array
                lost = np.isfinite(source) & ~np.isfinite(result)
            else:
                lost = (result.astype(array.dtype) != array) | ((result < 0) != (array < 0))
    except (OverflowError, TypeError, ValueError):
        raise InputError(f"{subject} holds a value that does not fit {dtype}") from None
    if np.any(lost):
        raise InputError(f"{subject} holds the value {array[lost].flat[0]}, which does not fit {dtype}")
    return result
