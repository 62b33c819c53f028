"""Older OpenGL under Mesa's version overrides, the list of devices, and no driver at all."""

import json

import pytest
from serving import in_new_process

pytestmark = pytest.mark.usefixtures("on_mesa")

_USE_EVERYTHING = """
import json, pytest
from texelrt.device.opengl.programs import in_dialect
from texelrt.device.opengl.staging import can_map
from texelrt.glsl.codegen.shader import FRAGMENT_VERSION
from texelrt.models import fashion
images, labels = fashion.samples()
(info,) = texelrt.devices()
for backend in ["fragment", "compute"][: 1 + info.compute]:
    session = texelrt.InferenceSession(dense_model(), backend=backend)
    check_run(session, rows=3), check_run(session, rows=40, seed=1)
    (y,) = session.run(None, {"x": session.to_device(batch(3))}, keep_on_device=True)
    assert_right(y.numpy(), batch(3))
    network = texelrt.InferenceSession(fashion.cnn_bytes(), backend=backend)
    assert (network.run(None, {network.get_inputs()[0].name: images})[0].argmax(1) == labels).all()
    lookup = parse("(float[4] x, float[2] at) => (float[2] y) { i = Cast<to = 7>(at) y = Gather(x, i) }")
    with pytest.raises(texelrt.InputError, match="Gather"):
        texelrt.InferenceSession(lookup, backend=backend).run(None, {"x": [1, 2, 3, 4], "at": [0, 4]})
if not info.compute:
    with pytest.raises(texelrt.DeviceError, match="needs OpenGL 4.3"):
        texelrt.InferenceSession(dense_model(), backend="compute")
device = session._device
print(json.dumps([info.version[:3], info.compute, in_dialect(FRAGMENT_VERSION, device).strip(), can_map(device)]))
"""


@pytest.mark.parametrize(
    ("version", "glsl", "header"),
    [("3.3", "330", "#version 330 core"), ("4.1", "410", "#version 330 core"), ("4.3", "430", "#version 300 es")],
)
def test_older_opengl(version, glsl, header):
    lacking = "-GL_ARB_buffer_storage -GL_ARB_multi_bind" + " -GL_ARB_ES3_compatibility" * (version < "4.3")
    printed = in_new_process(
        _USE_EVERYTHING,
        MESA_GL_VERSION_OVERRIDE=version,
        MESA_GLSL_VERSION_OVERRIDE=glsl,
        MESA_EXTENSION_OVERRIDE=lacking,
    )
    assert json.loads(printed.splitlines()[-1]) == [version, version == "4.3", header, False]


@pytest.mark.parametrize(
    ("environment", "preparation"),
    [
        ({"__EGL_VENDOR_LIBRARY_FILENAMES": "/nonexistent.json"}, ""),
        ({"MESA_GL_VERSION_OVERRIDE": "3.1"}, ""),
        ({}, "from texelrt.device.opengl import current; current.EGL_LIBRARY = 'libAbsent.so.1'"),
    ],
    ids=["no driver", "an old driver", "no loader"],
)
def test_without_a_usable_driver_the_error_says_what_to_install(environment, preparation):
    code = f"""{preparation}
assert texelrt.devices() == []
try:
    texelrt.InferenceSession(dense_model())
except texelrt.DeviceError as error:
    print(error)
"""
    printed = in_new_process(code, VK_ICD_FILENAMES="/nonexistent.json", **environment)
    assert "no OpenGL 3.3 driver opened" in printed and "libegl1" in printed


@pytest.mark.parametrize(
    "context", ["None", "moderngl.create_context(standalone=True, **EGL)"], ids=["own", "borrowed"]
)
def test_the_first_run_on_a_driver_with_nothing_beyond_3_3(context):
    code = f"""
import moderngl
from gl_application import EGL
check_run(texelrt.InferenceSession(dense_model(), context={context}))
"""
    lacking = "-GL_ARB_ES2_compatibility -GL_ARB_ES3_compatibility -GL_ARB_robustness -GL_KHR_robustness"
    in_new_process(code, MESA_GL_VERSION_OVERRIDE="3.3", MESA_EXTENSION_OVERRIDE=lacking)


def test_glsl_330_is_given_no_precision_statement():
    """Mesa takes one for a sampler, which the specification forbids, so this reads what the driver is sent."""
    code = """
import json, moderngl
from gl_application import EGL, pixels, texture_of
context, image, sources = moderngl.create_context(standalone=True, **EGL), pixels(2, 2), []
model = parse("(float[1, 4, 2, 2] x) => (float[1, 4, 2, 2] y) { y = Neg(x) }")
session = texelrt.InferenceSession(model, context=context)
gl = session._device.gl
send = gl.ShaderSource
gl.ShaderSource = lambda *arguments: (sources.append(arguments[2]._obj.value.decode()), send(*arguments))
session.run(None, {"x": texture_of(context, image)}, into={"y": texture_of(context, image)})
print(json.dumps(sources))
"""
    older = {"MESA_GL_VERSION_OVERRIDE": "4.1", "MESA_EXTENSION_OVERRIDE": "-GL_ARB_ES3_compatibility"}
    sources = json.loads(in_new_process(code, **older))
    assert {source.splitlines()[0] for source in sources} == {"#version 330 core"}
    assert [line for source in sources for line in source.splitlines() if "precision highp" in line] == []


def test_glcontexts_choice_of_device_does_not_change_the_list():
    assert in_new_process("print(len(texelrt.devices()))", GLCONTEXT_DEVICE_INDEX="0") == "1\n"
