"""`texelrt.export`: a model as a folder of static files that a browser can run."""

from __future__ import annotations

import json
import os
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from importlib import resources
from pathlib import Path
from typing import Any

from texelrt.compiler.ahead import AheadCompiler
from texelrt.compiler.plan import Program
from texelrt.glsl.errors import InputError, LimitError
from texelrt.glsl.ir.tracing import Trace
from texelrt.glsl.target import Target
from texelrt.limits import Limits
from texelrt.loading.graph import Model
from texelrt.loading.loader import ModelSource, load_model
from texelrt.loading.support import require_support
from texelrt.web.bundle import FORMAT, Json, Plans, describe_signature, file_entry
from texelrt.web.linking import BACKEND_FILES, PLAYER_FILE, player_scripts
from texelrt.web.page import index_html
from texelrt.web.planning import BrowserPlan, cut, plan_for_browser
from texelrt.web.presentation import picture_options, present, signature
from texelrt.web.shapes import InputType, Shapes, input_types

PLAN_FILE = "model.json"
_TYPINGS_FILE = "texelrt.d.ts"
_PAGE_FILE = "index.html"
_WEIGHTS_FILES = {"webgl2": "weights.bin", "webgpu": "weights-webgpu.bin"}
FILES = (
    PLAN_FILE,
    *[f"{backend}.json" for backend in BACKEND_FILES],
    *_WEIGHTS_FILES.values(),
    PLAYER_FILE,
    *BACKEND_FILES.values(),
    _TYPINGS_FILE,
    _PAGE_FILE,
)
"""All that a bundle may have."""

Spell = Callable[[Program], str]


def export(
    model: ModelSource,
    directory: str | os.PathLike[str],
    *,
    shapes: Shapes | Sequence[Shapes] | None = None,
    outputs: Sequence[str] | None = None,
    precision: str = "fp32",
    webgpu: bool = False,
    texture_size: int = Target.texture_size,
    samplers: int = Target.samplers,
    draw_buffers: int = Target.draw_buffers,
    picture: Mapping[str, Any] | None = None,
    labels: Sequence[str] | None = None,
    show: Mapping[str, str] | None = None,
    limits: Limits | None = None,
) -> Path:
    """Write a bundle for browsers to `directory`, and return the path of its model.json. It needs no GPU.

    `shapes` maps input names to shapes, or is a list of such maps. A size may be a `range`, an inclusive pair
    `(least, most)`, or a sum of the model's named sizes such as "past + 1". `outputs` may name any values of the graph.
    `webgpu` adds plans for WebGPU to those for WebGL2, and needs the extra of that name.
    `picture` says how pixels become an input: mean, std, scale, bgr, crop and background. `labels` names the classes.
    `show` tells the page what an input or output is: picture, values, logits, probabilities, scores or indices.
    """
    folder, limits = Path(directory), limits or Limits()
    backends: dict[str, tuple[Target, Spell]] = {
        "webgl2": (_target(precision, texture_size, samplers, draw_buffers), lambda program: program.source),
        **({"webgpu": _webgpu(precision)} if webgpu else {}),
    }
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
    distinct = [inputs for number, inputs in enumerate(signatures) if inputs not in signatures[:number]]
    labels = list(labels or ())
    name = Path(model).stem if isinstance(model, str | os.PathLike) else loaded.metadata.graph_name
    files: dict[str, bytes | bytearray] = {}
    entries: Json = {}
    for backend, (target, spell) in backends.items():
        plans, planned = _plan(loaded, target, spell, distinct, names, limits)
        if not entries:
            ports = [signature(each.feeds, each.outputs) for each in planned]
            presentation = present(loaded, ports, picture, labels, show)
            described = [describe_signature(each) for each in planned]
        weights_file = _WEIGHTS_FILES[backend]
        entries[backend], files[weights_file] = plans.describe(weights_file), plans.blocks.weights
        if webgpu:
            files[f"{backend}.json"] = content = _json(entries[backend])
            entries[backend] = file_entry(f"{backend}.json", content)
    extras = {key: value for key, value in {"picture": picture, "labels": labels}.items() if value}
    description = {"format": FORMAT, "name": name, **extras, "presentation": presentation, "signatures": described}
    files |= {**player_files(webgpu=webgpu), PLAN_FILE: _json(description | {"backends": entries})}
    _write(folder, files)
    return folder / PLAN_FILE


def player_files(*, webgpu: bool = False) -> dict[str, bytes]:
    """The files that are the same for every model."""
    typings = (resources.files("texelrt.web") / _TYPINGS_FILE).read_bytes()
    return player_scripts(webgpu=webgpu) | {_TYPINGS_FILE: typings, _PAGE_FILE: index_html()}


def _plan(
    model: Model,
    target: Target,
    spell: Spell,
    signatures: Sequence[Mapping[str, InputType]],
    names: Sequence[str],
    limits: Limits,
) -> tuple[Plans, list[BrowserPlan]]:
    plans, compiler = Plans(target, spell, limits.loop_trips), AheadCompiler(model, target, limits)
    planned = []
    for inputs in signatures:
        with Trace(host_bytes=limits.host_bytes).active():  # for folding the weights
            planned.append(plan_for_browser(compiler, inputs, names))
            plans.add(planned[-1])
    if (needed := plans.blocks.device_bytes) > limits.device_bytes:
        raise LimitError(f"the model needs {needed} bytes on the device, and device_bytes allows {limits.device_bytes}")
    return plans, planned


def _webgpu(precision: str) -> tuple[Target, Spell]:
    from texelrt.web.wgsl import translate, webgpu_target

    return webgpu_target(precision), translate


def _json(content: Json) -> bytes:
    return json.dumps(content, separators=(",", ":")).encode()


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
    present = [name for name in FILES if not name.startswith("texelrt") and (folder / name).exists()]
    if present and not is_bundle(folder):
        raise InputError(f"{str(folder)!r} is not a texelrt bundle, and its {present[0]} would be overwritten")


def is_bundle(folder: Path) -> bool:
    try:
        description = json.loads((folder / PLAN_FILE).read_bytes())
    except (OSError, ValueError):
        return False
    return (
        isinstance(description, dict) and "format" in description and bool(description.keys() & {"backends", "shaders"})
    )


def _write(folder: Path, files: Mapping[str, bytes | bytearray]) -> None:
    """Nothing is replaced until everything is written, so a full disk leaves an earlier bundle whole."""
    folder.mkdir(parents=True, exist_ok=True)
    was_split = (folder / BACKEND_FILES["webgpu"]).exists()
    drafts = {name: folder / f".{name}.{os.getpid()}.partial" for name in files}
    try:
        for name, draft in drafts.items():
            draft.write_bytes(files[name])
        for name, draft in drafts.items():
            draft.replace(folder / name)
        for name in set(FILES) - set(files) if was_split else ():
            (folder / name).unlink(missing_ok=True)
    finally:
        for draft in drafts.values():
            draft.unlink(missing_ok=True)
