"""Runs an unmodified client of onnxruntime on a chosen runtime, and prints its results as JSON.

    python tests/support/onnxruntime_clients.py CLIENT {texelrt,onnxruntime} FILE...

It is a program of its own because a package keeps the onnxruntime that it first imported.
"""

import json
import os
import pickle
import subprocess
import sys
from pathlib import Path

import numpy as np

SENTENCES = ["The cat sleeps on the sofa.", "Heavy rain in the north, clearing later."]
# No client reports its use, looks for a network or installs packages.
OFFLINE = {
    "HF_HUB_DISABLE_TELEMETRY": "1",
    "ORT_DISABLE_TELEMETRY": "1",
    "YOLO_AUTOINSTALL": "false",
    "YOLO_OFFLINE": "true",
}


def results_of(client, runtime, *paths, folder=None, **environment):
    command = [sys.executable, __file__, client, runtime, *paths]
    process = subprocess.run(
        command, env=os.environ | OFFLINE | environment, cwd=folder, capture_output=True, text=True
    )
    assert process.returncode == 0, process.stderr
    return json.loads(process.stdout.splitlines()[-1])


def magika(paths):
    from magika import Magika

    return [[str(result.output.label), result.score] for result in Magika().identify_paths(paths)]


def rapidocr(paths):
    from rapidocr import RapidOCR

    results = map(RapidOCR(), paths)
    return [[text, float(score)] for result in results for text, score in zip(result.txts, result.scores)]


def optimum_encoder(paths):
    from optimum.onnxruntime import ORTModelForFeatureExtraction
    from transformers import AutoTokenizer

    tokens = AutoTokenizer.from_pretrained(paths[0])(SENTENCES, padding=True, return_tensors="pt")
    model = ORTModelForFeatureExtraction.from_pretrained(paths[0], subfolder="onnx", file_name="model.onnx")
    fed = model(**tokens).last_hidden_state
    model.use_io_binding = True
    return {"fed": fed, "bound": model(**tokens).last_hidden_state}


def optimum_generation(paths):
    """Each model is exported here, which checks the export on the runtime."""
    import torch
    from optimum.onnxruntime import ORTModelForCausalLM, ORTModelForSeq2SeqLM

    results = {}
    for kind, path in zip((ORTModelForCausalLM, ORTModelForSeq2SeqLM), paths):
        model, prompt = kind.from_pretrained(path, export=True), torch.tensor([[5, 9, 23, 7]])
        for model.use_io_binding in (False, True):
            found = model.generate(prompt, max_new_tokens=5, output_logits=True, return_dict_in_generate=True)
            name = f"{path.name}, {'bound' if model.use_io_binding else 'fed'}"
            results |= {f"{name} tokens": found.sequences, f"{name} logits": torch.stack(found.logits)}
    return results


def optimum_tools(paths):
    """Its optimiser and quantizer drive onnxruntime's."""
    import torch
    from optimum import onnxruntime as optimum

    kind, tokens = optimum.ORTModelForFeatureExtraction, torch.tensor([[5, 9, 23, 7]])
    model = kind.from_pretrained(paths[0], export=True)
    optimum.ORTOptimizer.from_pretrained(model).optimize(optimum.AutoOptimizationConfig.O2(), "optimized")
    optimum.ORTQuantizer.from_pretrained(model).quantize(
        optimum.AutoQuantizationConfig.arm64(is_static=False), "quantized"
    )
    feed = {"input_ids": tokens, "attention_mask": torch.ones_like(tokens), "token_type_ids": 0 * tokens}
    return {
        name: kind.from_pretrained(name, file_name=f"model_{name}.onnx")(**feed).last_hidden_state
        for name in ("optimized", "quantized")
    }


def sentence_transformers(paths):
    from sentence_transformers import SentenceTransformer

    model = SentenceTransformer(str(paths[0]), backend="onnx", model_kwargs={"file_name": "onnx/model.onnx"})
    return {"embeddings": model.encode(SENTENCES)}


def fastembed(paths):
    from fastembed import TextEmbedding
    from fastembed.common.model_description import ModelSource, PoolingType

    TextEmbedding.add_custom_model("minilm", PoolingType.MEAN, True, ModelSource(hf="Xenova/all-MiniLM-L6-v2"), 384)
    model = TextEmbedding("minilm", cache_dir="cache", specific_model_path=str(paths[0]))
    return {"embeddings": np.stack(list(model.embed(SENTENCES)))}


def onnx_asr(paths):
    """Speech at 8 kHz goes through its resampler, which is a model too."""
    import onnx_asr

    model = onnx_asr.load_model("whisper", paths[0])
    return {"text": model.recognize(np.load(paths[1])[::2], sample_rate=8000, language="en")}


def piper(paths):
    from piper import PiperVoice, SynthesisConfig

    (chunk,) = PiperVoice.load(paths[0]).synthesize("Hello.", SynthesisConfig(noise_scale=0, noise_w_scale=0))
    return {"audio": chunk.audio_float_array}


def faster_whisper(paths):
    from faster_whisper import vad

    audio = np.load(paths[0])
    spans = vad.get_speech_timestamps(audio, vad.VadOptions(min_silence_duration_ms=200, speech_pad_ms=30))
    chances = vad.get_vad_model()(audio[: len(audio) // 512 * 512])
    return {"spans": [[span["start"], span["end"]] for span in spans], "chances": chances}


def ultralytics(paths):
    from ultralytics import YOLO
    from ultralytics.utils import ASSETS

    (result,) = YOLO(paths[0], task="detect").predict(ASSETS / "bus.jpg", imgsz=96, conf=0.01, max_det=5)
    return {"classes": result.boxes.cls.int(), "scores": result.boxes.conf, "boxes": result.boxes.xyxyn}


def insightface(paths):
    """Its session is a subclass of onnxruntime's, which pickles in its own way."""
    from insightface.model_zoo import get_model

    model = get_model(str(paths[0]))
    model.prepare(ctx_id=-1)
    face = np.random.default_rng(0).integers(0, 256, (112, 112, 3), np.uint8)
    return {"embedding": model.get_feat(face), "unpickled": pickle.loads(pickle.dumps(model)).get_feat(face)}


def kokoro(paths):
    import onnxruntime
    from kokoro_onnx import Kokoro

    speaker = Kokoro.from_session(onnxruntime.InferenceSession(str(paths[0])), str(paths[1]))
    return {"audio": speaker.create("hˈaɪ", "seeded", speed=2.0, is_phonemes=True, trim=False)[0]}


def _on_texelrt(client, paths):
    import texelrt
    from texelrt.standin.installed import set_aside

    texelrt.replace_onnxruntime()
    results = client(paths)
    assert not set_aside and sys.modules["onnxruntime"].InferenceSession is texelrt.InferenceSession
    return results


if __name__ == "__main__":
    name, runtime, *files = sys.argv[1:]
    client, paths = globals()[name], [Path(file) for file in files]
    results = _on_texelrt(client, paths) if runtime == "texelrt" else client(paths)
    print(json.dumps(results, default=lambda array: array.tolist()))
