"""Published models take inputs of changing sizes on few plans. Select them with `-m large`."""

import pytest
import real_streams
from test_real_models import PIPER_TOLERANCE, TOLERANCE, assert_match, open_reference, open_session

MOST_PLANS = 8


@pytest.mark.large
@pytest.mark.parametrize("backend", ["fragment", "compute"])
@pytest.mark.parametrize("name", real_streams.STREAMS)
def test_thirty_inputs_take_at_most_eight_plans(name, backend):
    stream, reference = real_streams.stream(name), open_reference(name)
    assert len({next(iter(feeds.values())).shape for feeds in stream}) > 2 * MOST_PLANS
    with open_session(name, backend) as session:
        for feeds in stream:
            expected = reference.run(None, feeds)
            assert_match(session.run(None, feeds), expected, PIPER_TOLERANCE if name == "piper" else TOLERANCE)
        assert session.stats().plans_built <= MOST_PLANS
