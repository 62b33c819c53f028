"""Tiled against untiled, on generated graphs over every rule. TEXELRT_TILING_SEEDS multiplies their number."""

import os
import re

import numpy as np
import onnxruntime
import pytest
from harness import assert_same
from local_graphs import LAYERS, MOVERS, local_graph

from texelrt import InferenceSession, InputError
from texelrt.tiling.rules import RULES

SEEDS = int(os.environ.get("TEXELRT_TILING_SEEDS", "1"))


def least_tile(session, feed):
    """The tile with the least room for a rule that understates its reach."""
    tile = 1
    while True:
        try:
            session.run_tiled(None, feed, tile=tile, progress=stop)
        except InputError as error:
            tile = int(re.search(r"needs at least (\d+)", str(error))[1])
        except StopIteration:
            return tile


def stop(done, total):
    raise StopIteration


def was_cut(session, image, extra):
    """Compares one run with tiles of the least size, or `extra` more."""
    feed, totals = {"x": image}, []
    tile = least_tile(session, feed) + extra
    tiled = session.run_tiled(None, feed, tile=tile, progress=lambda done, total: totals.append(total))
    assert_same(tiled, session.run(None, feed))
    return totals[0] > 1


def run_by_onnxruntime(session, model):
    """It then runs the tiles as well as the whole, so that hundreds of graphs compile no shader."""
    options = onnxruntime.SessionOptions()
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
    options.intra_op_num_threads, options.log_severity_level = 1, 4
    peer = onnxruntime.InferenceSession(model.SerializeToString(), options)
    session.run = lambda names, feed, *_, **__: peer.run(None, {"x": np.ascontiguousarray(feed["x"])})


def test_every_rule_has_a_layer():
    assert {*LAYERS} == {*RULES, "Concat"}


@pytest.mark.parametrize("op_type", LAYERS)
def test_tiles_are_cut_rightly(op_type):
    cut = []
    for seed in range(SEEDS * (12 if op_type in MOVERS else 2)):
        model, image = local_graph(op_type, seed)
        assert op_type in {node.op_type for node in model.graph.node} or op_type == "Concat"
        with InferenceSession(model) as session:
            run_by_onnxruntime(session, model)
            cut.append(was_cut(session, image, extra=7 * (seed % 2)))
    assert np.mean(cut) >= 0.5


@pytest.mark.parametrize("op_type", ["ConvTranspose", "AveragePool", "Resize", "Pad", "Slice"])
def test_the_shaders_agree_with_the_rules(op_type):
    cut = []
    for seed in range(SEEDS):
        model, image = local_graph(op_type, seed)
        with InferenceSession(model) as session:
            cut.append(was_cut(session, image, extra=7))
    assert np.mean(cut) >= 0.5
