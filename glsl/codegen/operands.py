"""Accessors that give two texels at a time, for the matrix units.

Halves stay packed from their buffer to shared memory, and neighbours come in one load. Drivers do neither unasked.
"""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence

from texelrt.glsl.codegen.emit import Emitter
from texelrt.glsl.codegen.shader import Shader
from texelrt.glsl.ir.expr import ZERO, Expr, const, variable
from texelrt.glsl.ir.index import divide, linear
from texelrt.glsl.ir.kinds import FLOAT


class PairAccessors:
    def __init__(self, shader: Shader, half: bool) -> None:
        self._shader, self._half = shader, half
        self._viewed: set[int] = set()

    def define(self, name: str, extents: Mapping[str, int], values: Callable[..., Sequence[Expr]]) -> None:
        """Generate `name(int, ...)`, which gives eight values: as halves in a uvec4, or else as a mat2x4."""
        emitter, lower = Emitter(), self._shader.lowering.lower
        lanes = [lower(value.to(FLOAT), {}) for value in values(*map(variable, extents, extents.values()))]
        result = self._packed(lanes, emitter) if self._half else f"mat2x4({', '.join(emitter.values(lanes))})"
        emitter.line(f"return {result};")
        parameters = ", ".join(f"int {each}" for each in extents)
        self._shader.function(f"{'uvec4' if self._half else 'mat2x4'} {name}({parameters})", emitter)

    def _packed(self, lanes: Sequence[Expr], emitter: Emitter) -> str:
        """Eight values as a uvec4, or four as a uvec2."""
        words = len(lanes) // 2
        if all(lane.op == "select" and lane.args[0] is lanes[0].args[0] for lane in lanes):
            chosen, other = (self._packed([lane.args[side] for lane in lanes], emitter) for side in (1, 2))
            return f"mix({other}, {chosen}, bvec{words}({emitter.values(lanes[0].args[:1])[0]}))"
        first = self._texel(lanes[:4])
        if len(lanes) == 4:
            if first is None:
                return f"pack_halves(vec4({', '.join(emitter.values(lanes))}))"
            return f"data{first[0]}[{emitter.values([first[1]])[0]}]"
        second = self._texel(lanes[4:])
        if first and second and first[0] == second[0] and linear([(second[1], 1), (first[1], -1)]) is const(1):
            pair, odd = divide(first[1], 2)
            if odd is ZERO:
                return f"{self._view(first[0])}[{emitter.values([pair])[0]}]"
        return f"uvec4({self._packed(lanes[:4], emitter)}, {self._packed(lanes[4:], emitter)})"

    def _texel(self, lanes: Sequence[Expr]) -> tuple[int, Expr] | None:
        """The binding and the offset, if they are one stored texel of halves."""
        if not all(lane.op == "lane" and lane.args == (lanes[0].args[0], const(at)) for at, lane in enumerate(lanes)):
            return None
        fetch, fusion = lanes[0].args[0], self._shader.fusion
        *before, layout = [fusion.layouts[tensor] for tensor in fusion.inputs[: fetch.value + 1]]
        if layout.format != "f16" or len(layout.pieces) > 1:
            return None
        return sum(len(each.pieces) for each in before), fetch.args[0]

    def _view(self, binding: int) -> str:
        """The name of a buffer, seen two texels at a time."""
        if binding not in self._viewed:
            self._viewed.add(binding)
            block = f"Pairs{binding} {{ uvec4 pairs{binding}[]; }}"
            self._shader.declare(f"layout(std430, binding = {binding}) readonly buffer {block};\n")
        return f"pairs{binding}"
