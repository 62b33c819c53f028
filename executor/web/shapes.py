"""Completes and checks the input shapes that a model is exported for."""

from __future__ import annotations

import re
from collections.abc import Mapping, Sequence
from math import gcd, prod
from numbers import Integral
from typing import Any, NamedTuple

from texelrt.glsl.errors import InputError, LimitError, UnsupportedError
from texelrt.glsl.ir.kinds import DType, Shape, is_numeric
from texelrt.limits import Limits
from texelrt.loading.declared_shapes import check_shapes
from texelrt.loading.graph import Dimension, Graph, ValueInfo

Shapes = Mapping[str, Sequence[int | range | tuple[int, int] | str]]

MOST_COMBINATIONS = 2**22  # of a signature's ranges; export checks the plans at every one


class Axis(NamedTuple):
    """A size that the caller chooses from a range."""

    name: str  # the model's, or else one made from its place
    sizes: range


class Size(NamedTuple):
    """One size of an input: a sum."""

    constant: int
    axes: tuple[Axis, ...] = ()

    @property
    def sizes(self) -> range:
        least, most = (self.constant + sum(axis.sizes[end] for axis in self.axes) for end in (0, -1))
        return range(least, most + 1, gcd(*[axis.sizes.step for axis in self.axes]) or 1)

    @property
    def name(self) -> str:
        return " + ".join([*[axis.name for axis in self.axes], *[str(self.constant)] * bool(self.constant)])

    def at(self, values: Mapping[Axis, Any]) -> Any:
        return self.constant + sum(values[axis] for axis in self.axes)


class InputType(NamedTuple):
    """All that an export knows of an input."""

    sizes: tuple[Size, ...]
    dtype: DType


def axes_of(inputs: Mapping[str, InputType]) -> list[Axis]:
    return list(dict.fromkeys(axis for each in inputs.values() for size in each.sizes for axis in size.axes))


def shapes_at(inputs: Mapping[str, InputType], values: Mapping[Axis, int]) -> dict[str, Shape]:
    return {name: tuple(size.at(values) for size in each.sizes) for name, each in inputs.items()}


