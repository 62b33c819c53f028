"""Which tensors the host has, or can work out, without asking the device."""

from __future__ import annotations

from collections.abc import Iterator
from math import inf
from typing import Any

from texelrt.compiler.plan import RANDOM_KEY, FromSizes, HostValue, Result
from texelrt.glsl.ir.kinds import is_float, is_numeric
from texelrt.glsl.ir.size_tensors import MOST_ELEMENTS
from texelrt.glsl.ir.sizes import is_free, is_literal
from texelrt.glsl.ir.tensor import Tensor, ancestors

_DEEPEST_SHAPE_ARITHMETIC = 32


def tensors_in(value: Any) -> Iterator[Tensor]:
    if isinstance(value, Tensor):
        yield value
    elif isinstance(value, list | tuple):
        for item in value:
            yield from tensors_in(item)


def is_on_host(tensor: Tensor) -> bool:
    is_feed = tensor.name is not None and not tensor.on_device
    return tensor.constant or is_feed or tensor.sizes is not None or is_literal(tensor.size, 0)


def has_no_texels(tensor: Tensor) -> bool:
    return not is_numeric(tensor.dtype)


def result_of(tensor: Tensor) -> Result:
    """For one that is not stored on the device."""
    if not tensor.constant and (tensor.sizes is not None or is_literal(tensor.size, 0)):
        return FromSizes(tensor.shape, tensor.dtype, tensor.sizes or ())
    return tensor if tensor.name is None else HostValue(tensor.name)


class ShapeArithmetic:
    """The tensors that come from a few integer feeds alone. Asking the device for one would only cost a round trip."""

    def __init__(self) -> None:
        self._depths: dict[Tensor, float] = {}  # infinite for any other

    def includes(self, tensor: Tensor) -> bool:
        depths = self._depths
        for each in ancestors([tensor], lambda each: not (each in depths or each.constant) and _is_shape_sized(each)):
            if each.constant:
                depths[each] = 0
            elif each not in depths:
                is_small = _is_shape_sized(each)
                depths[each] = 1 + max(map(depths.__getitem__, each.inputs), default=0) if is_small else inf
        return is_on_host(tensor) or depths[tensor] <= _DEEPEST_SHAPE_ARITHMETIC


def _is_shape_sized(tensor: Tensor) -> bool:
    if is_free(tensor.size) or (tensor.body is not None and tensor.body.sized):  # NumPy evaluates only literals
        return False
    is_data = tensor.name is not None and (is_float(tensor.dtype) or tensor.name == RANDOM_KEY or tensor.on_device)
    return tensor.size <= MOST_ELEMENTS and tensor.kernel is None and not is_data
