"""Ranges of sizes, loops, branches and tensors that stay on the GPU, in Chromium on each backend."""

import numpy as np
import pytest
from changing_models import decoder, detector, growing, halving, parsed, recogniser
from chromium import BACKENDS, decode, encode
from harness import assert_same, normal, reference

DECODER_SHAPES = {"tokens": (1, (1, 6)), "cache": (1, (0, 40), 8), "mask": (1, "past + length")}


@pytest.fixture(scope="module", params=BACKENDS)
def backend(request):
    return request.param


def assert_runs(browser, url, model, *feeds):
    """The runs overlap."""
    for outputs, each in zip(browser.run(url, *feeds), feeds, strict=True):
        assert_same(list(outputs.values()), reference(model, each))


@pytest.fixture(scope="module")
def lines(browser):
    model = parsed("g (float[1, 3, 8, width] x) => (float[] y) { y = Relu (x) }")
    return browser.export(model, shapes={"x": (1, 3, 8, (4, 200))})


@pytest.fixture(scope="module")
def generating(browser):
    return browser.export(decoder(), shapes=DECODER_SHAPES)


def test_one_bundle_takes_ten_widths_through_a_recurrent_layer(browser):
    widths = [100, 4, 9, 200, 37, 8, 131, 64, 199, 33]
    url = browser.export(recogniser(), shapes={"x": (1, 3, 8, (4, 200))})
    assert_runs(browser, url, recogniser(), *[{"x": normal(1, 3, 8, width)} for width in widths])


def test_a_size_outside_the_ranges_is_refused(browser, lines, generating):
    assert browser.failures(lines, {"x": normal(1, 3, 8, 201)}) == [
        'input: wrong shape: the model was given "x" [1,3,8,201], but was exported for "x" [1,3,8,width=4..200]'
    ]
    untied = {"tokens": np.array([[1, 2]]), "mask": np.ones((1, 6), np.int64), "cache": normal(1, 3, 8)}
    (message,) = browser.failures(generating, untied)
    assert message.startswith("input: wrong shape") and '"mask" [1,past + length=1..46]' in message


def test_a_picture_keeps_its_proportions_within_the_range(browser, lines):
    widths, signature = browser.script(
        """const model = await load(url);
        const sizes = [[64, 16], [40, 4], [900, 8], [2, 50]];
        const results = await Promise.all(sizes.map((size) => model.run({ x: new ImageData(...size) })));
        model.dispose();
        return [results.map(({ y }) => y.dims[3]), model.signatures[0]];""",
        url=lines,
    )
    assert widths == [32, 80, 200, 4]
    (port,) = signature["inputs"]
    assert port["ranges"] == [None, None, None, {"min": 4, "max": 200, "step": 1, "name": "width"}]
    assert signature["outputs"][0]["dims"] == port["dims"] == [1, 3, 8, 102]


def test_sizes_that_come_from_float_arithmetic_or_choose_a_branch(browser):
    model = parsed("""g (float[1, n] x) => (float[] y) <float[2] scales = {1, 0.7}, int64 limit = {20}> {
        smaller = Resize <mode = "linear"> (x, "", scales)
        size = Size (x)
        is_long = Greater (size, limit)
        y = If (is_long) <then_branch = a () => (float[] p) { p = Neg (smaller) },
                          else_branch = b () => (float[] q) { q = Concat <axis = 1> (smaller, x) }>
    }""")
    url = browser.export(model, shapes={"x": (1, range(3, 60))})
    assert_runs(browser, url, model, *[{"x": normal(1, size)} for size in (3, 11, 20, 21, 47, 59)])


def test_a_loop_ends_by_a_fed_count_or_by_a_value(browser):
    url = browser.export(halving(), shapes={"x": [(2, 9)]})
    cases = [(5, 1e3, 4), (2, 1e3, 100), (9, 1e12, 2**31 - 1), (3, 1.0, 7), (7, 50.0, 1)]
    feeds = [{"x": top * np.linspace(1, 0.1, n, dtype=np.float32), "most": np.array(most)} for n, top, most in cases]
    assert_runs(browser, url, halving(), *feeds)
    for outputs in browser.run(url, *[feeds[0] | {"most": np.array(most)} for most in (0, -3)]):
        assert_same(outputs["y"], feeds[0]["x"])
        assert outputs["history"].size == 0


def test_a_state_grows_around_an_inner_loop(browser):
    url = browser.export(growing(), shapes={"x": [(2, 6)]})
    assert_runs(browser, url, growing(), *[{"x": normal(size)} for size in (2, 6, 3)])


