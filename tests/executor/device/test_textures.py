"""Textures as feeds, and textures and framebuffers as targets."""

import moderngl
import numpy as np
import pytest
from gl_application import application_context, contents, parse, pixels, planes, texture_of
from harness import BACKENDS
from numpy.testing import assert_allclose, assert_array_equal

from texelrt import DeviceError, InferenceSession, InputError, TextureView
from texelrt.device.opengl import blocks

SQUARE = parse("(float[1, C, H, W] x) => (float[1, C, H, W] y) { y = Mul(x, x) }")
SAME = parse("(float[1, C, H, W] x) => (float[1, C, H, W] y) { y = Identity(x) }")
SAME_RGB = parse("(float[1, 3, H, W] x) => (float[1, 3, H, W] y) { y = Identity(x) }")


@pytest.fixture(scope="module")
def context():
    with application_context() as context:
        yield context


@pytest.fixture(scope="module", params=BACKENDS)
def same(request, context):
    with InferenceSession(SAME, context=context, backend=request.param) as session:
        yield session


@pytest.mark.parametrize("dtype", ["f1", "f2", "f4"])
@pytest.mark.parametrize("components", [1, 2, 3, 4])
def test_every_format_goes_in_and_comes_out(same, context, components, dtype):
    image = pixels(5, 7, components, dtype)
    assert_allclose(same.run(None, {"x": texture_of(context, image)})[0], planes(image), rtol=1e-6)
    target = texture_of(context, np.zeros_like(image))
    assert same.run(None, {"x": planes(image)}, into={"y": target}) == [target]
    assert_array_equal(contents(target), image)


@pytest.mark.parametrize("backend", BACKENDS)
def test_doubles_come_from_and_go_to_textures(context, backend):
    model = parse("(double[1, C, H, W] x) => (double[1, C, H, W] y) { y = Add(x, x) }")
    image = pixels(5, 7, 3, "f4")
    target = texture_of(context, np.zeros((5, 7, 4), np.float32))
    with InferenceSession(model, context=context, backend=backend) as session:
        session.run(None, {"x": texture_of(context, image)}, into={"y": target})
    assert_array_equal(contents(target)[..., :3], 2 * image)


def test_a_view_reorders_flips_normalises_and_crops_both_ways(same, context):
    image, mean, std = pixels(9, 11), [0.1, 0.2, 0.3], [2.0, 0.5, 4.0]
    options = {"channels": "bgr", "flip": True, "mean": mean, "std": std, "region": (2, 1, 6, 5)}
    view = TextureView(texture_of(context, image), **options)
    expected = (image[1:6, 2:8][::-1, :, [2, 1, 0]] - mean) / std
    assert_allclose(same.run(None, {"x": view})[0], planes(expected), atol=1e-6)
    target = texture_of(context, np.full_like(image, 7))
    same.run(None, {"x": view}, into={"y": TextureView(target, **options)})
    expected = np.full_like(image, 7)
    expected[1:6, 2:8] = np.dstack([image[1:6, 2:8, :3], np.ones((5, 6))])
    assert_allclose(contents(target), expected, atol=1e-6)


def test_a_model_of_three_channels_leaves_out_alpha_and_one_channel_is_grey(same, context):
    image = pixels(3, 4)
    with InferenceSession(SAME_RGB, context=context, backend=same.backend) as session:
        assert_array_equal(session.run(None, {"x": texture_of(context, image)})[0], planes(image[..., :3]))
    target = texture_of(context, image)
    same.run(None, {"x": planes(image[..., :1])}, into={"y": target})
    assert_array_equal(contents(target), np.dstack([image[..., [0, 0, 0]], np.ones((3, 4))]))


def test_nan_and_infinity_stay_in_their_channel(same, context):
    image = pixels(2, 2)
    image[0, 0, 1], image[1, 1, 2] = np.nan, np.inf
    target = texture_of(context, np.zeros_like(image))
    same.run(None, {"x": texture_of(context, image)}, into={"y": target})
    assert_array_equal(contents(target), image)


def test_a_filter_that_asks_for_absent_mipmaps_changes_nothing(same, context):
    image = pixels(8, 8)
    source, target = texture_of(context, image), texture_of(context, np.zeros_like(image))
    source.filter = target.filter = moderngl.LINEAR_MIPMAP_LINEAR, moderngl.LINEAR
    same.run(None, {"x": source}, into={"y": target})
    assert_array_equal(contents(target), image)
    assert source.filter[0] == moderngl.LINEAR_MIPMAP_LINEAR


@pytest.mark.parametrize("kind", ["texture", "renderbuffer", "multisampled"])
def test_a_framebuffer_is_written_in_its_first_attachment_only(same, context, kind):
    image, samples = pixels(6, 10, dtype="f1"), 4 * (kind == "multisampled")
    make = context.texture if kind == "texture" else context.renderbuffer
    target = context.framebuffer([make((10, 6), 4, samples=samples) for _ in range(2)])
    target.clear(0.2, 0.2, 0.2, 0.2)
    same.run(None, {"x": texture_of(context, image)}, into={"y": target})
    resolved = context.framebuffer([context.renderbuffer((10, 6), 4) for _ in range(2)])
    context.copy_framebuffer(resolved, target)
    assert resolved.read(components=4) == image.tobytes()
    assert set(resolved.read(components=4, attachment=1)) == {51}


