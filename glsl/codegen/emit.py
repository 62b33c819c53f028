"""Lowered expressions as GLSL statements: each value once, outside every loop that it does not depend on."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterator, Sequence
from contextlib import contextmanager

from texelrt.glsl.codegen import wide
from texelrt.glsl.codegen.source import number
from texelrt.glsl.ir.expr import Expr, postorder
from texelrt.glsl.ir.kinds import BOOL, FLOAT, GLSL_TYPES, INDEX, INT
from texelrt.glsl.ir.primitives import PRIMITIVES
from texelrt.glsl.ir.reduce import neutral
from texelrt.glsl.ir.sizes import at_most, ceil_div, hint, is_literal


class Emitter:
    """With `team` above 1, that many invocations share each outermost loop, and all of them get its result."""

    def __init__(self, team: int = 1, reader: str = "input") -> None:
        self.lines: list[str] = []
        self.team = team
        self._reader = reader  # the name of the functions that fetch, without their numbers
        self.team_reductions: set[tuple[str, str, str]] = set()  # combine, type, GLSL of combining a and b
        self.trips = 0
        self._names: dict[Expr, str] = {}
        self._wide: dict[Expr, str] = {}  # the type of each value that has 64 bits
        self._count = 0
        self._depth = 1
        self._open_loops = 0
        self._repeats = 1

    def line(self, text: str) -> None:
        self.lines.append("    " * self._depth + text)

    def values(self, roots: Sequence[Expr]) -> list[str]:
        """Emit what `roots` need, and give the GLSL that stands for each."""
        self.hoist(roots)
        return [self._names[root] for root in roots]

    def hoist(self, roots: Sequence[Expr]) -> None:
        """Emit the parts of `roots` that need no loop but the open ones. Loops that can share their trips do."""
        names = self._names
        stages: dict[Expr, int] = {}
        loops: dict[tuple[int, Expr], list[Expr]] = defaultdict(list)
        plain: dict[int, list[Expr]] = defaultdict(list)
        closed, last = ~self._open_loops, 0
        for item in postorder(roots, lambda item: item not in names):
            stage = 0
            if item not in names:
                for arg in item.args:
                    if stages[arg] > stage:
                        stage = stages[arg]
                if item.loops & closed:
                    pass
                elif item.op == "reduce":
                    stage += 1
                    last = max(last, stage)
                    loops[stage, item.args[0]].append(item)
                else:
                    plain[stage].append(item)
            stages[item] = stage
        for stage in range(last + 1):
            for (loop_stage, counter), reductions in loops.items():
                if loop_stage == stage:
                    self._reduce(counter, reductions)
            for item in plain[stage]:
                self._define(item)

    @contextmanager
    def loop(self, counter: Expr) -> Iterator[None]:
        name, trips = f"k{counter.value[0]}", counter.hi + 1
        shared = self.team > 1 and not self._open_loops
        start, step = ("member", f"{name} += {self.team}") if shared else ("0", f"{name}++")
        self.line(f"for (int {name} = {start}; {name} < {number(trips)}; {step}) {{")
        outside = len(self._names), self._open_loops, self._repeats
        self._names[counter] = name
        self._open_loops |= counter.loops
        self.trips += 2 * self._repeats
        self._repeats *= ceil_div(trips, self.team) if shared else trips
        self.trips += self._repeats
        self._depth += 1
        yield
        self._depth -= 1
        self.line("}")
        known, self._open_loops, self._repeats = outside
        while len(self._names) > known:
            self._names.popitem()

    def _variable(self, glsl_type: str, value: str) -> str:
        name = f"v{self._count}"
        self._count += 1
        self.line(f"{glsl_type} {name} = {value};")
        return name

    def _reduce(self, counter: Expr, reductions: Sequence[Expr]) -> None:
        totals, forms = zip(*map(self._start, reductions))
        with self.loop(counter):
            self.hoist([item.args[1] for item in reductions])
            for item, total, form in zip(reductions, totals, forms):
                self.line(f"{total} = {form.format(total, self._as(item.args[1], self._type(item)))};")
        for item, total, form in zip(reductions, totals, forms):
            if self.team > 1 and not self._open_loops:
                self.team_reductions.add((item.value, self._type(item), form.format("a", "b")))
                self.line(f"{total} = team_{item.value}({total});")
            self._names[item] = total

    def _start(self, reduction: Expr) -> tuple[str, str]:
        """The variable of a running total, and the form that combines it with a term."""
        combine, kind = reduction.value, reduction.kind
        held = wide.type_of(reduction)
        if held is None:
            return self._variable(GLSL_TYPES[kind], _constant(neutral(combine, kind))), PRIMITIVES[combine].source(kind)
        self._wide[reduction] = held
        return self._variable(held, wide.constant(neutral(combine, kind, wide=True))), wide.form(combine, held)

    def _type(self, item: Expr) -> str:
        return self._wide.get(item) or GLSL_TYPES[item.kind]

    def _as(self, item: Expr, glsl_type: str) -> str:
        name, held = self._names[item], self._type(item)
        return name if held == glsl_type else self._variable(glsl_type, wide.converted(name, held, glsl_type))

    def _wide_value(self, item: Expr) -> str:
        """If the result or an operand has 64 bits, so has the operation."""
        if item.op == "const":
            return wide.constant(item)
        result, last = self._type(item), item.args[-1]
        if item.op == "select":
            test, (a, b) = self._names[item.args[0]], [self._as(arg, result) for arg in item.args[1:]]
            return self._variable(result, f"{test} ? {a} : {b}")
        if item.op == "cast":
            saturates = item.kind is INDEX and last.kind < FLOAT
            return (
                self._variable(result, f"pair_to_index({self._names[last]})") if saturates else self._as(last, result)
            )
        operands = wide.TYPES.get(last.kind) or GLSL_TYPES[last.kind]
        value = wide.form(item.op, operands).format(*[self._as(arg, operands) for arg in item.args])
        if item.kind is last.kind and operands != result:  # its bounds show that the low word says all
            value = wide.converted(f"({value})", operands, result)
        return self._variable(result, value)

    def _define(self, item: Expr) -> None:
        op, args = item.op, [self._names[arg] for arg in item.args]
        if item.kind in wide.TYPES and (held := wide.type_of(item)):
            self._wide[item] = held
        if self._wide and not self._wide.keys().isdisjoint((item, *item.args)):
            name = self._wide_value(item)
        elif op == "const":
            name = _constant(item)
        elif op == "var":
            name = item.value[0]
        elif op == "parameter":
            name = item.value
        elif op == "lane" and item.args[1].op == "const" and not item.args[1].sized:
            name = f"{args[0]}.{'xyzw'[item.args[1].value]}"
        elif op == "fetch":
            name = self._variable("ivec4" if item.kind is INT else "vec4", f"{self._reader}{item.value}({args[0]})")
        elif op == "cast" and GLSL_TYPES[item.kind] == GLSL_TYPES[item.args[0].kind]:
            name = args[0]
        else:
            name = self._variable(GLSL_TYPES[item.kind], _operation(item, args))
        self._names[item] = name


def _constant(item: Expr) -> str:
    return ("false", "true")[item.value] if item.kind is BOOL else number(item.value, item.kind)


def _is_invocation(index: Expr) -> bool:
    """Whether it is the number of the invocation, or what is left of it as it is split into a position."""
    while index.op == "quotient":
        index = index.args[0]
    return index.op == "var" and index.value[0] in ("texel", "item")


def _conversion(cast: Expr) -> str:
    source = cast.args[0]
    if source.kind is FLOAT and GLSL_TYPES[cast.kind] == "uint":
        return "to_unsigned"
    while source.op == "cast" and GLSL_TYPES[source.kind] == "int":
        source = source.args[0]
    return "to_float" if cast.kind is FLOAT and GLSL_TYPES[source.kind] == "uint" else GLSL_TYPES[cast.kind]


def _operation(item: Expr, args: list[str]) -> str:
    op = item.op
    if op == "linear":
        factors, offset = item.value
        terms = [
            arg if is_literal(factor, 1) else f"{arg} * {number(factor)}"
            for arg, factor in sorted(zip(args, factors), key=lambda term: (term[0], hint(term[1])))
        ]
        return " + ".join(terms if is_literal(offset, 0) else [*terms, number(offset)])
    if op == "products":
        return " + ".join(f"{a} * {b}" for a, b in zip(args[::2], args[1::2]))
    if op in ("quotient", "remainder"):
        if _is_invocation(item.args[0]):
            return f"int(uint({args[0]}) {'/' if op == 'quotient' else '%'} uint({number(item.value)}))"
        if is_literal(item.value, 4):
            return f"{args[0]} >> 2" if op == "quotient" else f"{args[0]} & 3"
        signed = "floor_div" if op == "quotient" else "floor_mod"
        return f"{op if at_most(0, item.args[0].lo) else signed}({args[0]}, {number(item.value)})"
    if op in ("lane", "clamp_offset"):
        return f"{'lane_of' if op == 'lane' else op}({args[0]}, {args[1]})"
    if op == "select":
        return "{} ? {} : {}".format(*args)
    if op == "cast":
        return f"{_conversion(item)}({args[0]})"
    return PRIMITIVES[op].source(item.args[0].kind).format(*args)
