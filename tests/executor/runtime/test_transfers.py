"""Arrays cross to the device and back whole, by each route that their size selects."""

import numpy as np
import pytest
from harness import Session, node_model, normal

from texelrt.device import host_copies
from texelrt.device.opengl import staging


@pytest.mark.parametrize("threads", [1, 5])
@pytest.mark.parametrize("size", [1, 8191, 8193, 65535, 65537, 300_001])
def test_every_element_arrives(monkeypatch, size, threads):
    monkeypatch.setattr(host_copies, "_THREADS", threads)
    monkeypatch.setattr(host_copies, "_WAKING_BYTES", 2**12)
    monkeypatch.setattr(staging, "_MOST_BYTES", 2**19)
    model, feeds = node_model("Neg", [normal(size)])
    (name,) = feeds
    with Session(model, "compute") as session:
        for seed in range(3):
            x = normal(size, seed=seed)
            np.testing.assert_array_equal(session.run(None, {name: x})[0], -x)


def test_a_feed_does_not_overwrite_one_that_is_still_queued():
    model, feeds = node_model("Neg", [normal(100)])
    (name,), arrays = feeds, [normal(100, seed=seed) for seed in range(20)]
    with Session(model, "compute") as session:
        queued = [session.run(None, {name: x}, keep_on_device=True)[0] for x in arrays]
        np.testing.assert_array_equal([each.numpy() for each in queued], -np.array(arrays))
