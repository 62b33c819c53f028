"""Lazy tensors: a shape, a type, and an element as a function of its indices.

Nothing is computed here. Equal definitions give one object, so a weight that is rearranged in every trace is still
uploaded once.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from functools import lru_cache, reduce
from hashlib import blake2b
from itertools import count
from math import prod
from typing import TYPE_CHECKING, Any, NamedTuple, TypeAlias

import numpy as np
from numpy.typing import ArrayLike, DTypeLike

from texelrt.glsl.errors import LimitError
from texelrt.glsl.ir import algebra
from texelrt.glsl.ir.expr import ZERO, Expr, Operand, const, node, postorder, variable
from texelrt.glsl.ir.interning import Interner, cached
from texelrt.glsl.ir.kinds import (
    DEVICE_RANGES,
    FLOAT,
    INDEX,
    INT,
    LONG,
    ULONG,
    Array,
    DType,
    Shape,
    integer_range,
    kind_of,
)
from texelrt.glsl.ir.sizes import Dim, at_most, greatest, is_free, is_literal, least
from texelrt.glsl.ir.tracing import current

if TYPE_CHECKING:
    from texelrt.glsl.ir.tuned_kernel import TunedKernel

TensorLike: TypeAlias = "Tensor | int | float | bool"

MAX_RANK = 32
_serials = count()


class Read(NamedTuple):
    """One load in a tensor's body."""

    tensor: Tensor
    indices: tuple[Expr, ...]
    times: int  # how often it happens for each element


class Rows(NamedTuple):
    """The rows of a tensor of `shape`: each spans every axis from `axis` on."""

    shape: Shape
    axis: int


