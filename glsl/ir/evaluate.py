"""Evaluating expressions with NumPy, in true 64 bits. This is how constants fold and shapes are computed."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

import numpy as np
from numpy.lib.stride_tricks import as_strided

from texelrt.glsl.errors import LimitError, error_at
from texelrt.glsl.ir import index
from texelrt.glsl.ir import tensor as tensors
from texelrt.glsl.ir.expr import Expr, postorder
from texelrt.glsl.ir.kinds import BOOL, DOUBLE, FLOAT, INDEX, INT, LONG, UINT, ULONG, Array, Kind, is_half
from texelrt.glsl.ir.primitives import PRIMITIVES
from texelrt.glsl.ir.tracing import current

_KEPT_ELEMENTS = 4096  # larger results are uploaded once and not kept on the host
_LOOP_BLOCK_ELEMENTS = 2**20
_TYPES = {BOOL: np.bool_, INDEX: np.int64, INT: np.int32, UINT: np.uint32, LONG: np.int64, ULONG: np.uint64}


def evaluate(root: tensors.Tensor, feeds: Mapping[str, Array] | None = None) -> Array:
    """The value of a constant, or of a tensor whose placeholders are all in `feeds`."""
    order = tensors.ancestors([root], lambda tensor: tensor.array is None)
    last_reader = {source: tensor for tensor in order for source in tensor.inputs}
    values: dict[tensors.Tensor, Array] = {}
    for tensor in order:
        if tensor.array is not None:
            values[tensor] = tensor.array if tensor.unrounded is None else tensor.unrounded
            continue
        if tensor.name is not None and feeds is not None:
            values[tensor] = feeds[tensor.name]
            continue
        if tensor.constant and tensor.size * tensor.dtype.itemsize > current().host_bytes:
            raise error_at(
                tensor.origin, LimitError, f"a constant of shape {list(tensor.shape)} passes the limit host_bytes"
            )
        if tensor.reduces and tensor.constant:
            steps = tensor.size * max((read.times for read in tensor.reads), default=1)
            if steps > current().host_bytes:
                raise error_at(
                    tensor.origin, LimitError, f"folding it takes {steps:,} steps, more than the limit host_bytes"
                )
        with np.errstate(all="ignore"):
            value = values[tensor] = _Evaluator(tensor, values).result()
            if tensor.constant and tensor.size <= _KEPT_ELEMENTS:
                tensor.unrounded = None if value.dtype == tensor.dtype else value.copy()
                tensor.array = value.astype(tensor.dtype, order="C")
        for source in tensor.inputs:
            if last_reader[source] is tensor:
                del values[source]
    with np.errstate(all="ignore"):
        return values[root].astype(root.dtype, copy=False) if is_half(root.dtype) else values[root]


class _Evaluator:
    """Each variable is an axis of its own, counted from the right, and broadcasting does the rest."""

    def __init__(self, tensor: tensors.Tensor, inputs: Mapping[tensors.Tensor, Array]) -> None:
        self.tensor, self.inputs = tensor, inputs
        floats = np.float64 if tensor.has_doubles else np.float32
        self.types: dict[Kind, Any] = {**_TYPES, FLOAT: floats, DOUBLE: np.float64}
        # Shaders pass 16-bit floats on in 32 bits. So must this, or results would change when a size becomes free.
        keeps_digits = is_half(tensor.dtype) and (
            not tensor.is_view or any(inputs[source].dtype == np.float32 for source in tensor.inputs)
        )
        self.dtype = np.dtype(np.float32) if keeps_digits else tensor.dtype

    def result(self) -> Array:
        tensor = self.tensor
        if tensor.reshaped is not None and tensor.reshaped in self.inputs:
            return self.inputs[tensor.reshaped].reshape(tensor.shape)
        if tensor.joined is not None:
            parts, axis = tensor.joined
            return np.concatenate([self.inputs[part] for part in parts], axis, dtype=self.dtype, casting="unsafe")
        assert tensor.body is not None
        axes = tensors.axes_of(tensor.shape)
        ranges = {axis: (0, tensor.shape[at], tensor.rank - at) for at, axis in enumerate(axes) if axis.op == "var"}
        value = self.value(tensor.body, ranges, tensor.rank, tensor.size).astype(self.dtype, copy=False)
        return value if value.shape == tensor.shape else np.broadcast_to(value, tensor.shape)

    def value(self, root: Expr, ranges: dict[Expr, tuple[int, int, int]], rank: int, size: int) -> Array:
        """`ranges` gives each variable's start, length and axis."""
        values: dict[Expr, Array] = {}
        for item in postorder([root], lambda item: item.op != "reduce" and not self.is_strided(item)):
            if item.op == "var":
                start, length, axis = ranges[item]
                result: Any = np.arange(start, start + length).reshape((-1,) + (1,) * (axis - 1))
            elif item.op == "reduce":
                result = self.loop(item, ranges, rank, size)
            elif self.is_strided(item):
                result = self.strided(item, ranges, rank)
            else:
                result = self.operation(item, [values[arg] for arg in item.args])
            values[item] = np.asarray(result).astype(self.types[item.kind], copy=False)
        return values[root]

    def operation(self, item: Expr, args: list[Array]) -> Any:
        op = item.op
        if op == "const":
            return item.value
        if op == "linear":
            return sum((arg * factor for arg, factor in zip(args, item.value[0])), item.value[1])
        if op == "quotient":
            return args[0] // item.value
        if op == "remainder":
            return args[0] % item.value
        if op == "load":
            array = self.inputs[item.value]
            return array[tuple(np.minimum(np.maximum(at, 0), extent - 1) for at, extent in zip(args, array.shape))]
        if op == "select":
            return np.where(*args)
        if op == "cast":
            return args[0]
        return PRIMITIVES[op].numpy(*args)

    @staticmethod
    def is_strided(item: Expr) -> bool:
        """Whether `item` is a load that a NumPy view can stand for, which is far quicker than gathering."""
        return item.op == "load" and all(
            at.lo >= 0 and at.hi < extent and all(term.op == "var" for term in index.terms_of(at)[0])
            for at, extent in zip(item.args, item.value.shape)
        )

    def strided(self, load: Expr, ranges: dict[Expr, tuple[int, int, int]], rank: int) -> Array:
        array = self.inputs[load.value]
        shape, strides, corner = [1] * rank, [0] * rank, []
        for at, stride in zip(load.args, array.strides):
            terms, first = index.terms_of(at)
            for term, coefficient in terms.items():
                start, shape[-ranges[term][2]], axis = ranges[term]
                strides[-axis] += coefficient * stride
                first += coefficient * start
            corner.append(slice(first, None))
        # Viewing as plain integers, because as_strided does not know the types that NumPy lacks.
        from_corner: Any = (*corner, ...)
        raw = array[from_corner].view(f"u{array.itemsize}")
        return as_strided(raw, shape, strides, writeable=False).view(array.dtype)

    def loop(self, item: Expr, ranges: dict[Expr, tuple[int, int, int]], rank: int, size: int) -> Any:
        counter, body = item.args
        combine: Any = PRIMITIVES[item.value].numpy
        trips, block = counter.hi + 1, max(1, _LOOP_BLOCK_ELEMENTS // size)
        total = None
        for start in range(0, trips, block):
            length = min(block, trips - start)
            terms = self.value(body, {**ranges, counter: (start, length, rank + 1)}, rank + 1, size * length)
            terms = np.broadcast_to(terms, np.broadcast_shapes(terms.shape, (length,) + (1,) * rank))
            part = combine.reduce(terms, axis=0, dtype=terms.dtype)
            total = part if total is None else combine(total, part)
        return total
