"""`replace_onnxruntime`: what imports find after it, and after it is undone."""

import importlib.metadata
import importlib.util
import subprocess
import sys
import textwrap
from importlib import import_module
from types import ModuleType

import numpy as np
import onnx
import onnxruntime as real
import pytest
from harness import node_model, normal
from onnxruntime.capi import onnxruntime_pybind11_state as real_errors

import texelrt
from texelrt.cli.verify_values import Reference

GATHER = onnx.parser.parse_model(
    '<ir_version: 9, opset_import: ["": 18]> g (float[N, 2] x, int64[K] i) => (float[K, 2] y) { y = Gather(x, i) }'
).SerializeToString()
FEED = {"x": normal(2, 2), "i": np.array([1])}

# Hides the installed package from imports and from importlib.metadata.
UNINSTALL = """
import importlib.machinery, sys
class Without(importlib.machinery.PathFinder):
    @classmethod
    def find_spec(cls, name, path=None, target=None):
        return None if name == "onnxruntime" else super().find_spec(name, path, target)
    @staticmethod
    def find_distributions(*arguments):
        found = importlib.machinery.PathFinder.find_distributions(*arguments)
        return (each for each in found if each.name != "onnxruntime")
sys.meta_path[sys.meta_path.index(importlib.machinery.PathFinder)] = Without
"""


@pytest.fixture
def ours():
    with texelrt.replace_onnxruntime():
        yield import_module("onnxruntime")


def run_program(*parts, folder=None):
    program = "\n".join(map(textwrap.dedent, parts))
    process = subprocess.run([sys.executable, "-c", program], capture_output=True, text=True, cwd=folder)
    assert process.returncode == 0, process.stderr


def test_imports_give_texelrt_until_it_is_undone():
    before, finders = {name: x for name, x in sys.modules.items() if name.startswith("onnxruntime")}, [*sys.meta_path]
    replacement = texelrt.replace_onnxruntime()
    try:
        with texelrt.replace_onnxruntime():
            pass
        import onnxruntime.backend
        from onnxruntime.capi.onnxruntime_inference_collection import InferenceSession

        assert onnxruntime.InferenceSession is InferenceSession is texelrt.InferenceSession
        assert onnxruntime.backend.run is texelrt.backend.run
        assert (onnxruntime.__version__, texelrt.__version__) == (texelrt.get_version_string(), "0.1.0")
        assert importlib.util.find_spec("onnxruntime").submodule_search_locations == real.__path__
        assert real.InferenceSession is not texelrt.InferenceSession
        with pytest.raises(AttributeError, match=r"texelrt stands in.*ModelCompiler"):
            onnxruntime.ModelCompiler  # noqa: B018
    finally:
        replacement.undo()
    replacement.undo()
    assert {name: x for name, x in sys.modules.items() if name.startswith("onnxruntime")} == before
    assert sys.meta_path == finders


def test_a_package_that_came_too_early_is_named(monkeypatch, caplog):
    for name, value in {"by_module": real, "by_class.engine": real.InferenceSession, "innocent": np}.items():
        monkeypatch.setitem(sys.modules, name, ModuleType(name))
        sys.modules[name].held = value
    with caplog.at_level("WARNING", "texelrt"):
        texelrt.replace_onnxruntime().undo()
    assert "by_class, by_module" in caplog.text and "innocent" not in caplog.text


def terminated(runtime):
    options = runtime.RunOptions()
    options.terminate = True
    runtime.InferenceSession(GATHER).run(None, FEED, options)


@pytest.mark.parametrize(
    "mistake",
    [
        lambda runtime: runtime.InferenceSession(GATHER).run(None, {"x": FEED["x"]}),
        lambda runtime: runtime.InferenceSession(GATHER).run(None, FEED | {"z": FEED["x"]}),
        lambda runtime: runtime.InferenceSession(GATHER).run(None, FEED | {"x": np.ones((2, 2))}),
        lambda runtime: runtime.InferenceSession(GATHER).run(None, FEED | {"x": normal(2, 3)}),
        lambda runtime: runtime.InferenceSession(GATHER).run(None, FEED | {"i": np.array([7])}),
        lambda runtime: runtime.InferenceSession(GATHER).run(["z"], FEED),
        lambda runtime: runtime.InferenceSession("no such file.onnx"),
        lambda runtime: runtime.InferenceSession(b"not a model"),
        lambda runtime: runtime.InferenceSession(node_model("Op", [normal(1)], domain="x")[0].SerializeToString()),
        lambda runtime: runtime.InferenceSession(node_model("Relu", [normal(1)], odd=1)[0].SerializeToString()),
        terminated,
    ],
)
def test_a_mistake_is_caught_by_the_name_that_onnxruntime_raises(mistake):
    with pytest.raises((ValueError, *(x for x in vars(real_errors).values() if is_error(x)))) as theirs:
        mistake(real)
    with texelrt.replace_onnxruntime():
        import onnxruntime.capi.onnxruntime_pybind11_state as errors

        expected = ValueError if theirs.type is ValueError else getattr(errors, theirs.type.__name__)
        with pytest.raises(expected) as caught:
            mistake(import_module("onnxruntime"))
    assert isinstance(caught.value, texelrt.TexelError)


