"""The graphs in cases/, one for each kind of fault that GPU runtimes are known for."""

import numpy as np
import pytest
from case_files import CASES, load, parsed, precision_of
from harness import BACKENDS, PATHS, Session, assert_same, assert_valid_webgl2, check_model, graph_model, reference
from onnx import helper, numpy_helper

EXACT = {7, 9, 12, 13, 17, 19, 22, 23, 24, 25, 31, 50, 63}
TOLERANCES = {28: (1e-3, 0), 30: (1e-6, 0), 49: (1e-6, 0), 62: (1e-6, 0), 64: (1e-2, 0), 65: (1e-2, 0)}
TOLERANCES |= dict.fromkeys(EXACT, (0, 0))
HOST_NODES = {46: ["ZipMap node 'odds'"], 47: ["CategoryMapper node 'i'"]}
NEED_DOUBLES = {49}
RUN_TIME_INPUTS = {31: "i"}  # otherwise the first input


def with_initializers(model, runs, kept):
    """Every input but `kept` becomes an initializer, with its value in the first run."""
    inputs = model.graph.input
    for info in [info for info in inputs if info.name != kept]:
        model.graph.initializer.append(numpy_helper.from_array(runs[0][info.name], info.name))
        inputs.remove(info)
    return model, [{kept: feeds[kept]} for feeds in runs]


def outputs_of(model, feeds, backend, **settings):
    with Session(model, backend, **settings) as session:
        return session.run(None, feeds)


def variants():
    for number, path in CASES.items():
        yield pytest.param(number, False, id=path.stem)
        if len(parsed(number).graph.input) > 1:
            yield pytest.param(number, True, id=f"{path.stem}-initializers")


@pytest.mark.parametrize(("number", "initializers"), list(variants()))
def test_matches_onnxruntime(number, initializers):
    model, runs = load(number)
    if initializers:
        model, runs = with_initializers(model, runs, RUN_TIME_INPUTS.get(number, model.graph.input[0].name))
    expected = [reference(model, feeds) for feeds in runs]
    for backend, limits in [PATHS["compute"]] if number in NEED_DOUBLES else PATHS.values():
        with Session(model, backend, precision=precision_of(number), **limits) as session:
            for feeds, outputs in zip(runs, expected):
                assert_same(session.run(None, feeds), outputs, *TOLERANCES.get(number, ()))
            assert session.stats().host_nodes == HOST_NODES.get(number, [])
            assert_valid_webgl2(session)


@pytest.mark.parametrize("backend", BACKENDS)
@pytest.mark.parametrize(
    ("number", "edit", "pick", "expected"),
    [
        (6, (), lambda a, m: a[0, 0, -1, -1], 1 / 4),
        (11, (), lambda y: y, 1 / 12),
        (11, ('"": 12', '"": 13'), lambda y: y, 1 / 3),
        (15, (), lambda y, z: [y[[0, 1, -2, -1]], z[[0, 1, -2, -1]]], [[-1, -1, 1, 1], [0, 0, 50, 2000]]),
        (16, (), lambda y: y, [9, -8, 1, -0.5, np.nan, 0]),
        (17, (), lambda n, y: [n, y], [[0, 0, 1, 0, 0], [2, np.inf, 0, -np.inf, 0]]),
        (18, (), lambda y, r, q: [y.min(), y.max(), r, q], [0.25, 0.25, 11.25, 45]),
    ],
)
def test_gives_the_values_that_the_case_states(number, edit, pick, expected, backend):
    model, runs = load(number, *edit)
    np.testing.assert_allclose(pick(*outputs_of(model, runs[0], backend)), expected, rtol=1e-6, atol=1e-30)


@pytest.mark.parametrize("dilation", [2, 3])
def test_depthwise_conv_at_other_dilations(dilation):
    old = "dilations=[4,4], pads=[4,4,4,4]"
    model, runs = load(2, old, old.replace("4", str(dilation)))
    check_model(model, runs[0])


@pytest.mark.parametrize("value", [1e-30, 1.1754944e-38, 0.1, 16777217.0, 3.4028235e38, np.inf, -np.inf])
def test_a_float_constant_reaches_the_shader_bit_for_bit(value):
    model, runs = load(17)
    model.graph.initializer[0].CopyFrom(numpy_helper.from_array(np.array(value, np.float32), "z"))
    check_model(model, runs[0], rtol=0, atol=0, paths=BACKENDS)


@pytest.mark.parametrize("slots", [16, 32])
def test_one_input_more_than_there_are_slots(slots):
    feeds = {f"x{at}": np.full((1, 1 + at % 3, 3), at, np.float32) for at in range(slots + 1)}
    model = graph_model([helper.make_node("Concat", feeds, ["y"], axis=1)], feeds, ["y"])
    for backend in BACKENDS:
        with Session(model, backend) as session:
            offered = session._runtime.compiler.target
        limits = {"samplers": min(slots, offered.samplers), "storage_buffers": min(slots, offered.storage_buffers)}
        assert_same(outputs_of(model, feeds, backend, **limits), reference(model, feeds), 0, 0)


def test_textures_of_4096():
    model, runs = load(24)
    check_model(model, runs[0], rtol=0, atol=0, paths=["fragment"], texture_size=4096)


@pytest.mark.parametrize("backend", BACKENDS)
def test_normalisation_does_not_overflow_with_half_precision_storage(backend):
    model, runs = load(28, "float16", "float")
    (y,) = outputs_of(model, runs[0], backend, precision="fp16")
    np.testing.assert_allclose(y, np.sign(runs[0]["x"]), rtol=1e-3)
