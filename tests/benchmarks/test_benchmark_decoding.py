"""The decoding benchmarks, on a Llama of a few thousand weights."""

from math import prod

import numpy as np
import pytest
from harness import reference

from benchmarks import decoding
from benchmarks.conversation import Conversation
from benchmarks.llama import Llama
from benchmarks.report import Report, markdown
from benchmarks.stream_measure import Pass, measure_stream
from benchmarks.streams import STREAMS

TINY = Llama(layers=2, heads=4, cached_heads=2, head_size=8, inner=24, vocabulary=50)


@pytest.fixture
def tiny(monkeypatch):
    stream = Conversation.of("decoding", "Tiny", TINY)
    monkeypatch.setitem(STREAMS, "decoding", stream)
    return stream


def test_the_stream_is_a_prompt_and_200_steps():
    feeds = STREAMS["decoding"].feeds(1000)
    assert [feed["input_ids"].shape for feed in feeds] == [(1, 12)] + [(1, 1)] * 200
    assert np.hstack([feed["position_ids"] for feed in feeds]).tolist() == [list(range(212))]
    assert feeds[-1]["attention_mask"].shape == (1, 212)


def test_the_llama_is_causal_and_its_cache_stands_for_the_earlier_tokens():
    model, tokens = TINY.graph(), np.arange(14).reshape(2, 7)
    whole, *_ = reference(model, TINY.feeds(tokens, TINY.cache(batch=2)))
    first, *cache = reference(model, TINY.feeds(tokens[:, :4], TINY.cache(batch=2)))
    rest, *_ = reference(model, TINY.feeds(tokens[:, 4:], cache))
    np.testing.assert_allclose(np.concatenate([first, rest], 1), whole, atol=1e-5)
    assert not np.allclose(reference(model, TINY.feeds(tokens[:, 4:], TINY.cache(4, 2)))[0], rest, atol=0.1)


@pytest.mark.large
def test_the_llama_has_as_many_weights_as_smollm2():
    assert sum(prod(each.shape) for each in Llama().weights().values()) == 134_515_008


def test_the_stream_reports_plans_and_passes_a_layer(tiny, tmp_path):
    task = Pass("decoding", "ort-cpu", tiny.onnx_path(tmp_path), 4, float("inf"), tmp_path / "expected")
    row = {peer: measure_stream(task._replace(peer=peer)) for peer in ("ort-cpu", "texelrt")}
    ours = row["texelrt"]
    assert ours.failure is None and 0 < ours.relative_error < 1e-4 and len(ours.times_ms) == 4
    text = markdown(Report("", "", streams={"decoding": row}))
    assert f"| {ours.plans} | {ours.passes} ({ours.passes / 2:.1f} a layer) |" in text


def test_the_command_times_only_right_results(tiny, tmp_path, monkeypatch, capsys):
    small = {"LENGTHS": (4, 9), "PRODUCTS": [(64, 24)], "CYCLED_BYTES": 2000, "_STEPS": 2, "_ROUNDS": 1}
    for name, value in small.items():
        monkeypatch.setattr(decoding, name, value)
    monkeypatch.setattr(decoding, "BALLAST", 128)
    monkeypatch.setattr(decoding, "_WARM_UP_RUNS", 1)
    decoding.main(["--cache", str(tmp_path)])
    assert [" ".join(line.partition(":")[0].split()) for line in capsys.readouterr().out.splitlines()[1:]] == [
        "step at 4 cached tokens",
        "step at 9 cached tokens",
        "one row, 64 by 24, 32 bits",
        "one row, 64 by 24, 4 bits",
    ]
    monkeypatch.setattr(decoding, "FLOAT32_TOLERANCE", -1)
    with pytest.raises(SystemExit, match="64 by 24 in 32 bits: relative error"):
        decoding.main(["--only", "products"])
