"""How each operator carries an axis of the image, and how far along it each element reads.

A tile is wrong near its cut edges, where it sees padding in place of its neighbours. Following that margin through
the graph gives the receptive field. An operator with no rule here is refused, never guessed at.
"""

from __future__ import annotations

import math
from bisect import bisect_left
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from fractions import Fraction
from typing import Any, NamedTuple

from texelrt.glsl.ir.sizes import ceil_div
from texelrt.glsl.ir.tensor import Tensor
from texelrt.loading.graph import Node
from texelrt.ops.windows import sliding_window, transposed_window

_HALF = Fraction(1, 2)
_ANY_INDEX = range(-(2**31), 2**31)
_WINDOW_ATTRIBUTES = ("auto_pad", "ceil_mode", "dilations", "output_padding", "output_shape", "pads", "strides")


class NotLocalError(Exception):
    """Its text says what the node does that tiles cannot."""


class Track(NamedTuple):
    """Where one axis of the image lies in a tensor."""

    axis: int
    step: Fraction  # the pixels of the input for each element
    first: int  # the elements from `first` up to `last` do not depend on where the tile was cut
    last: int
    spare: Fraction | float = math.inf  # the pixels by which a tile may be shorter than the image that was traced

    def sparing(self, elements: int) -> Track:
        """For a rule that would not hold if the axis lost more than `elements`."""
        return self._replace(spare=min(self.spare, elements * self.step))


@dataclass(frozen=True)
class Call:
    """A node, with the tensors that a trace gave it."""

    node: Node
    inputs: Sequence[Any]
    output: Tensor
    untraced: int  # the pixels by which the real image is longer, where it is too large to trace

    @property
    def source(self) -> Tensor:
        source: Tensor = self.inputs[0]
        return source

    def setting(self, name: str, position: int | None = None, default: Any = None) -> Any:
        """An attribute, or the input that it became at a later opset."""
        if name in self.node.attributes:
            return self.node.attributes[name]
        tensor = self.inputs[position] if position is not None and position < len(self.inputs) else None
        if tensor is None or tensor.size == 0:
            return default
        if not tensor.constant:
            raise NotLocalError(f"takes its {name} at run time")
        return tensor.numpy().reshape(-1).tolist()

    def axes(self, position: int | None = None) -> list[int]:
        rank = self.source.rank
        return [axis % rank for axis in self.setting("axes", position) or range(rank)]

    def moved(self, track: Track, factor: Fraction | int, reach: Callable[[int], tuple[int, int]]) -> Track:
        """Output element i reads the elements `reach(i)`, both ends included, and spans `factor` of them."""
        first = _ANY_INDEX[bisect_left(_ANY_INDEX, track.first, key=lambda index: reach(index)[0])]
        last = _ANY_INDEX[bisect_left(_ANY_INDEX, track.last, key=lambda index: reach(index)[1])]
        # A tile at the image's border may repeat the outermost element, so at least that one must be right.
        spare = track.sparing(track.last - track.first - 1).spare
        return Track(track.axis, track.step * factor, max(first, 0), min(last, self.output.shape[track.axis]), spare)


Rule = Callable[[Call, Track], Track]


