"""A fusion as a kernel: a tuned one's template, or else a `main` generated around its expressions."""

from __future__ import annotations

from dataclasses import replace
from math import prod

from texelrt.glsl.codegen.emit import Emitter
from texelrt.glsl.codegen.fusion import Fusion
from texelrt.glsl.codegen.shader import Shader, ShaderKernel
from texelrt.glsl.codegen.source import Kernel, number
from texelrt.glsl.ir.expr import ZERO, Expr, const, postorder, variable
from texelrt.glsl.ir.index import flatten, unflatten
from texelrt.glsl.ir.sizes import ceil_div, hint, is_free, value_of
from texelrt.glsl.target import Target

_GROUP = 128
_FLOPS_A_BYTE = 10  # what a modest GPU computes in the time that it moves a byte


def render(fusion: Fusion, target: Target) -> Kernel:
    anchor = fusion.anchor
    tuned = anchor.kernel if anchor is not None and isinstance(anchor.kernel, ShaderKernel) else None
    loops = [member for member in fusion.members if member.reduces]
    flops = tuned.flops if tuned else sum(member.size * read.times for member in loops for read in member.reads)
    moved = sum(layout.texels * layout.texel_bytes for layout in fusion.layouts.values())
    work = flops + _FLOPS_A_BYTE * moved
    # A free size that is anywhere near the limit takes the form that suits all sizes, and so needs no guard.
    in_parts = (is_free(work) and hint(work) > target.longest_work // 64) or work > target.longest_work
    shader = Shader(fusion, target, in_parts)
    if tuned and anchor:
        kernel = replace(tuned.render(shader, anchor.inputs), problem=tuned.problem)
    else:
        kernel = _compute(shader) if target.backend == "compute" else render_fragment(shader)
        if loops:
            kernel = replace(kernel, name="reduce" if fusion.row_axis is None else "rows")
    parts = ceil_div(work, target.longest_work) if in_parts and kernel.repeats is None else None
    return replace(kernel, flops=value_of(flops), bytes_moved=value_of(moved), work=hint(work), parts=parts)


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
    starts = [piece * layout.piece_texels for piece in range(len(layout.pieces) // targets)]
    offset = f"fragment_offset({number(layout.width_bits)})"
    if shader.fusion.first_texel is not None:  # the rest of the rows that it draws holds other texels
        own = f"int texel = {offset} - {number(shader.fusion.first_texel)};"
        main = f"void main() {{ {own} if (texel < 0 || texel > {number(texel.hi)}) discard; shade(texel); }}\n"
        return Kernel((shader.source(main),))
    offsets = [f"{number(start)} + {offset}" if len(starts) > 1 else offset for start in starts]
    sources = [
        shader.source(f"void main() {{ shade(min({each}, {number(texel.hi)})); }}\n", targets) for each in offsets
    ]
    return Kernel(tuple(sources), all_pieces=len(sources) == 1)


def _compute(shader: Shader) -> Kernel:
    """An item is a texel, or a row of them. A team of invocations shares an item's loops."""
    layout, row_axis = shader.layout, shader.fusion.row_axis
    outer, inner = (layout.extents, ()) if row_axis is None else (layout.extents[:row_axis], layout.extents[row_axis:])
    items, columns = prod(outer), prod(inner)
    item, column = variable("item", items), variable(0, columns)
    position = unflatten(item, outer) + unflatten(column, inner)
    lanes = shader.texel(position)
    team = _team_size(lanes, hint(items), shader)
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
    trips = max((hint(item.args[0].hi + 1) for item in loops), default=1)
    processors = shader.target.processors
    if trips >= 512 and items <= 8 * processors:
        return 256
    if shader.fusion.row_axis is not None:
        return 32 if trips >= 8 or items <= 64 * processors else 1
    along_memory = shader.lowering.reads_along_loop and len(shader.fusion.inputs) == 1
    return 32 if trips >= 24 and (items <= 256 * processors or along_memory) else 1
