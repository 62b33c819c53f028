"""Older OpenGL under Mesa's version overrides, the choice of context on macOS and Windows, and no driver at all."""

import json
import sys
from types import SimpleNamespace
from unittest.mock import MagicMock

import moderngl
import pytest
from serving import in_new_process

import texelrt
from texelrt.device.opengl import contexts, current

on_mesa = pytest.mark.skipif(
    [each.name[:8] for each in texelrt.devices()] != ["llvmpipe"], reason="needs Mesa as the only driver"
)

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


@on_mesa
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


@on_mesa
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
    printed = in_new_process(code, **environment)
    assert "no OpenGL 3.3 driver opened" in printed and "libegl1" in printed


@pytest.mark.parametrize(("platform", "newest"), [("darwin", 410), ("win32", 460), ("win32", 330)])
def test_macos_and_windows_take_the_newest_native_context_and_never_touch_egl(monkeypatch, platform, newest):
    context = SimpleNamespace(mglo=MagicMock())

    def create_context(require, **settings):
        assert settings == {"standalone": True}
        if require > newest:
            raise ValueError("that version is not supported")
        context.version_code = require
        return context

    with monkeypatch.context() as patch:
        patch.setattr(moderngl, "create_context", create_context)
        patch.setattr(current, "_egl", None)
        patch.setattr(sys, "platform", platform)
        created, binding = contexts.create(0)
        with pytest.raises(IndexError):
            contexts.create(1)
    assert (created.version_code, type(binding)) == (newest, contexts.NativeBinding)
    binding.leave(), binding.enter(), binding.leave(), binding.leave()
    assert (context.mglo.__enter__.call_count, context.mglo.__exit__.call_count) == (1, 2)
