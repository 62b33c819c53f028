"""What onnxruntime's clients ask of a session besides `run`, with onnxruntime itself as the judge where it can be."""

import gc
import json
import pickle
import queue
from pathlib import Path

import ml_dtypes
import numpy as np
import onnx
import onnxruntime
import pytest
from harness import BACKENDS, assert_same, node_model, normal

import texelrt
import texelrt.backend
from texelrt import InputError, OrtValue, UnsupportedError


def parsed(graph):
    return onnx.parser.parse_model(f'<ir_version: 9, opset_import: ["": 18]> g {graph}').SerializeToString()


DOUBLE = parsed("(float[N] x) => (float[N] y) { y = Add(x, x) }")
X = normal(6)
both = pytest.mark.parametrize("runtime", [onnxruntime, texelrt], ids=lambda runtime: runtime.__name__)


@both
def test_the_constructors_keywords_and_the_attributes_that_clients_read(runtime, tmp_path):
    path = tmp_path / "model.onnx"
    path.write_bytes(DOUBLE)
    asked = [("CPUExecutionProvider", {})]
    session = runtime.InferenceSession(path_or_bytes=path, providers=asked, disabled_optimizers=["A"], unheard_of=1)
    assert_same(session.run(None, {"x": X, "unused": None}), [2 * X])
    assert (session._model_path, runtime.InferenceSession(DOUBLE)._model_path) == (str(path), None)
    assert session._providers == session.get_providers()
    assert session._provider_options == {name: {} for name in session._providers}
    assert [each.name for each in (*session._inputs_meta, *session._outputs_meta)] == ["x", "y"]
    assert (session._model_meta.graph_name, session._sess_options.enable_profiling) == ("g", False)
    assert (session.end_profiling(), session.get_profiling_start_time_ns()) == ("", 0)
    assert runtime.get_build_info().startswith("ORT Build Info: ")


@both
def test_a_client_keeps_attributes_of_its_own_on_a_session(runtime):
    class Wrapper(runtime.InferenceSession):
        def __init__(self):
            self.device = "cpu"
            super().__init__(DOUBLE)
            self.backend = "onnx"

    session = Wrapper()
    assert_same(session.run(None, {"x": X}), [2 * X])
    assert (session.device, session.backend) == ("cpu", "onnx")


@both
@pytest.mark.parametrize(
    ("opset", "body"),
    [
        (18, "{ k = Constant<value_float = 2.0, folded_by_a_tool = 1>() y = Mul(x, k) }"),
        (11, "{ k = Constant<value_floats = [2.0]>() y = Mul(x, k) }"),
        (18, "<float k = {3}, float k = {2}> { y = Mul(x, k) }"),
        (18, "{ a = MemcpyFromHost(x) b = Add(a, a) y = MemcpyToHost(b) }"),
    ],
    ids=["a note on a Constant", "a later form of Constant", "a repeated initializer", "copies to a provider"],
)
def test_what_tools_write_beyond_the_specification(runtime, opset, body):
    text = f'<ir_version: 9, opset_import: ["": {opset}]> g (float[N] x) => (float[N] y) {body}'
    session = runtime.InferenceSession(onnx.parser.parse_model(text).SerializeToString())
    assert_same(session.run(None, {"x": X}), [2 * X])


def test_the_cpus_provider_is_listed_only_for_onnxruntimes_clients():
    def listed():
        return texelrt.InferenceSession(DOUBLE, providers=["CPUExecutionProvider"]).get_providers()

    assert listed() == ["TexelExecutionProvider"]
    with texelrt.replace_onnxruntime():
        assert listed() == ["TexelExecutionProvider", "CPUExecutionProvider"]


def test_a_value_takes_a_bare_size_and_a_numpy_scalar():
    assert texelrt.OrtValue.ortvalue_from_shape_and_type(3, np.float32).shape() == [3]
    assert texelrt.OrtValue(np.float32(3)).numpy() == 3


def test_a_session_takes_one_model_and_warns_of_a_misspelt_keyword(caplog):
    for arguments in ({}, {"model": DOUBLE, "path_or_bytes": DOUBLE}):
        with pytest.raises(InputError, match="one model"):
            texelrt.InferenceSession(**arguments)
    with caplog.at_level("WARNING", "texelrt"):
        texelrt.InferenceSession(DOUBLE, precison="fp16", enable_fallback=0)
    assert "'precison' has no effect" in caplog.text and "fallback" not in caplog.text


@both
def test_run_async_reports_results_and_errors(runtime):
    options, calls = runtime.SessionOptions(), queue.Queue()
    options.intra_op_num_threads = 2  # onnxruntime's needs a pool
    session = runtime.InferenceSession(DOUBLE, options)
    feeds = [{"x": X + number} for number in range(8)] + [{"x": X.astype(np.float64)}]
    for number, feed in enumerate(feeds):
        session.run_async(None, feed, lambda *arguments: calls.put(arguments), number)
    found = {number: (outputs, error) for outputs, number, error in (calls.get(timeout=60) for _ in feeds)}
    for number in range(8):
        assert_same(found[number][0], [2 * (X + number)])
        assert found[number][1] == ""
    assert found[8][0] == [] and "float" in found[8][1]
    with pytest.raises(ValueError, match="'x'"):
        session.run_async(None, {}, print, None)


