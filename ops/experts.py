"""onnxruntime's mixtures of experts. A token's products read only the weights of the experts that it is routed to."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from math import inf, prod
from typing import Any

import numpy as np

from texelrt.glsl.errors import UnsupportedError
from texelrt.glsl.ir import views
from texelrt.glsl.ir.algebra import call, clamp, minimum
from texelrt.glsl.ir.expr import Expr
from texelrt.glsl.ir.index import flatten
from texelrt.glsl.ir.kinds import INDEX
from texelrt.glsl.ir.packed import packed
from texelrt.glsl.ir.reduce import reduce, total
from texelrt.glsl.ir.sizes import ceil_div
from texelrt.glsl.ir.tensor import Tensor, apply, compute
from texelrt.ops.activations import gelu, relu, swish
from texelrt.ops.choices import refuses_other_than
from texelrt.ops.common import require
from texelrt.ops.normalization import divided_unless_zero
from texelrt.ops.registry import MICROSOFT, operator
from texelrt.ops.softmax import softmax
from texelrt.ops.sorting import sort_order, taken_along

Element = Callable[[Expr, Expr, Expr], Expr]  # of the expert, the output and the input

_GATED = ("swiglu", "geglu")
_ACTIVATIONS: Mapping[str, Callable[[Tensor], Tensor]] = {
    "identity": lambda x: x,
    "relu": relu,
    "relu2": lambda x: relu(x) * relu(x),
    "silu": swish,
    "gelu": lambda x: gelu(x, approximate="tanh"),
    "geglu": lambda x: gelu(x, approximate="tanh"),
}
_CHOICES: dict[str, Any] = {
    "activation_type": (*_ACTIVATIONS, "swiglu"),
    "swiglu_fusion": (0, 1, 2),
    "swiglu_limit_after_activation": (0, 1),
    "use_sparse_mixer": (0,),
}
_WIDTHS = dict.fromkeys([f"{layer}expert_weight_bits" for layer in ("", "fc1_", "fc2_", "fc3_")], (2, 3, 4, 8))


@dataclass(frozen=True)
class _Layer:
    """One fully connected layer of every expert."""

    experts: int
    outputs: int
    inputs: int
    weight: Element
    bias: Tensor | None

    def __call__(self, x: Tensor, chosen: Tensor) -> Tensor:
        """`x` is [tokens, 1 or choices, inputs], and `chosen` is [tokens, choices]."""
        bias = self.bias
        fits = bias is None or bias.shape == (self.experts, self.outputs)
        require(fits, f"a bias must have the shape [{self.experts}, {self.outputs}]")

        def element(token: Expr, choice: Expr, output: Expr) -> Expr:
            expert = clamp(chosen[token, choice].to(INDEX), 0, self.experts - 1)
            product = total([self.inputs], lambda k: x[token, choice, k] * self.weight(expert, output, k))
            return product if bias is None else product + bias[expert, output]

        return compute((*chosen.shape, self.outputs), x.dtype, element)


@dataclass(frozen=True)
class _Activation:
    name: str
    fusion: int
    alpha: float
    beta: float
    limit: float
    limits_result: int

    @property
    def parts(self) -> int:
        """How many of the first layer's outputs make one of its own."""
        return 2 if self.name in _GATED and self.fusion else 1

    def __call__(self, first: Tensor, third: Tensor | None) -> Tensor:
        gate, linear = first, third
        if self.parts == 2:
            require(third is None, "a fused gate leaves no use for fc3")
            half, whole = first.shape[2] // 2, [views.Span(0, size) for size in first.shape[:2]]
            spans = [views.Span(at, half, 2) if self.fusion == 1 else views.Span(at * half, half) for at in range(2)]
            gate, linear = (views.strided(first, [*whole, span]) for span in spans)
        if linear is None:
            require(self.name not in _GATED, f"{self.name} needs swiglu_fusion or fc3")
            return _ACTIVATIONS[self.name](gate)
        return apply(self._swiglu, gate, linear) if self.name == "swiglu" else _ACTIVATIONS[self.name](gate) * linear

    def _swiglu(self, gate: Expr, linear: Expr) -> Expr:
        gate = gate if self.limits_result else minimum(gate, self.limit)
        opened = gate * call("sigmoid", gate * self.alpha)
        opened = minimum(opened, self.limit) if self.limits_result else opened
        return opened * (clamp(linear, -self.limit, self.limit) + self.beta)


