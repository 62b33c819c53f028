"""Small things that many operators need."""

from __future__ import annotations

from collections.abc import Callable, Iterable
from functools import wraps
from typing import Any, cast

import numpy as np
import onnx

from texelrt.glsl.errors import ModelError
from texelrt.glsl.ir.index import flatten
from texelrt.glsl.ir.kinds import Array, DType, Shape
from texelrt.glsl.ir.tensor import Tensor, apply, compute, constant
from texelrt.glsl.ir.tracing import current
from texelrt.glsl.ir.views import move_axis, reshape
from texelrt.ops.registry import Function, operator


def require(condition: object, message: str) -> None:
    if not condition:
        raise ValueError(message)


def well_formed(condition: object, message: str) -> None:
    """`require` for attributes, which are the model's fault whatever is fed."""
    if not condition:
        raise ModelError(message)


def axis_of(axis: int, rank: int) -> int:
    """ONNX counts negative axes from the end. An axis that a run gives is pinned."""
    require(-rank <= axis < rank, f"axis {axis} is outside a tensor of rank {rank}")
    return int(axis) % rank


def axes_in(axes: Iterable[int], rank: int) -> list[int]:
    found = [axis_of(axis, rank) for axis in axes]
    require(len(set(found)) == len(found), f"the axes {found} repeat")
    return found


def element_type(code: int) -> DType:
    """The type that a `to` or `dtype` attribute names."""
    require(code in onnx.helper.get_all_tensor_dtypes(), f"{code} is not an element type")
    return np.dtype(onnx.helper.tensor_dtype_to_np_dtype(code))


def scalar(x: Tensor, name: str) -> Tensor:
    require(x.size == 1, f"{name} must be one number, not a tensor of shape {list(x.shape)}")
    return reshape(x, ())


def in_layout(function: Callable[[Tensor], Tensor], x: Tensor, channels_last: int) -> Tensor:
    """Applies a function that wants channels on axis 1 to images that may have them last."""
    if not channels_last:
        return function(x)
    require(x.rank >= 2, f"a tensor of shape {list(x.shape)} has no channels")
    return move_axis(function(move_axis(x, x.rank - 1, 1)), 1, x.rank - 1)


def on_host(function: Callable[..., Array], *inputs: Tensor, free_axis: int | None = None) -> Tensor:
    """For strings, which no shader can hold, and results whose size along `free_axis` depends on values.

    `function` runs after the trace, so it must take any free size as an input, and not in its closure.
    """
    if all(x.constant for x in inputs):
        return constant(function(*[x.numpy() for x in inputs]))
    return current().run_on_host(lambda *arrays: [function(*arrays)], inputs, [free_axis])[0]


def looked_up(table: Array, positions: Tensor) -> Tensor:
    """The entries of a vector at `positions`."""
    if table.dtype.hasobject:
        return on_host(lambda found: table[found.ravel()].reshape(found.shape), positions)
    entries = constant(table)
    return apply(lambda position: entries[position], positions, dtype=table.dtype)


def moves_elements(function: Function) -> Function:
    """Lets an operator that only moves elements take strings: it moves their numbers, and the host looks them up."""

    @wraps(function)
    def with_strings(*inputs: Any, **attributes: Any) -> Any:
        strings = {at: x for at, x in enumerate(inputs) if isinstance(x, Tensor) and x.dtype.hasobject}
        if not strings:
            return function(*inputs, **attributes)
        numbered, first = list(inputs), 1  # zero, which padding gives, is the empty string
        for at, x in strings.items():
            numbered[at] = _numbers(x.shape, first)
            first += x.size
        result = function(*numbered, **attributes)
        parts = result if isinstance(result, tuple) else (result,)
        found = tuple(on_host(_strings_numbered, part, *strings.values()) for part in parts)
        return found if isinstance(result, tuple) else found[0]

    return cast("Function", with_strings)


def _numbers(shape: Shape, first: int) -> Tensor:
    return compute(shape, np.int32, lambda *at: flatten(at, shape) + first)


def _strings_numbered(numbers: Array, *strings: Array) -> Array:
    table = np.concatenate([np.array([""], object), *(each.reshape(-1) for each in strings)])
    return np.reshape(table[numbers.reshape(-1)], numbers.shape)


def broadcasting(name: str) -> Callable[[Function], Function]:
    """Register a binary operator. Before opset 7, `axis` says where the second operand's shape lines up."""

    def register(function: Function) -> Function:
        @operator(name)
        def aligned(a: Tensor, b: Tensor, *, broadcast: int = 0, axis: int | None = None) -> Any:
            if broadcast and axis is not None:
                b = reshape(b, b.shape + (1,) * (a.rank - axis_of(axis, a.rank) - b.rank))
            return function(a, b)

        return operator(name, 7)(function)

    return register
