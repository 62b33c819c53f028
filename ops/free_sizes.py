"""Choices that depend on free sizes, made so that one plan serves a wide class of them."""

from __future__ import annotations

from collections.abc import Callable

import numpy as np

from texelrt.glsl.ir.algebra import call
from texelrt.glsl.ir.sizes import at_most, hint, is_free
from texelrt.glsl.ir.tensor import Tensor, apply
from texelrt.glsl.ir.tracing import current

_ROOM = 16  # how far a free size may grow past its typical value before it takes another plan
_LEAST_CEILING = 256


def stays_small(size: int, limit: int) -> bool:
    """Whether to take a method that suits sizes up to `limit`, and is right but slower beyond."""
    return hint(size) <= limit and size <= limit * _ROOM


def ceiling(size: int) -> int:
    """A plain number that `size` does not pass, for counting the steps of a search or the rounds of a sort."""
    if not is_free(size):
        return size
    most = max(_LEAST_CEILING, 1 << (hint(size) * _ROOM // 2).bit_length())
    while size > most:
        most *= _ROOM
    while at_most(size, most // 2) and most > 1:
        most //= 2
    return most


def are_equal(a: int, b: int) -> bool:
    """For a shortcut that equal sizes allow. Sizes that typically differ go the long way, even when they coincide."""
    return hint(a) == hint(b) and a == b


def read_float_bits(x: Tensor) -> tuple[int, ...]:
    """The elements as float32s, each given by its bits so that it can be a free size."""
    if x.constant or x.name is not None:
        return tuple(current().read(x).astype(np.float32).ravel().view(np.int32).tolist())
    return current().read_sizes(apply(lambda value: call("float_bits", value), x, dtype=np.int32))


def float_of(bits: int) -> np.float32:
    """It pins free bits."""
    return np.int32(int(bits)).view(np.float32)


def derived(function: Callable[..., int], *sizes: int) -> int:
    """A size that has no formula: each run calls `function` with the values of `sizes`."""
    return current().sizes.real(function, sizes) if is_free(*sizes) else function(*sizes)
