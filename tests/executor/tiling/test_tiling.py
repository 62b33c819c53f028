"""Tiles give what one run gives, or the model is refused."""

import numpy as np
import onnx
import pytest
from gl_application import application_context, contents, parse, pixels, planes, texture_of
from harness import BACKENDS, assert_same, normal, reference

from texelrt import (
    InferenceSession,
    InputError,
    LimitError,
    Limits,
    RunOptions,
    SessionOptions,
    TexelError,
    TextureView,
    UnsupportedError,
)
from texelrt.models import denoising, oidn
from texelrt.tiling.images import Images
from texelrt.tiling.reach import find_reach

# Each takes IN to OUT, both with four channels. OUT may prefix the names of other values.
LAYERS = [
    "OUT = Conv<pads = [1, 1, 1, 1]>(IN, w)",
    "OUT = Conv(IN, w)",
    "OUT = Conv<pads = [0, 3, 2, 1], dilations = [2, 1], strides = [1, 2]>(IN, w)",
    'OUT = Conv<auto_pad = "SAME_LOWER", strides = [2, 3]>(IN, w)',
    "OUT = ConvTranspose<strides = [2, 2], pads = [1, 0, 1, 0], output_padding = [1, 0]>(IN, w)",
    "OUT = MaxPool<kernel_shape = [3, 2], strides = [2, 2], ceil_mode = 1>(IN)",
    "OUT = AveragePool<kernel_shape = [3, 3], pads = [1, 1, 1, 1]>(IN)",
    'OUT = Resize<mode = "nearest">(IN, "", twice)',
    'OUT = Resize<mode = "linear">(IN, "", uneven)',
    'OUT = Resize<mode = "cubic", coordinate_transformation_mode = "asymmetric">(IN, "", twice)',
    'OUT = Resize<mode = "linear", antialias = 1>(IN, "", half)',
    'OUT = Pad<mode = "reflect">(IN, pads)',
    "OUT = Slice(IN, starts, ends, sides, steps)",
    "OUTa = Concat<axis = 1>(IN, IN, IN, IN)  OUT = DepthToSpace<blocksize = 2>(OUTa)",
    "OUTa = Conv<pads = [2, 0, 0, 2]>(IN, w)  OUTb = Softmax<axis = 1>(OUTa)  OUT = Add(IN, OUTb)",
    "OUTa = Transpose<perm = [0, 2, 3, 1]>(IN)  OUTb = MatMul(OUTa, m)  OUT = Transpose<perm = [0, 3, 2, 1]>(OUTb)",
    "OUTa = ReduceMean<keepdims = 0>(IN, one)  OUTb = Unsqueeze(OUTa, one)  OUT = Sub(IN, OUTb)",
    """OUTa = Shape<start = 2>(IN)  OUTb = Concat<axis = 0>(blocks, OUTa)  OUTc = Concat<axis = 1>(IN, IN, IN, IN)
       OUTd = Reshape(OUTc, OUTb)  OUTe = Transpose<perm = [0, 1, 4, 2, 5, 3]>(OUTd)  OUTf = Mul(OUTa, two)
       OUTg = Concat<axis = 0>(leading, OUTf)  OUT = Reshape(OUTe, OUTg)""",
]
CONSTANTS = {
    "w": normal(4, 4, 3, 3) / 6,
    "m": normal(4, 4),
    **{name: np.array([1, 1, *scales], np.float32) for name, scales in [("twice", (2, 2)), ("half", (0.5, 0.5))]},
    "uneven": np.array([1, 1, 1.5, 0.75], np.float32),
    "pads": np.array([0, 0, 3, 1, 0, 0, 0, 2]),
    "starts": np.array([2, 1]),
    "ends": np.array([-1, 10**6]),
    "sides": np.array([2, 3]),
    "steps": np.array([1, 2]),
    "blocks": np.array([1, 4, 2, 2]),
    "leading": np.array([1, 4]),
    "one": np.array([1]),
    "two": np.array([2]),
}
BLUR, UPSCALE = LAYERS[0], LAYERS[13]


def stack(*layers, shape="1, 4, H, W"):
    names = ["x", *(f"v{number}" for number in range(1, len(layers))), "y"]
    body = "\n".join(layer.replace("IN", a).replace("OUT", b) for layer, a, b in zip(layers, names, names[1:]))
    model = parse(f"(float[{shape}] x) => (y) {{ {body} }}")
    used = {name for node in model.graph.node for name in node.input}
    model.graph.initializer.extend(onnx.numpy_helper.from_array(CONSTANTS[name], name) for name in used & {*CONSTANTS})
    return model


def check_cutting(model, x, tile, options=None):
    """onnxruntime runs the tiles as well as the whole, so that many graphs can be tried without compiling any."""
    with InferenceSession(model, options) as session:
        session.run = lambda names, feed, *_, **__: reference(model, {"x": np.ascontiguousarray(feed["x"])})
        totals = []
        got = session.run_tiled(None, {"x": x}, tile=tile, progress=lambda done, total: totals.append(total))
    assert totals[0] > 1
    assert_same(got, reference(model, {"x": x}))


