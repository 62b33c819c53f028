"""What is Vulkan's own in a session: recording, submitting, memory, the shader cache, and a driver that fails."""

import pickle
from collections import Counter
from dataclasses import replace
from itertools import combinations

import numpy as np
import pytest
import recurrent_models
from gl_application import parse
from harness import Session, assert_same, node_model, normal, reference
from hypothesis import given
from hypothesis import strategies as st
from planning_tools import model_of
from serving import assert_right, batch, check_run, dense_model

import texelrt
from texelrt.compiler import disk_cache
from texelrt.compiler.plan import Program
from texelrt.device import host_copies
from texelrt.device.discovery import open_device
from texelrt.device.vulkan import glslang, memory, staging
from texelrt.glsl.codegen.source import Interface
from texelrt.models import fashion
from texelrt.tuning.profiling import TimedSession

pytestmark = pytest.mark.vulkan

OUT_OF_DEVICE_MEMORY, DEVICE_LOST, NOT_READY = -2, -4, 1
APPENDING = """(float[1, 2, ?, 4] past, float[1, 2, ?, 4] new) => (float[1, 2, ?, 4] all, float y) {
    rows = Neg(new)  all = Concat<axis = 2>(past, rows)  y = ReduceMax<keepdims = 0>(all)
}"""


@pytest.fixture
def device():
    return open_device(None, "vulkan")[0]


def counted(monkeypatch, device, *names):
    """How often each of those functions is called from now on."""
    calls = Counter()
    for name in names:
        real = getattr(device.vk, name)
        monkeypatch.setattr(
            device.vk, name, lambda *given, name=name, real=real: (calls.update([name]), real(*given))[1]
        )
    return calls


def keep_in_flight(monkeypatch, device):
    """As on a slow GPU, no work is seen to be done unless it is waited for."""
    monkeypatch.setattr(device.vk, "GetFenceStatus", lambda *_: NOT_READY)


@pytest.mark.parametrize("columns", [8, 3000], ids=["mapped", "staged"])
def test_a_run_at_a_new_size_is_one_submission_and_records_no_pass(columns, device, monkeypatch):
    model, _ = model_of("s = Softmax(x) t = ReduceSum(s) y = Add(x, t)", {"x": (1, 1)})
    with Session(model, "vulkan") as session:
        for rows in (40, 41):
            session.run(None, {"x": normal(rows, columns)})
        calls = counted(monkeypatch, device, "QueueSubmit", "CmdBindPipeline", "AllocateMemory")
        for rows in (35, 30, 39):
            feeds = {"x": normal(rows, columns)}
            assert_same(session.run(None, feeds), reference(model, feeds))
        assert calls == {"QueueSubmit": 3} and session.backend == "vulkan"


def test_only_passes_that_depend_on_each_other_have_a_barrier_between_them(device, monkeypatch):
    barriers = []
    for body in ("a = Softmax<axis = 0>(x) b = Softmax(x)", "a = Softmax<axis = 0>(x) b = MatMul(a, a)"):
        model, feeds = model_of(body, {"x": (8, 8)}, "a b")
        with Session(model, "vulkan") as session, monkeypatch.context() as patch:
            calls = counted(patch, device, "CmdPipelineBarrier", "CmdCopyBuffer")
            assert_same(session.run(None, feeds), reference(model, feeds))
            steps = session.steps()
        depends = sum(not set(first.outputs).isdisjoint(later.inputs) for first, later in combinations(steps, 2))
        barriers.append(calls["CmdPipelineBarrier"] - calls["CmdCopyBuffer"])
        assert barriers[-1] <= 1 + depends < 1 + len(steps) * (len(steps) - 1)
    assert barriers[0] < barriers[1]


@pytest.mark.parametrize("in_flight", [False, True])
def test_other_device_tensors_are_bound_without_recording(in_flight, device, monkeypatch):
    model, _ = node_model("Neg", [normal(50)])
    with Session(model, "vulkan") as session:
        arrays = [normal(50, seed=seed) for seed in range(12)]
        tensors = [session.to_device(array) for array in arrays]
        if in_flight:
            keep_in_flight(monkeypatch, device)
        results = [session.run(None, {"in0": x}, keep_on_device=True)[0] for x in tensors[:4]]
        calls = counted(monkeypatch, device, "CmdBindPipeline")
        for x in tensors[4:]:
            results += session.run(None, {"in0": x}, keep_on_device=True)
            if not in_flight:
                session.synchronize()
        np.testing.assert_array_equal([each.numpy() for each in results], -np.array(arrays))
        assert not calls or not device.pipelines.can_rebind


