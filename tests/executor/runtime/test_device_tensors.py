"""Tensors that stay on the GPU, and onnxruntime's binding interface over them."""

import pickle
from itertools import product

import ml_dtypes
import numpy as np
import pytest
from gl_application import application_context, parse
from harness import BACKENDS, Session, assert_same, graph_model, normal
from onnx.helper import make_node

import texelrt
from texelrt import DeviceTensor, InferenceSession, InputError, LimitError, OrtValue, UnsupportedError

DOUBLE = parse("(float[N] x) => (float[N] y) { y = Add(x, x) }")
SAME = parse("(x) => (y) { y = Identity(x) }")
STORAGE = {
    "fragment": ("fragment", {}),
    "compute": ("compute", {}),
    "small textures": ("fragment", {"texture_size": 16}),
    "small buffers": ("compute", {"buffer_bytes": 16 * 200}),
}


@pytest.mark.parametrize(("first", "second"), list(product(STORAGE, STORAGE)))
def test_a_tensor_outlives_its_session_and_feeds_any_other(first, second):
    x = normal(2001)
    with Session(DOUBLE, STORAGE[first][0], **STORAGE[first][1]) as session:
        (kept,) = session.run(None, {"x": x}, keep_on_device=True)
        session.run(None, {"x": x + 1}, keep_on_device=True)
    assert (type(kept), kept.shape, kept.dtype) == (DeviceTensor, x.shape, x.dtype)
    with Session(DOUBLE, STORAGE[second][0], **STORAGE[second][1]) as session:
        np.testing.assert_array_equal(session.run(None, {"x": kept})[0], 4 * x)
    np.testing.assert_array_equal(kept.numpy(), 2 * x)


@pytest.mark.parametrize("backend", BACKENDS)
@pytest.mark.parametrize(
    "array",
    [
        np.array([-(2**31), 2**31 - 1, 2**24 + 1], np.int64),
        np.array([2**32 - 1], np.uint32),
        np.array([[True], [False]]),
        np.array([np.nan, -np.inf, 1e-42], np.float32),
        np.array(1.5, np.float16),
        np.zeros((2, 0), np.float32),
    ],
    ids=lambda array: f"{array.dtype}{list(array.shape)}",
)
def test_values_cross_paths_exactly(array, backend):
    with Session(SAME, backend) as session, Session(SAME, "fragment") as other:
        (kept,) = session.run(None, {"x": session.to_device(array)}, keep_on_device=True)
        assert_same(other.run(None, {"x": kept}, keep_on_device=True)[0].numpy(), array, 0, 0)


@pytest.mark.parametrize("backend", BACKENDS)
def test_recurrent_state_allocates_nothing_once_warm(backend, monkeypatch):
    with Session(DOUBLE, backend) as session:
        state = np.ones(50, np.float32)
        for step in range(30):
            if step == 3:
                warm = session.stats()
                monkeypatch.setattr(session._device, "allocate", lambda *_: pytest.fail("it allocated"))
            (state,) = session.run(None, {"x": state}, keep_on_device=True)
        assert session.stats() == warm
        assert np.asarray(state).tolist() == [2.0**30] * 50


def test_a_growing_cache_stays_on_the_device_and_dropped_tensors_are_released():
    model = parse("(float[N, 4] past, float[1, 4] new) => (float[M, 4] all) { all = Concat<axis = 0>(past, new) }")
    rows = normal(12, 4)
    with Session(model, "compute") as session:
        history = [rows[:0]]
        for row in rows:
            history += session.run(None, {"past": history[-1], "new": row[None]}, keep_on_device=True)
        np.testing.assert_array_equal(history[-1].numpy(), rows)
        history.clear()
        for _ in range(10):
            session.run(None, {"past": rows[:0], "new": rows[:1]})
        assert session._runtime.workspace.pool.bytes == 0


def test_constants_sequences_and_strings_as_outputs():
    model = parse(
        """(float[N] x, string[1] s) => (int64[1] n, seq(float[N]) both, string[1] t) {
            n = Shape(x)  both = SequenceConstruct(x, x)  t = Identity(s) }"""
    )
    with InferenceSession(model) as session:
        n, both, t = session.run(None, {"x": [1.0, 2.0], "s": ["a"]}, keep_on_device=True)
    assert (n.numpy().tolist(), [each.numpy().tolist() for each in both], t.tolist()) == ([2], [[1, 2]] * 2, ["a"])


