"""Indices, offsets, lanes, pieces and texture coordinates agree with each other."""

from itertools import permutations, product

import numpy as np
from hypothesis import given, settings
from hypothesis import strategies as st

from texelrt.glsl.codegen.layout import Layout, Reordered
from texelrt.glsl.ir.expr import const
from texelrt.glsl.ir.tensor import axes_of, compute
from texelrt.glsl.ir.tracing import Trace
from texelrt.glsl.target import Target

FLOAT32 = np.dtype(np.float32)


@st.composite
def layouts(draw, extents=6):
    shape = tuple(draw(st.lists(st.integers(1, extents), max_size=4)))
    axis = draw(st.sampled_from([None, *range(len(shape))]))
    return Layout.of(shape, FLOAT32, axis, Target(texture_size=draw(st.sampled_from([4, 64, 2048]))))


def places(layout):
    """Each element's position in the run of texels."""

    def place(*indices):
        offset, lane = layout.locate(indices)
        return offset * 4 + lane

    with Trace().active():
        return compute(layout.shape, np.int64, place).numpy()


def numbered(shape):
    return np.arange(1, np.prod(shape) + 1, dtype=np.float32).reshape(shape)


@settings(max_examples=150)
@given(layouts())
def test_each_element_is_packed_where_it_is_located(layout):
    values = numbered(layout.shape)
    packed = layout.pack(values)
    assert packed.size == 4 * layout.texels and layout.texels <= values.size
    np.testing.assert_array_equal(packed[places(layout)], values)
    if layout.is_flat:
        np.testing.assert_array_equal(packed[: values.size], values.ravel())


@settings(max_examples=80)
@given(layouts())
def test_the_lanes_of_all_texels_hold_each_element_once(layout):
    found = []
    for offset, position in enumerate(product(*map(range, layout.extents))):
        for lane, indices in enumerate(layout.lanes([const(at) for at in position])):
            if indices is not None and all(at.value < extent for at, extent in zip(indices, layout.shape)):
                assert layout.locate(indices) == (const(offset), const(lane))
                found.append(tuple(at.value for at in indices))
    assert sorted(found) == list(np.ndindex(layout.shape))


@settings(max_examples=200)
@given(st.lists(st.integers(1, 400), max_size=3), st.sampled_from([128, 200, 2048]))
def test_pieces_fit_the_device_and_hold_every_texel(shape, side):
    layout = Layout.of(tuple(shape), FLOAT32, None, Target(texture_size=side))
    assert sum(layout.pieces) == layout.texels
    for piece, texels in enumerate(layout.pieces):
        width, height = layout.texture_size(piece)
        assert max(width, height) <= side and width == 2**layout.width_bits
        assert width * (height - 1) < texels <= width * height


def test_a_reordered_layout_locates_elements_in_the_memory_that_it_stands_for():
    shape, axes = (2, 3, 6), axes_of((2, 3, 6))
    for order in permutations(range(3)):
        stored = Layout.of(tuple(shape[axis] for axis in order), FLOAT32, order.index(2), Target())
        layout = Reordered(shape, 2, "f32", stored.piece_texels, stored, tuple(axes[axis] for axis in order))
        np.testing.assert_array_equal(places(layout).transpose(order), places(stored))
        assert layout.pieces == stored.pieces
