"""Checks the shapes of feeds against those that a model declares."""

from __future__ import annotations

from collections.abc import Mapping

from texelrt.glsl.errors import InputError
from texelrt.loading.graph import Dimension, ValueType

# Exporters write these for "any size", so two of them need not agree.
_PLACEHOLDER_DIMENSIONS = frozenset({"?", "*", "-1", "none", "unk", "unknown", "dyn", "dynamic"})


def check_shapes(types: Mapping[str, ValueType], shapes: Mapping[str, tuple[int, ...]]) -> None:
    bound: dict[str, tuple[int, str, int]] = {}
    for name, declared_type in types.items():
        declared = (declared_type.element or declared_type).shape
        if declared is None or name not in shapes:
            continue
        shape = shapes[name]
        if declared == () and shape == (1,):  # onnxruntime allows it, and its clients rely on that
            continue
        _check_fixed_sizes(name, shape, declared)
        for axis, (size, symbol) in enumerate(zip(shape, declared)):
            if isinstance(symbol, str) and symbol.lower() not in _PLACEHOLDER_DIMENSIONS:
                first_size, first_name, first_axis = bound.setdefault(symbol, (size, name, axis))
                if size != first_size:
                    raise InputError(
                        f"the dimension {symbol!r} is {first_size} in input {first_name!r} (axis {first_axis}), "
                        f"but {size} in input {name!r} (axis {axis})"
                    )


def _check_fixed_sizes(name: str, shape: tuple[int, ...], declared: tuple[Dimension, ...]) -> None:
    summary = f"input {name!r} has shape {list(shape)}, but the model takes {list(declared)}"
    if len(shape) != len(declared):
        raise InputError(f"{summary}: the rank must be {len(declared)}")
    for axis, (size, expected) in enumerate(zip(shape, declared)):
        if isinstance(expected, int) and size != expected:
            raise InputError(f"{summary}: axis {axis} must be {expected}")