@pytest.mark.parametrize("layer", LAYERS)
def test_each_kind_of_layer(layer):
    check_cutting(stack(BLUR, layer, BLUR), normal(1, 4, 41, 50), 27)


def ints(name, *values):
    return f"{name} = Constant<value_ints = {list(values)}>()"


@pytest.mark.parametrize(("before", "after"), [(20, 20), (20, 0), (0, 20), (20, -3), (-3, 20)])
def test_a_tile_holds_all_that_a_pad_mirrors(before, after):
    blur = "OUT = Conv<pads = [4, 4, 4, 4], dilations = [4, 4]>(IN, w)"
    mirror = ints("p", 0, 0, before, before, 0, 0, after, after) + ' OUT = Pad<mode = "reflect">(IN, p)'
    model, x = stack(blur, mirror), normal(1, 4, 64, 64)
    with InferenceSession(model) as session:
        with pytest.raises(InputError, match="a tile of 24 is too small"):
            session.run_tiled(None, {"x": x}, tile=24)
        assert_same(session.run_tiled(None, {"x": x}, tile=25), session.run(None, {"x": x}))


def test_a_resize_does_not_spread_a_margin_that_is_not_finite():
    shift = ints("p", 0, 0, 0, -1, 0, 0, 0, 1) + " a = Pad(IN, p)  OUT = Reciprocal(a)"
    resize = 'OUT = Resize<mode = "linear", coordinate_transformation_mode = "asymmetric">(IN, "", twice)'
    with InferenceSession(stack(shift, resize)) as session:
        feed = {"x": 1 + np.abs(normal(1, 4, 6, 30))}
        assert_same(session.run_tiled(None, feed, tile=12), session.run(None, feed))


@pytest.mark.parametrize("auto_pad", ["SAME_UPPER", "SAME_LOWER"])
def test_a_transposed_window_shorter_than_its_stride(auto_pad):
    model = stack(BLUR, f'OUT = ConvTranspose<strides = [5, 7], auto_pad = "{auto_pad}">(IN, w)')
    with InferenceSession(model) as session:
        feed = {"x": normal(1, 4, 12, 13)}
        assert_same(session.run_tiled(None, feed, tile=6), session.run(None, feed))


def test_a_constant_cast_to_the_image_s_type():
    check_cutting(stack(BLUR, "a = CastLike(two, IN)  OUT = Mul(IN, a)"), normal(1, 4, 20, 20), 12)


@pytest.mark.parametrize(("start", "end"), [(0, 700), (-700, 10**6)])
def test_a_slice_that_only_the_whole_of_a_large_image_would_feel(start, end):
    model = stack(f"{ints('a', 0, start)} {ints('b', 10**6, end)} OUT = Slice(IN, a, b, sides)")
    options = SessionOptions(limits=Limits(tensor_elements=400_000))
    with InferenceSession(model, options) as session, pytest.raises(UnsupportedError, match="does not grow"):
        session.run_tiled(None, {"x": normal(1, 4, 301, 803)}, tile=150)


def test_an_image_whose_tensors_would_pass_the_limit():
    options = SessionOptions(limits=Limits(tensor_elements=400_000))
    check_cutting(stack(BLUR, LAYERS[3], BLUR), normal(1, 4, 301, 803), 150, options)


def test_channels_last():
    layers = "OUT = Transpose<perm = [0, 3, 1, 2]>(IN)", BLUR, UPSCALE, "OUT = Transpose<perm = [0, 2, 3, 1]>(IN)"
    check_cutting(stack(*layers, shape="N, H, W, 4"), normal(2, 30, 21, 4), 12)


def test_a_model_of_fixed_size_takes_any_larger_image():
    x = normal(1, 4, 25, 31)
    with InferenceSession(stack(BLUR, UPSCALE, shape="1, 4, 12, 12")) as session:
        assert_same(session.run_tiled(None, {"x": x}), reference(stack(BLUR, UPSCALE), {"x": x}))
        with pytest.raises(InputError, match=r"the model takes \[1, 4, 12, 12\]"):
            session.run_tiled(None, {"x": x[:, :, :11]})


def test_the_denoisers_overlap_is_its_receptive_field():
    with InferenceSession(denoising.denoising_model(oidn.seeded_weights("small", 3), "srgb")) as session:
        images = Images({"color": np.empty((1, 3, 1088, 1920), np.float32)}, session._model.graph)
        reach = find_reach(session._model, session._options.limits, images.feed, ["color"], (2, 3), ["denoised"])
    assert reach.alignment == (16, 16)
    assert reach.overlap(0) == reach.overlap(1) == 174 - 16  # less the block of 16 whose pixels share that field


