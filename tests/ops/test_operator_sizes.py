"""Each family of operators runs many sizes on few plans: the first, which is literal, and one or two general ones."""

import numpy as np
import pytest
from harness import BACKENDS, Session, assert_same, normal, reference
from planning_tools import model_of

import texelrt

SIZES = [(9, 14), (15, 11), (31, 8), (8, 32), (13, 13), (16, 27), (37, 41), (10, 17)]


def image(n, m):
    return {"x": normal(1, 4, n, m)}


def matrix(n, m):
    return {"x": normal(n, m)}


def whole(shape, end):
    return np.random.default_rng(shape).integers(end, size=shape)


def regions(n, m):
    corners = np.sort(np.abs(normal(m, 2, 2)) * n, axis=1).reshape(m, 4)
    return {"x": normal(2, 3, n, m), "boxes": corners, "of": whole([m], 2)}


def case(body, feeds=image, outputs="y", opset=21, plans=2, **constants):
    return body, feeds, outputs, opset, plans, constants


def resize(attributes, scales=None):
    """By `scales`, or to the size of another picture."""
    if scales:
        return case(f'y = Resize <{attributes}> (x, "", scales)', scales=np.float32([1, 1, *scales]))
    return case(
        f'sizes = Shape(like) y = Resize <{attributes}> (x, "", "", sizes)',
        lambda n, m: image(n, m) | {"like": normal(1, 4, 2 * m - 1, n + 2)},
    )


