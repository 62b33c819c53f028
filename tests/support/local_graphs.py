"""Seeded graphs whose every output element depends on a neighbourhood of the image, as tiling needs."""

import random
from functools import partial

import numpy as np
from harness import graph_model, normal
from onnx import TensorProto, helper

CHANNELS = 4
FAR = 2**31 - 1
REDUCTIONS = "L1 L2 LogSum LogSumExp Max Mean Min Prod Sum SumSquare"
_OPSETS = {"Upsample": [9], "RMSNormalization": [23], "Resize": [10, 21, 21, 21], "Softmax": [11, 21]}


class _Builder:
    """Each layer takes and gives [1, CHANNELS, rows, columns]."""

    def __init__(self, seed, op_type):
        self.random = random.Random(f"{op_type} {seed}")
        self.opset = self.pick(*_OPSETS.get(op_type, [21]))
        self.nodes, self.constants = [], {}

    def pick(self, *options):
        return self.random.choice(options)

    def some(self, count, lo, hi):
        return [self.random.randint(lo, hi) for _ in range(count)]

    def weights(self, *shape):
        return normal(*shape, seed=self.random.randrange(1000)) / 3

    def add(self, op_type, *inputs, outputs=1, **attributes):
        """An input that is not a name becomes a constant."""
        names = [each if isinstance(each, str) else f"c{len(self.nodes)}_{at}" for at, each in enumerate(inputs)]
        self.constants |= {name: np.asarray(each) for name, each in zip(names, inputs) if not isinstance(each, str)}
        results = [f"v{len(self.nodes)}_{at}" for at in range(outputs)]
        self.nodes.append(helper.make_node(op_type, names, results, **attributes))
        return results[0] if outputs == 1 else results

    def as_float(self, x):
        return self.add("Cast", x, to=TensorProto.FLOAT)

    def sides(self, x):
        return self.add("Shape", x, start=2)


def _window(op_type, b, x):
    kernel, strides, dilations = b.some(2, 1, 4), [b.pick(1, 1, 2, 3) for _ in range(2)], b.some(2, 1, 2)
    settings = {"kernel_shape": kernel, "strides": strides}
    if b.pick(0, 0, 1):
        settings["auto_pad"] = b.pick("SAME_UPPER", "SAME_LOWER", "VALID")
        if op_type.endswith(("Pool", "Transpose")):  # onnxruntime's leave the specification where the stride is longer
            kernel = settings["kernel_shape"] = list(map(max, kernel, strides))
    else:
        settings["pads"] = [b.random.randrange(size if op_type.endswith("Pool") else 5) for size in kernel * 2]
        if b.opset > 18:
            settings |= {"dilations": dilations} | ({"ceil_mode": b.pick(0, 1)} if op_type.endswith("Pool") else {})
    if op_type.endswith("Pool"):
        return b.add(op_type, x, **settings, **{"count_include_pad": b.pick(0, 1)} if op_type == "AveragePool" else {})
    weights = b.weights(CHANNELS, CHANNELS, *kernel)
    if op_type == "ConvTranspose" and "pads" in settings:
        settings["output_padding"] = [b.random.randrange(stride) for stride in strides]
    if op_type in ("Conv", "ConvTranspose"):
        return b.add(op_type, x, weights, b.weights(CHANNELS), **settings)
    scale, zero, levels = np.float32(1 / 16), np.uint8(128), (weights * 30 + 128).astype(np.uint8)
    x = b.add("QuantizeLinear", x, scale, zero)
    if op_type == "ConvInteger":
        return b.add("Div", b.as_float(b.add(op_type, x, levels, zero, zero, **settings)), np.float32(512))
    y = b.add(op_type, x, scale, zero, levels, scale / 2, zero, scale, zero, **settings)
    return b.add("DequantizeLinear", y, scale, zero)


