"""Memory stays flat after warm-up, and costs grow no faster than the work. Each measures in a process of its own."""

import ctypes
import gc
import json
import sys
import tracemalloc
from functools import lru_cache
from itertools import count
from pathlib import Path

import numpy as np
import pytest
from gl_application import parse
from harness import BACKENDS, normal
from serving import check_run, dense_model, in_new_process

import texelrt
from texelrt.runtime import plan_cache

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="reads /proc")


def held(device):
    """Python's memory, the process's (which on a software renderer includes the device's), and OpenGL's objects."""

    cached_function = type(lru_cache(int))

    def count_objects():
        if not hasattr(device, "gl"):  # on Vulkan, the bytes that are given out
            chunks = [chunk for heap in device.blocks.heaps for chunk in heap.chunks]
            return sum(chunk.size - sum(end - start for start, end in chunk.gaps) for chunk in chunks)
        is_a = ctypes.CFUNCTYPE(ctypes.c_ubyte, ctypes.c_uint)
        tests = [
            is_a(device.gl._load(f"glIs{kind}")) for kind in ("Texture", "Buffer", "Framebuffer", "Program", "Shader")
        ]
        return sum(test(name) for test in tests for name in range(1, 20_000))

    for each in gc.get_objects():  # caches that have a bound of their own take longer to fill than a warm-up
        if type(each) is cached_function and each.cache_info().maxsize:
            each.cache_clear()
    gc.collect()
    objects = device.call(count_objects)
    ctypes.CDLL(None).malloc_trim(0)
    resident = int(Path("/proc/self/statm").read_text().split()[1]) * 4096
    return {"blocks": sys.getallocatedblocks(), "bytes": resident, "objects": objects}


def pinning_model():
    """Bitwise arithmetic on a size has no formula, so each length gets a plan."""
    return parse("""(float[N] x) => (float[] y) {
        n = Size(x)  k = Cast <to = 6> (n)  bits = BitwiseXor(k, k)  zero = Cast <to = 7> (bits)
        same = Add(n, zero)  axes = Constant <value = int64[1] {0}> ()  shape = Unsqueeze(same, axes)
        r = Reshape(x, shape)  y = Neg(r)
    }""")


def measure(kind, backend, repeats):
    """What is held after a warm-up, and after `repeats` more."""
    session = texelrt.InferenceSession(pinning_model() if kind == "pinned shapes" else dense_model(), backend=backend)
    model, numbers = dense_model().SerializeToString(), count()

    def at_size(size, seed=0):
        if kind == "free shapes":
            return check_run(session, size, seed)
        x = normal(size)
        assert np.array_equal(session.run(None, {"x": x})[0], -x)

    def once(number):
        if kind == "runs":
            check_run(session, seed=number)
        elif kind == "sessions":
            check_run(texelrt.InferenceSession(model, backend=backend))
        else:
            at_size(1000 + number * 389 % 5987, number)  # each size once, in a scattered order

    def after(times):
        for _ in range(times):
            once(next(numbers))
        # The cache empties by a quarter at a time, so end with it full of the same plans.
        for size in count(7000) if kind == "pinned shapes" else ():
            at_size(size), at_size(7100)  # the largest decides the size of the slots
            if size >= 7000 + plan_cache.MOST_WAYS and len(session._runtime.segments()) == plan_cache.MOST_WAYS:
                break
        stats = session.stats()
        return held(session._device) | {"device_bytes": stats.device_bytes, "plans": stats.plans_built}

    if kind == "free shapes":
        at_size(6998), at_size(6999), at_size(6999, seed=1)  # the largest decides the size of the slots
    print(json.dumps([after({"runs": 100, "sessions": 20}.get(kind, min(repeats, 1000))), after(repeats)]))


@pytest.mark.parametrize(
    ("kind", "backend", "repeats"),
    [
        ("runs", "compute", 1000),
        ("free shapes", "fragment", 200),
        ("pinned shapes", "compute", 50),
        ("sessions", "compute", 30),
        pytest.param("pinned shapes", "vulkan", 50, marks=[pytest.mark.vulkan, pytest.mark.large]),
        pytest.param("sessions", "vulkan", 30, marks=[pytest.mark.vulkan, pytest.mark.large]),
        *[
            pytest.param(kind, backend, repeats, marks=pytest.mark.large)
            for kind, repeats in [("runs", 10_000), ("free shapes", 5000), ("pinned shapes", 5000), ("sessions", 300)]
            for backend in BACKENDS
        ],
    ],
)
def test_memory_is_flat_after_warm_up(kind, backend, repeats):
    code = f"from runpy import run_path; run_path({__file__!r})['measure']({kind!r}, {backend!r}, {repeats})"
    before, after = json.loads(in_new_process(code, timeout=900))
    print(kind, backend, before, after)
    assert after["device_bytes"] <= before["device_bytes"]
    assert after["objects"] <= before["objects"]
    assert after["plans"] - before["plans"] >= repeats if kind == "pinned shapes" else after["plans"] == before["plans"]
    assert after["blocks"] - before["blocks"] < 1000
    assert after["bytes"] - before["bytes"] < 4 * 2**20


def costs(backend, layers, rows):
    """Python calls stand for time, which a busy machine makes unsteady."""
    body = " ".join(f"p{n} = MatMul(h{n}, w) h{n + 1} = Tanh(p{n})" for n in range(layers))
    model = parse(f"(float[{rows}, 16] h0, float[16, 16] w) => (float[{rows}, 16] h{layers}) {{ {body} }}")
    feeds, calls = {"h0": normal(rows, 16), "w": normal(16, 16)}, count()
    tracemalloc.start()
    sys.setprofile(lambda *_: next(calls))
    try:
        session = texelrt.InferenceSession(model, backend=backend)
        session.run(None, feeds)
        first = next(calls)
        session.run(None, feeds)
    finally:
        sys.setprofile(None)
        peak = tracemalloc.get_traced_memory()[1]
        tracemalloc.stop()
    stats = session.stats()
    return {
        "first run": first,
        "replay": next(calls) - first,
        "host": peak,
        "device": stats.device_bytes,
        "passes": stats.passes,
        "programs": stats.programs_compiled,
    }


@pytest.mark.parametrize("backend", BACKENDS)
def test_ten_times_the_nodes_or_the_batch_costs_at_most_ten_times_as_much(backend):
    costs(backend, 2, 64)  # so that imports are not counted
    usual, deep, wide = costs(backend, 20, 64), costs(backend, 200, 64), costs(backend, 20, 640)
    print(usual, deep, wide)
    for name, cost in usual.items():
        assert deep[name] <= 10 * cost and wide[name] <= 10 * cost, name
    assert (deep["programs"], deep["device"]) == (usual["programs"], usual["device"])
    assert wide["replay"] <= 1.5 * usual["replay"]
