"""Small tensors that follow from free sizes, such as a Shape and the arithmetic on it, with elements as formulas."""

from __future__ import annotations

import operator
from collections.abc import Callable, Mapping, Sequence
from functools import reduce
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import DTypeLike

from texelrt.glsl.ir import algebra, index
from texelrt.glsl.ir import tensor as tensors
from texelrt.glsl.ir.expr import Expr, const, postorder
from texelrt.glsl.ir.kinds import (
    BOOL,
    DEVICE_RANGES,
    DOUBLE,
    FLOAT,
    INDEX,
    LONG,
    ULONG,
    WIDE_RANGES,
    DType,
    Kind,
    Shape,
    is_float,
    kind_of,
)
from texelrt.glsl.ir.primitives import PRIMITIVES
from texelrt.glsl.ir.sizes import Dim, at_most, greatest, is_free, least, same, value_of

MOST_ELEMENTS = 64
_EXACT_FLOATS = 2**24
_LONGEST_FORMULA = 100  # float operations, or tensors in a chain; the device computes anything longer
_TYPES = {BOOL: np.bool_, FLOAT: np.float32, ULONG: np.uint64}
_ON_SIZES: Mapping[str, Callable[..., int]] = {
    "add": operator.add,
    "sub": operator.sub,
    "mul": operator.mul,
    "abs": abs,
    "min": least,
    "max": greatest,
}


class NoFormulaError(Exception):
    """An element has no formula, or none without a guard."""


class _Ratio(NamedTuple):
    """A float that is exactly a size over a power of two."""

    size: int
    over: int = 1


class _Real(NamedTuple):
    """Any other float that follows from sizes."""

    function: Callable[..., Any]  # of the values of `sizes`
    sizes: tuple[int, ...]
    steps: int = 0


def of_sizes(values: Sequence[int], shape: Shape, dtype: DTypeLike) -> tensors.Tensor:
    """An integer tensor whose elements, in row-major order, are `values`."""
    element_type = np.dtype(dtype)
    if not is_free(*values):
        return tensors.constant(np.array(values, element_type).reshape(shape))
    choices = [const(value, kind_of(element_type)) for value in values]
    body = algebra.pick(index.flatten(tensors.axes_of(shape), shape), choices)
    return tensors.define(shape, element_type, body, sizes=tuple(values))


def is_small(tensor: tensors.Tensor) -> bool:
    return tensor.from_sizes and not is_free(*tensor.shape) and tensor.size <= MOST_ELEMENTS


def settled(tensor: tensors.Tensor) -> tensors.Tensor | None:
    """An equal tensor that reads no other, if that takes no guard. So `Shape(x)[1]` is a constant where it can be."""
    if not all(source.constant or source.sizes is not None for source in tensor.inputs):
        return None
    try:
        values = _Interpreter(may_guard=False).elements(tensor)
    except NoFormulaError:
        return None
    if is_free(*values):
        return of_sizes(values, tensor.shape, tensor.dtype)
    with np.errstate(all="ignore"):
        return tensors.constant(np.array(values).astype(tensor.dtype).reshape(tensor.shape))


def elements(tensor: tensors.Tensor) -> list[Any]:
    """In row-major order. Integers are sizes; a boolean costs a guard, and a float pins what it is made of."""
    return [
        _pinned(value) if isinstance(value, _Ratio | _Real) else value
        for value in _Interpreter(may_guard=True).elements(tensor)
    ]


def _pinned(value: Any) -> Any:
    real = _as_real(value)
    return real.function(*map(int, real.sizes))


def _as_real(value: Any) -> _Real:
    if isinstance(value, _Ratio):
        return _Real(lambda size: size / value.over, (value.size,))
    return value if isinstance(value, _Real) else _Real(lambda: value, ())


def _as_ratio(value: Any) -> _Ratio | None:
    if isinstance(value, _Ratio | _Real):
        return value if isinstance(value, _Ratio) else None
    ratio = _Ratio(*float(value).as_integer_ratio()) if np.isfinite(value) else None
    return ratio if ratio and ratio.over <= 256 and abs(ratio.size) <= 4096 else None


