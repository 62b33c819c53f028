"""Arithmetic whose result changes if a compiler takes floats for real numbers."""

import numpy as np
from planning_tools import model_of

NUMBERS = {"zero": 0, "one": 1, "eps": 1e-8, "big": 12582912, "less": -12582912, "tenth": 0.1, "thousand": 1000}
NUMBERS |= {"huge": 1e30, "tiny": 1e-30, "vast": 3e38, "infinite": np.inf}
_PLAIN = [1, 0.3, -2.75, 1.7, 0, 1000.01, 0.1, 1e-3]
_SPECIAL = [1, np.inf, -np.inf, np.nan, 0, -0.0, -2, 3e38]

# By name: the graph, and the values of x.
GRAPHS = {
    "epsilon": ("a = Sub(one, x) y = Add(a, eps)", _PLAIN),
    "epsilon through a view": ("a = Sub(one, x) b = Transpose(a) c = Neg(b) y = Sub(c, eps)", _PLAIN),
    "epsilon after a sigmoid": ("s = Sigmoid(x) a = Sub(one, s) y = Add(a, eps)", [40, 50, 60, 70, 0, -40, -50, -60]),
    "rounding": ("a = Add(x, big) y = Sub(a, big)", _PLAIN),
    "rounding in Sum": ("y = Sum(x, big, less)", _PLAIN),
    "rounding of a product": ("p = MatMul(x, eye) a = Add(p, big) y = Add(a, less)", _PLAIN),
    "rounding in a reduction": ("a = Add(x, big) b = Sub(a, big) y = ReduceSum(b)", _PLAIN),
    "lost part": ("a = Add(x, thousand) b = Sub(a, thousand) y = Sub(x, b)", _PLAIN),
    "scaled difference": ("a = Sub(x, thousand) y = Mul(a, tenth)", _PLAIN),
    "comparison": ("a = Add(x, big) y = Greater(a, big)", _PLAIN),
    "difference of squares": ("n = Neg(x) a = Mul(x, x) b = Mul(n, n) d = Sub(a, b) y = Sqrt(d)", _PLAIN),
    "fraction": ("a = Mul(x, tenth) f = Floor(a) y = Sub(a, f)", [10, 20, 30, 70, -10, -30, 90, 130]),
    "underflow": ("a = Mul(x, tiny) b = Mul(a, tiny) y = Mul(b, huge)", [1e30, 1e25, 1, 0, -1e30, 2, 3, 4]),
    "overflow": ("a = Mul(x, huge) y = Mul(a, tiny)", [1e30, 1e10, 1, 0, -1e30, 2, 3, 4]),
    "itself taken away": ("y = Sub(x, x)", _SPECIAL),
    "itself through views": ("a = Transpose(x) b = Transpose(a) y = Sub(x, b)", _SPECIAL),
    "equal sums": ("a = Add(x, one) b = Add(one, x) y = Sub(a, b)", _SPECIAL),
    "its negation": ("n = Neg(x) y = Add(x, n)", _SPECIAL),
    "divided by itself": ("y = Div(x, x)", _SPECIAL),
    "huge divisor": ("y = Div(x, vast)", [3e38, 1e38, -1e30, 1e10, 0, np.inf, 2e38, 1e20]),
    "times zero": ("y = Mul(x, zero)", _SPECIAL),
    "zero divided": ("y = Div(zero, x)", _SPECIAL),
    "times infinity": ("y = Mul(x, infinite)", _SPECIAL),
    "times a mask": ("m = Less(x, one) f = Cast<to=1>(m) y = Mul(x, f)", _SPECIAL),
    "times a selected zero": ("m = Less(x, one) f = Where(m, one, zero) y = Mul(x, f)", _SPECIAL),
    "sign of zero": ("a = Add(x, zero) y = Div(one, a)", _SPECIAL[:-1]),
    "root of a square": ("a = Mul(x, x) y = Sqrt(a)", [1e30, 1e-30, -3, 0, 1, 2, 3, 4]),
    "square of a root": ("a = Sqrt(x) y = Mul(a, a)", [-1, -4, 0, 1, 4, 9, 16, 2]),
    "product of exponentials": ("n = Neg(x) a = Exp(x) b = Exp(n) y = Mul(a, b)", [200, -200, 0, 0, 0, 0, 0, 0]),
}
FORMS = ("literals", "weights", "feeds")


def rewritable_model(name, form):
    """`form` says how the numbers are given."""
    body, x = GRAPHS[name]
    shape = () if form == "literals" else (4,)
    numbers = {key: np.full(shape, value, np.float32) for key, value in NUMBERS.items() if key in body}
    feeds = {"x": np.resize(np.float32(x), (4, 4)), **(numbers if form == "feeds" else {})}
    return model_of(body, feeds, eye=np.eye(4, dtype=np.float32), **({} if form == "feeds" else numbers))
