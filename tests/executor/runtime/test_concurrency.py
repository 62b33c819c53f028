"""Threads, garbage collection, Ctrl-C and forks."""

import gc
import os
import platform
import sys
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import replace

import numpy as np
import pytest
from gl_application import application_context, contents, parse, pixels, texture_of
from harness import BACKENDS
from serving import assert_right, batch, check_run, dense_model, in_new_process

import texelrt
from texelrt.compiler import tracer
from texelrt.device.opengl import current

pytestmark = pytest.mark.timeout(600)


def in_threads(work, count=8):
    """Switching as often as Python will, to give races their chance."""
    interval, barrier = sys.getswitchinterval(), threading.Barrier(count)
    sys.setswitchinterval(1e-5)
    try:
        with ThreadPoolExecutor(count) as threads:
            return list(threads.map(lambda number: (barrier.wait(), work(number))[1], range(count)))
    finally:
        sys.setswitchinterval(interval)


@pytest.mark.parametrize("backend", BACKENDS)
@pytest.mark.parametrize("shared", [True, False], ids=["shared", "separate"])
def test_eight_threads_of_200_runs_all_get_their_own_answers(backend, shared):
    one = texelrt.InferenceSession(dense_model(), backend=backend)

    def work(number):
        session = one if shared else texelrt.InferenceSession(dense_model(), backend=backend)
        for run in range(200):
            check_run(session, rows=3 + number % 2, seed=200 * number + run)

    in_threads(work)


@pytest.mark.parametrize("backend", BACKENDS)
def test_weights_arrive_whole_while_other_threads_read_back(backend):
    """Both cross the same mapped memory, so the driver must keep them in order as the context changes threads."""
    held = texelrt.InferenceSession(dense_model(), backend=backend).to_device(np.full(4, 777, np.float32))

    def work(number):
        for run in range(8 if number % 2 else 100):
            if number % 2:
                check_run(texelrt.InferenceSession(dense_model(), backend=backend), seed=run)
            else:
                assert (held.numpy() == 777).all()

    in_threads(work)


def test_exports_trace_beside_sessions_and_agree(tmp_path):
    """An export holds no device, and shares interned expressions and constants with every other trace."""
    model = parse("""(float[2, 8] x) => (float[2, 8] y) <float[8] b = {1, 2, 3, 4, 5, 6, 7, 8}> {
        root = Sqrt(b)  sum = Add(x, root)  y = Softmax(sum)
    }""")
    x = batch(2)[:, :8].copy()
    powers = np.exp(x + np.sqrt(np.arange(1, 9)))

    def work(number):
        for _ in range(4):
            if number % 4:
                texelrt.export(model, tmp_path / str(number))
            else:
                (y,) = texelrt.InferenceSession(model).run(None, {"x": x})
                np.testing.assert_allclose(y, powers / powers.sum(1, keepdims=True), rtol=1e-5)

    in_threads(work)
    assert len({path.read_bytes() for path in tmp_path.glob("*/model.json")}) == 1


def test_the_first_sessions_of_a_process_may_start_together_and_outlive_the_main_thread():
    printed = in_new_process("""
import threading
weights = np.ones((512, 256), np.float32) / 512
opened = threading.Barrier(5)
def work(model):
    session = texelrt.InferenceSession(model)
    opened.wait()
    threading.main_thread().join()
    check_run(session, weights=weights)
    os.write(1, b"right ")
for _ in range(4):
    threading.Thread(target=work, args=[dense_model(weights)]).start()
opened.wait()
""")
    assert printed == "right " * 4


def test_closing_from_another_thread_lets_runs_finish_or_refuses_them():
    session, running = texelrt.InferenceSession(dense_model()), threading.Event()
    workspace = session._runtime.workspace

    def work(number):
        if number == 0:
            running.wait()
            return session.close()
        with pytest.raises(texelrt.InputError, match="closed"):
            while True:
                check_run(session)
                running.set()

    in_threads(work, 4)
    assert workspace.device_bytes == 0


@contextmanager
def held_in_trace(session, monkeypatch):
    """A run on another thread waits inside an operator, after its first segment has run. It gives that run's future."""
    find, arrived, released = tracer.find, threading.Event(), threading.Event()

    def find_waiting(domain, op_type, opset):
        operator = find(domain, op_type, opset)

        def wait(*inputs):
            arrived.set()
            released.wait()
            return operator.function(*inputs)

        return replace(operator, function=wait) if op_type == "Neg" and not arrived.is_set() else operator

    monkeypatch.setattr(tracer, "find", find_waiting)
    with ThreadPoolExecutor(1) as thread:
        run = thread.submit(check_run, session)
        run.add_done_callback(lambda _: arrived.set())
        try:
            arrived.wait()
            assert not run.done()
            yield run
        finally:
            released.set()


