"""Damaged files give a result or a `TexelError`, and nothing else."""

import io
import json
import random
import sys
import tracemalloc
from collections import Counter
from pathlib import Path

import numpy as np
import pytest
from harness import normal
from serving import in_new_process
from tza_files import tza_bytes

from texelrt import TexelError
from texelrt.cli.float_pictures import parse_pfm, write_pfm
from texelrt.compiler import tuning_file
from texelrt.glsl.kernels.fragment.mipmap import Mipmap
from texelrt.glsl.kernels.fragment.tile import Tile
from texelrt.glsl.target import Target
from texelrt.models import tza

large = pytest.mark.large
ROUNDS = [1000, pytest.param(20_000, marks=large)]
_PIECES = (
    b"",
    b"\0",
    b"\xff" * 4,
    b"\xff" * 8,
    b"999999999",
    b"-",
    b"1e999",
    b"null",
    b"[",
    b"{}",
    b'"',
    b"\\ud800",
    b" ",
)


@pytest.mark.skipif(sys.platform != "linux", reason="caps memory as Linux does")
@pytest.mark.parametrize(
    ("first", "count", "backend"),
    [
        pytest.param(0, 600, None, id="quick"),
        pytest.param(0, 20_000, None, id="planned", marks=large),
        pytest.param(20_000, 300, "fragment", id="fragment", marks=large),
        pytest.param(21_000, 300, "compute", id="compute", marks=large),
    ],
)
def test_mutated_models(first, count, backend):
    code = f"import model_fuzzer; model_fuzzer.main({first}, {count}, {backend!r})"
    summary = json.loads(in_new_process(code, timeout=3000, OPENBLAS_NUM_THREADS="1").splitlines()[-1])
    assert summary["faults"] == []
    assert summary["outcomes"]["result"] > count / 4 and summary["outcomes"]["LimitError"] > 0


def fuzz(read, original, count):
    """`read` gives something false for a file that it ignores."""
    chance, outcomes = random.Random(0), Counter()
    tracemalloc.start()
    try:
        for _ in range(count):
            data = bytearray(original)
            for _ in range(chance.randint(1, 3)):
                at = chance.randrange(len(data) + 1)
                piece = chance.choice([chance.randbytes(1), chance.choice(_PIECES)])
                data[at : at + chance.choice([len(piece), len(piece), 0, 1, 9, len(data)])] = piece
            try:
                outcomes[bool(read(bytes(data)))] += 1
            except TexelError:
                outcomes[False] += 1
        assert tracemalloc.get_traced_memory()[1] < 10**7
    finally:
        tracemalloc.stop()
    assert outcomes[True] and outcomes[False]


@pytest.mark.parametrize("count", ROUNDS)
def test_mutated_tza(count):
    original = tza_bytes({"enc_conv0.weight": normal(1, 1, 3, 3), "enc_conv0.bias": normal(4).astype(np.float16)})
    fuzz(tza.parse, original, count)


@pytest.mark.parametrize("count", ROUNDS)
def test_mutated_pfm(count):
    write_pfm(file := io.BytesIO(), normal(2, 1, 3))
    fuzz(lambda data: parse_pfm(data, "the file").size, file.getvalue(), count)


@pytest.mark.parametrize("count", ROUNDS)
def test_mutated_tuning_files(count, tmp_path, monkeypatch):
    path = tmp_path / "tuning.json"
    monkeypatch.setenv("TEXELRT_TUNING_FILE", str(path))
    monkeypatch.setattr("logging.Logger.warning", lambda *_: None)  # or pytest would keep each one

    problem, stored, chosen = "matmul 1x1x64x24", Mipmap(levels=2), Counter()

    def read(data):
        path.write_bytes(data)
        tuning_file._read_or_warn.cache_clear()
        choose = tuning_file.stored_chooser("Example GPU", Target())
        if choose is not None:
            # The file gives the tile for fp16, which is not this target's precision.
            choice = choose(problem, lambda: [Tile(rows=1, texels=1, split=4), stored], "default")
            entries = [each for each in json.loads(data)["entries"] if each["precision"] == "fp32"]
            assert choice == (stored if entries[-1]["choices"].get(problem) == repr(stored) else "default")
            chosen[choice] += 1
        return choose

    fuzz(read, (Path(__file__).parents[1] / "tuning" / "format1.json").read_bytes(), count)
    assert chosen[stored] and chosen["default"]
