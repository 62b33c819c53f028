"""Realistic input for the models in real_models.py: photos, sentences, printed text, speech and files."""

import functools
import io
import json
from pathlib import Path

import numpy as np
import onnxruntime
from PIL import Image, ImageDraw, ImageFont

from texelrt.models import resnet

SHARED_DATA = Path(__file__).resolve().parents[3] / "shared" / "data"
PHOTO_LABELS = {"chelsea.png": "Egyptian cat", "coffee.png": "espresso"}

MINILM = "Xenova/all-MiniLM-L6-v2"
PIPER = ("rhasspy/piper-voices", "en/en_US/ljspeech/medium/en_US-ljspeech-medium.onnx")
GPT2 = "distilbert/distilgpt2"
GPT2_CACHE_NAMES = [f"{layer}.{part}" for layer in range(6) for part in ("key", "value")]
GPT2_HEADS = 12
GPT2_HEAD_SIZE = 64

SENTENCES = (
    "A graphics card can run a neural network with nothing but its driver.",
    "The cat sleeps on the sofa.",
    "Tomorrow's forecast: heavy rain in the north, clearing by 4 p.m., and unseasonably warm everywhere else.",
)
PRINTED_LINES = ("Invoice number 20481", "Total due: 315.75", "Thank you for your order")
# "Hello world, this is a test."
PHONEMES = "həlˈoʊ wˈɜːld, ðɪs ɪz ɐ tˈɛst."

SPEECH_RATE = 16000
SILERO_CHUNK = 512
SILERO_CONTEXT = 64


def download(repository, file_name):
    from huggingface_hub import hf_hub_download

    return Path(hf_hub_download(repository, file_name))


def photos():
    """The photos of PHOTO_LABELS where they are present, and otherwise two generated pictures."""
    if (SHARED_DATA / "photos").is_dir():
        return [Image.open(SHARED_DATA / "photos" / name).convert("RGB") for name in PHOTO_LABELS]
    return [printed_page(), Image.effect_mandelbrot((320, 256), (-2, -1.2, 1, 1.2), 100).convert("RGB")]


def imagenet_labels(logits):
    names = (SHARED_DATA / "imagenet-labels.txt").read_text(encoding="utf-8").splitlines()
    return [names[index] for index in logits.argmax(1)]


def resnet_feeds():
    return {resnet.INPUT_NAME: image_batch(map(_centre_crop, photos()), resnet.MEAN, resnet.STD)}


def vit_feeds():
    return {"pixel_values": image_batch([_centre_crop(photos()[0])])}


def detr_feeds():
    return {"pixel_values": image_batch([photos()[0].resize((240, 160))], resnet.MEAN, resnet.STD)}


def printed_page():
    page = Image.new("RGB", (416, 192), "white")
    for row, line in enumerate(PRINTED_LINES):
        page.paste(printed_line(line, width=384), (16, 12 + 60 * row))
    return page


def ocr_detector_feeds():
    return {"x": image_batch([printed_page()])}


def ocr_recogniser_feeds():
    return {"x": image_batch(printed_line(line, width=360) for line in PRINTED_LINES[:2])}


def ocr_classifier_feeds():
    upright = printed_line(PRINTED_LINES[0], width=192)
    return {"x": image_batch([upright, upright.rotate(180)])}


def minilm_feeds(sentences=SENTENCES):
    tokenizer = _tokenizer(MINILM)
    tokenizer.enable_padding()
    encodings = tokenizer.encode_batch(list(sentences))
    fields = {"input_ids": "ids", "attention_mask": "attention_mask", "token_type_ids": "type_ids"}
    return {name: np.array([getattr(row, field) for row in encodings], np.int64) for name, field in fields.items()}


def gpt2_feeds(prompt="The quickest way to learn a new language is"):
    """The first step: a whole prompt and an empty cache."""
    empty = np.zeros((1, GPT2_HEADS, 0, GPT2_HEAD_SIZE), np.float32)
    return _gpt2_step(_tokenizer(GPT2).encode(prompt).ids, [empty] * len(GPT2_CACHE_NAMES))


def gpt2_next_feeds(outputs):
    """The step after the one that gave `outputs`: its likeliest token and its cache."""
    logits, *cache = outputs
    return _gpt2_step([logits[0, -1].argmax()], cache)


