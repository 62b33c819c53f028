"""The tensors that stand for what a run supplies: feeds, the host's results and a loop's state."""

from __future__ import annotations

from collections.abc import Sequence
from math import prod
from typing import Any

from texelrt.compiler.caches import Caches, rows_shape
from texelrt.compiler.feed_shapes import Placement, placement_of
from texelrt.compiler.plan import growing_layout
from texelrt.glsl.codegen.layout import Layout
from texelrt.glsl.ir import views
from texelrt.glsl.ir.kinds import DType, Shape, TooWideError, one_word_type
from texelrt.glsl.ir.sizes import ceil_div
from texelrt.glsl.ir.tensor import Tensor, apply, checked_shape, empty, placeholder
from texelrt.glsl.ir.tracing import current


def stand_in(name: str, sizes: Sequence[int], dtype: DType, on_device: bool) -> Tensor:
    shape = checked_shape(sizes)
    return empty(shape, dtype) if 0 in shape else placeholder(name, shape, dtype, on_device=on_device)


def stacked(name: str, trips: int, item: Shape, dtype: DType) -> Tensor:
    """The runtime pads each trip's item to whole texels."""
    per_texel = 2 if current().target.pairs(dtype) else 4
    padded = stand_in(name, (trips, per_texel * ceil_div(prod(item), per_texel)), dtype, True)
    return views.reshape(views.narrow(padded, 1, 0, prod(item)), (trips, *item))


def fed(name: str, shape: Shape, value: Any, caches: Caches, *, has_narrow_port: bool) -> Tensor:
    """A feed that comes in one word, where this plan has two, is converted by those who read it."""
    placement, dtype, wanted = placement_of(value), value.dtype, current().target.pairs(value.dtype)
    paired = wanted and not has_narrow_port if placement is None else placement.paired
    if paired and not wanted:
        raise TooWideError(f"input {name!r} has 64 bits on the device")
    tensor = _placed(name, shape, dtype if paired == wanted else one_word_type(dtype), placement, caches)
    return tensor if paired == wanted else apply(lambda element: element, tensor, dtype=dtype)


def _placed(name: str, shape: Shape, dtype: DType, placement: Placement | None, caches: Caches) -> Tensor:
    if placement is None or 0 in shape:
        return stand_in(name, shape, dtype, False)
    target, axis = current().target, placement.axis
    tensor = stand_in(name, shape if axis is None else rows_shape(shape, axis), dtype, True)
    if placement.backend == target.backend:
        layout = (
            Layout.of(tensor.shape, dtype, None, target)
            if axis is None
            else growing_layout(tensor.shape, dtype, target)
        )
        tensor.is_bound = layout is not None and len(layout.pieces) == 1 and layout.width_bits == placement.width_bits
    return tensor if axis is None else caches.feed(tensor, shape, axis)