def test_a_step_that_extends_a_cache_neither_records_nor_binds(device, monkeypatch):
    with Session(parse(APPENDING), "vulkan") as session:
        cache, values = session.to_device(normal(1, 2, 20, 4)), normal(1, 2, 20, 4)
        for step in range(12):
            if step == 6:
                calls = counted(monkeypatch, device, "QueueSubmit", "CmdBindPipeline", "UpdateDescriptorSets")
            new = normal(1, 2, 1, 4, seed=step)
            cache, y = session.run(None, {"past": cache, "new": new}, keep_on_device=["all"])
            values = np.concatenate([values, -new], 2)
            assert y == values.max()
        assert calls == {"QueueSubmit": 6}
        np.testing.assert_array_equal(cache.numpy(), values)


def test_runs_in_flight_keep_their_feeds_sizes_and_blocks(device, monkeypatch):
    model, _ = model_of("s = MatMul(x, w) y = Softmax(s)", {"x": (1, 1)}, w=(64, 64))
    feeds = [{"x": normal(rows, 64)} for rows in (*range(3, 40), 400, 5, 900, 7)]
    keep_in_flight(monkeypatch, device)
    with Session(model, "vulkan") as session:
        results = [session.run(None, feed, keep_on_device=True)[0] for feed in feeds]
    assert_same([each.numpy() for each in results], [reference(model, feed)[0] for feed in feeds])


def test_a_block_in_flight_is_not_given_out_again(device, monkeypatch):
    def offsets():
        block = device.allocate("bytes", (4096, 1))
        block.write(normal(1024), block.size)
        block.release()
        return block.descriptor

    keep_in_flight(monkeypatch, device)
    first, second = device.call(offsets), device.call(offsets)
    device.call(device.wait)
    assert first != second and device.call(offsets) == first


@pytest.mark.parametrize("body", ["y = Tanh(x)", "y = Softmax(x)", "y = MatMul(x, w)"])
def test_a_long_pass_goes_in_parts_which_are_submitted_apart(body, device, monkeypatch):
    model, _ = model_of(body, {"x": (1, 1)}, w=(64, 96))
    monkeypatch.setattr(device.adapter, "target", replace(device.adapter.target, longest_work=200_000))
    with Session(model, "vulkan") as session:
        calls = counted(monkeypatch, device, "QueueSubmit")
        for rows in (160, 188, 244, 132, 133):
            feeds = {"x": normal(rows, 64)}
            calls.clear()
            assert_same(session.run(None, feeds), reference(model, feeds), atol=2e-4)
            latest = max(session._runtime.segments(), key=lambda segment: segment.last_run)
            parts = [session._runtime.workspace.value(step.parts or 1) for step in latest.steps]
            assert calls["QueueSubmit"] >= max(parts) > 1
        assert session.stats().plans_built == 2


def test_a_pass_repeats_as_often_as_each_run_asks_from_few_recordings(device, monkeypatch):
    inputs = recurrent_models.operands("GRU", 9, 1, 320)
    model, _ = recurrent_models.build("GRU", inputs, constant=[1, 2, 3])
    model.graph.input[0].type.tensor_type.shape.dim[0].dim_param = "steps"
    with Session(model, "vulkan", software=False, processors=64) as session:
        calls = counted(monkeypatch, device, "CmdBindPipeline")
        for steps, is_like_an_earlier in ((9, False), (12, False), (17, False), (12, True), (16, True), (18, True)):
            feeds = {"in0": normal(steps, 1, 3), "in5": inputs[5]}
            calls.clear()
            assert_same(session.run(None, feeds), reference(model, feeds), atol=1e-4)
            assert bool(calls) != is_like_an_earlier
        assert any(step.kernel.repeats is not None for step in session.steps())


