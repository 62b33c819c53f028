"""Seeded random graphs with two free sizes, cuts and loops. A size is a tuple with an entry for each of `POINTS`."""

from functools import partial
from itertools import count, product
from math import prod

import numpy as np
import onnx
from onnx import helper
from random_graphs import Builder, Value, each, is_fixed, replaced

LENGTHS, BREADTHS = range(72), (0, 1, 2, 3, 4, 5, 8, 9)
POINTS = list(product(LENGTHS, BREADTHS))
_FLOAT, _INT64, _BOOL = onnx.TensorProto.FLOAT, onnx.TensorProto.INT64, onnx.TensorProto.BOOL
_END = 2**63 - 1


class FreeBuilder(Builder):
    """Values may be empty at some points. `undefined` are those where ONNX leaves a result open."""

    def __init__(self, seed, most_elements):
        super().__init__(seed, len(POINTS), large=False)
        self.most_elements, self.undefined, self.depth = most_elements, set(), 0
        self.makers, self.names = {}, (f"v{number}" for number in count())

    def fits(self, shape):
        sizes = [prod(sizes) for sizes in zip(*shape)] or [1]
        return len(shape) <= 5 and max(sizes) <= self.most_elements and 2 * sizes.count(0) < len(sizes)

    def needs_filled(self, *sizes):
        self.undefined.update(at for size in sizes for at, n in enumerate(size) if n <= 0)

    def feed(self, shape, make=None, element=_FLOAT):
        """`make(generator, the point's number, shape)` gives its values."""
        value = super().feed(shape)
        self.makers[value.name] = element, make or (lambda numbers, _, shape: numbers.standard_normal(shape))
        return value

    def node(self, op_type, inputs, shape, **attributes):
        return self.several(op_type, inputs, [shape], **attributes)[0]

    def several(self, op_type, inputs, shapes, **attributes):
        results = [Value(next(self.names), tuple(shape)) for shape in shapes]
        names = [item.name if isinstance(item, Value) else item for item in inputs]
        self.nodes.append(helper.make_node(op_type, names, [result.name for result in results], **attributes))
        return results

    def reduced(self, op_type, x, axes, keepdims=1):
        self.needs_filled(*[x.shape[axis] for axis in axes])
        return super().reduced(op_type, x, axes, keepdims)

    def window(self, x):
        self.needs_filled(*x.shape[1:])
        return super().window(x)

    def reshape(self, x):
        self.needs_filled(*x.shape)
        return super().reshape(x)

    def pause(self, x):
        self.needs_filled(*x.shape)
        return super().pause(x)

    def matmul(self, x):
        self.needs_filled(*x.shape)  # onnxruntime leaves a product of no depth unwritten
        return super().matmul(x)

    def slice(self, x, axis):
        start, step = self.random.choice([0, 0, 1, 2, 5, -3, -9]), self.random.choice([1, 1, 2, 3])
        end = self.random.choice([_END, _END, -1, -2, 7, 33])
        shape = replaced(x.shape, axis, each(lambda n: len(range(n)[start:end:step]), x.shape[axis]))
        if self.random.random() < 0.2:
            start, end, step, shape = -1, -_END, -1, x.shape
        return self.node("Slice", [x, *[self.constant([n]) for n in (start, end, axis, step)]], shape)

    def pad(self, x, axis):
        self.needs_filled(*x.shape)
        return super().pad(x, axis)

    def gather(self, x, axis):
        size, extent = self.size(), self.random.randint(1, min(4, max(x.shape[axis])))
        self.needs_filled(each(lambda n: n - extent + 1, x.shape[axis]))
        indices = self.constant(self.numbers.integers(-extent, extent, size[0]))
        return self.node("Gather", [x, indices], replaced(x.shape, axis, size), axis=axis)

    def extent(self, x, axis):
        return self.node("Shape", [x], (), start=axis, end=axis + 1)

    def positions(self, x, axis):
        """Adds a ramp that is made from the axis's size."""
        length = self.node("Squeeze", [self.extent(x, axis)], ())
        ramp = self.node("Cast", [self.node("Range", [self.constant(0), length, self.constant(1)], ())], (), to=_FLOAT)
        ramp = self.node("Div", [ramp, self.node("Cast", [length], (), to=_FLOAT)], ())
        later = self.constant(list(range(1, x.rank - axis)))
        return self.node("Add", [x, self.node("Unsqueeze", [ramp, later], ()) if axis < x.rank - 1 else ramp], x.shape)

    def fraction(self, x, axis):
        """The start of an axis, by float arithmetic on its size."""
        factor = np.float32(self.random.choice([0.5, 0.7, 1 / 3]))
        length = self.node("Cast", [self.extent(x, axis)], (), to=_FLOAT)
        end = self.node("Ceil", [self.node("Mul", [length, self.constant(factor, np.float32)], ())], ())
        size = each(lambda n: int(np.ceil(np.float32(n) * factor)), x.shape[axis])
        return self.start_of(x, axis, self.node("Cast", [end], (), to=_INT64), size)

    def start_of(self, x, axis, end, size):
        return self.node("Slice", [x, self.constant([0]), end, self.constant([axis])], replaced(x.shape, axis, size))

    def part_of(self, size):
        """A count that follows no formula of the sizes."""
        return each(lambda n: self.random.choice([n, self.random.randint(min(n, 1), n), n // 2]), size)

    def number(self, size):
        """A size as a run-time value of shape [1]: an integer feed, or one that only the device can tell."""
        element = self.random.choice([_INT64, _FLOAT])
        given = self.feed([self.fixed(1)], lambda _, at, shape: np.full(shape, size[at]), element)
        return self.node("Cast", [self.node("Abs", [given], ())], (), to=_INT64)

    def read_back(self, x, axis):
        size = self.part_of(x.shape[axis])
        return self.start_of(x, axis, self.number(size), size)

    def select(self, x, axis):
        size = self.part_of(x.shape[axis])
        marks = self.feed([x.shape[axis]], lambda numbers, at, shape: numbers.permutation(shape[0]) < size[at])
        mask, shape = self.node("Cast", [marks], (), to=_BOOL), replaced(x.shape, axis, size)
        if self.random.random() < 0.5:
            return self.node("Compress", [x, mask], shape, axis=axis)
        indices = self.node("Squeeze", [self.node("NonZero", [mask], ()), self.constant([0])], ())
        return self.node("Gather", [x, indices], shape, axis=axis)

    def subgraph(self, inputs, build):
        """`inputs` are pairs of a name and an element type. `build()` gives the outputs, as pairs of the same kind."""
        outer = self.nodes, self.values
        self.nodes, self.values, self.depth = [], list(self.values), self.depth + 1
        outputs = [(self.node("Identity", [value], ()).name, element) for value, element in build()]
        nodes, (self.nodes, self.values), self.depth = self.nodes, outer, self.depth - 1
        ports = [[helper.make_tensor_value_info(*port, None) for port in ports] for ports in (inputs, outputs)]
        return helper.make_graph(nodes, next(self.names), *ports)

    def grown_from(self, x):
        self.values.append(x)
        for _ in range(self.random.randint(1, 3)):
            self.grow()
        return self.values[-1]

    def stirred(self, x):
        """A value of the same shape, and bounded, so that rounding errors do not grow from trip to trip."""
        y = self.grown_from(x)
        if y.shape != x.shape and y.rank:
            y = self.reduced("ReduceMean", y, range(y.rank), keepdims=0)
        return self.with_number("Mul", self.node("Tanh", [self.node("Add", [x, y], x.shape)], x.shape), 0.3)

    def branch(self, x):
        condition = self.node("Greater", [self.feed([]), self.constant(0, np.float32)], ())
        then, otherwise = (self.subgraph([], lambda: [(self.stirred(x), _FLOAT)]) for _ in range(2))
        return self.node("If", [condition], x.shape, then_branch=then, else_branch=otherwise)

    def loop(self, x):
        """It ends by its count or by its condition, and gives its last state or all of them."""
        trips = self.fixed(5) if self.random.random() < 0.2 else self.part_of(self.fixed(7))
        bound = self.constant([5]) if is_fixed(trips) else self.number(trips)
        bound, by_condition = self.node("Squeeze", [bound], ()), self.random.random() < 0.4
        number, going, state = next(self.names), next(self.names), Value(next(self.names), x.shape)

        def body():
            done = self.node("Add", [number, self.constant(1)], ())
            shift = self.node("Softsign", [self.node("Cast", [done], (), to=_FLOAT)], ())
            after = self.stirred(self.node("Add", [state, shift], x.shape))
            more = self.node("Less", [done, bound], ()) if by_condition else going
            return [(more, _BOOL), (after, _FLOAT), (after, _FLOAT)]

        graph = self.subgraph([(number, _INT64), (going, _BOOL), (state.name, _FLOAT)], body)
        for port in graph.input[:2]:
            port.type.tensor_type.shape.SetInParent()
        ends = ["", self.node("Less", [self.constant(0), bound], ())] if by_condition else [bound, ""]
        last, every = self.several("Loop", [*ends, x], [x.shape, (trips, *x.shape)], body=graph)
        if self.random.random() < 0.5:
            return last
        self.needs_filled(trips)
        return every

    def scan(self, x, axis):
        if self.depth:
            return None
        self.needs_filled(*x.shape)
        shape = x.shape[:axis] + x.shape[axis + 1 :]
        state, item, results = Value(next(self.names), shape), Value(next(self.names), shape), []

        def body():
            after = self.stirred(self.node("Add", [state, item], shape))
            results.append(self.grown_from(after))
            return [(after, _FLOAT), (results[0], _FLOAT)]

        graph = self.subgraph([(state.name, _FLOAT), (item.name, _FLOAT)], body)
        for port, value in zip(graph.output, (state, results[0])):  # onnxruntime needs their ranks
            port.type.CopyFrom(helper.make_tensor_type_proto(_FLOAT, [None] * value.rank))
        self.needs_filled(*results[0].shape)
        last, every = self.several(
            "Scan",
            [self.feed(shape), x],
            [shape, (x.shape[axis], *results[0].shape)],
            body=graph,
            num_scan_inputs=1,
            scan_input_axes=[axis],
            scan_input_directions=[self.random.randint(0, 1)],
        )
        self.values.append(last)
        return every

    def steps(self):
        plain, along = super().steps()
        return plain, [*along, self.positions, self.fraction]


class CutBuilder(FreeBuilder):
    def steps(self):
        plain, along = super().steps()
        nested = [self.branch] * 3 * (self.depth < 2)
        return [*plain, *nested, self.pause], along + [self.read_back, self.select] * 3


class LoopBuilder(CutBuilder):
    def steps(self):
        plain, along = super().steps()
        return plain + [self.loop] * (12, 4, 0)[self.depth], along + [self.scan] * 8 * (not self.depth)


def _feeds(builder, inputs, point):
    at = POINTS.index(point)
    if at in builder.undefined:
        return None
    feeds = {}
    for name, shape in inputs:
        element, make = builder.makers[name]
        values = make(builder.numbers, at, [size[at] for size in shape])
        feeds[name] = np.asarray(values, helper.tensor_dtype_to_np_dtype(element))
    return feeds


def free_graph(seed, kind=FreeBuilder, steps=7, most_elements=30_000):
    """A model, and a function from one of `POINTS` to new feeds, or to None where the model has no meaning."""
    builder = kind(seed, most_elements)
    chance, shape = builder.random, None
    while shape is None or not builder.fits(shape):
        shape = [builder.size() for _ in range(chance.choice([2, 3, 3, 4, 4]))]
        for axis, sizes in zip(chance.sample(range(len(shape)), chance.randint(1, 2)), zip(*POINTS)):
            shape[axis] = sizes
    builder.values.append(builder.feed(shape))
    while len(builder.values) <= steps:
        builder.grow()
    read = {name for node in builder.nodes for name in node.input}
    outputs = [value for value in builder.values[1:] if value.name not in read or chance.random() < 0.1]
    inputs = [
        helper.make_tensor_value_info(name, builder.makers[name][0], [n[0] if is_fixed(n) else None for n in shape])
        for name, shape in builder.inputs
    ]
    results = [onnx.ValueInfoProto(name=value.name) for value in outputs]
    graph = helper.make_graph(builder.nodes, f"seed{seed}", inputs, results, builder.constants)
    model = helper.make_model(graph, opset_imports=[helper.make_opsetid("", 18)], ir_version=9)
    return model, partial(_feeds, builder, builder.inputs)
