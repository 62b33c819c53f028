"""Builds the workloads, serves them on localhost, and times each runtime in a page of its own in one browser."""

import argparse
import json
import shutil
import statistics
import subprocess
import sys
import tempfile
import threading
from collections.abc import Iterator
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import onnx
import onnxruntime
from onnx import numpy_helper
from playwright.sync_api import Browser, sync_playwright

import texelrt
from texelrt.glsl.ir.kinds import Array, Shape
from texelrt.models import resnet
from texelrt.web.server import Server

HERE = Path(__file__).parent
PEER_SCRIPTS = (
    "onnxruntime-web/dist/ort.webgl.min.js",
    "onnxruntime-web/dist/ort.webgpu.min.js",
    "onnxruntime-web/dist/ort-wasm-simd-threaded.asyncify.mjs",
    "onnxruntime-web/dist/ort-wasm-simd-threaded.asyncify.wasm",
    "@tensorflow/tfjs-core/dist/tf-core.min.js",
    "@tensorflow/tfjs-backend-webgl/dist/tf-backend-webgl.min.js",
)
SWIFTSHADER_FLAGS = ["--use-angle=swiftshader", "--enable-unsafe-swiftshader", "--use-webgpu-adapter=swiftshader"]
GPU_FLAGS = ["--enable-gpu"]
WEBGPU_FLAG = "--enable-unsafe-webgpu"  # on Linux, Chromium has WebGPU only with this
TOLERANCE = 1e-4
DEFAULT_DRAW_BUFFERS = 4
CONVOLUTION = """
<ir_version: 8, opset_import: ["" : 13]>
convolution (float[1, 128, 28, 28] x) => (float[1, 128, 28, 28] y) { y = Conv <pads = [1, 1, 1, 1]> (x, w) }
"""


class Entry(NamedTuple):
    """A workload's first entry is the peer that the others are compared with."""

    label: str
    runtime: str  # a key of RUNTIMES in peers.js
    settings: dict[str, Any]


def resnet18(site: Path, draw_buffers: list[int]) -> Iterator[Entry]:
    model, settings = _save_resnet18(site)
    yield Entry("onnxruntime-web WebGL", "onnxruntime", settings | {"provider": "webgl"})
    yield from _bundles(site, "resnet18", model, settings, draw_buffers)


def resnet18_webgpu(site: Path, _: list[int]) -> Iterator[Entry]:
    model, settings = _save_resnet18(site)
    yield Entry("onnxruntime-web WebGPU", "onnxruntime", settings | {"provider": "webgpu"})
    texelrt.export(model, site / "resnet18-webgpu", webgpu=True)
    yield Entry("texelrt WebGPU", "texelrt", settings | {"bundle": "resnet18-webgpu", "backend": "webgpu"})


def _save_resnet18(site: Path) -> tuple[onnx.ModelProto, dict[str, Any]]:
    model, shape = resnet.build(18, resnet.seeded_weights(18)), (1, 3, 224, 224)
    for value in (*model.graph.input, *model.graph.output):
        value.type.tensor_type.shape.dim[0].dim_value = 1  # onnxruntime-web's WebGL backend takes no free size
    onnx.save(model, site / "resnet18.onnx")
    settings = _save_cases(site, "resnet18", *_cases(model, shape))
    return model, settings | {"input": resnet.INPUT_NAME, "model": "resnet18.onnx"}


def convolution(site: Path, draw_buffers: list[int]) -> Iterator[Entry]:
    weights = np.random.default_rng(1).standard_normal((128, 128, 3, 3), np.float32) / 34
    model = onnx.parser.parse_model(CONVOLUTION)
    model.graph.initializer.append(numpy_helper.from_array(weights, "w"))
    cases = _cases(model, (1, 128, 28, 28))
    weights.transpose(2, 3, 1, 0).tofile(site / "filter.bin")
    channels_last = _save_cases(site, "nhwc", *([each.transpose(0, 2, 3, 1) for each in part] for part in cases))
    yield Entry("TF.js WebGL", "tfjs", channels_last | {"filter": "filter.bin", "filterDims": (3, 3, 128, 128)})
    yield from _bundles(site, "convolution", model, _save_cases(site, "nchw", *cases) | {"input": "x"}, draw_buffers)


# Each has its number of timed runs.
WORKLOADS = {"convolution": (convolution, 30), "resnet18": (resnet18, 5), "resnet18_webgpu": (resnet18_webgpu, 5)}


