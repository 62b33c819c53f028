"""What Open Image Denoise does around its network, as ONNX nodes, so that it fuses into the network's passes.

The curves and the rule for exposure are those of Intel's library, which the weights were trained with.
"""

import math
from collections.abc import Iterator
from typing import Any, Literal

import numpy as np
import onnx
from numpy.typing import NDArray

from texelrt.models import oidn
from texelrt.models.builder import GraphBuilder, Weights

Encoding = Literal["srgb", "linear", "hdr"]
"""Of the colour: 0..1 as a display takes it, linear in 0..1, or linear with no upper bound."""

IMAGES = ("color", "albedo", "normal")
BIN = 16  # exposure looks at means over at most this many pixels a side

_LARGEST = float(np.finfo(np.float32).max)
_LUMINANCE = (0.212671, 0.715160, 0.072169)
_MIDDLE_GREY, _DARKEST_BIN = 0.18, 1e-8
# The perceptually uniform curve is a*y up to y0, b*y^c + d up to y1, and then e*log(y + f) + g.
_A, _B, _C, _D = 1.41283765e3, 1.64593172, 4.31384981e-1, -2.94139609e-3
_E, _F, _G = 1.92653254e-1, 6.26026094e-3, 9.98620152e-1
_Y0, _Y1, _X0, _X1 = 1.57945760e-6, 3.22087631e-2, 2.23151711e-3, 3.70974749e-1
_PU_WHITE = _E * math.log(65504 + _F) + _G  # which the network sees as 1


