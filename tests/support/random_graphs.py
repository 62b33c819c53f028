"""Seeded random graphs of many nodes. A size is a tuple with one entry for each of the runs that share a session."""

import random
from math import prod
from typing import NamedTuple

import numpy as np
import onnx
from onnx import helper, numpy_helper

_SIZES = (1, 2, 3, 4, 5, 7, 8, 9, 12, 13)
_LARGE_SIZES = (1, 2, 3, 4, 7, 16, 33, 64, 70, 131)
_END = 2**63 - 1


class Value(NamedTuple):
    name: str
    shape: tuple

    @property
    def rank(self):
        return len(self.shape)


def is_fixed(size):
    return len(set(size)) == 1


def each(function, *sizes):
    return tuple(map(function, *sizes))


def replaced(shape, axis, size):
    return (*shape[:axis], size, *shape[axis + 1 :])


class Builder:
    """Each step takes a value and gives another, or None where it does not apply."""

    def __init__(self, seed, runs, large):
        self.sizes, self.most_elements = (_LARGE_SIZES, 60_000) if large else (_SIZES, 1500)
        self.random, self.numbers, self.runs = random.Random(seed), np.random.default_rng(list(seed.encode())), runs
        self.nodes, self.inputs, self.constants, self.values = [], [], [], []

    def fixed(self, size):
        return (size,) * self.runs

    def size(self):
        return self.fixed(self.random.choice(self.sizes))

    def fits(self, shape):
        return len(shape) <= 5 and all(0 < prod(sizes) <= self.most_elements for sizes in zip(*shape))

    def constant(self, values, dtype=np.int64):
        self.constants.append(numpy_helper.from_array(np.asarray(values, dtype), f"c{len(self.constants)}"))
        return self.constants[-1].name

    def feed(self, shape):
        self.inputs.append(Value(f"x{len(self.inputs)}", tuple(shape)))
        return self.inputs[-1]

    def weight(self, shape):
        if all(map(is_fixed, shape)) and self.random.random() < 0.7:
            return self.constant(self.numbers.standard_normal([size[0] for size in shape]), np.float32)
        return self.feed(shape).name

    def node(self, op_type, inputs, shape, **attributes):
        name = f"v{len(self.nodes)}"
        names = [item.name if isinstance(item, Value) else item for item in inputs]
        self.nodes.append(helper.make_node(op_type, names, [name], **attributes))
        return Value(name, tuple(shape))

    def partner(self, accepts):
        return self.random.choice([value for value in self.values if accepts(value.shape)] or [None])

    def broadcast(self, a, b):
        one, rank = self.fixed(1), max(len(a), len(b))
        pairs = list(zip((one,) * (rank - len(a)) + a, (one,) * (rank - len(b)) + b))
        shape = tuple(x if y == one else y for x, y in pairs)
        return shape if all(x == y or one in (x, y) for x, y in pairs) and self.fits(shape) else None

    def operand_for(self, x):
        other = self.partner(lambda shape: self.broadcast(x.shape, shape) is not None)
        if other is None or other is x or self.random.random() < 0.3:
            kept = x.shape[self.random.randint(0, x.rank) :]
            shape = tuple(self.random.choice([size, size, self.fixed(1)]) for size in kept)
            other = Value(self.weight(shape), shape)
            if all(map(is_fixed, x.shape)) and self.random.random() < 0.2:
                other = self.node("Expand", [other, self.constant([size[0] for size in x.shape])], x.shape)
        return other, self.broadcast(x.shape, other.shape)

    def unary(self, x):
        return self.node(self.random.choice(["Relu", "Tanh", "Sigmoid", "Neg", "Abs", "LeakyRelu"]), [x], x.shape)

    def binary(self, x):
        other, shape = self.operand_for(x)
        return self.node(self.random.choice(["Add", "Sub", "Mul", "Max"]), self.random.sample([x, other], 2), shape)

    def where(self, x):
        other, shape = self.operand_for(x)
        condition = self.node("Greater", [other, self.constant(0.123, np.float32)], other.shape)
        return self.node("Where", [condition, x, other], shape)

    def transpose(self, x):
        order = self.random.sample(range(x.rank), x.rank)
        return self.node("Transpose", [x], [x.shape[axis] for axis in order], perm=order) if order else None

    def reshape(self, x):
        rest, shape = prod(size[0] for size in x.shape if is_fixed(size)), []
        for _ in range(self.random.randint(0, 3)):
            shape.append(self.fixed(self.random.choice([n for n in range(1, rest + 1) if rest % n == 0])))
            rest //= shape[-1][0]
        open_sizes = [size for size in x.shape if not is_fixed(size)]
        shape.insert(self.random.randint(0, len(shape)), each(lambda *n: prod(n), self.fixed(rest), *open_sizes))
        return self.node("Reshape", [x, self.constant([size[0] if is_fixed(size) else -1 for size in shape])], shape)

    def expand(self, x):
        wanted = [self.size() if size == self.fixed(1) else self.fixed(1) for size in (self.fixed(1), *x.shape)]
        shape = self.broadcast(x.shape, tuple(wanted))
        return shape and self.node("Expand", [x, self.constant([size[0] for size in wanted])], shape)

    def slice(self, x, axis):
        start, step = self.random.randrange(min(x.shape[axis])), self.random.choice([1, 1, 2, 3, -1, -2])
        bounds = (start, _END) if step > 0 else (-1 - start, -_END)
        shape = replaced(x.shape, axis, each(lambda n: len(range(start, n, abs(step))), x.shape[axis]))
        return self.node("Slice", [x, *[self.constant([n]) for n in (*bounds, axis, step)]], shape)

    def pad(self, x, axis):
        pads = [0] * 2 * x.rank
        pads[axis], pads[axis + x.rank] = self.random.randint(0, 4), self.random.randint(0, 3)
        shape = replaced(x.shape, axis, each(lambda n: n + sum(pads), x.shape[axis]))
        inputs = [x, self.constant(pads), self.constant(0.5, np.float32)]
        return self.node("Pad", inputs, shape, mode=self.random.choice(["constant", "constant", "edge"]))

    def concat(self, x, axis):
        def joins(shape):
            return len(shape) == x.rank and replaced(shape, axis, 0) == replaced(x.shape, axis, 0)

        parts = [x] + [self.partner(joins) for _ in range(self.random.randint(1, 2))]
        self.random.shuffle(parts)
        size = each(lambda *n: sum(n), *[part.shape[axis] for part in parts])
        return self.node("Concat", parts, replaced(x.shape, axis, size), axis=axis)

    def gather(self, x, axis):
        extent, size = min(x.shape[axis]), self.size()
        indices = self.constant(self.numbers.integers(-extent, extent, size[0]))
        return self.node("Gather", [x, indices], replaced(x.shape, axis, size), axis=axis)

    def reduced(self, op_type, x, axes, keepdims=1):
        shape = [self.fixed(1) if at in axes else size for at, size in enumerate(x.shape) if keepdims or at not in axes]
        return self.node(op_type, [x, self.constant(list(axes))], shape, keepdims=keepdims)

    def reduce(self, x, axis):
        axes = {axis, *self.random.sample(range(x.rank), self.random.randrange(x.rank))}
        op_type = self.random.choice(["ReduceMean", "ReduceMax", "ReduceMin"])
        return self.reduced(op_type, x, sorted(axes), self.random.randint(0, 1))

    def softmax(self, x, axis):
        return self.node(
            self.random.choice(["Softmax", "LogSoftmax"]), [x], x.shape, axis=self.random.choice([axis, -1])
        )

    def normalise(self, x, axis):
        """Spelled out, with the parts open to other readers."""
        axes = range(axis, x.rank)
        mean = self.reduced("ReduceMean", x, axes)
        centred = self.node("Sub", [x, mean], x.shape)
        variance = self.reduced("ReduceMean", self.node("Mul", [centred, centred], x.shape), axes)
        self.values += [mean, centred, variance]
        floored = self.node("Add", [variance, self.constant(0.1, np.float32)], mean.shape)
        return self.node("Div", [centred, self.node("Sqrt", [floored], mean.shape)], x.shape)

    def averaged(self, y, terms):
        """Keeps values near 1, so that one tolerance suits every graph."""
        return y if terms < 4 else self.node("Mul", [y, self.constant(terms**-0.5, np.float32)], y.shape)

    def matmul(self, x):
        if x.rank < 2:
            return None
        batch, (rows, depth), choice = x.shape[:-2], x.shape[-2:], self.random.random()
        if choice < 0.3:
            other = self.partner(lambda shape: len(shape) == x.rank and shape[:-2] == batch and shape[-1] == depth)
            order = [*range(x.rank - 2), x.rank - 1, x.rank - 2]
            columns = other.shape[-2]
            operands = [x, self.node("Transpose", [other], (*batch, depth, columns), perm=order)]
        elif choice < 0.45:
            columns, depth, rows = depth, rows, self.size()
            operands = [self.weight((rows, depth)), x]
        else:
            columns = self.size()
            operands = [x, self.weight((*batch[self.random.randint(0, 4) :], depth, columns))]
        return self.averaged(self.node("MatMul", operands, (*batch, rows, columns)), max(depth))

    def attend(self, x):
        if x.rank < 2:
            return None
        batch, (rows, depth) = x.shape[:-2], x.shape[-2:]
        keys = self.partner(lambda shape: len(shape) == x.rank and shape[:-2] == batch and shape[-1] == depth)
        order, count = [*range(x.rank - 2), x.rank - 1, x.rank - 2], keys.shape[-2]
        turned = self.node("Transpose", [keys], (*batch, depth, count), perm=order)
        scores = self.averaged(self.node("MatMul", [x, turned], (*batch, rows, count)), max(depth))
        mask = self.weight([self.random.choice([size, self.fixed(1)]) for size in scores.shape])
        weights = self.node("Softmax", [self.node("Add", [scores, mask], scores.shape)], scores.shape)
        self.values += [scores] * (self.random.random() < 0.2)
        values = self.partner(lambda shape: shape[:-1] == keys.shape[:-1])
        y = self.node("MatMul", [weights, values], (*batch, rows, values.shape[-1]))
        return y if self.fits(scores.shape) else None

    def pause(self, x):
        """Reshapes to the same shape, but one that only the device can tell, so the plan is cut here."""
        least = self.node("ReduceMin", [self.node("Abs", [x], x.shape)], (), keepdims=0)
        zero = self.node("Cast", [self.node("Less", [least, self.constant(-1, np.float32)], ())], (), to=7)
        sizes = self.node("Add", [self.node("Shape", [x], ()), zero], ())
        return self.node("Reshape", [x, sizes], x.shape)

    def window(self, x):
        kernel, strides = ([self.random.choice(options) for _ in x.shape[2:]] for options in ((1, 2, 3, 3), (1, 1, 2)))
        before = [self.random.randrange(size) for size in kernel]
        pads = before + [size - 1 - amount for size, amount in zip(kernel, before)]
        output = [tuple(-(-n // stride) for n in size) for size, stride in zip(x.shape[2:], strides)]
        return output, {"kernel_shape": kernel, "strides": strides, "pads": pads}

    def conv(self, x):
        if x.rank < 3 or not is_fixed(x.shape[1]) or x.shape[1][0] > 70:
            return None
        channels, (output, window) = x.shape[1][0], self.window(x)
        groups = self.random.choice([1, 1, channels, 2 - channels % 2])
        features = groups * self.random.choice(self.sizes if groups == 1 else (1, 1, 2, 3))
        shape = [features, channels // groups, *window["kernel_shape"]]
        weights = [self.weight(tuple(map(self.fixed, sizes))) for sizes in (shape, shape[:1])]
        y = self.node("Conv", [x, *weights], (x.shape[0], self.fixed(features), *output), group=groups, **window)
        return self.averaged(y, prod(shape[1:]))

    def pool(self, x):
        if x.rank < 3:
            return None
        output, window = self.window(x)
        return self.node(self.random.choice(["MaxPool", "AveragePool"]), [x], (*x.shape[:2], *output), **window)

    def steps(self):
        """Those that take a value, and those that also take one of its axes."""
        plain = [self.unary, self.binary] * 3 + [self.transpose, self.reshape, self.matmul, self.conv] * 2
        plain += [self.where, self.expand, self.pool, self.attend, self.pause]
        return plain, [self.slice, self.pad, self.concat, self.gather, self.reduce, self.softmax, self.normalise]

    def with_number(self, op_type, x, number):
        """The number is a literal, or fills a weight."""
        shape = x.shape[-1] if x.rank and is_fixed(x.shape[-1]) and self.random.random() < 0.3 else ()
        return self.node(op_type, [x, self.constant(np.full(shape[:1], number), np.float32)], x.shape)

    def grow(self):
        plain, along = self.steps()
        x = self.values[-1] if self.random.random() < 0.7 else self.random.choice(self.values)
        step = self.random.choice(plain + along * (x.rank > 0))
        lists = self.nodes, self.inputs, self.constants, self.values
        lengths = list(map(len, lists))
        y = step(x, self.random.randrange(x.rank)) if step in along else step(x)
        if y and all(self.fits(value.shape) for value in (y, *self.inputs)):
            self.values.append(y)
        else:
            for items, length in zip(lists, lengths):
                del items[length:]


class ExactBuilder(Builder):
    """Only correctly rounded operators, so that results are equal to the bit in the model's order, and in no other."""

    def steps(self):
        plain = [self.arithmetic, self.cancel, self.rescale] * 2 + [self.sign, self.absorb, self.annul]
        return [*plain, self.transpose, self.reshape, self.where], [self.slice, self.pad, self.concat]

    def sign(self, x):
        return self.node(self.random.choice(["Neg", "Abs"]), [x], x.shape)

    def arithmetic(self, x):
        other, shape = self.operand_for(x)
        return self.node(self.random.choice(["Add", "Sub", "Mul"]), self.random.sample([x, other], 2), shape)

    def cancel(self, x):
        term = self.random.choice([1000.1, 12582912, -3e5, 1e30])
        return self.with_number("Sub", self.with_number("Add", x, term), term)

    def absorb(self, x):
        return self.with_number("Add", self.with_number("Add", x, -1), 1e-8)

    def rescale(self, x):
        """There and back, through tiny or huge values, or beyond the range of floats."""
        factors = self.random.choice([(1e-15, 1e15), (1e15, 1e-15), (1e-30, 1e-30, 1e30), (1e25, 1e25, 1e-25)])
        for factor in factors:
            x = self.with_number("Mul", x, factor)
        return x

    def annul(self, x):
        zero = self.node("Sub", [x, x], x.shape) if self.random.random() < 0.5 else self.with_number("Mul", x, 0)
        return self.node("Add", [zero, x], x.shape)


class HalfBuilder(Builder):
    """Products among values that halves cannot hold. It has no Where, which a rounding error may send either way."""

    def steps(self):
        plain, along = super().steps()
        return [step for step in plain if step != self.where] + [self.rescaled, self.shifted, self.floored] * 6, along

    def product(self, x):
        return self.random.choice([self.matmul, self.conv])(x) or self.matmul(x) or x

    def rescaled(self, x):
        if x.rank < 2:
            return None
        factor, columns = self.random.choice([1e-9, 1e-6, 1e6, 1e12]), self.size()
        operands = [self.with_number("Mul", x, factor), self.weight((x.shape[-1], columns))]
        y = self.averaged(self.node("MatMul", operands, (*x.shape[:-1], columns)), max(x.shape[-1]))
        return self.with_number("Div", y, factor)

    def shifted(self, x):
        term = self.random.choice([300, 2000])
        y = self.with_number("Add", self.product(x), term)
        return self.with_number("Sub", self.transpose(y) or y, term)

    def floored(self, x):
        """The logarithm of values that are all below the least half."""
        y = self.product(x)
        y = self.with_number("Mul", self.with_number("Add", self.node("Abs", [y], y.shape), 1), 1e-10)
        y = self.transpose(y) or y
        return self.with_number("Add", self.node("Log", [y], y.shape), 23)


def random_graph(seed, runs=1, nodes=14, large=False, kind=Builder):
    """A model, and the feeds of each run. With several runs, some of its sizes are symbolic."""
    builder = kind(seed, runs, large)
    chance = builder.random
    shape = None
    while shape is None or not builder.fits(shape):
        shape = [builder.size() for _ in range(chance.choice([2, 3, 3, 4, 4, 4]))]
        for axis in chance.sample(range(len(shape)), chance.randint(1, 2)):
            shape[axis] = tuple(chance.sample(builder.sizes, runs))
    builder.values.append(builder.feed(shape))
    while len(builder.nodes) < nodes:
        builder.grow()
    read = {name for node in builder.nodes for name in node.input}
    outputs = [value for value in builder.values[1:] if value.name not in read or chance.random() < 0.1]
    inputs = [
        helper.make_tensor_value_info(
            name,
            onnx.TensorProto.FLOAT,
            [size[0] if is_fixed(size) else "n" + "_".join(map(str, size)) for size in shape],
        )
        for name, shape in builder.inputs
    ]
    results = [onnx.ValueInfoProto(name=value.name) for value in outputs]
    graph = helper.make_graph(builder.nodes, f"seed{seed}", inputs, results, builder.constants)
    feeds = [
        {
            name: np.asarray(builder.numbers.standard_normal([size[run] for size in shape]), np.float32)
            for name, shape in builder.inputs
        }
        for run in range(runs)
    ]
    return helper.make_model(graph, opset_imports=[helper.make_opsetid("", 18)], ir_version=9), feeds
