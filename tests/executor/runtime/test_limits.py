"""Each limit speaks before the allocation, and a session survives a run that fails."""

import tracemalloc

import numpy as np
import pytest
from gl_application import parse
from harness import BACKENDS, Session, normal
from onnx import numpy_helper
from serving import check_run, dense_model

import texelrt
from texelrt import DeviceError, LimitError, Limits, SessionOptions
from texelrt.device.opengl import enums
from texelrt.runtime import transfer

ONE = {"x": np.ones(1, np.float32)}


def limited(model, backend="auto", **limits):
    return texelrt.InferenceSession(model, SessionOptions(limits=Limits(**limits)), backend=backend)


def growing(body, sizes, outputs="float[] y"):
    sizes_text = f"int64[{len(sizes)}] s = {{{', '.join(map(str, sizes))}}}"
    return parse(f"(float[1] x) => ({outputs}) <{sizes_text}, int64 z = {{0}}, int64 i = {{1}}> {{ {body} }}")


@pytest.mark.parametrize(
    ("model", "limits", "named"),
    [
        (growing("y = ConstantOfShape(s)", [10**6, 10**6]), {}, "tensor_elements"),
        (growing("y = Expand(x, s)", [10**6, 10**6]), {}, "tensor_elements"),
        (growing("y = Expand(x, s)", [1001]), {"tensor_elements": 1000}, "tensor_elements"),
        (growing("y = Expand(x, s)", [10**8]), {"device_bytes": 10**8}, "device_bytes"),
        (growing("y = ConstantOfShape(s)", [10**8]), {"host_bytes": 10**8}, "host_bytes"),
        (
            growing("y = ConstantOfShape(s) w = Exp(y)", [10**8], "float[] y, float[] w"),
            {"host_bytes": 5 * 10**8},
            "host_bytes",
        ),
        (
            growing("n = Squeeze(s) r = Range(z, n, i) f = Cast<to = 1>(r) y = Add(x, f)", [10**7]),
            {"host_bytes": 10**7},
            "host_bytes",
        ),
        (growing("y = Resize(x, , , s)", [10**7]), {"host_bytes": 10**8}, "host_bytes"),
        (
            growing("e = Expand(x, s) at = Constant<value = int64[1] {0}>() y = ScatterElements(e, at, x)", [10**7]),
            {"host_bytes": 10**8, "device_bytes": 10**6},
            "_bytes",
        ),
        (growing("c = ConstantOfShape(s) e = EyeLike(c) y = MatMul(e, e)", [500, 500]), {"host_bytes": 10**7}, "steps"),
        (growing("axes = Expand(z, s) y = ReduceSum(x, axes)", [10**7]), {}, "10,000,000 sizes or axes"),
        (growing("parts = Expand(z, s) y = SplitToSequence(x, parts)", [10**7]), {}, "10,000,000 sizes or axes"),
        (growing("a = Neg(x) b = Exp(a) y = Neg(b)", [1]), {"nodes": 2}, "nodes"),
    ],
)
def test_a_limit_speaks_before_anything_large_is_allocated(model, limits, named):
    texelrt.InferenceSession(dense_model()).close()  # so that imports are not counted
    tracemalloc.start()
    try:
        with pytest.raises(LimitError, match=named):
            limited(model, **limits).run(None, ONE)
        assert tracemalloc.get_traced_memory()[1] < 10**7
    finally:
        tracemalloc.stop()


@pytest.mark.parametrize("backend", BACKENDS)
def test_a_refused_run_takes_nothing_and_evicts_nothing(backend):
    with limited(dense_model(), backend, device_bytes=10**5) as session:
        check_run(session)
        before = session.stats()
        with pytest.raises(LimitError, match="device_bytes allows 100,000"):
            check_run(session, rows=5000)
        check_run(session)
        after = session.stats()
        assert (after.device_bytes, after.plans_built) == (before.device_bytes, before.plans_built + 1)