def _resize(op_type, b, x):
    """Each scale's inverse is exact in float32, or onnxruntime's positions would drift across the image."""
    scales = np.float32([1, 1, *(b.pick(1, 2, 4, *[0.5, 0.25] * (op_type == "Resize")) for _ in range(2))])
    if b.opset < 11:
        return b.add(op_type, x, scales, mode=b.pick("nearest", "linear"))
    settings = {
        "mode": b.pick("nearest", "linear", "cubic"),
        "coordinate_transformation_mode": b.pick("half_pixel", "pytorch_half_pixel", "asymmetric"),
        "nearest_mode": b.pick("floor", "ceil", "round_prefer_floor", "round_prefer_ceil"),
    }
    if settings["mode"] != "nearest":
        settings["antialias"] = b.pick(0, 1)
    if settings["mode"] == "cubic":
        settings["exclude_outside"] = b.pick(0, 1)
    if b.pick(0, 0, 1):
        sizes = b.add("Concat", [1, CHANNELS], b.add("Mul", b.sides(x), b.some(2, 1, 2)), axis=0)
        return b.add(op_type, x, "", "", sizes, **settings)
    return b.add(op_type, x, "", scales, **settings)


def _pad(_, b, x):
    mode = b.pick("constant", "edge", "reflect", "reflect")
    return b.add("Pad", x, b.some(4, -1, 6), np.float32(0.5), b.pick([2, 3], [-1, 2]), mode=mode)


def _slice(_, b, x):
    ends = b.pick([b.pick(FAR, -1, -4) for _ in range(2)], None) or b.add("Sub", b.sides(x), b.some(2, 0, 3))
    axes = [2, 3] if isinstance(ends, str) else b.pick([2, 3], [-1, -2])
    return b.add("Slice", x, [b.pick(-FAR, 0, 1, 5) for _ in range(2)], ends, axes, b.some(2, 1, 3))


def _shuffle(op_type, b, x):
    if op_type == "DepthToSpace":
        deep = b.add("Conv", x, b.weights(4 * CHANNELS, CHANNELS, 1, 1))
        return b.add(op_type, deep, blocksize=2, mode=b.pick("DCR", "CRD"))
    even = b.add("Resize", x, "", np.float32([1, 1, 2, 2]))
    shifted = b.add("Slice", even, [1, 1], [-1, -1], [2, 3])
    return b.add("Conv", b.add(op_type, shifted, blocksize=2), b.weights(CHANNELS, 4 * CHANNELS, 1, 1))


def _reshape(_, b, x):
    """A pixel shuffle, as exporters spell it."""
    blocks, deep = b.some(2, 1, 3), CHANNELS
    x, sides = b.add("Conv", x, b.weights(deep * blocks[0] * blocks[1], deep, 1, 1)), b.sides(x)
    x = b.add("Reshape", x, b.add("Concat", [1, deep, *blocks], sides, axis=0))
    x = b.add("Transpose", x, perm=[0, 1, 4, 2, 5, 3])
    return b.add("Reshape", x, b.add("Concat", [1, deep], b.add("Mul", sides, blocks), axis=0))


def _new_axis(op_type, b, x):
    axis = [0 if op_type == "Expand" else b.random.randrange(5)]
    wider = b.add("Expand", x, [1] * 5) if op_type == "Expand" else b.add("Unsqueeze", x, axis)
    return b.add("Squeeze", b.add("Tanh", wider), axis)


def _flatten(_, b, x):
    """Flatten keeps rows and columns apart only where nothing lies before the rows."""
    plane = b.add("Flatten", b.add("ReduceSum", x, [1]), axis=3)
    return b.add("Mul", x, b.add("Tanh", plane))


def _across_channels(op_type, b, x):
    """With the channels moved to any axis that the operator can take them on."""
    trailing = op_type in ("LayerNormalization", "RMSNormalization", "MatMul") or b.opset < 13
    axis = 3 if trailing else 1 if op_type in ("BatchNormalization", "LRN") else b.random.randrange(4)
    order = b.random.sample([0, 2, 3], 3)
    order.insert(axis, 1)
    y = _channel_operator(op_type, b, b.add("Transpose", x, perm=order), b.pick(axis, axis - 4))
    return b.add("Add", x, b.add("Transpose", y, perm=np.argsort(order).tolist()))