@pytest.mark.parametrize("backend", BACKENDS)
def test_an_upscaler_from_texture_to_texture_with_one_plan(backend):
    model, image = stack(BLUR, UPSCALE, BLUR), pixels(23, 30)
    with application_context() as context, InferenceSession(model, context=context, backend=backend) as session:
        source, target = texture_of(context, image), context.texture((60, 46), 4, dtype="f4")
        feed = {"x": TextureView(source, flip=True)}
        session.run_tiled(None, feed, into={"y": TextureView(target, flip=True)}, tile=14)
        expected = reference(model, {"x": planes(image[::-1])})
        assert_same([planes(contents(target)[::-1])], expected)
        assert_same(session.run_tiled(None, feed, tile=14), expected)
        assert session.stats().plans_built == 1
        with pytest.raises(InputError, match="its target is 30×23"):
            session.run_tiled(None, feed, into={"y": source}, tile=14)
        with InferenceSession(stack(BLUR), context=context) as blur, pytest.raises(InputError, match="overwrite"):
            blur.run_tiled(None, feed, into={"y": source}, tile=14)


@pytest.mark.parametrize("backend", BACKENDS)
def test_a_memory_budget_is_kept(backend):
    model, feed = stack(BLUR, UPSCALE, BLUR), {"x": normal(1, 4, 90, 120)}
    with InferenceSession(model, backend=backend) as session:
        assert_same(session.run_tiled(None, feed, memory_bytes=300_000), reference(model, feed))
        assert 100_000 < session.stats().device_bytes <= 300_000
        with pytest.raises(LimitError, match="the smallest tile"):
            session.run_tiled(None, feed, memory_bytes=100)


def test_progress_and_cancelling():
    feed, options, calls = {"x": normal(1, 4, 20, 20)}, RunOptions(), []

    def stop_at_two(done, total):
        calls.append((done, total))
        options.terminate = done == 2

    with InferenceSession(stack(BLUR)) as session:
        with pytest.raises(TexelError, match="terminate"):
            session.run_tiled(None, feed, options, tile=12, progress=stop_at_two)
        session.run_tiled(None, feed, tile=12, progress=lambda *call: calls.append(call))
        assert calls == [(done, 4) for done in (0, 1, 2, 0, 1, 2, 3, 4)]
        with pytest.raises(InputError, match="needs at least 3"):
            session.run_tiled(None, feed, tile=2)
        with pytest.raises(InputError, match="whole number above zero"):
            session.run_tiled(None, feed, tile=0)


@pytest.mark.parametrize(
    ("layer", "reason"),
    [
        ("a = GlobalAveragePool(IN)  OUT = Mul(IN, a)", "GlobalAveragePool node 'a' is not known"),
        ("OUT = Softmax(IN)", "works across the whole image"),
        ('OUT = Resize<coordinate_transformation_mode = "align_corners">(IN, "", twice)', "align_corners"),
        ("a = Transpose<perm = [0, 1, 3, 2]>(IN)  OUT = Add(IN, a)", "do not line up"),
        ("OUT = Concat<axis = 3>(IN, IN)", "joins or repeats"),
        ("OUT = Flatten(IN)", "mixes the image's rows"),
        ("OUT = Shape(IN)", "'y' is not an image"),
        ("a = Size(IN)  b = Cast<to = 1>(a)  OUT = Div(IN, b)", "Div node 'y' does depends on the image's size"),
        ('a = Constant<value_ints = [1, 4, 20, 20]>()  OUT = Resize(IN, "", "", a)', "depends on the image's size"),
        ("a = Shape(IN)  b = ConstantOfShape(a)  OUT = Add(IN, b)", "differs from place to place"),
        ("a = RandomNormal<shape = [1]>()  OUT = Add(IN, a)", "RandomNormal node 'a' draws random numbers"),
        ('t = Constant<value = bool {1}>()  OUT = Dropout(IN, "", t)', "Dropout node 'y' draws random numbers"),
        (f"{ints('a', 0, -39)} OUT = Slice(IN, a, ends, sides, steps)", "does not grow with the image"),
        ("a = Size(IN)  b = Cast<to = 1>(a)  OUT = Pad(IN, pads, b)", "Pad node 'y' does depends on the image's size"),
        (
            f"{ints('k', 3)} a = Shape<start = 3>(IN)  b = Mod(a, k)  c = Add(b, one)  OUT = Slice(IN, b, c, one)",
            "Slice node 'y' does depends on the image's size",
        ),
        (
            'a = Shape<start = 2>(IN)  OUT = Resize<keep_aspect_ratio_policy = "not_larger", axes = [2, 3]>'
            '(IN, "", "", a)',
            "keeps the aspect ratio",
        ),
    ],
)
def test_a_model_that_is_not_local_is_refused(layer, reason):
    with InferenceSession(stack(layer)) as session, pytest.raises(UnsupportedError, match=reason):
        session.run_tiled(None, {"x": normal(1, 4, 40, 40)}, tile=24)