def _cases(model: onnx.ModelProto, shape: Shape) -> tuple[list[Array], list[Array]]:
    """Two inputs that take turns, so that no runtime can reuse a result, and onnxruntime's outputs for them."""
    session = onnxruntime.InferenceSession(model.SerializeToString(), providers=["CPUExecutionProvider"])
    feeds = list(np.random.default_rng(0).standard_normal((2, *shape), np.float32))
    return feeds, [session.run(None, {model.graph.input[0].name: feed})[0] for feed in feeds]


def _save_cases(site: Path, name: str, feeds: list[Array], expected: list[Array]) -> dict[str, Any]:
    settings: dict[str, Any] = {"dims": feeds[0].shape}
    for key, arrays in (("feeds", feeds), ("expected", expected)):
        settings[key] = [f"{name}-{key}{number}.bin" for number in range(len(arrays))]
        for file, array in zip(settings[key], arrays):
            array.tofile(site / file)
    return settings


def _bundles(
    site: Path, name: str, model: onnx.ModelProto, settings: dict[str, Any], draw_buffers: list[int]
) -> Iterator[Entry]:
    for count in draw_buffers:
        texelrt.export(model, site / f"{name}-{count}", draw_buffers=count)
        yield Entry(f"texelrt, {count} draw buffers", "texelrt", settings | {"bundle": f"{name}-{count}"})


def _call(browser: Browser, url: str, function: str, *arguments: object) -> Any:
    """A new page has its own caches, of files and of shaders."""
    with browser.new_page() as page:
        page.goto(url)
        return page.evaluate(f"async (given) => (await import('./peers.js')).{function}(...given)", list(arguments))


def _prepare(site: Path) -> None:
    if not all((HERE / "node_modules" / script).exists() for script in PEER_SCRIPTS):
        subprocess.run(["npm", "ci", "--ignore-scripts", "--no-audit", "--no-fund"], cwd=HERE, check=True)
    for script in (HERE / "peers.js", *(HERE / "node_modules" / script for script in PEER_SCRIPTS)):
        shutil.copy(script, site)
    (site / "index.html").write_text("<!DOCTYPE html>")


def _compare(browser: Browser, url: str, name: str, entries: list[Entry], runs: int) -> list[dict[str, Any]]:
    print(f"\n| {name} | median ms | speed-up | first result ms | relative error |\n|---|--:|--:|--:|--:|")
    rows: list[dict[str, Any]] = []
    for label, runtime, settings in entries:
        found = _call(browser, url, "measure", runtime, settings, runs)
        if not found["error"] <= TOLERANCE:
            sys.exit(f"{label} has a relative error of {found['error']:.1e} on {name}, so its time means nothing")
        median = statistics.median(found["times"])
        rows.append({"workload": name, "runtime": label, "median": median} | found)
        ratio = rows[0]["median"] / median
        print(f"| {label} | {median:.1f} | {ratio:.2f}× | {found['first']:.0f} | {found['error']:.0e} |", flush=True)
    return rows


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.browser", description=__doc__)
    parser.add_argument("--workloads", nargs="+", choices=WORKLOADS, default=list(WORKLOADS))
    parser.add_argument("--gpu", action="store_true", help="let Chromium use the GPU instead of SwiftShader")
    parser.add_argument("--chromium", default=shutil.which("chromium"), help="default: chromium on PATH")
    parser.add_argument("--json", type=Path, metavar="FILE", help="also write every time, in milliseconds, here")
    arguments = parser.parse_args()
    if arguments.chromium is None:
        parser.error("chromium is not on PATH; name it with --chromium")
    with tempfile.TemporaryDirectory() as folder, Server(Path(folder), 0) as server, sync_playwright() as playwright:
        site = Path(folder)
        _prepare(site)
        threading.Thread(target=server.serve_forever, daemon=True).start()
        flags = GPU_FLAGS if arguments.gpu else SWIFTSHADER_FLAGS
        browser = playwright.chromium.launch(executable_path=arguments.chromium, args=[*flags, WEBGPU_FLAG])
        device = _call(browser, server.url, "describeDevice") | {"chromium": browser.version}
        peers = json.loads((HERE / "package.json").read_text())["dependencies"]
        print(f"Chromium {browser.version}, {device['renderer']}")
        print(", ".join(f"{name} {version}" for name, version in peers.items()))
        draw_buffers = sorted({DEFAULT_DRAW_BUFFERS, min(device["drawBuffers"], 8)})
        rows = []
        for name in arguments.workloads:
            build, runs = WORKLOADS[name]
            rows += _compare(browser, server.url, name, list(build(site, draw_buffers)), runs)
        browser.close()
        server.shutdown()
    if arguments.json:
        arguments.json.write_text(json.dumps({"device": device, "peers": peers, "results": rows}, indent=2) + "\n")


if __name__ == "__main__":
    main()