@pytest.mark.parametrize("size", [1, 8193, 65537, 300_001])
@pytest.mark.parametrize("staged", [False, True], ids=["direct", "staged"])
def test_every_element_crosses_in_rounds_and_chunks(size, staged, device, monkeypatch):
    if staged:
        monkeypatch.setattr(device.blocks._window, "_types", [])
        monkeypatch.setattr(device.blocks.results, "_can_lend", False)
    monkeypatch.setattr(host_copies, "_THREADS", 5)
    monkeypatch.setattr(host_copies, "_WAKING_BYTES", 2**12)
    monkeypatch.setattr(staging, "_ROUND_BYTES", 2**17)
    monkeypatch.setattr(staging, "_MOST_BYTES", 2**19)
    with Session(node_model("Neg", [normal(size)])[0], "vulkan") as session:
        for seed in range(5):
            x = normal(size, seed=seed)
            np.testing.assert_array_equal(session.run(None, {"in0": x})[0], -x)


def test_a_card_that_the_host_cannot_write_to_gets_its_feeds_and_sizes_by_copies(device, monkeypatch):
    monkeypatch.setattr(device.blocks._window, "_types", [])
    with Session(dense_model(), "vulkan") as session:
        for rows in (3, 5, 4, 9):
            check_run(session, rows, seed=rows)


@pytest.mark.parametrize(("maker", "user"), [("compute", "vulkan"), ("vulkan", "compute"), ("vulkan", "fragment")])
def test_tensors_and_caches_are_copied_across_backends(maker, user):
    with Session(parse(APPENDING), maker) as first, Session(parse(APPENDING), user) as second:
        cache, values = first.to_device(normal(1, 2, 3, 4)), normal(1, 2, 3, 4)
        for step, session in enumerate([second, first, first, second, second, first]):
            new = normal(1, 2, 1, 4, seed=step)
            cache, _ = session.run(None, {"past": cache, "new": first.to_device(new)}, keep_on_device=["all"])
            values = np.concatenate([values, -new], 2)
            np.testing.assert_array_equal(cache.numpy(), values)
        assert first.device == second.device == cache.device


def test_half_precision_keeps_the_classes():
    images, labels = fashion.samples()
    with texelrt.InferenceSession(fashion.cnn_bytes(), backend="vulkan", precision="fp16") as session:
        assert (session.run(None, {session.get_inputs()[0].name: images})[0].argmax(1) == labels).all()


def test_a_pickle_opens_on_vulkan_again():
    session = pickle.loads(pickle.dumps(texelrt.InferenceSession(dense_model(), backend="vulkan")))
    check_run(session)
    assert session.backend == "vulkan"


def test_each_pass_is_timed_and_tuned_apart_from_opengl():
    with TimedSession(dense_model(), backend="vulkan") as session:
        for _ in range(2):
            timings = session.time_passes({"x": batch(3)})
            assert len(timings) == session.stats().passes and all(0 < seconds < 60 for seconds in timings.values())
            check_run(session)
        assert session.setting.backend == "vulkan"


def test_many_blocks_take_few_allocations_and_all_go_back(device, monkeypatch):
    device.collect()
    calls = counted(monkeypatch, device, "AllocateMemory", "FreeMemory")
    blocks = device.call(lambda: [device.allocate("bytes", (5000, 1)) for _ in range(5000)])
    assert 0 < calls["AllocateMemory"] < 8
    device.call(lambda: [block.release() for block in blocks])
    assert calls["FreeMemory"] >= calls["AllocateMemory"] - 1


@given(st.lists(st.tuples(st.integers(1, 40), st.integers(0, 1000)), min_size=30, max_size=60))
def test_spans_never_overlap_and_gaps_join(actions):
    chunk, held = memory.Chunk(500), []
    for size, choice in actions:
        if (start := chunk.take(size)) is not None:
            held.append((start, start + size))
        if held and choice % 3 == 0:
            chunk.give_back(*held.pop(choice % len(held)))
        assert sorted(at for span in (*held, *chunk.gaps) for at in range(*span)) == list(range(500))
    for span in held:
        chunk.give_back(*span)
    assert chunk.is_empty


def test_a_driver_without_memory_is_named_and_the_session_goes_on(device, monkeypatch):
    with texelrt.InferenceSession(dense_model(), backend="vulkan") as session:
        with monkeypatch.context() as patch:
            patch.setattr(device.vk, "AllocateMemory", lambda *_: OUT_OF_DEVICE_MEMORY)
            with pytest.raises(texelrt.DeviceError, match=r"vkAllocateMemory.*OUT_OF_DEVICE_MEMORY.*out of memory"):
                session.run(None, {"x": np.zeros((2**21 + 1, 16), np.float32)})
        assert session.stats().device_bytes == 0
        check_run(session)


