"""Formulas over free sizes agree with plain integers, at every size that meets the guards of their trace."""

import operator
import os
import random
from itertools import product

import numpy as np
import pytest

from texelrt.glsl.ir import algebra, size_tensors, views
from texelrt.glsl.ir.expr import postorder, variable
from texelrt.glsl.ir.formulas import Formulas, checker
from texelrt.glsl.ir.index import flatten, unflatten
from texelrt.glsl.ir.primitives import PRIMITIVES
from texelrt.glsl.ir.reduce import reduce
from texelrt.glsl.ir.sizes import Dim, FreeSizes, at_most, ceil_div, exact_quotient, greatest, known_factor, least, same
from texelrt.glsl.ir.tensor import apply, constant, placeholder
from texelrt.glsl.ir.tracing import Trace

SEEDS = range(int(os.environ.get("TEXELRT_SEEDS", "3")))
GRID = list(product([*range(14), 16, 17, 31, 32, 33, 100, 1001], repeat=2))
COMPARISONS = [operator.lt, operator.le, operator.gt, operator.ge, operator.eq, operator.ne]


class Traced:
    """Two free sizes, traced at a random point whose hints are those of another."""

    def __init__(self, chance, smallest=0):
        self.sizes, self.point = FreeSizes(), chance.choice([each for each in GRID if min(each) >= smallest])
        self.symbols = [
            self.sizes.symbol(at, value, chance.randint(smallest, 50), smallest) for at, value in enumerate(self.point)
        ]

    def accepted(self, most=None):
        """The points that meet the guards so far."""
        points = list(filter(checker(self.sizes.guards), GRID))
        assert self.point in points
        return points[:: -(-len(points) // most)] if most else points


def valuer(sizes):
    """Gives, for a point, the function from any of `sizes` to its value there."""
    formulas = Formulas(sizes)

    def at(point):
        values = formulas.evaluate(point)
        return lambda size: values[formulas.positions[size]] if type(size) is Dim else size

    return at


def random_program(chance, steps, branches):
    """Each step makes a size from earlier ones. The result is a function from two sizes to all of them."""
    operations = [operator.add, operator.sub] * 3 + [operator.mul, least, greatest]
    operations += [lambda a, b: a // b if b else a, lambda a, b: a % b if b else a, lambda a, _: abs(a)]
    operations += [lambda a, b: ceil_div(a, b) if b > 0 else -a]
    by_number = [operator.floordiv] * 4 + [operator.mod, operator.mul, operator.add, ceil_div, least, greatest]
    if branches:
        operations += [lambda a, b, test=test: a + 1 if test(a, b) else b for test in COMPARISONS] + [max]
    program = []
    for count in range(2, steps + 2):
        a, b, number = chance.randrange(count), chance.randrange(count), chance.choice([1, 2, 2, 3, 4, 4, 6, 8, 32])
        with_number = chance.random() < 0.5
        function = chance.choice(by_number + operations * (chance.random() < 0.2) if with_number else operations)
        number *= -1 if function is not ceil_div and chance.random() < 0.15 else 1
        program.append((function, a, None if with_number else b, number))

    def run(n, m):
        values = [n, m]
        for function, a, b, number in program:
            values.append(function(values[a], number if b is None else values[b]))
        return values

    return run


@pytest.mark.parametrize("seed", SEEDS)
def test_formulas_have_the_values_of_integers_wherever_the_guards_hold(seed):
    chance, elsewhere = random.Random(seed), 0
    for _ in range(100):
        traced, program = Traced(chance, chance.choice([0, 2])), random_program(chance, 9, branches=True)
        sizes = program(*traced.symbols)
        at = valuer(sizes)
        for point in traced.accepted():
            assert list(map(at(point), sizes)) == program(*point), (traced.point, point)
            elsewhere += point != traced.point
    assert elsewhere > 5000


@pytest.mark.parametrize("seed", SEEDS)
def test_what_is_said_to_be_certain_is_true_and_takes_no_guard(seed):
    chance, claims = random.Random(seed), 0
    for _ in range(40):
        traced, program = Traced(chance, chance.choice([0, 2])), random_program(chance, 9, chance.random() < 0.5)
        sizes, guards = program(*traced.symbols), list(traced.sizes.guards)
        points = traced.accepted()
        columns = np.array([program(*point) for point in points], object).T
        for (a, xs), (b, ys) in product(zip(sizes, columns), repeat=2):
            for gap in (-1, 0, 1, 3):
                claims += (certain := at_most(a + gap, b)) and type(b - a) is Dim
                assert not certain or (xs + gap <= ys).all()
            assert not same(a, b) or (xs == ys).all()
            if ys.all() and exact_quotient(a, b) is not None:
                assert not (xs % ys).any()
        for size, values in zip(sizes, columns):
            lo, hi = traced.sizes.bounds(size)
            assert lo <= values.min() and values.max() <= hi
            assert not (values % (known_factor(size) or 1)).any()
        assert len(traced.sizes.guards) == len(guards)
    assert claims > 1000


def test_the_arithmetic_of_windows_and_texels_takes_no_guard():
    sizes = FreeSizes()
    n, m = sizes.symbol(0, 9, 9, 2), sizes.symbol(1, 5, 5, 2)
    halved = (n + 2 - 3) // 2 + 1
    assert halved is ceil_div(n, 2) and ceil_div(halved, 2) is ceil_div(n, 4)
    assert 0 < halved <= n <= 4 * ceil_div(n, 4) < n + 4 and n * m // m is n and least(n, m) <= n < n * m
    assert len(sizes.guards) == 2


@pytest.mark.parametrize("use", [int, float, range, lambda n: n / 2, lambda n: np.zeros(n), lambda n: n & 3])
def test_a_size_that_is_used_as_a_plain_number_is_pinned(use):
    traced = Traced(random.Random(0))
    use(traced.symbols[0])
    assert {n for n, _ in traced.accepted()} == {traced.point[0]}


def random_index(chance, depth):
    """A function of two indices and two sizes, all of which may be expressions and formulas, or else numbers."""
    sizes = [lambda n, m: n, lambda n, m: m, lambda n, m: n * m, lambda n, m: (n + 3) // 4, lambda n, m: 4 * m]
    sizes += [lambda n, m: m + 1, *[lambda n, m, number=number: number for number in (2, 3, 4, 4, 12)]]
    size = chance.choice(sizes)
    if depth == 0:
        return chance.choice([lambda i, j, n, m: i, lambda i, j, n, m: j, lambda i, j, n, m: i * size(n, m) + j])
    a, b = random_index(chance, depth - 1), random_index(chance, chance.randrange(depth))
    if chance.random() < 0.35:
        combine = chance.choice([operator.add, operator.sub])
        return lambda *given: combine(a(*given), b(*given))
    scale = chance.choice([operator.floordiv, operator.mod] * 2 + [operator.mul, operator.add, operator.sub])
    return lambda *given: scale(a(*given), size(*given[2:]))


def sizes_in(nodes):
    for item in nodes:
        yield from (item.lo, item.hi, *((*item.value[0], item.value[1]) if item.op == "linear" else [item.value]))


def values_of(nodes, variables, value):
    """Of the last node. Each is checked against its bounds on the way."""
    values = dict(variables)
    for item in nodes:
        args = [values[arg] for arg in item.args]
        if item.op == "const":
            values[item] = value(item.value)
        elif item.op == "linear":
            values[item] = sum(arg * value(factor) for arg, factor in zip(args, item.value[0])) + value(item.value[1])
        elif item.op in ("quotient", "remainder"):
            values[item] = divmod(args[0], value(item.value))[item.op == "remainder"]
        elif item.op != "var":
            values[item] = PRIMITIVES[item.op].numpy(*args)
        assert value(item.lo) <= np.min(values[item]) and np.max(values[item]) <= value(item.hi)
    return values[nodes[-1]]


@pytest.mark.parametrize("seed", SEEDS)
def test_indices_with_free_extents_coefficients_and_divisors_agree_with_integers(seed):
    chance = random.Random(seed)
    for _ in range(150):
        traced, index = Traced(chance, 1), random_index(chance, chance.randint(1, 4))
        if chance.random() < 0.3:
            left, right, compare = index, random_index(chance, 2), chance.choice(COMPARISONS[:4])
            index = lambda *given, left=left, right=right, compare=compare: compare(left(*given), right(*given))  # noqa: E731
        extents = chance.choice([lambda n, m: (n, m), lambda n, m: (n + m, 4), lambda n, m: (3, 2 * m)])
        axes = list(map(variable, "ij", extents(*traced.symbols)))
        nodes = postorder([index(*axes, *traced.symbols)])
        at = valuer(sizes_in(nodes))
        for point in [each for each in traced.accepted(most=40) if max(each) <= 100]:
            grid = np.indices(extents(*point))
            got = values_of(nodes, zip(axes, grid), at(point))
            assert (got == index(*grid, *point)).all(), (traced.point, point, nodes[-1])


def test_flattening_and_unflattening_free_shapes_cancel_without_a_guard():
    traced = Traced(random.Random(0), 2)
    n, m = traced.symbols
    for shape in product([3, n, m, (n + 3) // 4], repeat=3):
        offset, axes = variable("offset", shape[0] * shape[1] * shape[2]), tuple(map(variable, "ijk", shape))
        assert flatten(unflatten(offset, shape), shape) is offset
        assert unflatten(flatten(axes, shape), shape) == axes
    assert len(traced.sizes.guards) == 2


def test_broadcasting_a_free_size_that_nothing_has_compared_takes_a_guard():
    sizes = FreeSizes()
    n, m = sizes.symbol(0, 6, 6, 1), sizes.symbol(1, 6, 6, 1)
    with Trace(sizes=sizes).active():
        placeholder("x", [m], np.dtype(np.float32)).broadcast([variable("i", n)])
    assert checker(sizes.guards)([7, 7]) and not checker(sizes.guards)([7, 1])


def _call(name, *operands, dtype=None):
    return apply(lambda *values: algebra.call(name, *values), *operands, dtype=dtype)


def _cast(x, dtype):
    return apply(lambda value: value, x, dtype=dtype)


def random_shape_arithmetic(chance, floats):
    """Two functions of the two sizes: one on lazy tensors, and the same in NumPy. Each gives two integers."""
    steps, in_floats = [], False
    for _ in range(chance.randint(1, 7)):
        if chance.random() < 0.25:
            dtype = np.int64 if in_floats else floats
            in_floats ^= True
            steps.append((lambda x, _, to=dtype: _cast(x, to), lambda x, _, to=dtype: x.astype(to)))
            continue
        dtype = floats if in_floats else np.int64
        names = ["mul", "div", "add", "sub", "min", "max"] if in_floats else ["mul", "add", "sub", "min", "max"]
        name = chance.choice(names + ["floor_div", "trunc_div", "floor_mod", "trunc_mod"] * (not in_floats))
        number = dtype(chance.choice([0.5, 0.25, 0.7, 0.1, 1 / 3, 1.5, 2, 3, 10] if in_floats else [1, 2, 3, 4, 7, -2]))
        unary = chance.choice(["floor", "ceil", "round", "neg", "abs"]) if in_floats else "abs"
        function = PRIMITIVES[name].numpy
        choices = [
            (
                lambda x, _, name=name, number=number: _call(name, x, constant(number)),
                lambda x, _, function=function, number=number: function(x, number),
            )
        ] * 3 + [
            (
                lambda x, shape, name=name: _call(name, x, _cast(shape, x.dtype)),
                lambda x, shape, function=function: function(x, shape.astype(x.dtype)),
            ),
            (lambda x, _, name=unary: _call(name, x), lambda x, _, name=unary: PRIMITIVES[name].numpy(x)),
            (lambda x, _: views.strided(x, [range(1, -1, -1)]), lambda x, _: x[::-1]),
            (lambda x, _: x + reduce(x, "max", [0]), lambda x, _: x + x.max()),
            (
                lambda x, _, number=number: apply(lambda v: algebra.select(v < 9, v, number.item()), x),
                lambda x, _, number=number: np.where(x < 9, x, number),
            ),
        ]
        steps.append(chance.choice(choices))

    def run(which, shape):
        x = shape
        for step in steps:
            x = step[which](x, shape)
        return x

    return lambda shape: _cast(run(0, shape), np.int64), lambda shape: run(1, shape).astype(np.int64)


@pytest.mark.parametrize("floats", [np.float32, np.float64, np.float16])
@pytest.mark.parametrize("seed", SEEDS)
def test_tensors_of_sizes_agree_with_numpy(seed, floats):
    chance, elsewhere = random.Random(seed), 0
    for _ in range(60):
        traced, (lazy, eager) = Traced(chance, 1), random_shape_arithmetic(chance, floats)
        with Trace(sizes=traced.sizes).active():
            sizes = size_tensors.elements(lazy(constant(traced.symbols, np.int64)))
        at = valuer(sizes)
        for point in traced.accepted(most=100):
            try:
                with np.errstate(over="raise", invalid="raise"):
                    expected = eager(np.array(point))
            except FloatingPointError:  # an infinity is no size
                continue
            assert list(map(at(point), sizes)) == expected.tolist(), (traced.point, point)
            elsewhere += 1
    assert elsewhere > 2000


@pytest.mark.parametrize("step", [lambda x: x * 1.1, lambda x: x * x + x], ids=["long", "doubling"])
def test_float_arithmetic_that_is_too_long_for_a_formula_is_left_to_the_device(step):
    traced = Traced(random.Random(0), 2)
    with Trace(sizes=traced.sizes).active():
        x = constant(traced.symbols, np.float32) * 0.3
        for _ in range(1000 if step(1) < 2 else 40):
            x = step(x)
        with pytest.raises(size_tensors.NoFormulaError):
            size_tensors.elements(x)
