"""The cases of ONNX's node suite that pass only on a backend with doubles, and the error that each gives elsewhere."""

from texelrt import UnsupportedError

NEED_DOUBLES = {
    "log1p_near_negative_one_float64": AssertionError,
    "bitcast_float64_to_int64": UnsupportedError,
    "bitcast_int64_to_float64": UnsupportedError,
}