@pytest.mark.parametrize("backend", BACKENDS)
def test_another_session_replays_and_plans_while_one_is_tracing(backend, monkeypatch):
    slow, other = (texelrt.InferenceSession(dense_model(), backend=backend) for _ in range(2))
    check_run(other)
    assert slow._device is other._device
    with held_in_trace(slow, monkeypatch) as run:
        assert_left_free(slow)
        check_run(other, seed=2), check_run(other, rows=50, seed=1)
        assert slow.stats().device_bytes and not run.done()
    run.result()


@pytest.mark.parametrize("backend", BACKENDS)
def test_closing_a_session_during_its_trace_lets_the_run_finish_and_leaks_nothing(backend, monkeypatch):
    session = texelrt.InferenceSession(dense_model(), backend=backend)
    runtime = session._runtime
    with held_in_trace(session, monkeypatch) as run:
        session.close()
        assert runtime.workspace.device_bytes
    run.result()
    assert (runtime.workspace.device_bytes, runtime.segments(), runtime.workspace._programs) == (0, [], {})
    assert gc.isenabled()


@contextmanager
def at_each_point(action):
    """Where Python handles signals and collects garbage: as a function starts, and after a built-in returns."""
    sys.setprofile(lambda frame, event, _: action(frame) if event in ("call", "c_return") else None)
    try:
        yield
    finally:
        sys.setprofile(None)


def points_in(work):
    """The file of each."""
    files = []
    with at_each_point(lambda frame: files.append(frame.f_code.co_filename)):
        work()
    return files


def at_point(number, action):
    left = iter(range(number, -1, -1))
    return at_each_point(lambda _: action() if next(left, None) == 0 else None)


def interrupt():
    raise KeyboardInterrupt


def assert_left_free(session):
    assert current.handle() is None
    assert session._device._lock.acquire(blocking=False)
    session._device._lock.release()
    assert not session._device._lock._is_owned()


@pytest.mark.parametrize("backend", BACKENDS)
def test_a_close_or_a_collection_at_any_point_of_a_run(backend):
    session, x = texelrt.InferenceSession(dense_model(), backend=backend), batch(3)
    check_run(session)
    for point in range(len(points_in(lambda: session.run(None, {"x": x})))):
        others = [texelrt.InferenceSession(parse("(float[1] x) => (float[1] x) {}")) for _ in range(2)]
        others += [each.to_device(x) for each in (*others, session)]
        workspaces = [each._runtime.workspace for each in others[:2]]
        with at_point(point, lambda others=others: (others[0].close(), others.clear(), gc.collect(0))):
            (y,) = session.run(None, {"x": x})
        assert_right(y, x)
        assert_left_free(session)
        others.clear()
        session.synchronize()
        assert [workspace.device_bytes for workspace in workspaces] == [0, 0]


# One that strikes inside a weak reference's callback is only printed, as in any Python program.
ignoring_lost_interrupts = pytest.mark.filterwarnings("ignore::pytest.PytestUnraisableExceptionWarning")


@ignoring_lost_interrupts
@pytest.mark.parametrize("backend", BACKENDS)
@pytest.mark.parametrize("keep_on_device", [False, True])
def test_ctrl_c_at_every_point_of_a_replay(backend, keep_on_device):
    session = texelrt.InferenceSession(dense_model(), backend=backend)
    other = texelrt.InferenceSession(dense_model(), backend=BACKENDS[backend == "fragment"])
    x = other.to_device(batch(3)) if keep_on_device else batch(3)

    def run():
        return session.run(None, {"x": x}, keep_on_device=keep_on_device)[0]

    run(), check_run(session, seed=1)
    plans = session.stats().plans_built
    for point in range(len(points_in(run))):
        with suppress(KeyboardInterrupt), at_point(point, interrupt):
            run()
        assert_left_free(session)
        check_run(session, seed=2 * point + 1)
        assert_right(np.asarray(run()), batch(3))
    assert session.stats().plans_built == plans