def _combined(function: Callable[..., Any], operands: Sequence[Any], floats: type) -> _Real:
    """`function` of the operands, each rounded to `floats`."""
    parts = [_as_real(each) for each in operands]
    steps = 1 + sum(part.steps for part in parts)
    if steps > _LONGEST_FORMULA:
        raise NoFormulaError

    def apply(*values: int) -> Any:
        given = iter(values)
        with np.errstate(all="ignore"):
            result = function(*[floats(part.function(*[next(given) for _ in part.sizes])) for part in parts])
            return floats(result) if is_float(result.dtype) else result

    return _Real(apply, tuple(size for part in parts for size in part.sizes), steps)


def _stored(value: Any, dtype: DType, floats: type) -> Any:
    """A float, as a tensor of that type holds it."""
    if dtype == floats or (isinstance(value, _Ratio) and dtype.itemsize >= 4):
        return value
    real = _combined(lambda number: number.astype(dtype), [value], floats)
    return real if real.sizes else real.function()


def _whole(real: _Real) -> int:
    """Truncated, as a cast does. What no size could be becomes -1, which no guard on a size lets through."""

    def truncated(*values: int) -> int:
        value = real.function(*values)
        return int(value) if np.isfinite(value) else -1

    dim = next(size for size in real.sizes if type(size) is Dim)
    return dim.owner.real(truncated, real.sizes)