def _chosen(x: Tensor, logits: Tensor, experts: int, count: int) -> Tensor:
    """Each token's likeliest experts. Of two that tie, onnxruntime takes the later."""
    require(x.rank in (2, 3) and x.shape[-1], f"the input of shape {list(x.shape)} is not rows of tokens")
    tokens = x.size // x.shape[-1]
    require(logits.shape == (tokens, experts), f"router_probs must have the shape [{tokens}, {experts}]")
    require(1 <= count <= experts, f"it cannot choose {count} of {experts} experts")
    backwards = views.strided(logits, [views.Span(0, tokens), views.Span(experts - 1, experts, -1)])
    return apply(lambda place: experts - 1 - place, sort_order(backwards, count, descending=True))


def _mixture(x: Tensor, chosen: Tensor, shares: Tensor, layers: list[_Layer], activation: _Activation) -> Tensor:
    first, second, *third = layers
    rows = views.reshape(x, (chosen.shape[0], 1, x.shape[-1]))
    hidden = activation(first(rows, chosen), third[0](rows, chosen) if third else None)
    weighted = second(hidden, chosen) * views.reshape(shares, (*shares.shape, 1))
    return views.reshape(reduce(weighted, "add", [1]), x.shape)


def _by_output(weights: Tensor, experts: int, outputs: int, inputs: int, bits: int = 8) -> Tensor:
    """[experts, outputs, inputs * bits / 8]. Older files hold the same order, but swap the last two sizes."""
    shape = (experts, outputs, ceil_div(inputs * bits, 8))
    fits = weights.shape in (shape, (experts, inputs, ceil_div(outputs * bits, 8)))
    require(fits, f"experts' weights have the shape {list(weights.shape)}, not {list(shape)}")
    return views.reshape(weights, shape)


@operator("MoE", domain=MICROSOFT, refuses=refuses_other_than(**_CHOICES))
def mixture_of_experts(
    x: Tensor,
    logits: Tensor,
    weights1: Tensor,
    bias1: Tensor | None,
    weights2: Tensor,
    bias2: Tensor | None = None,
    weights3: Tensor | None = None,
    bias3: Tensor | None = None,
    *,
    activation_alpha: float = 1.0,
    activation_beta: float = 0.0,
    activation_type: str = "relu",
    k: int = 1,
    normalize_routing_weights: int = 0,
    swiglu_fusion: int = 0,
    swiglu_limit: float = inf,
    swiglu_limit_after_activation: int = 0,
    use_sparse_mixer: int = 0,
) -> Tensor:
    activation = _Activation(
        activation_type, swiglu_fusion, activation_alpha, activation_beta, swiglu_limit, swiglu_limit_after_activation
    )
    experts, width = weights2.shape[0], x.shape[-1]
    chosen, inner = _chosen(x, logits, experts, k), weights2.size // (experts * width)

    def layer(weights: Tensor, bias: Tensor | None, outputs: int, inputs: int) -> _Layer:
        matrices = _by_output(weights, experts, outputs, inputs)
        return _Layer(experts, outputs, inputs, lambda *at: matrices[at], bias)

    layers = [layer(weights1, bias1, activation.parts * inner, width), layer(weights2, bias2, width, inner)]
    layers += [] if weights3 is None else [layer(weights3, bias3, inner, width)]
    shares = softmax(taken_along(logits, chosen)) if normalize_routing_weights else taken_along(softmax(logits), chosen)
    return _mixture(x, chosen, shares, layers, activation)


def _codes(stream: Tensor, bits: int) -> Callable[..., Expr]:
    """Reads codes that lie lowest first along the last axis of bytes. They stay packed on the device."""
    *rows, count = stream.shape
    matrix = packed(views.reshape(stream, (prod(rows), count)), 1)

    def code(*at: Expr) -> Expr:
        row, first, shift = flatten(at[:-1], rows), at[-1] * bits // 8, at[-1] * bits % 8
        field = matrix[row, first]
        if 8 % bits:  # it may run on into the next byte
            field |= matrix[row, minimum(first + 1, count - 1)] << 8
        return (field >> shift) & (1 << bits) - 1

    return code


