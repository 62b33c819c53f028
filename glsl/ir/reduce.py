"""Loops in expressions, and reductions of tensors."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Mapping, Sequence
from math import inf, prod
from typing import Literal

import numpy as np

from texelrt.glsl.ir import algebra
from texelrt.glsl.ir.expr import ZERO, Expr, Operand, const, node, postorder, variable
from texelrt.glsl.ir.index import unflatten
from texelrt.glsl.ir.kinds import (
    BOOL,
    DEVICE_RANGES,
    FLOAT,
    INDEX,
    INT,
    LONG,
    UINT,
    ULONG,
    WIDE_RANGES,
    Kind,
    integer_range,
    kind_of,
)
from texelrt.glsl.ir.sizes import at_most, ceil_div, greatest, hint, is_free, least
from texelrt.glsl.ir.tensor import Rows, Tensor, compute
from texelrt.glsl.ir.tracing import current

Combine = Literal["add", "mul", "min", "max"]

# llvmpipe stops an invocation after 65,535 loop trips in all, and one long float sum loses digits.
_LONGEST_LOOP = 16384
_BLOCK = 2048
_PARTIAL_TYPES = {BOOL: "bool", INDEX: "int32", INT: "int32", UINT: "uint32", LONG: "int64", ULONG: "uint64"}


def neutral(combine: str, kind: Kind, *, wide: bool = False) -> Expr:
    """`wide` is for integers that may pass 32 bits."""
    if combine in ("add", "mul"):
        return const(combine == "mul", kind)
    lo, hi = (-inf, inf) if kind >= FLOAT else WIDE_RANGES[kind] if wide else DEVICE_RANGES[kind]
    return const(hi if combine == "min" else lo, kind)


def masked(combine: str, counts: Expr, term: Expr) -> Expr:
    """`term` where it `counts`, and elsewhere what leaves the reduction as it is."""
    wide = algebra.may_be_wide(term.kind, term.lo, term.hi)
    return algebra.select(counts, term, neutral(combine, term.kind, wide=wide))


def loop(combine: str, counter: Expr, body: Expr) -> Expr:
    """One loop over the variable `counter`."""
    trips = counter.hi + 1
    bounds: tuple[int, int] | None = body.lo, body.hi
    if combine in ("add", "mul") and body.kind < FLOAT:
        unbounded = (-(2**63), 2**63 - 1)
        lo, hi = (least(0, body.lo * trips), greatest(0, body.hi * trips)) if combine == "add" else unbounded
        wraps = lo < DEVICE_RANGES[body.kind][0] or hi > DEVICE_RANGES[body.kind][1]
        widest = WIDE_RANGES.get(body.kind)
        fits = widest is not None and combine == "add" and at_most(widest[0], lo) and at_most(hi, widest[1])
        bounds = (lo, hi) if fits or not wraps else widest
    return node("reduce", body.kind, (counter, body), combine, bounds)


def over(combine: Combine, extents: Sequence[int], term: Callable[..., Operand]) -> Expr:
    """Combine `term(j, k, ...)` over nested loops. On booleans, "min" is all and "max" is any."""
    if not extents:
        value = algebra.lift(term())
        return value.to(INDEX) if value.kind is BOOL and combine in ("add", "mul") else value
    trace = current()
    counter = variable(trace.loop_depth, extents[0] if is_free(extents[0]) else int(extents[0])) if extents[0] else ZERO
    trace.loop_depth += 1
    try:
        body = over(combine, extents[1:], lambda *rest: term(counter, *rest))
    finally:
        trace.loop_depth -= 1
    if counter is ZERO:
        return body if extents[0] else neutral(combine, body.kind)
    inner = loop_trips([body], counter.loops) + 1
    trips, block = extents[0] * inner, max(1, _BLOCK // hint(inner))
    # Blocks suit every length, so a free one that is anywhere near the limit takes them and needs no guard.
    is_near = is_free(extents[0]) and hint(trips) > _LONGEST_LOOP // 4 and block > 1
    if not is_near and trips <= _LONGEST_LOOP:
        return loop(combine, counter, body)
    while block > 1 and block * inner > _LONGEST_LOOP:
        block //= 2
    return _in_blocks(combine, counter, body, block)


def total(extents: Sequence[int], term: Callable[..., Operand]) -> Expr:
    return over("add", extents, term)


def loop_trips(roots: Iterable[Expr], within: int = -1) -> int:
    """The trips that the loops in `roots` make, of those that depend on the levels `within` if given."""
    outermost = postorder(roots, lambda item: item.loads and item.op != "reduce")
    loops = [item for item in outermost if item.op == "reduce" and (within < 0 or item.loops & within)]
    return sum((item.args[0].hi + 1) * (1 + loop_trips([item.args[1]], item.args[0].loops)) + 2 for item in loops)


def _in_blocks(combine: Combine, counter: Expr, body: Expr, block: int) -> Expr:
    """A long loop as a tensor of partial results and a short loop over that."""
    trips = counter.hi + 1
    outer = [x for x in postorder([body]) if x.op == "var" and x.loops & body.loops == x.loops and x is not counter]

    def partial(*indices: Expr) -> Expr:
        def term(offset: Expr) -> Expr:
            position = indices[-1] * block + offset
            value = _substitute(body, {**dict(zip(outer, indices)), counter: position})
            return masked(combine, position < trips, value)

        return over(combine, [block], term)

    wide = any(item.op == "load" and item.value.dtype == np.float64 for item in postorder([body]))
    dtype = _PARTIAL_TYPES.get(body.kind, "float64" if wide else "float32")
    partials = compute([*(x.hi + 1 for x in outer), ceil_div(trips, block)], dtype, partial)
    return over(combine, partials.shape[-1:], lambda at: partials[(*outer, at)]).to(body.kind)


def _substitute(root: Expr, values: Mapping[Expr, Expr]) -> Expr:
    results = dict(values)
    for item in postorder([root], lambda item: item.op != "reduce"):
        if item.op == "reduce":
            results[item] = _substitute_loop(item, values)
        elif item.op == "load":
            results[item] = item.value[[results[arg] for arg in item.args]]
        elif item not in results:
            results[item] = algebra.rebuild(item, [results[arg] for arg in item.args])
    return results[root]


def _substitute_loop(item: Expr, values: Mapping[Expr, Expr]) -> Expr:
    counter, body = item.args
    return over(item.value, [counter.hi + 1], lambda fresh: _substitute(body, {**values, counter: fresh}))


def reduce(x: Tensor, combine: Combine, axes: Iterable[int]) -> Tensor:
    """Combine along `axes`, which are not negative and stay in the shape with size 1."""
    reduced = sorted(set(axes))
    extents = [x.shape[axis] for axis in reduced]

    def element(*indices: Expr) -> Operand:
        def term(offset: Expr) -> Expr:
            moved = dict(zip(reduced, unflatten(offset, extents)))
            return x[[moved.get(axis, position) for axis, position in enumerate(indices)]]

        if x.size == 0 and combine in ("min", "max") and kind_of(x.dtype) is not FLOAT:
            return const(integer_range(x.dtype)[combine == "min"], kind_of(x.dtype))
        return over(combine, [prod(extents)], term)

    result = compute([1 if axis in reduced else extent for axis, extent in enumerate(x.shape)], x.dtype, element)
    if result.reduces and result.inputs == (x,) and prod(result.shape[reduced[0] :]) == 1:
        result.rows = Rows(x.shape, reduced[0])
    return result
