"""Operators that keep every element and change only where it is."""

from __future__ import annotations

from math import prod

from texelrt.glsl.ir import views
from texelrt.glsl.ir.expr import Expr
from texelrt.glsl.ir.sizes import is_literal
from texelrt.glsl.ir.tensor import Tensor, compute
from texelrt.ops.common import axes_in, axis_of, moves_elements, require
from texelrt.ops.registry import Ints, Value, operator


@operator("MemcpyFromHost")  # onnxruntime leaves these two in a model that it saves for a GPU
@operator("MemcpyToHost")
@operator("Identity")
def identity(x: Value) -> Value:
    return x


@operator("Reshape")
@moves_elements
def reshape(x: Tensor, shape: Ints, *, allowzero: int = 0) -> Tensor:
    problem = f"a tensor of shape {list(x.shape)} cannot be reshaped to {list(shape)}"
    require(
        all(size >= -1 for size in shape) and shape.count(-1) <= 1 and (allowzero or 0 not in shape[x.rank :]), problem
    )
    sizes = [x.shape[axis] if size == 0 and not allowzero else size for axis, size in enumerate(shape)]
    if -1 in sizes:
        known, total = -prod(sizes), x.size
        if known == 0 and not allowzero:  # the axes that are copied empty say nothing of the missing one
            known = -prod(filter(None, sizes))
            total = prod(size for axis, size in enumerate(x.shape) if size or shape[axis : axis + 1] != (0,))
        require(known and total % known == 0, problem)
        sizes[sizes.index(-1)] = total // known
    return views.reshape(x, sizes)


@operator("Flatten")
@moves_elements
def flatten(x: Tensor, *, axis: int = 1) -> Tensor:
    require(-x.rank <= axis <= x.rank, f"axis {axis} is outside a tensor of rank {x.rank}")
    return views.reshape(x, (prod(x.shape[:axis]), prod(x.shape[axis:])))


@operator("Squeeze")
@moves_elements
def squeeze(x: Tensor, axes: Ints | None = None) -> Tensor:
    dropped = {axis_of(axis, x.rank) for axis in axes or ()} or {axis for axis, size in enumerate(x.shape) if size == 1}
    require(
        all(x.shape[axis] == 1 for axis in dropped),
        f"the axes {sorted(dropped)} of shape {list(x.shape)} are not all of size 1",
    )
    return views.reshape(x, [size for axis, size in enumerate(x.shape) if axis not in dropped])


@operator("Unsqueeze")
@moves_elements
def unsqueeze(x: Tensor, axes: Ints) -> Tensor:
    sizes = list(x.shape)
    for axis in sorted(axes_in(axes, x.rank + len(axes))):
        sizes.insert(axis, 1)
    return views.reshape(x, sizes)


@operator("Transpose")
@moves_elements
def transpose(x: Tensor, *, perm: tuple[int, ...] | None = None) -> Tensor:
    return views.transpose(x, range(x.rank)[::-1] if perm is None else perm)


@operator("Expand", 8)
@moves_elements
def expand(x: Tensor, shape: Ints) -> Tensor:
    return views.expand(x, shape)


@operator("Tile", 6)
@moves_elements
def tile(x: Tensor, repeats: Ints) -> Tensor:
    require(
        len(repeats) == x.rank and all(count >= 0 for count in repeats), f"{list(repeats)} cannot repeat {x.rank} axes"
    )
    if all(is_literal(count, 1) for count in repeats):
        return x
    shape = [size * count for size, count in zip(x.shape, repeats)]
    return compute(shape, x.dtype, lambda *indices: x[[at % size for at, size in zip(indices, x.shape)]])


@operator("Concat")
@moves_elements
def concat(*parts: Tensor, axis: int = 1) -> Tensor:
    require(parts, "it needs at least one input")
    # PyTorch exports an absent cache as a tensor of shape [0], whatever the others' sizes.
    filled = [part for part in parts if part.size] or parts
    return views.concat(filled, axis_of(axis, filled[0].rank))


def _block_count(x: Tensor, blocksize: int, mode: str) -> int:
    require(x.rank == 4, f"it takes a tensor of rank 4, not one of shape {list(x.shape)}")
    require(blocksize > 0, f"blocksize must be positive, not {blocksize}")
    require(mode in ("DCR", "CRD"), f"mode must be DCR or CRD, not {mode!r}")
    return blocksize * blocksize


@operator("DepthToSpace")
@moves_elements
def depth_to_space(x: Tensor, *, blocksize: int, mode: str = "DCR") -> Tensor:
    block = _block_count(x, blocksize, mode)
    batch, depth, height, width = x.shape
    require(depth % block == 0, f"{depth} channels do not fill blocks of {blocksize} by {blocksize}")
    channels = depth // block

    def element(n: Expr, c: Expr, row: Expr, column: Expr) -> Expr:
        within = row % blocksize * blocksize + column % blocksize
        source = within * channels + c if mode == "DCR" else c * block + within
        return x[n, source, row // blocksize, column // blocksize]

    return compute((batch, channels, height * blocksize, width * blocksize), x.dtype, element)


@operator("SpaceToDepth")
@moves_elements
def space_to_depth(x: Tensor, *, blocksize: int, mode: str = "DCR") -> Tensor:
    block = _block_count(x, blocksize, mode)
    batch, channels, height, width = x.shape
    require(height % blocksize == width % blocksize == 0, f"{height} by {width} is not whole blocks of {blocksize}")

    def element(n: Expr, depth: Expr, row: Expr, column: Expr) -> Expr:
        within, c = (depth // channels, depth % channels) if mode == "DCR" else (depth % block, depth // block)
        return x[n, c, row * blocksize + within // blocksize, column * blocksize + within % blocksize]

    return compute((batch, channels * block, height // blocksize, width // blocksize), x.dtype, element)