def _dequantized(codes: Tensor, scales: Tensor, zeros: Tensor | None, bits: int, inputs: int, block: int) -> Element:
    experts, outputs, _ = codes.shape
    blocks = ceil_div(inputs, block)
    fits = scales.shape == (experts, outputs, blocks) or (blocks == 1 and scales.shape == (experts, outputs))
    require(fits, f"scales of shape {list(scales.shape)} are not [{experts}, {outputs}] by {blocks} blocks")
    if zeros is not None:
        expected = (*scales.shape[:-1], ceil_div(scales.shape[-1] * bits, 8))
        require(zeros.shape == expected, f"zero points have the shape {list(zeros.shape)}, not {list(expected)}")
    code, zero = _codes(codes, bits), None if zeros is None else _codes(zeros, bits)

    def weight(expert: Expr, output: Expr, k: Expr) -> Expr:
        at = (expert, output, k // block)[: scales.rank]
        return (code(expert, output, k) - (1 << bits - 1 if zero is None else zero(*at))) * scales[at]

    return weight


@operator(
    "QMoE",
    domain=MICROSOFT,
    refuses=refuses_other_than(**_CHOICES, **_WIDTHS, quant_type=("int",), weights_prepacked=(-1, 0)),
)
def quantized_mixture_of_experts(
    x: Tensor,
    logits: Tensor,
    weights1: Tensor,
    scales1: Tensor | None,
    bias1: Tensor | None,
    weights2: Tensor,
    scales2: Tensor | None = None,
    bias2: Tensor | None = None,
    weights3: Tensor | None = None,
    scales3: Tensor | None = None,
    bias3: Tensor | None = None,
    zeros1: Tensor | None = None,
    zeros2: Tensor | None = None,
    zeros3: Tensor | None = None,
    router_weights: Tensor | None = None,
    *float_scales: Tensor | None,
    accuracy_level: int = 0,  # allows a kernel to be less exact
    activation_alpha: float = 1.0,
    activation_beta: float = 0.0,
    activation_type: str = "relu",
    block_size: int = 0,
    expert_weight_bits: int = 4,
    fc1_expert_weight_bits: int = 0,
    fc2_expert_weight_bits: int = 0,
    fc3_expert_weight_bits: int = 0,
    k: int = 1,
    normalize_routing_weights: int = 0,
    quant_type: str = "int",
    swiglu_fusion: int = 0,
    swiglu_limit: float = inf,
    swiglu_limit_after_activation: int = 0,
    use_sparse_mixer: int = 0,
    weights_prepacked: int = -1,
) -> Tensor:
    """As in onnxruntime, shares that come from `logits` always add up to 1, and a negative one counts as 0."""
    if any(float_scales):
        raise UnsupportedError("global and activation scales, which are for float formats, are not implemented")
    activation = _Activation(
        activation_type, swiglu_fusion, activation_alpha, activation_beta, swiglu_limit, swiglu_limit_after_activation
    )
    experts, width = weights2.shape[0], x.shape[-1]
    chosen = _chosen(x, logits, experts, k)
    inner = 8 * weights2.size // (experts * width * (fc2_expert_weight_bits or expert_weight_bits))

    def layer(inputs_of_node: tuple[Any, ...], own_bits: int, outputs: int, inputs: int) -> _Layer:
        (weights, scales, bias, zeros), bits = inputs_of_node, own_bits or expert_weight_bits
        require(scales is not None and weights.dtype == np.uint8, "experts' weights must be bytes, with scales")
        codes = _by_output(weights, experts, outputs, inputs, bits)
        block = block_size if block_size > 0 and scales.rank == 3 else ceil_div(inputs, (*scales.shape, 1)[2])
        return _Layer(experts, outputs, inputs, _dequantized(codes, scales, zeros, bits, inputs, block), bias)

    layers = [
        layer((weights1, scales1, bias1, zeros1), fc1_expert_weight_bits, activation.parts * inner, width),
        layer((weights2, scales2, bias2, zeros2), fc2_expert_weight_bits, width, inner),
    ]
    if weights3 is not None:
        layers.append(layer((weights3, scales3, bias3, zeros3), fc3_expert_weight_bits, inner, width))
    if router_weights is None:
        return _mixture(x, chosen, softmax(taken_along(logits, chosen)), layers, activation)
    require(router_weights.shape == logits.shape, f"router_weights must have the shape {list(logits.shape)}")
    shares = taken_along(router_weights, chosen)
    if normalize_routing_weights:
        shares = divided_unless_zero(shares, reduce(shares, "add", [1]))
    return _mixture(x, chosen, relu(shares), layers, activation)
