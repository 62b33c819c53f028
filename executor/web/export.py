"""`texelrt.export`: a model as a folder of static files that a browser can run."""

from __future__ import annotations

import json
import os
from collections.abc import Mapping, Sequence
from dataclasses import replace
from importlib import resources
from pathlib import Path
from typing import Any

from texelrt.compiler.compiler import Compiler
from texelrt.glsl.errors import InputError, LimitError
from texelrt.glsl.ir.tracing import Trace
from texelrt.glsl.target import Target
from texelrt.limits import Limits
from texelrt.loading.loader import ModelSource, load_model
from texelrt.loading.support import require_support
from texelrt.web.bundle import WEIGHTS_FILE, Bundle
from texelrt.web.page import index_html
from texelrt.web.planning import cut, plan_for_browser
from texelrt.web.presentation import picture_options, present, signature
from texelrt.web.shapes import Shapes, input_types

PLAN_FILE = "model.json"
_PLAYER_FILES = ("texelrt.js", "texelrt.d.ts")
_PAGE_FILE = "index.html"


def export(
    model: ModelSource,
    directory: str | os.PathLike[str],
    *,
    shapes: Shapes | Sequence[Shapes] | None = None,
    outputs: Sequence[str] | None = None,
    precision: str = "fp32",
    texture_size: int = Target.texture_size,
    samplers: int = Target.samplers,
    draw_buffers: int = Target.draw_buffers,
    picture: Mapping[str, Any] | None = None,
    labels: Sequence[str] | None = None,
    show: Mapping[str, str] | None = None,
    limits: Limits | None = None,
) -> Path:
    """Write a WebGL2 bundle to `directory`, and return the path of its model.json. It needs no GPU.

    `shapes` maps input names to shapes, or is a list of such maps. `outputs` may name any values of the graph.
    `picture` says how pixels become an input: mean, std, scale, bgr, crop and background. `labels` names the classes.
    `show` tells the page what an input or output is: picture, values, logits, probabilities, scores or indices.
    """
    folder, limits = Path(directory), limits or Limits()
    target = _target(precision, texture_size, samplers, draw_buffers)
    picture = picture_options(picture)
    for argument, texts in (("outputs", outputs), ("labels", labels)):
        if isinstance(texts, str) or not all(isinstance(text, str) for text in texts or ()):
            raise InputError(f"{argument} must be a list of strings")
    _check_folder(folder)
    loaded = load_model(model, limits)
    names = list(dict.fromkeys(outputs or [info.name for info in loaded.graph.outputs]))
    if outputs:
        loaded = replace(loaded, graph=cut(loaded.graph, names))
    require_support(loaded)
    shape_sets = [shapes] if isinstance(shapes, Mapping) else shapes or [{}]
    if not all(isinstance(each, Mapping) for each in shape_sets):
        raise InputError("shapes must map input names to shapes, or be a list of such maps")
    signatures = [input_types(loaded.graph, each, limits) for each in shape_sets]
    if any(each.keys() != signatures[0].keys() for each in signatures):
        raise InputError("an input that has a default must be given a shape in every set of shapes, or in none")
    bundle = Bundle(target)
    compiler = Compiler(loaded, target, limits, reuse_memory=False)
    ports = []
    for number, inputs in enumerate(signatures):
        if inputs not in signatures[:number]:
            with Trace(host_bytes=limits.host_bytes).active():  # for folding the weights
                planned = plan_for_browser(compiler, inputs, names)
                ports.append(signature(planned.inputs, planned.outputs))
                bundle.add(planned)
    if bundle.device_bytes > limits.device_bytes:
        raise LimitError(
            f"the model needs {bundle.device_bytes} bytes on the device, and device_bytes allows {limits.device_bytes}"
        )
    name = Path(model).stem if isinstance(model, str | os.PathLike) else loaded.metadata.graph_name
    labels = list(labels or ())
    presentation = present(loaded, ports, picture, labels, show)
    description = bundle.describe(name, picture=picture, labels=labels, presentation=presentation)
    plan = json.dumps(description, separators=(",", ":")).encode()
    _write(folder, {WEIGHTS_FILE: bundle.weights, **player_files(), PLAN_FILE: plan})
    return folder / PLAN_FILE


def player_files() -> dict[str, bytes]:
    """The files that are the same for every model."""
    package = resources.files("texelrt.web")
    files = {name: (package / name).read_bytes() for name in _PLAYER_FILES}
    return files | {_PAGE_FILE: index_html()}


def _target(precision: str, texture_size: int, samplers: int, draw_buffers: int) -> Target:
    if precision not in ("fp32", "fp16"):
        raise InputError(f'precision must be "fp32" or "fp16", not {precision!r}')
    allowed = (
        ("the texture size", texture_size, 64, 16384),
        ("the number of samplers", samplers, 8, 64),
        ("the number of draw buffers", draw_buffers, 1, 16),
    )
    for subject, value, least, most in allowed:
        if not isinstance(value, int) or not least <= value <= most:
            raise InputError(f"{subject} must be from {least} to {most}, not {value!r}")
    # The pass that merges render targets reads them all, and needs samplers left for its other operands.
    draw_buffers = min(draw_buffers, samplers // 2)
    return Target(texture_size=texture_size, samplers=samplers, draw_buffers=draw_buffers, half=precision == "fp16")


def _check_folder(folder: Path) -> None:
    """An earlier export is replaced. Somebody's own index.html is not."""
    if folder.exists() and not folder.is_dir():
        raise InputError(f"{str(folder)!r} is not a folder")
    present = [name for name in (PLAN_FILE, WEIGHTS_FILE, _PAGE_FILE) if (folder / name).exists()]
    if present and not is_bundle(folder):
        raise InputError(f"{str(folder)!r} is not a texelrt bundle, and its {present[0]} would be overwritten")


def is_bundle(folder: Path) -> bool:
    try:
        description = json.loads((folder / PLAN_FILE).read_bytes())
    except (OSError, ValueError):
        return False
    return isinstance(description, dict) and description.keys() >= {"format", "plans", "shaders"}


def _write(folder: Path, files: Mapping[str, bytes | bytearray]) -> None:
    """Nothing is replaced until everything is written, so a full disk leaves an earlier bundle whole."""
    folder.mkdir(parents=True, exist_ok=True)
    drafts = {name: folder / f".{name}.{os.getpid()}.partial" for name in files}
    try:
        for name, draft in drafts.items():
            draft.write_bytes(files[name])
        for name, draft in drafts.items():
            draft.replace(folder / name)
    finally:
        for draft in drafts.values():
            draft.unlink(missing_ok=True)
