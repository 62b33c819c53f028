"""Checks the shapes of feeds against those that a model declares."""

from __future__ import annotations

from collections.abc import Mapping

from texelrt.glsl.errors import InputError
from texelrt.loading.graph import Dimension, ValueType


def check_shapes(types: Mapping[str, ValueType], shapes: Mapping[str, tuple[int, ...]]) -> None:
    """Dimensions of one name need not agree, since exporters give one name to unrelated sizes."""
    for name, declared_type in types.items():
        declared = (declared_type.element or declared_type).shape
        if declared is None or name not in shapes:
            continue
        shape = shapes[name]
        if declared == () and shape == (1,):  # onnxruntime allows it, and its clients rely on that
            continue
        _check_fixed_sizes(name, shape, declared)


def _check_fixed_sizes(name: str, shape: tuple[int, ...], declared: tuple[Dimension, ...]) -> None:
    summary = f"input {name!r} has shape {list(shape)}, but the model takes {list(declared)}"
    if len(shape) != len(declared):
        raise InputError(f"{summary}: the rank must be {len(declared)}")
    for axis, (size, expected) in enumerate(zip(shape, declared)):
        if isinstance(expected, int) and size != expected:
            raise InputError(f"{summary}: axis {axis} must be {expected}")
