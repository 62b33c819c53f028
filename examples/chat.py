"""Chats with a language model, and prints its tokens as they come. docs/decoding.md says how to export one.

pip install tokenizers
python examples/chat.py smollm2/
"""

import argparse
import json
from collections.abc import Iterator
from itertools import islice
from pathlib import Path

import numpy as np

import texelrt

# The turns of SmolLM2 and Qwen. Another family of models has a template of its own.
TURN = "<|im_start|>user\n{}<|im_end|>\n<|im_start|>assistant\n"
END_OF_TURN = "<|im_end|>"


class Conversation:
    """The cache stays on the device, where each run appends to it."""

    def __init__(self, session: texelrt.InferenceSession, head_size: int) -> None:
        self.session, self.length = session, 0
        inputs = {each.name: each for each in session.get_inputs()}
        self.input_names = list(inputs)
        self.cache = {
            name: np.zeros((1, each.shape[1], 0, head_size), np.float16 if "float16" in each.type else np.float32)
            for name, each in inputs.items()
            if name.startswith("past_key_values.")
        }
        self.presents = [name.replace("past_key_values", "present") for name in self.cache]

    def next_token(self, tokens: list[int]) -> int:
        """The likeliest after these and all that came before."""
        past, self.length = self.length, self.length + len(tokens)
        feeds = self.cache | {
            "input_ids": np.array([tokens], np.int64),
            "attention_mask": np.ones((1, self.length), np.int64),
            "position_ids": np.arange(past, self.length, dtype=np.int64)[None],
        }
        feeds = {name: feeds[name] for name in self.input_names}  # some exports count positions themselves
        logits, *cache = self.session.run(["logits", *self.presents], feeds, keep_on_device=self.presents)
        self.cache = dict(zip(self.cache, cache))
        return int(logits[0, -1].argmax())

    def reply(self, tokens: list[int]) -> Iterator[int]:
        """It has no end. The last token taken from it is not yet in the cache."""
        while True:
            tokens = [self.next_token(tokens)]
            yield tokens[0]


def head_size_in(folder: Path) -> int:
    if (folder / "genai_config.json").exists():
        return json.loads((folder / "genai_config.json").read_text())["model"]["decoder"]["head_size"]
    config = json.loads((folder / "config.json").read_text())
    return config.get("head_dim") or config["hidden_size"] // config["num_attention_heads"]


def main() -> None:
    from tokenizers import Tokenizer
    from tokenizers.decoders import DecodeStream

    parser = argparse.ArgumentParser(description="Chat with a language model. An empty line ends the chat.")
    parser.add_argument("folder", type=Path, help="with model.onnx and tokenizer.json")
    parser.add_argument("--most-tokens", type=int, default=256, metavar="N", help="in a reply (default: %(default)s)")
    arguments = parser.parse_args()
    tokenizer = Tokenizer.from_file(str(arguments.folder / "tokenizer.json"))
    end, unfed = tokenizer.token_to_id(END_OF_TURN), []
    with texelrt.InferenceSession(arguments.folder / "model.onnx") as session:
        conversation = Conversation(session, head_size_in(arguments.folder))
        while line := input("> "):
            text = DecodeStream(skip_special_tokens=True)  # it holds back a character that spans tokens
            prompt, token = unfed + tokenizer.encode(TURN.format(line)).ids, end
            for token in islice(conversation.reply(prompt), arguments.most_tokens):
                if token == end:
                    break
                print(text.step(tokenizer, token) or "", end="", flush=True)
            print()
            unfed = [token] * (token != end) + tokenizer.encode(END_OF_TURN + "\n").ids


if __name__ == "__main__":
    main()
