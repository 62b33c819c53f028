"""Random convolutions and matrix products, each by a random kernel. TEXELRT_SEEDS=200 looks much further.

A driver compiles each mix of sizes, operands and tail differently, so on a GPU this finds its faults as well.
"""

import os
import random

import numpy as np
import pytest
from harness import Session, graph_model, normal, reference
from onnx.helper import make_node

SEEDS = range(int(os.environ.get("TEXELRT_SEEDS", "4")))
DEPTHS = (1, 2, 3, 4, 5, 8, 9, 16, 31, 64, 85, 130, 250)
TAILS = {
    "bias": lambda x, y: make_node("Add", [x, "bias"], [y]),
    "relu": lambda x, y: make_node("Relu", [x], [y]),
    "tanh": lambda x, y: make_node("Tanh", [x], [y]),
    "residual": lambda x, y: make_node("Add", [x, "first"], [y]),
    "larger": lambda x, y: make_node("Max", [x, "first"], [y]),
}


def random_products(rng):
    """Two products, so that the second reads what a kernel stored; and feeds of two shapes."""
    depth, width = rng.choice(DEPTHS), rng.choice(DEPTHS[2:])
    if rng.random() < 0.7:
        sides = [rng.choice([1, 3, 3, 3, 5]) for _ in range(2)]
        shapes = [(width, depth, sides[0], sides[0]), (width, width, sides[1], sides[1])]
        weights = [normal(*shape) / np.float32(np.prod(shape[1:]) ** 0.5) for shape in shapes]
        settings = [{"pads": [side // 2] * 4} for side in sides]
        settings[0]["strides"] = [rng.choice([1, 1, 1, 2])] * 2
        operator, bias = "Conv", normal(width, 1, 1)
        images = [normal(rng.randint(1, 2), depth, rng.randint(3, 30), rng.randint(3, 30)) for _ in range(2)]
    else:
        weights = [normal(rows, width) / np.float32(rows**0.5) for rows in (depth, width)]
        operator, bias, settings = "MatMul", normal(width), [{}, {}]
        images = [normal(rng.randint(2, 300), depth) for _ in range(2)]
    nodes = [make_node(operator, ["x", "w0"], ["p"], **settings[0])]
    nodes += [make_node(rng.choice(["Identity", "Relu", "Abs"]), ["p"], ["first"])]
    nodes += [make_node(operator, ["first", "w1"], ["y0"], **settings[1])]
    tails = rng.sample(sorted(TAILS), rng.randint(0, 3))
    nodes += [TAILS[name](f"y{at}", f"y{at + 1}") for at, name in enumerate(tails)]
    constants = {"w0": weights[0], "w1": weights[1], "bias": bias}
    model = graph_model(nodes, {"x": images[0]}, [f"y{len(tails)}"], constants)
    for dimension in model.graph.input[0].type.tensor_type.shape.dim:
        dimension.Clear()
    return model, [{"x": image} for image in images]


@pytest.mark.parametrize(("precision", "tolerance"), [("fp32", 2e-5), ("fp16", 2e-2)])
@pytest.mark.parametrize("seed", SEEDS)
def test_any_candidate_agrees_with_onnxruntime(seed, precision, tolerance):
    rng = random.Random(f"{seed} {precision}")
    model, runs = random_products(rng)

    def choose(problem, candidates, default):
        return random.Random(f"{seed} {problem}").choice(candidates())

    with Session(model, "compute", choose=choose, precision=precision) as session:
        for feeds in runs:
            (got,), (expected,) = session.run(None, feeds), reference(model, feeds)
            kernels = [step.kernel.name for step in session.steps()]
            assert np.linalg.norm(got - expected) <= tolerance * np.linalg.norm(expected), kernels
