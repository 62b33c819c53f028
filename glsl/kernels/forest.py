"""Walks decision trees. A node is one texel of integers, and features are integer keys that order as their values do.

    a branch   feature << FLAG_BITS | flags,  the key to compare with,  the next node if true,  and if false
    a leaf     -1,  the first and the last texel of targets that it weighs,  where in the weights those texels start

Targets are taken in blocks, and the trees that weigh a block in parts. A share is one part of one block.
"""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from math import isqrt
from typing import NamedTuple

import numpy as np

from texelrt.glsl.codegen.emit import Emitter
from texelrt.glsl.codegen.layout import quads
from texelrt.glsl.codegen.shader import Shader, ShaderKernel
from texelrt.glsl.codegen.source import Kernel, number
from texelrt.glsl.errors import LimitError
from texelrt.glsl.ir.expr import Expr, variable
from texelrt.glsl.ir.kinds import FLOAT, Array
from texelrt.glsl.ir.reduce import Combine, neutral, over
from texelrt.glsl.ir.sizes import ceil_div, hint
from texelrt.glsl.ir.tensor import Tensor, checked_shape, compute, constant, kernel_result
from texelrt.glsl.ir.tracing import current

MISSING_IS_TRUE, TESTS_EQUALITY, FLAG_BITS = 1, 2, 2
MISSING = 2**31 - 1  # the key of NaN

# llvmpipe stops an invocation after 65,535 loop trips. A part is at most one tree longer than its even share.
_DEEPEST, _TRIPS_IN_A_PART, _TRIPS_AROUND_A_TREE = 40_000, 16_384, 3
_GROUP = 128
_MOST_QUADS = 8  # of scores in an invocation's registers
_INVOCATIONS_A_PROCESSOR = 2048
_FLOPS_A_STEP = 100  # what a GPU could compute while it follows two scattered loads


class ForestTables(NamedTuple):
    nodes: Array  # [nodes, 4]
    weights: Array  # [texels, 4]
    roots: Array  # this and the rest have an entry for each tree
    depths: Array
    first_quads: Array  # the texels of targets that its leaves weigh lie between these
    last_quads: Array


@dataclass(frozen=True)
class _Walk(ShaderKernel):
    """The inputs are keys, nodes, weights and the schedule. The result is [block, part, texel, row, 4]."""

    combine: Combine
    rows: int
    steps: int  # the most that a row takes

    @property
    def half_storage(self) -> bool:
        return False

    @property
    def takes_tail(self) -> bool:
        return False

    @property
    def scaled_by(self) -> tuple[int, ...]:
        return (2,)

    @property
    def input_axes(self) -> tuple[int | None, ...]:
        return 1, 1, 1, 0

    @property
    def output_axis(self) -> int:
        return 4

    @property
    def flops(self) -> int:
        return self.rows * self.steps * _FLOPS_A_STEP

    def render(self, shader: Shader, inputs: Sequence[Tensor]) -> Kernel:
        (keys, nodes, weights, schedule), layout = inputs, shader.layout
        blocks, parts, texels, rows, _ = layout.shape
        items, path = blocks * parts * rows, shader.target.backend
        shader.sizes(ITEMS=items, ROWS=rows, PARTS=parts, WIDTH_BITS=layout.width_bits)
        shader.constants(GROUP=_GROUP, QUADS=texels, MISSING=MISSING, FLAG_BITS=FLAG_BITS)
        shader.constants(MISSING_IS_TRUE=MISSING_IS_TRUE, TESTS_EQUALITY=TESTS_EQUALITY)
        combined = "(a + b)" if self.combine == "add" else f"{self.combine}(a, b)"
        shader.declare(f"#define COMBINE(a, b) {combined}\n")
        shader.declare(f"#define NEUTRAL {number(neutral(self.combine, FLOAT).value, FLOAT)}\n")
        _integers(shader, "load_key", {"feature": keys.shape[0], "row": rows}, lambda *at: [keys[at]])
        _integers(shader, "load_node", {"at": nodes.shape[0]}, lambda at: [nodes[at, lane] for lane in range(4)])
        _integers(shader, "load_schedule", {"at": schedule.size}, lambda at: [schedule[at]])
        shader.accessor("load_weights", {"at": weights.shape[0]}, lambda at: [weights[at, lane] for lane in range(4)])
        main = shader.template("kernels/forest") + shader.template(f"kernels/{path}/forest")
        if path == "compute":
            return Kernel((shader.source(main),), ceil_div(items, _GROUP), name="forest")
        starts = [number(piece * layout.piece_texels) for piece in range(len(layout.pieces))]
        sources = tuple(shader.source(f"#define FIRST_ITEM {start}\n{main}") for start in starts)
        return Kernel(sources, all_pieces=len(sources) == 1, name="forest")


