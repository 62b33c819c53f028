"""Assembles one pass's source. Only the declarations here, and `main`, differ between the two paths."""

from __future__ import annotations

from abc import abstractmethod
from collections.abc import Callable, Mapping, Sequence
from functools import partial

from texelrt.glsl.codegen import library, wide
from texelrt.glsl.codegen.dialect import HALF_ARITHMETIC, compute_header
from texelrt.glsl.codegen.emit import Emitter
from texelrt.glsl.codegen.fusion import Fusion
from texelrt.glsl.codegen.layout import Layout
from texelrt.glsl.codegen.lower import Lowering
from texelrt.glsl.codegen.source import UNIFORMS_HERE, Interface, Kernel, Source, number
from texelrt.glsl.errors import LimitError
from texelrt.glsl.ir import algebra
from texelrt.glsl.ir.expr import ZERO, Expr, const, node, variable
from texelrt.glsl.ir.kinds import FLOAT, INT
from texelrt.glsl.ir.sizes import is_literal
from texelrt.glsl.ir.tensor import Tensor
from texelrt.glsl.ir.tuned_kernel import TunedKernel
from texelrt.glsl.target import Target

FRAGMENT_VERSION = "#version 300 es\n"
_FRAGMENT_PRECISION = "".join(f"precision highp {name};\n" for name in ("float", "int", "sampler2D", "isampler2D"))
_BUFFER_TYPES = {"f32": "vec4", "f16": "uvec2", "i32": "ivec4"}
_MOST_TRIPS = 60_000  # llvmpipe ends all loops, silently, after 65,535
MOST_KERNEL_TRIPS = 50_000  # of a tuned kernel's own loops, which leaves some for its loads and epilogue


def vector_type(layout: Layout) -> str:
    return "ivec4" if layout.format == "i32" else "vec4"


