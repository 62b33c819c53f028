"""Reading an image at coordinates that are data."""

from __future__ import annotations

from collections.abc import Sequence
from math import prod

from texelrt.glsl.ir import views
from texelrt.glsl.ir.algebra import call, clamp, inside, minimum, select
from texelrt.glsl.ir.expr import Expr
from texelrt.glsl.ir.index import unflatten
from texelrt.glsl.ir.kinds import INDEX
from texelrt.glsl.ir.reduce import total
from texelrt.glsl.ir.tensor import Tensor, compute
from texelrt.glsl.kernels import linalg
from texelrt.glsl.kernels.window import Window
from texelrt.ops.choices import refuses_other_than
from texelrt.ops.common import require
from texelrt.ops.conv import add_bias
from texelrt.ops.registry import MICROSOFT, Ints, operator
from texelrt.ops.resize import cubic_weight
from texelrt.ops.windows import sliding_window

_FARTHEST = 2.0**30  # a coordinate is held within this, so that it fits an index
_TAPS = {"nearest": 1, "linear": 2, "bilinear": 2, "cubic": 4, "bicubic": 4}
_REFUSES_MODES = refuses_other_than(mode=tuple(_TAPS), padding_mode=("zeros", "border", "reflection"))


def _folded(at: Expr, size: int, padding: str, align_corners: int) -> Expr:
    """The pixel that stands for one that may be outside."""
    if padding == "zeros":
        return at
    if padding == "border" or size == 1:
        return clamp(at, 0, size - 1)
    # The mirrors are at the centres of the outer pixels with align_corners, and else at their far edges.
    period = 2 * size - 2 if align_corners else 2 * size
    return minimum(at % period, period - at % period - (0 if align_corners else 1))


def _sample(
    x: Tensor, plane: Sequence[Expr], point: Sequence[Expr], taps: int, padding: str = "zeros", align_corners: int = 0
) -> Expr:
    """Interpolate `x[plane]` at `point`, in pixels, from `taps` pixels along each axis."""
    image = x.shape[2:]
    point = [clamp(each, -_FARTHEST, _FARTHEST) for each in point]
    corner = [call("round" if taps == 1 else "floor", each) for each in point]

    def term(*tap: Expr) -> Expr:
        steps = [offset - (taps - 1) // 2 for offset in tap]
        source = [
            _folded(start.to(INDEX) + step, size, padding, align_corners)
            for start, step, size in zip(corner, steps, image)
        ]
        value = select(inside(source, image), x[(*plane, *source)], 0)
        for each, start, step in zip(point, corner, steps) if taps > 1 else ():
            distance = call("abs", each - start - step)
            value = value * (1.0 - distance if taps == 2 else cubic_weight(distance, -0.75))
        return value

    return total([taps] * len(image), term)


@operator("GridSample", domain=MICROSOFT, refuses=_REFUSES_MODES)
@operator("GridSample", 16, refuses=_REFUSES_MODES)
def grid_sample(
    x: Tensor, grid: Tensor, *, align_corners: int = 0, mode: str = "linear", padding_mode: str = "zeros"
) -> Tensor:
    rank = x.rank - 2
    require(
        rank > 0 and grid.rank == x.rank and grid.shape[0] == x.shape[0] and grid.shape[-1] == rank,
        f"a grid of shape {list(grid.shape)} does not fit {list(x.shape)}",
    )

    def element(image: Expr, channel: Expr, *position: Expr) -> Expr:
        point = []
        for axis, size in enumerate(x.shape[2:]):
            shifted = grid[(image, *position, rank - 1 - axis)] + 1.0
            point.append(shifted * (size - 1) * 0.5 if align_corners else (shifted * size - 1.0) * 0.5)
        return _sample(x, (image, channel), point, _TAPS[mode], padding_mode, align_corners)

    return compute((*x.shape[:2], *grid.shape[1:-1]), x.dtype, element)


@operator("AffineGrid", 20)
def affine_grid(theta: Tensor, size: Ints, *, align_corners: int = 0) -> Tensor:
    rank = len(size) - 2
    require(
        rank in (2, 3) and theta.shape == (size[0], rank, rank + 1),
        f"matrices of shape {list(theta.shape)} do not fit the size {list(size)}",
    )

    def element(image: Expr, *at: Expr) -> Expr:
        value = theta[image, at[-1], rank]
        for axis, extent in enumerate(size[2:]):
            if align_corners:
                coordinate = (2 * at[axis] - (extent - 1)) / (extent - 1) if extent > 1 else -1.0
            else:
                coordinate = (2 * at[axis] + 1 - extent) / extent
            value = value + theta[image, at[-1], rank - 1 - axis] * coordinate
        return value

    return compute((size[0], *size[2:], rank), theta.dtype, element)


@operator("DeformConv", 19)
def deform_conv(
    x: Tensor,
    w: Tensor,
    offset: Tensor,
    b: Tensor | None = None,
    mask: Tensor | None = None,
    *,
    dilations: Ints | None = None,
    group: int = 1,
    kernel_shape: Ints | None = None,
    offset_group: int = 1,
    pads: Ints | None = None,
    strides: Ints | None = None,
) -> Tensor:
    """The samples under each window become channels, and a pointwise convolution does the rest."""
    fits = x.rank == w.rank >= 3 and x.shape[1] == w.shape[1] * group and kernel_shape in (None, w.shape[2:])
    require(fits, f"weights of shape {list(w.shape)} in {group} groups do not fit {list(x.shape)}")
    require(offset_group > 0 and x.shape[1] % offset_group == 0, "offset_group must divide the channels")
    window, _ = sliding_window(x.shape[2:], w.shape[2:], dilations=dilations, pads=pads, strides=strides)
    rank, depth = x.rank - 2, w.shape[1]
    for name, given, each in (("offset", offset, rank), ("mask", mask, 1)):
        expected = (x.shape[0], offset_group * window.taps * each, *window.output)
        require(given is None or given.shape == expected, f"{name} must have the shape {list(expected)}")
    rows = (group, window.taps, depth)

    def sampled(image: Expr, row: Expr, *position: Expr) -> Expr:
        part, tap, member = unflatten(row, rows)
        channel = part * depth + member
        entry = channel // (x.shape[1] // offset_group) * window.taps + tap
        regular = window.source(position, unflatten(tap, window.kernel))
        point = [at + offset[(image, entry * rank + axis, *position)] for axis, at in enumerate(regular)]
        value = _sample(x, (image, channel), point, _TAPS["linear"])
        return value if mask is None else value * mask[(image, entry, *position)]

    columns = compute((x.shape[0], prod(rows), *window.output), x.dtype, sampled)
    ones = (1,) * rank
    weights = views.reshape(views.move_axis(w, 1, w.rank - 1), (w.shape[0], window.taps * depth, *ones))
    return add_bias(linalg.conv(columns, weights, Window(ones, ones, ones, (0,) * rank, window.output), group), b)