def middle_sizes(inputs: Mapping[str, InputType]) -> dict[Axis, int]:
    """They differ where they can, since equal sizes may take a way that others do not."""
    axes = enumerate(axes_of(inputs))
    return {axis: axis.sizes[min(len(axis.sizes) // 2 + number, len(axis.sizes) - 1)] for number, axis in axes}


def typical_sizes(inputs: Mapping[str, InputType]) -> dict[Axis, int]:
    """The middle of each range, but a batch of one."""
    batches = {
        axis
        for each in inputs.values()
        for size in each.sizes[:1]
        for axis in size.axes
        if 1 in axis.sizes and (len(each.sizes) == 4 or "batch" in axis.name.lower())
    }
    return middle_sizes(inputs) | dict.fromkeys(batches, 1)


def input_types(graph: Graph, given: Shapes, limits: Limits) -> dict[str, InputType]:
    """An input that has an initializer is that constant, unless it is given a shape."""
    declared = {info.name: info for info in graph.inputs}
    named: dict[Dimension, Size] = {}
    for name, shape in given.items():
        if name not in declared:
            raise InputError(f"a shape is given for {name!r}, but the inputs are {list(declared)}")
        if isinstance(shape, str) or not isinstance(shape, Sequence):
            raise InputError(f"the shape of input {name!r} must be a list of whole numbers or ranges, not {shape!r}")
    listed = {name: _listed_sizes(declared[name], shape, named) for name, shape in given.items()}
    types = {}
    for name, info in declared.items():
        if name in given or name not in graph.initializers:
            dtype = _dtype(info)
            sizes = [_resolved(name, x, named) for x in listed[name]] if name in given else _completed(info, named)
            types[name] = InputType(tuple(sizes), dtype)
    axes = axes_of(types)
    least, most = (shapes_at(types, {axis: axis.sizes[end] for axis in axes}) for end in (0, -1))
    for name, largest in most.items():
        if prod(filter(None, largest)) > limits.tensor_elements:
            raise LimitError(f"input {name!r} passes the limit of {limits.tensor_elements} elements (tensor_elements)")
    for shapes in (least, most):
        check_shapes({name: info.type for name, info in declared.items()}, shapes)
    if (count := prod(len(axis.sizes) for axis in axes)) > MOST_COMBINATIONS:
        raise LimitError(
            f"the ranges hold {count:,} combinations of sizes, and the limit is {MOST_COMBINATIONS:,}; "
            "narrow one, or give it a step, as in 32..4096:32"
        )
    return types


def _listed_sizes(info: ValueInfo, shape: Sequence[Any], named: dict[Dimension, Size]) -> list[Size | str]:
    """Adds to `named`. Inputs share an axis where they give one name the same range."""
    declared, sizes = info.type.shape or (), list[Size | str]()
    for at, entry in enumerate(shape):
        if isinstance(entry, str):
            sizes.append(entry)
            continue
        values, label = _range(info.name, entry, shape), declared[at] if at < len(declared) else None
        size = Size(values[0]) if values[0] == values[-1] else Size(0, (Axis(f"{info.name}[{at}]", values),))
        if isinstance(label, str) and label.isidentifier():
            shared = Size(0, (Axis(label, values),)) if size.axes else size
            # Exporters give one name to unrelated sizes, such as a picture's two sides.
            is_taken = (size.axes and shared in sizes) or named.get(label, shared).axes not in ((), shared.axes)
            if not is_taken:
                size = named[label] = shared
        sizes.append(size)
    return sizes


def _range(name: str, entry: Any, shape: Sequence[Any]) -> range:
    ends = entry if isinstance(entry, tuple | list) else (entry, entry)
    if len(ends) == 2 and all(isinstance(end, Integral) for end in ends):
        entry = range(int(ends[0]), int(ends[1]) + 1)
    if not (isinstance(entry, range) and entry and entry.start >= 0 and entry.step > 0):
        raise InputError(f"the shape of input {name!r} must be a list of whole numbers or rising ranges, not {shape!r}")
    return entry


def _sum(text: str, named: Mapping[Dimension, Size]) -> Size | None:
    """Of numbers and named sizes, as in "past + 1"."""
    terms = [Size(int(term)) if term.isdecimal() else named.get(term) for term in re.split(r"\s*\+\s*", text.strip())]
    known = [term for term in terms if term is not None]
    if len(known) < len(terms):
        return None
    return Size(sum(term.constant for term in known), tuple(axis for term in known for axis in term.axes))


def _resolved(name: str, size: Size | str, named: Mapping[Dimension, Size]) -> Size:
    found = _sum(size, named) if isinstance(size, str) else size
    if found is None:
        raise InputError(
            f"the size {size!r} of input {name!r} is no sum of whole numbers and named sizes that are given: "
            f"{list(named)}"
        )
    return found


def _dtype(info: ValueInfo) -> DType:
    if info.type.kind != "tensor" or info.type.dtype is None or not is_numeric(info.type.dtype):
        described = info.type.text or info.type.kind
        raise UnsupportedError(f"input {info.name!r} is {described}, and a browser bundle takes only numeric tensors")
    return info.type.dtype


def _completed(info: ValueInfo, named: Mapping[Dimension, Size]) -> list[Size]:
    """A named size is what other inputs have for that name, or for its terms. Failing that, a batch size is 1."""
    declared = info.type.shape
    sizes = [_sum(str(size), named) for size in declared or ()]
    if len(sizes) > 1 and sizes[0] is None:
        sizes[0] = Size(1)
    known = [size for size in sizes if size is not None]
    if declared is None or len(known) < len(sizes):
        example = ",".join("N" if size is None else size.name.replace(" ", "") or "0" for size in sizes) or "N,..."
        found = "no declared shape" if declared is None else f"the shape {list(declared)}"
        raise InputError(f"input {info.name!r} has {found}; give its sizes, as in --shape {info.name}={example}")
    return known
