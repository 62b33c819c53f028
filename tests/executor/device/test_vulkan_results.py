"""Large results, which the GPU writes straight into their arrays."""

import os
import sys

import numpy as np
import pytest
from harness import Session, normal
from planning_tools import model_of

from texelrt.device.vulkan import results

pytestmark = pytest.mark.vulkan

X = normal(600, 512)


@pytest.fixture
def session():
    with Session(model_of("y = Neg(x)", {"x": X.shape})[0], "vulkan") as session:
        if not session._device.adapter.borrows_memory:
            pytest.skip("the driver takes no memory of the host's")
        yield session


def negated(session, scale):
    return session.run(None, {"x": X * scale})[0]


def test_memory_is_used_again_only_once_no_view_is_left(session):
    first = negated(session, 1)
    address, row = first.ctypes.data, first[7:][0]
    del first
    second = negated(session, 2)
    assert second.ctypes.data != address
    np.testing.assert_array_equal(row, -X[7])
    del row
    third = negated(session, 3)
    assert third.ctypes.data == address
    np.testing.assert_array_equal([second, third], [-2 * X, -3 * X])


def test_results_that_are_all_kept_stay_right_and_outlive_the_session(session):
    kept = [negated(session, scale) for scale in range(results._MOST_LOANS + 2)]
    assert len(session._device.blocks.results._loans) == results._MOST_LOANS
    session.close()
    assert not session._device.blocks.results._loans
    for scale, each in enumerate(kept):
        each += 1
        np.testing.assert_array_equal(each, 1 - X * scale)


@pytest.mark.skipif(sys.platform == "win32", reason="it cannot fork")
@pytest.mark.filterwarnings("ignore:.*fork.*:DeprecationWarning")
def test_a_forked_child_reads_a_result_and_the_parent_goes_on(session):
    result = negated(session, 1)
    if not (child := os.fork()):
        os._exit(not np.array_equal(result, -X))
    result[:] = 0
    del result
    np.testing.assert_array_equal(negated(session, 2), -2 * X)
    assert os.waitpid(child, 0)[1] == 0
