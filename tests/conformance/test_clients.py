"""Libraries that are written for onnxruntime give its results after `replace_onnxruntime()`, with no other change.

They come with the `clients` extra. Where no trained model is published in a form that a test can fetch, the library's
own architecture gets seeded weights.
"""

import importlib.util
import os
import subprocess
import sys

import decoder_exports
import numpy as np
import onnx
import pytest
import real_inputs
import real_models
from harness import normal
from onnxruntime_clients import OFFLINE, results_of

pytestmark = pytest.mark.large


def needs(package):
    return pytest.mark.skipif(not importlib.util.find_spec(package), reason=f"{package} is in the `clients` extra")


@pytest.fixture
def run_both(tmp_path):
    def run(client, *paths):
        for runtime in ("texelrt", "onnxruntime"):
            (folder := tmp_path / runtime).mkdir()
            yield results_of(client, runtime, *paths, folder=folder, YOLO_CONFIG_DIR=str(folder))

    return run


@pytest.fixture
def agreed(run_both):
    """A client's results on texelrt, whose floats are within `atol` of those on onnxruntime and whose rest is equal."""

    def compare(client, *paths, atol=1e-4):
        ours, theirs = ({name: np.array(x) for name, x in results.items()} for results in run_both(client, *paths))
        assert ours.keys() == theirs.keys()
        for name, expected in theirs.items():
            assert expected.size and ours[name].shape == expected.shape, name
            if expected.dtype.kind == "f":
                assert expected.std() > 10 * atol, name  # or any result would pass
                np.testing.assert_allclose(ours[name], expected, rtol=0, atol=atol, err_msg=name)
            else:
                np.testing.assert_array_equal(ours[name], expected, err_msg=name)
        return ours

    return compare


@pytest.fixture
def minilm():
    for name in ("config.json", "tokenizer.json", "tokenizer_config.json", "special_tokens_map.json"):
        real_inputs.download(real_inputs.MINILM, name)
    return real_models.minilm().parents[1]


@pytest.fixture
def speech(tmp_path):
    np.save(tmp_path / "speech.npy", real_inputs.speech())
    return tmp_path / "speech.npy"


def seeded_transformer(folder, architecture, **sizes):
    import torch
    import transformers

    torch.manual_seed(0)
    kind = getattr(transformers, architecture)
    kind(kind.config_class(vocab_size=64, eos_token_id=None, **sizes)).save_pretrained(folder / architecture)
    return folder / architecture


SMALL = {"hidden_size": 32, "intermediate_size": 48, "num_hidden_layers": 2, "num_attention_heads": 4}


@needs("optimum")
def test_optimum_encodes_with_feeds_and_with_pointers(agreed, minilm):
    results = agreed("optimum_encoder", minilm)
    np.testing.assert_allclose(results["bound"], results["fed"], atol=1e-5)


@needs("optimum")
def test_optimum_exports_and_generates(agreed, tmp_path):
    decoder = seeded_transformer(tmp_path, "LlamaForCausalLM", **SMALL, num_key_value_heads=2)
    sizes = {"d_model": 32, "d_kv": 8, "d_ff": 48, "num_layers": 1, "num_heads": 4, "decoder_start_token_id": 0}
    agreed("optimum_generation", decoder, seeded_transformer(tmp_path, "T5ForConditionalGeneration", **sizes))


@needs("optimum")
def test_optimum_optimises_and_quantizes(agreed, tmp_path):
    agreed("optimum_tools", seeded_transformer(tmp_path, "BertModel", **SMALL), atol=1e-3)


@needs("sentence_transformers")
def test_sentence_transformers(agreed, minilm):
    assert agreed("sentence_transformers", minilm)["embeddings"].shape == (2, 384)


@needs("fastembed")
def test_fastembed(agreed, minilm):
    assert agreed("fastembed", minilm)["embeddings"].shape == (2, 384)


@needs("onnx_asr")
def test_onnx_asr(agreed, speech):
    assert "this is a test" in agreed("onnx_asr", decoder_exports.folder_of("whisper"), speech)["text"].item().lower()