class _Interpreter:
    """Evaluates one element at a time. An integer is an int or a `Dim`, and a float a number, `_Ratio` or `_Real`."""

    def __init__(self, may_guard: bool) -> None:
        self._may_guard, self._depth = may_guard, 0
        self._known: dict[tuple[tensors.Tensor, tuple[int, ...]], Any] = {}

    def elements(self, tensor: tensors.Tensor) -> list[Any]:
        return [self._element(tensor, indices) for indices in np.ndindex(tensor.shape)]

    def _allow_guard(self) -> None:
        if not self._may_guard:
            raise NoFormulaError

    def _element(self, tensor: tensors.Tensor, indices: tuple[int, ...]) -> Any:
        if tensor.constant or tensor.sizes is not None:
            if is_free(*indices):
                self._allow_guard()
            # The side of a select that is not taken may load out of range.
            at = tuple(min(max(int(position), 0), extent - 1) for position, extent in zip(indices, tensor.shape))
            if tensor.sizes is not None:
                return tensor.sizes[np.ravel_multi_index(at, tensor.shape) if at else 0]
            return tensor.numpy()[at].item()
        if tensor.body is None or self._depth > _LONGEST_FORMULA:
            raise NoFormulaError
        if (tensor, indices) not in self._known:
            variables = dict(zip(tensors.axes_of(tensor.shape), indices))
            floats = np.float64 if tensor.has_doubles else np.float32
            self._depth += 1
            value = self._value(tensor.body, variables, floats)
            self._depth -= 1
            self._known[tensor, indices] = _stored(value, tensor.dtype, floats) if is_float(tensor.dtype) else value
        return self._known[tensor, indices]

    def _value(self, root: Expr, variables: Mapping[Expr, int], floats: type) -> Any:
        values: dict[Expr, Any] = {}
        for item in postorder([root], lambda item: item.op != "reduce"):
            if item.op == "reduce":
                counter, body = item.args
                if is_free(counter.hi) or counter.hi >= MOST_ELEMENTS:
                    raise NoFormulaError
                terms = [self._value(body, {**variables, counter: at}, floats) for at in range(counter.hi + 1)]
                values[item] = reduce(lambda a, b, item=item: self._call(item.value, item.kind, [a, b], floats), terms)  # type: ignore[misc]
            else:
                args = [values[arg] for arg in item.args]
                values[item] = variables[item] if item.op == "var" else self._operation(item, args, floats)
        return values[root]

    def _operation(self, item: Expr, args: list[Any], floats: type) -> Any:
        op = item.op
        if item.kind is DOUBLE:
            raise NoFormulaError
        if op == "const":
            return item.value
        if op == "linear":
            return sum((arg * factor for arg, factor in zip(args, item.value[0])), item.value[1])
        if op in ("quotient", "remainder"):
            return divmod(args[0], item.value)[op == "remainder"]
        if op == "load":
            return self._element(item.value, tuple(args))
        if op == "select":
            return args[1] if args[0] else args[2]
        if op == "cast":
            return self._cast(args[0], item.kind, floats)
        return self._call(op, item.args[0].kind, args, floats)

    def _cast(self, value: Any, kind: Kind, floats: type) -> Any:
        if isinstance(value, _Ratio):
            size = self._call("trunc_div", LONG, list(value), floats)
        elif isinstance(value, _Real):
            size = _whole(value)
        elif type(value) is Dim and kind is FLOAT:
            self._allow_guard()
            return _Ratio(value) if -_EXACT_FLOATS <= value <= _EXACT_FLOATS else _Real(floats, (value,))
        else:
            size = value
        return self._fitted(size, kind, floats)

    def _fitted(self, value: Any, kind: Kind, floats: type) -> Any:
        """Arithmetic on sizes is exact, and that of a tensor's type wraps."""
        if kind is FLOAT:
            return floats(value)
        lo, hi = WIDE_RANGES.get(LONG if kind is INDEX else kind) or DEVICE_RANGES[kind]
        if type(value) is not Dim and not np.isfinite(float(value)):
            raise NoFormulaError
        if type(value) is Dim and lo <= value <= hi:
            return value
        return (int(value) - lo) % (hi - lo + 1) + lo

    def _call(self, name: str, kind: Kind, args: list[Any], floats: type) -> Any:
        """`kind` is that of the arguments."""
        if any(isinstance(arg, _Ratio | _Real) for arg in args):
            return self._on_floats(name, args, floats)
        if is_free(*args):
            result = self._on_sizes(name, args)
            if result is not None:
                return result if type(result) is bool else self._fitted(result, kind, floats)
            self._allow_guard()
            args = [int(arg) for arg in args]
        numbers = floats if kind is FLOAT else _TYPES.get(kind, np.int64)
        with np.errstate(all="ignore"):
            result = np.asarray(PRIMITIVES[name].numpy(*[np.asarray(arg, numbers) for arg in args])).item()
        gives = PRIMITIVES[name].gives
        return self._fitted(result, kind if gives is None else gives, floats)

    def _on_sizes(self, name: str, args: list[int]) -> int | None:
        """None for an operation that has no formula."""
        if name in _ON_SIZES:
            return _ON_SIZES[name](*args)
        if name in ("less", "less_equal", "equal"):
            a, b = args
            if name == "equal":
                certain = same(a, b) or at_most(a + 1, b) or at_most(b + 1, a)
            else:
                a += name == "less"
                certain = at_most(a, b) or at_most(b + 1, a)
            if not certain:
                self._allow_guard()
            return bool(a == b if name == "equal" else a <= b)
        if name in ("floor_div", "floor_mod", "trunc_div", "trunc_mod") and value_of(args[1]) > 0 and args[1] > 0:
            a, b = args
            quotient = a // b if name.startswith("floor") or a >= 0 else -(-a // b)
            return quotient if name.endswith("div") else a - quotient * b
        return None

    def _on_floats(self, name: str, args: list[Any], floats: type) -> Any:
        """Formulas stay plain while float arithmetic is exact, as in floor(height * 0.5)."""
        ratios = [ratio for arg in args if (ratio := _as_ratio(arg)) is not None]
        exact = _exactly(name, *ratios) if len(ratios) == len(args) else None
        if exact is not None and -_EXACT_FLOATS <= exact.size <= _EXACT_FLOATS:
            return exact if type(exact.size) is Dim else np.float32(exact.size / exact.over)
        real = _combined(PRIMITIVES[name].numpy, args, floats)
        gives = PRIMITIVES[name].gives
        return real if gives in (None, FLOAT) else bool(_whole(real)) if gives is BOOL else _whole(real)


def _exactly(name: str, a: _Ratio, b: _Ratio | None = None) -> _Ratio | None:
    if b is None:
        if name in ("floor", "ceil"):
            return _Ratio((a.size + (a.over - 1) * (name == "ceil")) // a.over)
        return _Ratio(-a.size, a.over) if name == "neg" else None
    if name in ("add", "sub", "min", "max"):
        over = max(a.over, b.over)
        return _Ratio(_ON_SIZES[name](a.size * (over // a.over), b.size * (over // b.over)), over)
    if name == "mul" and a.over * b.over <= _EXACT_FLOATS:
        return _Ratio(a.size * b.size, a.over * b.over)
    by_power_of_two = not is_free(b.size) and b.size > 0 and b.size & (b.size - 1) == 0
    if name in ("div", "whole_div") and by_power_of_two and a.over * b.size <= _EXACT_FLOATS:
        return _Ratio(a.size * b.over, a.over * b.size)
    return None
