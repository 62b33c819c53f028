"""Contexts on macOS and Windows, against stand-ins for those systems."""

import pytest
from serving import in_new_process

pytestmark = pytest.mark.usefixtures("on_mesa")
on_both = pytest.mark.parametrize("system", ["MacOS()", "Windows()"])


def on(system, code, **environment):
    """Everything is imported first, since libraries choose their code by the platform."""
    start = f"""
import moderngl, numpy.testing, pytest, threading, window_systems
from texelrt import DeviceError, InferenceSession, devices
system = window_systems.{system}
"""
    in_new_process(f"{start}{code}\nassert not system.faults, system.faults", **environment)


@on_both
@pytest.mark.parametrize("application", ["None", "system.open_application()"], ids=["alone", "beside an application"])
def test_what_was_current_stays_current(system, application):
    code = f"""
before = {application}
session = InferenceSession(dense_model())
assert system.current() == before
check_run(session)
assert system.current() == before
session.close()
assert system.current() == before and len(devices()) == 1
"""
    on(system, code)


@on_both
def test_the_context_outlives_the_thread_that_opened_it(system):
    code = """
sessions = []
thread = threading.Thread(target=lambda: sessions.append(InferenceSession(dense_model())))
thread.start(), thread.join()
check_run(sessions[0])
"""
    on(system, code)


@on_both
def test_a_context_that_cannot_be_entered_is_an_error_and_the_applications_is_not_drawn_in(system):
    code = """
session = InferenceSession(dense_model())
check_run(session)
system.refusing.update(system.contexts)
application = system.open_application()
with pytest.raises(DeviceError, match="could not be made current"):
    check_run(session, seed=2)
session.close()
assert system.current() == application
"""
    on(system, code)


@on_both
def test_an_applications_context_is_borrowed_beside_a_private_one(system):
    code = """
application = system.open_application()
context = moderngl.create_context(glcontext=True)  # with any setting, it is glcontext that finds the current one
private, borrowing = InferenceSession(dense_model()), InferenceSession(dense_model(), context=context)
check_run(private), check_run(borrowing)
assert system.current() == application and moderngl.get_context() is context
"""
    on(system, code)


def test_macos_makes_one_context():
    on("MacOS()", "assert len(devices()) == len(system.contexts) == 1", MESA_GL_VERSION_OVERRIDE="4.1")


@pytest.mark.parametrize(("newest", "reports_resets"), [((4, 6), True), ((4, 3), False), ((3, 3), True)])
def test_windows_keeps_one_window_that_answers_and_the_best_context(newest, reports_resets):
    code = f"""
check_run(InferenceSession(dense_model()))
assert list(system.contexts.values()) == [({newest}, {reports_resets})]
assert len(system.windows) == 1 and system.answering.wait(60)
"""
    on(f"Windows({newest}, {reports_resets})", code)


@pytest.mark.parametrize("system", ["MacOS()", "Windows(None)", "Windows((3, 1))"])
def test_a_driver_that_is_too_old_leaves_nothing_behind(system):
    code = """
application = system.open_application()
with pytest.raises(DeviceError, match="no OpenGL 3.3 driver opened"):
    InferenceSession(dense_model())
for thread in threading.enumerate():
    if thread is not threading.current_thread():
        thread.join(60)
assert system.current() == application and list(system.contexts) == [application]
assert len(getattr(system, "windows", [None])) == 1
"""
    on(system, code, MESA_GL_VERSION_OVERRIDE="3.1")
