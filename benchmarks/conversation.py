"""The decoding stream: a prompt, and then a token at a time, with each run's cache fed to the next."""

from dataclasses import dataclass, field

import numpy as np

from benchmarks.llama import Llama
from benchmarks.peers import Outputs, Runner, TexelRunner
from benchmarks.workloads import Feeds, Network, Workload

PROMPT, STEPS = 12, 200


@dataclass(frozen=True)
class Conversation(Workload):
    """Its tokens are seeded and not the likeliest, so that every peer is fed the same ones."""

    llama: Llama = field(default_factory=Llama)

    @classmethod
    def of(cls, name: str, title: str, llama: Llama) -> "Conversation":
        def prompt(rng: np.random.Generator) -> Feeds:
            return llama.token_feeds(rng.integers(llama.vocabulary, size=(1, PROMPT)), 0)

        return cls(name, title, Network(None, llama.weights, llama.graph), prompt, llama=llama)

    def feeds(self, count: int = 3) -> list[Feeds]:
        """Without the cache, which `carrying_cache` adds."""
        rng = np.random.default_rng(0)
        prompt, tokens = self.draw_feeds(rng), rng.integers(self.llama.vocabulary, size=(STEPS, 1, 1))
        return [prompt, *(self.llama.token_feeds(token, PROMPT + step) for step, token in enumerate(tokens))][:count]

    def _onnx_bytes(self) -> bytes:
        return self.llama.graph().SerializeToString()


def carrying_cache(llama: Llama, run: Runner, cache: Outputs) -> Runner:
    """A runner that gives only the logits. texelrt's cache stays on the device, and a peer's is in NumPy."""
    past_names, present_names = llama.past_names, llama.present_names

    def step(token_feeds: Feeds) -> Outputs:
        nonlocal cache
        feeds = token_feeds | dict(zip(past_names, cache))
        if isinstance(run, TexelRunner):
            logits, *cache = run.session.run(None, feeds, keep_on_device=present_names)
        else:
            logits, *cache = run(feeds)
        return [np.asarray(logits)]

    return step