def test_a_submission_that_is_refused_loses_no_upload(device, monkeypatch):
    with texelrt.InferenceSession(dense_model(), backend="vulkan") as session:
        with monkeypatch.context() as patch, pytest.raises(texelrt.DeviceError, match="vkQueueSubmit"):
            patch.setattr(device.vk, "QueueSubmit", lambda *_: OUT_OF_DEVICE_MEMORY)
            check_run(session)
        check_run(session)


@pytest.mark.parametrize("failing", ["QueueSubmit", "GetFenceStatus"])
def test_a_lost_device_fails_that_call_and_every_later_one(failing, device, monkeypatch):
    session, x = texelrt.InferenceSession(dense_model(), backend="vulkan"), batch(3)
    assert_right(session.run(None, {"x": x})[0], x)
    monkeypatch.setattr(device.vk, "loss", "")  # so that the other tests get the device back
    with monkeypatch.context() as patch, pytest.raises(texelrt.DeviceError, match=f"vk{failing}.*restarted"):
        patch.setattr(device.vk, failing, lambda *_: DEVICE_LOST)
        session.run(None, {"x": x})
    for use in (session.synchronize, lambda: session.run(None, {"x": x})):
        with pytest.raises(texelrt.DeviceError, match="restarted"):
            use()
    session.close()


def test_a_shader_that_does_not_compile_says_why(device):
    pipeline = device.call(
        device.compile, Program("#version 450\nvoid main() { absent(); }", Interface("compute", 0, 1))
    )
    with pytest.raises(texelrt.DeviceError, match=r"did not compile a shader.*absent"):
        pipeline.finish()
    device.call(pipeline.release)


def translations_in_a_new_session(monkeypatch):
    sources, translate = [], glslang.to_spirv
    with monkeypatch.context() as patch, texelrt.InferenceSession(dense_model(), backend="vulkan") as session:
        patch.setattr(glslang, "to_spirv", lambda source: (sources.append(source), translate(source))[1])
        check_run(session)
    return len([source for source in sources if "buffer" in source])


@pytest.mark.parametrize(
    "damage",
    [
        lambda own, other: b"",
        lambda own, other: own[:-1],
        lambda own, other: own[:200] + bytes([own[200] ^ 1]) + own[201:],
        lambda own, other: other,
    ],
    ids=["empty", "short", "a bit", "another's"],
)
def test_shaders_are_cached_and_a_damaged_one_is_compiled_again(damage, tmp_path, monkeypatch):
    monkeypatch.setenv("TEXELRT_SHADER_CACHE", str(tmp_path))
    translated, files = translations_in_a_new_session(monkeypatch), list(tmp_path.iterdir())
    assert translated == len(files) > 1
    assert translations_in_a_new_session(monkeypatch) == 0
    files[0].write_bytes(damage(files[0].read_bytes(), files[1].read_bytes()))
    assert translations_in_a_new_session(monkeypatch) == 1
    assert translations_in_a_new_session(monkeypatch) == 0


def test_a_cache_that_cannot_be_written_is_done_without(tmp_path, monkeypatch):
    (tmp_path / "file").touch()
    monkeypatch.setenv("TEXELRT_SHADER_CACHE", str(tmp_path / "file" / "shaders"))
    assert translations_in_a_new_session(monkeypatch) == translations_in_a_new_session(monkeypatch) > 0


def test_a_full_cache_loses_only_its_own_files(tmp_path, monkeypatch):
    monkeypatch.setenv("TEXELRT_SHADER_CACHE", str(tmp_path))
    monkeypatch.setattr(disk_cache, "_MOST_BYTES", 2500)
    for name in ("a.pipeline", "b.pipeline", "c.pipeline", "notes.txt"):
        (tmp_path / name).write_bytes(bytes(1000))
    disk_cache.store(path := disk_cache.path_of("new"), compiled := disk_cache.Compiled(b"code", b"data"))
    assert disk_cache.load(path) == compiled
    assert Counter(each.suffix for each in tmp_path.iterdir()) == {".pipeline": 3, ".txt": 1}
