import numpy as np
import onnx
import pytest

from texelrt.api.feeds import FeedChecker
from texelrt.device.protocol import DeviceValue
from texelrt.glsl.errors import InputError
from texelrt.limits import Limits
from texelrt.loading.loader import load_model


def checker(inputs, initializers=""):
    text = f'<ir_version: 10, opset_import: ["" : 21]> g ({inputs}) => (float[] y) {initializers} {{ y = Identity(x) }}'
    return FeedChecker(load_model(onnx.parser.parse_model(text), Limits()).graph)


def zeros(*shape):
    return np.zeros(shape, np.float32)


class FakeDeviceValue(DeviceValue):
    def __init__(self, shape, dtype):
        self.shape, self.dtype = shape, np.dtype(dtype)

    check_device = store = None


def test_an_ordinary_array_is_not_copied():
    x = zeros(2, 3)
    assert checker("float[N, 3] x").prepare({"x": x})["x"] is x


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"z": zeros(1)}, r"no input 'z'.*\['x', 'b'\]"),
        ({"x": np.zeros((2, 3))}, "'x' is float64, but the model takes float32"),
        ({"x": zeros(3)}, "'x'.*rank must be 2"),
        ({"x": zeros(2, 4)}, "'x'.*axis 1 must be 3"),
        ({"x": None}, "'x' must be an array"),
        ({"x": [[1, 2, 3], [1]]}, "'x' is not a rectangular"),
        ({"b": ["1", "2"]}, "'b' holds values that are not"),
        ({"b": [1, None]}, "'b' holds values that are not"),
        ({"b": FakeDeviceValue((2,), np.int32)}, "'b' is int32"),
        ({"x": FakeDeviceValue((2, 4), np.float32)}, "'x'.*axis 1 must be 3"),
    ],
)
def test_a_bad_feed_is_refused_every_time_and_a_good_one_still_passes(change, message):
    feeds, good = checker("float[N, 3] x, float[N] b"), {"x": zeros(2, 3), "b": zeros(2)}
    feeds.prepare(good)
    for _ in range(2):
        with pytest.raises(InputError, match=message):
            feeds.prepare(good | change)
    assert feeds.prepare(good).keys() == good.keys()


def test_missing_inputs_are_all_named():
    with pytest.raises(InputError, match="missing the inputs 'x', 'b'"):
        checker("float[1] x, float[1] b").prepare({})


def test_the_feed_must_be_a_mapping():
    with pytest.raises(InputError, match="must be a dict"):
        checker("float[1] x").prepare([zeros(1)])


@pytest.mark.parametrize("name", ["?", "N"])
def test_dimensions_of_one_name_need_not_agree(name):
    assert checker(f'float["{name}", "{name}"] x').prepare({"x": zeros(2, 5)})["x"].shape == (2, 5)


@pytest.mark.parametrize(
    ("declared", "value", "dtype"),
    [
        ("float[2, 2]", [[1, 2], [3, 0.5]], "float32"),
        ("float[1]", [float("inf")], "float32"),
        ("float", np.float64(2), "float32"),
        ("int64", 7, "int64"),
        ("int64", [16000], "int64"),
        ("int32[2]", (1.0, -2.0), "int32"),
        ("uint64[2]", [2**63 + 1, 1], "uint64"),
        ("int64[2]", [2**53 + 1, 1.0], "int64"),
        ("bool[2]", [1, 0], "bool"),
        ("int64[0]", [], "int64"),
        ("bfloat16[1]", [1.5], "bfloat16"),
        ("int4[2]", [-8, 7], "int4"),
        ("string[2]", ["a", "bc"], "object"),
        ("string[2]", np.array(["a", "bc"]), "object"),
    ],
)
def test_python_values_take_the_declared_type(declared, value, dtype):
    array = checker(f"{declared} x").prepare({"x": value})["x"]
    assert array.dtype.name == dtype
    assert array.tolist() == np.array(value, object).tolist()


@pytest.mark.parametrize(
    ("declared", "value"),
    [
        ("uint8", 256),
        ("uint8", -1),
        ("uint64", -1),
        ("int64", 2**63),
        ("int64", 2**70),
        ("int32", 1.5),
        ("int32", float("nan")),
        ("int4", 8),
        ("bool", 2),
        ("float", 1e39),
        ("float", 1j),
        ("float16", 70000),
        ("string", 1),
    ],
)
def test_values_that_do_not_fit_are_refused(declared, value):
    for shape, fed in (("[1]", [value]), ("", value)):
        with pytest.raises(InputError, match="'x'"):
            checker(f"{declared}{shape} x").prepare({"x": fed})


@pytest.mark.parametrize("vary", [np.asfortranarray, lambda a: a[::-1, ::2], lambda a: a.astype(">f4")])
def test_any_memory_layout_is_accepted(vary):
    fed = vary(np.arange(12, dtype=np.float32).reshape(3, 4))
    array = checker("float[A, B] x").prepare({"x": fed})["x"]
    assert array.flags.c_contiguous and array.dtype == np.float32
    assert array.tolist() == fed.tolist()


def test_sequences_are_lists_of_checked_arrays():
    feeds = checker("seq(float[N]) x")
    assert [item.tolist() for item in feeds.prepare({"x": (zeros(1), [1, 2])})["x"]] == [[0], [1, 2]]
    with pytest.raises(InputError, match="item 1 of input 'x' is float64"):
        feeds.prepare({"x": [zeros(1), np.zeros(1)]})
    with pytest.raises(InputError, match="list of arrays"):
        feeds.prepare({"x": zeros(1)})


def test_optionals_and_inputs_with_initializers_may_be_omitted():
    feeds = checker("optional(float[2]) x, float[1] w", "<float[1] w = {1}>")
    assert feeds.prepare({}) == feeds.prepare({"x": None}) == {"x": None}
    assert feeds.prepare({"w": [3]})["w"].tolist() == [3]
    with pytest.raises(InputError, match="axis 0 must be 2"):
        feeds.prepare({"x": zeros(3)})


def test_a_device_value_passes_through():
    value = FakeDeviceValue((2,), np.float32)
    assert checker("float[2] x").prepare({"x": value})["x"] is value