@pytest.mark.parametrize("backend", BACKENDS)
def test_a_tensor_in_several_pieces(context, backend):
    class Small(InferenceSession):
        def _target(self, offered, precision):
            return type(offered)(backend, texture_size=8, buffer_bytes=1024)

    image = pixels(13, 15, 3)
    target = texture_of(context, np.zeros((13, 15, 4), np.float32))
    with Small(SQUARE, context=context, backend=backend) as session:
        session.run(None, {"x": texture_of(context, image)}, into={"y": target})
    assert_allclose(contents(target)[..., :3], image**2, rtol=1e-6)


@pytest.mark.parametrize("backend", BACKENDS)
def test_texture_to_texture_moves_nothing_through_the_host_and_allocates_nothing(context, backend, monkeypatch):
    source, target = texture_of(context, pixels(6, 6)), texture_of(context, pixels(6, 6))
    with InferenceSession(SQUARE, context=context, backend=backend) as session:
        session.run(None, {"x": source}, into={"y": target})
        image = pixels(6, 6, seed=1)
        source.write(image)
        with monkeypatch.context() as patch:
            for kind in (blocks.BufferBlock, blocks.TextureBlock):
                for method in ("__init__", "read", "write"):
                    patch.setattr(kind, method, lambda *_, name=method: pytest.fail(f"a block's {name} was called"))
            for name in ("ReadPixels", "GetBufferSubData", "MapBufferRange", "Finish", "ClientWaitSync"):
                patch.setattr(session._device.gl, name, lambda *_, name=name: pytest.fail(f"gl{name} was called"))
            session.run(None, {"x": source}, into={"y": target})
    assert_allclose(contents(target), image**2, rtol=1e-6)


def test_other_outputs_come_back_beside_one_that_is_drawn(context):
    model = parse(
        "(float[1, 1, 2, 2] x) => (float[1, 1, 2, 2] y, float[1, 1, 2, 2] z) { y = Mul(x, x) z = Identity(x) }"
    )
    image = pixels(2, 2, 1)
    target = texture_of(context, np.zeros_like(image))
    with InferenceSession(model, context=context) as session:
        y, z = session.run(None, {"x": planes(image)}, into={"z": target})
    assert z is target
    assert_allclose(y, planes(image**2), rtol=1e-6)
    assert_array_equal(contents(target), image)


def test_faults_are_explained_and_the_session_works_afterwards(same, context):
    image = pixels(4, 6)
    good, released = texture_of(context, image), texture_of(context, image)
    released.release()
    for feed, target, message in [
        (released, None, "input 'x' is a texture .* released"),
        (context.texture((6, 4), 4, dtype="u1"), None, "input 'x' is an integer texture"),
        (context.texture((6, 4), 4, samples=4), None, "input 'x' is multisampled"),
        (TextureView(context.texture((6, 4), 2), channels="rgb"), None, "has only 'rg'"),
        (TextureView(good, mean=[1, 2, 3]), None, "4 channels, but its mean has 3"),
        (good, context.texture((4, 6), 4), "output 'y' is 6×4 pixels, and its target is 4×6"),
        (good, context.texture((6, 4), 3), "has 3 components"),
        (good, TextureView(good, channels="rgg"), "does not name once each"),
        (good, released, "target of output 'y' .* released"),
        (good, image, "must be a texture"),
        (np.zeros((1, 5, 4, 6), np.float32), good, r"has shape \[1, 5, 4, 6\]"),
        (np.zeros((1, 0, 4, 6), np.float32), good, "not empty"),
    ]:
        with pytest.raises(InputError, match=message):
            same.run(None, {"x": feed}, into=None if target is None else {"y": target})
    with pytest.raises(InputError, match="no output 'z'"):
        same.run(None, {"x": good}, into={"z": good})
    assert_array_equal(same.run(None, {"x": good})[0], planes(image))


@pytest.mark.parametrize(
    "options",
    [{"channels": "xyz"}, {"channels": ""}, {"std": [1, 0]}, {"mean": np.nan}, {"mean": "a"}, {"region": (0, 0, 5, 2)}],
)
def test_a_view_checks_its_options(context, options):
    with pytest.raises(InputError, match=next(iter(options))):
        TextureView(context.texture((4, 4), 4), **options)


def test_a_texture_needs_a_session_on_its_own_context(context):
    texture = texture_of(context, pixels(2, 2))
    with InferenceSession(SAME) as private, pytest.raises(InputError, match="another context"):
        private.run(None, {"x": texture})
    with pytest.raises(InputError, match=r"must be a moderngl\.Context"):
        InferenceSession(SAME, context=texture)


def test_a_context_that_is_not_current_or_is_gone_is_an_error(context):
    feed = {"x": planes(pixels(2, 2))}
    with InferenceSession(SAME, context=context) as session:
        try:
            with application_context() as other:
                with pytest.raises(DeviceError, match="not current"):
                    session.run(None, feed)
                orphan = InferenceSession(SAME, context=other)
            with pytest.raises(DeviceError, match="has been released"):
                orphan.run(None, feed)
            orphan.close()
        finally:
            context.__enter__()
        assert_array_equal(session.run(None, feed)[0], feed["x"])