def test_a_state_is_carried_through_a_branch_on_a_fed_value(browser):
    model, state = detector(), np.zeros((1, 1, 4), np.float32)
    url = browser.export(model, shapes={"chunk": (1, range(30, 61, 6))})
    steps = [{"chunk": normal(1, 30 + 6 * (at % 6), seed=at), "rate": np.array(16000)} for at in range(20)]
    steps[5]["rate"] = np.array(8000)
    *results, last = browser.run_carrying(url, {"state": state}, steps, {"after": "state"})
    for outputs, step in zip(results, steps, strict=True):
        level, state = reference(model, step | {"state": state})
        assert_same(outputs["level"], level)
    assert_same(last["state"], state)
    invalid, valid = browser.failures(url, *[steps[1] | {"state": state, "rate": np.array(x)} for x in (8000, 16000)])
    assert invalid.startswith("input: Reshape node 'other'") and valid == "no error"


def test_a_decoder_generates_with_its_cache_and_tokens_on_the_gpu(browser, generating):
    state = {"tokens": np.array([[3, 1, 4, 1, 5]]), "cache": np.zeros((1, 0, 8), np.float32)}
    steps = [{"mask": np.int64(np.arange(total) != 1)[None]} for total in range(5, 40)]
    *results, last = browser.run_carrying(generating, state, steps, {"present": "cache", "next": "tokens"})
    for outputs, step in zip(results, steps, strict=True):
        logits, state["cache"], state["tokens"] = reference(decoder(), state | step)
        assert_same(outputs["logits"], logits)
    assert_same([last["cache"], last["tokens"]], [state["cache"], state["tokens"]])


def test_a_tensor_on_the_gpu_never_changes_and_is_checked_like_any_feed(browser, generating):
    feeds = {"tokens": np.array([[3, 1]]), "mask": np.ones((1, 3), np.int64), "cache": normal(1, 1, 8)}
    adder = parsed("g (int64[1, 1] a) => (int64[] b) <int64 step = {100}> { b = Add (a, step) }")
    kept, messages = browser.script(
        """const options = await newShared(), given = decode(feeds), into = { present: "gpu", next: "gpu" };
        const [model, adding, elsewhere] = [await load(url, options), await load(adder, options), await load(adder)];
        const { present, next } = await model.run(given, { into });
        for (let round = 0; round < 8; round++) {
          const other = await model.run({ ...given, cache: { ...given.cache, data: new Float32Array(8) } }, { into });
          other.present.dispose();
        }
        const kept = encode({ present: await present.read() });
        const { b } = await adding.run({ a: next }, { into: { b: "gpu" } });
        const mask = { dims: [1, 4], data: new BigInt64Array(4) };
        const messages = [await failure(model.run({ tokens: b, mask, cache: present }))];
        messages.push(await failure(elsewhere.run({ a: next })));
        messages.push(await failure(model.run({ tokens: next, mask, cache: { ...given.cache, dims: [1, 3, 8] } })));
        present.dispose();
        present.dispose();
        messages.push(await failure(model.run({ tokens: next, mask, cache: present })), await failure(present.read()));
        [model, elsewhere].forEach((each) => each.dispose());
        messages.push(await failure(adding.run({ a: next })));
        adding.dispose();
        return [kept, messages];""",
        url=generating,
        adder=browser.export(adder),
        feeds=encode(feeds),
    )
    assert_same(decode(kept)["present"], reference(decoder(), feeds)[1])
    expected = ['the input "tokens" holds 1', "is on another device", "has 8 values, not the 24"]
    expected += ['"cache" has been disposed of', "the tensor has been disposed of", "whose model is disposed of"]
    for message, part in zip(messages, expected, strict=True):
        assert part in message
    assert messages[0].startswith("input: Gather node")


def test_a_run_that_waits_its_turn_keeps_the_values_it_was_given(browser):
    feeds = {"x": np.float32([40, 3]), "most": np.array(9)}
    runs = browser.script(
        """const model = await load(url), given = decode(feeds), running = [model.run(given), model.run(given)];
        given.x.data.fill(0);
        const results = await Promise.all(running);
        model.dispose();
        return results.map(encode);""",
        url=browser.export(halving(), shapes={"x": [2]}),
        feeds=encode(feeds),
    )
    assert_same([list(decode(outputs).values()) for outputs in runs], [reference(halving(), feeds)] * 2)
