"""The attributes that convolutions and pools share."""

from __future__ import annotations

from collections.abc import Sequence

from texelrt.glsl.ir.sizes import ceil_div, greatest, least
from texelrt.glsl.kernels.window import Window
from texelrt.ops.common import require
from texelrt.ops.registry import Ints


def _checked(
    rank: int, kernel: Sequence[int], auto_pad: str, strides: Ints | None, dilations: Ints | None, pads: Ints | None
) -> tuple[Ints, Ints, Ints]:
    strides, dilations, pads = strides or (1,) * rank, dilations or (1,) * rank, pads or (0,) * 2 * rank
    require(
        rank and len(kernel) == len(strides) == len(dilations) == len(pads) / 2 == rank,
        f"its attributes do not fit {rank} spatial axes",
    )
    require(min(*kernel, *strides, *dilations) > 0, "kernel sizes, strides and dilations must be positive")
    require(min(pads) >= 0, "pads cannot be negative")
    require(auto_pad in ("NOTSET", "", "VALID", "SAME_UPPER", "SAME_LOWER"), f"auto_pad cannot be {auto_pad!r}")
    return strides, dilations, pads


def sliding_window(
    image: Sequence[int],
    kernel: Sequence[int],
    *,
    auto_pad: str = "NOTSET",
    dilations: Ints | None = None,
    pads: Ints | None = None,
    strides: Ints | None = None,
    ceil_mode: int = 0,
    pools: bool = False,
) -> tuple[Window, Ints]:
    """The window over the spatial sizes `image`, and the padding after each axis.

    One that `pools` may be longer than its axis: onnxruntime and ONNX's shape inference round the number of its strides
    towards zero, so it has one position if it overhangs by less than a stride, and none if by less than two.
    """
    rank = len(image)
    strides, dilations, pads = _checked(rank, kernel, auto_pad, strides, dilations, pads)
    before, after, output = [], [], []
    for axis, (size, stride) in enumerate(zip(image, strides)):
        reach = (kernel[axis] - 1) * dilations[axis] + 1
        start, end = (0, 0) if auto_pad == "VALID" else (pads[axis], pads[rank + axis])
        room = size + start + end - reach
        if auto_pad.startswith("SAME"):
            count = ceil_div(size, stride)
            padding = greatest(0, (count - 1) * stride + reach - size)
            start = padding // 2 if auto_pad == "SAME_UPPER" else padding - padding // 2
            end = padding - start
        else:
            rounds_up = (ceil_mode and auto_pad != "VALID") or (pools and size > 0 and room < 0)
            count = (ceil_div(room, stride) if rounds_up else room // stride) + 1
            if ceil_mode:  # the last window may not start in the padding at the end
                count = greatest(count - 1, least(count, ceil_div(size + start, stride)))
        fits = count > 0 or size == 0 or (pools and room > -2 * stride)
        require(fits, f"a window of {reach} does not fit an axis of {size + start + end}")
        before.append(start)
        after.append(end)
        output.append(max(count, 0))
    return Window(tuple(kernel), strides, dilations, tuple(before), tuple(output)), tuple(after)


def transposed_window(
    image: Sequence[int],
    kernel: Sequence[int],
    *,
    auto_pad: str = "NOTSET",
    dilations: Ints | None = None,
    output_padding: Ints | None = None,
    output_shape: Ints | None = None,
    pads: Ints | None = None,
    strides: Ints | None = None,
) -> Window:
    """The window by which each position of `image` spreads over the output. Its padding crops the output."""
    rank = len(image)
    strides, dilations, pads = _checked(rank, kernel, auto_pad, strides, dilations, pads)
    extras = output_padding or (0,) * rank
    require(len(extras) == rank and min(extras) >= 0, f"output_padding needs {rank} sizes that are not negative")
    require(not output_shape or len(output_shape) in (rank, rank + 2), f"output_shape needs {rank} sizes")
    before, output = [], []
    for axis, (size, stride) in enumerate(zip(image, strides)):
        uncropped = (size - 1) * stride + (kernel[axis] - 1) * dilations[axis] + 1 + extras[axis]
        if output_shape or auto_pad.startswith("SAME"):
            length = output_shape[axis - rank] if output_shape else size * stride
            padding = greatest(0, uncropped - length)
            start = padding // 2 if auto_pad == "SAME_UPPER" else padding - padding // 2
        else:
            start, end = (0, 0) if auto_pad == "VALID" else (pads[axis], pads[rank + axis])
            length = uncropped - start - end
        require(length > 0 or size == 0, f"an axis of its output would have the size {length}")
        before.append(start)
        output.append(max(length, 0))
    return Window(tuple(kernel), strides, dilations, tuple(before), tuple(output))