def is_error(value):
    return isinstance(value, type) and issubclass(value, Exception)


def test_a_missing_file_is_not_taken_for_a_damaged_one(ours):
    with pytest.raises(texelrt.ModelError) as caught:
        ours.InferenceSession("no such file.onnx")
    assert not isinstance(caught.value, ours.capi.onnxruntime_pybind11_state.InvalidProtobuf)


def test_verify_still_compares_with_the_real_one(ours, tmp_path):
    (tmp_path / "model.onnx").write_bytes(GATHER)
    assert Reference(str(tmp_path / "model.onnx"))._runtime is real
    assert sys.modules["onnxruntime"] is ours


def test_the_installed_tools_work_and_the_real_runtime_is_loaded_only_when_needed(tmp_path):
    model, feeds = node_model("MatMul", [normal(3, 32), normal(32, 4)], constant=[1])
    model.graph.output[0].CopyFrom(onnx.helper.make_tensor_value_info("out0", 1, [3, 4]))
    onnx.save(model, tmp_path / "model.onnx")
    np.savez(tmp_path / "arrays.npz", x=feeds["in0"], y=feeds["in0"] @ normal(32, 4))
    program = """
        import sys, numpy as np, texelrt
        from texelrt.cli.verify_values import Reference
        from texelrt.standin.installed import set_aside
        replacement, arrays = texelrt.replace_onnxruntime(), np.load("arrays.npz")
        import onnxruntime, onnxruntime.transformers
        from onnxruntime import quantization

        class Reader(quantization.CalibrationDataReader):
            feeds = iter([{"in0": arrays["x"]}])
            def get_next(self):
                return next(self.feeds, None)

        quantization.quantize_static("model.onnx", "int8.onnx", Reader())
        (y,) = onnxruntime.InferenceSession("int8.onnx").run(None, {"in0": arrays["x"]})
        assert 0 < abs(y - arrays["y"]).max() < 0.3 and not set_aside

        from onnxruntime.capi._pybind_state import quantize_matmul_4bits
        theirs = Reference("model.onnx")._runtime
        assert quantize_matmul_4bits is theirs.capi._pybind_state.quantize_matmul_4bits
        assert theirs.InferenceSession("model.onnx").get_providers() == ["CPUExecutionProvider"]
        assert sys.modules["onnxruntime"] is onnxruntime

        replacement.undo()
        import onnxruntime.quantization.calibrate
        assert onnxruntime is theirs is onnxruntime.quantization.calibrate.onnxruntime
    """
    run_program(program, folder=tmp_path)


def test_without_onnxruntime_installed():
    program = """
        import importlib.metadata, importlib.util, pytest, texelrt
        from texelrt.cli.verify_values import Reference
        assert importlib.util.find_spec("onnxruntime") is None
        with texelrt.replace_onnxruntime():
            from onnxruntime.capi.onnxruntime_pybind11_state import InvalidArgument
            from onnxruntime.capi import _pybind_state
            import onnxruntime
            assert InvalidArgument is texelrt.InputError and _pybind_state.get_device() == "GPU"
            assert importlib.util.find_spec("onnxruntime")
            assert importlib.metadata.version("onnxruntime") == onnxruntime.__version__
            assert not hasattr(_pybind_state, "quantize_matmul_4bits")
            pytest.raises(ImportError, importlib.import_module, "onnxruntime.quantization")
            pytest.raises(texelrt.TexelError, Reference, "model.onnx").match("pip install onnxruntime")
        pytest.raises(ImportError, importlib.import_module, "onnxruntime")
        pytest.raises(importlib.metadata.PackageNotFoundError, importlib.metadata.version, "onnxruntime")
    """
    run_program(UNINSTALL, program)


def test_texelrt_itself_in_sys_modules_still_serves(tmp_path):
    (tmp_path / "model.onnx").write_bytes(GATHER)
    program = """
        import sys, texelrt
        sys.modules["onnxruntime"] = texelrt
        from onnxruntime import InferenceSession
        from texelrt.cli.verify_values import Reference
        assert InferenceSession(path_or_bytes="model.onnx").get_providers() == ["TexelExecutionProvider"]
        assert Reference("model.onnx")._runtime.get_device() == "CPU"
        with texelrt.replace_onnxruntime():
            import onnxruntime.capi
            assert Reference("model.onnx")._runtime.get_device() == "CPU"
        assert sys.modules["onnxruntime"] is texelrt
    """
    run_program(program, folder=tmp_path)
