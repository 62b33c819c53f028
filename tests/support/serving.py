"""What the tests of a long-lived process share: a small model with known answers, and fresh interpreters."""

import os
import subprocess
import sys
from pathlib import Path

import numpy as np
from gl_application import parse
from onnx import numpy_helper

WEIGHTS = np.random.default_rng(0).standard_normal((16, 8)).astype(np.float32)


def dense_model(weights=WEIGHTS):
    """The branch cuts the plan in two, and the transposition is folded on the host."""
    model = parse("""(float[N, K] x) => (float[N, M] y) {
        w = Transpose(stored)
        product = MatMul(x, w)
        first = ReduceMax <keepdims = 0> (x)
        one = Constant <value = float {1}> ()
        large = Greater(first, one)
        y = If (large) <
            then_branch = a () => (float[N, M] kept) { kept = Relu(product) },
            else_branch = b () => (float[N, M] negated) { negated = Neg(product) }
        >
    }""")
    model.graph.initializer.append(numpy_helper.from_array(weights.T.copy(), "stored"))
    return model


def batch(rows, seed=0, weights=WEIGHTS):
    """Odd seeds take one branch, and even seeds the other."""
    x = np.random.default_rng(seed).random((rows, len(weights)), np.float32)
    x[0, 0] = 2 * (seed % 2)
    return x


def assert_right(y, x, weights=WEIGHTS):
    product = x.astype(np.float64) @ weights
    np.testing.assert_allclose(y, np.maximum(product, 0) if x.max() > 1 else -product, rtol=1e-4, atol=1e-4)


def check_run(session, rows=3, seed=0, weights=WEIGHTS):
    x = batch(rows, seed, weights)
    assert_right(session.run(None, {"x": x})[0], x, weights)


def in_new_process(code, timeout=240, **environment):
    """What `code` prints. It can use this module's names, and must end well."""
    path = os.pathsep.join(filter(None, [str(Path(__file__).parent), os.environ.get("PYTHONPATH")]))
    result = subprocess.run(
        [sys.executable, "-P", "-c", f"import texelrt\nfrom serving import *\n{code}"],
        env={**os.environ, "PYTHONPATH": path, **environment},
        capture_output=True,
        text=True,
        timeout=timeout,
    )
    assert result.returncode == 0, result.stdout + result.stderr
    assert "Traceback" not in result.stderr, result.stderr
    return result.stdout
