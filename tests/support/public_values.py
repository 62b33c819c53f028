"""One of each public value that pickles. Run as a script on a release's code, it writes their pickles to a folder."""

import pickle
import sys
from pathlib import Path

import numpy as np
import onnx

import texelrt
from texelrt.models import oidn

# With a function, a reference to its attribute, subgraphs and weights, so that it holds every class of a loaded model.
MODEL = onnx.parser.parse_model("""
<ir_version: 9, opset_import: ["": 18, "local": 1], producer_name: "example">
g (float[N, 2] x, bool flag) => (float[N, 2] y) <float[2, 2] w = {1, -2, 3, 4}> {
    h = MatMul(x, w)
    y = If (flag) <
        then_branch = a () => (float[N, 2] leaked) { leaked = local.Leak <slope = 0.5> (h) },
        else_branch = b () => (float[N, 2] negated) { negated = Neg(h) }
    >
}
<domain: "local", opset_import: ["": 18]>
Leak <slope> (x) => (y) { y = LeakyRelu <alpha: float = @slope> (x) }
""")
MODEL_FILE = "model.onnx"
PICTURE = np.linspace(0, 4, 16 * 16 * 3, dtype=np.float32).reshape(16, 16, 3)


def plain_values():
    """Those that compare equal to their copies."""
    limits = texelrt.Limits(device_bytes=10**6, loop_trips=50)
    options = texelrt.SessionOptions(limits=limits, enable_mem_reuse=False)
    options.add_session_config_entry("key", "value")
    return {
        "Limits": limits,
        "SessionOptions": options,
        "RunOptions": texelrt.RunOptions(logid="a run"),
        "ExecutionMode": texelrt.ExecutionMode.ORT_PARALLEL,
        "ExecutionOrder": texelrt.ExecutionOrder.PRIORITY_BASED,
        "GraphOptimizationLevel": texelrt.GraphOptimizationLevel.ORT_ENABLE_BASIC,
        "NodeArg": texelrt.NodeArg("x", "tensor(float)", ["N", 2]),
        "ModelMetadata": texelrt.ModelMetadata(producer_name="example"),
        "DeviceInfo": texelrt.DeviceInfo(0, "Example GPU", "Example", "4.6", False, True),
        "Stats": texelrt.Stats(1, 2, 3, 4, 5, ["a node"]),
        "devices": texelrt.devices,
    }


def denoiser():
    """Three channels wide throughout."""
    rng, weights = np.random.default_rng(0), {}
    stages = oidn.topology({})
    for layer in stages.layers:
        inputs = 6 if layer in {stage[0] for stage in stages.decoder} else 3
        weights[f"{layer}.weight"] = (rng.random((3, inputs, 3, 3)) * 2 / (9 * inputs)).astype(np.float32)
        weights[f"{layer}.bias"] = np.zeros(3, np.float32)
    return texelrt.Denoiser(weights, hdr=True)


def write_pickles(folder):
    options, data = plain_values()["SessionOptions"], MODEL.SerializeToString()
    from_bytes = texelrt.InferenceSession(data, options, backend="compute")
    (folder / MODEL_FILE).write_bytes(data)
    from_path = texelrt.InferenceSession(folder / MODEL_FILE, options, backend="compute")
    from_path._recipe = (MODEL_FILE, *from_path._recipe[1:])  # an absolute path would hold on one machine only
    (folder / MODEL_FILE).unlink()
    binding = from_bytes.io_binding()
    binding.bind_ortvalue_input("x", texelrt.OrtValue.ortvalue_from_numpy(np.ones((1, 2), np.float32)))
    binding.bind_cpu_input("flag", np.array(False))
    binding.bind_output("y")
    values = {
        "plain_values": plain_values(),
        "error": texelrt.InputError("a message"),
        "session_from_bytes": from_bytes,
        "session_from_path": from_path,
        "binding": (from_bytes, binding),
        "denoiser": denoiser(),
    }
    for name, value in values.items():
        (folder / f"{name}.pickle").write_bytes(pickle.dumps(value))


if __name__ == "__main__":
    write_pickles(Path(sys.argv[1]))
