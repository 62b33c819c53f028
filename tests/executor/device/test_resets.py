"""A GPU that is reset gives `DeviceError`, never old values or an endless wait."""

import json

import pytest
from harness import BACKENDS
from serving import in_new_process

pytestmark = pytest.mark.usefixtures("on_mesa")


def with_gpu(code, behaviour="", context="None", backend="compute", **environment):
    start = f"""
import mesa_contexts, pytest, resetting_gpu
gpu, context = resetting_gpu.ResettingGpu({behaviour}), {context}
model = parse("(float[N] x) => (float[N] y) {{ y = Neg(x) }}")
session = texelrt.InferenceSession(model, backend="{backend}", context=context)
def run(size=4, value=1, **options):
    return session.run(None, {{"x": np.full(size, value, np.float32)}}, **options)[0]
def lost():
    return pytest.raises(texelrt.DeviceError, match="context (was|may be) lost")
assert (run() == -1).all()
"""
    in_new_process(start + code, timeout=60, **environment)


_NOTHING_WORKS_AGAIN = """
kept = run(keep_on_device=True)
gpu.reset = True
for use in (lambda: run(value=2), lambda: run(value=3), kept.numpy, session.synchronize):
    with lost():
        use()
workspace = session._runtime.workspace
del kept, use
session.close()
assert workspace.device_bytes == 0
"""


@pytest.mark.parametrize("backend", BACKENDS)
@pytest.mark.parametrize("behaviour", ["", "errors=True"], ids=["silently", "with errors"])
def test_every_use_after_a_reset_raises_but_closing(backend, behaviour):
    with_gpu(_NOTHING_WORKS_AGAIN, behaviour, backend=backend)


def test_a_driver_with_only_the_arb_extension():
    older = {"MESA_GL_VERSION_OVERRIDE": "4.3", "MESA_EXTENSION_OVERRIDE": "-GL_KHR_robustness"}
    with_gpu(_NOTHING_WORKS_AGAIN, "lacking='glGetGraphicsResetStatus'", **older)


def test_an_applications_context_that_asked_for_notification():
    with_gpu(_NOTHING_WORKS_AGAIN, context="mesa_contexts.application_context(True)")


def test_an_application_that_took_the_notification_itself():
    code = "gpu.reset = gpu.told = True\nwith lost(): run(value=2)"
    with_gpu(code, "errors=True", "mesa_contexts.application_context(True)")


@pytest.mark.parametrize("size", [4, 2**20], ids=["mapped output", "staged output"])
def test_a_wait_for_a_fence_that_never_signals_ends(size):
    with_gpu(f"run({size})\ngpu.reset = True\nwith lost(): run({size})", "hangs=True")


def test_a_reset_is_not_blamed_on_a_shader():
    with_gpu("gpu.reset = True\nwith lost(): check_run(texelrt.InferenceSession(dense_model()))")


def test_a_close_that_is_first_to_hear_of_a_reset_leaves_it_for_the_next_run():
    code = (
        "other = texelrt.InferenceSession(model)\ngpu.reset = True\nother.close()\nassert gpu.told\nwith lost(): run()"
    )
    with_gpu(code)


@pytest.mark.parametrize(("context", "calls"), [("None", 1), ("mesa_contexts.application_context(False)", 0)])
def test_a_run_asks_once_and_only_a_context_that_can_be_told(context, calls):
    code = f"""
session = texelrt.InferenceSession(dense_model(), context=context)
check_run(session)
gpu.status_calls = 0
check_run(session)
assert gpu.status_calls == {calls}
"""
    with_gpu(code, context=context)


@pytest.mark.parametrize("refused", [False, True])
def test_egl_is_asked_for_the_newest_version_with_notification_and_then_without(refused):
    code = f"""
import ctypes, json
from texelrt.device.opengl import egl
library, asked = egl._library(), []
create = library.eglCreateContext
def create_context(display, config, shared, attributes):
    wanted = dict(zip(attributes[::2], attributes[1::2]))
    asked.append([wanted[0x3098], wanted[0x30FB], wanted.get(0x31BD) == 0x31BF])
    return None if {refused} and asked[-1][2] else create(display, config, shared, attributes)
library.eglCreateContext = create_context
check_run(texelrt.InferenceSession(dense_model(), backend="compute"))
print(json.dumps(asked))
"""
    asked = json.loads(in_new_process(code, MESA_GL_VERSION_OVERRIDE="4.5"))
    assert asked == [[4, 6, True], [4, 6, False], [4, 5, True], *[[4, 5, False]] * refused]
