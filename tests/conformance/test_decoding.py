"""Decoders give onnxruntime's greedy tokens on a few plans, through the loops of examples/."""

import runpy
import sys
import wave
from functools import cache
from itertools import islice
from pathlib import Path

import numpy as np
import onnx
import onnxruntime
import pytest
import real_inputs
from decoder_exports import folder_of
from harness import BACKENDS
from planning_tools import Llama

import texelrt

ROOT = Path(__file__).parents[2]
CHAT, TRANSCRIBE = (runpy.run_path(str(ROOT / "examples" / name)) for name in ("chat.py", "transcribe.py"))
TINY = Llama(layers=2, heads=4, cached_heads=2, head_size=8, inner=24, vocabulary=50)
MOST_PLANS, TOKENS = 6, 12


class Reference(onnxruntime.InferenceSession):
    """onnxruntime on the CPU, with the examples' `run`."""

    def run(self, names, feeds, keep_on_device=False):
        return super().run(names, feeds)


class Bound(texelrt.InferenceSession):
    """The examples' `run`, made of the calls that code written for onnxruntime's GPUs makes."""

    def run(self, names, feeds, *options, keep_on_device=False):
        if options:  # the binding's own call
            return super().run(names, feeds, *options, keep_on_device=keep_on_device)
        names, binding = names or [each.name for each in self.get_outputs()], self.io_binding()
        kept = names if keep_on_device is True else keep_on_device
        for name, value in feeds.items():
            (binding.bind_cpu_input if isinstance(value, np.ndarray) else binding.bind_ortvalue_input)(name, value)
        for name in names:
            binding.bind_output(name, "cuda" if name in kept else "cpu")
        self.run_with_iobinding(binding)
        return [value if name in kept else value.numpy() for name, value in zip(names, binding.get_outputs())]


every_way = pytest.mark.parametrize("session_type", [texelrt.InferenceSession, Bound], ids=["kept", "bound"])
both_paths = pytest.mark.parametrize("backend", BACKENDS)


def chatted(session, head_size, conversations, count):
    """The replies to each conversation's prompts, `count` tokens each."""
    replies = []
    for prompts in conversations:
        conversation = CHAT["Conversation"](session, head_size)
        replies += [list(islice(conversation.reply(prompt), count)) for prompt in prompts]
    return replies


@every_way
@both_paths
def test_a_tiny_llama_holds_conversations_on_a_few_plans(session_type, backend):
    model = TINY.graph().SerializeToString()
    conversations = [[[1, 2, 3, 4, 5], [6, 7, 8]], [[9, 10, 11], [12, 13, 14, 15]], [list(range(20)), [3, 4]]]
    expected = chatted(Reference(model), TINY.head_size, conversations, 6)
    assert len({token for reply in expected for token in reply}) > 5
    with session_type(model, backend=backend) as session:
        assert chatted(session, TINY.head_size, conversations, 6) == expected
        assert session.stats().plans_built <= MOST_PLANS and not session.stats().host_nodes


@cache
def smollm2_conversations(name):
    """Prompts, and onnxruntime's replies with float activations, which the 4-bit file lets it round to 8 bits."""
    from tokenizers import Tokenizer

    tokenizer, model = (
        Tokenizer.from_file(str(folder_of(name) / "tokenizer.json")),
        onnx.load(folder_of(name) / "model.onnx"),
    )
    for attribute in (each for node in model.graph.node for each in node.attribute if each.name == "accuracy_level"):
        attribute.i = 0
    lines = [["What is the capital of France?", "And of Spain?"], ["Name three colours."]]
    conversations = [[tokenizer.encode(CHAT["TURN"].format(line)).ids for line in each] for each in lines]
    replies = chatted(Reference(model.SerializeToString()), 64, conversations, TOKENS)
    assert "Paris" in tokenizer.decode(replies[0])
    return conversations, replies


@pytest.mark.large
@every_way
@both_paths
@pytest.mark.parametrize("name", ["smollm2", "smollm2_int4"])
def test_smollm2_gives_onnxruntime_s_tokens(name, session_type, backend):
    conversations, expected = smollm2_conversations(name)
    with session_type(folder_of(name) / "model.onnx", backend=backend) as session:
        assert chatted(session, CHAT["head_size_in"](folder_of(name)), conversations, TOKENS) == expected
        assert session.stats().plans_built <= MOST_PLANS and not session.stats().host_nodes


@pytest.mark.large
@every_way
@both_paths
def test_whisper_s_merged_decoder_gives_onnxruntime_s_tokens(session_type, backend):
    features, folder = real_inputs.whisper_feeds()["input_features"], folder_of("whisper")
    encoder, path = Reference(folder / "encoder_model.onnx"), folder / "decoder_model_merged.onnx"
    start, english, transcribe, no_timestamps = 50258, 50259, 50359, 50363

    def transcribed(decoder):
        prompts = [[start, english, transcribe, no_timestamps], [start, english]]
        return [list(islice(TRANSCRIBE["tokens_heard"](encoder, decoder, features, each), TOKENS)) for each in prompts]

    with session_type(path, backend=backend) as decoder:
        assert transcribed(decoder) == transcribed(Reference(path))
        assert decoder.stats().plans_built <= MOST_PLANS and not decoder.stats().host_nodes


@pytest.mark.large
def test_the_chat_example_answers(monkeypatch, capsys):
    lines = iter(["What is the capital of France?", "And of Spain?", ""])
    monkeypatch.setattr("builtins.input", lambda _: next(lines))
    monkeypatch.setattr(sys, "argv", ["chat.py", str(folder_of("smollm2")), "--most-tokens", "10"])
    CHAT["main"]()
    first, second = capsys.readouterr().out.splitlines()
    assert "Paris" in first and "Madrid" in second


@pytest.mark.large
def test_the_transcriber_example_hears_the_words(tmp_path, monkeypatch, capsys):
    with wave.open(str(tmp_path / "speech.wav"), "wb") as file:
        file.setparams((1, 2, real_inputs.SPEECH_RATE, 0, "NONE", ""))
        file.writeframes((real_inputs.speech() * 2**14).astype("<i2").tobytes())
    monkeypatch.setattr(sys, "argv", ["transcribe.py", str(folder_of("whisper")), str(tmp_path / "speech.wav")])
    TRANSCRIBE["main"]()
    assert "this is a test" in capsys.readouterr().out.lower()
