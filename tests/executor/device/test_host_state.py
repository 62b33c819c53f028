"""An application's OpenGL state neither affects a run nor is changed by one."""

import ctypes
import subprocess
import sys
from ctypes import c_int, c_ssize_t, c_uint, c_void_p
from pathlib import Path

import moderngl
import numpy as np
import pytest
from gl_application import application_context, contents, parse, pixels, planes, texture_of, x_display
from harness import BACKENDS

from texelrt import InferenceSession, InputError

MODEL = parse(
    """(float[1, 4, H, W] x, float[1, 4, H, W] b, int32[N] n) => (float[1, 4, H, W] y, int32[N] m)
       <float[4, 1, 1] w = {1, 2, 3, 4}> { s = Mul(x, w)  y = Add(s, b)  m = Add(n, n) }"""
)
# Written out here, apart from texelrt's own lists, so that a value missing from those shows.
SWITCHES = {
    "BLEND": 0x0BE2,
    "CULL_FACE": 0x0B44,
    "DEPTH_TEST": 0x0B71,
    "STENCIL_TEST": 0x0B90,
    "SCISSOR_TEST": 0x0C11,
    "RASTERIZER_DISCARD": 0x8C89,
    "FRAMEBUFFER_SRGB": 0x8DB9,
    "COLOR_LOGIC_OP": 0x0BF2,
    "CLIP_DISTANCE0": 0x3000,
    "SAMPLE_ALPHA_TO_COVERAGE": 0x809E,
}
PIXEL_STORE = {0x0CF0: 1, 0x0CF2: 50, 0x0CF3: 2, 0x0CF4: 3, 0x0CF5: 8, 0x0D00: 1, 0x0D02: 40, 0x0D03: 1, 0x0D05: 2}
BUFFER_TARGETS = [0x8892, 0x8F36, 0x8F37, 0x88EB, 0x88EC, 0x90D2]
VALUES = {
    **SWITCHES,
    **{f"pixel store {name:#x}": name for name in PIXEL_STORE},
    **{f"buffer binding {name:#x}": name for name in (0x8894, 0x8F36, 0x8F37, 0x88ED, 0x88EF, 0x90D3)},
    "CURRENT_PROGRAM": 0x8B8D,
    "VERTEX_ARRAY_BINDING": 0x85B5,
    "DRAW_FRAMEBUFFER_BINDING": 0x8CA6,
    "READ_FRAMEBUFFER_BINDING": 0x8CAA,
    "ACTIVE_TEXTURE": 0x84E0,
    "POLYGON_MODE": 0x0B40,
    "CLAMP_READ_COLOR": 0x891C,
    "SCISSOR_BOX": 0x0C10,
}
INDEXED = {"storage": 0x90D3, "start": 0x90D4, "size": 0x90D5, "image": 0x8F3A, "mask": 0x0C23, "blend": 0x0BE2}


class Application:
    def __init__(self, context):
        self.context, self.units = context, context.max_texture_units

    def call(self, name, *arguments):
        types = [c_uint if isinstance(each, int) else type(each) for each in arguments]
        address = self.context.mglo._context.load_opengl_function(f"gl{name}")
        return ctypes.CFUNCTYPE(c_uint, *types)(address)(*arguments)

    def get(self, name, *index):
        values = (c_int * 4)()
        self.call("GetIntegeri_v" if index else "GetIntegerv", name, *index, ctypes.cast(values, c_void_p))
        return list(values)

    def state(self):
        found = {label: self.get(name) for label, name in VALUES.items()}
        for label, name in {**INDEXED, "viewport": 0x0BA2}.items():
            found[label] = [self.get(name, index) for index in range(8)]
        for unit in range(self.units):
            self.call("ActiveTexture", 0x84C0 + unit)
            found[f"unit {unit}"] = self.get(0x8069), self.get(0x8919)
        self.call("ActiveTexture", found["ACTIVE_TEXTURE"][0])
        return found

    def make_a_mess(self):
        context = self.context
        buffer, texture = context.buffer(reserve=2**16), context.texture((4, 4), 4)
        sampler = context.sampler(filter=(moderngl.LINEAR_MIPMAP_LINEAR, moderngl.LINEAR))
        program = context.program(vertex_shader="#version 330\nvoid main() { gl_Position = vec4(0.0); }")
        drawn, read = context.simple_framebuffer((3, 3)), context.simple_framebuffer((2, 2))
        drawn.use()
        context.vertex_array(program, []).render(vertices=3)
        for unit in range(self.units):
            texture.use(unit)
            sampler.use(unit)
        for binding in range(8):
            buffer.bind_to_storage_buffer(binding, offset=256 * binding, size=512)
        texture.bind_to_image(0)
        context.blend_func, context.cull_face, context.depth_func = (moderngl.ONE, moderngl.ONE), "front_and_back", "0"
        context.wireframe = True
        for call in [
            *[("Enable", switch) for switch in SWITCHES.values()],
            *[("PixelStorei", *setting) for setting in PIXEL_STORE.items()],
            *[("BindBuffer", target, buffer.glo) for target in BUFFER_TARGETS],
            ("BindBufferRange", 0x90D2, 1, 0, c_ssize_t(0), c_ssize_t(0)),
            ("BindFramebuffer", 0x8CA8, read.glo),
            ("ViewportIndexedf", 2, *map(ctypes.c_float, (1, 2, 3, 4))),
            ("Scissor", 0, 0, 1, 1),
            ("Disablei", SWITCHES["BLEND"], 3),
            ("ColorMask", 1, 0, 1, 0),
            ("ColorMaski", 2, 0, 1, 1, 1),
            ("LogicOp", 0x1500),
            ("ClampColor", 0x891C, 1),
            ("ActiveTexture", 0x84C0 + 5),
        ]:
            self.call(*call)
        assert context.error == "GL_NO_ERROR"

    def allow_reading(self):
        for name in PIXEL_STORE:
            self.call("PixelStorei", name, int(name in (0x0CF5, 0x0D05)))
        self.call("BindBuffer", 0x88EB, 0)