CASES = {
    "same padding": case(
        'a = Conv <auto_pad = "SAME_UPPER", strides = [2, 2]> (x, w) '
        'y = Conv <auto_pad = "SAME_LOWER", strides = [2, 3], group = 4> (a, d)',
        w=(4, 4, 3, 3),
        d=(4, 1, 3, 2),
    ),
    "transposed": case(
        "a = ConvTranspose <strides = [2, 3], pads = [1, 0, 1, 2], output_padding = [1, 0]> (x, w) "
        'y = ConvTranspose <strides = [2, 2], auto_pad = "SAME_UPPER"> (x, w)',
        outputs="a y",
        w=(4, 3, 3, 4),
    ),
    "pools": case(
        "a, at = MaxPool <kernel_shape = [3, 2], strides = [2, 2], ceil_mode = 1, pads = [1, 1, 1, 1]> (x) "
        "b = AveragePool <kernel_shape = [3, 3], strides = [2, 3], ceil_mode = 1, count_include_pad = 1> (x) "
        'c = AveragePool <kernel_shape = [3, 2], strides = [2, 2], auto_pad = "SAME_LOWER"> (x) '
        "d = LpPool <kernel_shape = [2, 2]> (x) e = GlobalAveragePool(x) f = GlobalMaxPool(x)",
        outputs="a at b c d e f",
    ),
    "unpool": case(
        "a, at = MaxPool <kernel_shape = [2, 2], strides = [2, 2]> (x) "
        "s = Shape(x) y = MaxUnpool <kernel_shape = [2, 2], strides = [2, 2]> (a, at, s)",
        plans=3,
    ),
    "nearest by whole scales": resize('mode = "nearest"', [2, 3]),
    "nearest by fractions": resize('nearest_mode = "round_prefer_ceil"', [0.5, 1.5]),
    "nearest by inexact scales": resize(
        'coordinate_transformation_mode = "asymmetric", nearest_mode = "floor"', [0.6, 1.7]
    ),
    "nearest to a size": resize('coordinate_transformation_mode = "align_corners"'),
    "linear by scales": resize('mode = "linear", coordinate_transformation_mode = "half_pixel_symmetric"', [2, 0.7]),
    "linear to a size": resize('mode = "linear", coordinate_transformation_mode = "pytorch_half_pixel"'),
    "cubic to a size": resize('mode = "cubic", exclude_outside = 1'),
    "antialiased": case('y = Resize <mode = "linear", antialias = 1> (x, "", "", sizes)', sizes=[1, 4, 5, 6]),
    "cropped": case(
        'y = Resize <mode = "linear", coordinate_transformation_mode = "tf_crop_and_resize"> (x, roi, "", sizes)',
        sizes=[1, 4, 5, 6],
        roi=np.float32([0, 0, 0.1, -0.3, 1, 1, 0.9, 1.2]),
    ),
    "aspect ratio": case(
        'y = Resize <mode = "linear", axes = [2, 3], keep_aspect_ratio_policy = "not_larger"> (x, "", "", sizes)',
        plans=3,
        sizes=[20, 20],
    ),
    "scales from shapes": case(
        "s = Shape(x) have = Cast <to = 1> (s) scales = Div(wanted, have) y = Upsample(x, scales) "
        'z = Upsample <mode = "linear"> (x, scales)',
        outputs="y z",
        opset=9,
        wanted=np.float32([1, 4, 50, 47]),
    ),
    "sizes from shapes": case(
        "s = Shape(x) f = Cast <to = 1> (s) g = Mul(f, by) h = Floor(g) sizes = Cast <to = 7> (h) "
        'y = Resize <mode = "linear"> (x, "", "", sizes)',
        by=np.float32([1, 1, 0.7, 2.5]),
    ),
    "pad to a multiple": case(
        "s = Shape(x) n = Neg(s) after = Mod(n, multiples) pads = Concat <axis = 0> (before, after) a = Pad(x, pads) "
        'b = Pad <mode = "reflect"> (x, pads) c = Pad <mode = "edge"> (x, pads) d = Pad <mode = "wrap"> (x, pads) '
        "e = CenterCropPad <axes = [2, 3]> (x, square)",
        outputs="a b c d e",
        before=[0, 0, 1, 0],
        multiples=[1, 1, 4, 8],
        square=[12, 15],
    ),
    "slices": case(
        "n = Shape <end = 1> (x) back = Neg(n) a = Slice(table, back, end) b = Slice(table, n, end) "
        "c = Slice(x, last, end, one) d = Slice(x, minus, start, one, minus) e = Slice(x, one, twelve, one, two)",
        matrix,
        "a b c d e",
        table=(64, 3),
        end=[2**63 - 1],
        start=[-(2**63)],
        last=[-12],
        minus=[-1],
        one=[1],
        two=[2],
        twelve=[12],
    ),
    "splits": case(
        "a, b, c = Split <num_outputs = 3> (t) r = Shape(x) s = Add(r, more) d, e = Split(t, s) "
        "parts = SplitToSequence(t, s) "
        "f = SequenceAt(parts, one) g = ConcatFromSequence <axis = 0> (parts)",
        lambda n, m: matrix(n, m) | {"t": normal(n + m + 1, 2)},
        "a b c d e f g",
        one=1,
        more=[0, 1],
    ),
    "reshapes": case(
        "s = Shape(x) a = Tile(x, twice) b = Tile(row, s) c = Flatten <axis = 2> (x) d = Reshape(a, rest) "
        "e = Expand(one, s) f = Trilu <upper = 0> (x) g = EyeLike(x)",
        matrix,
        "a b c d e f g",
        twice=[2, 3],
        row=(1, 2),
        rest=[-1, 6],
        one=(1,),
    ),
    "blocks": case(
        "a = DepthToSpace <blocksize = 2> (x) y = SpaceToDepth <blocksize = 2> (a)",
        outputs="a y",
    ),
    "reductions": case(
        "a = ReduceMean(x, axes) b = ReduceLogSumExp(x, axes) c = ReduceL2(x) d = ArgMax <axis = 2> (x) "
        "e = ArgMin <axis = 3, select_last_index = 1> (x) f = Hardmax(x) g = LogSoftmax <axis = 2> (x)",
        outputs="a b c d e f g",
        axes=[2, 3],
    ),
    "normalisations": case(
        "a = InstanceNormalization(x, g, b) c = GroupNormalization <num_groups = 2> (x, g, b) "
        "d = LpNormalization(x) e = MeanVarianceNormalization(x) f = LRN <size = 3> (x)",
        outputs="a c d e f",
        g=(4,),
        b=(4,),
    ),
    "running sums": case(
        "a = CumSum(x, one) flat = Reshape(x, all) b = CumSum <reverse = 1, exclusive = 1> (flat, zero)",
        matrix,
        "a b",
        zero=0,
        one=1,
        all=[-1],
    ),
    "einsum": case('a = Einsum <equation = "ij,kj->ik"> (x, x) y = Einsum <equation = "ii,ij->j"> (a, x)', matrix),
    "top k of short rows": case("y, at = TopK(x, k)", matrix, "y at", k=[5]),
    "top k of long rows": case(
        "n = Shape(x) k = Min(n, most) y, at = TopK(x, k)",
        lambda n, m: {"x": normal(n * m * 9).round(1)},
        "y at",
        most=[1000],
    ),
    "top k that a shader counts": case(
        "high = Greater(x, two) ones = Cast <to = 7> (high) k = ReduceSum(ones) y, at = TopK(x, k)",
        lambda n, m: {"x": normal(2000, seed=n) + m / 40},
        "y at",
        two=np.float32(2),
    ),
    "gathers": case(
        "a = Gather <axis = 1> (x, at) b = GatherElements(x, at) c = GatherND(x, pairs) d = Gather(x, last) "
        "n = Shape <end = 1> (x) e = OneHot(at, n, values)",
        lambda n, m: matrix(n, m) | {"at": whole([m, 3], 8) - 2, "pairs": whole([n, 2], 8)},
        "a b c d e",
        last=-1,
        values=(2,),
    ),
    "scatters": case(
        'a = ScatterElements <reduction = "add"> (x, at, new) b = ScatterND(x, rows, two)',
        lambda n, m: matrix(n, m) | {"at": whole([m, 3], n), "new": normal(m, 3), "two": normal(2, m)},
        "a b",
        rows=[[5], [1]],
    ),
    "sorted scatter": case(
        'y = ScatterElements <reduction = "max"> (x, at, new)',
        lambda n, m: {"x": normal(n * 200), "at": whole([m * 100], n * 200), "new": normal(m * 100)},
    ),
    "ranges": case(
        "n = Size(x) a = Range(one, n, three) f = Cast <to = 1> (n) b = Range(half, f, unit) step = Div(unit, f) "
        "c = Range(half, four, step)",
        lambda n, m: {"x": normal(n)},
        "a b c",
        one=1,
        three=3,
        half=np.float32(0.5),
        unit=np.float32(1),
        four=np.float32(4),
    ),
    "grids": case(
        "s = Shape(x) grid = AffineGrid(theta, s) a = GridSample <align_corners = 1> (x, grid) "
        'b = GridSample <padding_mode = "reflection"> (x, grid)',
        outputs="a b",
        theta=(1, 2, 3),
    ),
    "regions": case(
        "a = RoiAlign <output_height = 2, output_width = 3> (x, boxes, of) "
        "b = RoiAlign <output_height = 2, sampling_ratio = 2, spatial_scale = 0.5> (x, boxes, of)",
        regions,
        "a b",
        plans=3,  # the largest regions take their samples in blocks
    ),
    "spectra": case(
        "a = STFT(x, step, window) b = DFT <onesided = 1> (x, length)",
        lambda n, m: {"x": normal(n, m * 5, 1)},
        "a b",
        step=4,
        window=(16,),
        length=64,
    ),
    "quantized": case(
        "q, scale, zero = DynamicQuantizeLinear(x) a = ConvInteger <pads = [1, 1, 1, 1]> (q, w, zero) "
        "t = Transpose <perm = [0, 1, 3, 2]> (q) b = MatMulInteger(q, t, zero, zero) "
        "c = DequantizeLinear(q, scale, zero)",
        outputs="a b c",
        w=whole([3, 4, 3, 3], 255).astype(np.uint8),
    ),
    "selections": case(
        "flat = Reshape(x, all) r = Round(flat) where = NonZero(r) high = Greater(flat, r) a = Compress(flat, high) "
        "b, first, inverse, counts = Unique(r) c = Gather(flat, where) d = Gather(b, inverse)",
        matrix,
        "a c d counts",
        all=[-1],
    ),
}


