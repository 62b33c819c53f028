"""A run like the last one skips the search for its plan, and none of the checks."""

import numpy as np
import pytest
from gl_application import parse
from harness import BACKENDS, Session, normal

import texelrt

pytestmark = pytest.mark.parametrize("backend", BACKENDS)

LOOKUP = """(float[?, 3] table, int64[2] rows) => (float[2, 3] y, float[2, 3] z) {
    next = Add(rows, rows)  y = Gather(table, rows)  z = Gather(table, next)
}"""


def check(session, rows, length=9, names=("y", "z")):
    table, rows = normal(length, 3, seed=sum(rows)), np.int64(rows)
    expected = {"y": table[rows], "z": table[2 * rows]}
    for name, got in zip(names, session.run(list(names), {"table": table, "rows": rows}), strict=True):
        np.testing.assert_array_equal(got, expected[name])


@pytest.fixture
def session(backend):
    with Session(parse(LOOKUP), backend) as session:
        for rows in ([0, 1], [4, 2], [3, 3]):
            check(session, rows)
        assert session._runtime._repeat is not None
        yield session


@pytest.mark.parametrize("rows", [[0, 9], [0, 5]], ids=["fed", "computed"])
def test_an_index_out_of_range_is_still_an_error(session, rows):
    with pytest.raises(texelrt.InputError, match="Gather"):
        session.run(None, {"table": normal(9, 3), "rows": np.int64(rows)})
    check(session, [1, 2])


def test_other_shapes_and_outputs_come_between(session):
    for length, names in ((9, ("z", "y")), (900, ("y", "z")), (9, ("y", "z")), (9, ("z",))):
        for rows in ([0, 1], [4, 2], [3, 1]):
            check(session, rows, length, names)


def test_blocks_that_were_dropped_to_make_room_are_not_used(session):
    session._device.call(session._runtime._drop_plans, lambda _: True)
    check(session, [2, 1])
    assert session.stats().plans_built == 2


def test_random_numbers_still_differ(backend):
    with Session(parse("(float[8] x) => (float[8] y) { r = RandomUniformLike(x)  y = Add(x, r) }"), backend) as session:
        assert len({session.run(None, {"x": normal(8)})[0].tobytes() for _ in range(5)}) == 5


def test_feeds_that_need_converting_still_get_it(session):
    table = normal(3, 9).T
    for fed in (table, table.astype(">f4"), table.tolist(), table.copy(), table.copy()):
        np.testing.assert_array_equal(session.run(["y", "z"], {"table": fed, "rows": np.int64([1, 2])})[0], table[1:3])
    with pytest.raises(texelrt.InputError, match="float64"):
        session.run(["y", "z"], {"table": table.astype(float), "rows": np.int64([1, 2])})


def test_an_integer_that_passes_32_bits_is_still_exact(backend):
    with Session(parse("(int64[2] x) => (int64[2] y) { y = Mul(x, x) }"), backend) as session:
        for value in (1, 2, 3, 2**20, 5):
            assert session.run(None, {"x": np.int64([value, -value])})[0].tolist() == [value**2] * 2