class Shader:
    def __init__(self, fusion: Fusion, target: Target, in_parts: bool = False) -> None:
        self.fusion, self.target = fusion, target
        self.layout = fusion.layouts[fusion.root]
        self.lowering = Lowering(fusion)
        self._in_parts = in_parts
        self.extensions: list[str] = []
        self.recalls = False  # whether `recall(offset)` reads what an earlier dispatch of this pass wrote
        self._defines: list[str] = []
        self._functions: list[str] = []
        self._constants: dict[str, int] = {}

    def sizes(self, **sizes: int) -> None:
        """Name numbers that may be free sizes."""
        self._defines += [f"#define {name} {number(size)}\n" for name, size in sizes.items()]

    def constants(self, **constants: int) -> None:
        """Name numbers that shape the code. A free size is pinned."""
        self._constants.update({name: int(value) for name, value in constants.items()})

    def declare(self, text: str) -> None:
        """For the functions that follow."""
        self._functions.append(text)

    def template(self, name: str) -> str:
        return library.template(name, tuple(self._constants.items()))

    def function(self, signature: str, emitter: Emitter) -> None:
        if emitter.trips > _MOST_TRIPS:
            raise LimitError(f"one invocation would make {emitter.trips} loop trips")
        for reduction in sorted(emitter.team_reductions):
            self.team_function(*reduction)
        self._functions.append("\n".join([f"{signature} {{", *emitter.lines, "}\n"]))

    def team_function(self, combine: str, glsl_type: str, form: str) -> None:
        """Define `team_<combine>`, which gives each of TEAM invocations `form` of a and b over all their values."""
        text = library.template("codegen/team").replace("NAME", f"team_{combine}").replace("TYPE", glsl_type)
        self._functions.append(text.replace("COMBINE", form))
        self.constants(SUBGROUP=self.target.subgroup_size)
        if self.target.subgroup_size:
            self.extensions += ["GL_KHR_shader_subgroup_basic", "GL_KHR_shader_subgroup_shuffle"]

    def use_half_arithmetic(self, used: bool) -> None:
        self.constants(HALF=used)
        if used:
            self.extensions.append(HALF_ARITHMETIC[self.target.dialect])

    def accessor(
        self,
        name: str,
        extents: Mapping[str, int],
        values: Callable[..., Sequence[Expr]],
        also: str = "",
        lowered: bool = False,
    ) -> None:
        """Generate `vec4 name(int, ...)`, or `mat4` for sixteen values. The caller keeps each int within its extent."""
        emitter = Emitter(reader="operand" if self._constants.get("HALF") else "input")
        written = values(*map(variable, extents, extents.values()))
        names = emitter.values(written if lowered else [self.lowering.lower(value.to(FLOAT), {}) for value in written])
        result = {1: "float", 4: "vec4", 16: "mat4"}[len(names)]
        emitter.line(f"return {result}({', '.join(names)});")
        parameters = [f"int {each}" for each in extents] + [also] * bool(also)
        self.function(f"{result} {name}({', '.join(parameters)})", emitter)

    def epilogue(self, extents: Mapping[str, int], position: Callable[..., Sequence[Expr]]) -> None:
        """Generate `RESULT finish(int, ..., vec4 value)` and `int offset_of(int, ...)` for the texel at `position`.

        They are apart so that a kernel can start all the loads of its epilogue before its first `write`.
        """
        texel = position(*map(variable, extents, extents.values()))
        lanes = self.layout.lanes(texel)
        assert self.fusion.anchor is not None and lanes[0] is not None
        values = {
            tuple(
                ZERO if is_literal(extent, 1) else at for at, extent in zip(indices, self.layout.shape)
            ): self.parameter(lane)
            for lane, indices in enumerate(lanes)
            if indices is not None
        }
        self.lowering.given[self.fusion.anchor] = values.__getitem__
        parameters = ", ".join(f"int {each}" for each in extents)
        self._defines.append(f"#define RESULT {vector_type(self.layout)}\n")
        finish, offset = Emitter(), Emitter()
        finish.line(f"return {self.vector(finish, self.texel(texel))};")
        self.function(f"RESULT finish({parameters}, vec4 value)", finish)
        offset.line(f"return {offset.values([self.layout.locate(lanes[0])[0]])[0]};")
        self.function(f"int offset_of({parameters})", offset)

    @staticmethod
    def parameter(lane: int) -> Expr:
        return node("lane", FLOAT, (node("parameter", FLOAT, (), "value"), const(lane)))

    def texel(self, position: Sequence[Expr]) -> list[Expr]:
        """The four lanes of the result at `position`, lowered."""
        stored, root = INT if self.layout.format == "i32" else FLOAT, self.fusion.root
        values = [ZERO if at is None else self.lowering.element(root, at) for at in self.layout.lanes(position)]
        if self.layout.paired:
            values = [word for value in values for word in wide.words_of(root, value)]
        return [algebra.cast(value, stored) for value in values]

    def vector(self, emitter: Emitter, lanes: Sequence[Expr]) -> str:
        if self.layout.format == "f16" and self.target.backend == "fragment":
            lanes = [algebra.call("round_half", lane) for lane in lanes]  # 16-bit targets may truncate
        return f"{vector_type(self.layout)}({', '.join(emitter.values(lanes))})"

    def source(self, main: str = "", outputs: int = 1) -> Source:
        """`outputs` is the number of render targets."""
        inputs = [self.fusion.layouts[tensor] for tensor in self.fusion.inputs]
        bound = sum(len(layout.pieces) for layout in inputs)
        if self.target.backend == "compute":
            interface = Interface("compute", buffers=bound + len(self.layout.pieces))
            readers = {"input": "unpack_halves"} | ({"operand": "widen_halves"} if self._constants.get("HALF") else {})
            header = compute_header(self.target, self.extensions, self._in_parts)
            declarations = _buffer_declarations(inputs, self.layout, readers, self.recalls, self.fusion.first_texel)
        else:
            interface = Interface("fragment", textures=bound)
            header, declarations = FRAGMENT_VERSION + _FRAGMENT_PRECISION, _texture_declarations(inputs)
            declarations += [
                f"layout(location = {at}) out {vector_type(self.layout)} output{at};\n" for at in range(outputs)
            ]
        constants = [f"#define {name} {value}\n" for name, value in self._constants.items()]
        code = "".join([*declarations, *self._functions])
        parts = [header, UNIFORMS_HERE, *constants, *self._defines, library.functions_for(code + main), code, main]
        return Source.parse(interface, "".join(parts), self.target.dialect)


