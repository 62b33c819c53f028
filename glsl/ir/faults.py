"""Shaders cannot raise, so what must be an error becomes a check that the plan reads with its outputs.

One such error is a 64-bit integer that passes the 32 bits in which it is first tried.
"""

from __future__ import annotations

import operator
from functools import reduce

import numpy as np

from texelrt.glsl.errors import InputError, TexelError
from texelrt.glsl.ir import algebra
from texelrt.glsl.ir import tensor as tensors
from texelrt.glsl.ir.expr import Expr, node, postorder
from texelrt.glsl.ir.kinds import (
    BOOL,
    DEVICE_RANGES,
    FLOAT,
    INDEX,
    LONG,
    SENTINEL,
    ULONG,
    Kind,
    Shape,
    TooWideError,
    is_numeric,
    kind_of,
    one_word_type,
)
from texelrt.glsl.ir.sizes import at_most, greatest, least
from texelrt.glsl.ir.tracing import Check, FeedRange, Message, current

_TOO_WIDE = "a 64-bit integer does not fit the 32 bits that it has on the GPU"
_CHECKING = "a check of 64-bit integers"  # as the origin, it keeps a check from being checked in turn
_GROWING = ("add", "sub", "mul", "pow", "shift_left")


def fail_if(failed: tensors.Tensor, message: str | Message, error: type[TexelError] = InputError) -> None:
    """Raise `error` from any run in which an element of the boolean `failed` is true."""
    trace = current()
    if failed.size == 0:
        return
    if not failed.constant:
        trace.checks.append(Check(failed, trace.origin, _as_message(message), error))
    elif failed.numpy().any():
        raise error(str(message))


def check_range(values: tensors.Tensor, lo: int, hi: int, message: str | Message) -> None:
    """Raise `InputError` from any run in which an integer lies outside lo..hi, inclusive."""
    bottom, top = values.bounds
    # Positions that follow from sizes are in range by a guard, which is cheaper than a check in every run.
    within = operator.le if values.from_sizes else at_most
    if values.size == 0 or (within(lo, bottom) and within(top, hi)):
        return
    source = values.reshaped or values
    if source.name is not None and not source.on_device:
        trace = current()
        trace.feed_ranges.append(FeedRange(source.name, lo, hi, trace.origin, _as_message(message)))
    else:
        outside = tensors.apply(lambda x: (x < greatest(lo, bottom)) | (x > least(hi, top)), values, dtype=np.bool_)
        fail_if(outside, message)


def _as_message(message: str | Message) -> Message:
    return message if isinstance(message, Message) else Message(message)


def _is_wide(kind: Kind, lo: int, hi: int) -> bool:
    return kind in (LONG, ULONG) and (lo < DEVICE_RANGES[kind][0] or hi > DEVICE_RANGES[kind][1])


def _saturated(x: Expr) -> Expr:
    lo, hi = DEVICE_RANGES[x.kind]
    return (x >= hi) | (x <= lo) if lo else x >= hi


def _fail_if_too_wide(shape: Shape, failed: Expr, origin: str) -> None:
    trace = current()
    outer, trace.origin = trace.origin, _CHECKING
    try:
        check = tensors.define(shape, np.dtype(np.bool_), failed)
        check.origin = trace.origin = origin
        fail_if(check, _TOO_WIDE, TooWideError)
    finally:
        trace.origin = outer


def guard_output(tensor: tensors.Tensor) -> None:
    """A sentinel that saturated on upload must not come back to the host as another number."""
    if tensor.constant or not is_numeric(tensor.dtype) or current().target.wide_integers:
        return
    if _is_wide(kind_of(tensor.dtype), *tensor.bounds):
        _fail_if_too_wide(tensor.shape, _saturated(tensor[tensors.axes_of(tensor.shape)]), tensor.origin)


def in_one_word(tensor: tensors.Tensor) -> tensors.Tensor:
    """A tensor of 64-bit integers as one of 32, with a fault for a value that does not fit."""
    kind = kind_of(tensor.dtype)
    if algebra.may_be_wide(kind, *tensor.bounds):
        (lo, hi), value = DEVICE_RANGES[kind], tensor[tensors.axes_of(tensor.shape)]
        _fail_if_too_wide(tensor.shape, (value < lo) | (value > hi), tensor.origin)
    narrow = tensors.apply(lambda value: value, tensor, dtype=one_word_type(tensor.dtype))
    narrow.origin = tensor.origin
    return narrow