def denoising_model(weights: Weights, encoding: Encoding) -> onnx.ModelProto:
    """From `color` (RGB or RGBA), and `albedo` and `normal` (−1..1) if the weights take them, to `denoised`.

    They are [1, channels, height, width] at any size. "hdr" also takes `exposure`, of shape [1].
    """
    oidn.check(weights)
    graph = GraphBuilder("denoise")
    node, shape = graph.node, (1, "channels", "height", "width")
    color = graph.input("color", shape)
    x = node("Slice", color, [0], [3], [1])
    if encoding == "hdr":
        x = node("Mul", _finite(graph, x), graph.input("exposure", [1]))
        x = _to_pu(graph, node("Clip", x, 0.0, _LARGEST))
    else:
        x = _to_srgb(graph, _clipped(graph, x, 0, 1)) if encoding == "linear" else _clipped(graph, x, 0, 1)
    features = [x]
    for name in IMAGES[1 : oidn.input_channels(weights) // 3]:
        x = _clipped(graph, graph.input(name, (1, 3, *shape[2:])), -1 if name == "normal" else 0, 1)
        features.append(node("Add", node("Mul", x, 0.5), 0.5) if name == "normal" else x)
    size = node("Shape", color, start=2)
    pads = node("Concat", [0] * 6, node("Mod", node("Neg", size), [oidn.ALIGNMENT]), axis=0)
    x = oidn.add_network(graph, node("Pad", node("Concat", *features, axis=1), pads), weights)
    x = _clipped(graph, node("Slice", x, [0, 0], size, [2, 3]), 0, _LARGEST if encoding == "hdr" else 1)
    if encoding == "hdr":
        x = node("Min", node("Div", _from_pu(graph, x), "exposure"), _LARGEST)
    elif encoding == "linear":
        x = _from_srgb(graph, x)
    node("Concat", x, _finite(graph, node("Slice", color, [3], [4], [1])), axis=1)
    return graph.finish("denoised", shape)


def exposure_model() -> onnx.ModelProto:
    """The scale that takes the geometric mean of the bins' luminance to middle grey.

    It takes a strip of the image at a time, as `strips` describes them, and carries `log_sum` and `count` along.
    """
    graph = GraphBuilder("exposure")
    node = graph.node
    x = node("Slice", graph.input("color", (1, "channels", "height", "width")), [0], [3], [1])
    luminance = graph.constant("luminance", np.array(_LUMINANCE, np.float32).reshape(3, 1, 1))
    x = node("ReduceSum", node("Mul", node("Relu", _finite(graph, x)), luminance), [0, 1], keepdims=0)
    for axis, name in enumerate(("row", "column")):
        x = node("Gather", x, graph.input(f"{name}s", (f"{name}_bins", BIN), onnx.TensorProto.INT32), axis=axis)
        shares = graph.input(f"{name}_shares", (f"{name}_bins", BIN))
        x = node("Mul", x, shares if axis else node("Unsqueeze", shares, [2]))
        x = node("ReduceSum", x, [axis + 1], keepdims=0)
    x = node("Reshape", x, [-1])
    is_lit = node("Greater", x, _DARKEST_BIN)
    totals = []
    for name, term in (("log_sum", node("Log", x)), ("count", 1.0)):
        node("Add", graph.input(name, [1]), node("ReduceSum", node("Where", is_lit, term, 0.0)))
        totals.append(graph.output(f"next_{name}", [1]))
    scale = node("Div", _MIDDLE_GREY, node("Exp", node("Div", *totals)))
    node("Where", node("Greater", totals[1], 0.0), scale, 1.0)
    return graph.finish("exposure", [1])


def strips(height: int, width: int, most_pixels: int) -> Iterator[tuple[int, int, dict[str, NDArray[Any]]]]:
    """The first row, the height and the tables of each strip that `exposure_model` is to see. All have one size."""
    (rows, row_shares), (columns, column_shares) = _bins(height), _bins(width)
    count = min(len(rows), max(1, most_pixels // (BIN * width)))
    strip_height = min(height, count * BIN)
    for first in range(0, len(rows), count):
        top, spare = min(int(rows[first, 0]), height - strip_height), ((0, max(0, first + count - len(rows))), (0, 0))
        # Spare bins have no share of any pixel, so they are dark and do not count.
        tables = {"rows": rows[first : first + count] - np.int32(top), "row_shares": row_shares[first : first + count]}
        padded = {name: np.pad(table, spare) for name, table in tables.items()}
        yield top, strip_height, {**padded, "columns": columns, "column_shares": column_shares}


def _bins(length: int) -> tuple[NDArray[np.int32], NDArray[np.float32]]:
    """Each bin's pixels along one side, and their shares in its mean. The bins are as equal as they can be."""
    count = -(-length // BIN)
    edges = np.arange(count + 1)[:, None] * length // count
    places = edges[:-1] + np.arange(BIN)
    shares = (places < edges[1:]) / (edges[1:] - edges[:-1])
    return np.minimum(places, edges[1:] - 1).astype(np.int32), shares.astype(np.float32)


def _finite(graph: GraphBuilder, x: str) -> str:
    return graph.node("Where", graph.node("Or", graph.node("IsNaN", x), graph.node("IsInf", x)), 0.0, x)


def _clipped(graph: GraphBuilder, x: str, least: float, most: float) -> str:
    return graph.node("Clip", graph.node("Where", graph.node("IsNaN", x), 0.0, x), least, most)


def _up_to(graph: GraphBuilder, x: str, bound: float, below: str, above: str) -> str:
    return graph.node("Where", graph.node("LessOrEqual", x, bound), below, above)


def _power(graph: GraphBuilder, y: str, scale: float, exponent: float, offset: float) -> str:
    return graph.node("Add", graph.node("Mul", graph.node("Pow", y, exponent), scale), offset)


def _root(graph: GraphBuilder, x: str, scale: float, exponent: float, offset: float) -> str:
    """The inverse of `_power`."""
    return graph.node("Pow", graph.node("Mul", graph.node("Sub", x, offset), 1 / scale), 1 / exponent)


def _to_srgb(graph: GraphBuilder, y: str) -> str:
    return _up_to(graph, y, 0.0031308, graph.node("Mul", y, 12.92), _power(graph, y, 1.055, 1 / 2.4, -0.055))


def _from_srgb(graph: GraphBuilder, x: str) -> str:
    return _up_to(graph, x, 0.04045, graph.node("Mul", x, 1 / 12.92), _root(graph, x, 1.055, 1 / 2.4, -0.055))


def _to_pu(graph: GraphBuilder, y: str) -> str:
    node = graph.node
    high = node("Add", node("Mul", node("Log", node("Add", y, _F)), _E), _G)
    x = _up_to(graph, y, _Y0, node("Mul", y, _A), _up_to(graph, y, _Y1, _power(graph, y, _B, _C, _D), high))
    return node("Mul", x, 1 / _PU_WHITE)


def _from_pu(graph: GraphBuilder, x: str) -> str:
    node = graph.node
    x = node("Mul", x, _PU_WHITE)
    high = node("Sub", node("Exp", node("Mul", node("Sub", x, _G), 1 / _E)), _F)
    return _up_to(graph, x, _X0, node("Mul", x, 1 / _A), _up_to(graph, x, _X1, _root(graph, x, _B, _C, _D), high))