class ShaderKernel(TunedKernel):
    """A tuned kernel, as the code generator sees it."""

    @abstractmethod
    def render(self, shader: Shader, inputs: Sequence[Tensor]) -> Kernel: ...


def _by_piece(layout: Layout, first: int, statement: Callable[[int, str], str]) -> str:
    """A function body that runs `statement(binding, offset)` on the piece that holds `offset`."""
    last = len(layout.pieces) - 1
    if not last:
        return f"{{ {statement(first, 'offset')} }}\n"
    lines = []
    for piece in range(last + 1):
        test = f"if (offset < {number((piece + 1) * layout.piece_texels)}) " if piece < last else ""
        offset = f"offset - {number(piece * layout.piece_texels)}" if piece else "offset"
        lines.append(f"    {'else ' if piece else ''}{test}{statement(first + piece, offset)}\n")
    return "{\n" + "".join(lines) + "}\n"


def _texture_declarations(inputs: Sequence[Layout]) -> list[str]:
    lines, first = [], 0
    for slot, layout in enumerate(inputs):
        sampler = "isampler2D" if layout.format == "i32" else "sampler2D"
        lines += [f"uniform {sampler} texture{first + piece}_;\n" for piece in range(len(layout.pieces))]
        width = number(layout.width_bits)

        def fetch(unit: int, offset: str, width: str = width) -> str:
            return f"return texelFetch(texture{unit}_, coordinates({offset}, {width}), 0);"

        lines.append(f"{vector_type(layout)} input{slot}(int offset) {_by_piece(layout, first, fetch)}")
        first += len(layout.pieces)
    return lines


def _buffer_declarations(
    inputs: Sequence[Layout], output: Layout, readers: Mapping[str, str], recalls: bool, first_texel: int | None
) -> list[str]:
    """Each input gets a function for each name in `readers`, which gives how that one converts halves."""
    lines, first = [], 0
    for slot, layout in enumerate((*inputs, output)):
        access, half = "readonly " if slot < len(inputs) else "writeonly " * (not recalls), layout.format == "f16"
        for at in range(first, first + len(layout.pieces)):
            block = f"Buffer{at} {{ {_BUFFER_TYPES[layout.format]} data{at}[]; }}"
            lines.append(f"layout(std430, binding = {at}) restrict {access}buffer {block};\n")

        def fetch(unpack: str, at: int, offset: str, half: bool = half) -> str:
            return f"return {unpack}(data{at}[{offset}]);" if half else f"return data{at}[{offset}];"

        def write(at: int, offset: str, half: bool = half) -> str:
            offset = offset if first_texel is None else f"{number(first_texel)} + {offset}"
            return f"data{at}[{offset}] = {'pack_halves(value)' if half else 'value'};"

        if slot < len(inputs):
            for name, unpack in readers.items():
                body = _by_piece(layout, first, partial(fetch, unpack))
                lines.append(f"{vector_type(layout)} {name}{slot}(int offset) {body}")
        else:
            lines.append(f"void write(int offset, {vector_type(layout)} value) {_by_piece(layout, first, write)}")
            if recalls:
                body = _by_piece(layout, first, partial(fetch, readers["input"]))
                lines.append(f"{vector_type(layout)} recall(int offset) {body}")
        first += len(layout.pieces)
    return lines
