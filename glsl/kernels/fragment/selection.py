"""Which method computes a product on the fragment path: the one whose passes should take the least time."""

from __future__ import annotations

from functools import lru_cache

from texelrt.glsl.codegen.layout import quads
from texelrt.glsl.ir.sizes import ceil_div, is_free
from texelrt.glsl.ir.tensor import Tensor
from texelrt.glsl.ir.tracing import current
from texelrt.glsl.kernels.fragment import column, mipmap, winograd
from texelrt.glsl.kernels.fragment.base import Method, PassLoad, by_column
from texelrt.glsl.kernels.fragment.column import Column
from texelrt.glsl.kernels.fragment.tile import Tile
from texelrt.glsl.kernels.fragment.winograd import WinogradColumn
from texelrt.glsl.kernels.product import ConvProduct, Product
from texelrt.glsl.target import Target

_SPLITS = (1, 4, 16, 64)
_LEAST_PART = 4  # texels of a split sum
_CANDIDATES_OF_A_KIND = 4
_LARGEST_TRANSFORMED = 2**21  # texels of an image; its transforms hold about twice as many again


def multiply(product: Product, a: Tensor, b: Tensor) -> Tensor:
    trace = current()
    target, typical = trace.target, product.typical()
    is_literal_product = not is_free(*a.shape, *b.shape, *product.shape)

    def suits(method: Method) -> bool:
        """Each was chosen for typical sizes, and these are its guards."""
        return is_literal_product or (not isinstance(method, mipmap.Mipmap) and _fits(method, product, target))

    # Never a mipmap by default: it may turn infinity into NaN, so it has to earn its place in tuning.
    default = next(filter(suits, ranked_methods(typical, target)))
    method = trace.choose(product.problem, lambda: list(filter(suits, candidates(typical, target))), default)
    return method.multiply(product, a, by_column(product, b))


def candidates(product: Product, target: Target) -> list[Method]:
    """Those worth measuring: the most promising of each kind."""
    ranked = ranked_methods(product, target)
    kinds = [[each for each in ranked if type(each) is kind] for kind in (WinogradColumn, Column, Tile)]
    promising = [each for kind in kinds for each in kind[:_CANDIDATES_OF_A_KIND]]
    return list(dict.fromkeys([*promising, Tile(1, 1), *mipmap.candidates(product, target)]))


@lru_cache(maxsize=1024)
def ranked_methods(product: Product, target: Target) -> list[Method]:
    """The quickest first, by estimate. `product` has no free size."""
    sizes = product.sizes
    splits = [split for split in _SPLITS if split == 1 or quads(sizes.depth) >= split * _LEAST_PART]
    methods: list[Method] = [
        Tile(rows, texels, split)
        for texels in (2, 1)
        for rows in _block_sizes(sizes.rows, target.draw_buffers // texels)
        for split in splits
        if texels <= min(rows, quads(sizes.columns))
    ]
    if isinstance(product, ConvProduct) and column.applies(product):
        heights = [height for height in _block_sizes(product.window.output[0], target.draw_buffers) if height > 1]
        methods += [Column(height, split) for height in heights for split in splits]
        methods += [WinogradColumn(height) for height in heights if _may_transform(product, target)]
    fitting = [method for method in methods if _fits(method, product, target)]
    return sorted(fitting, key=lambda method: sum(_cost(work, target) for work in method.work(product)))


def _cost(work: PassLoad, target: Target) -> int:
    """In fetches, with a sum for starting the pass."""
    if target.software:
        # Fewer than 512 fragments lie in one of the rasteriser's tiles, and so on one thread.
        return 20_000 + max(work.fragments, 16) * work.fetches * (2 if work.fragments < 512 else 1)
    return 100_000 + max(work.fragments, 4096) * work.fetches  # fewer leave a GPU waiting on memory


def _block_sizes(extent: int, most: int) -> list[int]:
    """Up to 1, 2, 4 and 8, each as small as covers `extent` in as many blocks: 28 rows go in blocks of 7, not 8."""
    return sorted({ceil_div(extent, ceil_div(extent, min(size, most))) for size in (1, 2, 4, 8)}) if most else []


def _may_transform(product: Product, target: Target) -> bool:
    """Winograd's transforms magnify rounding errors, so they would have to give up 16-bit storage."""
    sizes = product.sizes
    small_enough = sizes.rows * quads(max(sizes.depth, sizes.columns)) <= _LARGEST_TRANSFORMED
    return winograd.applies(product) and small_enough and not target.half


def _fits(method: Method, product: Product, target: Target) -> bool:
    return all(work.fragments <= target.piece_texels for work in method.work(product)[:-1])
