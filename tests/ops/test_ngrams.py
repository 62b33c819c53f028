"""TfIdfVectorizer, beyond the plain counts that ONNX's suite has."""

import numpy as np
import pytest
from harness import check_model, node_model

POOL = [2, -1, 0, 1, 2, 2, 1, 0, 2, 0, 1, 1, 1, 1]  # two single tokens, three pairs and two triples
SHAPE = {"ngram_counts": [0, 2, 8], "min_gram_length": 1, "max_gram_length": 3, "max_skip_count": 2}
WEIGHTS = [0.5, 2.0, 3.0, 0.25, 7.0, 1.5, 4.0]
TOKENS = np.random.default_rng(0).integers(-1, 3, (3, 12))


def check(tokens, expected=None, **attributes):
    check_model(*node_model("TfIdfVectorizer", [tokens], **{**SHAPE, **attributes}), expected, paths=["fragment"])


@pytest.mark.parametrize(("mode", "width"), [("IDF", 12), ("TFIDF", 12), ("TF", 2), ("TF", 0)])
def test_weighted_grams(mode, width):
    check(TOKENS[:, :width], mode=mode, pool_int64s=POOL, ngram_indexes=range(7), weights=WEIGHTS)


def test_strings():
    words = np.array(["a", "b", "c", "d"], object)
    check(words[TOKENS[0]], mode="TF", pool_strings=list(words[POOL]), ngram_indexes=[8, 0, 3, 2, 5, 1, 6])


def test_weights_follow_the_pool():
    pool = {"pool_int64s": [5, 6], "ngram_counts": [0], "ngram_indexes": [1, 0], "weights": [10.0, 100.0]}
    check(np.array([5, 6, 5]), [np.float32([100, 20])], mode="TFIDF", **pool)