@pytest.mark.parametrize("backend", BACKENDS)
def test_other_plans_are_evicted_before_a_run_that_fits_alone_is_refused(backend):
    """Floats and integers, and on the compute path small and large feeds, do not share their slots."""
    model = parse("(float[N] x, int32[M] k) => (float[N] y, int32[M] j) { y = Neg(x) j = Neg(k) }")
    sizes = [(2**16, 4), (4, 2**16)] if backend == "fragment" else [(2**16, 4), (2**16 + 4, 4)]
    feeds = [{"x": normal(n), "k": np.arange(m, dtype=np.int32)} for n, m in sizes]
    with limited(model, backend, device_bytes=600_000) as session:
        for feed in feeds * 2:
            y, j = session.run(None, feed)
            assert np.array_equal(y, -feed["x"]) and np.array_equal(j, -feed["k"])
            assert session.stats().device_bytes <= 600_000
        assert session.stats().plans_built > 2
        np.testing.assert_array_equal(session.to_device(normal(10**5)).numpy(), normal(10**5))


def report_error(monkeypatch, session, code, first, times):
    """The driver reports `code` at its `first` check from now, and for `times` in all."""
    gl = session._device.gl
    real, codes = gl.take_error, iter([0] * first + [code] * times)
    monkeypatch.setattr(gl, "take_error", lambda: real() or next(codes, 0))
    return codes


@pytest.mark.parametrize("backend", BACKENDS)
@pytest.mark.parametrize(("code", "cause"), [(enums.OUT_OF_MEMORY, "out of memory"), (enums.CONTEXT_LOST, "lost")])
def test_a_driver_that_fails_at_any_check_gives_a_device_error_and_nothing_stays_held(backend, code, cause):
    for first in range(100):
        with texelrt.InferenceSession(dense_model(), backend=backend) as session:
            with pytest.MonkeyPatch.context() as patch:
                report_error(patch, session, code, first, times=1000)
                try:
                    check_run(session)
                    break
                except DeviceError as error:
                    assert cause in str(error)
            assert session.stats().device_bytes == 0
            check_run(session)
    assert 4 < first < 99


def test_running_out_of_memory_once_is_met_by_evicting(monkeypatch):
    with texelrt.InferenceSession(dense_model()) as session:
        check_run(session)
        codes = report_error(monkeypatch, session, enums.OUT_OF_MEMORY, 0, times=1)
        check_run(session, rows=40)
        assert not list(codes)


def test_a_host_that_runs_out_of_memory_gives_a_limit_error(monkeypatch):
    with texelrt.InferenceSession(dense_model()) as session:
        with monkeypatch.context() as patch, pytest.raises(LimitError, match="not enough memory"):
            patch.setattr(transfer, "weight_texels", lambda *_: np.empty(2**60, np.uint8))
            check_run(session)
        assert session.stats().device_bytes == 0
        check_run(session)


@pytest.mark.parametrize("bytes_ahead", [1, 2**27])
def test_weights_packed_on_threads_reach_their_own_places(monkeypatch, bytes_ahead):
    monkeypatch.setattr(transfer, "_MOST_BYTES_AHEAD", bytes_ahead)
    model = parse(
        "(float[N] x) => (float[N] y) { a = Sub(x, u) b = Mul(a, small) c = Neg(v) d = Mul(b, c) y = Sub(d, w) }"
    )
    arrays = {name: normal(10**5, seed=seed) for seed, name in enumerate("xuvw")} | {"small": normal(1)}
    x, u, v, w, small = arrays.values()
    model.graph.initializer.extend(numpy_helper.from_array(arrays[name], name) for name in list(arrays)[1:])
    with Session(model, "compute", buffer_bytes=2**18, storage_buffers=16) as session:
        np.testing.assert_allclose(session.run(None, {"x": x})[0], (x - u) * small * -v - w, atol=1e-5)
