"""Checks the shapes of feeds against those that a model declares."""

from __future__ import annotations

from collections.abc import Mapping
from functools import lru_cache

from texelrt.glsl.errors import InputError
from texelrt.loading.graph import Dimension, ValueType


def check_shapes(types: Mapping[str, ValueType], shapes: Mapping[str, tuple[int, ...]]) -> None:
    """Dimensions of one name need not agree, since exporters give one name to unrelated sizes."""
    for name, shape in shapes.items():
        declared_type = types[name]
        declared = (declared_type.element or declared_type).shape
        if declared is not None and (reason := _misfit(shape, declared)):
            raise InputError(f"input {name!r} has shape {list(shape)}, but the model takes {list(declared)}: {reason}")


@lru_cache(maxsize=64)  # a decoder feeds one shape many times over
def _misfit(shape: tuple[int, ...], declared: tuple[Dimension, ...]) -> str | None:
    if declared == () and shape == (1,):  # onnxruntime allows it, and its clients rely on that
        return None
    if len(shape) != len(declared):
        return f"the rank must be {len(declared)}"
    for axis, (size, expected) in enumerate(zip(shape, declared)):
        if isinstance(expected, int) and size != expected:
            return f"axis {axis} must be {expected}"
    return None