def guard_wide_integers(tensor: tensors.Tensor) -> None:
    """Check each 64-bit operation in `tensor` whose bounds do not prove that it fits in 32 bits.

    A sentinel may be moved, compared and used as a bound. Any other use of one is a fault.
    """
    assert tensor.body is not None
    trace = current()
    if trace.target.wide_integers or trace.origin == _CHECKING:
        return
    if not any(item.kind in (LONG, ULONG) for item in tensor.nodes):
        return
    faults: dict[Expr, Expr] = {}
    sentinels: set[Expr] = set()  # nodes that may hold a saturated constant
    for item in postorder([tensor.body]):
        if item.op == "select":
            test, a, b = item.args
            fault = faults[test] | algebra.select(test, faults[a], faults[b])
        else:
            fault = reduce(Expr.__or__, [faults[arg] for arg in item.args], algebra.FALSE)
        wide = _is_wide(item.kind, item.lo, item.hi)
        carried = [arg for arg in item.args if arg in sentinels]
        overflowed = algebra.FALSE
        if item.op in ("load", "const"):
            if wide:
                _refuse_wide_constant(item)
                sentinels.add(item)
        elif (item.value if item.op == "reduce" else item.op) in ("select", "min", "max"):
            if wide and carried:
                sentinels.add(item)
        elif item.kind is BOOL:
            if carried and _may_tie(*item.args):
                fault |= _saturated(carried[0]) & item.args[0].eq(item.args[1])
        elif item.kind is not INDEX:
            if any(map(_is_constant, carried)) or (wide and _never_fits(item)):
                raise TooWideError(_TOO_WIDE)
            fault = reduce(Expr.__or__, map(_saturated, carried), fault)
            overflowed = _overflowed(item) if wide else overflowed
        if item.op == "reduce" and fault.loops & item.args[0].loops:
            fault = node("reduce", BOOL, (item.args[0], fault), "max")
        faults[item] = fault | overflowed
    if tensor.body in sentinels:
        tensor.bounds = tensor.body.lo, tensor.body.hi
    if faults[tensor.body] is not algebra.FALSE:
        _fail_if_too_wide(tensor.shape, faults[tensor.body], trace.origin)


def _is_constant(leaf: Expr) -> bool:
    return leaf.op == "const" or (leaf.op == "load" and leaf.value.constant)


def _never_fits(item: Expr) -> bool:
    lo, hi = DEVICE_RANGES[item.kind]
    return at_most(hi + 1, item.lo) or at_most(item.hi, lo - 1)


def _refuse_wide_constant(leaf: Expr) -> None:
    """The upload would refuse it too, but could not name the node."""
    if not _is_constant(leaf):
        return
    values = np.ravel(leaf.value if leaf.op == "const" else leaf.value.numpy())
    lo, hi = DEVICE_RANGES[leaf.kind]
    refused = values[((values < lo) | (values > hi)) & (values > -SENTINEL) & (values < SENTINEL)]
    if refused.size:
        raise TooWideError(f"the constant {refused[0]} does not fit the 32 bits that integers have on the GPU")


def _may_tie(a: Expr, b: Expr) -> bool:
    """Whether both can reach the same end of the 32-bit range, where different numbers would compare as equal."""
    lo, hi = DEVICE_RANGES[a.kind]
    return least(a.hi, b.hi) >= hi or greatest(a.lo, b.lo) <= lo < 0


def _overflowed(item: Expr) -> Expr:
    """Repeat the operation in floats: a wrapped result is off by a multiple of 2^32, and rounding by far less."""
    floats = [arg.to(FLOAT) for arg in item.args]
    if item.op == "cast" and item.args[0].kind is FLOAT:
        lo, hi = DEVICE_RANGES[item.kind]
        return ~((floats[0] < float(hi + 1)) & (floats[0] >= float(lo) if lo else floats[0] > -1.0))
    if item.op == "reduce":
        exact = node("reduce", FLOAT, (item.args[0], floats[1]), item.value)
    elif item.op == "shift_left":
        exact = floats[0] * algebra.select(floats[1] < 0, 0, algebra.call("pow", 2.0, algebra.minimum(floats[1], 63.0)))
    elif item.op in _GROWING or item.op == "abs":
        exact = algebra.call(item.op, *floats)
    elif item.op == "cast":
        exact = floats[0]
    elif item.op in ("floor_div", "trunc_div"):
        return item.args[0].eq(-(2**31)) & item.args[1].eq(-1) if item.kind is LONG else algebra.FALSE
    else:
        return algebra.lift(item.op == "not" and item.kind is ULONG)
    return algebra.call("abs", exact - item.to(FLOAT)) > 2.0**30