class Tensor:
    """Exactly one of `array` (a constant), `name` (given at run time), `body` and `kernel` defines it.

    `x[i, j]` is an element, as an expression. Arithmetic operators broadcast and give tensors.
    """

    __array_ufunc__ = None  # so that a NumPy scalar on the left defers to these operators

    array: Array | None = None
    unrounded: Array | None = None  # of a folded constant of 16-bit floats: the float32s that `array` was rounded from
    name: str | None = None
    body: Expr | None = None
    kernel: TunedKernel | None = None
    inputs: tuple[Tensor, ...] = ()
    constant = False  # whether the host can evaluate it without feeds
    from_sizes = False  # whether it follows from constants and free sizes alone, and is no constant
    sizes: tuple[int, ...] | None = None  # its elements as formulas, for a shape or the like
    on_device = False  # a feed that the host cannot look at cheaply
    is_bound = False  # a feed that passes read where it lies, so that it is not copied to a slot
    is_packed = False  # a constant that is unpacked where it is read, and so is not folded
    stored_axis: int | None = None  # of a constant that every pass reads in one layout
    is_prologue = False  # it is computed in its one reader's pass, even if that is a tuned kernel's
    in_place = False  # it joins a cache and its new rows, which are written into the cache's own block
    origin = ""
    reshaped: Tensor | None = None  # the tensor with the same elements in the same order
    joined: tuple[tuple[Tensor, ...], int] | None = None  # the parts of a constant Concat, and its axis
    rows: Rows | None = None  # it reduces these rows of its one input
    softmax_of: Tensor | None = None  # it is the softmax of this tensor along the last axis
    factors: tuple[Tensor, Tensor] | None = None  # it is their matrix product, by whichever kernel
    in_single: tuple[TunedKernel, tuple[Tensor, ...]] | None = None  # a kernel and inputs without half arithmetic
    always_stored = False  # a costly table, what a loop reads on every trip, or what ends one (so trips share programs)
    targets = 1  # on the fragment path: one fragment writes the whole first axis, to this many render targets

    def __init__(self, shape: Shape, dtype: DType) -> None:
        self.shape, self.dtype, self.size = shape, dtype, prod(shape)
        self.serial = next(_serials)  # greater than those of its inputs

    @property
    def rank(self) -> int:
        return len(self.shape)

    def __repr__(self) -> str:
        return f"<Tensor {self.dtype.name}{list(self.shape)}>"

    def __getitem__(self, indices: Operand | Sequence[Operand]) -> Expr:
        """Indices may be out of range only where a `select` discards the result."""
        positions = indices if isinstance(indices, tuple | list) else (indices,)
        if len(positions) != len(self.shape):
            raise ValueError(f"a tensor of shape {list(self.shape)} is used as one of rank {len(positions)}")
        if self.only_value is not None:
            return self.only_value
        args = [
            _within(at if type(at) is Expr and at.kind is INDEX else algebra.cast(at, INDEX), extent)
            for at, extent in zip(positions, self.shape)
        ]
        return node("load", kind_of(self.dtype), tuple(args), self, self.bounds)

    def broadcast(self, indices: Sequence[Operand]) -> Expr:
        """The element that broadcasting puts at `indices`."""
        if len(indices) < len(self.shape):
            raise ValueError(f"shape {list(self.shape)} does not broadcast to rank {len(indices)}")
        last = indices[len(indices) - len(self.shape) :]
        return self[
            [ZERO if type(extent) is Dim and _repeats(at, extent) else at for at, extent in zip(last, self.shape)]
        ]

    def numpy(self) -> Array:
        """A constant's value."""
        assert self.constant, "it is not known before a run"
        return self.array if self.array is not None else evaluate.evaluate(self)

    @cached
    def only_value(self) -> Expr | None:
        """The number that stands in for every load, if all elements are known to be the same."""
        if is_literal(self.size, 0) or (self.constant and self.size == 1):
            return const(self.numpy().item() if self.size else 0, kind_of(self.dtype))
        if self.sizes is not None and self.size == 1:
            return self.body
        return self.body if self.body is not None and self.body.op == "const" else None

    @cached
    def bounds(self) -> tuple[int, int]:
        """What an integer tensor's values lie within.

        Without `wide_integers`, only a 64-bit constant, or a copy of one, passes 32 bits: faults see to the others.
        """
        kind = kind_of(self.dtype)
        if kind is FLOAT:
            return 0, 0
        if self.sizes is not None:
            return reduce(least, self.sizes), reduce(greatest, self.sizes)
        if kind in (LONG, ULONG) and not self.constant and current().target.wide_integers:
            return integer_range(self.dtype) if self.body is None else (self.body.lo, self.body.hi)
        lo, hi = DEVICE_RANGES[kind] if kind in (LONG, ULONG) else integer_range(self.dtype)
        if self.body is not None and lo <= self.body.lo and self.body.hi <= hi:
            return self.body.lo, self.body.hi
        if kind in (LONG, ULONG) and self.constant and self.size:
            values = self.numpy()
            return int(values.min()), int(values.max())
        return lo, hi

    @property
    def has_doubles(self) -> bool:
        """Whether the floats of its body are doubles."""
        return any(each.dtype.char == "d" for each in (self, *self.inputs))

    @cached
    def nodes(self) -> list[Expr]:
        """The body in order, with load-free subexpressions as leaves."""
        return [] if self.body is None else postorder([self.body], lambda item: item.loads)

    @cached
    def reads(self) -> list[Read]:
        if not self.reduces:
            return [Read(item.value, item.args, 1) for item in self.nodes if item.op == "load"]
        loops = {item.args[0].loops: item.args[0].hi + 1 for item in self.nodes if item.op == "reduce"}
        return [
            Read(item.value, item.args, prod(extent for level, extent in loops.items() if level & item.loops))
            for item in self.nodes
            if item.op == "load"
        ]

    @cached
    def reduces(self) -> bool:
        return "reduce" in [item.op for item in self.nodes]

    @cached
    def is_view(self) -> bool:
        """Whether it only moves elements, so that reading through it repeats no arithmetic."""
        return self.body is not None and all(
            not item.loads or item.op == "load" or (item.op == "select" and not item.args[0].loads)
            for item in self.nodes
        )

    def __add__(self, other: TensorLike) -> Tensor:
        return apply(Expr.__add__, self, other)

    def __radd__(self, other: TensorLike) -> Tensor:
        return apply(Expr.__add__, other, self)

    def __sub__(self, other: TensorLike) -> Tensor:
        return apply(Expr.__sub__, self, other)

    def __rsub__(self, other: TensorLike) -> Tensor:
        return apply(Expr.__sub__, other, self)

    def __mul__(self, other: TensorLike) -> Tensor:
        return apply(Expr.__mul__, self, other)

    def __rmul__(self, other: TensorLike) -> Tensor:
        return apply(Expr.__mul__, other, self)

    def __truediv__(self, other: TensorLike) -> Tensor:
        return apply(Expr.__truediv__, self, other)

    def __rtruediv__(self, other: TensorLike) -> Tensor:
        return apply(Expr.__truediv__, other, self)

    def __neg__(self) -> Tensor:
        return apply(Expr.__neg__, self)


