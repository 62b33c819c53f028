"""TfIdfVectorizer. Each run of tokens walks a trie of the pool, one level in each pass."""

from __future__ import annotations

from collections.abc import Sequence
from itertools import pairwise

import numpy as np

from texelrt.glsl.ir import views
from texelrt.glsl.ir.algebra import minimum, select
from texelrt.glsl.ir.expr import Expr
from texelrt.glsl.ir.kinds import Array
from texelrt.glsl.ir.tensor import Tensor, apply, compute, constant
from texelrt.ops.choices import refuses_other_than
from texelrt.ops.common import on_host, require
from texelrt.ops.gather import gather
from texelrt.ops.registry import Ints, operator
from texelrt.ops.scatter import scatter_elements
from texelrt.ops.sorting import bisect


def _grams(pool: Sequence[int], starts: Ints) -> list[Ints]:
    grams: list[Ints] = []
    for length, (start, end) in enumerate(pairwise((*starts, len(pool))), 1):
        fits = 0 <= start <= end <= len(pool) and (end - start) % length == 0
        require(fits, f"ngram_counts does not divide the pool into whole {length}-grams")
        grams += [tuple(pool[at : at + length]) for at in range(start, end, length)]
    require(len(set(grams)) == len(grams), "an n-gram is in the pool twice")
    return grams


def _numbered(x: Tensor, pool: Sequence[str]) -> tuple[Tensor, list[int]]:
    """Numbers in place of strings."""
    numbers = {text: number for number, text in enumerate(pool)}

    def looked_up(strings: Array) -> Array:
        return np.array([numbers.get(text, -1) for text in strings.flat], np.int32).reshape(strings.shape)

    return on_host(looked_up, x), [numbers[text] for text in pool]


def _descended(nodes: Tensor, rows: Tensor, depth: int, edges: Sequence[tuple[int, int]]) -> Tensor:
    """For each row, skip and start, which of the sorted (node, token) edges its next token takes, or their count."""
    count = len(edges)
    parents, tokens = (constant(column, dtype) for column, dtype in zip(zip(*edges), (np.int32, np.int64)))

    def element(row: Expr, skip: Expr, start: Expr) -> Expr:
        position = start + (skip + 1) * depth
        node, token = nodes[row, skip, start], rows[row, position]
        at = bisect(0, count, count, lambda n: select(parents[n].eq(node), tokens[n] < token, parents[n] < node))
        return select(
            (position < rows.shape[1]) & (at < count) & parents[at].eq(node) & tokens[at].eq(token), at, count
        )

    return compute(nodes.shape, np.int32, element)


def _frequencies(rows: Tensor, grams: Sequence[Ints], lengths: range, skips: int) -> Tensor:
    """How often each row has each gram."""
    batch, width = rows.shape
    counts = views.full((batch, len(grams) + 1), 0.0, np.float32)  # the last column is for what is no gram
    nodes = views.full((batch, min(skips, width) + 1, width), 0, np.int32)
    positions = {gram: at for at, gram in enumerate(grams)}
    numbers: dict[Ints, int] = {(): 0}
    for length in range(1, min(lengths.stop - 1, width, max(map(len, grams), default=0)) + 1):
        prefixes = sorted({gram[:length] for gram in grams if len(gram) >= length})
        nodes = _descended(nodes, rows, length - 1, [(numbers[each[:-1]], each[-1]) for each in prefixes])
        numbers = {each: at for at, each in enumerate(prefixes)}
        if length in lengths:
            ends = views.narrow(nodes, 1, 0, 1) if length == 1 else nodes  # a single token has nothing to skip
            columns = constant([*(positions.get(each, len(grams)) for each in prefixes), len(grams)], np.int32)
            found = views.reshape(gather(columns, ends), (batch, ends.shape[1] * width))
            counts = scatter_elements(counts, found, views.full(found.shape, 1.0, np.float32), axis=1, reduction="add")
    return views.narrow(counts, 1, 0, len(grams))


@operator("TfIdfVectorizer", 9, refuses=refuses_other_than(mode=("TF", "IDF", "TFIDF")))
def tf_idf_vectorizer(
    x: Tensor,
    *,
    max_gram_length: int,
    max_skip_count: int,
    min_gram_length: int,
    mode: str,
    ngram_counts: Ints,
    ngram_indexes: Ints,
    pool_int64s: Sequence[int] = (),
    pool_strings: Sequence[str] = (),
    weights: Sequence[float] = (),
) -> Tensor:
    """As the specification says, `weights` is in the order of the pool. onnxruntime takes that of the output."""
    require(x.rank in (1, 2), f"it takes a row or a matrix, not shape {list(x.shape)}")
    require(0 < min_gram_length <= max_gram_length and max_skip_count >= 0, "its lengths or skips are out of range")
    tokens, pool = _numbered(x, pool_strings) if x.dtype.hasobject else (x, pool_int64s)
    grams = _grams(pool, ngram_counts)
    fits = len(grams) == len(ngram_indexes) and len(weights) in (0, len(grams)) and min(ngram_indexes, default=-1) >= 0
    require(fits, f"ngram_indexes and weights do not fit a pool of {len(grams)} n-grams for {x.dtype} tokens")
    rows = views.reshape(tokens, (1, *x.shape)[-2:])
    scores = _frequencies(rows, grams, range(min_gram_length, max_gram_length + 1), max_skip_count)
    if mode == "IDF":
        scores = apply(minimum, scores, 1.0)
    if mode != "TF" and weights:
        scores = scores * constant(weights, np.float32)
    zeros = views.full((rows.shape[0], max(ngram_indexes) + 1), 0.0, np.float32)
    columns = views.expand(constant(ngram_indexes, np.int64), scores.shape)
    y = scatter_elements(zeros, columns, scores, axis=1, reduction="add")
    return views.reshape(y, (*x.shape[:-1], y.shape[1]))