def test_a_device_tensor_may_give_a_shape_or_an_index_out_of_range():
    model = parse("(float[4] x, int64[2] at) => (float[A, B] y, float[2] z) { y = Reshape(x, at)  z = Gather(x, at) }")
    with InferenceSession(model) as session:
        y, z = session.run(None, {"x": [5, 6, 7, 8], "at": session.to_device(np.array([2, 2]))})
        assert (y.tolist(), z.tolist()) == ([[5, 6], [7, 8]], [7, 7])
        with pytest.raises(InputError, match="out of range"):
            session.run(None, {"x": [5, 6, 7, 8], "at": session.to_device(np.array([1, 4]))}, keep_on_device=True)


def test_device_tensors_count_against_the_limit_and_stay_on_their_device():
    options = texelrt.SessionOptions(limits=texelrt.Limits(device_bytes=100_000))
    with InferenceSession(DOUBLE, options) as session:
        kept = session.to_device(normal(15_000))
        with pytest.raises(LimitError, match="device_bytes"):
            session.to_device(normal(15_000))
    with pytest.raises(TypeError, match="numpy"):
        pickle.dumps(kept)
    with application_context() as context, InferenceSession(DOUBLE, context=context) as session:
        with pytest.raises(InputError, match="'x' is on another device"):
            session.run(None, {"x": kept})
        np.testing.assert_array_equal(session.run(None, {"x": kept.numpy()})[0], 2 * normal(15_000))


def test_io_binding_as_onnxruntimes_clients_use_it():
    x = normal(6)
    with InferenceSession(DOUBLE) as session:
        binding = session.io_binding()
        binding.bind_ortvalue_input("x", OrtValue.ortvalue_from_numpy(x, "cuda", 0))
        binding.bind_output("y", "cuda")
        session.run_with_iobinding(binding)
        (y,) = binding.get_outputs()
        assert (y.shape(), y.data_type(), y.element_type(), y.device_name()) == ([6], "tensor(float)", 1, "cuda")
        assert isinstance(y._value, DeviceTensor)

        shared = np.zeros(6, np.float32)
        binding.bind_ortvalue_input("x", y)
        binding.bind_ortvalue_output("y", OrtValue.ortvalue_from_numpy(shared))
        session.run_with_iobinding(binding)
        assert_same([shared, *binding.copy_outputs_to_cpu()], [4 * x] * 2)

        y.update_inplace(x + 1)
        assert_same(session.run_with_ort_values(["y"], {"x": y})[0].numpy(), 2 * (x + 1))
        assert_same(session.run(None, {"x": y}), [2 * (x + 1)])

        binding.bind_cpu_input("x", x)
        binding.bind_ortvalue_output("y", OrtValue.ortvalue_from_shape_and_type([5], np.float32, "cuda"))
        with pytest.raises(InputError, match=r"'y' is float32 \[6\], and the OrtValue float32 \[5\]"):
            session.run_with_iobinding(binding)
        with pytest.raises(UnsupportedError, match="pointer"):
            binding.bind_input("x", "cuda", 0, np.float32, [6], 1234)


@pytest.mark.parametrize("backend", BACKENDS)
@pytest.mark.parametrize("dtype", [np.float16, ml_dtypes.bfloat16])
def test_a_16_bit_output_feeds_onward_as_it_reads(dtype, backend):
    x = np.array([300, 1.01, 1e-4, -3.3], dtype)
    with Session(graph_model([make_node("Mul", ["x", "x"], ["y"])], {"x": x}, ["y"]), backend) as session:
        (kept,) = session.run(None, {"x": x}, keep_on_device=True)
    with Session(graph_model([make_node("Cast", ["x"], ["y"], to=1)], {"x": x}, ["y"]), backend) as session:
        (onward,) = session.run(None, {"x": kept})
    with np.errstate(over="ignore"):
        expected = (x * x).astype(np.float32)
    np.testing.assert_array_equal(onward, expected)
    np.testing.assert_array_equal(kept.numpy().astype(np.float32), expected)
