"""MurmurHash3, in its 32-bit form for x86. One definition serves shaders and, for strings, the host."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import numpy as np
from onnx import TensorProto

from texelrt.glsl.ir.expr import Expr, const
from texelrt.glsl.ir.kinds import UINT, Array, is_float
from texelrt.glsl.ir.tensor import Tensor, apply
from texelrt.ops.cast import bit_cast
from texelrt.ops.common import on_host, require
from texelrt.ops.registry import MICROSOFT, operator


def _murmur(words: Sequence[Any], length: int, seed: int, word: Callable[[int], Any]) -> Any:
    """The hash of `length` bytes, padded with zeros to whole words. `word` makes a 32-bit unsigned like them."""

    def rotated(value: Any, bits: int) -> Any:
        return value << word(bits) | value >> word(32 - bits)

    state = word(seed % 2**32)
    for at, value in enumerate(words):
        state = state ^ rotated(value * word(0xCC9E2D51), 15) * word(0x1B873593)
        if at < length // 4:
            state = rotated(state, 13) * word(5) + word(0xE6546B64)
    state = state ^ word(length)
    for shift, factor in ((16, 0x85EBCA6B), (13, 0xC2B2AE35)):
        state = (state ^ state >> word(shift)) * word(factor)
    return state ^ state >> word(16)


@operator("MurmurHash3", domain=MICROSOFT)
def murmur_hash(x: Tensor, *, positive: int = 1, seed: int = 0) -> Tensor:
    dtype = np.uint32 if positive else np.int32

    def of_strings(strings: Array) -> Array:
        with np.errstate(over="ignore"):
            hashes = [
                _murmur(list(np.frombuffer(data + bytes(-len(data) % 4), "<u4")), len(data), seed, np.uint32)
                for data in map(str.encode, strings.flat)
            ]
        return np.array(hashes, np.uint32).view(dtype).reshape(strings.shape)

    def of_number(value: Expr) -> Expr:
        words = [value.to(UINT), (value >> 16 >> 16).to(UINT)][: x.dtype.itemsize // 4]
        hashed: Expr = _murmur(words, x.dtype.itemsize, seed, partial(const, kind=UINT))
        return hashed

    if x.dtype.hasobject:
        return on_host(of_strings, x)
    require(x.dtype.kind in "iuf" and x.dtype.itemsize in (4, 8), f"it cannot hash {x.dtype}")
    bits = (
        bit_cast(x, to=TensorProto.UINT64 if x.dtype.itemsize == 8 else TensorProto.UINT32) if is_float(x.dtype) else x
    )
    return apply(of_number, bits, dtype=dtype)
