"""Completes and checks the input shapes that a model is exported for."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from math import prod
from numbers import Integral
from typing import NamedTuple

from texelrt.glsl.errors import InputError, LimitError, UnsupportedError
from texelrt.glsl.ir.kinds import DType, Shape, is_numeric
from texelrt.limits import Limits
from texelrt.loading.declared_shapes import check_shapes
from texelrt.loading.graph import Dimension, Graph, ValueInfo

Shapes = Mapping[str, Sequence[int]]


class InputType(NamedTuple):
    """All that an export knows of an input."""

    shape: Shape
    dtype: DType


def input_types(graph: Graph, given: Shapes, limits: Limits) -> dict[str, InputType]:
    """An input that has an initializer is that constant, unless it is given a shape."""
    declared = {info.name: info for info in graph.inputs}
    named: dict[Dimension, int] = {}
    for name, shape in given.items():
        if name not in declared:
            raise InputError(f"a shape is given for {name!r}, but the inputs are {list(declared)}")
        if not isinstance(shape, Sequence) or not all(isinstance(size, Integral) and size >= 0 for size in shape):
            raise InputError(f"the shape of input {name!r} must be a list of whole numbers, not {shape!r}")
        named.update(zip(declared[name].type.shape or (), map(int, shape)))
    types = {}
    for name, info in declared.items():
        if name in given or name not in graph.initializers:
            dtype = _dtype(info)
            types[name] = InputType(tuple(map(int, given[name])) if name in given else _completed(info, named), dtype)
    for name, (shape, _) in types.items():
        if prod(filter(None, shape)) > limits.tensor_elements:
            raise LimitError(f"input {name!r} passes the limit of {limits.tensor_elements} elements (tensor_elements)")
    check_shapes({name: info.type for name, info in declared.items()}, {name: x.shape for name, x in types.items()})
    return types


def _dtype(info: ValueInfo) -> DType:
    if info.type.kind != "tensor" or info.type.dtype is None or not is_numeric(info.type.dtype):
        described = info.type.text or info.type.kind
        raise UnsupportedError(f"input {info.name!r} is {described}, and a browser bundle takes only numeric tensors")
    return info.type.dtype


def _completed(info: ValueInfo, named: Mapping[Dimension, int]) -> Shape:
    """A named size is what another input has for that name. Failing that, a free batch size is 1."""
    declared = info.type.shape
    sizes = [named.get(size) if isinstance(size, str) and size.isidentifier() else size for size in declared or ()]
    if len(sizes) > 1 and not isinstance(sizes[0], int):
        sizes[0] = 1
    shape = tuple(size for size in sizes if isinstance(size, int))
    if declared is None or len(shape) < len(sizes):
        example = ",".join(str(size) if isinstance(size, int) else "N" for size in sizes) or "N,..."
        found = "no declared shape" if declared is None else f"the shape {list(declared)}"
        raise InputError(f"input {info.name!r} has {found}; give its sizes, as in --shape {info.name}={example}")
    return shape