@needs("piper")
def test_piper(agreed):
    repository, voice = real_inputs.PIPER
    real_inputs.download(repository, f"{voice}.json")
    agreed("piper", real_models.piper(), atol=1e-3)


@needs("faster_whisper")
def test_faster_whispers_voice_detection(agreed, speech):
    spans = agreed("faster_whisper", speech)["spans"] / real_inputs.SPEECH_RATE
    assert 0.3 < spans.min() < 0.7 < 1.5 < spans.max()  # half a second of hiss comes first


# Untrained, its activations fade to nothing unless the normalisations have seen the picture.
EXPORT_YOLO = """
import cv2, torch
from ultralytics import YOLO
from ultralytics.data.augment import LetterBox
from ultralytics.utils import ASSETS
torch.manual_seed(0)
yolo = YOLO("yolo11n.yaml")
for layer in yolo.model.modules():
    if isinstance(layer, torch.nn.BatchNorm2d):
        layer.momentum = 1.0
        torch.nn.init.constant_(layer.weight, 0.3)
for branch in yolo.model.model[-1].cv3:
    torch.nn.init.constant_(branch[-1].bias, -2.0)
    torch.nn.init.normal_(branch[-1].weight, std=0.3)
picture = torch.from_numpy(LetterBox(96)(image=cv2.imread(str(ASSETS / "bus.jpg")))).flip(2).permute(2, 0, 1) / 255
yolo.model.train()(torch.stack([picture.roll(shift, 1) for shift in range(0, 96, 12)]))
yolo.export(format="onnx", imgsz=96, simplify=False)
"""


@needs("ultralytics")
def test_ultralytics(agreed, tmp_path):
    environment = os.environ | OFFLINE | {"YOLO_CONFIG_DIR": str(tmp_path)}
    subprocess.run([sys.executable, "-c", EXPORT_YOLO], cwd=tmp_path, env=environment, check=True)
    assert agreed("ultralytics", tmp_path / "yolo11n.onnx")["boxes"].shape == (5, 4)


@needs("triton")
@pytest.mark.parametrize(
    "program",
    [
        "import texelrt; assert texelrt.devices(); import triton",
        "import moderngl, texelrt; moderngl.create_context(standalone=True, backend='egl'); assert texelrt.devices()",
    ],
    ids=["imported after the driver", "left alone after an application's driver"],
)
def test_tritons_llvm_does_not_meet_mesas(program):
    subprocess.run([sys.executable, "-c", program], check=True)


@needs("insightface")
def test_insightface(agreed, tmp_path):
    model = onnx.parser.parse_model("""
        <ir_version: 9, opset_import: ["": 13]> g (float[N, 3, 112, 112] face) => (float[N, 16] embedding) {
            patches = Conv<strides=[16, 16]>(face, filters)
            active = PRelu(patches, slopes)
            flat = Flatten(active)
            embedding = Gemm(flat, projection)
        }""")
    weights = {"filters": normal(4, 3, 16, 16) / 16, "slopes": normal(4, 1, 1), "projection": normal(196, 16) / 16}
    model.graph.initializer.extend(onnx.numpy_helper.from_array(array, name) for name, array in weights.items())
    onnx.save(model, tmp_path / "arcface.onnx")
    agreed("insightface", tmp_path / "arcface.onnx")


@needs("kokoro_onnx")
def test_kokoro_from_a_session(run_both, tmp_path):
    """No two runtimes agree on its samples (docs/troubleshooting.md), so their count and loudness are compared."""
    np.savez(tmp_path / "voices.npz", seeded=normal(510, 1, 256) / 10)
    model = real_inputs.download("onnx-community/Kokoro-82M-v1.0-ONNX", "onnx/model.onnx")
    ours, theirs = (np.array(each["audio"]) for each in run_both("kokoro", model, tmp_path / "voices.npz"))
    assert ours.shape == theirs.shape and theirs.std() > 1e-3
    assert ours.std() == pytest.approx(theirs.std(), rel=0.1)