def _window(call: Call, track: Track) -> Track:
    _keep_off(track, [1])
    if any(call.node.outputs[1:]):
        raise NotLocalError("gives positions in the image")
    if track.axis == 0:
        return track
    kind, at, image = call.node.op_type, track.axis - 2, call.source.shape[2:]
    kernel = call.setting("kernel_shape") or call.inputs[3 if kind == "QLinearConv" else 1].shape[2:]
    settings = {name: value for name, value in call.node.attributes.items() if name in _WINDOW_ATTRIBUTES}
    spreads = kind == "ConvTranspose"
    if spreads:
        window = transposed_window(image, kernel, **settings)
    else:
        window, _ = sliding_window(image, kernel, pools=kind.endswith("Pool"), **settings)
    stride, before, span = window.strides[at], window.before[at], (kernel[at] - 1) * window.dilations[at]
    if spreads:
        return call.moved(
            track, Fraction(1, stride), lambda i: (ceil_div(i + before - span, stride), (i + before) // stride)
        )
    return call.moved(track, stride, lambda i: (i * stride - before, i * stride - before + span))


def _resize(call: Call, track: Track) -> Track:
    old = call.node.opset < 11 or call.node.op_type == "Upsample"
    scales, axes = call.setting("scales", 1 if old else 2), call.axes()
    scale = Fraction(call.output.shape[track.axis], call.source.shape[track.axis])
    if scales:
        scale = Fraction(scales[axes.index(track.axis)] if track.axis in axes else 1)
    transform = "asymmetric" if old else call.setting("coordinate_transformation_mode", default="half_pixel")
    if not scales and call.setting("keep_aspect_ratio_policy", default="stretch") != "stretch":
        raise NotLocalError("keeps the aspect ratio, so its scale depends on the image's size")
    if scale == 1 and transform != "tf_crop_and_resize":
        return track
    if transform not in ("asymmetric", "half_pixel", "pytorch_half_pixel"):
        raise NotLocalError(f"uses {transform}, under which positions depend on the image's size")
    if scale.denominator > 64:
        raise NotLocalError(f"scales by {float(scale):.8g}, which is not a simple ratio")
    mode, rounding = call.setting("mode", default="nearest"), call.setting("nearest_mode", default="round")
    if old:
        rounding = "ceil" if scale < 1 else "floor"
    radius = (2 if mode == "cubic" else 1) / (min(scale, Fraction(1)) if call.setting("antialias") else Fraction(1))

    def reach(index: int) -> tuple[int, int]:
        at = index / scale if transform == "asymmetric" else (index + _HALF) / scale - _HALF
        if mode != "nearest":  # a tap of weight 0 counts too, since 0 times a margin's Inf is NaN
            return math.floor(at) + 1 - math.ceil(radius), math.floor(at) + math.ceil(radius)
        if rounding == "floor":
            return math.floor(at), math.floor(at)
        return (math.ceil(at),) * 2 if rounding == "ceil" else (math.ceil(at - _HALF), math.floor(at + _HALF))

    moved = call.moved(track, 1 / scale, reach)
    # pytorch_half_pixel puts a lone element somewhere else.
    return moved.sparing(call.output.shape[track.axis] - 2) if transform == "pytorch_half_pixel" else moved


def _pad(call: Call, track: Track) -> Track:
    axes = call.axes(3)
    if track.axis not in axes:
        return track
    if call.setting("mode") == "wrap":
        raise NotLocalError("wraps the image around")
    before, after = call.setting("pads", 1)[axes.index(track.axis) :: len(axes)]
    if call.setting("mode") == "reflect":
        # A tile at the image's border mirrors this many of its own elements, which its cut edge must not have spoiled.
        start, end = max(-before, 0), call.source.shape[track.axis] + min(after, 0)
        if before > 0:
            track = track.sparing(min(track.last, end) - 1 - before)
        if after > 0:
            track = track.sparing(end - max(track.first, start) - 1 - after)
    return call.moved(track, 1, lambda i: (i - before, i - before))


def _slice(call: Call, track: Track) -> Track:
    starts = call.setting("starts", 1)
    axes = call.axes(3)[: len(starts)]
    if track.axis not in axes:
        return track
    at = axes.index(track.axis)
    step = call.setting("steps", 4, [1] * len(axes))[at]
    if step < 0:
        raise NotLocalError("mirrors the image")
    length, start = call.source.shape[track.axis], max(starts[at], 0)
    real_length = length + call.untraced / track.step
    if -real_length < starts[at] < 0 or length < call.setting("ends", 2)[at] < real_length:
        raise NotLocalError("keeps a part that does not grow with the image")
    return call.moved(track, step, lambda i: (start + i * step, start + i * step))


def _regrouped(call: Call, track: Track, axis: int) -> Track:
    """Each element becomes several neighbours along `axis`, or several become one."""
    ratio = Fraction(call.source.shape[track.axis], call.output.shape[axis])
    if 1 not in (ratio.numerator, ratio.denominator):
        raise NotLocalError("mixes the image's rows or columns")
    track = track._replace(axis=axis)
    return call.moved(track, ratio, lambda i: (math.floor(i * ratio), math.ceil((i + 1) * ratio) - 1))


def _shuffle(call: Call, track: Track) -> Track:
    _keep_off(track, [1])
    return _regrouped(call, track, track.axis)


def _reshape(call: Call, track: Track) -> Track:
    outer, shape = math.prod(call.source.shape[: track.axis]), call.output.shape
    axes = [axis for axis in range(len(shape)) if math.prod(shape[:axis]) == outer]
    if not axes:
        raise NotLocalError("mixes the image's rows or columns with another axis")
    length = call.source.shape[track.axis]
    # An axis of one element cannot be told from its like, so tiles keep two.
    moved = _regrouped(call, track.sparing(length - 2), axes[0] if length == 1 else axes[-1])
    return moved.sparing(shape[moved.axis] - 2)


def _transpose(call: Call, track: Track) -> Track:
    order = call.setting("perm") or range(call.source.rank)[::-1]
    return track._replace(axis=list(order).index(track.axis))


def _keep_off(track: Track, axes: Sequence[int]) -> None:
    if track.axis in axes:
        raise NotLocalError("works across the whole image")


def _along(choose: Callable[[Call], Sequence[int]]) -> Rule:
    """For an operator that works along some axes, may drop or replace them, and leaves the others alone."""

    def rule(call: Call, track: Track) -> Track:
        axes = [axis % call.source.rank for axis in choose(call)]
        _keep_off(track, axes)
        passed = sum(axis < track.axis for axis in axes)
        return track._replace(axis=track.axis + (call.output.rank - call.source.rank) * passed // max(1, len(axes)))

    return rule


def _axis(default: int) -> Rule:
    return _along(lambda call: [call.setting("axis", default=default)])


def _axes_from(call: Call, default: int) -> Sequence[int]:
    return range(call.setting("axis", default=default) % call.source.rank, call.source.rank)


def _softmax_axes(call: Call) -> Sequence[int]:
    return _axes_from(call, 1) if call.node.opset < 13 else [call.setting("axis", default=-1)]


def _batch_axes(call: Call) -> Sequence[int]:
    is_global = call.setting("training_mode") or any(call.node.outputs[1:]) or call.setting("spatial") == 0
    return range(call.source.rank) if is_global else [1]


def _quantized_axes(call: Call) -> Sequence[int]:
    if call.setting("block_size"):
        return range(call.source.rank)
    return [call.setting("axis", default=1)] if call.inputs[1].size > 1 else []


def _matmul_axes(call: Call) -> Sequence[int]:
    return [-1] if call.inputs[1].rank <= 2 else range(call.source.rank)


def _expand(call: Call, track: Track) -> Track:
    return track._replace(axis=track.axis + call.output.rank - call.source.rank)


def _each(names: str, rule: Rule) -> dict[str, Rule]:
    return dict.fromkeys(names.split(), rule)


# For operators whose first input alone is the image.
RULES: dict[str, Rule] = {
    **_each("Conv ConvInteger QLinearConv ConvTranspose MaxPool AveragePool LpPool", _window),
    **_each("Resize Upsample", _resize),
    **_each("DepthToSpace SpaceToDepth", _shuffle),
    **_each("Reshape Squeeze Unsqueeze Flatten", _reshape),
    **_each("Softmax LogSoftmax Hardmax", _along(_softmax_axes)),
    **_each("LayerNormalization RMSNormalization", _along(lambda call: _axes_from(call, -1))),
    **_each("QuantizeLinear DequantizeLinear", _along(_quantized_axes)),
    **_each("ArgMax ArgMin Gather Split", _axis(0)),
    **_each(
        "ReduceL1 ReduceL2 ReduceLogSum ReduceLogSumExp ReduceMax ReduceMean ReduceMin ReduceProd ReduceSum "
        "ReduceSumSquare",
        _along(lambda call: call.axes(1)),
    ),
    "BatchNormalization": _along(_batch_axes),
    "Expand": _expand,
    "LpNormalization": _axis(-1),
    "LRN": _axis(1),
    "MatMul": _along(_matmul_axes),
    "Pad": _pad,
    "Slice": _slice,
    "Transpose": _transpose,
}

POINTWISE = frozenset(
    """Abs Acos Acosh Add And Asin Asinh Atan Atanh BitShift BitwiseAnd BitwiseNot BitwiseOr BitwiseXor Cast CastLike
    Ceil Celu Clip Cos Cosh Div Dropout Elu Equal Erf Exp Floor Gelu Greater GreaterOrEqual HardSigmoid HardSwish
    Identity IsInf IsNaN LeakyRelu Less LessOrEqual Log Max Mean Min Mish Mod Mul Neg Not Or Pow PRelu Reciprocal Relu
    Round Selu Shrink Sigmoid Sign Sin Sinh Softplus Softsign Sqrt Sub Sum Swish Tan Tanh ThresholdedRelu Where
    Xor""".split()  # noqa: SIM905
)

# The input that may be computed from the image's own size, since it decides nothing but the shapes of the outputs.
SIZE_INPUTS = {"Expand": 1, "Reshape": 1, "Resize": 3, "Slice": 2, "Split": 1}
