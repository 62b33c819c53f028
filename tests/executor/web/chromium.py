"""Drives headless Chromium, on SwiftShader, over bundles served from a temporary folder."""

import base64
import itertools
import shutil
import threading
from contextlib import contextmanager
from pathlib import Path

import numpy as np
import pytest

import texelrt
from texelrt.web.bundle import array_type
from texelrt.web.linking import player_scripts
from texelrt.web.server import Server

BACKENDS = ("webgl2", "webgpu")
FLAGS = ["--use-angle=swiftshader", "--enable-unsafe-swiftshader", "--disable-quic"]
FLAGS += ["--enable-unsafe-webgpu", "--use-webgpu-adapter=swiftshader"]
# Unless Chromium itself draws with Vulkan, its GPU process dies when WebGPU meets a canvas or a video.
CANVAS_FLAGS = ["--enable-features=Vulkan", "--use-vulkan=swiftshader"]


class Browser:
    """`page` has the player's `load` and the functions of helpers.js as globals.

    What it exports has plans for `backend`, and the page's `load` takes that backend unless it is told otherwise.
    """

    def __init__(self, chromium, folder, url, backend):
        self.chromium, self.folder, self.url, self.backend = chromium, folder, url, backend
        self._names = (f"bundle{number}" for number in itertools.count())
        for name, script in player_scripts(webgpu=backend == "webgpu").items():
            (folder / name).write_bytes(script)
        (folder / "backend.js").write_text(f'export const backend = "{backend}";')
        (folder / "blank.html").write_text('<!DOCTYPE html><link rel="icon" href="data:,">')
        for script in ("helpers.js", "worker.js"):
            shutil.copy(Path(__file__).with_name(script), folder)
        self.page = chromium.new_page()
        self.page.goto(url + "blank.html")
        self.page.evaluate('async () => { Object.assign(globalThis, await import("./helpers.js")); }')

    def export(self, model, **options):
        """The address of the bundle's model.json, which is also its path within `folder`."""
        name = next(self._names)
        texelrt.export(model, self.folder / name, **{"webgpu": self.backend == "webgpu"} | options)
        return f"{name}/model.json"

    def script(self, body, **arguments):
        """Runs the body of an async function, in which `arguments` are variables."""
        return self.page.evaluate(f"async ({{ {', '.join(arguments)} }}) => {{ {body} }}", arguments)

    def run(self, url, *feeds):
        """For each of `feeds`, the outputs by name."""
        runs = self.script("return runAll(url, feeds)", url=url, feeds=[encode(each) for each in feeds])
        return [decode(outputs) for outputs in runs]

    def run_carrying(self, url, first, steps, carried):
        """As `runCarrying` in helpers.js."""
        arguments = {"url": url, "first": encode(first), "steps": list(map(encode, steps)), "carried": carried}
        return list(map(decode, self.script("return runCarrying(url, first, steps, carried)", **arguments)))

    def failures(self, url, *feeds):
        """For each of `feeds`, how its run ends."""
        return self.script(
            """const model = await load(url);
            const seen = await Promise.all(feeds.map((each) => failure(model.run(decode(each)))));
            model.dispose();
            return seen;""",
            url=url,
            feeds=list(map(encode, feeds)),
        )


def encode(arrays):
    def tensor(array):
        name = array_type(array.dtype)
        return {"type": name, "dims": array.shape, "base64": base64.b64encode(array.astype(name).tobytes()).decode()}

    return {name: tensor(array) for name, array in arrays.items()}


def decode(tensors):
    return {
        name: np.frombuffer(base64.b64decode(each["base64"]), each["type"]).reshape(each["dims"])
        for name, each in tensors.items()
    }


@contextmanager
def open_browser(folder, backend="webgl2"):
    executable = shutil.which("chromium") or shutil.which("chromium-browser")
    if executable is None:
        pytest.skip("chromium is not installed")
    from playwright.sync_api import sync_playwright

    with Server(folder, 0) as server, sync_playwright() as playwright:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        flags = FLAGS + CANVAS_FLAGS * (backend == "webgpu")
        chromium = playwright.chromium.launch(executable_path=executable, args=flags)
        try:
            yield Browser(chromium, folder, server.url, backend)
        finally:
            chromium.close()
            server.shutdown()
