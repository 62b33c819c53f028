"""What tests need to play a graphics application."""

import os
import shutil
import subprocess
from contextlib import contextmanager

import moderngl
import numpy as np
import onnx
import pytest

EGL = {"backend": "egl", "libgl": "libEGL.so.1", "libegl": "libEGL.so.1"}
NUMPY_TYPES = {"f1": np.uint8, "f2": np.float16, "f4": np.float32}


@contextmanager
def application_context():
    context = moderngl.create_context(430, standalone=True, **EGL)
    try:
        yield context
    finally:
        context.__exit__(None, None, None)
        context.release()


def parse(graph, opset=18):
    return onnx.parser.parse_model(f'<ir_version: 9, opset_import: ["" : {opset}]> g {graph}')


def pixels(height, width, components=4, dtype="f4", seed=0):
    values = np.random.default_rng(seed).random((height, width, components))
    return (values * 256 if dtype == "f1" else values).astype(NUMPY_TYPES[dtype])


def texture_of(context, array):
    return context.texture(array.shape[1::-1], array.shape[2], array.tobytes(), dtype=f"f{array.itemsize}")


def contents(texture):
    return np.frombuffer(texture.read(), NUMPY_TYPES[texture.dtype]).reshape(*texture.size[::-1], texture.components)


def planes(array):
    """[height, width, channels] as the tensor that its texture stands for."""
    return array.transpose(2, 0, 1)[None].astype(np.float32) / np.float32(255 if array.dtype == np.uint8 else 1)


@contextmanager
def x_display():
    """The environment for a process that should open its windows on a new Xvfb."""
    if not shutil.which("Xvfb"):
        pytest.skip("Xvfb is not installed")
    command = ["Xvfb", "-displayfd", "1", "-nolisten", "tcp", "-screen", "0", "320x240x24"]
    with subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.DEVNULL, text=True) as server:
        try:
            environment = {name: value for name, value in os.environ.items() if name != "WAYLAND_DISPLAY"}
            yield environment | {"DISPLAY": f":{server.stdout.readline().strip()}"}
        finally:
            server.terminate()