@ignoring_lost_interrupts
@pytest.mark.parametrize("backend", BACKENDS)
@pytest.mark.parametrize("samples", [15, pytest.param(400, marks=pytest.mark.large)])
def test_ctrl_c_while_planning_compiling_and_growing(backend, samples):
    def warm_session():
        session = texelrt.InferenceSession(dense_model(), backend=backend)
        check_run(session, rows=3)
        return session

    x, counted = batch(40, seed=1), warm_session()
    files = points_in(lambda: counted.run(None, {"x": x}))
    holding_state = [at for at, file in enumerate(files) if file.endswith(("workspace.py", "blocks.py", "runtime.py"))]
    for points in (range(len(files)), holding_state):
        for point in points[:: max(1, len(points) // samples)]:
            with warm_session() as session:
                with suppress(KeyboardInterrupt), at_point(point, interrupt):
                    session.run(None, {"x": x})
                assert_left_free(session)
                assert gc.isenabled()
                check_run(session, rows=3, seed=2)
                check_run(session, rows=40, seed=3)


def test_a_trace_that_ends_as_another_starts_leaves_the_collector_on(monkeypatch):
    first, second = (texelrt.InferenceSession(dense_model()) for _ in range(2))
    with ExitStack() as holding:
        run = holding.enter_context(held_in_trace(first, monkeypatch))

        def end_first_once_asked(_, event, function):
            if event == "c_return" and function is gc.isenabled:
                holding.close()

        sys.setprofile(end_first_once_asked)
        try:
            check_run(second)
        finally:
            sys.setprofile(None)
        assert run.done()
    collects = gc.isenabled()
    gc.enable()
    assert collects


@pytest.mark.skipif(sys.platform != "linux", reason="forks")
@pytest.mark.filterwarnings("ignore:.*multi-threaded.*fork")
def test_a_child_forked_during_a_trace_collects(monkeypatch):
    with held_in_trace(texelrt.InferenceSession(dense_model()), monkeypatch):
        assert not gc.isenabled()
        if (child := os.fork()) == 0:
            os._exit(0 if gc.isenabled() else 1)
        assert os.waitpid(child, 0)[1] == 0


@ignoring_lost_interrupts
def test_ctrl_c_leaves_an_application_its_context_and_state():
    model, image = parse("(float[1, 4, 2, 2] x) => (float[1, 4, 2, 2] y) { y = Neg(x) }"), pixels(2, 2)
    with application_context() as context:
        source, target, handle = texture_of(context, image), texture_of(context, image), current.handle()
        borrowing, private = texelrt.InferenceSession(model, context=context), texelrt.InferenceSession(model)
        gl, row_length, blend = borrowing._device.gl, 0x0CF2, 0x0BE2

        def run():
            private.synchronize()
            borrowing.run(None, {"x": source}, into={"y": target})

        run()
        gl.Enable(blend), gl.PixelStorei(row_length, 7)
        for point in range(len(points_in(run))):
            with suppress(KeyboardInterrupt), at_point(point, interrupt):
                run()
            assert (current.handle(), gl.IsEnabled(blend), gl.integer(row_length)) == (handle, 1, 7)
        run()
        np.testing.assert_array_equal(contents(target), -image)
        borrowing.close()


@pytest.mark.skipif(sys.platform != "linux", reason="needs fork")
def test_a_child_works_if_forked_before_any_use_and_otherwise_gets_an_error_and_exits():
    printed = in_new_process("""
import gc, pytest
def in_child(work):
    if os.fork() == 0:
        work()
        sys.exit(0)  # with finalizers, atexit and the driver's own handlers
    print(os.waitstatus_to_exitcode(os.wait()[1]), flush=True)

texelrt.InferenceSession
in_child(lambda: check_run(texelrt.InferenceSession(dense_model())))

sessions = [texelrt.InferenceSession(dense_model(), backend="compute") for _ in range(3)]
check_run(sessions[0])
tensors = [sessions[0].to_device(np.zeros(2**22, np.float32))]  # large enough to start the copying threads
def use_what_was_inherited():
    for use in (lambda: check_run(sessions[0]), tensors[0].numpy, lambda: texelrt.InferenceSession(dense_model())):
        with pytest.raises(texelrt.DeviceError, match="fork.*spawn"):
            use()
    sessions[0].close(), sessions.pop(), tensors.pop(), gc.collect()
in_child(use_what_was_inherited)
check_run(sessions[0], seed=1)
""")
    assert printed.split() == ["0", "0"]


@pytest.mark.skipif(platform.libc_ver()[0] != "glibc", reason="needs fork and on_exit")
def test_a_child_keeps_its_status_and_output_but_leaves_the_drivers_exit_handlers_to_the_parent():
    printed = in_new_process("""
import atexit, ctypes
libc = ctypes.CDLL(None)
libc.strdup.restype = ctypes.c_void_p
libc.__cxa_atexit(libc.puts, ctypes.c_void_p(libc.strdup(b"driver")), None)
texelrt.devices()
if os.fork() == 0:
    atexit.register(print, "python")
    sys.exit(7)
print(os.waitstatus_to_exitcode(os.wait()[1]), flush=True)
""")
    assert printed.split() == ["python", "7", "driver"]
