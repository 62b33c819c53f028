import logging
import pickle

import onnx
import onnxruntime
import pytest

from texelrt.api import options
from texelrt.glsl.errors import InputError, UnsupportedError
from texelrt.limits import Limits
from texelrt.loading.loader import load_model


@pytest.mark.parametrize("name", ["SessionOptions", "RunOptions"])
def test_every_setting_of_onnxruntime_exists_with_its_default(name):
    theirs, ours = getattr(onnxruntime, name)(), getattr(options, name)()
    settings = {key: getattr(theirs, key) for key in dir(theirs) if not key.startswith("_")}
    expected = {key: getattr(value, "value", value) for key, value in settings.items() if not callable(value)}
    assert {key: getattr(ours, key) for key in expected} == expected


def test_session_options_pickle_with_their_limits_and_entries():
    settings = options.SessionOptions(limits=Limits(depth=3))
    settings.add_session_config_entry("key", "value")
    copy = pickle.loads(pickle.dumps(settings))
    assert (copy.limits.depth, copy.get_session_config_entry("key")) == (3, "value")
    with pytest.raises(RuntimeError, match="other"):
        copy.get_session_config_entry("other")


def test_misspelt_settings_and_those_that_change_results_are_refused():
    with pytest.raises(AttributeError):
        options.RunOptions().terminated = True
    with pytest.raises(UnsupportedError, match="'w'"):
        options.SessionOptions().add_initializer("w", None)


def test_node_args_match_onnxruntime():
    model = onnx.parser.parse_model("""
        <ir_version: 9, opset_import: ["" : 18]>
        g (float[N, 3, ?] x, int64[] unranked, bool scalar, seq(float[2]) items, optional(float16[2]) maybe)
            => (float[N, 3, ?] y) { y = Relu(x) }""")
    theirs = onnxruntime.InferenceSession(model.SerializeToString()).get_inputs()
    ours = map(options.NodeArg.from_value_info, load_model(model, Limits()).graph.inputs)
    assert [str(arg) for arg in ours] == [str(arg) for arg in theirs]


def test_clients_find_the_cpu_provider_that_they_ask_for():
    assert options.get_available_providers() == ["TexelExecutionProvider", "CPUExecutionProvider"]


def test_severity_sets_the_logger_level(caplog):
    with caplog.at_level(logging.INFO, "texelrt"):
        options.set_default_logger_severity(3)
        assert logging.getLogger("texelrt").level == logging.ERROR
    with pytest.raises(InputError, match="severity"):
        options.set_default_logger_severity(5)
