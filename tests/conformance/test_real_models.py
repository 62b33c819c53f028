"""Published models, unmodified, against onnxruntime on both paths. Select them with `-m large`."""

import numpy as np
import onnxruntime
import pytest
import real_inputs
import real_models
from onnxruntime_clients import results_of

import texelrt

pytestmark = [pytest.mark.large, pytest.mark.parametrize("backend", ["fragment", "compute"])]

TOLERANCE = 1e-4
PIPER_TOLERANCE = 1e-3
DECODERS = ["distilgpt2", "distilgpt2_dynamo"]
TESTED_APART = {"resnet18", "resnet50", "minilm_int8", "silero", *DECODERS}


def open_session(name, backend):
    return texelrt.InferenceSession(real_models.path_of(name), backend=backend)


def open_reference(name):
    return onnxruntime.InferenceSession(real_models.path_of(name), providers=["CPUExecutionProvider"])


def assert_match(outputs, expected, tolerance=TOLERANCE):
    for index, (actual, reference) in enumerate(zip(outputs, expected, strict=True)):
        assert (actual.shape, actual.dtype) == (reference.shape, reference.dtype), f"output {index}"
        error, size = np.linalg.norm(actual.astype(np.float64) - reference), np.linalg.norm(reference)
        assert error <= tolerance * size, f"output {index} has a relative error of {error / size:.2e}"


@pytest.mark.parametrize("name", [name for name in real_models.MODELS if name not in TESTED_APART])
def test_matches_onnxruntime(name, backend):
    feeds = real_models.feeds_for(name)
    with open_session(name, backend) as session:
        outputs = session.run(None, feeds)
    assert_match(outputs, open_reference(name).run(None, feeds), PIPER_TOLERANCE if name == "piper" else TOLERANCE)


@pytest.mark.parametrize("name", ["resnet18", "resnet50"])
def test_resnet_matches_with_no_host_nodes_and_nothing_new_on_a_second_run(name, backend):
    feeds = [{key: batch[index, None] for key, batch in real_models.feeds_for(name).items()} for index in (0, 1)]
    reference = open_reference(name)
    stats = []
    with open_session(name, backend) as session:
        for feed in feeds:
            assert_match(session.run(None, feed), reference.run(None, feed))
            stats.append(session.stats())
    first, second = stats
    assert not first.host_nodes
    assert not second.host_nodes
    assert second.programs_compiled == first.programs_compiled
    assert second.plans_built == first.plans_built
    assert second.device_bytes == first.device_bytes
    if (name, backend) == ("resnet50", "compute"):
        assert second.passes <= 65


@pytest.mark.skipif(not real_inputs.SHARED_DATA.is_dir(), reason="the photos in ../shared/data are absent")
@pytest.mark.parametrize(("name", "precision"), [("resnet18", "fp32"), ("resnet50", "fp32"), ("resnet50", "fp16")])
def test_resnet_labels_the_photos(name, precision, backend):
    with texelrt.InferenceSession(real_models.path_of(name), backend=backend, precision=precision) as session:
        (logits,) = session.run(None, real_models.feeds_for(name))
    assert real_inputs.imagenet_labels(logits) == list(real_inputs.PHOTO_LABELS.values())


def test_int8_minilm_gives_the_same_sentence_embeddings(backend):
    """Dynamic quantization amplifies last-bit differences, so the measure is the cosine of the pooled vectors.

    Sentences go singly: in a padded batch, onnxruntime's optimisation levels differ from each other by more than this.
    """
    reference = open_reference("minilm_int8")
    with open_session("minilm_int8", backend) as session:
        for sentence in real_inputs.SENTENCES:
            feeds = real_inputs.minilm_feeds([sentence])
            actual, expected = (runtime.run(None, feeds)[0][0].mean(axis=0) for runtime in (session, reference))
            assert actual @ expected / (np.linalg.norm(actual) * np.linalg.norm(expected)) >= 0.998, sentence


def test_minilm_at_twenty_lengths_compiles_at_most_three_times_its_first_run(backend):
    tokens = real_inputs.minilm_feeds([" ".join(real_inputs.SENTENCES)])
    reference = open_reference("minilm")
    compiled = []
    with open_session("minilm", backend) as session:
        for length in range(7, 47, 2):
            feeds = {name: array[:, :length] for name, array in tokens.items()}
            assert feeds["input_ids"].shape == (1, length)
            assert_match(session.run(None, feeds), reference.run(None, feeds))
            compiled.append(session.stats().programs_compiled)
    assert compiled[-1] <= 3 * compiled[0]


def test_silero_follows_speech_with_its_state_carried(backend):
    def listen(session):
        state, steps = None, []
        for chunk in real_inputs.silero_chunks():
            probability, state = session.run(None, real_inputs.silero_feeds(chunk, state))
            steps.append((probability, state))
        return [np.stack(history) for history in zip(*steps)]

    with open_session("silero", backend) as session:
        probabilities, states = listen(session)
    assert_match([probabilities, states], listen(open_reference("silero")))
    # The recording opens with hiss.
    assert probabilities[:10].max() < 0.5
    assert probabilities.max() > 0.9


@pytest.mark.parametrize("name", DECODERS)
def test_distilgpt2_generates_with_its_cache_carried(name, backend):
    def generate(session):
        steps = [session.run(None, real_models.feeds_for(name))]
        for _ in range(4):
            steps.append(session.run(None, real_inputs.gpt2_next_feeds(steps[-1])))
        return steps

    with open_session(name, backend) as session:
        steps = generate(session)
    for outputs, expected in zip(steps, generate(open_reference(name))):
        assert_match(outputs, expected)
        assert outputs[0][0, -1].argmax() == expected[0][0, -1].argmax()


def test_the_magika_package_runs_on_texelrt(backend, tmp_path):
    files = real_inputs.sample_files()
    paths = [tmp_path / f"sample{index}" for index in range(len(files))]
    for path, content in zip(paths, files.values()):
        path.write_bytes(content)
    assert_client_finds(list(files), "magika", paths, backend)


def test_the_rapidocr_package_runs_on_texelrt(backend, tmp_path):
    path = tmp_path / "page.png"
    real_inputs.printed_page().save(path)
    assert_client_finds(list(real_inputs.PRINTED_LINES), "rapidocr", [path], backend)


def assert_client_finds(answers, client, paths, backend):
    scores = dict(results_of(client, "texelrt", *paths, TEXELRT_BACKEND=backend))
    assert list(scores) == answers
    assert scores == pytest.approx(dict(results_of(client, "onnxruntime", *paths)), abs=1e-3)