def test_run_async_outlives_the_last_reference_to_its_session():
    calls = queue.Queue()
    texelrt.InferenceSession(DOUBLE).run_async(["y"], {"x": X}, lambda outputs, *_: calls.put(outputs), None)
    gc.collect()
    assert_same(calls.get(timeout=60), [2 * X])


@both
def test_pointers_to_the_hosts_memory_are_read_and_written_on_each_run(runtime):
    session, x, y = runtime.InferenceSession(DOUBLE), X.copy(), np.zeros(6, np.float32)
    binding, value = runtime.IOBinding(session), runtime.OrtValue.ortvalue_from_numpy(x)
    assert (value.data_ptr(), value.tensor_size_in_bytes()) == (x.ctypes.data, 24)
    binding.bind_input(name="x", device_type="cpu", device_id=0, element_type=1, shape=[6], buffer_ptr=value.data_ptr())
    binding.bind_output("y", "cpu", 0, np.float32, (6,), y.ctypes.data)
    for _ in range(2):
        x += 1
        session.run_with_iobinding(binding)
        assert_same([y, *binding.copy_outputs_to_cpu()], [2 * x] * 2)
    assert binding.get_outputs()[0].data_ptr() == y.ctypes.data


def test_the_pointer_of_a_value_on_the_gpu_binds_that_value():
    session = texelrt.InferenceSession(DOUBLE)
    x, y = OrtValue.ortvalue_from_numpy(X, "cuda"), session.create_ortvalue_from_shape_and_type([6], np.float32, "cuda")
    binding = session.io_binding()
    binding.bind_input("x", x.device_name(), 0, np.float32, x.shape(), x.data_ptr())
    binding.bind_output("y", y.device_name(), 0, np.float32, y.shape(), y.data_ptr())
    x.update_inplace(OrtValue.ortvalue_from_numpy(X + 1))
    session.run_with_iobinding(binding)
    assert isinstance(y._value, texelrt.DeviceTensor)
    assert_same(y.numpy(), 2 * (X + 1))
    with pytest.raises(InputError, match=r"float32 \[7\], and the OrtValue float32 \[6\]"):
        binding.bind_input("x", "cuda", 0, np.float32, [7], x.data_ptr())
    stale = OrtValue.ortvalue_from_numpy(X, "cuda").data_ptr()
    with pytest.raises(InputError, match="still exists"):
        binding.bind_input("x", "cpu", 0, np.float32, [6], stale)


@pytest.mark.parametrize(
    ("element_type", "shape", "pointer", "error", "message"),
    [
        (np.float32, [6], 0, InputError, "at the pointer 0"),
        (np.float32, [2**40, 2**40], X.ctypes.data, InputError, "cannot be float32"),
        (np.float32, [-1], X.ctypes.data, InputError, "list of sizes"),
        (np.float32, [6], X, InputError, "must be an integer"),
        (None, [6], X.ctypes.data, InputError, "needs an element_type"),
        (object, [3], X.ctypes.data, UnsupportedError, "raw memory"),
        (onnx.TensorProto.INT4, [48], X.ctypes.data, UnsupportedError, "raw memory"),
    ],
    ids=["null", "huge", "negative", "array", "untyped", "strings", "packed"],
)
def test_a_pointer_that_cannot_be_right_is_refused(element_type, shape, pointer, error, message):
    with pytest.raises(error, match=message):
        texelrt.InferenceSession(DOUBLE).io_binding().bind_output("y", "cpu", 0, element_type, shape, pointer)


def test_a_buffer_of_the_wrong_size_is_left_as_it_is():
    session, y = texelrt.InferenceSession(DOUBLE), np.zeros(6, np.float32)
    binding = session.io_binding()
    binding.bind_cpu_input("x", X)
    binding.bind_output("y", "cpu", 0, np.float32, [5], y.ctypes.data)
    with pytest.raises(InputError, match=r"'y' is float32 \[6\]"):
        session.run_with_iobinding(binding)
    assert not y.any()


@both
def test_values_cross_by_dlpack_by_copy_and_as_sequences(runtime):
    x = X.copy()
    value = runtime.OrtValue.from_dlpack(x)
    assert value.data_ptr() == x.ctypes.data and value.__dlpack_device__() == (1, 0)
    bits = runtime.OrtValue.ortvalue_from_numpy_with_onnx_type(X.astype(ml_dtypes.bfloat16).view(np.uint16), 16)
    assert (bits.data_type(), bits.element_type(), bits.is_sparse_tensor()) == ("tensor(bfloat16)", 16, False)
    session = runtime.InferenceSession(parsed("(float[6] x) => (seq(float[6]) y) { y = SequenceConstruct(x, x) }"))
    (sequence,) = session.run_with_ort_values(None, {"x": value})
    assert (sequence.is_tensor(), sequence.is_tensor_sequence()) == (False, True)
    devices = [runtime.OrtDevice.make(*place) for place in (("cpu", 0), ("cuda", 1))]
    assert [(each.device_type(), each.device_id()) for each in devices] == [(0, 0), (1, 1)]


