"""Transcribes speech with Whisper, half a minute at a time. docs/decoding.md says how to export it.

pip install transformers
python examples/transcribe.py whisper/ speech.wav
"""

import argparse
import wave
from collections.abc import Iterator
from itertools import islice, takewhile
from pathlib import Path

import numpy as np

import texelrt

RATE, SECONDS, MOST_TOKENS = 16_000, 30, 440


def tokens_heard(
    encoder: texelrt.InferenceSession, decoder: texelrt.InferenceSession, features: np.ndarray, prompt: list[int]
) -> Iterator[int]:
    """The likeliest token at each step, without end. `decoder` is optimum's merged one."""
    (heard,) = encoder.run(None, {"input_features": features}, keep_on_device=True)
    pasts = [each for each in decoder.get_inputs() if each.name.startswith("past_key_values.")]
    feeds = {each.name: np.zeros((1, each.shape[1], 0, each.shape[3]), np.float32) for each in pasts}
    feeds |= {"encoder_hidden_states": heard, "use_cache_branch": np.array([False])}
    tokens, renewed = prompt, [each.name for each in pasts]
    while True:
        presents = [name.replace("past_key_values", "present") for name in renewed]
        feeds["input_ids"] = np.array([tokens], np.int64)
        logits, *cache = decoder.run(["logits", *presents], feeds, keep_on_device=presents)
        feeds |= dict(zip(renewed, cache), use_cache_branch=np.array([True]))
        # Only the first step gives the keys and values of the speech. They serve all the others.
        tokens, renewed = [int(logits[0, -1].argmax())], [name for name in renewed if ".decoder." in name]
        yield tokens[0]


def read_speech(path: Path) -> np.ndarray:
    with wave.open(str(path)) as file:
        if (file.getsampwidth(), file.getframerate()) != (2, RATE):
            raise SystemExit(f"{path} is not 16 bits at {RATE} Hz; convert it: ffmpeg -i {path} -ar {RATE} speech.wav")
        samples = np.frombuffer(file.readframes(file.getnframes()), "<i2").reshape(-1, file.getnchannels())
    return samples.mean(1, np.float32) / 2**15


def main() -> None:
    from tokenizers import Tokenizer
    from transformers import WhisperFeatureExtractor

    parser = argparse.ArgumentParser(description="Transcribe a WAV file with Whisper.")
    parser.add_argument("folder", type=Path, help="with encoder_model.onnx and decoder_model_merged.onnx")
    parser.add_argument("speech", type=Path)
    parser.add_argument("--language", default="en", help="default: %(default)s")
    arguments = parser.parse_args()
    folder, speech = arguments.folder, read_speech(arguments.speech)
    tokenizer = Tokenizer.from_file(str(folder / "tokenizer.json"))
    extractor = WhisperFeatureExtractor.from_pretrained(folder)
    names = ("endoftext", "startoftranscript", arguments.language, "transcribe", "notimestamps")
    end, *prompt = (tokenizer.token_to_id(f"<|{name}|>") for name in names)
    if None in prompt:
        parser.error(f"this model does not know the language {arguments.language!r}")
    with (
        texelrt.InferenceSession(folder / "encoder_model.onnx") as encoder,
        texelrt.InferenceSession(folder / "decoder_model_merged.onnx") as decoder,
    ):
        for start in range(0, len(speech), RATE * SECONDS):
            features = extractor(speech[start : start + RATE * SECONDS], sampling_rate=RATE, return_tensors="np")
            tokens = islice(tokens_heard(encoder, decoder, features["input_features"], prompt), MOST_TOKENS)
            print(tokenizer.decode(list(takewhile(lambda token: token != end, tokens))).strip(), flush=True)


if __name__ == "__main__":
    main()