def piper_feeds(phonemes=PHONEMES):
    """Both noise scales are zero, so the speech does not depend on a random generator."""
    symbols = _piper_config()["phoneme_id_map"]
    ids = [number for symbol in "^" + phonemes for number in symbols[symbol] + symbols["_"]] + symbols["$"]
    return {
        "input": np.array([ids], np.int64),
        "input_lengths": np.array([len(ids)], np.int64),
        "scales": np.array([0, 1, 0], np.float32),
    }


@functools.cache
def speech():
    """PHONEMES as Piper speaks them on onnxruntime, at SPEECH_RATE, with half a second of hiss on either side."""
    voice = onnxruntime.InferenceSession(download(*PIPER)).run(None, piper_feeds())[0].ravel()
    step = _piper_config()["audio"]["sample_rate"] / SPEECH_RATE
    resampled = np.interp(np.arange(0, len(voice), step), np.arange(len(voice)), voice)
    audio = np.pad(resampled, SPEECH_RATE // 2)
    return (audio + np.random.default_rng(0).normal(0, 1e-3, len(audio))).astype(np.float32)


def silero_chunks():
    """The speech as [chunks, 1, samples]. Each chunk starts with the end of the one before, as the model expects."""
    audio = np.pad(speech(), (SILERO_CONTEXT, 0))
    windows = np.lib.stride_tricks.sliding_window_view(audio, SILERO_CONTEXT + SILERO_CHUNK)
    return windows[::SILERO_CHUNK, None].copy()


def silero_feeds(chunk=None, state=None):
    """By default, the loudest chunk and a fresh state."""
    return {
        "input": max(silero_chunks(), key=np.linalg.norm) if chunk is None else chunk,
        "state": np.zeros((2, 1, 128), np.float32) if state is None else state,
        "sr": np.array(SPEECH_RATE, np.int64),
    }


def whisper_feeds():
    from transformers import WhisperFeatureExtractor

    return dict(WhisperFeatureExtractor()(speech(), sampling_rate=SPEECH_RATE, return_tensors="np"))


def sample_files():
    """Magika's name for a file type -> a file of that type."""
    picture = io.BytesIO()
    printed_page().save(picture, "PNG")
    paragraphs = "".join(f"<p>{sentence}</p>\n" for sentence in SENTENCES)
    page = f"<!DOCTYPE html>\n<html>\n<head><title>Notes</title></head>\n<body>\n{paragraphs}</body>\n</html>\n"
    return {
        "python": Path(__file__).read_bytes(),
        "html": page.encode(),
        "png": picture.getvalue(),
    }


def magika_feeds():
    """Each file's first and last 1,024 bytes, padded in the middle with the token 256."""
    edge = 1024
    rows = []
    for content in sample_files().values():
        head, tail = content[:edge], content[-edge:]
        rows.append([*head, *[256] * (2 * edge - len(head) - len(tail)), *tail])
    return {"bytes": np.array(rows, np.int32)}


def _centre_crop(image, size=224, fraction=0.95):
    side = min(image.size) * fraction
    left, top = (image.width - side) / 2, (image.height - side) / 2
    return image.resize((size, size), Image.Resampling.BICUBIC, (left, top, left + side, top + side))


def image_batch(images, mean=0.5, std=0.5):
    pixels = (np.stack([np.asarray(image) for image in images]) / 255 - mean) / std
    return np.ascontiguousarray(pixels.transpose(0, 3, 1, 2), np.float32)


def printed_line(text, width):
    line = Image.new("RGB", (width, 48), "white")
    ImageDraw.Draw(line).text((4, 6), text, "black", ImageFont.load_default(30))
    return line


def _tokenizer(repository):
    from tokenizers import Tokenizer

    return Tokenizer.from_file(str(download(repository, "tokenizer.json")))


def _gpt2_step(tokens, cache):
    past = cache[0].shape[2]
    total = past + len(tokens)
    return {
        "input_ids": np.array([tokens], np.int64),
        "attention_mask": np.ones((1, total), np.int64),
        "position_ids": np.arange(past, total, dtype=np.int64)[None],
        **{f"past_key_values.{name}": tensor for name, tensor in zip(GPT2_CACHE_NAMES, cache, strict=True)},
    }


def _piper_config():
    repository, model = PIPER
    return json.loads(download(repository, f"{model}.json").read_text(encoding="utf-8"))