def _repeats(at: Operand, extent: int) -> bool:
    """With a guard, unless the index stays within a free size and so is 0 anyway where that is 1."""
    return not at_most(algebra.lift(at).hi + 1, extent) and extent == 1


def _within(at: Expr, extent: int) -> Expr:
    """Any index of an axis of size 1 is 0, which is how broadcasting works.

    A larger free size needs no guard here: `broadcast` has one where it matters.
    """
    if type(extent) is Dim and (extent.value > 1 or at_most(at.hi + 1, extent)):
        return at
    return ZERO if extent == 1 else at


# Only constants are ever shared between traces: any other tensor descends from a placeholder or a free size, and those
# are all new.
_interned: Interner[Tensor] = Interner()


def checked_shape(sizes: Sequence[int]) -> Shape:
    """A free size of 0 becomes a literal, so every `Dim` in a shape is positive."""
    shape = tuple([size if type(size) is Dim and size > 0 else int(size) for size in sizes])
    if len(shape) > MAX_RANK:
        raise LimitError(f"a tensor of rank {len(shape)} passes the limit of {MAX_RANK}")
    if any(size < 0 for size in shape):
        raise ValueError(f"the result would have the shape {list(shape)}")
    limit = min(current().tensor_elements, 2**31 - 1)
    if prod(filter(None, shape)) > limit:
        raise LimitError(f"a tensor of shape {list(shape)} passes the limit of {limit} elements (tensor_elements)")
    return shape


def weight(array: Array) -> Tensor:
    """A constant that is known by its identity, so its contents are never hashed or copied."""
    tensor = Tensor(array.shape, array.dtype)
    tensor.array, tensor.constant = array, True
    return tensor


def constant(values: ArrayLike, dtype: DTypeLike | None = None) -> Tensor:
    """A constant that is known by its contents. Given a `Dim`, or a list with one, it is a tensor of sizes."""
    if type(values) is Dim or (isinstance(values, tuple | list) and is_free(*values)):
        return _of_sizes(values, np.dtype(dtype or np.int64))
    array = np.asarray(values, dtype)
    if array.dtype.kind in "OUS":
        return weight(array.astype(object))
    contents = array.tobytes()
    key = (array.shape, array.dtype, contents if len(contents) <= 256 else blake2b(contents).digest())
    # A copy, since the caller's array may change while another model still finds this tensor by its key.
    return _interned.get(key) or _interned.add(key, weight(array.copy()))


def _of_sizes(values: Any, dtype: DType) -> Tensor:
    sizes, shape = ([values], ()) if type(values) is Dim else (values, (len(values),))
    if kind_of(dtype) is FLOAT:
        return apply(lambda size: size, size_tensors.of_sizes(sizes, shape, np.int64), dtype=dtype)
    return size_tensors.of_sizes(sizes, shape, dtype)


def empty(shape: Shape, dtype: DType) -> Tensor:
    """One of the sizes is 0."""
    if not is_free(*shape):
        return constant(np.zeros(shape, dtype))
    tensor = Tensor(shape, dtype)
    tensor.body, tensor.from_sizes = ZERO, True
    return tensor


def placeholder(name: str, shape: Sequence[int], dtype: DType, *, on_device: bool = False) -> Tensor:
    tensor = Tensor(checked_shape(shape), dtype)
    tensor.name, tensor.on_device = name, on_device
    return tensor


_AXIS_NAMES = tuple(f"i{axis}" for axis in range(2 * MAX_RANK))


def axes_of(shape: Sequence[int]) -> tuple[Expr, ...]:
    """The variables that a body of this shape is written in."""
    key = tuple(shape)
    for size in key:
        if type(size) is Dim:  # the module's cache would keep its trace's formulas alive
            known = size.owner.memo
            axes: tuple[Expr, ...] = known.get(key) or known.setdefault(key, _axes_of.__wrapped__(key))
            return axes
    return _axes_of(key)


@lru_cache(maxsize=256)
def _axes_of(shape: Shape) -> tuple[Expr, ...]:
    return tuple(map(variable, _AXIS_NAMES, shape))


