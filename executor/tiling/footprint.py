"""The device memory that a run would take, found by planning it and allocating nothing."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any

from texelrt.compiler.compiler import Compiler
from texelrt.compiler.plan import Weight, block_bytes, block_of
from texelrt.tiling.reach import refusing_tiles


def footprint(like: Compiler, feeds: Mapping[str, Any], outputs: Sequence[str]) -> tuple[int, int]:
    """The bytes of the weights, and of everything else."""
    target = like.target
    # A compiler of its own, since another thread may be using the session's.
    compiler = Compiler(like.model, target, like.limits, reuse_memory=like.planner.reuse_memory, chooser=like.chooser)
    with refusing_tiles(feeds):
        segment = compiler.compile(feeds, outputs).segment
    weights = {place for step in segment.steps for place in step.inputs if isinstance(place, Weight)}
    return (
        sum(block_bytes(*block_of(weight.layout, weight.piece, target.backend)) for weight in weights),
        sum(block_bytes(slot.format, size) for slot, size in segment.slots.items()),
    )
