"""Matrix products and convolutions: their definitions, and the choice of a tuned kernel in their place."""

from __future__ import annotations

from dataclasses import replace

from texelrt.glsl.ir import views
from texelrt.glsl.ir.expr import Expr
from texelrt.glsl.ir.kinds import is_float
from texelrt.glsl.ir.reduce import total
from texelrt.glsl.ir.sizes import same_shape
from texelrt.glsl.ir.tensor import Tensor, axes_of, compute
from texelrt.glsl.ir.tracing import current
from texelrt.glsl.kernels import depthwise, projections
from texelrt.glsl.kernels.compute import attention_pattern, selection
from texelrt.glsl.kernels.fragment import selection as fragment
from texelrt.glsl.kernels.product import ConvProduct, MatrixProduct, Product
from texelrt.glsl.kernels.window import Window

_LONGEST_TUNED_SUM = 8192  # texels; longer sums go in blocks, which only the definition does


def _can_tune(a: Tensor, b: Tensor) -> bool:
    trivial = (a.constant and b.constant) or 0 in (a.size, b.size)
    target = current().target
    return target.uses_kernels and all(is_float(x.dtype) and not target.pairs(x.dtype) for x in (a, b)) and not trivial


def _multiply(product: Product, a: Tensor, b: Tensor) -> Tensor:
    sizes = product.sizes
    if _can_tune(a, b) and sizes.rows and sizes.steps <= _LONGEST_TUNED_SUM:
        multiply = selection.multiply if current().target.backend == "compute" else fragment.multiply
        return multiply(product, a, b)

    def element(*indices: Expr) -> Expr:
        group, row, column = product.position(indices)
        return total(
            (sizes.taps, sizes.depth),
            lambda tap, k: product.a(a, group, row, tap, k) * product.b(b, group, tap, k, column),
        )

    return compute(product.shape, a.dtype, element)


def matmul(a: Tensor, b: Tensor, *, exact: bool = False) -> Tensor:
    """As `numpy.matmul`. Integers accumulate in the type of `a`; `exact` is for floats that hold whole numbers."""
    if 0 in (a.rank, b.rank) or a.shape[-1] != b.shape[-min(2, b.rank)]:
        raise ValueError(f"the shapes {list(a.shape)} and {list(b.shape)} cannot be multiplied")
    if b.rank == 1:
        return views.reshape(matmul(a, views.reshape(b, (b.size, 1)), exact=exact), a.shape[:-1])
    if a.rank == 1:
        return views.reshape(matmul(views.reshape(a, (1, a.size)), b, exact=exact), (*b.shape[:-2], b.shape[-1]))
    if _can_tune(a, b) and current().target.backend == "compute":
        fused = attention_pattern.fuse(a, b, lambda operands: projections.merged(operands, matmul))
        if fused is not None:
            return fused
    if not (a.constant or b.constant or exact):
        (a, a_factor), (b, b_factor) = _without_factor(a), _without_factor(b)
        if a_factor * b_factor != 1:
            return matmul(a, b) * (a_factor * b_factor)
    result = _multiply(MatrixProduct(a.shape, b.shape, exact), a, b)
    if result.kernel is not None and not exact:
        result.factors = a, b
    return result


def _without_factor(x: Tensor) -> tuple[Tensor, float]:
    """A scaled view would need a pass of its own, as exported attention's Q and K do; scaling the product is free."""
    body = x.body
    if body is None or body.op not in ("mul", "div") or not is_float(x.dtype) or len(x.inputs) != 1:
        return x, 1
    (source,), (value, factor) = x.inputs, body.args
    if not same_shape(source.shape, x.shape) or value is not source[axes_of(x.shape)] or factor.op != "const":
        return x, 1
    # Only a mild factor, which cannot be what keeps the sum within range.
    if source.dtype != x.dtype or not source.is_view or not 1 / 64 <= factor.value <= 64:
        return x, 1
    return source, factor.value if body.op == "mul" else 1 / factor.value


def conv(x: Tensor, weights: Tensor, window: Window, groups: int = 1, *, exact: bool = False) -> Tensor:
    """`x` is [N, C, ...] and `weights` are [M, C / groups, ...]. Types and `exact` are as for `matmul`."""
    channels = weights.shape[0]
    if groups < 1 or channels % groups or x.shape[1] != weights.shape[1] * groups or weights.shape[2:] != window.kernel:
        raise ValueError(f"weights of shape {list(weights.shape)} in {groups} groups do not fit {list(x.shape)}")
    shape = (x.shape[0], channels, *window.output)
    if groups > 1 and weights.shape[1] == 1 and _can_tune(x, weights) and 0 not in shape:
        result = _depthwise(x, weights, window)
        if result is not None:
            return result
    grouped = views.reshape(weights, (groups, channels // groups, weights.shape[1], window.taps))
    product = ConvProduct(x.shape, channels, groups, window, exact)
    return views.reshape(_multiply(product, x, views.transpose(grouped, (0, 3, 2, 1))), shape)


def _depthwise(x: Tensor, weights: Tensor, window: Window) -> Tensor | None:
    channels, shape = weights.shape[0], (x.shape[0], weights.shape[0], *window.output)
    if len(window.kernel) == 1:
        lifted = {name: (int(name != "before"), *sizes) for name, sizes in vars(window).items()}
        window, x = replace(window, **lifted), views.reshape(x, (*x.shape[:2], 1, x.shape[2]))
    if not depthwise.fits(window):
        return None
    multiplier, source = channels // x.shape[1], x
    if multiplier > 1:
        x = compute(views.replace(x.shape, 1, channels), x.dtype, lambda n, c, *at: source[(n, c // multiplier, *at)])
    result = depthwise.depthwise(x, views.reshape(weights, (channels, *window.kernel)), window)
    return None if result is None else views.reshape(result, shape)