def compute(shape: Sequence[int], dtype: DTypeLike, element: Callable[..., Operand]) -> Tensor:
    """The tensor whose element at (i, j, ...) is `element(i, j, ...)`, cast to `dtype`; narrow integers wrap."""
    sizes, element_type = checked_shape(shape), np.dtype(dtype)
    if 0 in sizes:
        return empty(sizes, element_type)
    return define(sizes, element_type, _coerced(element(*axes_of(sizes)), element_type))


def _coerced(value: Operand, dtype: DType) -> Expr:
    kind = kind_of(dtype)
    body = algebra.cast(value, kind)
    if kind is INT:
        lo, hi = integer_range(dtype)
        if body.lo < lo or body.hi > hi:
            return ((body - lo) & (hi - lo)) + lo if lo else body & hi
    return body


def define(shape: Shape, dtype: DType, body: Expr, sizes: tuple[int, ...] | None = None) -> Tensor:
    key = (shape, dtype, body)
    tensor = _interned.get(key)
    if tensor is None:
        tensor = Tensor(shape, dtype)
        tensor.body, tensor.origin = body, current().origin
        tensor.inputs = tuple(dict.fromkeys([item.value for item in tensor.nodes if item.op == "load"]))
        varies = body.sized or type(tensor.size) is Dim
        tensor.constant = not varies and all(source.constant for source in tensor.inputs)
        tensor.is_packed = tensor.constant and _stays_packed(tensor)
        if not tensor.constant:
            tensor.from_sizes = all(source.constant or source.from_sizes for source in tensor.inputs)
            tensor.sizes = sizes
            if sizes is None and size_tensors.is_small(tensor) and (simpler := size_tensors.settled(tensor)):
                return simpler
            if sizes is None:
                faults.guard_wide_integers(tensor)
        tensor = _interned.add(key, tensor)
    return tensor


def _stays_packed(tensor: Tensor) -> bool:
    """A view of packed weights, or arithmetic on each of them."""
    sizes = [source.size for source in tensor.inputs if source.is_packed]
    return bool(sizes) and not tensor.reduces and (tensor.size >= max(sizes) or (tensor.is_view and tensor.size > 64))


def kernel_result(
    kernel: TunedKernel, inputs: Sequence[Tensor], shape: Sequence[int], dtype: DType, targets: int = 1
) -> Tensor:
    """The result of a tuned kernel."""
    tensor = Tensor(checked_shape(shape), dtype)
    tensor.kernel, tensor.inputs, tensor.origin, tensor.targets = kernel, tuple(inputs), current().origin, targets
    return tensor


def broadcast_shapes(*shapes: Sequence[int]) -> Shape:
    result = [1] * max(map(len, shapes), default=0)
    for shape in shapes:
        for axis, extent in enumerate(shape, len(result) - len(shape)):
            if extent is result[axis] or is_literal(extent, 1):
                continue
            if result[axis] == 1:
                result[axis] = extent
            elif extent == result[axis]:
                result[axis] = extent if type(extent) is int else result[axis]
            elif extent != 1:
                raise ValueError(f"the shapes {' and '.join(str(list(each)) for each in shapes)} do not broadcast")
    return tuple(result)


def apply(function: Callable[..., Operand], *operands: TensorLike, dtype: DTypeLike | None = None) -> Tensor:
    """`function` of the broadcast operands' elements. The type is that of the first tensor unless given."""
    tensors = [operand for operand in operands if isinstance(operand, Tensor)]

    def element(*indices: Expr) -> Operand:
        return function(*[x.broadcast(indices) if isinstance(x, Tensor) else algebra.lift(x) for x in operands])

    shape = broadcast_shapes(*[tensor.shape for tensor in tensors])
    return compute(shape, tensors[0].dtype if dtype is None else dtype, element)


def ancestors(roots: Sequence[Tensor], descend: Callable[[Tensor], bool]) -> list[Tensor]:
    """Each tensor once, after its inputs. One that `descend` refuses is listed without them."""
    order: list[Tensor] = []
    seen: set[Tensor] = set()
    stack = [(root, False) for root in reversed(roots)]
    while stack:
        tensor, expanded = stack.pop()
        if expanded:
            order.append(tensor)
        elif tensor not in seen:
            seen.add(tensor)
            stack.append((tensor, True))
            if descend(tensor):
                stack.extend([(source, False) for source in reversed(tensor.inputs)])
    return order


from texelrt.glsl.ir import evaluate, faults, size_tensors  # noqa: E402 - they work on the class above
