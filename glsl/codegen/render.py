"""A fusion as a kernel: a tuned one's template, or else a `main` generated around its expressions."""

from __future__ import annotations

from dataclasses import replace
from math import prod

from texelrt.glsl.codegen.emit import Emitter
from texelrt.glsl.codegen.fusion import Fusion
from texelrt.glsl.codegen.shader import Shader, ShaderKernel
from texelrt.glsl.codegen.source import Kernel, hole
from texelrt.glsl.ir.expr import ZERO, Expr, const, postorder, variable
from texelrt.glsl.ir.index import flatten, unflatten
from texelrt.glsl.ir.sizes import ceil_div
from texelrt.glsl.target import Target

_GROUP = 128


def render(fusion: Fusion, target: Target, flexible: bool) -> Kernel:
    """With `flexible`, the source depends less on the sizes, so that one program can serve many of them."""
    shader = Shader(fusion, target, flexible)
    anchor = fusion.anchor
    if anchor is not None and isinstance(anchor.kernel, ShaderKernel):
        tuned = anchor.kernel
        return replace(tuned.render(shader, anchor.inputs), flops=tuned.flops, problem=tuned.problem)
    kernel = _compute(shader) if target.backend == "compute" else render_fragment(shader)
    loops = [member for member in fusion.members if member.reduces]
    if not loops:
        return kernel
    flops = sum(member.size * read.times for member in loops for read in member.reads)
    return replace(kernel, name="reduce" if fusion.row_axis is None else "rows", flops=flops)


def render_fragment(shader: Shader) -> Kernel:
    layout, targets = shader.layout, shader.fusion.root.targets
    texel = variable("texel", layout.texels // targets)
    if targets == 1:
        positions = [unflatten(texel, layout.extents)]
    else:
        positions = [(const(target), *unflatten(texel, layout.extents[1:])) for target in range(targets)]
    emitter = Emitter()
    texels = [shader.texel(position) for position in positions]
    emitter.hoist([lane for lanes in texels for lane in lanes])
    for target, lanes in enumerate(texels):
        emitter.line(f"output{target} = {shader.vector(emitter, lanes)};")
    shader.function("void shade(int texel)", emitter)
    starts = range(0, layout.texels // targets, layout.piece_texels)
    offset = f"fragment_offset({hole(layout.width_bits)})"
    offsets = [f"{hole(start)} + {offset}" if len(starts) > 1 else offset for start in starts]
    sources = [shader.source(f"void main() {{ shade(min({each}, {hole(texel.hi)})); }}\n", targets) for each in offsets]
    return Kernel(tuple(sources), all_pieces=len(sources) == 1)


def _compute(shader: Shader) -> Kernel:
    """An item is a texel, or a row of them. A team of invocations shares an item's loops."""
    layout, row_axis = shader.layout, shader.fusion.row_axis
    outer, inner = (layout.extents, ()) if row_axis is None else (layout.extents[:row_axis], layout.extents[row_axis:])
    items, columns = prod(outer), prod(inner)
    item, column = variable("item", items), variable(0, columns)
    position = unflatten(item, outer) + unflatten(column, inner)
    lanes = shader.texel(position)
    team = _team_size(lanes, items, shader)
    group = max(team, _GROUP)
    shader.constants(GROUP=group, TEAM=team)
    shader.sizes(ITEMS=items)
    emitter = Emitter(team)
    offset = flatten(position, layout.extents)
    if column is ZERO:
        emitter.line(
            f"if (wanted && member == 0) write({emitter.values([offset])[0]}, {shader.vector(emitter, lanes)});"
        )
    else:
        emitter.hoist(lanes)
        with emitter.loop(column):
            emitter.line(f"if (wanted) write({emitter.values([offset])[0]}, {shader.vector(emitter, lanes)});")
    shader.function("void shade(int item, int member, bool wanted)", emitter)
    return Kernel((shader.source(shader.template("codegen/items")),), groups=ceil_div(items, group // team))


def _team_size(lanes: list[Expr], items: int, shader: Shader) -> int:
    """Teams pay where items are too few to fill the device, or where a loop runs along memory."""
    loops = [item for item in postorder(lanes, lambda item: item.op != "reduce") if item.op == "reduce"]
    trips = max((item.args[0].hi + 1 for item in loops), default=1)
    processors = shader.target.processors
    if trips >= 512 and items <= 8 * processors:
        return 256
    if shader.fusion.row_axis is not None:
        return 32 if trips >= 8 or items <= 64 * processors else 1
    along_memory = shader.lowering.reads_along_loop and len(shader.fusion.inputs) == 1
    return 32 if trips >= 24 and (items <= 256 * processors or along_memory) else 1