def _channel_operator(op_type, b, x, axis):
    positive, keep = np.abs(b.weights(CHANNELS)) + 0.1, b.pick(0, 1)
    if op_type.startswith(("Reduce", "Arg")):
        x = b.add("Sigmoid", x)
        arguments, settings = ([[axis]], {}) if op_type.startswith("Reduce") else ([], {"axis": axis})
        y = b.as_float(b.add(op_type, x, *arguments, keepdims=keep, **settings))
        return y if keep else b.add("Unsqueeze", y, [axis])
    if op_type.endswith("Linear"):
        levels = b.add("QuantizeLinear", x, positive / 8, np.full(CHANNELS, 128, np.uint8), axis=axis)
        return b.add("DequantizeLinear", levels, positive, np.full(CHANNELS, 120, np.uint8), axis=axis)
    if op_type == "Split":
        return b.add("Concat", *b.add(op_type, x, [1, CHANNELS - 1], axis=axis, outputs=2)[::-1], axis=axis)
    if op_type == "Gather":
        return (
            b.add(op_type, x, [3, 0, 0, 1], axis=axis)
            if keep
            else b.add("Unsqueeze", b.add(op_type, x, 2, axis=axis), [axis])
        )
    if op_type == "Transpose":
        return x
    arguments, settings = {
        "BatchNormalization": ([positive] * 4, {}),
        "LayerNormalization": ([positive], {"axis": axis, "epsilon": 0.1}),
        "RMSNormalization": ([positive], {"axis": axis, "epsilon": 0.1}),
        "LRN": ([], {"size": 3, "alpha": 0.5}),
        "MatMul": ([b.weights(CHANNELS, CHANNELS)], {}),
    }.get(op_type, ([], {"axis": axis}))
    return b.add(op_type, x, *arguments, **settings)


def _branches(_, b, x):
    """Two paths of different reach, which meet again."""
    near = b.add("Conv", x, b.weights(CHANNELS, CHANNELS, 3, 1), pads=[2, 0, 0, 0])
    pads = b.some(2, 0, 6)
    far = b.add("Pad", x, [0, 0, *pads, 0, 0, *(6 - each for each in pads)], mode=b.pick("reflect", "edge", "constant"))
    far = b.add("Conv", far, b.weights(CHANNELS, CHANNELS, 3, 3), dilations=[3, 3])
    if b.pick(0, 1):
        return b.add(b.pick("Add", "Max", "Sub"), near, far)
    return b.add("Conv", b.add("Concat", far, near, axis=1), b.weights(CHANNELS, 2 * CHANNELS, 1, 1))


def _each(names, layer):
    return {name: partial(layer, name) for name in names.split()}


_SPATIAL = {
    **_each("Conv ConvTranspose MaxPool AveragePool LpPool", _window),
    **_each("Resize", _resize),
    **_each("Pad", _pad),
    **_each("Slice", _slice),
    **_each("DepthToSpace SpaceToDepth", _shuffle),
    **_each("Reshape", _reshape),
    **_each("Concat", _branches),
}
LAYERS = {
    **_SPATIAL,
    **_each("ConvInteger QLinearConv", _window),
    **_each("Upsample", _resize),
    **_each("Squeeze Unsqueeze Expand", _new_axis),
    **_each("Flatten", _flatten),
    **_each(" ".join(f"Reduce{name}" for name in REDUCTIONS.split()), _across_channels),
    **_each("ArgMax ArgMin Gather Split Softmax LogSoftmax Hardmax QuantizeLinear DequantizeLinear", _across_channels),
    **_each("BatchNormalization LayerNormalization RMSNormalization LpNormalization LRN", _across_channels),
    **_each("MatMul Transpose", _across_channels),
}
MOVERS = (*_SPATIAL, "ConvInteger", "QLinearConv", "Upsample")
"""The layers that read beyond their own pixel."""


def local_graph(op_type, seed):
    """A model with the layer of `op_type` among others, and an image for it."""
    b, x = _Builder(seed, op_type), "x"
    others = list(_SPATIAL) if b.opset > 18 else ["Conv", "ConvTranspose", "MaxPool"]
    before, after = (b.random.choices(others, k=b.pick(0, 1, 1)) for _ in range(2))
    for name in (*before, op_type, *after):
        x = LAYERS[name](b, x)
    image = normal(1, CHANNELS, *b.some(2, 70, 90), seed=seed)
    model = graph_model(b.nodes, {"x": image}, [x], b.constants, b.opset)
    for side, name in zip(model.graph.input[0].type.tensor_type.shape.dim[2:], "HW"):
        side.dim_param = name
    return model, image
