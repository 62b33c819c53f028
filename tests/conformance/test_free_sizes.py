"""Random graphs, each at many sizes in one session, against onnxruntime. TEXELRT_SEEDS=100 looks much further."""

import os
import random
from itertools import cycle, pairwise, product

import numpy as np
import pytest
from free_graphs import BREADTHS, LENGTHS, CutBuilder, FreeBuilder, LoopBuilder, free_graph
from harness import Session, assert_same, assert_valid_webgl2, reference

KINDS = {"plain": FreeBuilder, "cuts": CutBuilder, "loops": LoopBuilder}
# Under the tiny limits a texture or buffer holds 4,096 numbers, so the larger sizes split in pieces.
TARGETS = {
    "fragment": ("fragment", {}),
    "compute": ("compute", {}),
    "gpu fragment": ("fragment", {"software": False}),
    "gpu compute": ("compute", {"software": False}),
    "tiny fragment": ("fragment", {"texture_size": 32, "samplers": 16, "draw_buffers": 4, "longest_work": 10**5}),
    "tiny compute": ("compute", {"buffer_bytes": 2**14, "work_groups": 3, "storage_buffers": 12, "software": False}),
}
CASES = list(product(range(int(os.environ.get("TEXELRT_SEEDS", "0"))), KINDS, TARGETS)) or [
    (0, kind, target) for kind, target in zip(cycle(KINDS), TARGETS)
]
_MOST_PROBES = 4


def accepts(segment, sizes):
    """As far as the feeds' sizes tell. The guards that come after those on a read-back size are not reached."""
    try:
        return segment.accepts is None or segment.accepts(sizes)
    except IndexError:
        return True


def sides_of_guards(session, feeds_at, breadth):
    """Pairs of neighbouring points that some segment tells apart."""
    line = [((length, breadth), feeds_at((length, breadth))) for length in LENGTHS[2:]]
    sizes = {point: [size for x in feeds.values() for size in x.shape] for point, feeds in line if feeds}
    segments = [segment for segment in session._runtime.segments() if segment.formulas]
    return [(a, b) for a, b in pairwise(sizes) if any(accepts(x, sizes[a]) != accepts(x, sizes[b]) for x in segments)]


def check_sizes(seed, kind, target):
    backend, limits = TARGETS[target]
    chance = random.Random(seed)
    model, feeds_at = free_graph(seed, KINDS[kind], most_elements=12_000 if "tiny" in target else 60_000)
    other = "compute" if backend == "fragment" else "fragment"
    with Session(model, backend, **limits) as session, Session(model, other) as neighbour:
        uploader = chance.choice([None, None, session, neighbour])

        def check(point):
            if (feeds := feeds_at(point)) is None:
                return
            given = {name: uploader.to_device(x) for name, x in feeds.items()} if uploader else feeds
            outputs = session.run(None, given, keep_on_device=uploader is not None)
            for got, expected in zip(outputs, reference(model, feeds), strict=True):
                try:
                    assert_same(np.asarray(got), expected, atol=5e-5 * np.abs(expected).max(initial=1))
                except AssertionError as error:
                    raise AssertionError(f"at {point}: {error}") from None

        first = 4 * chance.randint(2, 8)
        lengths = [chance.choice(LENGTHS[6:]), first + 1, first, first - 1, first + 2, 71, 64, 5, 4, 3, 2, 1, 0, 33]
        for length in lengths:
            check((length, chance.choice(BREADTHS[2:])))
        for breadth in (1, 0):
            check((first, breadth))
        sides = sides_of_guards(session, feeds_at, chance.choice(BREADTHS[2:]))
        for pair in chance.sample(sides, min(len(sides), _MOST_PROBES)):
            for point in chance.sample(pair, 2):
                check(point)
        assert_valid_webgl2(session)


@pytest.mark.parametrize(("seed", "kind", "target"), CASES)
def test_many_sizes_in_one_session(seed, kind, target):
    check_sizes(f"{seed} {kind} {target}", kind, target)
