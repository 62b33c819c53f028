"""What release 0.1.0 promised still holds: its names, parameters and flags, and what its users pickled.

The files in release/ were written by support/public_api.py and support/public_values.py, on that release's code.
"""

import argparse
import json
import pickle
import subprocess
import sys
from pathlib import Path

import numpy as np
import onnx
import public_values
import pytest
from public_api import broken_promises, command_entries, listing, python_entries

import texelrt

RELEASE = Path(__file__).parent / "release"


def test_the_released_api_is_kept():
    released = json.loads((RELEASE / "api.json").read_text("utf-8"))
    del released["texelrt.IOBinding.bind_input"]  # it took any arguments, and refused every call
    assert broken_promises(released, listing()) == []


@pytest.mark.parametrize(
    ("changed", "breaks"),
    [
        (lambda a, b=1, d=3, *, c=2, e=4, **more: None, False),
        (lambda a=None, b=1, *, c=2: None, False),
        (lambda a, b, *, c=2: None, True),
        (lambda a, *, c=2: None, True),
        (lambda a, d=3, b=1, *, c=2: None, True),
        (lambda a, renamed=1, *, c=2: None, True),
        (lambda a, b=0, *, c=2: None, True),
        (lambda a, *, b=1, c=2: None, True),
        (lambda a, b=1, *, c=2, required: None, True),
    ],
)
def test_only_optional_parameters_may_be_added(changed, breaks):
    released = dict(python_entries("f", lambda a, b=1, *, c=2: None))
    assert bool(broken_promises(released, dict(python_entries("f", changed)))) == breaks


def test_a_lost_flag_and_a_newly_required_one_are_noticed():
    def command(*flags, required=False):
        parser = argparse.ArgumentParser()
        for flag in flags:
            parser.add_argument(flag, required=required and flag == flags[-1])
        return dict(command_entries("tool", parser))

    released = command("--old")
    assert not broken_promises(released, command("--old", "--new"))
    assert broken_promises(released, command("--new"))
    assert broken_promises(released, command("--old", "--new", required=True))


def unpickled(name):
    return pickle.loads((RELEASE / f"{name}.pickle").read_bytes())


def test_released_pickles_of_plain_values_load():
    assert unpickled("plain_values") == public_values.plain_values()
    error = unpickled("error")
    assert (type(error), str(error)) == (texelrt.InputError, "a message")


@pytest.mark.parametrize("name", ["session_from_bytes", "session_from_path"])
def test_a_released_pickle_of_a_session_runs(name, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    onnx.save(public_values.MODEL, public_values.MODEL_FILE)
    with unpickled(name) as session:
        assert session.backend == "compute"
        assert session.get_session_options() == public_values.plain_values()["SessionOptions"]
        (y,) = session.run(None, {"x": np.eye(2, dtype=np.float32), "flag": np.array(True)})
    assert y.tolist() == [[1, -1], [3, 4]]


def test_a_released_pickle_of_a_binding_runs():
    session, binding = unpickled("binding")
    with session:
        session.run_with_iobinding(binding)
    assert binding.copy_outputs_to_cpu()[0].tolist() == [[-4, -2]]


def test_a_released_pickle_of_a_denoiser_runs():
    with unpickled("denoiser") as released, public_values.denoiser() as fresh:
        expected = fresh.run(public_values.PICTURE)
        np.testing.assert_allclose(released.run(public_values.PICTURE), expected, rtol=1e-4)
    assert expected.std() > 0


@pytest.mark.parametrize(("module", "name"), [("texelrt.session", "Stats"), ("texelrt.device.device", "DeviceInfo")])
def test_a_pickle_may_be_the_first_to_import_texelrt(module, name):
    reference = f"c{module}\n{name}\n.".encode()
    code = f"import pickle; found = pickle.loads({reference!r}); import texelrt; assert found is texelrt.{name}"
    subprocess.run([sys.executable, "-c", code], check=True)


def test_importing_texelrt_loads_no_dependency():
    code = "import sys, texelrt; assert not {'numpy', 'onnx', 'moderngl'} & sys.modules.keys()"
    subprocess.run([sys.executable, "-c", code], check=True)
