"""What a token costs: a step of a Llama at two lengths of its cache, and one-row products at a 7B model's sizes.

Steps are timed from the host, and products by the device's timer queries. Every result is checked first.
"""

import argparse
import sys
from collections.abc import Iterator, Sequence
from pathlib import Path
from statistics import median
from time import perf_counter

import numpy as np
import onnx
from numpy.typing import NDArray

from benchmarks.conversation import Conversation, carrying_cache
from benchmarks.measure import relative_error
from benchmarks.peers import FLOAT32_TOLERANCE, PEERS, REFERENCE, Outputs, opengl_backend
from benchmarks.streams import STREAMS
from benchmarks.workloads import CACHE
from texelrt.models.builder import GraphBuilder
from texelrt.tuning.profiling import TimedSession

LENGTHS = (100, 2000)
PRODUCTS = ((4096, 11008), (11008, 4096), (4096, 4096))
CYCLED_BYTES = 200_000_000  # four times a large L2 cache, so that every weight comes from memory
BLOCK = 32
BALLAST = 4096  # the side of a square product
_STEPS, _ROUNDS, _PRODUCT_RUNS = 32, 5, 10
_WARM_UP_RUNS = 100


def _check(got: Outputs, expected: Outputs, subject: str) -> None:
    error = relative_error([got], [expected])
    if error > FLOAT32_TOLERANCE:
        raise SystemExit(f"{subject}: relative error {error:.1e} is above {FLOAT32_TOLERANCE:.0e}")


def step_lines(stream: Conversation, cache_folder: Path) -> Iterator[str]:
    """Each step extends the cache that the last one gave, as in a conversation; the lengths lie about the one named."""
    llama, path = stream.llama, stream.onnx_path(cache_folder)
    tokens = np.random.default_rng(0).integers(llama.vocabulary, size=(1, _STEPS))
    caches = {length: llama.cache(length - _STEPS // 2) for length in LENGTHS}
    with REFERENCE.open(stream, path) as run:
        expected = {length: [run(llama.feeds(tokens, cache))[0][:, -1:]] for length, cache in caches.items()}
    times, passes = {length: [] for length in LENGTHS}, {}
    with PEERS["texelrt"].open(stream, path) as run:
        for _ in range(_ROUNDS):
            for length, cache in caches.items():
                step = carrying_cache(llama, run, [run.session.to_device(each) for each in cache])
                for at in range(_STEPS):
                    feeds = llama.token_feeds(tokens[:, at, None], cache[0].shape[2] + at)
                    start = perf_counter()
                    logits = step(feeds)
                    times[length].append(1000 * (perf_counter() - start))
                _check(logits, expected[length], f"a step at {length} cached tokens")
                passes[length] = run.session.stats().passes
        plans = run.session.stats().plans_built
    first = median(times[LENGTHS[0]])
    for length, each in times.items():
        yield (
            f"step at {length:4} cached tokens: {median(each):7.3f} ms, {median(each) / first:.2f} times the first, "
            f"{passes[length] / llama.layers:.1f} passes a layer, {plans} plans in all"
        )


def _weights(rng: np.random.Generator, depth: int, columns: int, bits: int) -> list[NDArray]:
    if bits == 32:
        return [rng.random((depth, columns), np.float32) - np.float32(0.5)]
    codes = rng.integers(256, size=(columns, depth // BLOCK, BLOCK // 2), dtype=np.uint8)
    return [codes, rng.random((columns, depth // BLOCK), np.float32)]


def _as_matrix(values: NDArray, scales: NDArray | None = None) -> NDArray:
    if scales is None:
        return values
    codes = np.stack([values & 15, values >> 4], -1).reshape(*scales.shape, BLOCK)
    return ((codes - np.float32(8)) * scales[..., None]).reshape(len(scales), -1).T


def _products(weights: Sequence[NDArray], count: int, depth: int, columns: int) -> onnx.ModelProto:
    """Product i has the weights rolled by i, and an input of its own, so that no two can be merged.

    A large product comes first. It holds the GPU's clocks up, and lets the host issue the short passes ahead of time.
    """
    graph = GraphBuilder("products")
    ballast = graph.input("ballast", [BALLAST, BALLAST])
    graph.node("MatMul", ballast, ballast)
    graph.output("weighed", [BALLAST, BALLAST])
    for index in range(count):
        x = graph.input(f"x{index}", [1, depth])
        names = [graph.constant(f"w{index}_{part}", np.roll(each, index)) for part, each in enumerate(weights)]
        if len(weights) == 1:
            graph.node("MatMul", x, *names)
        else:
            graph.node("MatMulNBits", x, *names, domain="com.microsoft", K=depth, N=columns, bits=4, block_size=BLOCK)
        if index < count - 1:
            graph.output(f"y{index}", [1, columns])
    model = graph.finish(f"y{count - 1}", [1, columns])
    model.opset_import.append(onnx.helper.make_opsetid("com.microsoft", 1))
    return model


def product_seconds(depth: int, columns: int, bits: int) -> tuple[float, int]:
    """The time of all the passes of one product, and the bytes of its weights and scales."""
    rng = np.random.default_rng(0)
    weights, x = _weights(rng, depth, columns, bits), rng.standard_normal((1, depth), np.float32)
    size = sum(each.nbytes for each in weights)
    count = -(-CYCLED_BYTES // size)
    model = _products(weights, count, depth, columns)
    with TimedSession(model, backend=opengl_backend()) as session:
        feeds = {f"x{index}": session.to_device(x) for index in range(count)}
        feeds["ballast"] = session.to_device(np.ones((BALLAST, BALLAST), np.float32))
        _check(session.run(["y0"], feeds), [x @ _as_matrix(*weights)], f"{depth} by {columns} in {bits} bits")
        runs = [session.time_passes(feeds, keep_on_device=True) for _ in range(_WARM_UP_RUNS + _PRODUCT_RUNS)]
    if max(runs[0], key=lambda step: step.kernel.flops) is not next(iter(runs[0])):
        raise SystemExit("the ballast is not the first pass")
    return median(sum(list(timings.values())[1:]) for timings in runs[_WARM_UP_RUNS:]) / count, size


def product_lines() -> Iterator[str]:
    for depth, columns in PRODUCTS:
        results = {bits: product_seconds(depth, columns, bits) for bits in (32, 4)}
        for bits, (seconds, size) in results.items():
            yield (
                f"one row, {depth:5} by {columns:5}, {bits:2} bits: {1e6 * seconds:7.1f} us, "
                f"{size / seconds / 1e9:6.0f} GB/s of weights, {results[32][0] / seconds:.2f} times float32's speed"
            )


def main(argv: Sequence[str]) -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.decoding", description=__doc__)
    parser.add_argument("--only", choices=["steps", "products"])
    parser.add_argument("--cache", type=Path, default=CACHE, help="folder that keeps the Llama (default: %(default)s)")
    arguments = parser.parse_args(argv)
    print(PEERS["texelrt"].describe())
    for part, lines in (("steps", step_lines(STREAMS["decoding"], arguments.cache)), ("products", product_lines())):
        for line in lines if arguments.only in (None, part) else ():
            print(line, flush=True)


if __name__ == "__main__":
    main(sys.argv[1:])
