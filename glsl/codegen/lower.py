"""Lowering: inline a pass's members and turn loads of its inputs into texel fetches.

There is no vectoriser. Each lane is lowered as a scalar; where lanes are neighbours in memory their offsets simplify to
the same node, and interning leaves one fetch.
"""

from __future__ import annotations

from collections.abc import Callable, Mapping
from functools import reduce

from texelrt.glsl.codegen import wide
from texelrt.glsl.codegen.fusion import Fusion
from texelrt.glsl.codegen.layout import Reordered, quads
from texelrt.glsl.codegen.order import sealed_bodies
from texelrt.glsl.ir import algebra
from texelrt.glsl.ir.expr import ZERO, Expr, const, node, postorder, variable
from texelrt.glsl.ir.index import linear, steps_by_one
from texelrt.glsl.ir.kinds import BOOL, DOUBLE, FLOAT, INT, kind_of
from texelrt.glsl.ir.reduce import loop, masked
from texelrt.glsl.ir.sizes import at_most, is_free, is_literal, known_factor
from texelrt.glsl.ir.tensor import Tensor, axes_of
from texelrt.glsl.ir.tracing import current


class Lowering:
    def __init__(self, fusion: Fusion) -> None:
        self.fusion = fusion
        self.given: dict[Tensor, Callable[[tuple[Expr, ...]], Expr]] = {}  # members that the kernel computes itself
        self.reads_along_loop = False
        self._slots = {tensor: slot for slot, tensor in enumerate(fusion.inputs)}
        self._bodies = sealed_bodies(fusion.members)
        if current().target.doubles:
            self._bodies |= {
                each: wide.in_doubles(each, body) for each, body in self._bodies.items() if each.has_doubles
            }
        self._elements: dict[tuple[Tensor, tuple[Expr, ...]], Expr] = {}
        self._orders: dict[Expr, list[Expr]] = {}
        self._free: dict[Expr, list[Expr]] = {}
        self._factors: dict[tuple[Expr | None, ...], Expr] = {}
        self._unrolled: dict[Expr, bool] = {}
        self._lanes: dict[tuple[int, int], list[tuple[Expr, Expr]]] = {}
        self._rebuilt: dict[tuple[Expr, tuple[Expr, ...]], Expr] = {}
        self._reordered = fusion.root if isinstance(fusion.layouts[fusion.root], Reordered) else None
        self._root_indices: tuple[Expr, ...] = ()

    def element(self, tensor: Tensor, indices: tuple[Expr, ...]) -> Expr:
        if tensor is self._reordered:
            self._root_indices = indices
        if tensor in self.given:
            # A reordered tail leads there and back again, which simplification need not be able to prove.
            return self.given[tensor](indices if self._reordered is None else self._root_indices)
        found = self._elements.get((tensor, indices))
        if found is None:
            if tensor in self._slots:
                found = self._fetch(tensor, indices)
            else:
                assert tensor.body is not None
                found = self.lower(self._bodies.get(tensor, tensor.body), dict(zip(axes_of(tensor.shape), indices)))
            self._elements[tensor, indices] = found
        return found

    def lower(self, root: Expr, variables: Mapping[Expr, Expr]) -> Expr:
        order = self._orders.get(root)
        if order is None:
            order = self._orders[root] = postorder([root], lambda item: item.op != "reduce")
        results: dict[Expr, Expr] = {}
        result_of, rebuilt = results.__getitem__, self._rebuilt
        for item in order:
            if not item.args and item.op != "load":
                results[item] = variables.get(item, item) if item.op == "var" else item
            elif item.op == "reduce":
                results[item] = self._loop(item, variables)
            else:
                key = item, args = item, tuple(map(result_of, item.args))
                found = rebuilt.get(key)
                if found is None:
                    found = self.element(item.value, args) if item.op == "load" else algebra.rebuild(item, args)
                    if found.kind is not item.kind and DOUBLE in (found.kind, item.kind):
                        found = algebra.cast(found, item.kind)
                    rebuilt[key] = found
                results[item] = found
        return results[root]

    def below(self, position: Expr, extent: int) -> Expr:
        """Whether a lane is within its axis."""
        tested = known_factor(extent) % 4 != 0
        return node("below", BOOL, (position, const(extent))) if tested else algebra.TRUE

    def _fetch(self, tensor: Tensor, indices: tuple[Expr, ...]) -> Expr:
        layout = self.fusion.layouts[tensor]
        offset, lane = layout.locate(indices)
        # NVIDIA checks a buffer's bounds before it adds the index's constant, so it reads 0 for data[2 - i].
        constant = offset.value[1] if offset.op == "linear" else 0
        last = layout.texels - 1
        if not (at_most(0, constant) and at_most(constant, offset.lo) and at_most(offset.hi, last)):
            clamped = node("clamp_offset", offset.kind, (offset, const(last)), None, (0, last))
            offset = ZERO if is_literal(last, 0) else clamped
        stored = INT if layout.format == "i32" else FLOAT
        texel = node("fetch", stored, (offset,), self._slots[tensor])
        if layout.paired:
            return wide.of_words(tensor, *[node("lane", INT, (texel, lane * 2 + word)) for word in (0, 1)])
        return algebra.cast(node("lane", stored, (texel, lane)), kind_of(tensor.dtype))

    def _loop(self, item: Expr, variables: Mapping[Expr, Expr]) -> Expr:
        """A loop along a packed axis takes a whole texel on each trip."""
        counter, body = item.args
        trips = counter.hi + 1
        level = max([0, *[value.loops for value in variables.values()]]).bit_length()
        if not self._unrolled.get(item):
            single = variable(level, trips)
            term = self.lower(body, {**variables, counter: single})
            if item not in self._unrolled:
                lanes = (each.args[1] for each in postorder([term]) if each.op == "lane")
                self._unrolled[item] = any(steps_by_one(lane, single) for lane in lanes)
            if not self._unrolled[item]:
                return loop(item.value, single, term)
        self.reads_along_loop = True
        texel = variable(level, quads(trips))
        # Masking the factors, which many sums share, is less work than masking each product.
        is_dot = item.value == "add" and body.op == "mul" and body.kind is FLOAT
        parts, lower = (body.args, self._factor) if is_dot else ((body,), self.lower)
        terms = []
        for position, within in self._steps(level, trips):
            values = {**variables, counter: position}
            for part in parts:
                term = lower(part, values)
                terms.append(term if within is algebra.TRUE else masked(item.value, within, term))
        if is_dot:
            combined = node("products", FLOAT, tuple(terms))
        else:
            combined = reduce(lambda a, b: algebra.call(item.value, a, b), terms)
        return combined if texel is ZERO else loop(item.value, texel, combined)

    def _steps(self, level: int, trips: int) -> list[tuple[Expr, Expr]]:
        """The position in each lane of a trip, and whether the loop reaches it."""
        if (level, trips) not in self._lanes:
            texel = variable(level, quads(trips))
            positions = [linear([(texel, 4)], lane) for lane in range(4 if is_free(trips) else min(4, trips))]
            self._lanes[level, trips] = [
                (at, algebra.TRUE if texel is ZERO else self.below(at, trips)) for at in positions
            ]
        return self._lanes[level, trips]

    def _factor(self, root: Expr, variables: Mapping[Expr, Expr]) -> Expr:
        """As `lower`, once for all the sums of a tile that share it."""
        if root not in self._free:
            self._free[root] = [item for item in postorder([root]) if item.op == "var"]
        key = root, *map(variables.get, self._free[root])
        if key not in self._factors:
            self._factors[key] = self.lower(root, variables)
        return self._factors[key]
