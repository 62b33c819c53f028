"""Sessions that travel to other processes."""

import os
import pickle
import subprocess
import sys
from pathlib import Path

import onnx
import pytest
from gl_application import application_context
from serving import check_run, dense_model, in_new_process

import texelrt

EXAMPLE = Path(__file__).parents[3] / "examples" / "dask_scoring.py"


def test_a_path_travels_as_a_path_whatever_the_worker_s_folder(tmp_path, monkeypatch):
    model = dense_model()
    model.doc_string = "x" * 10**5
    onnx.save(model, tmp_path / "dense.onnx", save_as_external_data=True, size_threshold=0)
    monkeypatch.chdir(tmp_path)
    session = texelrt.InferenceSession("dense.onnx")
    monkeypatch.chdir(tmp_path.parent)
    pickled = pickle.dumps(session)
    assert len(pickled) < 2000
    check_run(pickle.loads(pickled))
    (tmp_path / "dense.onnx").unlink()
    with pytest.raises(texelrt.ModelError, match=r"dense\.onnx"):
        pickle.loads(pickled)


@pytest.mark.parametrize("model", [dense_model(), dense_model().SerializeToString()], ids=["proto", "bytes"])
def test_any_other_model_travels_whole_with_its_settings(model):
    options = texelrt.SessionOptions(limits=texelrt.Limits(device_bytes=10**5))
    with texelrt.InferenceSession(model, options, backend="compute", precision="fp16", device=0) as session:
        pickled = pickle.dumps(session)
    copy = pickle.loads(pickle.dumps(pickle.loads(pickled)))
    assert (copy.backend, copy.get_session_options(), copy.device.index) == ("compute", options, 0)
    assert copy._runtime.compiler.target.half
    assert copy.get_inputs() == session.get_inputs()


def test_the_worker_s_environment_fills_in_what_the_session_left_open():
    with texelrt.InferenceSession(dense_model()) as session:
        check_run(session)
        pickled = pickle.dumps(session)
    code = f"import pickle; s = pickle.loads({pickled!r}); check_run(s); print(s.backend, s.device.index)"
    last = len(texelrt.devices()) - 1
    assert in_new_process(code, TEXELRT_BACKEND="compute", TEXELRT_DEVICE=str(last)) == f"compute {last}\n"


@pytest.mark.parametrize("value", ["99", "-1", "cuda:0"])
def test_a_wrong_texelrt_device_is_named_and_the_argument_wins(monkeypatch, value):
    monkeypatch.setenv("TEXELRT_DEVICE", value)
    with pytest.raises(texelrt.InputError, match="TEXELRT_DEVICE"):
        texelrt.InferenceSession(dense_model())
    assert texelrt.InferenceSession(dense_model(), device=0).device.index == 0


def test_what_cannot_travel_says_so():
    with application_context() as context:
        session = texelrt.InferenceSession(dense_model(), context=context)
        with session, pytest.raises(TypeError, match="application's context"):
            pickle.dumps(session)
    with pytest.raises(texelrt.InputError, match="closed"):
        pickle.dumps(session)


_ONLY_LOOPBACK = """
import os, sys
def refuse(event, arguments):
    if event in ("socket.bind", "socket.connect") and type(arguments[1]) is tuple and arguments[1][0] != "127.0.0.1":
        os.write(2, f"not loopback: {event} {arguments[1]}\\n".encode())
        raise PermissionError(arguments[1])
sys.addaudithook(refuse)
"""


def test_the_dask_example_scores_on_a_cluster_that_stays_on_loopback(tmp_path):
    pytest.importorskip("distributed")
    (tmp_path / "sitecustomize.py").write_text(_ONLY_LOOPBACK)
    environment = {**os.environ, "PYTHONPATH": str(tmp_path), "DASK_TEMPORARY_DIRECTORY": str(tmp_path)}
    result = subprocess.run([sys.executable, EXAMPLE], env=environment, capture_output=True, text=True, timeout=300)
    assert (result.returncode, result.stdout) == (0, "10 of 10 correct\n"), result.stderr
    assert "not loopback" not in result.stderr