SLOW = {
    "top k of long rows",
    "top k that a shader counts",
    "sorted scatter",
    "regions",
    "reductions",
    "quantized",
    "unpool",
}


@pytest.mark.parametrize(
    ("name", "backend"),
    [
        pytest.param(name, backend, marks=[pytest.mark.large] * (name in SLOW and backend == "fragment"))
        for name in CASES
        for backend in BACKENDS
    ],
)
def test_many_sizes_take_few_plans(name, backend):
    body, feeds_at, outputs, opset, plans, constants = CASES[name]
    model, _ = model_of(body, feeds_at(*SIZES[0]), outputs, opset, **constants)
    with Session(model, backend) as session:
        for sizes in SIZES:
            feeds = feeds_at(*sizes)
            assert_same(session.run(None, feeds), reference(model, feeds), atol=1e-4)
        assert session.stats().plans_built <= plans


@pytest.mark.parametrize("backend", BACKENDS)
def test_axes_that_are_fed_may_change(backend):
    feeds = {"x": normal(1, 3, 1, 1), "axes": np.array([0])}
    model, _ = model_of("y = ReduceSum <keepdims = 0> (x, axes) z = Squeeze(x, axes)", feeds, "y z")
    with Session(model, backend) as session:
        for axis in (0, 2, 3, -1, 0):
            feeds["axes"] = np.array([axis])
            assert_same(session.run(None, feeds), reference(model, feeds))


def test_a_fault_names_the_sizes_of_its_own_run():
    model, feeds = model_of("y = RoiAlign <sampling_ratio = 1> (x, boxes, of)", regions(5, 5))
    with Session(model, "compute") as session:
        for batch in (2, 3):
            session.run(None, feeds | {"x": normal(batch, 3, 5, 5)})
        with pytest.raises(texelrt.InputError, match="outside a batch of 7"):
            session.run(None, feeds | {"x": normal(7, 3, 5, 5), "of": np.full(5, 7)})
        assert session.stats().plans_built == 2


@pytest.mark.parametrize("backend", BACKENDS)
def test_random_numbers_of_any_size_take_one_general_plan(backend):
    model, _ = model_of("y = RandomNormalLike(x) z = Multinomial <sample_size = 50> (x)", matrix(2, 2), "y z")
    with Session(model, backend) as session:
        for n, m in SIZES:
            y, z = session.run(None, {"x": np.where(np.arange(m) == m - 2, 50, np.zeros((n, m), np.float32))})
            assert y.shape == (n, m) and 0.7 < y.std() < 1.3
            assert_same(z, np.full((n, 50), m - 2, np.int32))
        assert session.stats().plans_built == 2