def _integers(shader: Shader, name: str, extents: Mapping[str, int], values: Callable[..., Sequence[Expr]]) -> None:
    """As `Shader.accessor`, for an int or an ivec4."""
    emitter, written = Emitter(), values(*map(variable, extents, extents.values()))
    names = emitter.values([shader.lowering.lower(value, {}) for value in written])
    result = "int" if len(names) == 1 else "ivec4"
    emitter.line(f"return {result}({', '.join(names)});")
    shader.function(f"{result} {name}({', '.join(f'int {each}' for each in extents)})", emitter)


class _Visits(NamedTuple):
    """Each block's trees, end to end."""

    roots: Array
    trips_before: Array  # each visit, and the end
    firsts: Array  # the first visit of each block, and the end

    @classmethod
    def of(cls, tables: ForestTables, blocks: int, texels: int) -> _Visits:
        first_blocks = tables.first_quads // texels
        counts = np.maximum(tables.last_quads // texels - first_blocks + 1, 0)
        current().check_host_bytes(32 * (blocks + int(counts.sum())), "its trees for each block of targets")
        trees = np.arange(len(counts)).repeat(counts)
        visited = np.arange(len(trees)) + (first_blocks + counts - counts.cumsum())[trees]
        trees = trees[np.argsort(visited, kind="stable")]
        trips = np.cumsum(np.r_[0, tables.depths[trees] + _TRIPS_AROUND_A_TREE])
        return cls(tables.roots[trees], trips, np.cumsum(np.r_[0, np.bincount(visited, minlength=blocks)]))

    def schedule(self, parts: int) -> Array:
        """Where in this array the roots of each share start, and then those roots. A block's parts are equally deep."""
        edges = self.trips_before[self.firsts]
        cuts = edges[:-1, None] + np.diff(edges)[:, None] * np.arange(parts) // parts
        starts = np.searchsorted(self.trips_before, np.append(cuts, edges[-1]))
        return np.concatenate([starts + len(starts), self.roots])


def walk(keys: Tensor, tables: ForestTables, targets: int, combine: Combine, *, in_order: bool = False) -> Tensor:
    """The weights of the leaves that each row reaches, combined, as [rows, targets]. `keys` is [features, rows].

    Few rows share the trees out to fill the device, unless `in_order` asks for sums that round alike in every batch.
    """
    trace, rows = current(), keys.shape[1]
    if (deepest := int(tables.depths.max())) > _DEEPEST:
        raise LimitError(f"a tree is {deepest:,} tests deep, and the limit is {_DEEPEST:,}")
    blocks = ceil_div(quads(targets), _MOST_QUADS if trace.target.backend == "compute" else 1)
    texels = ceil_div(quads(targets), blocks)
    visits = _Visits.of(tables, blocks, texels)
    most_trees, most_trips = (int(np.diff(each).max()) for each in (visits.firsts, visits.trips_before[visits.firsts]))
    filling = 1 if in_order else ceil_div(trace.target.processors * _INVOCATIONS_A_PROCESSOR, blocks * hint(rows))
    # The parts' results are combined in one more loop, so that is kept about as long as a part's.
    parts = max(1, ceil_div(most_trips, _TRIPS_IN_A_PART), min(filling, isqrt(most_trees)))
    shape = checked_shape((blocks, parts, texels, rows, 4))
    inputs = (
        keys,
        constant(tables.nodes, np.int32),
        constant(tables.weights, np.float32),
        constant(visits.schedule(parts), np.int32),
    )
    partial = kernel_result(_Walk(combine, rows, int(visits.trips_before[-1])), inputs, shape, np.dtype(np.float32))

    def element(row: Expr, target: Expr) -> Expr:
        quad = target // 4
        return over(combine, [parts], lambda part: partial[quad // texels, part, quad % texels, row, target % 4])

    return compute((rows, targets), np.float32, element)
