"""The attributes that convolutions and pools share."""

from __future__ import annotations

from collections.abc import Sequence

from texelrt.glsl.kernels.window import Window
from texelrt.ops.common import require
from texelrt.ops.registry import Ints


def sliding_window(
    image: Sequence[int],
    kernel: Sequence[int],
    *,
    auto_pad: str = "NOTSET",
    dilations: Ints | None = None,
    pads: Ints | None = None,
    strides: Ints | None = None,
    ceil_mode: int = 0,
) -> tuple[Window, Ints]:
    """The window over the spatial sizes `image`, and the padding after each axis."""
    rank = len(image)
    strides, dilations, pads = strides or (1,) * rank, dilations or (1,) * rank, pads or (0,) * 2 * rank
    require(
        rank and len(kernel) == len(strides) == len(dilations) == len(pads) / 2 == rank,
        f"its attributes do not fit {rank} spatial axes",
    )
    require(min(*kernel, *strides, *dilations) > 0, "kernel sizes, strides and dilations must be positive")
    require(min(pads) >= 0, "pads cannot be negative")
    require(auto_pad in ("NOTSET", "", "VALID", "SAME_UPPER", "SAME_LOWER"), f"auto_pad cannot be {auto_pad!r}")
    before, after, output = [], [], []
    for axis, (size, stride) in enumerate(zip(image, strides)):
        reach = (kernel[axis] - 1) * dilations[axis] + 1
        start, end = (0, 0) if auto_pad == "VALID" else (pads[axis], pads[rank + axis])
        if auto_pad.startswith("SAME"):
            padding = max(0, (-(-size // stride) - 1) * stride + reach - size)
            start = padding // 2 if auto_pad == "SAME_UPPER" else padding - padding // 2
            end = padding - start
        room = size + start + end - reach
        count = (-(-room // stride) if ceil_mode else room // stride) + 1
        if ceil_mode and (count - 1) * stride >= size + start:
            count -= 1  # a window may not start in the padding at the end
        require(count > 0 or size == 0, f"a window of {reach} does not fit an axis of {size + start + end}")
        before.append(start)
        after.append(end)
        output.append(max(count, 0))
    return Window(tuple(kernel), strides, dilations, tuple(before), tuple(output)), tuple(after)