def test_dlpack_and_copy_tensors_give_the_elements():
    target = OrtValue.ortvalue_from_shape_and_type([6], np.float32)
    texelrt.copy_tensors([OrtValue.ortvalue_from_numpy(X, "cuda")], [target])
    assert_same(np.from_dlpack(target), X)


@pytest.mark.parametrize("backend", BACKENDS)
def test_a_profile_holds_each_run_and_pass_as_onnxruntimes_does(backend, tmp_path):
    def profile(runtime, **settings):
        options = runtime.SessionOptions()
        options.enable_profiling, options.profile_file_prefix = True, str(tmp_path / runtime.__name__)
        session = runtime.InferenceSession(DOUBLE, options, **settings)
        for _ in range(2):
            assert_same(session.run(None, {"x": X}), [2 * X])
        path = session.end_profiling()
        session.run(None, {"x": X})
        assert path.startswith(options.profile_file_prefix) and session.end_profiling() == ""
        assert session.get_profiling_start_time_ns() > 0
        return json.loads(Path(path).read_text())

    def outline(events):
        kept = [x for x in events if x["cat"] == "Node" or x["name"] in ("session_initialization", "model_run")]
        return [(x["cat"], x["args"].get("op_name"), x["name"].rpartition("_")[2], x["ph"], sorted(x)) for x in kept]

    events = profile(texelrt, backend=backend)
    assert outline(events) == outline(profile(onnxruntime))
    for step, run in (events[1:3], events[3:5]):
        assert run["ts"] <= step["ts"] + 1 and step["ts"] + step["dur"] <= run["ts"] + run["dur"] + 2


def test_profiles_that_are_not_ended_are_written_each_to_its_own_file(tmp_path, caplog):
    options = texelrt.SessionOptions(enable_profiling=True, profile_file_prefix=str(tmp_path / "p"))
    closed, dropped = (texelrt.InferenceSession(DOUBLE, options) for _ in range(2))
    closed.close()
    del dropped
    gc.collect()
    assert [len(json.loads(path.read_text())) for path in tmp_path.iterdir()] == [1, 1]
    options.profile_file_prefix = str(tmp_path / "absent" / "p")
    with caplog.at_level("WARNING", "texelrt"):
        assert texelrt.InferenceSession(DOUBLE, options).end_profiling() == ""
    assert "cannot be written" in caplog.text


def test_a_seed_repeats_the_runs_of_later_sessions(monkeypatch):
    monkeypatch.setattr("texelrt.api.options.random_seed", None)
    model = parsed("(float[6] x) => (float[6] y) { y = RandomUniformLike(x) }")

    def draws(seed):
        texelrt.set_seed(seed)
        session = texelrt.InferenceSession(model)
        return [session.run(None, {"x": X})[0].tolist() for _ in range(2)]

    first = draws(3)
    assert first == draws(3) and first[0] != first[1]
    assert first != draws(4) and first != draws(3 + 2**32)


def test_the_optimized_model_is_saved_with_its_weights(tmp_path, caplog):
    model, feeds = node_model("Add", [X, X], constant=[1])
    (tmp_path / "elsewhere").mkdir()
    onnx.save(model, tmp_path / "model.onnx", save_as_external_data=True, location="weights", size_threshold=0)
    saved = tmp_path / "elsewhere" / "saved.onnx"
    session = texelrt.InferenceSession(tmp_path / "model.onnx", texelrt.SessionOptions(optimized_model_filepath=saved))
    assert_same(onnxruntime.InferenceSession(saved).run(None, feeds), [2 * X])
    assert pickle.loads(pickle.dumps(session))._model_path == str(tmp_path / "model.onnx")
    with caplog.at_level("WARNING", "texelrt"):
        texelrt.InferenceSession(DOUBLE, texelrt.SessionOptions(optimized_model_filepath=str(tmp_path / "a.ort")))
    assert "only onnxruntime writes" in caplog.text and not (tmp_path / "a.ort").exists()


def test_backend_run_takes_what_onnxruntimes_does(tmp_path):
    (tmp_path / "model.onnx").write_bytes(DOUBLE)
    session = texelrt.InferenceSession(DOUBLE)
    prepared = texelrt.backend.prepare(session, None)
    for model in (onnx.load_from_string(DOUBLE), DOUBLE, str(tmp_path / "model.onnx"), session, prepared, session):
        outputs = texelrt.backend.run(model, X, texelrt.get_device())
        assert type(outputs) is list
        assert_same(outputs, [2 * X])