@pytest.mark.parametrize("backend", BACKENDS)
def test_a_hostile_state_is_harmless_and_survives(backend):
    x, b, n = pixels(5, 7), pixels(5, 7, seed=1), np.arange(300, dtype=np.int32)
    expected = x * [1, 2, 3, 4] + b
    with application_context() as context:
        source, target = texture_of(context, x), texture_of(context, b)
        framebuffer = context.framebuffer([context.renderbuffer((7, 5), 4, dtype="f4")])
        application = Application(context)
        application.make_a_mess()
        before = application.state(), context.fbo, moderngl.get_context()

        def unchanged(result):
            assert (application.state(), context.fbo, moderngl.get_context()) == before
            assert context.error == "GL_NO_ERROR"
            return result

        session = unchanged(InferenceSession(MODEL, context=context, backend=backend))
        feed = {"x": source, "b": planes(b), "n": unchanged(session.to_device(n))}
        for _ in range(2):  # the first run compiles and allocates
            y, m = unchanged(session.run(None, feed))
            np.testing.assert_allclose(y, planes(expected), rtol=1e-6)
            np.testing.assert_array_equal(m, 2 * n)
            unchanged(session.run(None, feed, into={"y": framebuffer}))
            _, m = unchanged(session.run(None, feed, into={"y": target}, keep_on_device=True))
            np.testing.assert_array_equal(unchanged(m.numpy()), 2 * n)
        with pytest.raises(InputError, match="its target is"):
            session.run(None, {**feed, "x": planes(x[:1]), "b": planes(b[:1])}, into={"y": target, "m": target})
        with InferenceSession(MODEL, backend=backend) as private:
            np.testing.assert_array_equal(unchanged(private.run(["m"], {"x": y, "b": y, "n": n}))[0], 2 * n)
        unchanged(session.close())
        application.allow_reading()
        np.testing.assert_allclose(contents(target), expected, rtol=1e-6)
        assert framebuffer.read(components=4, dtype="f4") == target.read()


@pytest.mark.parametrize(
    "faulty_call", [("Enable", 1), ("ActiveShaderProgram", 77, 0), ("LineWidth", ctypes.c_float(-1))]
)
def test_the_applications_pending_error_is_neither_blamed_on_a_run_nor_lost(faulty_call):
    feed = {"x": planes(pixels(1, 1)), "b": planes(pixels(1, 1)), "n": [4]}
    with application_context() as context, InferenceSession(MODEL, context=context) as session:
        Application(context).call(*faulty_call)
        error = context.error
        Application(context).call(*faulty_call)
        assert session.run(["m"], feed)[0] == 8
        assert context.error == error != "GL_NO_ERROR"


IN_A_WINDOW = """
import glfw, moderngl, numpy as np, texelrt
from gl_application import parse, pixels, planes, texture_of

assert glfw.init()
glfw.make_context_current(glfw.create_window(40, 30, "test", None, None))
context, image = moderngl.create_context(), pixels(30, 40, dtype="f1")
model = parse("(float[1, 3, H, W] x) => (float[1, 3, H, W] y) { y = Relu(x) }")
texture, private = texture_of(context, image), texelrt.InferenceSession(model)
for backend in ("fragment", "compute"):
    session = texelrt.InferenceSession(model, context=context, backend=backend)
    context.screen.clear()
    context.enable(moderngl.DEPTH_TEST | moderngl.BLEND)
    context.depth_func = "0"
    assert np.array_equal(private.run(None, {"x": planes(image[..., :3])})[0], planes(image[..., :3]))
    session.run(None, {"x": texture}, into={"y": texelrt.TextureView(context.screen, flip=True)})
    assert context.error == "GL_NO_ERROR"
    assert context.screen.read() == image[::-1, :, :3].tobytes()
    context.clear_errors()  # moderngl asks the screen for an attachment that only other framebuffers have
glfw.terminate()
session.close()
"""


def test_the_screen_of_a_glx_window_and_a_private_session_beside_it():
    pytest.importorskip("glfw")
    with x_display() as environment:
        subprocess.run(
            [sys.executable, "-c", IN_A_WINDOW], env=environment, cwd=Path(__file__).parents[2] / "support", check=True
        )
